"""Which coefficient belongs to which variable and level."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, listing
from survey_rs._frames import Bools, Codes, Columns, Floats, Predictors, Variable, column_names

INTERCEPT = "(Intercept)"
MISSING = "(missing)"


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of a regression: the intercept, then each variable's.

    A number has one column, and a category one for each level after the first. A variable that is
    `indicated` has one more, which marks its nulls; a null number then stands at its mean.
    """

    variables: tuple[Variable, ...]
    indicated: tuple[bool, ...]
    #: Per column, in the rows that were fitted: the weighted mean and standard deviation.
    means: Floats
    spreads: Floats

    def __post_init__(self) -> None:
        shapes = {self.means.shape, self.spreads.shape, (self.width,)}
        if len(shapes) > 1 or not np.isfinite([self.means, self.spreads]).all():
            raise ValueError("the columns do not match the variables")

    @classmethod
    def of(
        cls,
        variables: tuple[Variable, ...],
        indicated: Sequence[bool],
        moments: list[tuple[float, float]],
    ) -> Self:
        means, spreads = np.array(moments).T.copy()
        return cls(variables, tuple(indicated), means, spreads)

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
        rows: list[tuple[str, str, str | None]] = [(INTERCEPT, INTERCEPT, None)]
        for variable, indicated in zip(self.variables, self.indicated, strict=True):
            own = (
                *(variable.levels if variable.is_category else ("", None)),
                *[MISSING] * indicated,
            )
            name = variable.name
            rows += [
                (name if level is None else f"{name}={level}", name, level) for level in own[1:]
            ]
        schema = dict.fromkeys(("term", "variable", "level"), pl.String)
        return pl.DataFrame(rows, schema, orient="row")

    def terms(self, columns: Bools) -> list[str]:
        return self.labels["term"].filter(pl.Series(columns)).to_list()

    def touched(self, columns: Bools) -> list[int]:
        """The variables that own any of these columns."""
        return np.unique(self.owners[1:][columns[1:]]).tolist()

    def names(self, positions: Sequence[int]) -> list[str]:
        return [self.variables[position].name for position in positions]

    def columns_of(self, positions: Sequence[int]) -> Bools:
        """The intercept, and the columns of these variables."""
        return np.isin(self.owners, [-1, *positions])

    def sizes(self, beta: Floats) -> Floats:
        """Per variable, the standard deviation of its part of the linear predictor."""
        count, owners = len(self.variables), self.owners[1:]
        is_level = np.array([v.is_category for v in self.variables], bool)[owners]
        # Levels exclude each other, whereas a number and its indicator are uncorrelated.
        shares = np.where(is_level, self.means[1:], 0)
        squares = beta[1:] ** 2 * np.where(is_level, shares, self.spreads[1:] ** 2)
        means = np.bincount(owners, beta[1:] * shares, count)
        return np.sqrt(np.maximum(np.bincount(owners, squares, count) - means**2, 0))

    def select(self, positions: Sequence[int]) -> Self:
        """These variables, which must be in order."""
        columns = self.columns_of(positions)
        return type(self)(
            tuple(self.variables[position] for position in positions),
            tuple(self.indicated[position] for position in positions),
            self.means[columns],
            self.spreads[columns],
        )


def column_count(variable: Variable, indicated: bool) -> int:
    return max(len(variable.levels) + indicated - 1, 0) if variable.is_category else 1 + indicated


def with_nulls(predictors: Predictors) -> tuple[bool, ...]:
    """Whether each variable has nulls in these rows."""
    maybe = enumerate(predictors.has_nulls)
    return tuple(flag and bool(predictors.is_null(position).any()) for position, flag in maybe)


def core_columns(
    predictors: Predictors, indicated: Sequence[bool]
) -> list[Floats | tuple[Codes, int]]:
    """The columns, with the nulls of a category as its last level."""
    pairs = zip(predictors.for_core(), indicated, strict=True)
    return [(c[0], c[1] + extra) if isinstance(c, tuple) else c for c, extra in pairs]


def positions_of(variables: tuple[Variable, ...], columns: Columns, role: str) -> list[int]:
    """Where the variables that an argument names or selects stand among a model's."""
    positions = {variable.name: at for at, variable in enumerate(variables)}
    single = isinstance(columns, str | pl.Expr) or not isinstance(columns, Iterable)
    items: list[Any] = [columns] if single else list(columns)  # type: ignore[arg-type]
    items = [
        item.meta.output_name() if isinstance(item, pl.Expr) and item.meta.is_column() else item
        for item in items
        if item is not None
    ]
    if absent := [item for item in items if isinstance(item, str) and item not in positions]:
        raise SurveyError(
            f"{role} must name variables that are in x, but x lacks {listing(absent)}. "
            f"It has {listing(positions, 12)}."
        )
    schema = {v.name: pl.String if v.is_category else pl.Float64 for v in variables}
    return [positions[name] for name in column_names(pl.DataFrame(schema=schema), items, role)]
