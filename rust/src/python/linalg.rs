//! Dense algebra. NumPy would wake threads of its own for it, whatever `threads` says.

use pyo3::prelude::*;

use super::arrays::{Aligned2, Matrix, dense, matrix};
use super::run::run;
use crate::error::ensure;
use crate::linalg::{self, Cholesky};

/// X·M·X'.
#[pyfunction]
pub fn congruence<'py>(
    py: Python<'py>,
    outer: Aligned2<f64>,
    inner: Aligned2<f64>,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let (outer, inner) = (dense(&outer), dense(&inner));
    ensure(inner.shape() == (outer.ncols(), outer.ncols()), "the matrices do not conform")?;
    Ok(matrix(py, run(py, threads, None, |job| linalg::congruence(&outer, &inner, job))?.as_ref()))
}

/// Solves X'X·B = `right`. Also gives the columns that earlier ones determine, where B is zero.
#[pyfunction]
pub fn solve_products<'py>(
    py: Python<'py>,
    products: Aligned2<f64>,
    right: Aligned2<f64>,
) -> PyResult<(Matrix<'py>, Vec<usize>)> {
    let (products, right) = (dense(&products), dense(&right));
    ensure(products.shape() == (right.nrows(), right.nrows()), "the matrices do not conform")?;
    let (solution, skipped) = run(py, 1, None, |job| {
        let factor = Cholesky::of_products(products, job)?;
        Ok((factor.solve_all(right, job)?, factor.skipped))
    })?;
    Ok((matrix(py, solution.as_ref()), skipped))
}
