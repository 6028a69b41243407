//! Bindings for `crate::glm`.

mod fit;
mod matrix;
mod path;

use pyo3::prelude::*;

use super::arrays::{ColumnArray, Floats, columns, optional};
use crate::glm::{self, Data, Input};

/// Reads the attributes of a Python `Problem`.
#[derive(FromPyObject)]
struct ProblemArrays<'py> {
    columns: Vec<ColumnArray<'py>>,
    indicated: Vec<bool>,
    y: Floats<'py>,
    offset: Option<Floats<'py>>,
    weights: Floats<'py>,
    family: String,
}

impl ProblemArrays<'_> {
    fn inputs(&self) -> PyResult<Vec<Input<'_>>> {
        inputs(&self.columns, &self.indicated, self.y.as_slice()?.len())
    }

    /// The data, and its weights.
    fn data<'a>(&'a self, inputs: &'a [Input<'a>]) -> PyResult<(Data<'a>, &'a [f64])> {
        let (y, offset) = (self.y.as_slice()?, optional(&self.offset)?);
        let data = Data { inputs, y, offset, family: glm::family(&self.family)? };
        Ok((data, self.weights.as_slice()?))
    }
}

fn inputs<'a>(
    arrays: &'a [ColumnArray],
    indicated: &[bool],
    height: usize,
) -> PyResult<Vec<Input<'a>>> {
    let columns = columns(arrays, height)?.into_iter().zip(indicated);
    Ok(columns.map(|(column, &indicated)| Input { column, indicated }).collect())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    fit::register(module)?;
    path::register(module)?;
    matrix::register(module)
}
