//! Dense algebra that gives the same bits at any thread count, and can be interrupted.

mod cholesky;
pub mod gram;
pub mod kernels;
mod panels;
mod shape;

pub use cholesky::{ALIASED, Cholesky, VANISHED};
pub use panels::{by_panels, congruence};
pub use shape::Shape;
