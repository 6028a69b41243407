//! The best cut along an ordered run of cells, and the cells that could hide a better one.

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

/// Non-empty groups of a node's rows, in the order in which a cut may divide them.
#[derive(Debug, Default)]
pub struct Cells {
    pub ids: Vec<u16>,
    pub sums: Vec<Sums>,
    /// The sum of all that follows each cell. Subtracting from a total would lose light rows.
    following: Vec<Sums>,
}

impl Cells {
    pub fn clear(&mut self) {
        self.ids.clear();
        self.sums.clear();
    }

    #[inline(always)]
    pub fn push(&mut self, id: usize, sums: Sums) {
        self.ids.push(id as u16);
        self.sums.push(sums);
    }

    /// Takes the entries of `table` that have rows.
    #[inline(always)]
    pub fn load(&mut self, table: &[Sums]) {
        self.ids.resize(table.len(), 0);
        let mut count = 0;
        for (id, sums) in table.iter().enumerate() {
            self.ids[count] = id as u16;
            count += usize::from(sums.rows != 0.0);
        }
        self.ids.truncate(count);
        self.sums.clear();
        self.sums.extend(self.ids.iter().map(|&id| table[usize::from(id)]));
    }

    #[inline(always)]
    fn sum_backwards(&mut self, mut after: Sums) {
        if self.following.len() < self.sums.len() {
            self.following.resize(self.sums.len(), after);
        }
        for (following, &sums) in self.following.iter_mut().zip(&self.sums).rev() {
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
        let tied_from = cut.score * (1.0 - TIE) - self.goal.noise();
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
        cells: &mut Cells,
        cuts: usize,
        around: &Around,
    ) -> Option<usize> {
        cells.sum_backwards(around.after);
        let (mut before, nulls, mut leader) = (around.before, around.nulls, None);
        for (index, (&sums, &after)) in cells.sums[..cuts].iter().zip(&cells.following).enumerate()
        {
            before += sums;
            let mut consider = |left: Sums, right: Sums, nulls_left: bool| {
                if left.rows < self.min_leaf || right.rows < self.min_leaf {
                    return;
                }
                let score = self.goal.score(left, right);
                if score >= self.bar {
                    let (position, nulls) = (before.rows as usize, nulls.rows as usize);
                    let (bins, limit) = ((0, 0), 0.0);
                    if self.offer(Cut { score, column, position, nulls, nulls_left, bins, limit }) {
                        leader = Some(index);
                    }
                }
            };
            consider(before, after + nulls, false);
            if nulls.rows > 0.0 {
                consider(before + nulls, after, true);
            }
        }
        leader
    }

    /// After [`Self::scan`], lists the `mixed` cells in which a cut could still win or tie.
    #[inline(always)]
    pub fn list_open(
        &self,
        column: usize,
        cells: &Cells,
        around: &Around,
        mixed: impl Fn(u16) -> bool,
        open: &mut Vec<Open>,
    ) {
        let (mut before, nulls) = (around.before, around.nulls);
        for ((&id, &cell), &after) in cells.ids.iter().zip(&cells.sums).zip(&cells.following) {
            if cell.rows > 1.0 && mixed(id) {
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
