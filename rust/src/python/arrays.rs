//! NumPy arrays in and out.

use std::ops::Deref;

use faer::{Mat, MatRef};
use numpy::ndarray::{Array2, Dimension, Ix1, Ix2};
use numpy::{Element, IntoPyArray, PyArray1, PyArray2, PyReadonlyArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use rayon::prelude::*;

use super::run::run;
use crate::column::{self, NULL, Numbers, StoredColumn, UNSEEN};
use crate::error::ensure;

/// A borrowed array, or its copy if it is misaligned, as it can be after unpickling.
/// Every array that enters the core does so as one of these.
pub struct Aligned<'py, T: Element, D: Dimension>(PyReadonlyArray<'py, T, D>);

impl<'a, 'py, T: Element + 'a, D: Dimension + 'a> FromPyObject<'a, 'py> for Aligned<'py, T, D> {
    type Error = PyErr;

    fn extract(object: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        let array: PyReadonlyArray<T, D> = object.extract()?;
        Ok(Self(if array.is_aligned() { array } else { object.call_method0("copy")?.extract()? }))
    }
}

impl<'py, T: Element, D: Dimension> Deref for Aligned<'py, T, D> {
    type Target = PyReadonlyArray<'py, T, D>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

pub type Aligned1<'py, T> = Aligned<'py, T, Ix1>;
pub type Aligned2<'py, T> = Aligned<'py, T, Ix2>;
pub type Floats<'py> = Aligned1<'py, f64>;
pub type Indices<'py> = Aligned1<'py, u32>;
pub type Matrix<'py> = Bound<'py, PyArray2<f64>>;

/// Below this many values, waking a pool costs more than scanning them.
const PARALLEL_SCAN: usize = 1 << 19;

macro_rules! number_array {
    ($($variant:ident($type:ty)),*) => {
        /// An array of any of the types of [`Numbers`].
        pub enum NumberArray<'py> {
            $($variant(Aligned1<'py, $type>)),*
        }

        impl<'py> FromPyObject<'_, 'py> for NumberArray<'py> {
            type Error = PyErr;

            fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
                $(if object.is_instance_of::<PyArray1<$type>>() {
                    return object.extract().map(Self::$variant);
                })*
                Err(PyTypeError::new_err("expected a one-dimensional array of numbers"))
            }
        }

        impl NumberArray<'_> {
            pub fn borrow(&self) -> PyResult<Numbers<'_>> {
                Ok(match self {
                    $(Self::$variant(array) => Numbers::$variant(array.as_slice()?)),*
                })
            }
        }
    };
}
number_array! {
    F64(f64), F32(f32), I64(i64), I32(i32), I16(i16), I8(i8), U32(u32), U16(u16), U8(u8)
}

/// An item of `Predictors.for_core()`: numbers, or `(codes, number of levels)`.
pub enum ColumnArray<'py> {
    Numeric(NumberArray<'py>),
    Categorical(Aligned1<'py, u16>, usize),
}

impl<'py> FromPyObject<'_, 'py> for ColumnArray<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyTuple>() {
            let (codes, levels) = object.extract()?;
            Ok(Self::Categorical(codes, levels))
        } else {
            Ok(Self::Numeric(object.extract()?))
        }
    }
}

/// Borrows the columns, checking that each has `height` rows.
pub fn stored_columns<'a>(
    arrays: &'a [ColumnArray],
    height: usize,
) -> PyResult<Vec<StoredColumn<'a>>> {
    let borrow = |array: &'a ColumnArray| {
        let column = match array {
            ColumnArray::Numeric(values) => StoredColumn::Numeric(values.borrow()?),
            ColumnArray::Categorical(codes, levels) => {
                StoredColumn::Categorical { codes: codes.as_slice()?, levels: *levels }
            }
        };
        ensure(column.height() == height, "columns differ in length")?;
        Ok(column)
    };
    arrays.iter().map(borrow).collect()
}

pub fn slices<'a, T: Element>(arrays: &'a [Aligned1<T>]) -> PyResult<Vec<&'a [T]>> {
    arrays.iter().map(|array| Ok(array.as_slice()?)).collect()
}

pub fn optional<'a, T: Element>(array: &'a Option<Aligned1<T>>) -> PyResult<Option<&'a [T]>> {
    Ok(array.as_ref().map(|array| array.as_slice()).transpose()?)
}

pub fn dense(array: &Aligned2<f64>) -> Mat<f64> {
    let view = array.as_array();
    Mat::from_fn(view.nrows(), view.ncols(), |i, j| view[(i, j)])
}

pub fn matrix<'py>(py: Python<'py>, matrix: MatRef<f64>) -> Matrix<'py> {
    Array2::from_shape_fn(matrix.shape(), |cell| matrix[cell]).into_pyarray(py)
}

#[pyfunction]
fn scan_numbers(
    py: Python,
    arrays: Vec<NumberArray>,
    threads: usize,
) -> PyResult<Vec<(f64, f64, bool)>> {
    let columns = arrays.iter().map(NumberArray::borrow).collect::<PyResult<Vec<_>>>()?;
    if columns.iter().map(|values| values.len()).sum::<usize>() < PARALLEL_SCAN {
        return Ok(columns.into_iter().map(Numbers::scan).collect());
    }
    run(py, threads, None, |_| Ok(columns.into_par_iter().map(Numbers::scan).collect()))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("NULL", NULL)?;
    module.add("UNSEEN", UNSEEN)?;
    module.add("XPT_ZERO", column::XPT_ZERO)?;
    module.add("NO_GROUP", crate::groups::NO_GROUP)?;
    module.add_function(wrap_pyfunction!(scan_numbers, module)?)
}
