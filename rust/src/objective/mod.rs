//! Convex losses and their derivatives, which are all that a solver sees of a model.

mod cox;
mod family;
mod glm;
mod likelihood;
mod loss;
mod model;
mod multinomial;
mod ordinal;
mod pass;
mod predictors;
mod risk_sets;
mod sandwich;
mod totals;

pub use family::{Family, family};
pub use likelihood::Likelihood;
pub use loss::{Evaluation, Objective};
pub use model::{Data, Distribution, Model};
pub use predictors::Loss;
pub use sandwich::Sandwich;
pub use totals::{Ridge, Totals};
