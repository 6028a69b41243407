//! A forest's estimate of the outcome's distribution at new rows: the mean over trees of the
//! weighted distribution of the training rows that share the leaf (Meinshausen 2006).

use rayon::prelude::*;

use super::grow::Data;
use super::nodes::{Linked, Nodes};
use super::route::Router;
use crate::ecdf::Ecdf;
use crate::{Column, Job, Result};

/// How many (tree, new row) pairs are held at once.
const BATCH_PAIRS: usize = 1 << 23;

/// One tree's training rows, leaf after leaf.
#[derive(Default)]
struct Leaves {
    members: Vec<u32>,
    /// Per leaf: its part of `members`, and their weight.
    spans: Vec<(u32, u32, f64)>,
}

impl Leaves {
    fn new(trees: &Linked, root: usize, data: &Data, job: &Job) -> Result<Self> {
        let mut leaves = Self { members: Vec::with_capacity(data.y.len()), spans: Vec::new() };
        Router::new(trees, data.columns).route(root, 0..data.y.len(), job, |leaf, ids| {
            let start = leaves.members.len() as u32;
            let weight = ids.iter().map(|&id| data.weights[id as usize]).sum();
            leaves.members.extend_from_slice(ids);
            leaves.spans.resize(trees.links[leaf].target as usize, (0, 0, 0.0));
            leaves.spans.push((start, ids.len() as u32, weight));
        })?;
        Ok(leaves)
    }

    /// Adds each member's share of the leaf to `shares`, and notes those that had none.
    fn spread(&self, leaf: u32, weights: &[f64], shares: &mut [f64], touched: &mut Vec<u32>) {
        let (start, len, weight) = self.spans.get(leaf as usize).copied().unwrap_or_default();
        let per_weight = 1.0 / weight;
        for &id in &self.members[start as usize..][..len as usize] {
            if shares[id as usize] == 0.0 {
                touched.push(id);
            }
            shares[id as usize] += weights[id as usize] * per_weight;
        }
    }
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
    let roots = || trees.roots.par_iter();
    let leaves: Vec<Leaves> =
        roots().map(|&root| Leaves::new(&trees, root, data, job)).collect::<Result<_>>()?;
    let (height, width) = (columns.first().map_or(0, Column::len), points.len().max(1));
    let batch = (BATCH_PAIRS / leaves.len()).max(1);
    let mut out = vec![0.0; height * points.len()];
    for (index, out) in out.chunks_mut(batch * width).enumerate() {
        let rows = index * batch..index * batch + out.len() / width;
        let reach = |&root: &usize| {
            let mut reached = vec![0; rows.len()];
            Router::new(&trees, columns).route(root, rows.clone(), job, |leaf, ids| {
                let number = trees.links[leaf].target;
                ids.iter().for_each(|&id| reached[id as usize - rows.start] = number);
            })?;
            Ok(reached)
        };
        let reached: Vec<Vec<u32>> = roots().map(reach).collect::<Result<_>>()?;
        out.par_chunks_mut(width).enumerate().try_for_each_init(
            || (vec![0.0; data.y.len()], Vec::new()),
            |(shares, touched), (row, out)| {
                for (leaves, reached) in leaves.iter().zip(&reached) {
                    leaves.spread(reached[row], data.weights, shares, touched);
                }
                let pair =
                    |id: u32| (data.y[id as usize], std::mem::take(&mut shares[id as usize]));
                let ecdf = Ecdf::new(touched.drain(..).map(pair));
                out.iter_mut().zip(points).for_each(|(out, &point)| *out = read(&ecdf, point));
                job.advance(1);
                job.check()
            },
        )?;
    }
    Ok(out)
}
