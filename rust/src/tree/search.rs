//! The best cut of one node, over some of the columns.

use std::mem::take;

use rayon::prelude::*;

use super::bins::{Binning, Feature, Kind, MAX_BINS, WORD};
use super::criterion::Criterion;
use super::histogram::{BLOCK_ROWS, Histogram, Slot, accumulate};
use super::in_bin::InBinSearch;
use super::rows::{PIECE_ROWS, Rows, Summary};
use super::scan::{BestSplit, Cut, OpenCell, OuterSums, Sequence};
use super::subsets::SubsetSearch;
use super::sums::Sums;
use crate::simd::vectorized;
use crate::{Job, Result};

/// Bounds the working memory, however wide the data.
const COLUMNS_AT_ONCE: usize = 32;
/// With so many bins, and fewer rows than this to a bin, listing the rows' bins is quicker than
/// trying them all.
const MIN_LISTED_BINS: usize = 48;
const MAX_ROWS_PER_LISTED_BIN: f64 = 1.5;
/// Level means this close, in standard deviations of the node, are tied and keep level order.
/// It is above the rounding of a mean, so the order of the rows cannot change that of the levels.
const LEVEL_TIE: f64 = 1e-9;

/// A node, as the search sees it.
pub struct NodeView<'a, const K: usize> {
    pub binning: &'a Binning<'a>,
    pub rows: &'a Rows<'a>,
    pub summary: &'a Summary<K>,
    pub histogram: Option<&'a Histogram<K>>,
    pub job: &'a Job,
}

impl<const K: usize> NodeView<'_, K> {
    fn centre(&self) -> [f64; K] {
        self.histogram.map_or(self.summary.mean, |histogram| histogram.centre)
    }
}

/// One thread's working memory.
#[derive(Default)]
pub struct Searcher<const K: usize> {
    /// Sums by bin for nodes without a histogram, and by level. Both are zero between searches.
    table: Vec<Sums<K>>,
    level_table: Vec<Sums<K>>,
    slots: Vec<Slot>,
    sequence: Sequence<K>,
    open: Vec<OpenCell<K>>,
    subsets: SubsetSearch<K>,
    /// If the last cut found is on a category: the node's levels in order, and how many go left.
    pub levels: Vec<u16>,
    pub levels_left: usize,
}

impl<const K: usize> Searcher<K> {
    pub fn best_cut<C: Criterion<K>>(
        &mut self,
        node: &NodeView<K>,
        columns: &[u32],
        mut best: BestSplit<C, K>,
    ) -> Result<Option<Cut>> {
        self.open.clear();
        // A small node scans its sums while they are still in the first-level cache.
        let is_small = node.rows.len() <= BLOCK_ROWS;
        let at_once = if is_small { node.binning.columns_per_pass } else { COLUMNS_AT_ONCE };
        for columns in columns.chunks(at_once.min(COLUMNS_AT_ONCE)) {
            self.sum_columns(node, columns)?;
            vectorized(
                #[inline(always)]
                || {
                    for index in 0..self.slots.len() {
                        self.scan_column(node, self.slots[index], &mut best);
                    }
                },
            );
            node.job.check()?;
        }
        self.open_bins(node, &mut best)?;
        Ok(best.cut)
    }

    /// Lays the columns out in `table`, and sums them there unless the node has a histogram.
    fn sum_columns(&mut self, node: &NodeView<K>, columns: &[u32]) -> Result<()> {
        let mut size = 0;
        self.slots.clear();
        for &column in columns {
            self.slots.push((column, size as u32));
            size += node.binning.features[column as usize].null_bin + 1;
        }
        if node.histogram.is_some() {
            return Ok(());
        }
        self.table.resize((size + MAX_BINS).max(self.table.len()), Sums::default());
        let rows = (&*node.rows.rows, &*node.rows.bins);
        accumulate(node.binning, &self.slots, rows, node.centre(), &mut self.table, node.job)
    }

    #[inline(always)]
    fn scan_column<C: Criterion<K>>(
        &mut self,
        node: &NodeView<K>,
        slot: Slot,
        best: &mut BestSplit<C, K>,
    ) {
        let column = slot.0 as usize;
        let feature = &node.binning.features[column];
        let nulls = self.load_bins(node, slot, feature);
        let outer = OuterSums { nulls, ..OuterSums::default() };
        if let Kind::Levels { codes, levels, ordered } = feature.kind {
            if levels >= MAX_BINS {
                self.load_levels(node, column, codes, levels);
            }
            if C::SORTS_LEVELS && !ordered {
                let standard_deviation = (node.summary.sse / node.summary.weight).sqrt();
                let (cells, tie) = (&mut self.sequence.cells, LEVEL_TIE * standard_deviation);
                if K == 1 {
                    cells.sort(tie, |sums| sums.mean()[0]);
                } else {
                    self.subsets.line_up(cells, nulls, *best, tie, node.job);
                }
            }
        }
        // A cut after the last cell sets the nulls apart; without nulls there is one cut fewer.
        let count = self.sequence.cells.ids().len();
        let cuts = count.saturating_sub(usize::from(nulls.rows == 0.0));
        if cuts == 0 && !feature.has_mixed_bins {
            return;
        }
        let best_cell = best.scan(column, &mut self.sequence, cuts, &outer);
        let ids = self.sequence.cells.ids();
        match &feature.kind {
            Kind::Numbers { edges, mixed, .. } => {
                if let Some(index) = best_cell {
                    let next = ids.get(index + 1).copied().unwrap_or(feature.null_bin as u16);
                    best.locate((ids[index], next), edges[usize::from(ids[index])]);
                }
                if feature.has_mixed_bins {
                    let mixed = |bin: u16| mixed[usize::from(bin)];
                    best.list_open(column, &self.sequence, &outer, mixed, &mut self.open);
                }
            }
            Kind::Levels { .. } => {
                if let Some(index) = best_cell {
                    ids.clone_into(&mut self.levels);
                    self.levels_left = index + 1;
                }
            }
        }
    }

    /// Makes a cell of each bin that has rows, and gives the sums of the nulls.
    #[inline(always)]
    fn load_bins(
        &mut self,
        node: &NodeView<K>,
        (column, offset): Slot,
        feature: &Feature,
    ) -> Sums<K> {
        let (cells, null_bin) = (&mut self.sequence.cells, feature.null_bin);
        if let Some(histogram) = node.histogram {
            let table = &histogram.table[feature.range()];
            cells.copy_from(&table[..null_bin]);
            // Subtraction leaves rounding errors in an empty bin.
            return Some(table[null_bin]).filter(|sums| sums.rows > 0.0).unwrap_or_default();
        }
        let table = &mut self.table[offset as usize..];
        let nulls = take(&mut table[null_bin]);
        let (rows, used) = (node.rows.len(), feature.used_bins.len());
        if used >= MIN_LISTED_BINS && (rows as f64) < MAX_ROWS_PER_LISTED_BIN * used as f64 {
            let mut bins = [0; MAX_BINS + WORD];
            cells.take_bins(
                table,
                node.rows.occupied_bins(column as usize, null_bin, &mut bins),
                true,
            );
        } else {
            cells.take_bins(table, &feature.used_bins, false);
        }
        nulls
    }

    /// Makes a cell of each level, for a category whose levels all share bin 0.
    fn load_levels(&mut self, node: &NodeView<K>, column: usize, codes: &[u16], levels: usize) {
        let (table, centre, mut present) = (&mut self.level_table, node.centre(), Vec::new());
        table.resize(levels.max(table.len()), Sums::default());
        let is_known = |bin| bin == 0;
        node.rows.visit(column, is_known, |row, _| {
            let level = usize::from(codes[row.id as usize]);
            if table[level].rows == 0.0 {
                present.push(level);
            }
            table[level] += Sums::of_row(row.weight, row.y, &centre);
        });
        present.sort_unstable();
        let cells = &mut self.sequence.cells;
        cells.load(present.len(), present.into_iter(), |level| take(&mut table[level]));
    }

    /// Searches inside the bins whose bound could still win.
    fn open_bins<C: Criterion<K>>(
        &mut self,
        node: &NodeView<K>,
        best: &mut BestSplit<C, K>,
    ) -> Result<()> {
        self.open.retain(|cell| cell.bound >= best.min_score);
        if self.open.is_empty() {
            return Ok(());
        }
        let mut floor = *best;
        for open in self.open.chunk_by_mut(|a, b| a.column == b.column) {
            if let Some(sub_bins) = node.binning.features[open[0].column].sub_bins {
                let rows = (node.rows, node.centre());
                vectorized(
                    #[inline(always)]
                    || sub_bins.tighten(rows, open, &mut floor, &mut self.sequence),
                );
                node.job.check()?;
            }
        }
        self.open.retain(|cell| cell.bound >= floor.min_score);
        let search =
            |open: &[OpenCell<K>], best: &mut BestSplit<C, K>, sequence: &mut Sequence<K>| {
                if let Kind::Numbers { values, .. } = node.binning.features[open[0].column].kind {
                    InBinSearch { best, sequence, centre: node.centre() }
                        .search(node.rows, values, open);
                }
                node.job.check()
            };
        let mut by_column = self.open.chunk_by(|a, b| a.column == b.column);
        if node.rows.len() < 2 * PIECE_ROWS {
            return by_column.try_for_each(|open| search(open, best, &mut self.sequence));
        }
        let search_alone = |open| {
            let mut in_column = *best;
            search(open, &mut in_column, &mut Sequence::default()).map(|()| in_column.cut)
        };
        let by_column: Vec<&[OpenCell<K>]> = by_column.collect();
        let cuts: Vec<_> = by_column.into_par_iter().map(search_alone).collect::<Result<_>>()?;
        for cut in cuts.into_iter().flatten() {
            best.offer(cut);
        }
        Ok(())
    }
}
