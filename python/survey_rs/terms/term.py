"""What a model learns of each variable, and how that turns any rows into columns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from survey_rs import _core
from survey_rs._frames import Codes, Floats, Predictors, Variable
from survey_rs._frames.arrays import StoredNumbers
from survey_rs._frames.products import TermValues
from survey_rs.terms import products
from survey_rs.terms.matrix import Block, Indicators, ModelMatrix, Numbers, Product

INTERCEPT = "(Intercept)"
MISSING = "(missing)"

CoreColumn: TypeAlias = StoredNumbers | tuple[Codes, int] | list[Block]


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
    def encode(self, values: Any, has_nulls: bool, standardized: bool = False) -> list[Block]:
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

    def encode(
        self, values: StoredNumbers, has_nulls: bool, standardized: bool = False
    ) -> list[Block]:
        mean, sd = self.means[0], self.sds[0]
        centre, scale = (mean, 1 / sd if sd else 0.0) if standardized else (0.0, 1.0)
        return [Numbers(values, mean if has_nulls else None, len(self.means) == 2, centre, scale)]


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

    def encode(self, values: Codes, has_nulls: bool, standardized: bool = False) -> list[Block]:
        count = len(self.codes)
        if self.codes != list(range(count)):
            places = np.full(_core.NULL + 1, count, np.uint16)
            places[self.codes] = np.arange(count)
            values = places.take(values)
        return [Indicators(values, count, int(self.baseline), np.ascontiguousarray(self.means))]


class Products(Term):
    """The columns of a spline or an interaction. A spline may have one more, to mark its nulls."""

    @classmethod
    def learn(
        cls, variable: Variable, values: TermValues, weights: Floats, indicated: bool
    ) -> Self:
        assert variable.covariance is not None
        means, variances = np.array(variable.means), variable.covariance.diagonal()
        if indicated:
            share = np.average(values.nulls, weights=weights)
            means, variances = np.append(means, share), np.append(variances, share * (1 - share))
        return cls(variable, means, np.sqrt(variances))

    @property
    def _labels(self) -> list[tuple[str, str | None]]:
        labels = products.product_labels(self.variable)
        return [*labels, (f"{self.variable.name}={MISSING}", MISSING)][: len(self.means)]

    @property
    def levels(self) -> list[str | None]:
        return [level for _, level in self._labels]

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self._labels]

    def encode(
        self, values: TermValues, has_nulls: bool, standardized: bool = False
    ) -> list[Block]:
        blocks = term_blocks(self.variable, values, len(self.means) > len(self.variable.means))
        return products.standardized(blocks, self.means, self.sds) if standardized else blocks


def term_blocks(variable: Variable, values: TermValues, indicated: bool) -> list[Block]:
    blocks = products.product_blocks(variable, values)
    if indicated:
        blocks.append(Product((), (values.nulls.astype(np.uint16), np.array([0.0, 1.0]))))
    return blocks


def level_codes(variable: Variable, indicated: bool) -> list[int]:
    codes = list(range(len(variable.levels)))
    return [*codes, _core.NULL] if indicated else codes


def with_nulls(predictors: Predictors) -> tuple[bool, ...]:
    """Whether each variable has nulls to mark. An interaction leaves that to its factors."""
    pairs = zip(predictors.variables, predictors.has_nulls, strict=True)
    return tuple(
        maybe and not variable.is_interaction and bool(predictors.is_null(position).any())
        for position, (variable, maybe) in enumerate(pairs)
    )


def learn_terms(
    predictors: Predictors, weights: Floats, indicated: Sequence[bool] = (), baseline: bool = True
) -> list[Term]:
    """A term per variable. Without `indicated`, those that have nulls get a column for them.

    With a `baseline`, as in a regression, the splines and interactions of `x` are built.
    """
    if baseline:
        predictors = products.with_terms(predictors, weights)
    flags = indicated or with_nulls(predictors)
    return [
        Category.learn(variable, values, weights, level_codes(variable, flag), baseline)
        if variable.is_category
        else (Products if variable.factors else Number).learn(variable, values, weights, flag)
        for variable, values, flag in zip(
            predictors.variables, predictors.columns, flags, strict=True
        )
    ]


def model_matrix(
    terms: Sequence[Term], predictors: Predictors, standardized: bool = False
) -> ModelMatrix:
    """The intercept and the terms' columns, for rows that were encoded with their variables."""
    if not predictors.has_terms:
        predictors = predictors.arranged([term.variable for term in terms])
    stored = map(predictors.stored, range(len(predictors.variables)))
    columns = zip(terms, stored, predictors.has_nulls, strict=True)
    blocks = [
        b for term, values, nulls in columns for b in term.encode(values, nulls, standardized)
    ]
    return ModelMatrix(blocks, predictors.height)


def core_columns(predictors: Predictors, indicated: Sequence[bool]) -> list[CoreColumn]:
    """Each variable as the solvers read it. A term's products include any indicator of nulls."""
    columns: list[CoreColumn] = [*predictors.for_core()]
    for position, variable in enumerate(predictors.variables):
        if variable.factors:
            blocks = term_blocks(variable, predictors.columns[position], indicated[position])
            if blocks and isinstance(cells := blocks[0], Indicators):
                columns[position] = (cells.values, cells.width + 1)
            else:
                columns[position] = blocks
    return columns


def column_names_of(terms: Sequence[Term]) -> list[str]:
    """A name for each column of `model_matrix`."""
    return [INTERCEPT, *(name for term in terms for name in term.names)]
