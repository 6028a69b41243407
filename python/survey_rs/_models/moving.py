"""Which predictor a user means to set in every row, and to which values."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, check_count, listing
from survey_rs._frames import Floats, Outcome, Variable, plain_variables, raw_columns, read_numbers
from survey_rs._frames.columns import is_computed, label_among, label_of
from survey_rs._jobs import thread_count

MAX_POINTS = 10_000


def moved_variable(variables: Sequence[Variable], variable: Outcome) -> Variable:
    """The predictor, or the input of predictors, that the user means."""
    plain = plain_variables(variables)
    for term in variables:
        if term.factors and term.name == label_of(variable):
            if term.is_interaction:
                names = listing(factor.name for factor in term.factors)
                raise SurveyError(f"{term.name!r} is an interaction. Name one of {names}.")
            variable = term.factors[0].item
    computed = {v.name: v.expression for v in plain if v.expression is not None}
    known = {v.name: v for v in plain}
    columns = {v.name: v for v in plain if v.expression is None}
    for raw in (raw for v in plain for raw in v.inputs):
        # An expression needs a category's values as the data has them, not its labels.
        is_category = columns.get(raw.name, raw).is_category
        columns[raw.name] = Variable(raw.name, "category") if is_category else raw
    if isinstance(variable, pl.Expr) and is_computed(variable):
        name = label_among(variable, computed, "variable")
    elif (name := label_of(variable)) in columns:
        if name in computed and isinstance(variable, str):
            raise SurveyError(
                f"{name!r} is both a column and an alias in x. Pass pl.col({name!r}) for the "
                "column, or the expression itself."
            )
        return columns[name]
    elif name not in computed:
        raise SurveyError(f"The model has no predictor {name!r}. It has {listing(known)}.")
    others = raw_columns(v for v in plain if v.name != name)
    if shared := [raw.name for raw in known[name].inputs if raw.name in others]:
        raise SurveyError(
            f"{name!r} cannot move alone, since other predictors also read {listing(shared)}. "
            "Name that column, to move them all."
        )
    return known[name]


def place_of(moved: Variable) -> str:
    """The column of a frame from which the model reads the moved variable's values."""
    return moved.name if moved.expression is None else moved.stand_in


def readers_of(variables: Sequence[Variable], moved: Variable) -> tuple[Variable, ...]:
    """The plain predictors that change with the moved variable."""
    plain = plain_variables(variables)
    if moved.expression is not None:
        return tuple(variable for variable in plain if variable.name == moved.name)
    return tuple(variable for variable in plain if moved.name in raw_columns([variable]))


def other_inputs(readers: Sequence[Variable], moved: Variable) -> list[str]:
    """The columns that those predictors read beside it."""
    names = raw_columns(readers) if moved.expression is None else []
    return [name for name in names if name != moved.name]


def grid(
    variable: Variable, series: pl.Series, weights: Floats, at: int | Sequence[Any]
) -> pl.Series:
    if isinstance(at, Iterable):
        given = pl.Series(at.copy() if isinstance(at, np.ndarray) else at, strict=False)
        check_count("The number of values in at", len(given), 1, MAX_POINTS)
        return given
    count = check_count("at", at, 2, MAX_POINTS)
    if variable.is_category:
        known = series.alias("").drop_nulls().unique().sort()
        return pl.Series(variable.levels, dtype=pl.String) if variable.levels else known
    (numbers,), _ = read_numbers([series])
    if not len(rows := np.flatnonzero(~np.isnan(numbers))):
        raise SurveyError(f"Column {variable.name!r} is null in every row. Give values in at=.")
    distinct, first = np.unique(numbers[rows], return_index=True)
    if len(distinct) > count:
        groups = np.zeros(len(rows), np.uint32)
        function = _core.Distributions(numbers[rows], weights[rows], groups, 1, thread_count())
        quantiles = function.quantile((np.arange(count)[None] + 0.5) / count)
        first = first[np.isin(distinct, quantiles)]
    # Taken from the column itself, so that dates stay dates.
    return series.alias("").gather(rows[first])
