//! The numerical core of survey_rs: numbers in, numbers out.
//!
//! Nothing here knows a column's name. Parallel work runs on the caller's rayon pool, in pieces
//! whose bounds depend on the data alone, so results are the same bits at any thread count.

pub mod column;
pub mod design;
pub mod ecdf;
pub mod error;
pub mod groups;
pub mod job;
pub mod linalg;
pub mod matrix;
pub mod objective;
pub mod simd;
pub mod solve;
pub mod tree;

#[cfg(feature = "python")]
mod python;

pub use error::{Error, Result};
pub use job::Job;
