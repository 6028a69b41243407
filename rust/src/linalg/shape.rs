//! The order of the coordinates when a row has several linear predictors.

use std::ops::Range;

/// How many predictors the `first` column of a matrix enters, and how many each of the `rest` does.
/// A column enters the earliest ones. Its coordinates are adjacent, and so a variable's are too.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Shape {
    pub first: usize,
    pub rest: usize,
}

impl Shape {
    /// One predictor, whose coordinates are the columns.
    pub const SINGLE: Self = Self { first: 1, rest: 1 };

    pub fn predictors(self) -> usize {
        self.first.max(self.rest)
    }

    /// Each pair of predictors once, the later one first.
    pub fn pairs(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.predictors()).flat_map(|later| (0..=later).map(move |earlier| (later, earlier)))
    }

    /// The number of coordinates of a matrix of `width` columns.
    pub fn size(self, width: usize) -> usize {
        if width == 0 { 0 } else { self.position(width, 0) }
    }

    pub fn position(self, column: usize, predictor: usize) -> usize {
        if column == 0 { predictor } else { self.first + (column - 1) * self.rest + predictor }
    }

    /// Those of `width` columns that enter this predictor.
    pub fn columns(self, predictor: usize, width: usize) -> Range<usize> {
        let end = if predictor < self.rest { width } else { width.min(1) };
        usize::from(predictor >= self.first).min(end)..end
    }

    /// Per predictor, a value for each of `width` columns, which is zero for those not in it.
    pub fn split(self, theta: &[f64], width: usize) -> Vec<Vec<f64>> {
        let of = |predictor: usize| {
            let mut values = vec![0.0; width];
            for column in self.columns(predictor, width) {
                values[column] = theta[self.position(column, predictor)];
            }
            values
        };
        (0..self.predictors()).map(of).collect()
    }

    /// The inverse of [`Self::split`]. Predictors that are left out count as zero.
    pub fn join(self, by_predictor: &[Vec<f64>], width: usize) -> Vec<f64> {
        let mut theta = vec![0.0; self.size(width)];
        for (predictor, values) in by_predictor.iter().enumerate() {
            for column in self.columns(predictor, width) {
                theta[self.position(column, predictor)] = values[column];
            }
        }
        theta
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splitting_loses_no_coordinate() {
        for (first, rest) in [(1, 1), (3, 3), (4, 1), (0, 1)] {
            let shape = Shape { first, rest };
            let theta: Vec<_> = (1..=first + 4 * rest).map(|j| j as f64).collect();
            assert_eq!(shape.join(&shape.split(&theta, 5), 5), theta);
        }
    }
}
