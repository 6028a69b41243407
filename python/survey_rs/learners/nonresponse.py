"""Adjustment cells for nonresponse, from a tree's leaves or from any learner's propensities."""

from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_choice, check_count, counted, listing, warn
from survey_rs._frames import Bools, Columns, Floats, Indices, Outcome, column, cross, without_nan
from survey_rs._frames.columns import inputs_of_all, label_of, read_column
from survey_rs._jobs import using_threads
from survey_rs._models import Training, prepare
from survey_rs._models.learner import Learner, RunOptions
from survey_rs.design import Design
from survey_rs.learners.crossfit import cross_fit, default_folds
from survey_rs.learners.shorthands import SHORTHANDS, LearnerLike, resolve
from survey_rs.trees import Tree, TreeOptions
from survey_rs.weighting.nonresponse import Nonresponse
from survey_rs.weighting.targets import describe, levels_of

PRUNING_FOLDS = 10
#: There is a class of propensities for about this many rows, within these limits.
CLASS_ROWS, FEWEST_CLASSES, MOST_CLASSES = 200, 5, 20
#: From this many rows, cells that hold every nonrespondent are no accident.
SEPARATED_ROWS = 50
#: Response follows x loosely, so that a real split may remove well under 1% of a node's squares.
DEFAULT_TREE = TreeOptions(min_gain=0, fallback="stop")


class Cells(NamedTuple):
    #: For each row of the fit.
    codes: Indices
    rules: list[str]
    source: str


def adjust_nonresponse(
    design: Design,
    responded: Outcome,
    x: Columns,
    *,
    learner: LearnerLike = "tree",
    categorical: Columns = (),
    min_respondents: int = 5,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Design:
    """The respondents' design, in which they also carry the weight of those who did not respond.

    The sample is cut into cells of like response rates, and each respondent's weight is divided by
    its cell's weighted rate. Every variance then has both phases: the sampling and the response.
    Print the result to see the cells, or take its `response_cells`.

    Args:
        design: The whole sample as it was drawn, nonrespondents included.
        responded: A Boolean column or a condition. It is null for the ineligible, who leave.
        x: What is known of respondents and nonrespondents alike.
        learner: What makes the cells. A `"tree"` is pruned by cross-validation, and its leaves are
            the cells; so too for `sv.learners.Tree(...)`, unless it has `leaves`. `"cells"` takes
            every combination of `x`. Any other learner gives cross-fitted propensities, which are
            grouped into classes.
        categorical: Columns of numbers that are codes.
        min_respondents: A cell with fewer joins the one whose response rate is nearest.
        seed: Fixes the folds, and the learner's own draws.
        threads: By default, every core. The result is the same at any count.
        progress: Whether to show a bar; by default, only for a long interactive job.
        executor: Spreads the repeated fits over its workers.

    Examples:
        >>> schools = sv.datasets.load("apistrat").with_columns(
        ...     responded=pl.col("snum") % 10 < pl.when(pl.col("meals") > 50).then(4).otherwise(9)
        ... )
        >>> sample = sv.Design(schools, weights="pw", strata="stype")
        >>> respondents = sv.adjust_nonresponse(sample, "responded", ["meals", "stype"])
        >>> respondents.response_cells.select("rule", pl.col("factor").round(2)).rows()
        [('meals > 48', 2.68), ('meals <= 48', 1.12)]
    """
    if not isinstance(design, Design):
        raise SurveyError(
            f"adjust_nonresponse takes a Design; got {type(design).__name__}. Declare the whole "
            "sample first, with sv.Design(frame, weights=...)."
        )
    least, run = (
        check_count("min_respondents", min_respondents),
        RunOptions(seed, progress, executor),
    )
    chosen = _read_learner(learner)
    scheme, answers = design.scheme, _read_responses(design, responded)
    with using_threads(threads):
        training = prepare(design, responded, x, categorical=categorical)
        rows = training.scheme.row_numbers
        positions = np.searchsorted(scheme.row_numbers, rows)
        has_answered = answers.fill_null(False).to_numpy()
        _check_known_for_all(design, training, positions, has_answered.take(positions))
        if chosen is None:
            cells = _crossed(design, training, positions)
        elif isinstance(chosen, TreeOptions):
            cells = _leaves(chosen, training, run)
        else:
            cells = _classes(chosen, training, run)
    _warn_if_separated(cells, has_answered.take(positions))
    step = Nonresponse.of(
        scheme.sample_weights,
        (rows, cells.codes, has_answered.take(positions)),
        np.setdiff1d(scheme.row_numbers, rows, assume_unique=True),
        cells.rules,
        least,
        (cells.source, tuple(variable.name for variable in training.predictors.variables)),
    )
    kept = np.flatnonzero(has_answered).astype(np.uint32)
    return design._with(design._data.filter(has_answered), scheme.then(step).take(kept))


def _read_learner(learner: LearnerLike) -> Learner | None:
    """None stands for the crossed levels of x."""
    own = {"tree": DEFAULT_TREE, "cells": None}
    if isinstance(learner, str):
        check_choice("learner", learner, own | SHORTHANDS)
        if learner in own:
            return own[learner]
    return resolve(learner)


def _read_responses(design: Design, responded: Outcome) -> pl.Series:
    """True, false or null. Of two labels, nothing says which is the response."""
    answers, name = (
        without_nan(design._data.column(responded, "responded").alias("")),
        label_of(responded),
    )
    if answers.is_null().all():
        raise SurveyError(f"{name!r} is null in every row, so nobody is eligible.")
    if answers.dtype.is_numeric() and answers.drop_nulls().cast(pl.Float64).is_in([0.0, 1.0]).all():
        answers = answers == 1
    if answers.dtype != pl.Boolean:
        raise SurveyError(
            f"responded must be true or false, or null for the ineligible, and {name!r} has "
            f"{listing(answers.drop_nulls().unique(maintain_order=True).head(5))}. Pass a "
            f'condition, such as pl.col("status") == "complete".'
        )
    has_weight = answers.filter(pl.Series(design.scheme.weights > 0))
    if not has_weight.any():
        raise SurveyError(f"{name!r} is true in no row that has weight, so nobody responded.")
    if has_weight.all() and has_weight.has_nulls():
        raise SurveyError(
            f"{name!r} is never false, and null in {counted(has_weight.null_count(), 'row')}. Null "
            "means ineligible. If those did not respond, use fill_null(False). If they are "
            "ineligible, there is nothing to adjust: use subset."
        )
    return answers


def _check_known_for_all(
    design: Design, training: Training, positions: np.ndarray, has_answered: Bools
) -> None:
    """An answer to the survey would only tell the respondents from the others."""
    frame = design._data.read(_items(training), "x")
    for name in inputs_of_all(_items(training), frame):
        is_null = without_nan(column(frame, name).alias("")).is_null().to_numpy().take(positions)
        silent = is_null[~has_answered]
        if len(silent) > 1 and silent.all() and is_null[has_answered].mean() < 0.5:
            raise SurveyError(
                f"{name!r} is null for every nonrespondent. x must be known for the whole sample, "
                "as from its frame. Leave it out, and calibrate to it if its totals are known."
            )


def _warn_if_separated(cells: Cells, has_answered: Bools) -> None:
    """As by an answer that has a code, such as -9, for the nonrespondents."""
    is_mixed = np.bincount(cells.codes, ~has_answered) > 0
    beside = has_answered[is_mixed.take(cells.codes)]
    if len(beside) >= SEPARATED_ROWS and beside.mean() < 0.1 and not is_mixed.all():
        rules = listing(rule for rule, mixed in zip(cells.rules, is_mixed, strict=True) if mixed)
        warn(
            f"Every nonrespondent, and hardly any respondent, is in the cells {rules}, so the "
            "adjustment removes no bias. If x holds an answer to the survey, or its status, leave "
            "that out: x must be known for the whole sample."
        )


def _items(training: Training) -> list[Outcome]:
    variables = training.predictors.variables
    return [v.name if v.expression is None else v.expression.alias(v.name) for v in variables]


def _crossed(design: Design, training: Training, positions: np.ndarray) -> Cells:
    frame = design._data.read(_items(training), "x")
    codes, keys = cross([read_column(frame, item, "x")[positions] for item in _items(training)])
    if keys.height > max(training.height / 4, FEWEST_CLASSES):
        raise SurveyError(
            f"x has {keys.height:,} combinations in {training.height:,} rows, too many for each to "
            'be a cell. Cut numbers into bands, or use learner="tree".'
        )
    return Cells(codes, [describe(keys.columns, key) for key in levels_of(keys)], "their levels")


def _leaves(options: TreeOptions, training: Training, run: RunOptions) -> Cells:
    tree = options._tree(training, run.seed, run.progress)
    if options.leaves is None and len(tree.structure.leaf_nodes) > 1:
        tree = _pruned(tree, training, run)
    rules = tree._nodes["rule"].gather(tree.structure.leaf_nodes).to_list()
    return Cells(tree._apply(training.predictors), rules, "a tree")


def _pruned(tree: Tree, training: Training, run: RunOptions) -> Tree:
    """The subtree of least held-out error. A smaller one, nearly as good, leaves more bias."""
    clusters = np.count_nonzero(np.bincount(training.scheme.clusters))
    folds = max(2, min(PRUNING_FOLDS, int(clusters)))
    errors = tree.prune(
        folds=folds, seed=run.seed, progress=run.progress, executor=run.executor
    ).pruning
    assert errors is not None
    return tree.prune(errors["leaves"][int(errors["error"].to_numpy().argmin())])


def _classes(learner: Learner, training: Training, run: RunOptions) -> Cells:
    tuned = learner._tuned(training, run, low_bias=True) if np.ptp(training.y) else learner
    chances = cross_fit(tuned, training, default_folds(training, run.seed), run).predictions
    count = min(max(training.height // CLASS_ROWS, FEWEST_CLASSES), MOST_CLASSES)
    _, codes = np.unique(np.searchsorted(_cuts(chances, count), chances), return_inverse=True)
    ranges = (chances[codes == code] for code in range(codes.max() + 1))
    rules = [f"propensity {own.min():.3f} to {own.max():.3f}" for own in ranges]
    return Cells(codes.astype(np.uint32), rules, f"the propensities of {learner._label}")


def _cuts(chances: Floats, count: int) -> Floats:
    """Quantiles, moved by Lloyd's steps to lie between the classes' means.

    A quantile may put the ends of two distinct groups in one class. These cuts find the gap.
    """
    ordered = np.sort(chances)
    sums, cuts = np.append(0, np.cumsum(ordered)), np.quantile(ordered, np.arange(1, count) / count)
    for _ in range(10):
        ends = np.unique([0, *np.searchsorted(ordered, cuts, "right"), len(ordered)])
        means = np.diff(sums[ends]) / np.diff(ends)
        cuts = (means[1:] + means[:-1]) / 2
    return cuts
