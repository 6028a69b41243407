"""Columns as level numbers, matched by label and never by Polars' own codes."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError
from survey_rs._frames.arrays import Indices, frame_of, without_nan
from survey_rs._frames.text import check_spelling


def factorize(series: pl.Series) -> tuple[Indices, pl.Series]:
    """Each row's level number, and the levels present: in Enum order, else sorted.

    A null gets the number after the last level.
    """
    dtype = series.dtype
    if dtype.is_nested() or isinstance(dtype, pl.Object | pl.Binary):
        raise SurveyError(
            f"Column {series.name!r} has type {dtype.base_type()}, which is neither numbers nor "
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
        return codes, labels.cast(dtype).alias(series.name)
    if dtype.is_integer() and not series.has_nulls():
        low, high = cast(int, series.min()), cast(int, series.max())
        if low >= -(2**31) and high < 2**31:
            values = series.cast(pl.Int64).to_numpy()
            codes, present = _compact(values - low if low else values, high - low + 1)
            return codes, pl.Series(series.name, present + low).cast(dtype)
    series = without_nan(series)
    labels = series.unique().drop_nulls().sort()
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
        own, labels = factorize(series)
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
    return codes, frame_of(keys)


def label_strings(labels: pl.Series) -> list[str]:
    """Labels as text. The code 1 reads the same whether it is stored as 1, 1.0 or "1"."""
    if labels.dtype.is_float() or labels.dtype.is_decimal():
        # By way of text, so that a Float32 0.1 stays 0.1.
        numbers = map(float, labels.cast(pl.String))
        return [str(int(number)) if number.is_integer() else repr(number) for number in numbers]
    if isinstance(labels.dtype, pl.Duration):
        return [str(label) for label in labels]
    return labels.cast(pl.String).to_list()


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
