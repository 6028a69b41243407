//! Unpenalized fits, their replicates, and the parts of their covariance.

use faer::Mat;
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use rayon::prelude::*;

use super::inputs::GlmInputs;
use crate::design::Leverage;
use crate::error::ensure;
use crate::linalg::{by_panels, congruence};
use crate::objective::{Likelihood, Model, Sandwich};
use crate::python::arrays::{Aligned2, Floats, Matrix, dense, matrix, slices};
use crate::python::design::SchemeArrays;
use crate::python::run::run;
use crate::solve::{self, Status};
use crate::{Job, Result};

/// A fit in terms of coefficients: the estimates, the aliased directions, the status, and the
/// direction of any separation.
type Solution = (Vec<f64>, Vec<Vec<f64>>, &'static str, Option<Vec<f64>>);

/// Fits from `intercept` and no slopes.
fn solution(likelihood: &Likelihood, intercept: f64, job: &Job) -> Result<Solution> {
    let fit = solve::fit_glm(likelihood.model, &likelihood.span, intercept, job)?;
    let convert = |direction: &Vec<f64>| likelihood.to_change(direction);
    let separation =
        if let Status::Separated(way) = &fit.status { Some(convert(way)) } else { None };
    let aliased = fit.aliased.iter().map(convert).collect();
    Ok((likelihood.to_coefficients(&fit.theta), aliased, fit.status.name(), separation))
}

impl GlmInputs<'_> {
    /// Runs `kernel` on the model and all its coordinates.
    fn run<T: Send>(
        &self,
        py: Python,
        threads: usize,
        kernel: impl FnOnce(&Likelihood, &Job) -> Result<T> + Send,
    ) -> PyResult<T> {
        let inputs = self.inputs()?;
        let (data, weights) = self.data(&inputs)?;
        run(py, threads, None, |job| {
            let model = Model::new(data, weights)?;
            let basis = model.basis(job)?;
            kernel(&Likelihood::new(&model, basis.span(&basis.varying())), job)
        })
    }
}

/// The fit, and each column's mean and standard deviation.
#[pyfunction]
pub fn fit_glm(
    py: Python,
    glm: GlmInputs,
    threads: usize,
) -> PyResult<(Solution, Vec<(f64, f64)>)> {
    glm.run(py, threads, |likelihood, job| {
        let fit = solution(likelihood, likelihood.model.null_intercept(), job)?;
        Ok((fit, likelihood.span.basis.moments.clone()))
    })
}

/// The change in the coefficients under each set of weights. The offset holds the fit so far.
#[pyfunction]
pub fn refit_glm(
    py: Python,
    glm: GlmInputs,
    weights: Vec<Floats>,
    threads: usize,
) -> PyResult<Vec<Option<Solution>>> {
    let sets = slices(&weights)?;
    glm.run(py, threads, |likelihood, job| {
        let refit = |weights: &&[f64]| match Model::new(likelihood.model.data, weights) {
            Ok(replicate) => {
                solution(&Likelihood::new(&replicate, likelihood.span.clone()), 0.0, job).map(Some)
            }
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
pub fn glm_sandwich<'py>(
    py: Python<'py>,
    glm: GlmInputs,
    scheme: Option<SchemeArrays>,
    threads: usize,
) -> PyResult<(Matrix<'py>, Option<Matrix<'py>>, Matrix<'py>, Vec<usize>, f64)> {
    let sample = scheme.as_ref().map(SchemeArrays::borrow).transpose()?;
    let (bread, meat, map, sizes, pearson) = glm.run(py, threads, |likelihood, job| {
        let sandwich = Sandwich::new(likelihood, job)?;
        let (model, basis) = (likelihood.model, likelihood.span.basis);
        let sizes = (0..basis.groups.len()).map(|group| model.coordinates(basis, group)).collect();
        let meat =
            sample.as_ref().map(|(sample, rows)| sandwich.meat(sample, rows, job)).transpose()?;
        Ok((sandwich.bread(job)?, meat, to_coefficients(likelihood), sizes, sandwich.pearson()))
    })?;
    let convert = |values: Mat<f64>| matrix(py, values.as_ref());
    Ok((convert(bread), meat.map(convert), convert(map), sizes, pearson))
}

/// [`Sandwich::working_meat`], in the coordinates of [`glm_sandwich`]. The offset holds the fit.
#[pyfunction]
pub fn glm_working_meat<'py>(
    py: Python<'py>,
    glm: GlmInputs,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let meat =
        glm.run(py, threads, |likelihood, job| Sandwich::new(likelihood, job)?.working_meat(job))?;
    Ok(matrix(py, meat.as_ref()))
}

/// A row for each of the `contrasts` of coefficients, as [`Sandwich::adjustments`] gives them, and the
/// coefficients' covariance under the working model. The offset holds the fit.
#[pyfunction]
pub fn glm_leverage<'py>(
    py: Python<'py>,
    glm: GlmInputs,
    scheme: SchemeArrays,
    contrasts: Aligned2<f64>,
    threads: usize,
) -> PyResult<(Matrix<'py>, Matrix<'py>)> {
    let ((sample, rows), contrasts) = (scheme.borrow()?, dense(&contrasts));
    let (figures, working) = glm.run(py, threads, |likelihood, job| {
        let map = to_coefficients(likelihood);
        ensure(rows.len() == likelihood.model.weights.len(), "one row of the design per row")?;
        ensure(contrasts.ncols() == map.nrows(), "one column per coefficient")?;
        let in_coordinates =
            by_panels(contrasts.transpose(), job, |panel| Ok(map.transpose() * panel))?;
        let leverage = &Leverage::new(&sample, rows)?;
        let (figures, working) =
            Sandwich::new(likelihood, job)?.adjustments(leverage, &in_coordinates, job)?;
        Ok((figures, congruence(&map, &working, job)?))
    })?;
    let figures = Mat::from_fn(figures.len(), 3, |row, column| figures[row][column]);
    Ok((matrix(py, figures.as_ref()), matrix(py, working.as_ref())))
}

/// The matrix that takes coordinates to coefficients.
fn to_coefficients(likelihood: &Likelihood) -> Mat<f64> {
    let unit = |j| (0..likelihood.size).map(|i| f64::from(i == j)).collect::<Vec<_>>();
    let columns: Vec<_> = (0..likelihood.size).map(|j| likelihood.to_change(&unit(j))).collect();
    Mat::from_fn(columns[0].len(), columns.len(), |i, j| columns[j][i])
}

/// Each row's weighted score along each row of `steps`, in coordinates. The offset holds the fit.
#[pyfunction]
pub fn glm_scores<'py>(
    py: Python<'py>,
    glm: GlmInputs,
    steps: Aligned2<f64>,
    threads: usize,
) -> PyResult<Vec<Bound<'py, PyArray1<f64>>>> {
    let steps: Vec<_> = steps.as_array().outer_iter().map(|step| step.to_vec()).collect();
    let scores: Vec<_> = glm.run(py, threads, |likelihood, job| {
        ensure(steps.iter().all(|step| step.len() == likelihood.size), "one value per coordinate")?;
        let sandwich = Sandwich::new(likelihood, job)?;
        steps.par_iter().map(|step| sandwich.scores_along(step, job)).collect()
    })?;
    Ok(scores.into_iter().map(|column| column.into_pyarray(py)).collect())
}

/// Each coordinate's total score under each set of weights. The offset holds the fit.
#[pyfunction]
pub fn glm_score_totals(
    py: Python,
    glm: GlmInputs,
    weights: Vec<Floats>,
    threads: usize,
) -> PyResult<Vec<Vec<f64>>> {
    let (sets, base) = (slices(&weights)?, glm.weights.as_slice()?);
    ensure(sets.iter().all(|set| set.len() == base.len()), "one weight per row")?;
    glm.run(py, threads, |likelihood, job| {
        Sandwich::new(likelihood, job)?.scores_under(&sets, base, job)
    })
}
