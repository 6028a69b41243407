//! A model's loss in the coordinates of some of its variables.

use std::borrow::Cow;

use faer::Mat;
use rayon::prelude::*;

use super::loss::{Evaluation, Objective};
use super::model::{Distribution, Model};
use super::pass::Equations;
use crate::linalg::Shape;
use crate::matrix::{Coordinates, Direction, Span};
use crate::{Job, Result};

/// Pairs of predictors whose products are made side by side. Each holds a value for every row.
const PAIRS_AT_ONCE: usize = 16;

/// Each column of the span has a coordinate for every predictor that it enters. Only with the
/// intercept, as the first group, can it be evaluated or turned into coefficients.
pub struct Likelihood<'a> {
    pub model: &'a Model<'a>,
    pub span: Span<'a>,
    pub shape: Shape,
    pub size: usize,
    /// The part of the span that enters the predictors which no variable does.
    intercept: Span<'a>,
}

impl<'a> Likelihood<'a> {
    pub fn new(model: &'a Model<'a>, span: Span<'a>) -> Self {
        let has_intercept = span.groups.first().is_some_and(|g| g.coefficients.start == 0);
        let Shape { first, rest } = model.shape();
        let shape = Shape { first: if has_intercept { first } else { rest }, rest };
        let intercept = span.basis.span(if has_intercept { &[0] } else { &[] });
        Self { model, shape, size: shape.size(span.size), span, intercept }
    }

    /// The columns that enter a predictor.
    pub fn columns(&self, predictor: usize) -> &Span<'a> {
        if predictor < self.shape.rest { &self.span } else { &self.intercept }
    }

    pub fn to_coefficients(&self, theta: &[f64]) -> Vec<f64> {
        self.in_columns(theta).shifted(self.model.loss.origin()).coefficients()
    }

    /// The change in the coefficients.
    pub fn to_change(&self, step: &[f64]) -> Vec<f64> {
        self.in_columns(step).coefficients()
    }

    fn equations(&self, theta: &[f64]) -> Equations {
        self.model.loss.equations(self.shape.split(theta, self.span.size))
    }

    fn in_columns(&self, theta: &[f64]) -> Equations {
        let mut equations = self.equations(theta);
        equations.effects.iter_mut().for_each(|theta| *theta = self.span.to_coefficients(theta));
        equations
    }

    /// Per group, a bound on how far `step` moves any equation in any row.
    pub fn movements(&self, step: &[f64]) -> Vec<f64> {
        let Equations { effects, thresholds } = self.equations(step);
        let mut largest = vec![0.0_f64; self.span.groups.len()];
        for movements in effects.iter().map(|effects| self.span.movements(effects)) {
            largest
                .iter_mut()
                .zip(movements)
                .for_each(|(largest, own)| *largest = own.max(*largest));
        }
        largest[0] += self.model.loss.threshold_movement(&thresholds);
        largest
    }

    /// Each coordinate's score, from an evaluation's `residual`.
    pub fn transposed(&self, residual: &[f64], job: &Job) -> Result<Vec<f64>> {
        let columns = residual.chunks(self.span.matrix.height).take(self.shape.predictors());
        let sums = columns.enumerate().map(|(at, column)| self.columns(at).transposed(column, job));
        Ok(self.shape.join(&sums.collect::<Result<Vec<_>>>()?, self.span.size))
    }

    /// The Hessian's rows for these coordinates and its columns for those of `right`, which may be
    /// `self`, from an evaluation's `curvature`.
    pub fn cross(&self, right: &Self, curvature: &[f64], job: &Job) -> Result<Mat<f64>> {
        let by_rows = self.products(right, |pair| self.model.curvature(curvature, pair), job)?;
        let Some(risk_sets) = self.model.loss.risk_sets(curvature) else { return Ok(by_rows) };
        let others = (!std::ptr::eq(self, right)).then(|| right.directions());
        let mut hessian =
            by_rows - risk_sets.products(&self.directions(), others.as_deref(), job)?;
        if self.intercept.size > 0 && right.intercept.size > 0 {
            // The intercept has no score and no curvature. This holds it still, and gives the scale.
            hessian[(0, 0)] = risk_sets.events();
        }
        Ok(hessian)
    }

    /// The span's columns.
    pub(super) fn directions(&self) -> Vec<Direction<'a>> {
        let groups = self.span.groups.iter();
        groups.flat_map(|group| (0..group.size).map(|column| group.direction(column))).collect()
    }

    /// The same from any `weights` by row for each pair of predictors.
    pub fn products<'w>(
        &self,
        right: &Self,
        weights: impl Fn((usize, usize)) -> Cow<'w, [f64]> + Sync,
        job: &Job,
    ) -> Result<Mat<f64>> {
        let multiply = |(a, b): (usize, usize), weights: &[f64]| {
            let (left, right) = (self.columns(a), right.columns(b));
            match std::ptr::eq(left, right) {
                true => left.gram(weights, job),
                false => left.cross(right, weights, job),
            }
        };
        let shape = self.model.shape();
        if shape == Shape::SINGLE {
            return multiply((0, 0), &weights((0, 0)));
        }
        let mut all = Mat::zeros(self.size, right.size);
        let mut place = |(a, b): (usize, usize), block: faer::MatRef<f64>| {
            for j in right.shape.columns(b, block.ncols()) {
                for i in self.shape.columns(a, block.nrows()) {
                    all[(self.shape.position(i, a), right.shape.position(j, b))] = block[(i, j)];
                }
            }
        };
        // A pair's block, and that of the reverse pair unless the same columns enter both.
        let blocks = |&(later, earlier): &(usize, usize)| -> Result<_> {
            let weights = weights((later, earlier));
            let block = multiply((later, earlier), &weights)?;
            let reverse = if later < shape.rest || earlier >= shape.rest {
                None
            } else if std::ptr::eq(self, right) {
                Some(block.transpose().to_owned())
            } else {
                Some(multiply((earlier, later), &weights)?)
            };
            Ok((block, reverse))
        };
        for pairs in shape.pairs().collect::<Vec<_>>().chunks(PAIRS_AT_ONCE) {
            let found: Vec<_> = pairs.par_iter().map(blocks).collect::<Result<_>>()?;
            for (&(later, earlier), (block, reverse)) in pairs.iter().zip(&found) {
                place((later, earlier), block.as_ref());
                place((earlier, later), reverse.as_ref().unwrap_or(block).as_ref());
            }
        }
        Ok(all)
    }

    /// About how many evaluations cost as much as a Hessian.
    pub fn passes_per_hessian(&self) -> f64 {
        // Risk sets have cross-products of their own.
        let grams = if matches!(self.model.data.family, Distribution::Cox) { 2.0 } else { 1.0 };
        grams * self.span.matrix.passes_per_gram() * (self.shape.rest + 1) as f64 / 2.0
    }
}

impl Objective for Likelihood<'_> {
    /// The step is still taken, and leaves at most a tenth of itself, even in a rare level.
    const TOLERANCE: f64 = 1e-5;

    fn evaluate(&self, theta: &[f64], at: &mut Evaluation, job: &Job) -> Result<()> {
        self.model.evaluate::<true>(&self.span, theta, at, job)
    }

    fn hessian(&self, at: &Evaluation, job: &Job) -> Result<Mat<f64>> {
        self.cross(self, &at.curvature, job)
    }

    /// The columns and the predictors are standardized, so the first coordinate's serves for all.
    fn scales(&self, hessian: &Mat<f64>) -> Vec<f64> {
        vec![hessian[(0, 0)]; self.size]
    }

    fn movement(&self, step: &[f64], _: &Job) -> Result<f64> {
        Ok(self.movements(step).iter().sum())
    }

    fn is_quadratic(&self) -> bool {
        self.model.data.family.is_quadratic()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::column::{Numbers, StoredColumn};
    use crate::matrix::Input;
    use crate::objective::Data;

    #[test]
    fn the_score_and_the_hessian_are_the_derivatives_of_the_loss() {
        let (job, rows) = (Job::default(), 0..700_u16);
        let x: Vec<_> = rows.clone().map(|row| f64::from(row).sin()).collect();
        let codes: Vec<_> = rows.clone().map(|row| row % 3).collect();
        let y: Vec<_> = rows.map(|row| f64::from(row % 11 % 5)).collect();
        let inputs = [
            StoredColumn::Numeric(Numbers::F64(&x)),
            StoredColumn::Categorical { codes: &codes, levels: 3 },
        ]
        .map(|column| Input::Plain { column, indicated: false });
        let families = [
            Distribution::Multinomial { labels: 5 },
            Distribution::Ordinal { labels: 5, thresholds: None },
            Distribution::Cox,
        ];
        // The last of these is no label, so that all have weight.
        for (family, absent) in families.into_iter().flat_map(|f| [0., 2., 4., 5.].map(|a| (f, a)))
        {
            let weights: Vec<_> = y.iter().map(|&y| f64::from(y != absent) * (1.0 + y)).collect();
            let data = Data { inputs: &inputs, y: &y, offset: None, family };
            let model = Model::new(data, &weights).unwrap();
            let basis = model.basis(&job).unwrap();
            let whole = Likelihood::new(&model, basis.span(&[0, 1, 2]));
            let at = |coordinate: usize, step: f64| {
                let mut theta: Vec<_> = (0..whole.size).map(|j| 0.1 * (j as f64).cos()).collect();
                theta[coordinate] += step;
                let mut found = Evaluation::default();
                whole.evaluate(&theta, &mut found, &job).unwrap();
                found
            };
            let here = at(0, 0.0);
            let hessian = whole.hessian(&here, &job).unwrap();
            for j in 0..whole.size {
                let (below, above) = (at(j, -1e-5), at(j, 1e-5));
                assert!(((below.loss - above.loss) / 2e-5 - here.score[j]).abs() < 1e-8);
                for (i, (below, above)) in below.score.iter().zip(&above.score).enumerate() {
                    let is_held = matches!(family, Distribution::Cox) && i + j == 0;
                    assert!(is_held || ((below - above) / 2e-5 - hessian[(i, j)]).abs() < 1e-8);
                }
            }
            let joining = Likelihood::new(&model, basis.span(&[2]));
            let rows = joining.cross(&whole, &here.curvature, &job).unwrap();
            assert!((rows - hessian.get(whole.size - joining.size.., ..)).norm_max() < 1e-13);
        }
    }
}
