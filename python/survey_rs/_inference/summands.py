"""What a sample totals in each of its groups: arrays of values, or the indicators of bins.

Either gives totals with a column for each summand and, if it is a ratio, one more for the divisor.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from survey_rs._frames import Floats
from survey_rs._variance import Grouping, Scheme
from survey_rs._variance.bins import Bins
from survey_rs._variance.leverage import variances_in_batches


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
        divisors = totals[..., -1:]
        return totals[..., :-1] / np.where(divisors == 0, np.nan, divisors)

    @cached_property
    def inverses(self) -> Floats:
        """Of the divisors, or zero where they are."""
        divisors = self.totals[:, -1]
        return np.divide(1, divisors, out=np.zeros(len(divisors)), where=divisors != 0)


def linearized(
    values: Floats, over: Floats | None, groups: Grouping, ratios: Floats, inverses: Floats
) -> Floats:
    """The values whose total errs as each group's ratio does."""
    if over is None:
        return values
    return (values - groups.per_row(np.nan_to_num(ratios)) * over) * groups.per_row(inverses)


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

    def distances(self) -> Floats:
        return 2 * self.values * (1 - self.values)

    @cached_property
    def _ones(self) -> list[Floats]:
        return [np.ones(len(self.groups.codes))]


Summands: TypeAlias = Arrays | Indicators
