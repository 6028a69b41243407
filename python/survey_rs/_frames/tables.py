"""Frames, and the ways that users name their columns."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

import polars as pl
import polars.selectors as cs

from survey_rs._errors import SurveyError, listing
from survey_rs._frames.levels import label_strings

#: A Polars frame, or anything that `pl.DataFrame` accepts as a table: pandas, Arrow, a dict.
FrameLike: TypeAlias = pl.DataFrame | pl.LazyFrame | Any
Columns: TypeAlias = str | pl.Expr | Iterable[str | pl.Expr]
Outcome: TypeAlias = str | pl.Expr


def as_frame(data: FrameLike) -> pl.DataFrame | pl.LazyFrame:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data
    if isinstance(data, Mapping) or hasattr(data, "columns") or hasattr(data, "__arrow_c_stream__"):
        try:
            return _from_pandas(data) if hasattr(data, "select_dtypes") else pl.DataFrame(data)
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            raise SurveyError(f"Polars cannot read this table: {error}") from error
    raise SurveyError(
        f"Expected a Polars, pandas or Arrow table; got {type(data).__name__}. "
        "Read a file with pl.read_csv or pl.read_parquet; of a Design, pass .data."
    )


def collect(data: FrameLike, names: Iterable[str] | None = None) -> pl.DataFrame:
    """An eager frame. Of a lazy one, only the columns in `names` are read."""
    frame = as_frame(data)
    if isinstance(frame, pl.DataFrame):
        return frame
    if names is None:
        return frame.collect()
    available = _names(frame)
    # One column is kept regardless, to carry the number of rows.
    wanted = list(dict.fromkeys(names)) or available[:1]
    _check_present(wanted, available)
    return frame.select(map(exact, wanted)).collect()


def exact(name: str) -> pl.Expr:
    """`pl.col(name)`, even for a name that Polars would take as a pattern."""
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return pl.col(f"^{re.escape(name)}$" if is_pattern else name)


def column(frame: pl.DataFrame, name: str) -> pl.Series:
    try:
        return frame.get_column(name)
    except (pl.exceptions.ColumnNotFoundError, TypeError):
        _check_present([name], frame.columns)
        raise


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


def inputs_of(y: Outcome, frame: pl.DataFrame | pl.LazyFrame) -> list[str]:
    """The columns that an outcome reads, those of any selector inside it included."""
    if isinstance(y, str):
        return [y]
    _check_outcome(y, "y")
    names, parts = y.meta.root_names(), [y]
    while parts:
        part = parts.pop()
        if part.meta.is_column_selection() and not part.meta.is_column():
            names += _expand(frame, part)
        else:
            parts += part.meta.pop()
    return list(dict.fromkeys(names))


def nan_as_null(frame: pl.DataFrame, expressions: Iterable[object]) -> pl.LazyFrame:
    """The frame that these expressions should see.

    Polars ranks NaN above every number, so `x > 5` would be true where x is missing. Expressions
    that deal with NaN themselves, such as `fill_nan`, must still find it.
    """
    if any(isinstance(e, pl.Expr) and re.search(r"\.is_(not_)?nan\(", str(e)) for e in expressions):
        return frame.lazy()
    return frame.lazy().with_columns(cs.float().fill_nan(None))


def evaluate(frame: pl.DataFrame, y: Outcome, role: str = "y") -> pl.Series:
    """The values of a name or an expression, one per row."""
    _check_outcome(y, role)
    if isinstance(y, str):
        return column(frame, y)
    _check_present(y.meta.root_names(), frame.columns)
    try:
        result = nan_as_null(frame, [y]).select(y).collect(engine="in-memory")
    except pl.exceptions.PolarsError as error:
        raise SurveyError(f"Cannot compute {y}: {error}") from error
    if result.width == 1 and y.meta.is_literal(allow_aliasing=True):
        return result.to_series().new_from_index(0, frame.height)
    if result.shape != (frame.height, 1):
        raise SurveyError(f"{y} must give one value per row; it gives shape {result.shape}.")
    return result.to_series()


def _check_outcome(y: object, role: str) -> None:
    if not isinstance(y, str | pl.Expr):
        raise SurveyError(f"{role} must be a column name or an expression; got {type(y).__name__}.")


def _from_pandas(data: Any) -> pl.DataFrame:
    """Polars' conversion, but a categorical column keeps its levels and their order."""
    enums, data = {}, data.copy(deep=False)
    for name in data.select_dtypes("category"):
        levels = data[name].cat.categories
        numeric = levels.dtype.kind in "biuf"
        labels = label_strings(pl.Series(levels.tolist())) if numeric else list(map(str, levels))
        data[name] = data[name].cat.rename_categories(labels)
        enums[str(name)] = pl.Enum(labels)
    frame = pl.DataFrame(data)
    return frame.with_columns(
        frame[name].cast(pl.String).cast(enum) for name, enum in enums.items()
    )


def _expand(frame: pl.DataFrame | pl.LazyFrame, selector: pl.Expr) -> list[str]:
    try:
        return frame.lazy().select(selector).collect_schema().names()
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
