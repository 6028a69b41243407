//! Products with a model matrix, and the equations that are solved over one.

use numpy::{IntoPyArray, PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyList;

use super::arrays::{self, Aligned1, Aligned2, ColumnArray, Floats, NumberArray, dense};
use super::run::run;
use crate::column::StoredColumn;
use crate::error::ensure;
use crate::matrix::{Basis, Block, Coordinates, Input, ModelMatrix, Product, Scalar, Source};
use crate::objective::{Data, Distribution, Model, Ridge, Totals, family};
use crate::solve::newton;

type Vector<'py> = Bound<'py, PyArray1<f64>>;

/// The fields of a Python `Numbers`, `Indicators` or `Product`, in order.
#[derive(FromPyObject)]
enum BlockArrays<'py> {
    Numbers(NumberArray<'py>, Option<f64>, bool, f64, f64),
    Indicators(Aligned1<'py, u16>, usize, usize, Option<Floats<'py>>),
    Product(ProductArrays<'py>),
}

#[derive(FromPyObject)]
pub struct ProductArrays<'py>(
    Vec<Floats<'py>>,
    Option<(Aligned1<'py, u16>, Floats<'py>)>,
    f64,
    f64,
);

impl ProductArrays<'_> {
    /// The product before it is centred and scaled.
    pub fn borrow(&self, height: usize) -> PyResult<Product<'_>> {
        let Self(numbers, cells, ..) = self;
        let mut product = Product::default();
        ensure(numbers.len() <= 2 && (cells.is_some() || !numbers.is_empty()), "1 to 3 factors")?;
        for (factor, values) in product.numbers.iter_mut().zip(numbers) {
            *factor = values.as_slice()?;
            ensure(factor.len() == height, "columns differ in length")?;
        }
        if let Some((codes, table)) = cells {
            (product.codes, product.table) = (codes.as_slice()?, table.as_slice()?);
            ensure(product.codes.len() == height, "columns differ in length")?;
        }
        Ok(product)
    }
}

/// One variable of a regression: a list of `Product`s, or else a plain column.
pub enum InputArrays<'py> {
    Plain(ColumnArray<'py>),
    Products(Vec<ProductArrays<'py>>),
}

impl<'py> FromPyObject<'_, 'py> for InputArrays<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyList>() {
            object.extract().map(Self::Products)
        } else {
            object.extract().map(Self::Plain)
        }
    }
}

impl InputArrays<'_> {
    /// The nulls of an `indicated` category become its last level.
    pub fn borrow(&self, indicated: bool, height: usize) -> PyResult<Input<'_>> {
        match self {
            Self::Products(products) => {
                let products = products.iter().map(|product| product.borrow(height));
                Ok(Input::Products(products.collect::<PyResult<_>>()?))
            }
            Self::Plain(array) => {
                let mut column = arrays::stored_columns(std::slice::from_ref(array), height)?[0];
                if let StoredColumn::Categorical { levels, .. } = &mut column {
                    *levels += usize::from(indicated);
                }
                Ok(Input::Plain { column, indicated })
            }
        }
    }
}

/// Reads the attributes of a Python `ModelMatrix`.
#[derive(FromPyObject)]
pub struct MatrixArrays<'py> {
    blocks: Vec<BlockArrays<'py>>,
    height: usize,
    intercept: bool,
    dropped: Vec<usize>,
}

impl MatrixArrays<'_> {
    pub fn borrow(&self) -> PyResult<ModelMatrix<'_>> {
        let mut blocks = Vec::from_iter(self.intercept.then(|| Block::plain(Source::One)));
        for block in &self.blocks {
            let height = match *block {
                BlockArrays::Numbers(ref values, fill, indicated, centre, scale) => {
                    let x = values.borrow()?;
                    let source = fill.map_or(Source::Number(x), |fill| Source::Filled(x, fill));
                    blocks.push(Block::Scalar(Scalar { source, centre, scale }));
                    blocks.extend(indicated.then(|| Block::plain(Source::Missing(x))));
                    x.len()
                }
                BlockArrays::Indicators(ref codes, levels, first, ref shares) => {
                    let (codes, shares) = (codes.as_slice()?, arrays::optional(shares)?);
                    blocks.push(Block::Indicators { codes, levels, first, shares });
                    codes.len()
                }
                BlockArrays::Product(ref product @ ProductArrays(_, _, centre, scale)) => {
                    let source = Source::Product(product.borrow(self.height)?);
                    blocks.push(Block::Scalar(Scalar { source, centre, scale }));
                    self.height
                }
            };
            ensure(height == self.height, "columns differ in length")?;
        }
        Ok(ModelMatrix::new(self.height, blocks).without(&self.dropped))
    }
}

#[pyfunction]
pub fn matrix_times<'py>(
    py: Python<'py>,
    matrix: MatrixArrays,
    beta: Floats,
    threads: usize,
) -> PyResult<Vector<'py>> {
    let (matrix, beta) = (matrix.borrow()?, beta.as_slice()?);
    ensure(beta.len() == matrix.size(), "one coefficient per column")?;
    Ok(run(py, threads, None, |job| matrix.times(beta, job))?.into_pyarray(py))
}

#[pyfunction]
pub fn matrix_transposed<'py>(
    py: Python<'py>,
    matrix: MatrixArrays,
    values: Floats,
    threads: usize,
) -> PyResult<Vector<'py>> {
    let (matrix, values) = (matrix.borrow()?, values.as_slice()?);
    ensure(values.len() == matrix.slots().height, "one value per row")?;
    Ok(run(py, threads, None, |job| matrix.transposed(values, job))?.into_pyarray(py))
}

#[pyfunction]
pub fn matrix_gram<'py>(
    py: Python<'py>,
    matrix: MatrixArrays,
    weights: Floats,
    threads: usize,
) -> PyResult<arrays::Matrix<'py>> {
    let (matrix, weights) = (matrix.borrow()?, weights.as_slice()?);
    ensure(weights.len() == matrix.slots().height, "one weight per row")?;
    Ok(arrays::matrix(py, run(py, threads, None, |job| matrix.gram(weights, job))?.as_ref()))
}

/// The mean and standard deviation of numbers with their nulls at the mean, then those of the
/// nulls' indicator. The weights sum to one.
#[pyfunction]
pub fn number_moments(
    py: Python,
    values: NumberArray,
    weights: Floats,
) -> PyResult<Vec<(f64, f64)>> {
    let (values, weights) = (values.borrow()?, weights.as_slice()?);
    ensure(!values.is_empty() && values.len() == weights.len(), "one weight per row")?;
    let input = Input::Plain { column: StoredColumn::Numeric(values), indicated: true };
    run(py, 1, None, |job| Ok(Basis::new(&[input], weights, job)?.moments.split_off(1)))
}

/// Reads the attributes of a Python `Equations`.
#[derive(FromPyObject)]
pub struct Equations<'py> {
    family: String,
    matrix: MatrixArrays<'py>,
    weights: Floats<'py>,
    totals: Floats<'py>,
    ridge: Option<(Aligned2<'py, f64>, Floats<'py>)>,
}

/// θ, the solver's status, and each row's mean and variance under the family.
#[pyfunction]
pub fn solve_equations<'py>(
    py: Python<'py>,
    equations: Equations,
    start: Floats,
    threads: usize,
) -> PyResult<(Vector<'py>, &'static str, Vector<'py>, Vector<'py>)> {
    let (matrix, family) = (equations.matrix.borrow()?, family(&equations.family)?);
    let (weights, totals) = (equations.weights.to_vec()?, equations.totals.as_slice()?);
    let (start, size) = (start.to_vec()?, matrix.size());
    let ridge = match &equations.ridge {
        Some((precision, centre)) => {
            Some(Ridge { precision: dense(precision), centre: centre.as_slice()? })
        }
        None => None,
    };
    let ridge_fits =
        ridge.iter().all(|r| r.precision.shape() == (size, size) && r.centre.len() == size);
    ensure(ridge_fits && totals.len() == size && start.len() == size, "one value per column")?;
    ensure(weights.len() == matrix.slots().height, "one weight per row")?;
    let (fit, means, variances) = run(py, threads, None, |job| {
        let y = &vec![0.0; weights.len()];
        let data = Data { inputs: &[], y, offset: None, family: Distribution::Exponential(family) };
        let model = Model::unscaled(data, weights);
        let fit = newton(&Totals { model, matrix: &matrix, totals, ridge }, start, job)?;
        let units = matrix.times(&fit.theta, job)?.into_iter().map(|eta| family.unit(0.0, eta));
        let (means, variances): (Vec<_>, Vec<_>) = units.map(|u| (u.mean, u.variance)).unzip();
        Ok((fit, means, variances))
    })?;
    Ok((
        fit.theta.into_pyarray(py),
        fit.status.name(),
        means.into_pyarray(py),
        variances.into_pyarray(py),
    ))
}
