//! Weighted distribution functions, one per group.

use std::cell::OnceCell;

use faer::Mat;
use numpy::PyArray1;
use pyo3::prelude::*;
use rayon::prelude::*;

use super::arrays::{Aligned2, Floats, Indices, Matrix, matrix};
use super::run::run;
use crate::ecdf::Ecdf;
use crate::error::ensure;
use crate::groups::Groups;

#[pyclass(frozen, module = "survey_rs._core")]
struct Distributions(Vec<Ecdf>);

#[pymethods]
impl Distributions {
    #[new]
    fn new(
        py: Python,
        values: Floats,
        weights: Floats,
        groups: Indices,
        count: usize,
        threads: usize,
    ) -> PyResult<Self> {
        let (values, weights, codes) =
            (values.as_slice()?, weights.as_slice()?, groups.as_slice()?);
        ensure(values.len() == codes.len() && weights.len() == codes.len(), "lengths differ")?;
        run(py, threads, None, |job| {
            let groups = Groups::new(codes, count)?;
            let pair = |&row: &u32| (values[row as usize], weights[row as usize]);
            let ecdf = |group| Ecdf::new(groups.members(group).iter().map(pair));
            (0..count).into_par_iter().map(|group| job.check().map(|()| ecdf(group))).collect()
        })
        .map(Self)
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn quantile<'py>(&self, q: Aligned2<'py, f64>) -> PyResult<Matrix<'py>> {
        self.evaluate(&q, Ecdf::quantile)
    }

    fn at<'py>(&self, t: Aligned2<'py, f64>) -> PyResult<Matrix<'py>> {
        self.evaluate(&t, Ecdf::at)
    }

    fn below<'py>(&self, t: Aligned2<'py, f64>) -> PyResult<Matrix<'py>> {
        self.evaluate(&t, Ecdf::below)
    }

    fn integral(&self, gamma: f64) -> PyResult<Vec<f64>> {
        ensure(gamma >= 0.0, "the trimming bound must not be negative")?;
        Ok(self.0.iter().map(|ecdf| ecdf.integral(gamma)).collect())
    }

    /// At each point, that of the point's own group; zero for a point in none.
    fn shortfall<'py>(
        &self,
        t: Floats<'py>,
        groups: Indices,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let functions: Vec<_> = self.0.iter().map(|_| OnceCell::new()).collect();
        let value = |(&t, &group): (&f64, &u32)| match functions.get(group as usize) {
            Some(function) => function.get_or_init(|| self.0[group as usize].shortfall())(t),
            None => 0.0,
        };
        Ok(PyArray1::from_iter(t.py(), t.as_slice()?.iter().zip(groups.as_slice()?).map(value)))
    }

    fn mean_difference(&self) -> Vec<f64> {
        self.0.iter().map(Ecdf::mean_difference).collect()
    }
}

impl Distributions {
    fn evaluate<'py>(
        &self,
        points: &Aligned2<'py, f64>,
        function: fn(&Ecdf, f64) -> f64,
    ) -> PyResult<Matrix<'py>> {
        let grid = points.as_array();
        ensure(grid.nrows() == self.0.len(), "one row of points per group")?;
        let value = |group: usize, point| function(&self.0[group], grid[(group, point)]);
        Ok(matrix(points.py(), Mat::from_fn(grid.nrows(), grid.ncols(), value).as_ref()))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Distributions>()
}
