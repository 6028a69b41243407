//! The loss of an exponential family, which has one linear predictor.

use std::borrow::Cow;
use std::ops::Range;

use super::family::{Block, Family};
use super::loss::Evaluation;
use super::pass::{Equations, Pass, Rows};
use super::predictors::Loss;
use crate::Result;
use crate::linalg::Shape;

pub struct Glm<'a>(pub &'a dyn Family);

impl Loss for Glm<'_> {
    fn shape(&self) -> Shape {
        Shape::SINGLE
    }

    fn equations(&self, predictors: Vec<Vec<f64>>) -> Equations {
        Equations::without_thresholds(predictors)
    }

    fn evaluate(&self, pass: &Pass, at: &mut Evaluation) -> Result<Vec<Vec<f64>>> {
        pass.by_blocks((Shape::SINGLE, 1), at, |Rows { range, eta, residual, curvature }| {
            let (y, weights) = (&pass.y[range.clone()], &pass.weights[range]);
            let block = Block { y, weights, residual: residual[0], curvature: curvature[0] };
            self.0.evaluate(&mut eta[0].0[..y.len()], block)
        })
    }

    fn curvature<'a>(
        &self,
        kept: &'a [f64],
        _: (&[f64], &[f64]),
        _: (usize, usize),
        rows: Range<usize>,
    ) -> Cow<'a, [f64]> {
        kept[rows].into()
    }
}
