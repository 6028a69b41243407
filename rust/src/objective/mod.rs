//! Convex losses and their derivatives, which are all that a solver sees of a model.

mod family;
mod glm;
mod loss;
mod sandwich;
mod totals;

pub use family::{Family, family};
pub use glm::{Data, Likelihood, Model};
pub use loss::{Evaluation, Objective};
pub use sandwich::Sandwich;
pub use totals::{Ridge, Totals};
