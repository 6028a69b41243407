//! Model matrices that are multiplied but never stored.
//!
//! A [`Matrix`] reads its *slots* straight from borrowed columns, with one for every level. Models
//! see it through [`Coordinates`], which are linear in the slots: a [`ModelMatrix`] has the columns
//! that users see, and a [`Span`] has columns that are orthonormal within each variable.

mod basis;
mod coordinates;
mod cross;
mod group;
mod input;
mod model;
pub mod slots;
mod tiles;

pub use basis::{Basis, Span};
pub use coordinates::Coordinates;
pub use group::Direction;
pub use input::{Input, with_rows};
pub use model::{Block, ModelMatrix};
pub use slots::{Matrix, Precision, Product, Scalar, Source, Term};
