//! The [leverage](super::leverage) of clusters on contrasts θ = ℓ'β of a regression.

use faer::Mat;
use rayon::prelude::*;

use super::leverage::{ALONE, Leverage};
use crate::groups::Groups;
use crate::linalg::Cholesky;
use crate::linalg::kernels::dot;
use crate::matrix::Coordinates;
use crate::{Job, Result};

/// With more clusters than this for each column, the other columns take little from a contrast.
const CLUSTERS_PER_COLUMN: usize = 20;
/// The exact form holds this many numbers (80 MB), and takes about ten times this many operations.
const MAX_CELLS: usize = 10_000_000;
const MAX_WORK: usize = 500_000_000;

/// A weighted regression on `x`, over the rows of a domain.
pub struct Regression<'a, X> {
    pub leverage: &'a Leverage,
    pub x: &'a X,
    /// Per row, w·v and w²·v, where v is the working variance.
    pub information: &'a [f64],
    pub variance: &'a [f64],
    /// That of A = Σ w·v·xx'.
    pub factor: &'a Cholesky,
}

impl<X: Coordinates> Regression<'_, X> {
    /// Per column of `contrasts`: its variance, the same once adjusted, and K.
    pub fn variances(
        &self,
        contrasts: &Mat<f64>,
        weighted_residuals: &[f64],
        job: &Job,
    ) -> Result<Vec<[f64; 3]>> {
        let (leverage, solved) = (self.leverage, self.factor.solve_all(contrasts.clone(), job)?);
        let exact = self.exact(contrasts, weighted_residuals, job)?;
        let one = |contrast: usize| {
            let solved = solved.col_as_slice(contrast);
            let (plain, adjusted, df): (Vec<_>, Vec<_>, _) = if let Some(clusters) = &exact {
                let (scale, df) = scale_and_df(leverage, clusters, contrast);
                let deleted = |g: &Deleted| scale * dot(g.c.col_as_slice(contrast), &g.score);
                let plain = clusters.iter().map(|g| dot(solved, &g.score));
                (plain.collect(), clusters.iter().map(deleted).collect(), df)
            } else {
                let column = self.x.times(solved, job)?;
                let (factors, df) = self.partial(&column);
                let plain =
                    leverage.totals(column.iter().zip(weighted_residuals).map(|(x, r)| x * r));
                let adjusted = plain.iter().zip(factors).map(|(u, factor)| u * factor).collect();
                (plain, adjusted, df)
            };
            Ok([leverage.variance(&plain), leverage.variance(&adjusted), df])
        };
        (0..contrasts.ncols()).into_par_iter().map(one).collect()
    }

    /// For one contrast: the change in what multiplies each row's weighted residual, and K.
    pub fn changes(&self, contrast: &[f64], job: &Job) -> Result<(Vec<f64>, f64)> {
        let (leverage, width) = (self.leverage, self.x.size());
        let mut column = self.x.times(&self.factor.solve(contrast), job)?;
        let contrasts = Mat::from_fn(width, 1, |j, _| contrast[j]);
        let Some(clusters) = self.exact(&contrasts, self.information, job)? else {
            let (factors, df) = self.partial(&column);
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

    /// Each cluster's factor, and K, taking a contrast as a model of its own `column` x'A⁻¹ℓ, with
    /// the usual n/(n − p) for the rest. This serves where the exact form is needless or too large.
    fn partial(&self, column: &[f64]) -> (Vec<f64>, f64) {
        let leverage = self.leverage;
        let squares = |by: &[f64]| leverage.totals(column.iter().zip(by).map(|(x, by)| by * x * x));
        let (factors, df) =
            leverage.of_one_column(&squares(self.information), &squares(self.variance));
        let height = column.len() as f64;
        let spent = ((height - 1.0) / (height - self.x.size() as f64).max(1.0)).sqrt();
        let factors = factors.unwrap_or_else(|| vec![1.0; leverage.count()]);
        (factors.iter().map(|factor| spent * factor).collect(), df)
    }

    fn columns(&self, job: &Job) -> Result<Vec<Vec<f64>>> {
        let identity = Mat::<f64>::identity(self.x.size(), self.x.size());
        let column = |j| self.x.times(identity.col_as_slice(j), job);
        (0..self.x.size()).into_par_iter().map(column).collect()
    }

    /// The regression refitted without each cluster in turn, where that is worth its cost.
    fn exact(
        &self,
        contrasts: &Mat<f64>,
        residuals: &[f64],
        job: &Job,
    ) -> Result<Option<Vec<Deleted>>> {
        let (height, width) = (self.variance.len(), self.x.size());
        let (clusters, count) = (self.leverage.count(), contrasts.ncols());
        if count == 0
            || clusters >= CLUSTERS_PER_COLUMN * width
            || (height + clusters * (width + 3 * count)) * width > MAX_CELLS
            || clusters * width * width * (width + count) > MAX_WORK
        {
            return Ok(None);
        }
        let units: Vec<u32> = (0..height).map(|row| self.leverage.unit(row) as u32).collect();
        let (members, columns) = (Groups::new(&units, clusters)?, self.columns(job)?);
        // A cluster's A_g, B_g and score, side by side.
        let sums = |cluster: usize| {
            let rows = members.members(cluster);
            let own =
                |values: &[f64]| rows.iter().map(|&row| values[row as usize]).collect::<Vec<_>>();
            let x: Vec<f64> = columns.iter().flat_map(|column| own(column)).collect();
            let mut scaled = Vec::with_capacity((2 * width + 1) * rows.len());
            for by in [own(self.information), own(self.variance)] {
                for column in x.chunks(rows.len()) {
                    scaled.extend(column.iter().zip(&by).map(|(x, by)| x * by));
                }
            }
            scaled.extend(own(residuals));
            let view =
                |values, width| faer::MatRef::from_column_major_slice(values, rows.len(), width);
            view(&x, width).transpose() * view(&scaled, 2 * width + 1)
        };
        let sums: Vec<Mat<f64>> = (0..clusters).into_par_iter().map(sums).collect();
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
