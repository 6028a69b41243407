//! The best cut along a sequence of cells, and the cells that could hide a better one.

use std::hint::select_unpredictable;

use super::cells::Cells;
use super::criterion::{Criterion, TIE};
use super::sums::Sums;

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
    /// The sum of all that follows each cell. Subtracting from a total would lose light rows.
    following: Vec<Sums<K>>,
    /// After each cell: the scores with the nulls on the right and left, and the rows before it.
    scores: Vec<([f64; 2], f64)>,
}

impl<const K: usize> Sequence<K> {
    #[inline(always)]
    fn sum_backwards(&mut self, mut after: Sums<K>) {
        let sums = self.cells.sums();
        if self.following.len() < sums.len() {
            self.following.resize(sums.len(), after);
            self.scores.resize(sums.len(), Default::default());
        }
        for (following, &sums) in self.following.iter_mut().zip(sums).rev() {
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
        sequence.sum_backwards(outer.after);
        let (mut before, nulls, mut top) = (outer.before, outer.nulls, f64::NEG_INFINITY);
        let steps = sequence.cells.sums()[..cuts].iter().zip(&sequence.following);
        for ((&sums, &after), out) in steps.zip(&mut sequence.scores) {
            before += sums;
            let mut scores = [self.score(before, after + nulls), f64::NEG_INFINITY];
            if nulls.rows > 0.0 {
                scores[1] = self.score(before + nulls, after);
            }
            top = scores.iter().fold(top, |top, &score| if score > top { score } else { top });
            *out = (scores, before.rows);
        }
        if top < self.min_score {
            return None;
        }
        let least = self.tied_from(top).max(self.min_score);
        let ties = |score: f64| score >= least;
        let index = sequence.scores.iter().position(|&([a, b], _)| ties(a) | ties(b))?;
        let ([with_nulls_right, _], rows) = sequence.scores[index];
        let nulls_left = !ties(with_nulls_right);
        let (position, nulls) = (rows as usize, nulls.rows as usize);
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
        self.offer(cut).then_some(index)
    }

    #[inline(always)]
    pub fn score(&self, left: Sums<K>, right: Sums<K>) -> f64 {
        let admissible = (left.rows >= self.min_leaf) & (right.rows >= self.min_leaf);
        select_unpredictable(admissible, self.criterion.score(left, right), f64::NEG_INFINITY)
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
        let (mut before, nulls) = (outer.before, outer.nulls);
        let cells = sequence.cells.ids().iter().zip(sequence.cells.sums());
        for ((&id, &cell), &after) in cells.zip(&sequence.following) {
            // One branch, seldom taken: on each side, a cut inside the cell must find enough rows.
            let fewest = if before.rows < after.rows { before.rows } else { after.rows };
            if (cell.rows > 1.0) & mixed(id) & (fewest + cell.rows + nulls.rows > self.min_leaf) {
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
