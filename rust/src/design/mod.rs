//! Totals under a sample design: their weights, their linearized variance, and their replicates.

mod bins;
mod bootstrap;
mod calibration;
mod contrasts;
mod covariance;
mod effective_df;
#[cfg(test)]
mod fixtures;
mod incremental;
mod information;
mod leverage;
mod linearization;
mod raking;
mod rank;
mod reweighting;
mod running;
mod totals;
mod unit_totals;

pub use bins::BinnedScores;
pub use bootstrap::Bootstrap;
pub use calibration::{Calibrated, Calibration, Distance};
pub use contrasts::Regression;
pub use covariance::GroupedScores;
pub use information::{Information, Regressors, by_size};
pub use leverage::Leverage;
pub use linearization::{Linearization, Sample, SingleCluster, Stage};
pub use raking::{Margin, RAKED_TOGETHER, rake};
pub use rank::ranks;
pub use reweighting::{cell_sums, scaled_by_cell, trimmed};
pub use running::RunningScores;
pub use totals::{SparseRows, grouped_totals, sparse_totals};
pub use unit_totals::{UnitTotals, factored_totals};
