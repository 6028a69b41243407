//! A borrowed predictor column.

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

/// The largest absolute value among those that are not NaN, and whether any is NaN.
pub fn scan(values: &[f64]) -> (f64, bool) {
    // Absolute values order as their bits do, and integer maxima vectorize where float ones do not.
    const INFINITY: i64 = f64::INFINITY.to_bits() as i64;
    let (largest, largest_or_nan) = pulp::Arch::new().dispatch(|| {
        values.iter().fold((0, 0), |(largest, largest_or_nan): (i64, i64), value| {
            let bits = value.to_bits() as i64 & i64::MAX;
            (largest.max(if bits > INFINITY { 0 } else { bits }), largest_or_nan.max(bits))
        })
    });
    (f64::from_bits(largest as u64), largest_or_nan > INFINITY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scan_sees_past_nulls() {
        assert_eq!(scan(&[1.0, -3.0, 2.0]), (3.0, false));
        assert_eq!(scan(&[-f64::NAN, 2.0]), (2.0, true));
        assert_eq!(scan(&[f64::NAN, f64::NEG_INFINITY]), (f64::INFINITY, true));
    }
}
