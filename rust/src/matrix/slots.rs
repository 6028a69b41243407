//! A model matrix that is never stored: each term is computed from a borrowed column as needed.

use std::ops::Range;

use rayon::prelude::*;

use crate::column::Numbers;
use crate::linalg::gram::{BLOCK_ROWS, Buffer, TILE, blocks};
use crate::linalg::kernels::{add_columns, products};
use crate::simd::vectorized;
use crate::{Job, Result};

/// Below this many cells, a piece of a pass costs less than handing it to another thread.
const PIECE_CELLS: usize = 1 << 16;
const MAX_PIECES: usize = 32;
pub static ONES: Buffer = Buffer([1.0; _]);

#[derive(Debug, Clone, Copy)]
pub enum Source<'a> {
    One,
    Number(Numbers<'a>),
    /// Numbers, and the value that stands in for a null.
    Filled(Numbers<'a>, f64),
    /// 1 where the number is null.
    Missing(Numbers<'a>),
    /// 1 where the code is not that of the first level.
    Binary(&'a [u16]),
    Product(Product<'a>),
}

/// Two numbers times an entry of a table. Any of the three may be absent, and is then empty.
#[derive(Debug, Clone, Copy, Default)]
pub struct Product<'a> {
    pub numbers: [&'a [f64]; 2],
    pub codes: &'a [u16],
    pub table: &'a [f64],
}

impl Product<'_> {
    pub fn height(&self) -> usize {
        self.numbers[0].len().max(self.codes.len())
    }

    fn at(&self, row: usize) -> f64 {
        let mut value = [0.0];
        self.fill(row..row + 1, &mut value);
        value[0]
    }

    #[inline]
    fn fill(&self, rows: Range<usize>, out: &mut [f64]) {
        if self.table.is_empty() {
            out.fill(1.0);
        } else {
            let (table, last) = (self.table, self.table.len() - 1);
            let pairs = out.iter_mut().zip(&self.codes[rows.clone()]);
            pairs.for_each(|(out, &code)| *out = table[last.min(code.into())]);
        }
        for numbers in self.numbers.iter().filter(|numbers| !numbers.is_empty()) {
            out.iter_mut().zip(&numbers[rows.clone()]).for_each(|(out, x)| *out *= x);
        }
    }
}

impl<'a> Source<'a> {
    pub fn floats(values: &'a [f64]) -> Self {
        Self::Number(Numbers::F64(values))
    }

    #[inline]
    pub fn at(&self, row: usize) -> f64 {
        match *self {
            Self::One => 1.0,
            Self::Number(x) => x.at(row),
            Self::Filled(x, fill) => filled(x.at(row), fill),
            Self::Missing(x) => x.at(row).is_nan().into(),
            Self::Binary(codes) => (codes[row] > 0).into(),
            Self::Product(product) => product.at(row),
        }
    }
}

#[inline(always)]
fn filled(value: f64, fill: f64) -> f64 {
    if value.is_nan() { fill } else { value }
}

/// Calls `work` with one block of rows as floats. Only another type needs a buffer.
#[inline(always)]
fn with_floats(numbers: Numbers, rows: Range<usize>, work: impl FnOnce(&[f64])) {
    let mut buffer;
    work(if let Numbers::F64(values) = numbers {
        &values[rows]
    } else {
        buffer = Buffer::default();
        numbers.read(rows, &mut buffer.0)
    });
}

/// The column (source − centre)·scale.
#[derive(Debug, Clone, Copy)]
pub struct Scalar<'a> {
    pub source: Source<'a>,
    pub centre: f64,
    pub scale: f64,
}

#[derive(Debug, Clone, Copy)]
pub enum Term<'a> {
    Scalar(Scalar<'a>),
    /// An indicator for each of `width` levels. Larger codes, such as null's, share the last.
    Factor {
        codes: &'a [u16],
        width: usize,
    },
}

impl<'a> Scalar<'a> {
    pub const ONE: Self = Self::plain(Source::One);

    pub const fn plain(source: Source<'a>) -> Self {
        Self { source, centre: 0.0, scale: 1.0 }
    }

    /// Writes these rows of the column to `out`, times `weights` (for the same rows) if given.
    pub fn fill(&self, rows: Range<usize>, weights: Option<&[f64]>, out: &mut [f64]) {
        match self.source {
            Source::One => self.write(&[(); BLOCK_ROWS], |()| 1.0, weights, out),
            Source::Number(x) => with_floats(x, rows, |x| self.write(x, |x| x, weights, out)),
            Source::Filled(x, fill) => {
                with_floats(x, rows, |x| self.write(x, move |x| filled(x, fill), weights, out));
            }
            Source::Missing(x) => {
                with_floats(x, rows, |x| self.write(x, |x| x.is_nan().into(), weights, out));
            }
            Source::Binary(codes) => self.write(&codes[rows], |c| (c > 0).into(), weights, out),
            Source::Product(product) => {
                let mut values = Buffer::default();
                let values = &mut values.0[..rows.len()];
                product.fill(rows, values);
                self.write(values, |x| x, weights, out);
            }
        }
    }

    /// These rows before scaling, as values and their centre: in place if possible.
    pub fn read<'b>(&'b self, rows: Range<usize>, buffer: &'b mut Buffer) -> (&'b [f64], f64) {
        let values = match self.source {
            Source::Number(Numbers::F64(values)) => &values[rows],
            Source::Number(values) => values.read(rows, &mut buffer.0),
            Source::One => &ONES.0[..rows.len()],
            Source::Product(Product { numbers: [values, []], table: [], .. }) => &values[rows],
            Source::Product(product) => {
                let values = &mut buffer.0[..rows.len()];
                product.fill(rows, values);
                values
            }
            source => {
                let values = &mut buffer.0[..rows.len()];
                Self::plain(source).fill(rows, None, values);
                values
            }
        };
        (values, self.centre)
    }

    #[inline(always)]
    fn write<T: Copy>(
        &self,
        items: &[T],
        read: impl Fn(T) -> f64,
        weights: Option<&[f64]>,
        out: &mut [f64],
    ) {
        let Self { centre, scale, .. } = *self;
        vectorized(
            #[inline(always)]
            move || match weights {
                None => {
                    for (out, &item) in out.iter_mut().zip(items) {
                        *out = (read(item) - centre) * scale;
                    }
                }
                Some(weights) => {
                    for ((out, &item), weight) in out.iter_mut().zip(items).zip(weights) {
                        *out = (read(item) - centre) * scale * weight;
                    }
                }
            },
        );
    }
}

impl Term<'_> {
    pub fn width(&self) -> usize {
        match self {
            Self::Scalar(_) => 1,
            Self::Factor { width, .. } => *width,
        }
    }
}

/// A term, and the first of its slots: its columns in the matrix.
pub(super) type Placed<T> = (usize, T);
/// Room for the columns that are computed, and not read in place.
pub type Scratch = [Buffer; TILE];
pub(super) type Factor<'a> = (&'a [u16], usize);

/// That in which cross-products multiply numbers.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Precision {
    #[default]
    Double,
    /// Twice as fast. For standardized columns, and a Hessian that only proposes steps.
    Single,
}

/// Terms side by side, sorted by the loop that serves them.
#[derive(Debug, Clone, Default)]
pub struct Matrix<'a> {
    pub height: usize,
    pub width: usize,
    pub precision: Precision,
    pub(super) scalars: Vec<Placed<Scalar<'a>>>,
    pub(super) factors: Vec<Placed<Factor<'a>>>,
}

impl<'a> Matrix<'a> {
    pub fn new(height: usize, terms: impl IntoIterator<Item = Term<'a>>) -> Self {
        let mut matrix = Self { height, ..Self::default() };
        for term in terms {
            let slot = matrix.width;
            matrix.width += term.width();
            match term {
                Term::Scalar(scalar) => matrix.scalars.push((slot, scalar)),
                Term::Factor { codes, width } => matrix.factors.push((slot, (codes, width))),
            }
        }
        matrix
    }

    /// These columns as they are.
    pub fn of_numbers(height: usize, columns: impl Iterator<Item = &'a [f64]>) -> Self {
        Self::new(height, columns.map(|x| Term::Scalar(Scalar::plain(Source::floats(x)))))
    }

    /// The rows in each parallel piece of a pass. It depends on the shape alone.
    pub fn piece_rows(&self) -> usize {
        let terms = self.scalars.len() + 4 * self.factors.len();
        let pieces = (self.height * (terms + 8) / PIECE_CELLS).min(self.height / 256);
        let pieces = 1 << pieces.clamp(1, MAX_PIECES).ilog2();
        self.height.div_ceil(pieces).next_multiple_of(8).max(8)
    }

    /// About how many passes of X·β and X'v cost as much as X'·diag(w)·X.
    pub fn passes_per_gram(&self) -> f64 {
        let per_pass = if self.precision == Precision::Single { 24.0 } else { 12.0 };
        1.0 + self.scalars.len() as f64 / per_pass + self.factors.len() as f64 / 3.0
    }

    /// X·β.
    pub fn times(&self, beta: &[f64], job: &Job) -> Result<Vec<f64>> {
        let (mut out, size) = (vec![0.0; self.height], self.piece_rows());
        out.par_chunks_mut(size).enumerate().try_for_each(|(piece, out)| {
            let rows = piece * size..piece * size + out.len();
            let mut scratch = Scratch::default();
            for (rows, out) in blocks(rows).zip(out.chunks_mut(BLOCK_ROWS)) {
                job.check()?;
                self.add_times(beta, rows, out, &mut scratch);
            }
            Ok(())
        })?;
        Ok(out)
    }

    /// X'v.
    pub fn transposed(&self, values: &[f64], job: &Job) -> Result<Vec<f64>> {
        let size = self.piece_rows();
        let pieces = values.par_chunks(size).enumerate().map(|(piece, part)| {
            let (mut sums, mut scratch) = (vec![0.0; self.width], Scratch::default());
            for rows in blocks(piece * size..piece * size + part.len()) {
                job.check()?;
                self.add_transposed(&values[rows.clone()], rows, &mut sums, &mut scratch);
            }
            Ok(sums)
        });
        Ok(sum_in_order(self.width, &pieces.collect::<Result<Vec<_>>>()?))
    }

    /// Adds one block of rows of X·β to `out`.
    pub fn add_times(
        &self,
        beta: &[f64],
        rows: Range<usize>,
        out: &mut [f64],
        scratch: &mut Scratch,
    ) {
        let mut used = self.scalars.iter().filter(|(slot, _)| beta[*slot] != 0.0).peekable();
        while used.peek().is_some() {
            let (mut columns, mut factors) = ([(&ONES.0[..], 0.0); TILE], [0.0; TILE]);
            for ((c, buffer), (slot, scalar)) in scratch.iter_mut().enumerate().zip(&mut used) {
                (columns[c], factors[c]) =
                    (scalar.read(rows.clone(), buffer), beta[*slot] * scalar.scale);
            }
            add_columns(columns, factors, out);
        }
        for &(slot, (codes, width)) in &self.factors {
            let effects = &beta[slot..slot + width];
            if effects.iter().any(|&effect| effect != 0.0) {
                add_looked_up(effects, &codes[rows.clone()], out);
            }
        }
    }

    /// Adds one block's part of X'v to `sums`. `values` holds that block of v.
    pub fn add_transposed(
        &self,
        values: &[f64],
        rows: Range<usize>,
        sums: &mut [f64],
        scratch: &mut Scratch,
    ) {
        for scalars in self.scalars.chunks(TILE) {
            let columns = read_together(scalars, rows.clone(), scratch);
            for ((slot, scalar), [total]) in scalars.iter().zip(products(columns, [values])) {
                sums[*slot] += total * scalar.scale;
            }
        }
        for &(slot, (codes, width)) in &self.factors {
            add_by_level(values, &codes[rows.clone()], &mut sums[slot..slot + width]);
        }
    }
}

/// One block of each of up to a tile of `scalars`, as [`Scalar::read`] gives it. Ones fill the rest.
#[inline]
fn read_together<'a>(
    scalars: &'a [Placed<Scalar>],
    rows: Range<usize>,
    scratch: &'a mut Scratch,
) -> [(&'a [f64], f64); TILE] {
    let mut columns = [(&ONES.0[..rows.len()], 0.0); TILE];
    for ((column, (_, scalar)), buffer) in columns.iter_mut().zip(scalars).zip(scratch) {
        *column = scalar.read(rows.clone(), buffer);
    }
    columns
}

pub fn sum_in_order(width: usize, parts: &[Vec<f64>]) -> Vec<f64> {
    let mut total = vec![0.0; width];
    for part in parts {
        total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
    }
    total
}

/// Adds each row's entry of `table` to `out`.
pub(super) fn add_looked_up(table: &[f64], codes: &[u16], out: &mut [f64]) {
    let Some(last) = table.len().checked_sub(1) else { return };
    out.iter_mut().zip(codes).for_each(|(out, &code)| *out += table[last.min(code.into())]);
}

/// Adds each row's value to its level's sum.
pub(super) fn add_by_level(values: &[f64], codes: &[u16], sums: &mut [f64]) {
    const FEW: usize = 32;
    let Some(last) = sums.len().checked_sub(1) else { return };
    let mut done = 0;
    if last < FEW {
        // With few levels, successive rows often share a sum, and would wait for each other.
        let mut copies = [[0.0; FEW]; 4];
        for (values, codes) in values.as_chunks::<4>().0.iter().zip(codes.as_chunks::<4>().0) {
            (0..4).for_each(|c| copies[c][last.min(codes[c].into())] += values[c]);
            done += 4;
        }
        for (level, sum) in sums.iter_mut().enumerate() {
            *sum += copies.iter().map(|copy| copy[level]).sum::<f64>();
        }
    }
    for (value, &code) in values[done..].iter().zip(&codes[done..]) {
        sums[last.min(code.into())] += value;
    }
}
