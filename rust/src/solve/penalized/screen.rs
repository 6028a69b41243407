//! Watches the gradients of the variables outside the working set.
//!
//! A variable's columns are orthonormal under the weights w, so when the weighted residuals move
//! by d, its gradient moves by at most √(Σ d²/w). A [`Sketch`] of the column accounts for all but
//! about a hundredth of that. A gradient is computed afresh only when these bounds no longer show
//! it to be small enough.

use rayon::prelude::*;

use super::sketch::{Change, Sketch};
use crate::linalg::kernels::norm;
use crate::matrix::Basis;
use crate::objective::{Likelihood, Model};
use crate::{Job, Result};

/// Cells that one task reads.
const TASK_CELLS: usize = 1 << 17;

#[derive(Debug)]
pub struct Candidate {
    pub group: usize,
    /// √size, its multiple of λ.
    pub weight: f64,
    /// Its score, or for several columns the score's size, to within `slack`.
    score: f64,
    slack: f64,
    sketch: Option<Sketch>,
}

impl Candidate {
    pub fn gradient_norm(&self) -> f64 {
        self.score.abs()
    }

    fn follow(&mut self, change: &Change) {
        let (shift, error) = self.sketch.as_ref().map_or((0.0, change.size), |s| s.product(change));
        self.score += shift;
        self.slack += error;
    }
}

#[derive(Debug, Default)]
pub struct Screen {
    pub candidates: Vec<Candidate>,
    /// The residuals that the scores belong to.
    residual: Vec<f64>,
    roots: Vec<f64>,
}

impl Screen {
    pub fn add(&mut self, (model, basis): (&Model, &Basis), groups: &[usize]) {
        self.candidates.extend(groups.iter().map(|&group| {
            let weight = (model.coordinates(basis, group) as f64).sqrt();
            Candidate { group, weight, score: 0.0, slack: f64::INFINITY, sketch: None }
        }));
    }

    /// Afterwards every gradient is exact, unless it is known to be at most `level`·weight.
    pub fn update(
        &mut self,
        (model, basis): (&Model, &Basis),
        residual: &[f64],
        level: f64,
        job: &Job,
    ) -> Result<()> {
        // Those of the predictors that variables enter.
        let predictors = model.shape().rest;
        let residual = &residual[..predictors * model.weights.len()];
        let moved = !self.residual.is_empty() && self.residual != residual;
        if moved && self.roots.is_empty() {
            let roots: Vec<_> = model.weights.iter().map(|weight| weight.sqrt()).collect();
            self.roots = roots.repeat(predictors);
        }
        let change = moved.then(|| Change::new(&self.residual, residual, &self.roots));
        residual.clone_into(&mut self.residual);
        let (count, roots) = ((TASK_CELLS / residual.len()).max(4), &self.roots);
        self.candidates.par_chunks_mut(count).try_for_each(|candidates| {
            job.check()?;
            change.iter().for_each(|change| candidates.iter_mut().for_each(|c| c.follow(change)));
            let unsure = |c: &&mut Candidate| {
                c.slack > 0.0 && c.gradient_norm() + c.slack > level * c.weight
            };
            let mut unsure: Vec<_> = candidates.iter_mut().filter(unsure).collect();
            let span = basis.span(&unsure.iter().map(|c| c.group).collect::<Vec<_>>());
            let likelihood = Likelihood::new(model, span);
            let score = likelihood.transposed(residual, job)?;
            for (candidate, (group, coordinates, _)) in
                unsure.iter_mut().zip(likelihood.span.layout())
            {
                let score = &score[coordinates.start * predictors..coordinates.end * predictors];
                candidate.score = if let [only] = score { *only } else { norm(score) };
                candidate.slack = 0.0;
                if moved && level > 0.0 && candidate.sketch.is_none() && predictors == 1 {
                    candidate.sketch = group.scalar().map(|column| Sketch::new(&column, roots));
                }
            }
            Ok(())
        })
    }

    /// Removes and gives the strongest `most` of those whose gradient exceeds `level`·weight.
    pub fn take_above(&mut self, level: f64, most: usize) -> Vec<usize> {
        let above = self.candidates.iter().filter(|c| c.gradient_norm() > level * c.weight);
        let mut above: Vec<_> = above.map(|c| (c.gradient_norm() / c.weight, c.group)).collect();
        above.sort_by(|a, b| b.0.total_cmp(&a.0));
        let groups: Vec<_> = above.iter().take(most).map(|&(_, group)| group).collect();
        self.remove(&groups);
        groups
    }

    pub fn remove(&mut self, groups: &[usize]) {
        let mut sorted = groups.to_vec();
        sorted.sort_unstable();
        if !sorted.is_empty() {
            self.candidates.retain(|candidate| sorted.binary_search(&candidate.group).is_err());
        }
    }
}
