//! The choice of a point on the path: by a criterion, or by cross-validation.

use super::subset::{gather, on_weighted_rows};
use super::{Ending, Grid, Path, Point, Settings, path};
use crate::error::ensure;
use crate::glm::family::Block;
use crate::glm::{Data, Matrix, Model, Scalar, Source, Term};
use crate::{Column, Job, Result};

/// Scores this close, as a share of their range, are tied.
const TIE: f64 = 1e-9;

/// A misfit, plus a price for each penalized coefficient in the model.
#[derive(Debug, Clone, Copy)]
pub struct Criterion<'a> {
    /// The misfit is `scale` times the deviance per unit of weight, or times its logarithm.
    pub scale: f64,
    pub logarithmic: bool,
    /// Per input.
    pub prices: &'a [f64],
}

impl Criterion<'_> {
    pub fn scores(&self, points: &[Point]) -> Vec<f64> {
        let score = |Point { deviance, active, .. }: &Point| {
            let misfit =
                if self.logarithmic { deviance.max(f64::MIN_POSITIVE).ln() } else { *deviance };
            let prices = active.iter().map(|&(input, size)| self.prices[input] * size as f64);
            self.scale * misfit + prices.sum::<f64>()
        };
        points.iter().map(score).collect()
    }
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
            Tuning::Criterion(criterion) => first_minimum(&criterion.scores(eligible)),
            Tuning::Folds(folds) => {
                cross_validate(model, &gather(folds, rows), settings, eligible, job)?
            }
            Tuning::Last => count - 1,
        };
        let cut_short =
            chosen + 1 == count && !matches!(ending, Ending::Complete | Ending::Saturated);
        let means = moments.iter().map(|&(mean, _)| mean).collect();
        Ok(Some(Selection { point: points.swap_remove(chosen), means, cut_short }))
    })
}

fn count_within(points: &[Point], cap: usize) -> usize {
    points.iter().take_while(|point| point.size() <= cap).count()
}

fn cross_validate(
    model: &Model,
    folds: &[u32],
    settings: &Settings,
    points: &[Point],
    job: &Job,
) -> Result<usize> {
    let lambdas: Vec<_> = points.iter().map(|point| point.lambda).collect();
    let settings = Settings { grid: Grid::Given(&lambdas), ..*settings };
    let mut totals = vec![0.0; lambdas.len()];
    for fold in 0..=folds.iter().copied().max().unwrap_or(0) {
        let deviances = held_out_deviances(model, folds, fold, &settings, job)?;
        totals
            .iter_mut()
            .zip(deviances.into_iter().chain(std::iter::repeat(f64::INFINITY)))
            .for_each(|(t, d)| *t += d);
    }
    Ok(first_minimum(&totals))
}

/// One fold's share of the cross-validated deviance, at each λ that the other folds' path reaches.
pub fn held_out_deviances(
    model: &Model,
    folds: &[u32],
    fold: u32,
    settings: &Settings,
    job: &Job,
) -> Result<Vec<f64>> {
    ensure(folds.len() == model.weights.len(), "one fold per row")?;
    let weights = |inside: bool| -> Vec<f64> {
        let rows = model.weights.iter().zip(folds);
        rows.map(|(&weight, &own)| if (own == fold) == inside { weight } else { 0.0 }).collect()
    };
    let (held, others) = (weights(true), weights(false));
    let share: f64 = held.iter().sum();
    if let (Grid::Given(lambdas), true) =
        (settings.grid, share == 0.0 || others.iter().all(|&w| w == 0.0))
    {
        return Ok(vec![0.0; lambdas.len()]);
    }
    let fitted = path(&Model::new(model.data, &others)?, settings, job)?;
    on_weighted_rows(model.data, &held, |held, _| {
        let (matrix, slots) = coefficient_matrix(held.data, &fitted.moments);
        let (Data { y, offset, family, .. }, saturated) = (held.data, held.saturated());
        let (residual, curvature) = (&mut y.to_vec(), &mut y.to_vec());
        let deviance = |point: &Point| {
            let mut effects = vec![0.0; matrix.width];
            point.coefficients.iter().for_each(|&(column, beta)| effects[slots[column]] = beta);
            let mut eta = matrix.times(&effects, job)?;
            eta.iter_mut().zip(offset.unwrap_or_default()).for_each(|(eta, offset)| *eta += offset);
            let loss =
                family.evaluate(&mut eta, Block { y, weights: &held.weights, residual, curvature });
            Ok(2.0 * share * (loss - saturated))
        };
        fitted.points.iter().map(deviance).collect()
    })
}

/// The matrix on the original scale, and the slot of each coefficient.
fn coefficient_matrix<'a>(data: Data<'a>, moments: &[(f64, f64)]) -> (Matrix<'a>, Vec<usize>) {
    let (mut terms, mut slots, mut width) = (vec![Term::Scalar(Scalar::ONE)], vec![0], 1);
    for input in data.inputs {
        let plain = |source| Term::Scalar(Scalar::plain(source));
        let own = match input.column {
            Column::Categorical { codes, levels } => vec![Term::Factor { codes, width: levels }],
            Column::Numeric(x) if input.indicated => {
                vec![plain(Source::Filled(x, moments[slots.len()].0)), plain(Source::Missing(x))]
            }
            Column::Numeric(x) => vec![plain(Source::Number(x))],
        };
        for term in own {
            let reference = usize::from(matches!(term, Term::Factor { .. }));
            slots.extend(width + reference..width + term.width());
            width += term.width();
            terms.push(term);
        }
    }
    (Matrix::new(data.y.len(), terms), slots)
}
