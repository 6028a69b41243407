"""How well a learner predicts the population, judged on clusters that it did not see."""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, check_number, warn
from survey_rs._frames import Columns, Floats, FrameLike, Indices, Outcome, to_series
from survey_rs._inference import GroupedRows, inferences
from survey_rs._jobs import thread_count, using_threads
from survey_rs._models import Training, prepare
from survey_rs._models.learner import RunOptions
from survey_rs.design import Design
from survey_rs.learners.crossfit import held_out_by_label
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
    with probabilities kept 1/(2n) from 0 and 1, and `auc`, which compares rows within a fold. The
    standard errors are design-based and take the fitted models as given; the intervals of `r2` and
    `auc` also allow for what the models learned by chance. A learner that tunes itself does so
    within each fold. Three or more labels get `mse`, which is Brier's score, `r2` and `deviance`.

    Args:
        data: A `Design`, or a frame whose rows were drawn independently.
        y: The outcome, a name or an expression: numbers, a Boolean, or labels.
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
        training = prepare(
            data, y, x, weights=weights, categorical=categorical, event=event, several=True
        )
        check_varies(training)
        assignment = training.scheme.folds(folds, seed)
        run = RunOptions(seed, progress, executor)
        predictions = held_out_by_label(resolve(learner), training, assignment, run)
        outcomes = np.array([rows.y for rows in training.by_label()])
        metrics = _metrics(training, outcomes, predictions, assignment)
        rows = GroupedRows.of(training.scheme.superpopulation())
        chance = share_of_chance(rows, outcomes, predictions, assignment)
        figures = [
            figures_of(rows, *metric, 1 + chance if name in ("r2", "auc") else 1, confidence)
            for name, metric in metrics.items()
        ]
    table = figure_table(pl.Series("metric", list(metrics)), figures, training)
    least = pl.Series([-np.inf if name == "r2" else 0.0 for name in metrics])
    most = pl.Series([1.0 if name in ("r2", "auc") else np.inf for name in metrics])
    return table.with_columns(pl.col("lower", "upper").clip(least, most))


def check_varies(training: Training) -> None:
    if training.y.min() == training.y.max():
        raise SurveyError(f"Outcome {training.outcome.name!r} is constant: nothing to predict.")


def figure_table(
    names: pl.Series, figures: list[dict[str, Floats]], training: Training
) -> pl.DataFrame:
    columns = {name: np.concatenate([each[name] for each in figures]) for name in figures[0]}
    table = pl.DataFrame([names, *map(to_series, columns, columns.values())])
    return table.with_columns(n=pl.lit(training.height, pl.Int64))


def figures_of(
    rows: GroupedRows, value: float, z: Floats, inflation: float, confidence: float
) -> dict[str, Floats]:
    # Squared errors are scaled down before they are squared again, which could overflow.
    size = np.abs(z).max() or 1.0
    estimate = replace(rows.mean(z / size), values=np.array([value / size])).inflated(inflation)
    figures = {name: size * found for name, found in inferences(estimate, confidence).items()}
    return figures | {"df": estimate.df}


def share_of_chance(rows: GroupedRows, y: Floats, predictions: Floats, folds: Indices) -> float:
    """How much of the predictions' variance may be noise: one less the slope of y on them.

    Two folds that agree by chance each flatter the other's model, so that share counts twice in the
    variance of a metric that compares the model with none. The arrays have a row per label.
    """
    if not rows.scheme.is_adjusted:
        return 0.0
    weights, unit = rows.scheme.weights, np.abs(y - y[:, :1]).max() or 1.0
    y, fitted = (
        np.array([v - _fold_means(v, weights, folds) for v in by_label]) / unit
        for by_label in (y, predictions)
    )
    (slope,) = rows.ratios([lambda: (y * fitted).sum(0)], (fitted**2).sum(0))
    (least,), _ = slope.interval(0.95)
    return float(np.clip(1 - np.nan_to_num(least), 0, 1))


def _fold_means(values: Floats, weights: Floats, folds: Indices) -> Floats:
    """For each row, the weighted mean of its fold."""
    return np.bincount(folds, weights * values).take(folds) / np.bincount(folds, weights).take(
        folds
    )


def _metrics(
    training: Training, y: Floats, predictions: Floats, folds: Indices
) -> dict[str, Metric]:
    """`y` and `predictions` have a row per label, or just one."""
    shares = training.weights / training.weights.sum()

    def mean(values: Floats) -> Metric:
        value = float((shares * values).sum())
        return value, values - value

    def deviance(likelihood: Floats) -> Metric:
        margin = 0.5 / training.height
        return mean(-2 * np.log(np.clip(likelihood, margin, 1 - margin)))

    mse, squared = mean(((y - predictions) ** 2).sum(0))
    variance, squared_deviations = mean(np.sum([mean(each)[1] ** 2 for each in y], axis=0))
    r2 = 1 - mse / variance, (mse / variance * squared_deviations - squared) / variance
    if training.labels:
        return {"mse": (mse, squared), "r2": r2, "deviance": deviance((y * predictions).sum(0))}
    (y,), (predictions,) = y, predictions
    metrics = {"mse": (mse, squared), "mae": mean(np.abs(y - predictions)), "r2": r2}
    if training.is_binary:
        metrics["deviance"] = deviance(np.where(y == 1, predictions, 1 - predictions))
        metrics["auc"] = _auc(y == 1, predictions, shares, folds)
    return metrics


def _auc(event: np.ndarray, predictions: Floats, shares: Floats, folds: Indices) -> Metric:
    """P(an event outranks a non-event of its fold), ties counting half; DeLong's linearization.

    Across folds it would rank their intercepts, each of which leans away from its own outcomes.
    """
    placements, opposite = np.zeros((2, len(event)))
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        is_event, weights, scores = event[rows], shares[rows], predictions[rows]
        if is_event.all() or not is_event.any():
            continue
        classes = _core.Distributions(
            scores, weights, is_event.astype(np.uint32), 2, thread_count()
        )
        points = np.tile(scores, (2, 1))
        among_others, among_events = (classes.at(points) + classes.below(points)) / 2
        placements[rows] = np.where(is_event, among_others, 1 - among_events)
        prevalence = weights[is_event].sum() / weights.sum()
        opposite[rows] = np.where(is_event, 1 - prevalence, prevalence)
    # A fold counts by its pairs over its weight, as a stratum does in van Elteren's test.
    pairs = (shares * opposite)[event].sum()
    if not pairs:
        warn("No fold has both outcomes, so the AUC is null. Use fewer folds.")
        return np.nan, placements
    auc = float((shares * opposite * placements)[event].sum() / pairs)
    z = opposite * (placements - auc)
    # A fold's weight divides its pairs, so it takes back part of what its rows add.
    return auc, (z - _fold_means(z, shares, folds) / 2) / pairs
