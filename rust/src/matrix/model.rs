//! The columns that terms own, as users see them.

use super::coordinates::Coordinates;
use super::slots::{Matrix, Scalar, Source, Term};

/// Columns that come from one array.
pub enum Block<'a> {
    Scalar(Scalar<'a>),
    /// An indicator for each of `levels` codes, from `first` on. Rows with a larger code take the
    /// columns' `shares`; without any, they count as the last level.
    Indicators {
        codes: &'a [u16],
        levels: usize,
        first: usize,
        shares: Option<&'a [f64]>,
    },
}

impl<'a> Block<'a> {
    pub fn plain(source: Source<'a>) -> Self {
        Self::Scalar(Scalar::plain(source))
    }
}

/// A column is its own slot, plus a share of the slot for rows that stand at the average.
#[derive(Clone, Copy)]
struct Column {
    slot: usize,
    average: usize,
    share: f64,
}

pub struct ModelMatrix<'a> {
    matrix: Matrix<'a>,
    columns: Vec<Column>,
}

impl<'a> ModelMatrix<'a> {
    pub fn new(height: usize, blocks: Vec<Block<'a>>) -> Self {
        let (mut terms, mut columns, mut start) = (Vec::new(), Vec::new(), 0);
        for block in blocks {
            let (term, own, shares) = match block {
                Block::Scalar(scalar) => (Term::Scalar(scalar), 0..1, None),
                Block::Indicators { codes, levels, first, shares } => {
                    let width = levels + usize::from(shares.is_some());
                    (Term::Factor { codes, width }, first..levels, shares)
                }
            };
            let end = start + term.width();
            for (position, slot) in own.enumerate() {
                let share = shares.and_then(|shares| shares.get(position)).map_or(0.0, |&s| s);
                columns.push(Column { slot: start + slot, average: end - 1, share });
            }
            terms.push(term);
            start = end;
        }
        Self { matrix: Matrix::new(height, terms), columns }
    }

    /// Leaves out the columns at these positions, which are in order.
    pub fn without(mut self, dropped: &[usize]) -> Self {
        let numbered = self.columns.into_iter().enumerate();
        let kept = numbered.filter(|(position, _)| dropped.binary_search(position).is_err());
        self.columns = kept.map(|(_, column)| column).collect();
        self
    }
}

impl Coordinates for ModelMatrix<'_> {
    fn slots(&self) -> &Matrix<'_> {
        &self.matrix
    }

    fn size(&self) -> usize {
        self.columns.len()
    }

    fn to_slots(&self, beta: &[f64]) -> Vec<f64> {
        let mut effects = vec![0.0; self.matrix.width];
        for (column, beta) in self.columns.iter().zip(beta) {
            effects[column.slot] += beta;
            effects[column.average] += column.share * beta;
        }
        effects
    }

    fn to_coordinates(&self, sums: &[f64]) -> Vec<f64> {
        self.columns.iter().map(|c| sums[c.slot] + c.share * sums[c.average]).collect()
    }
}
