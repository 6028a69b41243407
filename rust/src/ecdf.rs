//! The weighted empirical distribution function F(t) = Σ w·1(y ≤ t) / Σ w.

use rayon::prelude::*;

/// How far below q a share may fall through rounding alone and still count as reaching it.
/// Without it, rescaling equal weights could move a median to the next value.
pub const SHARE_SLACK: f64 = 1e-14;

#[derive(Debug, Clone, Default)]
pub struct Ecdf {
    /// Distinct and ascending.
    values: Vec<f64>,
    /// F at each value; the last is exactly 1.
    shares: Vec<f64>,
}

impl Ecdf {
    /// From `(value, weight)` pairs. Pairs of zero weight are left out.
    pub fn new(pairs: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let mut pairs: Vec<_> = pairs.into_iter().filter(|&(_, weight)| weight != 0.0).collect();
        pairs.par_sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let mut ecdf = Self::default();
        let (mut total, mut lost) = (0.0, 0.0);
        for tied in pairs.chunk_by(|a, b| a.0 == b.0) {
            // Kahan's summation keeps the error within SHARE_SLACK at any length.
            for &(_, weight) in tied {
                let term = weight - lost;
                let next = total + term;
                lost = (next - total) - term;
                total = next;
            }
            ecdf.values.push(tied[0].0);
            ecdf.shares.push(total);
        }
        ecdf.shares.iter_mut().for_each(|share| *share /= total);
        ecdf
    }

    /// F(t); NaN with no rows.
    pub fn at(&self, t: f64) -> f64 {
        self.share_of_first(self.values.partition_point(|&value| value <= t))
    }

    /// The left limit F⁻(t); NaN with no rows.
    pub fn below(&self, t: f64) -> f64 {
        self.share_of_first(self.values.partition_point(|&value| value < t))
    }

    /// inf{t : F(t) ≥ q}, kept within the observed values; NaN with no rows or a NaN `q`.
    pub fn quantile(&self, q: f64) -> f64 {
        if q.is_nan() || self.values.is_empty() {
            return f64::NAN;
        }
        let short = self.shares.partition_point(|&share| share < q - SHARE_SLACK);
        self.values[short.min(self.values.len() - 1)]
    }

    /// ∫₀^γ (1 − F) dt − ∫₋γ^0 F dt, which is the mean of the values clipped to ±γ.
    pub fn integral(&self, gamma: f64) -> f64 {
        let clip = |value: f64| value.clamp(-gamma, gamma);
        let Some(&lowest) = self.values.first() else { return f64::NAN };
        let steps = self.values.windows(2).zip(&self.shares);
        let above: f64 = steps.map(|(step, f)| (clip(step[1]) - clip(step[0])) * (1.0 - f)).sum();
        clip(lowest) + above
    }

    /// The function t ↦ E max(t − Y, 0), which is the area under F up to t; NaN with no rows.
    pub fn shortfall(&self) -> impl Fn(f64) -> f64 {
        let mut areas = vec![0.0];
        for (step, share) in self.values.windows(2).zip(&self.shares) {
            areas.push(areas[areas.len() - 1] + (step[1] - step[0]) * share);
        }
        move |t| match self.values.partition_point(|&value| value <= t).checked_sub(1) {
            Some(last) => areas[last] + (t - self.values[last]) * self.shares[last],
            None => self.share_of_first(0),
        }
    }

    /// E |Y − Y′| for two independent draws, which is 2 ∫ F (1 − F) dt.
    pub fn mean_difference(&self) -> f64 {
        let steps = self.values.windows(2).zip(&self.shares);
        steps.map(|(step, f)| 2.0 * (step[1] - step[0]) * f * (1.0 - f)).sum()
    }

    fn share_of_first(&self, count: usize) -> f64 {
        match count {
            _ if self.values.is_empty() => f64::NAN,
            0 => 0.0,
            _ => self.shares[count - 1],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example() -> Ecdf {
        Ecdf::new([(3.0, 1.0), (-2.0, 1.0), (9.0, 0.0), (1.0, 1.5), (1.0, 0.5)])
    }

    #[test]
    fn steps_at_the_values() {
        let f = example();
        assert_eq!([f.at(-3.0), f.below(1.0), f.at(1.0), f.at(3.0)], [0.0, 0.25, 0.75, 1.0]);
        assert_eq!([0.0, 0.25, 0.26, 1.0].map(|q| f.quantile(q)), [-2.0, -2.0, 1.0, 3.0]);
    }

    #[test]
    fn the_integral_is_the_clipped_mean() {
        assert_eq!(example().integral(f64::INFINITY), 0.75);
        assert_eq!(example().integral(1.5), 0.5);
    }

    #[test]
    fn shortfalls_and_differences_equal_their_sums() {
        let f = example();
        assert_eq!([-5.0, 1.0, 2.0, 4.0].map(f.shortfall()), [0.0, 0.75, 1.5, 3.25]);
        assert_eq!(f.mean_difference(), 2.0 * (3.0 / 8.0 + 5.0 / 16.0 + 2.0 / 8.0));
    }

    #[test]
    fn the_median_ignores_the_scale_of_the_weights() {
        for weight in [1.0, 0.1, 1.0 / 3.0, 7e11] {
            let f = Ecdf::new((1..=100_000).map(|value| (f64::from(value), weight)));
            assert_eq!(f.quantile(0.5), 50_000.0);
        }
    }
}
