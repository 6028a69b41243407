//! The weighted loss and its gradient, in one pass over the rows.

use faer::Mat;
use rayon::prelude::*;

use super::family::{Block, Family};
use super::loss::{Evaluation, Objective};
use crate::error::ensure;
use crate::linalg::gram::{BLOCK_ROWS, Buffer, blocks};
use crate::linalg::kernels::dot;
use crate::matrix::slots::{ONES, Scratch, sum_in_order};
use crate::matrix::{Basis, Coordinates, Input, Span};
use crate::{Job, Result};

/// An intercept at which a mean is within rounding error of its bound: e⁻⁴⁰ is 4e-18.
const AT_BOUND: f64 = 40.0;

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
    /// [`Model::new`] makes them sum to one. Only a replicate's may be negative.
    pub weights: Vec<f64>,
}

/// A model's loss in the coordinates of a span, whose first group is the intercept.
pub struct Likelihood<'a> {
    pub model: &'a Model<'a>,
    pub span: &'a Span<'a>,
}

impl Objective for Likelihood<'_> {
    /// The step is still taken, and leaves at most a tenth of itself, even in a rare level.
    const TOLERANCE: f64 = 1e-5;

    fn evaluate(&self, theta: &[f64], at: &mut Evaluation, job: &Job) -> Result<()> {
        self.model.evaluate::<true>(self.span, theta, at, job)
    }

    fn hessian(&self, at: &Evaluation, job: &Job) -> Result<Mat<f64>> {
        self.span.gram(&at.curvature, job)
    }

    /// The columns are standardized, so the intercept's serves for all.
    fn scales(&self, hessian: &Mat<f64>) -> Vec<f64> {
        vec![hessian[(0, 0)]; self.span.size]
    }

    fn movement(&self, step: &[f64], _: &Job) -> Result<f64> {
        Ok(self.span.movements(step).iter().sum())
    }

    fn is_quadratic(&self) -> bool {
        self.model.data.family.is_quadratic()
    }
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
        if best.is_finite() { best } else { AT_BOUND.copysign(mean - 0.5) }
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
        columns: &impl Coordinates,
        theta: &[f64],
        at: &mut Evaluation,
        job: &Job,
    ) -> Result<()> {
        let Data { y, offset, family, .. } = self.data;
        let (matrix, effects) = (columns.slots(), columns.to_slots(theta));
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
        at.score = columns.to_coordinates(&sum_in_order(matrix.width, &sums));
        Ok(())
    }
}
