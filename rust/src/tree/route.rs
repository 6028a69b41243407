//! Sends rows down fitted trees. A block of rows is divided node by node, which reads one column
//! at a time and needs no branch per row.

use std::ops::Range;

use rayon::prelude::*;

use super::nodes::{Linked, Nodes};
use super::split::{LEFT_HEAVIER, NULLS_LEFT};
use crate::column::{Column, NULL};
use crate::{Job, Result};

/// Levels that fit in one word beside a bit for unseen levels and one for nulls.
const MASKED_LEVELS: usize = 62;

pub(super) struct Router<'a> {
    trees: &'a Linked<'a>,
    columns: &'a [Column<'a>],
    ids: Vec<u32>,
    aside: Vec<u32>,
    stack: Vec<(usize, Range<usize>)>,
}

impl<'a> Router<'a> {
    pub fn new(trees: &'a Linked<'a>, columns: &'a [Column<'a>]) -> Self {
        Self { trees, columns, ids: Vec::new(), aside: Vec::new(), stack: Vec::new() }
    }

    /// Calls `arrive(leaf node, its rows)` for each leaf under `root` that one of `rows` reaches,
    /// from left to right. Rows keep their order.
    pub fn route(
        &mut self,
        root: usize,
        rows: impl Iterator<Item = usize>,
        job: &Job,
        mut arrive: impl FnMut(usize, &[u32]),
    ) -> Result<()> {
        self.ids.clear();
        self.ids.extend(rows.map(|row| row as u32));
        self.aside.resize(self.ids.len(), 0);
        self.stack.push((root, 0..self.ids.len()));
        while let Some((mut node, mut range)) = self.stack.pop() {
            job.check()?;
            while let Ok(column) = usize::try_from(self.trees.nodes.columns[node]) {
                let middle = range.start + self.divide(node, column, range.clone());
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

    #[inline(always)]
    fn divide(&mut self, node: usize, column: usize, range: Range<usize>) -> usize {
        let (ids, aside) = (&mut self.ids[range], &mut self.aside[..]);
        let (flags, threshold) = (self.trees.nodes.flags[node], self.trees.nodes.values[node]);
        let (nulls_left, left_heavier) = (flags & NULLS_LEFT != 0, flags & LEFT_HEAVIER != 0);
        match self.columns[column] {
            Column::Numeric(values) if nulls_left => {
                partition(ids, aside, |id| values[id] <= threshold || values[id].is_nan())
            }
            Column::Numeric(values) => partition(ids, aside, |id| values[id] <= threshold),
            Column::Categorical { codes, levels } if levels <= MASKED_LEVELS => {
                let listed = self.trees.levels(node).iter();
                let lighter = listed.fold(0_u64, |mask, &level| mask | 1 << (level % 64));
                let known = if left_heavier { !lighter } else { lighter };
                // The two highest codes, UNSEEN and NULL, fall on the two highest bits.
                let mask = known & (u64::MAX >> 1) | u64::from(nulls_left) << 63;
                partition(ids, aside, |id| mask >> (codes[id] % 64) & 1 == 1)
            }
            Column::Categorical { codes, .. } => {
                let lighter = self.trees.levels(node);
                partition(ids, aside, |id| match codes[id] {
                    NULL => nulls_left,
                    code => lighter.binary_search(&code).is_ok() != left_heavier,
                })
            }
        }
    }
}

/// Moves the ids that go left to the front, and counts them.
#[inline(always)]
fn partition(ids: &mut [u32], aside: &mut [u32], goes_left: impl Fn(usize) -> bool) -> usize {
    let mut count = 0;
    for index in 0..ids.len() {
        let id = ids[index];
        (ids[count], aside[index - count]) = (id, id);
        count += usize::from(goes_left(id as usize));
    }
    let moved = ids.len() - count;
    ids[count..].copy_from_slice(&aside[..moved]);
    count
}

/// Runs `task(router, rows, their part of the output)` on blocks of rows, in parallel.
/// Each row has `outputs` entries.
fn by_blocks<T: Clone + Default + Send>(
    trees: &Linked,
    columns: &[Column],
    outputs: usize,
    task: impl Fn(&mut Router, Range<usize>, &mut [T]) -> Result<()> + Sync,
) -> Result<Vec<T>> {
    let height = columns.first().map_or(0, Column::len);
    // Large trees need large blocks to repay the cost of a node. No result depends on the size.
    let ideal = (4 * trees.links.len() / trees.roots.len()).clamp(4096, 1 << 16);
    let blocks = height.div_ceil(ideal).next_multiple_of(rayon::current_num_threads());
    let size = height.div_ceil(blocks.max(1)).max(256);
    let mut out = vec![T::default(); height * outputs];
    out.par_chunks_mut(size * outputs).enumerate().try_for_each_init(
        || Router::new(trees, columns),
        |router, (index, out)| task(router, index * size..index * size + out.len() / outputs, out),
    )?;
    Ok(out)
}

/// Each row's leaf in the first tree, numbered from the left.
pub fn leaf_numbers(nodes: &Nodes, columns: &[Column], job: &Job) -> Result<Vec<u32>> {
    let trees = nodes.link(columns.len())?;
    by_blocks(&trees, columns, 1, |router, rows, out| {
        router.route(0, rows.clone(), job, |leaf, ids| {
            ids.iter().for_each(|&id| out[id as usize - rows.start] = trees.links[leaf].target);
        })
    })
}

/// Each row's mean prediction over the trees: a number, or a share for each label.
pub fn predict(nodes: &Nodes, columns: &[Column], job: &Job) -> Result<Vec<f64>> {
    let trees = nodes.link(columns.len())?;
    by_blocks(&trees, columns, nodes.labels.max(1), |router, rows, out: &mut [f64]| {
        for (tree, &root) in trees.roots.iter().enumerate() {
            router.route(root, rows.clone(), job, |leaf, ids| {
                let places = ids.iter().map(|&id| id as usize - rows.start);
                if nodes.labels == 0 {
                    return places.for_each(|place| out[place] += nodes.values[leaf]);
                }
                let shares = trees.shares(tree, leaf);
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
