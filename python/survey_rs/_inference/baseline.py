"""What simple random sampling would have given, against which a design effect is measured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from survey_rs._frames import Floats
from survey_rs._variance import Grouping


@dataclass(frozen=True, eq=False)
class Baseline:
    """Per group: its rows, those that are 1, and the population's variance of one row's value."""

    rows: np.ndarray
    cases: np.ndarray
    dispersion: Floats

    @classmethod
    def of_mean(cls, values: Floats, weights: Floats, groups: Grouping) -> Self:
        sizes = np.where(groups.sizes() > 0, groups.sums(weights), np.nan)
        means = groups.sums(weights * values) / sizes
        dispersion = groups.sums(weights * (values - groups.per_row(means)) ** 2) / sizes
        return cls(groups.sizes(), groups.where(values == 1).sizes(), dispersion)

    @classmethod
    def of_mixture(cls, parts: Sequence[Self], means: Floats, shares: Floats) -> Self:
        """For a population made of `parts` in these `shares`. `means` has a row for each part."""
        between = np.square(means - shares @ means)
        return cls(
            np.sum([part.rows for part in parts], axis=0),
            np.sum([part.cases for part in parts], axis=0),
            shares @ (np.array([part.dispersion for part in parts]) + between),
        )

    @property
    def variances(self) -> Floats:
        """Those of the estimates from as many rows, drawn at random with replacement."""
        return self.dispersion / np.where(self.rows > 1, self.rows - 1, np.nan)

    def take(self, entries: Any) -> Self:
        return type(self)(self.rows[entries], self.cases[entries], self.dispersion[entries])

    def times(self, factors: Floats) -> Self:
        """For the estimates times these constants."""
        return replace(self, dispersion=self.dispersion * factors**2)


#: A baseline takes a pass over the rows, so it is made only for a table that shows it.
MakeBaseline: TypeAlias = Callable[[], Baseline]
