"""What a sample totals in each of its groups: arrays of values, or the indicators of bins.

Either gives totals with a column for each summand and, if it is a ratio, one more for the divisor.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from survey_rs._frames import Floats
from survey_rs._inference.baseline import Baseline
from survey_rs._variance import Grouping, Scheme
from survey_rs._variance.bins import Bins
from survey_rs._variance.expansion import CANCELLED
from survey_rs._variance.leverage import variances_in_batches
from survey_rs._variance.totals import batches, joined


@dataclass(frozen=True, eq=False)
class _Totalled:
    scheme: Scheme
    groups: Grouping
    #: The values whose total is the divisor.
    over: Floats | None

    @cached_property
    def totals(self) -> Floats:
        raise NotImplementedError

    @cached_property
    def values(self) -> Floats:
        return self.estimates(self.totals)

    def estimates(self, totals: Floats) -> Floats:
        """From totals on the last axis; NaN where the divisor is zero."""
        if self.over is None:
            return totals
        runs = (totals[run.start : run.stop] for run in batches(len(totals), totals[:1].size or 1))
        return joined(map(_quotients, runs), len(totals)) if len(totals) else totals[..., :-1]

    @cached_property
    def inverses(self) -> Floats:
        """Of the divisors, or zero where they are."""
        divisors = self.totals[:, -1]
        return np.divide(1, divisors, out=np.zeros(len(divisors)), where=divisors != 0)


def _quotients(totals: Floats) -> Floats:
    divisors = totals[..., -1:]
    return totals[..., :-1] / np.where(divisors == 0, np.nan, divisors)


def linearized(
    values: Floats, over: Floats | None, groups: Grouping, ratios: Floats, inverses: Floats
) -> Floats:
    """The values whose total errs as each group's ratio does."""
    if over is None:
        return values
    # In place, since a new array costs more than the arithmetic.
    residuals = groups.per_row(np.where(np.isnan(ratios), 0, -ratios)) * over
    residuals += values
    residuals *= groups.per_row(inverses)
    return residuals


@dataclass(frozen=True, eq=False)
class Arrays(_Totalled):
    arrays: Sequence[Floats]

    @cached_property
    def totals(self) -> Floats:
        return self.scheme.totals(self._columns, self.groups)

    def replicate_totals(self) -> Floats:
        is_ratio = self.over is not None
        return self.scheme.replicate_totals(self._columns, self.groups, of_ratios=is_ratio)

    def variances(
        self, scheme: Scheme, factors: Floats | None = None, pulled_back: Floats | None = None
    ) -> Floats:
        return variances_in_batches(self._linearized, self.groups, scheme, factors, pulled_back)

    def distances(self) -> Floats:
        """How far a group's rows are from its ratio, on average."""
        return self.scheme.totals([np.abs(column) for column in self._linearized], self.groups)

    @property
    def _columns(self) -> Sequence[Floats]:
        return self.arrays if self.over is None else [*self.arrays, self.over]

    @cached_property
    def _linearized(self) -> list[Floats]:
        pairs = zip(self.arrays, self.values.T, strict=True)
        return [linearized(v, self.over, self.groups, ratios, self.inverses) for v, ratios in pairs]


@dataclass(frozen=True, eq=False)
class Indicators(_Totalled):
    """Their divisor, if they have one, is the group's weight."""

    bins: Bins

    @cached_property
    def totals(self) -> Floats:
        found = self.bins.totals(self.groups, lambda c: self.scheme.totals(self._ones, c)[:, 0])
        return found[:, :-1] if self.over is None else found

    def replicate_totals(self) -> Floats:
        scheme, is_ratio = self.scheme, self.over is not None
        found = self.bins.totals(self.groups, lambda c: scheme.reweighted(self._ones, c)[..., 0])
        found = found if is_ratio else found[..., :-1]
        return scheme.by_single_cluster_rule(found, lambda: self.totals, self.groups, is_ratio)

    def variances(
        self, scheme: Scheme, factors: Floats | None = None, pulled_back: Floats | None = None
    ) -> Floats:
        if self.over is None:
            zeros = np.zeros(self.values.shape)
            return self.bins.variances(self.groups, zeros, scheme, factors, pulled_back)
        shares = np.nan_to_num(self.values)
        variances = self.bins.variances(self.groups, shares, scheme, factors, pulled_back)
        return variances * self.inverses[:, None] ** 2

    def baseline(self) -> Baseline:
        """With a row per group, and a column per set."""
        counts, values = self.bins.totals(self.groups, Grouping.sizes), self.values
        sizes = 1 if self.over is not None else self.scheme.totals(self._ones, self.groups)
        rows = np.broadcast_to(counts[:, -1:], values.shape)
        return Baseline(rows, counts[:, :-1], np.where(rows > 0, values * (sizes - values), np.nan))

    def covariance(self) -> Floats:
        """By linearization, with axes of groups, sets, groups and sets."""
        bins, count = self.bins, self.groups.count
        cells = self.scheme.covariance(self._ones, self.groups.crossed(bins.codes, bins.count + 1))
        every = Bins(np.arange(bins.count + 1, dtype=np.uint32), bins.places, bins.is_cumulative)
        slopes = np.array([[every.indicator(number) for number in range(bins.count)]])
        if self.over is not None:
            slopes = (slopes - np.nan_to_num(self.values)[..., None]) * self.inverses[:, None, None]
        half = (slopes @ cells.reshape(count, bins.count + 1, -1)).reshape(count * bins.count, -1)
        whole = slopes @ half.T.reshape(count, bins.count + 1, -1)
        whole = whole.reshape(len(half), -1)
        sizes = slopes**2 @ cells.diagonal().reshape(count, -1, 1)
        varies = whole.diagonal() > CANCELLED * sizes.ravel()
        return (whole * np.outer(varies, varies)).reshape(count, bins.count, count, bins.count)

    def distances(self) -> Floats:
        return 2 * self.values * (1 - self.values)

    @cached_property
    def _ones(self) -> list[Floats]:
        return [np.ones(len(self.groups.codes))]


Summands: TypeAlias = Arrays | Indicators
