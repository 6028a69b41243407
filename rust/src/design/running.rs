//! The design variances of a whole curve of totals, in one pass each way over the rows.
//!
//! At each point of the curve, the rows before its stop score `settled`, and the others a multiple
//! m of `pending`, as in a survival curve. With a and r for the two sets of scores, the variance is
//! V(a) + 2m·C(a, r) + m²·V(r). Moving one row from r to a changes one unit and one stratum.

use super::incremental::Sums;
use super::linearization::{Linearization, Sample};
use crate::error::ensure;
use crate::{Job, Result};

/// The scores of the sample's `rows`, in order. `stops` ascend, and each has its multiplier.
#[derive(Debug, Clone, Copy)]
pub struct RunningScores<'a> {
    pub settled: &'a [f64],
    pub pending: &'a [f64],
    pub stops: &'a [u32],
    pub multipliers: &'a [f64],
}

impl RunningScores<'_> {
    /// The variance of each point's total.
    pub fn variances(&self, sample: &Sample, rows: &[u32], job: &Job) -> Result<Vec<f64>> {
        let Self { settled, pending, stops, multipliers } = *self;
        ensure(settled.len() == rows.len() && pending.len() == rows.len(), "one score per row")?;
        ensure(stops.len() == multipliers.len(), "one multiplier per stop")?;
        let is_inside = stops.last().is_none_or(|&stop| stop as usize <= rows.len());
        ensure(stops.is_sorted() && is_inside, "stops must ascend within the rows")?;
        let mut variances = vec![0.0; stops.len()];
        for stage in &Linearization::new(sample, rows)?.stages {
            self.add_stage(Sums::new(stage), &mut variances, job)?;
        }
        Ok(variances.into_iter().map(|variance| variance.max(0.0)).collect())
    }

    /// V(a) is read while a grows and V(r) while r does, so neither is a remnant of larger sums.
    fn add_stage(&self, mut sums: Sums, variances: &mut [f64], job: &Job) -> Result<()> {
        let mut done = 0;
        for (variance, &stop) in variances.iter_mut().zip(self.stops) {
            for row in done..stop as usize {
                job.check_at(row)?;
                sums.add(row, [self.settled[row], 0.0]);
            }
            done = stop as usize;
            *variance += sums.form()[0];
        }
        let (last_stop, mut first_pending) = (done, self.pending.len());
        for ((variance, &stop), m) in
            variances.iter_mut().zip(self.stops).zip(self.multipliers).rev()
        {
            for row in (stop as usize..first_pending).rev() {
                job.check_at(row)?;
                let settled = if row < last_stop { self.settled[row] } else { 0.0 };
                sums.add(row, [-settled, self.pending[row]]);
            }
            first_pending = stop as usize;
            let [_, shared, own] = sums.form();
            *variance += m * (2.0 * shared + m * own);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::design::fixtures::{ROWS, uneven};

    #[test]
    fn each_point_has_the_variance_of_its_own_scores() {
        let scores = RunningScores {
            settled: &[1.0, -2.0, 0.5, 3.0, -1.5, 2.5, 0.25],
            pending: &[2.0, 1.0, 4.0, 1.5, 3.0, 0.5, 1.0],
            stops: &[0, 2, 2, 3, 6],
            multipliers: &[0.5, 1.0, -1.0, 2.0, 3.0],
        };
        for sample in uneven() {
            let plain = Linearization::new(&sample, &ROWS).unwrap();
            let fill = |point: usize, range: Range<usize>, out: &mut [f64]| {
                for (out, row) in out.iter_mut().zip(range) {
                    *out = if row < scores.stops[point] as usize {
                        scores.settled[row]
                    } else {
                        scores.multipliers[point] * scores.pending[row]
                    };
                }
            };
            let found = scores.variances(&sample, &ROWS, &Job::default()).unwrap();
            for (point, variance) in found.iter().enumerate() {
                assert!((variance - plain.variance(point, fill)).abs() < 1e-10);
            }
        }
    }
}
