//! The unpenalized fit by Newton's method, and the reasons why one may not exist.

use faer::Mat;

use super::basis::Span;
use super::cholesky::Cholesky;
use super::model::{Evaluation, Model};
use super::simd::{add_scaled, dot};
use crate::{Job, Result};

/// A standardized column with less than this share of its variance to itself is aliased.
pub(super) const ALIASED: f64 = 1e-11;
const MAX_STEPS: usize = 100;
const MAX_HALVINGS: usize = 60;
/// The curvature changes by at most about this share while the linear predictor moves this far.
/// Within it, a step surely lowers the loss and the last Hessian still serves.
const NEARBY: f64 = 0.1;
/// The root mean square of a step in the linear predictor that ends the fit, once it is taken.
const CONVERGED: f64 = 1e-8;

#[derive(Debug, Clone)]
pub struct Fit {
    pub theta: Vec<f64>,
    /// At the start of the last step.
    pub loss: f64,
    /// Directions that change no row's prediction. One coordinate of each stays at its start.
    pub aliased: Vec<Vec<f64>>,
    /// A direction in which the loss falls for ever. `theta` is then far along it.
    pub separated: Option<Vec<f64>>,
}

/// Starts from `intercept` and no slopes. The span's first group must be the intercept.
pub fn fit(model: &Model, span: &Span, intercept: f64, job: &Job) -> Result<Fit> {
    let (mut theta, mut at) = (vec![0.0; span.size], Evaluation::default());
    theta[0] = intercept;
    model.evaluate::<true>(span, &theta, &mut at, job)?;
    let hessian = span.gram(&at.curvature, job)?;
    let scale = hessian[(0, 0)];
    let mut factor = Cholesky::new(hessian.clone(), ALIASED * scale, job)?;
    let aliased = null_directions(&hessian, &factor);
    let mut fit = Fit { theta, loss: at.loss, aliased, separated: None };
    if model.data.family.is_quadratic() {
        let step = factor.solve(&at.score);
        fit.loss -= 0.5 * dot(&step, &at.score);
        add_scaled(&step, 1.0, &mut fit.theta);
        return Ok(fit);
    }
    let (mut drift, mut previous) = (0.0, f64::INFINITY);
    for _ in 0..MAX_STEPS {
        let step = factor.solve(&at.score);
        let movement: f64 = span.movements(&step).iter().sum();
        // A small step that has stopped shrinking is rounding error.
        let settled = movement < 1e-5 || (movement < NEARBY && movement > previous);
        if settled && dot(&step, &at.score) <= CONVERGED * CONVERGED * scale {
            add_scaled(&step, 1.0, &mut fit.theta);
            return Ok(Fit { separated: None, ..fit });
        }
        drift += movement * descend(model, span, &step, movement, &mut fit.theta, &mut at, job)?;
        (fit.loss, fit.separated, previous) = (at.loss, Some(step), movement);
        if drift > NEARBY {
            let mut hessian = span.gram(&at.curvature, job)?;
            factor.skipped.iter().for_each(|&column| hessian[(column, column)] = 0.0);
            // Curvature that was there at the start vanishes only as fitted values reach a bound.
            factor = Cholesky::new(hessian, 0.01 * ALIASED * scale, job)?;
            drift = 0.0;
            if factor.skipped.len() > fit.aliased.len() {
                break;
            }
        }
    }
    Ok(fit)
}

/// Takes the step, halved until it lowers the loss, and gives the share that was taken.
fn descend(
    model: &Model,
    span: &Span,
    step: &[f64],
    movement: f64,
    theta: &mut [f64],
    at: &mut Evaluation,
    job: &Job,
) -> Result<f64> {
    let (start, before, mut share) = (theta.to_vec(), at.loss, 1.0);
    for _ in 0..MAX_HALVINGS {
        theta.copy_from_slice(&start);
        add_scaled(step, share, theta);
        model.evaluate::<true>(span, theta, at, job)?;
        if at.loss <= before + 1e-14 * before.abs() || share * movement <= NEARBY {
            break;
        }
        share /= 2.0;
    }
    Ok(share)
}

/// Each skipped column, less the combination of earlier columns that equals it.
fn null_directions(hessian: &Mat<f64>, factor: &Cholesky) -> Vec<Vec<f64>> {
    let direction = |&column: &usize| {
        let mut direction = factor.solve(hessian.col_as_slice(column));
        direction[column] = -1.0;
        direction
    };
    factor.skipped.iter().map(direction).collect()
}
