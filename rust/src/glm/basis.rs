//! Coordinates in which each variable's columns are centred and orthonormal under the weights.
//!
//! Three numberings meet here. *Slots* are the columns of a [`Matrix`], with one for every level.
//! *Coordinates* are what the solvers move. *Coefficients* are what users see: the original scale,
//! with the first level as the reference.

use std::ops::Range;

use faer::Mat;
use rayon::prelude::*;

use super::matrix::{Buffer, Matrix, Scalar, Source, Term, add_by_level, add_looked_up};
use super::simd::dot;
use crate::gram::blocks;
use crate::{Column, Job, Result, column};

/// A spread below this share of the mean is rounding error.
const CONSTANT: f64 = 1e-13;

/// A predictor. A category's nulls are its last level.
#[derive(Debug, Clone, Copy)]
pub struct Input<'a> {
    pub column: Column<'a>,
    /// For numbers with nulls, the value that stands in for them beside their indicator.
    pub fill: Option<f64>,
}

/// The intercept, or one variable. A constant one has no coordinates.
#[derive(Debug, Clone)]
pub struct Group<'a> {
    pub size: usize,
    pub coefficients: Range<usize>,
    /// The largest change in a row's linear predictor from a unit change in a slot.
    pub reach: f64,
    coding: Coding<'a>,
}

#[derive(Debug, Clone)]
enum Coding<'a> {
    /// A slot and a coordinate for each column that varies, with its coefficient's position.
    Scalars(Vec<(usize, Scalar<'a>)>),
    /// A Householder reflection that takes the `pivot` level's axis to the constant column leaves
    /// the `others` orthonormal. `roots` holds each level's √share.
    Levels { codes: &'a [u16], roots: Vec<f64>, pivot: usize, others: Vec<usize> },
}

#[derive(Debug, Clone)]
pub struct Basis<'a> {
    pub height: usize,
    /// The intercept, then one per input.
    pub groups: Vec<Group<'a>>,
    /// Per coefficient, its column's weighted mean and standard deviation.
    pub moments: Vec<(f64, f64)>,
}

impl<'a> Basis<'a> {
    /// `weights` are not negative, and sum to one.
    pub fn new(inputs: &[Input<'a>], weights: &[f64], job: &Job) -> Result<Self> {
        let heaviest = position_of_largest(weights);
        let learn = |input| job.check().map(|()| Group::learn(input, weights, heaviest));
        let grain = (1 << 16) / weights.len().max(1) + 1;
        let learned = inputs.par_iter().with_min_len(grain).map(learn);
        let coding = Coding::Scalars(vec![(0, Scalar::ONE)]);
        let mut groups = vec![Group { size: 1, coefficients: 0..1, reach: 1.0, coding }];
        let mut moments = vec![(1.0, 0.0)];
        for (group, own) in learned.collect::<Result<Vec<_>>>()? {
            groups.push(Group { coefficients: moments.len()..moments.len() + own.len(), ..group });
            moments.extend(own);
        }
        Ok(Self { height: weights.len(), groups, moments })
    }

    /// The groups that have coordinates.
    pub fn varying(&self) -> Vec<usize> {
        (0..self.groups.len()).filter(|&group| self.groups[group].size > 0).collect()
    }

    /// These groups side by side.
    pub fn span(&self, members: &[usize]) -> Span<'_> {
        let groups: Vec<_> = members.iter().map(|&group| &self.groups[group]).collect();
        let matrix = Matrix::new(self.height, groups.iter().flat_map(|group| group.terms()));
        Span { size: groups.iter().map(|group| group.size).sum(), groups, matrix, basis: self }
    }
}

/// Some groups of a basis, with their coordinates numbered in order.
#[derive(Clone)]
pub struct Span<'a> {
    pub basis: &'a Basis<'a>,
    pub groups: Vec<&'a Group<'a>>,
    pub matrix: Matrix<'a>,
    pub size: usize,
}

impl<'a> Span<'a> {
    /// Each group with its coordinates and its slots.
    pub fn layout(&self) -> impl Iterator<Item = (&'a Group<'a>, Range<usize>, Range<usize>)> {
        self.groups.iter().scan((0, 0), |(coordinate, slot), &group| {
            let start = (*coordinate, *slot);
            (*coordinate, *slot) = (start.0 + group.size, start.1 + group.slots());
            Some((group, start.0..*coordinate, start.1..*slot))
        })
    }

    pub fn to_slots(&self, theta: &[f64]) -> Vec<f64> {
        let mut effects = vec![0.0; self.matrix.width];
        for (group, coordinates, slots) in self.layout() {
            group.expand(&theta[coordinates], &mut effects[slots]);
        }
        effects
    }

    /// The transpose of [`Self::to_slots`]: sums by slot as sums by coordinate.
    pub fn to_coordinates(&self, sums: &[f64]) -> Vec<f64> {
        let mut reduced = vec![0.0; self.size];
        for (group, coordinates, slots) in self.layout() {
            group.reduce(&sums[slots], &mut reduced[coordinates]);
        }
        reduced
    }

    /// Every coefficient of the basis; those of other groups are zero.
    pub fn to_coefficients(&self, theta: &[f64]) -> Vec<f64> {
        let mut beta = vec![0.0; self.basis.moments.len()];
        let effects = self.to_slots(theta);
        for (group, _, slots) in self.layout() {
            let (effects, first) = (&effects[slots], group.coefficients.start);
            match &group.coding {
                Coding::Scalars(scalars) => {
                    for ((position, scalar), effect) in scalars.iter().zip(effects) {
                        beta[first + position] += effect * scalar.scale;
                        beta[0] -= effect * scalar.scale * scalar.centre;
                    }
                }
                Coding::Levels { .. } => {
                    beta[0] += effects[0];
                    let levels = beta[group.coefficients.clone()].iter_mut().zip(&effects[1..]);
                    levels.for_each(|(beta, effect)| *beta = effect - effects[0]);
                }
            }
        }
        beta
    }

    /// Per group, a bound on how far `step` moves any row's linear predictor.
    pub fn movements(&self, step: &[f64]) -> Vec<f64> {
        let effects = self.to_slots(step);
        let largest = |slots: Range<usize>| column::scan(&effects[slots]).0;
        self.layout().map(|(group, _, slots)| group.reach * largest(slots)).collect()
    }

    pub fn transposed(&self, values: &[f64], job: &Job) -> Result<Vec<f64>> {
        Ok(self.to_coordinates(&self.matrix.transposed(values, job)?))
    }

    pub fn gram(&self, weights: &[f64], job: &Job) -> Result<Mat<f64>> {
        Ok(self.reduce_both(self, self.matrix.gram(weights, job)?))
    }

    pub fn cross(&self, right: &Span, weights: &[f64], job: &Job) -> Result<Mat<f64>> {
        Ok(self.reduce_both(right, self.matrix.cross(&right.matrix, weights, job)?))
    }

    fn reduce_both(&self, right: &Span, sums: Mat<f64>) -> Mat<f64> {
        if sums.shape() == (self.size, right.size) {
            return sums;
        }
        right.reduce_and_transpose(&self.reduce_and_transpose(&sums))
    }

    fn reduce_and_transpose(&self, sums: &Mat<f64>) -> Mat<f64> {
        let columns: Vec<_> =
            (0..sums.ncols()).map(|j| self.to_coordinates(sums.col_as_slice(j))).collect();
        Mat::from_fn(sums.ncols(), self.size, |j, i| columns[j][i])
    }
}

/// One coordinate's column.
pub enum Direction<'a> {
    Scalar(Scalar<'a>),
    Table(&'a [u16], Vec<f64>),
}

impl Direction<'_> {
    /// Writes these rows of the column to `out`, times `weights` for the same rows.
    pub fn fill(&self, rows: Range<usize>, weights: &[f64], out: &mut [f64]) {
        match self {
            Self::Scalar(scalar) => scalar.fill(rows, Some(weights), out),
            Self::Table(codes, table) => {
                out.fill(0.0);
                add_looked_up(table, &codes[rows], out);
                out.iter_mut().zip(weights).for_each(|(out, weight)| *out *= weight);
            }
        }
    }
}

impl<'a> Group<'a> {
    /// The group, and the moments of its coefficients' columns.
    fn learn(input: &Input<'a>, weights: &[f64], heaviest: usize) -> (Self, Vec<(f64, f64)>) {
        let sources = match (input.column, input.fill) {
            (Column::Numeric(x), None) => vec![Source::Number(x)],
            (Column::Numeric(x), Some(fill)) => {
                // Filled with its mean, a column is orthogonal to its indicator.
                vec![Source::Filled(x, fill), Source::Missing(x)]
            }
            (Column::Categorical { levels: 0 | 1, .. }, _) => vec![],
            (Column::Categorical { codes, levels: 2 }, _) => vec![Source::Binary(codes)],
            (Column::Categorical { codes, levels }, _) => {
                return Self::of_levels(codes, levels, weights);
            }
        };
        let (mut scalars, mut columns, mut reach) = (Vec::new(), Vec::new(), 0.0_f64);
        for (position, source) in sources.into_iter().enumerate() {
            let (centre, spread, range) = moments(source, weights, heaviest);
            let varies = spread > CONSTANT * centre.abs();
            columns.push((centre, if varies { spread } else { 0.0 }));
            if varies {
                scalars.push((position, Scalar { source, centre, scale: 1.0 / spread }));
                reach = reach.max(range / spread);
            }
        }
        let (size, coding) = (scalars.len(), Coding::Scalars(scalars));
        (Self { size, coefficients: 0..0, reach, coding }, columns)
    }

    fn of_levels(codes: &'a [u16], levels: usize, weights: &[f64]) -> (Self, Vec<(f64, f64)>) {
        let mut shares = vec![0.0; levels];
        add_by_level(weights, codes, &mut shares);
        let pivot = position_of_largest(&shares);
        let others: Vec<_> = (0..levels).filter(|&l| l != pivot && shares[l] > 0.0).collect();
        let roots = shares.iter().map(|share| share.sqrt()).collect();
        let (size, coding) = (others.len(), Coding::Levels { codes, roots, pivot, others });
        let spread = |share: f64| if size > 0 { (share * (1.0 - share)).abs().sqrt() } else { 0.0 };
        let columns = shares[1..].iter().map(|&share| (share, spread(share))).collect();
        (Self { size, coefficients: 0..0, reach: 1.0, coding }, columns)
    }

    fn slots(&self) -> usize {
        match &self.coding {
            Coding::Scalars(scalars) => scalars.len(),
            Coding::Levels { roots, .. } => roots.len(),
        }
    }

    fn terms(&self) -> impl Iterator<Item = Term<'a>> {
        let (scalars, factor) = match &self.coding {
            Coding::Scalars(scalars) => (&scalars[..], None),
            Coding::Levels { codes, roots, .. } => {
                (&[][..], Some(Term::Factor { codes, width: roots.len() }))
            }
        };
        scalars.iter().map(|&(_, scalar)| Term::Scalar(scalar)).chain(factor)
    }

    pub fn direction(&self, coordinate: usize) -> Direction<'a> {
        match &self.coding {
            Coding::Scalars(scalars) => Direction::Scalar(scalars[coordinate].1),
            Coding::Levels { codes, roots, .. } => {
                let (mut unit, mut table) = (vec![0.0; self.size], vec![0.0; roots.len()]);
                unit[coordinate] = 1.0;
                self.expand(&unit, &mut table);
                Direction::Table(codes, table)
            }
        }
    }

    /// A level with no rows keeps the effect 0, which is the average.
    fn expand(&self, theta: &[f64], effects: &mut [f64]) {
        let Coding::Levels { roots, pivot, others, .. } = &self.coding else {
            return effects.copy_from_slice(theta);
        };
        let along: f64 = others.iter().zip(theta).map(|(&level, theta)| roots[level] * theta).sum();
        for (&level, theta) in others.iter().zip(theta) {
            effects[level] = theta / roots[level] - along / (1.0 + roots[*pivot]);
        }
        effects[*pivot] = -along / roots[*pivot];
    }

    fn reduce(&self, sums: &[f64], reduced: &mut [f64]) {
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
/// Sums are taken about the heaviest row's value, so a constant has a spread of exactly zero.
fn moments(source: Source, weights: &[f64], heaviest: usize) -> (f64, f64, f64) {
    let [Buffer(plain), Buffer(weighted)] = &mut <[Buffer; 2]>::default();
    Scalar::plain(source).fill(heaviest..heaviest + 1, None, &mut plain[..1]);
    let shifted = Scalar { source, centre: plain[0], scale: 1.0 };
    let (mut first, mut second, mut range) = (0.0, 0.0, 0.0_f64);
    for rows in blocks(0..weights.len()) {
        let (plain, weighted) = (&mut plain[..rows.len()], &mut weighted[..rows.len()]);
        shifted.fill(rows.clone(), None, plain);
        shifted.fill(rows.clone(), Some(&weights[rows.clone()]), weighted);
        first += dot(plain, &weights[rows]);
        second += dot(plain, weighted);
        range = range.max(column::scan(plain).0);
    }
    (shifted.centre + first, (second - first * first).max(0.0).sqrt(), range + first.abs())
}

fn position_of_largest(values: &[f64]) -> usize {
    let largest = column::scan(values).0;
    values.iter().position(|&value| value == largest).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_group_is_centred_and_orthonormal() {
        let (weights, job) = ([0.1, 0.2, 0.3, 0.4], Job::default());
        let levels = Column::Categorical { codes: &[1, 3, column::NULL, 1], levels: 5 };
        let gappy = Column::Numeric(&[1.0, f64::NAN, 5.0, 9.0]);
        for (column, fill) in [(levels, None), (gappy, Some(6.5))] {
            let basis = Basis::new(&[Input { column, fill }], &weights, &job).unwrap();
            let gram = basis.span(&[0, 1]).gram(&weights, &job).unwrap();
            assert!((gram - Mat::<f64>::identity(3, 3)).norm_max() < 1e-14);
        }
    }
}
