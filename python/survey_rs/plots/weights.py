"""How the weights are spread after each step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from survey_rs._frames import Floats
from survey_rs.plots.canvas import GREY, PALETTE, RowLabels, panel, plain_log_axis, wrapped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BINS = 60
#: Inches for each step's histogram.
ROW = 0.85


class WeightsAfter(NamedTuple):
    title: str
    description: str
    weights: Floats
    deff: float


def plot_weights(steps: Sequence[WeightsAfter], ax: Any) -> "Figure":
    """A histogram for each step, of the weights over their mean, on one logarithmic axis."""
    relative = [step.weights / step.weights.mean() for step in steps]
    least, most = min(map(np.min, relative)), max(map(np.max, relative))
    edges = np.geomspace(min(least, 0.5) / 1.03, max(most, 2) * 1.03, BINS + 1)
    texts = [f"{wrapped(s.title, 32, 2)}\n{wrapped(s.description, 32, 3)}".strip() for s in steps]
    rows = RowLabels(texts, size=9, least=ROW)
    with panel(ax, rows.width + 6, rows.height + 1.1) as axes:
        for step, values, middle in zip(steps, relative, rows.places, strict=True):
            counts, floor = np.histogram(values, edges)[0], middle + 0.4 * ROW
            # The few extreme weights are the ones that matter, so no bar is too short to see.
            heights = np.where(counts > 0, 0.7 * ROW * (counts / counts.max()).clip(0.03), 0)
            color = PALETTE[0] if step is steps[-1] else GREY
            axes.stairs(floor - heights, edges, baseline=floor, fill=True, color=color, lw=0)
            axes.axhline(floor, color=GREY, lw=0.5)
            figures = (
                f"{values.min():.2g} to {values.max():.3g}\ndesign effect {step.deff:.2f}\n"
                f"{len(values):,} rows"
            )
            beside = axes.get_yaxis_transform()
            axes.text(1.02, middle, figures, transform=beside, va="center", size=9)
        axes.axvline(1, color="black", lw=0.6, ls=":")
        rows.draw(axes)
        axes.tick_params(axis="y", length=0)
        axes.set_xlim(edges[0], edges[-1])
        plain_log_axis(axes)
        axes.set_xlabel("Weight, in multiples of the mean")
        axes.set_title("The weights after each step", loc="left")
    figure: Figure = axes.figure
    return figure
