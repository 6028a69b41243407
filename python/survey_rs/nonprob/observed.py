"""Volunteers' answers as statistics see them: what the three estimators share."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames import Floats, Variable
from survey_rs._inference import Estimate, Part
from survey_rs._inference.baseline import Baseline
from survey_rs._inference.deviations import Deviations, Linearized, Replicated, batches
from survey_rs._inference.profiles import Profile
from survey_rs._inference.shares import CountBounds, ShareBounds
from survey_rs._jobs import check_cancelled, thread_count
from survey_rs._variance import Grouping, Scheme
from survey_rs.nonprob.outcomes import Answers
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.splines import splines_of
from survey_rs.stats.observed import Distributed, RowValues

#: Pairs of a group and a volunteer who carries weight in its distribution (2 GB).
MAX_MASSES = 100_000_000


@dataclass(frozen=True, eq=False)
class Group:
    """Each volunteer's membership of one group, from 0 to 1, and each reference row's, 0 or 1."""

    number: int
    members: Floats
    inside: Floats
    #: The degrees of freedom that the volunteers' clusters leave.
    df: float


@dataclass(frozen=True, eq=False)
class GroupEstimate:
    """One group's figures, and each sample's scores: None where they cannot give a variance."""

    value: float = np.nan
    #: The volunteers' own estimate, and two whose difference is the table's `residual`.
    naive: float = np.nan
    corrected: float = np.nan
    uncorrected: float = np.nan
    #: The part of that difference which is an error of `value`, to be counted in its variance.
    bias: float = 0.0
    df: float = 0.0
    sample: Floats | None = None
    reference: Floats | None = None


@dataclass(frozen=True, eq=False)
class VolunteerColumns(Distributed):
    """Outcomes of the same volunteers, with the groups of each sample that has the `by` columns."""

    samples: Samples
    outcomes: Sequence[Answers]
    sample_groups: Grouping | None
    reference_groups: Grouping

    @property
    def variable(self) -> Variable:
        return self.outcomes[0].variable if self.outcomes else Variable("count")

    @property
    def numbers(self) -> Sequence[Floats]:
        for outcome in self.outcomes:
            if outcome.variable.is_category:
                raise SurveyError(
                    f"{outcome.name!r} is a category, so it has no quantiles or distribution "
                    "function. Use mean() for its shares, or name the numeric outcomes in y."
                )
        return [outcome.column(0) for outcome in self.outcomes]

    def estimates(self, *, total: bool) -> Iterator[Estimate]:
        if total:
            self._check_totals()
        if not self.outcomes:
            return iter([self._of_level(None, total)])
        outcome = self.outcomes[0]

        def column(level: int, _: Grouping) -> Floats:
            return outcome.column(level)

        estimates = (
            self._with_baseline(self._of_level(level, total), partial(column, level), total)
            for level in range(outcome.width)
        )
        if not outcome.response.is_share:
            return estimates
        if total:
            bounds = CountBounds(self._share_bounds, self._of_level(None, total).values)
            return (estimate.with_bounds(bounds) for estimate in estimates)
        shares = [self.as_share(estimate) for estimate in estimates]
        whole = np.sum([share.values for share in shares], axis=0) if len(shares) > 1 else 1
        return (replace(share, values=share.values / whole) for share in shares)

    def means(self, functions: Sequence[RowValues]) -> Iterator[Estimate]:
        def values_in(function: RowValues) -> Callable[[int], Floats]:
            height, count = self.samples.height, self.count
            return lambda number: function(Grouping(np.full(height, number, np.uint32), count))

        return (self._with_baseline(self._of_values(values_in(f)), f, False) for f in functions)

    def _with_baseline(self, estimate: Estimate, values: RowValues, total: bool) -> Estimate:
        """The design effect is against as many people as there are volunteers in the group."""
        if (groups := self.sample_groups) is None:
            return estimate

        def baseline() -> Baseline:
            found = Baseline.of_mean(values(groups), self._pseudo_weights, groups)
            return found.times(self._of_level(None, total).values) if total else found

        return replace(estimate, baseline=baseline)

    @property
    @abstractmethod
    def _pseudo_weights(self) -> Floats: ...

    def as_share(self, estimate: Estimate) -> Estimate:
        # A correction can carry a rare share just past its bounds.
        return replace(estimate, values=estimate.values.clip(0, 1)).with_bounds(self._share_bounds)

    @property
    def _share_bounds(self) -> ShareBounds:
        """Volunteers among whom an answer never occurs give no variance, but do not rule it out."""
        rows = self.sample_sizes[0]
        return ShareBounds(self.samples.intervals, rows, rows.astype(np.float64))

    @property
    def count(self) -> int:
        return self.reference_groups.count

    @cached_property
    def sample_sizes(self) -> tuple[np.ndarray, np.ndarray, Floats]:
        """Per group: volunteers, clusters and degrees of freedom; all of them if unknown."""
        groups = self.sample_groups or Grouping.single(self.samples.height)
        rows, clusters, df = (np.resize(v, self.count) for v in self.samples.scheme.sizes(groups))
        return rows, clusters, df

    @abstractmethod
    def _of_level(self, level: int | None, total: bool) -> Estimate:
        """The mean or total of the first outcome or of one of its levels; for None, of 1."""

    @abstractmethod
    def _of_values(self, values_in: Callable[[int], Floats]) -> Estimate:
        """The mean of values on the volunteers, which are given for each group in turn."""

    @abstractmethod
    def _masses(self, group: Group) -> tuple[Floats, Floats]:
        """The weights on the volunteers that give the corrected, and the uncorrected, F."""

    def _check_totals(self) -> None:
        if self.samples.population_size is None:
            raise SurveyError(
                "Totals need the population's size, which the reference weights do not give: they "
                "average about 1, or sum to no more than the sample's size. Pass population_size=."
            )

    def _group(self, number: int) -> Group:
        check_cancelled()
        inside = (self.reference_groups.codes == number).astype(np.float64)
        if self.sample_groups is None:
            # A volunteer then belongs by its chance of being in the group, given x.
            members = splines_of(self.samples).project(inside).clip(0, 1)
        else:
            members = (self.sample_groups.codes == number).astype(np.float64)
        return Group(number, members, inside, self.sample_sizes[2][number])

    @cached_property
    def _volunteers(self) -> Grouping | None:
        """`sample_groups` over all the volunteers in scope, which every outcome has in common."""
        return self.sample_groups and self.samples.among_all(self.sample_groups)

    # Distribution functions

    @cached_property
    def variant_distributions(self) -> Mapping[str, _core.Distributions]:
        order = np.argsort(self.numbers[0])
        ordered, size = self.numbers[0][order], 0
        steps: dict[str, list[tuple[Floats, Floats]]] = {
            "naive": [],
            "corrected": [],
            "uncorrected": [],
        }
        for group in map(self._group, range(self.count)):
            sets = (self.samples.weights * group.members, *self._masses(group))
            for found, masses in zip(steps.values(), sets, strict=True):
                found.append(_steps(ordered, masses[order]))
                size += len(found[-1][0])
            if size > MAX_MASSES:
                raise SurveyError(
                    f"The distributions of {self.count:,} groups pass the limit of {MAX_MASSES:,} "
                    "values in all. Use fewer groups."
                )
        return {name: _distributions(found) for name, found in steps.items()}

    # From each group's scores to an estimate

    def _gather(
        self, in_group: Callable[[Group], GroupEstimate], schemes: Mapping[str, Scheme]
    ) -> Estimate:
        """The estimate of all groups, with a part for the scores on each of `schemes`."""
        samples = self.samples
        runs = list(batches(self.count, samples.height + len(samples.reference_weights)))
        # Scores are dear to make and too many to keep, so one run's worth is remembered.
        estimate_of = lru_cache(len(runs[0]))(lambda number: in_group(self._group(number)))
        totals = {name: _ScoreTotals(samples, name, s, estimate_of) for name, s in schemes.items()}
        figures = []
        for run in runs:
            for each in map(estimate_of, run):
                figures.append(
                    (each.value, each.naive, each.corrected, each.uncorrected, each.bias, each.df)
                )
            for total in totals.values():
                total.add(run)
        values, naive, corrected, uncorrected, bias, df = np.array(figures, np.float64).T
        profile = Profile.of(schemes["sample"], self._volunteers)
        parts = {"sample": totals["sample"].part(values, df, profile, bias)}
        if "reference" in totals:
            parts["reference"] = totals["reference"].part(values, *self._reference_df())
        variants = {"naive": naive, "corrected": corrected, "uncorrected": uncorrected}
        return Estimate.of(values, parts, variants=variants)

    @abstractmethod
    def _reference_df(self) -> tuple[Floats, Profile | None]: ...


class _ScoreTotals:
    """The variances of one sample's totals of scores, which are worked out a run at a time."""

    def __init__(
        self,
        samples: Samples,
        name: str,
        scheme: Scheme,
        estimate_of: Callable[[int], GroupEstimate],
    ) -> None:
        self.name, self.scheme, self.estimate_of = name, scheme, estimate_of
        self.in_units = samples.sample_scores if name == "sample" else samples.reference_scores
        self.known: list[bool] = []
        #: Per run: the variances, or with replicates each one's change in the totals.
        self.runs: list[Floats] = []

    def scores(self, number: int) -> Floats:
        given = getattr(self.estimate_of(number), self.name)
        return np.zeros(len(self.scheme.weights)) if given is None else self.in_units(given)

    def add(self, run: range) -> None:
        scheme, arrays = self.scheme, [self.scores(number) for number in run]
        self.known += [getattr(self.estimate_of(number), self.name) is not None for number in run]
        if scheme.replication:
            self.runs.append(scheme.replicate_totals(arrays)[:, 0] - scheme.totals(arrays))
        else:
            self.runs.append(scheme.variances(arrays))

    def part(
        self, values: Floats, df: Floats, profile: Profile | None, bias: Floats | None = None
    ) -> Part:
        scheme, found = self.scheme, np.hstack(self.runs)
        deviations: Deviations
        if scheme.replication:
            deviations = Replicated(scheme.replicates, values, values + found)
            variances = deviations.variances()
        else:
            everyone = Grouping.single(len(scheme.weights))
            deviations, variances = Linearized(scheme, everyone, self.scores, len(values)), found[0]
        return Part(np.where(self.known, variances, np.nan), df, deviations, profile, bias)


def group_mean(values: Floats, weights: Floats, group: Group) -> float:
    inside = weights * group.members
    return float((inside * values).sum() / inside.sum()) if inside.any() else np.nan


def linearized_mean(values: Floats, weights: Floats, group: Group) -> tuple[float, Floats, float]:
    """The group's weighted mean, the z that linearizes it, and the degrees of freedom of z.

    Centring on a few heavy rows hides part of their error, which z makes up for. Those rows also
    make the variance estimate unsteady, which the degrees of freedom reflect.
    """
    inside = weights * group.members
    if not (size := inside.sum()):
        return np.nan, values, 0.0
    shares = inside / size
    mean, squares = float((shares * values).sum()), float((shares**2).sum())
    if group.df < 1 or squares > 1 - 1e-9 or np.isnan(mean):
        return mean, values, 0.0
    z = group.members * (values - mean) / (size * np.sqrt(1 - squares))
    return mean, z, min(group.df, squares**2 / float(np.square(shares**2).sum()))


def _steps(ordered: Floats, masses: Floats) -> tuple[Floats, Floats]:
    """The values at which F rises, and by how much.

    A correction may make a mass negative. F is then the least rising function above its sums.
    """
    masses = np.nan_to_num(masses)
    if masses.min() < 0:
        ends = np.append(ordered[1:] > ordered[:-1], True)
        rising = np.maximum.accumulate(np.cumsum(masses)[ends].clip(0, max(masses.sum(), 0)))
        ordered, masses = ordered[ends], np.diff(rising, prepend=0)
    return ordered[masses > 0], masses[masses > 0]


def _distributions(steps: list[tuple[Floats, Floats]]) -> _core.Distributions:
    values, masses = (np.concatenate(arrays) for arrays in zip(*steps, strict=True))
    groups = np.repeat(np.arange(len(steps), dtype=np.uint32), [len(v) for v, _ in steps])
    return _core.Distributions(values, masses, groups, len(steps), thread_count())
