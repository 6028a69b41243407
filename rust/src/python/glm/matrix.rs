//! Products with a model matrix.

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

use super::super::arrays::{self, ColumnArray, Floats};
use super::super::run::run;
use crate::Column;
use crate::error::ensure;
use crate::glm::{Basis, Matrix, Scalar, Source, Term};

/// A Python `Slots`: per variable, its column and how numbers are read.
#[derive(FromPyObject)]
struct SlotArrays<'py> {
    height: usize,
    columns: Vec<ColumnArray<'py>>,
    /// The value for a null if there are any, whether they have an indicator, centre and scale.
    readings: Vec<(Option<f64>, bool, f64, f64)>,
}

impl SlotArrays<'_> {
    fn matrix(&self) -> PyResult<Matrix<'_>> {
        let mut terms = vec![Term::Scalar(Scalar::ONE)];
        let columns = arrays::columns(&self.columns, self.height)?;
        for (column, &(fill, indicated, centre, scale)) in columns.into_iter().zip(&self.readings) {
            match column {
                Column::Categorical { codes, levels } => {
                    terms.push(Term::Factor { codes, width: levels });
                }
                Column::Numeric(x) => {
                    let source = fill.map_or(Source::Number(x), |fill| Source::Filled(x, fill));
                    terms.push(Term::Scalar(Scalar { source, centre, scale }));
                    terms.extend(
                        indicated.then_some(Term::Scalar(Scalar::plain(Source::Missing(x)))),
                    );
                }
            }
        }
        Ok(Matrix::new(self.height, terms))
    }
}

#[pyfunction]
fn matrix_times<'py>(
    py: Python<'py>,
    slots: SlotArrays,
    beta: Floats,
    threads: usize,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (matrix, beta) = (slots.matrix()?, beta.as_slice()?);
    ensure(beta.len() == matrix.width, "one coefficient per column")?;
    Ok(run(py, threads, None, |job| matrix.times(beta, job))?.into_pyarray(py))
}

#[pyfunction]
fn matrix_transposed<'py>(
    py: Python<'py>,
    slots: SlotArrays,
    values: Floats,
    threads: usize,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (matrix, values) = (slots.matrix()?, values.as_slice()?);
    ensure(values.len() == matrix.height, "one value per row")?;
    Ok(run(py, threads, None, |job| matrix.transposed(values, job))?.into_pyarray(py))
}

#[pyfunction]
fn matrix_gram<'py>(
    py: Python<'py>,
    slots: SlotArrays,
    weights: Floats,
    threads: usize,
) -> PyResult<arrays::Matrix<'py>> {
    let (matrix, weights) = (slots.matrix()?, weights.as_slice()?);
    ensure(weights.len() == matrix.height, "one weight per row")?;
    Ok(arrays::matrix(py, run(py, threads, None, |job| matrix.gram(weights, job))?.as_ref()))
}

/// Each coefficient's column's mean and standard deviation, under weights that sum to one.
#[pyfunction]
fn column_moments(
    py: Python,
    columns: Vec<ColumnArray>,
    indicated: Vec<bool>,
    weights: Floats,
    threads: usize,
) -> PyResult<Vec<(f64, f64)>> {
    let weights = weights.as_slice()?;
    ensure(!weights.is_empty(), "There are no rows.")?;
    let inputs = super::inputs(&columns, &indicated, weights.len())?;
    run(py, threads, None, |job| Ok(Basis::new(&inputs, weights, job)?.moments))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(matrix_times, module)?)?;
    module.add_function(wrap_pyfunction!(matrix_transposed, module)?)?;
    module.add_function(wrap_pyfunction!(matrix_gram, module)?)?;
    module.add_function(wrap_pyfunction!(column_moments, module)?)
}
