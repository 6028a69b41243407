//! What a cut is chosen for: the least squared error, or the most even weights.

use std::array::from_fn;

use super::rows::Summary;
use super::sums::{Sums, dot};

/// Scores this close, relative to their size, are tied. Adding the same rows in another order
/// moves a score by far less, so the tie rule and not rounding decides between equal cuts.
pub const TIE: f64 = 1e-10;

pub trait Criterion<const K: usize>: Copy + Send + Sync {
    /// Whether unordered levels are lined up by their outcomes, and not left in level order.
    const SORTS_LEVELS: bool;

    fn score(&self, left: Sums<K>, right: Sums<K>) -> f64;

    /// At least the score of every cut that shares out `cell` between `left` and `right`.
    fn bound(&self, left: Sums<K>, cell: Sums<K>, right: Sums<K>) -> f64;

    /// A quick test that spares most calls of `bound`: if it holds, no cut inside a cell reaches
    /// `least`. The cuts at its ends score at most `ends`. The sums are those of the left side, the
    /// cell and the right side, and the sides may lack the nulls.
    fn rules_out(&self, _sums: [Sums<K>; 3], _ends: f64, _least: f64) -> bool {
        false
    }

    /// A score that rounding alone could give.
    fn rounding(&self) -> f64;
}

/// The fall in the weighted sum of squared errors.
#[derive(Debug, Clone, Copy)]
pub struct Gain {
    per_weight: f64,
    sse: f64,
}

impl Gain {
    pub fn new<const K: usize>(node: &Summary<K>) -> Self {
        Self { per_weight: 1.0 / node.weight, sse: node.sse }
    }

    /// W_L·W_R/W times the squared distance of the means, if up to `shift` of Σ w·d crossed the cut.
    #[inline(always)]
    fn shifted<const K: usize>(&self, left: Sums<K>, right: Sums<K>, shift: f64) -> f64 {
        let left_share = left.weight * self.per_weight;
        let right_share = right.weight * self.per_weight;
        let excess: [f64; K] =
            from_fn(|k| left.total[k] * right_share - right.total[k] * left_share);
        let length = if K == 1 { excess[0].abs() } else { dot(&excess, &excess).sqrt() };
        let excess = length + shift;
        excess / (left.weight * right_share) * excess
    }
}

impl<const K: usize> Criterion<K> for Gain {
    const SORTS_LEVELS: bool = true;

    #[inline(always)]
    fn score(&self, left: Sums<K>, right: Sums<K>) -> f64 {
        self.shifted(left, right, 0.0)
    }

    /// By Cauchy and Schwarz, Σ w·d over any part of the cell is within √(weight · sse)/2 of
    /// that part's proportional share. The gain is convex in the left side's sums, so over this
    /// cylinder it is largest on the rim of an end.
    #[inline(always)]
    fn bound(&self, left: Sums<K>, cell: Sums<K>, right: Sums<K>) -> f64 {
        let per_weight = 1.0 / cell.weight;
        let mean = from_fn(|k| cell.total[k] * per_weight);
        // The last term covers what the subtraction may have lost.
        let sse = cell.squares - dot(&mean, &cell.total) + TIE * self.sse;
        let bound = if left.rows == 0.0 || right.rows == 0.0 {
            // No cut gains more than setting the cell apart and then fitting it perfectly.
            let rest = left + right;
            sse + if rest.rows == 0.0 { 0.0 } else { self.score(cell, rest) }
        } else {
            let shift = 0.5 * cell.weight * (sse * per_weight).sqrt();
            self.shifted(left, cell + right, shift).max(self.shifted(left + cell, right, shift))
        };
        // Wider than a tie, so that a cell whose best cut only ties is still opened.
        bound * (1.0 + 10.0 * TIE)
    }

    /// At each end the bound is (a + b)², with a² the gain there and 4b² at most the cell's weight
    /// times its squares, over W_L·W_R/W. That is at most (a² + 4b²) / 0.8, which needs no root and
    /// no division. The step from 0.8 to 0.79 covers rounding.
    #[inline(always)]
    fn rules_out(&self, [left, cell, right]: [Sums<K>; 3], ends: f64, least: f64) -> bool {
        let shares = (left.weight * self.per_weight) * (right.weight * self.per_weight);
        let room = (0.79 * least - ends) * shares;
        room > cell.weight * self.per_weight * (cell.squares + TIE * self.sse)
    }

    /// The gain of two means that differ by about `TIE` standard deviations.
    fn rounding(&self) -> f64 {
        TIE * TIE * self.sse
    }
}

/// The weight of the lighter side.
#[derive(Debug, Clone, Copy)]
pub struct Balance;

impl<const K: usize> Criterion<K> for Balance {
    const SORTS_LEVELS: bool = false;

    #[inline(always)]
    fn score(&self, left: Sums<K>, right: Sums<K>) -> f64 {
        left.weight.min(right.weight)
    }

    #[inline(always)]
    fn bound(&self, left: Sums<K>, cell: Sums<K>, right: Sums<K>) -> f64 {
        self.score(left, right) + cell.weight
    }

    fn rounding(&self) -> f64 {
        0.0
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn no_cut_inside_a_cell_beats_its_bound() {
        check_bounds::<1>(|random| random.random());
        check_bounds::<5>(|random| f64::from(random.random_range(0..4)));
    }

    fn check_bounds<const K: usize>(outcome: fn(&mut ChaCha8Rng) -> f64) {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let sum = |rows: &[Sums<K>]| rows.iter().fold(Sums::default(), |sum, &row| sum + row);
        for _ in 0..5000 {
            let mut row =
                || Sums::of_row(random.random::<f64>().powi(4), outcome(&mut random), &[0.2; K]);
            let rows: Vec<Sums<K>> = (0..10).map(|_| row()).collect();
            let criterion = Gain { per_weight: 1.0 / sum(&rows).weight, sse: sum(&rows).sse() };
            let (start, end) = (random.random_range(0..4), random.random_range(6..=10));
            let score_at = |cut: usize| criterion.score(sum(&rows[..cut]), sum(&rows[cut..]));
            let sums = [sum(&rows[..start]), sum(&rows[start..end]), sum(&rows[end..])];
            let bound = criterion.bound(sums[0], sums[1], sums[2]);
            for cut in start + 1..end {
                assert!(score_at(cut) <= bound);
                let ends = score_at(start).max(score_at(end));
                assert!(!criterion.rules_out(sums, ends, score_at(cut)));
            }
        }
    }
}
