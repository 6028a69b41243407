"""Which coefficient belongs to which variable and level."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, listing
from survey_rs._frames import (
    Bools,
    Columns,
    Floats,
    Predictors,
    Variable,
    column_names,
    plain_variables,
)
from survey_rs._frames.columns import as_list, is_computed, label_among
from survey_rs.terms.matrix import MAX_COEFFICIENTS as MAX_COEFFICIENTS
from survey_rs.terms.matrix import ModelMatrix
from survey_rs.terms.term import (
    INTERCEPT,
    Category,
    Number,
    Products,
    Term,
    column_names_of,
    level_codes,
    model_matrix,
)


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of a regression: the intercept, then each variable's.

    A number has one column, and a category one for each level after the first. A variable that is
    `indicated` has one more, which marks its nulls; a null number then stands at its mean.
    A spline or an interaction is one variable, with several columns.
    """

    variables: tuple[Variable, ...]
    indicated: tuple[bool, ...]
    #: Per column, in the rows that were fitted: the weighted mean and standard deviation.
    means: Floats
    sds: Floats

    def __post_init__(self) -> None:
        shapes = {self.means.shape, self.sds.shape, (self.width,)}
        if len(shapes) > 1 or not np.isfinite([self.means, self.sds]).all():
            raise ValueError("the columns do not match the variables")

    @classmethod
    def of(
        cls,
        variables: tuple[Variable, ...],
        indicated: Sequence[bool],
        moments: list[tuple[float, float]],
    ) -> Self:
        means, sds = np.array(moments).T.copy()
        return cls(variables, tuple(indicated), means, sds)

    @cached_property
    def counts(self) -> np.ndarray:
        """Each variable's number of columns."""
        pairs = zip(self.variables, self.indicated, strict=True)
        return np.array([column_count(*pair) for pair in pairs], np.int64)

    @property
    def width(self) -> int:
        return 1 + int(self.counts.sum())

    @cached_property
    def starts(self) -> np.ndarray:
        """Each variable's first column."""
        return 1 + np.cumsum(self.counts) - self.counts

    @cached_property
    def owners(self) -> np.ndarray:
        """Each column's variable; −1 for the intercept."""
        return np.repeat(np.arange(-1, len(self.variables)), np.append(1, self.counts))

    @property
    def plain(self) -> "Layout":
        """The columns alone. An outcome of several labels has more coefficients than that."""
        return self

    @cached_property
    def columns(self) -> np.ndarray:
        """Each coefficient's column of `plain`."""
        return np.arange(self.width)

    @cached_property
    def equations(self) -> np.ndarray:
        """Each coefficient's equation."""
        return np.zeros(self.width, int)

    @cached_property
    def shown(self) -> Bools:
        """The coefficients that users see."""
        return np.ones(self.width, bool)

    def split(self, beta: Floats) -> tuple[Floats, Floats | None]:
        """The coefficients as a row per equation, and any thresholds that are taken from it."""
        return beta[None], None

    @cached_property
    def marks_nulls(self) -> Bools:
        marks = np.zeros(self.width, bool)
        marks[
            (self.starts + self.counts - 1)[np.array(self.indicated, bool) & (self.counts > 0)]
        ] = 1
        return marks

    @cached_property
    def labels(self) -> pl.DataFrame:
        """`term`, `variable` and `level`, with a row per column."""
        columns = {
            "term": column_names_of(self._terms),
            "variable": [INTERCEPT, *self.names(self.owners[1:].tolist())],
            "level": [None, *(level for term in self._terms for level in term.levels)],
        }
        return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))

    def matrix(self, predictors: Predictors, standardized: bool = False) -> ModelMatrix:
        """These columns, for rows that were encoded with the same variables."""
        return model_matrix(self._terms, predictors, standardized)

    @cached_property
    def _terms(self) -> list[Term]:
        terms: list[Term] = []
        edges = pairwise([*self.starts.tolist(), self.width])
        for variable, indicated, (start, end) in zip(
            self.variables, self.indicated, edges, strict=True
        ):
            moments = self.means[start:end], self.sds[start:end]
            if variable.is_category:
                terms.append(Category(variable, *moments, level_codes(variable, indicated), True))
            else:
                terms.append((Products if variable.factors else Number)(variable, *moments))
        return terms

    def terms(self, columns: Bools) -> list[str]:
        return self.labels["term"].filter(pl.Series(columns & self.shown)).to_list()

    def touched(self, columns: Bools) -> list[int]:
        """The variables that own any of these columns."""
        return sorted(set(self.owners[columns].tolist()) - {-1})

    def names(self, positions: Sequence[int]) -> list[str]:
        return [self.variables[position].name for position in positions]

    def columns_of(self, positions: Sequence[int]) -> Bools:
        """The intercept, and the columns of these variables."""
        # The intercept's owner, −1, reads the last entry.
        is_chosen = np.zeros(len(self.variables) + 1, bool)
        is_chosen[[-1, *positions]] = True
        return is_chosen[self.owners]

    def sizes(self, beta: Floats) -> Floats:
        """Per variable, the standard deviation of its part of the linear predictor."""
        count, owners = len(self.variables), self.owners[1:]
        is_level = np.array([v.is_category for v in self.variables], bool)[owners]
        # Levels exclude each other, whereas a number and its indicator are uncorrelated.
        shares = np.where(is_level, self.means[1:], 0)
        squares = beta[1:] ** 2 * np.where(is_level, shares, self.sds[1:] ** 2)
        means = np.bincount(owners, beta[1:] * shares, count)
        variances = np.bincount(owners, squares, count) - means**2
        for position, covariance in self._covariances.items():
            own = beta[self.starts[position] :][: len(covariance)]
            variances[position] += own @ covariance @ own - own**2 @ covariance.diagonal()
        return np.sqrt(np.maximum(variances, 0))

    @cached_property
    def _covariances(self) -> dict[int, Floats]:
        return {at: v.covariance for at, v in enumerate(self.variables) if v.covariance is not None}

    def withholding(self, hidden: Bools) -> Self:
        """Without the moments of the variables that own these columns."""
        variables = list(self.variables)
        for position, covariance in self._covariances.items():
            if hidden[self.owners == position].all():
                term = variables[position]
                factors = tuple(replace(f, means=(0.0,) * len(f.means)) for f in term.factors)
                variables[position] = replace(
                    term,
                    factors=factors,
                    means=(0.0,) * len(covariance),
                    covariance=np.zeros_like(covariance),
                )
        means, sds = np.where(hidden, 0, [self.means, self.sds])
        return replace(self, variables=tuple(variables), means=means, sds=sds)

    def select(self, positions: Sequence[int]) -> Self:
        """These variables, which must be in order."""
        columns = self.columns_of(positions)
        return type(self)(
            tuple(self.variables[position] for position in positions),
            tuple(self.indicated[position] for position in positions),
            self.means[columns],
            self.sds[columns],
        )


class CentredLayout(Layout):
    """Its intercept is no estimate, and only makes the linear predictor's mean zero."""

    @cached_property
    def shown(self) -> Bools:
        return self.owners >= 0


def column_count(variable: Variable, indicated: bool) -> int:
    if variable.factors:
        return len(variable.means) + indicated
    return max(len(variable.levels) + indicated - 1, 0) if variable.is_category else 1 + indicated


def check_width(variables: tuple[Variable, ...], counts: np.ndarray) -> None:
    """Refuses more columns than can be fitted together."""
    if (total := 1 + int(counts.sum())) > MAX_COEFFICIENTS:
        widest = int(counts.argmax())
        raise SurveyError(
            f"The model has {total:,} coefficients, {counts[widest]:,} of them for "
            f"{variables[widest].name!r}; the limit is {MAX_COEFFICIENTS:,}. Leave out an "
            "identifier, merge levels, or choose among the variables with fit_penalized."
        )


def positions_of(variables: tuple[Variable, ...], columns: Columns, role: str) -> list[int]:
    """Where the variables that an argument names or selects stand among a model's.

    A column that is in the model only as a spline names that spline.
    """
    if isinstance(columns, tuple | list) and not columns:
        return []
    positions = {variable.name: at for at, variable in enumerate(variables)}
    splines = {v.factors[0].name: v.name for v in variables if len(v.factors) == 1}
    plain = plain_variables(variables)
    computed = {v.name: v.expression for v in plain if v.expression is not None}
    items: list[Any] = [
        label_among(item, computed, role)
        if isinstance(item, pl.Expr) and is_computed(item)
        else item
        for item in as_list(columns)
    ]
    items = [
        item.meta.output_name() if isinstance(item, pl.Expr) and item.meta.is_column() else item
        for item in items
        if item is not None
    ]
    items = [
        splines.get(item, item) if isinstance(item, str) and item not in positions else item
        for item in items
    ]
    if absent := [item for item in items if isinstance(item, str) and item not in positions]:
        raise SurveyError(
            f"{role} must name variables that are in x, but x lacks {listing(absent)}. "
            f"It has {listing(positions, 12)}."
        )
    schema = {v.name: pl.String if v.is_category else pl.Float64 for v in variables}
    return [positions[name] for name in column_names(pl.DataFrame(schema=schema), items, role)]
