//! Watches the gradients of the variables outside the working set.
//!
//! A variable's columns are orthonormal under the weights w, so when the weighted residuals move
//! by d, its gradient moves by at most √(Σ d²/w). A gradient is computed afresh only when that
//! bound no longer shows it to be small enough.

use rayon::prelude::*;

use super::norm;
use crate::glm::Basis;
use crate::{Job, Result};

/// Cells that one task reads.
const TASK_CELLS: usize = 1 << 16;

#[derive(Debug, Clone, Copy)]
pub struct Outsider {
    pub group: usize,
    /// √size, its multiple of λ.
    pub weight: f64,
    /// The size of its gradient when last computed, and a bound on that size now.
    pub pull: f64,
    bound: f64,
}

#[derive(Debug, Default)]
pub struct Screen {
    pub outsiders: Vec<Outsider>,
    /// The residuals at which the bounds hold.
    residual: Vec<f64>,
}

impl Screen {
    pub fn new(basis: &Basis, groups: &[usize]) -> Self {
        let outsider = |&group: &usize| {
            let weight = (basis.groups[group].size as f64).sqrt();
            Outsider { group, weight, pull: 0.0, bound: f64::INFINITY }
        };
        Self { outsiders: groups.iter().map(outsider).collect(), residual: Vec::new() }
    }

    /// Afterwards every `pull` is exact, unless it is known to be at most `level`·weight.
    pub fn update(
        &mut self,
        basis: &Basis,
        weights: &[f64],
        residual: &[f64],
        level: f64,
        job: &Job,
    ) -> Result<()> {
        let moves = self.residual.iter().zip(residual).zip(weights).filter(|&(_, &w)| w > 0.0);
        let drift =
            moves.map(|((old, new), w)| (new - old) * ((new - old) / w)).sum::<f64>().sqrt();
        residual.clone_into(&mut self.residual);
        self.outsiders.iter_mut().for_each(|outsider| outsider.bound += drift);
        let unsure = |o: &&mut Outsider| o.bound > o.pull && o.bound > level * o.weight;
        let mut unsure: Vec<_> = self.outsiders.iter_mut().filter(unsure).collect();
        let count = (TASK_CELLS / residual.len()).next_multiple_of(4).max(8);
        unsure.par_chunks_mut(count).try_for_each(|outsiders| {
            let span = basis.span(&outsiders.iter().map(|o| o.group).collect::<Vec<_>>());
            let score = span.transposed(residual, job)?;
            for (outsider, (_, coordinates, _)) in outsiders.iter_mut().zip(span.layout()) {
                outsider.pull = norm(&score[coordinates]);
                outsider.bound = outsider.pull;
            }
            Ok(())
        })
    }

    /// Removes and gives the strongest `most` of those whose pull exceeds `level`·weight.
    pub fn take_above(&mut self, level: f64, most: usize) -> Vec<usize> {
        let above = self.outsiders.iter().filter(|o| o.pull > level * o.weight);
        let mut above: Vec<_> = above.map(|o| (o.pull / o.weight, o.group)).collect();
        above.sort_by(|a, b| b.0.total_cmp(&a.0));
        let groups: Vec<_> = above.iter().take(most).map(|&(_, group)| group).collect();
        self.remove(&groups);
        groups
    }

    pub fn remove(&mut self, groups: &[usize]) {
        let mut sorted = groups.to_vec();
        sorted.sort_unstable();
        if !sorted.is_empty() {
            self.outsiders.retain(|outsider| sorted.binary_search(&outsider.group).is_err());
        }
    }
}
