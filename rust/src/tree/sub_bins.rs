//! Tighter bounds for the open bins of a large node.
//!
//! A bin's bound loosens with the root of its rows, so a large node with no strong cut opens most
//! of its bins, and would read their values from all over memory. Half a byte beside a row's bin
//! says in which sixteenth of the bin it lies. Bounds on the sixteenths close most bins unread.

use super::bins::{MAX_BINS, SUB_BINS, SubBins};
use super::criterion::{Criterion, TIE};
use super::rows::Rows;
use super::scan::{BestSplit, OpenCell, Sequence};
use super::sums::Sums;

/// Summing by sixteenths repays its pass if one row in so many is in an open bin,
const MAX_ROWS_PER_OPEN_ROW: usize = 16;
/// and its scans if those bins hold so many rows each.
const MIN_ROWS_PER_BIN: usize = 3 * SUB_BINS;

impl SubBins {
    /// Lowers the bounds of `open` bins, all of this column, and raises the `min_score` of `floor`
    /// to what a cut between sixteenths reaches.
    #[inline(always)]
    pub fn tighten<C: Criterion<K>, const K: usize>(
        self,
        (rows, centre): (&Rows, [f64; K]),
        open: &mut [OpenCell<K>],
        floor: &mut BestSplit<C, K>,
        sequence: &mut Sequence<K>,
    ) {
        let (column, open_rows) =
            (open[0].column, open.iter().map(|cell| cell.rows).sum::<usize>());
        if open_rows < (rows.len() / MAX_ROWS_PER_OPEN_ROW).max(open.len() * MIN_ROWS_PER_BIN) {
            return;
        }
        // The rows of closed bins all go to a spare table at the end, which needs no branch.
        let mut places = [open.len() as u8; MAX_BINS];
        open.iter().zip(0..u8::MAX).for_each(|(cell, place)| places[usize::from(cell.id)] = place);
        let mut tables = vec![[Sums::default(); SUB_BINS]; open.len() + 1];
        for (row, bins) in rows.rows.iter().zip(rows.bins.chunks_exact(rows.stride)) {
            let table = &mut tables[usize::from(places[usize::from(bins[column])])];
            table[self.read(bins)] += Sums::of_row(row.weight, row.y, &centre);
        }
        let mut still_open = Vec::new();
        for (cell, table) in open.iter_mut().zip(&tables) {
            sequence.cells.copy_from(table);
            floor.cut = None;
            floor.scan(column, sequence, sequence.cells.ids().len() - 1, &cell.outer);
            floor.list_open(column, sequence, &cell.outer, |_| true, &mut still_open);
            // As wide as any other bound.
            let between = floor.cut.map_or(f64::NEG_INFINITY, |cut| cut.score * (1.0 + 10.0 * TIE));
            cell.bound = still_open.drain(..).map(|part| part.bound).fold(between, f64::max);
        }
    }
}
