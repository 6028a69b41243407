//! The best cut of one node, over some of the columns.

use rayon::prelude::*;

use super::bins::{Binning, Feature, Kind, MAX_BINS};
use super::goal::Goal;
use super::histogram::{Histogram, Slot, accumulate};
use super::refine::Refinery;
use super::rows::{Rows, Summary};
use super::scan::{Around, Cells, Contest, Cut, Open};
use super::sums::{Sums, vectorized};
use crate::{Job, Result};

/// From this many rows, columns are refined in parallel.
const PARALLEL_ROWS: usize = 1 << 16;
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
    cells: Cells,
    by_mean: Vec<(f64, u16, u16)>,
    unsorted: Vec<Sums>,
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
            cells: Cells::default(),
            by_mean: Vec::new(),
            unsorted: Vec::new(),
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
        if site.histogram.is_none() {
            self.sum_columns(site, columns)?;
        }
        self.open.clear();
        vectorized(
            #[inline(always)]
            || -> Result<()> {
                for &column in columns {
                    self.job.check()?;
                    self.scan_column(site, column as usize, &mut contest);
                }
                Ok(())
            },
        )?;
        self.refine(site, &mut contest)?;
        Ok(contest.best)
    }

    fn sum_columns(&mut self, site: &Site, columns: &[u32]) -> Result<()> {
        let binning = self.binning;
        self.table.resize(binning.total_bins, Sums::default());
        self.slots.clear();
        self.slots.extend(columns.iter().map(|&c| (c, binning.features[c as usize].offset as u32)));
        let rows = (&*site.rows.rows, &*site.rows.bins);
        accumulate(binning, &self.slots, rows, site.centre(), &mut self.table, self.job)
    }

    #[inline(always)]
    fn scan_column<G: Goal>(&mut self, site: &Site, column: usize, contest: &mut Contest<G>) {
        let feature = &self.binning.features[column];
        let around = Around { nulls: self.load_bins(site, column, feature), ..Around::default() };
        if let Kind::Levels { codes, levels, ordered } = feature.kind {
            if levels >= MAX_BINS {
                self.load_levels(site, column, codes, levels);
            }
            if G::SORTS_LEVELS && !ordered && self.cells.ids.len() > 1 {
                self.sort_levels(site.summary);
            }
        }
        // A cut after the last cell sets the nulls apart.
        let cuts = self.cells.ids.len().saturating_sub(usize::from(around.nulls.rows == 0.0));
        let leader = contest.scan(column, &mut self.cells, cuts, &around);
        let ids = &self.cells.ids;
        match &feature.kind {
            Kind::Numbers { edges, mixed, .. } => {
                if let Some(index) = leader {
                    let next = ids.get(index + 1).copied().unwrap_or(feature.null_bin as u16);
                    contest.locate((ids[index], next), edges[usize::from(ids[index])]);
                }
                let mixed = |bin: u16| mixed[usize::from(bin)];
                contest.list_open(column, &self.cells, &around, mixed, &mut self.open);
            }
            Kind::Levels { .. } => {
                if let Some(index) = leader {
                    self.levels.clone_from(ids);
                    self.levels_left = index + 1;
                }
            }
        }
    }

    /// Makes a cell of each bin that has rows, and gives the sums of the nulls.
    #[inline(always)]
    fn load_bins(&mut self, site: &Site, column: usize, feature: &Feature) -> Sums {
        if let Some(histogram) = site.histogram {
            let table = &histogram.table[feature.range()];
            self.cells.load(&table[..feature.null_bin]);
            // Subtraction leaves dust in an empty bin.
            return Some(table[feature.null_bin]).filter(|s| s.rows > 0.0).unwrap_or_default();
        }
        let table = &mut self.table[feature.range()];
        let nulls = std::mem::take(&mut table[feature.null_bin]);
        if site.rows.len() < feature.null_bin {
            let mut occupied = [0_u64; MAX_BINS / 64];
            for &bin in site.rows.bins[column..].iter().step_by(site.rows.stride) {
                occupied[usize::from(bin / 64)] |= 1 << (bin % 64);
            }
            occupied[feature.null_bin / 64] &= !(1 << (feature.null_bin % 64));
            self.cells.clear();
            for (word, mut bits) in occupied.into_iter().enumerate() {
                while bits != 0 {
                    let bin = 64 * word + bits.trailing_zeros() as usize;
                    self.cells.push(bin, std::mem::take(&mut table[bin]));
                    bits &= bits - 1;
                }
            }
        } else {
            self.cells.load(&table[..feature.null_bin]);
            self.cells.ids.iter().for_each(|&bin| table[usize::from(bin)] = Sums::default());
        }
        nulls
    }

    /// Makes a cell of each level, for a category whose levels all share bin 0.
    fn load_levels(&mut self, site: &Site, column: usize, codes: &[u16], levels: usize) {
        let (table, cells, centre) = (&mut self.level_table, &mut self.cells, site.centre());
        table.resize(levels.max(table.len()), Sums::default());
        cells.clear();
        site.rows.visit(
            column,
            |bin| bin == 0,
            |row, _| {
                let code = codes[row.id as usize];
                let sums = &mut table[usize::from(code)];
                if sums.rows == 0.0 {
                    cells.ids.push(code);
                }
                *sums += Sums::of_row(row.weight, row.y - centre);
            },
        );
        cells.ids.sort_unstable();
        cells.sums.extend(cells.ids.iter().map(|&id| std::mem::take(&mut table[usize::from(id)])));
    }

    #[inline(always)]
    fn sort_levels(&mut self, node: &Summary) {
        let (cells, order) = (&mut self.cells, &mut self.by_mean);
        order.clear();
        let levels = cells.sums.iter().zip(&cells.ids).enumerate();
        order.extend(levels.map(|(index, (sums, &id))| (sums.mean(), id, index as u16)));
        order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let tie = LEVEL_TIE * (node.spread / node.weight).sqrt();
        if order.windows(2).any(|pair| pair[1].0 - pair[0].0 <= tie) {
            for tied in order.chunk_by_mut(|a, b| b.0 - a.0 <= tie) {
                tied.sort_unstable_by_key(|level| level.1);
            }
        }
        std::mem::swap(&mut cells.sums, &mut self.unsorted);
        cells.clear();
        for &(_, id, index) in order.iter() {
            cells.push(usize::from(id), self.unsorted[usize::from(index)]);
        }
    }

    fn refine<G: Goal>(&mut self, site: &Site, contest: &mut Contest<G>) -> Result<()> {
        self.open.retain(|cell| cell.bound >= contest.bar);
        let (features, job) = (&self.binning.features, self.job);
        let search = |open: &[Open], contest: &mut Contest<G>, cells: &mut Cells| {
            if let Kind::Numbers { values, .. } = features[open[0].column].kind {
                Refinery { contest, cells }.search(site.rows, values, site.centre(), open);
            }
            job.check()
        };
        let mut by_column = self.open.chunk_by(|a, b| a.column == b.column);
        if site.rows.len() < PARALLEL_ROWS {
            return by_column.try_for_each(|open| search(open, contest, &mut self.cells));
        }
        let alone = |open| {
            let mut own = *contest;
            search(open, &mut own, &mut Cells::default()).map(|()| own.best)
        };
        let by_column: Vec<&[Open]> = by_column.collect();
        let leaders: Vec<_> = by_column.into_par_iter().map(alone).collect::<Result<_>>()?;
        for cut in leaders.into_iter().flatten() {
            contest.offer(cut);
        }
        Ok(())
    }
}
