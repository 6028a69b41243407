"""Columns as level numbers, matched by label and never by Polars' own codes."""

from collections.abc import Sequence
from decimal import Decimal
from typing import cast

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames.arrays import Indices, frame_of, without_nan
from survey_rs._frames.text import check_spelling


def factorize(series: pl.Series) -> tuple[Indices, pl.Series]:
    """Each row's level number, and the levels present: in Enum order, else sorted.

    A null gets the number after the last level.
    """
    # Polars would take a name such as "^a$" for a pattern, in most methods of a Series.
    codes, labels = _factorize(series.alias(""), series.name)
    return codes, labels.alias(series.name)


def _factorize(series: pl.Series, name: str) -> tuple[Indices, pl.Series]:
    dtype = series.dtype
    if dtype.is_nested() or isinstance(dtype, pl.Object | pl.Binary):
        raise SurveyError(
            f"Column {name!r} has type {dtype.base_type()}, which is neither numbers nor "
            "categories. Convert it, or leave it out."
        )
    if series.null_count() == len(series):
        return np.zeros(len(series), np.uint32), series.clear()
    if isinstance(dtype, pl.String | pl.Categorical):
        labels = series.unique().drop_nulls().cast(pl.String).sort()
        return _positions(series.cast(pl.Enum(labels)), len(labels)), labels.cast(dtype)
    if isinstance(dtype, pl.Enum):
        declared = len(dtype.categories)
        codes, present = _compact(_positions(series, declared), declared + 1)
        labels = dtype.categories.gather(present[present < declared])
        return codes, labels.cast(dtype)
    if dtype.is_integer() and not series.has_nulls():
        low, high = cast(int, series.min()), cast(int, series.max())
        if low >= -(2**31) and high < 2**31:
            values = series.cast(pl.Int64).to_numpy()
            codes, present = _compact(values - low if low else values, high - low + 1)
            return codes, pl.Series(present + low).cast(dtype)
    series = without_nan(series)
    labels = series.unique().drop_nulls().sort()
    if isinstance(dtype, pl.Float64) and (labels == _core.XPT_ZERO).any():
        return _factorize(series.replace(_core.XPT_ZERO, 0.0), name)
    if isinstance(dtype, pl.Boolean):
        found = series.cast(pl.UInt32) - int(labels[0])
    else:
        found = labels.search_sorted(series).cast(pl.UInt32)
        found = found.scatter(series.is_null().arg_true(), None) if series.has_nulls() else found
    return found.fill_null(len(labels)).to_numpy(), labels


def cross(columns: Sequence[pl.Series]) -> tuple[Indices, pl.DataFrame]:
    """Numbers the combinations of values that occur, null included, and lists them in order."""
    codes = np.zeros(len(columns[0]), np.uint32)
    count = 1
    keys: list[pl.Series] = []
    for series in columns:
        own, labels = _factorize(series.alias(""), series.name)
        if series.dtype == pl.String:
            check_spelling(series.name, labels)
        if own.max(initial=0) == len(labels) and len(own):
            labels = labels.extend_constant(None, 1)
        if keys:
            width = max(len(labels), 1)
            codes, pairs = _compact(codes.astype(np.int64) * width + own, count * width)
            keys = [*(key.gather(pairs // width) for key in keys), labels.gather(pairs % width)]
        else:
            codes, keys = own, [labels]
        count = len(keys[0])
    return codes, frame_of(
        key.alias(series.name) for key, series in zip(keys, columns, strict=True)
    )


def label_strings(labels: pl.Series) -> list[str]:
    """Labels as text. The code 1 reads the same whether it is stored as 1, 1.0 or "1"."""
    if labels.dtype.is_decimal():
        return [_numeral(label) for label in labels]
    if labels.dtype.is_float():
        # By way of text, so that a Float32 0.1 stays 0.1.
        return [_numeral(float(text)) for text in labels.cast(pl.String)]
    if isinstance(labels.dtype, pl.Duration):
        return [str(label) for label in labels]
    return labels.cast(pl.String).to_list()


def key_strings(labels: pl.Series) -> list[str]:
    """Text by which to match keys. A moment reads as Python's own, whatever its column's unit."""
    if not isinstance(labels.dtype, pl.Datetime):
        return label_strings(labels)
    rounded = labels.dt.cast_time_unit("us")
    texts = zip(label_strings(rounded), label_strings(labels), labels.dt.nanosecond(), strict=True)
    return [exact if nanoseconds % 1000 else usual for usual, exact, nanoseconds in texts]


def check_exact_codes(labels: pl.Series) -> None:
    """Refuses float codes so long that storing them may have merged different ones."""
    if labels.dtype.is_float() and len(labels):
        sizes = np.abs(labels.to_numpy())
        longest = sizes[np.isfinite(sizes)].max(initial=0)
        if np.spacing(longest) > 1:
            raise SurveyError(
                f"Column {labels.name!r} holds codes as long as {longest:.0f}, but its type, "
                f"{labels.dtype}, has rounded away their last digits, which may have merged some. "
                "Read the column from its file as String or Int64."
            )


def _numeral(number: float | Decimal) -> str:
    if isinstance(number, Decimal) and Decimal(repr(float(number))) != number:
        # It has more digits than a float holds.
        text = f"{number:f}"
        return text.rstrip("0").rstrip(".") if "." in text else text
    return str(int(number)) if float(number).is_integer() else repr(float(number))


def _positions(series: pl.Series, null: int) -> Indices:
    codes = series.to_physical().cast(pl.UInt32)
    return (codes.fill_null(null) if codes.has_nulls() else codes).to_numpy()


def _compact(codes: np.ndarray, bound: int) -> tuple[Indices, np.ndarray]:
    """Renumbers codes below `bound` without gaps, keeping their order. Also gives the old codes."""
    if bound > 4 * len(codes) + 1024:
        present, compact = np.unique(codes, return_inverse=True)
        return compact.astype(np.uint32), present
    occurs = np.bincount(codes, minlength=bound) > 0
    present = np.flatnonzero(occurs)
    if len(present) and present[-1] == len(present) - 1:
        return codes.astype(np.uint32, copy=False), present
    return (np.cumsum(occurs) - 1).astype(np.uint32).take(codes), present
