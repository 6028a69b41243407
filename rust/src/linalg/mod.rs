//! Dense algebra that gives the same bits at any thread count, and can be interrupted.

mod cholesky;
pub mod gram;
pub mod kernels;

pub use cholesky::{ALIASED, Cholesky, VANISHED};
