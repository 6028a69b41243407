"""How much worse a learner predicts the population without each variable."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
import polars as pl

from survey_rs._errors import check_number
from survey_rs._frames import Columns, FrameLike, Outcome
from survey_rs._inference import GroupedRows
from survey_rs._jobs import using_threads
from survey_rs._models import Training, prepare
from survey_rs._models.learner import RunOptions
from survey_rs.design import Design
from survey_rs.learners.crossfit import held_out_by_label
from survey_rs.learners.shorthands import LearnerLike, resolve
from survey_rs.learners.validation import check_varies, figure_table, figures_of, share_of_chance
from survey_rs.plots.panels import MSE_SAVED
from survey_rs.terms.response import Event


def importance(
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
    """The weighted mean squared error that each variable saves on held-out clusters, most first.

    It is Σ w [(y − ŷ₋ⱼ)² − (y − ŷ)²] / Σ w, where ŷ is cross-validated with all of `x`, and ŷ₋ⱼ
    with the learner fitted again without variable j: made constant or shuffled, whichever then
    predicts better. So p variables take 2p + 1 cross-validations. For an outcome of labels it is
    Brier's score. The interval is design-based, and allows for what the fits learned by chance.

    A variable is credited only with what the others cannot supply, so two close substitutes both
    save little. One that only adds noise to the fit has a negative estimate.

    Args:
        data: A `Design`, or a frame whose rows were drawn independently.
        y: The outcome, a name or an expression: numbers, a Boolean, or labels.
        x: The predictors: names, selectors or expressions.
        learner: As in `cross_validate`.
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
        >>> saved = sv.importance(design, "api00", ["mobility", "meals"], learner="glm")
        >>> saved.filter(pl.col("lower") > 0)["variable"].to_list()
        ['meals']
    """
    check_number("confidence", confidence, 0, 1)
    model, run = resolve(learner), RunOptions(seed, progress, executor)
    with using_threads(threads):
        training = prepare(
            data, y, x, weights=weights, categorical=categorical, event=event, several=True
        )
        check_varies(training)
        assignment = training.scheme.folds(folds, seed)
        rows = GroupedRows.of(training.scheme.superpopulation())
        with_all = held_out_by_label(model, training, assignment, run)
        outcomes = np.array([each.y for each in training.by_label()])
        figures = []
        for position in range(len(training.predictors.variables)):
            rivals = [
                held_out_by_label(model, lacking, assignment, run)
                for lacking in _lacking(training, position, seed)
            ]
            without = min(rivals, key=lambda fit: (training.weights * (outcomes - fit) ** 2).sum())
            residuals, added = outcomes - without, with_all - without
            saved = (added * (2 * residuals - added)).sum(0)
            value = float(np.average(saved, weights=training.weights))
            chance = share_of_chance(rows, residuals, added, assignment)
            figures.append(figures_of(rows, value, saved - value, 1 + chance, confidence))
    table = figure_table(pl.Series("variable", training.predictors.names), figures, training)
    table = table.with_columns(metric=pl.lit(MSE_SAVED))
    return table.sort("estimate", descending=True, maintain_order=True)


def _lacking(training: Training, position: int, seed: int) -> Iterator[Training]:
    """Two ways to do without a variable, which keep its column since the learner may name it.

    Made constant, it is as if left out. But cuts on noise smooth a forest, so by that test alone
    noise would seem to help. Shuffled, it smooths as before and tells nothing.
    """
    predictors = training.predictors
    constant = np.full(training.height, predictors.is_null(position).argmin())
    # A stream of its own, in case the data were simulated from the same seed.
    shuffled = np.random.default_rng([seed, position, 1]).permutation(training.height)
    for rows in (constant, shuffled):
        yield replace(training, predictors=predictors.rearranged(position, rows.astype(np.uint32)))
