//! Products with a matrix whose columns are linear combinations of slots.

use faer::Mat;

use super::slots::Matrix;
use crate::{Job, Result};

/// The matrix X = S·C, where S holds the slots.
pub trait Coordinates: Sync {
    /// S.
    fn slots(&self) -> &Matrix<'_>;

    /// The number of columns of X.
    fn size(&self) -> usize;

    /// Whether C is the identity.
    fn is_slots(&self) -> bool {
        self.slots().width == self.size()
    }

    /// C·θ: each slot's effect.
    fn to_slots(&self, theta: &[f64]) -> Vec<f64>;

    /// C'·sums: sums by slot as sums by coordinate.
    fn to_coordinates(&self, sums: &[f64]) -> Vec<f64>;

    /// X·θ.
    fn times(&self, theta: &[f64], job: &Job) -> Result<Vec<f64>> {
        self.slots().times(&self.to_slots(theta), job)
    }

    /// X'v.
    fn transposed(&self, values: &[f64], job: &Job) -> Result<Vec<f64>> {
        Ok(self.to_coordinates(&self.slots().transposed(values, job)?))
    }

    /// X'·diag(w)·X.
    fn gram(&self, weights: &[f64], job: &Job) -> Result<Mat<f64>> {
        reduce(self, self, self.slots().gram(weights, job)?, job)
    }

    /// X'·diag(w)·Z.
    fn cross(&self, right: &Self, weights: &[f64], job: &Job) -> Result<Mat<f64>> {
        reduce(self, right, self.slots().cross(right.slots(), weights, job)?, job)
    }
}

/// Cross-products by slot as cross-products by coordinate.
fn reduce<C: Coordinates + ?Sized>(
    left: &C,
    right: &C,
    sums: Mat<f64>,
    job: &Job,
) -> Result<Mat<f64>> {
    if left.is_slots() && right.is_slots() {
        return Ok(sums);
    }
    let reduce_and_transpose = |side: &C, sums: Mat<f64>| {
        let reduced = |j| job.check().map(|()| side.to_coordinates(sums.col_as_slice(j)));
        let columns: Vec<_> = (0..sums.ncols()).map(reduced).collect::<Result<_>>()?;
        Ok(Mat::from_fn(sums.ncols(), side.size(), |j, i| columns[j][i]))
    };
    reduce_and_transpose(right, reduce_and_transpose(left, sums)?)
}
