"""Means and totals over either sample, with their derivatives, for a run of groups at once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np

from survey_rs._frames import Floats
from survey_rs._inference import GroupedRows
from survey_rs._variance import Grouping
from survey_rs._variance.bins import Bins
from survey_rs.nonprob.local import ByChance, Factors, InBins, InGroups, Local
from survey_rs.nonprob.matching import Predicted
from survey_rs.nonprob.scores import Scores
from survey_rs.nonprob.weighting import Influence, Weighting

#: The volunteers under their own weights or their pseudo-weights, or the reference.
Side: TypeAlias = Literal["sample", "weighted", "reference"]
#: How far each row counts, such as whether it answered, or its chance of answering.
Mass: TypeAlias = Factors
#: What a derivative is taken in: one side's weights, or a GLM's predictions for that side.
Source: TypeAlias = tuple[Side, Predicted | None]


@dataclass(frozen=True, eq=False)
class Run:
    """Some groups in both samples, as how far each row counts in each."""

    weighting: Weighting
    sample: InGroups | ByChance
    reference: InGroups
    #: The number of its first group, among all.
    start: int = 0
    #: Sets of volunteers. With them, each group has an entry for each set in turn.
    bins: Bins | None = None

    def members(self, side: Side) -> InGroups | ByChance:
        return self.reference if side == "reference" else self.sample

    def groups(self, side: Side) -> Grouping:
        """For a side on which no row is in two groups."""
        members = self.members(side)
        assert isinstance(members, InGroups)
        return members.groups

    def apart(self) -> Iterator[Self]:
        """The same groups, in runs in which no volunteer is in two."""
        if isinstance(self.sample, InGroups):
            yield self
            return
        everyone, codes = Grouping.single(self.sample.height), self.reference.groups.codes
        for number in range(self.sample.count):
            sample = InGroups(everyone, self.sample.array(number))
            reference = InGroups.of(Grouping.single(len(codes)).where(codes == number))
            yield type(self)(self.weighting, sample, reference, self.start + number)

    def by_entry(self, by_group: np.ndarray) -> np.ndarray:
        return by_group if self.bins is None else by_group.repeat(self.bins.count)

    def weights(self, side: Side) -> Floats:
        samples = self.weighting.samples
        if side == "reference":
            return samples.reference_weights
        return samples.weights if side == "sample" else self.weighting.weights

    def sizes(self, side: Side, mass: Mass = 1.0) -> Floats:
        """Each entry's Σ weight·mass."""
        return self.by_entry(self.members(side).totals(self.weights(side) * mass))

    def portions(self, side: Side, mass: Mass = 1.0) -> InGroups | ByChance:
        """Each row's share of each group's Σ weight·mass."""
        weights, members = self.weights(side) * mass, self.members(side)
        return members.scaled(weights).times(_inverse(members.totals(weights)))

    def shares(self, side: Side, mass: Mass = 1.0) -> Floats:
        """`portions`, for a side on which no row is in two groups."""
        portions = self.portions(side, mass)
        assert isinstance(portions, InGroups)
        return portions.values

    def total(self, side: Side, mass: Mass = 1.0) -> "Linear":
        """Σ weight·mass."""
        return Linear(self, self.sizes(side, mass), {(side, None): self._counted(side, mass)})

    def mean(
        self, side: Side, values: Floats | Predicted | Bins, mass: Mass | Predicted = 1.0
    ) -> "Linear":
        """Σ weight·mass·value / Σ weight·mass. The values of `bins` are their indicators.

        Volunteers who count by chance may have a row of values for each group.
        """
        on_reference, weights = side == "reference", self.weights(side)
        numbers = values.at(on_reference) if isinstance(values, Predicted) else values
        masses = mass.at(on_reference) if isinstance(mass, Predicted) else mass
        inverses = _inverse(self.sizes(side, masses))
        shares = self._counted(side, masses).times(inverses)
        z: Local
        if isinstance(numbers, Bins):
            assert isinstance(shares, InBins)
            means = shares.indicated().totals(weights)
            z = shares.indicated() + shares.times(-means)
        else:
            means = shares.scaled(numbers).totals(weights)
            z = shares.gaps(numbers, means)
        if side == "weighted":
            # Centring on a few heavy rows hides part of their error.
            squares = self.by_entry(self.portions(side, masses).moments()[0])
            z = z.times(_inverse(np.sqrt((1 - squares).clip(0))))
        slopes: dict[Source, Local] = {(side, None): z}
        if isinstance(values, Predicted) and values.glm:
            slopes[side, values] = shares.scaled(weights)
        if isinstance(mass, Predicted) and mass.glm:
            assert not isinstance(numbers, Bins)
            slopes[side, mass] = self._counted(side, weights).times(inverses).gaps(numbers, means)
        return Linear(self, np.where(inverses > 0, means, np.nan), slopes)

    @cached_property
    def reference_rows(self) -> GroupedRows:
        scheme = self.weighting.samples.reference_scheme
        return GroupedRows.of(scheme, self.groups("reference"), "reference")

    def _counted(self, side: Side, mass: Mass) -> Local:
        counted = self.members(side).scaled(mass)
        if self.bins is None:
            return counted
        assert isinstance(counted, InGroups)
        return InBins.of(counted, self.bins)


@dataclass(frozen=True, eq=False)
class Linear:
    """A value for each entry of a run, and its derivative in each row of that entry's group."""

    run: Run
    values: Floats
    slopes: Mapping[Source, Local]

    def __add__(self, other: Self) -> Self:
        slopes = dict(self.slopes)
        for source, slope in other.slopes.items():
            slopes[source] = slopes[source] + slope if source in slopes else slope
        return type(self)(self.run, self.values + other.values, slopes)

    def __sub__(self, other: Self) -> Self:
        return self + other.times(np.full(len(self.values), -1.0))

    def __mul__(self, other: Self) -> Self:
        both = self.times(other.values) + other.times(self.values)
        return replace(both, values=self.values * other.values)

    def times(self, constants: Floats) -> Self:
        known = np.nan_to_num(constants)
        slopes = {source: slope.times(known) for source, slope in self.slopes.items()}
        return type(self)(self.run, self.values * constants, slopes)

    def influence(self) -> Influence:
        """Both samples' scores, which allow for the fit of the propensity and of any GLM."""
        run = self.run
        sample, reference = self._local("sample"), self._local("reference")
        if ("weighted", None) in self.slopes:
            through = run.weighting.influence(self.slopes["weighted", None])
            sample, reference = sample + through[0], reference + through[1]
        for predicted in dict.fromkeys(each for _, each in self.slopes if each):
            on_sample = self._local("sample", predicted) + self._local("weighted", predicted)
            sample += predicted.influence(on_sample, self._local("reference", predicted))
        return sample, reference

    def _local(self, side: Side, predicted: Predicted | None = None) -> Scores:
        nowhere = InGroups.nowhere(self.run.members(side).height, len(self.values))
        return Scores(self.slopes.get((side, predicted), nowhere))


def _inverse(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)
