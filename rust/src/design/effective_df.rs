//! The degrees of freedom of a variance estimate that is a weighted sum of squares, Σ λ·χ²₁.
//!
//! Satterthwaite's (Σλ)² / Σλ² matches the sum's variance, but Student's t depends on how small the
//! sum can be. Beside one large λ, many small ones keep it from zero, and his rule then widens an
//! interval many times over. So three moments are matched by a constant plus a χ², and K is that of
//! the plain χ² whose lower tail is as heavy.

/// Tails are compared where the Laplace transform E e^(−sV) has fallen by e to this power, as it has
/// at s = t²/2 for an 80% interval. K is then safe for that level and for every higher one.
const FALL: f64 = 1.0;

/// K, from Σλ, Σλ² and Σλ³. It is NaN if every λ is zero, and their number if they are equal.
pub fn effective_df([sum, squares, cubes]: [f64; 3]) -> f64 {
    let satterthwaite = sum * sum / squares;
    // Over its mean, the estimate is about 1 − β + β·χ²_ν / ν.
    let varying = (squares / sum) * (squares / cubes);
    if !(varying > 0.0 && varying < 1.0 - 1e-9 && satterthwaite > 1.0) {
        return if sum > 0.0 { satterthwaite.max(1.0) } else { f64::NAN };
    }
    let fall = |s: f64, df: f64| df / 2.0 * (2.0 * s / df).ln_1p();
    let df = (satterthwaite * varying * varying).max(1.0);
    let s = root(|s| s * (1.0 - varying) + fall(s * varying, df) - FALL, FALL, 1e3);
    root(|k| fall(s, k) - FALL, satterthwaite, 1e3 * satterthwaite)
}

/// Where a rising function crosses zero, by bisection on the log scale.
fn root(function: impl Fn(f64) -> f64, mut low: f64, mut high: f64) -> f64 {
    for _ in 0..55 {
        let middle = (low * high).sqrt();
        *(if function(middle) < 0.0 { &mut low } else { &mut high }) = middle;
    }
    low
}

#[cfg(test)]
mod tests {
    use super::effective_df;

    fn of(weights: &[f64]) -> f64 {
        effective_df([1, 2, 3].map(|power| weights.iter().map(|w| w.powi(power)).sum()))
    }

    #[test]
    fn equal_terms_count_one_each() {
        assert!((of(&[0.3; 15]) - 15.0).abs() < 1e-9);
        assert!(of(&[0.0; 3]).is_nan());
    }

    #[test]
    fn many_small_terms_steady_a_large_one() {
        // Z / √(0.75·χ²₁ + 0.25) has the 97.5th percentile 2.89, which is t's on 3.6 degrees.
        // Satterthwaite gives 1.8.
        let mut weights = vec![0.25e-3; 1000];
        weights.push(0.75);
        assert!((2.2..3.6).contains(&of(&weights)), "{}", of(&weights));
    }
}
