"""Totals and ratios of one sample, for all its groups at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Self, TypeAlias

import numpy as np

from survey_rs._frames import Floats
from survey_rs._inference.baseline import Baseline
from survey_rs._inference.deviations import Deviations, Linearized, Replicated, batches
from survey_rs._inference.estimate import Estimate
from survey_rs._inference.parts import Part
from survey_rs._inference.profiles import Profile
from survey_rs._inference.shares import CountBounds, ShareBounds
from survey_rs._variance import Grouping, Scheme
from survey_rs._variance.leverage import Adjustment, usable_df

#: A finite number for each row. It is made on demand, since a category needs one per level.
Values: TypeAlias = Callable[[], Floats]


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """A scheme's rows in groups, less those that an analysis leaves out."""

    scheme: Scheme
    groups: Grouping
    #: What its part of an estimate's error is called.
    name: str = "sample"
    #: In place of that of a plain total or ratio.
    adjustment: Adjustment | None = None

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

    @cached_property
    def share_bounds(self) -> ShareBounds:
        scheme, rows = self.scheme, self.sizes[0]
        weights = scheme.weights / scheme.weights.max()
        if not scheme.is_adjusted:
            weights = np.sign(weights)
        stage, corrected = scheme.structure.first_random_stage, weights
        if stage.fractions.any():
            # A later stage's variance remains however much of the first is taken.
            has_one_stage = len(scheme.structure.stages) == 1
            corrections = 1 - stage.fractions if has_one_stage else stage.fractions < 1
            corrected = weights * corrections.take(stage.row_strata.take(scheme.row_numbers))
        plain = replace(scheme, sample_weights=weights, rows=None)
        sums, squares = plain.totals([np.ones(len(weights)), corrected], self.groups).T
        with np.errstate(divide="ignore", invalid="ignore"):
            return ShareBounds(scheme.intervals, rows, sums**2 / squares)

    @cached_property
    def weight_sums(self) -> Floats:
        return self.scheme.totals([np.ones(len(self.groups.codes))], self.groups)[:, 0]

    @property
    def count_bounds(self) -> CountBounds:
        return CountBounds(self.share_bounds, self.weight_sums)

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
        scheme, groups = self.scheme, self.groups
        adjustment = self.adjustment
        if adjustment is None and scheme.is_adjusted and not scheme.hides_clusters:
            adjustment = Adjustment.of(scheme, groups, over)
        for batch in batches(
            len(arrays), max(len(groups.codes), scheme.replicate_count * groups.count)
        ):
            yield from self._ratios([arrays[number] for number in batch], over, adjustment)

    def _ratios(
        self, arrays: list[Values], over: Floats | None, adjustment: Adjustment | None
    ) -> Iterator[Estimate]:
        scheme, groups, made = self.scheme, self.groups, [array() for array in arrays]
        columns = made if over is None else [*made, over]
        totals = scheme.totals(columns, groups)
        values = totals if over is None else _quotients(totals)

        def linearized(v: Floats, ratios: Floats) -> Floats:
            if over is None:
                return v
            inverse = np.divide(
                1, totals[:, -1], out=np.zeros(groups.count), where=~np.isnan(ratios)
            )
            return (v - groups.per_row(np.nan_to_num(ratios)) * over) * groups.per_row(inverse)

        def on_demand(array: Values, ratios: Floats) -> Linearized:
            return Linearized(scheme, groups, lambda _: linearized(array(), ratios))

        def baseline(array: Values, ratios: Floats) -> Baseline:
            v = array()
            scores = Baseline.of_mean(linearized(v, ratios), scheme.weights, groups)
            return replace(scores.times(self.weight_sums), cases=groups.where(v == 1).sizes())

        z = cache(lambda: [*map(linearized, made, values.T)])
        deviations: list[Deviations]
        if scheme.replication is None:
            deviations = [*map(on_demand, arrays, values.T)]
            variances = scheme.variances(z(), groups)
        else:
            replicate_totals = scheme.replicate_totals(columns, groups, of_ratios=over is not None)
            replicates = replicate_totals if over is None else _quotients(replicate_totals)
            pairs = zip(values.T, np.moveaxis(replicates, 2, 0), strict=True)
            deviations = [Replicated(scheme.replicates, *pair) for pair in pairs]
            variances = scheme.replicates.variances(replicates, values)
            # A calibration may fix a ratio too, and known clusters need no such sign.
            is_telling = over is not None and (scheme.hides_clusters or not scheme.steps)
            if is_telling and (still := variances <= (1e-12 * values) ** 2).any():
                # Where a group's weight moves and its rows differ, yet the ratio never changes,
                # the group lies within one of the clusters that the replicates stand for.
                steady = np.isclose(replicate_totals[..., -1], totals[:, -1], rtol=1e-9, atol=0)
                distances = scheme.totals([np.abs(column) for column in z()], groups)
                differ = distances > 1e-9 * np.abs(values)
                variances[still & differ & ~np.all(steady, axis=0, keepdims=True).T] = np.nan
        adjusted = adjustment.variances(scheme, z, groups, variances) if adjustment else variances
        for at, each in enumerate(deviations):
            part = self.part(values[:, at], variances[:, at], each, adjustment)
            part = replace(part, adjusted=adjusted[:, at])
            known = np.where(self.sizes[0] > 0, values[:, at], np.nan)
            estimate = Estimate.of(known, {self.name: part})
            yield replace(estimate, baseline=partial(baseline, arrays[at], values[:, at]))

    def part(
        self,
        values: Floats,
        variances: Floats,
        deviations: Deviations | None,
        adjustment: Adjustment | None = None,
    ) -> Part:
        """A group within a single cluster has no variance."""
        rows, clusters, nominal = self.sizes
        known = (rows > 0) & self.scheme.is_measurable(self.groups, clusters)
        df = (
            np.where(known, usable_df(self.scheme, adjustment.df, nominal), 0)
            if adjustment
            else nominal
        )
        variances = np.where(known & ~np.isnan(values), variances, np.nan)
        return Part(variances, df, deviations, self.profile, nominal_df=nominal)


def _quotients(totals: Floats) -> Floats:
    """The last axis divided by its final entry; NaN where that is zero."""
    divisor = totals[..., -1:]
    return totals[..., :-1] / np.where(divisor == 0, np.nan, divisor)
