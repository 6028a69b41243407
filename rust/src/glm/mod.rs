//! Generalized linear models, plain and penalized.
//!
//! A [`Matrix`] of terms is read straight from the borrowed columns, and a [`Basis`] turns its
//! slots into coordinates that are orthonormal within each variable. A [`Model`] joins these to an
//! outcome and a [`Family`], and gives the loss and its derivatives, which is all the solvers use.

mod basis;
mod cholesky;
mod cross;
mod family;
mod group;
mod matrix;
mod model;
mod newton;
pub mod penalized;
mod sandwich;
pub(crate) mod simd;

pub use basis::{Basis, Span};
pub use family::{Family, family};
pub use group::Input;
pub use matrix::{Matrix, Scalar, Source, Term};
pub use model::{Data, Model};
pub use newton::{Fit, fit};
pub use sandwich::{Sandwich, congruence};
