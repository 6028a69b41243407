"""What the diagnostics of volunteers and of effects share: the gaps between two samples."""

from typing import Any

import polars as pl

from survey_rs.plots.canvas import GREY, PALETTE, RowLabels, wrapped

MAX_TERMS = 16
#: A histogram of the samples' overlap has at most so many bars, with so many rows on average.
MAX_BARS, BAR_ROWS = 20, 20
#: In inches, unless the labels need more.
PANEL_HEIGHT = 4.4


def draw_balance(axes: Any, balance: pl.DataFrame) -> RowLabels:
    gap = pl.max_horizontal(pl.col("before", "after").abs())
    worst = balance.drop_nulls("before").sort(gap).tail(MAX_TERMS).reverse()
    labels = RowLabels(level_labels(worst))
    places = labels.places
    axes.axvspan(-0.1, 0.1, color=GREY, alpha=0.15, linewidth=0)
    axes.scatter(worst["before"], places, color=PALETTE[1], marker="x", label="volunteers")
    axes.scatter(worst["after"], places, color=PALETTE[0], label="weighted")
    labels.draw(axes)
    axes.set(title="Balance", xlabel="gap to the reference, in standard deviations")
    axes.legend()
    return labels


def level_labels(table: pl.DataFrame) -> list[str]:
    rows = table.select("variable", "level").rows()
    return [wrapped(name if level is None else f"{name}={level}") for name, level in rows]
