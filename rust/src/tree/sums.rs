//! Weighted sums over a set of rows.

use std::ops::{Add, AddAssign, SubAssign};

/// With d the outcome less a centre near the node's mean. One vector addition adds a row.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[repr(C, align(32))]
pub struct Sums {
    pub rows: f64,
    /// Σ w
    pub weight: f64,
    /// Σ w·d
    pub total: f64,
    /// Σ w·d²
    pub squares: f64,
}

impl Sums {
    #[inline(always)]
    pub fn of_row(weight: f64, deviation: f64) -> Self {
        let total = weight * deviation;
        Self { rows: 1.0, weight, total, squares: total * deviation }
    }

    #[inline(always)]
    pub fn mean(&self) -> f64 {
        self.total / self.weight
    }

    /// The sum of squares about the rows' own mean.
    #[inline(always)]
    pub fn sse(&self) -> f64 {
        (self.squares - self.total * self.mean()).max(0.0)
    }
}

impl Add for Sums {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self {
            rows: self.rows + other.rows,
            weight: self.weight + other.weight,
            total: self.total + other.total,
            squares: self.squares + other.squares,
        }
    }
}

impl AddAssign for Sums {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Sums {
    #[inline(always)]
    fn sub_assign(&mut self, other: Self) {
        self.rows -= other.rows;
        self.weight -= other.weight;
        self.total -= other.total;
        self.squares -= other.squares;
    }
}
