"""The held-out error of each subtree that pruning considered."""

from typing import TYPE_CHECKING, Any

import polars as pl

from survey_rs.plots.canvas import GREY, PALETTE, literal, panel, plain_log_axis, wrapped

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_pruning(table: pl.DataFrame, chosen: int, target: str, ax: Any) -> "Figure":
    """A bar is one standard error of the difference from the least error."""
    leaves, errors = table["leaves"].to_numpy(), table["error"].to_numpy()
    margins = table["se"].to_numpy()
    with panel(ax, 6.5, 4) as axes:
        axes.axhline(errors.min(), color=GREY, lw=0.8, ls="--")
        axes.vlines(leaves, errors - margins, errors + margins, color=PALETTE[0], lw=1, alpha=0.5)
        axes.plot(leaves, errors, color=PALETTE[0], marker="o", ms=3)
        at = int(abs(leaves - chosen).argmin())
        axes.plot(leaves[at], errors[at], "o", color=PALETTE[1], ms=8, label="Chosen")
        plain_log_axis(axes)
        axes.set_xlabel("Leaves")
        axes.set_ylabel(literal(wrapped(f"Held-out mean squared error of {target}", 40, lines=3)))
        axes.set_title("The smallest tree whose bar reaches the least error", loc="left")
        axes.legend(frameon=False)
    return axes.get_figure(root=True)
