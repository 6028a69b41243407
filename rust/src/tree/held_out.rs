//! Where the rows that a tree did not see fall, and what its splits are worth on them.

use super::grow::Data;
use super::nodes::Nodes;
use super::route::Router;
use crate::{Job, Result};

pub(super) struct HeldOut {
    /// Each row, with the node of its leaf.
    pub leaves: Vec<(u32, u32)>,
    /// Per column, Σ w (y − the node's mean)(the child's mean − the node's mean) over its splits.
    /// On the training rows that is the fall in squared error, which noise inflates; on other rows
    /// a split on noise averages about zero.
    pub gains: Vec<f64>,
}

impl HeldOut {
    pub fn measure(
        nodes: &Nodes,
        means: &[f64],
        data: &Data,
        rows: impl Iterator<Item = usize>,
        job: &Job,
    ) -> Result<Self> {
        let tree = nodes.link(data.columns.len())?;
        // Per node, Σ w and Σ w (y − its mean).
        let mut sums = vec![(0.0, 0.0); means.len()];
        let mut leaves = Vec::new();
        Router::new(&tree, data.columns).route(0, rows, job, |leaf, ids| {
            leaves.extend(ids.iter().map(|&id| (id, leaf as u32)));
            for &id in ids {
                let weight = data.weights[id as usize];
                sums[leaf].0 += weight;
                sums[leaf].1 += weight * (data.y[id as usize] - means[leaf]);
            }
        })?;
        let mut gains = vec![0.0; data.columns.len()];
        for (node, &column) in nodes.columns.iter().enumerate().rev() {
            let Ok(column) = usize::try_from(column) else { continue };
            for child in [node + 1, tree.links[node].target as usize] {
                let ((weight, residual), step) = (sums[child], means[child] - means[node]);
                let residual = residual + weight * step;
                gains[column] += step * residual;
                sums[node] = (sums[node].0 + weight, sums[node].1 + residual);
            }
        }
        Ok(Self { leaves, gains })
    }
}
