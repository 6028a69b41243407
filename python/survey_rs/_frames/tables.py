"""Frames, and the ways that users name their columns."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

import polars as pl

from survey_rs._errors import SurveyError, listing
from survey_rs._frames.foreign import MIXED, check_not_mixed, copy_table
from survey_rs._frames.plans import scans_csv

#: A Polars frame, or anything that `pl.DataFrame` accepts as a table: pandas, Arrow, a dict.
FrameLike: TypeAlias = pl.DataFrame | pl.LazyFrame | Any
Columns: TypeAlias = str | pl.Expr | Iterable[str | pl.Expr]
Outcome: TypeAlias = str | pl.Expr


def as_frame(data: FrameLike, names: Collection[str] | None = None) -> pl.DataFrame | pl.LazyFrame:
    """A Polars frame as it is, or a copy of another table that has at least the columns `names`."""
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data
    if isinstance(data, Mapping) or hasattr(data, "columns") or hasattr(data, "__arrow_c_stream__"):
        try:
            return copy_table(data, names)
        except SurveyError:
            raise
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            raise SurveyError(f"Polars cannot read this table: {error}") from error
    raise SurveyError(
        f"Expected a Polars, pandas or Arrow table; got {type(data).__name__}. "
        "Read a file with pl.read_csv or pl.read_parquet; of a Design, pass .data."
    )


def collect(data: FrameLike, names: Iterable[str] | None = None) -> pl.DataFrame:
    """An eager frame. Of a lazy or pandas one, only the columns in `names` are read."""
    wanted = None if names is None else list(dict.fromkeys(names))
    frame = as_frame(data, wanted)
    if isinstance(frame, pl.DataFrame):
        if wanted is None and frame is not data:
            for series in frame:
                check_not_mixed(series)
        return frame
    if wanted is None:
        return frame.collect()
    available = _names(frame)
    # One column is kept regardless, to carry the number of rows.
    wanted = wanted or available[:1]
    _check_present(wanted, available)
    parse_csv_through(frame)
    return frame.select(map(exact, wanted)).collect()


def parse_csv_through(query: pl.DataFrame | pl.LazyFrame) -> int | None:
    """Its number of rows, if it scans a CSV. Call this before reading only some of its columns.

    Only a read of every field refuses a line with one too many, whose values are shifted.
    """
    if isinstance(query, pl.DataFrame) or not scans_csv(query.explain(optimized=False)):
        return None
    nulls = pl.all().null_count().name.prefix("nulls in ")
    return int(query.select(pl.len(), nulls).collect(engine="streaming")["len"].item())


def exact(name: str) -> pl.Expr:
    """`pl.col(name)`, even for a name that Polars would take as a pattern."""
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return pl.col(f"^{re.escape(name)}$" if is_pattern else name)


def column(frame: pl.DataFrame, name: str) -> pl.Series:
    try:
        series = frame.get_column(name)
    except (pl.exceptions.ColumnNotFoundError, TypeError):
        _check_present([name], frame.columns)
        raise
    check_not_mixed(series)
    return series


def column_names(
    frame: pl.DataFrame | pl.LazyFrame,
    columns: Columns | None,
    role: str,
    skip: Collection[str] = (),
) -> list[str]:
    """Expands names and selectors. A selector passes over `skip`; a name is taken as meant."""
    if columns is None:
        return []
    single = isinstance(columns, str | pl.Expr) or not isinstance(columns, Iterable)
    items: list[Any] = [columns] if single else list(columns)  # type: ignore[arg-type]
    written = [item for item in items if isinstance(item, str)]
    _check_present(written, _names(frame))
    if len(set(written)) < len(written):
        twice = [name for name, count in Counter(written).items() if count > 1]
        raise SurveyError(f"{role} names {listing(twice)} more than once. List each column once.")
    names: list[str] = []
    for item in items:
        if isinstance(item, str):
            names.append(item)
        elif isinstance(item, pl.Expr) and item.meta.is_column():
            names.extend(column_names(frame, item.meta.output_name(), role))
        elif isinstance(item, pl.Expr) and item.meta.is_column_selection():
            names.extend(name for name in _expand(frame, item) if name not in skip)
        else:
            raise SurveyError(
                f"{role} takes column names or a selector; got {type(item).__name__}. "
                "Add a computed column first, with with_columns."
            )
    return list(dict.fromkeys(names))


def inputs_of(y: Outcome, frame: pl.DataFrame | pl.LazyFrame, role: str = "y") -> list[str]:
    """The columns that an outcome reads, those of any selector inside it included."""
    if isinstance(y, str):
        return [y]
    if not isinstance(y, pl.Expr):
        raise SurveyError(f"{role} must be a column name or an expression; got {type(y).__name__}.")
    # Older versions of Polars list `pl.element()` as a column with no name.
    names = [name for name in y.meta.root_names() if name or name in _names(frame)]
    parts = [y]
    while parts:
        part = parts.pop()
        if part.meta.is_column_selection() and not part.meta.is_column():
            names += _expand(frame, part)
        else:
            parts += part.meta.pop()
    return list(dict.fromkeys(names))


def _expand(frame: pl.DataFrame | pl.LazyFrame, selector: pl.Expr) -> list[str]:
    # A column of mixed values is most likely numbers, so `cs.numeric()` must not pass it over.
    mixed = {name: pl.Float64 for name, dtype in frame.collect_schema().items() if dtype == MIXED}
    source = pl.LazyFrame(schema={**frame.collect_schema(), **mixed}) if mixed else frame.lazy()
    try:
        return source.select(selector).collect_schema().names()
    except pl.exceptions.PolarsError as error:
        raise SurveyError(f"Cannot select {selector}: {error}") from error


def _names(frame: pl.DataFrame | pl.LazyFrame) -> list[str]:
    return frame.columns if isinstance(frame, pl.DataFrame) else frame.collect_schema().names()


def _check_present(wanted: list[str], available: list[str]) -> None:
    if odd := [name for name in wanted if not isinstance(name, str)]:
        raise SurveyError(f"Expected a column name; got {type(odd[0]).__name__}.")
    present = set(available)
    if missing := [name for name in wanted if name not in present]:
        folded = {name.casefold(): name for name in available}
        close = difflib.get_close_matches(missing[0].casefold(), folded, n=1)
        hint = f"Did you mean {folded[close[0]]!r}?" if close else f"It has {listing(available)}."
        raise SurveyError(f"The data has no column {listing(missing)}. {hint}")
