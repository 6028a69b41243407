"""Each row's fitted mean, or its share of each label, and their gradients in the coefficients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from survey_rs._frames import Floats, Predictors
from survey_rs._variance import Grouping
from survey_rs._variance.totals import grouped_totals
from survey_rs.regression.families import Family
from survey_rs.terms.labels import OrdinalLayout
from survey_rs.terms.layout import Layout
from survey_rs.terms.matrix import ModelMatrix

TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Means:
    """An *outcome* is the mean, or with three or more labels the share of one."""

    family: Family
    layout: Layout
    matrix: ModelMatrix
    #: A row for each linear predictor. NaN in a column that has no prediction.
    eta: Floats

    @classmethod
    def of(
        cls, family: Family, layout: Layout, beta: Floats, rows: Predictors, offset: Floats | float
    ) -> Self:
        matrix = layout.matrix(rows)
        eta = _predictors(layout, matrix, beta)
        eta += offset
        return cls(family, layout, matrix, eta)

    @cached_property
    def values(self) -> Floats:
        """Per row the mean, or with labels a row of shares."""
        return self.family.mean(self.eta if self.family.layout else self.eta[0])

    def of_outcome(self, outcome: int) -> Floats:
        return self.values[:, outcome] if self.family.layout else self.values

    def gradients(self, weights: Floats, groups: Grouping) -> Floats:
        """That of each group's Σ wᵢ·valueᵢ, by group, outcome and coefficient."""
        outcomes = range(self.outcomes)
        return np.stack([self.totals(weights * self.slopes(o), groups) for o in outcomes], axis=1)

    def totals(self, by_predictor: Floats, groups: Grouping) -> Floats:
        """Sums derivatives in each row's linear predictors to each group's in the coefficients."""
        codes, count = groups.codes, groups.count
        if not isinstance(self.layout, OrdinalLayout):
            return np.hstack(list(self.matrix.totals(list(by_predictor), codes, count)))
        of_thresholds = -grouped_totals([np.ones(len(codes))], list(by_predictor), groups)[0]
        (of_columns,) = self.matrix.totals([by_predictor.sum(0)], codes, count)
        return np.hstack([of_thresholds, of_columns[:, 1:]])

    def along(self, step: Floats) -> Floats:
        """The change in each linear predictor of each row, for this one in the coefficients."""
        return _predictors(self.layout, self.matrix, step)

    def residuals(self, y: Floats) -> Floats:
        """The derivative of each row's log likelihood in each linear predictor."""
        if (slopes := self.family.share_slopes) is None:
            return (y - self.values)[None]
        residuals = np.empty(self.eta.shape)
        for label in range(self.outcomes):
            shares = self.values[rows := y == label]
            residuals[:, rows] = slopes(shares, label) / shares[:, label].clip(TINY)
        return residuals

    @property
    def outcomes(self) -> int:
        return len(self.eta) + 1 if self.family.layout else 1

    def slopes(self, outcome: int) -> Floats:
        """An outcome's derivative in each linear predictor, in each row."""
        if self.family.share_slopes:
            return self.family.share_slopes(self.values, outcome)
        return self.family.variance(self.values)[None]


def _predictors(layout: Layout, matrix: ModelMatrix, beta: Floats) -> Floats:
    effects, thresholds = layout.split(beta)
    eta = np.array([matrix.times(own) for own in effects])
    return eta if thresholds is None else eta - thresholds[:, None]
