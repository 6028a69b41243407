//! The inner loops, in vector instructions chosen at run time.

use std::array::from_fn;

use pulp::{Arch, Simd, with_simd};

/// Adding this leaves the nearest whole number in the low bits.
const ROUND: f64 = 1.5 * (1_u64 << 52) as f64;

/// Σ (a − centre)·b, for each of the `left` columns a and the `right` columns b.
#[with_simd(products = Arch::new())]
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub fn products_with<'a, S: Simd, const L: usize, const R: usize>(
    simd: S,
    left: [(&'a [f64], f64); L],
    right: [&'a [f64]; R],
) -> [[f64; R]; L] {
    let height = right[0].len();
    let (lanes, rest) = S::as_simd_f64s(right[0]);
    let left_lanes: [_; L] = from_fn(|l| &S::as_simd_f64s(left[l].0).0[..lanes.len()]);
    let right_lanes: [_; R] = from_fn(|r| &S::as_simd_f64s(right[r]).0[..lanes.len()]);
    let mut centres = [simd.splat_f64s(0.0); L];
    for l in 0..L {
        centres[l] = simd.splat_f64s(left[l].1);
    }
    let mut sums = [[simd.splat_f64s(0.0); R]; L];
    for i in 0..lanes.len() {
        for l in 0..L {
            let a = simd.sub_f64s(left_lanes[l][i], centres[l]);
            for r in 0..R {
                sums[l][r] = simd.mul_add_e_f64s(a, right_lanes[r][i], sums[l][r]);
            }
        }
    }
    let mut totals = [[0.0; R]; L];
    for l in 0..L {
        for r in 0..R {
            totals[l][r] = simd.reduce_sum_f64s(sums[l][r]);
        }
    }
    for i in height - rest.len()..height {
        for (totals, (a, centre)) in totals.iter_mut().zip(left) {
            totals.iter_mut().zip(right).for_each(|(t, b)| *t += (a[i] - centre) * b[i]);
        }
    }
    totals
}

/// Σ w·d and Σ w·d² for d = x − centre, and the largest |d|.
#[with_simd(power_sums = Arch::new())]
#[inline(always)]
pub fn power_sums_with<'a, S: Simd>(
    simd: S,
    values: &'a [f64],
    centre: f64,
    weights: &'a [f64],
) -> [f64; 3] {
    let (values, last) = S::as_simd_f64s(values);
    let (weights, last_weights) = S::as_simd_f64s(weights);
    let [mut first, mut second, mut largest] = [simd.splat_f64s(0.0); 3];
    for (&value, &weight) in values.iter().zip(weights) {
        let distance = simd.sub_f64s(value, simd.splat_f64s(centre));
        let weighted = simd.mul_f64s(distance, weight);
        first = simd.add_f64s(first, weighted);
        second = simd.mul_add_e_f64s(distance, weighted, second);
        largest = simd.max_f64s(largest, simd.abs_f64s(distance));
    }
    let sums =
        [simd.reduce_sum_f64s(first), simd.reduce_sum_f64s(second), simd.reduce_max_f64s(largest)];
    last.iter().zip(last_weights).fold(sums, |[first, second, largest], (value, weight)| {
        let d = value - centre;
        [first + weight * d, second + weight * d * d, largest.max(d.abs())]
    })
}

/// Σ left·right, over the length of `left`.
#[with_simd(dot = Arch::new())]
#[inline(always)]
pub fn dot_with<'a, S: Simd>(simd: S, left: &'a [f64], right: &'a [f64]) -> f64 {
    let right = &right[..left.len()];
    // Several sums side by side, so that none waits for its last addition.
    let (a, b) =
        (S::as_simd_f64s(left).0.as_chunks::<4>().0, S::as_simd_f64s(right).0.as_chunks::<4>().0);
    let mut sums = [simd.splat_f64s(0.0); 4];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..4 {
            sums[lane] = simd.mul_add_e_f64s(a[lane], b[lane], sums[lane]);
        }
    }
    let sum = simd.add_f64s(simd.add_f64s(sums[0], sums[1]), simd.add_f64s(sums[2], sums[3]));
    let rest = left.iter().zip(right).skip(size_of_val(a) / size_of::<f64>());
    rest.fold(simd.reduce_sum_f64s(sum), |sum, (a, b)| sum + a * b)
}

/// The Euclidean length of a short vector.
#[inline]
pub fn norm(values: &[f64]) -> f64 {
    match values {
        [only] => only.abs(),
        _ => values.iter().map(|value| value * value).sum::<f64>().sqrt(),
    }
}

/// a − b.
pub fn difference(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}

/// Adds Σ factor·(column − centre) to `out`.
#[with_simd(add_columns = Arch::new())]
#[inline(always)]
pub fn add_columns_with<'a, S: Simd, const N: usize>(
    simd: S,
    columns: [(&'a [f64], f64); N],
    factors: [f64; N],
    out: &'a mut [f64],
) {
    let height = out.len();
    let (lanes, rest) = S::as_mut_simd_f64s(out);
    let column_lanes: [_; N] = from_fn(|c| &S::as_simd_f64s(columns[c].0).0[..lanes.len()]);
    for (i, out) in lanes.iter_mut().enumerate() {
        for (c, column) in column_lanes.iter().enumerate() {
            let centred = simd.sub_f64s(column[i], simd.splat_f64s(columns[c].1));
            *out = simd.mul_add_e_f64s(centred, simd.splat_f64s(factors[c]), *out);
        }
    }
    // The last rows round as the others do, so a prediction does not depend on its position.
    if !rest.is_empty() {
        let mut sum = simd.partial_load_f64s(rest);
        for ((column, centre), factor) in columns.into_iter().zip(factors) {
            let values = simd.partial_load_f64s(&column[height - rest.len()..height]);
            let centred = simd.sub_f64s(values, simd.splat_f64s(centre));
            sum = simd.mul_add_e_f64s(centred, simd.splat_f64s(factor), sum);
        }
        simd.partial_store_f64s(rest, sum);
    }
}

/// Adds factor·column to `out`.
#[inline]
pub fn add_scaled(column: &[f64], factor: f64, out: &mut [f64]) {
    add_columns([(column, 0.0)], [factor], out);
}

/// The whole number nearest to x, for |x| < 2³¹. Unlike a cast, it vectorizes.
#[inline(always)]
pub fn nearest(x: f64) -> i32 {
    (x + ROUND).to_bits() as i32
}

/// eˣ to about one unit in the last place, with x held to ±700. Free of branches and calls, so
/// that loops over it vectorize.
#[inline(always)]
pub fn exp(x: f64) -> f64 {
    const LN_2_REMAINDER: f64 = 2.319_046_813_846_299_6e-17;
    const TAYLOR: [f64; 14] = {
        let (mut terms, mut k) = ([1.0; 14], 1);
        while k < 14 {
            terms[k] = terms[k - 1] / k as f64;
            k += 1;
        }
        terms
    };
    let x = x.clamp(-700.0, 700.0);
    let rounded = x.mul_add(std::f64::consts::LOG2_E, ROUND);
    let minus_k = ROUND - rounded;
    let r = minus_k.mul_add(LN_2_REMAINDER, minus_k.mul_add(std::f64::consts::LN_2, x));
    polynomial(&TAYLOR, r) * f64::from_bits(rounded.to_bits().wrapping_add(1023) << 52)
}

/// ln(1 + x) for x in [0, 1], as 2·atanh(x / (2 + x)). It vectorizes as [`exp`] does.
#[inline(always)]
pub fn ln_1p(x: f64) -> f64 {
    const SERIES: [f64; 16] = {
        let (mut terms, mut k) = ([0.0; 16], 0);
        while k < 16 {
            terms[k] = 2.0 / (2 * k + 1) as f64;
            k += 1;
        }
        terms
    };
    let s = x / (2.0 + x);
    s * polynomial(&SERIES, s * s)
}

/// Horner's rule on the even and the odd terms side by side, which halves the wait for each.
#[inline(always)]
fn polynomial<const N: usize>(terms: &[f64; N], x: f64) -> f64 {
    let (square, mut even, mut odd) = (x * x, terms[N - 2], terms[N - 1]);
    for pair in (0..N / 2 - 1).rev() {
        even = even.mul_add(square, terms[2 * pair]);
        odd = odd.mul_add(square, terms[2 * pair + 1]);
    }
    odd.mul_add(x, even)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elementary_functions_match_the_standard_library() {
        for step in 0..=10_000 {
            let unit = f64::from(step) / 10_000.0;
            let x = 1400.0 * (unit - 0.5);
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-15, "{x}");
            assert!((ln_1p(unit) - unit.ln_1p()).abs() <= 1e-15 * unit, "{unit}");
        }
    }

    #[test]
    fn kernels_cover_the_rows_beyond_the_last_vector() {
        let a: Vec<f64> = (0..37).map(f64::from).collect();
        assert_eq!(dot(&a, &a), 16_206.0);
        assert_eq!(products([(&a, 1.0)], [&a]), [[16_206.0 - 666.0]]);
        let mut out = a.clone();
        add_columns([(&a, 2.0)], [-1.0], &mut out);
        assert_eq!(out, [2.0; 37]);
    }
}
