"""Splines and interactions as users write them in `x`."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import polars as pl

from survey_rs._errors import SurveyError, check_count, check_number, listing
from survey_rs._frames.tables import Outcome
from survey_rs._frames.wording import label_of

Knot: TypeAlias = float | dt.date | dt.timedelta | dt.time

#: Far more than any survey supports.
MAX_DF = 100


@dataclass(frozen=True)
class Factor:
    """One side of a product: a column as it is or, with `df`, as a spline."""

    item: Outcome = field(compare=False)
    name: str
    df: int = 0
    #: Empty until they are chosen from the data.
    knots: tuple[Any, ...] = ()

    @property
    def label(self) -> str:
        return f"spline({self.name})" if self.df else self.name


class TermName(str):
    """A term's name, which carries its definition. So a list of names can be fitted again."""

    factors: tuple[Factor, ...]

    def __new__(cls, factors: Iterable[Factor]) -> Self:
        factors = tuple(factors)
        name = super().__new__(cls, ":".join(factor.label for factor in factors))
        name.factors = factors
        return name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.factors,)


class ExpressionName(str):
    """A computed predictor's name, which `x` takes for its expression and not for a column."""

    expression: pl.Expr

    def __new__(cls, expression: pl.Expr) -> Self:
        name = super().__new__(cls, label_of(expression))
        name.expression = expression
        return name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.expression,)


def spline(name: Outcome, df: int = 4, knots: Iterable[Knot] | None = None) -> TermName:
    """A natural cubic spline, for `x`: cubic between its knots, and straight beyond them.

    Its columns are those of R's `ns`. It is named `spline(name)`, and is selected and tested whole.
    Trees and boosting take the plain column.

    Args:
        name: A column of numbers or dates, or an expression.
        df: The number of coefficients. The `df` − 1 inner knots are at evenly spaced quantiles of
            the rows, and each outer one is the mean of the three most extreme values.
        knots: In place of `df`, all the knots, the two outer ones included.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> model = sv.fit_glm(design, "api00", [sv.spline("meals", df=3), "stype"])
        >>> model.test()["variables"].to_list()
        ['spline(meals)', 'stype']
        >>> model.coefficients["term"].to_list()[1:4]
        ['spline(meals)[1]', 'spline(meals)[2]', 'spline(meals)[3]']
    """
    if isinstance(name, TermName):
        raise SurveyError(f"spline takes a column, and {name!r} is a term. Put the spline inside.")
    plain, df = _factor(name, "spline"), check_count("df", df, 1, MAX_DF)
    if knots is None:
        return TermName([Factor(plain.item, plain.name, df)])
    given: list[Any] = list(knots) if isinstance(knots, Iterable) else [knots]
    for knot in given:
        if not isinstance(knot, dt.date | dt.timedelta | dt.time):
            check_number("each of knots", knot)
    if not 2 <= len(set(given)) == len(given) <= MAX_DF + 1:
        raise SurveyError(
            f"The spline of {plain.name!r} needs 2 to {MAX_DF + 1} different knots, the two outer "
            f"ones included; got {listing(given)}. To give their number, use df."
        )
    return TermName([Factor(plain.item, plain.name, len(given) - 1, tuple(given))])


def interaction(a: Outcome, b: Outcome) -> TermName:
    """The products of each column of `a` with each column of `b`, for `x`.

    These are the products alone, so list `a` and `b` in `x` too. A category has a column for each
    level but its first. The term is named `a:b`, and is selected and tested whole. Trees and
    boosting take the plain columns.

    Args:
        a: A column, an expression, a spline or another interaction.
        b: Likewise.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> x = ["meals", "stype", sv.interaction("meals", "stype")]
        >>> sv.fit_glm(design, "api00", x).coefficients["term"].to_list()[-2:]
        ['meals:stype=H', 'meals:stype=M']
    """
    factors: list[Factor] = []
    for side in (a, b):
        factors += side.factors if isinstance(side, TermName) else [_factor(side, "interaction")]
    names = [factor.name for factor in factors]
    if twice := [name for name in names if names.count(name) > 1]:
        raise SurveyError(
            f"An interaction takes different columns, but has {twice[0]!r} twice. For a curve, use "
            f"spline({twice[0]!r}), or an expression for its square."
        )
    return TermName(factors)


def _factor(item: Outcome, role: str) -> Factor:
    if isinstance(item, ExpressionName):
        item = item.expression
    if isinstance(item, pl.Expr) and item.meta.is_column():
        item = item.meta.output_name()
    is_selector = isinstance(item, pl.Expr) and item.meta.is_column_selection()
    if is_selector or not isinstance(item, str | pl.Expr):
        got = "a selector" if is_selector else type(item).__name__
        raise SurveyError(f"{role} takes the name of one column, or an expression; got {got}.")
    return Factor(item, label_of(item))


class Formula(list[Outcome]):
    """The plain predictors that `x` reads, which is all that a tree needs to know of it."""

    #: If `x` has any term: the name of each of its items, as a regression takes them.
    terms: tuple[str, ...] = ()

    @classmethod
    def of(cls, items: list[Outcome]) -> Self:
        if not any(isinstance(item, TermName) for item in items):
            return cls(items)
        plain: dict[str, Outcome] = {}
        for item in items:
            for each in [f.item for f in item.factors] if isinstance(item, TermName) else [item]:
                if not _same(plain.setdefault(name := label_of(each), each), each):
                    raise SurveyError(
                        f"x has two columns named {name!r}. Tell them apart with alias."
                    )
        formula = cls(plain.values())
        formula.terms = tuple(map(label_of, items))
        if shared := [t for t in formula.terms if isinstance(t, TermName) and t in plain]:
            raise SurveyError(f"x has a column and a term named {shared[0]!r}. Rename the column.")
        return formula


def _same(first: Outcome, second: Outcome) -> bool:
    if isinstance(first, pl.Expr) and isinstance(second, pl.Expr):
        return first.meta.eq(second)
    return isinstance(first, str) and isinstance(second, str)
