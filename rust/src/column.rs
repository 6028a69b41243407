//! A borrowed predictor column.

use std::array::from_fn;

use crate::simd::vectorized;

/// The code of a missing category.
pub const NULL: u16 = u16::MAX;
/// The code of a level that the training rows lacked. It appears only in prediction.
pub const UNSEEN: u16 = u16::MAX - 1;

#[derive(Debug, Clone, Copy)]
pub enum Column<'a> {
    /// Finite values, or NaN for null.
    Numeric(&'a [f64]),
    /// Codes below `levels`, or [`NULL`] or [`UNSEEN`]. A level may have no rows.
    Categorical { codes: &'a [u16], levels: usize },
}

impl Column<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Numeric(values) => values.len(),
            Self::Categorical { codes, .. } => codes.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// The largest absolute value among those that are not NaN, and the sum of all, in one pass.
pub fn scan(values: &[f64]) -> (f64, f64) {
    const LANES: usize = 16;
    let (whole, rest) = values.as_chunks::<LANES>();
    let mut padded = [0.0; LANES];
    padded[..rest.len()].copy_from_slice(rest);
    let (largest, sums) = vectorized(
        #[inline(always)]
        || {
            let (mut largest, mut sums) = (padded.map(f64::abs).map(|size| size.max(0.0)), padded);
            for chunk in whole {
                let larger = |a: f64, b: f64| if a > b { a } else { b };
                largest = from_fn(|lane| larger(chunk[lane].abs(), largest[lane]));
                sums = from_fn(|lane| sums[lane] + chunk[lane]);
            }
            (largest, sums)
        },
    );
    (largest.into_iter().fold(0.0, f64::max), sums.iter().sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scan_sees_past_nulls() {
        assert_eq!(scan(&[1.0, -3.0, 1.0].repeat(20)), (3.0, -20.0));
        let (largest, sum) = scan(&[f64::NAN, 2.0, f64::NEG_INFINITY]);
        assert!(largest == f64::INFINITY && sum.is_nan());
    }
}
