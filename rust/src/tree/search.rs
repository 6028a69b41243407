//! The best cut of one node, over some of the columns.

use std::mem::take;

use rayon::prelude::*;

use super::bins::{Binning, Feature, Kind, MAX_BINS};
use super::goal::Goal;
use super::histogram::{Histogram, Slot, accumulate};
use super::refine::Refinery;
use super::rows::{PIECE_ROWS, Rows, Summary};
use super::scan::{Around, Contest, Cut, Open, Run};
use super::sums::Sums;
use crate::simd::vectorized;
use crate::{Job, Result};

/// Bounds the working memory, however wide the data.
const COLUMNS_AT_ONCE: usize = 32;
/// With more bins than this to a row, listing the rows' bins is quicker than trying them all.
const SPARSE_BINS_PER_ROW: usize = 2;
/// Level means this close, in standard deviations of the node, are tied and keep level order.
const LEVEL_TIE: f64 = 1e-9;

/// A node, as the search sees it.
pub struct Site<'a> {
    pub rows: &'a Rows<'a>,
    pub summary: &'a Summary,
    pub histogram: Option<&'a Histogram>,
}

impl Site<'_> {
    fn centre(&self) -> f64 {
        self.histogram.map_or(self.summary.mean, |histogram| histogram.centre)
    }
}

/// One thread's working memory.
pub struct Searcher<'a> {
    binning: &'a Binning<'a>,
    job: &'a Job,
    /// Sums by bin for nodes without a histogram, and by level. Both are zero between searches.
    table: Vec<Sums>,
    level_table: Vec<Sums>,
    slots: Vec<Slot>,
    run: Run,
    open: Vec<Open>,
    /// If the last cut found is on a category: the node's levels in order, and how many go left.
    pub levels: Vec<u16>,
    pub levels_left: usize,
}

impl<'a> Searcher<'a> {
    pub fn new(binning: &'a Binning<'a>, job: &'a Job) -> Self {
        Self {
            binning,
            job,
            table: Vec::new(),
            level_table: Vec::new(),
            slots: Vec::new(),
            run: Run::default(),
            open: Vec::new(),
            levels: Vec::new(),
            levels_left: 0,
        }
    }

    pub fn best_cut<G: Goal>(
        &mut self,
        site: &Site,
        columns: &[u32],
        mut contest: Contest<G>,
    ) -> Result<Option<Cut>> {
        self.open.clear();
        for columns in columns.chunks(COLUMNS_AT_ONCE) {
            self.job.check()?;
            self.sum_columns(site, columns)?;
            vectorized(
                #[inline(always)]
                || {
                    for index in 0..self.slots.len() {
                        self.scan_column(site, self.slots[index], &mut contest);
                    }
                },
            );
        }
        self.refine(site, &mut contest)?;
        Ok(contest.best)
    }

    /// Lays the columns out in `table`, and sums them there unless the node has a histogram.
    fn sum_columns(&mut self, site: &Site, columns: &[u32]) -> Result<()> {
        let mut size = 0;
        self.slots.clear();
        for &column in columns {
            self.slots.push((column, size as u32));
            size += self.binning.features[column as usize].null_bin + 1;
        }
        if site.histogram.is_some() {
            return Ok(());
        }
        self.table.resize(size.max(self.table.len()), Sums::default());
        let rows = (&*site.rows.rows, &*site.rows.bins);
        accumulate(self.binning, &self.slots, rows, site.centre(), &mut self.table, self.job)
    }

    #[inline(always)]
    fn scan_column<G: Goal>(&mut self, site: &Site, slot: Slot, contest: &mut Contest<G>) {
        let column = slot.0 as usize;
        let feature = &self.binning.features[column];
        let around = Around { nulls: self.load_bins(site, slot, feature), ..Around::default() };
        if let Kind::Levels { codes, levels, ordered } = feature.kind {
            if levels >= MAX_BINS {
                self.load_levels(site, column, codes, levels);
            }
            if G::SORTS_LEVELS && !ordered {
                self.run.cells.sort(LEVEL_TIE * (site.summary.spread / site.summary.weight).sqrt());
            }
        }
        // A cut after the last cell sets the nulls apart.
        let cuts = self.run.cells.ids().len().saturating_sub(usize::from(around.nulls.rows == 0.0));
        let leader = contest.scan(column, &mut self.run, cuts, &around);
        let ids = self.run.cells.ids();
        match &feature.kind {
            Kind::Numbers { edges, mixed, .. } => {
                if let Some(index) = leader {
                    let next = ids.get(index + 1).copied().unwrap_or(feature.null_bin as u16);
                    contest.locate((ids[index], next), edges[usize::from(ids[index])]);
                }
                let mixed = |bin: u16| mixed[usize::from(bin)];
                contest.list_open(column, &self.run, &around, mixed, &mut self.open);
            }
            Kind::Levels { .. } => {
                if let Some(index) = leader {
                    ids.clone_into(&mut self.levels);
                    self.levels_left = index + 1;
                }
            }
        }
    }

    /// Makes a cell of each bin that has rows, and gives the sums of the nulls.
    #[inline(always)]
    fn load_bins(&mut self, site: &Site, (column, offset): Slot, feature: &Feature) -> Sums {
        let (cells, null_bin) = (&mut self.run.cells, feature.null_bin);
        if let Some(histogram) = site.histogram {
            let table = &histogram.table[feature.range()];
            cells.copy_from(&table[..null_bin]);
            // Subtraction leaves dust in an empty bin.
            return Some(table[null_bin]).filter(|sums| sums.rows > 0.0).unwrap_or_default();
        }
        let table = &mut self.table[offset as usize..];
        let nulls = take(&mut table[null_bin]);
        if SPARSE_BINS_PER_ROW * site.rows.len() < null_bin {
            let occupied = site.rows.occupied_bins(column as usize);
            cells.load(MAX_BINS, occupied, |bin| take(&mut table[bin]));
        } else {
            cells.load(null_bin, 0..null_bin, |bin| take(&mut table[bin]));
        }
        nulls
    }

    /// Makes a cell of each level, for a category whose levels all share bin 0.
    fn load_levels(&mut self, site: &Site, column: usize, codes: &[u16], levels: usize) {
        let (table, centre, mut present) = (&mut self.level_table, site.centre(), Vec::new());
        table.resize(levels.max(table.len()), Sums::default());
        site.rows.visit(
            column,
            |bin| bin == 0,
            |row, _| {
                let level = usize::from(codes[row.id as usize]);
                if table[level].rows == 0.0 {
                    present.push(level);
                }
                table[level] += Sums::of_row(row.weight, row.y - centre);
            },
        );
        present.sort_unstable();
        self.run.cells.load(present.len(), present.into_iter(), |level| take(&mut table[level]));
    }

    fn refine<G: Goal>(&mut self, site: &Site, contest: &mut Contest<G>) -> Result<()> {
        self.open.retain(|cell| cell.bound >= contest.bar);
        let (features, job) = (&self.binning.features, self.job);
        let search = |open: &[Open], contest: &mut Contest<G>, run: &mut Run| {
            if let Kind::Numbers { values, .. } = features[open[0].column].kind {
                Refinery { contest, run }.search(site.rows, values, site.centre(), open);
            }
            job.check()
        };
        let mut by_column = self.open.chunk_by(|a, b| a.column == b.column);
        if site.rows.len() < 2 * PIECE_ROWS {
            return by_column.try_for_each(|open| search(open, contest, &mut self.run));
        }
        let alone = |open| {
            let mut own = *contest;
            search(open, &mut own, &mut Run::default()).map(|()| own.best)
        };
        let by_column: Vec<&[Open]> = by_column.collect();
        let leaders: Vec<_> = by_column.into_par_iter().map(alone).collect::<Result<_>>()?;
        for cut in leaders.into_iter().flatten() {
            contest.offer(cut);
        }
        Ok(())
    }
}
