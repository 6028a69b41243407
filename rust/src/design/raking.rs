//! Iterative proportional fitting of several sets of weights at once.
//!
//! Where margins are nearly independent, as they usually are, a few sweeps reach the same weights as
//! Newton's method, and one vector operation serves every set. A set that is slow is given up.

use std::array::from_fn;

use super::calibration::TOLERANCE;
use crate::simd::vectorized;
use crate::{Job, Result};

pub const RAKED_TOGETHER: usize = 8;
/// After the first few sweeps, each must leave at most this share of the worst gap.
const SLOWEST: f64 = 0.4;
const FREE_SWEEPS: usize = 3;

type Lanes = [f64; RAKED_TOGETHER];

/// Each row's level, and each level's total.
pub type Margin<'a> = (&'a [u16], &'a [f64]);

/// The factors on each of up to [`RAKED_TOGETHER`] sets, which do not depend on the other sets.
pub fn rake(margins: &[Margin], sets: &[&[f64]], job: &Job) -> Result<Vec<Option<Vec<f64>>>> {
    let mut weights: Vec<Lanes> =
        (0..sets[0].len()).map(|row| from_fn(|lane| sets[lane % sets.len()][row])).collect();
    let mut last = (margins[0].0, vec![[1.0; RAKED_TOGETHER]; margins[0].1.len()]);
    let (mut is_met, mut is_open) = ([false; RAKED_TOGETHER], [true; RAKED_TOGETHER]);
    let (mut before, mut sweeps) = ([f64::INFINITY; RAKED_TOGETHER], 0);
    while is_open.contains(&true) {
        let mut worst = [0.0_f64; RAKED_TOGETHER];
        for &(codes, totals) in margins {
            job.check()?;
            let mut ratios = scale_and_sum(&mut weights, (last.0, &last.1), (codes, totals.len()));
            for (ratios, &total) in ratios.iter_mut().zip(totals) {
                for (lane, ratio) in ratios.iter_mut().enumerate() {
                    let sum = *ratio;
                    is_open[lane] &= (sum > 0.0 && total > 0.0) || (sum == 0.0 && total == 0.0);
                    *ratio = if is_open[lane] && sum > 0.0 { total / sum } else { 1.0 };
                    worst[lane] = worst[lane].max((*ratio - 1.0).abs());
                }
            }
            last = (codes, ratios);
        }
        sweeps += 1;
        for lane in 0..RAKED_TOGETHER {
            is_met[lane] |= is_open[lane] && worst[lane] < TOLERANCE;
            let is_fast = sweeps <= FREE_SWEEPS || worst[lane] < SLOWEST * before[lane];
            is_open[lane] &= is_fast && !is_met[lane];
        }
        before = worst;
    }
    scale_and_sum(&mut weights, (last.0, &last.1), (last.0, last.1.len()));
    let factors = |(lane, set): (usize, &&[f64])| {
        let factor = |(w, d): (&Lanes, &f64)| if *d == 0.0 { 1.0 } else { w[lane] / d };
        is_met[lane].then(|| weights.iter().zip(*set).map(factor).collect())
    };
    Ok(sets.iter().enumerate().map(factors).collect())
}

/// Multiplies the weights by one margin's `ratios`, and sums them by the levels of the next.
fn scale_and_sum(
    weights: &mut [Lanes],
    (codes, ratios): (&[u16], &[Lanes]),
    (next, levels): (&[u16], usize),
) -> Vec<Lanes> {
    let mut sums = vec![[0.0; RAKED_TOGETHER]; levels];
    vectorized(
        #[inline(always)]
        || {
            for ((weights, &code), &next) in weights.iter_mut().zip(codes).zip(next) {
                let (own, ratio) = (*weights, ratios[(ratios.len() - 1).min(code.into())]);
                let scaled: Lanes = from_fn(|lane| own[lane] * ratio[lane]);
                let level = (levels - 1).min(next.into());
                let sum = sums[level];
                (*weights, sums[level]) = (scaled, from_fn(|lane| sum[lane] + scaled[lane]));
            }
        },
    );
    sums
}
