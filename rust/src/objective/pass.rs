//! One pass over the rows, which reads each block of the matrix once for both X·β and X'·residual.

use std::ops::Range;

use rayon::prelude::*;

use super::loss::Evaluation;
use crate::linalg::Shape;
use crate::linalg::gram::{Buffer, blocks};
use crate::linalg::kernels::dot;
use crate::matrix::Matrix;
use crate::matrix::slots::{ONES, Scratch, sum_in_order};
use crate::{Job, Result};

/// A model as users write it: the `effects` of the columns in each equation, the intercept's first.
/// Ordered labels have one equation, from which each of the `thresholds` is taken in turn.
#[derive(Debug, Clone)]
pub struct Equations {
    pub effects: Vec<Vec<f64>>,
    pub thresholds: Vec<f64>,
}

impl Equations {
    pub fn without_thresholds(effects: Vec<Vec<f64>>) -> Self {
        Self { effects, thresholds: Vec::new() }
    }

    /// Adds to the thresholds, or else to each equation's intercept.
    pub fn shifted(mut self, by: &[f64]) -> Self {
        if self.thresholds.is_empty() {
            self.effects.iter_mut().zip(by).for_each(|(effects, by)| effects[0] += by);
        } else {
            self.thresholds.iter_mut().zip(by).for_each(|(threshold, by)| *threshold += by);
        }
        self
    }

    /// One equation after another. Thresholds take the intercept's place, and absorb it.
    pub fn coefficients(&self) -> Vec<f64> {
        if self.thresholds.is_empty() {
            return self.effects.concat();
        }
        let (intercept, slopes) = (self.effects[0][0], &self.effects[0][1..]);
        let thresholds = self.thresholds.iter().map(|threshold| threshold - intercept);
        thresholds.chain(slopes.iter().copied()).collect()
    }

    /// The inverse of [`Self::coefficients`], for `width` columns.
    pub fn of_coefficients(beta: &[f64], thresholds: usize, width: usize) -> Self {
        if thresholds == 0 {
            return Self::without_thresholds(beta.chunks(width).map(<[f64]>::to_vec).collect());
        }
        let (thresholds, slopes) = beta.split_at(thresholds);
        Self { effects: vec![[&[0.0], slopes].concat()], thresholds: thresholds.to_vec() }
    }
}

/// What a loss is evaluated on. The equations are in the slots of `matrix`.
pub struct Pass<'a> {
    pub y: &'a [f64],
    pub weights: &'a [f64],
    /// A column for each equation, end to end.
    pub offset: Option<&'a [f64]>,
    pub matrix: &'a Matrix<'a>,
    pub equations: &'a Equations,
    pub wants_score: bool,
    /// Whether to start from the last rows. The sums keep their order.
    pub backwards: bool,
    pub job: &'a Job,
}

/// Some rows, with each equation's value in them, and their part of each column of an [`Evaluation`].
pub struct Rows<'a, 'b> {
    pub range: Range<usize>,
    /// These may be overwritten.
    pub eta: &'a mut [Buffer],
    pub residual: &'a mut [&'b mut [f64]],
    pub curvature: &'a mut [&'b mut [f64]],
}

impl Pass<'_> {
    /// For a loss that is a sum over rows: `fill` writes a block's residuals and its `curvatures`
    /// columns, and gives its loss. The result is that of [`Loss::evaluate`](super::Loss::evaluate).
    pub fn by_blocks(
        &self,
        (shape, curvatures): (Shape, usize),
        at: &mut Evaluation,
        fill: impl Fn(Rows) -> f64 + Sync,
    ) -> Result<Vec<Vec<f64>>> {
        let (matrix, effects) = (self.matrix, &self.equations.effects);
        let (height, size) = (self.y.len(), matrix.piece_rows());
        at.residual.resize(height * shape.predictors(), 0.0);
        at.curvature.resize(height * curvatures, 0.0);
        let residuals = in_pieces(&mut at.residual, height, size);
        let pieces = residuals.into_iter().zip(in_pieces(&mut at.curvature, height, size));
        let pieces = self.in_turn(pieces.enumerate().collect()).into_par_iter().map(
            |(piece, (mut residuals, mut curvatures))| {
                let (mut loss, mut sums) = (0.0, vec![vec![0.0; matrix.width]; shape.predictors()]);
                let (mut eta, mut scratch) =
                    (vec![Buffer::default(); effects.len()], Scratch::default());
                let (mut residual, mut curvature) = (Vec::new(), Vec::new());
                for rows in blocks(piece * size..height.min((piece + 1) * size)) {
                    self.job.check()?;
                    for (equation, (eta, effects)) in eta.iter_mut().zip(effects).enumerate() {
                        let eta = &mut eta.0[..rows.len()];
                        match self.offset {
                            Some(all) => {
                                eta.copy_from_slice(&all[equation * height..][rows.clone()])
                            }
                            None => eta.fill(0.0),
                        }
                        matrix.add_times(effects, rows.clone(), eta, &mut scratch);
                    }
                    take_rows(&mut residuals, rows.len(), &mut residual);
                    take_rows(&mut curvatures, rows.len(), &mut curvature);
                    let (residual, curvature) = (&mut residual[..], &mut curvature[..]);
                    loss += fill(Rows { range: rows.clone(), eta: &mut eta, residual, curvature });
                    if !self.wants_score {
                        continue;
                    }
                    for (predictor, (residual, sums)) in residual.iter().zip(&mut sums).enumerate()
                    {
                        if predictor < shape.rest {
                            matrix.add_transposed(residual, rows.clone(), sums, &mut scratch);
                        } else {
                            sums[0] += dot(residual, &ONES.0);
                        }
                    }
                }
                Ok((loss, sums))
            },
        );
        let pieces = self.in_turn(pieces.collect::<Result<_>>()?);
        let (losses, mut sums): (Vec<f64>, Vec<_>) = pieces.into_iter().unzip();
        at.loss = losses.iter().sum();
        let total = |predictor: usize| {
            let parts = sums.iter_mut().map(|piece| std::mem::take(&mut piece[predictor]));
            sum_in_order(matrix.width, &parts.collect::<Vec<_>>())
        };
        Ok((0..shape.predictors()).map(total).collect())
    }

    fn in_turn<T>(&self, mut pieces: Vec<T>) -> Vec<T> {
        if self.backwards {
            pieces.reverse();
        }
        pieces
    }
}

/// Per piece of `size` rows, its part of each of the columns that lie end to end in `values`.
fn in_pieces(values: &mut [f64], height: usize, size: usize) -> Vec<Vec<&mut [f64]>> {
    let mut pieces: Vec<_> = (0..height.div_ceil(size)).map(|_| Vec::new()).collect();
    for column in values.chunks_mut(height.max(1)) {
        pieces.iter_mut().zip(column.chunks_mut(size)).for_each(|(piece, part)| piece.push(part));
    }
    pieces
}

/// Moves the first `count` rows of each of the `columns` to `block`.
fn take_rows<'a>(columns: &mut [&'a mut [f64]], count: usize, block: &mut Vec<&'a mut [f64]>) {
    block.clear();
    block.extend(columns.iter_mut().filter_map(|column| column.split_off_mut(..count)));
}
