//! The passes over the rows that weight steps make, once for each set of weights.

use crate::{Job, Result};

const MAX_TRIM_STEPS: usize = 200;

/// The sum of the values in each of `count` cells. Rows in any later cell are left out.
pub fn cell_sums(values: &[f64], cells: &[u32], count: usize) -> Vec<f64> {
    let mut sums = vec![0.0; count + 1];
    values.iter().zip(cells).for_each(|(value, &cell)| sums[count.min(cell as usize)] += value);
    sums.pop();
    sums
}

/// Each weight times its cell's factor. A row in a later cell keeps its weight.
pub fn scaled_by_cell(weights: &[f64], cells: &[u32], factors: &[f64]) -> Vec<f64> {
    let factor = |cell: &u32| factors.get(*cell as usize).unwrap_or(&1.0);
    weights.iter().zip(cells).map(|(weight, cell)| weight * factor(cell)).collect()
}

/// The weights times the one factor that keeps their sum once they are cut off at the limits, which
/// are multiples of their mean. A row that a replicate `counts` twice is two rows of half its weight,
/// and one that counts zero times is left alone.
pub fn trimmed(weights: &[f64], counts: &[f64], limits: (f64, f64), job: &Job) -> Result<Vec<f64>> {
    let rows = || weights.iter().zip(counts).filter(|(_, count)| **count != 0.0);
    let (sum, count) = rows().fold((0.0, 0.0), |(sum, rows), (w, count)| (sum + w, rows + count));
    if !(sum > 0.0 && count > 0.0) {
        return Ok(weights.to_vec());
    }
    let (least, most) = (limits.0 * sum / count, limits.1 * sum / count);
    let limit = |factor: f64, weight: f64, count: f64| {
        let each = factor * weight / count;
        (each < least || each > most).then(|| count * each.clamp(least, most))
    };
    // The trimmed sum is piecewise linear in the factor: Newton's steps, kept within a bracket.
    let (mut factor, mut below, mut above) = (1.0, 0.0, f64::INFINITY);
    for _ in 0..MAX_TRIM_STEPS {
        job.check()?;
        let (mut fixed, mut free) = (0.0, 0.0);
        for (&weight, &count) in rows() {
            match limit(factor, weight, count) {
                Some(limit) => fixed += limit,
                None => free += weight,
            }
        }
        let excess = fixed + factor * free - sum;
        if excess.abs() <= 1e-13 * sum {
            break;
        }
        *(if excess > 0.0 { &mut above } else { &mut below }) = factor;
        factor = match (sum - fixed) / free {
            next if below < next && next < above => next,
            _ if above.is_finite() => 0.5 * (below + above),
            _ => 2.0 * factor,
        };
    }
    let trim = |(&weight, &count): (&f64, &f64)| match count {
        0.0 => weight,
        _ => limit(factor, weight, count).unwrap_or(factor * weight),
    };
    Ok(weights.iter().zip(counts).map(trim).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_drawn_twice_is_trimmed_as_two_rows() {
        let trim = |weights: &[f64], counts: &[f64]| {
            trimmed(weights, counts, (0.0, 1.5), &Job::default()).unwrap()
        };
        assert_eq!(trim(&[1.0, 1.0, 7.0, 7.0], &[1.0; 4]), [2.0, 2.0, 6.0, 6.0]);
        assert_eq!(trim(&[1.0, 1.0, 14.0, 3.0], &[1.0, 1.0, 2.0, 0.0]), [2.0, 2.0, 12.0, 3.0]);
    }
}
