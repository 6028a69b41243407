//! Penalized paths, their criteria, their folds and their replicates.

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use rayon::prelude::*;

use super::inputs::GlmInputs;
use crate::error::ensure;
use crate::objective::Model;
use crate::python::arrays::{Floats, Indices, optional, slices};
use crate::python::run::run;
use crate::solve::penalized::{self, Criterion, Grid, Penalty, Point, Settings, Tuning};

/// Reads the attributes of a Python `PathOptions`.
#[derive(FromPyObject)]
pub struct PathOptions {
    penalty: String,
    shape: f64,
    keep: Vec<usize>,
    lambdas: Option<Vec<f64>>,
    n_lambdas: usize,
    tol: f64,
}

impl PathOptions {
    fn penalty(&self) -> PyResult<Box<dyn Penalty>> {
        Ok(penalized::penalty(&self.penalty, self.shape)?)
    }

    fn settings<'a>(&'a self, penalty: &'a dyn Penalty, cap: usize) -> Settings<'a> {
        let grid = self.lambdas.as_deref().map_or(Grid::Spaced(self.n_lambdas), Grid::Given);
        Settings { penalty, keep: &self.keep, grid, tolerance: self.tol, cap }
    }
}

/// Reads the attributes of a Python `Criterion`.
#[derive(FromPyObject)]
pub struct CriterionArrays<'py> {
    scale: f64,
    logarithmic: bool,
    prices: Floats<'py>,
    cap: usize,
    refits: bool,
}

impl CriterionArrays<'_> {
    fn borrow(&self, inputs: usize) -> PyResult<Criterion<'_>> {
        let prices = self.prices.as_slice()?;
        ensure(prices.len() == inputs, "one price per variable")?;
        let &Self { scale, logarithmic, cap, refits, .. } = self;
        Ok(Criterion { scale, logarithmic, prices, cap, refits })
    }
}

/// A point's coefficients that are not zero, as positions and values.
type Sparse<'py> = (Bound<'py, PyArray1<u32>>, Bound<'py, PyArray1<f64>>);

fn sparse<'py>(py: Python<'py>, point: &Point) -> Sparse<'py> {
    let pairs = point.coefficients.iter().map(|&(column, beta)| (column as u32, beta));
    let (columns, values): (Vec<_>, Vec<_>) = pairs.unzip();
    (columns.into_pyarray(py), values.into_pyarray(py))
}

#[pyclass(frozen)]
pub struct Path {
    path: penalized::Path,
    inputs: usize,
}

#[pymethods]
impl Path {
    #[new]
    fn new(
        py: Python,
        glm: GlmInputs,
        options: PathOptions,
        cap: Option<usize>,
        threads: usize,
        watch: Py<PyAny>,
    ) -> PyResult<Self> {
        let (inputs, penalty) = (glm.inputs()?, options.penalty()?);
        let (data, weights) = glm.data(&inputs)?;
        let settings = options.settings(&*penalty, cap.unwrap_or(usize::MAX));
        let path = run(py, threads, Some(watch), |job| {
            penalized::path(&Model::new(data, weights)?, &settings, job)
        })?;
        Ok(Self { path, inputs: inputs.len() })
    }

    /// Per point: λ, the deviance per unit of weight, and the numbers of penalized variables and
    /// coefficients.
    fn summary(&self) -> Vec<(f64, f64, usize, usize)> {
        self.path.points.iter().map(|p| (p.lambda, p.deviance, p.active.len(), p.size())).collect()
    }

    fn coefficients<'py>(&self, py: Python<'py>) -> Vec<Sparse<'py>> {
        self.path.points.iter().map(|point| sparse(py, point)).collect()
    }

    /// `glm` and `keep` are those that the path was fitted with.
    fn scores(
        &self,
        py: Python,
        criterion: CriterionArrays,
        glm: Bound<PyAny>,
        keep: Vec<usize>,
        threads: usize,
    ) -> PyResult<Vec<f64>> {
        let criterion = criterion.borrow(self.inputs)?;
        if !criterion.refits {
            // Thousands of columns take longer to borrow than to score.
            return Ok(criterion.penalized_scores(&self.path.points));
        }
        let glm: GlmInputs = glm.extract()?;
        let inputs = glm.inputs()?;
        let (data, weights) = glm.data(&inputs)?;
        run(py, threads, None, |job| {
            criterion.scores(&self.path.points, (&Model::new(data, weights)?, &keep), job)
        })
    }

    fn ending(&self) -> String {
        format!("{:?}", self.path.ending).to_lowercase()
    }

    fn abandoned<'py>(&self, py: Python<'py>) -> Option<(Sparse<'py>, usize)> {
        self.path.abandoned.as_ref().map(|point| (sparse(py, point), point.size()))
    }

    fn lambda_max(&self) -> f64 {
        self.path.lambda_max
    }

    fn duplicates(&self) -> Vec<(usize, usize)> {
        self.path.duplicates.clone()
    }

    fn moments(&self) -> Vec<(f64, f64)> {
        self.path.moments.clone()
    }
}

#[pyfunction]
pub fn first_minimum(scores: Vec<f64>) -> usize {
    penalized::first_minimum(&scores)
}

/// One fold's part of the cross-validated deviance at each of the options' λ.
#[pyfunction]
pub fn cross_validate(
    py: Python,
    glm: GlmInputs,
    options: PathOptions,
    folds: Indices,
    fold: u32,
    threads: usize,
) -> PyResult<Vec<f64>> {
    let (inputs, penalty, folds) = (glm.inputs()?, options.penalty()?, folds.as_slice()?);
    let ((data, weights), settings) = (glm.data(&inputs)?, options.settings(&*penalty, usize::MAX));
    run(py, threads, None, |job| {
        let (model, lambdas) = (Model::new(data, weights)?, options.lambdas.as_deref());
        penalized::cross_validate(
            &model,
            folds,
            fold..fold + 1,
            lambdas.unwrap_or(&[]),
            &settings,
            job,
        )
    })
}

/// Per set of weights: the chosen coefficients, their columns' means, and whether the path was cut
/// short there. With neither a criterion nor folds, the choice is the last λ.
#[pyfunction]
#[allow(clippy::type_complexity)]
pub fn repeat_selection<'py>(
    py: Python<'py>,
    glm: GlmInputs,
    options: PathOptions,
    tuning: (Option<CriterionArrays>, Option<Indices>),
    weights: Vec<Floats>,
    threads: usize,
) -> PyResult<Vec<Option<(Sparse<'py>, Vec<f64>, bool)>>> {
    let (inputs, penalty, sets) = (glm.inputs()?, options.penalty()?, slices(&weights)?);
    let (data, _) = glm.data(&inputs)?;
    let (tuning, cap) = match (&tuning.0, optional(&tuning.1)?) {
        (Some(criterion), _) => (Tuning::Criterion(criterion.borrow(inputs.len())?), criterion.cap),
        (None, Some(folds)) => {
            ensure(folds.len() == data.y.len(), "one fold per row")?;
            (Tuning::Folds(folds), usize::MAX)
        }
        (None, None) => (Tuning::Last, usize::MAX),
    };
    let settings = options.settings(&*penalty, cap);
    let selections: Vec<_> = run(py, threads, None, |job| {
        sets.par_iter().map(|set| penalized::select(data, set, &settings, tuning, job)).collect()
    })?;
    let convert = |s: penalized::Selection| {
        let means = s.point.coefficients.iter().map(|&(column, _)| s.means[column]).collect();
        (sparse(py, &s.point), means, s.cut_short)
    };
    Ok(selections.into_iter().map(|selection| selection.map(convert)).collect())
}
