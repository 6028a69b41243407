//! Bindings for GLMs, plain and penalized.

pub mod fit;
mod inputs;
pub mod path;
