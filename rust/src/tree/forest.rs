//! Many trees, each on a bootstrap sample of clusters.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::bins::Binning;
use super::grow::{Data, Grower, Lottery, Rules};
use super::held_out::HeldOut;
use super::nodes::Nodes;
use super::rows::{Row, Rows};
use crate::design::Bootstrap;
use crate::error::ensure;
use crate::{Job, Result};

#[derive(Debug, Clone, Copy)]
pub struct Resampling<'a> {
    /// Each row's cluster, and each cluster's stratum.
    pub clusters: &'a [u32],
    pub strata: &'a [u32],
    pub trees: usize,
    /// How many columns each node draws.
    pub draws: usize,
    pub seed: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Forest {
    pub nodes: Nodes<'static>,
    /// Per column, the out-of-bag gain of its splits over all trees. It may be negative.
    pub gains: Vec<f64>,
    /// Each row's mean prediction by the trees that lacked its cluster; NaN if none did.
    pub out_of_bag: Vec<f64>,
    pub smallest_leaf: usize,
}

struct Member {
    nodes: Nodes<'static>,
    held_out: HeldOut,
    smallest_leaf: usize,
}

/// Takes trees as they finish and adds them up in their own order, so the sums keep their bits.
struct Harvest {
    forest: Forest,
    votes: Vec<u32>,
    taken: usize,
    early: BTreeMap<usize, Member>,
}

impl Harvest {
    fn new(height: usize, width: usize) -> Self {
        let (gains, out_of_bag) = (vec![0.0; width], vec![0.0; height]);
        let forest =
            Forest { nodes: Nodes::default(), gains, out_of_bag, smallest_leaf: usize::MAX };
        Self { forest, votes: vec![0; height], taken: 0, early: BTreeMap::new() }
    }

    fn add(&mut self, tree: usize, member: Member) {
        self.early.insert(tree, member);
        while let Some(Member { nodes, held_out, smallest_leaf }) = self.early.remove(&self.taken) {
            let forest = &mut self.forest;
            forest.nodes.append(&nodes);
            forest.gains.iter_mut().zip(held_out.gains).for_each(|(sum, gain)| *sum += gain);
            forest.smallest_leaf = forest.smallest_leaf.min(smallest_leaf);
            for (row, leaf) in held_out.leaves {
                forest.out_of_bag[row as usize] += nodes.values[leaf as usize];
                self.votes[row as usize] += 1;
            }
            self.taken += 1;
        }
    }

    fn finish(mut self) -> Forest {
        let sums = self.forest.out_of_bag.iter_mut();
        sums.zip(self.votes).for_each(|(sum, votes)| *sum /= f64::from(votes));
        self.forest
    }
}

/// `job` advances by one for each tree.
pub fn grow_forest(data: &Data, rules: Rules, plan: Resampling, job: &Job) -> Result<Forest> {
    data.check()?;
    ensure(plan.trees > 0 && plan.draws > 0, "a forest needs a tree and a column to draw")?;
    let known = plan.clusters.iter().all(|&cluster| (cluster as usize) < plan.strata.len());
    ensure(known && plan.clusters.len() == data.y.len(), "each row needs a cluster")?;
    let (binning, bins) = Binning::new(data, job)?;
    let unshrunk = vec![1.0; plan.strata.iter().max().map_or(0, |&last| last as usize + 1)];
    let bootstrap = Bootstrap::new(plan.strata, &unshrunk, plan.seed)?;
    let grower = Grower { binning: &binning, rules, job };
    let nursery = Nursery { data, plan, bins: &bins, bootstrap, grower };
    let harvest = Mutex::new(Harvest::new(data.y.len(), data.columns.len()));
    // Each thread takes the next tree when it is free, and reuses its memory.
    (0..plan.trees).par_bridge().try_for_each_init(Bag::default, |bag, tree| {
        let member = nursery.grow(tree, bag)?;
        harvest.lock().unwrap_or_else(PoisonError::into_inner).add(tree, member);
        Ok(())
    })?;
    Ok(harvest.into_inner().unwrap_or_else(PoisonError::into_inner).finish())
}

/// The rows drawn for one tree.
#[derive(Default)]
struct Bag {
    rows: Vec<Row>,
    bins: Vec<u8>,
}

struct Nursery<'a> {
    data: &'a Data<'a>,
    plan: Resampling<'a>,
    bins: &'a [u8],
    bootstrap: Bootstrap<'a>,
    grower: Grower<'a>,
}

impl Nursery<'_> {
    fn grow(&self, tree: usize, bag: &mut Bag) -> Result<Member> {
        let (width, stride) = (self.data.columns.len(), self.grower.binning.stride);
        self.draw(tree, &mut bag.rows)?;
        let in_bag = self.copy_bins(bag);
        let lottery = (self.plan.draws < width).then(|| {
            let mut random = ChaCha8Rng::seed_from_u64(self.plan.seed);
            // The bootstrap counts its streams from the other end.
            random.set_stream(!(tree as u64));
            Lottery { random, draws: self.plan.draws }
        });
        let (mut nodes, mut means, mut smallest_leaf) = (Nodes::default(), Vec::new(), usize::MAX);
        let rows = Rows { rows: &mut bag.rows, bins: &mut bag.bins, stride };
        self.grower.grow_alone(rows, lottery, |node| {
            nodes.push(&node);
            means.push(node.summary.mean);
            smallest_leaf = smallest_leaf.min(node.summary.rows);
        })?;
        let left_out = (0..self.data.y.len()).filter(|&row| !in_bag[row]);
        let held_out = HeldOut::measure(&nodes, &means, self.data, left_out, self.grower.job)?;
        self.grower.job.advance(1);
        Ok(Member { nodes, held_out, smallest_leaf })
    }

    /// A cluster drawn twice doubles its rows' weights, so `min_leaf` counts distinct respondents.
    /// A draw with too few of them for one leaf is made again, and in the end all rows serve.
    fn draw(&self, tree: usize, rows: &mut Vec<Row>) -> Result<()> {
        const ATTEMPTS: usize = 20;
        let height = self.data.y.len();
        rows.resize(height, self.data.row(0, 1.0));
        for attempt in 0..ATTEMPTS {
            self.grower.job.check()?;
            let (factors, mut count) = (self.bootstrap.factors(tree * ATTEMPTS + attempt), 0);
            for (id, &cluster) in self.plan.clusters.iter().enumerate() {
                rows[count] = self.data.row(id, factors[cluster as usize]);
                count += usize::from(factors[cluster as usize] > 0.0);
            }
            if count >= self.grower.rules.min_leaf.max(1) {
                rows.truncate(count);
                return Ok(());
            }
        }
        *rows = (0..height).map(|id| self.data.row(id, 1.0)).collect();
        Ok(())
    }

    /// Gives the bag's rows their bins, and says which rows are in it.
    fn copy_bins(&self, bag: &mut Bag) -> Vec<bool> {
        let stride = self.grower.binning.stride;
        let mut in_bag = vec![false; self.data.y.len()];
        bag.bins.resize(bag.rows.len() * stride, 0);
        for (row, out) in bag.rows.iter().zip(bag.bins.chunks_exact_mut(stride)) {
            let id = row.id as usize;
            out.copy_from_slice(&self.bins[id * stride..][..stride]);
            in_bag[id] = true;
        }
        in_bag
    }
}
