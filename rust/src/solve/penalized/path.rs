//! The warm-started path down a grid of λ.

use super::duplicates::duplicates;
use super::penalty::Penalty;
use super::solver::{Ending, Solver};
use crate::error::ensure;
use crate::linalg::kernels::norm;
use crate::objective::Model;
use crate::solve::newton::{Status, fit_glm};
use crate::{Job, Result};

/// A fit that leaves less than this share of the deviance is as good as perfect, as in glmnet.
const SATURATED: f64 = 1e-3;
/// Up to this many coordinates, one Hessian for all costs less than screening them.
const MAX_UNSCREENED: usize = 512;
/// The share of the outcome's size below which a gradient or a deviance is rounding error.
pub const NOISE: f64 = 1e-12;
/// The last λ over λ_max, as in glmnet. With more columns than rows, smaller ones only interpolate.
const TALL_DEPTH: f64 = 1e-4;
const WIDE_DEPTH: f64 = 1e-2;

#[derive(Debug, Clone, Copy)]
pub enum Grid<'a> {
    /// This many values, evenly spaced in logarithm down from λ_max.
    Spaced(usize),
    /// These values, in falling order.
    Given(&'a [f64]),
}

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub penalty: &'a dyn Penalty,
    /// The inputs that are not penalized.
    pub keep: &'a [usize],
    pub grid: Grid<'a>,
    /// The largest violation of stationarity, as a share of λ_max.
    pub tolerance: f64,
    /// The path is wanted only until it has more penalized coefficients than this.
    pub cap: usize,
}

#[derive(Debug, Clone)]
pub struct Point {
    pub lambda: f64,
    /// Per unit of weight.
    pub deviance: f64,
    /// Those that are not zero, by position.
    pub coefficients: Vec<(usize, f64)>,
    /// The penalized inputs in the model, with their numbers of free coefficients.
    pub active: Vec<(usize, usize)>,
    /// The solver's: those of the intercept, of the kept inputs in order, and of the `active`.
    pub coordinates: Vec<f64>,
    /// The deviance of these inputs without a penalty, if it came cheaply.
    pub refit_deviance: Option<f64>,
}

impl Point {
    /// The number of penalized coefficients in the model.
    pub fn size(&self) -> usize {
        self.active.iter().map(|&(_, size)| size).sum()
    }
}

#[derive(Debug, Clone)]
pub struct Path {
    /// Each is stationary.
    pub points: Vec<Point>,
    pub ending: Ending,
    /// Where the solver stood when it gave up on a λ. It is not a solution.
    pub abandoned: Option<Point>,
    pub lambda_max: f64,
    /// Pairs of an input that was left out, and the earlier one that it repeats.
    pub duplicates: Vec<(usize, usize)>,
    /// Per column, its mean and standard deviation.
    pub moments: Vec<(f64, f64)>,
}

pub fn path(model: &Model, settings: &Settings, job: &Job) -> Result<Path> {
    let basis = model.basis(job)?;
    let is_kept = |group: &usize| *group == 0 || settings.keep.contains(&(group - 1));
    let (kept, mut candidates): (Vec<_>, Vec<_>) = basis.varying().into_iter().partition(is_kept);
    let repeats = duplicates(&basis, &candidates, &model.weights, job)?;
    candidates.retain(|group| repeats.binary_search_by_key(group, |pair| pair.0).is_err());
    let width = kept
        .iter()
        .chain(&candidates)
        .map(|&group| model.coordinates(&basis, group))
        .sum::<usize>()
        - 1;
    let rows = model.weights.iter().filter(|&&weight| weight > 0.0).count();

    let start = fit_glm(model, &basis.span(&kept), model.null_intercept(), job)?;
    let mut solver =
        Solver::new((model, &basis), settings.penalty, (&kept, start.theta), &candidates, job)?;
    let lambda_max = set_tolerance(&mut solver, settings.tolerance)?;
    if width <= MAX_UNSCREENED.min(rows) {
        // A quadratic loss needs no further pass once all are in. Others wait until many are.
        solver.all_join_at = if model.data.family.is_quadratic() { 0 } else { width / 4 };
    }
    let lambdas =
        settings.grid.values(lambda_max, if width < rows { TALL_DEPTH } else { WIDE_DEPTH })?;
    let mut path = Path {
        points: Vec::new(),
        ending: Ending::Complete,
        abandoned: None,
        lambda_max,
        duplicates: repeats.iter().map(|&(later, first)| (later - 1, first - 1)).collect(),
        moments: basis.moments.clone(),
    };
    if start.status == Status::NotConverged {
        // The tolerance and λ_max were measured at a point that is no solution.
        path.ending = Ending::NotConverged;
    } else {
        path.follow(solver, &lambdas, settings.cap, 2 * width > rows)?;
    }
    Ok(path)
}

/// Sets the solver's tolerance from the gradients at the empty model, and gives λ_max.
fn set_tolerance(solver: &mut Solver, tolerance: f64) -> Result<f64> {
    solver.update_screen(0.0)?;
    let penalty = solver.quadratic.penalty;
    let (mut steepest, mut lambda_max) = (0.0_f64, 0.0_f64);
    for candidate in &solver.screen.candidates {
        let h = if penalty.jumps() { solver.curvature_of(candidate.group) } else { 1.0 };
        steepest = steepest.max(candidate.gradient_norm() / candidate.weight);
        lambda_max = lambda_max.max(penalty.entry(candidate.gradient_norm(), h) / candidate.weight);
    }
    // No gradient can be asked to fall below what the unpenalized fit left of its own.
    let noise = (NOISE * solver.model.outcome_size()).max(10.0 * norm(&solver.state.score));
    // The bridge's λ is not in the gradient's units, and can be far from it.
    solver.tolerance = (tolerance * lambda_max.clamp(1e-3 * steepest, steepest)).max(noise);
    Ok(if steepest > noise { lambda_max } else { 0.0 })
}

impl Grid<'_> {
    fn values(&self, lambda_max: f64, depth: f64) -> Result<Vec<f64>> {
        match *self {
            Self::Given(values) => {
                let valid = values.iter().all(|lambda| (0.0..f64::INFINITY).contains(lambda));
                ensure(valid, "lambdas must be finite and not negative")?;
                Ok(values.to_vec())
            }
            // Nothing can enter, so the path is one point.
            Self::Spaced(_) if lambda_max == 0.0 => Ok(vec![0.0]),
            Self::Spaced(count) => {
                let last = (count as f64 - 1.0).max(1.0);
                Ok((0..count).map(|step| lambda_max * depth.powf(step as f64 / last)).collect())
            }
        }
    }
}

impl Path {
    /// With rows to spare a near-perfect fit is still well determined, so only `few_rows` end there.
    fn follow(
        &mut self,
        mut solver: Solver,
        lambdas: &[f64],
        cap: usize,
        few_rows: bool,
    ) -> Result<()> {
        let saturated = solver.model.saturated();
        let null = (solver.at.loss - saturated).max(0.0);
        let can_separate = solver.model.data.family.can_separate() && saturated == 0.0;
        if can_separate && solver.quadratic.penalty.levels_off() {
            solver.floor = SATURATED * null;
        }
        for (step, &lambda) in lambdas.iter().enumerate() {
            let ending = solver.solve(lambda)?;
            let excess = (solver.at.loss - saturated).max(NOISE * null);
            let mut point = record(&solver, lambda, 2.0 * excess);
            if let Some(ending) = ending {
                (self.ending, self.abandoned) = (ending, Some(point));
                break;
            }
            let is_new = self.points.last().is_none_or(|last| last.active != point.active);
            if is_new && solver.quadratic.penalty.levels_off() {
                point.refit_deviance = solver.refit_gain()?.map(|gain| point.deviance - 2.0 * gain);
            }
            let past_cap = point.size() > cap;
            self.points.push(point);
            solver.job.advance(1);
            let is_saturated = (few_rows || can_separate) && excess < SATURATED * null;
            if (is_saturated || past_cap) && step + 1 < lambdas.len() {
                self.ending = if is_saturated { Ending::Saturated } else { Ending::Capped };
                break;
            }
        }
        Ok(())
    }
}

fn record(solver: &Solver, lambda: f64, deviance: f64) -> Point {
    let theta = &solver.state.theta;
    let beta = solver.working.to_coefficients(theta);
    let coefficients = beta.into_iter().enumerate().filter(|&(_, beta)| beta != 0.0).collect();
    let blocks = solver.quadratic.free_blocks(theta);
    let coordinates =
        blocks.iter().flat_map(|block| &theta[block.range.clone()]).copied().collect();
    let active = blocks.iter().filter(|block| block.weight > 0.0);
    let active = active.map(|block| (block.group - 1, block.range.len())).collect();
    Point { lambda, deviance, coefficients, active, coordinates, refit_deviance: None }
}
