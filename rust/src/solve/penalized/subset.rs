//! A copy of some rows, for the many passes that follow to skip the rest.

use crate::Result;
use crate::matrix::with_rows;
use crate::objective::{Data, Model};

/// Calls `work` with the model of the rows that have weight, and their positions.
pub fn on_weighted_rows<T>(
    data: Data,
    weights: &[f64],
    work: impl FnOnce(&Model, &[usize]) -> Result<T>,
) -> Result<T> {
    let rows: Vec<_> = (0..weights.len()).filter(|&row| weights[row] > 0.0).collect();
    let of_equations = |all: &[f64]| {
        all.chunks(weights.len()).flat_map(|own| gather(own, &rows)).collect::<Vec<_>>()
    };
    let (y, offset) = (gather(data.y, &rows), data.offset.map(of_equations));
    with_rows(data.inputs, &rows, |inputs| {
        let data = Data { inputs, y: &y, offset: offset.as_deref(), family: data.family };
        work(&Model::new(data, &gather(weights, &rows))?, &rows)
    })
}

pub fn gather<T: Clone>(values: &[T], rows: &[usize]) -> Vec<T> {
    rows.iter().map(|&row| values[row].clone()).collect()
}
