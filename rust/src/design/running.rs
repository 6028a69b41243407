//! The design variances of a whole curve of totals, in one pass each way over the rows.
//!
//! At each point of the curve, the rows before its stop score `settled`, and the others a multiple
//! m of `pending`, as in a survival curve. With a and r for the two sets of scores, the variance is
//! V(a) + 2m·C(a, r) + m²·V(r). Moving one row from r to a changes one unit and one stratum.

use super::linearization::{DomainStage, Sample, Stage};
use crate::error::ensure;
use crate::{Job, Result};

/// Rows between two looks for an interruption.
const CHECKED_ROWS: usize = 1 << 16;

/// A total of a, and one of r.
type Pair = [f64; 2];
/// A quadratic form's value for (a, a), for (a, r) and for (r, r).
type Form = [f64; 3];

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
        for (depth, stage) in sample.stages.iter().enumerate() {
            if stage.corrections.iter().any(|&correction| correction > 0.0) {
                let domain = DomainStage::new(stage, depth, sample.single_cluster, rows)?;
                self.add_stage(Sums::new(stage, &domain, rows), &mut variances, job)?;
            }
        }
        Ok(variances.into_iter().map(|variance| variance.max(0.0)).collect())
    }

    /// V(a) is read while a grows and V(r) while r does, so neither is a remnant of larger sums.
    fn add_stage(&self, mut sums: Sums, variances: &mut [f64], job: &Job) -> Result<()> {
        let check =
            |row: usize| if row.is_multiple_of(CHECKED_ROWS) { job.check() } else { Ok(()) };
        let mut done = 0;
        for (variance, &stop) in variances.iter_mut().zip(self.stops) {
            for row in done..stop as usize {
                check(row)?;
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
                check(row)?;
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

/// The totals t of a set of units, plain and with each unit's factor f.
#[derive(Debug, Clone, Copy, Default)]
struct Totals {
    plain: Pair,
    factored: Pair,
}

impl Totals {
    fn add(&mut self, change: Pair, factor: f64) {
        self.plain = plus(self.plain, 1.0, change);
        self.factored = plus(self.factored, factor, change);
    }

    /// What measuring from c = `centring`·Σ t adds to Σ f t², where Σ f = `size`.
    fn centred(&self, centring: f64, size: f64) -> Form {
        let centre = self.plain.map(|total| centring * total);
        product(centre, plus(centre.map(|c| size * c), -2.0, self.factored))
    }
}

/// One stage's Σ_h scale_h · Σ_u f_u (t_u − c_h)², as its units' totals change.
struct Sums<'a> {
    stage: &'a Stage<'a>,
    domain: &'a DomainStage,
    rows: &'a [u32],
    units: Vec<Pair>,
    strata: Vec<Totals>,
    /// The whole sum, but for the centring of lone units.
    within: Form,
    /// Those are measured from the mean of all units. `factored` has them alone, with their scales.
    overall: Totals,
    sampled: f64,
    lone_scales: f64,
}

impl<'a> Sums<'a> {
    fn new(stage: &'a Stage, domain: &'a DomainStage, rows: &'a [u32]) -> Self {
        let (mut sampled, mut lone_scales) = (0.0, 0.0);
        for stratum in &domain.strata {
            if stratum.centring() == 0.0 {
                sampled += 1.0;
                lone_scales += stratum.root_scale.powi(2);
            } else {
                sampled += stratum.centring().recip().round();
            }
        }
        Self {
            stage,
            domain,
            rows,
            units: vec![Pair::default(); domain.reached.strata.len()],
            strata: vec![Totals::default(); domain.strata.len()],
            within: Form::default(),
            overall: Totals::default(),
            sampled,
            lone_scales,
        }
    }

    fn add(&mut self, row: usize, change: Pair) {
        let reached = &self.domain.reached;
        let unit = reached.units.as_ref().map_or(row, |units| units[row] as usize);
        let h = reached.strata[unit] as usize;
        let (centring, scale) =
            (self.domain.strata[h].centring(), self.domain.strata[h].root_scale.powi(2));
        let factor = self.unit_factor(row);

        // Each square is raised by its difference, which keeps the digits of a small change.
        let squares = product(change, plus(change, 2.0, self.units[unit]));
        self.units[unit] = plus(self.units[unit], 1.0, change);
        self.within = plus(self.within, scale * factor, squares);
        if centring == 0.0 {
            self.overall.add(change, scale * factor);
            return;
        }
        self.overall.add(change, 0.0);
        let Totals { plain, factored } = self.strata[h];
        let others = plus(plus([0.0; 2], 2.0 * (1.0 - factor), plain), -2.0, factored);
        let centres = product(change, plus(others, 1.0 - 2.0 * factor, change));
        self.strata[h].add(change, factor);
        self.within = plus(self.within, scale * centring, centres);
    }

    fn unit_factor(&self, row: usize) -> f64 {
        self.stage.unit_factors.map_or(1.0, |factors| {
            let row = self.rows[row] as usize;
            factors[self.stage.units.map_or(row, |units| units[row] as usize)]
        })
    }

    fn form(&self) -> Form {
        if self.lone_scales == 0.0 {
            return self.within;
        }
        plus(self.within, 1.0, self.overall.centred(self.sampled.recip(), self.lone_scales))
    }
}

fn plus<const N: usize>(start: [f64; N], times: f64, step: [f64; N]) -> [f64; N] {
    std::array::from_fn(|at| start[at] + times * step[at])
}

/// The symmetric product of two pairs.
fn product(x: Pair, y: Pair) -> Form {
    [x[0] * y[0], (x[0] * y[1] + x[1] * y[0]) / 2.0, x[1] * y[1]]
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::design::{Linearization, SingleCluster};

    #[test]
    fn each_point_has_the_variance_of_its_own_scores() {
        let stage = Stage {
            units: Some(&[0, 1, 2, 3, 0, 1, 3, 4]),
            strata: &[0, 0, 1, 2, 0],
            sampled: &[3, 1, 1],
            corrections: &[0.7, 1.0, 0.5],
            unit_factors: Some(&[0.8, 1.3, 1.0, 1.0, 0.9]),
        };
        let rows = [6, 0, 2, 5, 1, 4, 3];
        let scores = RunningScores {
            settled: &[1.0, -2.0, 0.5, 3.0, -1.5, 2.5, 0.25],
            pending: &[2.0, 1.0, 4.0, 1.5, 3.0, 0.5, 1.0],
            stops: &[0, 2, 2, 3, 6],
            multipliers: &[0.5, 1.0, -1.0, 2.0, 3.0],
        };
        for rule in [SingleCluster::Adjust, SingleCluster::Average, SingleCluster::Certainty] {
            let sample = Sample { stages: vec![stage], single_cluster: rule };
            let plain = Linearization::new(&sample, &rows).unwrap();
            let fill = |point: usize, range: Range<usize>, out: &mut [f64]| {
                for (out, row) in out.iter_mut().zip(range) {
                    *out = if row < scores.stops[point] as usize {
                        scores.settled[row]
                    } else {
                        scores.multipliers[point] * scores.pending[row]
                    };
                }
            };
            let found = scores.variances(&sample, &rows, &Job::default()).unwrap();
            for (point, variance) in found.iter().enumerate() {
                assert!((variance - plain.variance(point, fill)).abs() < 1e-10);
            }
        }
    }
}
