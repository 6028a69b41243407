//! Totals under many sets of weights.

use std::array::from_fn;

use rayon::prelude::*;

use crate::column::Numbers;
use crate::error::ensure;
use crate::groups::check_codes;
use crate::linalg::gram::{Buffer, blocks};
use crate::simd::vectorized;
use crate::{Job, Result};

/// Weight sets that share one pass over the values.
const SETS_PER_PASS: usize = 4;

/// Σ w·v for each weight set, group and column of values, in that order of axes.
/// `groups` holds each row's group and their number; without it there is one group.
pub fn grouped_totals(
    weights: &[Numbers],
    values: &[&[f64]],
    groups: Option<(&[u32], usize)>,
    job: &Job,
) -> Result<Vec<f64>> {
    let height = groups.map_or(values.first().map_or(0, |v| v.len()), |(codes, _)| codes.len());
    let mut lengths = weights.iter().map(|w| w.len()).chain(values.iter().map(|v| v.len()));
    ensure(lengths.all(|length| length == height), "columns differ in length")?;
    groups.map_or(Ok(()), |(codes, count)| check_codes(codes, count))?;
    let cells = groups.map_or(1, |(_, count)| count) * values.len();
    let mut totals = vec![0.0; weights.len() * cells];
    if totals.is_empty() {
        return Ok(totals);
    }
    let passes =
        totals.par_chunks_mut(SETS_PER_PASS * cells).zip(weights.par_chunks(SETS_PER_PASS));
    passes.try_for_each(|(totals, weights)| match groups {
        Some((codes, _)) if weights.len() == 1 => scatter::<1>(weights, values, codes, totals, job),
        Some((codes, _)) => scatter::<SETS_PER_PASS>(weights, values, codes, totals, job),
        None => dot_products(weights, values, totals, job),
    })?;
    Ok(totals)
}

/// A sparse matrix: row r has the `values` in the `columns` from `starts[r]` to `starts[r + 1]`.
pub struct SparseRows<'a> {
    pub starts: &'a [i64],
    pub columns: &'a [u32],
    pub values: &'a [f64],
    pub width: usize,
}

/// Per group, Σ score · (the row of `x` that `cells` names), group after group.
pub fn sparse_totals(
    scores: &[f64],
    (codes, count): (&[u32], usize),
    (x, cells): (&SparseRows, &[u32]),
    job: &Job,
) -> Result<Vec<f64>> {
    ensure([codes.len(), cells.len()] == [scores.len(); 2], "columns differ in length")?;
    let mut totals = vec![0.0; count * x.width];
    for rows in blocks(0..scores.len()) {
        job.check()?;
        for row in rows.filter(|&row| (codes[row] as usize) < count) {
            let (cell, score) = (cells[row] as usize, scores[row]);
            let entries = x.starts[cell] as usize..x.starts[cell + 1] as usize;
            let own = &mut totals[codes[row] as usize * x.width..][..x.width];
            for (&column, value) in x.columns[entries.clone()].iter().zip(&x.values[entries]) {
                own[column as usize] += score * value;
            }
        }
    }
    Ok(totals)
}

fn dot_products(weights: &[Numbers], values: &[&[f64]], out: &mut [f64], job: &Job) -> Result<()> {
    let mut buffer = Buffer::default();
    for rows in blocks(0..values[0].len()) {
        job.check()?;
        for (weights, totals) in weights.iter().zip(out.chunks_mut(values.len())) {
            let weights = weights.read(rows.clone(), &mut buffer.0);
            for (values, total) in values.iter().zip(totals) {
                *total += lane_sum(weights, &values[rows.clone()], |w, v| w * v);
            }
        }
    }
    Ok(())
}

/// A group's sums for two columns of values, such as the terms of a mean, in one cache line.
/// The sets sit side by side, so one vector addition serves them all.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct PairSums<const SETS: usize>([[f64; SETS]; 2]);

fn scatter<const SETS: usize>(
    weights: &[Numbers],
    values: &[&[f64]],
    codes: &[u32],
    out: &mut [f64],
    job: &Job,
) -> Result<()> {
    let cells = out.len() / weights.len();
    // One spare group per pair of columns takes the rows that belong to none.
    let slots = cells / values.len() + 1;
    let mut sums = vec![PairSums([[0.0; SETS]; 2]); slots * values.len().div_ceil(2)];
    let mut buffers: [Buffer; SETS] = from_fn(|_| Buffer::default());
    for rows in blocks(0..codes.len()) {
        job.check()?;
        // Where sets or columns run short, earlier ones fill the lanes.
        let mut sets: [&[f64]; SETS] = [&[]; SETS];
        for ((set, buffer), weights) in
            sets.iter_mut().zip(&mut buffers).zip(weights.iter().cycle())
        {
            *set = weights.read(rows.clone(), &mut buffer.0);
        }
        for (pair, sums) in values.chunks(2).zip(sums.chunks_mut(slots)) {
            let pair = from_fn(|column| &pair[column % pair.len()][rows.clone()]);
            vectorized(
                #[inline(always)]
                || add_products(sets, pair, &codes[rows.clone()], sums),
            );
        }
    }
    for (set, out) in out.chunks_mut(cells).enumerate() {
        for (group, out) in out.chunks_mut(values.len()).enumerate() {
            for (column, out) in out.iter_mut().enumerate() {
                *out = sums[column / 2 * slots + group].0[column % 2][set];
            }
        }
    }
    Ok(())
}

/// Each weight is added as it is read, so that the arithmetic hides the wait for memory.
#[inline(always)]
fn add_products<const SETS: usize>(
    sets: [&[f64]; SETS],
    pair: [&[f64]; 2],
    codes: &[u32],
    sums: &mut [PairSums<SETS>],
) {
    let Some(spare) = sums.len().checked_sub(1) else { return };
    let height = codes.len();
    let sets: [&[f64]; SETS] = from_fn(|set| &sets[set][..height]);
    let pair = [&pair[0][..height], &pair[1][..height]];
    for row in 0..height {
        let weights: [f64; SETS] = from_fn(|set| sets[set][row]);
        let values = [pair[0][row], pair[1][row]];
        let own = &mut sums[spare.min(codes[row] as usize)].0;
        for (sum, value) in own.iter_mut().zip(values) {
            *sum = from_fn(|set| sum[set] + weights[set] * value);
        }
    }
}

/// Σ term(a, b) in a fixed number of lanes: it vectorizes, and rounds alike on every machine.
#[inline(always)]
pub(super) fn lane_sum(a: &[f64], b: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let ((a_lanes, a_rest), (b_lanes, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a_lanes.iter().zip(b_lanes) {
        sums = from_fn(|lane| sums[lane] + term(a[lane], b[lane]));
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b))).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::groups::NO_GROUP;

    #[test]
    fn totals_by_set_group_and_column() {
        let weights = [Numbers::F64(&[1.0, 2.0, 3.0]), Numbers::I16(&[0, -1, 1])];
        let values: [&[f64]; 2] = [&[1.0, 1.0, 1.0], &[5.0, 6.0, 7.0]];
        let totals = |groups| grouped_totals(&weights, &values, groups, &Job::default()).unwrap();
        assert_eq!(totals(None), [6.0, 38.0, 0.0, 1.0]);
        assert_eq!(totals(Some((&[1, 0, NO_GROUP], 2))), [2., 12., 1., 5., -1., -6., 0., 0.]);
    }
}
