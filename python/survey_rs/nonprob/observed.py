"""Volunteers' answers as statistics see them: what the estimators share."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import TypeAlias

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames import Bools, Floats, Variable
from survey_rs._inference import Estimate
from survey_rs._inference.baseline import Baseline
from survey_rs._inference.estimate import ROUNDING
from survey_rs._inference.grouped import FEW_BINS
from survey_rs._inference.profiles import Profile
from survey_rs._inference.shares import CountBounds, ShareBounds
from survey_rs._inference.summands import Indicators
from survey_rs._jobs import check_cancelled, thread_count
from survey_rs._variance import BATCH_CELLS, Grouping, Scheme, Structure, batches
from survey_rs._variance.bins import Bins
from survey_rs.nonprob.errors import Figure, estimate_of
from survey_rs.nonprob.groups import Membership
from survey_rs.nonprob.linear import Linear, Run, Side
from survey_rs.nonprob.local import ByChance, InGroups
from survey_rs.nonprob.outcomes import Answers
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.scores import MAX_STORED_CELLS
from survey_rs.nonprob.weighting import Weighting
from survey_rs.stats.observed import Distributed, RowValues

#: Pairs of a group and a volunteer who carries weight in its distribution (2 GB).
MAX_MASSES = 100_000_000

#: A level of the first outcome, which for a number is 0, any function of the outcomes, or the
#: indicators of many sets of volunteers.
Quantity: TypeAlias = int | RowValues | Bins
#: Some values in rising order, and the mass on each.
Steps: TypeAlias = tuple[Floats, Floats]
Runs: TypeAlias = Sequence[Callable[[], Run]]


@dataclass(frozen=True, eq=False)
class VolunteerColumns(Distributed):
    """Outcomes of the same volunteers, in groups. Those with a null in one are outside."""

    weighting: Weighting
    outcomes: Sequence[Answers]
    membership: Membership
    #: That of all the volunteers in scope, with the replicates of a bootstrap if there is one.
    scheme: Scheme

    @property
    @abstractmethod
    def _is_corrected(self) -> bool:
        """Whether its own estimates leave no `residual`."""

    @abstractmethod
    def _mean(self, run: Run, quantity: Quantity, corrected: bool) -> Linear: ...

    @abstractmethod
    def _size(self, run: Run, corrected: bool) -> Linear:
        """The number of people in each group who would answer."""

    @abstractmethod
    def _is_empty(self, run: Run) -> Bools:
        """The groups in which nobody meets the condition."""

    @property
    def _takes_bins(self) -> bool:
        """Whether many sets of volunteers can share their passes over the rows."""
        return False

    @property
    def samples(self) -> Samples:
        return self.weighting.samples

    @property
    def count(self) -> int:
        return self.membership.count

    @property
    def variable(self) -> Variable:
        return self.outcomes[0].variable if self.outcomes else Variable("count")

    @cached_property
    def answered(self) -> Bools:
        return np.all(
            [np.ones(self.samples.height, bool), *(o.known for o in self.outcomes)], axis=0
        )

    @cached_property
    def members(self) -> Mapping[str, Grouping | None]:
        volunteers = self._answering and self.samples.among_all(self._answering)
        reference = self.membership.reference
        weighted = reference and reference.where(self.samples.reference_weights > 0)
        return {"n": volunteers, "n_sample": volunteers, "n_reference": weighted}

    @cached_property
    def numbers(self) -> Sequence[Floats]:
        for outcome in self.outcomes:
            if outcome.variable.is_category:
                raise SurveyError(
                    f"{outcome.name!r} is a category, so it has no quantiles or distribution "
                    "function. Use mean() for its shares, or name the numeric outcomes in y."
                )
        return [outcome.column(0) for outcome in self.outcomes]

    def estimates(self, *, total: bool) -> Iterator[Estimate]:
        self._check_size_known(total)
        if not self.outcomes:
            return iter([self.estimate(None, total)])
        outcome = self.outcomes[0]
        estimates = (self.estimate(level, total) for level in range(outcome.width))
        if not outcome.response.is_share:
            return estimates
        if total:
            return map(self._as_count, estimates)
        return iter(summing_to_one([self.as_share(estimate) for estimate in estimates]))

    def reported(self, *, total: bool) -> Iterator[Estimate]:
        if not self._takes_bins or len(self.variable.levels) <= FEW_BINS:
            return self.estimates(total=total)
        self._check_size_known(total)
        outcome = self.outcomes[0]
        codes = np.nan_to_num(outcome.values, nan=outcome.width).astype(np.uint32)
        found = self._of_bins(Bins(codes, np.array(outcome.codes)), total)
        return map(self._as_count if total else self.as_share, found)

    def means(self, functions: Sequence[RowValues]) -> Iterator[Estimate]:
        return (self.estimate(function, False) for function in functions)

    def reported_below(self, points: Sequence[Floats]) -> Iterator[Estimate]:
        if not self._takes_bins or len(points) <= FEW_BINS:
            return self.shares_below(points)
        bins = Bins.below(self.numbers[0], points, self.runs[0]().groups("sample"))
        return map(self.as_share, self._of_bins(bins, False))

    def as_share(self, estimate: Estimate) -> Estimate:
        bounds = self._bounds.take(_by_entry(np.arange(self.count), estimate))
        share = _exact_at_edges(estimate)
        # A correction can carry a rare share just past its bounds.
        return replace(share, values=share.values.clip(0, 1)).with_bounds(bounds)

    def estimate(self, quantity: Quantity | None, total: bool) -> Estimate:
        """A mean or a total. That of None is a count, and that of bins can only be reported."""
        runs, is_corrected = self._runs_for(quantity), self._is_corrected
        estimate = self.gather(partial(self._figure, quantity, total, is_corrected), runs)
        if not is_corrected:
            corrected = self.gather(partial(self._figure, quantity, total, True), runs)
            estimate = replace(estimate, corrected=corrected, extrapolation=corrected.extrapolation)
        naive = np.ones(self.count)
        if quantity is not None:
            means = (r.mean("sample", self._read(r, quantity), self.answered) for r in _made(runs))
            naive = np.concatenate([mean.values for mean in means])
        sizes = _by_entry(self._sizes, estimate) if total else np.ones(len(naive))
        estimate = replace(estimate, variants={"naive": np.where(sizes == 0, 0, naive * sizes)})
        if quantity is None or (groups := self._answering) is None:
            return estimate

        def baseline() -> Baseline:
            """The design effect is against as many people as there are volunteers in the group."""
            values, weights = self._read(runs[0](), quantity), self.weighting.weights
            if not isinstance(values, Bins):
                return Baseline.of_mean(values, weights, groups).times(sizes)
            scheme = Scheme(weights, Structure.of_clusters(len(weights)))
            by_set = Indicators(scheme, groups, np.ones(len(weights)), values).baseline()
            return by_set.take(np.divmod(np.arange(len(sizes)), values.count)).times(sizes)

        return replace(estimate, baseline=baseline)

    def gather(self, figure_of: Callable[[Run], Figure], runs: Runs | None = None) -> Estimate:
        profile = Profile.of(self.scheme, self.members["n"])
        return estimate_of(runs or self.runs, figure_of, self.scheme, profile)

    @cached_property
    def runs(self) -> Runs:
        """All the groups at once, or as many as the volunteers' chances of them have room for."""
        groups, reference = self.membership.sample, self.membership.reference
        if groups is None:
            return self._runs_by_chance(MAX_STORED_CELLS)
        nowhere = InGroups.nowhere(len(self.samples.reference_weights), self.count)
        rows = nowhere if reference is None else InGroups.of(reference)
        run = Run(self.weighting, InGroups.of(groups), rows)
        return [lambda: run]

    @cached_property
    def _short_runs(self) -> Runs:
        """Those that leave room for a volunteer to have another value in each group."""
        return self.runs if self.membership.sample else self._runs_by_chance(BATCH_CELLS)

    def _runs_by_chance(self, cells: int) -> Runs:
        weighting, reference = self.weighting, self.membership.reference
        chances, size = self.membership.chances, max(1, cells // self.samples.height)
        assert reference is not None
        assert chances is not None

        @lru_cache(1)
        def run(start: int) -> Run:
            numbers = range(reference.count)[start : start + size]
            own = Grouping(reference.codes - np.uint32(start), len(numbers))
            rows = InGroups.of(own.where(own.codes < own.count))
            return Run(weighting, ByChance.of(chances(numbers)), rows, start)

        return [partial(run, start) for start in range(0, self.count, size)]

    def _runs_for(self, quantity: Quantity | None) -> Runs:
        if isinstance(quantity, Bins):
            return [partial(replace, self.runs[0](), bins=quantity)]
        return self._short_runs if callable(quantity) else self.runs

    def _of_bins(self, bins: Bins, total: bool) -> Iterator[Estimate]:
        """Estimates that each have a run of sets in each group."""
        schemes = self.scheme, self.samples.reference_scheme
        # An entry has a few numbers for each coefficient or replicate.
        depth = 4 * max(self.weighting.width, *(each.replicate_count for each in schemes), 8)
        for sets in batches(bins.count, depth * self.count):
            yield self.estimate(bins.take(sets), total)

    def _as_count(self, estimate: Estimate) -> Estimate:
        # A group of nobody has no unseen cases, however few volunteers it has.
        bounds, height = self._bounds, self.samples.height
        rows, effective = np.where(self._sizes > 0, (bounds.rows, bounds.effective_rows), height)
        bounds = replace(bounds, rows=rows, effective_rows=effective)
        groups = _by_entry(np.arange(self.count), estimate)
        count = replace(estimate, values=estimate.values.clip(0, sizes := self._sizes[groups]))
        return count.with_bounds(CountBounds(bounds.take(groups), sizes))

    def _check_size_known(self, is_needed: bool) -> None:
        if is_needed and self.samples.population_size is None:
            raise SurveyError(
                "Totals need the population's size, which the reference weights do not give: they "
                "average about 1, or sum to no more than the sample's size. Pass population_size=."
            )

    @cached_property
    def sample_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """Per group: the volunteers who answered, and the clusters of those who have weight."""
        groups = self._answering or Grouping.single(self.samples.height).where(self.answered)
        clusters = self.samples.scheme.sizes(groups.where(self.weighting.weights > 0))[1]
        return np.resize(groups.sizes(), self.count), np.resize(clusters, self.count)

    @property
    def volunteers(self) -> np.ndarray:
        """Per group, whether or not they answered."""
        groups = self.membership.sample
        return groups.sizes() if groups else np.full(self.count, self.samples.height)

    def _read(self, run: Run, quantity: Quantity) -> Floats | Bins:
        return quantity if isinstance(quantity, Bins) else self._values(run, quantity)

    def _values(self, run: Run, quantity: int | RowValues) -> Floats:
        """The volunteers' own. Those who count by chance have a row of them for each group."""
        if isinstance(quantity, int):
            return self.outcomes[0].column(quantity)
        height, count = self.samples.height, run.sample.count
        if isinstance(run.sample, InGroups):
            return quantity(
                run.sample.groups if count > 1 else Grouping.single(height), self.numbers
            )
        values = np.empty((count, height))
        for group, row in enumerate(values, run.start):
            check_cancelled()
            row[:] = quantity(Grouping(np.full(height, group, np.uint32), self.count), self.numbers)
        return values

    def _figure(self, quantity: Quantity | None, total: bool, corrected: bool, run: Run) -> Figure:
        is_zero = self._is_empty(run) & total & self.membership.is_conditional
        if quantity is None:
            size = self._size(run, corrected)
            answered = self.answered if ("weighted", None) in size.slopes else None
            return Figure(size, True, answered, np.ones(self.samples.height), is_zero)
        linear = self._mean(run, quantity, corrected)
        if total:
            linear = linear * self._size(run, corrected)
        return Figure(linear, total, self.answered, self._read(run, quantity), is_zero)

    @cached_property
    def _answering(self) -> Grouping | None:
        return self.membership.sample and self.membership.sample.where(self.answered)

    @cached_property
    def _sizes(self) -> Floats:
        sizes = [self._size(run, self._is_corrected).values for run in _made(self.runs)]
        return np.nan_to_num(np.concatenate(sizes))

    @cached_property
    def _bounds(self) -> ShareBounds:
        """Volunteers among whom an answer never occurs give no variance, but do not rule it out.

        They count by Kish's effective size, as a design's rows do.
        """
        rule, rows = self.samples.intervals, self.sample_sizes[0]
        effective = rows.astype(np.float64)
        if rule == "adjusted":
            runs = (self._under(run, True) for run in _made(self.runs))
            squares = np.hstack([r.portions("weighted", self.answered).moments()[0] for r in runs])
            effective = np.divide(1, squares, out=effective, where=squares > 0)
        return ShareBounds(rule, rows, effective, is_modelled=True)

    def _under(self, run: Run, corrected: bool) -> Run:
        """With the weights of the estimate, or with those of its correction."""
        return run

    # Distribution functions

    @cached_property
    def variant_distributions(self) -> Mapping[str, _core.Distributions]:
        return {"naive": self._distributions_under("sample")}

    def _distributions_under(self, side: Side) -> _core.Distributions:
        if (groups := self._answering) is None:
            order = np.argsort(self.numbers[0])
            ordered = self.numbers[0][order]
            return self._distributions(
                lambda run: [(ordered, run.shares(side, self.answered)[order])]
            )
        weights = self.runs[0]().weights(side)
        codes = groups.where(weights > 0).codes
        return _core.Distributions(self.numbers[0], weights, codes, self.count, thread_count())

    def _distributions(self, masses_of: Callable[[Run], Iterable[Steps]]) -> _core.Distributions:
        """From the weights on the volunteers' answers, which are given for each group in turn."""
        size, steps = 0, []
        runs = (part for run in _made(self._short_runs) for part in run.apart())
        for ordered, masses in (each for run in runs for each in masses_of(run)):
            steps.append(_steps(ordered, masses))
            if (size := size + len(steps[-1][0])) > MAX_MASSES:
                raise SurveyError(
                    f"The distributions of {self.count:,} groups pass the limit of {MAX_MASSES:,} "
                    "values in all. Use fewer groups."
                )
        return distributions_of(steps)


def _exact_at_edges(share: Estimate) -> Estimate:
    """A share of none or all is off by a rounding error, which must not pass for a few cases."""
    nearest = share.values.clip(0, 1).round()
    is_edge = np.abs(share.values - nearest) < ROUNDING
    values = np.where(is_edge, nearest, share.values)
    parts = {
        name: replace(p, variances=np.where(is_edge & (p.variances < ROUNDING**2), 0, p.variances))
        for name, p in share.parts.items()
    }
    df = np.where(is_edge, Estimate.of(values, parts).df, share.df)
    corrected = share.corrected and _exact_at_edges(share.corrected)
    return replace(share, values=values, parts=parts, df=df, corrected=corrected)


def summing_to_one(shares: Sequence[Estimate]) -> list[Estimate]:
    """The shares of a category's levels, which may have been clipped or pooled one by one."""
    whole = np.sum([share.values for share in shares], axis=0) if len(shares) > 1 else 1
    return [replace(share, values=share.values / whole) for share in shares]


def distributions_of(steps: Sequence[Steps]) -> _core.Distributions:
    """From each group's values and their masses."""
    values, masses = (np.concatenate(arrays) for arrays in zip(*steps, strict=True))
    groups = np.repeat(np.arange(len(steps), dtype=np.uint32), [len(v) for v, _ in steps])
    return _core.Distributions(values, masses, groups, len(steps), thread_count())


def _by_entry(by_group: np.ndarray, estimate: Estimate) -> np.ndarray:
    return by_group.repeat(len(estimate.values) // len(by_group))


def _made(runs: Runs) -> Iterator[Run]:
    return (make() for make in runs)


def _steps(ordered: Floats, masses: Floats) -> Steps:
    """The values at which F rises, and by how much.

    A correction may make a mass negative. F is then the least rising function above its sums.
    """
    masses = np.nan_to_num(masses)
    if masses.min(initial=0) < 0:
        ends = np.append(ordered[1:] > ordered[:-1], True)
        rising = np.maximum.accumulate(np.cumsum(masses)[ends].clip(0, max(masses.sum(), 0)))
        ordered, masses = ordered[ends], np.diff(rising, prepend=0)
    return ordered[masses > 0], masses[masses > 0]
