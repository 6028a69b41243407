//! Where the rows that a tree did not see fall, and what its splits are worth on them.

use std::array::from_fn;

use super::data::Data;
use super::nodes::{Linked, Nodes};
use super::route::leaf_numbers;
use super::sums::{deviation, difference, dot};
use crate::error::ensure;
use crate::{Job, Result};

pub(super) struct OutOfBag {
    /// Each row, with the node of its leaf.
    pub leaves: Vec<(u32, u32)>,
    /// Per column, Σ w (y − the node's mean)·(the child's mean − the node's mean) over its splits.
    /// On the training rows that is the fall in squared error, which noise inflates; on other rows
    /// a split on noise averages about zero.
    pub gains: Vec<f64>,
}

impl OutOfBag {
    /// From `leaves`, as in the field.
    pub fn measure<const K: usize>(
        tree: &Linked,
        means: &[[f64; K]],
        data: &Data,
        leaves: Vec<(u32, u32)>,
    ) -> Self {
        // Per node, Σ w and Σ w (y − its mean).
        let (mut weights, mut residuals) = (vec![0.0; means.len()], vec![[0.0; K]; means.len()]);
        for &(row, leaf) in &leaves {
            let (row, leaf) = (row as usize, leaf as usize);
            let (weight, error) = (data.weights[row], deviation(data.y[row], &means[leaf]));
            weights[leaf] += weight;
            residuals[leaf] = from_fn(|k| residuals[leaf][k] + weight * error[k]);
        }
        let mut gains = vec![0.0; data.columns.len()];
        for (node, &column) in tree.nodes.columns.iter().enumerate().rev() {
            let Ok(column) = usize::try_from(column) else { continue };
            for child in [node + 1, tree.links[node].target as usize] {
                let step = difference(&means[child], &means[node]);
                let residual = from_fn(|k| residuals[child][k] + weights[child] * step[k]);
                gains[column] += dot(&step, &residual);
                weights[node] += weights[child];
                residuals[node] = from_fn(|k| residuals[node][k] + residual[k]);
            }
        }
        Self { leaves, gains }
    }
}

/// `OutOfBag::gains` of one tree, whose nodes have these `means`, on rows that it did not see.
/// The outcome is a number, or one label's indicator.
pub fn held_out_gains(nodes: &Nodes, means: &[f64], data: &Data, job: &Job) -> Result<Vec<f64>> {
    data.check()?;
    ensure(means.len() == nodes.columns.len(), "each node needs a mean")?;
    let tree = nodes.link(data.columns.len())?;
    let leaf_nodes: Vec<u32> = (0..)
        .zip(&*nodes.columns)
        .filter(|&(_, &column)| column < 0)
        .map(|(node, _)| node)
        .collect();
    let numbers = leaf_numbers(nodes, data.columns, job)?;
    let leaves = (0..).zip(numbers.into_iter().map(|number| leaf_nodes[number as usize])).collect();
    Ok(OutOfBag::measure(&tree, means.as_chunks::<1>().0, data, leaves).gains)
}
