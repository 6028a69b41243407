//! The parts of a fit's design covariance, A⁻¹·V·A⁻¹.

use std::ops::Range;
use std::sync::OnceLock;

use faer::Mat;
use rayon::prelude::*;

use super::likelihood::Likelihood;
use super::loss::{Evaluation, Objective};
use super::model::Distribution;
use super::risk_sets::{Centring, RiskSets};
use crate::design::{Leverage, Linearization, Regression, Sample, Stage};
use crate::error::ensure;
use crate::groups::Groups;
use crate::linalg::gram::{BLOCK_ROWS, Buffer, blocks};
use crate::linalg::kernels::dot;
use crate::linalg::{Cholesky, VANISHED, by_panels, congruence};
use crate::matrix::{Coordinates, Direction, Matrix, Scalar, Source};
use crate::{Job, Result};

/// Households by hundreds of columns would take gigabytes, so past this they are not stored.
const MAX_STORED_TOTALS: usize = 1 << 22;

/// With no cluster above this leverage there are some 500 degrees of freedom or more, and Student's
/// t is within a quarter of a percent of its limit.
const NEGLIGIBLE: f64 = 0.002;

/// The information and the scores of a model whose offset holds its fit.
pub struct Sandwich<'a> {
    likelihood: &'a Likelihood<'a>,
    /// Each coordinate's column, and the predictor that it enters.
    coordinates: Vec<(Direction<'a>, usize)>,
    at: Evaluation,
    /// Of a Cox model, one for each coordinate. They are large, and so are made when first needed.
    centrings: Vec<OnceLock<Centring>>,
}

impl<'a> Sandwich<'a> {
    pub fn new(likelihood: &'a Likelihood, job: &Job) -> Result<Self> {
        let Likelihood { model, span, shape, size, .. } = likelihood;
        let (mut at, mut coordinates) = (Evaluation::default(), Vec::new());
        model.evaluate::<false>(span, &vec![0.0; *size], &mut at, job)?;
        for (position, group) in span.groups.iter().enumerate() {
            let predictors = if position == 0 { shape.first } else { shape.rest };
            for column in 0..group.size {
                coordinates.extend((0..predictors).map(|at| (group.direction(column), at)));
            }
        }
        let centrings = coordinates.iter().map(|_| OnceLock::new()).collect();
        Ok(Self { likelihood, coordinates, at, centrings })
    }

    fn risk_sets(&self) -> Option<RiskSets<'_>> {
        self.likelihood.model.loss.risk_sets(&self.at.curvature)
    }

    /// What the risk sets take off a coordinate's score in a row, if the model has any.
    fn taken_off(&self, coordinate: usize) -> Option<impl Fn(usize) -> f64> {
        let (risk_sets, (column, _)) = (self.risk_sets()?, &self.coordinates[coordinate]);
        let centring = self.centrings[coordinate].get_or_init(|| risk_sets.centring(column));
        let weights = &self.likelihood.model.weights;
        Some(move |row| risk_sets.taken_off(centring, row, weights[row]))
    }

    fn size(&self) -> usize {
        self.likelihood.size
    }

    fn height(&self) -> usize {
        self.likelihood.model.weights.len()
    }

    /// A coordinate's column and its predictor's residuals, whose product is its score in each row.
    fn factors_of_score(&self, coordinate: usize) -> (&Direction<'a>, &[f64]) {
        let (column, predictor) = &self.coordinates[coordinate];
        (column, &self.at.residual[predictor * self.height()..][..self.height()])
    }

    fn fill_score(&self, coordinate: usize, rows: Range<usize>, out: &mut [f64]) {
        let (column, residual) = self.factors_of_score(coordinate);
        column.fill(rows.clone(), &residual[rows.clone()], out);
        if let Some(taken_off) = self.taken_off(coordinate) {
            out.iter_mut().zip(rows).for_each(|(out, row)| *out -= taken_off(row));
        }
    }

    fn score(&self, coordinate: usize, job: &Job) -> Result<Vec<f64>> {
        job.check()?;
        let mut scores = vec![0.0; self.height()];
        for (rows, out) in blocks(0..scores.len()).zip(scores.chunks_mut(BLOCK_ROWS)) {
            self.fill_score(coordinate, rows, out);
        }
        Ok(scores)
    }

    /// A⁻¹, which is zero for aliased coordinates.
    pub fn bread(&self, job: &Job) -> Result<Mat<f64>> {
        inverse(&self.factor(job)?, self.size(), job)
    }

    fn factor(&self, job: &Job) -> Result<Cholesky> {
        factored(self.likelihood.hessian(&self.at, job)?, job)
    }

    /// Per column of `contrasts`: its variance by the first stage of `sample`, the same once it is
    /// adjusted for leverage, and its effective degrees of freedom. Where no cluster matters
    /// enough to change an interval, the variances are NaN, and it is known as well as the total of
    /// the scores is. Also gives the working model's A⁻¹BA⁻¹.
    ///
    /// A Cox model's clusters have the leverage that they would in a Poisson model of the events,
    /// with the baseline hazard known but for a factor.
    pub fn adjustments(
        &self,
        leverage: &Leverage,
        contrasts: &Mat<f64>,
        job: &Job,
    ) -> Result<(Vec<[f64; 3]>, Mat<f64>)> {
        let likelihood = self.likelihood;
        let Likelihood { model, span: x, shape, .. } = likelihood;
        let (shape, weights, residuals) = (*shape, &model.weights[..], &self.at.residual[..]);
        let information = &|pair, rows| model.curvature_in(&self.at.curvature, pair, rows);
        let information_along = &|changes: &[Buffer], rows: Range<usize>, out: &mut [f64]| {
            let (kept, y) = (&self.at.curvature, model.data.y);
            model.loss.curvature_along(kept, (y, weights), changes, rows, out);
        };
        let regression =
            Regression { leverage, x, shape, information, information_along, weights, residuals };
        let sums = regression.exact_sums(contrasts.ncols(), job)?;
        // Where the loss is a sum over rows, A and B are the sums of the clusters' own.
        let (factor, independent) = match sums.as_ref().filter(|_| self.risk_sets().is_none()) {
            Some(sums) => {
                let (information, variance) = (sums.whole.information(), sums.whole.variance());
                (factored(information.to_owned(), job)?, variance.to_owned())
            }
            None => (self.factor(job)?, self.working_meat(job)?),
        };
        let bread = inverse(&factor, self.size(), job)?;
        let working = congruence(&bread, &independent, job)?;
        let information = |pair| model.curvature(&self.at.curvature, pair);
        let mut poisson = None;
        if self.risk_sets().is_some() {
            poisson = Some(factored(likelihood.products(likelihood, information, job)?, job)?);
        }
        let factor = poisson.as_ref().unwrap_or(&factor);

        let heaviest = |predictor| {
            let totals = leverage.totals(information((predictor, predictor)).iter().copied());
            totals.into_iter().fold(0.0, f64::max).sqrt()
        };
        let heaviest: Vec<_> = (0..shape.predictors()).map(heaviest).collect();
        let solved =
            by_panels(contrasts.as_ref(), job, |panel| factor.solve_all(panel.to_owned(), job))?;
        let matters = |&j: &usize| {
            let steps = shape.split(solved.col_as_slice(j), x.size);
            let largest: Vec<f64> = steps.iter().map(|s| x.movements(s).iter().sum()).collect();
            dot(&heaviest, &largest).powi(2)
                > NEGLIGIBLE * (contrasts.col(j).transpose() * solved.col(j))
        };
        let chosen: Vec<_> = (0..contrasts.ncols()).filter(matters).collect();
        let of_chosen =
            |all: &Mat<f64>| Mat::from_fn(self.size(), chosen.len(), |i, j| all[(i, chosen[j])]);
        let (swayed, solved) = (of_chosen(contrasts), of_chosen(&solved));
        let sums = sums.filter(|_| !chosen.is_empty());
        let mut found = regression.variances(&swayed, factor, &solved, sums, job)?;
        if poisson.is_some() && !found.is_empty() {
            let steps = by_panels(swayed.as_ref(), job, |panel| Ok(&bread * panel))?;
            let variances = self.variances_along(leverage, &steps, job)?;
            for ([plain, adjusted, _], own) in found.iter_mut().zip(variances) {
                (*plain, *adjusted) =
                    (own, if *plain > 0.0 { own * *adjusted / *plain } else { own });
            }
        }
        let mut all = vec![[f64::NAN; 3]; contrasts.ncols()];
        if chosen.len() < all.len() {
            let first = information((0, 0));
            let variances = first.iter().zip(weights).map(|(a, w)| a * w);
            let df = leverage.df_of_total(&leverage.totals(variances));
            all.fill([f64::NAN, f64::NAN, df]);
        }
        chosen.into_iter().zip(found).for_each(|(j, figures)| all[j] = figures);
        Ok((all, working))
    }

    /// B: the score's variance, were the rows independent and the model true, with a dispersion of one.
    pub fn working_meat(&self, job: &Job) -> Result<Mat<f64>> {
        let (likelihood, model) = (self.likelihood, self.likelihood.model);
        let variance = |pair| {
            let information = model.curvature(&self.at.curvature, pair);
            information.iter().zip(&model.weights).map(|(a, w)| a * w).collect()
        };
        let by_rows = likelihood.products(likelihood, variance, job)?;
        let Some(risk_sets) = self.risk_sets() else { return Ok(by_rows) };
        Ok(by_rows - risk_sets.weighted_products(&likelihood.directions(), &model.weights, job)?)
    }

    /// The first stage's variance of the score along each column of `steps`.
    fn variances_along(
        &self,
        leverage: &Leverage,
        steps: &Mat<f64>,
        job: &Job,
    ) -> Result<Vec<f64>> {
        let variance = |j| {
            let scores = self.scores_along(steps.col_as_slice(j), job)?;
            Ok(leverage.variance(&leverage.totals(scores.into_iter())))
        };
        (0..steps.ncols()).into_par_iter().map(variance).collect()
    }

    /// Each row's score along a `step` in the coordinates.
    pub fn scores_along(&self, step: &[f64], job: &Job) -> Result<Vec<f64>> {
        let Likelihood { model, span, shape, .. } = self.likelihood;
        let mut scores = vec![0.0; self.height()];
        let residuals = self.at.residual.chunks(self.height());
        for (step, residuals) in shape.split(step, span.size).iter().zip(residuals) {
            if step.iter().all(|&change| change == 0.0) {
                continue;
            }
            let changes = span.times(step, job)?;
            let terms = scores.iter_mut().zip(&changes).zip(residuals);
            terms.for_each(|((score, change), residual)| *score += change * residual);
            if let Some(risk_sets) = self.risk_sets() {
                let column = Direction::Scalar(Scalar::plain(Source::floats(&changes)));
                let centring = risk_sets.centring(&column);
                for (row, (score, &weight)) in scores.iter_mut().zip(&model.weights).enumerate() {
                    *score -= risk_sets.taken_off(&centring, row, weight);
                }
            }
        }
        Ok(scores)
    }

    /// V by linearization, for the domain made of the sample's `rows`.
    pub fn meat(&self, sample: &Sample, rows: &[u32], job: &Job) -> Result<Mat<f64>> {
        ensure(rows.len() == self.height(), "one row of the design per row")?;
        if let [stage @ Stage { units: Some(units), strata, .. }] = sample.stages[..]
            && strata.len().min(rows.len()) * self.size() > MAX_STORED_TOTALS
        {
            let clusters: Vec<_> = rows.iter().map(|&row| units[row as usize]).collect();
            let of_clusters = Sample { stages: vec![Stage { units: None, ..stage }], ..*sample };
            return self.meat_of_totals(&of_clusters, &Groups::new(&clusters, strata.len())?, job);
        }
        if let [Stage { units: None, unit_factors: None, sampled: &[count], corrections, .. }] =
            sample.stages[..]
            && count > 1
            && self.risk_sets().is_none()
            && !self.likelihood.span.is_slots()
        {
            return Ok(faer::Scale(corrections[0]) * self.meat_of_rows(count.into(), job)?);
        }
        let scores = |coordinate, rows, out: &mut [f64]| self.fill_score(coordinate, rows, out);
        Linearization::new(sample, rows)?.covariance(self.size(), scores, job)
    }

    /// The same for `count` rows drawn one by one from one stratum, where levels can be tabulated.
    fn meat_of_rows(&self, count: f64, job: &Job) -> Result<Mat<f64>> {
        let (likelihood, residuals) = (self.likelihood, &self.at.residual);
        let of = |predictor: usize| &residuals[predictor * self.height()..][..self.height()];
        let products = |(a, b)| of(a).iter().zip(of(b)).map(|(a, b)| a * b).collect();
        let squares = likelihood.products(likelihood, products, job)?;
        let totals = likelihood.transposed(residuals, job)?;
        let cell = |i, j| (count * squares[(i, j)] - totals[i] * totals[j]) / (count - 1.0);
        Ok(Mat::from_fn(self.size(), self.size(), cell))
    }

    /// The same for a `sample` whose rows are the clusters, totalled each time they are read.
    fn meat_of_totals(&self, sample: &Sample, members: &Groups, job: &Job) -> Result<Mat<f64>> {
        let reached = |&cluster: &u32| !members.members(cluster as usize).is_empty();
        let clusters: Vec<_> = (0..members.count() as u32).filter(reached).collect();
        let totals = |coordinate: usize, range: Range<usize>, out: &mut [f64]| {
            let (column, residual) = self.factors_of_score(coordinate);
            let score = |&row: &u32| column.at(row as usize) * residual[row as usize];
            let taken_off = self.taken_off(coordinate);
            for (out, &cluster) in out.iter_mut().zip(&clusters[range]) {
                let rows = members.members(cluster as usize);
                *out = rows.iter().map(score).sum();
                if let Some(taken_off) = &taken_off {
                    *out -= rows.iter().map(|&row| taken_off(row as usize)).sum::<f64>();
                }
            }
        };
        Linearization::new(sample, &clusters)?.covariance(self.size(), totals, job)
    }

    /// Per one of the `sets` of weights, the total score when each row's is multiplied by `set / base`.
    pub fn scores_under(&self, sets: &[&[f64]], base: &[f64], job: &Job) -> Result<Vec<Vec<f64>>> {
        let per_weight = |values: &[f64]| -> Vec<f64> {
            values.iter().zip(base).map(|(value, weight)| value / weight).collect()
        };
        if self.risk_sets().is_some() {
            let totals = |coordinate| {
                let scores = per_weight(&self.score(coordinate, job)?);
                Ok(sets.iter().map(|set| dot(&scores, set)).collect())
            };
            let totals: Vec<Vec<_>> =
                (0..self.size()).into_par_iter().map(totals).collect::<Result<_>>()?;
            let of_set = |set: usize| totals.iter().map(|totals| totals[set]).collect();
            return Ok((0..sets.len()).map(of_set).collect());
        }
        let Likelihood { span, shape, .. } = self.likelihood;
        let columns = Matrix::of_numbers(self.height(), sets.iter().copied());
        let mut by_set = vec![Vec::new(); sets.len()];
        for (predictor, residual) in self.at.residual.chunks(self.height()).enumerate() {
            let x = self.likelihood.columns(predictor);
            let sums = x.matrix.cross(&columns, &per_weight(residual), job)?;
            for (set, own) in by_set.iter_mut().enumerate() {
                own.push(x.to_coordinates(sums.col_as_slice(set)));
            }
        }
        Ok(by_set.iter().map(|by_predictor| shape.join(by_predictor, span.size)).collect())
    }

    /// Pearson's statistic per unit of weight, Σ w·(y − μ)² / Var(μ). Labels and events have no
    /// dispersion to estimate, and give 1.
    pub fn pearson(&self) -> f64 {
        if !matches!(self.likelihood.model.data.family, Distribution::Exponential(_)) {
            return 1.0;
        }
        let rows = self.at.residual.iter().zip(&self.at.curvature);
        rows.map(|(r, &curvature)| if curvature > 0.0 { r * (r / curvature) } else { 0.0 }).sum()
    }
}

fn inverse(factor: &Cholesky, size: usize, job: &Job) -> Result<Mat<f64>> {
    let identity = Mat::identity(size, size);
    by_panels(identity.as_ref(), job, |panel| factor.solve_all(panel.to_owned(), job))
}

fn factored(information: Mat<f64>, job: &Job) -> Result<Cholesky> {
    let floor = VANISHED * information[(0, 0)];
    Cholesky::new(information, |_| floor, job)
}
