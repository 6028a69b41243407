"""Any tidy table of estimates, as points with intervals or as curves with bands."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from survey_rs._errors import check_choice
from survey_rs._frames import Floats, FrameLike, collect
from survey_rs.plots.canvas import (
    GREY,
    PALETTE,
    TITLE_WIDTH,
    RowLabels,
    canvas,
    literal,
    plain_log_axis,
    read_axes,
    read_labels,
    text_height,
    text_width,
    wrapped,
)
from survey_rs.plots.panels import Panel, Scale, TitledFrame, read_panels
from survey_rs.plots.survival import is_survival, plot_survival

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Series differ in shape as well as colour, for print in grey.
MARKERS = "osD^vPh"
#: In inches: between two series in a row, and the size of a panel without its labels.
DODGE, PANEL_WIDTH, CURVE_HEIGHT = 0.11, 5.0, 3.0


def plot(
    estimates: FrameLike,
    *,
    ax: Any = None,
    labels: Mapping[str, str] | None = None,
    scale: Scale | None = None,
) -> "Figure":
    """Draws a table of estimates with their intervals, in a panel for each variable.

    The columns before `estimate`, and any text after it, label the rows. Of several, the last is
    drawn in colours. Five or more points of `q`, `at` or `phi` make a curve with a band. A point
    that lacks a bound is hollow, and a volunteers' `naive` estimate is a cross.

    Args:
        estimates: A result with `estimate` (or `ratio`), `lower` and `upper`. It may be filtered,
            sorted or stacked with others.
        ax: The matplotlib axes to draw on, or a list with one for each panel.
        labels: The text to show for the name of a column or a variable. That for `"estimate"`
            is the title of the estimates' axis.
        scale: `"difference"` draws a line at 0, and `"ratio"` one at 1 on a logarithmic axis.
            Coefficients, ratios and the results of `compare` need none, unless they were rounded.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> figure = sv.plot(design.mean("api00", by="stype"), labels={"stype": "school type"})
        >>> figure.axes[0].get_title("left")
        'api00, by school type'
    """
    if scale is not None:
        check_choice("scale", scale, ("difference", "ratio"))
    labels = read_labels(labels)
    if isinstance(estimates, TitledFrame):
        titles = {name: labels.get(title, title) for name, title in estimates.titles.items()}
        labels = {**titles, **labels}
    if is_survival(table := collect(estimates)):
        return plot_survival(table, ax, labels)
    panels, scale = read_panels(table, labels, scale)
    is_coefficient = scale == "difference" and "term" in table.columns
    measure = "Coefficient" if is_coefficient else (scale or "estimate").capitalize()
    if any(panel.table["lower"].count() for panel in panels):
        measure += " and confidence interval"
    measure = literal(wrapped(labels.get("estimate", measure), 50))
    if ax is not None:
        remedy = ", one for each variable. Give ax as many matplotlib axes, or filter the table"
        given = read_axes(ax, [len(panels)], remedy)
        for axes, panel in zip(given, panels, strict=True):
            _draw(axes, panel, scale, measure)
        return given[0].get_figure(root=True)
    with canvas(1, 1, rows=len(panels)) as (figure, stack):
        sizes = [_draw(a, panel, scale, measure) for a, panel in zip(stack, panels, strict=True)]
        for axes, panel in zip(stack[:-1], panels, strict=False):
            if not panel.axis:
                axes.set_xlabel("")
        lefts, rights, heights, margins = zip(*sizes, strict=True)
        stack[0].get_gridspec().set_height_ratios(heights)
        width = max(lefts) + PANEL_WIDTH + max(rights) + 0.4
        figure.set_size_inches(width, sum(heights) + sum(margins) + text_height(measure, 10))
    return figure


def draw_intervals(
    axes: Any, table: pl.DataFrame, places: Floats, color: str = PALETTE[0], marker: str = "o"
) -> None:
    """Each `estimate` at its place down the axes, with a line to each bound that is known."""
    lower, upper = (table[end].fill_null(table["estimate"]) for end in ("lower", "upper"))
    axes.hlines(places, lower.to_numpy(), upper.to_numpy(), color=color)
    axes.plot(table["estimate"].to_numpy(), places, marker, markersize=4, color=color)


def _draw(axes: Any, panel: Panel, scale: Scale | None, measure: str) -> tuple[float, ...]:
    """Gives the inches that it needs: on its left and right, in height, and above and below."""
    if scale:
        line = axes.axhline if panel.axis else axes.axvline
        line(1 if scale == "ratio" else 0, color=GREY, linewidth=0.8)
    parts = panel.table.partition_by("series")
    names = panel.table["row"].unique(maintain_order=True).to_list()
    if panel.axis:
        left, height, below = 0.9, CURVE_HEIGHT, 0.55
        axes.set(xlabel=literal(wrapped(panel.axis, TITLE_WIDTH)), ylabel=measure)
    else:
        rows = RowLabels([wrapped(name, 50) for name in names], least=DODGE * (len(parts) + 1))
        left, height, below = rows.width, rows.height + 0.1, 0.4
        rows.draw(axes)
        axes.tick_params(axis="y", length=0)
        axes.set_xlabel(measure)

    legend: list[tuple[str, dict[str, Any]]] = []
    has_bounds = panel.table["lower"].count() + panel.table["upper"].count() > 0
    for number, (part, color, marker) in enumerate(zip(parts, PALETTE, MARKERS, strict=False)):
        part = part.sort("row") if panel.axis else part
        given = part["estimate"]
        if scale == "ratio":
            figures = pl.col("estimate", "lower", "upper", "naive")
            part = part.with_columns(pl.when(figures > 0).then(figures))
        if panel.axis:
            places = part["row"].to_numpy()
            estimate, lower, upper = (part[c].to_numpy() for c in ("estimate", "lower", "upper"))
            axes.fill_between(places, lower, upper, color=color, alpha=0.18, linewidth=0)
            size = 3 if part.height <= 30 or part["estimate"].has_nulls() else 0
            axes.plot(places, estimate, color=color, marker=marker, markersize=size)
        else:
            offset = DODGE * (number - (len(parts) - 1) / 2)
            places = rows.places[[names.index(name) for name in part["row"]]] + offset
            draw_intervals(axes, part, places, color, marker)
            for row in part["estimate"].is_null().arg_true():
                note = "no estimate" if given[row] is None else f"{given[row]:.3g}, off this scale"
                beside = axes.get_yaxis_transform()
                axes.text(0.01, places[row], note, transform=beside, size=7, va="center", c=color)
        unbounded = (part["lower"].is_null() | part["upper"].is_null()).to_numpy()
        for values, style in (
            (np.where(unbounded, part["estimate"], np.nan), {"marker": marker, "mfc": "white"}),
            (part["naive"].to_numpy(), {"marker": "x"}),
        ):
            points = (places, values) if panel.axis else (values, places)
            axes.plot(*points, linestyle="", markersize=4.5, color=color, **style)
        if len(parts) > 1:
            legend.append((part["series"][0], {"color": color, "marker": marker}))

    aside = {"color": "#555555", "linestyle": ""}
    lacking = pl.col("lower").is_null() | pl.col("upper").is_null()
    if panel.table.filter(lacking)["estimate"].count():
        text = "a bound is unknown" if has_bounds else "no interval"
        legend.append((text, aside | {"marker": "o", "mfc": "white"}))
    if panel.table["naive"].count():
        legend.append(("naive", aside | {"marker": "x"}))
    along = "y" if panel.axis else "x"
    if scale == "ratio":
        plain_log_axis(axes, along)
    else:
        _plain_axis(axes, along)
    axes.grid(axis=along, color="#E6E6E6", linewidth=0.6)
    axes.set_axisbelow(True)
    title = wrapped(panel.title, TITLE_WIDTH)
    axes.set_title(literal(title), loc="left", fontsize=11)
    legend_width, legend_height = _legend(axes, legend, panel.series_title)
    right = max(legend_width, text_width(title, 11) - PANEL_WIDTH)
    return left, right, max(height, legend_height), below + text_height(title, 11)


def _plain_axis(axes: Any, along: str) -> None:
    """Ticks that read 20,000,000, where matplotlib would set a factor or an offset aside."""
    axis = getattr(axes, f"{along}axis")
    is_long = np.abs(axis.get_view_interval()).max() >= 1e5
    axes.locator_params(axis=along, nbins=4 if is_long else 7)
    axis.set_major_formatter("{x:,.12g}")


def _legend(
    axes: Any, entries: list[tuple[str, dict[str, Any]]], title: str
) -> tuple[float, float]:
    """Hangs beside the panel. Gives its size in inches."""
    if not entries:
        return 0, 0
    from matplotlib.lines import Line2D

    legend = axes.legend(
        [Line2D([], [], markersize=4.5, **style) for _, style in entries],
        ["."] * len(entries),
        title=literal(wrapped(title, 24)),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        borderaxespad=0.2,
        alignment="left",
        fontsize=9,
        title_fontsize=9,
        frameon=False,
    )
    # Older matplotlib drops an entry whose label starts with an underscore.
    for text, (label, _) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(literal(wrapped(label, 24)))
    box = legend.get_window_extent()
    return box.width / axes.figure.dpi, box.height / axes.figure.dpi
