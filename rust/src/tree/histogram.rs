//! A node's sums by column and bin.

use std::cell::Cell;

use rayon::prelude::*;

use super::bins::{Binning, MAX_BINS};
use super::rows::{PIECE_ROWS, Row, Rows, Summary};
use super::sums::{Sums, squared_distance};
use crate::simd::vectorized;
use crate::{Job, Result};

/// Rows that stay in cache while several passes sum their columns.
pub const BLOCK_ROWS: usize = 4096;
/// A pass is compiled for each number of columns up to this.
const MAX_UNROLLED: usize = 8;
/// Each piece has a table of its own, so this bounds the memory.
const MAX_PIECES: usize = 32;
/// How far a node's sum of squares may fall below those that its histogram was derived from.
/// Losing three digits of sixteen keeps the errors well inside the criterion's `TIE`.
const MAX_CANCELLATION: f64 = 1e3;
/// How far the weight first summed may exceed that of the lightest possible leaf. Its rounding
/// error, 1e-16 of it, is then within `TIE` of that leaf's weight.
const MAX_WEIGHT_RATIO: f64 = 1e6;
/// A leaf counts as at most so many rows in that ratio, so that one row's bin keeps seven digits.
const MAX_COUNTED_ROWS: usize = 1000;

/// A column, and where its bins start in the table.
pub type Slot = (u32, u32);

/// The sums of every column, kept so that a child's follow from its sibling's by subtraction.
#[derive(Debug)]
pub struct Histogram<const K: usize> {
    pub table: Vec<Sums<K>>,
    pub centre: [f64; K],
    /// The weight and squares of the rows first summed, which set the size of rounding errors.
    weight: f64,
    squares: f64,
}

impl<const K: usize> Histogram<K> {
    pub fn new(
        binning: &Binning,
        rows: &Rows,
        node: &Summary<K>,
        centre: [f64; K],
        job: &Job,
    ) -> Result<Self> {
        let features = binning.features.iter().enumerate();
        let slots: Vec<Slot> = features.map(|(c, f)| (c as u32, f.offset as u32)).collect();
        let sum = |(rows, bins)| {
            let mut table = vec![Sums::default(); binning.total_bins + MAX_BINS];
            accumulate(binning, &slots, (rows, bins), centre, &mut table, job)?;
            table.truncate(binning.total_bins);
            Ok(table)
        };
        let piece_count = (rows.len() / PIECE_ROWS).clamp(1, MAX_PIECES);
        let piece = rows.len().div_ceil(piece_count);
        let pieces = rows.rows.par_chunks(piece).zip(rows.bins.par_chunks(piece * rows.stride));
        let mut tables = pieces.map(sum).collect::<Result<Vec<_>>>()?.into_iter();
        let mut table = tables.next().unwrap_or_default();
        for other in tables {
            table.iter_mut().zip(other).for_each(|(sums, other)| *sums += other);
        }
        let squares = node.sse + node.weight * squared_distance(&node.mean, &centre);
        Ok(Self { table, centre, weight: node.weight, squares })
    }

    pub fn minus(mut self, part: &Self) -> Self {
        self.table.iter_mut().zip(&part.table).for_each(|(sums, part)| *sums -= *part);
        self
    }

    /// Whether the rounding errors in these sums are too small to sway the cuts of `node`.
    pub fn is_precise_for(&self, node: &Summary<K>, min_leaf: usize) -> bool {
        let leaf_rows = min_leaf.min(MAX_COUNTED_ROWS) as f64;
        self.squares <= MAX_CANCELLATION * node.sse
            && self.weight <= node.min_weight * MAX_WEIGHT_RATIO * leaf_rows
    }
}

/// Adds each row to its bin of each of `slots`. `table` has room for [`MAX_BINS`] from the start of
/// each, so that no index needs a check.
pub fn accumulate<const K: usize>(
    binning: &Binning,
    slots: &[Slot],
    (rows, bins): (&[Row], &[u8]),
    centre: [f64; K],
    table: &mut [Sums<K>],
    job: &Job,
) -> Result<()> {
    let stride = binning.stride;
    for (rows, bins) in rows.chunks(BLOCK_ROWS).zip(bins.chunks(BLOCK_ROWS * stride)) {
        for slots in slots.chunks(binning.columns_per_pass.min(MAX_UNROLLED)) {
            job.check()?;
            vectorized(
                #[inline(always)]
                || match slots.len() {
                    1 => add_rows::<K, 1>(slots, rows, bins, stride, centre, table),
                    2 => add_rows::<K, 2>(slots, rows, bins, stride, centre, table),
                    3 => add_rows::<K, 3>(slots, rows, bins, stride, centre, table),
                    4 => add_rows::<K, 4>(slots, rows, bins, stride, centre, table),
                    5 => add_rows::<K, 5>(slots, rows, bins, stride, centre, table),
                    6 => add_rows::<K, 6>(slots, rows, bins, stride, centre, table),
                    7 => add_rows::<K, 7>(slots, rows, bins, stride, centre, table),
                    _ => add_rows::<K, MAX_UNROLLED>(slots, rows, bins, stride, centre, table),
                },
            );
        }
    }
    Ok(())
}

#[inline(always)]
fn add_rows<const K: usize, const N: usize>(
    slots: &[Slot],
    rows: &[Row],
    mut bins: &[u8],
    stride: usize,
    centre: [f64; K],
    table: &mut [Sums<K>],
) {
    let table = Cell::from_mut(table).as_slice_of_cells();
    // Plain loops fill these arrays, since `from_fn` may not be inlined.
    let (mut tables, mut columns) = ([&table[..MAX_BINS]; N], [0; N]);
    for (at, &(column, offset)) in slots[..N].iter().enumerate() {
        (tables[at], columns[at]) = (&table[offset as usize..][..MAX_BINS], column as usize);
        // Checked here, and so not for each row.
        assert!(columns[at] < stride);
    }
    for row in rows {
        let own;
        (own, bins) = bins.split_at(stride);
        let sums = Sums::of_row(row.weight, row.y, &centre);
        // A processor may hold each read until it knows where the last write goes, so the bins
        // are all read first.
        let mut cells = [&tables[0][0]; N];
        for at in 0..N {
            cells[at] = &tables[at][usize::from(own[columns[at]])];
        }
        for cell in cells {
            cell.set(cell.get() + sums);
        }
    }
}
