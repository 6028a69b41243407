//! Binder's weighted partial likelihood, with Efron's rule for ties.
//!
//! The outcome is each row's [cell](super::risk_sets). The loss does not depend on the intercept,
//! which therefore stays where the weighted mean of the linear predictor is zero.

use std::borrow::Cow;
use std::ops::Range;

use super::loss::Evaluation;
use super::pass::{Equations, Pass};
use super::predictors::Loss;
use super::risk_sets::{RiskSets, Time};
use crate::Result;
use crate::linalg::Shape;
use crate::linalg::gram::BLOCK_ROWS;
use crate::linalg::kernels::{add_scaled, exp};
use crate::simd::vectorized;

pub struct Cox {
    cells: Vec<u32>,
    /// Per time, the number of its events and their weight. An event that a replicate gives no
    /// weight still counts as a tie, which keeps the fit continuous in the weights.
    events: Vec<(u32, f64)>,
}

impl Cox {
    pub fn new(y: &[f64], weights: &[f64]) -> Self {
        let cells: Vec<_> = y.iter().map(|&cell| cell as u32).collect();
        let last = cells.iter().max().map_or(0, |&cell| time_of(cell));
        let mut events = vec![(0, 0.0); last + 1];
        for (&cell, weight) in cells.iter().zip(weights) {
            let (count, total) = &mut events[time_of(cell)];
            *count += cell % 2;
            *total += f64::from(cell % 2) * weight;
        }
        Self { cells, events }
    }

    /// Per time, the greatest linear predictor among the rows at risk that have weight.
    fn greatest(&self, eta: &[f64], weights: &[f64]) -> Vec<f64> {
        let mut greatest = vec![f64::MIN; self.events.len()];
        for ((&cell, &eta), &weight) in self.cells.iter().zip(eta).zip(weights) {
            let own = &mut greatest[time_of(cell)];
            *own = own.max(if weight == 0.0 { f64::MIN } else { eta });
        }
        for time in (1..greatest.len()).rev() {
            greatest[time - 1] = greatest[time - 1].max(greatest[time]);
        }
        greatest
    }

    /// Fills `times` from the rows' risks, and gives the risk sets' part of the loss.
    fn look_back(&self, risks: &[f64], greatest: &[f64], times: &mut [[f64; Time::LENGTH]]) -> f64 {
        let mut by_cell = vec![0.0; 2 * times.len()];
        risks.iter().zip(&self.cells).for_each(|(risk, &cell)| by_cell[cell as usize] += risk);
        let (mut at_risk, mut losses) = (0.0, vec![0.0; times.len()]);
        for (at, &(count, weight)) in self.events.iter().enumerate().rev() {
            let fall = greatest.get(at + 1).map_or(0.0, |next| next - greatest[at]);
            let carry = if fall == 0.0 { 1.0 } else { fall.exp() };
            let (others, own) = (at_risk * carry + by_cell[2 * at], by_cell[2 * at + 1]);
            at_risk = others + own;
            let (mut time, part) =
                (Time { carry, weight, ..Time::default() }, f64::from(count).recip());
            for tie in 0..if weight == 0.0 { 0 } else { count } {
                let gone = f64::from(tie) * part;
                let inverse = (others + (1.0 - gone) * own).recip();
                // The risk is over its least, so that a perfect fit has no loss.
                losses[at] -= weight * part * ((1.0 - gone) * weight * inverse).ln();
                let (first, second) = (part * inverse, part * inverse * inverse);
                time.inverse[0] += first;
                time.inverse[1] += gone * first;
                time.square[0] += second;
                time.square[1] += gone * second;
                time.square[2] += gone * gone * second;
            }
            times[at] = time.stored();
        }
        sum_by_blocks(&losses)
    }
}

fn time_of(cell: u32) -> usize {
    cell as usize / 2
}

/// The solvers compare losses to thirteen digits, which one running sum would not keep.
fn sum_by_blocks(values: &[f64]) -> f64 {
    values.chunks(BLOCK_ROWS).map(|block| block.iter().sum::<f64>()).sum()
}

impl Loss for Cox {
    fn shape(&self) -> Shape {
        Shape::SINGLE
    }

    fn equations(&self, predictors: Vec<Vec<f64>>) -> Equations {
        Equations::without_thresholds(predictors)
    }

    /// It keeps each row's weighted number of expected events, then its risk, then the times.
    fn evaluate(&self, pass: &Pass, at: &mut Evaluation) -> Result<Vec<Vec<f64>>> {
        let (height, weights) = (self.cells.len(), pass.weights);
        let mut eta = pass.matrix.times(&pass.equations.effects[0], pass.job)?;
        pass.offset.inspect(|offset| add_scaled(offset, 1.0, &mut eta));
        at.residual.resize(height, 0.0);
        at.curvature.resize(2 * height + Time::LENGTH * self.events.len(), 0.0);
        let (expected, rest) = at.curvature.split_at_mut(height);
        let (risks, times) = rest.split_at_mut(height);
        let times = times.as_chunks_mut().0;

        let greatest = self.greatest(&eta, weights);
        eta.iter_mut().zip(&self.cells).for_each(|(eta, &cell)| *eta -= greatest[time_of(cell)]);
        vectorized(
            #[inline(always)]
            || {
                let rows = risks.iter_mut().zip(&mut eta).zip(weights).zip(&self.cells);
                for (((risk, eta), weight), cell) in rows {
                    *risk = weight * exp(*eta);
                    *eta *= weight * f64::from(cell % 2);
                }
            },
        );
        at.loss = self.look_back(risks, &greatest, times) - sum_by_blocks(&eta);

        let hazards = RiskSets { cells: &self.cells, risks, times }.cumulative_hazards();
        for (row, &cell) in self.cells.iter().enumerate() {
            expected[row] = risks[row] * hazards[cell as usize];
            at.residual[row] = weights[row] * f64::from(cell % 2) - expected[row];
        }
        Ok(vec![match pass.wants_score {
            true => pass.matrix.transposed(&at.residual, pass.job)?,
            false => vec![0.0; pass.matrix.width],
        }])
    }

    fn curvature<'a>(
        &self,
        kept: &'a [f64],
        _: (&[f64], &[f64]),
        _: (usize, usize),
        rows: Range<usize>,
    ) -> Cow<'a, [f64]> {
        kept[rows].into()
    }

    fn risk_sets<'a>(&'a self, kept: &'a [f64]) -> Option<RiskSets<'a>> {
        let (risks, times) = kept[self.cells.len()..].split_at(self.cells.len());
        Some(RiskSets { cells: &self.cells, risks, times: times.as_chunks().0 })
    }
}
