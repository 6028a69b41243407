//! The penalized quadratic model of the loss on the working set, and its coordinate descent.

use std::array::from_fn;
use std::ops::Range;

use faer::Mat;

use super::hessian::{Hessian, TOGETHER, add_singles, add_widened, single_products};
use super::penalty::Penalty;
use super::subset::gather;
use crate::column::scan;
use crate::linalg::kernels::{add_columns, difference, dot, norm};

/// Keeps a step finite where the fitted values have reached a bound.
const LEAST_CURVATURE: f64 = 1e-14;
/// A sweep by the triangle takes this many variables at a time.
const PANEL: usize = 16;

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

/// Those of these blocks, in order.
pub fn coordinates(blocks: &[&Block]) -> Vec<usize> {
    blocks.iter().flat_map(|block| block.range.clone()).collect()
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
    pub hessian: Hessian,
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
        self.hessian.keep(kept);
        self.bound_curvatures();
    }

    /// Takes `factor` times the Hessian's last rows, and keeps any before them.
    pub fn set_last_rows(&mut self, last: &Mat<f64>, factor: f64) {
        self.hessian.set_last_rows(last, factor);
        self.bound_curvatures();
    }

    pub fn scale(&mut self, factor: f64) {
        self.hessian.multiply(factor);
        self.bound_curvatures();
    }

    /// The BFGS update from a step on which the model predicted one score and the loss had another.
    pub fn bfgs_update(&mut self, from: &State, predicted: &State, score: &[f64]) {
        let Hessian::Double(columns) = &mut self.hessian else { return };
        let step = difference(&predicted.theta, &from.theta);
        let (expected, seen) =
            (difference(&from.score, &predicted.score), difference(&from.score, score));
        let (old, new) = (dot(&step, &expected), dot(&step, &seen));
        // A curvature that is off tenfold says more of the step's length than of the Hessian.
        if old > 0.0 && (0.1..10.0).contains(&(new / old)) {
            for (j, column) in columns.iter_mut().enumerate() {
                let factors = [seen[j] / new, -expected[j] / old];
                add_columns([(&seen, 0.0), (&expected, 0.0)], factors, column);
            }
            self.bound_curvatures();
        }
    }

    /// Gershgorin's bound, which for one coordinate is the diagonal itself.
    fn bound_curvatures(&mut self) {
        let hessian = &self.hessian;
        for Block { range, curvature, .. } in &mut self.blocks {
            let sums = range.clone().map(|j| range.clone().map(|i| hessian.at(i, j).abs()).sum());
            *curvature = sums.fold(0.0, f64::max).max(LEAST_CURVATURE * hessian.scale());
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
            } else if let ([theta], [score]) = (theta, score) {
                return (score - slope.copysign(*theta)).abs();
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
        if change != 0.0 {
            self.hessian.add_column(coordinate, -change, &mut state.score);
        }
    }

    /// One pass of coordinate descent, a variable at a time.
    pub fn sweep(&self, state: &mut State) {
        if let Hessian::Single { columns, unit } = &self.hessian {
            return self.sweep_by_triangle((columns, *unit), state);
        }
        let mut values = Vec::new();
        for block in &self.blocks {
            self.descend(block, state, &mut values);
            block.range.clone().zip(&values).for_each(|(j, &value)| self.set(state, j, value));
        }
    }

    /// The same from half the Hessian, since a large one's sweep is a wait for memory. The tops of a
    /// panel's columns tell it of the earlier panels' changes, and then tell them of its own.
    fn sweep_by_triangle(&self, (columns, unit): (&[Vec<f32>], f64), state: &mut State) {
        // Changes in the scores count in multiples of this, to stay in range.
        let reach = scan(&state.score).0 + unit * scan(&state.theta).0;
        if reach == 0.0 {
            return;
        }
        let (mut values, mut moved) = (Vec::new(), Vec::new());
        let (mut falls, mut from_later) = (vec![0.0; self.size()], vec![0.0; self.size()]);
        for panel in self.blocks.chunks(PANEL) {
            let (start, end) = (panel[0].range.start, panel[panel.len() - 1].range.end);
            let own = columns[start..end].chunks(TOGETHER);
            for (own, scores) in own.zip(state.score[start..end].chunks_mut(TOGETHER)) {
                let tops = from_fn(|c| &own[c.min(own.len() - 1)][..]);
                let sums = scores.iter_mut().zip(single_products(tops, &falls[..start]));
                sums.for_each(|(score, sum)| *score += reach * f64::from(sum));
            }
            moved.clear();
            for block in panel {
                self.descend(block, state, &mut values);
                for (j, &value) in block.range.clone().zip(&values) {
                    let fall = unit * (std::mem::replace(&mut state.theta[j], value) - value);
                    if fall != 0.0 {
                        add_widened(&columns[j][start..end], fall, &mut state.score[start..end]);
                        falls[j] = (fall / reach) as f32;
                        moved.push(j);
                    }
                }
            }
            for moved in moved.chunks(TOGETHER) {
                let tops = from_fn(|c| &columns[moved[c.min(moved.len() - 1)]][..]);
                let factors = from_fn(|c| moved.get(c).map_or(0.0, |&j| falls[j]));
                add_singles(tops, factors, &mut from_later[..start]);
            }
        }
        add_widened(&from_later, reach, &mut state.score);
    }

    /// Writes the block's next coordinates to `values`.
    #[inline]
    fn descend(&self, block: &Block, state: &State, values: &mut Vec<f64>) {
        let (h, lambda) = (block.curvature, self.lambda * block.weight);
        let descend = |along: f64, size: f64| match lambda {
            0.0 => size,
            // From the point of the target's ray that is nearest to θ, which is no worse than θ.
            _ => self.penalty.descend(along.max(0.0), size, h, lambda),
        };
        let (theta, score) = (&state.theta[block.range.clone()], &state.score[block.range.clone()]);
        if let ([theta], [score]) = (theta, score) {
            // Each coordinate waits for the last, so a lone one is spared the direction's division.
            let target = theta + score * h.recip();
            let sign = 1.0_f64.copysign(target);
            values.clear();
            return values.push(sign * descend(sign * theta, target.abs()));
        }
        let size = block.unpenalized_target(state, h, values);
        let size = descend(values.iter().zip(theta).map(|(a, b)| a * b).sum(), size);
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
