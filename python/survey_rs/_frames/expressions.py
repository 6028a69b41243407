"""Users' expressions, computed with NaN as null.

Polars ranks NaN above every number, so `x > 5` would be true where x is missing, and
`debt / income > 1` where both are zero.
"""

import io
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames.foreign import copy_column, is_pandas
from survey_rs._frames.tables import Outcome, column, column_names, exact, inputs_of

_NAN_TESTS = (pl.Expr.is_nan, pl.Expr.is_not_nan, pl.Expr.is_finite, pl.Expr.is_infinite)


def evaluate(frame: pl.DataFrame, y: Outcome, role: str = "y") -> pl.Series:
    """The values of a name or an expression, one per row."""
    if isinstance(y, str):
        return column(frame, y)
    try:
        source, guarded = _with_nan_as_null(frame, y, role)
        result = source.select(guarded).collect(engine="in-memory")
    except pl.exceptions.PolarsError as error:
        raise SurveyError(f"Cannot compute {y}: {error}") from error
    if result.shape == (1, 1) and y.meta.is_literal(allow_aliasing=True):
        return result.to_series().new_from_index(0, frame.height)
    if result.shape != (frame.height, 1):
        raise SurveyError(f"{y} must give one value per row; it gives shape {result.shape}.")
    return result.to_series()


def reads_one_row(frame: pl.DataFrame | pl.LazyFrame, expression: pl.Expr, role: str) -> bool:
    """Whether each value depends on its own row alone, in any data.

    Polars moves a filter ahead of such an expression and of no other, so both orders get one plan.
    """
    names = column_names(frame, inputs_of(expression, frame, role), role)
    # Longer than any input's name, so it is none of them.
    other = "_" + "".join(names)
    rows = pl.LazyFrame(schema={**frame.lazy().select(map(exact, names)).collect_schema()})
    rows, condition = rows.with_row_index(other).collect().lazy(), pl.col(other) > 0
    # Older versions of Polars do not know that `cut` is such an expression.
    cuts = [part for part in _parts(expression) if str(part).endswith(".cut()")]
    try:
        swaps = [(cut, cut.meta.pop()[0].cast(pl.String).cast(pl.Categorical)) for cut in cuts]
        added = (_swap_operands(expression, swaps) if swaps else expression).name.prefix(other)
        early, late = rows.filter(condition).with_columns(added), rows.with_columns(added)
        return early.explain() == late.filter(condition).explain()
    except pl.exceptions.PolarsError as error:
        raise SurveyError(f"Cannot compute {expression}: {error}") from error


def _parts(expression: pl.Expr) -> Iterator[pl.Expr]:
    yield expression
    for operand in expression.meta.pop():
        yield from _parts(operand)


def as_expressions(given: Iterable[Any], named: Mapping[str, Any]) -> list[pl.Expr]:
    """The arguments of `with_columns(*given, **named)`, with arrays copied."""
    items = [item for entry in given for item in (entry if _is_several(entry) else [entry])]
    expressions = [_as_expression(item) for item in items]
    return expressions + [_as_expression(item).alias(name) for name, item in named.items()]


def compute_columns(frame: pl.DataFrame, expressions: Sequence[pl.Expr]) -> dict[str, pl.Series]:
    """The columns that `frame.with_columns(expressions)` writes, with NaN as null."""
    columns: dict[str, pl.Series] = {}
    try:
        for expression in expressions:
            source, guarded = _with_nan_as_null(frame, expression)
            names = frame.lazy().select(expression).collect_schema().names()
            added = source.with_columns(guarded).select(map(exact, names))
            columns |= {series.name: series for series in added.collect(engine="in-memory")}
        # Polars refuses two results of one name.
        frame.lazy().with_columns(expressions).collect_schema()
    except pl.exceptions.PolarsError as error:
        raise SurveyError(f"with_columns failed: {error}") from error
    return columns


def _is_several(given: object) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, str) and not _is_array(given)


def _is_array(given: object) -> bool:
    return isinstance(given, pl.Series | np.ndarray) or is_pandas(given)


def _as_expression(item: Any) -> pl.Expr:
    if isinstance(item, pl.Expr):
        return item
    if isinstance(item, str):
        return pl.col(item)
    if _is_array(item) and not isinstance(item, pl.Series):
        return pl.lit(copy_column(str(getattr(item, "name", None) or "literal"), item))
    return pl.lit(item)


def _with_nan_as_null(
    frame: pl.DataFrame, expression: pl.Expr, role: str = "y"
) -> tuple[pl.LazyFrame, pl.Expr]:
    """A frame and an expression that give the result, were every NaN along the way null.

    Only a test for NaN, such as the one inside `fill_nan`, still finds it.
    """
    inputs = [column(frame, name) for name in inputs_of(expression, frame, role)]
    tested = {name for test in _nan_tests(expression) for name in inputs_of(test, frame)}
    cleaned = []
    for series in inputs:
        if series.dtype.is_float():
            values = exact(series.name)
            if series.dtype == pl.Float64:
                values = pl.when(values == _core.XPT_ZERO).then(0.0).otherwise(values)
            values = values if series.name in tested else values.fill_nan(None)
            cleaned.append(values.alias(series.name))
    source = frame.lazy().with_columns(cleaned)
    return source, _guard_operands(expression, source, tested)


def _nan_tests(expression: pl.Expr) -> Iterator[pl.Expr]:
    parts = [expression]
    while parts:
        part = parts.pop()
        if _is_nan_test(part):
            yield part
        else:
            parts += part.meta.pop()


def _is_nan_test(expression: pl.Expr) -> bool:
    operands = expression.meta.pop()
    if len(operands) == 1:
        return any(expression.meta.eq(test(operands[0])) for test in _NAN_TESTS)
    # The condition that `fill_nan` writes.
    values = operands[0].meta.pop() if len(operands) == 2 else []
    return any(expression.meta.eq(value.is_not_nan() | value.is_null()) for value in values)


def _guard_operands(expression: pl.Expr, source: pl.LazyFrame, tested: set[str]) -> pl.Expr:
    """`expression`, in which each operand that may be NaN, at any depth, is null instead."""
    if _is_nan_test(expression):
        return expression
    swaps = []
    for operand in expression.meta.pop():
        guarded = _guard_operands(operand, source, tested)
        if _may_be_nan(operand, source, tested):
            guarded = guarded.replace(math.nan, None)
        swaps.append((operand, guarded))
    if all(operand is guarded for operand, guarded in swaps):
        return expression
    try:
        return _swap_operands(expression, swaps)
    except pl.exceptions.ComputeError:
        # It holds a Python function that cannot be pickled, so it can only be checked.
        for operand, guarded in swaps:
            if not source.select(operand).collect().equals(source.select(guarded).collect()):
                raise SurveyError(
                    f"{operand} is NaN in some rows, as 0 / 0 is. Add it as a column first, with "
                    "with_columns, and use that column."
                ) from None
        return expression


def _may_be_nan(operand: pl.Expr, source: pl.LazyFrame, tested: set[str]) -> bool:
    if operand.meta.is_literal(allow_aliasing=True):
        return False
    if operand.meta.is_column_selection(allow_aliasing=True) and not tested:
        return False
    try:
        dtypes = source.select(operand).collect_schema().dtypes()
    except pl.exceptions.PolarsError:
        # It has a meaning only in its place, as `pl.element()` does.
        return False
    return bool(dtypes) and all(dtype.is_float() for dtype in dtypes)


def _swap_operands(expression: pl.Expr, swaps: list[tuple[pl.Expr, pl.Expr]]) -> pl.Expr:
    """Polars has no call for this, but a serialized expression holds its operands' bytes whole."""

    def swap(text: bytes, pairs: list[tuple[bytes, bytes]]) -> bytes:
        if not pairs:
            return text
        (old, new), *rest = pairs
        return new.join(swap(piece, rest) for piece in text.split(old))

    pairs = {old.meta.serialize(): new.meta.serialize() for old, new in swaps}
    # The longest goes first, since one operand may be a part of another.
    ordered = sorted(pairs.items(), key=lambda pair: len(pair[0]), reverse=True)
    return pl.Expr.deserialize(io.BytesIO(swap(expression.meta.serialize(), ordered)))
