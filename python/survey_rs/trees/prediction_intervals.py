"""Intervals for a new outcome: a forest's quantiles, moved until they cover out of bag."""

import math

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames import Floats, Indices
from survey_rs._jobs import progress_bar, thread_count
from survey_rs._models import Training
from survey_rs.trees.structure import Structure

#: So many scores fix the coverage of a 95% interval to a half, and to a fifth, of a point.
MIN_SCORES, MAX_SCORES = 2_000, 10_000
#: Between those, as many as share leaves with this many rows in all, which takes a few seconds.
MAX_NEIGHBOURS = 2e9
#: However high the confidence, about so many scores lie outside.
MIN_MISSES = 20
#: An outcome in whole units ties at the margin, and so covers too much. Larger tails, which are
#: these multiples of the nominal one, take back the excess.
TAIL_FACTORS = np.linspace(1, 2, 41)

#: Each row's cluster, each cluster's stratum, the trees, `max_features`, the seed and `min_leaf`.
Plan = tuple[Indices, Indices, int, int, int, int]


def check_numeric(training: Training) -> None:
    if training.response.kind != "number":
        raise SurveyError(
            f"predict_interval needs a numeric outcome, and {training.outcome.name!r} is binary or "
            "has labels. The predicted shares already say how likely each value is."
        )


def calibrate(
    structure: Structure,
    leaf_rows: _core.LeafRows,
    training: Training,
    plan: Plan,
    confidence: float,
) -> tuple[Floats, float]:
    """The two quantiles, and the margin beyond them, that cover this much weight out of bag."""
    trees = plan[2]
    leaf_size = training.height * trees / np.count_nonzero(~structure.is_split)
    affordable = min(max(MAX_NEIGHBOURS / (trees * leaf_size), MIN_SCORES), MAX_SCORES)
    rows, weights = _scored_rows(training, round(max(affordable, MIN_MISSES / (1 - confidence))))
    tails = ((1 - confidence) / 2 * TAIL_FACTORS).clip(max=0.5)
    shares = np.column_stack([tails, 1 - tails])
    with progress_bar(len(rows), "Calibrating", None) as watch:
        quantiles = leaf_rows.out_of_bag_quantiles(
            plan, (rows, shares.ravel().tolist()), thread_count(), watch
        )
    # Each has a row per pair of shares, and a column per respondent.
    (lower, upper), y = quantiles.reshape(len(rows), -1, 2).T, training.y.take(rows)
    known = ~np.isnan(lower[0])
    scores, weights = np.maximum(lower - y, y - upper)[:, known], weights[known]
    level = _level(confidence, weights)
    one_group = np.zeros(len(weights), np.uint32)
    first = np.ascontiguousarray(scores[0])
    distribution = _core.Distributions(first, weights, one_group, 1, thread_count())
    margin = float(distribution.quantile(np.array([[level]]))[0, 0])
    covered = np.average(scores <= margin, axis=1, weights=weights)
    return shares[np.flatnonzero(covered >= level).max(initial=0)], margin


def _level(confidence: float, weights: Floats) -> float:
    """The share of the scores to cover. The new outcome is one more, which may be the largest."""
    effective = round(weights.sum() ** 2 / (weights**2).sum(), 6) if len(weights) else 0.0
    needed = math.ceil(round(confidence / (1 - confidence), 6))
    if effective < needed:
        raise SurveyError(
            f"A {100 * confidence:g}% prediction interval needs an effective sample of {needed:,} "
            f"rows out of bag, and this forest has {math.floor(effective):,}. Lower confidence, or "
            "fit more trees on more clusters."
        )
    return min(1.0, confidence * (1 + 1 / effective))


def _scored_rows(training: Training, most: int) -> tuple[Indices, Floats]:
    """All rows with their weights, or of too many a draw in proportion to weight."""
    shares = training.weights / training.weights.sum()
    if training.height <= most:
        return np.arange(training.height, dtype=np.uint32), shares
    drawn = np.random.default_rng(0).choice(training.height, most, p=shares)
    rows, counts = np.unique(drawn, return_counts=True)
    return rows.astype(np.uint32), counts / most


def widened(quantiles: Floats, margin: float, y: Floats) -> pl.DataFrame:
    """The table of intervals. An outcome that is never negative gets no negative bound."""
    if not margin.is_integer():
        # Rounding must not push a bound past a value that many people share.
        margin += 4 * float(np.spacing(np.abs(y).max()))
    lower, upper = quantiles.T
    # A negative margin stops where the ends meet.
    margins = np.maximum(margin, (lower - upper) / 2)
    upper = upper + margins
    lower = np.minimum(lower - margins, upper)
    return pl.DataFrame({"lower": lower.clip(0) if y.min() >= 0 else lower, "upper": upper})
