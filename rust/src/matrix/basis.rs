//! Coordinates in which each variable's columns are centred and orthonormal under the weights.
//!
//! Three numberings meet here. *Slots* are the columns of a [`Matrix`], with one for every level.
//! *Coordinates* are what the solvers move. *Coefficients* are what users see: the original scale,
//! with the first level as the reference.

use std::ops::Range;

use rayon::prelude::*;

use super::coordinates::Coordinates;
use super::group::{Group, position_of_largest};
use super::input::Input;
use super::slots::Matrix;
use crate::{Job, Result, column};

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
        let learn = |input| Group::learn(input, weights, heaviest, job);
        let grain = (1 << 16) / weights.len().max(1) + 1;
        let learned = inputs.par_iter().with_min_len(grain).map(learn);
        let mut groups = vec![Group::intercept()];
        let mut moments = vec![(1.0, 0.0)];
        for (mut group, own) in learned.collect::<Result<Vec<_>>>()? {
            group.coefficients = moments.len()..moments.len() + own.len();
            groups.push(group);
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

    /// Every coefficient of the basis; those of other groups are zero.
    pub fn to_coefficients(&self, theta: &[f64]) -> Vec<f64> {
        let mut beta = vec![0.0; self.basis.moments.len()];
        let effects = self.to_slots(theta);
        for (group, _, slots) in self.layout() {
            group.add_coefficients(&effects[slots], &mut beta);
        }
        beta
    }

    /// Per group, a bound on how far `step` moves any row's linear predictor.
    pub fn movements(&self, step: &[f64]) -> Vec<f64> {
        let effects = self.to_slots(step);
        let largest = |slots: Range<usize>| column::scan(&effects[slots]).0;
        self.layout().map(|(group, _, slots)| group.largest_value * largest(slots)).collect()
    }
}

impl Coordinates for Span<'_> {
    fn slots(&self) -> &Matrix<'_> {
        &self.matrix
    }

    fn size(&self) -> usize {
        self.size
    }

    fn is_slots(&self) -> bool {
        self.groups.iter().all(|group| group.is_orthonormal())
    }

    fn to_slots(&self, theta: &[f64]) -> Vec<f64> {
        let mut effects = vec![0.0; self.matrix.width];
        for (group, coordinates, slots) in self.layout() {
            group.expand(&theta[coordinates], &mut effects[slots]);
        }
        effects
    }

    fn to_coordinates(&self, sums: &[f64]) -> Vec<f64> {
        let mut reduced = vec![0.0; self.size];
        for (group, coordinates, slots) in self.layout() {
            group.reduce(&sums[slots], &mut reduced[coordinates]);
        }
        reduced
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::column::{Numbers, StoredColumn};
    use crate::matrix::Product;
    use faer::Mat;

    #[test]
    fn each_group_is_centred_and_orthonormal() {
        let (weights, job) = ([0.1, 0.2, 0.3, 0.4], Job::default());
        let levels = StoredColumn::Categorical { codes: &[1, 3, column::NULL, 1], levels: 5 };
        let gappy = StoredColumn::Numeric(Numbers::F64(&[1.0, f64::NAN, 5.0, 9.0]));
        for column in [levels, gappy] {
            let basis =
                Basis::new(&[Input::Plain { column, indicated: true }], &weights, &job).unwrap();
            let gram = basis.span(&[0, 1]).gram(&weights, &job).unwrap();
            assert!((gram - Mat::<f64>::identity(3, 3)).norm_max() < 1e-14);
        }
    }

    #[test]
    fn products_are_made_orthonormal_without_those_that_repeat() {
        let (weights, job) = ([0.1, 0.2, 0.3, 0.15, 0.25], Job::default());
        let (x, z) = (&[1.0, 2.0, 4.0, 7.0, 8.0][..], &[3.0, 1.0, 4.0, 1.0, 5.0][..]);
        let plain = |numbers| Product { numbers, ..Product::default() };
        let within = Product { numbers: [x, &[]], codes: &[0, 1, 1, 0, 1], table: &[0.0, 1.0] };
        let input = Input::Products(vec![plain([x, &[]]), plain([x, &[]]), plain([x, z]), within]);
        let basis = Basis::new(&[input], &weights, &job).unwrap();
        let gram = basis.span(&[0, 1]).gram(&weights, &job).unwrap();
        assert!((gram - Mat::<f64>::identity(4, 4)).norm_max() < 1e-13);
        assert_eq!(basis.moments[2].1, 0.0);
    }
}
