//! Penalized fits along a path of λ, and the choice among them.
//!
//! One solver serves every family and penalty. It minimizes a penalized quadratic model of the
//! loss over a working set of variables, keeps the step if the true objective falls, and ends when
//! the true gradient of every variable, in the working set or not, is stationary.

mod accelerate;
mod duplicates;
mod hessian;
mod jumps;
mod path;
mod penalty;
mod quadratic;
mod screen;
mod sketch;
mod solver;
mod subset;
mod tuning;

pub use path::{Grid, Path, Point, Settings, path};
pub use penalty::{Penalty, penalty};
pub use solver::Ending;
pub use tuning::{Criterion, Selection, Tuning, cross_validate, first_minimum, select};
