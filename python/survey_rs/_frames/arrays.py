"""The array types that cross into the core."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
#: Integers or floats of any width that the core can borrow, each standing for its Float64.
StoredNumbers: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.uint32]
Codes: TypeAlias = NDArray[np.uint16]


def to_series(name: str, values: Floats) -> pl.Series:
    """Floats as a Series, with null where the arrays use NaN."""
    return pl.Series(name, values, dtype=pl.Float64, nan_to_null=True)


def frame_of(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """These columns as a frame. Given a list, Polars would rename one whose name is empty."""
    return pl.DataFrame({series.name: series for series in columns})


def without_nan(series: pl.Series) -> pl.Series:
    """A column of any type, with null for NaN."""
    if not series.dtype.is_float():
        return series
    return series.alias("").fill_nan(None).alias(series.name)
