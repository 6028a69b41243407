//! Variables that repeat another, in any units or labels.
//!
//! Nothing in the objective tells two such variables apart, so they would share an effect at
//! random and both count as selected. The first stands for all.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::linalg::ALIASED;
use crate::linalg::kernels::norm;
use crate::matrix::{Basis, Coordinates};
use crate::{Job, Result};

/// Projections this close, as a share, earn the exact test. Rounding error is far smaller.
const SAME_PROJECTION: f64 = 1e-8;

/// Pairs of one of `groups` and the earlier one that it repeats.
pub fn duplicates(
    basis: &Basis,
    groups: &[usize],
    weights: &[f64],
    job: &Job,
) -> Result<Vec<(usize, usize)>> {
    // A random vector has the same projection on equal spans, and hardly ever on others.
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let probe: Vec<_> =
        weights.iter().map(|w| w * (f64::from(random.random::<u32>()) / 4e9 - 0.5)).collect();
    let span = basis.span(groups);
    let sums = span.transposed(&probe, job)?;
    let sizes = span.layout().map(|(_, coordinates, _)| norm(&sums[coordinates]));
    let mut marked: Vec<_> = sizes.zip(groups.iter().copied()).collect();
    marked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut pairs = Vec::new();
    for run in
        marked.chunk_by(|a, b| b.0 - a.0 <= SAME_PROJECTION * b.0).filter(|run| run.len() > 1)
    {
        let mut tied: Vec<_> = run.iter().map(|&(_, group)| group).collect();
        tied.sort_unstable();
        for &later in &tied[1..] {
            if same_span(basis, tied[0], later, weights, job)? {
                pairs.push((later, tied[0]));
            }
        }
    }
    pairs.sort_unstable();
    Ok(pairs)
}

fn same_span(
    basis: &Basis,
    first: usize,
    second: usize,
    weights: &[f64],
    job: &Job,
) -> Result<bool> {
    let (first, second) = (basis.span(&[first]), basis.span(&[second]));
    let size = first.size as f64;
    Ok(first.size == second.size
        && first.cross(&second, weights, job)?.squared_norm_l2() >= size * (1.0 - ALIASED))
}
