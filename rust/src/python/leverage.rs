//! Effective degrees of freedom, and the corrections for leverage that go with them.

use faer::Mat;
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

use super::arrays::{Floats, Indices, optional, slices};
use super::design::{SchemeArrays, per_group};
use super::matrix::MatrixArrays;
use super::run::run;
use crate::design::{self, Leverage, RowWeights};
use crate::error::ensure;
use crate::linalg::{ALIASED, Cholesky};
use crate::matrix::Coordinates;

type Vector<'py> = Bound<'py, PyArray1<f64>>;

/// Each group's K, and each row's factor if any is not 1. Without `information` they are totals.
#[pyfunction]
pub fn domain_leverage<'py>(
    py: Python<'py>,
    scheme: SchemeArrays,
    information: Option<Floats>,
    variance: Floats,
    groups: Indices,
    count: usize,
    threads: usize,
) -> PyResult<(Vector<'py>, Option<Vector<'py>>)> {
    let ((sample, rows), codes) = (scheme.borrow()?, groups.as_slice()?);
    let (information, variance) = (optional(&information)?, variance.as_slice()?);
    ensure(information.iter().chain([&variance]).all(|v| v.len() == rows.len()), "one per row")?;
    let found = run(py, threads, None, |job| {
        per_group(rows, (codes, count), job, |members, rows| {
            let leverage = Leverage::new(&sample, rows)?;
            let totals = |by: &[f64]| leverage.totals(members.iter().map(|&at| by[at as usize]));
            let Some(information) = information else {
                return Ok((None, leverage.df_of_total(&totals(variance))));
            };
            let (factors, df) = leverage.of_one_column(&totals(information), &totals(variance));
            Ok((factors.map(|factors| (members.to_vec(), factors)), df))
        })
    })?;
    let mut by_row = None;
    for (members, factors) in found.iter().filter_map(|(factors, _)| factors.as_ref()) {
        let by_row: &mut Vec<f64> = by_row.get_or_insert_with(|| vec![1.0; rows.len()]);
        members.iter().zip(factors).for_each(|(&at, &factor)| by_row[at as usize] = factor);
    }
    let df = PyArray1::from_iter(py, found.iter().map(|(_, df)| *df));
    Ok((df, by_row.map(|factors| factors.into_pyarray(py))))
}

/// For the regression estimator with these `totals`: the change in each row's g-weight, and K.
#[pyfunction]
pub fn calibration_leverage<'py>(
    py: Python<'py>,
    scheme: SchemeArrays,
    matrix: MatrixArrays,
    weights: Floats,
    totals: Floats,
    threads: usize,
) -> PyResult<(Vector<'py>, f64)> {
    let ((sample, rows), x) = (scheme.borrow()?, matrix.borrow()?);
    let (weights, totals) = (weights.as_slice()?, totals.as_slice()?);
    ensure(weights.len() == rows.len() && totals.len() == x.size(), "the sizes do not conform")?;
    let found = run(py, threads, None, |job| {
        let squares: Vec<_> = weights.iter().map(|w| w * w).collect();
        let information = x.gram(weights, job)?;
        let factor = Cholesky::new(information.clone(), |j| ALIASED * information[(j, j)], job)?;
        let contrast = Mat::from_fn(totals.len(), 1, |j, _| totals[j]);
        let weights = RowWeights { information: weights, variance: &squares };
        Leverage::new(&sample, rows)?.of_contrasts((&x, weights), (&factor, &contrast), job, |a| a)
    })?;
    let changes = found[0].adjusted.iter().zip(&found[0].plain).map(|(new, old)| new - old);
    Ok((PyArray1::from_iter(py, changes), found[0].df))
}

/// Per group: the rank of the replicate weights, and their effective rank.
#[pyfunction]
pub fn replicate_ranks(
    py: Python,
    columns: Vec<Floats>,
    main: Floats,
    rows: Indices,
    groups: Indices,
    count: usize,
    threads: usize,
) -> PyResult<Vec<(usize, f64)>> {
    let (columns, main) = (slices(&columns)?, main.as_slice()?);
    let (rows, codes) = (rows.as_slice()?, groups.as_slice()?);
    ensure(columns.iter().all(|column| column.len() == main.len()), "columns differ in length")?;
    run(py, threads, None, |job| {
        per_group(rows, (codes, count), job, |_, rows| design::ranks(&columns, main, rows, job))
    })
}
