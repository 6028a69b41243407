//! Cross-products of a tall matrix that is produced block by block and never stored.

use std::array::from_fn;
use std::ops::Range;

use faer::Mat;
use rayon::prelude::*;

use super::kernels::products;
use crate::{Job, Result};

/// Rows per block: a block of a few hundred columns stays in the second-level cache.
pub const BLOCK_ROWS: usize = 512;
/// Products are summed for a square of this many columns at once, in registers.
pub const TILE: usize = 4;
const MAX_PIECES: usize = 16;
const MAX_PARTIAL_CELLS: usize = 1 << 23;

/// `fill(column, rows, out)` writes those rows of that column to `out`.
pub trait Fill: Fn(usize, Range<usize>, &mut [f64]) + Sync {}
impl<F: Fn(usize, Range<usize>, &mut [f64]) + Sync> Fill for F {}

/// Room for one block of one column, aligned so that no vector load straddles two cache lines.
#[derive(Clone)]
#[repr(align(64))]
pub struct Buffer(pub [f64; BLOCK_ROWS + 8]);

impl Default for Buffer {
    fn default() -> Self {
        Self([0.0; _])
    }
}

/// `rows` cut into blocks of at most [`BLOCK_ROWS`].
pub fn blocks(rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let end = rows.end;
    rows.step_by(BLOCK_ROWS).map(move |start| start..end.min(start + BLOCK_ROWS))
}

/// X'X for the `height` by `width` matrix X that `fill` produces.
pub fn gram(height: usize, width: usize, fill: impl Fill, job: &Job) -> Result<Mat<f64>> {
    let affordable = (MAX_PARTIAL_CELLS / (width * width).max(1)).clamp(2, MAX_PIECES);
    let pieces = height.div_ceil(2 * BLOCK_ROWS).clamp(1, affordable);
    let partials: Vec<Mat<f64>> = (0..pieces)
        .into_par_iter()
        .map(|piece| {
            let rows = height * piece / pieces..height * (piece + 1) / pieces;
            lower_gram(rows, width, &fill, job)
        })
        .collect::<Result<_>>()?;
    Ok(Mat::from_fn(width, width, |i, j| {
        partials.iter().map(|partial| partial[(i.max(j), i.min(j))]).sum()
    }))
}

fn lower_gram(rows: Range<usize>, width: usize, fill: &impl Fill, job: &Job) -> Result<Mat<f64>> {
    let mut sum = Mat::zeros(width, width);
    let mut buffers = vec![Buffer::default(); width];
    for rows in blocks(rows) {
        let count = rows.len();
        for (column, buffer) in buffers.iter_mut().enumerate() {
            fill(column, rows.clone(), &mut buffer.0[..count]);
        }
        let tile = |first: usize| from_fn(|c| &buffers[(first + c).min(width - 1)].0[..count]);
        for j in (0..width).step_by(TILE) {
            job.check()?;
            for i in (j..width).step_by(TILE) {
                let totals = products::<TILE, TILE>(tile(j).map(|column| (column, 0.0)), tile(i));
                for (column, totals) in (j..width).zip(totals) {
                    let cells = sum.col_as_slice_mut(column)[i..].iter_mut();
                    cells.zip(totals).for_each(|(cell, total)| *cell += total);
                }
            }
        }
    }
    Ok(sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equals_the_direct_sum() {
        let cell = |row: usize, column: usize| ((row * 7 + column * 3) % 11) as f64;
        let fill = |column, rows: Range<usize>, out: &mut [f64]| {
            rows.zip(out).for_each(|(row, out)| *out = cell(row, column));
        };
        let direct = Mat::from_fn(3, 3, |i, j| (0..5000).map(|r| cell(r, i) * cell(r, j)).sum());
        assert_eq!(gram(5000, 3, fill, &Job::default()).unwrap(), direct as Mat<f64>);
    }
}
