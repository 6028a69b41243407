"""Totals and ratios of one sample, for all its groups at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Self, TypeAlias

import numpy as np

from survey_rs._frames import Floats
from survey_rs._inference.baseline import Baseline, MakeBaseline
from survey_rs._inference.deviations import Deviations, Linearized, Replicated
from survey_rs._inference.estimate import Estimate
from survey_rs._inference.parts import Part
from survey_rs._inference.profiles import Profile
from survey_rs._inference.shares import CountBounds, ShareBounds
from survey_rs._inference.summands import Arrays, Indicators, Summands, linearized
from survey_rs._variance import Grouping, Scheme, batches
from survey_rs._variance.bins import Bins
from survey_rs._variance.leverage import Adjustment, usable_df
from survey_rs._variance.replicated import check_replicated_size

#: Up to this many sets of rows, each takes a pass of its own.
FEW_BINS = 3
#: Up to this many shares, a covariance of any of them is read from that of all.
MAX_JOINT_CELLS = 2_000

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
        return self.scheme.totals([self._ones], self.groups)[:, 0]

    @property
    def count_bounds(self) -> CountBounds:
        return CountBounds(self.share_bounds, self.weight_sums)

    def mean(self, values: Floats) -> Estimate:
        return next(self.means([lambda: values]))

    def means(self, arrays: Sequence[Values]) -> Iterator[Estimate]:
        """Σ w v / Σ w, for each array v."""
        return self.ratios(arrays, self._ones)

    def totals(self, arrays: Sequence[Values]) -> Iterator[Estimate]:
        """Σ w v, for each array v. With no rows in a group, a total of zero would be a guess."""
        return self.ratios(arrays, None)

    def ratios(self, arrays: Sequence[Values], over: Floats | None) -> Iterator[Estimate]:
        """Σ w v / Σ w `over`, for each array v."""
        adjustment, height = self._adjustment(over), max(len(self.groups.codes), self._cells)
        for batch in batches(len(arrays), height):
            chosen = [arrays[number] for number in batch]
            summands = Arrays(self.scheme, self.groups, over, [array() for array in chosen])
            yield from self._each(summands, chosen, adjustment)

    def of_bins(self, bins: Bins, *, total: bool) -> Iterator[Estimate]:
        """The share of each of these sets of rows, or its weight in `total`."""
        arrays = [partial(bins.indicator, number) for number in range(bins.count)]
        over = None if total else self._ones
        if not self._has_one_pass(bins):
            yield from self.ratios(arrays, over)
            return
        adjustment = self._adjustment(over)
        for batch in batches(bins.count, 2 * self._cells):
            summands = Indicators(self.scheme, self.groups, over, bins.take(batch))
            yield from self._each(summands, arrays[batch.start : batch.stop], adjustment)

    def reported_bins(self, bins: Bins, *, total: bool) -> Iterator[Estimate]:
        """`of_bins`, only to be reported: an estimate may have a run of sets in each group."""
        if not self._has_one_pass(bins):
            bounds = self.count_bounds if total else self.share_bounds
            yield from (each.with_bounds(bounds) for each in self.of_bins(bins, total=total))
            return
        over = None if total else self._ones
        adjustment = self._adjustment(over)
        for batch in batches(bins.count, 2 * self._cells):
            summands = Indicators(self.scheme, self.groups, over, bins.take(batch))
            figures = summands.values, *self._variances(summands, adjustment)[:2]
            baseline = cache(summands.baseline)
            # In short runs, the intervals' many arrays stay small.
            for run in batches(len(batch), 32 * self.groups.count):
                groups, sets = np.divmod(np.arange(self.groups.count * len(run)), len(run))
                entries = groups, sets + run.start
                values, variances, adjusted = (each[entries] for each in figures)
                part = self.part_by_entry(groups, variances + 0 * values, adjusted, adjustment)
                values = np.where(self.sizes[0].take(groups) > 0, values, np.nan)
                estimate = Estimate.of(values, {self.name: part})
                estimate = replace(estimate, baseline=partial(_taken, baseline, entries))
                shares = self.share_bounds.take(groups)
                yield estimate.with_bounds(
                    CountBounds(shares, self.weight_sums.take(groups)) if total else shares
                )

    def _has_one_pass(self, bins: Bins) -> bool:
        if bins.count <= FEW_BINS:
            return False
        scheme = self.scheme
        return bool(not scheme.steps or scheme.replication or scheme.expansions())

    @property
    def _cells(self) -> int:
        """The totals that are held for each summand."""
        return max(self.scheme.replicate_count, 1) * self.groups.count

    @cached_property
    def _ones(self) -> Floats:
        """The divisor of a mean."""
        return np.ones(len(self.groups.codes))

    @cached_property
    def _adjustment_of_means(self) -> Adjustment:
        return Adjustment.of(self.scheme, self.groups, self._ones)

    def _adjustment(self, over: Floats | None) -> Adjustment | None:
        if self.adjustment is None and self.scheme.is_adjusted and not self.scheme.hides_clusters:
            if over is self._ones:
                return self._adjustment_of_means
            return Adjustment.of(self.scheme, self.groups, over)
        return self.adjustment

    def _each(
        self, summands: Summands, arrays: Sequence[Values], adjustment: Adjustment | None
    ) -> Iterator[Estimate]:
        """An estimate of each summand, which `arrays` can make again."""
        scheme, groups, over, inverses = self.scheme, self.groups, summands.over, summands.inverses
        variances, adjusted, replicates = self._variances(summands, adjustment)
        ratios, of_all, joint = summands.values.T, None, None
        if isinstance(summands, Indicators):
            of_all = cache(summands.baseline)
            joint = cache(summands.covariance) if ratios.size <= MAX_JOINT_CELLS else None

        def scores(array: Values, own: Floats, _: int = 0) -> Floats:
            return linearized(array(), over, groups, own, inverses)

        def baseline(at: int) -> Baseline:
            if of_all:
                return of_all().take((slice(None), at))
            of_scores = Baseline.of_mean(scores(arrays[at], ratios[at]), scheme.weights, groups)
            cases = groups.where(arrays[at]() == 1).sizes()
            return replace(of_scores.times(self.weight_sums), cases=cases)

        for at, (array, values) in enumerate(zip(arrays, ratios, strict=True)):
            z, place = partial(scores, array, values), joint and (joint, at)
            deviations: Deviations = Linearized(scheme, groups, z, joint=place)
            if replicates is not None:
                deviations = Replicated(scheme.replicates, values, replicates[..., at])
            part = self.part(values, variances[:, at], deviations, adjustment)
            part = replace(part, adjusted=adjusted[:, at])
            estimate = Estimate.of(np.where(self.sizes[0] > 0, values, np.nan), {self.name: part})
            yield replace(estimate, baseline=partial(baseline, at))

    def _variances(
        self, summands: Summands, adjustment: Adjustment | None
    ) -> tuple[Floats, Floats, Floats | None]:
        """The estimates' variances, those that intervals take, and any replicates."""
        scheme, values, replicates = self.scheme, summands.values, None
        if scheme.replication is None:
            variances = summands.variances(scheme)
        else:
            check_replicated_size(scheme.replicate_count, self.groups.count)
            replicate_totals = summands.replicate_totals()
            replicates = summands.estimates(replicate_totals)
            variances = scheme.replicates.variances(replicates, values)
            # A calibration may fix a ratio too, and known clusters need no such sign.
            is_telling = summands.over is not None and (scheme.hides_clusters or not scheme.steps)
            if is_telling and (still := variances <= (1e-12 * values) ** 2).any():
                # Where a group's weight moves and its rows differ, yet the ratio never changes,
                # the group lies within one of the clusters that the replicates stand for.
                divisors = replicate_totals[..., -1], summands.totals[:, -1]
                moves = ~np.isclose(*divisors, rtol=1e-9, atol=0).all(0, keepdims=True).T
                differ = summands.distances() > 1e-9 * np.abs(values)
                variances[still & differ & moves] = np.nan
        if adjustment is None:
            return variances, variances, replicates
        return variances, adjustment.raised(scheme, summands.variances, variances), replicates

    def part_by_entry(
        self, groups: np.ndarray, variances: Floats, adjusted: Floats, adjustment: Adjustment | None
    ) -> Part:
        """`part`, for any number of entries from each group."""
        zeros = np.zeros(self.groups.count)
        part = self.part(zeros, zeros, None, adjustment).take(groups)
        # The groups' zeros are NaN where they have no variance.
        return replace(part, variances=variances + part.variances, adjusted=adjusted)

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


def _taken(make: MakeBaseline, entries: object) -> Baseline:
    return make().take(entries)
