"""Tables and columns from pandas, NumPy and Arrow, copied so that later edits cannot reach them."""

import contextlib
import datetime as dt
from collections.abc import Collection, Mapping, Sized
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, listing
from survey_rs._frames.arrays import frame_of
from survey_rs._frames.levels import label_strings
from survey_rs._frames.text import are_measurements

#: The type of a column of mixed values. It is refused when it is read, and harms nothing till then.
#: Its field holds, as text, the values that are not numbers.
MIXED = pl.Struct({"mixed values": pl.String})


def is_pandas(data: object) -> bool:
    """Whether this is a pandas frame or column. pandas itself may not be installed."""
    return hasattr(data, "infer_objects")


def copy_table(data: Any, names: Collection[str] | None = None) -> pl.DataFrame:
    """A Polars copy of a table. Of a pandas one, columns not in `names` may be left out."""
    if is_pandas(data):
        columns = {str(name): values for name, values in data.items()}
        if len(columns) < data.shape[1]:
            twice = data.columns[data.columns.map(str).duplicated()]
            raise ValueError(f"it has more than one column named {listing(twice)}. Rename them.")
        if names and columns.keys() >= set(names):
            columns = {name: columns[name] for name in names}
        return frame_of(copy_column(name, values) for name, values in columns.items())
    if isinstance(data, Mapping):
        copies = {name: copy_column(name, data[name]) for name in data if _is_column(data[name])}
        return pl.DataFrame({**data, **copies})
    return frame_of(_copied(series) for series in pl.DataFrame(data))


def copy_column(name: str, values: Any) -> pl.Series:
    """A Polars copy of a pandas column, an array or a list."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if is_pandas(values):
        return _from_pandas(values).alias(name)
    if isinstance(values, np.ndarray):
        return _from_numpy(values).alias(name)
    if isinstance(values, list | tuple):
        return _from_objects(list(values)).alias(name)
    return _copied(pl.Series(values)).alias(name)


def check_not_mixed(series: pl.Series) -> None:
    if series.dtype == MIXED:
        strays = series.alias("").struct[0].drop_nulls().unique(maintain_order=True)
        raise SurveyError(
            f"Column {series.name!r} mixes values of several types, such as {listing(strays)}. "
            "If they are the tagged missing values of Stata or SAS, read the file with "
            "user_missing=False (pyreadstat) or convert_missing=False (pandas). Otherwise convert "
            "the column, with pd.to_numeric or astype(str), or drop it."
        )


def _is_column(values: object) -> bool:
    return isinstance(values, Sized) and not isinstance(values, str | bytes | Mapping)


def _copied(series: pl.Series) -> pl.Series:
    return series.alias("").gather(np.arange(len(series))).alias(series.name)


def _from_pandas(values: Any) -> pl.Series:
    """Polars' own conversion needs pyarrow, which pandas does not."""
    dtype = values.dtype
    if dtype.name == "category":
        return _from_categorical(values)
    if hasattr(dtype, "pyarrow_dtype") or getattr(dtype, "storage", None) == "pyarrow":
        return _copied(pl.Series(values.rename("")))
    if zone := getattr(dtype, "tz", None):
        instants = _from_numpy(values.dt.tz_convert(None).to_numpy())
        # Polars finds the zone's name, whichever library the tzinfo comes from.
        named = pl.Series([dt.datetime(2000, 1, 1, tzinfo=dt.UTC).astimezone(zone)]).dtype
        return instants.dt.replace_time_zone("UTC").dt.convert_time_zone(named.time_zone)  # type: ignore[attr-defined]
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_numpy(values.to_numpy())
    missing = values.isna().to_numpy()
    if hasattr(dtype, "numpy_dtype") and dtype.kind in "biuf":
        known = _from_numpy(values.to_numpy(dtype.numpy_dtype, na_value=0))
        return known.scatter(np.flatnonzero(missing), None)
    if dtype.name.startswith(("period", "interval")):
        return _from_categorical(values.astype("category"))
    objects = values.to_numpy(object, copy=True)
    objects[missing] = None
    return _from_objects(objects.tolist())


def _from_categorical(values: Any) -> pl.Series:
    """Categories in the same order; or text, for a number that has labels on a few of its codes."""
    levels = values.cat.categories
    is_numeric = levels.dtype.kind in "biuf"
    if is_numeric:
        labels = label_strings(_from_objects(levels.tolist()))
    else:
        labels = [str(level) for level in levels]
    distinct = pl.Series(labels, dtype=pl.String).unique(maintain_order=True)
    has_numbers = not is_numeric and any(isinstance(level, Real) for level in levels)
    dtype: pl.DataType
    dtype = pl.String() if has_numbers and are_measurements(distinct) else pl.Enum(distinct)
    if dtype == pl.Enum and not (is_numeric or values.cat.ordered) and distinct.is_sorted():
        # pandas sorts labels unless it is told their order, so nobody chose this one.
        dtype = pl.Categorical()
    codes = values.cat.codes.to_numpy()
    return pl.Series([*labels, None], dtype=dtype).gather(
        np.where(codes < 0, len(labels), codes.astype(np.int64))
    )


def _from_numpy(values: np.ndarray) -> pl.Series:
    if np.ma.isMaskedArray(values):
        masked = np.flatnonzero(np.ma.getmaskarray(values))
        return _from_numpy(np.ma.getdata(values)).scatter(masked, None)
    if values.dtype.kind in "Oc":
        return _from_objects(values.tolist())
    dtype = values.dtype.newbyteorder("=")
    if dtype.kind in "mM" and np.datetime_data(dtype)[0] in ("s", "m", "h"):
        dtype = np.dtype(f"{dtype.kind}8[ms]")
    copy = values.astype(dtype)
    if dtype == np.float64:
        copy[copy == _core.XPT_ZERO] = 0
    return pl.Series(copy, nan_to_null=True)


def _from_objects(values: list[Any]) -> pl.Series:
    types = set(map(type, values))
    if any(issubclass(kind, np.generic) for kind in types):
        values = [
            value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
            for value in values
        ]
        types = set(map(type, values))
    if float in types and len(types) > 1:
        values = [
            None if isinstance(value, float) and value != value else value for value in values
        ]
        types = set(map(type, values))
    types.discard(type(None))
    if types == {int, float}:
        return pl.Series(values, dtype=pl.Float64)
    # Polars would take the type of the first value, and convert some of the others to it.
    if len(types) <= 1 or all(issubclass(kind, dt.datetime) for kind in types):
        with contextlib.suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            if (series := pl.Series(values)).dtype != pl.Object:
                return series
    strays = [None if value is None or isinstance(value, Real) else str(value) for value in values]
    if not any(strays):
        strays = [str(value) for value in values]
    return pl.DataFrame({"mixed values": strays}).to_struct()
