//! Cross-products of a tall matrix that is produced block by block and never stored.

use std::ops::Range;

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, Mat, Par};
use rayon::prelude::*;

use crate::{Job, Result};

/// Rows per block: a block of a few hundred columns stays in the second-level cache.
pub const BLOCK_ROWS: usize = 512;
const MAX_PIECES: usize = 16;
const MAX_PARTIAL_CELLS: usize = 1 << 23;

/// `fill(column, rows, out)` writes those rows of that column to `out`.
pub trait Fill: Fn(usize, Range<usize>, &mut [f64]) + Sync {}
impl<F: Fn(usize, Range<usize>, &mut [f64]) + Sync> Fill for F {}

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
    // The spare rows keep the column stride off a power of two, where cache sets collide.
    let mut buffer = Mat::zeros(BLOCK_ROWS + 8, width);
    for rows in blocks(rows) {
        job.check()?;
        for column in 0..width {
            fill(column, rows.clone(), &mut buffer.col_as_slice_mut(column)[..rows.len()]);
        }
        let block = buffer.subrows(0, rows.len());
        let (lower, full) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
        matmul(&mut sum, lower, Accum::Add, block.transpose(), full, block, full, 1.0, Par::Seq);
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
