//! A node's sums by column and bin.

use rayon::prelude::*;

use super::bins::Binning;
use super::rows::{PIECE_ROWS, Row, Rows, Summary};
use super::sums::{Sums, squared_distance};
use crate::simd::vectorized;
use crate::{Job, Result};

/// Rows that stay in cache while several passes sum their columns.
const BLOCK_ROWS: usize = 4096;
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
            let mut table = vec![Sums::default(); binning.total_bins];
            accumulate(binning, &slots, (rows, bins), centre, &mut table, job).map(|()| table)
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

/// Adds each row to its bin of each of `slots`.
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
        for slots in slots.chunks(binning.columns_per_pass) {
            job.check()?;
            vectorized(
                #[inline(always)]
                || add_rows(slots, rows, bins, stride, centre, table),
            );
        }
    }
    Ok(())
}

#[inline(always)]
fn add_rows<const K: usize>(
    slots: &[Slot],
    rows: &[Row],
    bins: &[u8],
    stride: usize,
    centre: [f64; K],
    table: &mut [Sums<K>],
) {
    for (row, bins) in rows.iter().zip(bins.chunks_exact(stride)) {
        let sums = Sums::of_row(row.weight, row.y, &centre);
        for &(column, offset) in slots {
            table[offset as usize + usize::from(bins[column as usize])] += sums;
        }
    }
}
