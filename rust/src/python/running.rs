//! The variances of a curve of totals.

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

use super::arrays::{Floats, Indices};
use super::design::SchemeArrays;
use super::run::run;
use crate::design::RunningScores;

#[pyfunction]
pub fn running_variances<'py>(
    py: Python<'py>,
    scheme: SchemeArrays,
    settled: Floats,
    pending: Floats,
    stops: Indices,
    multipliers: Floats,
    threads: usize,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (sample, rows) = scheme.borrow()?;
    let scores = RunningScores {
        settled: settled.as_slice()?,
        pending: pending.as_slice()?,
        stops: stops.as_slice()?,
        multipliers: multipliers.as_slice()?,
    };
    Ok(run(py, threads, None, |job| scores.variances(&sample, rows, job))?.into_pyarray(py))
}
