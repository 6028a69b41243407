//! How to divide the levels of an unordered category, for an outcome of several labels.
//!
//! No one order of the levels need hold their best division, as that of the means does for a
//! number. So the division is found first, and the levels are lined up with its left side in front.

use std::array::from_fn;

use super::cells::Cells;
use super::criterion::Criterion;
use super::scan::{BestSplit, OuterSums, Sequence};
use super::sums::{Sums, difference, dot};
use crate::Job;

/// With up to this many levels in a node, every division of them is tried.
const MAX_EXACT_LEVELS: usize = 12;
/// Refining an order seldom takes more than three rounds, so this is only a guarantee of an end.
const MAX_REFINEMENTS: usize = 16;

/// Working memory.
#[derive(Default)]
pub struct SubsetSearch<const K: usize> {
    /// The sums of each subset of the levels, whose bits say which it holds.
    subsets: Vec<Sums<K>>,
    trial: Sequence<K>,
    order: Vec<u16>,
}

impl<const K: usize> SubsetSearch<K> {
    /// Orders `cells` so that the best division found is a cut between neighbours.
    /// Means within `tie` of each other keep their order. A `job` that is stopped ends it early.
    pub fn line_up<C: Criterion<K>>(
        &mut self,
        cells: &mut Cells<K>,
        nulls: Sums<K>,
        best: BestSplit<C, K>,
        tie: f64,
        job: &Job,
    ) {
        self.order.clear();
        match cells.sums().len() {
            0..=1 => return,
            2..=MAX_EXACT_LEVELS => self.try_every_subset(cells.sums(), nulls, &best),
            _ => self.try_directions(cells.sums(), nulls, best.restarted(), tie, job),
        }
        cells.reorder(&self.order);
    }

    /// The first level stays on the left, since a division and its mirror image are the same.
    fn try_every_subset<C: Criterion<K>>(
        &mut self,
        levels: &[Sums<K>],
        nulls: Sums<K>,
        best: &BestSplit<C, K>,
    ) {
        let subsets = &mut self.subsets;
        subsets.clear();
        subsets.push(Sums::default());
        for &level in &levels[1..] {
            let without = subsets.len();
            subsets.extend_from_within(..);
            subsets[without..].iter_mut().for_each(|sums| *sums += level);
        }
        let (mut top, mut chosen) = (f64::NEG_INFINITY, 0);
        // Read backwards, the subsets are each other's complements.
        for (subset, (&others, &right)) in subsets.iter().zip(subsets.iter().rev()).enumerate() {
            let left = levels[0] + others;
            let mut score = best.score(left, right + nulls);
            if nulls.rows > 0.0 {
                score = score.max(best.score(left + nulls, right));
            }
            if best.tied_from(score) > top {
                (top, chosen) = (score, subset);
            }
        }
        let left_side = chosen << 1 | 1;
        self.order.extend(0..levels.len() as u16);
        self.order.sort_by_key(|&level| left_side >> level & 1 == 0);
    }

    /// Orders the levels by each label's share in turn. The best cut of all is then refined, by
    /// ordering them along the line between its two sides' shares, for as long as that gains.
    fn try_directions<C: Criterion<K>>(
        &mut self,
        levels: &[Sums<K>],
        nulls: Sums<K>,
        mut best: BestSplit<C, K>,
        tie: f64,
        job: &Job,
    ) {
        let outer = OuterSums { nulls, ..OuterSums::default() };
        let cuts = levels.len() - usize::from(nulls.rows == 0.0);
        // If the cut along `direction` is the best so far, gives the line between its sides.
        let mut try_along = |direction: [f64; K]| {
            job.check().ok()?;
            let tie = tie * dot(&direction, &direction).sqrt();
            self.trial.cells.copy_from(levels);
            self.trial.cells.sort(tie, |sums| dot(&sums.total, &direction) / sums.weight);
            let last_left = best.scan(0, &mut self.trial, cuts, &outer)?;
            self.trial.cells.ids().clone_into(&mut self.order);
            let (left, right) = self.trial.cells.sums().split_at(last_left + 1);
            let mut sides =
                [left, right].map(|side| side.iter().fold(Sums::default(), |a, &b| a + b));
            sides[usize::from(!best.cut?.nulls_left)] += nulls;
            Some(difference(&sides[1].mean(), &sides[0].mean()))
        };
        let mut line = None;
        for label in (0..K).filter(|&k| levels.iter().any(|level| level.total[k] != 0.0)) {
            line = try_along(from_fn(|k| f64::from(k == label))).or(line);
        }
        for _ in 0..MAX_REFINEMENTS {
            line = line.and_then(&mut try_along);
        }
    }
}
