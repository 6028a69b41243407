//! How well the variance of θ = ℓ'β is known, when clusters are few or uneven.
//!
//! Bell and McCaffrey's idea, with weights and strata. Let u_g be the change in θ on deleting
//! cluster g, and u'Qu the design's variance formula. Were rows independent, with the variances of
//! the working model, u would have a covariance Σ. Then u'Qu is scaled by its expectation tr(QΣ) to
//! be unbiased, and its degrees of freedom K follow from the traces of the powers of QΣ.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};

use super::effective_df::effective_df;
use super::linearization::{DomainStage, Sample};
use crate::Result;
use crate::linalg::ALIASED;
use crate::linalg::kernels::{add_columns, add_scaled, dot};

/// Below this leverage, deleting a cluster changes the variance by under a percent or so.
const SLIGHT: f64 = 0.01;
/// A cluster that leaves less than this share of the information to the others has all of it.
pub(super) const ALONE: f64 = 1e-9;
/// With no more clusters than this for each column of Σ's part of low rank, Σ is formed whole.
const CLUSTERS_PER_RANK: usize = 4;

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

    /// For a model of one column, such as a mean, from each cluster's totals of w·v·x² and w²·v·x²:
    /// the factor on each cluster's score, unless all are too near 1 to matter, and K.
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
        let (scale, df) = self.scale_and_df(&d, m.as_ref(), n.as_ref(), variances);
        (Some(c.iter().map(|c| scale * c).collect()), df)
    }

    pub fn count(&self) -> usize {
        self.0.reached.strata.len()
    }

    /// The cluster of a row of the domain.
    pub fn unit(&self, row: usize) -> usize {
        self.0.reached.units.as_ref().map_or(row, |units| units[row] as usize)
    }

    /// For Σ = diag(d) − mn' − nm': the factor on u that gives u'Qu the expectation that independent
    /// totals with these `variances` would, and K.
    pub(super) fn scale_and_df(
        &self,
        d: &[f64],
        m: MatRef<f64>,
        n: MatRef<f64>,
        variances: &[f64],
    ) -> (f64, f64) {
        let diagonal = self.diagonal_traces(d);
        let traces = match d.len() <= CLUSTERS_PER_RANK * m.ncols() {
            true => self.traces_in_full(d, m, n),
            false => self.traces_by_low_rank(d, m, n, diagonal),
        };
        // Nothing is left where one cluster alone decides θ.
        if diagonal[0] > 0.0 && traces[0] <= ALIASED * diagonal[0] {
            return (1.0, 0.0);
        }
        let scale = self.diagonal_traces(variances)[0] / traces[0];
        (if traces[0] > 0.0 { scale.sqrt() } else { 1.0 }, effective_df(traces))
    }

    /// The traces of QΣ, (QΣ)² and (QΣ)³, which are those of the powers of R'ΣR for Q = RR'.
    fn traces_in_full(&self, d: &[f64], m: MatRef<f64>, n: MatRef<f64>) -> [f64; 3] {
        // Σ = H + H'.
        let mut half = Mat::zeros(d.len(), d.len());
        d.iter().enumerate().for_each(|(g, d)| half[(g, g)] = d / 2.0);
        matmul(&mut half, Accum::Add, m, n.transpose(), -1.0, Par::Seq);
        let half = self.times_root(&self.times_root(&half).transpose().to_owned());
        let whole = &half + half.transpose();
        let (square, whole) = (&whole * &whole, whole.as_ref());
        [trace(whole), trace(square.as_ref()), inner(square.as_ref(), whole)]
    }

    /// X·R, for a column of X per cluster. R holds Helmert's contrasts within each stratum, and the
    /// stratum's sum wherever centring leaves some of it.
    fn times_root(&self, columns: &Mat<f64>) -> Mat<f64> {
        let DomainStage { reached, strata } = &self.0;
        let (height, mut rank) = (columns.nrows(), 0);
        let mut found = Mat::zeros(height, columns.ncols());
        let (mut sums, mut counts) =
            (Mat::zeros(height, strata.len()), vec![0.0_f64; strata.len()]);
        for (g, h) in reached.strata.iter().map(|&h| h as usize).enumerate() {
            let (own, earlier) = (columns.col_as_slice(g), counts[h]);
            if earlier > 0.0 {
                let scale = strata[h].root_scale / (earlier * (earlier + 1.0)).sqrt();
                let terms = [(own, 0.0), (sums.col_as_slice(h), 0.0)];
                add_columns(terms, [earlier * scale, -scale], found.col_as_slice_mut(rank));
                rank += 1;
            }
            add_scaled(own, 1.0, sums.col_as_slice_mut(h));
            counts[h] += 1.0;
        }
        for (h, (stratum, count)) in strata.iter().zip(counts).enumerate() {
            let left = count.recip() - stratum.centring();
            if left > 0.0 {
                let scale = stratum.root_scale * left.sqrt();
                add_scaled(sums.col_as_slice(h), scale, found.col_as_slice_mut(rank));
                rank += 1;
            }
        }
        found.truncate(height, rank);
        found
    }

    /// The same traces without forming Σ, from those of its `diagonal` part.
    fn traces_by_low_rank(
        &self,
        d: &[f64],
        m: MatRef<f64>,
        n: MatRef<f64>,
        diagonal: [f64; 3],
    ) -> [f64; 3] {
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
        let product = |a: &Mat<f64>, b: &Mat<f64>| inner(a.transpose(), b.as_ref());
        [
            diagonal[0] - trace(plain.as_ref()),
            diagonal[1] - 2.0 * trace(once.as_ref()) + product(&plain, &plain),
            diagonal[2]
                - 3.0 * (twice - product(&once, &plain))
                - product(&(&plain * &plain), &plain),
        ]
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
        let add = |[sum, squares, cubes]: [f64; 3], d: &f64| {
            [sum + d, squares + d * d, cubes + d * d * d]
        };
        match &mut powers[..] {
            [only] => *only = d.iter().fold(*only, add),
            powers => d.iter().zip(&reached.strata).for_each(|(d, &h)| {
                powers[h as usize] = add(powers[h as usize], d);
            }),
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

fn trace(a: MatRef<f64>) -> f64 {
    a.diagonal().column_vector().sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::design::{SingleCluster, Stage};

    #[test]
    fn both_forms_give_the_same_traces() {
        // A whole stratum, one that the domain has a part of, and one with a single cluster.
        let (strata, sampled) = (&[0, 1, 0, 1, 2, 0, 1, 1][..], &[3, 4, 1][..]);
        let corrections = &[1.0, 0.7, 0.9];
        let stage = Stage { units: None, strata, sampled, corrections, unit_factors: None };
        for single_cluster in [SingleCluster::Adjust, SingleCluster::Certainty] {
            let sample = Sample { stages: vec![stage], single_cluster };
            let leverage = Leverage::new(&sample, &[0, 1, 2, 3, 4, 5, 7]).unwrap();
            let d: Vec<_> = (0..7).map(|g| 2.0 + f64::from(g).sin()).collect();
            let [m, n] =
                [3, 5].map(|k| Mat::from_fn(7, 3, |g, j| ((k * g + j) as f64).cos() / 3.0));
            let (m, n, diagonal) = (m.as_ref(), n.as_ref(), leverage.diagonal_traces(&d));
            let expected = leverage.traces_by_low_rank(&d, m, n, diagonal);
            for (found, expected) in leverage.traces_in_full(&d, m, n).into_iter().zip(expected) {
                assert!((found / expected - 1.0).abs() < 1e-12);
            }
        }
    }
}
