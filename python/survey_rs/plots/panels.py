"""What a tidy table means: its figures, the columns that label them, and its panels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, TypeAlias

import polars as pl

from survey_rs._errors import SurveyError, listing
from survey_rs._frames import exact
from survey_rs.terms.term import INTERCEPT

Scale: TypeAlias = Literal["difference", "ratio"]

_DRAWN = ("estimate", "lower", "upper", "naive")
_FIGURES = (*_DRAWN, "se", "df", "n", "n_sample", "p_value")
#: Numeric axes, and the number of points from which one is drawn as a curve.
_AXES, CURVE_POINTS = ("q", "at", "phi", "value"), 5
#: More than these cannot be read in one figure.
MAX_MARKS, MAX_PANELS, MAX_SERIES = 120, 20, 7
#: The `metric` of `importance`, whose variables share one unit and so one panel.
MSE_SAVED = "mse saved"


class TitledFrame(pl.DataFrame):
    """A result that knows what its columns of fixed names stand for, until it is changed."""

    titles: Mapping[str, str] = MappingProxyType({})
    #: The column along which enough numbers make a curve, and the scale of any comparisons.
    axis: str | None = None
    scale: Scale | None = None


@dataclass(frozen=True)
class Panel:
    """Estimates in one unit. `table` has `_DRAWN`, and the text of each `row` and `series`."""

    table: pl.DataFrame
    title: str
    series_title: str
    #: For a curve: the title of its numeric axis, whose values are in `row`.
    axis: str | None


def read_panels(
    table: pl.DataFrame, labels: Mapping[str, str], scale: Scale | None
) -> tuple[list[Panel], Scale | None]:
    """A panel for each variable, and the scale if the estimates are comparisons."""
    along = None
    if isinstance(table, TitledFrame):
        along, scale = table.axis, scale or table.scale
    if "estimate" not in table.columns and "ratio" in table.columns:
        table, scale = table.rename({"ratio": "estimate"}), scale or "ratio"
    if "estimate" not in table.columns and "se" in table.columns[1:]:
        # Under another name, the estimate still stands before its error.
        name = table.columns[table.columns.index("se") - 1]
        if table[name].dtype.is_float() and name not in (*_AXES, *_FIGURES):
            table = table.rename({name: "estimate"})
    if "estimate" not in table.columns or ("lower" in table.columns) != ("upper" in table.columns):
        raise SurveyError(
            f"plot needs the columns 'estimate', 'lower' and 'upper'; got {listing(table.columns)}."
            " Keep those names, and give the text to show in labels=."
        )
    if table.is_empty():
        raise SurveyError("There is nothing to plot: the table has no rows.")
    keys = key_columns(table)
    table = table.with_columns(_finite(table, name) for name in _DRAWN)
    # A `by` column may be named "term" too, but its table counts rows.
    if {"term", "variable", "level"} <= set(keys) and "n" not in table.columns:
        keys = [key for key in keys if key not in ("variable", "level")]
        terms = [
            labels.get(name, name) + term.removeprefix(name) if term.startswith(name) else term
            for term, name in table.select("term", "variable").rows()
        ]
        parts = table.with_columns(term=pl.Series(terms), variable=pl.col("variable") == INTERCEPT)
        named = [("", part) for part in parts.partition_by("variable")]
        scale = scale or "difference"
    elif {"variable", "metric"} <= set(keys) and table["metric"].eq_missing(MSE_SAVED).all():
        keys.remove("metric")
        shown = pl.Series([labels.get(name, name) for name in table["variable"]])
        named = [("Held-out mean squared error saved", table.with_columns(variable=shown))]
        scale = scale or "difference"
    elif unit := next((key for key in ("variable", "metric") if key in keys), None):
        keys.remove(unit)
        named = [(str(part[unit][0]), part) for part in table.partition_by(unit)]
    else:
        named = [("", table)]
    if scale is None and "p_value" in table.columns and any(map(_is_against, keys)):
        scale = _comparison_scale(table)
    if len(named) > MAX_PANELS:
        raise too_many(len(named), "variables", MAX_PANELS)
    axes = [_axis(part, keys, along) for _, part in named]
    marks = sum(part.height for (_, part), axis in zip(named, axes, strict=True) if not axis)
    if marks > MAX_MARKS:
        raise too_many(marks, "rows", MAX_MARKS)
    pairs = zip(named, axes, strict=True)
    return [_panel(name, part, keys, axis, labels) for (name, part), axis in pairs], scale


def _finite(table: pl.DataFrame, name: str) -> pl.Expr:
    if name not in table.columns:
        return pl.lit(None, pl.Float64).alias(name)
    if not table[name].dtype.is_numeric():
        raise SurveyError(f"Column {name!r} must hold numbers; its type is {table[name].dtype}.")
    values = pl.col(name).cast(pl.Float64)
    return pl.when(values.is_finite()).then(values)


def key_columns(table: pl.DataFrame) -> list[str]:
    """The columns that label the rows. A number after the figures does so only if it must."""
    first = min(table.columns.index(name) for name in _FIGURES if name in table.columns)
    others = [name for name in table.columns[first:] if name not in (*_FIGURES, "reliability")]
    keys = table.columns[:first]
    keys += [name for name in others if name in _AXES or not table[name].dtype.is_numeric()]
    spare = [name for name in others if table[name].dtype.is_integer() and name not in keys]
    while (table[keys].n_unique() if keys else 1) < table.height:
        if not spare:
            raise SurveyError(
                f"The columns {listing(keys) or 'before the estimates'} do not tell the rows "
                "apart. Add a column of text that does."
            )
        keys.append(spare.pop())
    return keys


def _is_against(key: str) -> bool:
    return key == "against" or key.startswith("against_")


def _comparison_scale(table: pl.DataFrame) -> Scale:
    """A difference lies midway between its bounds, and a ratio does so on the log scale."""
    known = table.filter(pl.col("lower") < pl.col("upper"))
    estimate, lower, upper = known["estimate"], known["lower"], known["upper"]
    if (lower < 0).any():
        return "difference"
    # Rounding can make either look like the other.
    if (lower != lower.round_sig_figs(8)).any():
        midway = ((lower + upper) / 2 / estimate - 1).abs() < 1e-12
        midway_in_logs = ((lower * upper).sqrt() / estimate - 1).abs() < 1e-12
        if midway.all() != midway_in_logs.all():
            return "difference" if midway.all() else "ratio"
    raise SurveyError(
        "The intervals do not show what kind of comparison this is. "
        'Pass scale="difference" or scale="ratio".'
    )


def _axis(table: pl.DataFrame, keys: Sequence[str], along: str | None) -> str | None:
    """The key to draw a curve along. A few whole numbers under another name may be codes."""
    against = [key for key in keys if _is_against(key)]
    if against:
        # Comparisons make a curve if they are all against one value of the column before.
        is_fixed = len(against) == 1 and table[against[0]].n_unique() == 1
        keys = keys[: keys.index(against[0])][-1:] if is_fixed else []
    for key in reversed(keys):
        values, dtype = table[key], table[key].dtype
        if (dtype.is_numeric() or dtype in (pl.Date, pl.Datetime)) and not values.has_nulls():
            has_fractions = dtype.is_float() and (values != values.round()).any()
            least = CURVE_POINTS if key in (*_AXES, along) or has_fractions else MAX_MARKS // 2
            if values.n_unique() >= least and key != "leaf":
                return key
    return None


def _panel(
    name: str, table: pl.DataFrame, keys: list[str], axis: str | None, labels: Mapping[str, str]
) -> Panel:
    def titles(columns: Sequence[str]) -> str:
        plain = {"level": name, "q": "Quantile", "at": "At or below"}
        return " and ".join(labels.get(key, plain.get(key, key)) for key in columns)

    def texts(columns: Sequence[str]) -> pl.Series:
        rows = table.select(map(exact, columns)).rows() if columns else [()] * table.height
        return pl.Series([" · ".join(map(key_text, row)) for row in rows])

    def note(key: str) -> str:
        return f"{titles([key])}{'' if key == 'against' else ' ='} {key_text(table[key][0])}"

    name = labels.get(name, name)
    # These are null for a variable that has no use for them, which is not a missing group.
    keys = [k for k in keys if k not in ("level", *_AXES) or table[k].null_count() < table.height]
    against = [key for key in keys if _is_against(key)]
    # Of `compare`, every group is compared. Of `margins`, only the last column before `against` is.
    compared = keys[: keys.index(against[0])][-len(against) :] if against else []
    if axis:
        against, compared = [], []
    free = [key for key in keys if key not in (*compared, *against, axis)]
    fixed = [key for key in free if table[key].n_unique() == 1 and key not in ("term", "rule")]
    rows = [key for key in free if key not in fixed]
    series = []
    if axis:
        rows, series = [axis], rows
    elif len(rows) + len(compared) > 1 and rows:
        # The last key is drawn in colours, if it is crossed with the others.
        count = table[rows[-1]].n_unique()
        if count <= MAX_SERIES and count < table.height:
            series = [rows.pop()]
    row = table[axis] if axis else texts(rows)
    if against:
        pairs = texts(compared) + " vs " + texts(against)
        row = pairs + " · " + row if rows else pairs
    drawn = table.select(*_DRAWN, row=row, series=texts(series))
    if (count := drawn["series"].n_unique()) > MAX_SERIES:
        raise too_many(count, "curves", MAX_SERIES)

    title = f"{name} = {table['level'][0]}" if "level" in fixed else name
    by = [key for key in compared + rows if key not in ("level", "term", "leaf", "rule", axis)]
    if by:
        title = f"{title}, by {titles(by)}" if title else f"By {titles(by)}"
    if notes := [note(key) for key in fixed if key != "level"]:
        title = f"{title} ({', '.join(notes)})" if title else ", ".join(notes)
    return Panel(drawn, title, titles(series), axis and titles([axis]))


def key_text(value: Any) -> str:
    if value is None:
        return "(missing)"
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def too_many(count: int, what: str, most: int) -> SurveyError:
    return SurveyError(
        f"{count:,} {what} cannot be read in one figure; the limit is {most}. "
        "Filter the table, and plot each part."
    )
