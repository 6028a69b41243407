//! Totals under replicates that give all the rows of a unit one factor.

use std::array::from_fn;

use rayon::prelude::*;

use super::linearization::renumber;
use crate::error::ensure;
use crate::groups::Groups;
use crate::simd::vectorized;
use crate::{Job, Result};

/// Replicates that share one pass over the units' totals.
const SETS_PER_PASS: usize = 16;

/// One group's totals in each unit that it reaches.
pub struct UnitTotals {
    units: Vec<u32>,
    /// Column after column.
    totals: Vec<f64>,
}

impl UnitTotals {
    /// For each group, from every row's unit among `unit_count` and its `scores`.
    pub fn by_group(
        (units, unit_count): (&[u32], usize),
        scores: &[&[f64]],
        groups: &Groups,
        job: &Job,
    ) -> Result<Vec<Self>> {
        ensure(scores.iter().all(|column| column.len() == units.len()), "one score per row")?;
        let of_group = |group| {
            job.check()?;
            let members = groups.members(group);
            let (numbers, units) = renumber(units, members, unit_count);
            let mut totals = vec![0.0; units.len() * scores.len()];
            for (column, totals) in scores.iter().zip(totals.chunks_mut(units.len().max(1))) {
                for (&member, &number) in members.iter().zip(&numbers) {
                    totals[number as usize] += column[member as usize];
                }
            }
            Ok(Self { units, totals })
        };
        (0..groups.count()).into_par_iter().map(of_group).collect()
    }

    #[inline(always)]
    fn times(&self, column: usize, factors: &[[f64; SETS_PER_PASS]]) -> [f64; SETS_PER_PASS] {
        let mut sums = [0.0; SETS_PER_PASS];
        for (&unit, total) in self.units.iter().zip(&self.totals[column * self.units.len()..]) {
            let factors = &factors[unit as usize];
            sums = from_fn(|set| sums[set] + factors[set] * total);
        }
        sums
    }
}

/// Σ factor · total over the units, for each set of factors, group and one of `width` columns.
pub fn factored_totals(
    factors: &[&[f64]],
    groups: &[UnitTotals],
    width: usize,
    job: &Job,
) -> Result<Vec<f64>> {
    let cells = groups.len() * width;
    let mut totals = vec![0.0; factors.len() * cells];
    if totals.is_empty() {
        return Ok(totals);
    }
    let passes =
        totals.par_chunks_mut(SETS_PER_PASS * cells).zip(factors.par_chunks(SETS_PER_PASS));
    passes.try_for_each(|(totals, factors)| {
        let sets: [&[f64]; SETS_PER_PASS] = from_fn(|set| factors[set % factors.len()]);
        let by_unit: Vec<_> = (0..sets[0].len()).map(|unit| sets.map(|set| set[unit])).collect();
        for cell in 0..cells {
            job.check()?;
            let sums = vectorized(
                #[inline(always)]
                || groups[cell / width].times(cell % width, &by_unit),
            );
            totals.chunks_mut(cells).zip(sums).for_each(|(totals, sum)| totals[cell] = sum);
        }
        Ok(())
    })?;
    Ok(totals)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::groups::NO_GROUP;

    #[test]
    fn rows_take_the_factor_of_their_unit() {
        let (job, groups) = (Job::default(), Groups::new(&[0, 2, 0, NO_GROUP, 0], 3).unwrap());
        let scores: [&[f64]; 2] = [&[1.0, 2.0, 3.0, 4.0, 5.0], &[1.0; 5]];
        let by_unit = UnitTotals::by_group((&[1, 1, 0, 0, 1], 2), &scores, &groups, &job).unwrap();
        let totals = factored_totals(&[&[0.0, 2.0], &[1.0, 0.5]], &by_unit, 2, &job).unwrap();
        assert_eq!(totals, [12.0, 4.0, 0.0, 0.0, 4.0, 2.0, 6.0, 2.0, 0.0, 0.0, 1.0, 0.5]);
    }
}
