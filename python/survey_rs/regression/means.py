"""Each row's fitted mean, or its share of each label, and their gradients in the coefficients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from survey_rs._frames import Floats, Predictors
from survey_rs.regression.families import Family
from survey_rs.terms.layout import Layout
from survey_rs.terms.matrix import ModelMatrix, dense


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
        matrix, (effects, thresholds) = layout.matrix(rows), layout.split(beta)
        eta = np.array([matrix.times(own) for own in effects]) + offset
        return cls(family, layout, matrix, eta if thresholds is None else eta - thresholds[:, None])

    @cached_property
    def values(self) -> Floats:
        """Per row the mean, or with labels a row of shares."""
        return self.family.mean(self.eta if self.family.layout else self.eta[0])

    def gradient(self, weights: Floats) -> Floats:
        """That of Σ wᵢ·valueᵢ, by outcome and coefficient. A row of NaN adds nothing."""
        sums = [
            [self.matrix.transposed(np.nan_to_num(weights * slopes)) for slopes in by_predictor]
            for by_predictor in map(self._slopes, range(self._outcomes))
        ]
        return self._in_coefficients(np.array(sums))

    def gradients(self) -> Floats:
        """Each value's own, by row, outcome and coefficient. Take many rows a batch at a time."""
        height = self.matrix.height
        columns = np.column_stack([np.ones(height), dense(self.matrix.blocks, height)])
        slopes = np.array([self._slopes(outcome) for outcome in range(self._outcomes)])
        return self._in_coefficients(np.einsum("opr,rc->ropc", slopes, columns))

    @property
    def _outcomes(self) -> int:
        return len(self.eta) + 1 if self.family.layout else 1

    def _slopes(self, outcome: int) -> Floats:
        """An outcome's derivative in each linear predictor, in each row."""
        if self.family.share_slopes:
            return self.family.share_slopes(self.values, outcome)
        return self.family.variance(self.values)[None]

    def _in_coefficients(self, sums: Floats) -> Floats:
        """From derivatives by linear predictor and column, on the last two axes."""
        layout = self.layout
        if layout.split(np.zeros(layout.width))[1] is None:
            return sums.reshape(*sums.shape[:-2], layout.width)
        return np.concatenate([-sums[..., 0], sums[..., 1:].sum(-2)], axis=-1)
