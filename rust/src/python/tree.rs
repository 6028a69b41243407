//! Bindings for `crate::tree`.

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrays::{Aligned1, ColumnArray, Floats, Indices, stored_columns};
use super::run::run;
use crate::column::StoredColumn;
use crate::tree::{self, Data, Figures, Nodes, Points, Resampling, Rules};

type Dict<'py> = Bound<'py, PyDict>;
type Vector<'py, T> = Bound<'py, PyArray1<T>>;

/// Predictor columns, which of them are ordinal, the outcome, the weights, and how many labels
/// the outcome has.
#[derive(FromPyObject)]
struct DataArrays<'py>(Vec<ColumnArray<'py>>, Vec<bool>, Floats<'py>, Floats<'py>, usize);

impl DataArrays<'_> {
    fn with<T>(&self, task: impl FnOnce(&Data) -> PyResult<T>) -> PyResult<T> {
        let Self(arrays, ordered, y, weights, labels) = self;
        let (y, weights) = (y.as_slice()?, weights.as_slice()?);
        task(&Data {
            columns: &stored_columns(arrays, y.len())?,
            ordered,
            y,
            labels: *labels,
            weights,
        })
    }
}

/// Predictor columns and their height.
#[derive(FromPyObject)]
struct NewRows<'py>(Vec<ColumnArray<'py>>, usize);

impl NewRows<'_> {
    fn borrow(&self) -> PyResult<Vec<StoredColumn<'_>>> {
        stored_columns(&self.0, self.1)
    }
}

/// Reads the attributes of a Python `Settings`.
#[derive(FromPyObject)]
struct Settings {
    min_leaf: usize,
    min_gain: f64,
    fallback: String,
    max_depth: Option<usize>,
}

impl From<Settings> for Rules {
    fn from(settings: Settings) -> Self {
        Self {
            min_leaf: settings.min_leaf.max(1),
            min_gain: settings.min_gain,
            fallback: settings.fallback == "median",
            max_depth: settings.max_depth.unwrap_or(usize::MAX),
        }
    }
}

/// Reads the attributes of a Python `Structure`.
#[derive(FromPyObject)]
struct NodeArrays<'py> {
    columns: Aligned1<'py, i32>,
    values: Floats<'py>,
    flags: Aligned1<'py, u8>,
    level_counts: Aligned1<'py, u16>,
    levels: Aligned1<'py, u16>,
    labels: usize,
    shares: Floats<'py>,
}

impl NodeArrays<'_> {
    fn borrow(&self) -> PyResult<Nodes<'_>> {
        Ok(Nodes {
            columns: self.columns.as_slice()?.into(),
            values: self.values.as_slice()?.into(),
            flags: self.flags.as_slice()?.into(),
            level_counts: self.level_counts.as_slice()?.into(),
            levels: self.levels.as_slice()?.into(),
            labels: self.labels,
            shares: self.shares.as_slice()?.into(),
        })
    }
}

/// The fields of a Python `Structure`.
fn structure<'py>(py: Python<'py>, nodes: Nodes) -> PyResult<Dict<'py>> {
    let fields = PyDict::new(py);
    fields.set_item("columns", nodes.columns.into_owned().into_pyarray(py))?;
    fields.set_item("values", nodes.values.into_owned().into_pyarray(py))?;
    fields.set_item("flags", nodes.flags.into_owned().into_pyarray(py))?;
    fields.set_item("level_counts", nodes.level_counts.into_owned().into_pyarray(py))?;
    fields.set_item("levels", nodes.levels.into_owned().into_pyarray(py))?;
    fields.set_item("labels", nodes.labels)?;
    fields.set_item("shares", nodes.shares.into_owned().into_pyarray(py))?;
    Ok(fields)
}

/// The fields of a Python `NodeFigures`.
fn figures(py: Python<'_>, figures: Figures) -> PyResult<Dict<'_>> {
    let fields = PyDict::new(py);
    fields.set_item("rows", figures.rows.into_pyarray(py))?;
    fields.set_item("weights", figures.weights.into_pyarray(py))?;
    fields.set_item("estimates", figures.estimates.into_pyarray(py))?;
    fields.set_item("gains", figures.gains.into_pyarray(py))?;
    fields.set_item("cuts", figures.cuts.into_pyarray(py))?;
    fields.set_item("sum_of_squares", figures.sse)?;
    Ok(fields)
}

#[pyfunction]
fn grow_tree<'py>(
    py: Python<'py>,
    data: DataArrays,
    settings: Settings,
    threads: usize,
    watch: Option<Py<PyAny>>,
) -> PyResult<(Dict<'py>, Dict<'py>)> {
    let rules = settings.into();
    let tree =
        data.with(|data| run(py, threads, watch, |job| tree::grow_tree(data, rules, job)))?;
    Ok((structure(py, tree.nodes)?, figures(py, tree.figures)?))
}

/// `plan` is each row's cluster, each cluster's stratum, the trees, `mtry` and the seed.
#[pyfunction]
fn grow_forest<'py>(
    py: Python<'py>,
    data: DataArrays,
    settings: Settings,
    plan: (Indices, Indices, usize, usize, u64),
    threads: usize,
    watch: Option<Py<PyAny>>,
) -> PyResult<(Dict<'py>, Vec<f64>, Vector<'py, f64>, usize)> {
    let (clusters, strata, trees, mtry, seed) = plan;
    let (clusters, strata) = (clusters.as_slice()?, strata.as_slice()?);
    let (rules, plan) = (settings.into(), Resampling { clusters, strata, trees, mtry, seed });
    let forest =
        data.with(|data| run(py, threads, watch, |job| tree::grow_forest(data, rules, plan, job)))?;
    let out_of_bag = forest.out_of_bag.into_pyarray(py);
    Ok((structure(py, forest.nodes)?, forest.gains, out_of_bag, forest.smallest_leaf))
}

#[pyfunction]
fn count_trees(nodes: NodeArrays, levels: Vec<usize>) -> PyResult<usize> {
    Ok(nodes.borrow()?.validate(&levels)?)
}

#[pyfunction]
fn predict_trees<'py>(
    py: Python<'py>,
    nodes: NodeArrays,
    rows: NewRows,
    threads: usize,
) -> PyResult<Vector<'py, f64>> {
    let (nodes, columns) = (nodes.borrow()?, rows.borrow()?);
    Ok(run(py, threads, None, |job| tree::predict(&nodes, &columns, job))?.into_pyarray(py))
}

#[pyfunction]
fn leaf_numbers<'py>(
    py: Python<'py>,
    nodes: NodeArrays,
    rows: NewRows,
    threads: usize,
) -> PyResult<Vector<'py, u32>> {
    let (nodes, columns) = (nodes.borrow()?, rows.borrow()?);
    Ok(run(py, threads, None, |job| tree::leaf_numbers(&nodes, &columns, job))?.into_pyarray(py))
}

/// `points` holds the positions of the columns that are set, and their values.
#[pyfunction]
fn dependence_totals(
    py: Python,
    nodes: NodeArrays,
    rows: (Vec<ColumnArray>, Floats),
    points: (Vec<usize>, NewRows),
    threads: usize,
) -> PyResult<Vec<f64>> {
    let (nodes, weights) = (nodes.borrow()?, rows.1.as_slice()?);
    let columns = stored_columns(&rows.0, weights.len())?;
    let points = Points { positions: &points.0, columns: &points.1.borrow()? };
    run(py, threads, None, |job| tree::dependence_totals(&nodes, &columns, weights, points, job))
}

#[pyfunction]
fn held_out_gains(
    py: Python,
    nodes: NodeArrays,
    means: Floats,
    data: DataArrays,
    threads: usize,
) -> PyResult<Vec<f64>> {
    let (nodes, means) = (nodes.borrow()?, means.as_slice()?);
    data.with(|data| run(py, threads, None, |job| tree::held_out_gains(&nodes, means, data, job)))
}

#[pyclass(frozen, module = "survey_rs._core")]
struct LeafRows(tree::LeafRows);

#[pymethods]
impl LeafRows {
    #[new]
    fn new(py: Python, nodes: NodeArrays, data: DataArrays, threads: usize) -> PyResult<Self> {
        let nodes = nodes.borrow()?;
        data.with(|data| run(py, threads, None, |job| tree::LeafRows::new(&nodes, data, job)))
            .map(Self)
    }

    /// `points` holds the values to read F at, and whether to read its inverse instead.
    fn distributions<'py>(
        &self,
        py: Python<'py>,
        nodes: NodeArrays,
        rows: NewRows,
        points: (Vec<f64>, bool),
        threads: usize,
        watch: Option<Py<PyAny>>,
    ) -> PyResult<Vector<'py, f64>> {
        let (nodes, columns) = (nodes.borrow()?, rows.borrow()?);
        let (points, inverse) = points;
        let read = if inverse { tree::LeafRows::quantiles } else { tree::LeafRows::shares_up_to };
        let values = run(py, threads, watch, |job| read(&self.0, &nodes, &columns, &points, job))?;
        Ok(values.into_pyarray(py))
    }

    /// `plan` is that of `grow_forest`, with `min_leaf`. `points` holds the rows and the shares.
    fn out_of_bag_quantiles<'py>(
        &self,
        py: Python<'py>,
        plan: (Indices, Indices, usize, usize, u64, usize),
        points: (Indices, Vec<f64>),
        threads: usize,
        watch: Option<Py<PyAny>>,
    ) -> PyResult<Vector<'py, f64>> {
        let (clusters, strata, trees, mtry, seed, min_leaf) = plan;
        let (clusters, strata) = (clusters.as_slice()?, strata.as_slice()?);
        let plan = (Resampling { clusters, strata, trees, mtry, seed }, min_leaf);
        let (rows, shares) = (points.0.as_slice()?, &points.1);
        let values =
            run(py, threads, watch, |job| self.0.out_of_bag_quantiles(plan, rows, shares, job))?;
        Ok(values.into_pyarray(py))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("NULLS_LEFT", tree::NULLS_LEFT)?;
    module.add("LEFT_HEAVIER", tree::LEFT_HEAVIER)?;
    module.add("SAW_NULLS", tree::SAW_NULLS)?;
    module.add("MAX_LABELS", tree::MAX_LABELS)?;
    module.add("FALLBACK", tree::FALLBACK)?;
    module.add_function(wrap_pyfunction!(grow_tree, module)?)?;
    module.add_function(wrap_pyfunction!(grow_forest, module)?)?;
    module.add_function(wrap_pyfunction!(count_trees, module)?)?;
    module.add_function(wrap_pyfunction!(predict_trees, module)?)?;
    module.add_function(wrap_pyfunction!(leaf_numbers, module)?)?;
    module.add_function(wrap_pyfunction!(held_out_gains, module)?)?;
    module.add_function(wrap_pyfunction!(dependence_totals, module)?)?;
    module.add_class::<LeafRows>()
}
