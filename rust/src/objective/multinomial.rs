//! Labels with no order: an equation for the log odds of each against the first.

use std::borrow::Cow;
use std::ops::Range;

use super::loss::Evaluation;
use super::pass::{Equations, Pass, Rows};
use super::predictors::{AT_BOUND, Loss, column_by_blocks};
use crate::Result;
use crate::linalg::Shape;
use crate::linalg::gram::Buffer;
use crate::linalg::kernels::{add_columns, add_scaled, exp};
use crate::simd::vectorized;

/// Its predictors are contrasts of the labels' log shares, centred and orthonormal under the labels'
/// overall shares. So no label is the reference, and the empty model's Hessian is the identity.
pub struct Multinomial {
    /// Per predictor, each label's log share for a unit of it. A label with no weight has none.
    contrasts: Vec<Vec<f64>>,
    origin: Vec<f64>,
    /// The labels that have weight, the most common first.
    order: Vec<usize>,
}

impl Multinomial {
    /// It starts from these `shares`, unless there is an offset, which holds a fit.
    pub fn new(shares: &[f64], has_offset: bool) -> Self {
        let start = |&share: &f64| match (share > 0.0, has_offset) {
            (false, _) => -AT_BOUND,
            (true, false) => share.ln(),
            (true, true) => 0.0,
        };
        let origin = shares[1..].iter().map(|share| start(share) - start(&shares[0])).collect();
        let mut order: Vec<_> = (0..shares.len()).filter(|&label| shares[label] > 0.0).collect();
        order.sort_by(|&a, &b| shares[b].total_cmp(&shares[a]));
        Self { contrasts: helmert(shares, &order), origin, order }
    }

    fn labels(&self) -> usize {
        self.origin.len() + 1
    }

    /// Writes each contrast's mean, and its gap: how far the commoner labels' one value lies above that.
    /// A gap is summed from terms of one sign, so it keeps its digits where one label is certain.
    fn means_and_gaps<'a>(
        &self,
        shares: &[&mut [f64]],
        means: &mut [&'a mut [f64]],
        gaps: &mut [&'a mut [f64]],
    ) {
        means.iter_mut().chain(gaps.iter_mut()).for_each(|values| values.fill(0.0));
        let (mut commoner, mut rarer) =
            (shares[self.order[0]].to_vec(), vec![0.0; shares[0].len()]);
        let ranked = || self.order[1..].iter().zip(&self.contrasts);
        for ((&label, contrast), means) in ranked().zip(means) {
            let factors = [contrast[self.order[0]], contrast[label]];
            add_columns([(&commoner, 0.0), (&*shares[label], 0.0)], factors, means);
            add_scaled(shares[label], 1.0, &mut commoner);
        }
        for label in (0..self.labels()).filter(|label| !self.order.contains(label)) {
            add_scaled(shares[label], 1.0, &mut rarer);
        }
        for ((&label, contrast), gaps) in ranked().zip(gaps).rev() {
            let common = contrast[self.order[0]];
            add_columns(
                [(&rarer, 0.0), (&*shares[label], 0.0)],
                [common, common - contrast[label]],
                gaps,
            );
            add_scaled(shares[label], 1.0, &mut rarer);
        }
    }
}

/// Each label against all that are more common, so that the labels' order changes no step.
fn helmert(shares: &[f64], order: &[usize]) -> Vec<Vec<f64>> {
    let contrast = |rank: usize| {
        let mut contrast = vec![0.0; shares.len()];
        // With one label there is nothing to contrast, but a model needs a predictor.
        let Some(&label) = order.get(rank) else { return contrast };
        let earlier: f64 = order[..rank].iter().map(|&label| shares[label]).sum();
        let (own, both) = (shares[label], shares[label] + earlier);
        order[..rank].iter().for_each(|&other| contrast[other] = -(own / earlier / both).sqrt());
        contrast[label] = (earlier / own / both).sqrt();
        contrast
    };
    (1..order.len().max(2)).map(contrast).collect()
}

impl Loss for Multinomial {
    fn shape(&self) -> Shape {
        Shape { first: self.contrasts.len(), rest: self.contrasts.len() }
    }

    fn equations(&self, predictors: Vec<Vec<f64>>) -> Equations {
        let against_first = |label: usize| {
            let mut effects = vec![0.0; predictors[0].len()];
            for (predictor, contrast) in predictors.iter().zip(&self.contrasts) {
                add_scaled(predictor, contrast[label] - contrast[0], &mut effects);
            }
            effects
        };
        Equations::without_thresholds((1..self.labels()).map(against_first).collect())
    }

    fn origin(&self) -> &[f64] {
        &self.origin
    }

    /// It keeps each label's fitted share, then each contrast's mean under those shares, then its gap.
    fn evaluate(&self, pass: &Pass, at: &mut Evaluation) -> Result<Vec<Vec<f64>>> {
        let kept = self.labels() + 2 * self.contrasts.len();
        pass.by_blocks((self.shape(), kept), at, |Rows { range, eta, residual, curvature }| {
            let (y, weights) = (&pass.y[range.clone()], &pass.weights[range]);
            let (shares, rest) = curvature.split_at_mut(self.labels());
            let (means, gaps) = rest.split_at_mut(self.contrasts.len());
            let (largest, totals) = softmax(eta, shares);
            self.means_and_gaps(shares, means, gaps);
            for ((contrast, means), residual) in self.contrasts.iter().zip(means).zip(residual) {
                let rows = residual.iter_mut().zip(y).zip(weights).zip(&**means);
                for (((residual, &label), weight), mean) in rows {
                    *residual = weight * (contrast[label as usize] - mean);
                }
            }
            let loss = |row: usize| {
                let own = (y[row] as usize).checked_sub(1).map_or(0.0, |at| eta[at].0[row]);
                weights[row] * (largest.0[row] - own + totals.0[row].ln())
            };
            (0..y.len()).map(loss).sum()
        })
    }

    /// The covariance of two contrasts. The later has one value wherever the earlier is not zero, so
    /// that is its gap times the earlier's mean. A variance is centred first, to keep its digits.
    fn curvature<'a>(
        &self,
        kept: &'a [f64],
        (_, weights): (&[f64], &[f64]),
        (a, b): (usize, usize),
        rows: Range<usize>,
    ) -> Cow<'a, [f64]> {
        let column = column_by_blocks(rows, |start, sums| {
            let kept = |column: usize| &kept[column * weights.len() + start..];
            let means = kept(self.labels() + a.min(b));
            let gaps = kept(self.labels() + self.contrasts.len() + a.max(b));
            vectorized(
                #[inline(always)]
                || {
                    if a == b {
                        for (label, own) in self.contrasts[a].iter().enumerate() {
                            for ((sum, share), mean) in sums.iter_mut().zip(kept(label)).zip(means)
                            {
                                *sum += share * (own - mean) * (own - mean);
                            }
                        }
                    } else {
                        let rows = sums.iter_mut().zip(means).zip(gaps);
                        rows.for_each(|((sum, mean), gap)| *sum = mean * gap);
                    }
                    sums.iter_mut().zip(&weights[start..]).for_each(|(sum, weight)| *sum *= weight);
                },
            );
        });
        column.into()
    }

    /// The variance of the change in a row's log shares. A label's change comes from its own
    /// contrast, and from those of the rarer labels, which move all before them alike.
    fn curvature_along(
        &self,
        kept: &[f64],
        (_, weights): (&[f64], &[f64]),
        changes: &[Buffer],
        rows: Range<usize>,
        out: &mut [f64],
    ) {
        let kept = |column: usize| &kept[column * weights.len()..][rows.clone()];
        // The part that the labels still to come have in common, less the mean of all.
        let mut common = Buffer::default();
        out.fill(0.0);
        vectorized(
            #[inline(always)]
            || {
                for (at, change) in changes.iter().enumerate() {
                    let terms = common.0.iter_mut().zip(&change.0).zip(kept(self.labels() + at));
                    terms.for_each(|((common, change), mean)| *common -= change * mean);
                }
                let contrasts = self.order[1..].iter().zip(&self.contrasts).zip(changes);
                for ((&label, contrast), change) in contrasts.rev() {
                    let (own, earlier) = (contrast[label], contrast[self.order[0]]);
                    let terms = out.iter_mut().zip(&mut common.0).zip(&change.0).zip(kept(label));
                    for (((out, common), change), share) in terms {
                        *out += share * (*common + own * change).powi(2);
                        *common += earlier * change;
                    }
                }
                let terms = out.iter_mut().zip(&common.0).zip(kept(self.order[0]));
                for (((out, common), share), weight) in terms.zip(&weights[rows.clone()]) {
                    *out = weight * (*out + share * common * common);
                }
            },
        );
    }
}

/// Writes each label's share, from the log odds `eta` of all but the first. Also gives each row's
/// largest log odds, and the sum of its odds over the largest.
fn softmax(eta: &[Buffer], shares: &mut [&mut [f64]]) -> (Buffer, Buffer) {
    let (first, mut largest, mut totals) = Default::default();
    let (Buffer(most), Buffer(sums)) = (&mut largest, &mut totals);
    vectorized(
        #[inline(always)]
        || {
            for eta in eta {
                most.iter_mut().zip(&eta.0).for_each(|(most, &eta)| *most = most.max(eta));
            }
            for (shares, eta) in shares.iter_mut().zip([&first].into_iter().chain(eta)) {
                let rows = shares.iter_mut().zip(&eta.0).zip(&*most).zip(&mut *sums);
                for (((share, eta), most), sum) in rows {
                    // Below −200 nothing changes but the risk of slow, subnormal products.
                    *share = exp((eta - most).max(-200.0));
                    *sum += *share;
                }
            }
            for shares in shares.iter_mut() {
                shares.iter_mut().zip(&*sums).for_each(|(share, sum)| *share /= sum);
            }
        },
    );
    (largest, totals)
}
