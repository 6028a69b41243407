"""What a model learns of each variable, and how that turns any rows into columns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from survey_rs import _core
from survey_rs._frames import Codes, Floats, Predictors, Variable
from survey_rs.terms.matrix import Block, Indicators, ModelMatrix, Numbers

INTERCEPT = "(Intercept)"
MISSING = "(missing)"


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """One variable's columns. A value that has no column stands at their means."""

    variable: Variable
    #: Per column, in the rows that it was learned from: the mean and the standard deviation.
    means: Floats
    sds: Floats

    @property
    @abstractmethod
    def levels(self) -> list[str | None]:
        """The level that each column marks, or None for one that holds numbers."""

    @abstractmethod
    def encode(self, values: NDArray[Any], has_nulls: bool, standardized: bool = False) -> Block:
        """The columns of any rows. Standardizing leaves indicators at 0 or 1."""

    @property
    def names(self) -> list[str]:
        name = self.variable.name
        return [name if level is None else f"{name}={level}" for level in self.levels]


class Number(Term):
    """A column of numbers, with nulls at the mean. A second column, if any, marks the nulls."""

    @classmethod
    def learn(cls, variable: Variable, values: Floats, weights: Floats, indicated: bool) -> Self:
        moments = _core.number_moments(values, weights / weights.sum())[: 1 + indicated]
        return cls(variable, *np.array(moments).T)

    @property
    def levels(self) -> list[str | None]:
        return [None, MISSING] if len(self.means) == 2 else [None]

    def encode(self, values: Floats, has_nulls: bool, standardized: bool = False) -> Block:
        mean, sd = self.means[0], self.sds[0]
        centre, scale = (mean, 1 / sd if sd else 0.0) if standardized else (0.0, 1.0)
        return Numbers(values, mean if has_nulls else None, len(self.means) == 2, centre, scale)


@dataclass(frozen=True, eq=False)
class Category(Term):
    """A 0/1 column for each of `codes`, which may end in the code for null."""

    codes: list[int]
    #: Whether the first code is the baseline, which has no column.
    baseline: bool

    @classmethod
    def learn(
        cls, variable: Variable, values: Codes, weights: Floats, codes: list[int], baseline: bool
    ) -> Self:
        sums = np.bincount(values, weights, _core.NULL + 1)[codes]
        shares = (sums / (sums.sum() or 1))[baseline:]
        return cls(variable, shares, np.sqrt(shares * (1 - shares)), codes, baseline)

    @property
    def levels(self) -> list[str | None]:
        labels = self.variable.levels
        return [MISSING if c == _core.NULL else labels[c] for c in self.codes[self.baseline :]]

    def encode(self, values: Codes, has_nulls: bool, standardized: bool = False) -> Block:
        count = len(self.codes)
        if self.codes != list(range(count)):
            places = np.full(_core.NULL + 1, count, np.uint16)
            places[self.codes] = np.arange(count)
            values = places.take(values)
        return Indicators(values, count, int(self.baseline), np.ascontiguousarray(self.means))


def level_codes(variable: Variable, indicated: bool) -> list[int]:
    codes = list(range(len(variable.levels)))
    return [*codes, _core.NULL] if indicated else codes


def with_nulls(predictors: Predictors) -> tuple[bool, ...]:
    """Whether each variable has nulls in these rows."""
    maybe = enumerate(predictors.has_nulls)
    return tuple(flag and bool(predictors.is_null(position).any()) for position, flag in maybe)


def learn_terms(
    predictors: Predictors, weights: Floats, indicated: Sequence[bool] = (), baseline: bool = True
) -> list[Term]:
    """A term per variable. Without `indicated`, those that have nulls get a column for them."""
    flags = indicated or with_nulls(predictors)
    return [
        Category.learn(variable, values, weights, level_codes(variable, flag), baseline)
        if variable.is_category
        else Number.learn(variable, values, weights, flag)
        for variable, values, flag in zip(
            predictors.variables, predictors.columns, flags, strict=True
        )
    ]


def model_matrix(
    terms: Sequence[Term], predictors: Predictors, standardized: bool = False
) -> ModelMatrix:
    """The intercept and the terms' columns, for rows that were encoded with their variables."""
    columns = zip(terms, predictors.columns, predictors.has_nulls, strict=True)
    blocks = [term.encode(values, nulls, standardized) for term, values, nulls in columns]
    return ModelMatrix(blocks, predictors.height)


def column_names_of(terms: Sequence[Term]) -> list[str]:
    """A name for each column of `model_matrix`."""
    return [INTERCEPT, *(name for term in terms for name in term.names)]
