//! One variable's columns, made orthonormal under the weights.

use std::ops::Range;

use faer::Mat;

use super::input::Input;
use super::slots::{Matrix, Scalar, Source, Term, add_by_level, add_looked_up};
use crate::column::{self, Numbers, StoredColumn};
use crate::linalg::gram::{Buffer, blocks};
use crate::linalg::{ALIASED, Cholesky, kernels};
use crate::{Job, Result};

/// A standard deviation below this share of the mean is rounding error: some hundreds of ulps.
const CONSTANT: f64 = 1e-13;

/// The intercept, or one variable. A constant one has no coordinates.
#[derive(Debug, Clone)]
pub struct Group<'a> {
    pub size: usize,
    pub coefficients: Range<usize>,
    /// The largest change in a row's linear predictor from a unit change in a slot.
    pub largest_value: f64,
    coding: Coding<'a>,
}

#[derive(Debug, Clone)]
enum Coding<'a> {
    /// A slot and a coordinate for each column that varies, with its coefficient's position.
    Scalars(Vec<(usize, Scalar<'a>)>),
    /// The same for columns that are correlated. Each column of `roots` has a coordinate's effects.
    Correlated { scalars: Vec<(usize, Scalar<'a>)>, roots: Mat<f64> },
    /// A Householder reflection that takes the `pivot` level's axis to the constant column leaves
    /// the `others` orthonormal. `roots` holds each level's √share.
    Levels { codes: &'a [u16], roots: Vec<f64>, pivot: usize, others: Vec<usize> },
}

/// One coordinate's column.
pub enum Direction<'a> {
    Scalar(Scalar<'a>),
    Table(&'a [u16], Vec<f64>),
    Sum(Vec<Scalar<'a>>),
}

impl Direction<'_> {
    #[inline]
    pub fn at(&self, row: usize) -> f64 {
        match self {
            Self::Scalar(Scalar { source, centre, scale }) => (source.at(row) - centre) * scale,
            Self::Table(codes, table) => table[usize::from(codes[row]).min(table.len() - 1)],
            Self::Sum(scalars) => scalars.iter().map(|&scalar| Self::Scalar(scalar).at(row)).sum(),
        }
    }

    /// Writes these rows of the column to `out`, times `weights` for the same rows.
    pub fn fill(&self, rows: Range<usize>, weights: &[f64], out: &mut [f64]) {
        match self {
            Self::Scalar(scalar) => scalar.fill(rows, Some(weights), out),
            Self::Table(codes, table) => {
                out.fill(0.0);
                add_looked_up(table, &codes[rows], out);
                out.iter_mut().zip(weights).for_each(|(out, weight)| *out *= weight);
            }
            Self::Sum(scalars) => {
                let mut buffer = Buffer::default();
                let part = &mut buffer.0[..rows.len()];
                out.fill(0.0);
                for scalar in scalars {
                    scalar.fill(rows.clone(), Some(weights), part);
                    kernels::add_scaled(part, 1.0, out);
                }
            }
        }
    }
}

impl<'a> Group<'a> {
    pub(super) fn intercept() -> Self {
        let coding = Coding::Scalars(vec![(0, Scalar::ONE)]);
        Self { size: 1, coefficients: 0..1, largest_value: 1.0, coding }
    }

    /// The group, and the moments of its coefficients' columns.
    pub(super) fn learn(
        input: &Input<'a>,
        weights: &[f64],
        heaviest: usize,
        job: &Job,
    ) -> Result<(Self, Vec<(f64, f64)>)> {
        job.check()?;
        let plain = match *input {
            Input::Plain { column, indicated } => (column, indicated),
            Input::Products(ref products) => {
                let sources = products.iter().copied().map(Source::Product).collect();
                let (group, mut columns) = Self::of_scalars(sources, weights, heaviest);
                return Ok((group.decorrelated(&mut columns, weights, job)?, columns));
            }
        };
        let sources = match plain {
            (StoredColumn::Numeric(x), false) => vec![Source::Number(x)],
            (StoredColumn::Numeric(x), true) => {
                // Filled with its mean, a column is orthogonal to its indicator.
                vec![Source::Filled(x, known_mean(x, weights)), Source::Missing(x)]
            }
            (StoredColumn::Categorical { levels: 0 | 1, .. }, _) => vec![],
            (StoredColumn::Categorical { codes, levels: 2 }, _) => vec![Source::Binary(codes)],
            (StoredColumn::Categorical { codes, levels }, _) => {
                return Ok(Self::of_levels(codes, levels, weights));
            }
        };
        Ok(Self::of_scalars(sources, weights, heaviest))
    }

    fn of_scalars(
        sources: Vec<Source<'a>>,
        weights: &[f64],
        heaviest: usize,
    ) -> (Self, Vec<(f64, f64)>) {
        let (mut scalars, mut columns, mut largest_value) = (Vec::new(), Vec::new(), 0.0_f64);
        for (position, source) in sources.into_iter().enumerate() {
            let (centre, sd, range) = moments(source, weights, heaviest);
            let varies = sd > CONSTANT * centre.abs();
            columns.push((centre, if varies { sd } else { 0.0 }));
            if varies {
                scalars.push((position, Scalar { source, centre, scale: 1.0 / sd }));
                largest_value = largest_value.max(range / sd);
            }
        }
        let (size, coding) = (scalars.len(), Coding::Scalars(scalars));
        (Self { size, coefficients: 0..0, largest_value, coding }, columns)
    }

    /// Makes standardized columns orthonormal. One that earlier ones determine counts as constant.
    fn decorrelated(self, columns: &mut [(f64, f64)], weights: &[f64], job: &Job) -> Result<Self> {
        let all = match &self.coding {
            Coding::Scalars(scalars) if scalars.len() > 1 => scalars,
            _ => return Ok(self),
        };
        let correlations = Matrix::new(weights.len(), self.terms()).gram(weights, job)?;
        let factor = Cholesky::new(correlations, |_| ALIASED, job)?;
        factor.skipped.iter().for_each(|&slot| columns[all[slot].0].1 = 0.0);
        let kept: Vec<_> = (0..all.len()).filter(|slot| !factor.skipped.contains(slot)).collect();
        let (size, inverse) = (kept.len(), factor.inverse_root());
        let roots = Mat::from_fn(size, size, |i, j| inverse[(kept[i], kept[j])]);
        let scalars = kept.iter().map(|&slot| all[slot]).collect();
        // Unlike a number and its indicator, all these columns can be large in one row.
        let largest_value = self.largest_value * size as f64;
        Ok(Self { size, largest_value, coding: Coding::Correlated { scalars, roots }, ..self })
    }

    /// Whether its slots are its coordinates.
    pub(super) fn is_orthonormal(&self) -> bool {
        matches!(self.coding, Coding::Scalars(_))
    }

    fn of_levels(codes: &'a [u16], levels: usize, weights: &[f64]) -> (Self, Vec<(f64, f64)>) {
        let mut shares = vec![0.0; levels];
        add_by_level(weights, codes, &mut shares);
        let pivot = position_of_largest(&shares);
        let others: Vec<_> = (0..levels).filter(|&l| l != pivot && shares[l] > 0.0).collect();
        let roots = shares.iter().map(|share| share.sqrt()).collect();
        let (size, coding) = (others.len(), Coding::Levels { codes, roots, pivot, others });
        let sd = |share: f64| if size > 0 { (share * (1.0 - share)).abs().sqrt() } else { 0.0 };
        let columns = shares[1..].iter().map(|&share| (share, sd(share))).collect();
        (Self { size, coefficients: 0..0, largest_value: 1.0, coding }, columns)
    }

    pub(super) fn slots(&self) -> usize {
        match &self.coding {
            Coding::Scalars(scalars) | Coding::Correlated { scalars, .. } => scalars.len(),
            Coding::Levels { roots, .. } => roots.len(),
        }
    }

    pub(super) fn terms(&self) -> impl Iterator<Item = Term<'a>> {
        let (scalars, factor) = match &self.coding {
            Coding::Scalars(scalars) | Coding::Correlated { scalars, .. } => (&scalars[..], None),
            Coding::Levels { codes, roots, .. } => {
                (&[][..], Some(Term::Factor { codes, width: roots.len() }))
            }
        };
        scalars.iter().map(|&(_, scalar)| Term::Scalar(scalar)).chain(factor)
    }

    /// The group's column, if it has just one.
    pub fn scalar(&self) -> Option<Scalar<'a>> {
        match &self.coding {
            Coding::Scalars(scalars) if scalars.len() == 1 => Some(scalars[0].1),
            _ => None,
        }
    }

    pub fn direction(&self, coordinate: usize) -> Direction<'a> {
        match &self.coding {
            Coding::Scalars(scalars) => Direction::Scalar(scalars[coordinate].1),
            Coding::Correlated { scalars, roots } => {
                let parts = scalars.iter().zip(&roots.col_as_slice(coordinate)[..=coordinate]);
                let scaled = |(&(_, own), root): (&(usize, Scalar<'a>), &f64)| Scalar {
                    scale: own.scale * root,
                    ..own
                };
                Direction::Sum(parts.map(scaled).collect())
            }
            Coding::Levels { codes, roots, .. } => {
                let (mut unit, mut table) = (vec![0.0; self.size], vec![0.0; roots.len()]);
                unit[coordinate] = 1.0;
                self.expand(&unit, &mut table);
                Direction::Table(codes, table)
            }
        }
    }

    /// The most that Σ cᵢ·(x'u)² can be for a unit vector u, or among scalars, along any one.
    pub fn curvature(&self, curvature: &[f64]) -> f64 {
        match &self.coding {
            Coding::Scalars(scalars) => {
                let sums = scalars.iter().map(|(_, scalar)| power_sums(scalar, curvature).1);
                sums.fold(0.0, f64::max)
            }
            Coding::Correlated { .. } => {
                let along = |direction: Direction| -> f64 {
                    curvature.iter().enumerate().map(|(row, c)| c * direction.at(row).powi(2)).sum()
                };
                (0..self.size)
                    .map(|coordinate| along(self.direction(coordinate)))
                    .fold(0.0, f64::max)
            }
            Coding::Levels { codes, roots, .. } => {
                let mut sums = vec![0.0; roots.len()];
                add_by_level(curvature, codes, &mut sums);
                let present = sums.iter().zip(roots).filter(|&(_, &root)| root > 0.0);
                present.map(|(sum, root)| sum / (root * root)).fold(0.0, f64::max)
            }
        }
    }

    /// Adds what these effects by slot mean for the intercept and for this group's coefficients.
    pub(super) fn add_coefficients(&self, effects: &[f64], beta: &mut [f64]) {
        let first = self.coefficients.start;
        match &self.coding {
            Coding::Scalars(scalars) | Coding::Correlated { scalars, .. } => {
                for ((position, scalar), effect) in scalars.iter().zip(effects) {
                    beta[first + position] += effect * scalar.scale;
                    beta[0] -= effect * scalar.scale * scalar.centre;
                }
            }
            Coding::Levels { .. } => {
                beta[0] += effects[0];
                let levels = beta[self.coefficients.clone()].iter_mut().zip(&effects[1..]);
                levels.for_each(|(beta, effect)| *beta = effect - effects[0]);
            }
        }
    }

    /// A level with no rows keeps the effect 0, which is the average.
    pub(super) fn expand(&self, theta: &[f64], effects: &mut [f64]) {
        if let Coding::Correlated { roots, .. } = &self.coding {
            effects.fill(0.0);
            let columns =
                theta.iter().enumerate().map(|(j, &theta)| (roots.col_as_slice(j), theta));
            return columns.for_each(|(column, theta)| kernels::add_scaled(column, theta, effects));
        }
        let Coding::Levels { roots, pivot, others, .. } = &self.coding else {
            return effects.copy_from_slice(theta);
        };
        let along: f64 = others.iter().zip(theta).map(|(&level, theta)| roots[level] * theta).sum();
        for (&level, theta) in others.iter().zip(theta) {
            effects[level] = theta / roots[level] - along / (1.0 + roots[*pivot]);
        }
        effects[*pivot] = -along / roots[*pivot];
    }

    pub(super) fn reduce(&self, sums: &[f64], reduced: &mut [f64]) {
        if let Coding::Correlated { roots, .. } = &self.coding {
            let along = |j| kernels::dot(roots.col_as_slice(j), sums);
            return reduced.iter_mut().enumerate().for_each(|(j, reduced)| *reduced = along(j));
        }
        let Coding::Levels { roots, pivot, others, .. } = &self.coding else {
            return reduced.copy_from_slice(sums);
        };
        let rest: f64 = others.iter().map(|&level| sums[level]).sum();
        let along = rest / (1.0 + roots[*pivot]) + sums[*pivot] / roots[*pivot];
        for (&level, reduced) in others.iter().zip(reduced) {
            *reduced = sums[level] / roots[level] - roots[level] * along;
        }
    }
}

/// The weighted mean and standard deviation, and a bound on any value's distance from the mean.
/// Sums are taken about the heaviest row's value, so a constant has a standard deviation of exactly zero.
fn moments(source: Source, weights: &[f64], heaviest: usize) -> (f64, f64, f64) {
    let origin = source.at(heaviest);
    let (first, second, range) =
        power_sums(&Scalar { source, centre: origin, scale: 1.0 }, weights);
    (origin + first, (second - first * first).max(0.0).sqrt(), range + first.abs())
}

/// Σ w·x, Σ w·x² and the largest |x|.
fn power_sums(scalar: &Scalar, weights: &[f64]) -> (f64, f64, f64) {
    let (mut first, mut second, mut largest) = (0.0, 0.0, 0.0_f64);
    let mut buffer = Buffer::default();
    for rows in blocks(0..weights.len()) {
        let (values, centre) = scalar.read(rows.clone(), &mut buffer);
        let sums = kernels::power_sums(values, centre, &weights[rows]);
        (first, second, largest) = (first + sums[0], second + sums[1], largest.max(sums[2]));
    }
    (first * scalar.scale, second * scalar.scale * scalar.scale, largest * scalar.scale)
}

/// The mean of the values that are not null, taken about one of them as in [`moments`].
fn known_mean(values: Numbers, weights: &[f64]) -> f64 {
    let is_known = |x: f64, weight: f64| !x.is_nan() && weight > 0.0;
    let row = (0..weights.len()).find(|&row| is_known(values.at(row), weights[row]));
    let Some(first) = row.map(|row| values.at(row)) else { return 0.0 };
    let (mut sum, mut total, mut buffer) = (0.0, 0.0, Buffer::default());
    for rows in blocks(0..weights.len()) {
        let pairs = values.read(rows.clone(), &mut buffer.0).iter().zip(&weights[rows]);
        for (x, weight) in pairs.filter(|&(&x, &weight)| is_known(x, weight)) {
            (sum, total) = (sum + weight * (x - first), total + weight);
        }
    }
    first + sum / total
}

pub(super) fn position_of_largest(values: &[f64]) -> usize {
    let largest = column::scan(values).0;
    values.iter().position(|&value| value == largest).unwrap_or(0)
}
