//! Totals under a sample design: their linearized variance, and their replicates.

mod bootstrap;
mod linearization;
mod totals;

pub use bootstrap::Bootstrap;
pub use linearization::{Linearization, Sample, SingleCluster, Stage};
pub use totals::grouped_totals;
