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
    // The fall for χ²_df / df, and its slopes in s and in df.
    let fall = |s: f64, df: f64| {
        let (ratio, log) = (2.0 * s / df, (2.0 * s / df).ln_1p());
        (df * log / 2.0, 1.0 / (1.0 + ratio), (log - ratio / (1.0 + ratio)) / 2.0)
    };
    let df = (satterthwaite * varying * varying).max(1.0);
    let s = root(FALL, |s| {
        let (value, slope, _) = fall(s * varying, df);
        (s * (1.0 - varying) + value - FALL, 1.0 - varying + varying * slope)
    });
    root(satterthwaite, |k| {
        let (value, _, slope) = fall(s, k);
        (value - FALL, slope)
    })
}

/// The zero of a rising concave function, given with its slope, by Newton's steps up from `x`.
fn root(mut x: f64, function: impl Fn(f64) -> (f64, f64)) -> f64 {
    for _ in 0..50 {
        let (value, slope) = function(x);
        if value > -1e-14 {
            break;
        }
        x -= value / slope;
    }
    x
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
