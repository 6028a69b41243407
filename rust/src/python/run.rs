//! Runs a kernel on threads of our own, without the GIL, while the caller watches for Ctrl-C.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use pyo3::exceptions::{PyKeyboardInterrupt, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{Error, Job, Result};

pyo3::import_exception!(survey_rs._errors, SurveyError);
pyo3::import_exception!(survey_rs._errors, SingleClusterError);

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_IDLE_POOLS: usize = 64;

/// Pools between jobs, with the process that made each. A job has its pool to itself, so jobs from
/// several Python threads run side by side. Locked only under the GIL, and so never across a fork.
static IDLE: Mutex<Vec<(u32, ThreadPool)>> = Mutex::new(Vec::new());

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Interrupted => PyKeyboardInterrupt::new_err(()),
            Error::SingleCluster { stage, stratum } => {
                SingleClusterError::new_err((stage, stratum))
            }
            _ => SurveyError::new_err(error.to_string()),
        }
    }
}

/// `watch`, if given, is called with [`Job::done`] at each poll. Whatever it raises stops the job.
pub fn run<T: Send>(
    py: Python<'_>,
    threads: usize,
    watch: Option<Py<PyAny>>,
    kernel: impl FnOnce(&Job) -> Result<T> + Send,
) -> PyResult<T> {
    check_cancelled(py)?;
    let pool = take_pool(threads.max(1))?;
    let job = Job::default();
    let poll = || {
        Python::attach(|py| {
            py.check_signals()?;
            check_cancelled(py)?;
            watch.as_ref().map_or(Ok(()), |watch| watch.call1(py, (job.done(),)).map(drop))
        })
    };
    let outcome = py.detach(|| {
        pool.in_place_scope(|scope| {
            let (sender, receiver) = channel();
            let job = &job;
            scope.spawn(move |_| drop(sender.send(kernel(job))));
            loop {
                match receiver.recv_timeout(POLL_INTERVAL) {
                    Ok(result) => return Ok(result?),
                    Err(RecvTimeoutError::Timeout) => poll().inspect_err(|_| job.cancel())?,
                    // The kernel panicked, and the scope raises that in place of this.
                    Err(RecvTimeoutError::Disconnected) => return Err(Error::Interrupted.into()),
                }
            }
        })
    });
    let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
    if idle.len() < MAX_IDLE_POOLS {
        idle.push((std::process::id(), pool));
    }
    outcome
}

/// Off the main thread there are no signals; the Python side relays them.
fn check_cancelled(py: Python<'_>) -> PyResult<()> {
    static CHECK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    CHECK.import(py, "survey_rs._jobs", "check_cancelled")?.call0().map(drop)
}

fn take_pool(threads: usize) -> PyResult<ThreadPool> {
    let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
    // A forked child inherits pools whose threads do not exist. Even dropping one could block.
    idle.extract_if(.., |(process, _)| *process != std::process::id()).for_each(std::mem::forget);
    match idle.iter().rposition(|(_, pool)| pool.current_num_threads() == threads) {
        Some(position) => Ok(idle.remove(position).1),
        None => ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|index| format!("survey_rs-{index}"))
            .build()
            .map_err(|error| PyRuntimeError::new_err(error.to_string())),
    }
}
