//! The [leverage](super::leverage) of clusters on contrasts θ = ℓ'β of a regression.

mod regression;
mod sums;

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};
use rayon::prelude::*;

pub use self::regression::Regression;
use self::regression::Totals;
use self::sums::ClusterSums;
use super::leverage::{ALONE, Leverage};
use crate::linalg::Cholesky;
use crate::linalg::gram::{Buffer, blocks};
use crate::linalg::kernels::dot;
use crate::matrix::Coordinates;
use crate::matrix::slots::Scratch;
use crate::simd::vectorized;
use crate::{Job, Result};

/// With more clusters than this for each column, the other columns take little from a contrast.
const CLUSTERS_PER_COLUMN: usize = 20;
/// The exact form holds this many numbers (80 MB), and takes about ten times this many operations.
const MAX_CELLS: usize = 10_000_000;
const MAX_WORK: usize = 500_000_000;
/// The contrasts that one pass over the clusters' sums serves.
const BATCH: usize = 16;

/// The sums of each cluster and of all, where it is worth its cost to delete each cluster in turn.
pub struct ExactSums {
    clusters: Vec<ClusterSums>,
    pub whole: ClusterSums,
}

impl<X: Coordinates> Regression<'_, X> {
    /// The sums for the exact form of `count` contrasts, unless it is needless or too large.
    pub fn exact_sums(&self, count: usize, job: &Job) -> Result<Option<ExactSums>> {
        let (height, width) = (self.weights.len(), self.shape.size(self.x.size()));
        let clusters = self.leverage.count();
        if count == 0
            || clusters >= CLUSTERS_PER_COLUMN * width
            || height * self.x.size() + clusters * (width + 3 * count) * width > MAX_CELLS
            || clusters * width * width * (width + count) > MAX_WORK
        {
            return Ok(None);
        }
        let clusters = self.cluster_sums(job)?;
        Ok(Some(ExactSums { whole: ClusterSums::total(&clusters), clusters }))
    }

    /// Per column ℓ of `contrasts`: its variance, the same once adjusted, and K. `factor` is that of
    /// A = Σ w·v·xx', and `solved` holds A⁻¹ℓ. Any `sums` are not made again.
    pub fn variances(
        &self,
        contrasts: &Mat<f64>,
        factor: &Cholesky,
        solved: &Mat<f64>,
        sums: Option<ExactSums>,
        job: &Job,
    ) -> Result<Vec<[f64; 3]>> {
        let (leverage, count) = (self.leverage, contrasts.ncols());
        let figures = |plain: Vec<f64>, adjusted: Vec<f64>, df| {
            [leverage.variance(&plain), leverage.variance(&adjusted), df]
        };
        if let Some(sums) = if sums.is_some() { sums } else { self.exact_sums(count, job)? } {
            let clusters = sums.without_each(contrasts, factor, solved, job)?;
            let one = |contrast| {
                job.check()?;
                let (scale, df) = scale_and_df(leverage, &clusters, contrast);
                let plain = |g: &Deleted| dot(solved.col_as_slice(contrast), &g.score);
                let deleted = |g: &Deleted| scale * dot(g.c.col_as_slice(contrast), &g.score);
                let plain = clusters.iter().map(plain).collect();
                Ok(figures(plain, clusters.iter().map(deleted).collect(), df))
            };
            return (0..count).into_par_iter().map(one).collect();
        }
        let one = |totals: Totals| {
            let (factors, df) = self.partial(&totals);
            let scores = || totals.iter().map(|[.., score]| *score);
            figures(scores().collect(), scores().zip(factors).map(|(u, by)| u * by).collect(), df)
        };
        if !self.sums_are_quicker(count) {
            let along = |j| self.totals_along(solved.col_as_slice(j), job);
            return (0..count).into_par_iter().map(|j| along(j).map(one)).collect();
        }
        let sums = self.cluster_sums(job)?;
        let batches = (0..count).into_par_iter().step_by(BATCH).map(|start| {
            let batch = solved.subcols(start, BATCH.min(count - start));
            Ok(ClusterSums::along(&sums, batch, job)?.into_iter().map(one).collect())
        });
        Ok(batches.collect::<Result<Vec<Vec<_>>>>()?.concat())
    }

    /// Whether summing the clusters first beats a pass over the rows for each of `count` contrasts.
    fn sums_are_quicker(&self, count: usize) -> bool {
        let [rows, clusters, width, pairs, predictors, size, count] = [
            self.weights.len(),
            self.leverage.count(),
            self.x.size(),
            self.shape.pairs().count(),
            self.shape.predictors(),
            self.shape.size(self.x.size()),
            count,
        ]
        .map(|number| number as f64);
        // All in about nanoseconds.
        let of_a_pair = rows * (4.0 + width * width / 8.0) + clusters * 8.0 * width * width;
        let summing = 4.0 * rows * width + pairs * of_a_pair;
        let from_sums = clusters * (40.0 + size * size / 4.0);
        let from_rows = rows * (2.0 + predictors * self.x.slots().passes_per_gram());
        2.0 * clusters * size * size <= MAX_CELLS as f64
            && summing + count * from_sums < count * from_rows
    }

    /// For one contrast and one predictor: the change in what multiplies each row's weighted residual, and K.
    pub fn changes(
        &self,
        contrast: &[f64],
        factor: &Cholesky,
        job: &Job,
    ) -> Result<(Vec<f64>, f64)> {
        let (leverage, width) = (self.leverage, self.x.size());
        let solved = factor.solve(contrast);
        let mut column = self.x.times(&solved, job)?;
        let Some(sums) = self.exact_sums(1, job)? else {
            let (factors, df) = self.partial(&self.totals_along(&solved, job)?);
            column
                .iter_mut()
                .enumerate()
                .for_each(|(row, x)| *x *= factors[leverage.unit(row)] - 1.0);
            return Ok((column, df));
        };
        let [contrasts, solved] = &[contrast, &solved].map(|v| Mat::from_fn(width, 1, |j, _| v[j]));
        let clusters = sums.without_each(contrasts, factor, solved, job)?;
        let (scale, df) = scale_and_df(leverage, &clusters, 0);
        column.iter_mut().for_each(|x| *x = -*x);
        for j in 0..width {
            job.check()?;
            let values = self.column(j, 0..column.len());
            for (row, (change, x)) in column.iter_mut().zip(values).enumerate() {
                *change += scale * x * clusters[leverage.unit(row)].c[(j, 0)];
            }
        }
        Ok((column, df))
    }

    /// For `solved`, A⁻¹ℓ, the totals of a model whose one column is x'A⁻¹ℓ.
    fn totals_along(&self, solved: &[f64], job: &Job) -> Result<Totals> {
        let (steps, height) = (self.shape.split(solved, self.x.size()), self.weights.len());
        let effects: Vec<_> = steps.iter().map(|step| self.x.to_slots(step)).collect();
        let mut totals = vec![[0.0; 3]; self.leverage.count()];
        let mut changes = vec![Buffer::default(); effects.len()];
        let (mut scratch, mut squares, mut scores) = <(Scratch, Buffer, Buffer)>::default();
        for rows in blocks(0..height) {
            job.check()?;
            let (squares, scores) = (&mut squares.0[..rows.len()], &mut scores.0[..rows.len()]);
            scores.fill(0.0);
            for (at, (change, effects)) in changes.iter_mut().zip(&effects).enumerate() {
                let change = &mut change.0[..rows.len()];
                change.fill(0.0);
                self.x.slots().add_times(effects, rows.clone(), change, &mut scratch);
                let residuals = &self.residuals[at * height..][rows.clone()];
                vectorized(
                    #[inline(always)]
                    || {
                        let terms = scores.iter_mut().zip(&*change).zip(residuals);
                        terms.for_each(|((score, change), residual)| *score += change * residual);
                    },
                );
            }
            (self.information_along)(&changes, rows.clone(), squares);
            let by_row = squares.iter().zip(&self.weights[rows.clone()]).zip(&*scores);
            for (row, ((square, weight), score)) in rows.zip(by_row) {
                let own = &mut totals[self.leverage.unit(row)];
                *own = [own[0] + square, own[1] + square * weight, own[2] + score];
            }
        }
        Ok(totals)
    }

    /// Each cluster's factor, and K, taking a contrast as a model of its own, with the usual
    /// n/(n − p) for the rest. This serves where the exact form is needless or too large.
    fn partial(&self, totals: &Totals) -> (Vec<f64>, f64) {
        let leverage = self.leverage;
        let (information, variance): (Vec<_>, Vec<_>) = totals.iter().map(|t| (t[0], t[1])).unzip();
        let (factors, df) = leverage.of_one_column(&information, &variance);
        let height = self.weights.len() as f64;
        let spent = ((height - 1.0) / (height - self.x.size() as f64).max(1.0)).sqrt();
        let factors = factors.unwrap_or_else(|| vec![1.0; leverage.count()]);
        (factors.iter().map(|factor| spent * factor).collect(), df)
    }
}

impl ExactSums {
    /// The regression refitted without each cluster in turn.
    fn without_each(
        &self,
        contrasts: &Mat<f64>,
        factor: &Cholesky,
        solved: &Mat<f64>,
        job: &Job,
    ) -> Result<Vec<Deleted>> {
        let (information, variance) = (self.whole.information(), self.whole.variance());
        let delete = |own: &ClusterSums| {
            let floor = |j: usize| ALONE * information[(j, j)];
            let rest = Cholesky::new(information - own.information(), floor, job)?;
            let c = rest.solve_all(contrasts.clone(), job)?;
            // m = A⁻¹A_g·c, which is c − A⁻¹ℓ unless some direction is this cluster's alone.
            let m = match rest.skipped == factor.skipped {
                true => &c - solved,
                false => factor.solve_all(own.information() * &c, job)?,
            };
            let (weighted, plain) = (own.variance() * &c, own.variance() * solved);
            let along = |a: &Mat<f64>, b: &Mat<f64>, j| dot(a.col_as_slice(j), b.col_as_slice(j));
            let variances = (0..c.ncols())
                .map(|j| (along(&c, &weighted, j), along(solved, &plain, j)))
                .collect();
            let mut n = weighted;
            matmul(&mut n, Accum::Add, variance, &m, -0.5, Par::Seq);
            Ok(Deleted { c, m, n, variances, score: own.score().to_vec() })
        };
        self.clusters.par_iter().map(delete).collect()
    }
}

/// For one cluster, a column per contrast.
struct Deleted {
    /// (A − A_g)⁺ℓ, and the two factors of Σ's part of low rank.
    c: Mat<f64>,
    m: Mat<f64>,
    n: Mat<f64>,
    /// c'B_g c, and the same for A⁻¹ℓ.
    variances: Vec<(f64, f64)>,
    score: Vec<f64>,
}

fn scale_and_df(leverage: &Leverage, clusters: &[Deleted], contrast: usize) -> (f64, f64) {
    let width = clusters[0].score.len();
    let of_clusters = |factor: fn(&Deleted) -> &Mat<f64>| {
        let mut rows = Vec::with_capacity(clusters.len() * width);
        clusters.iter().for_each(|g| rows.extend_from_slice(factor(g).col_as_slice(contrast)));
        rows
    };
    let (m, n) = (of_clusters(|g| &g.m), of_clusters(|g| &g.n));
    let [m, n] = [&m, &n].map(|rows| MatRef::from_row_major_slice(rows, clusters.len(), width));
    let (d, variances): (Vec<_>, Vec<_>) = clusters.iter().map(|g| g.variances[contrast]).unzip();
    leverage.scale_and_df(&d, m, n, &variances)
}
