//! A node's sums by column and bin.

use rayon::prelude::*;

use super::bins::Binning;
use super::rows::{PIECE_ROWS, Row, Rows, Summary};
use super::sums::Sums;
use crate::simd::vectorized;
use crate::{Job, Result};

/// Rows that stay in cache while several passes sum their columns.
const BLOCK_ROWS: usize = 4096;
const MAX_PIECES: usize = 32;
/// How far a node's sum of squares may fall below those that its histogram was derived from.
const MAX_CANCELLATION: f64 = 1e3;

/// A column, and where its bins start in the table.
pub type Slot = (u32, u32);

/// The sums of every column, kept so that a child's follow from its sibling's by subtraction.
#[derive(Debug)]
pub struct Histogram {
    pub table: Vec<Sums>,
    pub centre: f64,
    /// The weight and squares of the rows first summed, which set the size of rounding errors.
    weight: f64,
    squares: f64,
}

impl Histogram {
    pub fn new(
        binning: &Binning,
        rows: &Rows,
        node: &Summary,
        centre: f64,
        job: &Job,
    ) -> Result<Self> {
        let features = binning.features.iter().enumerate();
        let slots: Vec<Slot> = features.map(|(c, f)| (c as u32, f.offset as u32)).collect();
        let sum = |(rows, bins)| {
            let mut table = vec![Sums::default(); binning.total_bins];
            accumulate(binning, &slots, (rows, bins), centre, &mut table, job).map(|()| table)
        };
        let piece = rows.len().div_ceil((rows.len() / PIECE_ROWS).clamp(1, MAX_PIECES));
        let pieces = rows.rows.par_chunks(piece).zip(rows.bins.par_chunks(piece * rows.stride));
        let mut tables = pieces.map(sum).collect::<Result<Vec<_>>>()?.into_iter();
        let mut table = tables.next().unwrap_or_default();
        for other in tables {
            table.iter_mut().zip(other).for_each(|(sums, other)| *sums += other);
        }
        let squares = node.spread + node.weight * (node.mean - centre).powi(2);
        Ok(Self { table, centre, weight: node.weight, squares })
    }

    pub fn less(mut self, part: &Self) -> Self {
        self.table.iter_mut().zip(&part.table).for_each(|(sums, part)| *sums -= *part);
        self
    }

    /// Whether the rounding errors in these sums are too small to sway the cuts of `node`.
    pub fn is_precise_for(&self, node: &Summary, min_leaf: usize) -> bool {
        self.squares <= MAX_CANCELLATION * node.spread
            && self.weight <= node.lightest * 1e6 * min_leaf.min(1000) as f64
    }
}

/// Adds each row to its bin of each of `slots`.
pub fn accumulate(
    binning: &Binning,
    slots: &[Slot],
    (rows, bins): (&[Row], &[u8]),
    centre: f64,
    table: &mut [Sums],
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
fn add_rows(
    slots: &[Slot],
    rows: &[Row],
    bins: &[u8],
    stride: usize,
    centre: f64,
    table: &mut [Sums],
) {
    for (row, bins) in rows.iter().zip(bins.chunks_exact(stride)) {
        let sums = Sums::of_row(row.weight, row.y - centre);
        for &(column, offset) in slots {
            table[offset as usize + usize::from(bins[column as usize])] += sums;
        }
    }
}
