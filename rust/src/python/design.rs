//! Design variances, replicate totals and bootstrap factors.

use std::ops::Range;

use faer::Mat;
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use rayon::prelude::*;

use super::arrays::{Aligned1, Floats, Indices, Matrix, NumberArray, matrix, optional, slices};
use super::run::run;
use crate::design::{
    self, Bootstrap, GroupedScores, Linearization, Sample, SingleCluster, SparseRows, Stage,
};
use crate::error::ensure;
use crate::groups::{Groups, NO_GROUP, group_sizes};
use crate::linalg::gram::gram;
use crate::{Error, Job, Result};

/// Up to this many groups, a covariance takes a pass over the rows for each.
const FEW_GROUPS: usize = 6;

/// Reads the attributes of a Python `Stage`.
#[derive(FromPyObject)]
struct StageArrays<'py> {
    units: Option<Indices<'py>>,
    strata: Indices<'py>,
    sampled: Indices<'py>,
    corrections: Floats<'py>,
    unit_factors: Option<Floats<'py>>,
}

/// Reads the attributes of a Python `Structure`.
#[derive(FromPyObject)]
struct StructureArrays<'py> {
    stages: Vec<StageArrays<'py>>,
    single_cluster: String,
}

/// Reads the attributes of a Python `Scheme`.
#[derive(FromPyObject)]
pub struct SchemeArrays<'py> {
    structure: StructureArrays<'py>,
    row_numbers: Indices<'py>,
}

impl SchemeArrays<'_> {
    /// The whole sample, and the rows of it that make the scheme's domain.
    pub fn borrow(&self) -> PyResult<(Sample<'_>, &[u32])> {
        Ok((self.structure.borrow()?, self.row_numbers.as_slice()?))
    }
}

impl StructureArrays<'_> {
    fn borrow(&self) -> PyResult<Sample<'_>> {
        let single_cluster = match self.single_cluster.as_str() {
            "raise" => SingleCluster::Raise,
            "certainty" => SingleCluster::Certainty,
            "adjust" => SingleCluster::Adjust,
            "average" => SingleCluster::Average,
            other => Err(Error::Invalid(format!("unknown single_cluster rule {other:?}")))?,
        };
        let stages = self.stages.iter().map(|stage| {
            Ok(Stage {
                units: optional(&stage.units)?,
                strata: stage.strata.as_slice()?,
                sampled: stage.sampled.as_slice()?,
                corrections: stage.corrections.as_slice()?,
                unit_factors: optional(&stage.unit_factors)?,
            })
        });
        Ok(Sample { stages: stages.collect::<PyResult<_>>()?, single_cluster })
    }
}

/// Calls `task(positions in the domain, rows of the sample)` for each group, in parallel.
pub fn per_group<T: Send>(
    rows: &[u32],
    (codes, count): (&[u32], usize),
    job: &Job,
    task: impl Fn(&[u32], &[u32]) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    ensure(codes.len() == rows.len(), "one group per row")?;
    let groups = Groups::new(codes, count)?;
    let one = |group| {
        job.check()?;
        let members = groups.members(group);
        if members.len() == rows.len() {
            return task(members, rows);
        }
        task(members, &members.iter().map(|&member| rows[member as usize]).collect::<Vec<_>>())
    };
    (0..count).into_par_iter().map(one).collect()
}

/// `None` for a group made of lone clusters, which has nothing to average. The others stand.
pub fn group_estimator(sample: &Sample, rows: &[u32]) -> Result<Option<Linearization>> {
    match Linearization::new(sample, rows) {
        Err(Error::SingleCluster { .. }) if sample.single_cluster == SingleCluster::Average => {
            Ok(None)
        }
        estimator => estimator.map(Some),
    }
}

#[pyfunction]
fn domain_sizes(
    py: Python,
    scheme: SchemeArrays,
    groups: Indices,
    count: usize,
    threads: usize,
) -> PyResult<Vec<(usize, usize, usize)>> {
    let ((sample, rows), codes) = (scheme.borrow()?, groups.as_slice()?);
    if sample.is_simple() {
        ensure(codes.len() == rows.len(), "one group per row")?;
        return Ok(group_sizes(codes, count)?.into_iter().map(|n| (n, n, n.min(1))).collect());
    }
    run(py, threads, None, |job| {
        per_group(rows, (codes, count), job, |_, rows| {
            let (clusters, strata) = sample.clusters_and_strata(rows);
            Ok((rows.len(), clusters, strata))
        })
    })
}

/// Per stage, each stratum's c_h under the rule for a single cluster, and that rule's factor.
#[pyfunction]
fn stage_corrections<'py>(
    py: Python<'py>,
    structure: StructureArrays,
) -> PyResult<Vec<(Bound<'py, PyArray1<f64>>, f64)>> {
    let Sample { stages, single_cluster: rule } = structure.borrow()?;
    let of_stage = |(depth, stage): (usize, &Stage)| {
        let strata = 0..stage.sampled.len();
        let inflation =
            rule.inflation(stage, depth, strata.clone().filter(|&h| stage.sampled[h] > 0))?;
        Ok((PyArray1::from_iter(py, strata.map(|h| rule.correction(stage, depth, h))), inflation))
    };
    stages.iter().enumerate().map(of_stage).collect()
}

#[pyfunction]
fn single_cluster_terms(
    py: Python,
    scheme: SchemeArrays,
    groups: Indices,
    count: usize,
    threads: usize,
) -> PyResult<Vec<(f64, f64)>> {
    let ((sample, rows), codes) = (scheme.borrow()?, groups.as_slice()?);
    run(py, threads, None, |job| {
        per_group(rows, (codes, count), job, |_, rows| Ok(sample.single_cluster_terms(rows)))
    })
}

#[pyfunction]
fn linearized_variances<'py>(
    py: Python<'py>,
    scheme: SchemeArrays,
    scores: Vec<Floats>,
    groups: Indices,
    count: usize,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let ((sample, rows), scores, codes) = (scheme.borrow()?, slices(&scores)?, groups.as_slice()?);
    ensure(scores.iter().all(|column| column.len() == rows.len()), "one score per row")?;
    let variances: Vec<Vec<f64>> = run(py, threads, None, |job| {
        per_group(rows, (codes, count), job, |members, rows| {
            let Some(estimator) = group_estimator(&sample, rows)? else {
                return Ok(vec![f64::NAN; scores.len()]);
            };
            let fill = |column: usize, range: Range<usize>, out: &mut [f64]| {
                for (out, &member) in out.iter_mut().zip(&members[range]) {
                    *out = scores[column][member as usize];
                }
            };
            Ok((0..scores.len()).into_par_iter().map(|c| estimator.variance(c, fill)).collect())
        })
    })?;
    Ok(matrix(py, Mat::from_fn(count, scores.len(), |g, c| variances[g][c]).as_ref()))
}

/// The covariance of each group's total of each column of scores, group after group.
#[pyfunction]
fn linearized_covariance<'py>(
    py: Python<'py>,
    scheme: SchemeArrays,
    scores: Vec<Floats>,
    groups: Indices,
    count: usize,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let ((sample, rows), scores, codes) = (scheme.borrow()?, slices(&scores)?, groups.as_slice()?);
    ensure(scores.iter().all(|column| column.len() == rows.len()), "one score per row")?;
    let covariance = run(py, threads, None, |job| {
        ensure(codes.len() == rows.len(), "one group per row")?;
        let members: Vec<_> = (0..rows.len()).filter(|&at| codes[at] != NO_GROUP).collect();
        let rows: Vec<_> = members.iter().map(|&at| rows[at]).collect();
        let estimator = Linearization::new(&sample, &rows)?;
        if count > FEW_GROUPS {
            let kept = |column: &&[f64]| members.iter().map(|&at| column[at]).collect();
            let columns: Vec<Vec<f64>> = scores.iter().map(kept).collect();
            let columns: Vec<_> = columns.iter().map(Vec::as_slice).collect();
            let groups: Vec<_> = members.iter().map(|&at| codes[at]).collect();
            let scores = GroupedScores { columns: &columns, groups: &groups, count };
            return scores.covariance(&estimator, job);
        }
        let fill = |total: usize, range: Range<usize>, out: &mut [f64]| {
            let (group, column) = (total / scores.len(), scores[total % scores.len()]);
            for (out, &at) in out.iter_mut().zip(&members[range]) {
                *out = if codes[at] as usize == group { column[at] } else { 0.0 };
            }
        };
        estimator.covariance(count * scores.len(), fill, job)
    })?;
    Ok(matrix(py, covariance.as_ref()))
}

#[pyfunction]
fn cross_products<'py>(
    py: Python<'py>,
    columns: Vec<Floats>,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let columns = slices(&columns)?;
    let height = columns.first().map_or(0, |column| column.len());
    ensure(columns.iter().all(|column| column.len() == height), "columns differ in length")?;
    let fill = |column: usize, rows, out: &mut [f64]| out.copy_from_slice(&columns[column][rows]);
    let products = run(py, threads, None, |job| gram(height, columns.len(), fill, job))?;
    Ok(matrix(py, products.as_ref()))
}

#[pyfunction]
fn grouped_totals<'py>(
    py: Python<'py>,
    weights: Vec<NumberArray>,
    values: Vec<Floats>,
    groups: Option<Indices>,
    count: usize,
    threads: usize,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let weights = weights.iter().map(NumberArray::borrow).collect::<PyResult<Vec<_>>>()?;
    let values = slices(&values)?;
    let groups = optional(&groups)?.map(|codes| (codes, count));
    let totals =
        run(py, threads, None, |job| design::grouped_totals(&weights, &values, groups, job));
    Ok(totals?.into_pyarray(py))
}

/// `x` has the fields of a [`SparseRows`], in order.
#[pyfunction]
fn sparse_totals<'py>(
    py: Python<'py>,
    scores: Floats,
    groups: Indices,
    count: usize,
    x: (Aligned1<i64>, Indices, Floats, usize),
    cells: Indices,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (scores, codes, cells) = (scores.as_slice()?, groups.as_slice()?, cells.as_slice()?);
    let (starts, columns, values) = (x.0.as_slice()?, x.1.as_slice()?, x.2.as_slice()?);
    let x = &SparseRows { starts, columns, values, width: x.3 };
    let totals =
        run(py, 1, None, |job| design::sparse_totals(scores, (codes, count), (x, cells), job));
    Ok(totals?.into_pyarray(py))
}

#[pyfunction]
fn bootstrap_factors<'py>(
    py: Python<'py>,
    strata: Indices,
    shrinkage: Floats,
    seed: u64,
    replicates: Vec<usize>,
    threads: usize,
) -> PyResult<Vec<Bound<'py, PyArray1<f64>>>> {
    let (strata, shrinkage) = (strata.as_slice()?, shrinkage.as_slice()?);
    let factors: Vec<Vec<f64>> = run(py, threads, None, |job| {
        let bootstrap = Bootstrap::new(strata, shrinkage, seed)?;
        replicates.par_iter().map(|&r| job.check().map(|()| bootstrap.factors(r))).collect()
    })?;
    Ok(factors.into_iter().map(|factors| factors.into_pyarray(py)).collect())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(domain_sizes, module)?)?;
    module.add_function(wrap_pyfunction!(stage_corrections, module)?)?;
    module.add_function(wrap_pyfunction!(single_cluster_terms, module)?)?;
    module.add_function(wrap_pyfunction!(linearized_variances, module)?)?;
    module.add_function(wrap_pyfunction!(linearized_covariance, module)?)?;
    module.add_function(wrap_pyfunction!(cross_products, module)?)?;
    module.add_function(wrap_pyfunction!(grouped_totals, module)?)?;
    module.add_function(wrap_pyfunction!(sparse_totals, module)?)?;
    module.add_function(wrap_pyfunction!(bootstrap_factors, module)?)
}
