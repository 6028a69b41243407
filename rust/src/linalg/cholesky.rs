//! A Cholesky factor that passes over columns which depend on earlier ones.

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{Accum, Mat, MatMut, Par};

use super::kernels::add_scaled;
use crate::{Job, Result};

/// A column with less than this share of its squares to itself is aliased: the cross-products of
/// millions of rows are good to about 1e-13, and the margin keeps rounding from passing as a pivot.
pub const ALIASED: f64 = 1e-11;
/// A pivot that was above [`ALIASED`] has vanished once it is down to rounding error.
pub const VANISHED: f64 = 0.01 * ALIASED;
const PANEL: usize = 48;

#[derive(Debug, Clone)]
pub struct Cholesky {
    /// A skipped column's row and column are those of the identity.
    lower: Mat<f64>,
    /// The columns whose pivot did not exceed the floor. Solutions are zero there.
    pub skipped: Vec<usize>,
}

impl Cholesky {
    /// Reads the lower triangle of `matrix`. `floor` gives each column's least pivot.
    pub fn new(mut matrix: Mat<f64>, floor: impl Fn(usize) -> f64, job: &Job) -> Result<Self> {
        let (size, mut skipped) = (matrix.nrows(), Vec::new());
        for start in (0..size).step_by(PANEL) {
            job.check()?;
            let width = PANEL.min(size - start);
            let (_, _, done, rest) = matrix.split_at_mut(start, start);
            let (done, mut panel) = (done.as_ref(), rest.subcols_mut(0, width));
            let top = done.subrows(0, width).transpose();
            matmul(panel.as_mut(), Accum::Add, done, top, -1.0, Par::Seq);
            let mut column = Vec::new();
            for j in start..start + width {
                column.clear();
                column.extend(&matrix.col_as_slice(j)[j..]);
                for earlier in (start..j).map(|k| &matrix.col_as_slice(k)[j..]) {
                    add_scaled(earlier, -earlier[0], &mut column);
                }
                let scale = if column[0] > floor(j) { column[0].sqrt().recip() } else { 0.0 };
                skipped.extend((scale == 0.0).then_some(j));
                let cells = matrix.col_as_slice_mut(j)[j..].iter_mut().zip(&column);
                cells.for_each(|(cell, value)| *cell = value * scale);
            }
        }
        for &j in &skipped {
            matrix.row_mut(j).fill(0.0);
            matrix[(j, j)] = 1.0;
        }
        Ok(Self { lower: matrix, skipped })
    }

    /// Of cross-products, passing over each column that is [`ALIASED`] with those before it.
    pub fn of_products(products: Mat<f64>, job: &Job) -> Result<Self> {
        let squares = products.diagonal().column_vector().to_owned();
        Self::new(products, |j| ALIASED * squares[j].abs(), job)
    }

    pub fn solve(&self, values: &[f64]) -> Vec<f64> {
        let mut solution = values.to_vec();
        self.solve_in_place(MatMut::from_column_major_slice_mut(&mut solution, values.len(), 1));
        solution
    }

    pub fn solve_all(&self, mut columns: Mat<f64>, job: &Job) -> Result<Mat<f64>> {
        let count = columns.ncols();
        for start in (0..count).step_by(PANEL) {
            job.check()?;
            self.solve_in_place(columns.subcols_mut(start, PANEL.min(count - start)));
        }
        Ok(columns)
    }

    /// L⁻ᵀ, which is upper triangular, and makes the columns that were not skipped orthonormal.
    pub fn inverse_root(&self) -> Mat<f64> {
        let mut inverse = Mat::identity(self.lower.nrows(), self.lower.nrows());
        solve_upper_triangular_in_place(self.lower.transpose(), inverse.as_mut(), Par::Seq);
        inverse
    }

    fn solve_in_place(&self, mut values: MatMut<f64>) {
        self.skipped.iter().for_each(|&j| values.as_mut().row_mut(j).fill(0.0));
        solve_lower_triangular_in_place(self.lower.as_ref(), values.as_mut(), Par::Seq);
        solve_upper_triangular_in_place(self.lower.transpose(), values, Par::Seq);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn solves_around_a_repeated_column() {
        let cell = |i: usize, j: usize| ((i * i * 31 + i * j * j * 7 + j) % 101) as f64 - 50.0;
        let x = Mat::from_fn(300, 60, |i, j| {
            cell(i, if j == 55 { 2 } else { j % 50 })
                + f64::from(i == j && j != 55 && j != 2) * 40.0
        });
        let gram = x.transpose() * &x;
        let factor = Cholesky::new(gram.clone(), |_| 1e-6, &Job::default()).unwrap();
        assert_eq!(factor.skipped, [55]);
        let solution = factor.solve(gram.col_as_slice(55));
        assert!(solution.iter().enumerate().all(|(j, x)| (x - f64::from(j == 2)).abs() < 1e-9));
    }
}
