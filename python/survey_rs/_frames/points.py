"""The `q` of a quantile, and the `at` of a distribution function."""

import datetime as dt
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_number
from survey_rs._frames.arrays import Floats
from survey_rs._frames.numbers import read_numbers
from survey_rs._frames.variables import numeric_kind, time_zone_of

Point: TypeAlias = float | Decimal | dt.date | dt.timedelta | dt.time
Points: TypeAlias = Point | Iterable[Point]

_TEMPORAL = (dt.date, dt.timedelta, dt.time)


def read_points(name: str, points: Points) -> pl.Series:
    """The values of `q` or `at`, as the result column of that name."""
    given = _listed(points)
    if not given:
        raise SurveyError(f"{name} is empty. Give a number, or a list of them.")
    limits = (0, 1) if name == "q" else (-np.inf, np.inf)
    numbers = [_as_number(point) if name == "at" else point for point in given]
    return pl.Series(name, [check_number(name, number, *limits, ends="[]") for number in numbers])


def read_cutoffs(at: Points, name: str, dtype: pl.DataType | None) -> Floats:
    """`at`, ready to be compared with what `read_numbers` gives for a column of this type.

    A Float32 0.1 is read as 0.10000000149, so its cutoff must be rounded alike to count the ties.
    A `dtype` of None is one that is not known.
    """
    cutoffs = read_points("at", at)
    if dtype is None:
        return cutoffs.to_numpy()
    for point in _listed(at):
        if isinstance(point, _TEMPORAL):
            _check_comparable(point, name, dtype)
    if dtype.is_float():
        cutoffs = cutoffs.cast(dtype).cast(pl.Float64)
    return cutoffs.to_numpy()


def _listed(points: Points) -> list[Any]:
    if isinstance(points, pl.Series) and points.dtype.is_float():
        return list(points.to_numpy())
    is_several = isinstance(points, Iterable) and not isinstance(points, str)
    return list(points) if is_several else [points]  # type: ignore[arg-type]


def _as_number(point: Any) -> Any:
    if isinstance(point, _TEMPORAL):
        return read_numbers([pl.Series("at", [point])])[0][0].item()
    # By way of text, so that a Float32 0.7 stays 0.7.
    return float(str(point)) if isinstance(point, np.float32 | Decimal) else point


def _check_comparable(
    point: dt.date | dt.timedelta | dt.time, name: str, dtype: pl.DataType
) -> None:
    if numeric_kind(pl.Series([point]).dtype) != numeric_kind(dtype):
        raise SurveyError(
            f"at has the {type(point).__name__} {point}, but column {name!r} holds a "
            f"{numeric_kind(dtype)}. Give values of the column's kind."
        )
    zone = time_zone_of(dtype)
    has_zone = isinstance(point, dt.datetime) and point.tzinfo is not None
    if zone and not has_zone:
        raise SurveyError(
            f"Column {name!r} is in time zone {zone}, but {point} in at has none. Give a datetime "
            f"with tzinfo=ZoneInfo({zone!r})."
        )
    if has_zone and not zone:
        raise SurveyError(
            f"Column {name!r} has no time zone, but {point} in at has one. Leave out its tzinfo, "
            "or give the column its zone with dt.replace_time_zone."
        )
