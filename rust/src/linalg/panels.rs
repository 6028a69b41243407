//! Products of large matrices, a panel of columns at a time.

use faer::{Mat, MatRef};
use rayon::prelude::*;

use crate::{Job, Result};

/// A linear `map` of each of the `columns`, on all threads, and ready to stop between panels.
pub fn by_panels(
    columns: MatRef<f64>,
    job: &Job,
    map: impl Fn(MatRef<f64>) -> Result<Mat<f64>> + Sync,
) -> Result<Mat<f64>> {
    const PANEL: usize = 96;
    let count = columns.ncols();
    if count <= PANEL {
        return map(columns);
    }
    let panels = (0..count).into_par_iter().step_by(PANEL).map(|start| {
        job.check()?;
        map(columns.subcols(start, PANEL.min(count - start)))
    });
    let panels: Vec<_> = panels.collect::<Result<_>>()?;
    Ok(Mat::from_fn(panels[0].nrows(), count, |i, j| panels[j / PANEL][(i, j % PANEL)]))
}

/// X·M·X' for a symmetric M, exactly symmetric itself.
pub fn congruence(outer: &Mat<f64>, inner: &Mat<f64>, job: &Job) -> Result<Mat<f64>> {
    let whole = by_panels(outer.transpose(), job, |panel| Ok(outer * (inner * panel)))?;
    Ok(Mat::from_fn(outer.nrows(), outer.nrows(), |i, j| whole[(i.max(j), i.min(j))]))
}
