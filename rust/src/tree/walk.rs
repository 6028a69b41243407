//! Sends a tree's own training rows down it by their bins, which stay in cache where the values
//! would not. The rows of a block take each step together, so none waits for its last one.

use std::hint::select_unpredictable;

use super::bins::{Binning, Kind, MAX_BINS};
use super::nodes::Linked;
use super::sides::Divider;
use super::split::{LEFT_HEAVIER, NULLS_LEFT};
use crate::{Job, Result};

const BLOCK_ROWS: usize = 256;
/// Rows that have reached a leaf are dropped after so many steps.
const STEPS_AT_ONCE: usize = 4;
const NO_BIN: u16 = MAX_BINS as u16;

/// A row on its way down, and its `place` in the block.
#[derive(Clone, Copy)]
struct Walker {
    row: u32,
    place: u32,
    node: u32,
}

/// A node, in terms of bins. A leaf is its own `right`, and sends every bin there.
#[derive(Clone, Copy)]
struct Step {
    /// A bit for each bin that goes left.
    left: [u64; MAX_BINS / 64],
    column: u32,
    right: u32,
    /// The bin whose rows may go either way, by their values.
    divided: u16,
}

impl Step {
    fn new(tree: &Linked, node: usize, binning: &Binning) -> Self {
        let (left, right) = ([0; MAX_BINS / 64], node as u32);
        let mut step = Self { left, column: 0, right, divided: NO_BIN };
        let Ok(column) = u32::try_from(tree.nodes.columns[node]) else { return step };
        (step.column, step.right) = (column, tree.links[node].target);
        let (feature, flags) = (&binning.features[column as usize], tree.nodes.flags[node]);
        match &feature.kind {
            Kind::Numbers { edges, mixed, .. } => {
                let threshold = tree.nodes.values[node];
                let at = edges.partition_point(|&edge| edge < threshold);
                let count = (at + usize::from(edges[at] == threshold)) as u32;
                let below =
                    |word: usize| !u64::MAX.unbounded_shl(count.saturating_sub(64 * word as u32));
                step.left = std::array::from_fn(below);
                step.divided = if mixed[at] { at as u16 } else { NO_BIN };
            }
            Kind::Levels { levels: MAX_BINS.., .. } => step.divided = 0,
            Kind::Levels { .. } => {
                let left_heavier = flags & LEFT_HEAVIER != 0;
                step.left.fill(if left_heavier { u64::MAX } else { 0 });
                tree.levels(node).iter().for_each(|&level| step.send(level.into(), !left_heavier));
            }
        }
        step.send(feature.null_bin, flags & NULLS_LEFT != 0);
        step
    }

    fn send(&mut self, bin: usize, left: bool) {
        let word = &mut self.left[bin / 64];
        *word = *word & !(1 << (bin % 64)) | u64::from(left) << (bin % 64);
    }
}

/// The leaf node of each of `rows`, in the one tree of `divider`. `bins` has those of all rows.
pub(super) fn leaves_by_bins(
    mut divider: Divider,
    (binning, bins): (&Binning, &[u8]),
    rows: &[u32],
    job: &Job,
) -> Result<Vec<u32>> {
    let (tree, stride) = (divider.trees, binning.stride);
    let steps: Vec<Step> =
        (0..tree.links.len()).map(|node| Step::new(tree, node, binning)).collect();
    let mut leaves = vec![0; rows.len()];
    let mut moving = Vec::new();
    for (rows, leaves) in rows.chunks(BLOCK_ROWS).zip(leaves.chunks_mut(BLOCK_ROWS)) {
        moving.extend(rows.iter().zip(0..).map(|(&row, place)| Walker { row, place, node: 0 }));
        while !moving.is_empty() {
            job.check()?;
            for _ in 0..STEPS_AT_ONCE {
                for Walker { row, node, .. } in &mut moving {
                    let step = &steps[*node as usize];
                    let bin = bins[*row as usize * stride + step.column as usize];
                    let mut goes_left = step.left[usize::from(bin / 64)] >> (bin % 64) & 1 == 1;
                    if u16::from(bin) == step.divided {
                        goes_left = divider.goes_left(*node as usize, step.column as usize, *row);
                    }
                    *node = select_unpredictable(goes_left, *node + 1, step.right);
                }
            }
            let mut count = 0;
            for index in 0..moving.len() {
                let walker = moving[index];
                (leaves[walker.place as usize], moving[count]) = (walker.node, walker);
                count += usize::from(tree.nodes.columns[walker.node as usize] >= 0);
            }
            moving.truncate(count);
        }
    }
    Ok(leaves)
}
