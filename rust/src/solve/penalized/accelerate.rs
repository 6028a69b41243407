//! Coordinate descent to the end, with two ways past its slow progress on correlated columns.

use std::collections::VecDeque;

use faer::Mat;

use super::quadratic::{Block, Quadratic, State, coordinates};
use crate::linalg::kernels::{add_scaled, difference, dot, norm};
use crate::linalg::{ALIASED, Cholesky, VANISHED};
use crate::matrix::Precision;
use crate::{Job, Result};

/// The caller checks the true gradient afterwards, so stopping here loses nothing but time.
const MAX_SWEEPS: usize = 20_000;
/// The sweeps that are mixed. Older ones add little but rounding error.
const MEMORY: usize = 8;
/// A move with less than this share of the latest one's squared length to itself is left out.
const DEPENDENT_MOVE: f64 = 1e-10;
/// Single precision leaves about two digits of a pivot that is this share of the Hessian's scale.
const LEAST_SINGLE_PIVOT: f64 = 1e-5;

/// Anderson's extrapolation: the mix of recent sweeps' results whose moves most nearly cancel.
#[derive(Default)]
struct Anderson {
    /// Each sweep's move and its result, the latest first.
    history: VecDeque<(Vec<f64>, State)>,
    /// Each move's products with itself and with the earlier ones.
    products: VecDeque<Vec<f64>>,
}

impl Anderson {
    /// Notes a sweep from `before` to `state`, and moves on to the mix if that is better.
    fn extrapolate(&mut self, model: &Quadratic, before: &[f64], state: &mut State) {
        let moved = difference(&state.theta, before);
        self.history.truncate(MEMORY - 1);
        self.history.push_front((moved, state.clone()));
        let products = self.history.iter().map(|(past, _)| dot(past, &self.history[0].0));
        self.products.truncate(MEMORY - 1);
        self.products.push_front(products.collect());
        let Some(shares) = self.shares() else { return };
        // The score is affine in θ, so it mixes in the same way.
        let mut mix = State { theta: vec![0.0; before.len()], score: vec![0.0; before.len()] };
        for (share, (_, past)) in shares.iter().zip(&self.history) {
            add_scaled(&past.theta, *share, &mut mix.theta);
            add_scaled(&past.score, *share, &mut mix.score);
        }
        model.keep_signs(state, &mut mix);
        if model.improves(state, &mix) {
            *state = mix;
        } else {
            self.extend_step(model, state);
        }
    }

    /// Where the objective curves down, the mix heads for a saddle. The way out is straight ahead.
    fn extend_step(&self, model: &Quadratic, state: &mut State) {
        let (past, here) =
            (&self.history[(MEMORY / 2).min(self.history.len() - 1)].1, state.clone());
        for doublings in 0..12 {
            let mut trial = past.towards(&here, 1.0 + 0.5 * f64::from(1 << doublings));
            model.keep_signs(&here, &mut trial);
            if !model.improves(state, &trial) {
                break;
            }
            *state = trial;
        }
    }

    fn shares(&self) -> Option<Vec<f64>> {
        let count = self.history.len();
        if count < 2 {
            return None;
        }
        let products =
            Mat::from_fn(count, count, |i, j| if i < j { 0.0 } else { self.products[j][i - j] });
        let floor = DEPENDENT_MOVE * products[(0, 0)];
        let shares =
            Cholesky::new(products, |_| floor, &Job::default()).ok()?.solve(&vec![1.0; count]);
        let total: f64 = shares.iter().sum();
        total.is_normal().then(|| shares.iter().map(|share| share / total).collect())
    }
}

impl Quadratic<'_> {
    /// Moves `state` to a stationary point of the model, and gives the number of sweeps.
    /// None if the columns in the model are too nearly dependent for single precision.
    pub fn minimize(&self, state: &mut State, tolerance: f64, job: &Job) -> Result<Option<usize>> {
        let (mut anderson, mut since_newton) = (Anderson::default(), 0);
        for sweeps in 1..MAX_SWEEPS {
            job.check()?;
            let before = state.theta.clone();
            self.sweep(state);
            let violation = self.violation(state);
            if violation <= tolerance || violation.is_nan() || state.theta == before {
                return Ok(Some(sweeps));
            }
            // A Cholesky factor is tried once the sweeps have cost about as much as one.
            since_newton += 1;
            if since_newton > 2 + state.active() / 24 {
                // The first one usually ends the search. Dependent columns are one reason why not.
                let is_single = self.hessian.precision() == Precision::Single;
                if is_single && since_newton < sweeps && self.has_dependent_columns(state, job)? {
                    return Ok(None);
                }
                self.newton_step(state, job)?;
                (anderson, since_newton) = (Anderson::default(), 0);
            } else {
                anderson.extrapolate(self, &before, state);
            }
        }
        Ok(Some(MAX_SWEEPS))
    }

    /// Newton's step for the variables that are not at zero, shortened until it helps.
    fn newton_step(&self, state: &mut State, job: &Job) -> Result<()> {
        let blocks = self.free_blocks(&state.theta);
        let active = coordinates(&blocks);
        let (hessian, score) = self.newton_system(state, &blocks, &active);
        let step = self.factor(hessian, job)?.solve(&score);
        let mut full = state.clone();
        active
            .iter()
            .zip(step)
            .for_each(|(&j, step)| self.set(&mut full, j, state.theta[j] + step));

        let crossings = blocks.iter().filter(|b| self.has_turned(b, state, &full)).map(|block| {
            let (from, to) = (&state.theta[block.range.clone()], &full.theta[block.range.clone()]);
            dot(from, from) / (dot(from, from) - dot(from, to))
        });
        // Just past the first crossing of zero, so that the variable there is dropped.
        let first = crossings.fold(0.5, f64::min) * (1.0 + 1e-12);
        for share in [1.0, 0.5, first, first / 4.0, first / 16.0, first / 256.0] {
            let mut trial = state.towards(&full, share);
            self.keep_signs(state, &mut trial);
            if self.improves(state, &trial) {
                *state = trial;
                break;
            }
        }
        Ok(())
    }

    fn has_dependent_columns(&self, state: &State, job: &Job) -> Result<bool> {
        let active = coordinates(&self.free_blocks(&state.theta));
        Ok(!self.factor(self.newton_system(state, &[], &active).0, job)?.skipped.is_empty())
    }

    /// Skips the pivots that are lost in the Hessian's rounding error.
    fn factor(&self, matrix: Mat<f64>, job: &Job) -> Result<Cholesky> {
        let share = match self.hessian.precision() {
            Precision::Double => VANISHED,
            Precision::Single => LEAST_SINGLE_PIVOT,
        };
        let floor = share * self.hessian.scale();
        Cholesky::new(matrix, |_| floor, job)
    }

    /// How far the model's loss would fall, were the variables in it free of the penalty.
    pub fn unpenalized_gain(&self, state: &State, job: &Job) -> Result<f64> {
        let blocks = self.free_blocks(&state.theta);
        let active = coordinates(&blocks);
        let (hessian, score) = self.newton_system(state, &[], &active);
        let floor = ALIASED * self.hessian.scale();
        Ok(0.5 * dot(&Cholesky::new(hessian, |_| floor, job)?.solve(&score), &score))
    }

    /// The Hessian and the score on the `active` coordinates, with the penalties of these `blocks`.
    fn newton_system(
        &self,
        state: &State,
        blocks: &[&Block],
        active: &[usize],
    ) -> (Mat<f64>, Vec<f64>) {
        let size = active.len();
        let mut hessian = Mat::zeros(size, size);
        for (j, &column) in active.iter().enumerate() {
            let cells = hessian.col_as_slice_mut(j)[j..].iter_mut().zip(&active[j..]);
            cells.for_each(|(cell, &row)| *cell = self.hessian.at(row, column));
        }
        let mut score: Vec<_> = active.iter().map(|&j| state.score[j]).collect();
        for block in blocks.iter().filter(|block| block.weight > 0.0) {
            let start = active.partition_point(|&j| j < block.range.start);
            let (theta, lambda) = (&state.theta[block.range.clone()], self.lambda * block.weight);
            let t = norm(theta);
            let (slope, curvature) =
                (self.penalty.slope(t, lambda), self.penalty.curvature(t, lambda));
            for (i, a) in theta.iter().enumerate() {
                score[start + i] -= slope * (a / t);
                for (j, b) in theta[..=i].iter().enumerate() {
                    let radial = (a / t) * (b / t);
                    hessian[(start + i, start + j)] +=
                        curvature * radial + slope / t * (f64::from(i == j) - radial);
                }
            }
        }
        (hessian, score)
    }

    /// Holds at zero each variable that would leave it, or pass through it, on the way to `to`.
    pub fn keep_signs(&self, from: &State, to: &mut State) {
        for block in &self.blocks {
            if self.has_turned(block, from, to) {
                block.range.clone().for_each(|coordinate| self.set(to, coordinate, 0.0));
            }
        }
    }

    fn has_turned(&self, block: &Block, from: &State, to: &State) -> bool {
        let along = || block.range.clone().map(|j| from.theta[j] * to.theta[j]).sum::<f64>();
        self.lambda * block.weight > 0.0 && along() <= 0.0
    }
}
