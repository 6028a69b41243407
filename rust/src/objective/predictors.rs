//! What a regression asks of its outcome's distribution.

use std::borrow::Cow;
use std::ops::Range;

use rayon::prelude::*;

use super::loss::Evaluation;
use super::pass::{Equations, Pass};
use super::risk_sets::RiskSets;
use crate::Result;
use crate::linalg::Shape;
use crate::linalg::gram::{BLOCK_ROWS, Buffer};

/// An intercept at which a mean is within rounding error of its bound: e⁻⁴⁰ is 4e-18.
pub const AT_BOUND: f64 = 40.0;

/// A convex loss on the linear predictors of all rows together.
///
/// The solvers move *predictors*, which the loss may choose to suit them. Users see [`Equations`].
pub trait Loss: Send + Sync {
    /// How many predictors the intercept enters, and how many each other column does.
    fn shape(&self) -> Shape;

    /// A linear map, from any values by column for each predictor, the intercept's first.
    fn equations(&self, predictors: Vec<Vec<f64>>) -> Equations;

    /// The intercepts or thresholds at which every predictor is zero. They are zero if left out.
    fn origin(&self) -> &[f64] {
        &[]
    }

    /// Fills `at` but for its score, and gives X'·residual by slot for each predictor.
    fn evaluate(&self, pass: &Pass, at: &mut Evaluation) -> Result<Vec<Vec<f64>>>;

    /// Some rows' weighted second derivatives in a pair of predictors, from an evaluation's `curvature`.
    fn curvature<'a>(
        &self,
        kept: &'a [f64],
        y_and_weights: (&[f64], &[f64]),
        pair: (usize, usize),
        rows: Range<usize>,
    ) -> Cow<'a, [f64]>;

    /// Writes a block of rows' weighted second derivatives along these `changes` in the predictors.
    /// A loss of several predictors must give its own, which need not go through their pairs.
    fn curvature_along(
        &self,
        kept: &[f64],
        y_and_weights: (&[f64], &[f64]),
        changes: &[Buffer],
        rows: Range<usize>,
        out: &mut [f64],
    ) {
        let curvature = self.curvature(kept, y_and_weights, (0, 0), rows);
        let terms = out.iter_mut().zip(&*curvature).zip(&changes[0].0);
        terms.for_each(|((out, curvature), change)| *out = curvature * change * change);
    }

    /// Where the rows' losses are not apart, what takes from that curvature.
    fn risk_sets<'a>(&'a self, _kept: &'a [f64]) -> Option<RiskSets<'a>> {
        None
    }

    /// What a step's changes in the thresholds add to its movement.
    fn threshold_movement(&self, _changes: &[f64]) -> f64 {
        0.0
    }
}

/// Each of `count` labels' share of the weight. A replicate's may be negative, which counts as none.
pub fn label_shares(y: &[f64], weights: &[f64], count: usize) -> Vec<f64> {
    let mut sums = vec![0.0_f64; count];
    y.iter().zip(weights).for_each(|(&label, weight)| sums[label as usize] += weight);
    let total: f64 = sums.iter().map(|sum| sum.max(0.0)).sum();
    sums.iter().map(|sum| sum.max(0.0) / total).collect()
}

/// Zeros for these `rows`, once `fill(first row, block)` has been over them.
pub fn column_by_blocks(rows: Range<usize>, fill: impl Fn(usize, &mut [f64]) + Sync) -> Vec<f64> {
    let mut column = vec![0.0; rows.len()];
    let blocks = column.par_chunks_mut(BLOCK_ROWS).enumerate().with_min_len(32);
    blocks.for_each(|(block, values)| fill(rows.start + block * BLOCK_ROWS, values));
    column
}
