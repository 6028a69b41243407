//! Toth and Eltinge's four steps, applied from the root down without recursion.

use std::sync::{Mutex, PoisonError};

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rayon::Scope;
use rayon::prelude::*;

use super::bins::Binning;
use super::goal::{Balance, Gain};
use super::histogram::Histogram;
use super::rows::{Row, Rows, Summary};
use super::scan::{Contest, Cut};
use super::search::{Searcher, Site};
use super::split::{Choice, Split};
use crate::error::ensure;
use crate::{Column, Job, Result};

/// From this many rows per bin, a node's histogram is worth its memory and is kept for its children.
const ROWS_PER_BIN: usize = 4;
/// From this many bytes of bins, a subtree is offered to other threads.
const SHARED_BYTES: usize = 1 << 13;

#[derive(Debug, Clone, Copy)]
pub struct Data<'a> {
    pub columns: &'a [Column<'a>],
    /// Per column: whether a category is cut in level order alone.
    pub ordered: &'a [bool],
    pub y: &'a [f64],
    /// All positive.
    pub weights: &'a [f64],
}

impl Data<'_> {
    pub(super) fn check(&self) -> Result<()> {
        let height = self.y.len();
        ensure(height > 0 && height < u32::MAX as usize, "a tree needs 1 to 4 billion rows")?;
        ensure(!self.columns.is_empty(), "a tree needs a predictor")?;
        ensure(self.ordered.len() == self.columns.len(), "one order per column")?;
        let mut heights = self.columns.iter().map(Column::len).chain([self.weights.len()]);
        ensure(heights.all(|len| len == height), "columns differ in length")
    }

    pub(super) fn row(&self, id: usize, factor: f64) -> Row {
        Row { y: self.y[id], weight: factor * self.weights[id], id: id as u32 }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub min_leaf: usize,
    /// The share of a node's sum of squares that its best cut must remove.
    pub min_gain: f64,
    /// Failing that, whether to halve the least recently used column.
    pub fallback: bool,
    pub max_depth: usize,
}

#[derive(Debug, Clone)]
pub struct Node {
    /// The rows to its left, and its depth. In this order, nodes are in preorder.
    place: (usize, usize),
    pub summary: Summary,
    pub split: Option<Split>,
}

/// The nodes in preorder. `job` advances by the rows of each finished leaf.
pub fn grow_tree(data: &Data, rules: Rules, job: &Job) -> Result<Vec<Node>> {
    data.check()?;
    let (binning, mut bins) = Binning::new(data, job)?;
    let ids = (0..data.y.len()).into_par_iter().with_min_len(1 << 14);
    let mut rows: Vec<Row> = ids.map(|id| data.row(id, 1.0)).collect();
    let root = Task::root(Rows { rows: &mut rows, bins: &mut bins, stride: binning.stride });
    let parts = Mutex::new(Vec::new());
    rayon::scope(|scope| share(Grower { binning: &binning, rules, job }, root, scope, &parts));
    let parts = parts.into_inner().unwrap_or_else(PoisonError::into_inner);
    let mut nodes = parts.into_iter().collect::<Result<Vec<_>>>()?.concat();
    nodes.sort_unstable_by_key(|node| node.place);
    Ok(nodes)
}

/// Grows `task` here, handing its large subtrees to whichever thread is free.
fn share<'a>(
    grower: Grower<'a>,
    task: Task<'a>,
    scope: &Scope<'a>,
    parts: &'a Mutex<Vec<Result<Vec<Node>>>>,
) {
    let keep = |sibling: Task<'a>| {
        if sibling.rows.bins.len() < SHARED_BYTES {
            return Some(sibling);
        }
        scope.spawn(move |scope| share(grower, sibling, scope, parts));
        None
    };
    let mut nodes = Vec::new();
    let part = grower.grow(task, None, keep, |node| nodes.push(node)).map(|()| nodes);
    let leaves = part.iter().flatten().filter(|node| node.split.is_none());
    grower.job.advance(leaves.map(|leaf| leaf.summary.rows).sum());
    parts.lock().unwrap_or_else(PoisonError::into_inner).push(part);
}

/// A node that has yet to be cut.
struct Task<'a> {
    rows: Rows<'a>,
    summary: Summary,
    place: (usize, usize),
    /// The columns cut on the path from the root, least recent first.
    used: Vec<u32>,
    histogram: Option<Histogram>,
}

impl<'a> Task<'a> {
    fn root(rows: Rows<'a>) -> Self {
        let summary = rows.summarize(rows.rows[0].y);
        Self { rows, summary, place: (0, 0), used: Vec::new(), histogram: None }
    }
}

/// The random columns that each node of a forest's tree may cut.
pub(super) struct Lottery {
    pub random: ChaCha8Rng,
    pub draws: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Grower<'a> {
    pub binning: &'a Binning<'a>,
    pub rules: Rules,
    pub job: &'a Job,
}

impl Grower<'_> {
    /// Grows a tree on this thread alone, and calls `emit` on its nodes in preorder.
    pub fn grow_alone(
        &self,
        rows: Rows,
        lottery: Option<Lottery>,
        emit: impl FnMut(Node),
    ) -> Result<()> {
        self.grow(Task::root(rows), lottery, Some, emit)
    }

    /// `keep` may take the right child of each node off this thread's hands.
    fn grow<'r>(
        &self,
        root: Task<'r>,
        mut lottery: Option<Lottery>,
        keep: impl Fn(Task<'r>) -> Option<Task<'r>>,
        mut emit: impl FnMut(Node),
    ) -> Result<()> {
        let mut searcher = Searcher::new(self.binning, self.job);
        let mut columns: Vec<u32> = (0..self.binning.features.len() as u32).collect();
        let mut stack = vec![root];
        while let Some(mut task) = stack.pop() {
            let mut node = Node { place: task.place, summary: task.summary, split: None };
            if self.may_cut(&task) {
                if lottery.is_none() && task.histogram.is_none() && self.is_large(&task) {
                    task.histogram = Some(self.histogram(&task, task.summary.mean)?);
                }
                if let Some(cut) = self.choose(&task, &mut searcher, &mut columns, &mut lottery)? {
                    let (split, left, right) = self.divide(task, cut, &searcher)?;
                    node.split = Some(split);
                    stack.extend(keep(right));
                    stack.push(left);
                }
            }
            emit(node);
        }
        Ok(())
    }

    fn may_cut(&self, task: &Task) -> bool {
        task.rows.len() / 2 >= self.rules.min_leaf
            && task.place.1 < self.rules.max_depth
            && !task.summary.is_constant
    }

    fn is_large(&self, task: &Task) -> bool {
        task.rows.len() * self.binning.features.len() >= ROWS_PER_BIN * self.binning.total_bins
    }

    fn histogram(&self, task: &Task, centre: f64) -> Result<Histogram> {
        Histogram::new(self.binning, &task.rows, &task.summary, centre, self.job)
    }

    /// The cut to make, and whether it is the fallback.
    fn choose(
        &self,
        task: &Task,
        searcher: &mut Searcher,
        columns: &mut [u32],
        lottery: &mut Option<Lottery>,
    ) -> Result<Option<(Cut, bool)>> {
        let (summary, Rules { min_leaf, min_gain, .. }) = (&task.summary, self.rules);
        let site = Site { rows: &task.rows, summary, histogram: task.histogram.as_ref() };
        let contest = Contest::new(Gain::new(summary), min_leaf, min_gain * summary.spread);
        // A draw of columns that offers no cut is followed by another.
        let draws = lottery.as_ref().map_or(columns.len(), |lottery| lottery.draws);
        for start in (0..columns.len()).step_by(draws) {
            let drawn = start..columns.len().min(start + draws);
            if let Some(Lottery { random, .. }) = lottery {
                for index in drawn.clone() {
                    let other = random.random_range(index as u32..columns.len() as u32);
                    columns.swap(index, other as usize);
                }
            }
            if let Some(cut) = searcher.best_cut(&site, &columns[drawn], contest)? {
                return Ok(Some((cut, false)));
            }
        }
        if self.rules.fallback {
            let unused = (0..columns.len() as u32).filter(|column| !task.used.contains(column));
            for column in unused.chain(task.used.iter().copied()) {
                let contest = Contest::new(Balance, min_leaf, 0.0);
                if let Some(cut) = searcher.best_cut(&site, &[column], contest)? {
                    return Ok(Some((cut, true)));
                }
            }
        }
        Ok(None)
    }

    /// The split, and its left and right children.
    fn divide<'r>(
        &self,
        task: Task<'r>,
        (cut, is_fallback): (Cut, bool),
        searcher: &Searcher,
    ) -> Result<(Split, Task<'r>, Task<'r>)> {
        let Task { rows, summary, place: (start, depth), mut used, histogram } = task;
        let feature = &self.binning.features[cut.column];
        let levels = searcher.levels.split_at(searcher.levels_left);
        let (split, [left, right]) =
            Choice { cut, feature, levels, is_fallback }.divide(rows, &summary);
        if self.rules.fallback {
            used.retain(|&column| column as usize != cut.column);
            used.push(cut.column as u32);
        }
        let child = |(rows, summary), start, used| {
            let place = (start, depth + 1);
            Task { rows, summary, place, used, histogram: None }
        };
        let mut right = child(right, start + left.0.len(), used.clone());
        let mut left = child(left, start, used);
        match histogram {
            Some(whole) if left.rows.len() <= right.rows.len() => {
                self.hand_down(whole, &mut left, &mut right)?;
            }
            Some(whole) => self.hand_down(whole, &mut right, &mut left)?,
            None => {}
        }
        Ok((split, left, right))
    }

    /// Sums the smaller child's rows, and gets the larger child's sums by subtraction.
    fn hand_down(&self, whole: Histogram, smaller: &mut Task, larger: &mut Task) -> Result<()> {
        let serves = |histogram: &Histogram, task: &Task| {
            self.may_cut(task) && histogram.is_precise_for(&task.summary, self.rules.min_leaf)
        };
        if self.is_large(larger) && serves(&whole, larger) {
            let part = self.histogram(smaller, whole.centre)?;
            larger.histogram = Some(whole.less(&part));
            smaller.histogram = Some(part).filter(|p| self.is_large(smaller) && serves(p, smaller));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::{Nodes, predict};

    #[test]
    fn a_step_inside_a_bin_is_found() {
        let x: Vec<f64> = (0..20_000).map(|row| f64::from(row * 7919 % 20_000)).collect();
        let y: Vec<f64> = x.iter().map(|&x| f64::from(x > 12_345.0)).collect();
        let (columns, weights) = ([Column::Numeric(&x)], vec![0.3; x.len()]);
        let data = Data { columns: &columns, ordered: &[false], y: &y, weights: &weights };
        let rules = Rules { min_leaf: 10, min_gain: 0.01, fallback: true, max_depth: usize::MAX };
        let nodes = Nodes::pack(&grow_tree(&data, rules, &Job::default()).unwrap());
        assert_eq!(*nodes.values, [12_345.5, 0.0, 1.0]);
        assert_eq!(predict(&nodes, &columns, &Job::default()).unwrap(), y);
    }
}
