//! A regression's sums by cluster, after which no contrast needs the rows.

use std::array::from_fn;
use std::ops::Range;

use faer::{Mat, MatRef};
use rayon::prelude::*;

use super::regression::{Regression, Totals};
use crate::groups::Groups;
use crate::linalg::gram::{BLOCK_ROWS, Buffer, TILE, blocks};
use crate::linalg::kernels::{dot, products};
use crate::matrix::Coordinates;
use crate::matrix::slots::Scratch;
use crate::simd::vectorized;
use crate::{Job, Result};

/// The columns are stored for so many rows at a time that they hold this many numbers (16 MB).
const STORED_CELLS: usize = 1 << 21;

/// One cluster's A_g = Σ w·v·xx', its B_g = Σ w²·v·xx' and its score, side by side.
pub struct ClusterSums(Mat<f64>);

impl ClusterSums {
    pub fn information(&self) -> MatRef<'_, f64> {
        self.0.subcols(0, self.0.nrows())
    }

    pub fn variance(&self) -> MatRef<'_, f64> {
        self.0.subcols(self.0.nrows(), self.0.nrows())
    }

    pub fn score(&self) -> &[f64] {
        self.0.col_as_slice(2 * self.0.nrows())
    }

    pub fn total(clusters: &[Self]) -> Self {
        let mut whole = clusters[0].0.clone();
        clusters[1..].iter().for_each(|own| whole += &own.0);
        Self(whole)
    }

    /// For each column A⁻¹ℓ of `solved`, the totals of a model whose one column is x'A⁻¹ℓ.
    pub(super) fn along(clusters: &[Self], solved: MatRef<f64>, job: &Job) -> Result<Vec<Totals>> {
        let (solved, size) = (solved.to_owned(), solved.nrows());
        let mut all = vec![Vec::with_capacity(clusters.len()); solved.ncols()];
        for cluster in clusters {
            job.check()?;
            let moved = cluster.0.transpose() * &solved;
            for (j, totals) in all.iter_mut().enumerate() {
                let (step, moved) = (solved.col_as_slice(j), moved.col_as_slice(j));
                let square = |start: usize| dot(step, &moved[start..]).max(0.0);
                totals.push([square(0), square(size), moved[2 * size]]);
            }
        }
        Ok(all)
    }

    /// Copies the lower triangles to the upper ones.
    fn mirror(&mut self) {
        let size = self.0.nrows();
        for (i, j) in (0..size).flat_map(|i| (0..i).map(move |j| (i, j))) {
            self.0[(j, i)] = self.0[(i, j)];
            self.0[(j, size + i)] = self.0[(i, size + j)];
        }
    }
}

/// Some rows of a regression for one pair of predictors, in the order of their clusters.
struct Sorted<'a> {
    columns: &'a [Vec<f64>],
    /// w·v and w²·v.
    weights: [&'a [f64]; 2],
}

impl<X: Coordinates> Regression<'_, X> {
    pub(super) fn cluster_sums(&self, job: &Job) -> Result<Vec<ClusterSums>> {
        let (size, height) = (self.shape.size(self.x.size()), self.weights.len());
        let empty = |_| ClusterSums(Mat::zeros(size, 2 * size + 1));
        let mut sums: Vec<_> = (0..self.leverage.count()).map(empty).collect();
        let stored = (STORED_CELLS / self.x.size()).max(BLOCK_ROWS);
        for start in (0..height).step_by(stored) {
            self.add_rows(start..height.min(start + stored), &mut sums, job)?;
        }
        sums.par_iter_mut().for_each(ClusterSums::mirror);
        Ok(sums)
    }

    fn add_rows(&self, rows: Range<usize>, sums: &mut [ClusterSums], job: &Job) -> Result<()> {
        let (shape, width, height) = (self.shape, self.x.size(), self.weights.len());
        let units: Vec<_> = rows.clone().map(|row| self.leverage.unit(row) as u32).collect();
        let groups = Groups::new(&units, sums.len())?;
        let (mut order, mut spans) = (Vec::<u32>::with_capacity(units.len()), Vec::new());
        for members in (0..sums.len()).map(|cluster| groups.members(cluster)) {
            spans.push(order.len()..order.len() + members.len());
            order.extend(members);
        }
        let sorted = |values: &[f64]| Vec::from_iter(order.iter().map(|&at| values[at as usize]));
        let column = |j| job.check().map(|()| sorted(&self.column(j, rows.clone())));
        let columns: Vec<_> = (0..width).into_par_iter().map(column).collect::<Result<_>>()?;
        let weights = sorted(&self.weights[rows.clone()]);

        for (a, b) in shape.pairs() {
            let information = sorted(&(self.information)((a, b), rows.clone()));
            let variance: Vec<_> = information.iter().zip(&weights).map(|(v, w)| v * w).collect();
            let residual = (a == b).then(|| sorted(&self.residuals[a * height..][rows.clone()]));
            let both = Sorted { columns: &columns, weights: [&information, &variance] };
            let clusters = sums.par_iter_mut().zip(&spans).filter(|(_, span)| !span.is_empty());
            clusters.try_for_each_init(
                Default::default,
                |buffers, (ClusterSums(sums), span)| {
                    for block in blocks(span.clone()) {
                        job.check()?;
                        self.add_products((a, b), &both, block, buffers, sums);
                    }
                    let Some(residual) = &residual else { return Ok(()) };
                    for j in shape.columns(a, width) {
                        let (row, last) = (shape.position(j, a), sums.ncols() - 1);
                        sums[(row, last)] +=
                            dot(&columns[j][span.clone()], &residual[span.clone()]);
                    }
                    Ok(())
                },
            )?;
        }
        Ok(())
    }

    /// Adds a block of one cluster's rows to the lower triangles of its `sums`.
    fn add_products(
        &self,
        (a, b): (usize, usize),
        rows: &Sorted,
        block: Range<usize>,
        buffers: &mut [Buffer; 2],
        sums: &mut Mat<f64>,
    ) {
        let (shape, width, size) = (self.shape, rows.columns.len(), sums.nrows());
        let column = |j: usize| &rows.columns[j.min(width - 1)][block.clone()];
        let (of_a, of_b) = (shape.columns(a, width), shape.columns(b, width));
        let mut add = |(i, j), totals: [f64; 2]| {
            let (first, second) = (shape.position(i, a), shape.position(j, b));
            let (row, column) = (first.max(second), first.min(second));
            sums[(row, column)] += totals[0];
            sums[(row, size + column)] += totals[1];
        };
        // The later predictor's columns lead the earlier one's, so each pair of them comes once.
        for i in of_a.clone() {
            for (buffer, weights) in buffers.iter_mut().zip(rows.weights) {
                multiply(column(i), &weights[block.clone()], &mut buffer.0);
            }
            let weighted = from_fn(|half| &buffers[half].0[..block.len()]);
            for start in (i..of_b.end).step_by(TILE) {
                let tile = from_fn::<_, TILE, _>(|c| (column(start + c), 0.0));
                for (j, totals) in (start..of_b.end).zip(products(tile, weighted)) {
                    add((i, j), totals);
                    if a != b && i != j && of_a.contains(&j) {
                        add((j, i), totals);
                    }
                }
            }
        }
    }

    /// These rows of one coordinate's column.
    pub(super) fn column(&self, coordinate: usize, rows: Range<usize>) -> Vec<f64> {
        let unit: Vec<_> = (0..self.x.size()).map(|j| f64::from(j == coordinate)).collect();
        let (effects, mut scratch) = (self.x.to_slots(&unit), Scratch::default());
        let mut values = vec![0.0; rows.len()];
        for (rows, out) in blocks(rows).zip(values.chunks_mut(BLOCK_ROWS)) {
            self.x.slots().add_times(&effects, rows, out, &mut scratch);
        }
        values
    }
}

fn multiply(left: &[f64], right: &[f64], out: &mut [f64]) {
    vectorized(
        #[inline(always)]
        || out.iter_mut().zip(left).zip(right).for_each(|((out, a), b)| *out = a * b),
    );
}
