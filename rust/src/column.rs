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

/// 16⁻⁶⁵, which pandas gives for each zero in a SAS transport file.
pub const XPT_ZERO: f64 = 5.397605346934028e-79;

/// In one pass: the largest absolute value among those that are not NaN, the sum of all, and
/// whether any is `XPT_ZERO`.
pub fn scan(values: &[f64]) -> (f64, f64, bool) {
    const LANES: usize = 16;
    let (whole, rest) = values.as_chunks::<LANES>();
    let mut padded = [0.0; LANES];
    padded[..rest.len()].copy_from_slice(rest);
    let (largest, sums, found) = vectorized(
        #[inline(always)]
        || {
            let (mut largest, mut sums) = (padded.map(f64::abs).map(|size| size.max(0.0)), padded);
            let mut found = padded.contains(&XPT_ZERO);
            for chunk in whole {
                let larger = |a: f64, b: f64| if a > b { a } else { b };
                largest = from_fn(|lane| larger(chunk[lane].abs(), largest[lane]));
                sums = from_fn(|lane| sums[lane] + chunk[lane]);
                // Unlike `contains`, this has no branch, and so stays in vector registers.
                found |= chunk.iter().fold(false, |any, &value| any | (value == XPT_ZERO));
            }
            (largest, sums, found)
        },
    );
    (largest.into_iter().fold(0.0, f64::max), sums.iter().sum(), found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scan_sees_past_nulls() {
        assert_eq!(scan(&[1.0, -3.0, 1.0].repeat(20)), (3.0, -20.0, false));
        assert!(scan(&[XPT_ZERO, 1.0]).2 && scan(&[1.0, XPT_ZERO].repeat(8)).2);
        let (largest, sum, _) = scan(&[f64::NAN, 2.0, f64::NEG_INFINITY]);
        assert!(largest == f64::INFINITY && sum.is_nan());
    }
}
