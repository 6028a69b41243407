//! A borrowed predictor column.

use std::array::from_fn;
use std::ops::Range;

use crate::simd::vectorized;

/// The code of a missing category.
pub const NULL: u16 = u16::MAX;
/// The code of a level that the training rows lacked. It appears only in prediction.
pub const UNSEEN: u16 = u16::MAX - 1;

/// Numbers in the type that their frame holds them in. Each stands for the nearest `f64`.
#[derive(Debug, Clone, Copy)]
pub enum Numbers<'a> {
    F64(&'a [f64]),
    F32(&'a [f32]),
    I64(&'a [i64]),
    I32(&'a [i32]),
    I16(&'a [i16]),
    I8(&'a [i8]),
    U32(&'a [u32]),
    U16(&'a [u16]),
    U8(&'a [u8]),
}

/// Evaluates `body` on the slice inside `numbers`. It is compiled for every type, so keep it to
/// one short loop; longer work goes through [`Numbers::read`].
macro_rules! with_slice {
    ($numbers:expr, |$values:ident| $body:expr) => {
        match $numbers {
            #[allow(clippy::unnecessary_cast, reason = "the other types need it")]
            $crate::column::Numbers::F64($values) => $body,
            $crate::column::Numbers::F32($values) => $body,
            $crate::column::Numbers::I64($values) => $body,
            $crate::column::Numbers::I32($values) => $body,
            $crate::column::Numbers::I16($values) => $body,
            $crate::column::Numbers::I8($values) => $body,
            $crate::column::Numbers::U32($values) => $body,
            $crate::column::Numbers::U16($values) => $body,
            $crate::column::Numbers::U8($values) => $body,
        }
    };
}
pub(crate) use with_slice;

impl<'a> Numbers<'a> {
    pub fn len(self) -> usize {
        with_slice!(self, |values| values.len())
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn at(self, row: usize) -> f64 {
        with_slice!(self, |values| values[row] as f64)
    }

    /// These rows as floats: borrowed if they are so already, or else written to `buffer`.
    pub fn read<'b>(self, rows: Range<usize>, buffer: &'b mut [f64]) -> &'b [f64]
    where
        'a: 'b,
    {
        if let Self::F64(values) = self {
            return &values[rows];
        }
        let buffer = &mut buffer[..rows.len()];
        vectorized(
            #[inline(always)]
            || {
                with_slice!(self, |values| {
                    for (out, &value) in buffer.iter_mut().zip(&values[rows.clone()]) {
                        *out = value as f64;
                    }
                })
            },
        );
        buffer
    }

    /// As [`scan`].
    pub fn scan(self) -> (f64, f64, bool) {
        const BLOCK: usize = 2048;
        if let Self::F64(values) = self {
            return scan(values);
        }
        let mut buffer = [0.0; BLOCK];
        let blocks = (0..self.len()).step_by(BLOCK).map(|row| row..self.len().min(row + BLOCK));
        let scans = blocks.map(|rows| scan(self.read(rows, &mut buffer)));
        scans.fold((0.0, 0.0, false), |a, b| (a.0.max(b.0), a.1 + b.1, a.2 | b.2))
    }
}

#[derive(Debug, Clone, Copy)]
pub enum StoredColumn<'a> {
    /// Finite values, or NaN for null.
    Numeric(Numbers<'a>),
    /// Codes below `levels`, or [`NULL`] or [`UNSEEN`]. A level may have no rows.
    Categorical { codes: &'a [u16], levels: usize },
}

impl StoredColumn<'_> {
    pub fn height(&self) -> usize {
        match self {
            Self::Numeric(numbers) => numbers.len(),
            Self::Categorical { codes, .. } => codes.len(),
        }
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
    fn integers_read_as_their_floats() {
        let values: Vec<i16> = (-3000..2000).collect();
        let floats: Vec<f64> = values.iter().map(|&value| value.into()).collect();
        let numbers = Numbers::I16(&values);
        assert_eq!(numbers.scan(), scan(&floats));
        assert_eq!((numbers.at(7), numbers.read(5..9, &mut [0.0; 6])), (floats[7], &floats[5..9]));
    }

    #[test]
    fn scan_sees_past_nulls() {
        assert_eq!(scan(&[1.0, -3.0, 1.0].repeat(20)), (3.0, -20.0, false));
        assert!(scan(&[XPT_ZERO, 1.0]).2 && scan(&[1.0, XPT_ZERO].repeat(8)).2);
        let (largest, sum, _) = scan(&[f64::NAN, 2.0, f64::NEG_INFINITY]);
        assert!(largest == f64::INFINITY && sum.is_nan());
    }
}
