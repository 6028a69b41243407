//! A forest's quantiles at its own rows, as if each row's cluster had not been sampled: from the
//! trees that lacked the cluster, and the rows of other clusters that share the leaf.

use std::ops::Range;

use rayon::prelude::*;

use super::bags::bag_factors;
use super::conditional::ForestWeights;
use super::data::Data;
use super::forest::Resampling;
use super::nodes::Nodes;
use super::route::Router;
use crate::design::Bootstrap;
use crate::error::ensure;
use crate::{Job, Result};

/// One tree's training rows, leaf after leaf.
struct Neighbours {
    ids: Vec<u32>,
    /// For each row asked about, its leaf's part of `ids`; empty if the tree saw its cluster.
    leaves: Vec<Range<u32>>,
}

/// For each of the distinct `rows`, a quantile per share; NaN where no tree lacked its cluster.
/// `sampling` and `min_leaf` are those that grew the forest. `job` advances by rows.
pub fn out_of_bag_quantiles(
    nodes: &Nodes,
    data: &Data,
    (sampling, min_leaf): (Resampling, usize),
    rows: &[u32],
    shares: &[f64],
    job: &Job,
) -> Result<Vec<f64>> {
    data.check()?;
    let (height, Resampling { clusters, strata, seed, .. }) = (data.y.len(), sampling);
    let known = clusters.iter().all(|&cluster| (cluster as usize) < strata.len());
    ensure(known && clusters.len() == height, "each row needs a cluster")?;
    ensure(rows.iter().all(|&row| (row as usize) < height), "a row is out of range")?;
    let no_shrinkage = vec![1.0; strata.iter().max().map_or(0, |&last| last as usize + 1)];
    let bootstrap = Bootstrap::new(strata, &no_shrinkage, seed)?;
    let trees = nodes.link(data.columns.len())?;
    let mut positions = vec![None; height];
    rows.iter().enumerate().for_each(|(position, &row)| positions[row as usize] = Some(position));

    let gather = |(tree, &root): (usize, &usize)| {
        let factors = bag_factors(&bootstrap, clusters, min_leaf, tree, job)?;
        let (mut ids, mut leaves) = (Vec::new(), vec![0..0; rows.len()]);
        Router::new(&trees, data.columns).route(root, 0..height, job, |_, members| {
            let left_out =
                members.iter().filter(|&&id| factors[clusters[id as usize] as usize] == 0.0);
            let start = ids.len();
            for position in left_out.filter_map(|&id| positions[id as usize]) {
                if ids.len() == start {
                    ids.extend(members);
                }
                leaves[position] = start as u32..ids.len() as u32;
            }
        })?;
        Ok(Neighbours { ids, leaves })
    };
    let by_tree: Vec<Neighbours> =
        trees.roots.par_iter().enumerate().map(gather).collect::<Result<_>>()?;

    let read = |pooled: &mut ForestWeights, (position, &row): (usize, &u32)| {
        job.check()?;
        let mut is_known = false;
        for Neighbours { ids, leaves } in &by_tree {
            let leaf = &ids[leaves[position].start as usize..leaves[position].end as usize];
            let others = leaf.iter().filter(|&&id| clusters[id as usize] != clusters[row as usize]);
            let weight: f64 = others.clone().map(|&id| data.weights[id as usize]).sum();
            others.for_each(|&id| pooled.add(id, data.weights[id as usize] / weight));
            is_known |= weight > 0.0;
        }
        job.advance(1);
        if !is_known {
            return Ok(vec![f64::NAN; shares.len()]);
        }
        let ecdf = pooled.drain(data);
        Ok(shares.iter().map(|&share| ecdf.quantile(share)).collect())
    };
    let by_row: Vec<Vec<f64>> = (rows.par_iter().enumerate())
        .map_init(|| ForestWeights::new(height), read)
        .collect::<Result<_>>()?;
    Ok(by_row.concat())
}
