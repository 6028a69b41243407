//! The clusters that each tree of a forest is grown on. They follow from the seed, so they can be
//! drawn again for a fitted forest.

use crate::design::Bootstrap;
use crate::{Job, Result};

/// Draws of a tree's sample. If half of all draws are too small, one tree in a million runs out.
/// Each tree owns this many random streams, so another number gives other forests.
const ATTEMPTS: usize = 20;

/// Each cluster's factor on its weights in `tree`; zero out of bag. `clusters` has each row's.
/// A draw with too few rows for one leaf is made again, and in the end all rows serve.
pub(super) fn bag_factors(
    bootstrap: &Bootstrap,
    clusters: &[u32],
    min_leaf: usize,
    tree: usize,
    job: &Job,
) -> Result<Vec<f64>> {
    let (needed, mut factors) = (min_leaf.max(1), Vec::new());
    for attempt in 0..ATTEMPTS {
        job.check()?;
        factors = bootstrap.factors(tree * ATTEMPTS + attempt);
        let drawn = clusters.iter().filter(|&&cluster| factors[cluster as usize] > 0.0);
        if drawn.take(needed).count() == needed {
            return Ok(factors);
        }
    }
    factors.fill(1.0);
    Ok(factors)
}
