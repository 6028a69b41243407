//! The design variance of weighted totals over strata and nested clusters.
//!
//! Each stage adds Σ_h c_h · n_h/(n_h − 1) · Σ_{u ∈ h} (t_u − t̄_h)², where t_u is a unit's total
//! and c_h the stratum's finite population correction. Units outside the domain count with t_u = 0.

use std::ops::Range;

use faer::Mat;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::error::ensure;
use crate::linalg::gram::{BLOCK_ROWS, Fill, blocks, gram};
use crate::{Error, Job, Result};

/// One stage of sampling. After the first, the strata are the units of the stage before.
#[derive(Debug, Clone, Copy)]
pub struct Stage<'a> {
    /// Each row's unit, or `None` where the rows are the units.
    pub units: Option<&'a [u32]>,
    /// Each unit's stratum.
    pub strata: &'a [u32],
    /// n_h, per stratum.
    pub sampled: &'a [u32],
    /// c_h, per stratum: 1 − f_h, times the sampling fractions of the stages before.
    pub corrections: &'a [f64],
    /// Under unequal probabilities, a factor on each unit's term, averaging 1 in each stratum.
    pub unit_factors: Option<&'a [f64]>,
}

impl Stage<'_> {
    /// Whether a stratum has one sampled unit, which was not certain.
    fn is_single(&self, stratum: usize) -> bool {
        self.sampled[stratum] == 1 && self.corrections[stratum] > 0.0
    }
}

/// What a stratum with one sampled unit adds to the variance.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SingleCluster {
    Raise,
    /// Nothing.
    Certainty,
    /// Its squared distance from the mean of all units.
    Adjust,
    /// The average of the other strata.
    Average,
}

impl SingleCluster {
    /// A stratum's c_h under this rule. Only a first-stage unit has others to be compared with.
    pub fn correction(self, stage: &Stage, depth: usize, stratum: usize) -> f64 {
        let counts = !stage.is_single(stratum) || (self == Self::Adjust && depth == 0);
        if counts { stage.corrections[stratum] } else { 0.0 }
    }

    /// The factor by which the rest of these `strata` make up for those with one unit.
    pub fn inflation(
        self,
        stage: &Stage,
        depth: usize,
        strata: impl Iterator<Item = usize> + Clone,
    ) -> Result<f64> {
        let count = strata.clone().count();
        let singles: Vec<_> = strata.filter(|&stratum| stage.is_single(stratum)).collect();
        match (self, singles.first()) {
            (Self::Certainty | Self::Adjust, _) | (_, None) => Ok(1.0),
            (Self::Average, _) if singles.len() < count => {
                Ok(count as f64 / (count - singles.len()) as f64)
            }
            (_, Some(&stratum)) => Err(Error::SingleCluster { stage: depth, stratum }),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Sample<'a> {
    pub stages: Vec<Stage<'a>>,
    pub single_cluster: SingleCluster,
}

impl Sample<'_> {
    /// For the strata that hold one of `rows`: the rule's factor on the variance, and their units.
    pub fn single_cluster_terms(&self, rows: &[u32]) -> (f64, f64) {
        let (first, reached) = (&self.stages[0], Reached::new(&self.stages[0], rows));
        let strata = reached.original_strata.iter().map(|&stratum| stratum as usize);
        let inflation = self.single_cluster.inflation(first, 0, strata.clone());
        (inflation.unwrap_or(f64::NAN), strata.map(|h| f64::from(first.sampled[h])).sum())
    }

    /// How many first-stage clusters and strata hold one of `rows`.
    pub fn clusters_and_strata(&self, rows: &[u32]) -> (usize, usize) {
        if self.is_simple() {
            return (rows.len(), rows.len().min(1));
        }
        let reached = Reached::new(&self.stages[0], rows);
        (reached.strata.len(), reached.original_strata.len())
    }

    /// Whether each row is a first-stage cluster, and all are in one stratum.
    pub fn is_simple(&self) -> bool {
        self.stages[0].units.is_none() && self.stages[0].sampled.len() == 1
    }
}

/// The variance estimator for one domain. Building it once serves any number of totals.
#[derive(Debug, Clone)]
pub struct Linearization {
    height: usize,
    pub(super) stages: Vec<DomainStage>,
}

impl Linearization {
    /// For the domain made of the sample's `rows`. Scores are indexed by position in `rows`.
    pub fn new(sample: &Sample, rows: &[u32]) -> Result<Self> {
        ensure(!sample.stages.is_empty(), "a design needs a stage")?;
        // Under clusters drawn with replacement, the later stages add nothing.
        let adds = |(_, stage): &(usize, &Stage)| stage.corrections.iter().any(|&c| c > 0.0);
        let stages = sample.stages.iter().enumerate().filter(adds);
        let stages = stages
            .map(|(depth, stage)| DomainStage::new(stage, depth, sample.single_cluster, rows));
        Ok(Self { height: rows.len(), stages: stages.collect::<Result<_>>()? })
    }

    /// The covariance of the column totals of `scores`, which already include the weights.
    pub fn covariance(&self, width: usize, scores: impl Fill, job: &Job) -> Result<Mat<f64>> {
        let mut sum = Mat::zeros(width, width);
        for stage in &self.stages {
            let columns: Vec<Deviations> = (0..width)
                .into_par_iter()
                .map(|column| job.check().map(|()| stage.deviations(self.height, &scores, column)))
                .collect::<Result<_>>()?;
            let fill = |column: usize, range, out: &mut [f64]| {
                columns[column].write(&scores, range, out);
            };
            sum += gram(stage.len(), width, fill, job)?;
        }
        Ok(sum)
    }

    /// One diagonal entry of [`Self::covariance`].
    pub fn variance(&self, column: usize, scores: impl Fill) -> f64 {
        let mut buffer = [0.0; BLOCK_ROWS];
        let mut sum = 0.0;
        for stage in &self.stages {
            let deviations = stage.deviations(self.height, &scores, column);
            for range in blocks(0..stage.len()) {
                let block = &mut buffer[..range.len()];
                deviations.write(&scores, range, block);
                sum += block.iter().map(|d| d * d).sum::<f64>();
            }
        }
        sum
    }
}

/// The units and strata that a domain reaches, renumbered from zero.
#[derive(Debug, Clone)]
pub(super) struct Reached {
    pub units: Option<Vec<u32>>,
    pub strata: Vec<u32>,
    original_strata: Vec<u32>,
    pub unit_factors: Option<Vec<f64>>,
}

impl Reached {
    fn new(stage: &Stage, rows: &[u32]) -> Self {
        let renumbered = stage.units.map(|units| renumber(units, rows, stage.strata.len()));
        let original_units = renumbered.as_ref().map_or(rows, |(_, originals)| originals);
        let (strata, original_strata) = renumber(stage.strata, original_units, stage.sampled.len());
        let unit_factors = stage
            .unit_factors
            .map(|factors| original_units.iter().map(|&unit| factors[unit as usize]).collect());
        Self { units: renumbered.map(|(units, _)| units), strata, original_strata, unit_factors }
    }

    /// The unit and the stratum of one of the domain's rows.
    #[inline]
    pub fn place(&self, row: usize) -> (usize, usize) {
        let unit = self.units.as_ref().map_or(row, |units| units[row] as usize);
        (unit, self.strata[unit] as usize)
    }

    /// The factor on a unit's term.
    #[inline]
    pub fn factor(&self, unit: usize) -> f64 {
        self.unit_factors.as_ref().map_or(1.0, |factors| factors[unit])
    }
}

/// Numbers `ids[picked]`, all below `count`, by first appearance. Also gives each number's id.
pub(super) fn renumber(ids: &[u32], picked: &[u32], count: usize) -> (Vec<u32>, Vec<u32>) {
    const NEW: u32 = u32::MAX;
    if count == 1 && !picked.is_empty() {
        return (vec![0; picked.len()], vec![0]);
    }
    let mut originals = Vec::new();
    let mut number = |slot: &mut u32, id: u32| {
        if *slot == NEW {
            *slot = originals.len() as u32;
            originals.push(id);
        }
        *slot
    };
    let ids = picked.iter().map(|&position| ids[position as usize]);
    // A table is faster, but clearing one for each of many small domains would be quadratic.
    let numbers = if count <= 16 * picked.len() {
        let mut table = vec![NEW; count];
        ids.map(|id| number(&mut table[id as usize], id)).collect()
    } else {
        let mut map = FxHashMap::default();
        ids.map(|id| number(map.entry(id).or_insert(NEW), id)).collect()
    };
    (numbers, originals)
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Stratum {
    sampled: f64,
    /// Sampled units with no row in the domain.
    absent: f64,
    /// The square root of the multiplier on this stratum's sum of squares.
    pub root_scale: f64,
    centred_overall: bool,
}

impl Stratum {
    /// The share of the stratum's sum that is taken from each of its units.
    pub fn centring(&self) -> f64 {
        if self.centred_overall { 0.0 } else { self.sampled.recip() }
    }
}

#[derive(Debug, Clone)]
pub(super) struct DomainStage {
    pub reached: Reached,
    pub strata: Vec<Stratum>,
}

impl DomainStage {
    pub fn new(stage: &Stage, depth: usize, rule: SingleCluster, rows: &[u32]) -> Result<Self> {
        let reached = Reached::new(stage, rows);
        let originals = || reached.original_strata.iter().map(|&stratum| stratum as usize);
        let inflation = rule.inflation(stage, depth, originals())?;
        let mut strata: Vec<Stratum> = originals()
            .map(|h| {
                let sampled = f64::from(stage.sampled[h]);
                let correction = inflation * rule.correction(stage, depth, h);
                let scale = correction * sampled / (sampled - 1.0).max(1.0);
                let centred_overall = stage.is_single(h);
                Stratum { sampled, absent: sampled, root_scale: scale.sqrt(), centred_overall }
            })
            .collect();
        match (&mut strata[..], &reached.unit_factors) {
            ([only], None) => only.absent -= reached.strata.len() as f64,
            (strata, factors) => {
                for (unit, &stratum) in reached.strata.iter().enumerate() {
                    strata[stratum as usize].absent -= factors.as_ref().map_or(1.0, |f| f[unit]);
                }
            }
        }
        // What rounding leaves of the factors must not pass for an absent unit.
        for stratum in strata.iter_mut().filter(|stratum| stratum.absent < 1e-11 * stratum.sampled)
        {
            stratum.absent = 0.0;
        }
        Ok(Self { reached, strata })
    }

    /// The units whose mean a lone unit is measured from, and the sum of the lone units' scales.
    pub fn lone_terms(&self) -> (f64, f64) {
        let lone = self.strata.iter().filter(|stratum| stratum.centred_overall);
        let sampled = self.strata.iter().map(|stratum| stratum.sampled).sum();
        (sampled, lone.map(|stratum| stratum.root_scale.powi(2)).sum())
    }

    /// One deviation per unit reached, then one per stratum that stands for its absent units.
    fn len(&self) -> usize {
        self.reached.strata.len() + self.strata.len()
    }

    fn deviations(&self, height: usize, scores: &impl Fill, column: usize) -> Deviations<'_> {
        let Reached { units, strata, .. } = &self.reached;
        let totals = units.as_ref().map(|units| {
            let mut totals = vec![0.0; strata.len()];
            add_scores(height, scores, column, units, &mut totals);
            totals
        });
        let mut centres = vec![0.0; self.strata.len()];
        match &totals {
            Some(totals) => add_by_group(totals, strata, &mut centres),
            None => add_scores(height, scores, column, strata, &mut centres),
        }
        let overall = centres.iter().sum::<f64>() / self.lone_terms().0;
        for (centre, stratum) in centres.iter_mut().zip(&self.strata) {
            *centre = if stratum.centred_overall { overall } else { *centre / stratum.sampled };
        }
        Deviations { stage: self, column, totals, centres }
    }
}

fn add_scores(height: usize, scores: &impl Fill, column: usize, ids: &[u32], sums: &mut [f64]) {
    let mut buffer = [0.0; BLOCK_ROWS];
    for rows in blocks(0..height) {
        let block = &mut buffer[..rows.len()];
        scores(column, rows.clone(), block);
        add_by_group(block, &ids[rows], sums);
    }
}

fn add_by_group(values: &[f64], ids: &[u32], sums: &mut [f64]) {
    if let [only] = sums {
        *only += super::totals::lane_sum(values, values, |value, _| value);
    } else {
        values.iter().zip(ids).for_each(|(value, &id)| sums[id as usize] += value);
    }
}

/// One column's scaled deviations at one stage; their squares sum to that stage's variance.
struct Deviations<'a> {
    stage: &'a DomainStage,
    column: usize,
    /// `None` where the rows are the units: their scores are read again, not stored.
    totals: Option<Vec<f64>>,
    centres: Vec<f64>,
}

impl Deviations<'_> {
    fn write(&self, scores: &impl Fill, range: Range<usize>, out: &mut [f64]) {
        let DomainStage { reached, strata } = self.stage;
        let count = reached.strata.len();
        let units = range.start.min(count)..range.end.min(count);
        let (present, absent) = out.split_at_mut(units.len());
        match &self.totals {
            Some(totals) => present.copy_from_slice(&totals[units.clone()]),
            None if units.is_empty() => {}
            None => scores(self.column, units.clone(), present),
        }
        if let ([only], [centre]) = (&strata[..], &self.centres[..]) {
            present.iter_mut().for_each(|total| *total = only.root_scale * (*total - centre));
        } else {
            for (total, &h) in present.iter_mut().zip(&reached.strata[units.clone()]) {
                *total = strata[h as usize].root_scale * (*total - self.centres[h as usize]);
            }
        }
        if let Some(factors) = &reached.unit_factors {
            present.iter_mut().zip(&factors[units]).for_each(|(d, factor)| *d *= factor.sqrt());
        }
        for (out, h) in absent.iter_mut().zip(range.start.max(count) - count..) {
            *out = -strata[h].root_scale * strata[h].absent.sqrt() * self.centres[h];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variance(sampled: &[u32], strata: &[u32], rule: SingleCluster, y: &[f64]) -> Result<f64> {
        let stage =
            Stage { units: None, strata, sampled, corrections: &[1.0, 1.0], unit_factors: None };
        let sample = Sample { stages: vec![stage], single_cluster: rule };
        let rows: Vec<u32> = (0..y.len() as u32).collect();
        let scores = |_, rows: Range<usize>, out: &mut [f64]| out.copy_from_slice(&y[rows]);
        let estimator = Linearization::new(&sample, &rows)?;
        let variance = estimator.variance(0, scores);
        let covariance = estimator.covariance(1, scores, &Job::default())?;
        assert!((covariance[(0, 0)] - variance).abs() < 1e-12);
        Ok((variance * 1e9).round() / 1e9)
    }

    #[test]
    fn units_outside_the_domain_count_as_zero() {
        let with = |y: &[f64]| variance(&[3], &[0, 0, 0], SingleCluster::Raise, y);
        assert_eq!(with(&[1.0, 5.0]), Ok(21.0));
        assert_eq!(with(&[1.0, 5.0, 0.0]), Ok(21.0));
    }

    #[test]
    fn each_rule_for_a_single_cluster() {
        let under = |rule| variance(&[2, 1], &[0, 0, 1], rule, &[1.0, 3.0, 8.0]);
        assert_eq!(under(SingleCluster::Raise), Err(Error::SingleCluster { stage: 0, stratum: 1 }));
        assert_eq!(under(SingleCluster::Certainty), Ok(4.0));
        assert_eq!(under(SingleCluster::Average), Ok(8.0));
        assert_eq!(under(SingleCluster::Adjust), Ok(20.0));
    }
}
