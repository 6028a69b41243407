//! How many independent clusters lie behind published replicate weights.

use std::ops::Range;

use crate::linalg::gram::gram;
use crate::linalg::{ALIASED, Cholesky};
use crate::{Job, Result};

/// The rank of the replicate weights in these rows, and their effective rank.
///
/// Rounding or calibration gives any weights full rank. But rows of one stratum still move together,
/// so one over the mean squared cosine between two rows' changes counts the strata.
pub fn ranks(columns: &[&[f64]], main: &[f64], rows: &[u32], job: &Job) -> Result<(usize, f64)> {
    let (height, width) = (rows.len(), columns.len());
    if height == 0 {
        return Ok((0, f64::INFINITY));
    }
    let gather = |column: &[f64]| rows.iter().map(|&row| column[row as usize]).collect::<Vec<_>>();
    let main = gather(main);
    let factors =
        |column: &&[f64]| gather(column).iter().zip(&main).map(|(w, main)| w / main).collect();
    let factors: Vec<Vec<f64>> = columns.iter().map(factors).collect();
    let fill = |column: usize, range: Range<usize>, out: &mut [f64]| {
        out.copy_from_slice(&factors[column][range]);
    };
    let products = gram(height, width, fill, job)?;

    // The cross-products of the changes f − 1 follow from those of the factors f.
    let sums: Vec<f64> = factors.iter().map(|column| column.iter().sum()).collect();
    let change = |i: usize, j: usize| products[(i, j)] - sums[i] - sums[j] + height as f64;
    let trace: f64 = (0..width).map(|j| change(j, j)).sum();
    let square: f64 = (0..width * width).map(|at| change(at / width, at % width).powi(2)).sum();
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
    Ok((width - Cholesky::new(products, |j| floors[j], job)?.skipped.len(), effective))
}
