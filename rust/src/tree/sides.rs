//! Which side of a fitted split each row takes.

use super::bins::{Binning, Kind};
use super::nodes::Linked;
use super::split::{LEFT_HEAVIER, NULLS_LEFT};
use crate::column::{NULL, StoredColumn, with_slice};

/// Levels that fit in one word beside a bit for unseen levels and one for nulls.
const MASKED_LEVELS: usize = 62;

pub(super) struct Divider<'a> {
    pub trees: &'a Linked<'a>,
    columns: &'a [StoredColumn<'a>],
    binned: Option<(&'a Binning<'a>, &'a [u8])>,
    aside: Vec<u32>,
}

impl<'a> Divider<'a> {
    pub fn new(trees: &'a Linked<'a>, columns: &'a [StoredColumn<'a>]) -> Self {
        Self { trees, columns, binned: None, aside: Vec::new() }
    }

    /// For rows that have their `bins`. Those stay in cache, and nearly always settle the side.
    pub fn with_bins(self, binning: &'a Binning<'a>, bins: &'a [u8]) -> Self {
        Self { binned: Some((binning, bins)), ..self }
    }

    /// Moves the `ids` that go left at `node`, which cuts `column`, to the front, and counts them.
    #[inline(always)]
    pub fn divide(&mut self, node: usize, column: usize, ids: &mut [u32]) -> usize {
        if self.aside.len() < ids.len() {
            self.aside.resize(ids.len(), 0);
        }
        let (trees, aside) = (self.trees, &mut self.aside[..ids.len()]);
        let (flags, threshold) = (trees.nodes.flags[node], trees.nodes.values[node]);
        let (nulls_left, left_heavier) = (flags & NULLS_LEFT != 0, flags & LEFT_HEAVIER != 0);
        let levels_left = |null_bit: usize| {
            let listed = trees.levels(node).iter();
            let lighter = listed.fold(0_u64, |mask, &level| mask | 1 << (level % 64));
            let known = if left_heavier { !lighter } else { lighter };
            known & !(1 << null_bit) | u64::from(nulls_left) << null_bit
        };
        if let Some((binning, bins)) = self.binned {
            let (feature, bins, stride) =
                (&binning.features[column], &bins[column..], binning.stride);
            let (bin_of, null_bin) = (|id: usize| usize::from(bins[id * stride]), feature.null_bin);
            match &feature.kind {
                Kind::Numbers { values, edges, mixed } => {
                    let at = edges.partition_point(|&edge| edge < threshold);
                    let first_right = at + usize::from(edges[at] == threshold);
                    let divided = if mixed[at] { at } else { usize::MAX };
                    return partition(
                        ids,
                        aside,
                        #[inline(always)]
                        |id| match bin_of(id) {
                            bin if bin == divided => values.at(id) <= threshold,
                            bin => (bin < first_right) | (nulls_left & (bin == null_bin)),
                        },
                    );
                }
                Kind::Levels { levels: 0..=MASKED_LEVELS, .. } => {
                    let mask = levels_left(null_bin);
                    return partition(ids, aside, |id| mask >> (bin_of(id) % 64) & 1 == 1);
                }
                Kind::Levels { .. } => {}
            }
        }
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
                // The two highest codes, UNSEEN and NULL, fall on the two highest bits.
                let mask = levels_left(63);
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
