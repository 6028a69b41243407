//! Effective degrees of freedom, and the corrections for leverage that go with them.

use std::borrow::Cow;
use std::ops::Range;

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

use super::arrays::{Floats, Indices, NumberArray, optional};
use super::design::{SchemeArrays, per_group};
use super::matrix::MatrixArrays;
use super::run::run;
use crate::design::{self, Leverage, Regression};
use crate::error::ensure;
use crate::linalg::gram::Buffer;
use crate::linalg::{Cholesky, Shape};
use crate::matrix::Coordinates;

type Vector<'py> = Bound<'py, PyArray1<f64>>;

/// Each group's K, and each row's factor if any is not 1, for a total or else for a ratio.
///
/// A ratio's working model has a variance in step with its divisor `over`.
#[pyfunction]
pub fn domain_leverage<'py>(
    py: Python<'py>,
    scheme: SchemeArrays,
    weights: Floats,
    over: Option<Floats>,
    groups: Indices,
    count: usize,
    threads: usize,
) -> PyResult<(Vector<'py>, Option<Vector<'py>>)> {
    let ((sample, rows), codes) = (scheme.borrow()?, groups.as_slice()?);
    let (weights, over) = (weights.as_slice()?, optional(&over)?);
    ensure(over.iter().chain([&weights]).all(|v| v.len() == rows.len()), "one per row")?;
    let (found, by_row) = run(py, threads, None, |job| {
        // Their sixth powers must neither overflow nor vanish.
        let (per_weight, per_divisor) = (inverse_size(weights), over.map_or(1.0, inverse_size));
        let found = per_group(rows, (codes, count), job, |members, rows| {
            let leverage = Leverage::new(&sample, rows)?;
            let (mut information, mut variances) =
                (vec![0.0; leverage.count()], vec![0.0; leverage.count()]);
            for (row, &at) in members.iter().enumerate() {
                let (weight, unit) = (weights[at as usize] * per_weight, leverage.unit(row));
                let divisor = over.map_or(1.0, |over| over[at as usize].abs() * per_divisor);
                information[unit] += weight * divisor;
                variances[unit] += weight * weight * divisor;
            }
            let (factors, df) = match over {
                Some(_) => leverage.of_one_column(&information, &variances),
                None => (None, leverage.df_of_total(&variances)),
            };
            let by_member = |factors: Vec<f64>| -> Vec<_> {
                members
                    .iter()
                    .enumerate()
                    .map(|(row, &at)| (at, factors[leverage.unit(row)]))
                    .collect()
            };
            Ok((factors.map(by_member), df))
        })?;
        let mut by_row = None;
        for factors in found.iter().filter_map(|(factors, _)| factors.as_ref()) {
            let by_row: &mut Vec<f64> = by_row.get_or_insert_with(|| vec![1.0; rows.len()]);
            factors.iter().for_each(|&(at, factor)| by_row[at as usize] = factor);
        }
        Ok((found, by_row))
    })?;
    let df = PyArray1::from_iter(py, found.iter().map(|(_, df)| *df));
    Ok((df, by_row.map(|factors| factors.into_pyarray(py))))
}

fn inverse_size(values: &[f64]) -> f64 {
    // The bits of a positive number sort as it does, and integers compare many at a time.
    let largest = values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest));
    f64::from_bits(largest).max(f64::MIN_POSITIVE).recip()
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
    let (changes, df) = run(py, threads, None, |job| {
        let factor = &Cholesky::of_products(x.gram(weights, job)?, job)?;
        let leverage = &Leverage::new(&sample, rows)?;
        let information = &|_, rows| Cow::from(&weights[rows]);
        let information_along = &|changes: &[Buffer], rows: Range<usize>, out: &mut [f64]| {
            let terms = out.iter_mut().zip(&weights[rows]).zip(&changes[0].0);
            terms.for_each(|((out, weight), change)| *out = weight * change * change);
        };
        let (x, shape) = (&x, Shape::SINGLE);
        let residuals = weights;
        Regression { leverage, x, shape, information, information_along, weights, residuals }
            .changes(totals, factor, job)
    })?;
    Ok((changes.into_pyarray(py), df))
}

/// Per group: what [`design::ranks`] finds in the replicate weights.
#[pyfunction]
pub fn replicate_ranks(
    py: Python,
    columns: Vec<NumberArray>,
    main: Floats,
    rows: Indices,
    groups: Indices,
    count: usize,
    threads: usize,
) -> PyResult<Vec<(usize, f64, usize)>> {
    let columns = columns.iter().map(NumberArray::borrow).collect::<PyResult<Vec<_>>>()?;
    let main = main.as_slice()?;
    let (rows, codes) = (rows.as_slice()?, groups.as_slice()?);
    ensure(columns.iter().all(|column| column.len() == main.len()), "columns differ in length")?;
    run(py, threads, None, |job| {
        per_group(rows, (codes, count), job, |_, rows| design::ranks(&columns, main, rows, job))
    })
}
