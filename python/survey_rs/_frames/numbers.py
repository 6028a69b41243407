"""Numeric columns as arrays, with NaN for null."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, counted, listing
from survey_rs._frames.arrays import Floats, StoredNumbers
from survey_rs._frames.text import stray_values
from survey_rs._jobs import repeat, thread_count

#: Squares of products of two such values, summed over any frame, stay finite.
MAX_MAGNITUDE = 1e70
#: Below this, the squares of a column's values would round to zero.
MIN_MAGNITUDE = 1e-70
#: From here on, a float cannot tell one whole number from the next.
MAX_EXACT_INTEGER = 2**53
#: From this height, casting a column takes longer than handing it to a thread.
PARALLEL_CAST_ROWS = 200_000
#: A Float32 holds every whole number up to this size.
MAX_FLOAT32_INTEGER = 2**24

_STORED_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32)
_TICKS_PER_DAY = {"ms": 86_400e3, "us": 86_400e6}


def read_numbers(columns: Sequence[pl.Series]) -> tuple[list[Floats], list[bool]]:
    """Each column's values, borrowed where they already are floats, and whether it has nulls.

    Dates, datetimes and durations count days; times of day count hours.
    """
    arrays, sums = read_and_sum(columns)
    return arrays, [math.isnan(total) for total in sums]


def read_and_sum(columns: Sequence[pl.Series]) -> tuple[list[Floats], list[float]]:
    """Each column's values and their sum, which is NaN if any is null."""
    copies = sum(not isinstance(series.dtype, pl.Float64) for series in columns)
    return _checked(columns, _cast_each(_as_array, columns, copies))


def read_stored(columns: Sequence[pl.Series]) -> tuple[list[StoredNumbers], list[float]]:
    """As `read_and_sum`, but integers and Float32 are borrowed as they are, and Booleans are bytes.

    Such arrays are for the core. NumPy's arithmetic on them would wrap around.
    """
    copies = sum(not _is_borrowed(series) for series in columns)
    return _checked(columns, _cast_each(_as_stored, columns, copies))


def widened(arrays: Sequence[StoredNumbers]) -> list[Floats]:
    """Each as Float64."""
    return _cast_each(_widened, arrays, len(arrays))


def _cast_each(
    cast: Callable[[None, Any], StoredNumbers], columns: Sequence[Any], copies: int
) -> list[StoredNumbers]:
    if copies > 1 and len(columns[0]) >= PARALLEL_CAST_ROWS:
        return repeat(cast, None, columns, label="", progress=False)
    return [cast(None, values) for values in columns]


def _checked(
    columns: Sequence[pl.Series], arrays: list[StoredNumbers]
) -> tuple[list[StoredNumbers], list[float]]:
    scans = _core.scan_numbers(arrays, thread_count())
    sums = []
    for position, (series, scan) in enumerate(zip(columns, scans, strict=True)):
        largest, total, has_xpt_zeros = scan
        if has_xpt_zeros:
            arrays[position] = np.where(arrays[position] == _core.XPT_ZERO, 0.0, arrays[position])
            ((largest, total, _),) = _core.scan_numbers([arrays[position]], 1)
        if largest > MAX_MAGNITUDE or 0 < largest < MIN_MAGNITUDE:
            raise _out_of_range(series.name, arrays[position], largest)
        if (
            largest >= MAX_EXACT_INTEGER
            and series.dtype.is_numeric()
            and not series.dtype.is_float()
        ):
            _check_still_distinct(series, _widened(None, arrays[position]))
        sums.append(total)
    return arrays, sums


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


def with_float_bits(series: pl.Series, bits: int | None) -> pl.Series:
    """Floats as a column of that precision would hold them, so that 0.1 ties with 0.1."""
    if bits == 32 and series.dtype == pl.Float64:
        return series.cast(pl.Float32)
    if bits != 64 or series.dtype != pl.Float32:
        return series
    stored = series.to_numpy()
    wide = stored.astype(np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        # A Float32 gives back any decimal of up to six digits that was put into it.
        scale = 10.0 ** np.clip(5 - np.floor(np.log10(np.abs(wide))), 0, 22)
        decimal = np.rint(wide * scale) / scale
    return pl.Series(series.name, np.where(decimal.astype(np.float32) == stored, decimal, wide))


def _as_array(_shared: None, series: pl.Series) -> Floats:
    return np.ascontiguousarray(_as_floats(series).to_numpy())


def _widened(_shared: None, values: StoredNumbers) -> Floats:
    # Polars reuses freed memory for the copy, where NumPy would wait for new pages.
    return _as_array(None, pl.Series(values))


def _is_borrowed(series: pl.Series) -> bool:
    is_stored = isinstance(series.dtype, (pl.Float64, pl.Float32, *_STORED_INTEGERS))
    return is_stored and not series.has_nulls() and series.n_chunks() == 1


def _as_stored(_shared: None, series: pl.Series) -> StoredNumbers:
    if isinstance(series.dtype, pl.Boolean):
        series = series.alias("").cast(pl.UInt8)
    if isinstance(series.dtype, _STORED_INTEGERS) and series.has_nulls():
        # A null needs NaN, and so a copy as floats: the narrowest that are exact.
        series = series.alias("")
        ends: list[Any] = [series.min() or 0, series.max() or 0]
        fits = max(map(abs, ends)) <= MAX_FLOAT32_INTEGER
        series = series.cast(pl.Float32 if fits else pl.Float64)
    if isinstance(series.dtype, (pl.Float32, *_STORED_INTEGERS)):
        return np.ascontiguousarray(series.to_numpy())
    return _as_array(None, series)


def _as_floats(series: pl.Series) -> pl.Series:
    dtype = series.dtype
    if isinstance(dtype, pl.Float64):
        return series
    # Polars would take a name such as "^a$" for a pattern.
    name, series = series.name, series.alias("")
    if dtype.is_decimal():
        # By way of text: the direct cast may round twice, and then miss a tie.
        return series.cast(pl.String).cast(pl.Float64)
    if dtype.is_numeric() or isinstance(dtype, pl.Boolean | pl.Null):
        return series.cast(pl.Float64)
    if isinstance(dtype, pl.Datetime | pl.Duration) and dtype.time_unit == "ns":
        # A float cannot hold the nanoseconds, and an instant must read alike in every unit.
        nanos = series.to_physical()
        micros = (nanos // 1000).to_numpy() + (nanos % 1000).to_numpy() / 1000
        return pl.Series(micros / _TICKS_PER_DAY["us"])
    if dtype.is_temporal():
        ticks = series.to_physical().cast(pl.Float64).to_numpy()
        if isinstance(dtype, pl.Datetime | pl.Duration):
            return pl.Series(ticks / _TICKS_PER_DAY[dtype.time_unit])
        return pl.Series(ticks / 3_600e9 if isinstance(dtype, pl.Time) else ticks)
    if series.null_count() == len(series):
        return pl.Series(np.full(len(series), np.nan))
    if isinstance(dtype, pl.String) and (strays := stray_values(series)):
        raise SurveyError(
            f"Column {name!r} must hold numbers, but it is text, with {listing(strays)}. "
            "Read the file with null_values= or decimal_comma=, or clean and cast the column."
        )
    raise SurveyError(
        f"Column {name!r} must hold numbers, but its type is {dtype.base_type()}. "
        "Cast it, or leave it out."
    )


def _check_still_distinct(series: pl.Series, values: Floats) -> None:
    known = series.alias("").drop_nulls()
    if known.n_unique() > len(np.unique(values[~np.isnan(values)])):
        raise SurveyError(
            f"Column {series.name!r} has values too long to tell apart as floats, such as "
            f"{known.max()!s}. If they are codes, name the column in categorical=. If they are "
            "amounts, subtract a base from them, or cast them to Float64."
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
