//! Where the rows that a tree did not see fall, and what its splits are worth on them.

use std::array::from_fn;

use super::data::Data;
use super::nodes::Nodes;
use super::route::{Router, block_rows};
use super::sides::Divider;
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
    pub fn measure<const K: usize>(
        divider: Divider,
        means: &[[f64; K]],
        data: &Data,
        rows: &[u32],
        job: &Job,
    ) -> Result<Self> {
        let (tree, nodes) = (divider.trees, divider.trees.nodes);
        // Per node, Σ w and Σ w (y − its mean).
        let (mut weights, mut residuals) = (vec![0.0; means.len()], vec![[0.0; K]; means.len()]);
        let mut leaves = Vec::with_capacity(rows.len());
        let mut arrive = |leaf: usize, ids: &[u32]| {
            leaves.extend(ids.iter().map(|&id| (id, leaf as u32)));
            for &id in ids {
                let weight = data.weights[id as usize];
                weights[leaf] += weight;
                let error = deviation(data.y[id as usize], &means[leaf]);
                residuals[leaf] = from_fn(|k| residuals[leaf][k] + weight * error[k]);
            }
        };
        let mut router = Router::new(divider);
        for block in rows.chunks(block_rows(tree)) {
            router.route(0, block.iter().map(|&row| row as usize), job, &mut arrive)?;
        }
        let mut gains = vec![0.0; data.columns.len()];
        for (node, &column) in nodes.columns.iter().enumerate().rev() {
            let Ok(column) = usize::try_from(column) else { continue };
            for child in [node + 1, tree.links[node].target as usize] {
                let step = difference(&means[child], &means[node]);
                let residual = from_fn(|k| residuals[child][k] + weights[child] * step[k]);
                gains[column] += dot(&step, &residual);
                weights[node] += weights[child];
                residuals[node] = from_fn(|k| residuals[node][k] + residual[k]);
            }
        }
        Ok(Self { leaves, gains })
    }
}

/// `OutOfBag::gains` of one tree, whose nodes have these `means`, on rows that it did not see.
/// The outcome is a number, or one label's indicator.
pub fn held_out_gains(nodes: &Nodes, means: &[f64], data: &Data, job: &Job) -> Result<Vec<f64>> {
    data.check()?;
    ensure(means.len() == nodes.columns.len(), "each node needs a mean")?;
    let (tree, rows) = (nodes.link(data.columns.len())?, Vec::from_iter(0..data.y.len() as u32));
    let divider = Divider::new(&tree, data.columns);
    Ok(OutOfBag::measure(divider, means.as_chunks::<1>().0, data, &rows, job)?.gains)
}
