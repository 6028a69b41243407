"""Ordinary Polars expressions as steps in postfix order, and back.

Polars' own serialization changes between its releases, and can hold code.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import permutations
from typing import Any

import polars as pl

from survey_rs._frames import exact

#: Far more than anyone writes, and few enough to compute by recursion.
MAX_STEPS = 500

_METHODS = {
    1: "abs sqrt exp log1p not_ is_null is_not_null is_nan is_not_nan floor ceil",
    2: "eq ne lt le gt ge log pow fill_null is_in",
    3: "clip",
}
_CASTS = {
    "boolean": pl.Boolean,
    "int8": pl.Int8,
    "int16": pl.Int16,
    "int32": pl.Int32,
    "int64": pl.Int64,
    "float32": pl.Float32,
    "float64": pl.Float64,
    "string": pl.String,
    "categorical": pl.Categorical,
}
#: Each call's number of operands, and how to make it. The names are part of the file format.
CALLS: dict[str, tuple[int, Callable[..., pl.Expr]]] = {
    **{
        name.rstrip("_"): (count, getattr(pl.Expr, name))
        for count, names in _METHODS.items()
        for name in names.split()
    },
    **{
        name.rstrip("_"): (2, getattr(operator, name))
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "and_", "or_", "xor")
    },
    **{f"to_{name}": (1, partial(pl.Expr.cast, dtype=dtype)) for name, dtype in _CASTS.items()},
    **{
        f"between_{closed}": (3, partial(pl.Expr.is_between, closed=closed))
        for closed in ("both", "left", "right", "none")
    },
    "neg": (1, operator.neg),
    "at_least": (2, lambda values, bound: values.clip(lower_bound=bound)),
    "at_most": (2, lambda values, bound: values.clip(upper_bound=bound)),
    "when": (3, lambda test, then, otherwise: pl.when(test).then(then).otherwise(otherwise)),
}
#: The ways to make a literal of a column of values. NumPy's numbers are typed; Python's are not.
LITERALS: dict[str, Callable[[pl.Series], pl.Expr]] = {
    "value": lambda values: pl.lit(values.item()),
    "typed_value": lambda values: pl.lit(values.to_numpy()[0]),
    "list": lambda values: pl.lit(values.to_list()),
}
_VALUE_TYPES = {bool: pl.Boolean, int: pl.Int64, float: pl.Float64, str: pl.String}

Step = dict[str, Any]


def build(steps: Sequence[Step]) -> pl.Expr:
    """Raises a ValueError if the steps do not make one expression."""
    stack: list[pl.Expr] = []
    for step in steps[:MAX_STEPS]:
        if step["type"] == "column":
            stack.append(exact(step["name"]))
        elif step["type"] == "call":
            count, call = CALLS[step["name"]]
            if len(stack) < count:
                raise ValueError("an expression lacks an operand")
            stack[-count:] = [call(*stack[-count:])]
        else:
            stack.append(LITERALS[step["type"]](step["values"]["value"]))
    if len(stack) != 1 or len(steps) > MAX_STEPS:
        raise ValueError("the steps do not make one expression")
    return stack[0]


def steps_of(expression: pl.Expr) -> list[Step] | None:
    """The steps that build this very expression, but for its aliases; None if there are none."""
    plain = expression.meta.undo_aliases()
    steps = _steps(plain)
    is_same = steps is not None and len(steps) <= MAX_STEPS and build(steps).meta.eq(plain)
    return steps if is_same else None


def _steps(node: pl.Expr) -> list[Step] | None:
    """Polars does not say what a node is, or the order of its operands, so each guess is tried."""
    if node.meta.is_column():
        return [{"type": "column", "name": node.meta.output_name()}]
    operands = node.meta.pop()
    # Older versions of Polars wrap a typed value in a cast.
    inner = operands[0] if len(operands) == 1 else node
    if inner.meta.is_literal() and (literal := _literal(node)):
        return literal
    for name, (count, call) in CALLS.items():
        for order in permutations(operands) if count == len(operands) else ():
            if call(*order).meta.eq(node):
                steps: list[Step] = []
                for operand in order:
                    if (own := _steps(operand)) is None:
                        return None
                    steps += own
                return [*steps, {"type": "call", "name": name}]
    return None


def _literal(node: pl.Expr) -> list[Step] | None:
    (value, *_) = pl.select(node).to_series().to_list() or [None]
    values = value if isinstance(value, list) else [value]
    dtype = _VALUE_TYPES.get(type(next((v for v in values if v is not None), 0)))
    if dtype is None:
        return None
    series = pl.Series("value", values, dtype, strict=False)
    for kind in ["list"] if isinstance(value, list) else ["value", "typed_value"]:
        if LITERALS[kind](series).meta.eq(node):
            return [{"type": kind, "values": series.to_frame()}]
    return None
