//! The working set's Hessian, column by column so that it can grow.

use std::array::from_fn;

use faer::Mat;
use pulp::{Arch, Simd, with_simd};
use rayon::prelude::*;

use crate::linalg::kernels::{add_scaled, dot};
use crate::matrix::Precision;
use crate::simd::vectorized;

/// The fewest columns that are worth handing to another thread.
const TASK_COLUMNS: usize = 192;
/// The columns that are read side by side, so that their waits for memory overlap.
pub const TOGETHER: usize = 4;

pub enum Hessian {
    Double(Vec<Vec<f64>>),
    /// Good to about seven digits. Its cells count in a `unit` that keeps them in range.
    Single {
        columns: Vec<Vec<f32>>,
        unit: f64,
    },
}

impl Hessian {
    pub fn empty(precision: Precision) -> Self {
        match precision {
            Precision::Double => Self::Double(Vec::new()),
            Precision::Single => Self::Single { columns: Vec::new(), unit: 1.0 },
        }
    }

    pub fn precision(&self) -> Precision {
        if matches!(self, Self::Double(_)) { Precision::Double } else { Precision::Single }
    }

    #[inline]
    pub fn at(&self, row: usize, column: usize) -> f64 {
        match self {
            Self::Double(columns) => columns[column][row],
            Self::Single { columns, unit } => unit * f64::from(columns[column][row]),
        }
    }

    /// The intercept's curvature. The columns are standardized, so it gives the scale of all.
    pub fn scale(&self) -> f64 {
        self.at(0, 0)
    }

    /// Keeps these rows and columns alone.
    pub fn keep(&mut self, kept: &[usize]) {
        match self {
            Self::Double(columns) => keep(columns, kept),
            Self::Single { columns, .. } => keep(columns, kept),
        }
    }

    /// Takes `factor` times these last rows, and keeps any before them.
    pub fn set_last_rows(&mut self, last: &Mat<f64>, factor: f64) {
        match self {
            Self::Double(columns) => set_last_rows(columns, last, |cell| factor * cell),
            Self::Single { columns, unit } => {
                if last.nrows() == last.ncols() {
                    *unit = last[(0, 0)].max(f64::MIN_POSITIVE);
                }
                let factor = factor / *unit;
                set_last_rows(columns, last, |cell| (factor * cell) as f32);
            }
        }
    }

    pub fn multiply(&mut self, factor: f64) {
        match self {
            Self::Double(columns) => columns.iter_mut().flatten().for_each(|cell| *cell *= factor),
            Self::Single { unit, .. } => *unit *= factor,
        }
    }

    /// Σ values·column, over the length of `values`.
    pub fn dot(&self, values: &[f64], column: usize) -> f64 {
        match self {
            Self::Double(columns) => dot(values, &columns[column]),
            Self::Single { columns, unit } => {
                let cells: Vec<_> = columns[column].iter().map(|&cell| cell.into()).collect();
                unit * dot(values, &cells)
            }
        }
    }

    /// Adds factor·column to `out`.
    #[inline]
    pub fn add_column(&self, column: usize, factor: f64, out: &mut [f64]) {
        match self {
            Self::Double(columns) => add_scaled(&columns[column], factor, out),
            Self::Single { columns, unit } => add_widened(&columns[column], factor * unit, out),
        }
    }
}

fn keep<T: Copy + Send>(columns: &mut Vec<Vec<T>>, kept: &[usize]) {
    *columns = kept.iter().map(|&j| std::mem::take(&mut columns[j])).collect();
    columns.par_iter_mut().with_min_len(TASK_COLUMNS).for_each(|column| {
        kept.iter().enumerate().for_each(|(to, &from)| column[to] = column[from]);
        column.truncate(kept.len());
    });
}

fn set_last_rows<T: Clone + Send>(
    columns: &mut Vec<Vec<T>>,
    last: &Mat<f64>,
    convert: impl Fn(f64) -> T + Sync,
) {
    let kept = last.ncols() - last.nrows();
    columns.resize(last.ncols(), Vec::new());
    columns.par_iter_mut().enumerate().with_min_len(TASK_COLUMNS).for_each(|(j, column)| {
        column.truncate(kept);
        if let Some(new) = j.checked_sub(kept) {
            column.extend(last.row(new).subcols(0, kept).iter().map(|&cell| convert(cell)));
        }
        column.extend(last.col_as_slice(j).iter().map(|&cell| convert(cell)));
    });
}

/// Σ column·values for each column, over the length of `values`.
#[with_simd(single_products = Arch::new())]
#[inline(always)]
pub fn single_products_with<'a, S: Simd>(
    simd: S,
    columns: [&'a [f32]; TOGETHER],
    values: &'a [f32],
) -> [f32; TOGETHER] {
    let (lanes, rest) = S::as_simd_f32s(values);
    let column_lanes: [_; TOGETHER] = from_fn(|c| &S::as_simd_f32s(columns[c]).0[..lanes.len()]);
    let mut sums = [simd.splat_f32s(0.0); TOGETHER];
    for (i, &values) in lanes.iter().enumerate() {
        for (sum, column) in sums.iter_mut().zip(column_lanes) {
            *sum = simd.mul_add_e_f32s(column[i], values, *sum);
        }
    }
    let mut totals = [0.0; TOGETHER];
    for ((total, sum), column) in totals.iter_mut().zip(sums).zip(columns) {
        let last = rest.iter().zip(&column[values.len() - rest.len()..]);
        *total = last.fold(simd.reduce_sum_f32s(sum), |total, (a, b)| total + a * b);
    }
    totals
}

/// Adds Σ factor·column to `out`.
#[inline]
pub fn add_singles(columns: [&[f32]; TOGETHER], factors: [f32; TOGETHER], out: &mut [f32]) {
    let [a, b, c, d] = columns;
    vectorized(
        #[inline(always)]
        move || {
            let factors = factors;
            for (out, (((a, b), c), d)) in out.iter_mut().zip(a.iter().zip(b).zip(c).zip(d)) {
                let half = b.mul_add(factors[1], a.mul_add(factors[0], *out));
                *out = d.mul_add(factors[3], c.mul_add(factors[2], half));
            }
        },
    );
}

/// Adds factor·column to `out`, from single precision.
#[inline]
pub fn add_widened(column: &[f32], factor: f64, out: &mut [f64]) {
    vectorized(
        #[inline(always)]
        move || {
            for (out, &cell) in out.iter_mut().zip(column) {
                *out = f64::from(cell).mul_add(factor, *out);
            }
        },
    );
}
