//! A regression's data under one set of weights, and its loss at any point.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rayon::prelude::*;

use super::cox::Cox;
use super::family::Family;
use super::glm::Glm;
use super::loss::Evaluation;
use super::multinomial::Multinomial;
use super::ordinal::Ordinal;
use super::pass::{Equations, Pass};
use super::predictors::{AT_BOUND, Loss, label_shares};
use crate::error::ensure;
use crate::linalg::Shape;
use crate::linalg::gram::BLOCK_ROWS;
use crate::linalg::kernels::dot;
use crate::matrix::slots::ONES;
use crate::matrix::{Basis, Coordinates, Input};
use crate::{Job, Result};

/// How the outcome is distributed. Of three or more `labels`, it is the label's position.
#[derive(Clone, Copy)]
pub enum Distribution<'a> {
    Exponential(&'a dyn Family),
    Multinomial {
        labels: usize,
    },
    /// Where the offset holds a fit, these are its `thresholds`.
    Ordinal {
        labels: usize,
        thresholds: Option<&'a [f64]>,
    },
    /// The outcome is twice the number of event times up to the row's own, plus one for an event.
    Cox,
}

impl Distribution<'_> {
    /// Whether the loss is a quadratic, so that one Hessian is exact everywhere.
    pub fn is_quadratic(self) -> bool {
        matches!(self, Self::Exponential(family) if family.is_quadratic())
    }

    /// Whether a perfect fit can lie at infinite coefficients.
    pub fn can_separate(self) -> bool {
        if let Self::Exponential(family) = self { family.can_separate() } else { true }
    }

    /// The numbers of equations and of thresholds.
    fn counts(self) -> (usize, usize) {
        match self {
            Self::Exponential(_) | Self::Cox => (1, 0),
            Self::Multinomial { labels } => (labels - 1, 0),
            Self::Ordinal { labels, .. } => (1, labels - 1),
        }
    }
}

/// Everything about a regression but its weights.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub inputs: &'a [Input<'a>],
    pub y: &'a [f64],
    /// A column for each equation, end to end.
    pub offset: Option<&'a [f64]>,
    pub family: Distribution<'a>,
}

/// Data under one set of weights.
pub struct Model<'a> {
    pub data: Data<'a>,
    /// [`Model::new`] makes them sum to one. Only a replicate's may be negative.
    pub weights: Vec<f64>,
    pub(super) loss: Box<dyn Loss + 'a>,
    /// Passes take turns in their direction, so that each starts on rows that are still in the cache.
    backwards: AtomicBool,
}

impl<'a> Model<'a> {
    pub fn new(data: Data<'a>, weights: &[f64]) -> Result<Self> {
        let offset = data.offset.map(|offset| offset.len() / data.family.counts().0);
        let fits = data.inputs.iter().all(|input| input.has_height(weights.len()));
        let mut lengths = offset.into_iter().chain([data.y.len()]);
        ensure(fits && lengths.all(|length| length == weights.len()), "columns differ in length")?;
        let total: f64 = weights.chunks(BLOCK_ROWS).map(|block| dot(block, &ONES.0)).sum();
        ensure(total > 0.0, "The weights of the rows used do not have a positive sum.")?;
        let scale = total.recip();
        Ok(Self::unscaled(data, weights.iter().map(|weight| weight * scale).collect()))
    }

    /// With the weights as they are.
    pub fn unscaled(data: Data<'a>, weights: Vec<f64>) -> Self {
        let shares = |labels| label_shares(data.y, &weights, labels);
        let loss: Box<dyn Loss> = match data.family {
            Distribution::Exponential(family) => Box::new(Glm(family)),
            Distribution::Multinomial { labels } => {
                Box::new(Multinomial::new(&shares(labels), data.offset.is_some()))
            }
            Distribution::Ordinal { labels, thresholds } => {
                let centre = data.offset.map_or(0.0, |offset| dot(offset, &weights));
                Box::new(Ordinal::new(&shares(labels), thresholds, centre))
            }
            Distribution::Cox => Box::new(Cox::new(data.y, &weights)),
        };
        Self { data, weights, loss, backwards: AtomicBool::new(false) }
    }

    pub fn basis(&self, job: &Job) -> Result<Basis<'a>> {
        Basis::new(self.data.inputs, &self.weights, job)
    }

    pub fn shape(&self) -> Shape {
        self.loss.shape()
    }

    /// The first coordinate of the model with no predictors; with an offset, a guess at it.
    pub fn null_intercept(&self) -> f64 {
        let Data { y, offset, family: Distribution::Exponential(family), .. } = self.data else {
            // The labels' shares are the loss's origin, and a Cox model has no intercept to fit.
            return 0.0;
        };
        let mean = dot(y, &self.weights);
        let best = offset.map_or(family.link(mean), |o| family.intercept(mean, o, &self.weights));
        // An outcome that never leaves a bound has no finite best, and this is as good.
        if best.is_finite() { best } else { AT_BOUND.copysign(mean - 0.5) }
    }

    /// The root mean square of what the residuals are taken from.
    pub fn outcome_size(&self) -> f64 {
        if matches!(self.data.family, Distribution::Cox) {
            return 1.0;
        }
        self.data.y.iter().zip(&self.weights).map(|(y, w)| w * y * y).sum::<f64>().sqrt()
    }

    /// The least possible loss. Twice a loss's excess over it is the deviance per unit of weight.
    pub fn saturated(&self) -> f64 {
        let Distribution::Exponential(family) = self.data.family else { return 0.0 };
        let pieces = self.data.y.par_chunks(1 << 15).zip(self.weights.par_chunks(1 << 15));
        let sums = pieces.map(|(y, weights)| {
            y.iter().zip(weights).map(|(&y, w)| w * family.saturated(y)).sum::<f64>()
        });
        sums.collect::<Vec<_>>().iter().sum()
    }

    /// At coordinates of this model's [`Shape`]. Without `SCORE`, the score is left at zero.
    pub fn evaluate<const SCORE: bool>(
        &self,
        columns: &impl Coordinates,
        theta: &[f64],
        at: &mut Evaluation,
        job: &Job,
    ) -> Result<()> {
        let (shape, width) = (self.shape(), columns.size());
        let equations = self.loss.equations(shape.split(theta, width)).shifted(self.loss.origin());
        let sums = self.pass(columns, equations, SCORE, at, job)?;
        let scores: Vec<_> = sums.iter().map(|sums| columns.to_coordinates(sums)).collect();
        at.score = shape.join(&scores, width);
        Ok(())
    }

    /// The loss at coefficients in the users' order, which may come from a fit to other rows.
    pub fn loss_at(
        &self,
        columns: &impl Coordinates,
        beta: &[f64],
        at: &mut Evaluation,
        job: &Job,
    ) -> Result<f64> {
        let equations =
            Equations::of_coefficients(beta, self.data.family.counts().1, columns.size());
        self.pass(columns, equations, false, at, job).map(|_| at.loss)
    }

    /// Each coefficient's column, of `width`.
    pub fn columns(&self, width: usize) -> impl Iterator<Item = usize> {
        let (equations, thresholds) = self.data.family.counts();
        let more_intercepts = std::iter::repeat_n(0, thresholds.saturating_sub(1));
        more_intercepts.chain((0..width).cycle().take(equations * width))
    }

    /// How many coordinates a group of the basis has.
    pub fn coordinates(&self, basis: &Basis, group: usize) -> usize {
        let Shape { first, rest } = self.shape();
        basis.groups[group].size * if group == 0 { first } else { rest }
    }

    /// Each row's weighted second derivative in a pair of predictors, from an evaluation's `curvature`.
    pub fn curvature<'k>(&self, kept: &'k [f64], pair: (usize, usize)) -> Cow<'k, [f64]> {
        self.curvature_in(kept, pair, 0..self.weights.len())
    }

    pub(super) fn curvature_in<'k>(
        &self,
        kept: &'k [f64],
        pair: (usize, usize),
        rows: Range<usize>,
    ) -> Cow<'k, [f64]> {
        self.loss.curvature(kept, (self.data.y, &self.weights), pair, rows)
    }

    fn pass(
        &self,
        columns: &impl Coordinates,
        mut equations: Equations,
        wants_score: bool,
        at: &mut Evaluation,
        job: &Job,
    ) -> Result<Vec<Vec<f64>>> {
        equations.effects.iter_mut().for_each(|effects| *effects = columns.to_slots(effects));
        let (Data { y, offset, .. }, weights) = (self.data, &self.weights[..]);
        let (matrix, equations) = (columns.slots(), &equations);
        let backwards = self.backwards.fetch_not(Relaxed);
        let pass = Pass { y, weights, offset, matrix, equations, wants_score, backwards, job };
        self.loss.evaluate(&pass, at)
    }
}
