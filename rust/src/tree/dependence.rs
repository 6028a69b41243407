//! The weighted total of the trees' predictions, with some columns set to each of a few points.
//!
//! The pairs of a row and a point that reach a node are all pairs of some rows and some points. So
//! a split divides either the rows or the points, and one descent serves every point.

use std::ops::Range;

use rayon::prelude::*;

use super::nodes::{Linked, Nodes};
use super::route::block_rows;
use super::sides::Divider;
use crate::column::StoredColumn;
use crate::error::ensure;
use crate::{Job, Result};

/// The descents are shared out in at most so many parts, each with totals of its own.
const MAX_PARTS: usize = 32;

/// The values that the columns at `positions` take, with a row for each point.
#[derive(Debug, Clone, Copy)]
pub struct Points<'a> {
    pub positions: &'a [usize],
    pub columns: &'a [StoredColumn<'a>],
}

/// Σ w ŷ for each point, and within it for each label.
pub fn dependence_totals(
    nodes: &Nodes,
    columns: &[StoredColumn],
    weights: &[f64],
    points: Points,
    job: &Job,
) -> Result<Vec<f64>> {
    let trees = nodes.link(columns.len())?;
    let known = points.positions.iter().all(|&position| position < columns.len());
    ensure(known && points.positions.len() == points.columns.len(), "a point needs its columns")?;
    let (mut columns, mut is_set) = (columns.to_vec(), vec![false; columns.len()]);
    for (&position, &column) in points.positions.iter().zip(points.columns) {
        (columns[position], is_set[position]) = (column, true);
    }
    let (count, size) =
        (points.columns.first().map_or(0, StoredColumn::height), block_rows(&trees));
    let (tree_count, outputs) = (trees.roots.len(), count * nodes.labels.max(1));
    // A block goes down every tree before the next block starts, while its values are in cache.
    let descents = weights.len().div_ceil(size) * tree_count;
    let part = |part: usize| {
        let (divider, totals) = (Divider::new(&trees, &columns), vec![0.0; outputs]);
        let mut walk = Descent { trees: &trees, divider, is_set: &is_set, weights, totals };
        for descent in part * descents / MAX_PARTS..(part + 1) * descents / MAX_PARTS {
            let start = descent / tree_count * size;
            walk.add(descent % tree_count, start..weights.len().min(start + size), count, job)?;
        }
        Ok(walk.totals)
    };
    let parts: Vec<Vec<f64>> = (0..MAX_PARTS).into_par_iter().map(part).collect::<Result<_>>()?;
    let total = |output| parts.iter().map(|part| part[output]).sum::<f64>() / tree_count as f64;
    Ok((0..outputs).map(total).collect())
}

struct Descent<'a> {
    trees: &'a Linked<'a>,
    divider: Divider<'a>,
    /// Per column: whether it holds the points, and not the rows.
    is_set: &'a [bool],
    weights: &'a [f64],
    totals: Vec<f64>,
}

impl Descent<'_> {
    fn add(&mut self, tree: usize, rows: Range<usize>, points: usize, job: &Job) -> Result<()> {
        // The rows, then the points. A subtree reorders its part of each, but keeps it whole.
        let mut ids = [rows, 0..points].map(|ids| ids.map(|id| id as u32).collect::<Vec<_>>());
        let mut stack = vec![(self.trees.roots[tree], ids.each_ref().map(|ids| 0..ids.len()))];
        while let Some((node, parts)) = stack.pop() {
            job.check()?;
            let Ok(column) = usize::try_from(self.trees.nodes.columns[node]) else {
                let [rows, points] = [0, 1].map(|kind| &ids[kind][parts[kind].clone()]);
                self.arrive(self.trees.prediction(tree, node), rows, points);
                continue;
            };
            let kind = usize::from(self.is_set[column]);
            let Range { start, end } = parts[kind];
            let middle = start + self.divider.divide(node, column, &mut ids[kind][start..end]);
            let right = self.trees.links[node].target as usize;
            for (child, side) in [(right, middle..end), (node + 1, start..middle)] {
                if !side.is_empty() {
                    let mut parts = parts.clone();
                    parts[kind] = side;
                    stack.push((child, parts));
                }
            }
        }
        Ok(())
    }

    fn arrive(&mut self, prediction: &[f64], rows: &[u32], points: &[u32]) {
        let weight: f64 = rows.iter().map(|&row| self.weights[row as usize]).sum();
        for &point in points {
            let totals = &mut self.totals[point as usize * prediction.len()..];
            totals.iter_mut().zip(prediction).for_each(|(total, value)| *total += weight * value);
        }
    }
}
