//! From the best cut to a rule on the column's own values, and the two children that it makes.

use std::hint::select_unpredictable;

use super::bins::{Feature, Kind, MAX_BINS};
use super::criterion::TIE;
use super::rows::{Rows, Summary};
use super::scan::Cut;
use super::sums::squared_distance;
use crate::column::Numbers;

pub const NULLS_LEFT: u8 = 1;
/// Levels that the node does not list, unseen ones included, follow its heavier child.
pub const LEFT_HEAVIER: u8 = 2;
/// Some of the node's training rows had a null in its column.
pub const SAW_NULLS: u8 = 4;
/// The cut divides the weight evenly, since none gained enough.
pub const FALLBACK: u8 = 8;

/// The threshold of a cut between the known values and the nulls: every number goes left.
const ABOVE_ALL: f64 = f64::MAX;

#[derive(Debug, Clone)]
pub struct Split {
    pub column: usize,
    /// In a numeric column, the node's nearest values on each side of the cut.
    pub gap: (f64, f64),
    /// In a category, the levels that go to the lighter child, ascending.
    pub levels: Vec<u16>,
    pub flags: u8,
    /// The fall in the weighted sum of squared errors.
    pub gain: f64,
}

impl Split {
    /// The middle of the gap, or its lower end if no number lies inside it.
    pub fn threshold(&self) -> f64 {
        let (low, high) = self.gap;
        let middle = low + (high - low) / 2.0;
        if middle < high { middle } else { low }
    }

    /// A short number that divides the node's rows as the threshold does, for printed rules.
    pub fn readable_threshold(&self) -> f64 {
        let ((low, high), exact) = (self.gap, self.threshold());
        if low.fract() == 0.0 && high.fract() == 0.0 {
            return exact.floor();
        }
        // Four significant digits or more, in the middle half of the gap and so clear of its ends.
        let mut rounded = (3..16).filter_map(|digits| format!("{exact:.digits$e}").parse().ok());
        rounded.find(|&short: &f64| (short - exact).abs() < (high - low) / 4.0).unwrap_or(exact)
    }
}

/// A cut, with all that is needed to carry it out.
pub struct ChosenCut<'a> {
    pub cut: Cut,
    pub feature: &'a Feature<'a>,
    /// In a category, the node's levels that go left and right.
    pub levels: (&'a [u16], &'a [u16]),
    pub is_fallback: bool,
}

impl ChosenCut<'_> {
    pub fn divide<'r, const K: usize>(
        &self,
        rows: Rows<'r>,
        node: &Summary<K>,
    ) -> (Split, [(Rows<'r>, Summary<K>); 2]) {
        let (gap, [left_rows, right_rows]) = match &self.feature.kind {
            Kind::Numbers { values, edges, mixed } => {
                let is_mixed = |bin: u16| mixed.get(usize::from(bin)) == Some(&true);
                let (low, high) = self.cut.bins;
                let gap = if usize::from(high) == self.feature.null_bin {
                    (ABOVE_ALL, ABOVE_ALL)
                } else if low == high {
                    (self.cut.limit, self.cut.next_value)
                } else if is_mixed(low) || is_mixed(high) {
                    self.nearest_values(&rows, *values)
                } else {
                    (edges[usize::from(low)], edges[usize::from(high)])
                };
                (gap, self.partition_numbers(rows, *values))
            }
            Kind::Levels { codes, levels, .. } => {
                ((0.0, 0.0), self.partition_levels(rows, codes, *levels))
            }
        };
        let (left, right) = (left_rows.summarize(node.mean), right_rows.summarize(node.mean));
        let left_heavier = left.weight >= right.weight * (1.0 - TIE);
        let saw_nulls = self.cut.nulls > 0;
        let nulls_left = if saw_nulls { self.cut.nulls_left } else { left_heavier };
        let flag_if = |holds: bool, flag: u8| select_unpredictable(holds, flag, 0);
        let flags = flag_if(nulls_left, NULLS_LEFT)
            | flag_if(left_heavier, LEFT_HEAVIER)
            | flag_if(saw_nulls, SAW_NULLS)
            | flag_if(self.is_fallback, FALLBACK);
        let gain =
            left.weight / node.weight * right.weight * squared_distance(&left.mean, &right.mean);
        let levels = self.lighter_levels(left_heavier);
        let split = Split { column: self.cut.column, gap, levels, flags, gain };
        (split, [(left_rows, left), (right_rows, right)])
    }

    fn rows_left(&self) -> usize {
        self.cut.position + if self.cut.nulls_left { self.cut.nulls } else { 0 }
    }

    fn nearest_values(&self, rows: &Rows, values: Numbers) -> (f64, f64) {
        let Cut { column, bins, limit, .. } = self.cut;
        let (mut low, mut high) = (f64::MIN, f64::MAX);
        let is_beside_cut = |bin| (u16::from(bin) == bins.0) | (u16::from(bin) == bins.1);
        rows.visit(column, is_beside_cut, |row, _| {
            let value = values.at(row.id as usize);
            low = low.max(if value <= limit { value } else { f64::MIN });
            high = high.min(if value <= limit { f64::MAX } else { value });
        });
        (low, high)
    }

    fn partition_numbers<'r>(&self, rows: Rows<'r>, values: Numbers) -> [Rows<'r>; 2] {
        let Cut { column, bins: (low, high), limit, nulls_left, .. } = self.cut;
        let null_bin = self.feature.null_bin as u8;
        // The bins that go right are a run, after `low` and up to that of the nulls.
        let first = (low as u8).wrapping_add(1);
        let run = null_bin - low as u8 - u8::from(nulls_left);
        let by_bin = move |bin: u8| bin.wrapping_sub(first) >= run;
        if low != high {
            return rows.partition(column, self.rows_left(), move |_, bin| by_bin(bin));
        }
        rows.partition(
            column,
            self.rows_left(),
            #[inline(always)]
            move |row, bin| {
                if bin == low as u8 { values.at(row.id as usize) <= limit } else { by_bin(bin) }
            },
        )
    }

    fn partition_levels<'r>(&self, rows: Rows<'r>, codes: &[u16], levels: usize) -> [Rows<'r>; 2] {
        let Cut { column, nulls_left, .. } = self.cut;
        if levels < MAX_BINS {
            let mut goes_left = [false; MAX_BINS];
            self.levels.0.iter().for_each(|&level| goes_left[usize::from(level)] = true);
            goes_left[self.feature.null_bin] = nulls_left;
            return rows.partition(column, self.rows_left(), |_, bin| goes_left[usize::from(bin)]);
        }
        let mut goes_left = vec![false; levels];
        self.levels.0.iter().for_each(|&level| goes_left[usize::from(level)] = true);
        rows.partition(column, self.rows_left(), |row, _| {
            goes_left.get(usize::from(codes[row.id as usize])).copied().unwrap_or(nulls_left)
        })
    }

    /// Ordered levels that the node lacks take their place in the order, as numbers would.
    fn lighter_levels(&self, left_heavier: bool) -> Vec<u16> {
        let (left, right) = self.levels;
        match self.feature.kind {
            Kind::Numbers { .. } => Vec::new(),
            Kind::Levels { levels, ordered: true, .. } => {
                let middle = |(&low, &high): (&u16, &u16)| low.midpoint(high) + 1;
                let first_right = left.last().zip(right.first()).map_or(levels as u16, middle);
                (if left_heavier { first_right..levels as u16 } else { 0..first_right }).collect()
            }
            Kind::Levels { .. } => {
                let mut lighter = (if left_heavier { right } else { left }).to_vec();
                lighter.sort_unstable();
                lighter
            }
        }
    }
}
