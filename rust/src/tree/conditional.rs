//! A forest's estimate of the outcome's distribution at new rows: the mean over trees of the
//! weighted distribution of the training rows that share the leaf (Meinshausen 2006).

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::data::Data;
use super::nodes::{Linked, Nodes};
use super::route::Router;
use crate::ecdf::Ecdf;
use crate::{Column, Job, Result};

/// How many (tree, new row) pairs are held at once.
const BATCH_PAIRS: usize = 1 << 23;
/// So many rows of a leaf with one outcome take no more room when merged. Merging adds
/// their weights earlier, which moves only the last bits.
const MERGED_TIES: usize = 4;

#[derive(Debug, Clone, Default)]
struct Leaf {
    singles: Range<u32>,
    merged: Range<u32>,
    weight: f64,
}

/// One tree's training rows, leaf after leaf.
#[derive(Default)]
struct LeafRows {
    singles: Vec<u32>,
    /// A row that stands for others with its outcome, and the weight of them all.
    merged: Vec<(u32, f64)>,
    leaves: Vec<Leaf>,
}

impl LeafRows {
    fn new(trees: &Linked, root: usize, data: &Data, by_y: &[usize], job: &Job) -> Result<Self> {
        let mut leaf_rows = Self::default();
        Router::new(trees, data.columns).route(root, by_y.iter().copied(), job, |leaf, ids| {
            leaf_rows.leaves.resize(trees.links[leaf].target as usize, Leaf::default());
            leaf_rows.add_leaf(ids, data);
        })?;
        leaf_rows.singles.shrink_to_fit();
        leaf_rows.merged.shrink_to_fit();
        Ok(leaf_rows)
    }

    fn add_leaf(&mut self, ids: &[u32], data: &Data) {
        let weight = |ids: &[u32]| ids.iter().map(|&id| data.weights[id as usize]).sum();
        let (singles, merged) = (self.singles.len() as u32, self.merged.len() as u32);
        for tied in ids.chunk_by(|&a, &b| data.y[a as usize] == data.y[b as usize]) {
            if tied.len() < MERGED_TIES {
                self.singles.extend(tied.iter().copied());
            } else {
                self.merged.push((tied[0], weight(tied)));
            }
        }
        self.leaves.push(Leaf {
            singles: singles..self.singles.len() as u32,
            merged: merged..self.merged.len() as u32,
            weight: weight(ids),
        });
    }

    /// Calls `add(row, its share of the leaf's weight)`.
    fn visit(&self, leaf: u32, weights: &[f64], mut add: impl FnMut(u32, f64)) {
        let Some(Leaf { singles, merged, weight }) = self.leaves.get(leaf as usize) else { return };
        for &id in &self.singles[singles.start as usize..singles.end as usize] {
            add(id, weights[id as usize] / weight);
        }
        for &(id, tied) in &self.merged[merged.start as usize..merged.end as usize] {
            add(id, tied / weight);
        }
    }
}

/// Pools the leaves that a new row reaches. `shares` is zero between calls.
pub(super) struct ForestWeights {
    shares: Vec<f64>,
    touched: Vec<u32>,
}

impl ForestWeights {
    pub fn new(height: usize) -> Self {
        Self { shares: vec![0.0; height], touched: Vec::new() }
    }

    pub fn add(&mut self, id: u32, share: f64) {
        if self.shares[id as usize] == 0.0 {
            self.touched.push(id);
        }
        self.shares[id as usize] += share;
    }

    fn distribution(&mut self, leaf_rows: &[LeafRows], leaves: &[u32], data: &Data) -> Ecdf {
        for (leaf_rows, &leaf) in leaf_rows.iter().zip(leaves) {
            leaf_rows.visit(leaf, data.weights, |id, share| self.add(id, share));
        }
        self.drain(data)
    }

    /// The distribution of what was added.
    pub fn drain(&mut self, data: &Data) -> Ecdf {
        let Self { shares, touched } = self;
        let pair = |id: u32| (data.y[id as usize], std::mem::take(&mut shares[id as usize]));
        Ecdf::new(touched.drain(..).map(pair))
    }
}

/// The leaf of each of `rows` in every tree, row after row.
fn leaves_by_row(
    trees: &Linked,
    columns: &[Column],
    rows: Range<usize>,
    job: &Job,
) -> Result<Vec<u32>> {
    let count = trees.roots.len();
    let (mut by_row, mut router) = (vec![0; rows.len() * count], Router::new(trees, columns));
    for (tree, &root) in trees.roots.iter().enumerate() {
        router.route(root, rows.clone(), job, |leaf, ids| {
            for &id in ids {
                by_row[(id as usize - rows.start) * count + tree] = trees.links[leaf].target;
            }
        })?;
    }
    Ok(by_row)
}

/// `read(F, point)` for each new row and point, row after row. `job` advances by rows.
pub fn conditional_distributions(
    nodes: &Nodes,
    data: &Data,
    columns: &[Column],
    points: &[f64],
    read: fn(&Ecdf, f64) -> f64,
    job: &Job,
) -> Result<Vec<f64>> {
    data.check()?;
    let trees = nodes.link(columns.len().min(data.columns.len()))?;
    let mut by_y: Vec<usize> = (0..data.y.len()).collect();
    by_y.par_sort_unstable_by(|&a, &b| data.y[a].total_cmp(&data.y[b]).then(a.cmp(&b)));
    let gather = |&root: &usize| LeafRows::new(&trees, root, data, &by_y, job);
    let leaf_rows: Vec<LeafRows> = trees.roots.par_iter().map(gather).collect::<Result<_>>()?;

    let (height, count) = (columns.first().map_or(0, Column::len), leaf_rows.len());
    let (batch, mut out) = ((BATCH_PAIRS / count).max(1), Vec::new());
    for start in (0..height).step_by(batch) {
        let by_row = leaves_by_row(&trees, columns, start..height.min(start + batch), job)?;
        // With a few coded predictors, many rows reach the same leaves, and those are large.
        let mut repeats = FxHashMap::<&[u32], usize>::default();
        by_row.chunks(count).for_each(|leaves| *repeats.entry(leaves).or_default() += 1);
        let weights = || ForestWeights::new(data.y.len());
        let answers: FxHashMap<&[u32], Vec<f64>> = (repeats.into_par_iter())
            .map_init(weights, |weights, (leaves, rows)| {
                let ecdf = weights.distribution(&leaf_rows, leaves, data);
                job.advance(rows);
                job.check().map(|()| (leaves, points.iter().map(|&t| read(&ecdf, t)).collect()))
            })
            .collect::<Result<_>>()?;
        by_row.chunks(count).for_each(|leaves| out.extend(&answers[leaves]));
    }
    Ok(out)
}
