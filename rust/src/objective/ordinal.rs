//! Ordered labels with proportional odds: logit P(y ≤ k) = ζₖ − η.
//!
//! A label's share is P(y ≥ k)·P(y ≤ k)·(1 − e^−gap), where the gap lies between its thresholds.
//! So a row's loss is that of two logistic regressions, plus a barrier that keeps the gap open.

use std::borrow::Cow;
use std::ops::Range;

use super::family::{Binomial, Block, Family};
use super::loss::Evaluation;
use super::pass::{Equations, Pass, Rows};
use super::predictors::{AT_BOUND, Loss, column_by_blocks};
use crate::Result;
use crate::linalg::Shape;
use crate::linalg::gram::Buffer;
use crate::linalg::kernels::add_scaled;
use crate::matrix::slots::ONES;

/// The gap of a label with no weight. Were it zero, a fold that holds the label could not be scored.
const CLOSED_GAP: f64 = 1e-8;

/// Its first predictor is η, with an intercept. Each of the others is a constant that widens a gap.
pub struct Ordinal<'a> {
    /// Per predictor, each threshold's change against η for a unit of it.
    moves: Vec<Vec<f64>>,
    /// The thresholds of a fit that the offset holds; else zeros.
    given: Cow<'a, [f64]>,
    origin: Vec<f64>,
    /// The gap at the start, of each label that has weight, between the first and the last such.
    open_gaps: Vec<(usize, f64)>,
}

impl<'a> Ordinal<'a> {
    /// It starts from the `given` thresholds, or from those that fit the `shares` at η = `centre`.
    pub fn new(shares: &[f64], given: Option<&'a [f64]>, centre: f64) -> Self {
        let present: Vec<_> = (0..shares.len()).filter(|&label| shares[label] > 0.0).collect();
        // A cut lies between two labels that have weight. Every threshold follows the nearest.
        let (mut cuts, mut curvatures) = (Vec::new(), Vec::new());
        for pair in present.windows(2) {
            let (below, above) = shares.split_at(pair[1]);
            let (below, above): (f64, f64) = (below.iter().sum(), above.iter().sum());
            cuts.push(given.map_or(centre + (below / above).ln(), |given| given[pair[0]]));
            curvatures.push((shares[pair[0]] + shares[pair[1]]) * below * above);
        }
        let follow = |threshold: usize| {
            let beyond = |label: usize| threshold as f64 - label as f64;
            match present.partition_point(|&label| label <= threshold) {
                0 => (0, AT_BOUND * beyond(present[0])),
                all if all == present.len() => {
                    (all.saturating_sub(2), AT_BOUND * (1.0 + beyond(present[all - 1])))
                }
                some => (some - 1, CLOSED_GAP * beyond(present[some - 1])),
            }
        };
        let (followed, distances): (Vec<_>, Vec<_>) = (0..shares.len() - 1).map(follow).unzip();
        let given = given.map_or(vec![0.0; followed.len()].into(), Cow::from);
        let start = |t: usize| cuts.get(followed[t]).unwrap_or(&centre) + distances[t] - given[t];
        let origin = (0..followed.len()).map(start).collect();

        let whole: f64 = curvatures.iter().sum();
        let (mut moves, mut open_gaps) = (vec![vec![-1.0; followed.len()]], Vec::new());
        for cut in 1..cuts.len() {
            // In the empty model, each is uncorrelated with the intercept and has its curvature.
            let (label, gap) = (present[cut], cuts[cut] - cuts[cut - 1]);
            let above = curvatures[cut..].iter().sum::<f64>() / whole;
            let curvature =
                above * (1.0 - above) * whole + shares[label] * Barrier::at(gap).curvature;
            let unit = (whole / curvature).sqrt();
            moves.push(followed.iter().map(|&c| unit * (f64::from(c >= cut) - above)).collect());
            open_gaps.push((label, gap));
        }
        Self { moves, given, origin, open_gaps }
    }
}

/// Per label, the move in its lower threshold, in its upper one, and in its gap.
fn moves_by_label(moves: &[f64]) -> Vec<[f64; 3]> {
    let both = |(lower, upper): (Option<f64>, Option<f64>)| {
        let gap = lower.zip(upper).map_or(0.0, |(lower, upper)| upper - lower);
        [lower.unwrap_or(0.0), upper.unwrap_or(0.0), gap]
    };
    around_labels(moves).map(both).collect()
}

/// Each label's entries among values per threshold. The first has no lower, and the last no upper.
fn around_labels(values: &[f64]) -> impl Iterator<Item = (Option<f64>, Option<f64>)> {
    let known = || values.iter().copied().map(Some);
    [None].into_iter().chain(known()).zip(known().chain([None]))
}

/// −ln(1 − e^−gap), minus its derivative, and its second. It is not finite unless the gap is open.
#[derive(Default)]
struct Barrier {
    loss: f64,
    score: f64,
    curvature: f64,
}

impl Barrier {
    fn at(gap: f64) -> Self {
        let score = gap.exp_m1().recip();
        Self { loss: -(-(-gap).exp_m1()).ln(), score, curvature: score * (1.0 + score) }
    }
}

impl Loss for Ordinal<'_> {
    fn shape(&self) -> Shape {
        Shape { first: self.moves.len(), rest: 1 }
    }

    fn equations(&self, mut predictors: Vec<Vec<f64>>) -> Equations {
        let widenings = predictors.split_off(1);
        let change = |threshold: usize| {
            widenings.iter().zip(&self.moves[1..]).map(|(by, moves)| by[0] * moves[threshold]).sum()
        };
        Equations { effects: predictors, thresholds: (0..self.origin.len()).map(change).collect() }
    }

    fn origin(&self) -> &[f64] {
        &self.origin
    }

    /// It keeps each row's weighted curvature in its lower threshold, its upper one, and its gap.
    fn evaluate(&self, pass: &Pass, at: &mut Evaluation) -> Result<Vec<Vec<f64>>> {
        let changes = pass.equations.thresholds.iter().zip(&*self.given);
        let thresholds: Vec<_> = changes.map(|(change, given)| given + change).collect();
        let label = |(lower, upper): (Option<f64>, Option<f64>)| {
            let barrier = lower.zip(upper).map(|(lower, upper)| Barrier::at(upper - lower));
            // A side with no threshold has no weight.
            let sides = [lower, upper].map(|side| side.map_or((0.0, 0.0), |value| (value, 1.0)));
            (sides, barrier.unwrap_or_default())
        };
        let labels: Vec<_> = around_labels(&thresholds).map(label).collect();
        let moves: Vec<_> = self.moves.iter().map(|moves| moves_by_label(moves)).collect();
        pass.by_blocks((self.shape(), 3), at, |Rows { range, eta, residual, curvature }| {
            let (y, weights, count) =
                (&pass.y[range.clone()], &pass.weights[range.clone()], range.len());
            let [mut logits, mut used, mut lower, mut upper, zeros]: [Buffer; 5] =
                Default::default();
            let mut loss = 0.0;
            // The outcome is above its lower threshold, and not above its upper one.
            for (side, (is_above, errors)) in
                [(&ONES, &mut lower), (&zeros, &mut upper)].into_iter().enumerate()
            {
                for row in 0..count {
                    let (threshold, counts) = labels[y[row] as usize].0[side];
                    (logits.0[row], used.0[row]) =
                        (eta[0].0[row] - threshold, counts * weights[row]);
                }
                let block = Block {
                    y: &is_above.0[..count],
                    weights: &used.0[..count],
                    residual: &mut errors.0[..count],
                    curvature: curvature[side],
                };
                loss += Binomial.evaluate(&mut logits.0[..count], block);
            }
            for (row, (&label, weight)) in y.iter().zip(weights).enumerate() {
                let barrier = &labels[label as usize].1;
                loss += weight * barrier.loss;
                curvature[2][row] = weight * barrier.curvature;
                for (residual, moves) in residual.iter_mut().zip(&moves) {
                    let [in_lower, in_upper, in_gap] = moves[label as usize];
                    residual[row] = weight * barrier.score * in_gap
                        - lower.0[row] * in_lower
                        - upper.0[row] * in_upper;
                }
            }
            loss
        })
    }

    fn curvature<'a>(
        &self,
        kept: &'a [f64],
        (y, _): (&[f64], &[f64]),
        (a, b): (usize, usize),
        rows: Range<usize>,
    ) -> Cow<'a, [f64]> {
        let pairs = moves_by_label(&self.moves[a]).into_iter().zip(moves_by_label(&self.moves[b]));
        let products: Vec<_> = pairs.map(|(a, b)| [0, 1, 2].map(|at| a[at] * b[at])).collect();
        let [lower, upper, gap] = [0, 1, 2].map(|column| &kept[column * y.len()..]);
        let column = column_by_blocks(rows, |start, values| {
            for (row, value) in (start..).zip(values) {
                let [in_lower, in_upper, in_gap] = products[y[row] as usize];
                *value = lower[row] * in_lower + upper[row] * in_upper + gap[row] * in_gap;
            }
        });
        column.into()
    }

    /// But for the first, each predictor changes by as much in every row.
    fn curvature_along(
        &self,
        kept: &[f64],
        (y, _): (&[f64], &[f64]),
        changes: &[Buffer],
        rows: Range<usize>,
        out: &mut [f64],
    ) {
        let mut thresholds = vec![0.0; self.origin.len()];
        for (moves, change) in self.moves.iter().zip(changes).skip(1) {
            add_scaled(moves, change.0[0], &mut thresholds);
        }
        let (constant, per_eta) = (moves_by_label(&thresholds), moves_by_label(&self.moves[0]));
        for ((row, out), eta) in rows.zip(out).zip(&changes[0].0) {
            let label = y[row] as usize;
            let moved = |side: usize| constant[label][side] + eta * per_eta[label][side];
            *out = (0..3).map(|side| kept[side * y.len() + row] * moved(side).powi(2)).sum();
        }
    }

    /// A narrow gap's curvature goes as its inverse square.
    fn threshold_movement(&self, changes: &[f64]) -> f64 {
        let of_gap = |&(label, gap): &(usize, f64)| {
            let (lower, upper) = (changes[label - 1], changes[label]);
            lower.abs().max(upper.abs()) + 2.0 * (upper - lower).abs() / gap
        };
        self.open_gaps.iter().map(of_gap).fold(0.0, f64::max)
    }
}
