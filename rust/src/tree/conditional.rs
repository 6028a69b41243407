//! A forest's estimate of the outcome's distribution at new rows: the mean over trees of the
//! weighted distribution of the training rows that share the leaf (Meinshausen 2006).

use rayon::prelude::*;

use super::leaf_rows::LeafRows;
use super::nodes::Nodes;
use super::pool::Pool;
use super::route::{all_rows, leaves_by_row};
use crate::column::StoredColumn;
use crate::error::ensure;
use crate::{Job, Result};

/// How many (tree, new row) pairs are held at once.
const BATCH_PAIRS: usize = 1 << 24;
/// Sorting more rows than this would hold up a request to stop.
const BATCH_ROWS: usize = 1 << 19;

impl LeafRows {
    /// inf{t : F(t) ≥ q} for each new row and level q, row after row. `job` advances by rows.
    pub fn quantiles(
        &self,
        nodes: &Nodes,
        columns: &[StoredColumn],
        levels: &[f64],
        job: &Job,
    ) -> Result<Vec<f64>> {
        let read = |pool: &mut Pool, out: &mut [f64]| {
            pool.quantiles(levels, &self.y, self.trees.len(), out)
        };
        self.read_rows(nodes, columns, levels.len(), &read, job)
    }

    /// F(t) for each new row and each t in `cutoffs`, likewise.
    pub fn shares_up_to(
        &self,
        nodes: &Nodes,
        columns: &[StoredColumn],
        cutoffs: &[f64],
        job: &Job,
    ) -> Result<Vec<f64>> {
        let mut sorted = cutoffs.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        let cell = |&value: &f64| sorted.partition_point(|&cutoff| cutoff < value) as u32;
        let (by_rank, by_cutoff): (Vec<u32>, Vec<u32>) =
            (self.y.iter().map(cell).collect(), cutoffs.iter().map(cell).collect());
        let read = |pool: &mut Pool, out: &mut [f64]| {
            let mut shares = vec![0.0; cutoffs.len() + 1];
            pool.cumulate(&by_rank, &mut shares);
            out.iter_mut().zip(&by_cutoff).for_each(|(out, &cell)| *out = shares[cell as usize]);
        };
        self.read_rows(nodes, columns, cutoffs.len(), &read, job)
    }

    /// Has `read` write `outputs` numbers for each new row, from the rows that share its leaves.
    fn read_rows(
        &self,
        nodes: &Nodes,
        columns: &[StoredColumn],
        outputs: usize,
        read: &(dyn Fn(&mut Pool, &mut [f64]) + Sync),
        job: &Job,
    ) -> Result<Vec<f64>> {
        let (trees, count) = (nodes.link(columns.len())?, self.trees.len());
        let sizes = self.trees.iter().map(|tree| tree.leaves.len());
        ensure(sizes.eq((0..trees.roots.len()).map(|tree| trees.leaf_count(tree))), "other trees")?;
        ensure(outputs > 0, "a distribution is read at one point or more")?;
        let (height, batch) = (all_rows(columns).end, (BATCH_PAIRS / count).clamp(1, BATCH_ROWS));
        let mut out = vec![0.0; height * outputs];
        for (start, out) in (0..height).step_by(batch).zip(out.chunks_mut(batch * outputs)) {
            let rows = start..height.min(start + batch);
            let by_row = leaves_by_row(&trees, &trees.roots, columns, rows, job)?;
            // In this order, a row shares many leaves with the last, and they are still in cache.
            // With a few coded predictors it often shares them all, and those leaves are large.
            let mut rows: Vec<_> = by_row.chunks(count).zip(out.chunks_mut(outputs)).collect();
            rows.par_sort_unstable_by_key(|&(leaves, _)| leaves);
            rows.par_chunk_by_mut(|a, b| a.0 == b.0).try_for_each_init(
                || (Pool::default(), Vec::new()),
                |(pool, found), alike| {
                    job.advance(alike.len());
                    if let [(leaves, first), others @ ..] = alike {
                        self.pool(leaves, pool, found, job)?;
                        read(pool, first);
                        others.iter_mut().for_each(|(_, out)| out.copy_from_slice(first));
                    }
                    job.check()
                },
            )?;
        }
        Ok(out)
    }
}
