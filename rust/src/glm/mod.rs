//! Generalized linear models, plain and penalized.
