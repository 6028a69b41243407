//! The loss whose minimum meets given totals: calibration, and every logistic propensity.

use faer::Mat;

use super::loss::{Evaluation, Objective};
use super::model::Model;
use crate::linalg::kernels::{add_scaled, difference, dot};
use crate::matrix::{Coordinates, ModelMatrix};
use crate::{Job, Result, column};

/// The penalty ½·(θ − centre)'·precision·(θ − centre).
pub struct Ridge<'a> {
    pub precision: Mat<f64>,
    pub centre: &'a [f64],
}

/// Σ w·b(x'θ) − totals'θ, for a family's cumulant b. Without a ridge, Σ w·b'(x'θ)·x = totals at
/// its minimum. This is a GLM's loss, with `totals` in place of Σ w·y·x.
pub struct Totals<'a> {
    /// Its outcome is zero, and its weights may have any sum.
    pub model: Model<'a>,
    pub matrix: &'a ModelMatrix<'a>,
    pub totals: &'a [f64],
    pub ridge: Option<Ridge<'a>>,
}

impl Objective for Totals<'_> {
    /// A calibrated total must show no variance, so each is met nearly to rounding error.
    const TOLERANCE: f64 = 1e-11;

    fn evaluate(&self, theta: &[f64], at: &mut Evaluation, job: &Job) -> Result<()> {
        self.model.evaluate::<true>(self.matrix, theta, at, job)?;
        at.loss -= dot(self.totals, theta);
        add_scaled(self.totals, 1.0, &mut at.score);
        if let Some(Ridge { precision, centre }) = &self.ridge {
            let shift = difference(theta, centre);
            for (j, score) in at.score.iter_mut().enumerate() {
                let slope = dot(precision.col_as_slice(j), &shift);
                at.loss += 0.5 * shift[j] * slope;
                *score -= slope;
            }
        }
        Ok(())
    }

    fn hessian(&self, at: &Evaluation, job: &Job) -> Result<Mat<f64>> {
        let mut hessian = self.matrix.gram(&at.curvature, job)?;
        if let Some(ridge) = &self.ridge {
            hessian += &ridge.precision;
        }
        Ok(hessian)
    }

    /// Each column has its own, since a level may hold any share of the weight.
    fn scales(&self, hessian: &Mat<f64>) -> Vec<f64> {
        (0..hessian.nrows()).map(|j| hessian[(j, j)].abs()).collect()
    }

    fn movement(&self, step: &[f64], job: &Job) -> Result<f64> {
        Ok(column::scan(&self.matrix.times(step, job)?).0)
    }

    fn is_quadratic(&self) -> bool {
        self.model.data.family.is_quadratic()
    }
}
