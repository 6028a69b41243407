//! Regression trees and forests, with exact weighted splits.
//!
//! Every column is coded once into at most 256 ordered bins (`bins`). A node sums its rows by bin
//! (`histogram`), scores the cuts between bins, and bounds the best score inside each bin that
//! holds several values (`scan`). Only bins whose bound could win are opened (`refine`), so the
//! result is that of trying every gap, at nearly the cost of a binned search.

mod bins;
mod cells;
mod conditional;
mod forest;
mod goal;
mod grow;
mod held_out;
mod histogram;
mod nodes;
mod refine;
mod route;
mod rows;
mod scan;
mod search;
mod split;
mod sums;

pub use conditional::conditional_distributions;
pub use forest::{Forest, Resampling, grow_forest};
pub use grow::{Data, Node, Rules, grow_tree};
pub use nodes::{FALLBACK, LEFT_HEAVIER, NULLS_LEFT, Nodes, SAW_NULLS};
pub use route::{leaf_numbers, predict};
