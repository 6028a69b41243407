//! Trees and forests of numbers or labels, with exact weighted splits.
//!
//! Every column is coded once into at most 256 ordered bins (`bins`). A node sums its rows by bin
//! (`histogram`), scores the cuts between bins, and bounds the best score inside each bin that
//! holds several values (`scan`). Only bins whose bound could win are opened (`in_bin`), so the
//! result is that of trying every gap, at nearly the cost of a binned search. A forest has finer
//! bounds as well (`sub_bins`).
//!
//! Start at `grow`, which asks `search` for each node's best cut and has `split` carry it out.
//! `sse` is always the weighted sum of squared errors about the rows' own mean, added over the
//! outcome's `K` coordinates (`sums`). The grower is compiled for a few values of `K`.

mod bag_quantiles;
mod bags;
mod bins;
mod cells;
mod conditional;
mod criterion;
mod data;
mod dependence;
mod forest;
mod grow;
mod histogram;
mod in_bin;
mod leaf_bands;
mod leaf_rows;
mod nodes;
mod out_of_bag;
mod pool;
mod route;
mod rows;
mod scan;
mod search;
mod sides;
mod split;
mod sub_bins;
mod subsets;
mod sums;
mod walk;

pub use data::{Data, MAX_LABELS};
pub use dependence::{Points, dependence_totals};
pub use forest::{Forest, Resampling, grow_forest};
pub use grow::{Rules, Tree, grow_tree};
pub use leaf_rows::LeafRows;
pub use nodes::{Figures, Nodes};
pub use out_of_bag::held_out_gains;
pub use route::{leaf_numbers, predict};
pub use split::{FALLBACK, LEFT_HEAVIER, NULLS_LEFT, SAW_NULLS};
