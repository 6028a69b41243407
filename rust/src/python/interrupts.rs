//! Hears Ctrl-C on any thread. Python lets the main thread alone see or handle a signal.

use std::sync::atomic::{AtomicUsize, Ordering};

use pyo3::prelude::*;

static HEARD: AtomicUsize = AtomicUsize::new(0);

/// How many times Ctrl-C has come while it was taken over.
#[pyfunction]
pub fn interrupts_heard() -> usize {
    HEARD.load(Ordering::SeqCst)
}

/// Takes Ctrl-C over, until each call with `true` has been matched by one with `false`.
#[pyfunction]
pub fn listen_for_interrupts(listen: bool) {
    #[cfg(unix)]
    unix::listen(listen);
    #[cfg(not(unix))]
    let _ = listen;
}

#[cfg(unix)]
mod unix {
    use std::sync::{Mutex, PoisonError};

    use super::{HEARD, Ordering};

    /// The action that each listener replaced; they are put back in reverse order.
    static REPLACED: Mutex<Vec<libc::sigaction>> = Mutex::new(Vec::new());

    extern "C" fn count(_signal: libc::c_int) {
        HEARD.fetch_add(1, Ordering::SeqCst);
    }

    pub fn listen(listen: bool) {
        let mut replaced = REPLACED.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: all zeros is a valid action, each pointer is to a live one, and the handler
        // touches only an atomic.
        unsafe {
            let mut before: libc::sigaction = std::mem::zeroed();
            if listen {
                let mut action: libc::sigaction = std::mem::zeroed();
                action.sa_sigaction = count as extern "C" fn(libc::c_int) as libc::sighandler_t;
                action.sa_flags = libc::SA_RESTART;
                libc::sigaction(libc::SIGINT, &action, &mut before);
                replaced.push(before);
            } else if let Some(action) = replaced.pop() {
                libc::sigaction(libc::SIGINT, &action, &mut before);
            }
        }
    }
}
