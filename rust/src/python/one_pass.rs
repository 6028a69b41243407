//! Variances and replicates of many totals, from one pass over the rows.

use faer::Mat;
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use rayon::prelude::*;

use super::arrays::{Aligned2, Floats, Indices, Matrix, matrix, slices};
use super::design::{SchemeArrays, group_estimator, per_group};
use super::run::run;
use crate::design::{self, BinnedScores, RunningScores, UnitTotals};
use crate::error::ensure;
use crate::groups::Groups;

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

/// `shares` and the result have a row for each group, and a column for each set of bins.
#[pyfunction]
pub fn binned_variances<'py>(
    py: Python<'py>,
    scheme: SchemeArrays,
    scores: Floats,
    groups: Indices,
    bins: (Indices, bool),
    shares: Aligned2<f64>,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let ((sample, rows), codes) = (scheme.borrow()?, groups.as_slice()?);
    let (scores, shares) = (scores.as_slice()?, shares.as_array());
    let (bins, is_cumulative) = (bins.0.as_slice()?, bins.1);
    ensure([scores.len(), bins.len()] == [rows.len(); 2], "one score and one bin per row")?;
    let variances = run(py, threads, None, |job| {
        per_group(rows, (codes, shares.nrows()), job, |members, rows| {
            let (Some(&first), Some(estimator)) =
                (members.first(), group_estimator(&sample, rows)?)
            else {
                return Ok(vec![f64::NAN; shares.ncols()]);
            };
            let scores: Vec<_> = members.iter().map(|&at| scores[at as usize]).collect();
            let bins: Vec<_> = members.iter().map(|&at| bins[at as usize]).collect();
            let shares = shares.row(codes[first as usize] as usize).to_vec();
            BinnedScores { scores: &scores, bins: &bins, shares: &shares, is_cumulative }
                .variances(&estimator, job)
        })
    })?;
    Ok(matrix(py, Mat::from_fn(shares.nrows(), shares.ncols(), |g, b| variances[g][b]).as_ref()))
}

/// For each value, how many of its group's ascending `points` it is not at or below.
#[pyfunction]
pub fn points_passed<'py>(
    py: Python<'py>,
    values: Floats,
    groups: Indices,
    points: Aligned2<f64>,
    threads: usize,
) -> PyResult<Bound<'py, PyArray1<u32>>> {
    let (values, codes) = (values.as_slice()?, groups.as_slice()?);
    let by_group: Vec<_> = points.as_slice()?.chunks(points.as_array().ncols().max(1)).collect();
    let passed = |(value, &group): (&f64, &u32)| {
        let points = by_group.get(group as usize).copied().unwrap_or_default();
        points.partition_point(|point| point < value || point.is_nan()) as u32
    };
    let found: Vec<_> =
        run(py, threads, None, |_| Ok(values.par_iter().zip(codes).map(passed).collect()))?;
    Ok(found.into_pyarray(py))
}

/// The total of each column of `scores` by set of `factors`, group and column. A set has a factor
/// for each of the `units`.
#[pyfunction]
pub fn factored_totals<'py>(
    py: Python<'py>,
    factors: Vec<Floats>,
    units: Indices,
    scores: Vec<Floats>,
    groups: Indices,
    count: usize,
    threads: usize,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (factors, scores) = (slices(&factors)?, slices(&scores)?);
    let (units, codes) = (units.as_slice()?, groups.as_slice()?);
    ensure(units.len() == codes.len() && !factors.is_empty(), "the sizes do not conform")?;
    let totals = run(py, threads, None, |job| {
        let groups = Groups::new(codes, count)?;
        let by_unit = UnitTotals::by_group((units, factors[0].len()), &scores, &groups, job)?;
        design::factored_totals(&factors, &by_unit, scores.len(), job)
    });
    Ok(totals?.into_pyarray(py))
}
