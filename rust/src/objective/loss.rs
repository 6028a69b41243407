//! What Newton's method asks of a loss.

use faer::Mat;

use crate::{Job, Result};

/// The loss at one point, with what it leaves for each row.
#[derive(Debug, Clone, Default)]
pub struct Evaluation {
    pub loss: f64,
    /// Minus the gradient, by coordinate.
    pub score: Vec<f64>,
    /// Minus the derivative in each row's predictor, such as w·(y − μ): a column for each, end to end.
    pub residual: Vec<f64>,
    /// Whatever gives the second derivatives again. For an exponential family it is w·Var(μ).
    pub curvature: Vec<f64>,
}

/// A convex function of θ through linear predictors, whose curvature in a row changes by no more
/// than a factor eᵈ while that row's predictor moves by d.
pub trait Objective {
    /// A step that moves no linear predictor further than this may be the last.
    const TOLERANCE: f64;

    fn evaluate(&self, theta: &[f64], at: &mut Evaluation, job: &Job) -> Result<()>;

    fn hessian(&self, at: &Evaluation, job: &Job) -> Result<Mat<f64>>;

    /// Per coordinate, the curvature beside which its pivot is judged to have vanished.
    fn scales(&self, hessian: &Mat<f64>) -> Vec<f64>;

    /// A bound on how far `step` moves any row's linear predictor.
    fn movement(&self, step: &[f64], job: &Job) -> Result<f64>;

    /// Whether one Hessian is exact everywhere.
    fn is_quadratic(&self) -> bool;
}
