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

/// Runs `task(router, block, its part of the output)` on blocks of `rows`, in parallel.
/// Each row has `outputs` entries.
fn by_blocks<T: Clone + Default + Send>(
    trees: &Linked,
    columns: &[StoredColumn],
    rows: Range<usize>,
    outputs: usize,
    task: impl Fn(&mut Router, Range<usize>, &mut [T]) -> Result<()> + Sync,
) -> Result<Vec<T>> {
    // No result depends on the size.
    let blocks = rows.len().div_ceil(block_rows(trees));
    let blocks = blocks.next_multiple_of(rayon::current_num_threads());
    let size = rows.len().div_ceil(blocks.max(1)).max(256);
    let mut out = vec![T::default(); rows.len() * outputs];
    out.par_chunks_mut(size * outputs).enumerate().try_for_each_init(
        || Router::new(Divider::new(trees, columns)),
        |router, (index, out)| {
            let start = rows.start + index * size;
            task(router, start..start + out.len() / outputs, out)
        },
    )?;
    Ok(out)
}

pub(super) fn all_rows(columns: &[StoredColumn]) -> Range<usize> {
    0..columns.first().map_or(0, StoredColumn::height)
}

/// Each of `rows`' leaves in the trees at these `roots`, numbered from the left, row after row.
pub(super) fn leaves_by_row(
    trees: &Linked,
    roots: &[usize],
    columns: &[StoredColumn],
    rows: Range<usize>,
    job: &Job,
) -> Result<Vec<u32>> {
    by_blocks(trees, columns, rows, roots.len(), |router, rows, out| {
        roots.iter().enumerate().try_for_each(|(tree, &root)| {
            router.route(root, rows.clone(), job, |leaf, ids| {
                for &id in ids {
                    out[(id as usize - rows.start) * roots.len() + tree] = trees.links[leaf].target;
                }
            })
        })
    })
}

/// Each row's leaf in the first tree, numbered from the left.
pub fn leaf_numbers(nodes: &Nodes, columns: &[StoredColumn], job: &Job) -> Result<Vec<u32>> {
    leaves_by_row(&nodes.link(columns.len())?, &[0], columns, all_rows(columns), job)
}

/// Each row's mean prediction over the trees: a number, or a share for each label.
pub fn predict(nodes: &Nodes, columns: &[StoredColumn], job: &Job) -> Result<Vec<f64>> {
    let (trees, outputs) = (nodes.link(columns.len())?, nodes.labels.max(1));
    by_blocks(&trees, columns, all_rows(columns), outputs, |router, rows, out: &mut [f64]| {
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
    })
}
