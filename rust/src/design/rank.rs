//! How many independent clusters lie behind published replicate weights.

use std::iter::repeat_n;
use std::ops::Range;

use faer::{Mat, MatRef};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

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
/// Rows that are projected on the known directions at once.
const PROJECTED_ROWS: usize = 64;
/// Rows that a thread takes through all the replicates at once.
const HASHED_ROWS: usize = 4096;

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
    let width = columns.len();
    if rows.is_empty() {
        return Ok((0, f64::INFINITY, 0));
    }
    let (distinct, counts) = distinct_rows(columns, main, rows, job)?;
    let gather = |column: &Numbers| -> Vec<f64> {
        let rows = distinct.iter().map(|&row| row as usize);
        with_slice!(*column, |values| rows.map(|row| values[row] as f64 / main[row]).collect())
    };
    let factors: Vec<Vec<f64>> = columns.iter().map(gather).collect();
    let roots: Vec<f64> = counts.iter().map(|count| count.sqrt()).collect();
    let fill = |column: usize, range: Range<usize>, out: &mut [f64]| {
        let terms = factors[column][range.clone()].iter().zip(&roots[range]);
        out.iter_mut().zip(terms).for_each(|(out, (factor, root))| *out = factor * root);
    };
    let products = gram(distinct.len(), width, fill, job)?;

    // The cross-products of the changes f − 1 follow from those of the factors f.
    let sums: Vec<f64> = factors.iter().map(|column| dot(column, &counts)).collect();
    let change = |i: usize, j: usize| products[(i, j)] - sums[i] - sums[j] + rows.len() as f64;
    let trace: f64 = (0..width).map(|j| change(j, j)).sum();
    let square: f64 =
        (0..width).map(|j| (0..width).map(|i| change(i, j).powi(2)).sum::<f64>()).sum();
    let mut lengths = vec![0.0; distinct.len()];
    for column in &factors {
        lengths.iter_mut().zip(column).for_each(|(length, f)| *length += (f - 1.0).powi(2));
    }
    let with_itself: f64 = lengths.iter().zip(&counts).map(|(l, count)| count * l * l).sum();
    let shared = square - with_itself;
    let effective = if shared > ALIASED * square {
        (trace * trace - with_itself) / shared
    } else {
        f64::INFINITY
    };

    let rank = width - Cholesky::of_products(products, job)?.skipped.len();
    Ok((rank, effective, clear_rank(&factors, &lengths, median(&lengths, &counts), job)?))
}

/// The first of each set of rows that share their factors, as a cluster's do, and the sets' sizes.
///
/// Factors are compared in single precision, which is far finer than a rank can tell.
fn distinct_rows(
    columns: &[Numbers],
    main: &[f64],
    rows: &[u32],
    job: &Job,
) -> Result<(Vec<u32>, Vec<f64>)> {
    let mut hashes = vec![0u64; rows.len()];
    let runs = hashes.par_chunks_mut(HASHED_ROWS).zip(rows.par_chunks(HASHED_ROWS));
    runs.try_for_each(|(hashes, rows)| {
        let inverses: Vec<f64> = rows.iter().map(|&row| main[row as usize].recip()).collect();
        columns.iter().try_for_each(|&column| {
            with_slice!(column, |values| {
                for ((hash, &row), inverse) in hashes.iter_mut().zip(rows).zip(&inverses) {
                    let factor = (values[row as usize] as f64 * inverse) as f32;
                    let mixed = hash.rotate_left(26) ^ u64::from(factor.to_bits());
                    *hash = mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15);
                }
            });
            job.check()
        })
    })?;
    let (mut places, mut distinct, mut counts) = (FxHashMap::default(), Vec::new(), Vec::new());
    for (position, (hash, &row)) in hashes.into_iter().zip(rows).enumerate() {
        job.check_at(position)?;
        let place = *places.entry(hash).or_insert_with(|| {
            distinct.push(row);
            counts.push(0.0);
            counts.len() - 1
        });
        counts[place] += 1.0;
    }
    Ok((distinct, counts))
}

/// The upper median of `values`, each taken `counts` times.
fn median(values: &[f64], counts: &[f64]) -> f64 {
    let each = values.iter().zip(counts).flat_map(|(&value, &n)| repeat_n(value, n as usize));
    let mut all: Vec<f64> = each.collect();
    let middle = all.len() / 2;
    *all.select_nth_unstable_by(middle, f64::total_cmp).1
}

/// The rank of the changes f − 1, but for directions in which no row moves much. Where that cannot
/// be told, it is the number of replicates. `lengths` has each row's sum of squared changes.
///
/// A row that was taken with certainty moves by the weight steps alone, and so by much less than
/// the `typical` length.
fn clear_rank(factors: &[Vec<f64>], lengths: &[f64], typical: f64, job: &Job) -> Result<usize> {
    let width = factors.len();
    // Orthonormal directions, end to end.
    let (mut basis, mut crowding) = (Vec::new(), 0.0);
    for (block, lengths) in lengths.chunks(PROJECTED_ROWS).enumerate() {
        job.check()?;
        let (start, known) = (block * PROJECTED_ROWS, basis.len() / width);
        let changes = Mat::from_fn(width, lengths.len(), |j, row| factors[j][start + row] - 1.0);
        let directions = MatRef::from_column_major_slice(&basis, width, known);
        let mut rests = &changes - directions * (directions.transpose() * &changes);
        for (row, &length) in lengths.iter().enumerate() {
            let rest = rests.col_as_slice_mut(row);
            for direction in basis.chunks(width).skip(known) {
                add_scaled(direction, -dot(direction, rest), rest);
            }
            let own = dot(rest, rest);
            if own > OWN_SHARE * length.max(typical).max(ALIASED) {
                basis.extend(rest.iter().map(|change| change / own.sqrt()));
                let is_peak = |change: &f64| change * change > PEAK_SHARE * length;
                crowding += f64::from(!changes.col_as_slice(row).iter().any(is_peak));
                if crowding > CROWDED * width as f64 || basis.len() == width * width {
                    return Ok(width);
                }
            }
        }
    }
    Ok(basis.len() / width)
}
