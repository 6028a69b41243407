//! The solvers against closed forms, and against optimality conditions on dense columns.

use faer::Mat;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::newton::{Fit, Status, fit_glm, newton};
use super::penalized::{Ending, Grid, Path, Settings, cross_validate, path, penalty};
use crate::column::{Numbers, StoredColumn};
use crate::matrix::{Block, Coordinates, Input, ModelMatrix, Source};
use crate::objective::{Data, Distribution, Evaluation, Model, Objective, Ridge, Totals, family};
use crate::{Job, Result};

const FAMILIES: [&str; 3] = ["gaussian", "binomial", "poisson"];

fn mean(family: &str, eta: f64) -> f64 {
    match family {
        "binomial" => 1.0 / (1.0 + (-eta).exp()),
        "poisson" => eta.exp(),
        _ => eta,
    }
}

fn assert_close(found: &[f64], wanted: &[f64], tolerance: f64) {
    assert_eq!(found.len(), wanted.len());
    let close = found.iter().zip(wanted).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(close, "{found:?} is not {wanted:?}");
}

fn numbers(columns: &[Vec<f64>]) -> Vec<Input<'_>> {
    columns
        .iter()
        .map(|x| Input::Plain { column: StoredColumn::Numeric(Numbers::F64(x)), indicated: false })
        .collect()
}

fn exponential(name: &str) -> Distribution<'static> {
    Distribution::Exponential(family(name).unwrap())
}

fn model<'a>(name: &str, inputs: &'a [Input], y: &'a [f64], weights: &[f64]) -> Model<'a> {
    Model::new(Data { inputs, y, offset: None, family: exponential(name) }, weights).unwrap()
}

/// The fit, with `theta` as coefficients.
fn glm(model: &Model, intercept: f64) -> Fit {
    let job = Job::default();
    let basis = model.basis(&job).unwrap();
    let span = basis.span(&basis.varying());
    let fit = fit_glm(model, &span, intercept, &job).unwrap();
    Fit { theta: span.to_coefficients(&fit.theta), ..fit }
}

/// Correlated columns, of which two matter, and weights that sum to one.
struct Sample {
    family: &'static str,
    x: Vec<Vec<f64>>,
    y: Vec<f64>,
    weights: Vec<f64>,
}

impl Sample {
    fn draw(family: &'static str, height: usize, width: usize) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(7);
        let mut uniform = || (0..height).map(|_| random.random::<f64>()).collect::<Vec<_>>();
        let (common, noise, sizes) = (uniform(), uniform(), uniform());
        let x: Vec<Vec<f64>> = (0..width)
            .map(|_| uniform().iter().zip(&common).map(|(own, c)| 2.0 * own + c).collect())
            .collect();
        let outcome = |row: usize| {
            let mean = mean(family, x[0][row] - 0.8 * x[1][row]);
            match family {
                "binomial" => f64::from(noise[row] < mean),
                "poisson" => (2.0 * mean * noise[row]).round(),
                _ => mean + noise[row],
            }
        };
        let total: f64 = sizes.iter().sum();
        let weights = sizes.iter().map(|size| size / total).collect();
        Self { family, y: (0..height).map(outcome).collect(), x, weights }
    }

    fn average(&self, value: impl Fn(usize) -> f64) -> f64 {
        self.weights.iter().enumerate().map(|(row, w)| w * value(row)).sum()
    }

    /// Σ w·(y − μ)·x, for the intercept and each column.
    fn scores(&self, beta: &[f64]) -> Vec<f64> {
        let eta = |row: usize| {
            beta[0] + self.x.iter().zip(&beta[1..]).map(|(x, b)| x[row] * b).sum::<f64>()
        };
        let errors: Vec<_> =
            (0..self.y.len()).map(|row| self.y[row] - mean(self.family, eta(row))).collect();
        let slopes = self.x.iter().map(|x| self.average(|row| errors[row] * x[row]));
        [self.average(|row| errors[row])].into_iter().chain(slopes).collect()
    }

    fn sd(&self, column: usize) -> f64 {
        let centre = self.average(|row| self.x[column][row]);
        self.average(|row| (self.x[column][row] - centre).powi(2)).sqrt()
    }
}

#[test]
fn a_factor_alone_gives_the_link_of_each_level_mean() {
    let column = StoredColumn::Categorical { codes: &[0, 0, 1, 1, 2, 2], levels: 3 };
    let inputs = [Input::Plain { column, indicated: false }];
    for name in FAMILIES {
        let model = model(name, &inputs, &[0., 1., 0., 1., 0., 1.], &[3., 1., 1., 1., 1., 9.]);
        let [a, b, c] = [0.25, 0.5, 0.9].map(|mean| family(name).unwrap().link(mean));
        let fit = glm(&model, model.null_intercept());
        assert_eq!(fit.status, Status::Converged);
        assert_close(&fit.theta, &[a, b - a, c - a], 1e-8);
    }
}

#[test]
fn the_score_is_zero_around_an_aliased_column() {
    for name in FAMILIES {
        let mut sample = Sample::draw(name, 700, 5);
        sample.x.push(sample.x[0].iter().zip(&sample.x[2]).map(|(a, b)| a - 2.0 * b).collect());
        let inputs = numbers(&sample.x);
        let fit = glm(&model(name, &inputs, &sample.y, &sample.weights), 0.0);
        assert_eq!((&fit.status, fit.aliased.len()), (&Status::Converged, 1));
        assert_close(&sample.scores(&fit.theta), &[0.0; 7], 1e-9);
    }
}

#[test]
fn separation_comes_with_its_direction() {
    let x = [vec![1.0, 2.0, 3.0, 4.0]];
    let inputs = numbers(&x);
    for (name, y) in [("binomial", [0., 0., 1., 1.]), ("poisson", [0., 0., 0., 5.])] {
        let status = glm(&model(name, &inputs, &y, &[1.0; 4]), 0.0).status;
        assert!(matches!(status, Status::Separated(direction) if direction[1] > 0.0));
    }
}

#[test]
fn a_rare_level_without_variation_is_always_separated() {
    let sample = Sample::draw("binomial", 300, 2);
    for row in 0..60 {
        let mut codes: Vec<u16> = (0..300).map(|i| if i < 285 { i % 3 } else { 4 }).collect();
        codes[row] = 3;
        let mut inputs = numbers(&sample.x);
        let column = StoredColumn::Categorical { codes: &codes, levels: 5 };
        inputs.push(Input::Plain { column, indicated: false });
        let status = glm(&model("binomial", &inputs, &sample.y, &sample.weights), 0.0).status;
        assert!(matches!(status, Status::Separated(_)), "row {row}: {status:?}");
    }
}

/// ½θ², with a Hessian that makes each step a hundredth of Newton's.
struct Slow;

impl Objective for Slow {
    const TOLERANCE: f64 = 1e-5;

    fn evaluate(&self, theta: &[f64], at: &mut Evaluation, _: &Job) -> Result<()> {
        (at.loss, at.score) = (0.5 * theta[0] * theta[0], vec![-theta[0]]);
        Ok(())
    }

    fn hessian(&self, _: &Evaluation, _: &Job) -> Result<Mat<f64>> {
        Ok(Mat::full(1, 1, 100.0))
    }

    fn scales(&self, _: &Mat<f64>) -> Vec<f64> {
        vec![1.0]
    }

    fn movement(&self, step: &[f64], _: &Job) -> Result<f64> {
        Ok(step[0].abs())
    }

    fn is_quadratic(&self) -> bool {
        false
    }
}

#[test]
fn running_out_of_steps_or_overflowing_is_not_separation() {
    for start in [50.0, 1e200] {
        assert_eq!(
            newton(&Slow, vec![start], &Job::default()).unwrap().status,
            Status::NotConverged
        );
    }
}

fn meet(
    name: &str,
    matrix: &ModelMatrix,
    weights: &[f64],
    totals: &[f64],
    ridge: Option<Ridge>,
) -> Fit {
    let y = vec![0.0; weights.len()];
    let data = Data { inputs: &[], y: &y, offset: None, family: exponential(name) };
    let model = Model::unscaled(data, weights.to_vec());
    newton(&Totals { model, matrix, totals, ridge }, vec![0.0; totals.len()], &Job::default())
        .unwrap()
}

fn two_margins() -> ModelMatrix<'static> {
    let margin = |codes, first| Block::Indicators { codes, levels: 2, first, shares: None };
    ModelMatrix::new(4, vec![margin(&[0, 0, 1, 1], 0), margin(&[0, 1, 0, 1], 1)])
}

#[test]
fn raking_an_even_table_gives_the_product_of_its_margins() {
    let matrix = two_margins();
    for size in [1e-3, 1.0, 1e7] {
        let fit =
            meet("poisson", &matrix, &[1.0; 4], &[30.0 * size, 70.0 * size, 20.0 * size], None);
        let eta = matrix.times(&fit.theta, &Job::default()).unwrap();
        let cells: Vec<_> = eta.iter().map(|eta| eta.exp() / size).collect();
        assert_eq!(fit.status, Status::Converged);
        assert_close(&cells, &[24.0, 6.0, 56.0, 14.0], 1e-10);
    }
}

#[test]
fn totals_out_of_reach_do_not_converge() {
    let fit = meet("poisson", &two_margins(), &[1.0; 4], &[3.0, 7.0, 11.0], None);
    assert_ne!(fit.status, Status::Converged);
}

#[test]
fn a_ridge_draws_a_linear_solution_towards_its_centre() {
    let matrix = ModelMatrix::new(2, vec![Block::plain(Source::floats(&[1.0, 2.0]))]);
    let ridge = Ridge { precision: Mat::full(1, 1, 3.0), centre: &[2.0] };
    let fit = meet("gaussian", &matrix, &[1.0, 1.0], &[10.0], Some(ridge));
    assert_close(&fit.theta, &[(10.0 + 3.0 * 2.0) / (5.0 + 3.0)], 1e-14);
}

fn trace(model: &Model, name: &str, shape: f64, grid: Grid) -> Path {
    let penalty = penalty(name, shape).unwrap();
    let settings =
        Settings { penalty: &*penalty, keep: &[], grid, tolerance: 1e-7, cap: usize::MAX };
    path(model, &settings, &Job::default()).unwrap()
}

fn coefficients(path: &Path, point: usize) -> Vec<f64> {
    let mut beta = vec![0.0; path.moments.len()];
    path.points[point].coefficients.iter().for_each(|&(column, value)| beta[column] = value);
    beta
}

#[test]
fn orthonormal_columns_are_thresholded() {
    let x = [vec![1., 1., -1., -1.], vec![1., -1., 1., -1.], vec![1., -1., -1., 1.]];
    let y: Vec<_> = (0..4).map(|i| 4.0 * x[0][i] - 2.5 * x[1][i] + 0.5 * x[2][i]).collect();
    let inputs = numbers(&x);
    let model = model("gaussian", &inputs, &y, &[1.0; 4]);
    // Fan and Li's and Zhang's rules at λ = 1.
    for (name, shape, wanted) in [
        ("lasso", 0.0, [0.0, 3.0, -1.5, 0.0]),
        ("scad", 3.7, [0.0, 4.0, -(2.7 * 2.5 - 3.7) / 1.7, 0.0]),
        ("mcp", 3.0, [0.0, 4.0, -1.5 / (1.0 - 1.0 / 3.0), 0.0]),
    ] {
        let path = trace(&model, name, shape, Grid::Given(&[1.0]));
        assert_close(&coefficients(&path, 0), &wanted, 1e-6);
        assert_close(&[path.lambda_max], &[4.0], 1e-12);
    }
}

#[test]
fn every_point_of_a_path_is_stationary() {
    let slope = |name: &str, t: f64, lambda: f64| match name {
        "scad" if t > lambda => (3.7 * lambda - t).max(0.0) / 2.7,
        _ => lambda,
    };
    for (name, (height, width)) in
        FAMILIES.into_iter().flat_map(|f| [(f, (400, 8)), (f, (80, 120))])
    {
        let sample = Sample::draw(name, height, width);
        let inputs = numbers(&sample.x);
        for penalty in ["lasso", "scad"] {
            let path = trace(
                &model(name, &inputs, &sample.y, &sample.weights),
                penalty,
                3.7,
                Grid::Spaced(30),
            );
            assert!(path.ending != Ending::NotConverged && path.points.len() > 3);
            assert!(path.points[0].active.is_empty() && !path.points[1].active.is_empty());
            for (position, point) in path.points.iter().enumerate() {
                let beta = coefficients(&path, position);
                let scores = sample.scores(&beta);
                assert!(scores[0].abs() < 1e-6);
                for column in 0..width {
                    let sd = sample.sd(column);
                    let (score, size) = (scores[column + 1] / sd, beta[column + 1] * sd);
                    let bound = slope(penalty, size.abs(), point.lambda);
                    let gap = if size == 0.0 {
                        score.abs() - bound
                    } else {
                        (score - bound.copysign(size)).abs()
                    };
                    assert!(gap < 1e-5, "{name} {penalty}: {gap} at point {position}");
                }
            }
        }
    }
}

#[test]
fn cross_validating_the_empty_model_measures_from_the_other_folds_mean() {
    let x = [vec![1.0, 3.0, 2.0, 4.0]];
    let inputs = numbers(&x);
    let model = model("gaussian", &inputs, &[0.0, 2.0, 3.0, 7.0], &[1.0; 4]);
    let lasso = penalty("lasso", 0.0).unwrap();
    let settings = Settings {
        penalty: &*lasso,
        keep: &[],
        grid: Grid::Spaced(2),
        tolerance: 1e-7,
        cap: usize::MAX,
    };
    let found = cross_validate(&model, &[0, 0, 1, 1], 0..2, &[100.0], &settings, &Job::default());
    assert_close(&found.unwrap(), &[(25.0 + 9.0 + 4.0 + 36.0) / 4.0], 1e-12);
}
