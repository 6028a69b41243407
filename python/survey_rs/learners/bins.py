"""Predictors as small whole numbers, which single precision holds exactly and rows can share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from survey_rs import _core
from survey_rs._frames import Floats, Predictors

#: Fine enough for a smooth mean. With fewer bins more rows share a pattern, and train as one.
MAX_BINS = 128

Positions: TypeAlias = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Bins:
    """Per variable, the cuts between a number's bins (None for a category) and the count of codes.

    The two codes after a variable's own stand for null, and for a level that is unseen.
    """

    cuts: tuple[Floats | None, ...]
    sizes: tuple[int, ...]

    @classmethod
    def learn(cls, predictors: Predictors) -> Self:
        pairs = list(zip(predictors.variables, predictors.columns, strict=True))
        cuts = tuple(None if v.is_category else _cuts(values) for v, values in pairs)
        sizes = (
            len(v.levels) if edges is None else len(edges) + 1
            for edges, v in zip(cuts, predictors.variables, strict=True)
        )
        return cls(cuts, tuple(sizes))

    def patterns(self, predictors: Predictors) -> tuple[NDArray[np.uint16], Positions]:
        """The distinct rows of codes, and each row's place among them."""
        columns = [self._codes(predictors, position) for position in range(len(self.sizes))]
        first, places = distinct_rows(zip(columns, (size + 2 for size in self.sizes), strict=True))
        return np.column_stack([codes.take(first) for codes in columns]), places

    def _codes(self, predictors: Predictors, position: int) -> NDArray[np.uint16]:
        values, cuts, size = predictors.columns[position], self.cuts[position], self.sizes[position]
        if cuts is None:
            codes = np.where(values == _core.UNSEEN, np.uint16(size + 1), values)
        else:
            codes = cuts.searchsorted(values).astype(np.uint16)
        if predictors.has_nulls[position]:
            codes[predictors.is_null(position)] = size
        return codes


def distinct_rows(columns: Iterable[tuple[np.ndarray, int]]) -> tuple[Positions, Positions]:
    """For columns of codes with their bounds: one row of each pattern, and each row's pattern.

    Patterns come in lexicographic order, whatever the order of the rows.
    """
    keys, bound = np.zeros(1, np.int64), 1
    for codes, size in columns:
        if bound * size >= 2**63:
            present, keys = np.unique(keys, return_inverse=True)
            bound = len(present)
        keys, bound = keys * size + codes, bound * size
    present, places = np.unique(keys, return_inverse=True)
    examples = np.empty(len(present), np.intp)
    examples[places] = np.arange(len(places))
    return examples, places


def _cuts(values: Floats) -> Floats:
    ordered = np.sort(values[~np.isnan(values)])
    gaps = np.flatnonzero(ordered[1:] > ordered[:-1])
    if len(gaps) >= MAX_BINS:
        # Bins are finest in the tails, where a few volunteers may stand for many people.
        shares = (1 - np.cos(np.linspace(0, np.pi, MAX_BINS + 1)[1:-1])) / 2
        gaps = np.unique(gaps.take(gaps.searchsorted(shares * len(ordered)), mode="clip"))
    low, high = ordered.take(gaps), ordered.take(gaps + 1)
    return np.minimum((low + high) / 2, np.nextafter(high, -np.inf))
