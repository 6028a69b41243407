"""Means and totals over either sample, with their derivatives, for a run of groups at once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np

from survey_rs._frames import Bools, Floats
from survey_rs._inference import GroupedRows
from survey_rs._variance import NO_GROUP, Grouping
from survey_rs.nonprob.matching import Predicted
from survey_rs.nonprob.scores import Scores
from survey_rs.nonprob.weighting import Influence, Weighting

#: The volunteers under their own weights or their pseudo-weights, or the reference.
Side: TypeAlias = Literal["sample", "weighted", "reference"]
#: How far each row counts, such as whether it answered, or its chance of answering.
Mass: TypeAlias = Floats | Bools | float
#: What a derivative is taken in: one side's weights, or a GLM's predictions for that side.
Source: TypeAlias = tuple[Side, Predicted | None]


@dataclass(frozen=True, eq=False)
class Run:
    """Some groups in both samples. A volunteer counts in its group by its `chances`."""

    weighting: Weighting
    sample: Grouping
    reference: Grouping | None
    chances: Floats | float = 1.0
    #: The number of its first group, among all.
    start: int = 0

    def groups(self, side: Side) -> Grouping:
        if side != "reference":
            return self.sample
        return self.reference or Grouping(
            np.full(len(self.weights(side)), NO_GROUP), self.sample.count
        )

    def weights(self, side: Side) -> Floats:
        samples = self.weighting.samples
        if side == "reference":
            return samples.reference_weights
        return samples.weights if side == "sample" else self.weighting.weights

    def shares(self, side: Side, mass: Mass = 1.0) -> Floats:
        """Each row's share of its group's Σ weight·mass."""
        weights, groups = self.weights(side) * self._counted(side, mass), self.groups(side)
        return weights * groups.per_row(_inverse(groups.sums(weights)))

    def total(self, side: Side, mass: Mass = 1.0) -> "Linear":
        """Σ weight·mass."""
        groups = self.groups(side)
        counted = groups.per_row(np.ones(groups.count)) * self._counted(side, mass)
        return Linear(self, groups.sums(self.weights(side) * counted), {(side, None): counted})

    def mean(
        self, side: Side, values: Floats | Predicted, mass: Mass | Predicted = 1.0
    ) -> "Linear":
        """Σ weight·mass·value / Σ weight·mass."""
        weights, groups = self.weights(side), self.groups(side)
        numbers, masses = (
            each.at(side == "reference") if isinstance(each, Predicted) else each
            for each in (values, mass)
        )
        inverses = _inverse(groups.sums(weights * self._counted(side, masses)))
        per_mass = self._counted(side, groups.per_row(inverses))
        shares = weights * masses * per_mass
        means = groups.sums(shares * numbers)
        gaps = numbers - groups.per_row(means)
        z = masses * per_mass * gaps
        if side == "weighted":
            # Centring on a few heavy rows hides part of their error.
            z = z * groups.per_row(_inverse(np.sqrt((1 - groups.sums(shares**2)).clip(0))))
        slopes: dict[Source, Floats] = {(side, None): z}
        for given, slope in (values, shares), (mass, weights * per_mass * gaps):
            if isinstance(given, Predicted) and given.glm:
                slopes[side, given] = slope
        return Linear(self, np.where(inverses > 0, means, np.nan), slopes)

    @cached_property
    def reference_rows(self) -> GroupedRows:
        scheme = self.weighting.samples.reference_scheme
        return GroupedRows.of(scheme, self.groups("reference"), "reference")

    def _counted(self, side: Side, mass: Mass) -> Mass:
        return mass if side == "reference" else np.multiply(mass, self.chances)


@dataclass(frozen=True, eq=False)
class Linear:
    """A value for each group of a run, and its derivative in each row of that group."""

    run: Run
    values: Floats
    slopes: Mapping[Source, Floats]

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
        known, run = np.nan_to_num(constants), self.run
        slopes = {at: s * run.groups(at[0]).per_row(known) for at, s in self.slopes.items()}
        return type(self)(run, self.values * constants, slopes)

    def influence(self) -> Influence:
        """Both samples' scores, which allow for the fit of the propensity and of any GLM."""
        run = self.run
        sample, reference = self._local("sample"), self._local("reference")
        if ("weighted", None) in self.slopes:
            through = run.weighting.influence(self.slopes["weighted", None], run.sample)
            sample, reference = sample + through[0], reference + through[1]
        for predicted in dict.fromkeys(each for _, each in self.slopes if each):
            on_sample = self._local("sample", predicted) + self._local("weighted", predicted)
            sample += predicted.influence(on_sample, self._local("reference", predicted))
        return sample, reference

    def _local(self, side: Side, predicted: Predicted | None = None) -> Scores:
        groups = self.run.groups(side)
        return Scores(groups, self.slopes.get((side, predicted), np.zeros(len(groups.codes))))


def _inverse(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)
