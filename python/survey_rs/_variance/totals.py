"""Weighted totals by group."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats, Indices
from survey_rs._frames.arrays import StoredNumbers
from survey_rs._jobs import thread_count
from survey_rs._variance.groups import Grouping

#: How many weights or scores are held at once (64 MB).
BATCH_CELLS = 1 << 23


def batches(count: int, height: int) -> Iterator[range]:
    """Runs of arrays of this height that fit comfortably in memory."""
    size = max(1, BATCH_CELLS // height)
    return (range(start, min(start + size, count)) for start in range(0, count, size))


def joined(parts: Iterable[Floats], count: int) -> Floats:
    """These runs of `count` rows in all, end to end. Only one is held beside the whole."""
    parts = iter(parts)
    if len(first := next(parts)) == count:
        return first
    whole, start = np.empty((count, *first.shape[1:])), 0
    for part in chain([first], parts):
        whole[start : start + len(part)] = part
        start += len(part)
    return whole


def grouped_totals(
    weights: Sequence[StoredNumbers], values: Sequence[Floats], groups: Grouping | None
) -> Floats:
    """Σ w·v, by set of weights, group and array of values."""
    # With every row in one group, the core has a faster way.
    is_grouped = groups is not None and (groups.count > 1 or groups.codes.any())
    codes, count = (groups.codes, groups.count) if groups and is_grouped else (None, 1)
    columns = [np.ascontiguousarray(column, np.float64) for column in values]
    totals = _core.grouped_totals(weights, columns, codes, count, thread_count())
    return totals.reshape(len(weights), count, len(columns))


def factored_totals(
    factors: list[Floats], units: Indices, scores: Sequence[Floats], groups: Grouping
) -> Floats:
    """`grouped_totals`, where each set has one factor for all the rows of a unit."""
    totals = _core.factored_totals(
        factors, units, scores, groups.codes, groups.count, thread_count()
    )
    return totals.reshape(len(factors), groups.count, len(scores))
