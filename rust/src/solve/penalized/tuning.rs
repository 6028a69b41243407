//! The choice of a point on the path: by a criterion, or by cross-validation.

use std::collections::BTreeMap;
use std::ops::Range;

use super::path::{Grid, NOISE, Path, Point, Settings, path};
use super::solver::Ending;
use super::subset::{gather, on_weighted_rows};
use crate::error::ensure;
use crate::matrix::{Basis, Block, ModelMatrix, Source};
use crate::objective::{Data, Distribution, Evaluation, Likelihood, Model};
use crate::solve::newton::newton;
use crate::{Job, Result};

/// Scores this close, as a share of their range, are tied. SCAD gives one model at many λ, and the
/// solver's last digits must not choose among them.
const TIE: f64 = 1e-9;
/// A refit's credit, in multiples of what the path itself has gained since the variables changed.
/// Without a limit, a point could win for a variable that has barely left zero.
const MAX_CREDIT: f64 = 3.0;

/// A misfit, plus a price for each penalized coefficient in the model.
#[derive(Debug, Clone, Copy)]
pub struct Criterion<'a> {
    /// The misfit is `scale` times the deviance per unit of weight, or times its logarithm.
    pub scale: f64,
    pub logarithmic: bool,
    /// Per input.
    pub prices: &'a [f64],
    /// A path is eligible until it has more penalized coefficients than this.
    pub cap: usize,
    /// Whether a model is credited with the misfit that its unpenalized refit saves.
    pub refits: bool,
}

impl Criterion<'_> {
    /// A score for each point, with no credit for a refit.
    pub fn penalized_scores(&self, points: &[Point]) -> Vec<f64> {
        points.iter().map(|point| self.misfit(point.deviance) + self.price(point)).collect()
    }

    /// A score for each point of `model`'s path, on which the inputs `keep` were not penalized.
    pub fn scores(
        &self,
        points: &[Point],
        (model, keep): (&Model, &[usize]),
        job: &Job,
    ) -> Result<Vec<f64>> {
        let mut scores = self.penalized_scores(points);
        if self.refits {
            let eligible = count_within(points, self.cap);
            self.credit_refits(&points[..eligible], &mut scores[..eligible], (model, keep), job)?;
        }
        Ok(scores)
    }

    fn misfit(&self, deviance: f64) -> f64 {
        self.scale * if self.logarithmic { deviance.max(f64::MIN_POSITIVE).ln() } else { deviance }
    }

    fn price(&self, point: &Point) -> f64 {
        point.active.iter().map(|&(input, size)| self.prices[input] * size as f64).sum()
    }

    /// Lowers the scores of each set of variables that could win, by what its refit gains over its
    /// best point. Among the λ that give one set, the least shrunk therefore stays ahead.
    fn credit_refits(
        &self,
        points: &[Point],
        scores: &mut [f64],
        (model, keep): (&Model, &[usize]),
        job: &Job,
    ) -> Result<()> {
        let mut sets: BTreeMap<Vec<usize>, Vec<usize>> = BTreeMap::new();
        for (position, point) in points.iter().enumerate() {
            let mut inputs: Vec<_> = point.active.iter().map(|&(input, _)| input).collect();
            inputs.sort_unstable();
            sets.entry(inputs).or_default().push(position);
        }
        let best = least(scores.iter().copied());
        for positions in sets.values() {
            let before = self.misfit(points[positions[0].saturating_sub(1)].deviance);
            let shrunk = self.misfit(least(positions.iter().map(|&at| points[at].deviance)));
            let most = MAX_CREDIT * (before - shrunk).max(0.0);
            if positions.iter().all(|&position| scores[position] - most >= best) {
                continue;
            }
            let refit = match points[positions[0]].refit_deviance {
                Some(deviance) => deviance,
                None => refit_deviance(model, keep, &points[positions[positions.len() - 1]], job)?,
            };
            let gain = shrunk - self.misfit(refit.max(NOISE * points[0].deviance));
            let credit = gain.max(0.0).min(most);
            positions.iter().for_each(|&position| scores[position] -= credit);
        }
        Ok(())
    }
}

fn least(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(f64::INFINITY, f64::min)
}

/// The deviance per unit of weight that a point's inputs leave without a penalty.
fn refit_deviance(model: &Model, keep: &[usize], point: &Point, job: &Job) -> Result<f64> {
    let kept = (0..model.data.inputs.len()).filter(|input| keep.contains(input));
    let positions: Vec<_> = kept.chain(point.active.iter().map(|&(input, _)| input)).collect();
    let inputs = gather(model.data.inputs, &positions);
    let basis = Basis::new(&inputs, &model.weights, job)?;
    let (span, mut at) = (basis.span(&basis.varying()), Evaluation::default());
    let fit = newton(&Likelihood::new(model, span.clone()), point.coordinates.clone(), job)?;
    model.evaluate::<false>(&span, &fit.theta, &mut at, job)?;
    Ok(2.0 * (at.loss - model.saturated()))
}

/// The position of the least score. Ties go to the earliest, which has the largest λ.
pub fn first_minimum(scores: &[f64]) -> usize {
    let finite = scores.iter().copied().filter(|score| score.is_finite());
    let (least, most) = finite.fold((f64::MAX, f64::MIN), |(a, b), s| (a.min(s), b.max(s)));
    scores.iter().position(|&score| score - least <= TIE * (most - least)).unwrap_or(0)
}

#[derive(Debug, Clone, Copy)]
pub enum Tuning<'a> {
    Criterion(Criterion<'a>),
    /// Each row's fold.
    Folds(&'a [u32]),
    /// The last λ of the grid.
    Last,
}

pub struct Selection {
    pub point: Point,
    /// Per coefficient, its column's mean.
    pub means: Vec<f64>,
    /// Whether a path that could not go on ended at the chosen point.
    pub cut_short: bool,
}

/// The whole selection under other weights: the path, then the choice. None if there is no fit.
pub fn select(
    data: Data,
    weights: &[f64],
    settings: &Settings,
    tuning: Tuning,
    job: &Job,
) -> Result<Option<Selection>> {
    ensure(weights.len() == data.y.len(), "one weight per row")?;
    if !weights.iter().any(|&weight| weight > 0.0) {
        return Ok(None);
    }
    on_weighted_rows(data, weights, |model, rows| {
        let Path { mut points, ending, moments, .. } = path(model, settings, job)?;
        let count = points.len();
        let eligible = &points[..count.min(1.max(count_within(&points, settings.cap)))];
        let chosen = match tuning {
            _ if count == 0 => return Ok(None),
            Tuning::Criterion(criterion) => {
                first_minimum(&criterion.scores(eligible, (model, settings.keep), job)?)
            }
            Tuning::Folds(folds) => {
                let lambdas: Vec<_> = eligible.iter().map(|point| point.lambda).collect();
                let folds = gather(folds, rows);
                let all = 0..folds.iter().max().map_or(0, |last| last + 1);
                first_minimum(&cross_validate(model, &folds, all, &lambdas, settings, job)?)
            }
            Tuning::Last => count - 1,
        };
        let failed = !matches!(ending, Ending::Complete | Ending::Saturated | Ending::Capped);
        let cut_short = failed && chosen + 1 == count;
        let means = model.columns(moments.len()).map(|column| moments[column].0).collect();
        Ok(Some(Selection { point: points.swap_remove(chosen), means, cut_short }))
    })
}

fn count_within(points: &[Point], cap: usize) -> usize {
    points.iter().take_while(|point| point.size() <= cap).count()
}

/// At each λ, the part of the cross-validated deviance that comes from the folds `held_out`.
/// It is NaN where some fold's path has no fit.
pub fn cross_validate(
    model: &Model,
    folds: &[u32],
    held_out: Range<u32>,
    lambdas: &[f64],
    settings: &Settings,
    job: &Job,
) -> Result<Vec<f64>> {
    ensure(folds.len() == model.weights.len(), "one fold per row")?;
    let settings = Settings { grid: Grid::Given(lambdas), ..*settings };
    let mut totals = vec![0.0; lambdas.len()];
    for fold in held_out {
        let rows = model.weights.iter().zip(folds);
        let (held, others): (Vec<_>, Vec<_>) =
            rows.map(|(&w, &own)| if own == fold { (w, 0.0) } else { (0.0, w) }).unzip();
        let share: f64 = held.iter().sum();
        if share == 0.0 || others.iter().all(|&w| w == 0.0) {
            continue;
        }
        let fitted = path(&Model::new(model.data, &others)?, &settings, job)?;
        let found = if matches!(model.data.family, Distribution::Cox) {
            // Risk sets within a fold would not compare its clusters with the others. So it is
            // scored by what it adds to their deviance (Verweij and van Houwelingen).
            let whole = deviances(model, &fitted, job)?.into_iter().zip(&fitted.points);
            whole.map(|(whole, point)| (whole - (1.0 - share) * point.deviance) / share).collect()
        } else {
            on_weighted_rows(model.data, &held, |held, _| deviances(held, &fitted, job))?
        };
        for (point, total) in totals.iter_mut().enumerate() {
            *total += share * found.get(point).filter(|d| d.is_finite()).unwrap_or(&f64::NAN);
        }
    }
    Ok(totals)
}

/// The deviance per unit of weight of each point of a path, on a model's rows.
fn deviances(model: &Model, fitted: &Path, job: &Job) -> Result<Vec<f64>> {
    let matrix = coefficient_matrix(model.data, &fitted.moments);
    let (saturated, mut at) = (model.saturated(), Evaluation::default());
    let deviance = |point: &Point| {
        let mut beta = vec![0.0; model.columns(fitted.moments.len()).count()];
        point.coefficients.iter().for_each(|&(column, value)| beta[column] = value);
        Ok(2.0 * (model.loss_at(&matrix, &beta, &mut at, job)? - saturated))
    };
    fitted.points.iter().map(deviance).collect()
}

/// The columns on the original scale. Null numbers stand at the means in `moments`.
fn coefficient_matrix<'a>(data: Data<'a>, moments: &[(f64, f64)]) -> ModelMatrix<'a> {
    let (mut blocks, mut column) = (vec![Block::plain(Source::One)], 1);
    for input in data.inputs {
        let (own, width) = input.blocks(|| moments[column].0);
        blocks.extend(own);
        column += width;
    }
    ModelMatrix::new(data.y.len(), blocks)
}
