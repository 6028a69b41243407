//! A regression's arrays, borrowed from Python.

use pyo3::prelude::*;

use crate::Column;
use crate::matrix::Input;
use crate::objective::{Data, family};
use crate::python::arrays::{ColumnArray, Floats, columns, optional};

/// Reads the attributes of a Python `GlmInputs`.
#[derive(FromPyObject)]
pub struct GlmInputs<'py> {
    columns: Vec<ColumnArray<'py>>,
    indicated: Vec<bool>,
    y: Floats<'py>,
    offset: Option<Floats<'py>>,
    pub weights: Floats<'py>,
    family: String,
}

impl GlmInputs<'_> {
    /// The predictors, with the nulls of an indicated category as its last level.
    pub fn inputs(&self) -> PyResult<Vec<Input<'_>>> {
        let columns = columns(&self.columns, self.y.as_slice()?.len())?.into_iter();
        let input = |(mut column, &indicated)| {
            if let Column::Categorical { levels, .. } = &mut column {
                *levels += usize::from(indicated);
            }
            Input { column, indicated }
        };
        Ok(columns.zip(&self.indicated).map(input).collect())
    }

    /// The data, and its weights.
    pub fn data<'a>(&'a self, inputs: &'a [Input<'a>]) -> PyResult<(Data<'a>, &'a [f64])> {
        let (y, offset) = (self.y.as_slice()?, optional(&self.offset)?);
        let data = Data { inputs, y, offset, family: family(&self.family)? };
        Ok((data, self.weights.as_slice()?))
    }
}
