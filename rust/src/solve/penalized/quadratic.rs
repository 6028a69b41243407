//! The penalized quadratic model of the loss on the working set, and its coordinate descent.

use std::ops::Range;

use faer::Mat;
use rayon::prelude::*;

use super::penalty::Penalty;
use super::subset::gather;
use crate::linalg::kernels::{
    SINGLE_LANES, add_columns, add_scaled, add_scaled_single, difference, dot, dot_single, norm,
};

/// Keeps a step finite where the fitted values have reached a bound.
const LEAST_CURVATURE: f64 = 1e-14;
/// Beyond this size even a single-precision Hessian leaves the second-level cache.
const MAX_CACHED: usize = 600;
/// The fewest of the Hessian's columns that are worth handing to another thread.
const TASK_COLUMNS: usize = 192;

/// One variable's coordinates.
#[derive(Debug, Clone)]
pub struct Block {
    pub group: usize,
    pub range: Range<usize>,
    /// Its multiple of λ: √size, or zero if it is not penalized.
    pub weight: f64,
    /// A bound on the eigenvalues of its part of the Hessian.
    curvature: f64,
}

/// A point, and minus the gradient of the loss or of its model there.
#[derive(Debug, Clone, Default)]
pub struct State {
    pub theta: Vec<f64>,
    pub score: Vec<f64>,
}

impl State {
    /// The point this `share` of the way to `other`. The model's score is affine in θ.
    pub fn towards(&self, other: &Self, share: f64) -> Self {
        let between =
            |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a + share * (b - a)).collect();
        Self {
            theta: between(&self.theta, &other.theta),
            score: between(&self.score, &other.score),
        }
    }

    /// The number of coordinates that are not zero.
    pub fn active(&self) -> usize {
        self.theta.iter().filter(|&&theta| theta != 0.0).count()
    }

    /// These coordinates alone.
    pub fn of(&self, kept: &[usize]) -> Self {
        Self { theta: gather(&self.theta, kept), score: gather(&self.score, kept) }
    }

    /// The change in a quadratic loss on the way to `other`.
    pub fn loss_change(&self, other: &Self) -> f64 {
        let steps = other.theta.iter().zip(&self.theta).map(|(to, from)| to - from);
        let scores = other.score.iter().zip(&self.score).map(|(a, b)| a + b);
        -0.5 * steps.zip(scores).map(|(step, score)| step * score).sum::<f64>()
    }
}

pub struct Quadratic<'a> {
    pub penalty: &'a dyn Penalty,
    pub lambda: f64,
    pub blocks: Vec<Block>,
    /// The Hessian, column by column, so that it can grow.
    pub columns: Vec<Vec<f64>>,
    /// A single-precision copy, divided by the first cell to stay in range, for faster sweeps.
    pub rounded: Option<Vec<Vec<f32>>>,
}

impl Quadratic<'_> {
    pub fn size(&self) -> usize {
        self.blocks.last().map_or(0, |block| block.range.end)
    }

    pub fn add_block(&mut self, group: usize, size: usize, weight: f64) {
        let range = self.size()..self.size() + size;
        self.blocks.push(Block { group, range, weight, curvature: 0.0 });
    }

    pub fn groups(&self) -> Vec<usize> {
        self.blocks.iter().map(|block| block.group).collect()
    }

    /// Keeps these blocks alone. `kept` lists their coordinates.
    pub fn shrink(&mut self, blocks: &[Block], kept: &[usize]) {
        self.blocks.clear();
        blocks
            .iter()
            .for_each(|block| self.add_block(block.group, block.range.len(), block.weight));
        self.columns = kept.iter().map(|&j| std::mem::take(&mut self.columns[j])).collect();
        self.columns.par_iter_mut().with_min_len(TASK_COLUMNS).for_each(|column| {
            kept.iter().enumerate().for_each(|(to, &from)| column[to] = column[from]);
            column.truncate(kept.len());
        });
        self.derive(0);
    }

    /// Takes the Hessian's last columns, and keeps those before them.
    pub fn set_last_columns(&mut self, last: &Mat<f64>) {
        let kept = last.nrows() - last.ncols();
        self.columns.resize(last.nrows(), Vec::new());
        self.each_column(|j, column| match j.checked_sub(kept) {
            Some(new) => last.col_as_slice(new).clone_into(column),
            None => column.extend(last.row(j).iter()),
        });
        self.derive(kept);
    }

    fn each_column(&mut self, change: impl Fn(usize, &mut Vec<f64>) + Sync) {
        let columns = self.columns.par_iter_mut().enumerate().with_min_len(TASK_COLUMNS);
        columns.for_each(|(j, column)| change(j, column));
    }

    pub fn scale(&mut self, factor: f64) {
        self.each_column(|_, column| column.iter_mut().for_each(|cell| *cell *= factor));
        self.derive(0);
    }

    /// The BFGS update from a step on which the model predicted one score and the loss had another.
    pub fn bfgs_update(&mut self, from: &State, predicted: &State, score: &[f64]) {
        let step = difference(&predicted.theta, &from.theta);
        let (expected, seen) =
            (difference(&from.score, &predicted.score), difference(&from.score, score));
        let (old, new) = (dot(&step, &expected), dot(&step, &seen));
        // A curvature that is off tenfold says more of the step's length than of the Hessian.
        if old > 0.0 && (0.1..10.0).contains(&(new / old)) {
            self.each_column(|j, column| {
                let factors = [seen[j] / new, -expected[j] / old];
                add_columns([(&seen, 0.0), (&expected, 0.0)], factors, column);
            });
            self.derive(0);
        }
    }

    /// From now on scores are the model's only to about seven digits.
    pub fn round(&mut self) {
        self.rounded = Some(Vec::new());
        self.derive(0);
    }

    /// Renews what follows from the Hessian, whose first `kept` rows and columns are unchanged.
    fn derive(&mut self, kept: usize) {
        if let Some(rounded) = &mut self.rounded {
            let scale = self.columns[0][0].recip();
            rounded.resize(self.columns.len(), Vec::new());
            let pairs = rounded.par_iter_mut().zip(&self.columns).enumerate();
            pairs.with_min_len(TASK_COLUMNS).for_each(|(j, (copy, column))| {
                copy.truncate(if j < kept { kept } else { 0 });
                copy.extend(column[copy.len()..].iter().map(|cell| (cell * scale) as f32));
            });
        }
        // Gershgorin's bound, which for one coordinate is the diagonal itself.
        for Block { range, curvature, .. } in &mut self.blocks {
            let sums =
                range.clone().map(|j| self.columns[j][range.clone()].iter().map(|h| h.abs()).sum());
            *curvature = sums.fold(0.0, f64::max).max(LEAST_CURVATURE * self.columns[0][0]);
        }
    }

    /// The sum of the penalties.
    pub fn cost(&self, theta: &[f64]) -> f64 {
        let cost = |block: &Block| match norm(&theta[block.range.clone()]) {
            0.0 => 0.0,
            size => self.penalty.value(size, self.lambda * block.weight),
        };
        self.blocks.iter().map(cost).sum()
    }

    /// Whether the model's objective is no higher at `to`, rounding aside.
    pub fn improves(&self, from: &State, to: &State) -> bool {
        from.loss_change(to) + self.cost(&to.theta) <= self.cost(&from.theta) * (1.0 + 1e-14)
    }

    /// The largest distance between a variable's score and its penalty's subgradients.
    pub fn violation(&self, State { theta, score }: &State) -> f64 {
        let violation = |block: &Block| {
            let (theta, score) = (&theta[block.range.clone()], &score[block.range.clone()]);
            let size = norm(theta);
            let slope = self.penalty.slope(size, self.lambda * block.weight);
            if size == 0.0 {
                return norm(score) - slope;
            }
            let gaps = score.iter().zip(theta).map(|(score, theta)| score - slope * (theta / size));
            gaps.map(|gap| gap * gap).sum::<f64>().sqrt()
        };
        // Unlike `max`, this lets a NaN through, to fail every test of convergence.
        let worse = |a: f64, b: f64| if a >= b || a.is_nan() { a } else { b };
        self.blocks.iter().map(violation).fold(0.0, worse)
    }

    #[inline]
    pub fn set(&self, state: &mut State, coordinate: usize, value: f64) {
        let change = value - std::mem::replace(&mut state.theta[coordinate], value);
        match &self.rounded {
            _ if change == 0.0 => {}
            Some(rounded) => add_scaled_single(
                &rounded[coordinate],
                -change * self.columns[0][0],
                &mut state.score,
            ),
            None => add_scaled(&self.columns[coordinate], -change, &mut state.score),
        }
    }

    /// One pass of coordinate descent, a variable at a time.
    pub fn sweep(&self, state: &mut State) {
        let is_large = |_: &_| self.size() > MAX_CACHED && 2 * state.active() > self.size();
        if let Some(rounded) = self.rounded.as_ref().filter(is_large) {
            return self.sweep_by_triangle(rounded, state);
        }
        let mut values = Vec::new();
        for block in &self.blocks {
            self.descend(block, state, &mut values);
            block.range.clone().zip(&values).for_each(|(j, &value)| self.set(state, j, value));
        }
    }

    /// The same from half the Hessian, since a large one's sweep is a wait for memory. The top of a
    /// column tells its coordinate of the earlier ones' changes, and then tells them of its own.
    fn sweep_by_triangle(&self, rounded: &[Vec<f32>], state: &mut State) {
        let (mut values, mut falls) = (Vec::new(), vec![0.0; self.size()]);
        for block in &self.blocks {
            let Range { start, end } = block.range;
            // From `start` on, the falls are still zero.
            let top = start.next_multiple_of(SINGLE_LANES).min(falls.len());
            (start..end).for_each(|j| state.score[j] += dot_single(&rounded[j][..top], &falls));
            self.descend(block, state, &mut values);
            for (j, &value) in (start..end).zip(&values) {
                falls[j] =
                    (std::mem::replace(&mut state.theta[j], value) - value) * self.columns[0][0];
                if falls[j] != 0.0 {
                    add_scaled_single(&rounded[j][..end], falls[j], &mut state.score);
                }
            }
        }
    }

    /// Writes the block's next coordinates to `values`.
    #[inline]
    fn descend(&self, block: &Block, state: &State, values: &mut Vec<f64>) {
        let (h, lambda) = (block.curvature, self.lambda * block.weight);
        let size = block.unpenalized_target(state, h, values);
        // From the point of the target's ray that is nearest to θ, which is no worse than θ.
        let along = values.iter().zip(&state.theta[block.range.clone()]).map(|(a, b)| a * b);
        let from = along.sum::<f64>().max(0.0);
        let size = if lambda == 0.0 { size } else { self.penalty.descend(from, size, h, lambda) };
        values.iter_mut().for_each(|direction| *direction *= size);
    }

    /// The variables that are in the model.
    pub fn free_blocks(&self, theta: &[f64]) -> Vec<&Block> {
        let is_free = |b: &&Block| b.weight == 0.0 || norm(&theta[b.range.clone()]) > 0.0;
        self.blocks.iter().filter(is_free).collect()
    }
}

impl Block {
    /// Where the block would go with curvature `h` and no penalty: a size, and a unit `direction`.
    #[inline]
    pub fn unpenalized_target(&self, state: &State, h: f64, direction: &mut Vec<f64>) -> f64 {
        direction.clear();
        direction.extend(self.range.clone().map(|j| state.theta[j] + state.score[j] / h));
        let size = norm(direction);
        if size > 0.0 {
            direction.iter_mut().for_each(|part| *part /= size);
        }
        size
    }
}
