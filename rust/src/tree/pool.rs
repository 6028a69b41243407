//! The rows of several leaves, each with its share of its leaf's weight, as one distribution.
//!
//! Sorting them would cost more than all else. So their shares are summed in buckets of ranks, and
//! only the buckets that hold a quantile are sorted.

use std::ops::Range;

use crate::ecdf::SHARE_SLACK;

/// Leaves are copied so many rows at a time, which for most is one step with no branch.
const STEP: usize = 16;
/// A pool never holds many more entries than this many for each training row.
const MAX_REPEATS: usize = 2;
const MAX_BUCKETS: usize = 1 << 12;

/// Shares are summed as whole numbers, whose total is near 2⁶². Such sums are exact in any order.
#[derive(Clone, Copy, Default)]
pub(super) struct Units(f64);

impl Units {
    /// For the rows of at most so many `leaves`.
    pub fn new(leaves: usize) -> Self {
        Self((1_u64 << 62) as f64 / leaves as f64)
    }

    /// No row counts for nothing, so that the least quantile is the least outcome.
    #[inline(always)]
    pub fn of(self, share: f64) -> i64 {
        (share * self.0 + 1.0) as i64
    }

    /// The sum of `shares`, with no error that grows with their number.
    pub fn sum(self, shares: impl Iterator<Item = f64>) -> f64 {
        shares.map(|share| self.of(share)).sum::<i64>() as f64 / self.0
    }
}

/// How many of the `total` units lie at or below the quantile of this `level`.
///
/// Each of up to `shares` was rounded up, which must not carry a level on a step to the next.
#[inline(always)]
pub(super) fn needed(level: f64, total: i64, shares: usize) -> i64 {
    (((level - SHARE_SLACK) * total as f64) as i64 - shares as i64).clamp(1, total)
}

/// Buckets of 2^`shift` ranks each, from `first` on.
#[derive(Clone, Copy, Default)]
struct Grid {
    first: u32,
    shift: u32,
}

impl Grid {
    #[inline(always)]
    fn bucket(self, rank: u32) -> usize {
        ((rank - self.first) >> self.shift) as usize
    }
}

/// A row may appear many times. The arrays can be longer than `len`.
#[derive(Default)]
pub(super) struct Pool {
    len: usize,
    /// The entries from here on hold their leaf's weight, and not yet their share of it.
    weighed: usize,
    ranks: Vec<u32>,
    shares: Vec<f64>,
    grid: Grid,
    units: Units,
    /// Working memory.
    by_rank: Vec<f64>,
    buckets: Vec<i64>,
    is_wanted: Vec<bool>,
    places: Vec<u32>,
    picked: Vec<(u32, i64)>,
}

impl Pool {
    pub fn clear(&mut self) {
        (self.len, self.weighed) = (0, 0);
    }

    #[inline(always)]
    fn make_room(&mut self, count: usize) {
        if self.ranks.len() < self.len + count {
            self.ranks.resize(self.len + count, 0);
            self.shares.resize(self.len + count, 0.0);
        }
    }

    /// All earlier entries must have been weighed.
    #[inline(always)]
    pub fn add(&mut self, rank: u32, share: f64) {
        self.make_room(1);
        (self.ranks[self.len], self.shares[self.len]) = (rank, share);
        self.len += 1;
        self.weighed = self.len;
    }

    /// Adds the first `count` of `ranks`, a leaf of this `weight`. [`Self::weigh`] must follow.
    #[inline(always)]
    pub fn add_leaf(&mut self, ranks: &[u32], count: usize, weight: f64) {
        self.make_room(count.max(STEP));
        let (own, shares) = (&mut self.ranks[self.len..], &mut self.shares[self.len..]);
        if count <= STEP && ranks.len() >= STEP {
            own[..STEP].copy_from_slice(&ranks[..STEP]);
            shares[..STEP].fill(weight);
        } else {
            own[..count].copy_from_slice(&ranks[..count]);
            shares[..count].fill(weight);
        }
        self.len += count;
    }

    /// Turns the leaves' weights into the rows' shares of them.
    pub fn weigh(&mut self, weights: &[f64]) {
        let new = self.weighed..self.len;
        for (share, &rank) in self.shares[new.clone()].iter_mut().zip(&self.ranks[new]) {
            *share = weights[rank as usize] / *share;
        }
        self.weighed = self.len;
    }

    /// Makes one entry of each row's, if they are many. Call it after each leaf.
    #[inline(always)]
    pub fn limit(&mut self, weights: &[f64]) {
        if self.len > MAX_REPEATS * weights.len() {
            self.merge_repeats(weights);
        }
    }

    #[cold]
    fn merge_repeats(&mut self, weights: &[f64]) {
        self.weigh(weights);
        let mut by_rank = std::mem::take(&mut self.by_rank);
        by_rank.resize(weights.len(), 0.0);
        for (&rank, share) in self.ranks[..self.len].iter().zip(&self.shares) {
            by_rank[rank as usize] += share;
        }
        self.clear();
        for (rank, share) in (0..).zip(by_rank.drain(..)).filter(|&(_, share)| share > 0.0) {
            self.add(rank, share);
        }
        self.by_rank = by_rank;
    }

    /// For each of `sums`, the share of the rows whose `cell` is that one or an earlier one.
    pub fn cumulate(&self, cell: &[u32], sums: &mut [f64]) {
        sums.fill(0.0);
        for (&rank, share) in self.ranks[..self.len].iter().zip(&self.shares) {
            sums[cell[rank as usize] as usize] += share;
        }
        let mut total = 0.0;
        for sum in sums.iter_mut() {
            total += *sum;
            *sum = total;
        }
        sums.iter_mut().for_each(|sum| *sum /= total);
    }

    /// Writes inf{t : F(t) ≥ q} for each of `levels`, given `y` by rank; NaN if there
    /// are no rows. They come from at most so many `leaves`.
    pub fn quantiles(&mut self, levels: &[f64], y: &[f64], leaves: usize, out: &mut [f64]) {
        if self.len == 0 {
            return out.fill(f64::NAN);
        }
        let total = self.sum_buckets(0..y.len(), leaves);
        self.select(levels.iter().map(|&level| needed(level, total, y.len() * leaves)), y, out);
    }

    /// Sums the rows by bucket, and gives their total. They come from at most so many `leaves`,
    /// and their ranks are within `span`.
    pub fn sum_buckets(&mut self, span: Range<usize>, leaves: usize) -> i64 {
        let (ranks, shares) = (&self.ranks[..self.len], &self.shares[..self.len]);
        let count = (ranks.len() / 2).clamp(2, MAX_BUCKETS).next_power_of_two();
        let shift = span.len().next_power_of_two().ilog2().saturating_sub(count.ilog2());
        let (grid, units) = (Grid { first: span.start as u32, shift }, Units::new(leaves));
        (self.grid, self.units) = (grid, units);
        // Each bucket ends up with the sum of those before it.
        let before = &mut self.buckets;
        before.clear();
        before.resize(count + 1, 0);
        for (&rank, &share) in ranks.iter().zip(shares) {
            before[grid.bucket(rank) + 1] += units.of(share);
        }
        let mut total = 0;
        for sum in before.iter_mut() {
            total += *sum;
            *sum = total;
        }
        total
    }

    /// After [`Self::sum_buckets`], writes the outcome at which the rows' sum reaches each of `needed`.
    pub fn select(
        &mut self,
        needed: impl Iterator<Item = i64> + Clone,
        y: &[f64],
        out: &mut [f64],
    ) {
        let (ranks, shares) = (&self.ranks[..self.len], &self.shares[..self.len]);
        let (grid, units, before) = (self.grid, self.units, &mut self.buckets);
        let (count, bucket) = (before.len() - 1, |rank| grid.bucket(rank));
        // Merging repeats may have rounded the total down.
        let total = before[count];
        let needed = needed.map(|needed| needed.min(total));
        self.is_wanted.clear();
        self.is_wanted.resize(count, false);
        for needed in needed.clone() {
            self.is_wanted[before.partition_point(|&sum| sum < needed) - 1] = true;
        }
        self.places.resize(ranks.len().max(self.places.len()), 0);
        let (places, is_wanted, mut found) = (&mut self.places[..], &self.is_wanted[..], 0);
        for (&rank, place) in ranks.iter().zip(0..) {
            places[found] = place;
            found += usize::from(is_wanted[bucket(rank)]);
        }
        let wanted = places[..found].iter().map(|&place| place as usize);
        self.picked.clear();
        self.picked.extend(wanted.map(|place| (ranks[place], units.of(shares[place]))));
        self.picked.sort_unstable_by_key(|&(rank, _)| rank);
        for (rank, share) in &mut self.picked {
            before[bucket(*rank)] += *share;
            *share = before[bucket(*rank)];
        }
        for (out, needed) in out.iter_mut().zip(needed) {
            let (rank, _) = self.picked[self.picked.partition_point(|&(_, sum)| sum < needed)];
            *out = y[rank as usize];
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::ecdf::Ecdf;

    #[test]
    fn quantiles_are_those_of_the_sorted_rows() {
        let (mut random, mut pool) = (ChaCha8Rng::seed_from_u64(0), Pool::default());
        let levels = [0.9, 0.0, 0.25, 0.5, 0.5, 1.0];
        for case in 0..300 {
            let height = random.random_range(1..3000);
            let y: Vec<f64> = (0..height).map(|rank| f64::from(rank / 3)).collect();
            // Equal weights put many of the levels exactly on a step.
            let weights: Vec<f64> =
                y.iter().map(|_| 0.1 * random.random::<f64>().powi(case % 2 * 30)).collect();
            let (leaves, mut pairs) = (random.random_range(1..5), Vec::new());
            pool.clear();
            for _ in 0..leaves {
                let ranks: Vec<u32> = (0..400).map(|_| random.random_range(0..height)).collect();
                let own = &ranks[..[1, 4, 16, 20, 400][random.random_range(0..5)]];
                let weight = own.iter().map(|&rank| weights[rank as usize]).sum();
                pool.add_leaf(&ranks, own.len(), weight);
                pool.limit(&weights);
                pairs.extend(own.iter().map(|&at| (y[at as usize], weights[at as usize] / weight)));
            }
            pool.weigh(&weights);
            let (sorted, mut found) = (Ecdf::new(pairs), [0.0; 6]);
            pool.quantiles(&levels[..5], &y, leaves, &mut found);
            assert_eq!(found[..5], levels.map(|level| sorted.quantile(level))[..5]);
            pool.quantiles(&[1.0], &y, leaves, &mut found);
            assert!(sorted.at(found[0]) > 1.0 - 2.0 * SHARE_SLACK);
        }
    }
}
