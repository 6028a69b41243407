//! How many independent clusters lie behind published replicate weights.

use std::ops::Range;

use crate::column::{Numbers, with_slice};
use crate::linalg::gram::gram;
use crate::linalg::kernels::{add_scaled, dot};
use crate::linalg::{ALIASED, Cholesky};
use crate::{Job, Result};

/// A row of another cluster has about half or more of its squared changes to itself. What a weight
/// step or rounding adds to a row of a known cluster is seldom a tenth.
const OWN_SHARE: f64 = 0.25;
/// Past this share of the replicates, rows of new clusters lie near the span of the others too.
const CROWDED: f64 = 0.6;
/// Those of a jackknife do not. They have this much of their squared changes in one replicate.
const PEAK_SHARE: f64 = 0.4;

/// The rank of the replicate weights in these rows, their effective rank, and their [`clear_rank`].
///
/// Rounding or calibration gives any weights full rank. But rows of one stratum still move together,
/// so one over the mean squared cosine between two rows' changes counts the strata.
pub fn ranks(
    columns: &[Numbers],
    main: &[f64],
    rows: &[u32],
    job: &Job,
) -> Result<(usize, f64, usize)> {
    let (height, width) = (rows.len(), columns.len());
    if height == 0 {
        return Ok((0, f64::INFINITY, 0));
    }
    let gather = |column: Numbers| -> Vec<f64> {
        with_slice!(column, |values| rows.iter().map(|&row| values[row as usize] as f64).collect())
    };
    let main = gather(Numbers::F64(main));
    let mut factors: Vec<Vec<f64>> = columns.iter().copied().map(gather).collect();
    for column in &mut factors {
        column.iter_mut().zip(&main).for_each(|(weight, main)| *weight /= main);
    }
    let fill = |column: usize, range: Range<usize>, out: &mut [f64]| {
        out.copy_from_slice(&factors[column][range]);
    };
    let products = gram(height, width, fill, job)?;

    // The cross-products of the changes f − 1 follow from those of the factors f.
    let sums: Vec<f64> = factors.iter().map(|column| column.iter().sum()).collect();
    let change = |i: usize, j: usize| products[(i, j)] - sums[i] - sums[j] + height as f64;
    let trace: f64 = (0..width).map(|j| change(j, j)).sum();
    let square: f64 =
        (0..width).map(|j| (0..width).map(|i| change(i, j).powi(2)).sum::<f64>()).sum();
    let mut lengths = vec![0.0; height];
    for column in &factors {
        lengths.iter_mut().zip(column).for_each(|(length, f)| *length += (f - 1.0).powi(2));
    }
    let with_itself: f64 = lengths.iter().map(|length| length * length).sum();
    let shared = square - with_itself;
    let effective = if shared > ALIASED * square {
        (trace * trace - with_itself) / shared
    } else {
        f64::INFINITY
    };

    let floors: Vec<_> = (0..width).map(|j| ALIASED * products[(j, j)]).collect();
    let rank = width - Cholesky::new(products, |j| floors[j], job)?.skipped.len();
    Ok((rank, effective, clear_rank(&factors, &lengths, job)?))
}

/// The rank of the changes f − 1, but for directions in which no row moves much. Where that cannot
/// be told, it is the number of replicates. `lengths` has each row's sum of squared changes.
fn clear_rank(factors: &[Vec<f64>], lengths: &[f64], job: &Job) -> Result<usize> {
    // A row that was taken with certainty moves by the weight steps alone, and so by little.
    let typical = *lengths.to_vec().select_nth_unstable_by(lengths.len() / 2, f64::total_cmp).1;
    let (width, mut basis) = (factors.len(), Vec::<Vec<f64>>::new());
    let (mut change, mut crowding) = (vec![0.0; width], 0.0);
    for (row, length) in lengths.iter().enumerate() {
        job.check()?;
        change.iter_mut().zip(factors).for_each(|(change, column)| *change = column[row] - 1.0);
        let is_jackknife = change.iter().any(|change| change * change > PEAK_SHARE * length);
        for direction in &basis {
            add_scaled(direction, -dot(direction, &change), &mut change);
        }
        let own = dot(&change, &change);
        if own > OWN_SHARE * length.max(typical).max(ALIASED) {
            basis.push(change.iter().map(|change| change / own.sqrt()).collect());
            crowding += f64::from(!is_jackknife);
            if crowding > CROWDED * width as f64 || basis.len() == width {
                return Ok(width);
            }
        }
    }
    Ok(basis.len())
}
