//! Rao and Wu's rescaled bootstrap.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Result;
use crate::groups::Groups;

/// Draws any replicate's cluster factors on demand, so that none is stored.
#[derive(Debug, Clone)]
pub struct Bootstrap<'a> {
    strata: Groups,
    shrinkage: &'a [f64],
    clusters: usize,
    seed: u64,
}

impl<'a> Bootstrap<'a> {
    /// From each cluster's stratum, and s = √(1 − f_h) per stratum.
    pub fn new(strata: &[u32], shrinkage: &'a [f64], seed: u64) -> Result<Self> {
        let clusters = strata.len();
        Ok(Self { strata: Groups::new(strata, shrinkage.len())?, shrinkage, clusters, seed })
    }

    /// Per cluster, 1 − s + s·r·n_h/(n_h − 1), where r counts its appearances in n_h − 1 draws.
    /// A stratum's only cluster gets 1 ± s.
    pub fn factors(&self, replicate: usize) -> Vec<f64> {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        random.set_stream(replicate as u64);
        let mut factors = vec![0.0; self.clusters];
        for (stratum, &s) in self.shrinkage.iter().enumerate() {
            let members = self.strata.members(stratum);
            if let [only] = members {
                factors[*only as usize] = if random.random() { 1.0 + s } else { 1.0 - s };
                continue;
            }
            let size = members.len() as u32;
            for _ in 1..size {
                factors[members[random.random_range(0..size) as usize] as usize] += 1.0;
            }
            let per_draw = s * f64::from(size) / (f64::from(size) - 1.0);
            for &cluster in members {
                let draws = &mut factors[cluster as usize];
                *draws = 1.0 - s + per_draw * *draws;
            }
        }
        factors
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn factors_reproduce_the_variance_of_a_total() {
        let bootstrap = Bootstrap::new(&[0, 0, 0], &[0.5], 1).unwrap();
        let squared_error = |replicate| {
            let factors = bootstrap.factors(replicate);
            assert!((factors.iter().sum::<f64>() - 3.0).abs() < 1e-12);
            (factors[0] + 5.0 * factors[1] - 6.0).powi(2)
        };
        let variance = (0..20_000).map(squared_error).sum::<f64>() / 20_000.0;
        assert!((variance / (0.25 * 21.0) - 1.0).abs() < 0.03, "{variance}");
    }
}
