"""Weights cut off at multiples of their mean, with their sum kept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError, check_number
from survey_rs._frames import Bools, Floats, Indices
from survey_rs._jobs import thread_count
from survey_rs._variance.steps import (
    Linearization,
    Regression,
    ReplicateBatch,
    Step,
    cell_indicators,
)


@dataclass(frozen=True, eq=False)
class Trimming(Step):
    """Takes each weight w to k·w, cut off at the limits, with the k that keeps their sum."""

    start: Floats
    #: The rows that it acts on, which all have weight.
    rows: Bools
    #: In multiples of the mean weight; infinite where there is none.
    lower: float
    upper: float

    @classmethod
    def read(cls, weights: Floats, rows: Indices, upper: float | None, lower: float | None) -> Self:
        if upper is None and lower is None:
            raise SurveyError("trim needs an upper limit, or a lower one.")
        if isinstance(upper, Real) and 0 < float(upper) <= 1:
            raise SurveyError(
                f"upper is a multiple of the mean weight, not a percentile, so {upper} would cut "
                "the weights to below their own mean. trim(5) caps them at 5 times the mean. For "
                "a percentile q, pass design.weights.quantile(q) / design.weights.mean()."
            )
        most = np.inf if upper is None or upper == np.inf else check_number("upper", upper, 1)
        least = (
            -np.inf
            if lower is None
            else check_number("lower, a multiple of the mean weight,", lower, 0, 1, ends="[)")
        )
        inside = np.zeros(len(weights), bool)
        inside[rows] = weights.take(rows) > 0
        if not inside.any():
            raise SurveyError("There is no row with a positive weight to trim. Widen the subset.")
        return cls(weights, inside, least, most)

    @cached_property
    def at_limits(self) -> tuple[Bools, Bools]:
        """The rows that were raised to the lower limit, and those that were cut to the upper."""
        relative = self.after / self.start[self.rows].mean()
        is_low, is_high = relative <= self.lower * (1 + 1e-12), relative >= self.upper * (1 - 1e-12)
        return self.rows & is_low, self.rows & is_high

    def apply(self, weights: Floats) -> Floats:
        return self._trimmed([weights], [self.rows.astype(np.float64)])[0]

    def repeat(self, batch: ReplicateBatch) -> ReplicateBatch:
        """A row that a replicate draws twice stands for two rows, each with its own limit."""
        per_draw = np.divide(1, batch.base, out=np.zeros(len(self.rows)), where=self.rows)
        counts = [drawn * per_draw for drawn in batch.drawn]
        return replace(batch, weights=self._trimmed(batch.weights, counts))

    def _trimmed(self, sets: Sequence[Floats], counts: Sequence[Floats]) -> list[Floats]:
        return _core.trimmed(sets, counts, (self.lower, self.upper), thread_count())

    def _linearize(self) -> Linearization:
        """Weight that one row gains or loses is shared by the free rows, and so meets their mean z.

        The limits move with the mean weight. That shifts weight between the free and the fixed
        rows, and so meets the fixed rows' excess over that mean.
        """
        fixed = np.logical_or(*self.at_limits)
        free, before, after = self.rows & ~fixed, self.start * self.rows, self.after
        cells, x = (~self.rows).astype(np.uint32), cell_indicators(1)
        of_mean = free / (after[free].sum() or 1)
        of_excess = fixed - of_mean * after[fixed].sum()
        mean = Regression(cells, x, np.asarray, of_mean, after * free - before, after * fixed)
        excess = Regression(
            cells, x, np.asarray, of_excess, -before / before.sum(), self.rows / self.rows.sum()
        )
        return Linearization([mean, excess], fixed)
