//! Each leaf's distribution function at a grid of ranks, for the quantiles of many rows.
//!
//! Adding those of a row's leaves tells which band of the grid holds a quantile, and only the rows
//! in that band are pooled. The sums are the pool's own whole numbers, so the answer is the same.

use std::ops::Range;

use rayon::prelude::*;

use super::leaf_rows::{LeafRows, TreeRows, indices};
use super::pool::{Pool, Units, needed};
use crate::simd::vectorized;
use crate::{Job, Result};

/// Fewer bands leave too many rows in each, and more take longer to add than they save.
const BANDS: Range<usize> = 16..512;
/// In a leaf, on average.
const ROWS_PER_BAND: usize = 2;
/// Over all leaves. Each takes 12 bytes.
const MAX_BANDS: usize = 1 << 25;
/// So many new rows to a leaf repay its bands.
const MIN_VISITS: usize = 4;

pub(super) struct LeafBands<'a> {
    rows: &'a LeafRows,
    /// The ranks in a band, and the bands in a leaf.
    width: usize,
    count: usize,
    trees: Vec<TreeBands>,
}

/// Band after band, in one leaf after another.
struct TreeBands {
    /// The leaf's share in this band and those before it.
    shares: Vec<i64>,
    /// Where the band starts in the tree's `ranks`; and last, where they end.
    starts: Vec<u32>,
}

impl<'a> LeafBands<'a> {
    /// None if it is quicker to pool whole leaves for each of `new_rows`.
    pub fn new(rows: &'a LeafRows, new_rows: usize, job: &Job) -> Result<Option<Self>> {
        let (height, trees) = (rows.y.len(), rows.trees.len());
        let leaves: usize = rows.trees.iter().map(|tree| tree.leaves.len()).sum();
        let count = (height * trees / ROWS_PER_BAND).min(MAX_BANDS) / leaves;
        if count < BANDS.start || new_rows * trees < MIN_VISITS * leaves {
            return Ok(None);
        }
        let width = height.div_ceil(count.min(BANDS.end));
        let bands = Self { rows, width, count: height.div_ceil(width), trees: Vec::new() };
        let trees = rows.trees.par_iter().map(|tree| bands.sum(tree, job));
        Ok(Some(Self { trees: trees.collect::<Result<_>>()?, ..bands }))
    }

    fn sum(&self, tree: &TreeRows, job: &Job) -> Result<TreeBands> {
        let (size, units) = (tree.leaves.len() * self.count, Units::new(self.rows.trees.len()));
        let (mut shares, mut starts) = (vec![0; size], vec![0; size + 1]);
        let by_leaf = shares.chunks_mut(self.count).zip(starts[1..].chunks_mut(self.count));
        for (leaf, (shares, ends)) in tree.leaves.iter().zip(by_leaf) {
            for &rank in &tree.ranks[indices(&leaf.ranks)] {
                job.check()?;
                let band = (rank / self.width as u32) as usize;
                shares[band] += units.of(self.rows.weights[rank as usize] / leaf.weight);
                ends[band] += 1;
            }
            let (mut passed, mut place) = (0, leaf.ranks.start);
            for (share, end) in shares.iter_mut().zip(ends) {
                (passed, place) = (passed + *share, place + *end);
                (*share, *end) = (passed, place);
            }
        }
        Ok(TreeBands { shares, starts })
    }

    /// As [`Pool::quantiles`] of these `leaves`, one in each tree. `levels` must ascend.
    pub fn quantiles(
        &self,
        leaves: &[u32],
        levels: &[f64],
        pool: &mut Pool,
        out: &mut [f64],
        job: &Job,
    ) -> Result<()> {
        let mut sums = vec![0; self.count + 1];
        vectorized(
            #[inline(always)]
            || {
                for (tree, &leaf) in self.trees.iter().zip(leaves) {
                    let shares = &tree.shares[leaf as usize * self.count..][..self.count];
                    sums[1..].iter_mut().zip(shares).for_each(|(sum, share)| *sum += share);
                }
            },
        );
        let (y, total, mut done) = (&self.rows.y, sums[self.count], 0);
        if total == 0 {
            out.fill(f64::NAN);
            return Ok(());
        }
        let needed = |level| needed(level, total, y.len() * leaves.len());
        while let [first, ..] = levels[done..] {
            let band = sums.partition_point(|&sum| sum < needed(first)) - 1;
            let inside = levels[done..].iter().map(|&level| needed(level));
            let inside = inside.take_while(|&needed| needed <= sums[band + 1]);
            let out = &mut out[done..][..inside.clone().count()];
            done += out.len();
            let ranks = band * self.width..y.len().min((band + 1) * self.width);
            if y[ranks.start] == y[ranks.end - 1] {
                out.fill(y[ranks.start]);
                continue;
            }
            self.pool(leaves, band, pool, job)?;
            pool.sum_buckets(ranks, leaves.len());
            pool.select(inside.map(|needed| needed - sums[band]), y, out);
        }
        Ok(())
    }

    /// Fills `pool` with the rows of one `band` of the `leaves`.
    fn pool(&self, leaves: &[u32], band: usize, pool: &mut Pool, job: &Job) -> Result<()> {
        // A loop of its own lets the processor wait for many of these scattered reads at once.
        let trees = self.rows.trees.iter().zip(&self.trees).zip(leaves);
        let found: Vec<_> = trees
            .map(|((tree, bands), &leaf)| {
                let starts = &bands.starts[leaf as usize * self.count + band..][..2];
                (
                    &tree.ranks[starts[0] as usize..],
                    starts[1] - starts[0],
                    tree.leaves[leaf as usize].weight,
                )
            })
            .collect();
        pool.clear();
        for (ranks, count, weight) in found {
            job.check()?;
            pool.add_leaf(ranks, count as usize, weight);
            pool.limit(&self.rows.weights);
        }
        pool.weigh(&self.rows.weights);
        Ok(())
    }
}
