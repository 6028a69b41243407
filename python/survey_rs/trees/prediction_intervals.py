"""Intervals for a new outcome: a forest's quantiles, moved until they cover out of bag."""

import math

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames import Floats, Indices
from survey_rs._jobs import progress_bar, thread_count
from survey_rs._models import Training
from survey_rs.trees.settings import Settings
from survey_rs.trees.structure import Structure

#: So many scores fix the coverage of a 95% interval to a fifth of a point.
MAX_SCORES = 10_000

#: Each row's cluster, each cluster's stratum, the trees, `max_features` and the seed.
Resampling = tuple[Indices, Indices, int, int, int]


def check_numeric(training: Training) -> None:
    if training.response.kind != "number":
        raise SurveyError(
            f"predict_interval needs a numeric outcome, and {training.outcome.name!r} is binary or "
            "has labels. The predicted shares already say how likely each value is."
        )


def tails(confidence: float) -> Floats:
    return np.array([1 - confidence, 1 + confidence]) / 2


def calibrated_margin(
    structure: Structure,
    settings: Settings,
    training: Training,
    resampling: Resampling,
    confidence: float,
) -> float:
    """How far to move both quantiles outwards, to cover this share of the weight out of bag."""
    rows, weights = _scored_rows(training)
    data, plan = settings.for_core(training), (*resampling, settings.min_leaf)
    with progress_bar(len(rows), "Calibrating", None) as watch:
        quantiles = _core.out_of_bag_quantiles(
            structure, data, plan, (rows, tails(confidence).tolist()), thread_count(), watch
        )
    (lower, upper), y = quantiles.reshape(-1, 2).T, training.y.take(rows)
    known = ~np.isnan(lower)
    scores, weights = np.maximum(lower - y, y - upper)[known], weights[known]
    effective = round(weights.sum() ** 2 / (weights**2).sum(), 6) if known.any() else 0.0
    # The new outcome is one more score, which may be the largest.
    needed = math.ceil(round(confidence / (1 - confidence), 6))
    if effective < needed:
        raise SurveyError(
            f"A {100 * confidence:g}% prediction interval needs an effective sample of {needed:,} "
            f"rows out of bag, and this forest has {math.floor(effective):,}. Lower confidence, or "
            "fit more trees on more clusters."
        )
    level = min(1.0, confidence * (1 + 1 / effective))
    one_group = np.zeros(len(scores), np.uint32)
    distribution = _core.Distributions(scores, weights, one_group, 1, thread_count())
    return float(distribution.quantile(np.array([[level]]))[0, 0])


def _scored_rows(training: Training) -> tuple[Indices, Floats]:
    """All rows with their weights, or of too many a draw in proportion to weight."""
    shares = training.weights / training.weights.sum()
    if training.height <= MAX_SCORES:
        return np.arange(training.height, dtype=np.uint32), shares
    drawn = np.random.default_rng(0).choice(training.height, MAX_SCORES, p=shares)
    rows, counts = np.unique(drawn, return_counts=True)
    return rows.astype(np.uint32), counts / MAX_SCORES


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
