//! The best cut along a sequence of cells, and the cells that could hide a better one.

use std::hint::{black_box, select_unpredictable};
use std::ops::Range;

use super::cells::Cells;
use super::criterion::{Criterion, TIE};
use super::sums::Sums;

/// With fewer cells, finding those that hold no admissible cut costs more than scoring them.
const MIN_TRIMMED_CELLS: usize = 16;

/// The rest of a node's rows, as seen from a sequence of cells.
#[derive(Debug, Clone, Copy, Default)]
pub struct OuterSums<const K: usize> {
    pub before: Sums<K>,
    pub after: Sums<K>,
    pub nulls: Sums<K>,
}

#[derive(Debug, Clone, Copy)]
pub struct Cut {
    pub score: f64,
    pub column: usize,
    /// Rows on the left whose value is known.
    pub position: usize,
    pub nulls: usize,
    pub nulls_left: bool,
    /// In a numeric column, the bins of the nearest values on each side, and a bound between them.
    pub bins: (u16, u16),
    pub limit: f64,
    /// For a cut inside one bin: the least value above `limit`, which is then the greatest below.
    pub next_value: f64,
}

impl Cut {
    /// Ties go to the earlier column, then the lower cut, then to nulls on the right.
    fn rank(&self) -> (usize, usize, bool) {
        (self.column, self.position, self.nulls_left)
    }
}

/// Cells in order, with the working memory to scan them.
#[derive(Debug, Default)]
pub struct Sequence<const K: usize> {
    pub cells: Cells<K>,
    /// The sum of all that follows each kept cell. Subtracting from a total would lose light rows.
    following: Vec<Sums<K>>,
    scores: Vec<Scores>,
    /// The cells that the last scan did not trim, and the sum of all that precedes them.
    kept: Range<usize>,
    before: Sums<K>,
}

/// Of the cut after a cell.
#[derive(Debug, Clone, Copy, Default)]
struct Scores {
    /// With the nulls on the right and left, if the cut is admissible.
    by_side: [f64; 2],
    /// The larger, admissible or not.
    unchecked: f64,
    rows_before: f64,
}

impl<const K: usize> Sequence<K> {
    /// Trims the cells at each end that hold fewer than `fewest` rows with all beyond them, and
    /// sums what follows each of the others.
    #[inline(always)]
    fn prepare(&mut self, outer: &OuterSums<K>, fewest: f64) {
        let (sums, mut before, mut after) = (self.cells.sums(), outer.before, outer.after);
        if self.following.len() < sums.len() {
            self.following.resize(sums.len(), after);
            self.scores.resize(sums.len(), Default::default());
        }
        let (mut kept, mut start) = (sums, 0);
        if sums.len() >= MIN_TRIMMED_CELLS {
            while let [first, rest @ ..] = kept
                && before.rows + first.rows < fewest
            {
                (before, kept, start) = (before + *first, rest, start + 1);
            }
            while let [rest @ .., last] = kept
                && after.rows + last.rows < fewest
            {
                (after, kept) = (after + *last, rest);
            }
        }
        (self.kept, self.before) = (start..start + kept.len(), before);
        for (following, &sums) in self.following.iter_mut().zip(kept).rev() {
            *following = after;
            after += sums;
        }
    }
}

/// A cell whose rows must be told apart before the search can end.
#[derive(Debug, Clone, Copy)]
pub struct OpenCell<const K: usize> {
    pub column: usize,
    pub id: u16,
    pub rows: usize,
    pub bound: f64,
    pub outer: OuterSums<K>,
}

/// The best admissible cut so far.
#[derive(Debug, Clone, Copy)]
pub struct BestSplit<C, const K: usize> {
    criterion: C,
    min_leaf: f64,
    /// No lower score can win or tie.
    pub min_score: f64,
    pub cut: Option<Cut>,
}

impl<C: Criterion<K>, const K: usize> BestSplit<C, K> {
    pub fn new(criterion: C, min_leaf: usize, least: f64) -> Self {
        Self { criterion, min_leaf: min_leaf as f64, min_score: least * (1.0 - TIE), cut: None }
    }

    /// The same rules, with no score to beat.
    pub fn restarted(self) -> Self {
        Self { min_score: 0.0, cut: None, ..self }
    }

    /// Keeps `cut` if it is the best so far, and says whether it is.
    #[inline(always)]
    pub fn offer(&mut self, cut: Cut) -> bool {
        let tied_from = self.tied_from(cut.score);
        let wins = cut.score >= self.min_score
            && self.cut.is_none_or(|best| tied_from > best.score || cut.rank() < best.rank());
        if wins {
            self.cut = Some(cut);
            self.min_score = self.min_score.max(tied_from);
        }
        wins
    }

    /// Records where the best cut falls in a numeric column.
    pub fn locate(&mut self, bins: (u16, u16), limit: f64) {
        self.cut = self.cut.map(|cut| Cut { bins, limit, ..cut });
    }

    /// Tries the cut after each of the first `cuts` cells, with the nulls on either side.
    /// If one is the best so far, gives the cell that it follows.
    #[inline(always)]
    pub fn scan(
        &mut self,
        column: usize,
        sequence: &mut Sequence<K>,
        cuts: usize,
        outer: &OuterSums<K>,
    ) -> Option<usize> {
        sequence.prepare(outer, self.min_leaf - outer.nulls.rows);
        let (mut before, nulls, mut top) = (sequence.before, outer.nulls, f64::NEG_INFINITY);
        let Range { start, end } = sequence.kept;
        // The score after the last cell is unknown, unless it is among the cuts.
        if let Some(last) = sequence.scores[..end - start].last_mut() {
            last.unchecked = f64::INFINITY;
        }
        let sums = &sequence.cells.sums()[start..end.min(cuts).max(start)];
        for ((&sums, &after), out) in sums.iter().zip(&sequence.following).zip(&mut sequence.scores)
        {
            before += sums;
            let mut unchecked = self.criterion.score(before, after + nulls);
            let mut by_side = [self.admit(before, after + nulls, unchecked), f64::NEG_INFINITY];
            if nulls.rows > 0.0 {
                let score = self.criterion.score(before + nulls, after);
                by_side[1] = self.admit(before + nulls, after, score);
                (unchecked, top) = (larger(unchecked, score), larger(top, by_side[1]));
            }
            top = larger(top, by_side[0]);
            *out = Scores { by_side, unchecked, rows_before: before.rows };
        }
        if top < self.min_score {
            return None;
        }
        let least = self.tied_from(top).max(self.min_score);
        let ties = |score: f64| score >= least;
        let index = sequence.scores.iter().position(|s| ties(s.by_side[0]) | ties(s.by_side[1]))?;
        let Scores { by_side: [with_nulls_right, _], rows_before, .. } = sequence.scores[index];
        let nulls_left = !ties(with_nulls_right);
        let (position, nulls) = (rows_before as usize, nulls.rows as usize);
        let cut = Cut {
            score: top,
            column,
            position,
            nulls,
            nulls_left,
            bins: (0, 0),
            limit: 0.0,
            next_value: 0.0,
        };
        self.offer(cut).then_some(start + index)
    }

    #[inline(always)]
    pub fn score(&self, left: Sums<K>, right: Sums<K>) -> f64 {
        self.admit(left, right, self.criterion.score(left, right))
    }

    #[inline(always)]
    fn admit(&self, left: Sums<K>, right: Sums<K>, score: f64) -> f64 {
        let admissible = (left.rows >= self.min_leaf) & (right.rows >= self.min_leaf);
        select_unpredictable(admissible, score, f64::NEG_INFINITY)
    }

    #[inline(always)]
    pub fn tied_from(&self, score: f64) -> f64 {
        score * (1.0 - TIE) - self.criterion.rounding()
    }

    /// After [`Self::scan`], lists the `mixed` cells in which a cut could still win or tie.
    #[inline(always)]
    pub fn list_open(
        &self,
        column: usize,
        sequence: &Sequence<K>,
        outer: &OuterSums<K>,
        mixed: impl Fn(u16) -> bool,
        open: &mut Vec<OpenCell<K>>,
    ) {
        let (mut before, nulls, mut last_score) = (sequence.before, outer.nulls, f64::INFINITY);
        let (ids, sums) = (sequence.cells.ids(), sequence.cells.sums());
        let cells = ids[sequence.kept.clone()].iter().zip(&sums[sequence.kept.clone()]);
        for (((&id, &cell), &after), scores) in cells.zip(&sequence.following).zip(&sequence.scores)
        {
            let ends =
                larger(std::mem::replace(&mut last_score, scores.unchecked), scores.unchecked);
            let is_closed = self.criterion.rules_out([before, cell, after], ends, self.min_score);
            // Hiding the rows keeps the compiler from testing them first, which is hard to predict.
            if !is_closed && black_box(cell.rows) > 1.0 && mixed(id) {
                let mut bound = self.bound(before, cell, after + nulls);
                if nulls.rows > 0.0 {
                    bound = bound.max(self.bound(before + nulls, cell, after));
                }
                if bound >= self.min_score {
                    let outer = OuterSums { before, after, nulls };
                    open.push(OpenCell { column, id, rows: cell.rows as usize, bound, outer });
                }
            }
            before += cell;
        }
    }

    #[inline(always)]
    fn bound(&self, left: Sums<K>, cell: Sums<K>, right: Sums<K>) -> f64 {
        if left.rows + cell.rows <= self.min_leaf || right.rows + cell.rows <= self.min_leaf {
            return f64::NEG_INFINITY;
        }
        let bound = self.criterion.bound(left, cell, right);
        if bound.is_nan() { f64::INFINITY } else { bound }
    }
}

/// Unlike `f64::max`, this is one instruction.
#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if b > a { b } else { a }
}
