//! The training data of a tree or forest.

use crate::error::ensure;
use crate::{Column, Result};

#[derive(Debug, Clone, Copy)]
pub struct Data<'a> {
    pub columns: &'a [Column<'a>],
    /// Per column: whether a category is cut in level order alone.
    pub ordered: &'a [bool],
    pub y: &'a [f64],
    /// All positive.
    pub weights: &'a [f64],
}

impl Data<'_> {
    pub(super) fn check(&self) -> Result<()> {
        let height = self.y.len();
        ensure(height > 0 && height < u32::MAX as usize, "a tree needs 1 to 4 billion rows")?;
        ensure(!self.columns.is_empty(), "a tree needs a predictor")?;
        ensure(self.ordered.len() == self.columns.len(), "one order per column")?;
        let mut heights = self.columns.iter().map(Column::len).chain([self.weights.len()]);
        ensure(heights.all(|len| len == height), "columns differ in length")
    }
}
