//! Many trees, each on a bootstrap sample of clusters.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::bins::Binning;
use super::grow::{Data, Grower, Lottery, Rules};
use super::importance::held_out_gains;
use super::nodes::Nodes;
use super::route::average;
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
    gains: Vec<f64>,
    smallest_leaf: usize,
    /// A bit per row.
    in_bag: Vec<u64>,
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
    // Each thread takes the next tree when it is free, and reuses its memory.
    let grow = |bag: &mut Bag, tree| nursery.grow(tree, bag).map(|member| (tree, member));
    let mut members: Vec<(usize, Member)> =
        (0..plan.trees).par_bridge().map_init(Bag::default, grow).collect::<Result<_>>()?;
    members.sort_unstable_by_key(|&(tree, _)| tree);

    let (mut nodes, mut gains) = (Nodes::default(), vec![0.0; data.columns.len()]);
    let (mut bags, mut smallest_leaf) = (Vec::new(), usize::MAX);
    for (_, member) in members {
        job.check()?;
        nodes.append(&member.nodes);
        gains.iter_mut().zip(member.gains).for_each(|(sum, gain)| *sum += gain);
        smallest_leaf = smallest_leaf.min(member.smallest_leaf);
        bags.push(member.in_bag);
    }
    let out_of_bag = average(&nodes, data.columns, job, |tree, row| is_out(&bags[tree], row))?;
    Ok(Forest { nodes, gains, out_of_bag, smallest_leaf })
}

fn is_out(in_bag: &[u64], row: usize) -> bool {
    in_bag[row / 64] >> (row % 64) & 1 == 0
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
        let left_out = (0..self.data.y.len()).filter(|&row| is_out(&in_bag, row));
        let gains = held_out_gains(&nodes, &means, self.data, left_out, self.grower.job)?;
        self.grower.job.advance(1);
        Ok(Member { nodes, gains, smallest_leaf, in_bag })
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

    /// Gives the bag's rows their bins, and returns a bit for each row that is in it.
    fn copy_bins(&self, bag: &mut Bag) -> Vec<u64> {
        let stride = self.grower.binning.stride;
        let mut in_bag = vec![0; self.data.y.len().div_ceil(64)];
        bag.bins.resize(bag.rows.len() * stride, 0);
        for (row, out) in bag.rows.iter().zip(bag.bins.chunks_exact_mut(stride)) {
            let id = row.id as usize;
            out.copy_from_slice(&self.bins[id * stride..][..stride]);
            in_bag[id / 64] |= 1 << (id % 64);
        }
        in_bag
    }
}
