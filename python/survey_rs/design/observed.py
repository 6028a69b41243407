"""A design's own columns, as statistics see them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any, Self

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, listing
from survey_rs._frames import (
    Bools,
    Floats,
    Outcome,
    Predictors,
    Variable,
    read_numbers,
    without_nan,
)
from survey_rs._frames.columns import read_column, read_condition
from survey_rs._inference import Estimate, GroupedRows
from survey_rs._inference.deviations import Replicated
from survey_rs._inference.grouped import FEW_BINS
from survey_rs._inference.intervals import skewed, symmetric
from survey_rs._jobs import check_cancelled, thread_count
from survey_rs._variance import NO_GROUP, Grouping, Scheme
from survey_rs._variance.bins import Bins
from survey_rs.design.data import DesignData
from survey_rs.stats.observed import Distributed, Functional, RowValues
from survey_rs.terms.response import Response, Whole


@dataclass(frozen=True, eq=False)
class DesignColumns(Distributed):
    """Columns in the `rows` that have weight, meet any condition, and know them all."""

    data: DesignData
    columns: Sequence[pl.Series]
    rows: GroupedRows
    #: Gives the first column in the whole sample.
    whole: Whole
    #: The rows before the condition was applied, if there is one.
    unconditional: GroupedRows | None = None
    condition: Bools | None = None

    @classmethod
    def read(
        cls,
        data: DesignData,
        scheme: Scheme,
        groups: Grouping,
        items: Sequence[Outcome],
        where: Outcome | None,
        in_whole: Callable[[Outcome], pl.Series | None],
    ) -> Self:
        def whole() -> pl.Series | None:
            return in_whole(items[0])

        frame = data.read(items)
        columns = [read_column(frame, item) for item in items]
        known = groups
        for series in (column.alias("") for column in columns):
            if series.has_nulls() or (series.dtype.is_float() and series.is_nan().any()):
                known = known.where(without_nan(series).is_not_null().to_numpy())
        rows = GroupedRows.of(scheme, known)
        if columns and (rows.groups.codes == NO_GROUP).all():
            raise _nothing_known(columns, scheme.weights > 0)
        if where is None:
            return cls(data, columns, rows, whole)
        met = read_condition(data.read([where], "where"), where, "where")
        inside = GroupedRows(scheme, rows.groups.where(met))
        return cls(data, columns, inside, whole, GroupedRows.of(scheme, groups), met)

    @cached_property
    def variable(self) -> Variable:
        return self._first.variables[0] if self.columns else Variable("count")

    @property
    def members(self) -> Mapping[str, Grouping]:
        return {"n": self.rows.groups}

    @cached_property
    def counts(self) -> dict[str, np.ndarray]:
        return {"n": self.rows.sizes[0]}

    @cached_property
    def numbers(self) -> Sequence[Floats]:
        pairs = zip(*read_numbers(self.columns), strict=True)
        return [np.nan_to_num(values) if has_nulls else values for values, has_nulls in pairs]

    def estimates(self, *, total: bool) -> Iterator[Estimate]:
        if self.variable.is_category:
            found = self.rows.of_bins(self._levels, total=total)
        else:
            found = (self.rows.totals if total else self.rows.means)(self._arrays)
        if total:
            totals = map(self._zero_where_unmet, found)
            if self.columns and self._is_share:
                return map(partial(Estimate.with_bounds, bounds=self.rows.count_bounds), totals)
            if not self.rows.scheme.is_adjusted:
                return totals
            return map(self._skewed_unless_signed, totals)
        return map(self.as_share, found) if self._is_share else found

    def reported(self, *, total: bool) -> Iterator[Estimate]:
        if self.variable.is_category and self.condition is None:
            return self.rows.reported_bins(self._levels, total=total)
        return self.estimates(total=total)

    def shares_below(self, points: Sequence[Floats]) -> Iterator[Estimate]:
        if len(points) <= FEW_BINS:
            return super().shares_below(points)
        bins = Bins.below(self.numbers[0], points, self.rows.groups)
        return map(self.as_share, self.rows.of_bins(bins, total=False))

    def reported_below(self, points: Sequence[Floats]) -> Iterator[Estimate]:
        if len(points) <= FEW_BINS:
            return self.shares_below(points)
        bins = Bins.below(self.numbers[0], points, self.rows.groups)
        return self.rows.reported_bins(bins, total=False)

    @property
    def classic(self) -> tuple[GroupedRows, np.ndarray] | None:
        return None if self.rows.scheme.is_adjusted else (self.rows, self._first.columns[0])

    def ratios(self) -> Iterator[Estimate]:
        """The first column's totals over that of the second."""
        (over,), _ = read_numbers(self.columns[1:])
        rows, over = self.rows, np.nan_to_num(over)
        ratios = rows.ratios(self._arrays, over)
        if not self._is_share or over.min() < 0:
            return ratios
        # A rate is a count of cases over a divisor, and has the bounds of that count.
        counts, divisors = rows.count_bounds, rows.scheme.totals([over], rows.groups)[:, 0]
        sizes = counts.sizes / np.where(divisors > 0, divisors, np.nan)
        return map(partial(Estimate.with_bounds, bounds=replace(counts, sizes=sizes)), ratios)

    def means(self, functions: Sequence[RowValues]) -> Iterator[Estimate]:
        rows, numbers = self.rows, self.numbers
        return rows.means([partial(function, rows.groups, numbers) for function in functions])

    def as_share(self, estimate: Estimate) -> Estimate:
        return estimate.with_bounds(self.rows.share_bounds)

    @cached_property
    def distribution(self) -> _core.Distributions:
        groups, weights = self.rows.groups, self.rows.scheme.weights
        return _core.Distributions(
            self.numbers[0], weights, groups.codes, groups.count, thread_count()
        )

    def on_replicates(self, estimate: Estimate, functional: Functional) -> Estimate:
        if self.rows.scheme.replication is None:
            return estimate
        # Sorted once, the values cost each replicate a single pass.
        order, groups = np.argsort(self.numbers[0]), self.rows.groups
        y, codes = self.numbers[0].take(order), groups.codes.take(order)

        def evaluate(weights: Floats) -> Floats:
            ordered = weights.take(order)
            return functional(_core.Distributions(y, ordered, codes, groups.count, thread_count()))

        return self._replicated(evaluate, estimate)

    def custom(self, function: Callable[[pl.DataFrame, pl.Series], float]) -> Estimate:
        if self.rows.scheme.replication is None:
            raise SurveyError(
                "A custom statistic takes its variance from replicates. Call bootstrap() or "
                "jackknife() on the design first."
            )
        order = np.argsort(self.rows.groups.codes, kind="stable")
        members = np.split(order, np.cumsum(self.rows.sizes[0]))[:-1]
        every_column = self.data.collect()
        frames = [every_column[rows] for rows in members]

        def in_group(frame: pl.DataFrame, weights: Floats) -> float:
            if not weights.any():
                return np.nan
            value = function(frame.clone(), pl.Series("weight", weights))
            if value is not None and not isinstance(value, Real):
                raise SurveyError(
                    f"A custom statistic must give a number; got {type(value).__name__}."
                )
            return np.nan if value is None or np.isinf(value) else float(value)

        def evaluate(weights: Floats) -> Floats:
            check_cancelled()
            pairs = zip(frames, members, strict=True)
            return np.array([in_group(frame, weights.take(rows)) for frame, rows in pairs])

        # Nothing is known of the function, so it gets the degrees of freedom of a mean.
        return self._replicated(evaluate, self.rows.mean(np.zeros(self.data.height)))

    def _replicated(self, evaluate: Callable[[Floats], Floats], linearized: Estimate) -> Estimate:
        scheme, count = self.rows.scheme, self.rows.groups.count
        sets = (w for batch in scheme.replicate_batches() for w in scheme.replicate_weights(batch))
        values, replicates = (
            evaluate(scheme.weights),
            np.reshape([*map(evaluate, sets)], (-1, count)),
        )
        deviations = Replicated(scheme.replicates, values, replicates)
        ((name, part),) = linearized.parts.items()
        variances = np.where(np.isnan(part.variances + values), np.nan, deviations.variances())
        part = replace(
            part, variances=variances, deviations=deviations, adjusted=variances * part.inflation
        )
        return Estimate.of(values, {name: part})

    def _skewed_unless_signed(self, total: Estimate) -> Estimate:
        values, rows = self._arrays[0](), self.rows
        is_signed = np.zeros(rows.groups.count, bool)
        if values.min() < 0:
            is_signed = rows.groups.where(values < 0).sizes() > 0

        def bounds(*figures: Any) -> tuple[Floats, Floats]:
            lower, upper = np.where(is_signed, symmetric(*figures), skewed(*figures))
            return lower, upper

        return replace(total, bounds=bounds)

    def _zero_where_unmet(self, total: Estimate) -> Estimate:
        """In a group where no row meets the condition, the total is zero and not unknown."""
        if self.unconditional is None or self.condition is None:
            return total
        (meeting,) = self.rows.scheme.totals(
            [self.condition.astype(np.float64)], self.unconditional.groups
        ).T
        if not (unmet := (meeting == 0) & (self.unconditional.sizes[0] > 0)).any():
            return total
        ((name, part),) = total.parts.items()
        part = replace(part, variances=np.where(unmet, 0, part.variances))
        return replace(total, values=np.where(unmet, 0, total.values), parts={name: part})

    @cached_property
    def _first(self) -> Predictors:
        return Predictors.learn(self.columns[0].to_frame(), [self.columns[0].name])

    @property
    def _arrays(self) -> list[Callable[[], Floats]]:
        """The arrays to total: the first column's values, or an indicator for each level."""
        if not self.columns:
            return [partial(np.ones, self.data.height)]
        (values,), (has_nulls,) = self._first.columns, self._first.has_nulls
        if not self.variable.is_category:
            return [lambda: np.nan_to_num(values) if has_nulls else values]
        return [partial(self._levels.indicator, code) for code in range(self._levels.count)]

    @cached_property
    def _levels(self) -> Bins:
        return Bins.of_levels(self._first.columns[0], len(self.variable.levels))

    @property
    def _is_share(self) -> bool:
        weights = self.rows.scheme.weights
        return Response.decide(self.variable, self.columns[0], weights, self.whole).is_share


def _nothing_known(columns: Sequence[pl.Series], has_weight: Bools) -> SurveyError:
    """Names the column that is empty or, if each has values, all of them."""
    empty = [c for c in columns if without_nan(c.alias("")).filter(has_weight).is_null().all()]
    if empty or len(columns) == 1:
        name = (empty or columns)[0].name
        return SurveyError(f"Column {name!r} has no known value in a row of positive weight.")
    names = listing(column.name for column in columns)
    return SurveyError(f"No row of positive weight has a known value in all of {names}.")
