"""What a model remembers of a column, and how it reads that column again."""

import datetime as dt
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeAlias

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames.arrays import Codes, Floats
from survey_rs._frames.formula import ExpressionName, Factor, TermName
from survey_rs._frames.levels import check_exact_codes, factorize, label_strings
from survey_rs._frames.text import check_categories, check_new_labels

MAX_LEVELS = 65_000

Kind: TypeAlias = Literal["number", "boolean", "date", "duration", "time", "category"]

_KINDS: dict[type, Kind] = {
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "date",
    pl.Duration: "duration",
    pl.Time: "time",
}
_FLOAT_BITS: dict[type, int] = {pl.Float32: 32, pl.Float64: 64}


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def numeric_kind(dtype: pl.DataType) -> Kind:
    return _KINDS.get(type(dtype), "number")


def time_zone_of(dtype: pl.DataType) -> str:
    return getattr(dtype, "time_zone", None) or ""


@dataclass(frozen=True)
class Variable:
    """A column's name, its kind, and for a category the levels that its codes stand for."""

    name: str
    kind: Kind = "number"
    levels: tuple[str, ...] = ()
    #: For a column of floats, 32 or 64. None where that is not known.
    float_bits: int | None = None
    #: For dates, the time zone, or "" for none. None where that is not known.
    time_zone: str | None = None
    #: For a computed predictor, its expression and the columns that it reads. Of these, only an
    #: Enum has levels.
    expression: pl.Expr | None = field(default=None, compare=False)
    inputs: tuple["Variable", ...] = ()
    #: Of a plain predictor in an `x` that has terms: all of that `x`, for a regression to build.
    formula: tuple[str, ...] = field(default=(), compare=False)
    #: Of a term, the variables that it multiplies. One that has `knots` enters as a spline.
    factors: tuple["Variable", ...] = ()
    knots: tuple[float, ...] = ()
    #: Of a term or a factor, its columns' weighted means. Of a term, their covariance too.
    means: tuple[float, ...] = ()
    covariance: Floats | None = field(default=None, compare=False)

    @classmethod
    def of_term(cls, factors: Sequence["Variable"]) -> Self:
        written = (Factor(v.item, v.name, max(len(v.knots) - 1, 0), v.knots) for v in factors)
        return cls(TermName(written), factors=tuple(factors))

    @classmethod
    def of_numbers(cls, name: str, dtype: pl.DataType) -> Self:
        kind = numeric_kind(dtype)
        if kind == "date":
            return cls(name, kind, time_zone=time_zone_of(dtype))
        return cls(name, kind, float_bits=_FLOAT_BITS.get(type(dtype)))

    @property
    def dtype(self) -> pl.DataType | None:
        """A type whose values compare as the column's did, if one is known."""
        if self.kind == "date":
            return None if self.time_zone is None else pl.Datetime("us", self.time_zone or None)
        if self.kind in ("duration", "time"):
            return pl.Duration() if self.kind == "duration" else pl.Time()
        return pl.Float32() if self.float_bits == 32 else pl.Float64()

    @property
    def is_category(self) -> bool:
        return self.kind == "category"

    @property
    def item(self) -> str | pl.Expr:
        """How `x` gives it."""
        return self.name if self.expression is None else self.expression

    @property
    def defining_name(self) -> str:
        """Its name, in a form that `x` reads as this same variable."""
        if self.expression is None:
            return self.name
        return ExpressionName(self.expression.alias(self.name))

    @property
    def is_interaction(self) -> bool:
        return len(self.factors) > 1

    @property
    def stand_in(self) -> str:
        """The name, which no user's column has, of values to read in the place of `expression`."""
        return f"\0{self.name}"

    def describe(self, value: float) -> str:
        """A value of a numeric variable in the user's terms, such as a date."""
        if self.kind == "date" and -719_162 <= value < 2_932_896:
            moment = dt.datetime(1970, 1, 1) + dt.timedelta(seconds=round(value * 86_400))
            if self.time_zone:
                instant = pl.Series([moment]).dt.replace_time_zone("UTC")
                return instant.dt.convert_time_zone(self.time_zone).dt.to_string("%F %T%:z").item()
            return moment.isoformat(" ").removesuffix(" 00:00:00")
        unit = {"duration": " days", "time": " hours"}.get(self.kind, "")
        return f"{value:.10g}{unit}"

    def recode(self, series: pl.Series) -> tuple[Codes, list[str]]:
        """A category's codes in new data, and the labels there that it has not seen."""
        own, labels = factorize(series)
        known = {label: code for code, label in enumerate(self.levels)}
        names = label_strings(labels)
        table = np.array([*(known.get(name, _core.UNSEEN) for name in names), _core.NULL], "u2")
        if strangers := [name for name in names if name not in known]:
            check_new_labels(self.name, strangers, self.levels)
        return table.take(own), strangers


def plain_variables(variables: Iterable[Variable]) -> tuple[Variable, ...]:
    """These variables, with the factors of each term in its place, and each just once."""
    found: dict[str, Variable] = {}
    for variable in variables:
        for factor in variable.factors:
            found.setdefault(factor.name, replace(factor, knots=(), means=()))
        if not variable.factors:
            found.setdefault(variable.name, variable)
    return tuple(found.values())


def raw_columns(variables: Iterable[Variable]) -> list[str]:
    """The columns of a frame that these variables are read from."""
    plain = plain_variables(variables)
    return list(dict.fromkeys(raw.name for v in plain for raw in v.inputs or [v]))


def learn_category(series: pl.Series, declared: bool) -> tuple[Variable, Codes, bool]:
    """The variable, its codes and whether it has nulls. `declared` text is taken as meant."""
    own, labels = factorize(series)
    if len(labels) > MAX_LEVELS:
        raise SurveyError(
            f"Column {series.name!r} has {len(labels):,} levels; the limit is {MAX_LEVELS:,}. "
            "Leave out an identifier, or merge rare levels."
        )
    check_exact_codes(labels)
    if series.dtype == pl.String and not declared:
        counts = np.bincount(own, minlength=len(labels))[: len(labels)]
        check_categories(series.name, labels, pl.Series(counts))
    codes = own.astype(np.uint16)
    has_nulls = bool(len(own) and own.max() == len(labels))
    if has_nulls:
        codes[own == len(labels)] = _core.NULL
    return Variable(series.name, "category", tuple(label_strings(labels))), codes, has_nulls
