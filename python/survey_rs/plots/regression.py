"""Figures for variable selection."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
    panel,
    plain_log_axis,
    read_axes,
    shifted,
    text_height,
    text_width,
    wrapped,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: More rows than this cannot be read in one figure.
MAX_ROWS = 60
#: The most paths that are named, and the most that are drawn.
MAX_NAMED, MAX_PATHS = 14, 300
#: A path is drawn until no coefficient has this share of the largest left to move, and then for
#: this many more points.
VISIBLE, SPARE_POINTS = 0.01, 5
_CRITERIA = {"design_bic": "Design BIC", "bic": "BIC", "cv": "Held-out deviance"}


@dataclass(frozen=True)
class Paths:
    """Each variable's standardized coefficient along a penalized path."""

    names: Sequence[str]
    #: A row per λ, and a column per variable.
    sizes: Floats
    #: The variables of several columns, which show their joint size, with no sign.
    unsigned: Bools
    #: The chosen row, and the number of variables selected there.
    chosen: int
    selected: int


def plot_path(table: pl.DataFrame, paths: Paths, method: str, title: str, ax: Any) -> "Figure":
    """`ax` may be one axes, for the paths alone, or two."""
    count = eventful_points(paths)
    table, paths = table.head(count), replace(paths, sizes=paths.sizes[:count])
    title = wrapped(title, TITLE_WIDTH)
    if ax is not None:
        given = read_axes(ax, [1, 2], ". Give ax two matplotlib axes, or one for the paths alone")
        _draw_path(given, table, paths, method, title)
        return given[0].get_figure(root=True)
    with canvas(7.5, 6, rows=2) as (figure, (above, below)):
        above.get_gridspec().set_height_ratios([2.2, 1])
        labels = _draw_path([above, below], table, paths, method, title)
        above.tick_params(labelbottom=False)
        above.set_xlabel("")
        # The legend hangs beside the upper panel, which takes two thirds of the figure's height.
        legend_width = max((text_width(label, 9) for label in labels), default=0)
        legend_height = sum(text_height(label, 9) + 0.07 for label in labels)
        width = max(4.5, text_width(title, 11)) + 1.6 + legend_width
        height = 1.6 * legend_height + 1.2 + text_height(title, 11)
        figure.set_size_inches(max(7.5, width), max(6, height))
    return figure


def eventful_points(paths: Paths) -> int:
    """How many points to draw: a few past the chosen one, and past the last visible change."""
    sizes = np.nan_to_num(paths.sizes)
    distances = np.abs(sizes - sizes[-1]).max(1, initial=0)
    moving = np.flatnonzero(distances > VISIBLE * np.abs(sizes).max(initial=0))
    return min(int(moving.max(initial=paths.chosen)) + 1 + SPARE_POINTS, len(sizes))


def _draw_path(
    panels: list[Any], table: pl.DataFrame, paths: Paths, method: str, title: str
) -> list[str]:
    """The paths, then the criterion if there is a panel for it. Gives the legend's labels."""
    name = method if method in _CRITERIA else table.columns[-1]
    lambdas, above = table["lambda"].to_numpy(), panels[0]
    labels = _draw_paths(above, lambdas, paths)
    above.set_ylabel("Standardized coefficient")
    above.set_title(literal(title), loc="left", fontsize=11)
    for below in panels[1:]:
        below.plot(lambdas, table[name].to_numpy(), ".-", ms=3, lw=1, color=PALETTE[0])
        below.set_ylabel(_CRITERIA.get(name, "Deviance"))
    for axes in panels:
        axes.axvline(lambdas[paths.chosen], color="black", linewidth=0.8, linestyle="--")
        axes.set_xlabel(f"λ (chosen: {lambdas[paths.chosen]:.3g})")
        if lambdas.min() > 0:
            plain_log_axis(axes)
        axes.set_xlim(sorted(above.get_xlim(), reverse=True))
    return labels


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
            lines,
            ["."] * len(lines),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            fontsize=9,
            frameon=False,
        )
        # Older matplotlib drops an entry whose label starts with an underscore.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(literal(label))
    return labels


def plot_rates(
    names: Sequence[str], rates: Floats, chosen: Bools, replicates: int, title: str, ax: Any
) -> "Figure":
    """The first variables' selection rates. The `chosen` ones are in the full sample's model."""
    labels = RowLabels([wrapped(name) for name in names[:MAX_ROWS]])
    rates, chosen, title = rates[:MAX_ROWS], chosen[:MAX_ROWS], wrapped(title, TITLE_WIDTH)
    width = labels.width + max(5.2, text_width(title, 11)) + 0.4
    with panel(ax, width, 1.3 + text_height(title, 11) + labels.height) as axes:
        labels.draw(axes)
        for which, color, label in [
            (chosen, PALETTE[0], "Selected in the full sample"),
            (~chosen, GREY, "Not selected"),
        ]:
            if which.any():
                bars = axes.barh(labels.places[which], rates[which], BAR, color=color, label=label)
                axes.bar_label(bars, fmt="%.2f", padding=3, size=8)
        axes.set_xlim(0, 1.08)
        axes.set_xlabel(f"Share of {replicates:,} replicates that select the variable")
        # A fixed distance under the axis, whatever the height of the axes.
        under = shifted(axes.transAxes, axes, 0, -36)
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": under}
        axes.legend(**place, ncols=2, fontsize=9, frameon=False)
        axes.set_title(literal(title), loc="left", fontsize=11)
    return axes.get_figure(root=True)
