//! Weighted sums over a set of rows.
//!
//! An outcome has `K` coordinates. A number has one. A label has its indicators, padded with zeros
//! to `K`, so that the sum of squared errors is the weight times Gini's impurity.

use std::array::from_fn;
use std::ops::{Add, AddAssign, SubAssign};

/// The outcome `y`, a number or a label's code, less `centre`.
#[inline(always)]
pub fn deviation<const K: usize>(y: f64, centre: &[f64; K]) -> [f64; K] {
    from_fn(|k| if K == 1 { y } else { f64::from(y == k as f64) } - centre[k])
}

#[inline(always)]
pub fn difference<const K: usize>(a: &[f64; K], b: &[f64; K]) -> [f64; K] {
    from_fn(|k| a[k] - b[k])
}

#[inline(always)]
pub fn dot<const K: usize>(a: &[f64; K], b: &[f64; K]) -> f64 {
    (1..K).fold(a[0] * b[0], |sum, k| sum + a[k] * b[k])
}

#[inline(always)]
pub fn squared_distance<const K: usize>(a: &[f64; K], b: &[f64; K]) -> f64 {
    let step = difference(a, b);
    dot(&step, &step)
}

/// With d the outcome less a centre near the node's mean. One vector addition adds a row.
#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(C, align(32))]
pub struct Sums<const K: usize> {
    pub rows: f64,
    /// Σ w
    pub weight: f64,
    /// Σ w·d
    pub total: [f64; K],
    /// Σ w·|d|²
    pub squares: f64,
}

impl<const K: usize> Default for Sums<K> {
    #[inline(always)]
    fn default() -> Self {
        Self { rows: 0.0, weight: 0.0, total: [0.0; K], squares: 0.0 }
    }
}

impl<const K: usize> Sums<K> {
    #[inline(always)]
    pub fn of_row(weight: f64, y: f64, centre: &[f64; K]) -> Self {
        let deviation = deviation(y, centre);
        let total = from_fn(|k| weight * deviation[k]);
        Self { rows: 1.0, weight, total, squares: dot(&total, &deviation) }
    }

    #[inline(always)]
    pub fn mean(&self) -> [f64; K] {
        from_fn(|k| self.total[k] / self.weight)
    }

    /// The sum of squares about the rows' own mean.
    #[inline(always)]
    pub fn sse(&self) -> f64 {
        (self.squares - dot(&self.total, &self.mean())).max(0.0)
    }
}

impl<const K: usize> Add for Sums<K> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self {
            rows: self.rows + other.rows,
            weight: self.weight + other.weight,
            total: from_fn(|k| self.total[k] + other.total[k]),
            squares: self.squares + other.squares,
        }
    }
}

impl<const K: usize> AddAssign for Sums<K> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<const K: usize> SubAssign for Sums<K> {
    #[inline(always)]
    fn sub_assign(&mut self, other: Self) {
        self.rows -= other.rows;
        self.weight -= other.weight;
        self.total = difference(&self.total, &other.total);
        self.squares -= other.squares;
    }
}
