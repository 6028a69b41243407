//! Fitted trees as flat arrays, which is how they are kept and saved.
//!
//! Nodes are in preorder, one tree after another. That order alone fixes the shape, so there are
//! no links that a damaged file could bend into a cycle.

use std::borrow::Cow;

use super::rows::Summary;
use super::split::Split;
use crate::Result;
use crate::error::ensure;

/// A node as it is grown.
#[derive(Debug, Clone)]
pub(super) struct Node<const K: usize> {
    pub position: Position,
    pub summary: Summary<K>,
    pub split: Option<Split>,
}

/// Sorting by position puts nodes in preorder.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub rows_before: usize,
    pub depth: usize,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Nodes<'a> {
    /// The column that each node cuts, or −1 for a leaf.
    pub columns: Cow<'a, [i32]>,
    /// A numeric cut's threshold, or a leaf's mean. A leaf of labels has zero.
    pub values: Cow<'a, [f64]>,
    pub flags: Cow<'a, [u8]>,
    /// How many entries of `levels` each node has: those that go to its lighter child, ascending.
    pub level_counts: Cow<'a, [u16]>,
    pub levels: Cow<'a, [u16]>,
    /// How many labels the outcome has, or zero; and their shares, leaf after leaf.
    pub labels: usize,
    pub shares: Cow<'a, [f64]>,
}

/// What a single tree knows of each node, beyond how it routes rows.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Figures {
    pub rows: Vec<i64>,
    pub weights: Vec<f64>,
    /// A mean, or a share for each label, node after node.
    pub estimates: Vec<f64>,
    pub gains: Vec<f64>,
    /// The readable thresholds.
    pub cuts: Vec<f64>,
    /// Of the root.
    pub sse: f64,
}

impl Figures {
    pub(super) fn push<const K: usize>(&mut self, node: &Node<K>, labels: usize) {
        self.rows.push(node.summary.rows as i64);
        self.weights.push(node.summary.weight);
        self.estimates.extend(&node.summary.mean[..labels.max(1)]);
        self.gains.push(node.split.as_ref().map_or(0.0, |split| split.gain));
        self.cuts.push(node.split.as_ref().map_or(0.0, Split::readable_threshold));
    }
}

/// What routing needs to know of a node, beyond its own entries.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Link {
    /// A split's right child (its left is the next node), or a leaf's number within its tree.
    pub target: u32,
    pub first_level: u32,
}

#[derive(Debug)]
pub(super) struct Linked<'a> {
    pub nodes: &'a Nodes<'a>,
    pub links: Vec<Link>,
    pub roots: Vec<usize>,
}

impl Nodes<'_> {
    pub(super) fn new(labels: usize) -> Self {
        Self { labels, ..Self::default() }
    }

    pub(super) fn push<const K: usize>(&mut self, node: &Node<K>) {
        let (column, value, flags, levels) = match &node.split {
            Some(split) => (split.column as i32, split.threshold(), split.flags, &split.levels[..]),
            None if K == 1 => (-1, node.summary.mean[0], 0, &[][..]),
            None => {
                self.shares.to_mut().extend(&node.summary.mean[..self.labels]);
                (-1, 0.0, 0, &[][..])
            }
        };
        self.columns.to_mut().push(column);
        self.values.to_mut().push(value);
        self.flags.to_mut().push(flags);
        self.level_counts.to_mut().push(levels.len() as u16);
        self.levels.to_mut().extend(levels.iter().copied());
    }

    pub fn append(&mut self, other: &Nodes) {
        self.columns.to_mut().extend_from_slice(&other.columns);
        self.values.to_mut().extend_from_slice(&other.values);
        self.flags.to_mut().extend_from_slice(&other.flags);
        self.level_counts.to_mut().extend_from_slice(&other.level_counts);
        self.levels.to_mut().extend_from_slice(&other.levels);
        self.shares.to_mut().extend_from_slice(&other.shares);
    }

    /// The number of trees, if the arrays describe whole trees on columns with these numbers of
    /// levels (zero for a numeric one).
    pub fn validate(&self, levels: &[usize]) -> Result<usize> {
        let linked = self.link(levels.len())?;
        ensure(self.values.iter().all(|value| value.is_finite()), "a node's value is not finite")?;
        for (node, &column) in self.columns.iter().enumerate() {
            let count = usize::try_from(column).map_or(0, |column| levels[column]);
            let listed = linked.levels(node);
            let in_range = listed.last().is_none_or(|&last| usize::from(last) < count);
            ensure(in_range && listed.is_sorted_by(|a, b| a < b), "a node's levels are invalid")?;
        }
        Ok(linked.roots.len())
    }

    pub(super) fn link(&self, width: usize) -> Result<Linked<'_>> {
        let count = self.columns.len();
        let lengths = [self.values.len(), self.flags.len(), self.level_counts.len()];
        ensure(lengths == [count; 3], "the node arrays differ in length")?;
        ensure(count.max(self.levels.len()) < u32::MAX as usize, "there are too many nodes")?;
        let (mut links, mut roots) = (Vec::<Link>::with_capacity(count), Vec::new());
        let (mut awaiting_right, mut leaves, mut levels) = (Vec::<usize>::new(), 0, 0);
        let mut after_leaf = true;
        for (node, (&column, &listed)) in self.columns.iter().zip(&*self.level_counts).enumerate() {
            ensure((-1..width as i32).contains(&column), "a node's column is out of range")?;
            if after_leaf {
                if let Some(parent) = awaiting_right.pop() {
                    links[parent].target = node as u32;
                } else {
                    roots.push(node);
                    leaves = 0;
                }
            }
            links.push(Link { target: leaves, first_level: levels as u32 });
            levels += usize::from(listed);
            after_leaf = column < 0;
            if after_leaf {
                leaves += 1;
            } else {
                awaiting_right.push(node);
            }
        }
        ensure(count > 0 && awaiting_right.is_empty(), "a tree is cut short")?;
        ensure(levels == self.levels.len(), "the nodes' levels do not add up")?;
        let leaves = leaves_before(count, roots.len());
        ensure(self.shares.len() == leaves * self.labels, "the shares do not match the leaves")?;
        Ok(Linked { nodes: self, links, roots })
    }
}

/// In so many nodes of whole trees: each has one leaf more than it has splits.
fn leaves_before(nodes: usize, trees: usize) -> usize {
    nodes.midpoint(trees)
}

impl Linked<'_> {
    pub fn leaf_count(&self, tree: usize) -> usize {
        let end = self.roots.get(tree + 1).copied().unwrap_or(self.links.len());
        leaves_before(end - self.roots[tree], 1)
    }

    /// The mean, or the labels' shares, in a `leaf` node of this `tree`.
    #[inline(always)]
    pub fn prediction(&self, tree: usize, leaf: usize) -> &[f64] {
        if self.nodes.labels == 0 {
            return &self.nodes.values[leaf..=leaf];
        }
        let number = leaves_before(self.roots[tree], tree) + self.links[leaf].target as usize;
        &self.nodes.shares[number * self.nodes.labels..][..self.nodes.labels]
    }

    pub fn levels(&self, node: usize) -> &[u16] {
        let first = self.links[node].first_level as usize;
        &self.nodes.levels[first..first + usize::from(self.nodes.level_counts[node])]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shaped(columns: &[i32]) -> Nodes<'_> {
        Nodes {
            columns: columns.into(),
            values: vec![0.0; columns.len()].into(),
            flags: vec![0; columns.len()].into(),
            level_counts: vec![0; columns.len()].into(),
            ..Nodes::default()
        }
    }

    #[test]
    fn preorder_fixes_the_links() {
        let nodes = shaped(&[0, 0, -1, -1, -1, -1]);
        let linked = nodes.link(1).unwrap();
        assert_eq!(linked.roots, [0, 5]);
        assert_eq!(linked.links.iter().map(|l| l.target).collect::<Vec<_>>(), [4, 3, 0, 1, 2, 0]);
    }

    #[test]
    fn broken_shapes_are_refused() {
        for columns in [&[][..], &[0], &[0, -1], &[1, -1, -1], &[-2]] {
            assert!(shaped(columns).validate(&[0]).is_err(), "{columns:?}");
        }
    }
}
