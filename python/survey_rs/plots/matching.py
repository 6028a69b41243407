"""Diagnostics for estimates from volunteers. Every mark is a summary of many rows."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError
from survey_rs._frames import Bools, Floats
from survey_rs.plots.balance import BAR_ROWS, MAX_BARS, PANEL_HEIGHT, draw_balance, level_labels
from survey_rs.plots.canvas import GREY, PALETTE, RowLabels, canvas, literal, read_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_OUTCOMES = 7


class Overlap(NamedTuple):
    """Each row's log odds of volunteering, and its weights."""

    log_odds: Floats
    reference_log_odds: Floats
    weights: Floats
    pseudo_weights: Floats
    reference_weights: Floats
    #: The reference's rows that are like no volunteer.
    unmatched: Bools


def plot_diagnostics(
    balance: pl.DataFrame,
    overlap: Overlap,
    estimates: pl.DataFrame | None,
    bands: pl.DataFrame | None,
    ax: Any = None,
    labels: Mapping[str, str] | None = None,
) -> "Figure":
    names = read_labels(labels)

    def named(table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(
            variable=pl.Series([names.get(v, v) for v in table["variable"]], dtype=pl.String)
        )

    panels: list[Callable[[Any], Any]] = [
        partial(draw_balance, balance=named(balance)),
        partial(_overlap, overlap=overlap),
    ]
    if estimates is not None and bands is not None:
        panels += [
            partial(_adjustment, estimates=named(estimates)),
            partial(_fit, bands=named(bands)),
        ]
    if ax is not None:
        given = list(np.ravel(ax))
        if not 0 < len(given) <= len(panels) or not all(hasattr(a, "hlines") for a in given):
            raise SurveyError(f"ax must be matplotlib axes, or a list of up to {len(panels)}.")
        for draw, axes in zip(panels, given, strict=False):
            draw(axes)
        return given[0].get_figure(root=True)
    rows = len(panels) // 2
    with canvas(10, PANEL_HEIGHT * rows, rows, 2) as (figure, grid):
        drawn = [draw(axes) for draw, axes in zip(panels, grid, strict=True)]
        sides, legend_width = drawn[::2], sum(drawn[3:])
        heights = [max(PANEL_HEIGHT, side.height + 1.5) for side in sides]
        grid[0].get_gridspec().set_height_ratios(heights)
        width = 8.5 + max(side.width for side in sides) + legend_width
        figure.set_size_inches(max(10, width), sum(heights))
    return figure


def _overlap(axes: Any, overlap: Overlap) -> None:
    own, other = overlap.log_odds, overlap.reference_log_odds
    own, other = own - np.median(other), other - np.median(other)
    both = np.concatenate([own, other])
    # The end bars take in the tails, so that no bar marks out an extreme respondent.
    tail = min(0.25, max(0.01, BAR_ROWS / len(both)))
    low, high = np.quantile(both, [tail, 1 - tail])
    bars = int(np.clip(len(both) // BAR_ROWS, 1, MAX_BARS))
    edges = np.linspace(low - 0.01, high + 0.01, bars + 1)
    sets = (
        (
            "reference",
            other,
            overlap.reference_weights,
            {"color": GREY, "fill": True, "alpha": 0.4},
        ),
        ("volunteers", own, overlap.weights, {"color": PALETTE[1], "linestyle": "--"}),
        ("weighted", own, overlap.pseudo_weights, {"color": PALETTE[0], "linewidth": 1.5}),
    )
    for label, values, weights, style in sets:
        shares = np.histogram(values.clip(low, high), edges, weights=weights / weights.sum())[0]
        axes.stairs(shares, edges, label=label, **style)
    if overlap.unmatched.any():
        weights = overlap.reference_weights * overlap.unmatched / overlap.reference_weights.sum()
        shares = np.histogram(other.clip(low, high), edges, weights=weights)[0]
        label = f"like no volunteer: {weights.sum():.1%}"
        axes.stairs(shares, edges, label=label, color=GREY, hatch="////", linewidth=0.5)
    axes.set(
        title="Overlap", xlabel="relative log odds of volunteering", ylabel="share of the weight"
    )
    axes.legend()


def _adjustment(axes: Any, estimates: pl.DataFrame) -> RowLabels:
    """Outcomes have different units, so each is drawn in its own standard errors."""
    shown = estimates.filter(pl.col("se") > 0).head(MAX_OUTCOMES)
    changes = (f"{a:.4g} → {b:.4g}" for a, b in shown.select("naive", "estimate").rows())
    labels = RowLabels(
        ["\n".join(pair) for pair in zip(level_labels(shown), changes, strict=True)], 8
    )
    places = labels.places
    naive, lower, upper = (
        (shown[c] - shown["estimate"]) / shown["se"] for c in ("naive", "lower", "upper")
    )
    axes.hlines(places, lower, upper, color=PALETTE[0])
    axes.scatter(0 * places, places, color=PALETTE[0], label="adjusted, with its interval")
    axes.scatter(naive, places, color=PALETTE[1], marker="x", label="naive")
    labels.draw(axes)
    is_cut = estimates.height > MAX_OUTCOMES
    part = f" (the first {shown.height} of {estimates.height})" if is_cut else ""
    axes.set(title=f"Adjustment{part}", xlabel="standard errors from the adjusted mean")
    # The legend goes above the first row.
    axes.set_ylim(top=-0.1 - 0.15 * labels.height)
    axes.legend(loc="upper center", ncols=2)
    return labels


def _fit(axes: Any, bands: pl.DataFrame) -> float:
    """Gives the inches that its legend takes beside the panel."""
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1)
    parts = bands.partition_by("variable", "level")[:MAX_OUTCOMES]
    lines = [axes.plot(p["predicted"], p["observed"], marker="o", markersize=3)[0] for p in parts]
    axes.set(
        title="Cross-validated fit",
        xlabel="mean prediction, in standard deviations",
        ylabel="mean outcome",
    )
    labels = [level_labels(part)[0] for part in parts]
    # Wrapped labels would hide the lines, so they go beside the panel.
    is_wrapped = any("\n" in label for label in labels)
    place = (
        {"loc": "upper left", "bbox_to_anchor": (1, 1)} if is_wrapped else {"loc": "lower right"}
    )
    axes.legend(lines, [literal(label) for label in labels], fontsize=8, **place)
    return axes.get_legend().get_window_extent().width / axes.figure.dpi if is_wrapped else 0
