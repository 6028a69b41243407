"""A set of predictor columns, encoded for the core."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, check_choice, counted, listing
from survey_rs._frames.arrays import Bools, Codes, Indices, StoredNumbers, frame_of
from survey_rs._frames.columns import label_of
from survey_rs._frames.expressions import evaluate
from survey_rs._frames.formula import Factor, Formula, TermName
from survey_rs._frames.narrow import Narrow, WideningColumns
from survey_rs._frames.numbers import read_stored, with_float_bits
from survey_rs._frames.points import read_cutoffs
from survey_rs._frames.products import FactorValues, TermValues
from survey_rs._frames.splines import choose_knots
from survey_rs._frames.tables import Outcome, column, inputs_of
from survey_rs._frames.variables import (
    Variable,
    is_text,
    learn_category,
    numeric_kind,
    plain_variables,
    raw_columns,
    time_zone_of,
)

MAX_COLUMNS = 200_000

Unseen: TypeAlias = Literal["raise", "average"]


@dataclass(frozen=True, eq=False)
class Predictors:
    """Per variable, floats with NaN for null, or 16-bit codes with `NULL` and `UNSEEN`.

    Numbers of another type become floats only when `columns` is asked for them.
    Only a regression has terms among its variables. Each holds `TermValues`.
    After `take`, a level may have no rows, and `has_nulls` may be true of a column with none left.
    """

    variables: tuple[Variable, ...]
    columns: Sequence[Any]
    has_nulls: tuple[bool, ...]
    height: int

    @classmethod
    def learn(
        cls, frame: pl.DataFrame, x: Sequence[Outcome], categorical: Collection[str] = ()
    ) -> Self:
        """Decides each column's kind and levels from these rows, and encodes them."""
        if len(x) > MAX_COLUMNS:
            raise SurveyError(f"x has {len(x):,} columns; the limit is {MAX_COLUMNS:,}.")
        declared = set(categorical)
        parts: list[_Part] = []
        for item in x:
            source = None if isinstance(item, str) else _computed(frame, item)
            series = read_variable(frame, source) if source else column(frame, label_of(item))
            name, dtype = series.name, series.dtype
            part: _Part
            if name in declared or is_text(dtype):
                part = learn_category(series, name in declared)
            else:
                part = (Variable.of_numbers(name, dtype), series, False)
            if source:
                variable = replace(part[0], expression=source.expression, inputs=source.inputs)
                part = (variable, part[1], part[2])
            parts.append(part)
        learned = cls._assemble(parts, frame.height)
        return learned._with_formula(x.terms) if isinstance(x, Formula) and x.terms else learned

    def _with_formula(self, terms: Sequence[str]) -> Self:
        """The knots are fixed here, so that every fold and replicate has the same."""
        places = {name: position for position, name in enumerate(self.names)}

        @cache
        def with_knots(factor: Factor) -> Factor:
            variable, values = self.variables[at := places[factor.name]], self.columns[at]
            if factor.df and variable.is_category:
                raise SurveyError(
                    f"A spline needs numbers, and {factor.name!r} is a category. Use it as it is."
                )
            if factor.knots:
                knots = np.unique(read_cutoffs(factor.knots, factor.name, variable.dtype)).tolist()
            else:
                knots = choose_knots(factor.name, values, factor.df) if factor.df else ()
            return replace(factor, knots=tuple(knots))

        formula = tuple(
            TermName(map(with_knots, name.factors)) if isinstance(name, TermName) else name
            for name in terms
        )
        return replace(self, variables=tuple(replace(v, formula=formula) for v in self.variables))

    @classmethod
    def read(
        cls, frame: pl.DataFrame, variables: Sequence[Variable], unseen: Unseen = "raise"
    ) -> Self:
        """Encodes new rows as `variables` were encoded when they were learned."""
        check_choice("unseen", unseen, ("raise", "average"))
        parts: list[_Part] = []
        for variable in plain_variables(variables):
            series = read_variable(frame, variable)
            if variable.is_category:
                codes, strangers = variable.recode(series)
                if strangers and unseen == "raise":
                    raise _unseen_levels(variable, strangers, codes)
                parts.append((variable, codes, bool(codes.max(initial=0) == _core.NULL)))
            else:
                _check_same_kind(variable, series)
                parts.append((variable, with_float_bits(series, variable.float_bits), False))
        return cls._assemble(parts, frame.height).arranged(variables)

    def arranged(self, variables: Sequence[Variable]) -> Self:
        """These plain rows as `variables` take them, if any of those is a term."""
        if not any(variable.factors for variable in variables):
            return self
        plain = self.plain()
        places = {name: position for position, name in enumerate(plain.names)}

        @cache
        def values_of(factor: Variable) -> FactorValues:
            at = places[factor.name]
            return FactorValues(factor, plain.columns[at], plain.has_nulls[at])

        return self._of_factors(
            variables, [tuple(map(values_of, v.factors or [v])) for v in variables]
        )

    def replacing(self, changed: Self) -> Self:
        """With the values of the plain variables that `changed` has, in every term too."""
        new = {name: position for position, name in enumerate(changed.names)}

        @cache
        def replaced(own: FactorValues) -> FactorValues:
            if (at := new.get(own.variable.name)) is None:
                return own
            return FactorValues(own.variable, changed.columns[at], changed.has_nulls[at])

        return self._of_factors(
            self.variables, [tuple(map(replaced, own)) for own in self._factors]
        )

    @property
    def _factors(self) -> list[tuple[FactorValues, ...]]:
        """Per variable, its factors or else itself."""
        return [
            values.factors if variable.factors else (FactorValues(variable, values, nulls),)
            for variable, values, nulls in zip(
                self.variables, self.columns, self.has_nulls, strict=True
            )
        ]

    def _of_factors(
        self, variables: Sequence[Variable], factors: Sequence[tuple[FactorValues, ...]]
    ) -> Self:
        pairs = zip(variables, factors, strict=True)
        columns = tuple(TermValues(own) if v.factors else own[0].values for v, own in pairs)
        has_nulls = tuple(any(factor.has_nulls for factor in own) for own in factors)
        return type(self)(tuple(variables), columns, has_nulls, self.height)

    def plain(self) -> Self:
        """The same rows, as `plain_variables`."""
        if not self.has_terms:
            return self
        found = {own.variable.name: own for factors in self._factors for own in factors}
        variables = plain_variables(self.variables)
        return self._of_factors(variables, [(found[variable.name],) for variable in variables])

    @property
    def has_terms(self) -> bool:
        return any(variable.factors for variable in self.variables)

    @classmethod
    def _assemble(cls, parts: "list[_Part]", height: int) -> Self:
        # The numeric columns are checked together, in one parallel pass.
        pending = [values for _, values, _ in parts if isinstance(values, pl.Series)]
        numbers = (
            (values if values.dtype == np.float64 else Narrow(values), math.isnan(total))
            for values, total in zip(*read_stored(pending), strict=True)
        )
        read = [next(numbers) if isinstance(v, pl.Series) else (v, nulls) for _, v, nulls in parts]
        return cls(
            tuple(variable for variable, _, _ in parts),
            WideningColumns(values for values, _ in read),
            tuple(nulls for _, nulls in read),
            height,
        )

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    @property
    def raw_columns(self) -> list[str]:
        return raw_columns(self.variables)

    @property
    def _stored(self) -> Sequence[Any]:
        return self.columns.stored if isinstance(self.columns, WideningColumns) else self.columns

    def stored(self, position: int) -> Any:
        """A column with no copy made, so its numbers may be of any type."""
        held = self._stored[position]
        return held.values if isinstance(held, Narrow) else held

    def for_core(self) -> list[StoredNumbers | tuple[Codes, int]]:
        """The columns as they are stored, with each category's number of levels."""
        pairs = zip(self.variables, map(self.stored, range(len(self.variables))), strict=True)
        return [(values, len(v.levels)) if v.is_category else values for v, values in pairs]

    def is_null(self, position: int) -> Bools:
        values = self.stored(position)
        if isinstance(values, TermValues):
            return values.nulls
        return values == _core.NULL if self.variables[position].is_category else np.isnan(values)

    def take(self, rows: Indices) -> Self:
        """These rows, with the same codes."""
        if self.has_terms:
            return self.plain().take(rows).arranged(self.variables)
        # NumPy would convert the indices again for each column.
        indices = rows.astype(np.intp)
        columns = WideningColumns(held.take(indices) for held in self._stored)
        return replace(self, columns=columns, height=len(rows))

    def rearranged(self, position: int, rows: Indices) -> Self:
        """With one plain variable's values taken from these `rows`."""
        columns = WideningColumns(self._stored)
        columns.stored[position] = columns.stored[position].take(rows)
        return replace(self, columns=columns)

    def recoded(self, position: int, variable: Variable, codes: Codes) -> Self:
        """With this category in the place of one variable."""
        variables, columns = list(self.variables), WideningColumns(self._stored)
        variables[position], columns.stored[position] = variable, codes
        return replace(self, variables=tuple(variables), columns=columns)

    def select(self, positions: Sequence[int]) -> Self:
        """These variables."""
        return replace(
            self,
            variables=tuple(self.variables[position] for position in positions),
            columns=WideningColumns(self._stored[position] for position in positions),
            has_nulls=tuple(self.has_nulls[position] for position in positions),
        )


_Part: TypeAlias = tuple[Variable, pl.Series | Codes, bool]


def read_variable(frame: pl.DataFrame, variable: Variable) -> pl.Series:
    """A computed variable comes from its inputs, whatever column may share its name."""
    if variable.expression is None:
        return column(frame, variable.name)
    if variable.stand_in in frame.columns:
        return frame[variable.stand_in].alias(variable.name)
    inputs = frame_of(_as_fitted(raw, column(frame, raw.name)) for raw in variable.inputs)
    return evaluate(inputs, variable.expression, "x").alias(variable.name)


def _computed(frame: pl.DataFrame, expression: pl.Expr) -> Variable:
    """Its inputs are fixed here, so that a selector inside it means the same in any frame."""
    inputs = []
    for name in sorted(inputs_of(expression, frame, "x"), key=frame.get_column_index):
        dtype = frame[name].dtype
        levels = tuple(dtype.categories) if isinstance(dtype, pl.Enum) else ()
        text = Variable(name, "category", levels)
        inputs.append(text if is_text(dtype) else Variable.of_numbers(name, dtype))
    return Variable(label_of(expression), expression=expression, inputs=tuple(inputs))


def _as_fitted(raw: Variable, series: pl.Series) -> pl.Series:
    """An expression's input, in a type that gives the results that it gave in the fit."""
    if raw.levels:
        # An Enum compares in its own order, where text does so alphabetically.
        codes, strangers = raw.recode(series)
        if strangers:
            raise SurveyError(
                f"Column {raw.name!r} has {listing(strangers)}, but an expression in x was fitted "
                f"on the levels {listing(raw.levels, 8)}. Recode it to match."
            )
        labels = pl.Series(raw.name, [*raw.levels, None], pl.Enum(raw.levels))
        return labels.gather(np.minimum(codes, len(raw.levels)))
    if raw.is_category:
        return series.cast(pl.String) if series.dtype in (pl.Enum, pl.Null) else series
    _check_same_kind(raw, series)
    if series.dtype in (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32):
        # The square of an age would wrap around in the bytes that Stata stores it in.
        return series.cast(pl.Int64)
    if series.dtype == pl.Null and raw.kind == "number":
        return series.cast(pl.Float64)
    return with_float_bits(series, raw.float_bits)


def _unseen_levels(variable: Variable, strangers: list[str], codes: Codes) -> SurveyError:
    rows = counted(int(np.count_nonzero(codes == _core.UNSEEN)), "row")
    return SurveyError(
        f"Column {variable.name!r} has levels that the model has not seen, in {rows}: "
        f"{listing(strangers)}. It knows {listing(variable.levels, 8)}. Recode them, or pass "
        'unseen="average" to predict those rows from their other columns.'
    )


def _check_same_kind(variable: Variable, series: pl.Series) -> None:
    kinds = {variable.kind, numeric_kind(series.dtype)}
    if len(kinds) > 1 and kinds != {"number", "boolean"} and series.null_count() < len(series):
        raise SurveyError(
            f"Column {variable.name!r} was a {variable.kind} when the model was fitted, but its "
            f"type here is {series.dtype.base_type()}. Cast it to match."
        )
    if variable.time_zone is None or series.null_count() == len(series):
        return
    before, now = variable.time_zone, time_zone_of(series.dtype)
    if bool(before) != bool(now):
        raise SurveyError(
            f"Column {variable.name!r} had {before or 'no'} time zone when the model was fitted, "
            f"but has {now or 'no'} time zone here. Match them with "
            f"dt.replace_time_zone({before or None!r})."
        )
