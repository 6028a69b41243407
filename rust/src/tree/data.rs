//! The training data of a tree or forest.

use crate::Result;
use crate::column::StoredColumn;
use crate::error::ensure;

pub const MAX_LABELS: usize = 64;

/// Calls `function::<K>` with a `K` that holds the outcome. Sums of 1, 5 and 13 fill whole vectors.
macro_rules! with_width {
    ($data:expr, $function:ident $arguments:tt) => {
        match $data.labels {
            0 => $function::<1> $arguments,
            1..=5 => $function::<5> $arguments,
            6..=13 => $function::<13> $arguments,
            _ => $function::<{ super::data::MAX_LABELS }> $arguments,
        }
    };
}
pub(super) use with_width;

#[derive(Debug, Clone, Copy)]
pub struct Data<'a> {
    pub columns: &'a [StoredColumn<'a>],
    /// Per column: whether a category is cut in level order alone.
    pub ordered: &'a [bool],
    /// Numbers, or the codes of labels.
    pub y: &'a [f64],
    /// How many labels there are; zero for numbers.
    pub labels: usize,
    /// All positive.
    pub weights: &'a [f64],
}

impl Data<'_> {
    pub(super) fn check(&self) -> Result<()> {
        let height = self.y.len();
        ensure(height > 0 && height < u32::MAX as usize, "a tree needs 1 to 4 billion rows")?;
        ensure(!self.columns.is_empty(), "a tree needs a predictor")?;
        ensure(self.ordered.len() == self.columns.len(), "one order per column")?;
        ensure(self.labels <= MAX_LABELS, "the outcome has too many labels")?;
        let is_code = |&y: &f64| (y as usize) < self.labels && (y as usize) as f64 == y;
        ensure(self.labels == 0 || self.y.iter().all(is_code), "a label's code is out of range")?;
        let mut heights = self.columns.iter().map(StoredColumn::height).chain([self.weights.len()]);
        ensure(heights.all(|len| len == height), "columns differ in length")
    }
}
