"""Dataclasses to JSON values and back. Type annotations alone decide what is built."""

import dataclasses
import math
import types
from functools import cache
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
import polars as pl

_ARRAY_TYPES = ("bool", "uint8", "uint16", "uint32", "int32", "int64", "float32", "float64")
_COLUMN_TYPES = {str(t): t for t in (pl.Boolean, pl.UInt32, pl.Int64, pl.Float64, pl.String)}
_ITEM_TYPES: dict[str, set[type]] = {"b": {bool}, "f": {float, str}}
_NOT_FINITE = ("nan", "inf", "-inf")


class Mismatch(ValueError):
    """A JSON value that is not of the type expected in its place."""


def encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        plain = value.dtype.kind != "f" or np.isfinite(value).all()
        items = value.ravel().tolist()
        data = items if plain else encode(items)
        return {"dtype": value.dtype.name, "shape": list(value.shape), "data": data}
    if isinstance(value, pl.DataFrame):
        return [{"name": s.name, "dtype": _column_type(s), "data": encode(list(s))} for s in value]
    if dataclasses.is_dataclass(value):
        fields = {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"type": type(value).__name__, **fields}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def decode(hint: Any, data: Any) -> Any:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin in (Union, types.UnionType):
        return _decode_union(arguments, data)
    if origin is Literal:
        _expect(data in arguments, hint)
        return data
    if origin is np.ndarray:
        return _decode_array(hint, data)
    if hint is pl.DataFrame:
        return pl.DataFrame([_decode_series(column) for column in data])
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        _expect(_is_tagged(hint, data), hint)
        hints = _field_types(hint)
        _expect(data.keys() == {"type", *hints}, hint)
        return hint(**{name: decode(hints[name], data[name]) for name in hints})
    if origin in (tuple, list):
        _expect(isinstance(data, list), hint)
        uniform = origin is list or arguments[-1] is ...
        hints_in_order = arguments[:1] * len(data) if uniform else arguments
        return origin(decode(*pair) for pair in zip(hints_in_order, data, strict=True))
    if hint is float and (type(data) is int or data in _NOT_FINITE):
        return float(data)
    _expect(type(data) is hint, hint)
    return data


def _decode_union(options: tuple[Any, ...], data: Any) -> Any:
    # A tagged value has one candidate, whose own complaint is then the one to report.
    tagged = [option for option in options if _is_tagged(option, data)]
    *others, last = tagged or ([type(None)] if data is None and type(None) in options else options)
    for option in others:
        try:
            return decode(option, data)
        except (Mismatch, TypeError):
            continue
    return decode(last, data)


def _decode_array(hint: Any, data: Any) -> np.ndarray:
    declared = get_args(get_args(hint)[1])[0] if get_args(hint) else Any
    allowed = _ARRAY_TYPES if declared is Any else (np.dtype(declared).name,)
    _expect(isinstance(data, dict) and data["dtype"] in allowed, hint)
    values = data["data"]
    kinds = _ITEM_TYPES.get(np.dtype(data["dtype"]).kind, {int})
    _expect(isinstance(values, list) and set(map(type, values)) <= kinds, hint)
    return np.array(values, data["dtype"]).reshape(decode(tuple[int, ...], data["shape"]))


def _decode_series(column: Any) -> pl.Series:
    dtype = _COLUMN_TYPES[column["dtype"]]
    values = decode(list[dtype.to_python() | None], column["data"])  # type: ignore[misc]
    return pl.Series(decode(str, column["name"]), values, dtype)


def _column_type(series: pl.Series) -> str:
    return str(_COLUMN_TYPES[str(series.dtype)])


@cache
def _field_types(cls: type) -> dict[str, Any]:
    hints = get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def _is_tagged(hint: Any, data: Any) -> bool:
    return isinstance(data, dict) and isinstance(hint, type) and data.get("type") == hint.__name__


def _expect(condition: bool, hint: Any) -> None:
    if not condition:
        raise Mismatch(f"a value is not a valid {getattr(hint, '__name__', hint)}")
