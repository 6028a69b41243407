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

#: A cut leaves the reference's rows ending right at it. The share of volunteers who meet the
#: condition past that end, beyond chance, that shows it to be another cut.
MAX_SHARE_PAST_CUT = 0.05


def in_scope(volunteers: pl.DataFrame, reference: Design) -> Bools:
    """Who meets the conditions of the reference's subset, where they have the columns."""
    inside = np.ones(volunteers.height, bool)
    for condition in reference.conditions:
        if not can_read(volunteers, condition) or not can_read(reference.data, condition):
            continue
        check_row_by_row(reference.data, condition, "the reference's subset")
        frame = typed_as(reference.data, volunteers, [as_expression(condition)])
        inside &= read_condition(frame, condition, "subset")
        if _was_overwritten(condition, reference, frame.filter(pl.Series(inside))):
            raise SurveyError(
                f"The reference is a subset where {label_of(condition)}, but that is not where its "
                "rows end now, so it would keep other volunteers. Call with_columns before subset, "
                "or add the condition to both files as a column and subset by that."
            )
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


def typed_as(model: pl.DataFrame, frame: pl.DataFrame, items: Sequence[Outcome]) -> pl.DataFrame:
    """The frame, with the types that these expressions meet in `model`. Labels stay the same."""
    expressions = [item for item in items if isinstance(item, pl.Expr) and can_read(model, item)]
    names = {name for expression in expressions for name in inputs_of(expression, model)}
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


def _was_overwritten(condition: Outcome, reference: Design, passing: pl.DataFrame) -> bool:
    """Whether the reference's rows show that a column has changed since the condition cut it."""
    frame = reference.data
    if not read_condition(frame, condition, "subset").all():
        return True
    if frame.height == len(reference.scheme.sample_weights):
        return False
    for name in inputs_of(condition, frame):
        if not frame.schema[name].is_numeric():
            continue
        own, other = (without_nan(column(f, name).cast(pl.Float64)) for f in (frame, passing))
        for far, past in (-1e300, other < own.min()), (1e300, other > own.max()):
            if past.sum() > (MAX_SHARE_PAST_CUT + 10 / frame.height) * passing.height:
                moved = frame_of([*frame, pl.Series(name, np.full(frame.height, far))])
                if not read_condition(moved, condition, "subset").any():
                    return True
    return False
