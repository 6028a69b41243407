//! Factors g(x'λ) on weights d, with λ such that Σ d·g·x meets given totals.
//!
//! g is exp η (raking) or 1 + η, cut off at the bounds. λ minimizes the convex Σ d·G(x'λ) − totals'λ,
//! where G' = g. A row at a bound has no curvature, and a whole level may be there on the way. So
//! Newton's steps give such rows a share of their curvature, which fades as the totals are met.

use faer::Mat;
use rayon::prelude::*;

use super::information::{Information, Regressors, by_size};
use crate::linalg::kernels::{add_scaled, dot};
use crate::matrix::Coordinates;
use crate::{Job, Result};

/// A calibrated total must show no variance, so each is met to this share of its own size.
pub(super) const TOLERANCE: f64 = 1e-12;
/// Sums over millions of rows may round by more. Gaps this small will do once they stop shrinking.
const ROUNDING: f64 = 1e-10;
const MAX_STEPS: usize = 300;
/// With no solution the gaps level off, and the search ends after this many steps without a gain.
const PATIENCE: usize = 30;
const MAX_HALVINGS: i32 = 60;
/// A step that leaves less than this share of the gaps was taken with a Hessian that still serves.
const FAST: f64 = 0.05;
/// The curvature that a row keeps at a bound is this share of the worst gap, within these limits.
const DAMPING: (f64, f64, f64) = (0.1, 1e-7, 0.1);
const PIECE_ROWS: usize = 1 << 14;

#[derive(Debug, Clone, Copy)]
pub struct Distance {
    pub is_raking: bool,
    pub lower: f64,
    pub upper: f64,
}

impl Distance {
    /// The η at which the factor is `factor`.
    fn link(self, factor: f64) -> f64 {
        if self.is_raking { factor.max(0.0).ln() } else { factor - 1.0 }
    }

    /// Writes each row's g(η), and gives Σ d·G(η) with the sum of its terms' sizes.
    fn evaluate(self, weights: &[f64], eta: &[f64], factors: &mut [f64]) -> (f64, f64) {
        let (least, most) = (self.link(self.lower), self.link(self.upper));
        let piece = |((factors, eta), weights): ((&mut [f64], &[f64]), &[f64])| {
            let (mut sum, mut size) = (0.0, 0.0);
            for ((factor, &eta), &weight) in factors.iter_mut().zip(eta).zip(weights) {
                let inside = eta.clamp(least, most);
                // A row without weight must not overflow.
                let g = match (weight == 0.0, self.is_raking) {
                    (true, _) => 1.0,
                    (_, true) => inside.exp(),
                    (_, false) => 1.0 + inside,
                };
                let integral = if self.is_raking { g } else { 0.5 * g * g };
                let term = weight * (integral + g * (eta - inside));
                *factor = g.clamp(self.lower, self.upper);
                (sum, size) = (sum + term, size + term.abs());
            }
            (sum, size)
        };
        let pieces = factors.par_chunks_mut(PIECE_ROWS).zip(eta.par_chunks(PIECE_ROWS));
        let sums: Vec<_> = pieces.zip(weights.par_chunks(PIECE_ROWS)).map(piece).collect();
        sums.iter().fold((0.0, 0.0), |whole, part| (whole.0 + part.0, whole.1 + part.1))
    }

    /// Farkas' proof that no factors meet the totals: none within the bounds brings Σ d·g·η up to
    /// `wanted`, which is what the totals imply for this η = x'v.
    fn is_out_of_reach(self, weights: &[f64], eta: &[f64], wanted: f64) -> bool {
        let most = |(d, eta): (&f64, &f64)| match d * eta {
            term if term > 0.0 => term * self.upper,
            term if term < 0.0 => term * self.lower,
            _ => 0.0,
        };
        let add = |(sum, size): (f64, f64), term: f64| (sum + term, size + term.abs());
        let (sum, size) = weights.iter().zip(eta).map(most).fold((0.0, 0.0), add);
        sum + 1e-9 * size < wanted
    }
}

pub struct Calibration<'a> {
    pub x: &'a Regressors<'a>,
    pub distance: Distance,
    /// NaN leaves a column free.
    pub totals: &'a [f64],
    /// What each column's gap is measured against.
    pub sizes: &'a [f64],
    /// If positive, a total gives way by this share of its size per unit of its λ. There is then a
    /// solution whatever the totals.
    pub softness: f64,
}

pub struct Calibrated {
    pub factors: Vec<f64>,
    /// Each total less what the factors give. One that others determine may be missed.
    pub gaps: Vec<f64>,
    pub converged: bool,
}

/// A value of λ, and what follows from it.
struct Point {
    lambda: Vec<f64>,
    eta: Vec<f64>,
    factors: Vec<f64>,
    loss: f64,
    rounding: f64,
}

impl Calibration<'_> {
    pub fn solve(&self, weights: &[f64], job: &Job) -> Result<Calibrated> {
        let ridge: Vec<_> = self.sizes.iter().map(|size| self.softness * size).collect();
        let mut columns = by_size(self.sizes);
        columns.retain(|&j| !self.totals[j].is_nan());
        let lambda = self.post_stratified(weights, job)?;
        let mut at = self.point(weights, self.x.whole.times(&lambda, job)?, lambda);
        let mut information: Option<Information> = None;
        let (mut last, mut best, mut idle) = (f64::INFINITY, f64::INFINITY, 0);
        for steps in 0.. {
            let gaps = self.gaps(weights, &at.factors, job)?;
            let mut score = vec![0.0; gaps.len()];
            columns.iter().for_each(|&j| score[j] = gaps[j] - ridge[j] * at.lambda[j]);
            let relative = columns.iter().map(|&j| (score[j] / self.sizes[j]).abs());
            let worst = relative.fold(0.0, |worst: f64, gap| if gap < worst { worst } else { gap });
            let converged = worst < TOLERANCE || (worst < ROUNDING && worst > 0.5 * last);
            (best, idle) = if worst < 0.9 * best { (worst, 0) } else { (best, idle + 1) };
            if converged || idle == PATIENCE || steps == MAX_STEPS || !at.loss.is_finite() {
                return Ok(Calibrated { factors: at.factors, gaps, converged });
            }

            let hessian = match information.take() {
                Some(hessian) if worst < FAST * last => hessian,
                earlier => {
                    let curvature = self.curvature(weights, &at.factors, worst);
                    let hessian = Information::new(self.x, &curvature, &columns, &ridge, job)?;
                    if earlier.is_none() {
                        // A pivot that vanishes later is a sign of no solution, and its gap stays.
                        columns = hessian.independent();
                    }
                    hessian
                }
            };
            let step = hessian.solve(&Mat::from_fn(score.len(), 1, |j, _| score[j]), job)?;
            let step = step.col_as_slice(0);
            let movement = self.x.whole.times(step, job)?;
            let is_hopeless = self.softness == 0.0
                && self.distance.upper.is_finite()
                && (self.distance.is_out_of_reach(weights, &movement, self.implied(step))
                    || self.distance.is_out_of_reach(weights, &at.eta, self.implied(&at.lambda)));
            if is_hopeless {
                return Ok(Calibrated { factors: at.factors, gaps, converged: false });
            }
            at = self.line_search(weights, at, (step, &movement), dot(step, &score), job)?;
            (information, last) = (Some(hessian), worst);
        }
        unreachable!("the steps are limited")
    }

    /// The λ that meets the widest margin alone, as far as the bounds allow.
    fn post_stratified(&self, weights: &[f64], job: &Job) -> Result<Vec<f64>> {
        let (distance, mut lambda) = (self.distance, vec![0.0; self.totals.len()]);
        for (level, sum) in self.x.levels.transposed(weights, job)?.into_iter().enumerate() {
            let factor = self.totals[self.x.offset + level] / sum;
            if factor > 0.0 && factor.is_finite() {
                let within = factor.clamp(distance.lower, distance.upper);
                lambda[self.x.offset + level] = distance.link(within);
            }
        }
        Ok(lambda)
    }

    /// totals'v.
    fn implied(&self, v: &[f64]) -> f64 {
        v.iter().zip(self.totals).filter(|(_, total)| !total.is_nan()).map(|(v, t)| v * t).sum()
    }

    fn point(&self, weights: &[f64], eta: Vec<f64>, lambda: Vec<f64>) -> Point {
        let mut factors = vec![0.0; eta.len()];
        let (sum, size) = self.distance.evaluate(weights, &eta, &mut factors);
        let squares: f64 = lambda.iter().zip(self.sizes).map(|(l, size)| size * l * l).sum();
        let loss = sum - self.implied(&lambda) + 0.5 * self.softness * squares;
        Point { lambda, eta, factors, loss, rounding: 1e-13 * size }
    }

    fn gaps(&self, weights: &[f64], factors: &[f64], job: &Job) -> Result<Vec<f64>> {
        let calibrated: Vec<_> = weights.iter().zip(factors).map(|(d, g)| d * g).collect();
        let reached = self.x.whole.transposed(&calibrated, job)?;
        Ok(self.totals.iter().zip(reached).map(|(total, reached)| total - reached).collect())
    }

    fn curvature(&self, weights: &[f64], factors: &[f64], worst_gap: f64) -> Vec<f64> {
        let Distance { is_raking, lower, upper } = self.distance;
        let damping = (DAMPING.0 * worst_gap).clamp(DAMPING.1, DAMPING.2);
        // The link and its inverse may round a factor at a bound to just inside it.
        let free = lower + 1e-14 * lower.abs().min(1e9)..upper * (1.0 - 1e-14);
        let of_row = |(d, g): (&f64, &f64)| {
            let slope = if is_raking { *g } else { 1.0 };
            d * slope * if free.contains(g) { 1.0 } else { damping }
        };
        weights.iter().zip(factors).map(of_row).collect()
    }

    /// Takes the step, halved until the loss falls by a fair part of what its slope promises.
    fn line_search(
        &self,
        weights: &[f64],
        from: Point,
        (step, movement): (&[f64], &[f64]),
        slope: f64,
        job: &Job,
    ) -> Result<Point> {
        for share in (0..MAX_HALVINGS).map(|halvings| 0.5_f64.powi(halvings)) {
            job.check()?;
            let (mut lambda, mut eta) = (from.lambda.clone(), from.eta.clone());
            add_scaled(step, share, &mut lambda);
            add_scaled(movement, share, &mut eta);
            let trial = self.point(weights, eta, lambda);
            if trial.loss <= from.loss - 0.1 * share * slope + from.rounding {
                return Ok(trial);
            }
        }
        Ok(from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matrix::{Block, ModelMatrix};

    /// A table of two by two, with rows of 6 and 4, and columns of 5 and 5.
    fn raked(lower: f64, upper: f64) -> Calibrated {
        let margin = |codes| Block::Indicators { codes, levels: 2, first: 0, shares: None };
        let (rows, columns) = (&[0, 0, 1, 1][..], &[0, 1, 0, 1][..]);
        let x = Regressors {
            whole: ModelMatrix::new(4, vec![margin(rows), margin(columns)]),
            levels: ModelMatrix::new(4, vec![margin(rows)]),
            rest: ModelMatrix::new(4, vec![margin(columns)]),
            offset: 0,
        };
        let (distance, totals) = (Distance { is_raking: true, lower, upper }, &[6., 4., 5., 5.]);
        let calibration = Calibration { x: &x, distance, totals, sizes: totals, softness: 0.0 };
        calibration.solve(&[2.0, 2.0, 3.0, 3.0], &Job::default()).unwrap()
    }

    #[test]
    fn meets_the_margins_or_says_that_it_cannot() {
        let found = raked(0.5, 2.0);
        let expected = [1.5, 1.5, 2.0 / 3.0, 2.0 / 3.0];
        assert!(found.converged);
        assert!(found.factors.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-12));
        assert!(!raked(0.5, 1.4).converged);
    }
}
