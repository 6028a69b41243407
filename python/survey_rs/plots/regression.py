"""Figures for regressions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from survey_rs._frames import Bools, Floats
from survey_rs.plots.canvas import (
    BAR,
    GREY,
    PALETTE,
    TITLE_WIDTH,
    RowLabels,
    canvas,
    literal,
    plain_log_axis,
    text_height,
    text_width,
    wrapped,
)
from survey_rs.plots.estimates import draw_intervals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: More rows than this cannot be read in one figure.
MAX_ROWS = 60
#: The most paths that are named, and the most that are drawn.
MAX_NAMED, MAX_PATHS = 14, 300
_CRITERIA = {"design_bic": "Design BIC", "bic": "BIC", "cv": "Held-out deviance"}
_MEASURES = {
    "gaussian": "Coefficient",
    "binomial": "Odds ratio",
    "poisson": "Rate ratio",
    "multinomial": "Odds ratio",
    "ordinal": "Odds ratio for a later label",
}


@dataclass(frozen=True)
class Paths:
    """Each variable's standardized coefficient along a penalized path."""

    names: Sequence[str]
    #: A row per λ, and a column per variable.
    sizes: Floats
    #: The categories of several levels, which show their joint size, with no sign.
    unsigned: Bools
    #: The chosen row, and the number of variables selected there.
    chosen: int
    selected: int


def plot_coefficients(table: pl.DataFrame, family: str, confidence: float, title: str) -> "Figure":
    """`table` has each `term`, with its coefficient or its ratio as `estimate`."""
    plain = family == "gaussian"
    table = table.drop_nulls("estimate")
    clearest = pl.col("p_value").fill_null(1).rank("ordinal") <= MAX_ROWS
    shown = table.filter(clearest)
    labels = RowLabels([wrapped(term) for term in shown["term"]])
    title = wrapped(title, TITLE_WIDTH)
    with canvas(*_size(labels, title, 1.2)) as (figure, (axes,)):
        labels.draw(axes)
        axes.axvline(0 if plain else 1, color=GREY, linewidth=0.8)
        draw_intervals(axes, shown, labels.places)
        if not plain:
            plain_log_axis(axes)
        part = f"; the {MAX_ROWS} clearest of {table.height:,}" * (table.height > MAX_ROWS)
        axes.set_xlabel(f"{_MEASURES[family]}, {confidence * 100:g}% interval{part}")
        figure.suptitle(literal(title), fontsize=11)
    return figure


def plot_path(table: pl.DataFrame, paths: Paths, method: str, title: str) -> "Figure":
    name = method if method in _CRITERIA else table.columns[-1]
    lambdas = table["lambda"].to_numpy()
    with canvas(7.5, 6, rows=2) as (figure, (above, below)):
        above.get_gridspec().set_height_ratios([2.2, 1])
        below.sharex(above)
        labels = _draw_paths(above, lambdas, paths)
        below.plot(lambdas, table[name].to_numpy(), ".-", markersize=3, linewidth=1)
        for axes in (above, below):
            axes.axvline(lambdas[paths.chosen], color="black", linewidth=0.8, linestyle="--")
        if lambdas.min() > 0:
            plain_log_axis(below)
        below.invert_xaxis()
        above.tick_params(labelbottom=False)
        above.set_ylabel("Standardized coefficient")
        below.set_ylabel(_CRITERIA.get(name, "Deviance"))
        below.set_xlabel(f"λ (chosen: {lambdas[paths.chosen]:.3g})")
        title = wrapped(title, TITLE_WIDTH)
        above.set_title(literal(title), loc="left", fontsize=11)
        # The legend hangs beside the upper panel, which takes two thirds of the figure's height.
        legend_width = max((text_width(label, 9) for label in labels), default=0)
        legend_height = sum(text_height(label, 9) + 0.07 for label in labels)
        width = max(4.5, text_width(title, 11)) + 1.6 + legend_width
        height = 1.6 * legend_height + 1.2 + text_height(title, 11)
        figure.set_size_inches(max(7.5, width), max(6, height))
    return figure


def _draw_paths(axes: Any, lambdas: Floats, paths: Paths) -> list[str]:
    """Draws a line per variable, and gives the legend's labels."""
    sizes = paths.sizes
    order = np.lexsort((-np.abs(sizes).max(0), -np.abs(sizes[paths.chosen])))[:MAX_PATHS]
    named = order[: min(paths.selected, MAX_NAMED)]
    lines = []
    for rank, position in enumerate(named):
        style = {
            "color": PALETTE[rank % len(PALETTE)],
            "linestyle": "--" if rank >= len(PALETTE) else "-",
        }
        lines += axes.plot(lambdas, sizes[:, position], marker="o" * (len(lambdas) == 1), **style)
    if len(order) > len(named):
        axes.plot(
            lambdas, sizes[:, order[len(named) :]], color=GREY, linewidth=0.6, alpha=0.6, zorder=1
        )
    labels = [wrapped(paths.names[at] + (" (size)" if paths.unsigned[at] else "")) for at in named]
    if lines:
        legend = axes.legend(
            lines, ["."] * len(lines), loc="upper left", bbox_to_anchor=(1, 1), fontsize=9
        )
        # Older matplotlib drops an entry whose label starts with an underscore.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(literal(label))
    return labels


def plot_rates(
    rates: pl.DataFrame, selected: Sequence[str], replicates: int, title: str
) -> "Figure":
    rates = rates.head(MAX_ROWS)
    chosen = rates["variable"].is_in(selected).to_numpy()
    labels = RowLabels([wrapped(name) for name in rates["variable"]])
    title = wrapped(title, TITLE_WIDTH)
    with canvas(*_size(labels, title, 1.4)) as (figure, (axes,)):
        labels.draw(axes)
        rows = labels.places
        for which, color, label in [
            (chosen, PALETTE[0], "Selected"),
            (~chosen, GREY, "Not selected"),
        ]:
            if which.any():
                values = rates["rate"].to_numpy()[which]
                axes.barh(
                    rows[which], values, BAR, color=color, label=f"{label} in the full sample"
                )
        axes.set_xlim(0, 1)
        axes.set_xlabel(f"Share of {replicates:,} replicates that select the variable")
        figure.legend(loc="outside lower center", ncols=2, fontsize=9)
        figure.suptitle(literal(title), fontsize=11)
    return figure


def _size(labels: RowLabels, title: str, margins: float) -> tuple[float, float]:
    """The inches for a figure of labelled rows under a title."""
    width = max(6.5, labels.width + 4.8, text_width(title, 11) + 0.2)
    return width, margins + text_height(title, 11) + labels.height
