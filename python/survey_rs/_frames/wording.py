"""An outcome expression, in words short enough for a title."""

import math
import re

import polars as pl

from survey_rs._frames.tables import Outcome

MAX_LENGTH = 100
_TOKENS = re.compile(r'col\("(.*?)"\)|(".*?")|dyn \w+: |(.)', re.DOTALL)


def label_of(item: Outcome) -> str:
    """A column's name, an expression's alias, or else the expression in words."""
    if not isinstance(item, pl.Expr):
        return item
    return outcome_label(item, item.meta.output_name(raise_if_undetermined=False) or "")


def outcome_label(y: Outcome, name: str) -> str:
    """The `name` of a bare column or an alias, and otherwise the expression itself.

    >>> print(outcome_label((pl.col("age") > 30) & (pl.col("smokes") == "No"), "age"))
    (age > 30) & (smokes == "No")
    """
    if not isinstance(y, pl.Expr) or y.meta.is_column_selection() or y.meta.is_literal():
        return name
    if (text := str(y)).endswith(f'.alias("{name}")'):
        return name
    text = _tidied(re.sub(rf"\.log\([^()]*{math.e}\]?\)", ".log()", text)).removeprefix(".")
    return text if len(text) <= MAX_LENGTH else f"{text[: MAX_LENGTH - 3]}..."


def _tidied(text: str) -> str:
    """Polars' text without `col`, the types of literals, or brackets that group nothing."""
    # Each open bracket has its pieces so far; a closed group is a tuple of pieces.
    groups: list[list[str | tuple[str, ...]]] = [[]]
    for match in _TOKENS.finditer(text):
        name, quoted, mark = match.groups()
        if mark in ("(", "["):
            groups.append([])
        elif mark in (")", "]") and len(groups) > 1:
            closed = _pieces(groups.pop())
            groups[-1].append(closed)
        elif piece := name or quoted or mark:
            groups[-1].append(piece)
    return "".join(piece for group in groups for piece in _pieces(group))


def _pieces(group: list[str | tuple[str, ...]]) -> tuple[str, ...]:
    """Inner groups keep their brackets if they hold an operator, or a call's arguments."""
    if len(group) == 1 and isinstance(group[0], tuple):
        return group[0]
    pieces: list[str] = []
    for item in group:
        is_call = bool(pieces) and pieces[-1] != " "
        bracketed = isinstance(item, tuple) and (is_call or " " in item)
        pieces.append(f"({''.join(item)})" if bracketed else "".join(item))
    return tuple(pieces)
