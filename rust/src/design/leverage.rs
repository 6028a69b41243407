//! How well the variance of θ = ℓ'β is known, when clusters are few or uneven.
//!
//! Bell and McCaffrey's idea, with weights and strata. Let u_g be the change in θ on deleting
//! cluster g, and u'Qu the design's variance formula. Were rows independent, with the variances of
//! the working model, u would have a covariance Σ. Then u'Qu is scaled by its expectation tr(QΣ) to
//! be unbiased, and its degrees of freedom K follow from the traces of the powers of QΣ.

use faer::{Mat, MatRef};
use rayon::prelude::*;

use super::effective_df::effective_df;
use super::linearization::{DomainStage, Sample};
use crate::groups::Groups;
use crate::linalg::kernels::dot;
use crate::linalg::{ALIASED, Cholesky};
use crate::matrix::Coordinates;
use crate::{Job, Result};

/// Below this leverage, deleting a cluster changes the variance by under a percent or so.
const SLIGHT: f64 = 0.01;
/// A cluster that leaves less than this share of the information to the others has all of it.
const ALONE: f64 = 1e-9;
/// With more clusters than this for each column, the other columns take little from a contrast.
const CLUSTERS_PER_COLUMN: usize = 20;
/// The exact form holds this many numbers (80 MB), and takes about ten times this many operations.
const MAX_CELLS: usize = 10_000_000;
const MAX_WORK: usize = 500_000_000;

/// Per row, w·v and w²·v, where v is the working variance.
#[derive(Debug, Clone, Copy)]
pub struct RowWeights<'a> {
    pub information: &'a [f64],
    pub variance: &'a [f64],
}

/// Per row, what multiplies its weighted residual in θ's error: as fitted, and once adjusted.
pub struct Adjusted {
    pub plain: Vec<f64>,
    pub adjusted: Vec<f64>,
    pub df: f64,
}

/// The first-stage clusters that a domain reaches.
pub struct Leverage(DomainStage);

impl Leverage {
    pub fn new(sample: &Sample, rows: &[u32]) -> Result<Self> {
        DomainStage::new(&sample.stages[0], 0, sample.single_cluster, rows).map(Self)
    }

    /// Each cluster's total of a value per row.
    pub fn totals(&self, values: impl Iterator<Item = f64>) -> Vec<f64> {
        let Some(units) = &self.0.reached.units else { return values.collect() };
        let mut totals = vec![0.0; self.0.reached.strata.len()];
        values.zip(units).for_each(|(value, &unit)| totals[unit as usize] += value);
        totals
    }

    /// u'Qu, for a total per cluster.
    pub fn variance(&self, totals: &[f64]) -> f64 {
        dot(totals, &self.centred(totals))
    }

    /// K for a total, which has no leverage, from each cluster's working variance.
    pub fn df_of_total(&self, variances: &[f64]) -> f64 {
        effective_df(self.diagonal_traces(variances))
    }

    /// For a model of one column, such as a mean, from each cluster's totals of [`RowWeights`]:
    /// the factor on each row's score, unless it is too near 1 to matter, and K.
    pub fn of_one_column(&self, information: &[f64], variances: &[f64]) -> (Option<Vec<f64>>, f64) {
        let (whole, variance): (f64, f64) = (information.iter().sum(), variances.iter().sum());
        if information.iter().all(|&own| own < SLIGHT * whole) {
            return (None, self.df_of_total(variances));
        }
        let deleted =
            |own: &f64| if whole - own > ALONE * whole { whole / (whole - own) } else { 0.0 };
        let c: Vec<f64> = information.iter().map(deleted).collect();
        let m = Mat::from_fn(c.len(), 1, |g, _| information[g] * c[g] / whole);
        let n = Mat::from_fn(c.len(), 1, |g, _| variances[g] * c[g] - variance * m[(g, 0)] / 2.0);
        let d: Vec<f64> = c.iter().zip(variances).map(|(c, variance)| c * c * variance).collect();
        let (scale, df) = self.scale_and_df(&d, m, n, variances);
        let height = self.0.reached.units.as_ref().map_or(c.len(), Vec::len);
        (Some((0..height).map(|row| scale * c[self.unit(row)]).collect()), df)
    }

    /// `finish` of each column ℓ of `contrasts`, in the regression on `x` whose A has this `factor`.
    ///
    /// Where the exact form is needless or too large, each contrast is taken as a model of its own
    /// column x'A⁻¹ℓ, with the usual n/(n − p) for the rest.
    pub fn of_contrasts<T: Send>(
        &self,
        (x, weights): (&impl Coordinates, RowWeights),
        (factor, contrasts): (&Cholesky, &Mat<f64>),
        job: &Job,
        finish: impl Fn(Adjusted) -> T + Sync,
    ) -> Result<Vec<T>> {
        let (height, width, clusters) =
            (weights.variance.len(), x.size(), self.0.reached.strata.len());
        let (solved, count) = (factor.solve_all(contrasts.clone(), job)?, contrasts.ncols());
        let cells = (height + clusters * (width + 3 * count)) * width;
        let is_exact = count > 0
            && clusters < CLUSTERS_PER_COLUMN * width
            && cells <= MAX_CELLS
            && clusters * width * width * (width + count) <= MAX_WORK;
        let exact = is_exact.then(|| Exact::new(self, (x, weights), (factor, contrasts), job));
        let exact = exact.transpose()?;
        let one = |contrast: usize| {
            let plain = x.times(solved.col_as_slice(contrast), job)?;
            let (adjusted, df) = match &exact {
                Some(exact) => exact.adjusted(self, contrast),
                None => self.partial(&plain, weights, width),
            };
            Ok(finish(Adjusted { plain, adjusted, df }))
        };
        (0..count).into_par_iter().map(one).collect()
    }

    fn partial(&self, column: &[f64], weights: RowWeights, width: usize) -> (Vec<f64>, f64) {
        let squares = |by: &[f64]| self.totals(column.iter().zip(by).map(|(x, by)| by * x * x));
        let (factors, df) =
            self.of_one_column(&squares(weights.information), &squares(weights.variance));
        let height = column.len() as f64;
        let spent = ((height - 1.0) / (height - width as f64).max(1.0)).sqrt();
        let factor = |row: usize| spent * factors.as_ref().map_or(1.0, |factors| factors[row]);
        (column.iter().enumerate().map(|(row, x)| x * factor(row)).collect(), df)
    }

    fn unit(&self, row: usize) -> usize {
        self.0.reached.units.as_ref().map_or(row, |units| units[row] as usize)
    }

    /// For Σ = diag(d) − mn' − nm': the factor on u that gives u'Qu the expectation that independent
    /// totals with these `variances` would, and K.
    fn scale_and_df(&self, d: &[f64], m: Mat<f64>, n: Mat<f64>, variances: &[f64]) -> (f64, f64) {
        let rank = m.ncols();
        let centred = |columns: &Mat<f64>| {
            let found: Vec<_> =
                (0..2 * rank).map(|j| self.centred(columns.col_as_slice(j))).collect();
            Mat::from_fn(d.len(), 2 * rank, |g, j| found[j][g])
        };
        // Σ = D − UV', with U = [m n] and V = [n m].
        let u = faer::concat![[m, n]];
        let swapped = |of_u: &Mat<f64>| faer::concat![[of_u.get(.., rank..), of_u.get(.., ..rank)]];
        let qu = centred(&u);
        let dqu = Mat::from_fn(d.len(), 2 * rank, |g, j| d[g] * qu[(g, j)]);
        // V'QU and V'QDQU.
        let (plain, once) = (swapped(&u).transpose() * &qu, swapped(&qu).transpose() * &dqu);
        let twice = inner(swapped(&dqu).as_ref(), centred(&dqu).as_ref());
        let trace = |a: &Mat<f64>| a.diagonal().column_vector().sum();
        let product = |a: &Mat<f64>, b: &Mat<f64>| inner(a.transpose(), b.as_ref());
        let diagonal = self.diagonal_traces(d);
        let traces = [
            diagonal[0] - trace(&plain),
            diagonal[1] - 2.0 * trace(&once) + product(&plain, &plain),
            diagonal[2]
                - 3.0 * (twice - product(&once, &plain))
                - product(&(&plain * &plain), &plain),
        ];
        // Nothing is left where one cluster alone decides θ.
        if traces[0] <= ALIASED * diagonal[0] {
            return (1.0, 0.0);
        }
        ((self.diagonal_traces(variances)[0] / traces[0]).sqrt(), effective_df(traces))
    }

    /// Q·v. Clusters outside the domain have v = 0, and are left out of the result.
    fn centred(&self, values: &[f64]) -> Vec<f64> {
        let DomainStage { reached, strata } = &self.0;
        let mut sums = vec![0.0; strata.len()];
        values.iter().zip(&reached.strata).for_each(|(value, &h)| sums[h as usize] += value);
        let centred = |(value, &h): (&f64, &u32)| {
            let stratum = &strata[h as usize];
            stratum.root_scale.powi(2) * (value - sums[h as usize] * stratum.centring())
        };
        values.iter().zip(&reached.strata).map(centred).collect()
    }

    /// The traces of QD, (QD)² and (QD)³, for D = diag(d).
    fn diagonal_traces(&self, d: &[f64]) -> [f64; 3] {
        let DomainStage { reached, strata } = &self.0;
        let mut powers = vec![[0.0; 3]; strata.len()];
        for (d, &h) in d.iter().zip(&reached.strata) {
            let [sum, squares, cubes] = &mut powers[h as usize];
            (*sum, *squares, *cubes) = (*sum + d, *squares + d * d, *cubes + d * d * d);
        }
        let mut traces = [0.0; 3];
        for (stratum, [sum, squares, cubes]) in strata.iter().zip(powers) {
            let (q, c) = (stratum.root_scale.powi(2), stratum.centring());
            traces[0] += q * (1.0 - c) * sum;
            traces[1] += q.powi(2) * ((1.0 - 2.0 * c) * squares + (c * sum).powi(2));
            traces[2] += q.powi(3)
                * ((1.0 - 3.0 * c) * cubes + 3.0 * c * c * sum * squares - (c * sum).powi(3));
        }
        traces
    }
}

fn inner(a: MatRef<f64>, b: MatRef<f64>) -> f64 {
    (0..a.ncols()).map(|j| a.col(j).transpose() * b.col(j)).sum()
}

/// A regression refitted without each cluster in turn, for all contrasts at once.
struct Exact {
    /// X', so that a row is contiguous.
    rows: Mat<f64>,
    clusters: Vec<Deleted>,
}

/// For one cluster, a column per contrast.
struct Deleted {
    /// (A − A_g)⁺ℓ, and the two factors of Σ's part of low rank.
    c: Mat<f64>,
    m: Mat<f64>,
    n: Mat<f64>,
    /// c'B_g c, and the same for A⁻¹ℓ.
    variances: Vec<(f64, f64)>,
}

impl Exact {
    fn new(
        leverage: &Leverage,
        (x, weights): (&impl Coordinates, RowWeights),
        (factor, contrasts): (&Cholesky, &Mat<f64>),
        job: &Job,
    ) -> Result<Self> {
        let (height, width) = (weights.variance.len(), x.size());
        let identity = Mat::<f64>::identity(width, width);
        let columns = (0..width).into_par_iter().map(|j| x.times(identity.col_as_slice(j), job));
        let columns: Vec<Vec<f64>> = columns.collect::<Result<_>>()?;
        let rows = Mat::from_fn(width, height, |j, row| columns[j][row]);
        drop(columns);
        let units: Vec<u32> = (0..height).map(|row| leverage.unit(row) as u32).collect();
        let members = Groups::new(&units, leverage.0.reached.strata.len())?;
        let products = |cluster: usize| {
            let members = members.members(cluster);
            let scaled = |by: &dyn Fn(usize) -> f64| {
                let row = |at: usize| members[at] as usize;
                Mat::from_fn(width, members.len(), |j, at| rows[(j, row(at))] * by(row(at)))
            };
            let own = scaled(&|_| 1.0);
            [weights.information, weights.variance]
                .map(|by| scaled(&|row| by[row]) * own.transpose())
        };
        let products: Vec<[Mat<f64>; 2]> =
            (0..members.count()).into_par_iter().map(products).collect();
        let [information, variance] = [0, 1].map(|which| {
            products.iter().fold(Mat::zeros(width, width), |sum, own| sum + &own[which])
        });
        let bread = &factor.solve_all(identity, job)?;
        let solved = bread * contrasts;
        let delete = |[own_information, own_variance]: &[Mat<f64>; 2]| {
            let floor = |j: usize| ALONE * information[(j, j)];
            let rest = Cholesky::new(&information - own_information, floor, job)?;
            let c = rest.solve_all(contrasts.clone(), job)?;
            let (m, weighted) = (bread * (own_information * &c), own_variance * &c);
            let plain = own_variance * &solved;
            let variances = (0..c.ncols())
                .map(|j| {
                    (
                        c.col(j).transpose() * weighted.col(j),
                        solved.col(j).transpose() * plain.col(j),
                    )
                })
                .collect();
            let n = weighted - faer::Scale(0.5) * (&variance * &m);
            Ok(Deleted { c, m, n, variances })
        };
        Ok(Self { rows, clusters: products.par_iter().map(delete).collect::<Result<_>>()? })
    }

    fn adjusted(&self, leverage: &Leverage, contrast: usize) -> (Vec<f64>, f64) {
        let (clusters, width) = (&self.clusters, self.rows.nrows());
        let m = Mat::from_fn(clusters.len(), width, |g, j| clusters[g].m[(j, contrast)]);
        let n = Mat::from_fn(clusters.len(), width, |g, j| clusters[g].n[(j, contrast)]);
        let (d, variances): (Vec<_>, Vec<_>) =
            clusters.iter().map(|g| g.variances[contrast]).unzip();
        let (scale, df) = leverage.scale_and_df(&d, m, n, &variances);
        let adjusted = |row: usize| {
            let c = clusters[leverage.unit(row)].c.col_as_slice(contrast);
            scale * self.rows.col_as_slice(row).iter().zip(c).map(|(x, c)| x * c).sum::<f64>()
        };
        ((0..self.rows.ncols()).map(adjusted).collect(), df)
    }
}
