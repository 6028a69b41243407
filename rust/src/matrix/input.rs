//! A regression's variables, as borrowed columns or as copies of some of their rows.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};

use super::model::Block;
use super::slots::{Product, Source};
use crate::column::{Numbers, StoredColumn, with_slice};

#[derive(Debug, Clone)]
pub enum Input<'a> {
    /// A category's nulls are its last level. Numbers that are `indicated` have nulls, which then
    /// stand at the mean and have an indicator.
    Plain { column: StoredColumn<'a>, indicated: bool },
    /// The columns of a spline or an interaction, which have no nulls.
    Products(Vec<Product<'a>>),
}

impl<'a> Input<'a> {
    pub fn has_height(&self, height: usize) -> bool {
        match self {
            Self::Plain { column, .. } => column.height() == height,
            Self::Products(products) => products.iter().all(|product| product.height() == height),
        }
    }

    /// Its columns on the original scale, and their number. Null numbers stand at `mean()`.
    pub fn blocks(&self, mean: impl FnOnce() -> f64) -> (Vec<Block<'a>>, usize) {
        let sources = match *self {
            Self::Plain { column: StoredColumn::Categorical { codes, levels }, .. } => {
                let block = Block::Indicators { codes, levels, first: 1, shares: None };
                return (vec![block], levels.saturating_sub(1));
            }
            Self::Plain { column: StoredColumn::Numeric(x), indicated: true } => {
                vec![Source::Filled(x, mean()), Source::Missing(x)]
            }
            Self::Plain { column: StoredColumn::Numeric(x), .. } => vec![Source::Number(x)],
            Self::Products(ref products) => products.iter().copied().map(Source::Product).collect(),
        };
        let width = sources.len();
        (sources.into_iter().map(Block::plain).collect(), width)
    }

    /// The same input, reading `numbers(x)` in place of each array x, and likewise its codes.
    fn reading<'b>(
        &self,
        mut numbers: impl FnMut(Numbers<'a>) -> &'b [f64],
        mut codes: impl FnMut(&'a [u16]) -> &'b [u16],
    ) -> Input<'b>
    where
        'a: 'b,
    {
        match *self {
            Self::Plain { column: StoredColumn::Numeric(x), indicated } => {
                Input::Plain { column: StoredColumn::Numeric(Numbers::F64(numbers(x))), indicated }
            }
            Self::Plain { column: StoredColumn::Categorical { codes: own, levels }, indicated } => {
                Input::Plain {
                    column: StoredColumn::Categorical { codes: codes(own), levels },
                    indicated,
                }
            }
            Self::Products(ref products) => {
                let read = |product: &Product<'a>| Product {
                    numbers: product
                        .numbers
                        .map(|x| if x.is_empty() { x } else { numbers(Numbers::F64(x)) }),
                    codes: if product.codes.is_empty() { &[] } else { codes(product.codes) },
                    table: product.table,
                };
                Input::Products(products.iter().map(read).collect())
            }
        }
    }
}

/// Calls `work` with these rows of the inputs, their numbers as floats. An array that several
/// columns read is copied once.
pub fn with_rows<T>(inputs: &[Input], rows: &[usize], work: impl FnOnce(&[Input]) -> T) -> T {
    let (mut numbers, mut codes) = (HashMap::new(), HashMap::new());
    for input in inputs {
        input.reading(
            |x| {
                let copy = || -> Vec<f64> {
                    with_slice!(x, |x| rows.iter().map(|&row| x[row] as f64).collect())
                };
                numbers.entry(identity(x)).or_insert_with(copy);
                &[]
            },
            |x| {
                let copy = || rows.iter().map(|&row| x[row]).collect::<Vec<_>>();
                codes.entry(x.as_ptr()).or_insert_with(copy);
                &[]
            },
        );
    }
    let copied = |input| Input::reading(input, |x| &numbers[&identity(x)], |x| &codes[&x.as_ptr()]);
    work(&inputs.iter().map(copied).collect::<Vec<_>>())
}

/// An array's address and type: signed and unsigned integers can share their bytes.
fn identity(numbers: Numbers) -> (usize, Discriminant<Numbers>) {
    (with_slice!(numbers, |values| values.as_ptr().addr()), discriminant(&numbers))
}
