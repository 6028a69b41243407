//! Totals under a sample design: their linearized variance, and their replicates.

mod bootstrap;
mod contrasts;
mod effective_df;
mod leverage;
mod linearization;
mod rank;
mod totals;

pub use bootstrap::Bootstrap;
pub use contrasts::Regression;
pub use leverage::Leverage;
pub use linearization::{Linearization, Sample, SingleCluster, Stage};
pub use rank::ranks;
pub use totals::grouped_totals;
