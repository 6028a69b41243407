"""Totals and ratios of one sample, for all its groups at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self, TypeAlias

import numpy as np

from survey_rs._frames import Bools, Floats
from survey_rs._inference import intervals
from survey_rs._inference.deviations import Deviations, Linearized, Replicated, batches
from survey_rs._inference.estimate import Estimate
from survey_rs._inference.parts import Part
from survey_rs._inference.profiles import Profile
from survey_rs._variance import Grouping, Scheme

#: A finite number for each row. It is made on demand, since a category needs one per level.
Values: TypeAlias = Callable[[], Floats]


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """A scheme's rows in groups, less those that an analysis leaves out."""

    scheme: Scheme
    groups: Grouping
    #: What its part of an estimate's error is called.
    name: str = "sample"

    @classmethod
    def of(cls, scheme: Scheme, groups: Grouping | None = None, name: str = "sample") -> Self:
        """Those of the rows that have weight."""
        groups = groups or Grouping.single(len(scheme.weights))
        return cls(scheme, groups.where(scheme.weights > 0), name)

    @cached_property
    def sizes(self) -> tuple[np.ndarray, np.ndarray, Floats]:
        """Per group: rows, clusters and degrees of freedom."""
        return self.scheme.sizes(self.groups)

    @cached_property
    def profile(self) -> Profile | None:
        return Profile.of(self.scheme, self.groups)

    @property
    def share_bounds(self) -> intervals.Bounds:
        return partial(intervals.logit, rows=self.sizes[0])

    def mean(self, values: Floats) -> Estimate:
        return next(self.means([lambda: values]))

    def means(self, arrays: Sequence[Values]) -> Iterator[Estimate]:
        """Σ w v / Σ w, for each array v."""
        return self.ratios(arrays, np.ones(len(self.groups.codes)))

    def totals(self, arrays: Sequence[Values]) -> Iterator[Estimate]:
        """Σ w v, for each array v. With no rows in a group, a total of zero would be a guess."""
        return self.ratios(arrays, None)

    def ratios(self, arrays: Sequence[Values], over: Floats | None) -> Iterator[Estimate]:
        """Σ w v / Σ w `over`, for each array v."""
        cells = max(len(self.groups.codes), self.scheme.replicate_count * self.groups.count)
        estimate = self._replicated if self.scheme.replication else self._linearized
        for batch in batches(len(arrays), cells):
            yield from estimate([arrays[number] for number in batch], over)

    def _linearized(self, arrays: list[Values], over: Floats | None) -> Iterator[Estimate]:
        scheme, groups, made = self.scheme, self.groups, [array() for array in arrays]
        totals = scheme.totals(made if over is None else [*made, over], groups)
        values = totals if over is None else _quotients(totals)

        def linearized(v: Floats, ratios: Floats) -> Floats:
            if over is None:
                return v
            inverse = np.divide(
                1, totals[:, -1], out=np.zeros(groups.count), where=~np.isnan(ratios)
            )
            return (v - groups.per_row(np.nan_to_num(ratios)) * over) * groups.per_row(inverse)

        variances = scheme.variances([*map(linearized, made, values.T)], groups)
        for array, ratios, variance in zip(arrays, values.T, variances.T, strict=True):
            z = Linearized(scheme, groups, lambda _, a=array, r=ratios: linearized(a(), r))  # type: ignore[misc]
            yield self.estimate(ratios, variance, z)

    def _replicated(self, arrays: list[Values], over: Floats | None) -> Iterator[Estimate]:
        scheme, groups = self.scheme, self.groups
        made = [array() for array in arrays] + ([] if over is None else [over])
        totals, replicate_totals = (
            scheme.totals(made, groups),
            scheme.replicate_totals(made, groups),
        )
        values, replicates = totals, replicate_totals
        if over is not None:
            values, replicates = _quotients(totals), _quotients(replicate_totals)
        for at, ratios in enumerate(values.T):
            deviations = Replicated(scheme.replicates, ratios, replicates[..., at])
            variances = deviations.variances()
            if over is not None and (still := variances <= (1e-12 * ratios) ** 2).any():
                # Where a group's weight moves and its rows differ, yet the ratio never changes,
                # the group lies within one of the clusters that the replicates stand for.
                steady = np.isclose(replicate_totals[..., -1], totals[:, -1], rtol=1e-9, atol=0)
                gaps = np.abs(made[at] - groups.per_row(np.nan_to_num(ratios)) * over)
                differ: Bools = scheme.totals([gaps], groups)[:, 0] > 1e-9 * np.abs(totals[:, at])
                variances[still & differ & ~steady.all(0)] = np.nan
            yield self.estimate(ratios, variances, deviations)

    def estimate(self, values: Floats, variances: Floats, deviations: Deviations) -> Estimate:
        """A group with no rows has no value, and one within a single cluster has no variance."""
        rows, clusters, df = self.sizes
        values = np.where(rows > 0, values, np.nan)
        variances = np.where((clusters > 1) & ~np.isnan(values), variances, np.nan)
        return Estimate.of(values, {self.name: Part(variances, df, deviations, self.profile)})


def _quotients(totals: Floats) -> Floats:
    """The last axis divided by its final entry; NaN where that is zero."""
    divisor = totals[..., -1:]
    return totals[..., :-1] / np.where(divisor == 0, np.nan, divisor)
