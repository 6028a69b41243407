"""Weights cut off at multiples of their mean, with their sum kept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, check_number
from survey_rs._frames import Bools, Floats, Indices, cross
from survey_rs._jobs import thread_count
from survey_rs._variance.steps import (
    Linearization,
    Regression,
    ReplicateBatch,
    Step,
    cell_indicators,
    cell_sums,
)

#: Nobody trims at so many times the mean weight, unless some weights are larger still.
LARGE_MULTIPLE = 25


@dataclass(frozen=True, eq=False)
class Trimming(Step):
    """Takes each weight w to k·w, cut off at the limits, with the k that keeps their sum."""

    start: Floats
    #: Each row's wave, which is trimmed alone. A row in the wave after the last keeps its weight.
    waves: Indices
    count: int
    #: In multiples of the mean weight; infinite where there is none.
    lower: float
    upper: float

    @classmethod
    def read(
        cls,
        weights: Floats,
        rows: Indices,
        within: Sequence[pl.Series],
        upper: float | None,
        lower: float | None,
    ) -> Self:
        """The step that trims these `rows` of a sample, which have the columns `within`."""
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
        if not (used := weights.take(rows) > 0).any():
            raise SurveyError("There is no row with a positive weight to trim. Widen the subset.")
        codes, count = np.zeros(1, np.uint32), 1
        if within:
            codes, keys = cross([series.filter(pl.Series(used)) for series in within])
            count = keys.height
        waves = np.full(len(weights), count, np.uint32)
        waves[rows[used]] = codes
        step = cls(weights, waves, count, least, most)
        step._check_upper_is_a_multiple()
        return step

    def _check_upper_is_a_multiple(self) -> None:
        """A percentile such as 99, or a cap in the weights' own units, would cut nothing."""
        if not LARGE_MULTIPLE <= self.upper < np.inf:
            return
        relative = self.start * self._sum(self.rows) / self._sum(self.start)
        own, largest = self.start[self.rows], relative[self.rows].max()
        if largest < self.upper and (90 <= self.upper < 100 or own.mean() < self.upper < own.max()):
            raise SurveyError(
                f"upper is a multiple of the mean weight, not a percentile or a weight, so "
                f"{self.upper:g} would cut nothing: the largest is {largest:.3g} times the mean. "
                "Divide the cap that you want by design.weights.mean()."
            )

    @cached_property
    def rows(self) -> Bools:
        return self.waves < self.count

    @cached_property
    def fixed(self) -> Bools:
        """The rows at a limit."""
        relative = self.after * self._sum(self.rows) / self._sum(self.start)
        is_inside = (relative > self.lower * (1 + 1e-12)) & (relative < self.upper * (1 - 1e-12))
        return self.rows & ~is_inside

    def apply(self, weights: Floats) -> Floats:
        return self._trimmed([weights], [self.rows.astype(np.float64)])[0]

    def repeat(self, batch: ReplicateBatch) -> ReplicateBatch:
        """A row that a replicate draws twice stands for two rows, each with its own limit."""
        per_draw = np.divide(1, batch.base, out=np.zeros(len(self.rows)), where=self.rows)
        counts = [drawn * per_draw for drawn in batch.drawn]
        return replace(batch, weights=self._trimmed(batch.weights, counts))

    def _trimmed(self, sets: Sequence[Floats], counts: Sequence[Floats]) -> list[Floats]:
        limits, threads = (self.lower, self.upper), thread_count()
        if self.count == 1:
            return _core.trimmed(sets, counts, limits, threads)
        found, order = [weights.copy() for weights in sets], np.argsort(self.waves, kind="stable")
        for rows in np.split(order, np.cumsum(np.bincount(self.waves)))[: self.count]:
            own, drawn = ([values.take(rows) for values in each] for each in (sets, counts))
            for weights, trimmed in zip(
                found, _core.trimmed(own, drawn, limits, threads), strict=True
            ):
                weights[rows] = trimmed
        return found

    def _sum(self, values: np.ndarray) -> Floats:
        """For each row, its wave's sum; or 1, to divide by, where there is none."""
        (sums,) = cell_sums([values.astype(np.float64)], self.waves, self.count)
        return np.append(np.where(sums == 0, 1, sums), 1).take(self.waves)

    def _linearize(self) -> Linearization:
        """Weight that one row gains or loses is shared by the free rows, and so meets their mean z.

        The limits move with the mean weight. That shifts weight between the free and the fixed
        rows, and so meets the fixed rows' excess over that mean.
        """
        fixed, before, after = self.fixed, self.start * self.rows, self.after
        free, x = self.rows & ~fixed, cell_indicators(self.count)
        of_mean = free / self._sum(after * free)
        (held,) = cell_sums([after * fixed], self.waves, self.count)
        of_excess = fixed - of_mean * np.append(held, 0).take(self.waves)
        by_weight, by_row = -before / self._sum(before), self.rows / self._sum(self.rows)
        mean = Regression(self.waves, x, np.asarray, of_mean, after * free - before, after * fixed)
        excess = Regression(self.waves, x, np.asarray, of_excess, by_weight, by_row)
        return Linearization([mean, excess], fixed)
