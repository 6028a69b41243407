//! Which side of a fitted split each row takes.

use super::nodes::Linked;
use super::split::{LEFT_HEAVIER, NULLS_LEFT};
use crate::column::{NULL, StoredColumn, with_slice};

/// Levels that fit in one word beside a bit for unseen levels and one for nulls.
const MASKED_LEVELS: usize = 62;

pub(super) struct Divider<'a> {
    pub trees: &'a Linked<'a>,
    columns: &'a [StoredColumn<'a>],
    aside: Vec<u32>,
}

impl<'a> Divider<'a> {
    pub fn new(trees: &'a Linked<'a>, columns: &'a [StoredColumn<'a>]) -> Self {
        Self { trees, columns, aside: Vec::new() }
    }

    /// `divide` for one row.
    pub fn goes_left(&mut self, node: usize, column: usize, row: u32) -> bool {
        self.divide(node, column, &mut [row]) == 1
    }

    /// Moves the `ids` that go left at `node`, which cuts `column`, to the front, and counts them.
    /// It has a loop for each type of column, so one copy serves all callers.
    #[inline(never)]
    pub fn divide(&mut self, node: usize, column: usize, ids: &mut [u32]) -> usize {
        if self.aside.len() < ids.len() {
            self.aside.resize(ids.len(), 0);
        }
        let (trees, aside) = (self.trees, &mut self.aside[..ids.len()]);
        let (flags, threshold) = (trees.nodes.flags[node], trees.nodes.values[node]);
        let (nulls_left, left_heavier) = (flags & NULLS_LEFT != 0, flags & LEFT_HEAVIER != 0);
        match self.columns[column] {
            StoredColumn::Numeric(numbers) if nulls_left => with_slice!(numbers, |values| {
                partition(ids, aside, |id| {
                    values[id] as f64 <= threshold || (values[id] as f64).is_nan()
                })
            }),
            StoredColumn::Numeric(numbers) => with_slice!(numbers, |values| {
                partition(ids, aside, |id| values[id] as f64 <= threshold)
            }),
            StoredColumn::Categorical { codes, levels } if levels <= MASKED_LEVELS => {
                let listed = trees.levels(node).iter();
                let lighter = listed.fold(0_u64, |mask, &level| mask | 1 << (level % 64));
                let known = if left_heavier { !lighter } else { lighter };
                // The two highest codes, UNSEEN and NULL, fall on the two highest bits.
                let mask = known & (u64::MAX >> 1) | u64::from(nulls_left) << 63;
                partition(ids, aside, |id| mask >> (codes[id] % 64) & 1 == 1)
            }
            StoredColumn::Categorical { codes, .. } => {
                let lighter = trees.levels(node);
                partition(ids, aside, |id| match codes[id] {
                    NULL => nulls_left,
                    code => lighter.binary_search(&code).is_ok() != left_heavier,
                })
            }
        }
    }
}

/// Each side keeps its order.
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
