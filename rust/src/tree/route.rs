//! Sends rows down fitted trees. A block of rows is divided node by node, which reads one column
//! at a time and needs no branch per row.

use std::ops::Range;

use rayon::prelude::*;

use super::nodes::{Linked, Nodes};
use super::sides::Divider;
use crate::column::StoredColumn;
use crate::{Job, Result};

struct Router<'a> {
    trees: &'a Linked<'a>,
    divider: Divider<'a>,
    ids: Vec<u32>,
    stack: Vec<(usize, Range<usize>)>,
}

impl<'a> Router<'a> {
    fn new(divider: Divider<'a>) -> Self {
        Self { trees: divider.trees, divider, ids: Vec::new(), stack: Vec::new() }
    }

    /// Calls `arrive(leaf node, its rows)` for each leaf under `root` that one of `rows` reaches,
    /// from left to right. Rows keep their order.
    fn route(
        &mut self,
        root: usize,
        rows: impl Iterator<Item = usize>,
        job: &Job,
        mut arrive: impl FnMut(usize, &[u32]),
    ) -> Result<()> {
        self.ids.clear();
        self.ids.extend(rows.map(|row| row as u32));
        self.stack.push((root, 0..self.ids.len()));
        while let Some((mut node, mut range)) = self.stack.pop() {
            job.check()?;
            while let Ok(column) = usize::try_from(self.trees.nodes.columns[node]) {
                let ids = &mut self.ids[range.clone()];
                let middle = range.start + self.divider.divide(node, column, ids);
                let right = self.trees.links[node].target as usize;
                if middle == range.start {
                    node = right;
                    continue;
                }
                if middle < range.end {
                    self.stack.push((right, middle..range.end));
                }
                (node, range.end) = (node + 1, middle);
            }
            arrive(node, &self.ids[range]);
        }
        Ok(())
    }
}

/// How many rows to route at once. Few stay in cache, but large trees need many to repay the cost
/// of a node.
pub(super) fn block_rows(trees: &Linked) -> usize {
    (4 * trees.links.len() / trees.roots.len()).clamp(4096, 1 << 16)
}

/// [`block_rows`], evened out over the threads. No result depends on it.
fn block_size(trees: &Linked, rows: usize) -> usize {
    let blocks = rows.div_ceil(block_rows(trees)).next_multiple_of(rayon::current_num_threads());
    rows.div_ceil(blocks.max(1)).max(256)
}

pub(super) fn all_rows(columns: &[StoredColumn]) -> Range<usize> {
    0..columns.first().map_or(0, StoredColumn::height)
}

/// For each tree, the leaf of each of `rows`, numbered from the left.
pub(super) fn leaves_by_tree(
    trees: &Linked,
    columns: &[StoredColumn],
    rows: Range<usize>,
    job: &Job,
) -> Result<Vec<Vec<u32>>> {
    let size = block_size(trees, rows.len());
    let mut by_tree: Vec<Vec<u32>> = trees.roots.iter().map(|_| vec![0; rows.len()]).collect();
    let mut blocks: Vec<_> = rows.step_by(size).map(|start| (start, Vec::new())).collect();
    for leaves in &mut by_tree {
        blocks.iter_mut().zip(leaves.chunks_mut(size)).for_each(|(block, part)| block.1.push(part));
    }
    blocks.into_par_iter().try_for_each_init(
        || Router::new(Divider::new(trees, columns)),
        |router, (start, parts)| {
            parts.into_iter().zip(&trees.roots).try_for_each(|(out, &root)| {
                router.route(root, start..start + out.len(), job, |leaf, ids| {
                    ids.iter().for_each(|&id| out[id as usize - start] = trees.links[leaf].target);
                })
            })
        },
    )?;
    Ok(by_tree)
}

/// Each row's leaf in a single tree, numbered from the left.
pub fn leaf_numbers(nodes: &Nodes, columns: &[StoredColumn], job: &Job) -> Result<Vec<u32>> {
    let tree = nodes.link(columns.len())?;
    Ok(leaves_by_tree(&tree, columns, all_rows(columns), job)?.swap_remove(0))
}

/// Each row's mean prediction over the trees: a number, or a share for each label.
pub fn predict(nodes: &Nodes, columns: &[StoredColumn], job: &Job) -> Result<Vec<f64>> {
    let (trees, outputs) = (nodes.link(columns.len())?, nodes.labels.max(1));
    let height = all_rows(columns).end;
    let (size, mut means) = (block_size(&trees, height), vec![0.0; height * outputs]);
    let fill = |router: &mut Router, (block, out): (usize, &mut [f64])| {
        let rows = block * size..block * size + out.len() / outputs;
        for (tree, &root) in trees.roots.iter().enumerate() {
            router.route(root, rows.clone(), job, |leaf, ids| {
                let places = ids.iter().map(|&id| id as usize - rows.start);
                if nodes.labels == 0 {
                    return places.for_each(|place| out[place] += nodes.values[leaf]);
                }
                let shares = trees.prediction(tree, leaf);
                for place in places {
                    let sums = &mut out[place * shares.len()..];
                    sums.iter_mut().zip(shares).for_each(|(sum, share)| *sum += share);
                }
            })?;
        }
        out.iter_mut().for_each(|sum| *sum /= trees.roots.len() as f64);
        Ok(())
    };
    let router = || Router::new(Divider::new(&trees, columns));
    means.par_chunks_mut(size * outputs).enumerate().try_for_each_init(router, fill)?;
    Ok(means)
}
