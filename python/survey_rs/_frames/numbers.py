"""Numeric columns as float arrays, with NaN for null."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, counted, listing
from survey_rs._frames.arrays import Floats
from survey_rs._frames.text import stray_values
from survey_rs._jobs import repeat, thread_count

#: Squares of products of two such values, summed over any frame, stay finite.
MAX_MAGNITUDE = 1e70
#: Below this, the squares of a column's values would round to zero.
MIN_MAGNITUDE = 1e-70
#: From this height, casting a column takes longer than handing it to a thread.
PARALLEL_CAST_ROWS = 200_000

_TICKS_PER_DAY = {"ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


def read_numbers(columns: Sequence[pl.Series]) -> tuple[list[Floats], list[bool]]:
    """Each column's values, borrowed where they already are floats, and whether it has nulls.

    Dates, datetimes and durations count days; times of day count hours.
    """
    arrays, sums = read_and_sum(columns)
    return arrays, [math.isnan(total) for total in sums]


def read_and_sum(columns: Sequence[pl.Series]) -> tuple[list[Floats], list[float]]:
    """Each column's values and their sum, which is NaN if any is null."""
    to_cast = sum(not isinstance(series.dtype, pl.Float64) for series in columns)
    if to_cast > 1 and len(columns[0]) >= PARALLEL_CAST_ROWS:
        arrays = repeat(_as_array, None, columns, label="", progress=False)
    else:
        arrays = [_as_array(None, series) for series in columns]
    scans = _core.scan_numbers(arrays, thread_count())
    for series, values, (largest, _) in zip(columns, arrays, scans, strict=True):
        if largest > MAX_MAGNITUDE or 0 < largest < MIN_MAGNITUDE:
            raise _out_of_range(series.name, values, largest)
    return arrays, [total for _, total in scans]


def read_weights(series: pl.Series, role: str = "Weight") -> Floats:
    """A column of known, non-negative numbers, such as weights, sizes or population counts."""
    (values,), (has_nulls,) = read_numbers([series])
    if has_nulls or values.min(initial=0) < 0:
        bad = np.flatnonzero(~(values >= 0))
        raise SurveyError(
            f"{role} column {series.name!r} is null or negative in {counted(len(bad), 'row')} "
            f"(row {bad[0]} has {series[int(bad[0])]}). Correct those rows, or drop them."
        )
    return values


def _as_array(_shared: None, series: pl.Series) -> Floats:
    return np.ascontiguousarray(_as_floats(series).to_numpy())


def _as_floats(series: pl.Series) -> pl.Series:
    dtype = series.dtype
    if isinstance(dtype, pl.Float64):
        return series
    if dtype.is_numeric() or isinstance(dtype, pl.Boolean | pl.Null):
        return series.cast(pl.Float64)
    if dtype.is_temporal():
        ticks = series.to_physical().cast(pl.Float64).to_numpy()
        if isinstance(dtype, pl.Datetime | pl.Duration):
            return pl.Series(ticks / _TICKS_PER_DAY[dtype.time_unit])
        return pl.Series(ticks / 3_600e9 if isinstance(dtype, pl.Time) else ticks)
    if series.null_count() == len(series):
        return pl.Series(np.full(len(series), np.nan))
    if isinstance(dtype, pl.String) and (strays := stray_values(series)):
        raise SurveyError(
            f"Column {series.name!r} must hold numbers, but it is text, with {listing(strays)}. "
            "Read the file with null_values= or decimal_comma=, or clean and cast the column."
        )
    raise SurveyError(
        f"Column {series.name!r} must hold numbers, but its type is {dtype.base_type()}. "
        "Cast it, or leave it out."
    )


def _out_of_range(name: str, values: Floats, largest: float) -> SurveyError:
    if np.isinf(largest):
        rows = np.flatnonzero(np.isinf(values))
        return SurveyError(
            f"Column {name!r} is infinite in {counted(len(rows), 'row')} (the first is row "
            f"{rows[0]} of those used). Correct those values, or replace them with null."
        )
    return SurveyError(
        f"The largest value in column {name!r} has size {largest:g}, outside the supported "
        f"{MIN_MAGNITUDE:g} to {MAX_MAGNITUDE:g}. Rescale it, or null any missing-value code."
    )
