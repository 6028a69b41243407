"""Records to JSON values and back, checked against a schema.

A schema is `str`, `int`, `float` or `bool`; a set of the strings allowed; a list of one schema, for
a tuple of any length; a dict of fields; `pl.DataFrame`; or one of the three classes here.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from survey_rs._storage.arrays import pack, unpack

_COLUMN_TYPES = {str(t): t for t in (pl.Boolean, pl.Int64, pl.Float64, pl.String)}


@dataclass(frozen=True)
class Array:
    dtypes: tuple[str, ...]
    dimensions: tuple[int, ...] = (1,)


@dataclass(frozen=True)
class Nullable:
    schema: Any


@dataclass(frozen=True)
class Tagged:
    """One of several dicts of fields, which names itself in a further field, `type`."""

    variants: dict[str, dict[str, Any]]


def encode(value: Any) -> Any:
    match value:
        case np.ndarray():
            return pack(value)
        case pl.DataFrame():
            return [{"name": s.name, "dtype": str(s.dtype), "data": encode(list(s))} for s in value]
        case dict():
            return {name: encode(item) for name, item in value.items()}
        case tuple() | list():
            return [encode(item) for item in value]
        case np.generic():
            return encode(value.item())
        case float() if not math.isfinite(value):
            return repr(value)
    return value


def decode(schema: Any, data: Any, place: str = "model") -> Any:
    """Raises a ValueError that names the `place` of a value that does not fit."""
    match schema, data:
        case Nullable(), _:
            return None if data is None else decode(schema.schema, data, place)
        case Tagged(), {"type": str(tag)} if tag in schema.variants:
            return decode({"type": str, **schema.variants[tag]}, data, place)
        case Array(), {"dtype": dtype, "shape": shape} if dtype in schema.dtypes:
            if len(shape) in schema.dimensions:
                return unpack(data)
        case dict(), dict() if data.keys() == schema.keys():
            return {name: decode(schema[name], data[name], f"{place}.{name}") for name in schema}
        case [item], list():
            return tuple(decode(item, each, place) for each in data)
        case set(), str() if data in schema:
            return data
        case _, list() if schema is pl.DataFrame:
            return pl.DataFrame([_decode_column(column, place) for column in data])
        case _ if schema is float and (type(data) is int or data in ("nan", "inf", "-inf")):
            return float(data)
        case _ if type(data) is schema:
            return data
    raise ValueError(f"{place} is not valid")


def _decode_column(column: Any, place: str) -> pl.Series:
    dtype = _COLUMN_TYPES[column["dtype"]]
    values = decode([Nullable(dtype.to_python())], column["data"], place)
    return pl.Series(decode(str, column["name"], place), values, dtype)
