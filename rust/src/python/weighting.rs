//! Calibration and the other weight steps, each for many sets of weights at once.

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use rayon::prelude::*;

use super::arrays::{Aligned1, Aligned2, Floats, Indices, Matrix, dense, matrix, slices};
use super::matrix::MatrixArrays;
use super::run::run;
use crate::design::{self, Calibration, Distance, Margin, RAKED_TOGETHER, Regressors, by_size};
use crate::error::ensure;
use crate::matrix::Coordinates;
use crate::{Job, Result};

type Vector<'py> = Bound<'py, PyArray1<f64>>;

/// The fields of [`Regressors`], in order.
#[derive(FromPyObject)]
struct RegressorArrays<'py>(MatrixArrays<'py>, MatrixArrays<'py>, MatrixArrays<'py>, usize);

impl RegressorArrays<'_> {
    /// `sets` of weights must have one for each row, and `sizes` one for each column.
    fn borrow(&self, sets: &[&[f64]], sizes: &[f64]) -> PyResult<Regressors<'_>> {
        let (whole, levels, rest) = (self.0.borrow()?, self.1.borrow()?, self.2.borrow()?);
        let heights = [&levels, &rest].map(|part| part.slots().height);
        let mut heights = sets.iter().map(|set| set.len()).chain(heights);
        let conforms = heights.all(|height| height == whole.slots().height)
            && [sizes.len(), levels.size() + rest.size()] == [whole.size(); 2]
            && self.3 <= rest.size();
        ensure(conforms, "the sizes do not conform")?;
        Ok(Regressors { whole, levels, rest, offset: self.3 })
    }
}

/// Reads the attributes of a Python `System`.
#[derive(FromPyObject)]
struct System<'py> {
    regressors: RegressorArrays<'py>,
    method: String,
    bounds: (f64, f64),
    totals: Floats<'py>,
    sizes: Floats<'py>,
    softness: f64,
}

/// For each set of weights: the factors, the gaps that are left, and whether the search converged.
#[pyfunction]
fn calibrate<'py>(
    py: Python<'py>,
    system: System,
    weights: Vec<Floats>,
    threads: usize,
) -> PyResult<Vec<(Vector<'py>, Vector<'py>, bool)>> {
    let (sets, totals) = (slices(&weights)?, system.totals.as_slice()?);
    let (sizes, (lower, upper)) = (system.sizes.as_slice()?, system.bounds);
    ensure(totals.len() == sizes.len(), "one total per column")?;
    ensure(lower <= upper, "the bounds are not in order")?;
    let x = &system.regressors.borrow(&sets, sizes)?;
    let distance = Distance { is_raking: system.method == "raking", lower, upper };
    let calibration = Calibration { x, distance, totals, sizes, softness: system.softness };
    let found: Vec<_> = run(py, threads, None, |job| {
        sets.par_iter().map(|set| calibration.solve(set, job)).collect()
    })?;
    let convert = |found: design::Calibrated| {
        (found.factors.into_pyarray(py), found.gaps.into_pyarray(py), found.converged)
    };
    Ok(found.into_iter().map(convert).collect())
}

/// For each set of weights, the raking factors if a few sweeps over the margins find them.
#[pyfunction]
fn rake<'py>(
    py: Python<'py>,
    margins: Vec<(Aligned1<u16>, Floats)>,
    weights: Vec<Floats>,
    threads: usize,
) -> PyResult<Vec<Option<Vector<'py>>>> {
    let sets = slices(&weights)?;
    let mut borrowed: Vec<Margin> = Vec::new();
    for (codes, totals) in &margins {
        let (codes, totals) = (codes.as_slice()?, totals.as_slice()?);
        let conforms = !totals.is_empty() && sets.iter().all(|set| set.len() == codes.len());
        ensure(conforms, "the sizes do not conform")?;
        borrowed.push((codes, totals));
    }
    ensure(!borrowed.is_empty(), "raking needs a margin")?;
    let found: Vec<Vec<Option<Vec<f64>>>> = run(py, threads, None, |job| {
        sets.par_chunks(RAKED_TOGETHER).map(|sets| design::rake(&borrowed, sets, job)).collect()
    })?;
    Ok(found.into_iter().flatten().map(|own| own.map(|values| values.into_pyarray(py))).collect())
}

/// X'·diag(w)·X, factored, and its number of columns.
#[pyclass(frozen, module = "survey_rs._core")]
struct Information(design::Information, usize);

#[pymethods]
impl Information {
    #[new]
    fn new(py: Python, system: System, weights: Floats, threads: usize) -> PyResult<Self> {
        let (weights, sizes) = (weights.as_slice()?, system.sizes.as_slice()?);
        let (x, ridge) = (system.regressors.borrow(&[weights], sizes)?, vec![0.0; sizes.len()]);
        let factor =
            |job: &Job| design::Information::new(&x, weights, &by_size(sizes), &ridge, job);
        Ok(Self(run(py, threads, None, factor)?, sizes.len()))
    }

    fn independent(&self) -> Vec<usize> {
        self.0.independent()
    }

    fn solve<'py>(&self, py: Python<'py>, right: Aligned2<f64>) -> PyResult<Matrix<'py>> {
        let right = dense(&right);
        ensure(right.nrows() == self.1, "the matrices do not conform")?;
        Ok(matrix(py, run(py, 1, None, |job| self.0.solve(&right, job))?.as_ref()))
    }
}

/// An array from each of `sets`, which have `height` rows, and its position among them.
fn for_each_set<'py>(
    py: Python<'py>,
    (sets, height): (&[&[f64]], usize),
    threads: usize,
    task: impl Fn(usize, &[f64], &Job) -> Result<Vec<f64>> + Sync,
) -> PyResult<Vec<Vector<'py>>> {
    ensure(sets.iter().all(|set| set.len() == height), "one weight per row")?;
    let found: Vec<_> = run(py, threads, None, |job| {
        let one = |(at, set): (usize, &&[f64])| job.check().and_then(|()| task(at, set, job));
        sets.par_iter().enumerate().map(one).collect()
    })?;
    Ok(found.into_iter().map(|values| values.into_pyarray(py)).collect())
}

#[pyfunction]
fn cell_sums<'py>(
    py: Python<'py>,
    weights: Vec<Floats>,
    cells: Indices,
    count: usize,
    threads: usize,
) -> PyResult<Vec<Vector<'py>>> {
    let (sets, cells) = (slices(&weights)?, cells.as_slice()?);
    for_each_set(py, (&sets, cells.len()), threads, |_, set, _| {
        Ok(design::cell_sums(set, cells, count))
    })
}

#[pyfunction]
fn scaled_by_cell<'py>(
    py: Python<'py>,
    weights: Vec<Floats>,
    cells: Indices,
    factors: Vec<Floats>,
    threads: usize,
) -> PyResult<Vec<Vector<'py>>> {
    let (sets, cells, factors) = (slices(&weights)?, cells.as_slice()?, slices(&factors)?);
    ensure(factors.len() == sets.len(), "factors for each set of weights")?;
    for_each_set(py, (&sets, cells.len()), threads, |at, set, _| {
        Ok(design::scaled_by_cell(set, cells, factors[at]))
    })
}

#[pyfunction]
fn trimmed<'py>(
    py: Python<'py>,
    weights: Vec<Floats>,
    counts: Vec<Floats>,
    limits: (f64, f64),
    threads: usize,
) -> PyResult<Vec<Vector<'py>>> {
    let (sets, counts) = (slices(&weights)?, slices(&counts)?);
    let height = sets.first().map_or(0, |set| set.len());
    let conforms = counts.len() == sets.len() && counts.iter().all(|set| set.len() == height);
    ensure(conforms, "a count for each weight")?;
    ensure(limits.0 <= limits.1, "the limits are not in order")?;
    for_each_set(py, (&sets, height), threads, |at, set, job| {
        design::trimmed(set, counts[at], limits, job)
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Information>()?;
    module.add_function(wrap_pyfunction!(calibrate, module)?)?;
    module.add_function(wrap_pyfunction!(rake, module)?)?;
    module.add_function(wrap_pyfunction!(cell_sums, module)?)?;
    module.add_function(wrap_pyfunction!(scaled_by_cell, module)?)?;
    module.add_function(wrap_pyfunction!(trimmed, module)?)
}
