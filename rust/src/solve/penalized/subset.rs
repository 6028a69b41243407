//! A copy of some rows, for the many passes that follow to skip the rest.

use crate::matrix::Input;
use crate::objective::{Data, Model};
use crate::{Column, Result};

enum Copied {
    Numbers(Vec<f64>),
    Codes(Vec<u16>, usize),
}

/// Calls `work` with the model of the rows that have weight, and their positions.
pub fn on_weighted_rows<T>(
    data: Data,
    weights: &[f64],
    work: impl FnOnce(&Model, &[usize]) -> Result<T>,
) -> Result<T> {
    let rows: Vec<_> = (0..weights.len()).filter(|&row| weights[row] > 0.0).collect();
    let copy = |input: &Input| match input.column {
        Column::Numeric(values) => Copied::Numbers(gather(values, &rows)),
        Column::Categorical { codes, levels } => Copied::Codes(gather(codes, &rows), levels),
    };
    let copies: Vec<_> = data.inputs.iter().map(copy).collect();
    let inputs = data.inputs.iter().zip(&copies).map(|(input, copy)| {
        let column = match copy {
            Copied::Numbers(values) => Column::Numeric(values),
            Copied::Codes(codes, levels) => Column::Categorical { codes, levels: *levels },
        };
        Input { column, indicated: input.indicated }
    });
    let inputs: Vec<_> = inputs.collect();
    let of_equations = |all: &[f64]| {
        all.chunks(weights.len()).flat_map(|own| gather(own, &rows)).collect::<Vec<_>>()
    };
    let (y, offset) = (gather(data.y, &rows), data.offset.map(of_equations));
    let data = Data { inputs: &inputs, y: &y, offset: offset.as_deref(), family: data.family };
    work(&Model::new(data, &gather(weights, &rows))?, &rows)
}

pub fn gather<T: Copy>(values: &[T], rows: &[usize]) -> Vec<T> {
    rows.iter().map(|&row| values[row]).collect()
}
