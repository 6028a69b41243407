"""Survival curves as a tidy table."""

from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import polars as pl

from survey_rs._frames import Columns, Floats, Outcome, Points, frame_of, read_points
from survey_rs._inference import Labelled
from survey_rs._inference.pooled import pool_labelled
from survey_rs._inference.tables import free_name
from survey_rs.stats.estimator import Estimator, check_size
from survey_rs.stats.kaplan_meier import PAST_THE_END, Curves
from survey_rs.stats.observed import Observed
from survey_rs.terms.response import Event

_COUNTS = ("at_risk", "events")


@runtime_checkable
class _Imputed(Protocol):
    copies: Sequence[Observed]


def tabulate_survival(
    sample: Estimator,
    time: Outcome,
    status: Outcome,
    event: Event,
    at: Points | None,
    by: Columns | None,
    confidence: float,
) -> pl.DataFrame:
    """A row for each group and time. Without `at`, each group has its own times."""
    with sample._request(by, confidence) as request:
        observed = request.observe([status, time], None)
        copies = observed.copies if isinstance(observed, _Imputed) else [observed]
        each = [Curves.of(copy, event) for copy in copies]
        times, shown = _times(each, at)
        check_size(observed, min(map(len, times)))
        groups = np.repeat(np.arange(observed.count), [*map(len, times)])
        results = [_labelled(curves, times, groups) for curves in each]
        result = pool_labelled(results, sample._intervals) if len(each) > 1 else results[0]
        if (np.isnan(result.estimate.values) & (result.counts["n"] > 0)).any():
            request.causes.append(PAST_THE_END)

        # The time labels a row as its group does, so that a warning can name both.
        keys = request.domains.keys
        labels = [key.alias(free_name(key.name, _COUNTS, keys.columns)) for key in keys]
        place = free_name("time", keys.columns, keys.columns)
        labels = [*(key.gather(groups) for key in labels), pl.Series(place, np.concatenate(shown))]
        table = sample._tidy(request, frame_of(labels), [result], tested=False)
    points = table.drop_in_place(place).alias("at")
    table.insert_column(table.get_column_index("estimate"), points)
    return table.cast(dict.fromkeys(_COUNTS, pl.Int64))


def _times(copies: Sequence[Curves], at: Points | None) -> tuple[list[Floats], list[Floats]]:
    """Each group's times, as its column holds them and as the table shows them."""
    first = copies[0]
    if at is None:
        by_group = zip(*(curves.each for curves in copies), strict=True)
        corners = [np.unique(np.hstack([curve.corners for curve in own])) for own in by_group]
        return corners, corners
    given = list(at) if isinstance(at, Iterator) else at
    shown, firsts = np.unique(read_points("at", given).to_numpy(), return_index=True)
    return [first.cutoffs(given).take(firsts)] * len(first.each), [shown] * len(first.each)


def _labelled(curves: Curves, times: Sequence[Floats], groups: np.ndarray) -> Labelled:
    each = [curve.counts(own) for curve, own in zip(curves.each, times, strict=True)]
    counts = {"n": curves.rows.sizes[0].take(groups)} | dict(
        zip(_COUNTS, np.hstack(each), strict=True)
    )
    return Labelled(curves.time.name, curves.estimate(times), counts, curves.event_label)
