//! The fit at one λ, from the fit at the one before.

use super::hessian::Hessian;
use super::penalty::Penalty;
use super::quadratic::{Block, Quadratic, State};
use super::screen::Screen;
use crate::linalg::kernels::{difference, norm};
use crate::matrix::{Basis, Precision};
use crate::objective::{Evaluation, Likelihood, Model, Objective};
use crate::{Job, Result};

/// The most coordinates in the working set, whose Hessian then takes half a gigabyte.
pub const MAX_WORKING: usize = 8192;
/// Warm starts need a handful, so a fit that takes this many is going nowhere.
const MAX_STEPS: usize = 1000;
/// The Hessian is multiplied by this after a step that did not lower the objective, so that the
/// next is a third as long.
const CURVATURE_FACTOR: f64 = 3.0;
/// A change in the linear predictor, from one variable, that only a fresh Hessian may propose:
/// over it a row's curvature can change 150-fold.
const MAX_STALE_STEP: f64 = 5.0;
/// Up to this size, a Hessian and its sweeps cost little in any precision.
const MAX_SMALL: usize = 63;
/// An exact Hessian spares a quadratic loss its passes, but beyond this size it leaves the
/// second-level cache.
const MAX_EXACT: usize = 320;
/// The fewest variables that may join the working set at once: each round costs a pass over the rows.
const MIN_ADMITTED: usize = 32;
/// A variable at zero whose gradient is below this share of its threshold may leave the set.
/// The default grid lowers λ by 5% to 9% a step, so it will not be wanted back at the next.
const EVICTION_SHARE: f64 = 0.85;

/// A rise of this share of the objective is the rounding error of its sum.
const OBJECTIVE_ROUNDING: f64 = 1e-13;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Complete,
    Saturated,
    /// The last fit has more coefficients than were wanted.
    Capped,
    /// The next fit has no finite coefficients.
    Separated,
    /// The next fit did not converge.
    NotConverged,
    /// The next fit needs more coefficients than the working set can hold.
    TooLarge,
}

pub struct Solver<'a> {
    pub model: &'a Model<'a>,
    pub basis: &'a Basis<'a>,
    pub job: &'a Job,
    pub quadratic: Quadratic<'a>,
    pub screen: Screen,
    /// The loss on the working set.
    pub working: Likelihood<'a>,
    /// The current point, with the true score.
    pub state: State,
    /// An earlier solution on the same working set, and its λ.
    earlier: (State, f64),
    /// Its loss and its rows. A quadratic loss needs no pass to move, so its rows may be behind.
    pub at: Evaluation,
    rows_are_stale: bool,
    spare: Evaluation,
    /// The rows' curvatures that the Hessian was made from, and what it has been multiplied by.
    curvature: Vec<f64>,
    inflation: f64,
    is_fresh: bool,
    /// Whether single precision has proved too coarse for these columns.
    needs_double: bool,
    /// The work that a stale Hessian has cost, in passes over the working set.
    stale_hessian_cost: f64,
    /// The size of the working set at which the screen is no longer worth its cost.
    pub all_join_at: usize,
    pub tolerance: f64,
    /// A loss below this is a perfect fit.
    pub floor: f64,
}

impl<'a> Solver<'a> {
    /// Starts at `theta` for the unpenalized groups `kept`, with the `candidates` at zero.
    pub fn new(
        (model, basis): (&'a Model<'a>, &'a Basis<'a>),
        penalty: &'a dyn Penalty,
        (kept, theta): (&[usize], Vec<f64>),
        candidates: &[usize],
        job: &'a Job,
    ) -> Result<Self> {
        let (working, mut at) = (Likelihood::new(model, basis.span(kept)), Evaluation::default());
        working.evaluate(&theta, &mut at, job)?;
        let mut quadratic = Quadratic {
            penalty,
            lambda: 0.0,
            blocks: vec![],
            hessian: Hessian::empty(Precision::Double),
        };
        kept.iter()
            .for_each(|&group| quadratic.add_block(group, model.coordinates(basis, group), 0.0));
        quadratic.set_last_rows(&working.hessian(&at, job)?, 1.0);
        let mut screen = Screen::default();
        screen.add((model, basis), candidates);
        let state = State { theta, score: at.score.clone() };
        Ok(Self {
            earlier: (state.clone(), 0.0),
            state,
            screen,
            curvature: at.curvature.clone(),
            model,
            basis,
            job,
            quadratic,
            working,
            inflation: 1.0,
            at,
            rows_are_stale: false,
            spare: Evaluation::default(),
            is_fresh: true,
            needs_double: false,
            stale_hessian_cost: 0.0,
            all_join_at: usize::MAX,
            tolerance: 0.0,
            floor: f64::NEG_INFINITY,
        })
    }

    /// Moves to a stationary point for `lambda`, or gives the reason why the path must end.
    pub fn solve(&mut self, lambda: f64) -> Result<Option<Ending>> {
        let mut last = Some(std::mem::replace(&mut self.quadratic.lambda, lambda));
        // A variable stays at zero while its gradient is within this, times its weight.
        let level = self.quadratic.penalty.slope(0.0, lambda);
        self.evict(level);
        // Those that were close at the last λ join at once, which usually saves a round.
        let mut joining = self.joining(level);
        for _ in 0..MAX_STEPS {
            if !self.admit(&joining)? {
                return Ok(Some(Ending::TooLarge));
            }
            let guess = last.take().and_then(|last| self.extrapolate(last));
            if let Some(ending) = self.solve_working_set(guess)? {
                return Ok(Some(ending));
            }
            if level.is_infinite() {
                joining.clear();
                if !self.jump()? {
                    return Ok(None);
                }
                continue;
            }
            self.update_screen(level)?;
            let excess =
                self.screen.candidates.iter().map(|c| c.gradient_norm() - level * c.weight);
            if excess.fold(0.0, f64::max) <= self.tolerance {
                return Ok(None);
            }
            joining = self.joining(level);
        }
        Ok(Some(Ending::NotConverged))
    }

    /// Where the path would be if it went straight on from the solution for `last`. The scores go on
    /// as the true ones did, which makes up for a stale Hessian that takes no BFGS update.
    fn extrapolate(&mut self, last: f64) -> Option<State> {
        let (earlier, before) = std::mem::replace(&mut self.earlier, (self.state.clone(), last));
        let model = &self.quadratic;
        if before <= last || !model.penalty.is_convex() || self.takes_bfgs() {
            return None;
        }
        let share = ((last - model.lambda) / (before - last)).min(1.0);
        let mut guess = earlier.towards(&self.state, 1.0 + share);
        model.keep_signs(&self.state, &mut guess);
        model.improves(&self.state, &guess).then_some(guess)
    }

    /// Sends variables that rest well inside zero back to the screen, once they are many.
    fn evict(&mut self, level: f64) {
        let State { theta, score } = &self.state;
        let is_idle = |Block { range, weight, .. }: &Block| {
            norm(&theta[range.clone()]) + norm(&self.earlier.0.theta[range.clone()]) == 0.0
                && norm(&score[range.clone()]) < EVICTION_SHARE * level * weight
        };
        let (idle, busy): (Vec<_>, Vec<_>) =
            self.quadratic.blocks.iter().cloned().partition(is_idle);
        if self.screen.candidates.is_empty() || idle.len() < MIN_ADMITTED.max(busy.len() / 8) {
            return;
        }
        let kept: Vec<_> = busy.iter().flat_map(|block| block.range.clone()).collect();
        (self.state, self.earlier.0) = (self.state.of(&kept), self.earlier.0.of(&kept));
        self.quadratic.shrink(&busy, &kept);
        self.screen.add(
            (self.model, self.basis),
            &idle.iter().map(|block| block.group).collect::<Vec<_>>(),
        );
        self.working = self.likelihood(&self.quadratic.groups());
    }

    fn likelihood(&self, groups: &[usize]) -> Likelihood<'a> {
        let mut span = self.basis.span(groups);
        span.matrix.precision = self.quadratic.hessian.precision();
        Likelihood::new(self.model, span)
    }

    /// They come strongest first, so that the order of the inputs cannot pick a local minimum.
    fn joining(&mut self, level: f64) -> Vec<usize> {
        if self.working.size >= self.all_join_at {
            return self.screen.take_above(-1.0, usize::MAX);
        }
        self.screen.take_above(level, MIN_ADMITTED.max(self.quadratic.blocks.len() / 2))
    }

    pub fn update_screen(&mut self, level: f64) -> Result<()> {
        if self.screen.candidates.is_empty() {
            return Ok(());
        }
        self.update_rows()?;
        self.screen.update((self.model, self.basis), &self.at.residual, level, self.job)
    }

    fn update_rows(&mut self) -> Result<()> {
        if std::mem::take(&mut self.rows_are_stale) {
            self.model.evaluate::<false>(
                &self.working.span,
                &self.state.theta,
                &mut self.at,
                self.job,
            )?;
        }
        Ok(())
    }

    /// Adds these groups to the working set, at zero. False if there is no room.
    pub fn admit(&mut self, groups: &[usize]) -> Result<bool> {
        let joining = self.likelihood(groups);
        if groups.is_empty() || self.working.size + joining.size > MAX_WORKING {
            return Ok(groups.is_empty());
        }
        self.update_rows()?;
        for &group in groups {
            let size = self.model.coordinates(self.basis, group);
            self.quadratic.add_block(group, size, (size as f64).sqrt());
        }
        self.working = self.likelihood(&self.quadratic.groups());
        self.state.theta.resize(self.working.size, 0.0);
        self.state.score.extend(joining.transposed(&self.at.residual, self.job)?);
        if 2 * joining.size > self.working.size {
            self.refresh()?;
        } else {
            let rows = joining.cross(&self.working, &self.curvature, self.job)?;
            self.quadratic.set_last_rows(&rows, self.inflation);
        }
        let earlier = &mut self.earlier.0;
        let moved = difference(&self.state.theta, &earlier.theta);
        let joined = self.state.score.iter().enumerate().skip(moved.len());
        earlier
            .score
            .extend(joined.map(|(j, score)| score + self.quadratic.hessian.dot(&moved, j)));
        earlier.theta.resize(self.working.size, 0.0);
        Ok(true)
    }

    fn refresh(&mut self) -> Result<()> {
        self.update_rows()?;
        let precision = self.precision();
        if precision != self.quadratic.hessian.precision() {
            self.quadratic.hessian = Hessian::empty(precision);
            self.working.span.matrix.precision = precision;
        }
        self.curvature.clone_from(&self.at.curvature);
        self.quadratic.set_last_rows(&self.working.hessian(&self.at, self.job)?, 1.0);
        (self.is_fresh, self.stale_hessian_cost, self.inflation) = (true, 0.0, 1.0);
        Ok(())
    }

    /// A Hessian that may yet grow must stay a cross-product, or it could turn indefinite. A large
    /// one is too costly to update.
    fn takes_bfgs(&self) -> bool {
        self.screen.candidates.is_empty() && self.working.size <= MAX_SMALL
    }

    /// Whether sweeps cost little beside a pass.
    fn sweeps_are_cheap(&self) -> bool {
        self.working.size <= MAX_SMALL || 16 * self.working.size < self.model.weights.len()
    }

    /// That of the next Hessian. It only proposes steps, so it has no bearing on the solutions'.
    fn precision(&self) -> Precision {
        let is_large = match self.model.data.family.is_quadratic() {
            true => self.working.size > MAX_EXACT && !self.sweeps_are_cheap(),
            false => self.working.size > MAX_SMALL,
        };
        if is_large && !self.needs_double { Precision::Single } else { Precision::Double }
    }

    /// Whether the model is the loss itself. On nearly dependent columns its scores would drift.
    fn is_exact(&self) -> bool {
        self.model.data.family.is_quadratic()
            && !self.needs_double
            && self.quadratic.hessian.precision() == Precision::Double
    }

    /// Makes the working set stationary.
    fn solve_working_set(&mut self, mut guess: Option<State>) -> Result<Option<Ending>> {
        let (size, height) = (self.working.size as f64, self.model.weights.len() as f64);
        // Where sweeps are cheap, the model is solved well past the tolerance.
        let (exact, cheap) = (self.model.data.family.is_quadratic(), self.sweeps_are_cheap());
        if self.is_exact() && self.precision() == Precision::Single {
            self.refresh()?;
        }
        let mut refused = false;
        for step in 0..MAX_STEPS {
            let violation = self.quadratic.violation(&self.state);
            if self.at.loss < self.floor {
                return Ok(Some(Ending::Separated));
            } else if violation <= self.tolerance {
                return Ok(None);
            }
            // The Hessian is renewed once the extra steps on the old one have cost as much.
            let worth_renewing = self.stale_hessian_cost > self.working.passes_per_hessian();
            if !self.is_fresh && (refused || worth_renewing) {
                self.refresh()?;
            } else if refused {
                self.quadratic.scale(CURVATURE_FACTOR);
                self.inflation *= CURVATURE_FACTOR;
                self.stale_hessian_cost = f64::INFINITY;
            }
            // An inexact model is solved only as far as it is likely to be right.
            let tolerance = match (exact, cheap) {
                (true, true) => 1e-3 * self.tolerance,
                (true, false) => 0.98 * self.tolerance,
                (false, true) => (0.1 * self.tolerance).max(1e-3 * violation),
                (false, false) => (0.5 * self.tolerance).max(0.05 * violation),
            };
            let mut trial = guess.take().unwrap_or_else(|| self.state.clone());
            let Some(sweeps) = self.quadratic.minimize(&mut trial, tolerance, self.job)? else {
                (self.needs_double, refused) = (true, false);
                self.refresh()?;
                continue;
            };
            if trial.theta == self.state.theta {
                break;
            }
            refused = self.step_too_large(&trial) || !self.move_to(trial)?;
            // The first step is needed with any Hessian.
            if step > 0 {
                self.stale_hessian_cost += 1.0 + sweeps as f64 * size / height;
            }
        }
        Ok(Some(Ending::NotConverged))
    }

    /// What a refit would take off the loss, where the Hessian tells that for less than a pass costs.
    pub fn refit_gain(&self) -> Result<Option<f64>> {
        let is_cheap = self.state.active().pow(2) <= self.model.weights.len();
        let gain = || self.quadratic.unpenalized_gain(&self.state, self.job);
        (self.is_exact() && is_cheap).then(gain).transpose()
    }

    /// The loss cannot object to a long step in a separated direction, where a stale Hessian is all error.
    fn step_too_large(&self, trial: &State) -> bool {
        if self.is_fresh {
            return false;
        }
        let movements = self.working.movements(&difference(&trial.theta, &self.state.theta));
        movements.iter().any(|&movement| movement > MAX_STALE_STEP)
    }

    /// Moves to `trial`, whose score is the model's, if that does not raise the objective.
    pub fn move_to(&mut self, mut trial: State) -> Result<bool> {
        if self.is_exact() {
            self.at.loss += self.state.loss_change(&trial);
            (self.state, self.rows_are_stale) = (trial, true);
            return Ok(true);
        }
        self.working.evaluate(&trial.theta, &mut self.spare, self.job)?;
        let cost = self.quadratic.cost(&self.state.theta);
        let slack = OBJECTIVE_ROUNDING
            * (self.at.loss.abs() + cost + self.quadratic.hessian.scale().min(1.0));
        let after = self.spare.loss + self.quadratic.cost(&trial.theta);
        let lower = after <= self.at.loss + cost + slack;
        if lower {
            std::mem::swap(&mut self.at, &mut self.spare);
            let is_constant = self.model.data.family.is_quadratic();
            if !is_constant && self.takes_bfgs() {
                self.quadratic.bfgs_update(&self.state, &trial, &self.at.score);
            }
            trial.score.clone_from(&self.at.score);
            (self.state, self.is_fresh) = (trial, is_constant);
        }
        Ok(lower)
    }
}
