//! A forest's estimate of the outcome's distribution at new rows: the mean over trees of the
//! weighted distribution of the training rows that share the leaf (Meinshausen 2006).

use rayon::prelude::*;

use super::leaf_bands::LeafBands;
use super::leaf_rows::LeafRows;
use super::nodes::Nodes;
use super::pool::Pool;
use super::route::{all_rows, leaves_by_tree};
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
        let mut sorted = levels.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        let bands = LeafBands::new(self, all_rows(columns).end, job)?;
        let read = |leaves: &[u32], pool: &mut Pool, out: &mut [f64]| match &bands {
            Some(bands) => bands.quantiles(leaves, &sorted, pool, out, job),
            None => {
                self.pool(leaves, pool, job)?;
                pool.quantiles(&sorted, &self.y, leaves.len(), out);
                Ok(())
            }
        };
        let mut out = self.read_rows(nodes, columns, levels.len(), &read, job)?;
        let place = |level: &f64| sorted.partition_point(|other| other < level);
        let (places, mut found): (Vec<usize>, _) =
            (levels.iter().map(place).collect(), sorted.clone());
        for (row, out) in out.chunks_mut(levels.len()).enumerate() {
            job.check_at(row)?;
            found.copy_from_slice(out);
            out.iter_mut().zip(&places).for_each(|(out, &place)| *out = found[place]);
        }
        Ok(out)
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
        let read = |leaves: &[u32], pool: &mut Pool, out: &mut [f64]| {
            self.pool(leaves, pool, job)?;
            let mut shares = vec![0.0; cutoffs.len() + 1];
            pool.cumulate(&by_rank, &mut shares);
            out.iter_mut().zip(&by_cutoff).for_each(|(out, &cell)| *out = shares[cell as usize]);
            Ok(())
        };
        self.read_rows(nodes, columns, cutoffs.len(), &read, job)
    }

    /// Has `read` write `outputs` numbers for each new row, from its leaf in each tree.
    fn read_rows(
        &self,
        nodes: &Nodes,
        columns: &[StoredColumn],
        outputs: usize,
        read: &(impl Fn(&[u32], &mut Pool, &mut [f64]) -> Result<()> + Sync),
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
            let by_row = transposed(&leaves_by_tree(&trees, columns, rows, job)?);
            // In this order, a row shares many leaves with the last, and they are still in cache.
            // With a few coded predictors it often shares them all, and those leaves are large.
            // The first two leaves are copied, which spares most comparisons a scattered read.
            let keyed = by_row.chunks(count).map(|leaves| (leaves[0], leaves[1 % count], leaves));
            let mut rows: Vec<_> = keyed.zip(out.chunks_mut(outputs)).collect();
            rows.par_sort_unstable_by_key(|&(key, _)| key);
            rows.par_chunk_by_mut(|a, b| a.0 == b.0).try_for_each_init(
                Pool::default,
                |pool, alike| {
                    job.advance(alike.len());
                    if let [((.., leaves), first), others @ ..] = alike {
                        read(leaves, pool, first)?;
                        others.iter_mut().for_each(|(_, out)| out.copy_from_slice(first));
                    }
                    job.check()
                },
            )?;
        }
        Ok(out)
    }
}

/// Each row's leaves, row after row.
fn transposed(by_tree: &[Vec<u32>]) -> Vec<u32> {
    const ROWS: usize = 64;
    let mut by_row = vec![0; by_tree.len() * by_tree[0].len()];
    by_row.par_chunks_mut(ROWS * by_tree.len()).enumerate().for_each(|(block, out)| {
        for (tree, leaves) in by_tree.iter().enumerate() {
            let rows = out.chunks_exact_mut(by_tree.len());
            rows.zip(&leaves[block * ROWS..]).for_each(|(row, &leaf)| row[tree] = leaf);
        }
    });
    by_row
}
