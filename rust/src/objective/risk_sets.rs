//! Means over the rows at risk, which tie the rows of a Cox model to each other.
//!
//! A row's *cell* is 2k if it is last at risk at the k-th event time, and 2k + 1 if it has its
//! event then. So no pass needs the rows in order. Under Efron's rule, the j-th of d tied events
//! faces the risk R − gE, with g = j/d: that of the rows at risk, less a share of the events' own.

use faer::Mat;
use rayon::prelude::*;

use crate::linalg::gram::{Buffer, blocks};
use crate::matrix::{Direction, Matrix, Scalar};
use crate::{Job, Result};

/// One event time. Its risks are in units of the greatest hazard at risk, so that none underflows.
#[derive(Clone, Copy, Default)]
pub struct Time {
    /// The next time's unit of risk, in this one's.
    pub carry: f64,
    /// That of its events together.
    pub weight: f64,
    /// With u = 1/(R − gE), the means over its events of u and gu; and of u², gu² and g²u².
    pub inverse: [f64; 2],
    pub square: [f64; 3],
}

impl Time {
    pub const LENGTH: usize = 7;

    pub fn stored(self) -> [f64; Self::LENGTH] {
        let Self { carry, weight, inverse: [u, gu], square: [uu, guu, gguu] } = self;
        [carry, weight, u, gu, uu, guu, gguu]
    }

    fn read(&[carry, weight, u, gu, uu, guu, gguu]: &[f64; Self::LENGTH]) -> Self {
        Self { carry, weight, inverse: [u, gu], square: [uu, guu, gguu] }
    }

    /// The g at which one risk set stands for all of this time's.
    fn typical_share(&self) -> f64 {
        if self.square[1] == 0.0 { 0.0 } else { self.square[1] / self.square[0] }
    }
}

/// The risk sets at one value of the coefficients.
#[derive(Clone, Copy)]
pub struct RiskSets<'a> {
    pub cells: &'a [u32],
    /// Each row's weight times its relative hazard.
    pub risks: &'a [f64],
    /// The first is before any event.
    pub times: &'a [[f64; Time::LENGTH]],
}

/// What the risk sets take off a column's score, by cell: per unit of a row's weight, and of its risk.
pub struct Centring(Vec<[f64; 2]>);

impl RiskSets<'_> {
    fn times(&self) -> impl DoubleEndedIterator<Item = Time> + ExactSizeIterator {
        self.times.iter().map(Time::read)
    }

    /// The weight of all the events.
    pub fn events(&self) -> f64 {
        self.times().map(|time| time.weight).sum()
    }

    /// Per cell, the events that a unit of risk is expected to have had.
    pub fn cumulative_hazards(&self) -> Vec<f64> {
        let (mut by_cell, mut earlier) = (Vec::with_capacity(2 * self.times.len()), 0.0);
        for Time { carry, weight, inverse: [u, gu], .. } in self.times() {
            let survived = earlier + weight * u;
            by_cell.extend([survived, survived - weight * gu]);
            earlier = survived * carry;
        }
        by_cell
    }

    /// Per time, a column's total over `risks` in the rows at risk, and in those that have the event.
    fn totals(&self, column: &Direction, risks: &[f64]) -> Vec<[f64; 2]> {
        let (mut totals, mut buffer) = (vec![[0.0; 2]; self.times.len()], Buffer::default());
        let by_cell = totals.as_flattened_mut();
        for rows in blocks(0..risks.len()) {
            let values = &mut buffer.0[..rows.len()];
            column.fill(rows.clone(), &risks[rows.clone()], values);
            values.iter().zip(&self.cells[rows]).for_each(|(x, &cell)| by_cell[cell as usize] += x);
        }
        let mut later = 0.0;
        for ([at_risk, of_events], time) in totals.iter_mut().zip(self.times()).rev() {
            later = later * time.carry + (*at_risk + *of_events);
            *at_risk = later;
        }
        totals
    }

    /// Each column's totals as rows whose products, under [`Self::row_weights`], add up those of the
    /// risk sets' means. Every time has one, and a time with ties has a second.
    fn rows(&self, columns: &[Direction], risks: &[f64], job: &Job) -> Result<Vec<Vec<f64>>> {
        let shares: Vec<_> = self.times().map(|time| time.typical_share()).collect();
        let tied: Vec<_> = (0..shares.len()).filter(|&time| shares[time] != 0.0).collect();
        let of = |column| {
            job.check()?;
            let totals = self.totals(column, risks);
            let typical = totals.iter().zip(&shares).map(|([all, own], share)| all - share * own);
            Ok(typical.chain(tied.iter().map(|&time| totals[time][1])).collect())
        };
        columns.par_iter().map(of).collect()
    }

    /// With a `factor` for each time.
    fn row_weights(&self, factor: impl Fn(usize) -> f64) -> Vec<f64> {
        let times = || self.times().enumerate().map(|(at, time)| (factor(at) * time.weight, time));
        let typical = times().map(|(weight, time)| weight * time.square[0]);
        let tied = times().filter(|(_, time)| time.typical_share() != 0.0);
        let spread = |time: Time| time.square[2] - time.typical_share() * time.square[1];
        typical.chain(tied.map(|(weight, time)| weight * spread(time))).collect()
    }

    /// Σ w·x̄z̄' over the events: what X'·diag(μ)·Z exceeds the information by. Without `right`, z is x.
    pub fn products(
        &self,
        left: &[Direction],
        right: Option<&[Direction]>,
        job: &Job,
    ) -> Result<Mat<f64>> {
        let (left, weights) = (self.rows(left, self.risks, job)?, self.row_weights(|_| 1.0));
        let left = side_by_side(&left, weights.len());
        let Some(right) = right else { return left.gram(&weights, job) };
        left.cross(&side_by_side(&self.rows(right, self.risks, job)?, weights.len()), &weights, job)
    }

    /// What X'·diag(wμ)·X exceeds the score's variance by, were the rows independent and the model
    /// true. That variance is Σ w² ∫ (x − x̄)(x − x̄)' dΛ over each row's time at risk.
    pub fn weighted_products(
        &self,
        columns: &[Direction],
        weights: &[f64],
        job: &Job,
    ) -> Result<Mat<f64>> {
        let reweighted: Vec<_> = self.risks.iter().zip(weights).map(|(r, w)| r * w).collect();
        let (plain, heavy) =
            (self.rows(columns, self.risks, job)?, self.rows(columns, &reweighted, job)?);
        let ones = [Direction::Scalar(Scalar::ONE)];
        let (risk, heavy_risk) =
            (self.rows(&ones, self.risks, job)?, self.rows(&ones, &reweighted, job)?);
        let mean_weight =
            |at: usize| if risk[0][at] > 0.0 { heavy_risk[0][at] / risk[0][at] } else { 0.0 };
        let by_row = self.row_weights(|_| 1.0);
        let plain = side_by_side(&plain, by_row.len());
        let cross = plain.cross(&side_by_side(&heavy, by_row.len()), &by_row, job)?;
        Ok(&cross + cross.transpose() - plain.gram(&self.row_weights(mean_weight), job)?)
    }

    /// A row's score is w·∫ (x − x̄) dM, for its martingale M. This holds the part with x̄.
    pub fn centring(&self, column: &Direction) -> Centring {
        let (mut by_cell, mut earlier) = (Vec::with_capacity(2 * self.times.len()), 0.0);
        for ([all, own], time) in self.totals(column, self.risks).into_iter().zip(self.times()) {
            let Time { carry, weight, inverse: [u, gu], square: [uu, guu, gguu] } = time;
            let survived = earlier + weight * (all * uu - own * guu);
            let spared = weight * (all * guu - own * gguu);
            by_cell.extend([[0.0, -survived], [all * u - own * gu, spared - survived]]);
            earlier = survived * carry;
        }
        Centring(by_cell)
    }

    /// What a row's score is less than its column times its weighted residual.
    #[inline]
    pub fn taken_off(&self, centring: &Centring, row: usize, weight: f64) -> f64 {
        let [per_weight, per_risk] = centring.0[self.cells[row] as usize];
        weight * per_weight + self.risks[row] * per_risk
    }
}

fn side_by_side(columns: &[Vec<f64>], height: usize) -> Matrix<'_> {
    Matrix::of_numbers(height, columns.iter().map(Vec::as_slice))
}
