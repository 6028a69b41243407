"""How well a learner predicts the population, judged on clusters that it did not see."""

from concurrent.futures import Executor

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, check_number
from survey_rs._frames import Columns, Floats, FrameLike, Outcome, to_series
from survey_rs._inference import Estimate, Part, inferences
from survey_rs._jobs import thread_count, using_threads
from survey_rs._models import Training, prepare
from survey_rs._models.learner import RunOptions
from survey_rs.design import Design
from survey_rs.learners.crossfit import cross_fit
from survey_rs.learners.shorthands import LearnerLike, resolve
from survey_rs.terms.response import Event

#: A metric's value, and per row its linearized value, whose weighted mean errs as the metric does.
Metric = tuple[float, Floats]


def cross_validate(
    data: Design | FrameLike,
    y: Outcome,
    x: Columns,
    *,
    learner: LearnerLike,
    folds: int = 5,
    weights: str | None = None,
    categorical: Columns = (),
    event: Event = None,
    confidence: float = 0.95,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> pl.DataFrame:
    """Weighted out-of-fold metrics, on folds that never split a cluster.

    Every outcome gets `mse`, `mae` and `r2` = 1 − mse / Var(y). A binary one also gets `deviance`,
    with probabilities kept 1/(2n) from 0 and 1, and `auc`. The standard errors are design-based
    and take the fitted models as given. A learner that tunes itself does so within each fold.

    Args:
        data: A `Design`, or a frame whose rows were drawn independently.
        y: The outcome, a name or an expression: numbers, a Boolean, or two labels.
        x: The predictors: names, selectors or expressions.
        learner: `"xgboost"`, `"glm"`, `"scad"`, `"tree"`, `"forest"`, a learner from `sv.learners`,
            or a scikit-learn estimator that takes `sample_weight`.
        folds: How many folds to hold out in turn.
        weights: For a frame, its column of weights.
        categorical: Columns of numbers that are codes.
        event: Which of two labels or codes is modelled; by default "yes", else the last.
        confidence: The level of the intervals.
        seed: Fixes the folds, and the learner's own draws.
        threads: By default, every core. The result is the same at any count.
        progress: Whether to show a bar; by default, only for a long interactive job.
        executor: Spreads the repeated fits over its workers.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> scores = sv.cross_validate(design, "api00", ["meals", "ell"], learner="glm")
        >>> scores["metric"].to_list()
        ['mse', 'mae', 'r2']
    """
    check_number("confidence", confidence, 0, 1)
    with using_threads(threads):
        training = prepare(data, y, x, weights=weights, categorical=categorical, event=event)
        if training.y.min() == training.y.max():
            raise SurveyError(f"Outcome {training.outcome.name!r} is constant: nothing to predict.")
        assignment = training.scheme.folds(folds, seed)
        fitted = cross_fit(
            resolve(learner), training, assignment, RunOptions(seed, progress, executor)
        )
        metrics = _metrics(training, fitted.predictions)
        scheme = training.scheme.superpopulation()
        # Squared errors are scaled down before they are squared again, which could overflow.
        sizes = np.array([np.abs(z).max() or 1.0 for _, z in metrics.values()])
        scaled = [z / size for (_, z), size in zip(metrics.values(), sizes, strict=True)]
        variances = scheme.variances(scaled)[0] / training.weights.sum() ** 2
    values, df = np.array([value for value, _ in metrics.values()]), scheme.degrees_of_freedom
    estimate = Estimate.of(values / sizes, {"sample": Part(variances, np.full(len(sizes), df))})
    columns = {name: sizes * found for name, found in inferences(estimate, confidence).items()}
    least = np.array([-np.inf if name == "r2" else 0 for name in metrics])
    most = np.array([1 if name in ("r2", "auc") else np.inf for name in metrics])
    columns |= {name: columns[name].clip(least, most) for name in ("lower", "upper")}
    table = pl.DataFrame(
        [pl.Series("metric", list(metrics)), *map(to_series, columns, columns.values())]
    )
    return table.with_columns(df=df, n=pl.lit(training.height, pl.Int64))


def _metrics(training: Training, predictions: Floats) -> dict[str, Metric]:
    y, shares = training.y, training.weights / training.weights.sum()

    def mean(values: Floats) -> Metric:
        value = float((shares * values).sum())
        return value, values - value

    mse, squared = mean((y - predictions) ** 2)
    variance, spread = mean(mean(y)[1] ** 2)
    metrics = {
        "mse": (mse, squared),
        "mae": mean(np.abs(y - predictions)),
        "r2": (1 - mse / variance, (mse / variance * spread - squared) / variance),
    }
    if training.is_binary:
        likelihood = np.where(y == 1, predictions, 1 - predictions)
        margin = 0.5 / len(y)
        metrics["deviance"] = mean(-2 * np.log(np.clip(likelihood, margin, 1 - margin)))
        metrics["auc"] = _auc(y == 1, predictions, shares)
    return metrics


def _auc(event: np.ndarray, predictions: Floats, shares: Floats) -> Metric:
    """P(an event outranks a non-event), ties counting half; DeLong's linearization."""
    classes = _core.Distributions(predictions, shares, event.astype(np.uint32), 2, thread_count())
    points = np.tile(predictions, (2, 1))
    among_others, among_events = (classes.at(points) + classes.below(points)) / 2
    prevalence = shares[event].sum()
    auc = float((shares * among_others)[event].sum() / prevalence)
    placements = np.where(event, among_others, 1 - among_events)
    return auc, (placements - auc) / np.where(event, prevalence, shares[~event].sum())
