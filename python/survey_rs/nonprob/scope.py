"""Conditions that were written for one file, read on the other."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError
from survey_rs._frames import (
    Bools,
    Outcome,
    column,
    column_names,
    factorize,
    frame_of,
    inputs_of,
    is_text,
    label_strings,
    without_nan,
)
from survey_rs._frames.columns import check_row_by_row, label_of, read_condition
from survey_rs._frames.tables import exact
from survey_rs.design import Design
from survey_rs.design.data import DesignData


def in_scope(volunteers: DesignData, reference: Design) -> Bools:
    """Who meets the conditions of the reference's subset, where they have the columns."""
    inside = np.ones(volunteers.height, bool)
    for position, condition in enumerate(reference.conditions):
        if not can_read(volunteers.header, condition):
            continue
        if position in reference._outdated:
            raise SurveyError(
                f"The reference is a subset where {label_of(condition)}, but with_columns has "
                "changed what that reads, so it would keep other volunteers. Call with_columns "
                "before subset, or give the new column another name."
            )
        check_row_by_row(reference._data.header, condition, "the reference's subset")
        frame = typed_as(reference._data.header, volunteers, [as_expression(condition)])
        inside &= read_condition(frame, condition, "subset")
        if not inside.any():
            raise SurveyError(
                f"The reference is a subset where {label_of(condition)}, and no volunteer meets "
                "that. Code its columns alike in both files."
            )
    return inside


def can_read(frame: pl.DataFrame, item: Outcome) -> bool:
    """Whether it has the columns of a name or an expression."""
    try:
        column_names(frame, inputs_of(item, frame), "by")
    except SurveyError:
        return False
    return True


def as_expression(condition: Outcome) -> pl.Expr:
    return exact(condition) if isinstance(condition, str) else condition


def typed_as(model: pl.DataFrame, data: DesignData, items: Sequence[Outcome]) -> pl.DataFrame:
    """What these read, in the types that their expressions meet in `model`. Labels stay."""
    expressions = [item for item in items if isinstance(item, pl.Expr) and can_read(model, item)]
    names = {name for expression in expressions for name in inputs_of(expression, model)}
    frame = data.read([*items, *names], "by")
    recoded = [_recoded(column(frame, name), model.schema[name]) for name in names]
    return frame_of([*frame, *recoded]) if recoded else frame


def _recoded(series: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype == pl.Boolean and series.dtype.is_numeric():
        return without_nan(series).cast(pl.Boolean)
    is_of_labels = is_text(dtype) or (is_text(series.dtype) and dtype.is_numeric())
    if series.dtype == dtype or not is_of_labels:
        return series
    codes, labels = factorize(series)
    text = pl.Series(series.name, [*label_strings(labels), None], pl.String).gather(codes)
    if isinstance(dtype, pl.Enum):
        return text.cast(dtype, strict=False)
    return text if is_text(dtype) else text.cast(pl.Float64, strict=False)
