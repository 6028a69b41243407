"""Survival curves as steps with bands, or chosen times as points with intervals."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from survey_rs.plots.canvas import PALETTE, TITLE_WIDTH, literal, panel, read_labels, wrapped
from survey_rs.plots.panels import key_columns, key_text, too_many

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Curves differ in their dashes as well as colour, for print in grey.
DASHES = ("-", "--", "-.", ":", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)), (0, (1, 2)))
#: Up to this many points are drawn one by one, unless they are known to be every step.
FEW_POINTS = 30
#: The share of the axis by which each curve's points stand aside from the last one's.
DODGE = 0.008


class SurvivalTable(pl.DataFrame):
    """What `Design.survival` gives: a Polars frame whose `plot` draws its curves."""

    #: Whether it has every event time. A table that was changed does not know.
    has_every_step: bool | None = None

    def plot(  # type: ignore[override]
        self, ax: Any = None, labels: Mapping[str, str] | None = None
    ) -> "Figure":
        """The curves with their intervals. `sv.plot` does the same, for a filtered table too.

        Args:
            ax: The matplotlib axes to draw on.
            labels: The text to show for the name of the time, or of a column of `by`. That for
                `"estimate"` is the title of the vertical axis.

        Examples:
            >>> frame = pl.DataFrame({"years": [1, 2, 3, 4], "died": [1, 0, 1, 0]})
            >>> figure = sv.Design(frame).survival("years", status="died").plot()
        """
        return plot_survival(self, ax, read_labels(labels))


def is_survival(table: pl.DataFrame) -> bool:
    needed = {"variable", "at", "estimate", "lower", "upper", "at_risk"}
    return needed <= set(table.columns) and not table.is_empty()


def plot_survival(table: pl.DataFrame, ax: Any, labels: Mapping[str, str]) -> "Figure":
    keys = [key for key in key_columns(table) if key != "at" and table[key].n_unique() > 1]
    curves = table.partition_by(keys) if keys else [table]
    if len(curves) > len(PALETTE):
        raise too_many(len(curves), "curves", len(PALETTE))
    as_steps = getattr(table, "has_every_step", None) or max(map(len, curves)) > FEW_POINTS
    span = np.ptp(table["at"].to_numpy()) or 1
    with panel(ax, 6.5, 4) as axes:
        lines = []
        for number, (curve, color) in enumerate(zip(curves, PALETTE, strict=False)):
            columns = curve.sort("at")["at", "estimate", "lower", "upper"].cast(pl.Float64)
            at, estimate, lower, upper = columns.to_numpy().T
            if as_steps:
                axes.fill_between(at, lower, upper, step="post", color=color, alpha=0.18, lw=0)
                lines += axes.step(at, estimate, where="post", color=color, ls=DASHES[number])
            else:
                # Nothing is known of the steps between chosen times.
                at = at + DODGE * span * (number - (len(curves) - 1) / 2)
                axes.vlines(at, lower, upper, color=color)
                lines += axes.plot(at, estimate, "o", ls=DASHES[number], c=color, lw=0.6, ms=4)
        times = [labels.get(name, name) for name in table["variable"].unique(maintain_order=True)]
        measure = labels.get("estimate", "Survival and confidence interval")
        axes.set_xlabel(literal(wrapped(", ".join(times), TITLE_WIDTH)))
        axes.set_ylabel(literal(wrapped(measure, 45)))
        axes.grid(axis="y", color="#E6E6E6", linewidth=0.6)
        axes.set_axisbelow(True)
        if keys:
            title = literal(wrapped(" and ".join(labels.get(key, key) for key in keys)))
            style = {"loc": "lower left", "alignment": "left", "frameon": False}
            legend = axes.legend(lines, ["."] * len(lines), title=title, **style)
            for text, curve in zip(legend.get_texts(), curves, strict=True):
                text.set_text(literal(wrapped(" · ".join(key_text(curve[key][0]) for key in keys))))
        return axes.get_figure(root=True)
