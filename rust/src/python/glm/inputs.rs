//! A regression's arrays, borrowed from Python.

use pyo3::prelude::*;

use crate::error::ensure;
use crate::matrix::Input;
use crate::objective::{Data, Distribution, family};
use crate::python::arrays::{Floats, optional};
use crate::python::matrix::InputArrays;

/// Reads the attributes of a Python `GlmInputs`.
#[derive(FromPyObject)]
pub struct GlmInputs<'py> {
    columns: Vec<InputArrays<'py>>,
    indicated: Vec<bool>,
    y: Floats<'py>,
    offset: Option<Floats<'py>>,
    pub weights: Floats<'py>,
    family: String,
    label_count: usize,
    thresholds: Option<Floats<'py>>,
}

impl GlmInputs<'_> {
    pub fn inputs(&self) -> PyResult<Vec<Input<'_>>> {
        let (height, pairs) = (self.y.as_slice()?.len(), self.columns.iter().zip(&self.indicated));
        pairs.map(|(arrays, &indicated)| arrays.borrow(indicated, height)).collect()
    }

    /// The data, and its weights.
    pub fn data<'a>(&'a self, inputs: &'a [Input<'a>]) -> PyResult<(Data<'a>, &'a [f64])> {
        let (y, offset) = (self.y.as_slice()?, optional(&self.offset)?);
        let data = Data { inputs, y, offset, family: self.distribution()? };
        Ok((data, self.weights.as_slice()?))
    }

    fn distribution(&self) -> PyResult<Distribution<'_>> {
        let (labels, thresholds) = (self.label_count, optional(&self.thresholds)?);
        let distribution = match self.family.as_str() {
            "multinomial" => Distribution::Multinomial { labels },
            "ordinal" => Distribution::Ordinal { labels, thresholds },
            "cox" => {
                let y = self.y.as_slice()?;
                let are_cells =
                    y.iter().all(|cell| (0.0..2.0 * (y.len() + 1) as f64).contains(cell));
                ensure(are_cells, "a row's event time is out of range")?;
                return Ok(Distribution::Cox);
            }
            name => return Ok(Distribution::Exponential(family(name)?)),
        };
        let are_labels = self.y.as_slice()?.iter().all(|y| (0.0..labels as f64).contains(y));
        ensure(labels > 2 && are_labels, "a row's label is out of range")?;
        ensure(thresholds.is_none_or(|t| t.len() + 1 == labels), "one threshold between labels")?;
        Ok(distribution)
    }
}
