//! The parts of a fit's design covariance, A⁻¹·V·A⁻¹.

use std::ops::Range;

use faer::Mat;
use rayon::prelude::*;

use super::glm::Model;
use super::loss::Evaluation;
use crate::design::{Leverage, Linearization, Regression, Sample, Stage};
use crate::error::ensure;
use crate::groups::Groups;
use crate::linalg::gram::{BLOCK_ROWS, blocks, congruence};
use crate::linalg::{Cholesky, VANISHED};
use crate::matrix::{Coordinates, Direction, Span};
use crate::{Job, Result};

/// Households by hundreds of columns would take gigabytes, so past this they are not stored.
const MAX_STORED_TOTALS: usize = 1 << 22;

/// With no cluster above this leverage there are some 500 degrees of freedom or more, and Student's
/// t is within a quarter of a percent of its limit.
const NEGLIGIBLE: f64 = 0.002;

/// The information and the scores of a model whose offset is its fitted linear predictor.
pub struct Sandwich<'a> {
    span: &'a Span<'a>,
    directions: Vec<Direction<'a>>,
    at: Evaluation,
}

impl<'a> Sandwich<'a> {
    pub fn new(model: &Model, span: &'a Span, job: &Job) -> Result<Self> {
        let mut at = Evaluation::default();
        model.evaluate::<false>(span, &vec![0.0; span.size], &mut at, job)?;
        let directions = span.groups.iter().flat_map(|g| (0..g.size).map(|c| g.direction(c)));
        Ok(Self { span, directions: directions.collect(), at })
    }

    /// A⁻¹, which is zero for aliased coordinates.
    pub fn bread(&self, job: &Job) -> Result<Mat<f64>> {
        self.factor(job)?.solve_all(Mat::identity(self.span.size, self.span.size), job)
    }

    fn factor(&self, job: &Job) -> Result<Cholesky> {
        let information = self.span.gram(&self.at.curvature, job)?;
        let floor = VANISHED * information[(0, 0)];
        Cholesky::new(information, |_| floor, job)
    }

    /// Per column of `contrasts`: its variance by the first stage of `sample`, the same once it is
    /// adjusted for leverage, and its effective degrees of freedom. Where no cluster matters
    /// enough to change an interval, the variances are NaN, and it is known as well as the total of
    /// the scores is. Also gives the working model's A⁻¹BA⁻¹.
    pub fn adjustments(
        &self,
        (leverage, weights): (&Leverage, &[f64]),
        contrasts: &Mat<f64>,
        job: &Job,
    ) -> Result<(Vec<[f64; 3]>, Mat<f64>)> {
        let (information, factor) = (&self.at.curvature, self.factor(job)?);
        let variance: Vec<_> = information.iter().zip(weights).map(|(a, w)| a * w).collect();
        let bread = factor.solve_all(Mat::identity(self.span.size, self.span.size), job)?;
        let working = congruence(&bread, &self.span.gram(&variance, job)?, job)?;

        let heaviest = leverage.totals(information.iter().copied()).into_iter().fold(0.0, f64::max);
        let solved = factor.solve_all(contrasts.clone(), job)?;
        let matters = |&j: &usize| {
            let largest: f64 = self.span.movements(solved.col_as_slice(j)).iter().sum();
            heaviest * largest * largest
                > NEGLIGIBLE * (contrasts.col(j).transpose() * solved.col(j))
        };
        let chosen: Vec<_> = (0..contrasts.ncols()).filter(matters).collect();
        let (x, variance, factor) = (self.span, &variance[..], &factor);
        let swayed = Mat::from_fn(x.size, chosen.len(), |i, j| contrasts[(i, chosen[j])]);
        let regression = Regression { leverage, x, information, variance, factor };
        let found = regression.variances(&swayed, &self.at.residual, job)?;
        let mut all = vec![[f64::NAN; 3]; contrasts.ncols()];
        if chosen.len() < all.len() {
            let df = leverage.df_of_total(&leverage.totals(variance.iter().copied()));
            all.fill([f64::NAN, f64::NAN, df]);
        }
        chosen.into_iter().zip(found).for_each(|(j, figures)| all[j] = figures);
        Ok((all, working))
    }

    /// V by linearization, for the domain made of the sample's `rows`.
    pub fn meat(&self, sample: &Sample, rows: &[u32], job: &Job) -> Result<Mat<f64>> {
        ensure(rows.len() == self.at.residual.len(), "one row of the design per row")?;
        if let [stage @ Stage { units: Some(units), strata, .. }] = sample.stages[..]
            && strata.len().min(rows.len()) * self.span.size > MAX_STORED_TOTALS
        {
            let clusters: Vec<_> = rows.iter().map(|&row| units[row as usize]).collect();
            let of_clusters = Sample { stages: vec![Stage { units: None, ..stage }], ..*sample };
            return self.meat_of_totals(&of_clusters, &Groups::new(&clusters, strata.len())?, job);
        }
        let scores = |column: usize, rows: Range<usize>, out: &mut [f64]| {
            self.directions[column].fill(rows.clone(), &self.at.residual[rows], out);
        };
        Linearization::new(sample, rows)?.covariance(self.span.size, scores, job)
    }

    /// The same for a `sample` whose rows are the clusters, totalled each time they are read.
    fn meat_of_totals(&self, sample: &Sample, members: &Groups, job: &Job) -> Result<Mat<f64>> {
        let reached = |&cluster: &u32| !members.members(cluster as usize).is_empty();
        let clusters: Vec<_> = (0..members.count() as u32).filter(reached).collect();
        let totals = |column: usize, range: Range<usize>, out: &mut [f64]| {
            let score = |&row: &u32| {
                self.directions[column].at(row as usize) * self.at.residual[row as usize]
            };
            for (out, &cluster) in out.iter_mut().zip(&clusters[range]) {
                *out = members.members(cluster as usize).iter().map(score).sum();
            }
        };
        Linearization::new(sample, &clusters)?.covariance(self.span.size, totals, job)
    }

    /// Each coordinate's score in each row, for a design that must transform them.
    pub fn scores(&self, job: &Job) -> Result<Vec<Vec<f64>>> {
        let column = |direction: &Direction| {
            job.check()?;
            let mut scores = vec![0.0; self.at.residual.len()];
            for (rows, out) in blocks(0..scores.len()).zip(scores.chunks_mut(BLOCK_ROWS)) {
                direction.fill(rows.clone(), &self.at.residual[rows], out);
            }
            Ok(scores)
        };
        self.directions.par_iter().map(column).collect()
    }

    /// The total score when each row's weight is multiplied by `replicate / base`.
    pub fn score_under(&self, replicate: &[f64], base: &[f64], job: &Job) -> Result<Vec<f64>> {
        let rows = self.at.residual.iter().zip(replicate).zip(base);
        self.span.transposed(&rows.map(|((r, new), old)| r * (new / old)).collect::<Vec<_>>(), job)
    }

    /// Pearson's statistic per unit of weight, Σ w·(y − μ)² / Var(μ).
    pub fn pearson(&self) -> f64 {
        let rows = self.at.residual.iter().zip(&self.at.curvature);
        rows.map(|(r, &curvature)| if curvature > 0.0 { r * (r / curvature) } else { 0.0 }).sum()
    }
}
