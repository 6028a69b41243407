//! Many trees, each on a bootstrap sample of clusters.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::bins::Binning;
use super::grow::{Data, Grower, Lottery, Rules};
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
    /// Per column, the fall in the weighted sum of squared errors over all trees.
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
    let members: Vec<Member> = (0..plan.trees)
        .into_par_iter()
        .with_max_len(1)
        .map(|tree| nursery.grow(tree))
        .collect::<Result<_>>()?;

    let (mut nodes, mut gains) = (Nodes::default(), vec![0.0; data.columns.len()]);
    let (mut bags, mut smallest_leaf) = (Vec::new(), usize::MAX);
    for member in members {
        job.check()?;
        nodes.append(&member.nodes);
        gains.iter_mut().zip(member.gains).for_each(|(sum, gain)| *sum += gain);
        smallest_leaf = smallest_leaf.min(member.smallest_leaf);
        bags.push(member.in_bag);
    }
    let is_out = |tree: usize, row: usize| bags[tree][row / 64] >> (row % 64) & 1 == 0;
    let out_of_bag = average(&nodes, data.columns, job, is_out)?;
    Ok(Forest { nodes, gains, out_of_bag, smallest_leaf })
}

struct Nursery<'a> {
    data: &'a Data<'a>,
    plan: Resampling<'a>,
    bins: &'a [u8],
    bootstrap: Bootstrap<'a>,
    grower: Grower<'a>,
}

impl Nursery<'_> {
    fn grow(&self, tree: usize) -> Result<Member> {
        let (width, stride) = (self.data.columns.len(), self.grower.binning.stride);
        let mut rows = self.draw(tree)?;
        let mut bins = Vec::with_capacity(rows.len() * stride);
        let mut in_bag = vec![0; self.data.y.len().div_ceil(64)];
        for id in rows.iter().map(|row| row.id as usize) {
            bins.extend_from_slice(&self.bins[id * stride..][..stride]);
            in_bag[id / 64] |= 1 << (id % 64);
        }
        let lottery = (self.plan.draws < width).then(|| {
            let mut random = ChaCha8Rng::seed_from_u64(self.plan.seed);
            // The bootstrap counts its streams from the other end.
            random.set_stream(!(tree as u64));
            Lottery { random, draws: self.plan.draws }
        });
        let rows = Rows { rows: &mut rows, bins: &mut bins, stride };
        let grown = self.grower.grow_alone(rows, lottery)?;
        let mut gains = vec![0.0; width];
        grown.iter().flat_map(|node| &node.split).for_each(|s| gains[s.column] += s.gain);
        let smallest_leaf = grown.iter().map(|node| node.summary.rows).min().unwrap_or(0);
        self.grower.job.advance(1);
        Ok(Member { nodes: Nodes::pack(&grown), gains, smallest_leaf, in_bag })
    }

    /// A cluster drawn twice doubles its rows' weights, so `min_leaf` counts distinct respondents.
    /// A draw with too few of them for one leaf is made again, and in the end all rows serve.
    fn draw(&self, tree: usize) -> Result<Vec<Row>> {
        const ATTEMPTS: usize = 20;
        for attempt in 0..ATTEMPTS {
            self.grower.job.check()?;
            let factors = self.bootstrap.factors(tree * ATTEMPTS + attempt);
            let factors = self.plan.clusters.iter().map(|&cluster| factors[cluster as usize]);
            let drawn = factors.enumerate().filter(|&(_, factor)| factor > 0.0);
            let rows: Vec<Row> = drawn.map(|(id, factor)| self.data.row(id, factor)).collect();
            if rows.len() >= self.grower.rules.min_leaf.max(1) {
                return Ok(rows);
            }
        }
        Ok((0..self.data.y.len()).map(|id| self.data.row(id, 1.0)).collect())
    }
}
