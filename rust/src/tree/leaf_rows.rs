//! The training rows in each leaf of a forest, named by their rank in the outcome.

use std::ops::Range;

use rayon::prelude::*;

use super::data::Data;
use super::nodes::Nodes;
use super::pool::{Pool, Units};
use super::route::leaves_by_tree;
use crate::{Job, Result};

/// A leaf with so many rows to each of its outcomes also keeps their total shares, which take less
/// room than its rows. Adding the shares earlier moves only the last bits.
const MERGED_TIES: usize = 8;
pub struct LeafRows {
    /// By rank.
    pub(super) rows: Vec<u32>,
    pub(super) y: Vec<f64>,
    pub(super) weights: Vec<f64>,
    pub(super) trees: Vec<TreeRows>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Leaf {
    pub ranks: Range<u32>,
    merged: Range<u32>,
    pub weight: f64,
}

pub(super) struct TreeRows {
    /// Leaf after leaf, and ascending in each.
    pub ranks: Vec<u32>,
    /// A rank that stands for others with its outcome, and the share of them all.
    merged: Vec<(u32, f64)>,
    pub leaves: Vec<Leaf>,
}

impl LeafRows {
    pub fn new(nodes: &Nodes, data: &Data, job: &Job) -> Result<Self> {
        data.check()?;
        let trees = nodes.link(data.columns.len())?;
        let mut by_y: Vec<(f64, u32)> = data.y.iter().copied().zip(0..).collect();
        by_y.par_sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let (y, rows): (Vec<f64>, Vec<u32>) = by_y.into_iter().unzip();
        let weights = rows.iter().map(|&row| data.weights[row as usize]).collect();
        let ranked = Self { rows, y, weights, trees: Vec::new() };
        let by_tree = leaves_by_tree(&trees, data.columns, 0..data.y.len(), job)?;
        let gather = |(tree, leaf_of): (usize, Vec<u32>)| {
            ranked.gather(&leaf_of, trees.leaf_count(tree), data, job)
        };
        let trees = by_tree.into_par_iter().enumerate().map(gather).collect::<Result<_>>()?;
        Ok(Self { trees, ..ranked })
    }

    /// The rows of a tree of `count` leaves, given each one's leaf.
    fn gather(&self, leaf_of: &[u32], count: usize, data: &Data, job: &Job) -> Result<TreeRows> {
        let mut leaves = vec![Leaf::default(); count];
        for (&leaf, weight) in leaf_of.iter().zip(data.weights) {
            leaves[leaf as usize].ranks.end += 1;
            leaves[leaf as usize].weight += weight;
        }
        let mut start = 0;
        for leaf in &mut leaves {
            (leaf.ranks, start) = (start..start, start + leaf.ranks.end);
        }
        let mut ranks = vec![0; leaf_of.len()];
        for (rank, &row) in self.rows.iter().enumerate() {
            job.check_at(rank)?;
            let end = &mut leaves[leaf_of[row as usize] as usize].ranks.end;
            ranks[*end as usize] = rank as u32;
            *end += 1;
        }
        let mut merged = Vec::new();
        for leaf in leaves.iter_mut().filter(|leaf| leaf.ranks.len() >= 2 * MERGED_TIES) {
            let (own, start) = (&ranks[indices(&leaf.ranks)], merged.len() as u32);
            let ties = own.chunk_by(|&a, &b| self.y[a as usize] == self.y[b as usize]);
            if ties.clone().nth(own.len() / MERGED_TIES).is_none() {
                let share = |&rank: &u32| self.weights[rank as usize] / leaf.weight;
                merged
                    .extend(ties.map(|tied| (tied[0], Units::new(1).sum(tied.iter().map(share)))));
                leaf.merged = start..merged.len() as u32;
            }
        }
        merged.shrink_to_fit();
        Ok(TreeRows { ranks, merged, leaves })
    }

    pub(super) fn weight_of(&self, ranks: impl Iterator<Item = u32>) -> f64 {
        ranks.map(|rank| self.weights[rank as usize]).sum()
    }

    /// Fills `pool` with the rows of one leaf in each tree.
    pub(super) fn pool(&self, leaves: &[u32], pool: &mut Pool, job: &Job) -> Result<()> {
        // Loops of their own let the processor wait for many of these scattered reads at once.
        let trees = self.trees.iter();
        let found = trees.clone().zip(leaves).map(|(tree, &at)| tree.leaves[at as usize].clone());
        let found: Vec<Leaf> = found.collect();
        pool.clear();
        for (tree, leaf) in trees.clone().zip(&found).filter(|(_, leaf)| leaf.merged.is_empty()) {
            job.check()?;
            pool.add_leaf(&tree.ranks[leaf.ranks.start as usize..], leaf.ranks.len(), leaf.weight);
            pool.limit(&self.weights);
        }
        pool.weigh(&self.weights);
        for (tree, leaf) in trees.zip(&found).filter(|(_, leaf)| !leaf.merged.is_empty()) {
            job.check()?;
            for &(rank, share) in &tree.merged[indices(&leaf.merged)] {
                pool.add(rank, share);
            }
            pool.limit(&self.weights);
        }
        Ok(())
    }
}

pub(super) fn indices(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}
