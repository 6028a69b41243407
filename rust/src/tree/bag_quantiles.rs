//! A forest's quantiles at its own rows, as if each row's cluster had not been sampled: from the
//! trees that lacked the cluster, and the rows of other clusters that share the leaf.

use rayon::prelude::*;

use super::bags::bag_factors;
use super::forest::Resampling;
use super::leaf_rows::{LeafRows, TreeRows, indices};
use super::pool::Pool;
use crate::design::Bootstrap;
use crate::error::ensure;
use crate::{Job, Result};

const NONE: u32 = u32::MAX;

impl LeafRows {
    /// For each of the distinct `rows`, a quantile per level; NaN where no tree lacked its cluster.
    /// `sampling` and `min_leaf` are those that grew the forest. `job` advances by rows.
    pub fn out_of_bag_quantiles(
        &self,
        (sampling, min_leaf): (Resampling, usize),
        rows: &[u32],
        levels: &[f64],
        job: &Job,
    ) -> Result<Vec<f64>> {
        let (height, Resampling { clusters, strata, seed, .. }) = (self.rows.len(), sampling);
        let known = clusters.iter().all(|&cluster| (cluster as usize) < strata.len());
        ensure(known && clusters.len() == height, "each row needs a cluster")?;
        ensure(rows.iter().all(|&row| (row as usize) < height), "a row is out of range")?;
        ensure(!levels.is_empty(), "a distribution is read at one point or more")?;
        let no_shrinkage = vec![1.0; strata.iter().max().map_or(0, |&last| last as usize + 1)];
        let bootstrap = Bootstrap::new(strata, &no_shrinkage, seed)?;
        let mut positions = vec![NONE; height];
        rows.iter().zip(0..).for_each(|(&row, position)| positions[row as usize] = position);
        let by_rank = |of_row: &[u32]| self.rows.iter().map(|&row| of_row[row as usize]).collect();
        let (position_of, cluster_of): (Vec<u32>, Vec<u32>) =
            (by_rank(&positions), by_rank(clusters));

        // The leaf of each row asked about, unless the tree saw its cluster.
        let find = |(index, tree): (usize, &TreeRows)| {
            let factors = bag_factors(&bootstrap, clusters, min_leaf, index, job)?;
            let mut leaves = vec![NONE; rows.len() + 1];
            for (leaf, number) in tree.leaves.iter().zip(0..) {
                for &rank in &tree.ranks[indices(&leaf.ranks)] {
                    // The rows not asked about all write to a spare place, which needs no branch.
                    leaves[rows.len().min(position_of[rank as usize] as usize)] = number;
                }
            }
            for (leaf, &row) in leaves.iter_mut().zip(rows) {
                let is_drawn = factors[clusters[row as usize] as usize] > 0.0;
                *leaf = if is_drawn { NONE } else { *leaf };
            }
            Ok(leaves)
        };
        let by_tree: Vec<Vec<u32>> =
            self.trees.par_iter().enumerate().map(find).collect::<Result<_>>()?;

        let read = |pool: &mut Pool, (position, out): (usize, &mut [f64])| {
            let cluster = clusters[rows[position] as usize];
            pool.clear();
            for (tree, leaves) in self.trees.iter().zip(&by_tree) {
                let Some(leaf) = tree.leaves.get(leaves[position] as usize) else { continue };
                let members = tree.ranks[indices(&leaf.ranks)].iter().copied();
                let others = members.filter(|&rank| cluster_of[rank as usize] != cluster);
                let weight = self.weight_of(others.clone());
                others.for_each(|rank| pool.add(rank, self.weights[rank as usize] / weight));
                pool.limit(&self.weights);
                job.check()?;
            }
            pool.quantiles(levels, &self.y, self.trees.len(), out);
            job.advance(1);
            job.check()
        };
        let mut out = vec![0.0; rows.len() * levels.len()];
        out.par_chunks_mut(levels.len()).enumerate().try_for_each_init(Pool::default, read)?;
        Ok(out)
    }
}
