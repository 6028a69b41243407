//! X'·diag(w)·X for the variables of a calibration, factored without the cube of its widest margin.
//!
//! The levels of one margin exclude each other, so their block is diagonal. Eliminating it leaves
//! a matrix as wide as the other margins, and for post-stratification leaves nothing.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, Par};
use rayon::prelude::*;

use crate::linalg::{ALIASED, Cholesky};
use crate::matrix::{Coordinates, ModelMatrix};
use crate::{Job, Result};

/// Columns of a product between two checks for a request to stop.
const PANEL: usize = 64;

/// The matrix `whole`, and the same as the `levels` that begin at `offset` and the `rest`.
pub struct Regressors<'a> {
    pub whole: ModelMatrix<'a>,
    pub levels: ModelMatrix<'a>,
    pub rest: ModelMatrix<'a>,
    pub offset: usize,
}

impl Regressors<'_> {
    pub fn is_level(&self, column: usize) -> bool {
        (self.offset..self.offset + self.levels.size()).contains(&column)
    }
}

pub struct Information {
    offset: usize,
    /// D⁻¹, for the levels' diagonal block. It is zero for a level that is left out or empty.
    inverse: Vec<f64>,
    /// The other columns that are used, in the order of `solved` and `factor`.
    others: Vec<usize>,
    /// D⁻¹C, for the cross-products C of the levels and the others.
    solved: Mat<f64>,
    factor: Cholesky,
}

impl Information {
    /// For these `columns` alone, with `ridge` added to the diagonal. Of columns that determine each
    /// other, the last in this order is passed over.
    pub fn new(
        x: &Regressors,
        weights: &[f64],
        columns: &[usize],
        ridge: &[f64],
        job: &Job,
    ) -> Result<Self> {
        let (offset, count) = (x.offset, x.levels.size());
        let (levels, others): (Vec<_>, Vec<_>) = columns.iter().partition(|&&j| x.is_level(j));
        let (sums, mut inverse) = (x.levels.transposed(weights, job)?, vec![0.0; count]);
        for j in levels {
            let diagonal: f64 = sums[j - offset] + ridge[j];
            inverse[j - offset] = if diagonal > 0.0 { diagonal.recip() } else { 0.0 };
        }

        let width = others.len();
        let in_rest: Vec<_> =
            others.iter().map(|&j| if j < offset { j } else { j - count }).collect();
        let mut products = {
            let all = x.rest.gram(weights, job)?;
            Mat::from_fn(width, width, |i, j| all[(in_rest[i], in_rest[j])])
        };
        (0..width).for_each(|j| products[(j, j)] += ridge[others[j]]);
        let floors: Vec<_> = (0..width).map(|j| ALIASED * products[(j, j)].abs()).collect();
        let cross = {
            let all = x.levels.cross(&x.rest, weights, job)?;
            Mat::from_fn(count, width, |i, j| all[(i, in_rest[j])])
        };
        let solved = Mat::from_fn(count, width, |i, j| inverse[i] * cross[(i, j)]);
        // The factor reads only the lower triangle.
        let (mut panels, mut rest) = (Vec::new(), products.as_mut());
        while rest.ncols() > 0 {
            let size = PANEL.min(rest.ncols());
            let (panel, later) = rest.split_at_col_mut(size);
            panels.push(panel);
            rest = later;
        }
        panels.into_par_iter().enumerate().try_for_each(|(number, panel)| {
            let (start, size) = (number * PANEL, panel.ncols());
            let (left, right) = (cross.get(.., start..).transpose(), solved.subcols(start, size));
            job.check()?;
            matmul(panel.get_mut(start.., ..), Accum::Add, left, right, -1.0, Par::Seq);
            Ok(())
        })?;
        let factor = Cholesky::new(products, |j| floors[j], job)?;
        Ok(Self { offset, inverse, others, solved, factor })
    }

    /// The columns that were neither left out nor passed over, the levels first.
    pub fn independent(&self) -> Vec<usize> {
        let levels = (0..self.inverse.len()).filter(|&level| self.inverse[level] > 0.0);
        let others = self.others.iter().enumerate();
        let kept = others.filter(|(at, _)| self.factor.skipped.binary_search(at).is_err());
        levels.map(|level| self.offset + level).chain(kept.map(|(_, &j)| j)).collect()
    }

    /// The solution for each column of `right`, which is zero outside [`Self::independent`].
    pub fn solve(&self, right: &Mat<f64>, job: &Job) -> Result<Mat<f64>> {
        let (count, sides) = (self.inverse.len(), right.ncols());
        let of_levels = right.subrows(self.offset, count);
        let mut reduced = Mat::from_fn(self.others.len(), sides, |i, j| right[(self.others[i], j)]);
        matmul(&mut reduced, Accum::Add, self.solved.transpose(), of_levels, -1.0, Par::Seq);
        let slopes = self.factor.solve_all(reduced, job)?;

        let mut solution = Mat::zeros(right.nrows(), sides);
        for side in 0..sides {
            for (level, inverse) in self.inverse.iter().enumerate() {
                solution[(self.offset + level, side)] = inverse * of_levels[(level, side)];
            }
            for (at, &column) in self.others.iter().enumerate() {
                solution[(column, side)] = slopes[(at, side)];
            }
        }
        let effects = solution.subrows_mut(self.offset, count);
        matmul(effects, Accum::Add, &self.solved, &slopes, -1.0, Par::Seq);
        Ok(solution)
    }
}

/// The columns from the smallest to the largest, so that rounding is left to a large total.
pub fn by_size(sizes: &[f64]) -> Vec<usize> {
    let mut order: Vec<_> = (0..sizes.len()).collect();
    order.sort_by(|&a, &b| sizes[a].total_cmp(&sizes[b]));
    order
}
