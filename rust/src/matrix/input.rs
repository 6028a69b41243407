//! A regression's variables, as borrowed columns or as copies of some of their rows.

use std::collections::HashMap;

use super::model::Block;
use super::slots::{Product, Source};
use crate::Column;

#[derive(Debug, Clone)]
pub enum Input<'a> {
    /// A category's nulls are its last level. Numbers that are `indicated` have nulls, which then
    /// stand at the mean and have an indicator.
    Plain { column: Column<'a>, indicated: bool },
    /// The columns of a spline or an interaction, which have no nulls.
    Products(Vec<Product<'a>>),
}

impl<'a> Input<'a> {
    pub fn has_height(&self, height: usize) -> bool {
        match self {
            Self::Plain { column, .. } => column.len() == height,
            Self::Products(products) => products.iter().all(|product| product.height() == height),
        }
    }

    /// Its columns on the original scale, and their number. Null numbers stand at `mean()`.
    pub fn blocks(&self, mean: impl FnOnce() -> f64) -> (Vec<Block<'a>>, usize) {
        let sources = match *self {
            Self::Plain { column: Column::Categorical { codes, levels }, .. } => {
                let block = Block::Indicators { codes, levels, first: 1, shares: None };
                return (vec![block], levels.saturating_sub(1));
            }
            Self::Plain { column: Column::Numeric(x), indicated: true } => {
                vec![Source::Filled(x, mean()), Source::Missing(x)]
            }
            Self::Plain { column: Column::Numeric(x), .. } => vec![Source::Number(x)],
            Self::Products(ref products) => products.iter().copied().map(Source::Product).collect(),
        };
        let width = sources.len();
        (sources.into_iter().map(Block::plain).collect(), width)
    }

    /// The same input, reading `numbers(x)` in place of each array x, and likewise its codes.
    fn reading<'b>(
        &self,
        mut numbers: impl FnMut(&'a [f64]) -> &'b [f64],
        mut codes: impl FnMut(&'a [u16]) -> &'b [u16],
    ) -> Input<'b>
    where
        'a: 'b,
    {
        match *self {
            Self::Plain { column: Column::Numeric(x), indicated } => {
                Input::Plain { column: Column::Numeric(numbers(x)), indicated }
            }
            Self::Plain { column: Column::Categorical { codes: own, levels }, indicated } => {
                Input::Plain {
                    column: Column::Categorical { codes: codes(own), levels },
                    indicated,
                }
            }
            Self::Products(ref products) => {
                let read = |product: &Product<'a>| Product {
                    numbers: product.numbers.map(|x| if x.is_empty() { x } else { numbers(x) }),
                    codes: if product.codes.is_empty() { &[] } else { codes(product.codes) },
                    table: product.table,
                };
                Input::Products(products.iter().map(read).collect())
            }
        }
    }
}

/// Calls `work` with these rows of the inputs. An array that several columns read is copied once.
pub fn with_rows<T>(inputs: &[Input], rows: &[usize], work: impl FnOnce(&[Input]) -> T) -> T {
    let (mut numbers, mut codes) = (Copies::default(), Copies::default());
    for input in inputs {
        input.reading(|x| numbers.add(x, rows), |x| codes.add(x, rows));
    }
    let copied = |input| Input::reading(input, |x| numbers.of(x), |x| codes.of(x));
    work(&inputs.iter().map(copied).collect::<Vec<_>>())
}

/// Copies of some rows, by the address of the whole array.
#[derive(Default)]
struct Copies<T>(HashMap<usize, Vec<T>>);

impl<T: Copy> Copies<T> {
    fn add<'a>(&mut self, whole: &'a [T], rows: &[usize]) -> &'a [T] {
        let copy = || rows.iter().map(|&row| whole[row]).collect();
        self.0.entry(whole.as_ptr().addr()).or_insert_with(copy);
        whole
    }

    fn of(&self, whole: &[T]) -> &[T] {
        &self.0[&whole.as_ptr().addr()]
    }
}
