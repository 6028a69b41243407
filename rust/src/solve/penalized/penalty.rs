//! Penalties φ(t) on the size t ≥ 0 of a variable's standardized coefficients.

use crate::{Error, Result};

pub trait Penalty: Sync {
    fn value(&self, t: f64, lambda: f64) -> f64;

    /// φ'(t), from the right at zero.
    fn slope(&self, t: f64, lambda: f64) -> f64;

    /// φ''(t).
    fn curvature(&self, t: f64, lambda: f64) -> f64;

    /// The local minimum of ½·h·(t − target)² + φ(t) that lies downhill of `from`.
    fn descend(&self, from: f64, target: f64, h: f64, lambda: f64) -> f64;

    /// The least λ at which a variable stays at zero, given its gradient's size and curvature.
    fn entry(&self, gradient: f64, _h: f64) -> f64 {
        gradient
    }

    /// Whether zero is always stationary, so that variables must jump to it and from it.
    fn jumps(&self) -> bool {
        false
    }

    /// Whether large coefficients can grow at no cost.
    fn levels_off(&self) -> bool {
        false
    }

    /// Whether the minimum is the same from any start.
    fn is_convex(&self) -> bool {
        !self.jumps() && !self.levels_off()
    }
}

/// `shape` is `a` for SCAD and MCP, and the power for the bridge.
pub fn penalty(name: &str, shape: f64) -> Result<Box<dyn Penalty>> {
    match name {
        "lasso" => Ok(Box::new(Lasso)),
        "scad" if shape > 1.0 => Ok(Box::new(Tapered::new(1.0, shape))),
        "mcp" if shape > 0.0 => Ok(Box::new(Tapered::new(0.0, shape))),
        "bridge" if shape == 1.0 => Ok(Box::new(Lasso)),
        "bridge" if shape > 0.0 => Ok(Box::new(Bridge { power: shape })),
        _ => Err(Error::Invalid(format!("unknown penalty {name:?} of shape {shape}"))),
    }
}

struct Lasso;

impl Penalty for Lasso {
    fn value(&self, t: f64, lambda: f64) -> f64 {
        lambda * t
    }

    fn slope(&self, _t: f64, lambda: f64) -> f64 {
        lambda
    }

    fn curvature(&self, _t: f64, _lambda: f64) -> f64 {
        0.0
    }

    fn descend(&self, _from: f64, target: f64, h: f64, lambda: f64) -> f64 {
        (target - lambda / h).max(0.0)
    }
}

/// SCAD and MCP: the slope is λ up to `knee`·λ, then falls evenly to zero at `end`·λ.
struct Tapered {
    knee: f64,
    end: f64,
    /// How fast it falls.
    rate: f64,
}

impl Tapered {
    fn new(knee: f64, end: f64) -> Self {
        Self { knee, end, rate: (end - knee).recip() }
    }
}

impl Penalty for Tapered {
    fn value(&self, t: f64, lambda: f64) -> f64 {
        let t = t.min(self.end * lambda);
        lambda * t - 0.5 * (t - self.knee * lambda).max(0.0).powi(2) * self.rate
    }

    fn slope(&self, t: f64, lambda: f64) -> f64 {
        ((self.end * lambda - t) * self.rate).max(0.0).min(lambda)
    }

    fn curvature(&self, t: f64, lambda: f64) -> f64 {
        let tapering = self.knee * lambda < t && t < self.end * lambda;
        if tapering { -self.rate } else { 0.0 }
    }

    /// The derivative is linear between knots, so walk them until it changes sign.
    fn descend(&self, from: f64, target: f64, h: f64, lambda: f64) -> f64 {
        let derivative = |t: f64| h * (t - target) + self.slope(t, lambda);
        let (mut here, mut rate) = (from, derivative(from));
        let mut knots = [0.0, self.knee * lambda, self.end * lambda];
        let rising = rate < 0.0;
        if rate == 0.0 {
            return from;
        } else if !rising {
            knots.reverse();
        }
        for knot in knots.into_iter().filter(|&knot| if rising { knot > from } else { knot < from })
        {
            let next = derivative(knot);
            if (next < 0.0) != rising {
                return here + (knot - here) * (rate / (rate - next));
            }
            (here, rate) = (knot, next);
        }
        if rising { target } else { 0.0 }
    }

    fn levels_off(&self) -> bool {
        true
    }
}

/// λ·t^power.
struct Bridge {
    power: f64,
}

impl Bridge {
    /// Sizes below this count as zero, since their squares would be.
    const SMALLEST: f64 = 1e-150;
}

impl Penalty for Bridge {
    fn value(&self, t: f64, lambda: f64) -> f64 {
        lambda * t.powf(self.power)
    }

    fn slope(&self, t: f64, lambda: f64) -> f64 {
        if t == 0.0 && self.jumps() && lambda > 0.0 {
            return f64::INFINITY;
        }
        lambda * self.power * t.max(Self::SMALLEST).powf(self.power - 1.0)
    }

    fn curvature(&self, t: f64, lambda: f64) -> f64 {
        self.slope(t, lambda) * (self.power - 1.0) / t
    }

    /// The derivative is convex in ln t, so Newton's method from above finds its largest root.
    fn descend(&self, from: f64, target: f64, h: f64, lambda: f64) -> f64 {
        let rises = |t: f64| h * (t - target) + self.slope(t, lambda) > 0.0;
        if self.jumps() && rises(from) && (from == 0.0 || h + self.curvature(from, lambda) < 0.0) {
            return 0.0;
        }
        let bound = (h * target / (lambda * self.power)).powf((self.power - 1.0).recip());
        let mut t = if self.jumps() { target } else { target.min(bound) };
        for _ in 0..200 {
            let slope = self.slope(t, lambda);
            let growth = h * t + (self.power - 1.0) * slope;
            if t < Self::SMALLEST || growth <= 0.0 {
                return 0.0;
            }
            let step = (h * (t - target) + slope) / growth;
            t *= (-step).exp();
            if step < 1e-10 {
                break;
            }
        }
        t
    }

    fn entry(&self, gradient: f64, h: f64) -> f64 {
        let (rest, more) = (1.0 - self.power, 2.0 - self.power);
        if self.jumps() {
            gradient * (2.0 * gradient * rest / (h * more)).powf(rest) / more
        } else {
            gradient
        }
    }

    fn jumps(&self) -> bool {
        self.power < 1.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KINDS: [(&str, f64); 5] =
        [("lasso", 0.0), ("scad", 3.7), ("mcp", 3.0), ("bridge", 0.5), ("bridge", 1.5)];

    #[test]
    fn descent_ends_where_small_steps_downhill_do() {
        for (name, shape) in KINDS {
            let penalty = penalty(name, shape).unwrap();
            for case in 0..60 {
                let (from, h) = (f64::from(case % 5) * 1.3, [0.1, 1.0][case as usize % 2]);
                let target = f64::from(case) * 0.2;
                let cost = |t: f64| 0.5 * h * (t - target).powi(2) + penalty.value(t, 0.9);
                let mut t = from;
                while let Some(next) =
                    [t + 1e-4, (t - 1e-4).max(0.0)].into_iter().find(|&next| cost(next) < cost(t))
                {
                    t = next;
                }
                let found = penalty.descend(from, target, h, 0.9);
                assert!((found - t).abs() < 2e-4, "{name} {shape} case {case}: {found} vs {t}");
            }
        }
    }

    #[test]
    fn the_bridge_enters_where_its_two_minima_tie() {
        let bridge = Bridge { power: 0.4 };
        let lambda = bridge.entry(0.6, 0.3);
        let t = bridge.descend(2.0, 2.0, 0.3, lambda);
        assert!(t > 0.0 && (0.15 * t * t - 0.6 * t + bridge.value(t, lambda)).abs() < 1e-12);
    }
}
