//! The design variances of the shares of many sets of rows, in one pass over the rows.
//!
//! With s for the rows' scores and a for those of a set, the set's share p errs as a − p·s does.

use super::incremental::Sums;
use super::linearization::Linearization;
use crate::error::ensure;
use crate::groups::Groups;
use crate::{Job, Result};

/// A domain's rows in bins. A set is one bin or, if cumulative, that bin and all before it.
#[derive(Debug, Clone, Copy)]
pub struct BinnedScores<'a> {
    pub scores: &'a [f64],
    /// Each row's bin. Those in no set have the bin after the last.
    pub bins: &'a [u32],
    /// Each set's p, or zero for the variance of its total.
    pub shares: &'a [f64],
    pub is_cumulative: bool,
}

impl BinnedScores<'_> {
    /// The variance of each set's a − p·s.
    pub fn variances(&self, estimator: &Linearization, job: &Job) -> Result<Vec<f64>> {
        ensure(self.bins.len() == self.scores.len(), "one bin per row")?;
        let (count, bins) = (self.shares.len(), Groups::new(self.bins, self.shares.len() + 1)?);
        let rows_in = |bin: usize| bins.members(bin).iter().map(|&row| row as usize);
        // Near 1, a − p·s is a small difference of large terms, so the other rows stand in for it.
        let is_large = |set: &usize| self.shares[*set] > 0.5;
        let mut variances = vec![0.0; count];
        for stage in &estimator.stages {
            let mut sums = Sums::new(stage);
            if self.shares.iter().any(|&share| share != 0.0) {
                for (row, &score) in self.scores.iter().enumerate() {
                    job.check_at(row)?;
                    sums.add(row, [0.0, score]);
                }
            }
            let add = |sums: &mut Sums, bin: usize| {
                rows_in(bin).enumerate().try_for_each(|(done, row)| {
                    sums.add(row, [self.scores[row], 0.0]);
                    job.check_at(done)
                })
            };
            if self.is_cumulative {
                let first_large = (0..count).find(is_large).unwrap_or(count);
                for (set, variance) in variances[..first_large].iter_mut().enumerate() {
                    add(&mut sums, set)?;
                    *variance += sums.variance_of_difference(self.shares[set]);
                }
                sums.clear_first((0..first_large).flat_map(rows_in));
                for set in (first_large..count).rev() {
                    add(&mut sums, set + 1)?;
                    variances[set] += sums.variance_of_difference(1.0 - self.shares[set]);
                }
                continue;
            }
            for (set, &share) in self.shares.iter().enumerate() {
                let (added, share) = if is_large(&set) {
                    ([0..set, set + 1..count + 1], 1.0 - share)
                } else {
                    ([set..set + 1, 0..0], share)
                };
                let mut added = added.into_iter().flatten();
                let cleared = added.clone().flat_map(rows_in);
                added.try_for_each(|bin| add(&mut sums, bin))?;
                variances[set] += sums.variance_of_difference(share);
                sums.clear_first(cleared);
            }
        }
        Ok(variances)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::design::fixtures::{ROWS, uneven};

    #[test]
    fn each_set_has_the_variance_of_its_own_scores() {
        let [sample, ..] = uneven();
        let estimator = Linearization::new(&sample, &ROWS).unwrap();
        let (scores, bins) = (&[2.0, 1.0, 4.0, 1.5, 3.0, 0.5, 1.0], &[2, 0, 4, 2, 3, 0, 2]);
        for is_cumulative in [false, true] {
            let shares = &[0.1, 0.3, 0.7, 0.9];
            let binned = BinnedScores { scores, bins, shares, is_cumulative };
            let fill = |set: usize, range: Range<usize>, out: &mut [f64]| {
                for (out, row) in out.iter_mut().zip(range) {
                    let bin = bins[row] as usize;
                    let is_inside = bin == set || (is_cumulative && bin < set);
                    *out = scores[row] * (f64::from(is_inside) - shares[set]);
                }
            };
            let found = binned.variances(&estimator, &Job::default()).unwrap();
            for (set, variance) in found.iter().enumerate() {
                assert!((variance - estimator.variance(set, fill)).abs() < 1e-10);
            }
        }
    }
}
