//! A sample for the tests of the variance kernels.

use super::linearization::{Sample, SingleCluster, Stage};

/// A domain of [`uneven`], out of order, that leaves one cluster out.
pub const ROWS: [u32; 7] = [6, 0, 2, 5, 1, 4, 3];

/// Clusters of unequal probabilities, two of them alone in their strata, under each rule for those.
pub fn uneven() -> [Sample<'static>; 3] {
    let stage = Stage {
        units: Some(&[0, 1, 2, 3, 0, 1, 3, 4]),
        strata: &[0, 0, 1, 2, 0],
        sampled: &[3, 1, 1],
        corrections: &[0.7, 1.0, 0.5],
        unit_factors: Some(&[0.8, 1.3, 1.0, 1.0, 0.9]),
    };
    [SingleCluster::Adjust, SingleCluster::Average, SingleCluster::Certainty]
        .map(|single_cluster| Sample { stages: vec![stage], single_cluster })
}
