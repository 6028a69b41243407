//! The solvers: Newton's method for any objective, and the penalized path of a GLM.

mod newton;
pub mod penalized;
#[cfg(test)]
mod tests;

pub use newton::{Fit, Status, fit_glm, newton};
