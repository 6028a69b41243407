//! Unpenalized fits, their replicates, and the parts of their covariance.

use faer::Mat;
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use rayon::prelude::*;

use super::super::arrays::{Aligned2, Floats, Matrix, matrix, slices};
use super::super::design::SchemeArrays;
use super::super::run::run;
use super::ProblemArrays;
use crate::error::ensure;
use crate::glm::{self, Fit, Model, Sandwich, Span};
use crate::{Job, Result};

/// A [`Fit`] in terms of coefficients: the estimates, then the aliased and separated directions.
type Solution = (Vec<f64>, Vec<Vec<f64>>, Option<Vec<f64>>);

fn solution(span: &Span, fit: Fit) -> Solution {
    let convert = |theta: &Vec<f64>| span.to_coefficients(theta);
    (
        convert(&fit.theta),
        fit.aliased.iter().map(convert).collect(),
        fit.separated.as_ref().map(convert),
    )
}

impl ProblemArrays<'_> {
    /// Runs `kernel` on the model and all its coordinates.
    fn run<T: Send>(
        &self,
        py: Python,
        threads: usize,
        kernel: impl FnOnce(&Model, &Span, &Job) -> Result<T> + Send,
    ) -> PyResult<T> {
        let inputs = self.inputs()?;
        let (data, weights) = self.data(&inputs)?;
        run(py, threads, None, |job| {
            let model = Model::new(data, weights)?;
            let basis = model.basis(job)?;
            kernel(&model, &basis.span(&basis.varying()), job)
        })
    }
}

/// The fit, and each coefficient's column's mean and standard deviation.
#[pyfunction]
fn fit_glm(
    py: Python,
    problem: ProblemArrays,
    threads: usize,
) -> PyResult<(Solution, Vec<(f64, f64)>)> {
    problem.run(py, threads, |model, span, job| {
        let fit = glm::fit(model, span, model.null_intercept(), job)?;
        Ok((solution(span, fit), span.basis.moments.clone()))
    })
}

/// The change in the coefficients under each set of weights. The offset holds the fit so far.
#[pyfunction]
fn refit_glm(
    py: Python,
    problem: ProblemArrays,
    weights: Vec<Floats>,
    threads: usize,
) -> PyResult<Vec<Option<Solution>>> {
    let sets = slices(&weights)?;
    problem.run(py, threads, |model, span, job| {
        let refit = |weights: &&[f64]| match Model::new(model.data, weights) {
            Ok(replicate) => Ok(Some(solution(span, glm::fit(&replicate, span, 0.0, job)?))),
            // The replicate leaves out the whole domain.
            Err(_) => Ok(None),
        };
        sets.par_iter().map(refit).collect()
    })
}

/// A⁻¹; V if there is a `scheme`; the map from coordinates to coefficients; each group's number
/// of coordinates; and Pearson's statistic. The offset holds the fit.
#[pyfunction]
#[allow(clippy::type_complexity)]
fn glm_sandwich<'py>(
    py: Python<'py>,
    problem: ProblemArrays,
    scheme: Option<SchemeArrays>,
    threads: usize,
) -> PyResult<(Matrix<'py>, Option<Matrix<'py>>, Matrix<'py>, Vec<usize>, f64)> {
    let sample = scheme.as_ref().map(SchemeArrays::borrow).transpose()?;
    let (bread, meat, map, sizes, pearson) = problem.run(py, threads, |model, span, job| {
        let sandwich = Sandwich::new(model, span, job)?;
        let unit = |j| (0..span.size).map(|i| f64::from(i == j)).collect::<Vec<_>>();
        let map: Vec<_> = (0..span.size).map(|j| span.to_coefficients(&unit(j))).collect();
        let sizes = span.basis.groups.iter().map(|group| group.size).collect();
        let meat =
            sample.as_ref().map(|(sample, rows)| sandwich.meat(sample, rows, job)).transpose()?;
        Ok((sandwich.bread(job)?, meat, map, sizes, sandwich.pearson()))
    })?;
    let map = Mat::from_fn(map[0].len(), map.len(), |i, j| map[j][i]);
    let convert = |values: Mat<f64>| matrix(py, values.as_ref());
    Ok((convert(bread), meat.map(convert), convert(map), sizes, pearson))
}

/// Each coordinate's weighted score in each row. The offset holds the fit.
#[pyfunction]
fn glm_scores<'py>(
    py: Python<'py>,
    problem: ProblemArrays,
    threads: usize,
) -> PyResult<Vec<Bound<'py, PyArray1<f64>>>> {
    let scores = problem
        .run(py, threads, |model, span, job| Sandwich::new(model, span, job)?.scores(job))?;
    Ok(scores.into_iter().map(|column| column.into_pyarray(py)).collect())
}

/// Each coordinate's total score under each set of weights. The offset holds the fit.
#[pyfunction]
fn glm_score_totals(
    py: Python,
    problem: ProblemArrays,
    weights: Vec<Floats>,
    threads: usize,
) -> PyResult<Vec<Vec<f64>>> {
    let (sets, base) = (slices(&weights)?, problem.weights.as_slice()?);
    ensure(sets.iter().all(|set| set.len() == base.len()), "one weight per row")?;
    problem.run(py, threads, |model, span, job| {
        let sandwich = Sandwich::new(model, span, job)?;
        sets.par_iter().map(|set| sandwich.score_under(set, base, job)).collect()
    })
}

/// X·M·X'. NumPy would wake threads of its own for it, whatever `threads` says.
#[pyfunction]
fn congruence<'py>(
    py: Python<'py>,
    outer: Aligned2<f64>,
    inner: Aligned2<f64>,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let [outer, inner] = [outer, inner].map(|array| {
        let view = array.as_array();
        Mat::from_fn(view.nrows(), view.ncols(), |i, j| view[(i, j)])
    });
    ensure(inner.shape() == (outer.ncols(), outer.ncols()), "the matrices do not conform")?;
    Ok(matrix(py, run(py, threads, None, |job| glm::congruence(&outer, &inner, job))?.as_ref()))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(congruence, module)?)?;
    module.add_function(wrap_pyfunction!(fit_glm, module)?)?;
    module.add_function(wrap_pyfunction!(refit_glm, module)?)?;
    module.add_function(wrap_pyfunction!(glm_sandwich, module)?)?;
    module.add_function(wrap_pyfunction!(glm_scores, module)?)?;
    module.add_function(wrap_pyfunction!(glm_score_totals, module)?)
}
