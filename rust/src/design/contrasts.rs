//! The [leverage](super::leverage) of clusters on contrasts θ = ℓ'β of a regression.

use std::borrow::Cow;
use std::ops::Range;

use faer::{Mat, MatRef};
use rayon::prelude::*;

use super::leverage::{ALONE, Leverage};
use crate::groups::Groups;
use crate::linalg::gram::{Buffer, blocks};
use crate::linalg::kernels::dot;
use crate::linalg::{Cholesky, Shape};
use crate::matrix::Coordinates;
use crate::matrix::slots::Scratch;
use crate::simd::vectorized;
use crate::{Job, Result};

/// With more clusters than this for each column, the other columns take little from a contrast.
const CLUSTERS_PER_COLUMN: usize = 20;
/// The exact form holds this many numbers (80 MB), and takes about ten times this many operations.
const MAX_CELLS: usize = 10_000_000;
const MAX_WORK: usize = 500_000_000;
/// The most contrasts in one pass over the rows.
const MAX_BATCH: usize = 16;

/// In some rows, w·v for a pair of linear predictors. v is their residuals' working covariance.
type Information<'a> = dyn Fn((usize, usize), Range<usize>) -> Cow<'a, [f64]> + Sync + 'a;

/// A weighted regression on `x`, over the rows of a domain.
pub struct Regression<'a, X> {
    pub leverage: &'a Leverage,
    pub x: &'a X,
    pub shape: Shape,
    pub information: &'a Information<'a>,
    pub weights: &'a [f64],
    /// That of A = Σ w·v·xx'.
    pub factor: &'a Cholesky,
}

impl<X: Coordinates> Regression<'_, X> {
    /// Per column of `contrasts`: its variance, the same once adjusted, and K. The residuals have a
    /// column for each predictor, end to end.
    pub fn variances(
        &self,
        contrasts: &Mat<f64>,
        weighted_residuals: &[f64],
        job: &Job,
    ) -> Result<Vec<[f64; 3]>> {
        let (leverage, solved) = (self.leverage, self.factor.solve_all(contrasts.clone(), job)?);
        let solved: Vec<_> = (0..solved.ncols()).map(|j| solved.col_as_slice(j)).collect();
        let figures = |plain: &[f64], adjusted: Vec<f64>, df| {
            [leverage.variance(plain), leverage.variance(&adjusted), df]
        };
        if let Some(clusters) = self.exact(contrasts, weighted_residuals, job)? {
            let one = |(contrast, solved): (usize, &&[f64])| {
                let (scale, df) = scale_and_df(leverage, &clusters, contrast);
                let deleted = |g: &Deleted| scale * dot(g.c.col_as_slice(contrast), &g.score);
                let plain: Vec<_> = clusters.iter().map(|g| dot(solved, &g.score)).collect();
                figures(&plain, clusters.iter().map(deleted).collect(), df)
            };
            return Ok(solved.par_iter().enumerate().map(one).collect());
        }
        let one = |totals: &Totals| {
            let (factors, df) = self.partial(totals);
            let adjusted = totals.scores.iter().zip(factors).map(|(u, factor)| u * factor);
            figures(&totals.scores, adjusted.collect(), df)
        };
        // The information of several predictors is worked out for each pass, so contrasts share one.
        let batches = solved.par_chunks((2 * self.shape.predictors() - 1).min(MAX_BATCH));
        let batches = batches.map(|batch| {
            Ok(self.totals_along(batch, weighted_residuals, job)?.iter().map(one).collect())
        });
        Ok(batches.collect::<Result<Vec<Vec<_>>>>()?.concat())
    }

    /// For one contrast and one predictor: the change in what multiplies each row's weighted residual, and K.
    pub fn changes(&self, contrast: &[f64], job: &Job) -> Result<(Vec<f64>, f64)> {
        let (leverage, width) = (self.leverage, self.x.size());
        let solved = self.factor.solve(contrast);
        let mut column = self.x.times(&solved, job)?;
        let contrasts = Mat::from_fn(width, 1, |j, _| contrast[j]);
        let Some(clusters) = self.exact(&contrasts, self.weights, job)? else {
            let (factors, df) = self.partial(&self.totals_along(&[&solved], self.weights, job)?[0]);
            column
                .iter_mut()
                .enumerate()
                .for_each(|(row, x)| *x *= factors[leverage.unit(row)] - 1.0);
            return Ok((column, df));
        };
        let (scale, df) = scale_and_df(leverage, &clusters, 0);
        column.iter_mut().for_each(|x| *x = -*x);
        for (j, values) in self.columns(job)?.iter().enumerate() {
            for (row, (change, x)) in column.iter_mut().zip(values).enumerate() {
                *change += scale * x * clusters[leverage.unit(row)].c[(j, 0)];
            }
        }
        Ok((column, df))
    }

    /// For each of `solved`, A⁻¹ℓ, the totals of a model whose one column is x'A⁻¹ℓ.
    fn totals_along(&self, solved: &[&[f64]], residuals: &[f64], job: &Job) -> Result<Vec<Totals>> {
        let (shape, height) = (self.shape, self.weights.len());
        let steps = solved.iter().flat_map(|solved| shape.split(solved, self.x.size()));
        let effects: Vec<_> = steps.map(|step| self.x.to_slots(&step)).collect();
        let zeros = || vec![0.0; self.leverage.count()];
        let empty = |_| Totals { information: zeros(), variance: zeros(), scores: zeros() };
        let mut all: Vec<_> = solved.iter().map(empty).collect();
        let (mut columns, mut scratch) =
            (vec![Buffer::default(); effects.len()], Scratch::default());
        let mut squares = vec![Buffer::default(); solved.len()];
        for rows in blocks(0..height) {
            job.check()?;
            columns.iter_mut().chain(&mut squares).for_each(|buffer| buffer.0.fill(0.0));
            for (column, effects) in columns.iter_mut().zip(&effects) {
                self.x.slots().add_times(
                    effects,
                    rows.clone(),
                    &mut column.0[..rows.len()],
                    &mut scratch,
                );
            }
            for (a, b) in shape.pairs() {
                let information = (self.information)((a, b), rows.clone());
                let copies = if a == b { 1.0 } else { 2.0 };
                for (own, squares) in columns.chunks(shape.predictors()).zip(&mut squares) {
                    vectorized(
                        #[inline(always)]
                        || {
                            let terms = information.iter().zip(&own[a].0).zip(&own[b].0);
                            for (sum, ((by, a), b)) in squares.0.iter_mut().zip(terms) {
                                *sum += copies * by * a * b;
                            }
                        },
                    );
                }
            }
            let contrasts = columns.chunks(shape.predictors()).zip(&squares).zip(&mut all);
            for ((own, squares), totals) in contrasts {
                for (at, row) in rows.clone().enumerate() {
                    let unit = self.leverage.unit(row);
                    let scores =
                        own.iter().enumerate().map(|(k, x)| x.0[at] * residuals[k * height + row]);
                    totals.information[unit] += squares.0[at];
                    totals.variance[unit] += squares.0[at] * self.weights[row];
                    totals.scores[unit] += scores.sum::<f64>();
                }
            }
        }
        Ok(all)
    }

    /// Each cluster's factor, and K, taking a contrast as a model of its own, with the usual
    /// n/(n − p) for the rest. This serves where the exact form is needless or too large.
    fn partial(&self, totals: &Totals) -> (Vec<f64>, f64) {
        let leverage = self.leverage;
        let (factors, df) = leverage.of_one_column(&totals.information, &totals.variance);
        let height = self.weights.len() as f64;
        let spent = ((height - 1.0) / (height - self.x.size() as f64).max(1.0)).sqrt();
        let factors = factors.unwrap_or_else(|| vec![1.0; leverage.count()]);
        (factors.iter().map(|factor| spent * factor).collect(), df)
    }

    fn columns(&self, job: &Job) -> Result<Vec<Vec<f64>>> {
        let identity = Mat::<f64>::identity(self.x.size(), self.x.size());
        let column = |j| self.x.times(identity.col_as_slice(j), job);
        (0..self.x.size()).into_par_iter().map(column).collect()
    }

    /// Each cluster's A_g, B_g and score, side by side.
    fn cluster_sums(&self, residuals: &[f64], job: &Job) -> Result<Vec<Mat<f64>>> {
        let (shape, height, clusters) = (self.shape, self.weights.len(), self.leverage.count());
        let units: Vec<u32> = (0..height).map(|row| self.leverage.unit(row) as u32).collect();
        let (members, columns) = (Groups::new(&units, clusters)?, self.columns(job)?);
        let size = shape.size(columns.len());
        let mut sums = vec![Mat::zeros(size, 2 * size + 1); clusters];
        for (a, b) in shape.pairs() {
            job.check()?;
            let information = (self.information)((a, b), 0..height);
            let [of_a, of_b] = [a, b].map(|predictor| shape.columns(predictor, columns.len()));
            sums.par_iter_mut().enumerate().for_each(|(cluster, sums)| {
                let rows = members.members(cluster);
                let own = |values: &[f64]| -> Vec<_> {
                    rows.iter().map(|&row| values[row as usize]).collect()
                };
                // The later predictor's columns lead the earlier one's.
                let x: Vec<f64> = columns[of_b.clone()].iter().flat_map(|x| own(x)).collect();
                let information = own(&information);
                let variance =
                    information.iter().zip(own(self.weights)).map(|(v, w)| v * w).collect();
                let mut scaled = Vec::with_capacity((2 * of_a.len() + 1) * rows.len());
                for by in [information, variance] {
                    for column in x.chunks(rows.len()).take(of_a.len()) {
                        scaled.extend(column.iter().zip(&by).map(|(x, by)| x * by));
                    }
                }
                scaled.extend(own(&residuals[b * height..]));
                let view =
                    |values, width| MatRef::from_column_major_slice(values, rows.len(), width);
                let products = view(&x, of_b.len()).transpose() * view(&scaled, 2 * of_a.len() + 1);
                for (i, row) in of_b.clone().map(|column| shape.position(column, b)).enumerate() {
                    for (j, at) in of_a.clone().map(|column| shape.position(column, a)).enumerate()
                    {
                        for half in 0..2 {
                            let product = products[(i, half * of_a.len() + j)];
                            sums[(at, half * size + row)] = product;
                            sums[(row, half * size + at)] = product;
                        }
                    }
                    sums[(row, 2 * size)] = products[(i, 2 * of_a.len())];
                }
            });
        }
        Ok(sums)
    }

    /// The regression refitted without each cluster in turn, where that is worth its cost.
    fn exact(
        &self,
        contrasts: &Mat<f64>,
        residuals: &[f64],
        job: &Job,
    ) -> Result<Option<Vec<Deleted>>> {
        let (height, width) = (self.weights.len(), self.shape.size(self.x.size()));
        let (clusters, count) = (self.leverage.count(), contrasts.ncols());
        if count == 0
            || clusters >= CLUSTERS_PER_COLUMN * width
            || height * self.x.size() + clusters * (width + 3 * count) * width > MAX_CELLS
            || clusters * width * width * (width + count) > MAX_WORK
        {
            return Ok(None);
        }
        let sums = self.cluster_sums(residuals, job)?;
        let whole = sums.iter().fold(Mat::zeros(width, 2 * width + 1), |whole, own| whole + own);
        let (information, variance) = (whole.subcols(0, width), whole.subcols(width, width));
        let bread = &self.factor.solve_all(Mat::identity(width, width), job)?;
        let solved = bread * contrasts;
        let delete = |own: &Mat<f64>| {
            let (own_information, own_variance) =
                (own.subcols(0, width), own.subcols(width, width));
            let floor = |j: usize| ALONE * information[(j, j)];
            let rest = Cholesky::new(information - own_information, floor, job)?;
            let c = rest.solve_all(contrasts.clone(), job)?;
            let (m, weighted) = (bread * (own_information * &c), own_variance * &c);
            let plain = own_variance * &solved;
            let along = |a: &Mat<f64>, b: &Mat<f64>, j| dot(a.col_as_slice(j), b.col_as_slice(j));
            let variances =
                (0..count).map(|j| (along(&c, &weighted, j), along(&solved, &plain, j))).collect();
            let n = weighted - faer::Scale(0.5) * (variance * &m);
            Ok(Deleted { c, m, n, variances, score: own.col_as_slice(2 * width).to_vec() })
        };
        sums.par_iter().map(delete).collect::<Result<_>>().map(Some)
    }
}

/// Per cluster, the sums of w·v·x², w²·v·x² and w·x·e for one column x.
struct Totals {
    information: Vec<f64>,
    variance: Vec<f64>,
    scores: Vec<f64>,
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
    let m = Mat::from_fn(clusters.len(), width, |g, j| clusters[g].m[(j, contrast)]);
    let n = Mat::from_fn(clusters.len(), width, |g, j| clusters[g].n[(j, contrast)]);
    let (d, variances): (Vec<_>, Vec<_>) = clusters.iter().map(|g| g.variances[contrast]).unzip();
    leverage.scale_and_df(&d, m, n, &variances)
}
