"""Known totals as users give them: a dict, or the tables that `total` makes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import polars as pl

from survey_rs._errors import SurveyError, check_number
from survey_rs._frames.levels import key_strings

Totals: TypeAlias = (
    Mapping[str | tuple[str, ...], float | Mapping[Any, Any]]
    | Mapping[str, float | Mapping[Any, Any]]
    | pl.DataFrame
    | Sequence[pl.DataFrame]
)
#: A label for each of some columns; None is null.
Level: TypeAlias = tuple[str | None, ...]

FORMS = (
    "totals must map each column to its total or to {level: count}, or be tables from "
    "Design.total. Of a frame of levels and counts, pass {column: dict(frame.rows())}."
)


@dataclass(frozen=True)
class Target:
    """For each level of the crossed `columns`: the total of `variable`, or without one a count."""

    columns: tuple[str, ...]
    values: dict[Level, float]
    variable: str | None = None
    #: If it comes from a table of estimates, the number of rows that they rest on.
    sample_size: float | None = None

    @property
    def name(self) -> str:
        return self.variable or " × ".join(self.columns)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.columns if self.variable is None else (*self.columns, self.variable)


def read_targets(totals: Totals, known: Sequence[str]) -> list[Target]:
    """`known` has the columns of the frame that is to be calibrated."""
    if isinstance(totals, Mapping) and totals:
        return [_of_entry(key, wanted) for key, wanted in totals.items()]
    tables = [totals] if isinstance(totals, pl.DataFrame) else totals
    if not isinstance(tables, list | tuple) or not tables:
        raise SurveyError(FORMS)
    return [target for table in tables for target in _of_table(table, known)]


def describe(columns: Sequence[str], level: Level) -> str:
    labels = ("null" if label is None else label for label in level)
    return ", ".join(f"{name}={label}" for name, label in zip(columns, labels, strict=True))


def levels_of(keys: pl.DataFrame) -> list[Level]:
    columns = []
    for key in keys:
        key = key.alias("")
        labels = iter(key_strings(key.drop_nulls()))
        columns.append([None if is_null else next(labels) for is_null in key.is_null()])
    return list(zip(*columns, strict=True))


def _of_entry(key: object, wanted: object) -> Target:
    columns = key if isinstance(key, tuple) else (key,)
    if not columns or not all(isinstance(name, str) for name in columns):
        raise SurveyError(f"A key of totals is a column's name, or a tuple of them; got {key!r}.")
    if len(set(columns)) < len(columns):
        raise SurveyError(f"The margin {key!r} names a column twice.")
    if isinstance(key, str) and not hasattr(wanted, "__len__"):
        return Target((), {(): check_number(f"The total of {key!r}", wanted)}, key)
    if not isinstance(wanted, Mapping):
        raise SurveyError(f"For {key!r}, got a {type(wanted).__name__}. {FORMS}")
    entries = []
    for level, count in _flattened(wanted):
        if len(level) != len(columns):
            raise SurveyError(
                f"In margin {key!r}, each key needs a label for each column; got {level!r}."
            )
        entries.append((tuple(map(_label, level)), count))
    return _target(columns, entries, None)


def _flattened(counts: Mapping[Any, Any]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """A crossed margin has tuples as keys, or else dicts within dicts."""
    for key, value in counts.items():
        level = key if isinstance(key, tuple) else (key,)
        if isinstance(value, Mapping):
            yield from (((*level, *inner), count) for inner, count in _flattened(value))
        else:
            yield level, value


def _label(level: object) -> str | None:
    if level is None or type(level) in (str, int):
        return None if level is None else str(level)
    return None if level != level else key_strings(pl.Series([level]))[0]


def _target(
    columns: tuple[str, ...], entries: Sequence[tuple[Level, Any]], variable: str | None
) -> Target:
    values: dict[Level, float] = {}
    for level, value in entries:
        place = describe(columns, level)
        if level in values:
            raise SurveyError(f"The totals give {place or variable} twice.")
        if variable is None:
            values[level] = check_number(f"The count of {place}", value, 0, ends="[)")
        else:
            values[level] = check_number(f"The total of {variable!r} {place}".strip(), value)
    return Target(columns, values, variable)


def _of_table(table: object, known: Sequence[str]) -> Iterator[Target]:
    if not isinstance(table, pl.DataFrame) or {"variable", "level", "estimate"} - {*table.columns}:
        raise SurveyError(FORMS)
    if table.is_empty():
        raise SurveyError("A table of totals has no rows.")
    keys = table.columns[: table.get_column_index("variable")]
    if {"q", "at"} & {*table.columns[len(keys) :]}:
        raise SurveyError("A table from quantile or cdf holds no totals. Pass one from total.")
    # A result renames a column of `by` that has the name of one of its own.
    by = tuple(name if name in known else name.removeprefix("by_") for name in keys)
    for (variable,), rows in table.group_by("variable", maintain_order=True):
        name, is_category = str(variable), rows["level"].is_not_null().any()
        labels = [*keys, "level"] if is_category else keys
        levels = levels_of(rows[labels]) if labels else [()] * rows.height
        entries = list(zip(levels, rows["estimate"], strict=True))
        if is_category:
            target = _target((*by, name), entries, None)
        else:
            # The total of `pl.lit(1)` counts the rows.
            is_count = name == "literal" and name not in known
            target = _target(by, entries, None if is_count else name)
        # Each level of a group repeats the group's `n`.
        sizes = float(rows["n"].sum()) / rows["level"].n_unique() if "n" in rows.columns else None
        yield replace(target, sample_size=sizes)
