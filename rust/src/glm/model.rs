//! The weighted loss and its gradient, in one pass over the rows.

use rayon::prelude::*;

use super::basis::Span;
use super::family::{Block, Family};
use super::matrix::{ONES, Scratch, sum_in_order};
use super::simd::dot;
use super::{Basis, Input};
use crate::error::ensure;
use crate::gram::{BLOCK_ROWS, Buffer, blocks};
use crate::{Job, Result};

/// Everything about a regression but its weights.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub inputs: &'a [Input<'a>],
    pub y: &'a [f64],
    pub offset: Option<&'a [f64]>,
    pub family: &'a dyn Family,
}

/// Data under one set of weights.
pub struct Model<'a> {
    pub data: Data<'a>,
    /// They sum to one. Only a replicate's may be negative.
    pub weights: Vec<f64>,
}

/// The loss at one point, with what it leaves for each row.
#[derive(Debug, Clone, Default)]
pub struct Evaluation {
    pub loss: f64,
    /// X'·residual, by coordinate: minus the gradient.
    pub score: Vec<f64>,
    /// w·(y − μ).
    pub residual: Vec<f64>,
    /// w·Var(μ).
    pub curvature: Vec<f64>,
}

impl<'a> Model<'a> {
    pub fn new(data: Data<'a>, weights: &[f64]) -> Result<Self> {
        let lengths = data.inputs.iter().map(|input| input.column.len());
        let mut lengths = lengths.chain(data.offset.map(<[f64]>::len)).chain([data.y.len()]);
        ensure(lengths.all(|length| length == weights.len()), "columns differ in length")?;
        let total: f64 = weights.chunks(BLOCK_ROWS).map(|block| dot(block, &ONES.0)).sum();
        ensure(total > 0.0, "The weights of the rows used do not have a positive sum.")?;
        let scale = total.recip();
        Ok(Self { data, weights: weights.iter().map(|weight| weight * scale).collect() })
    }

    pub fn basis(&self, job: &Job) -> Result<Basis<'a>> {
        Basis::new(self.data.inputs, &self.weights, job)
    }

    /// The intercept of the model with no predictors; with an offset, a guess at it.
    pub fn null_intercept(&self) -> f64 {
        let Data { y, offset, family, .. } = self.data;
        let mean = dot(y, &self.weights);
        let best = offset.map_or(family.link(mean), |o| family.intercept(mean, o, &self.weights));
        // An outcome that never leaves a bound has no finite best, and this is as good.
        if best.is_finite() { best } else { 40.0_f64.copysign(mean - 0.5) }
    }

    /// The least possible loss. Twice a loss's excess over it is the deviance per unit of weight.
    pub fn saturated(&self) -> f64 {
        let pieces = self.data.y.par_chunks(1 << 15).zip(self.weights.par_chunks(1 << 15));
        let sums = pieces.map(|(y, weights)| {
            y.iter().zip(weights).map(|(&y, w)| w * self.data.family.saturated(y)).sum::<f64>()
        });
        sums.collect::<Vec<_>>().iter().sum()
    }

    /// Each block of the matrix is read from memory once, for both X·θ and X'·residual.
    /// Without `SCORE`, the score is left at zero.
    pub fn evaluate<const SCORE: bool>(
        &self,
        span: &Span,
        theta: &[f64],
        at: &mut Evaluation,
        job: &Job,
    ) -> Result<()> {
        let Data { y, offset, family, .. } = self.data;
        let (matrix, effects) = (&span.matrix, span.to_slots(theta));
        let size = matrix.piece_rows();
        at.residual.resize(y.len(), 0.0);
        at.curvature.resize(y.len(), 0.0);
        let pieces = at.residual.par_chunks_mut(size).zip(at.curvature.par_chunks_mut(size));
        let pieces = pieces.enumerate().map(|(piece, (residual, curvature))| {
            let (mut loss, mut sums, mut buffer) =
                (0.0, vec![0.0; matrix.width], Buffer::default());
            let mut scratch = Scratch::default();
            let rows = blocks(piece * size..piece * size + residual.len());
            let outputs = residual.chunks_mut(BLOCK_ROWS).zip(curvature.chunks_mut(BLOCK_ROWS));
            for (rows, (residual, curvature)) in rows.zip(outputs) {
                job.check()?;
                let eta = &mut buffer.0[..rows.len()];
                match offset {
                    Some(offset) => eta.copy_from_slice(&offset[rows.clone()]),
                    None => eta.fill(0.0),
                }
                matrix.add_times(&effects, rows.clone(), eta, &mut scratch);
                let (y, weights) = (&y[rows.clone()], &self.weights[rows.clone()]);
                loss += family.evaluate(eta, Block { y, weights, residual, curvature });
                if SCORE {
                    matrix.add_transposed(residual, rows, &mut sums, &mut scratch);
                }
            }
            Ok((loss, sums))
        });
        let (losses, sums): (Vec<f64>, Vec<_>) = pieces.collect::<Result<_>>()?;
        at.loss = losses.iter().sum();
        at.score = span.to_coordinates(&sum_in_order(matrix.width, &sums));
        Ok(())
    }
}
