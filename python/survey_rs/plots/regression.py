"""Figures for regressions."""

from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from survey_rs.plots.canvas import GREY, PALETTE, canvas, literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from survey_rs.regression import Glm

#: More rows than this cannot be read in one figure.
MAX_ROWS = 60
_MEASURES = {"gaussian": "Coefficient", "binomial": "Odds ratio", "poisson": "Rate ratio"}


def plot_coefficients(model: "Glm") -> "Figure":
    plain = model.family == "gaussian"
    table = model.coefficients[1:] if plain else model.ratios().rename({"ratio": "estimate"})
    table = table.drop_nulls("estimate")
    clearest = pl.col("p_value").fill_null(1).rank("ordinal") <= MAX_ROWS
    shown = table.filter(clearest)
    with canvas(6.5, 1.4 + 0.28 * shown.height) as (figure, (axes,)):
        rows = _label_rows(axes, shown["term"].to_list())
        axes.axvline(0 if plain else 1, color=GREY, linewidth=0.8)
        axes.hlines(rows, shown["lower"].to_numpy(), shown["upper"].to_numpy(), color=PALETTE[0])
        axes.plot(shown["estimate"].to_numpy(), rows, "o", markersize=4)
        if not plain:
            _plain_log_axis(axes)
        part = f"; the {MAX_ROWS} clearest of {table.height:,}" * (table.height > MAX_ROWS)
        axes.set_xlabel(f"{_MEASURES[model.family]}, {model.confidence * 100:g}% interval{part}")
        axes.set_title(literal(f"Survey-weighted {model._subject()}"), loc="left", fontsize=11)
    return figure


def _label_rows(axes: Any, labels: list[str]) -> np.ndarray:
    """Lists the labels down the side, and gives their heights."""
    rows = np.arange(len(labels))
    axes.set_yticks(rows, [literal(label) for label in labels])
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    return rows


def _plain_log_axis(axes: Any) -> None:
    """A logarithmic x axis that reads 0.5, 1, 2 rather than powers of ten."""
    from matplotlib import ticker

    axes.set_xscale("log")
    decades = np.ptp(np.log10(axes.get_xlim()))
    steps = ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
    axes.xaxis.set_major_locator(steps if decades > 0.8 else ticker.MaxNLocator(6))
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_locator(ticker.NullLocator())
