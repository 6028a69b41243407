//! Many trees, each on a bootstrap sample of clusters.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::bags::bag_factors;
use super::bins::Binning;
use super::data::{Data, with_width};
use super::grow::{FeatureSampler, Grower, PendingNode, Rules};
use super::nodes::Nodes;
use super::out_of_bag::OutOfBag;
use super::rows::{Row, Rows};
use super::sides::Divider;
use super::walk::leaves_by_bins;
use crate::design::Bootstrap;
use crate::error::ensure;
use crate::{Job, Result};

/// From this height, nodes have bins large enough for `sub_bins`. A single tree does without them:
/// its large nodes see every column, and so mostly find a strong cut.
const SUB_BIN_ROWS: usize = 1 << 15;

#[derive(Debug, Clone, Copy)]
pub struct Resampling<'a> {
    /// Each row's cluster, and each cluster's stratum.
    pub clusters: &'a [u32],
    pub strata: &'a [u32],
    pub trees: usize,
    /// How many columns each node draws: `max_features` in Python.
    pub mtry: usize,
    pub seed: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Forest {
    pub nodes: Nodes<'static>,
    /// Per column, the out-of-bag gain of its splits over all trees. It may be negative.
    pub gains: Vec<f64>,
    /// Each row's mean prediction by the trees that lacked its cluster; NaN if none did.
    /// With labels, a row has a share for each.
    pub out_of_bag: Vec<f64>,
    pub smallest_leaf: usize,
}

struct FittedTree<const K: usize> {
    nodes: Nodes<'static>,
    /// Per node.
    means: Vec<[f64; K]>,
    out_of_bag: OutOfBag,
    smallest_leaf: usize,
}

/// Takes trees as they finish and adds them up in their own order, so the sums keep their bits.
struct ForestSums<const K: usize> {
    forest: Forest,
    /// Per row, the trees that lacked its cluster.
    counts: Vec<u32>,
    added: usize,
    /// Trees that finished before their turn.
    waiting: BTreeMap<usize, FittedTree<K>>,
}

impl<const K: usize> ForestSums<K> {
    fn new(data: &Data) -> Self {
        let height = data.y.len();
        let forest = Forest {
            nodes: Nodes::new(data.labels),
            gains: vec![0.0; data.columns.len()],
            out_of_bag: vec![0.0; height * data.labels.max(1)],
            smallest_leaf: usize::MAX,
        };
        Self { forest, counts: vec![0; height], added: 0, waiting: BTreeMap::new() }
    }

    fn outputs(&self) -> usize {
        self.forest.nodes.labels.clamp(1, K)
    }

    fn add(&mut self, index: usize, tree: FittedTree<K>) {
        self.waiting.insert(index, tree);
        while let Some(tree) = self.waiting.remove(&self.added) {
            let (outputs, forest) = (self.outputs(), &mut self.forest);
            forest.nodes.append(&tree.nodes);
            forest.gains.iter_mut().zip(tree.out_of_bag.gains).for_each(|(sum, gain)| *sum += gain);
            forest.smallest_leaf = forest.smallest_leaf.min(tree.smallest_leaf);
            for (row, leaf) in tree.out_of_bag.leaves {
                let sums = &mut forest.out_of_bag[row as usize * outputs..][..outputs];
                sums.iter_mut()
                    .zip(&tree.means[leaf as usize])
                    .for_each(|(sum, mean)| *sum += mean);
                self.counts[row as usize] += 1;
            }
            self.added += 1;
        }
    }

    fn finish(mut self) -> Forest {
        let outputs = self.outputs();
        for (sums, count) in self.forest.out_of_bag.chunks_mut(outputs).zip(self.counts) {
            sums.iter_mut().for_each(|sum| *sum /= f64::from(count));
        }
        self.forest
    }
}

/// `job` advances by one for each tree.
pub fn grow_forest(data: &Data, rules: Rules, sampling: Resampling, job: &Job) -> Result<Forest> {
    data.check()?;
    ensure(sampling.trees > 0 && sampling.mtry > 0, "a forest needs a tree and a column to draw")?;
    let known = sampling.clusters.iter().all(|&cluster| (cluster as usize) < sampling.strata.len());
    ensure(known && sampling.clusters.len() == data.y.len(), "each row needs a cluster")?;
    with_width!(data, grow_forest_of(data, rules, sampling, job))
}

fn grow_forest_of<const K: usize>(
    data: &Data,
    rules: Rules,
    sampling: Resampling,
    job: &Job,
) -> Result<Forest> {
    let (binning, bins) = Binning::new(data, data.y.len() >= SUB_BIN_ROWS, job)?;
    let stratum_count = sampling.strata.iter().max().map_or(0, |&last| last as usize + 1);
    let no_shrinkage = vec![1.0; stratum_count];
    let bootstrap = Bootstrap::new(sampling.strata, &no_shrinkage, sampling.seed)?;
    let grower = Grower { binning: &binning, rules, job };
    let builder = TreeBuilder { data, sampling, bins: &bins, bootstrap, grower };
    let sums = Mutex::new(ForestSums::<K>::new(data));
    // Each thread takes the next tree when it is free, and reuses its memory.
    (0..sampling.trees).par_bridge().try_for_each_init(Bag::default, |bag, tree| {
        let fitted = builder.grow(tree, bag)?;
        sums.lock().unwrap_or_else(PoisonError::into_inner).add(tree, fitted);
        Ok(())
    })?;
    Ok(sums.into_inner().unwrap_or_else(PoisonError::into_inner).finish())
}

/// The rows drawn for one tree, and the others.
#[derive(Default)]
struct Bag {
    rows: Vec<Row>,
    bins: Vec<u8>,
    left_out: Vec<u32>,
}

struct TreeBuilder<'a, const K: usize> {
    data: &'a Data<'a>,
    sampling: Resampling<'a>,
    bins: &'a [u8],
    bootstrap: Bootstrap<'a>,
    grower: Grower<'a, K>,
}

impl<const K: usize> TreeBuilder<'_, K> {
    fn grow(&self, tree: usize, bag: &mut Bag) -> Result<FittedTree<K>> {
        let (width, stride) = (self.data.columns.len(), self.grower.binning.stride);
        self.draw(tree, bag)?;
        let sampler = (self.sampling.mtry < width).then(|| {
            let mut random = ChaCha8Rng::seed_from_u64(self.sampling.seed);
            // The bootstrap counts its streams from the other end.
            random.set_stream(!(tree as u64));
            FeatureSampler { random, mtry: self.sampling.mtry }
        });
        let (mut nodes, mut means, mut smallest_leaf) =
            (Nodes::new(self.data.labels), Vec::new(), usize::MAX);
        let rows = Rows { rows: &mut bag.rows, bins: &mut bag.bins, stride };
        // Trees run side by side, so each keeps all its nodes on one thread.
        self.grower.grow(PendingNode::root(rows), sampler, Some, |node| {
            nodes.push(&node);
            means.push(node.summary.mean);
            smallest_leaf = smallest_leaf.min(node.summary.rows);
        })?;
        let linked = nodes.link(width)?;
        let (divider, bins) =
            (Divider::new(&linked, self.data.columns), (self.grower.binning, self.bins));
        let leaves = leaves_by_bins(divider, bins, &bag.left_out, self.grower.job)?;
        let leaves = bag.left_out.iter().copied().zip(leaves).collect();
        let out_of_bag = OutOfBag::measure(&linked, &means, self.data, leaves);
        self.grower.job.advance(1);
        Ok(FittedTree { nodes, means, out_of_bag, smallest_leaf })
    }

    /// A cluster drawn twice doubles its rows' weights, so `min_leaf` counts distinct respondents.
    fn draw(&self, tree: usize, bag: &mut Bag) -> Result<()> {
        let (clusters, min_leaf) = (self.sampling.clusters, self.grower.rules.min_leaf);
        let factors = bag_factors(&self.bootstrap, clusters, min_leaf, tree, self.grower.job)?;
        let Bag { rows, bins, left_out } = bag;
        rows.resize(clusters.len(), Row::new(self.data, 0, 1.0));
        left_out.resize(clusters.len(), 0);
        let mut count = 0;
        for (id, &cluster) in clusters.iter().enumerate() {
            rows[count] = Row::new(self.data, id, factors[cluster as usize]);
            left_out[id - count] = id as u32;
            count += usize::from(factors[cluster as usize] > 0.0);
        }
        rows.truncate(count);
        left_out.truncate(clusters.len() - count);
        let stride = self.grower.binning.stride;
        bins.resize(count * stride, 0);
        for (row, out) in rows.iter().zip(bins.chunks_exact_mut(stride)) {
            out.copy_from_slice(&self.bins[row.id as usize * stride..][..stride]);
        }
        Ok(())
    }
}
