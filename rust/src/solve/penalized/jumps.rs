//! Moves to and from zero, for penalties under which zero is always a local minimum.

use rayon::prelude::*;

use super::quadratic::Block;
use super::solver::Solver;
use crate::Result;
use crate::linalg::kernels::norm;

/// A tie between a variable's two minima, as at λ_max, is no reason to move.
const MARGIN: f64 = 1e-9;
/// Each refused jump is tried again, shorter, with this much more curvature.
const CURVATURE_FACTOR: f64 = 1.25;

impl Solver<'_> {
    /// The curvature of a group's own quadratic problem at the current point.
    pub fn curvature_of(&self, group: usize) -> f64 {
        if self.model.data.family.is_quadratic() {
            return 1.0;
        }
        let own = |predictor| self.model.curvature(&self.at.curvature, (predictor, predictor));
        let bounds =
            (0..self.model.shape().rest).map(|at| self.basis.groups[group].curvature(&own(at)));
        bounds.fold(f64::MIN_POSITIVE, f64::max)
    }

    /// Moves each variable whose own quadratic problem is lowest elsewhere. True if any moved.
    pub fn jump(&mut self) -> Result<bool> {
        self.update_screen(0.0)?;
        let Self { quadratic, screen, .. } = &*self;
        let entering = screen.candidates.par_iter().filter(|c| {
            quadratic.penalty.entry(c.gradient_norm(), self.curvature_of(c.group))
                > quadratic.lambda * c.weight
        });
        let entering: Vec<_> = entering.map(|candidate| candidate.group).collect();
        self.screen.remove(&entering);
        if !self.admit(&entering)? {
            return Err(crate::Error::Invalid(
                "Too many variables enter at once. Raise lambdas.".into(),
            ));
        }
        // The strongest go first, and may leave the others no reason to follow.
        let mut blocks: Vec<_> =
            self.quadratic.blocks.iter().filter(|b| b.weight > 0.0).cloned().collect();
        let gradient = |block: &Block| norm(&self.state.score[block.range.clone()]) / block.weight;
        blocks.sort_by(|a, b| gradient(b).total_cmp(&gradient(a)));
        blocks.iter().try_fold(false, |moved, block| Ok(self.jump_one(block)? || moved))
    }

    fn jump_one(&mut self, block: &Block) -> Result<bool> {
        self.job.check()?;
        let (penalty, lambda) = (self.quadratic.penalty, self.quadratic.lambda * block.weight);
        let at_zero = norm(&self.state.theta[block.range.clone()]) == 0.0;
        let (mut h, mut direction) = (self.curvature_of(block.group), Vec::new());
        loop {
            let target = block.unpenalized_target(&self.state, h, &mut direction);
            let entry = penalty.entry(h * target, h) / lambda;
            let size = match at_zero {
                true if entry > 1.0 + MARGIN => penalty.descend(target, target, h, lambda),
                false if entry < 1.0 - MARGIN => 0.0,
                _ => return Ok(false),
            };
            let mut trial = self.state.clone();
            for (coordinate, direction) in block.range.clone().zip(&direction) {
                self.quadratic.set(&mut trial, coordinate, size * direction);
            }
            if self.move_to(trial)? {
                return Ok(true);
            }
            h *= CURVATURE_FACTOR;
        }
    }
}
