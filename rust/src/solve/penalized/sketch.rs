//! Columns rounded to a byte a cell, whose products come with a bound on their error.
//!
//! Screening wide data is a wait for memory, and a sketch is an eighth of its column.

use crate::column::scan;
use crate::linalg::gram::blocks;
use crate::linalg::kernels::{dot, nearest};
use crate::matrix::Scalar;
use crate::simd::vectorized;

/// Cells are padded to whole runs of this many, whose products add up within 32 bits.
const RUN: usize = 128;

/// √w·x, which has length one, is about `step` times `cells`, and at most `error` away.
#[derive(Debug)]
pub struct Sketch {
    cells: Vec<i8>,
    step: f64,
    error: f64,
}

/// A change d in the weighted residuals, as d/√w. It has length `size`, and is rounded likewise.
pub struct Change {
    cells: Vec<i16>,
    step: f64,
    error: f64,
    pub size: f64,
}

impl Sketch {
    /// `roots` holds √w.
    pub fn new(column: &Scalar, roots: &[f64]) -> Self {
        let mut values = vec![0.0; roots.len()];
        for rows in blocks(0..roots.len()) {
            column.fill(rows.clone(), Some(&roots[rows.clone()]), &mut values[rows]);
        }
        let (cells, step, error) = rounded(&mut values, i8::MAX.into(), |cell| cell as i8);
        Self { cells, step, error }
    }

    /// The change in the column's score, and a bound on that figure's error.
    pub fn product(&self, change: &Change) -> (f64, f64) {
        let (cells, others) = (self.cells.as_chunks::<RUN>().0, change.cells.as_chunks::<RUN>().0);
        let sum = vectorized(
            #[inline(always)]
            move || {
                let mut sum = 0_i64;
                for (cells, others) in cells.iter().zip(others) {
                    let mut run = 0_i32;
                    for (&a, &b) in cells.iter().zip(others) {
                        run = run.wrapping_add(i32::from(a) * i32::from(b));
                    }
                    sum += i64::from(run);
                }
                sum
            },
        );
        let error = self.error * change.size + (1.0 + self.error) * change.error;
        (sum as f64 * self.step * change.step, error)
    }
}

impl Change {
    pub fn new(old: &[f64], new: &[f64], roots: &[f64]) -> Self {
        let scaled = |((old, new), &root): ((&f64, &f64), &f64)| {
            if root > 0.0 { (new - old) / root } else { 0.0 }
        };
        let mut values: Vec<_> = old.iter().zip(new).zip(roots).map(scaled).collect();
        let size = dot(&values, &values).sqrt();
        let (cells, step, error) = rounded(&mut values, i16::MAX.into(), |cell| cell as i16);
        Self { cells, step, error, size }
    }
}

/// Whole numbers up to `most`, their step, and the length of what is left over in `values`.
fn rounded<T: Default + Clone>(
    values: &mut [f64],
    most: f64,
    narrow: impl Fn(i32) -> T,
) -> (Vec<T>, f64, f64) {
    let step = (scan(values).0 / most).max(f64::MIN_POSITIVE);
    let (mut cells, scale) = (vec![T::default(); values.len().next_multiple_of(RUN)], step.recip());
    vectorized(
        #[inline(always)]
        || {
            for (cell, value) in cells.iter_mut().zip(values.iter_mut()) {
                let whole = nearest(*value * scale);
                *cell = narrow(whole);
                *value -= f64::from(whole) * step;
            }
        },
    );
    (cells, step, dot(values, values).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matrix::Source;

    #[test]
    fn the_true_product_lies_within_the_bound() {
        let wave = |speed: f64| (0..1500).map(|i| (f64::from(i) * speed).sin()).collect::<Vec<_>>();
        let (x, new, roots) = (wave(0.7), wave(0.7001), vec![1500.0_f64.powf(-0.5); 1500]);
        let sketch = Sketch::new(&Scalar::plain(Source::floats(&x)), &roots);
        let change = Change::new(&[0.0; 1500], &new, &roots);
        let (estimate, error) = sketch.product(&change);
        assert!((estimate - dot(&x, &new)).abs() <= error && error < 0.01 * change.size);
    }
}
