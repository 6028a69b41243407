//! Toth and Eltinge's four steps, applied from the root down without recursion.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rayon::Scope;
use rayon::prelude::*;

use super::bins::Binning;
use super::criterion::{Balance, Gain};
use super::data::{Data, with_width};
use super::histogram::Histogram;
use super::nodes::{Figures, Node, Nodes, Position};
use super::rows::{Row, Rows, Summary};
use super::scan::{BestSplit, Cut};
use super::search::{NodeView, Searcher};
use super::split::{ChosenCut, Split};
use crate::{Job, Result};

/// From this many rows per bin, a node's histogram is worth its memory and is kept for its children.
const ROWS_PER_BIN: usize = 4;
/// From this many bytes of bins, a subtree is offered to other threads.
const PARALLEL_BYTES: usize = 1 << 13;

#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub min_leaf: usize,
    /// The share of a node's sum of squares that its best cut must remove.
    pub min_gain: f64,
    /// Failing that, whether to halve the least recently used column.
    pub fallback: bool,
    pub max_depth: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Tree {
    pub nodes: Nodes<'static>,
    pub figures: Figures,
}

/// `job` advances by the rows of each finished leaf.
pub fn grow_tree(data: &Data, rules: Rules, job: &Job) -> Result<Tree> {
    data.check()?;
    with_width!(data, grow_tree_of(data, rules, job))
}

fn grow_tree_of<const K: usize>(data: &Data, rules: Rules, job: &Job) -> Result<Tree> {
    let (binning, mut bins) = Binning::new(data, false, job)?;
    let ids = (0..data.y.len()).into_par_iter().with_min_len(1 << 14);
    let mut rows: Vec<Row> = ids.map(|id| Row::new(data, id, 1.0)).collect();
    let root =
        PendingNode::<K>::root(Rows { rows: &mut rows, bins: &mut bins, stride: binning.stride });
    let (grower, parts) = (Grower { binning: &binning, rules, job }, Mutex::new(Vec::new()));
    rayon::scope(|scope| grow_in_parallel(grower, root, scope, &parts));
    let parts = parts.into_inner().unwrap_or_else(PoisonError::into_inner);
    let mut grown = parts.into_iter().collect::<Result<Vec<_>>>()?.concat();
    grown.sort_unstable_by_key(|node| node.position);
    let mut nodes = Nodes::new(data.labels);
    let mut figures = Figures { sse: grown[0].summary.sse, ..Figures::default() };
    for node in &grown {
        nodes.push(node);
        figures.push(node, data.labels);
    }
    Ok(Tree { nodes, figures })
}

/// Grows a subtree here, handing its large subtrees to whichever thread is free.
fn grow_in_parallel<'a, const K: usize>(
    grower: Grower<'a, K>,
    node: PendingNode<'a, K>,
    scope: &Scope<'a>,
    parts: &'a Mutex<Vec<Result<Vec<Node<K>>>>>,
) {
    let keep = |sibling: PendingNode<'a, K>| {
        if sibling.rows.bins.len() < PARALLEL_BYTES {
            return Some(sibling);
        }
        scope.spawn(move |scope| grow_in_parallel(grower, sibling, scope, parts));
        None
    };
    let mut nodes = Vec::new();
    let part = grower.grow(node, None, keep, |node| nodes.push(node)).map(|()| nodes);
    let leaves = part.iter().flatten().filter(|node| node.split.is_none());
    grower.job.advance(leaves.map(|leaf| leaf.summary.rows).sum());
    parts.lock().unwrap_or_else(PoisonError::into_inner).push(part);
}

/// A node that has yet to be cut. It is moved often, so its boxes keep it small.
pub(super) struct PendingNode<'a, const K: usize> {
    rows: Rows<'a>,
    summary: Summary<K>,
    position: Position,
    /// The columns cut on the path from the root, least recent first.
    used: Box<[u32]>,
    histogram: Option<Box<Histogram<K>>>,
}

impl<'a, const K: usize> PendingNode<'a, K> {
    pub fn root(rows: Rows<'a>) -> Self {
        let summary = rows.summarize(rows.first_outcome());
        Self { rows, summary, position: Position::default(), used: Box::default(), histogram: None }
    }
}

/// The random columns that each node of a forest's tree may cut.
pub(super) struct FeatureSampler {
    pub random: ChaCha8Rng,
    pub mtry: usize,
}

impl FeatureSampler {
    /// Fills `columns[drawn]` from the columns not drawn yet, by Fisher and Yates's shuffle.
    fn draw(&mut self, columns: &mut [u32], drawn: Range<usize>) {
        for index in drawn {
            let other = self.random.random_range(index as u32..columns.len() as u32);
            columns.swap(index, other as usize);
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Grower<'a, const K: usize> {
    pub binning: &'a Binning<'a>,
    pub rules: Rules,
    pub job: &'a Job,
}

impl<const K: usize> Grower<'_, K> {
    /// Calls `emit` on the nodes in preorder. `keep` gives back each right child, unless it sends
    /// it to another thread.
    pub fn grow<'r>(
        &self,
        root: PendingNode<'r, K>,
        mut sampler: Option<FeatureSampler>,
        keep: impl Fn(PendingNode<'r, K>) -> Option<PendingNode<'r, K>>,
        mut emit: impl FnMut(Node<K>),
    ) -> Result<()> {
        let mut searcher = Searcher::default();
        let mut columns: Vec<u32> = (0..self.binning.features.len() as u32).collect();
        let mut stack = vec![root];
        while let Some(mut node) = stack.pop() {
            let mut grown = Node { position: node.position, summary: node.summary, split: None };
            if self.may_cut(&node) {
                if sampler.is_none() && node.histogram.is_none() && self.is_large(&node) {
                    node.histogram = Some(self.histogram(&node, node.summary.mean)?);
                }
                if let Some(cut) = self.choose(&node, &mut searcher, &mut columns, &mut sampler)? {
                    let (split, left, right) = self.divide(node, cut, &searcher)?;
                    grown.split = Some(split);
                    stack.extend(keep(right));
                    stack.push(left);
                }
            }
            emit(grown);
        }
        Ok(())
    }

    fn may_cut(&self, node: &PendingNode<K>) -> bool {
        node.rows.len() / 2 >= self.rules.min_leaf
            && node.position.depth < self.rules.max_depth
            && !node.summary.is_constant
    }

    fn is_large(&self, node: &PendingNode<K>) -> bool {
        node.rows.len() * self.binning.features.len() >= ROWS_PER_BIN * self.binning.total_bins
    }

    fn histogram(&self, node: &PendingNode<K>, centre: [f64; K]) -> Result<Box<Histogram<K>>> {
        Histogram::new(self.binning, &node.rows, &node.summary, centre, self.job).map(Box::new)
    }

    /// The cut to make, and whether it is the fallback.
    fn choose(
        &self,
        node: &PendingNode<K>,
        searcher: &mut Searcher<K>,
        columns: &mut [u32],
        sampler: &mut Option<FeatureSampler>,
    ) -> Result<Option<(Cut, bool)>> {
        let Self { binning, job, rules: Rules { min_leaf, min_gain, .. } } = *self;
        let PendingNode { rows, summary, histogram, .. } = node;
        let view = NodeView { binning, rows, summary, histogram: histogram.as_deref(), job };
        let by_gain = BestSplit::new(Gain::new(summary), min_leaf, min_gain * summary.sse);
        // A draw of columns that offers no cut is followed by another.
        let mtry = sampler.as_ref().map_or(columns.len(), |sampler| sampler.mtry);
        for start in (0..columns.len()).step_by(mtry) {
            let drawn = start..columns.len().min(start + mtry);
            if let Some(sampler) = sampler {
                sampler.draw(columns, drawn.clone());
            }
            if let Some(cut) = searcher.best_cut(&view, &columns[drawn], by_gain)? {
                return Ok(Some((cut, false)));
            }
        }
        if self.rules.fallback {
            let unused = (0..columns.len() as u32).filter(|column| !node.used.contains(column));
            for column in unused.chain(node.used.iter().copied()) {
                let by_balance = BestSplit::new(Balance, min_leaf, 0.0);
                if let Some(cut) = searcher.best_cut(&view, &[column], by_balance)? {
                    return Ok(Some((cut, true)));
                }
            }
        }
        Ok(None)
    }

    /// The split, and its left and right children.
    fn divide<'r>(
        &self,
        node: PendingNode<'r, K>,
        (cut, is_fallback): (Cut, bool),
        searcher: &Searcher<K>,
    ) -> Result<(Split, PendingNode<'r, K>, PendingNode<'r, K>)> {
        let PendingNode { rows, summary, position, mut used, histogram } = node;
        let feature = &self.binning.features[cut.column];
        let levels = searcher.levels.split_at(searcher.levels_left);
        let (split, [left, right]) =
            ChosenCut { cut, feature, levels, is_fallback }.divide(rows, &summary);
        if self.rules.fallback {
            let others = used.iter().copied().filter(|&column| column as usize != cut.column);
            used = others.chain([cut.column as u32]).collect();
        }
        let child = |(rows, summary), rows_before, used| {
            let position = Position { rows_before, depth: position.depth + 1 };
            PendingNode { rows, summary, position, used, histogram: None }
        };
        let mut right = child(right, position.rows_before + left.0.len(), used.clone());
        let mut left = child(left, position.rows_before, used);
        if let Some(whole) = histogram {
            self.pass_histogram(whole, [&mut left, &mut right])?;
        }
        Ok((split, left, right))
    }

    /// Sums the smaller child's rows, and gets the larger child's sums by subtraction.
    fn pass_histogram(
        &self,
        whole: Box<Histogram<K>>,
        mut children: [&mut PendingNode<K>; 2],
    ) -> Result<()> {
        children.sort_by_key(|child| child.rows.len());
        let [smaller, larger] = children;
        let is_usable = |histogram: &Histogram<K>, node: &PendingNode<K>| {
            self.may_cut(node) && histogram.is_precise_for(&node.summary, self.rules.min_leaf)
        };
        if self.is_large(larger) && is_usable(&whole, larger) {
            let part = self.histogram(smaller, whole.centre)?;
            larger.histogram = Some(Box::new(whole.minus(&part)));
            let worth_keeping = self.is_large(smaller) && is_usable(&part, smaller);
            smaller.histogram = worth_keeping.then_some(part);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::column::{Numbers, StoredColumn};
    use crate::tree::predict;

    #[test]
    fn a_step_inside_a_bin_is_found() {
        let x: Vec<f64> = (0..20_000).map(|row| f64::from(row * 7919 % 20_000)).collect();
        let y: Vec<f64> = x.iter().map(|&x| f64::from(x > 12_345.0)).collect();
        let (columns, weights) = ([StoredColumn::Numeric(Numbers::F64(&x))], vec![0.3; x.len()]);
        let data =
            Data { columns: &columns, ordered: &[false], y: &y, labels: 0, weights: &weights };
        let rules = Rules { min_leaf: 10, min_gain: 0.01, fallback: true, max_depth: usize::MAX };
        let nodes = grow_tree(&data, rules, &Job::default()).unwrap().nodes;
        assert_eq!(*nodes.values, [12_345.5, 0.0, 1.0]);
        assert_eq!(predict(&nodes, &columns, &Job::default()).unwrap(), y);
    }
}
