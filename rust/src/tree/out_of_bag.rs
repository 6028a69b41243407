//! Where the rows that a tree did not see fall, and what its splits are worth on them.

use super::data::Data;
use super::nodes::Nodes;
use super::route::Router;
use crate::error::ensure;
use crate::{Job, Result};

pub(super) struct OutOfBag {
    /// Each row, with the node of its leaf.
    pub leaves: Vec<(u32, u32)>,
    /// Per column, Σ w (y − the node's mean)(the child's mean − the node's mean) over its splits.
    /// On the training rows that is the fall in squared error, which noise inflates; on other rows
    /// a split on noise averages about zero.
    pub gains: Vec<f64>,
}

impl OutOfBag {
    pub fn measure(
        nodes: &Nodes,
        means: &[f64],
        data: &Data,
        rows: impl Iterator<Item = usize>,
        job: &Job,
    ) -> Result<Self> {
        let tree = nodes.link(data.columns.len())?;
        // Per node, Σ w and Σ w (y − its mean).
        let (mut weights, mut residuals) = (vec![0.0; means.len()], vec![0.0; means.len()]);
        let mut leaves = Vec::new();
        Router::new(&tree, data.columns).route(0, rows, job, |leaf, ids| {
            leaves.extend(ids.iter().map(|&id| (id, leaf as u32)));
            for &id in ids {
                let weight = data.weights[id as usize];
                weights[leaf] += weight;
                residuals[leaf] += weight * (data.y[id as usize] - means[leaf]);
            }
        })?;
        let mut gains = vec![0.0; data.columns.len()];
        for (node, &column) in nodes.columns.iter().enumerate().rev() {
            let Ok(column) = usize::try_from(column) else { continue };
            for child in [node + 1, tree.links[node].target as usize] {
                let step = means[child] - means[node];
                let residual = residuals[child] + weights[child] * step;
                gains[column] += step * residual;
                weights[node] += weights[child];
                residuals[node] += residual;
            }
        }
        Ok(Self { leaves, gains })
    }
}

/// `OutOfBag::gains` of one tree, whose nodes have these `means`, on rows that it did not see.
pub fn held_out_gains(nodes: &Nodes, means: &[f64], data: &Data, job: &Job) -> Result<Vec<f64>> {
    data.check()?;
    ensure(means.len() == nodes.columns.len(), "each node needs a mean")?;
    Ok(OutOfBag::measure(nodes, means, data, 0..data.y.len(), job)?.gains)
}
