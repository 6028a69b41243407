//! The design covariance of many groups' totals, without a pass over the rows for each group.
//!
//! With x for a unit's totals, each stage's Σ scale·f·(x − c)(x − c)′ expands into sums of squares
//! of totals by unit and by stratum. Those are sparse where a unit holds few of the groups.

use faer::Mat;

use super::incremental::CANCELLED;
use super::linearization::{DomainStage, Linearization};
use crate::groups::Groups;
use crate::linalg::gram::gram;
use crate::{Job, Result};

/// Dense products are about this many times as fast, term for term.
const DENSE_SPEED: usize = 16;

/// The scores of a domain's rows, each of which lies in one of `count` groups.
#[derive(Debug, Clone, Copy)]
pub struct GroupedScores<'a> {
    pub columns: &'a [&'a [f64]],
    pub groups: &'a [u32],
    pub count: usize,
}

impl GroupedScores<'_> {
    /// That of each group's total of each column, group after group.
    pub fn covariance(&self, estimator: &Linearization, job: &Job) -> Result<Mat<f64>> {
        let width = self.width();
        let (mut sum, mut sizes) = (Mat::zeros(width, width), vec![0.0; width]);
        for stage in &estimator.stages {
            let units: Vec<_> =
                (0..self.groups.len()).map(|row| stage.reached.place(row).0 as u32).collect();
            let root = |row: usize| {
                let (unit, h) = stage.reached.place(row);
                stage.strata[h].root_scale * stage.reached.factor(unit).sqrt()
            };
            let squares = self.squares(&units, stage.reached.strata.len(), root, job)?;
            sizes.iter_mut().enumerate().for_each(|(at, size)| *size += squares[(at, at)]);
            sum += squares + self.centring(stage, job)?;
        }
        let varies: Vec<_> = (0..width).map(|at| sum[(at, at)] >= CANCELLED * sizes[at]).collect();
        Ok(Mat::from_fn(
            width,
            width,
            |i, j| if varies[i] && varies[j] { sum[(i, j)] } else { 0.0 },
        ))
    }

    /// What measuring from the centres c adds. Over units whose scale·f sum to λ and whose
    /// scale·f·x sum to X, it is λ·(c − X/λ)² − λ·(X/λ)².
    fn centring(&self, stage: &DomainStage, job: &Job) -> Result<Mat<f64>> {
        let place = |row: usize| {
            let (unit, h) = stage.reached.place(row);
            (&stage.strata[h], stage.reached.factor(unit))
        };
        let strata: Vec<_> =
            (0..self.groups.len()).map(|row| stage.reached.place(row).1 as u32).collect();
        let by_stratum = |term: fn(f64) -> f64| {
            let root = |row| {
                let (stratum, factor) = place(row);
                stratum.root_scale * stratum.centring().sqrt() * term(factor)
            };
            self.squares(&strata, stage.strata.len(), root, job)
        };
        let mut sum = -by_stratum(|factor| factor)?;
        if stage.reached.unit_factors.is_some() {
            sum += by_stratum(|factor| 1.0 - factor)?;
        }
        let (sampled, lone_scales) = stage.lone_terms();
        if lone_scales > 0.0 {
            let (everyone, root) = (vec![0; self.groups.len()], lone_scales.sqrt());
            let lone = |row| match place(row) {
                (stratum, factor) if stratum.centring() == 0.0 => {
                    stratum.root_scale.powi(2) * factor / root
                }
                _ => 0.0,
            };
            sum += self.squares(&everyone, 1, |row| root / sampled - lone(row), job)?;
            sum -= self.squares(&everyone, 1, lone, job)?;
        }
        Ok(sum)
    }

    /// Σ t·t′ over `count` sets of rows, where t has a set's totals of `factor` times the scores.
    fn squares(
        &self,
        sets: &[u32],
        count: usize,
        factor: impl Fn(usize) -> f64,
        job: &Job,
    ) -> Result<Mat<f64>> {
        let (members, width, each) = (Groups::new(sets, count)?, self.width(), self.columns.len());
        let add = |row: usize, totals: &mut [f64]| {
            let (own, factor) = (&mut totals[self.groups[row] as usize * each..], factor(row));
            own.iter_mut().zip(self.columns).for_each(|(sum, s)| *sum += factor * s[row]);
            job.check_at(row)
        };
        let terms: usize =
            (0..count).map(|set| members.members(set).len().min(self.count).pow(2)).sum();
        if DENSE_SPEED * terms > count * self.count.pow(2) {
            let mut totals = vec![0.0; count * width];
            for (row, &set) in sets.iter().enumerate() {
                add(row, &mut totals[set as usize * width..])?;
            }
            let fill = |column: usize, sets: std::ops::Range<usize>, out: &mut [f64]| {
                out.iter_mut().zip(sets).for_each(|(out, set)| *out = totals[set * width + column]);
            };
            return gram(count, width, fill, job);
        }
        let (mut sum, mut totals) = (Mat::zeros(width, width), vec![0.0; width]);
        let mut held = Vec::new();
        for set in 0..count {
            job.check()?;
            held.clear();
            for &row in members.members(set) {
                add(row as usize, &mut totals)?;
                held.push(self.groups[row as usize] as usize);
            }
            held.sort_unstable();
            held.dedup();
            let entries = || held.iter().flat_map(|group| group * each..(group + 1) * each);
            for j in entries().filter(|&j| totals[j] != 0.0) {
                let column = sum.col_as_slice_mut(j);
                entries().for_each(|i| column[i] += totals[i] * totals[j]);
            }
            entries().for_each(|at| totals[at] = 0.0);
        }
        Ok(sum)
    }

    fn width(&self) -> usize {
        self.count * self.columns.len()
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::design::fixtures::{ROWS, uneven};

    #[test]
    fn it_equals_the_covariance_of_a_column_for_each_group() {
        let columns: &[&[f64]] =
            &[&[2.0, 1.0, 4.0, 1.5, 3.0, 0.5, 1.0], &[1.0, -2.0, 0.5, 3.0, -1.5, 2.5, 0.25]];
        let (groups, job) = (&[2, 0, 1, 2, 1, 0, 2], &Job::default());
        for sample in uneven() {
            let estimator = Linearization::new(&sample, &ROWS).unwrap();
            let fill = |total: usize, range: Range<usize>, out: &mut [f64]| {
                for (out, row) in out.iter_mut().zip(range) {
                    *out = columns[total % 2][row] * f64::from(groups[row] as usize == total / 2);
                }
            };
            // Empty groups make the totals sparse.
            for count in [3, 40] {
                let found = GroupedScores { columns, groups, count }.covariance(&estimator, job);
                let expected = estimator.covariance(2 * count, fill, job).unwrap();
                assert!((found.unwrap() - expected).norm_max() < 1e-10);
            }
        }
    }
}
