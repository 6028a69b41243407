"""The rows of a spline or an interaction, held as the plain columns that it multiplies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from survey_rs import _core
from survey_rs._frames.arrays import Bools, Codes, Floats
from survey_rs._frames.splines import natural_basis
from survey_rs._frames.variables import Variable


@dataclass(frozen=True, eq=False)
class FactorValues:
    """One of a term's `factors` in some rows. Terms that have the same factor share this."""

    variable: Variable
    values: NDArray[Any]
    has_nulls: bool

    @property
    def nulls(self) -> Bools:
        return self.values == _core.NULL if self.variable.is_category else np.isnan(self.values)

    @cached_property
    def numbers(self) -> list[Floats]:
        """The column of a number, or those of a spline, with nulls at their means."""
        knots, means = self.variable.knots, self.variable.means
        columns = natural_basis(self.values, knots) if knots else [self.values]
        if not (self.has_nulls and means):
            return columns
        return [np.where(np.isnan(c), mean, c) for c, mean in zip(columns, means, strict=True)]

    def learned(self, weights: Floats) -> Self:
        """With the weighted means of its columns, in the rows where it is known."""
        known = np.where(self.nulls, 0.0, weights) if self.has_nulls else weights
        count = len(self.variable.levels)
        if self.variable.is_category:
            sums = np.bincount(np.minimum(self.values, count), known, count + 1)[1:count]
        else:
            columns = map(np.nan_to_num, self.numbers) if self.has_nulls else self.numbers
            sums = np.array([np.einsum("i,i", column, known) for column in columns])
        means = tuple((sums / (known.sum() or 1)).tolist())
        learned = replace(self, variable=replace(self.variable, means=means))
        if not (self.variable.is_category or self.has_nulls):
            vars(learned)["numbers"] = self.numbers
        return learned


@dataclass(frozen=True, eq=False)
class TermValues:
    """What `Predictors` holds for a term."""

    factors: tuple[FactorValues, ...]

    @property
    def has_nulls(self) -> bool:
        return any(factor.has_nulls for factor in self.factors)

    @property
    def nulls(self) -> Bools:
        return np.any([factor.nulls for factor in self.factors], axis=0)

    @cached_property
    def cells(self) -> Codes:
        """Each row's combination of the categories, the first varying fastest.

        Each category has one more level than its own, for nulls and levels that are unseen.
        """
        categories = [factor for factor in self.factors if factor.variable.is_category]
        return combined([(f.values, len(f.variable.levels) + 1) for f in categories]).astype("u2")


def combined(codes: Sequence[tuple[NDArray[Any], int]]) -> NDArray[np.intp]:
    """Numbers every combination of codes with these counts. A larger code counts as the last."""
    cells, stride = np.zeros(1, np.intp), 1
    for values, count in codes:
        cells = cells + stride * np.minimum(values, count - 1).astype(np.intp)
        stride *= count
    return cells
