//! Weighted cross-products of model matrices. Indicators are tabulated, never multiplied.

use std::ops::Range;

use faer::Mat;
use rayon::prelude::*;

use super::slots::{Factor, Matrix, Placed, Precision, Scalar, add_by_level};
use super::tiles::{Cell, LANES, Tiles};
use crate::linalg::gram::{BLOCK_ROWS, Buffer, blocks};
use crate::simd::vectorized;
use crate::{Job, Result};

/// Columns whose blocks stay in the second-level cache together.
const PANEL: usize = 128;
/// Enough tasks to keep a large machine busy, and few enough that their sums cost little.
const TASKS: usize = 32;
const TASK_PRODUCTS: usize = 1 << 20;
const MAX_PARTIAL_CELLS: usize = 1 << 23;
/// A joint table stays in the first-level cache, and has enough rows to pay for taking its margins.
const MAX_JOINT_CELLS: usize = 2048;
const ROWS_PER_JOINT_CELL: usize = 8;
/// Rows that are tabulated at once: their weights stay in the second-level cache.
const TABULATED_ROWS: usize = 1 << 15;

impl Matrix<'_> {
    /// X'·diag(w)·X.
    pub fn gram(&self, weights: &[f64], job: &Job) -> Result<Mat<f64>> {
        let lower = Cross { left: self, right: self, weights, lower: true }.compute(job)?;
        Ok(Mat::from_fn(self.width, self.width, |i, j| lower[(i.max(j), i.min(j))]))
    }

    /// X'·diag(w)·Z.
    pub fn cross(&self, right: &Matrix, weights: &[f64], job: &Job) -> Result<Mat<f64>> {
        Cross { left: self, right, weights, lower: false }.compute(job)
    }
}

struct Cross<'a> {
    left: &'a Matrix<'a>,
    right: &'a Matrix<'a>,
    weights: &'a [f64],
    /// The two sides are one matrix, and only the lower triangle is wanted.
    lower: bool,
}

/// A rectangle of the result that one loop fills.
#[derive(Clone, Copy)]
enum Part<'a> {
    Scalars(&'a [Placed<Scalar<'a>>], &'a [Placed<Scalar<'a>>]),
    /// `flipped` when the factors come from the right.
    Mixed {
        factors: &'a [Placed<Factor<'a>>],
        scalars: &'a [Placed<Scalar<'a>>],
        flipped: bool,
    },
    Factors(Placed<Factor<'a>>, &'a [Placed<Factor<'a>>]),
}

impl Cross<'_> {
    fn compute(&self, job: &Job) -> Result<Mat<f64>> {
        let (left, right) = (&self.left.scalars, &self.right.scalars);
        let parts = self.parts(left, right);
        let height = self.left.height;
        let affordable = height * (self.left.width + 8) * self.right.width / TASK_PRODUCTS;
        let pieces = affordable.min(TASKS) / parts.len().max(1);
        let pieces = pieces.min(MAX_PARTIAL_CELLS / (self.left.width * self.right.width).max(1));
        let pieces = pieces.min(height / BLOCK_ROWS);
        let size = height.div_ceil(1 << pieces.max(1).ilog2()).next_multiple_of(8).max(8);
        let pieces = height.div_ceil(size).max(1);
        let sums = (0..parts.len() * pieces).into_par_iter().map(|task| {
            let start = task % pieces * size;
            self.sums(parts[task / pieces], start..height.min(start + size), job)
        });
        let mut result = Mat::zeros(self.left.width, self.right.width);
        for (task, sums) in sums.collect::<Result<Vec<_>>>()?.iter().enumerate() {
            let (rows, columns, flipped) = parts[task / pieces].slots();
            for (&column, sums) in columns.iter().zip(sums.chunks(rows.len())) {
                for (&row, sum) in rows.iter().zip(sums) {
                    result[if flipped { (column, row) } else { (row, column) }] += sum;
                }
            }
        }
        if self.lower {
            self.mirror_mixed(left, &mut result);
        }
        Ok(result)
    }

    fn parts<'a>(
        &'a self,
        left: &'a [Placed<Scalar>],
        right: &'a [Placed<Scalar>],
    ) -> Vec<Part<'a>> {
        let mut parts = Vec::new();
        for (i, left) in left.chunks(PANEL).enumerate() {
            let panels = right.chunks(PANEL).take(if self.lower { i + 1 } else { usize::MAX });
            parts.extend(panels.map(|right| Part::Scalars(left, right)));
        }
        let mut mix = |factors: &'a [Placed<Factor>], scalars: &'a [Placed<Scalar>], flipped| {
            for factors in factors.chunks(PANEL / 8) {
                let panels = scalars.chunks(PANEL);
                parts.extend(panels.map(|scalars| Part::Mixed { factors, scalars, flipped }));
            }
        };
        mix(&self.left.factors, right, false);
        if !self.lower {
            mix(&self.right.factors, left, true);
        }
        for (i, &factor) in self.left.factors.iter().enumerate() {
            let others =
                &self.right.factors[..if self.lower { i + 1 } else { self.right.factors.len() }];
            parts.extend(others.chunks(PANEL).map(|others| Part::Factors(factor, others)));
        }
        parts
    }

    /// Mixed parts have their factors in the rows, which may lie above the diagonal.
    fn mirror_mixed(&self, scalars: &[Placed<Scalar>], result: &mut Mat<f64>) {
        for row in factor_slots(&self.left.factors) {
            for &(column, _) in scalars.iter().filter(|scalar| scalar.0 > row) {
                result[(column, row)] = result[(row, column)];
            }
        }
    }

    /// A part's sums over `rows`, column by column.
    fn sums(&self, part: Part, rows: Range<usize>, job: &Job) -> Result<Vec<f64>> {
        let (height, width, _) = part.slots();
        let mut sums = vec![0.0; height.len() * width.len()];
        match part {
            Part::Scalars(left, right) => match self.left.precision {
                Precision::Double => {
                    self.add_scalars::<f64>((left, right), rows, &mut sums, job)?
                }
                Precision::Single => {
                    self.add_scalars::<f32>((left, right), rows, &mut sums, job)?
                }
            },
            Part::Mixed { factors, scalars, .. } => {
                let mut buffer = Buffer::default();
                for rows in blocks(rows) {
                    job.check()?;
                    let values = &mut buffer.0[..rows.len()];
                    for ((_, scalar), mut sums) in scalars.iter().zip(sums.chunks_mut(height.len()))
                    {
                        scalar.fill(rows.clone(), Some(&self.weights[rows.clone()]), values);
                        for &(_, (codes, width)) in factors {
                            let (own, rest) = sums.split_at_mut(width);
                            add_by_level(values, &codes[rows.clone()], own);
                            sums = rest;
                        }
                    }
                }
            }
            Part::Factors((_, factor), others) => {
                for start in rows.clone().step_by(TABULATED_ROWS) {
                    job.check()?;
                    let rows = start..rows.end.min(start + TABULATED_ROWS);
                    tabulate(factor, others, rows, self.weights, &mut sums);
                }
            }
        }
        Ok(sums)
    }

    fn add_scalars<T: Cell>(
        &self,
        (left, right): (&[Placed<Scalar>], &[Placed<Scalar>]),
        rows: Range<usize>,
        sums: &mut [f64],
        job: &Job,
    ) -> Result<()> {
        let mut tiles = Tiles::<T>::new(left, right, self.lower);
        // The blocks are of one length, since a short one takes as long to finish its sums.
        let step = rows.len().div_ceil(rows.len().div_ceil(BLOCK_ROWS).max(1));
        let step = step.next_multiple_of(LANES).max(LANES);
        for start in rows.clone().step_by(step) {
            job.check()?;
            tiles.add(start..rows.end.min(start + step), self.weights, sums);
        }
        Ok(())
    }
}

impl Part<'_> {
    /// The slots of this part's rows and columns, and whether the result has them the other way.
    fn slots(&self) -> (Vec<usize>, Vec<usize>, bool) {
        let of = |scalars: &[Placed<Scalar>]| scalars.iter().map(|scalar| scalar.0).collect();
        match *self {
            Self::Scalars(left, right) => (of(left), of(right), false),
            Self::Mixed { factors, scalars, flipped } => {
                (factor_slots(factors), of(scalars), flipped)
            }
            Self::Factors(factor, others) => (factor_slots(&[factor]), factor_slots(others), false),
        }
    }
}

fn factor_slots(factors: &[Placed<Factor>]) -> Vec<usize> {
    factors.iter().flat_map(|&(slot, (_, width))| slot..slot + width).collect()
}

/// Adds each row's weight to its cell in the table of `factor` by each of the `others`.
///
/// Additions to scattered cells are the cost, so small tables are the margins of a joint one.
fn tabulate(
    factor: Factor,
    mut others: &[Placed<Factor>],
    rows: Range<usize>,
    weights: &[f64],
    mut sums: &mut [f64],
) {
    let (height, most_cells) = (factor.1, MAX_JOINT_CELLS.min(rows.len() / ROWS_PER_JOINT_CELL));
    let width = |others: &[Placed<Factor>]| others.iter().map(|other| other.1.1).product::<usize>();
    while !others.is_empty() {
        let fits = |&count: &usize| height * width(&others[..count]) <= most_cells;
        let count = (2..=others.len()).take_while(fits).last().unwrap_or(1);
        let together;
        (together, others) = others.split_at(count);
        let mut joint = vec![0.0; if count > 1 { height * width(together) } else { 0 }];
        let cells = if count > 1 { &mut joint[..] } else { &mut *sums };
        add_by_cell(factor, together, rows.clone(), weights, cells);
        for (position, &(_, (_, levels))) in together.iter().enumerate() {
            let (table, stride) = (&mut sums[..height * levels], width(&together[..position]));
            for (at, column) in joint.chunks(height).enumerate() {
                let own = &mut table[at / stride % levels * height..];
                own.iter_mut().zip(column).for_each(|(sum, cell)| *sum += cell);
            }
            sums = &mut sums[height * levels..];
        }
    }
}

/// Adds each row's weight to its cell in the joint `table`, where the `first` factor varies fastest.
fn add_by_cell(
    first: Factor,
    others: &[Placed<Factor>],
    rows: Range<usize>,
    weights: &[f64],
    table: &mut [f64],
) {
    for rows in blocks(rows) {
        let mut cells = [0_u32; BLOCK_ROWS];
        for (codes, width) in others.iter().rev().map(|other| other.1).chain([first]) {
            let (codes, width) = (&codes[rows.clone()], width as u32);
            vectorized(
                #[inline(always)]
                || {
                    for (cell, &code) in cells.iter_mut().zip(codes) {
                        *cell = *cell * width + (width - 1).min(code.into());
                    }
                },
            );
        }
        weights[rows].iter().zip(&cells).for_each(|(weight, &cell)| table[cell as usize] += weight);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matrix::slots::{Source, Term};

    #[test]
    fn joint_tables_give_each_pair_its_own() {
        let (height, widths) = (40_000, [3, 2, 7, 4, 300, 5, 5]);
        let code = |row: usize, factor: usize| {
            (row * row / (factor + 3) % 311 % (widths[factor] + 1)) as u16
        };
        let codes: Vec<Vec<_>> =
            (0..7).map(|j| (0..height).map(|row| code(row, j)).collect()).collect();
        let terms = codes.iter().zip(widths).map(|(codes, width)| Term::Factor { codes, width });
        let matrix = Matrix::new(height, terms);
        let weights: Vec<_> = (0..height).map(|row| (row % 13) as f64).collect();
        let mut direct = Mat::<f64>::zeros(matrix.width, matrix.width);
        for (row, weight) in weights.iter().enumerate() {
            let slot = |&(first, (codes, width)): &Placed<Factor>| {
                first + (width - 1).min(codes[row].into())
            };
            for i in matrix.factors.iter().map(slot) {
                matrix.factors.iter().map(slot).for_each(|j| direct[(i, j)] += weight);
            }
        }
        assert_eq!(matrix.gram(&weights, &Job::default()).unwrap(), direct);
    }

    #[test]
    fn single_precision_keeps_six_digits_beside_huge_values_without_weight() {
        let (height, job) = (1203, Job::default());
        let mut numbers: Vec<_> = (0..height + 10).map(|i| ((i * i) as f64).sin()).collect();
        let mut weights = vec![1.0 / height as f64; height];
        numbers[100] = 1e70;
        weights[90..=100].fill(0.0);
        let mut matrix = Matrix::of_numbers(height, (0..10).map(|j| &numbers[j..][..height]));
        let double = matrix.gram(&weights, &job).unwrap();
        matrix.precision = Precision::Single;
        let error = (matrix.gram(&weights, &job).unwrap() - double).norm_l2();
        assert!(0.0 < error && error < 1e-6);
    }

    #[test]
    fn equals_the_product_of_dense_columns() {
        let (height, job) = (1203, Job::default());
        let numbers: Vec<f64> = (0..height + 200).map(|i| (i * i % 17) as f64).collect();
        let codes: Vec<u16> = (0..height + 200).map(|i| (i * 7 % 5) as u16).collect();
        let term = |j: usize| match j % 30 {
            3 => Term::Factor { codes: &codes[j..][..height], width: 3 + j / 30 },
            9 => Term::Scalar(Scalar::plain(Source::Binary(&codes[j..][..height]))),
            _ => {
                let source = Source::floats(&numbers[j..][..height]);
                Term::Scalar(Scalar { source, centre: 3.0, scale: 0.5 })
            }
        };
        let matrix = Matrix::new(height, (0..150).map(term));
        let weights = &numbers[..height];
        let gram = matrix.gram(weights, &job).unwrap();
        assert_eq!(gram, matrix.cross(&matrix, weights, &job).unwrap());
        for slot in 0..matrix.width {
            let unit: Vec<f64> = (0..matrix.width).map(|s| (s == slot).into()).collect();
            let column = matrix.times(&unit, &job).unwrap();
            let weighted: Vec<f64> = column.iter().zip(weights).map(|(x, w)| x * w).collect();
            assert_eq!(gram.col_as_slice(slot), matrix.transposed(&weighted, &job).unwrap());
        }
    }
}
