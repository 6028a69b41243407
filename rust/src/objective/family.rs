//! Exponential families with their canonical links.

use crate::linalg::kernels::{dot, exp, ln_1p};
use crate::simd::vectorized;
use crate::{Error, Result};

/// One row's contribution, before its weight.
pub struct Unit {
    /// b(η) − yη, up to a constant: half the deviance, plus [`Family::saturated`].
    pub loss: f64,
    pub mean: f64,
    pub variance: f64,
}

/// One block of rows. `residual` gets w·(y − μ), and `curvature` gets w·Var(μ).
pub struct Block<'a> {
    pub y: &'a [f64],
    pub weights: &'a [f64],
    pub residual: &'a mut [f64],
    pub curvature: &'a mut [f64],
}

pub trait Family: Sync {
    /// Must be `#[inline(always)]` and free of branches, for [`Self::evaluate`] to vectorize.
    fn unit(&self, y: f64, eta: f64) -> Unit;

    fn link(&self, mean: f64) -> f64;

    /// The intercept that is best without predictors, or a guess at it.
    fn intercept(&self, mean: f64, offset: &[f64], weights: &[f64]) -> f64 {
        self.link(mean) - dot(offset, weights)
    }

    /// The least loss that an outcome can have.
    fn saturated(&self, _y: f64) -> f64 {
        0.0
    }

    /// Whether the loss is a quadratic, so that one Hessian is exact everywhere.
    fn is_quadratic(&self) -> bool {
        false
    }

    /// Whether a perfect fit can lie at infinite coefficients.
    fn can_separate(&self) -> bool {
        false
    }

    /// Fills the block and gives its weighted loss. `eta` is overwritten.
    fn evaluate(&self, eta: &mut [f64], block: Block) -> f64 {
        let Block { y, weights, residual, curvature } = block;
        vectorized(
            #[inline(always)]
            || {
                let rows =
                    eta.iter_mut().zip(y).zip(weights).zip(&mut *residual).zip(&mut *curvature);
                for ((((eta, &y), &weight), residual), curvature) in rows {
                    let Unit { loss, mean, variance } = self.unit(y, *eta);
                    (*eta, *residual, *curvature) = (loss, weight * (y - mean), weight * variance);
                }
            },
        );
        dot(eta, weights)
    }
}

pub fn family(name: &str) -> Result<&'static dyn Family> {
    match name {
        "gaussian" => Ok(&Gaussian),
        "binomial" => Ok(&Binomial),
        "poisson" => Ok(&Poisson),
        _ => Err(Error::Invalid(format!("unknown family {name:?}"))),
    }
}

struct Gaussian;

impl Family for Gaussian {
    #[inline(always)]
    fn unit(&self, y: f64, eta: f64) -> Unit {
        Unit { loss: 0.5 * (y - eta) * (y - eta), mean: eta, variance: 1.0 }
    }

    fn link(&self, mean: f64) -> f64 {
        mean
    }

    fn is_quadratic(&self) -> bool {
        true
    }
}

pub(super) struct Binomial;

impl Family for Binomial {
    #[inline(always)]
    fn unit(&self, y: f64, eta: f64) -> Unit {
        // Beyond ±200 nothing changes but the risk of slow, subnormal products.
        let odds = exp(-eta.abs().min(200.0));
        let likelier = 1.0 / (1.0 + odds);
        let (mean, hinge) = if eta > 0.0 { (likelier, eta) } else { (odds * likelier, 0.0) };
        Unit { loss: hinge - y * eta + ln_1p(odds), mean, variance: odds * likelier * likelier }
    }

    fn link(&self, mean: f64) -> f64 {
        (mean / (1.0 - mean)).ln()
    }

    fn can_separate(&self) -> bool {
        true
    }

    fn saturated(&self, y: f64) -> f64 {
        -times_log(y) - times_log(1.0 - y)
    }
}

struct Poisson;

impl Family for Poisson {
    #[inline(always)]
    fn unit(&self, y: f64, eta: f64) -> Unit {
        let mean = exp(eta);
        Unit { loss: mean - y * eta, mean, variance: mean }
    }

    fn link(&self, mean: f64) -> f64 {
        mean.ln()
    }

    fn intercept(&self, mean: f64, offset: &[f64], weights: &[f64]) -> f64 {
        let exposure: f64 = offset.iter().zip(weights).map(|(&offset, w)| w * exp(offset)).sum();
        (mean / exposure).ln()
    }

    fn saturated(&self, y: f64) -> f64 {
        y - times_log(y)
    }
}

fn times_log(x: f64) -> f64 {
    if x == 0.0 || x == 1.0 { 0.0 } else { x * x.ln() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mean_and_variance_are_the_derivatives_of_the_loss() {
        for name in ["gaussian", "binomial", "poisson"] {
            let family = family(name).unwrap();
            for eta in [-3.0, 0.0, 0.7] {
                let [low, here, high] = [-1e-5, 0.0, 1e-5].map(|d| family.unit(0.25, eta + d));
                assert!(((high.loss - low.loss) / 2e-5 - (here.mean - 0.25)).abs() < 1e-8);
                assert!(((high.mean - low.mean) / 2e-5 - here.variance).abs() < 1e-8);
            }
            let best = family.unit(0.25, family.link(0.25));
            assert!((best.loss - family.saturated(0.25)).abs() < 1e-14);
        }
    }
}
