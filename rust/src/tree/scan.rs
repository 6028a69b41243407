//! The best cut along an ordered run of cells, and the cells that could hide a better one.

use std::hint::select_unpredictable;

use super::cells::Cells;
use super::goal::{Goal, TIE};
use super::sums::Sums;

/// The rest of a node's rows, as seen from a run of cells.
#[derive(Debug, Clone, Copy, Default)]
pub struct Around {
    pub before: Sums,
    pub after: Sums,
    pub nulls: Sums,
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
}

impl Cut {
    /// Ties go to the earlier column, then the lower cut, then to nulls on the right.
    fn rank(&self) -> (usize, usize, bool) {
        (self.column, self.position, self.nulls_left)
    }
}

/// A run of cells, with the working memory to scan it.
#[derive(Debug, Default)]
pub struct Run {
    pub cells: Cells,
    /// The sum of all that follows each cell. Subtracting from a total would lose light rows.
    following: Vec<Sums>,
    /// After each cell: the scores with the nulls on the right and left, and the rows before it.
    scores: Vec<([f64; 2], f64)>,
}

impl Run {
    #[inline(always)]
    fn sum_backwards(&mut self, mut after: Sums) {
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
pub struct Open {
    pub column: usize,
    pub id: u16,
    pub rows: usize,
    pub bound: f64,
    pub around: Around,
}

/// The best admissible cut so far.
#[derive(Debug, Clone, Copy)]
pub struct Contest<G> {
    goal: G,
    min_leaf: f64,
    /// No lower score can win or tie.
    pub bar: f64,
    pub best: Option<Cut>,
}

impl<G: Goal> Contest<G> {
    pub fn new(goal: G, min_leaf: usize, least: f64) -> Self {
        Self { goal, min_leaf: min_leaf as f64, bar: least * (1.0 - TIE), best: None }
    }

    /// Whether `cut` takes the lead.
    #[inline(always)]
    pub fn offer(&mut self, cut: Cut) -> bool {
        let tied_from = self.tied_from(cut.score);
        let wins = cut.score >= self.bar
            && self.best.is_none_or(|best| tied_from > best.score || cut.rank() < best.rank());
        if wins {
            self.best = Some(cut);
            self.bar = self.bar.max(tied_from);
        }
        wins
    }

    /// Records where the leading cut falls in a numeric column.
    pub fn locate(&mut self, bins: (u16, u16), limit: f64) {
        self.best = self.best.map(|cut| Cut { bins, limit, ..cut });
    }

    /// Tries the cut after each of the first `cuts` cells, with the nulls on either side.
    /// If one takes the lead, gives the cell that it follows.
    #[inline(always)]
    pub fn scan(
        &mut self,
        column: usize,
        run: &mut Run,
        cuts: usize,
        around: &Around,
    ) -> Option<usize> {
        run.sum_backwards(around.after);
        let (mut before, nulls, mut top) = (around.before, around.nulls, f64::NEG_INFINITY);
        let steps = run.cells.sums()[..cuts].iter().zip(&run.following);
        for ((&sums, &after), out) in steps.zip(&mut run.scores) {
            before += sums;
            let mut scores = [self.score(before, after + nulls), f64::NEG_INFINITY];
            if nulls.rows > 0.0 {
                scores[1] = self.score(before + nulls, after);
            }
            top = scores.iter().fold(top, |top, &score| if score > top { score } else { top });
            *out = (scores, before.rows);
        }
        if top < self.bar {
            return None;
        }
        let least = self.tied_from(top).max(self.bar);
        let index = run.scores.iter().position(|(s, _)| (s[0] >= least) | (s[1] >= least))?;
        let (scores, rows) = run.scores[index];
        let nulls_left = !(least..).contains(&scores[0]);
        let (position, nulls) = (rows as usize, nulls.rows as usize);
        let cut = Cut { score: top, column, position, nulls, nulls_left, bins: (0, 0), limit: 0.0 };
        self.offer(cut).then_some(index)
    }

    #[inline(always)]
    fn score(&self, left: Sums, right: Sums) -> f64 {
        let admissible = (left.rows >= self.min_leaf) & (right.rows >= self.min_leaf);
        select_unpredictable(admissible, self.goal.score(left, right), f64::NEG_INFINITY)
    }

    #[inline(always)]
    fn tied_from(&self, score: f64) -> f64 {
        score * (1.0 - TIE) - self.goal.noise()
    }

    /// After [`Self::scan`], lists the `mixed` cells in which a cut could still win or tie.
    #[inline(always)]
    pub fn list_open(
        &self,
        column: usize,
        run: &Run,
        around: &Around,
        mixed: impl Fn(u16) -> bool,
        open: &mut Vec<Open>,
    ) {
        let (mut before, nulls) = (around.before, around.nulls);
        for ((&id, &cell), &after) in
            run.cells.ids().iter().zip(run.cells.sums()).zip(&run.following)
        {
            // One branch, seldom taken: on each side, a cut inside the cell must find enough rows.
            let fewest = if before.rows < after.rows { before.rows } else { after.rows };
            if (cell.rows > 1.0) & mixed(id) & (fewest + cell.rows + nulls.rows > self.min_leaf) {
                let mut bound = self.bound(before, cell, after + nulls);
                if nulls.rows > 0.0 {
                    bound = bound.max(self.bound(before + nulls, cell, after));
                }
                if bound >= self.bar {
                    let around = Around { before, after, nulls };
                    open.push(Open { column, id, rows: cell.rows as usize, bound, around });
                }
            }
            before += cell;
        }
    }

    #[inline(always)]
    fn bound(&self, left: Sums, cell: Sums, right: Sums) -> f64 {
        if left.rows + cell.rows <= self.min_leaf || right.rows + cell.rows <= self.min_leaf {
            return f64::NEG_INFINITY;
        }
        let bound = self.goal.bound(left, cell, right);
        if bound.is_nan() { f64::INFINITY } else { bound }
    }
}
