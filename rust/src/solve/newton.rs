//! Newton's method for a convex objective, and the reasons why it may find no minimum.

use faer::Mat;

use crate::linalg::kernels::{add_scaled, dot};
use crate::linalg::{ALIASED, Cholesky, VANISHED};
use crate::matrix::Span;
use crate::objective::{Evaluation, Likelihood, Model, Objective};
use crate::{Job, Result};

/// Under separation the curvature falls by about e a step, and so vanishes within 40.
const MAX_STEPS: usize = 100;
/// More halvings than a float has bits.
const MAX_HALVINGS: usize = 60;
/// The curvature changes by at most about this share while the linear predictor moves this far.
/// Within it, a step surely lowers the loss and the last Hessian still serves.
const TRUSTED_MOVEMENT: f64 = 0.1;
/// The root mean square of the last step in the linear predictor. The loss cannot resolve less,
/// since it changes with the square.
const MAX_LAST_STEP: f64 = 1e-8;
/// A rise of this share of the loss is the rounding error of its sum.
const LOSS_ROUNDING: f64 = 1e-14;

#[derive(Debug, Clone, PartialEq)]
pub enum Status {
    Converged,
    /// The loss falls for ever in this direction, and `theta` is far along it.
    Separated(Vec<f64>),
    /// The steps ran out or overflowed. Nothing is known of whether a minimum exists.
    NotConverged,
}

impl Status {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Converged => "converged",
            Self::Separated(_) => "separated",
            Self::NotConverged => "not converged",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Fit {
    pub theta: Vec<f64>,
    /// Directions that change no row's prediction. One coordinate of each stays at its start.
    pub aliased: Vec<Vec<f64>>,
    pub status: Status,
}

/// Starts from `intercept` and no slopes. The span's first group must be the intercept.
pub fn fit_glm(model: &Model, span: &Span, intercept: f64, job: &Job) -> Result<Fit> {
    let likelihood = Likelihood::new(model, span.clone());
    let mut start = vec![0.0; likelihood.size];
    start[0] = intercept;
    newton(&likelihood, start, job)
}

/// Minimizes the objective from `theta`, halving any step that does not lower it.
pub fn newton<O: Objective>(objective: &O, mut theta: Vec<f64>, job: &Job) -> Result<Fit> {
    let mut at = Evaluation::default();
    objective.evaluate(&theta, &mut at, job)?;
    let hessian = objective.hessian(&at, job)?;
    let scales = objective.scales(&hessian);
    let mut factor = Cholesky::new(hessian.clone(), |j| ALIASED * scales[j], job)?;
    let aliased = null_directions(hessian, &factor);
    let scale = scales.iter().copied().fold(0.0, f64::max);
    let (mut moved_since_hessian, mut last_movement) = (0.0, f64::INFINITY);
    let mut status = Status::NotConverged;
    for _ in 0..MAX_STEPS {
        let step = factor.solve(&at.score);
        let decrement = dot(&step, &at.score);
        if !(decrement + at.loss).is_finite() {
            break;
        }
        let movement = objective.movement(&step, job)?;
        // A small step that has stopped shrinking is rounding error.
        let is_small =
            movement < O::TOLERANCE || (last_movement..TRUSTED_MOVEMENT).contains(&movement);
        if objective.is_quadratic() || (is_small && decrement <= MAX_LAST_STEP.powi(2) * scale) {
            add_scaled(&step, 1.0, &mut theta);
            status = Status::Converged;
            break;
        }
        // Steps that stay long while the loss has nothing left to lose are heading for infinity.
        // The pivots below would show it later, or never: a rare level's drowns in rounding error.
        if decrement < VANISHED * scale && movement > TRUSTED_MOVEMENT.max(last_movement / 2.0) {
            status = Status::Separated(step);
            break;
        }
        let Some(share) = line_search(objective, &step, movement, &mut theta, &mut at, job)? else {
            break;
        };
        moved_since_hessian += share * movement;
        last_movement = movement;
        if moved_since_hessian > TRUSTED_MOVEMENT {
            let mut hessian = objective.hessian(&at, job)?;
            factor.skipped.iter().for_each(|&column| hessian[(column, column)] = 0.0);
            factor = Cholesky::new(hessian, |j| VANISHED * scales[j], job)?;
            moved_since_hessian = 0.0;
            // Curvature that was there at the start vanishes only as fitted values reach a bound.
            if factor.skipped.len() > aliased.len() {
                status = Status::Separated(step);
                break;
            }
        }
    }
    Ok(Fit { theta, aliased, status })
}

/// Takes the step, halved until it lowers the loss, and gives the share that was taken.
fn line_search(
    objective: &impl Objective,
    step: &[f64],
    movement: f64,
    theta: &mut Vec<f64>,
    at: &mut Evaluation,
    job: &Job,
) -> Result<Option<f64>> {
    let highest = at.loss + LOSS_ROUNDING * at.loss.abs();
    for share in (0..MAX_HALVINGS).map(|halvings| 0.5_f64.powi(halvings as i32)) {
        let mut trial = theta.clone();
        add_scaled(step, share, &mut trial);
        objective.evaluate(&trial, at, job)?;
        if at.loss <= highest || (share * movement <= TRUSTED_MOVEMENT && at.loss.is_finite()) {
            *theta = trial;
            return Ok(Some(share));
        }
    }
    Ok(None)
}

/// Each skipped column, less the combination of earlier columns that equals it.
fn null_directions(hessian: Mat<f64>, factor: &Cholesky) -> Vec<Vec<f64>> {
    let direction = |&column: &usize| {
        let mut direction = factor.solve(hessian.col_as_slice(column));
        direction[column] = -1.0;
        direction
    };
    factor.skipped.iter().map(direction).collect()
}
