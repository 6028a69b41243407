"""A regression's coefficients or ratios, as a paper shows them: labels, intervals and numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from survey_rs.plots.canvas import (
    GREY,
    PALETTE,
    TITLE_WIDTH,
    RowLabels,
    literal,
    panel,
    plain_log_axis,
    shifted,
    text_height,
    text_width,
    wrapped,
)
from survey_rs.plots.estimates import draw_intervals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FONT_SIZE = 9
#: In points: the indent of a level under its variable, and the gap on each side of the axes.
INDENT, GAP = 10, 8
#: The inches that the intervals take.
AXES_WIDTH = 3.6


@dataclass(frozen=True)
class Row:
    """A line of the figure. Without an estimate it is a heading, or has a `note` in its place."""

    label: str
    depth: int = 0
    estimate: float | None = None
    lower: float | None = None
    upper: float | None = None
    note: str = ""
    is_reference: bool = False


def plot_coefficients(
    rows: Sequence[Row], measure: str, is_ratio: bool, title: str, ax: Any
) -> "Figure":
    """`measure` is the title of the axis."""
    labels = RowLabels([wrapped(row.label) for row in rows], FONT_SIZE)
    texts = [_numbers(row, is_ratio) for row in rows]
    indents = [INDENT * row.depth for row in rows]
    widths = (text_width(label, FONT_SIZE) for label in labels.labels)
    left = max((72 * w + indent for w, indent in zip(widths, indents, strict=True)), default=0)
    right = max((text_width(text, FONT_SIZE) for text in texts), default=0)
    title, null = wrapped(title, TITLE_WIDTH), float(is_ratio)
    width = left / 72 + max(AXES_WIDTH + right, text_width(title, 11)) + 0.5
    with panel(ax, width, 0.9 + text_height(title, 11) + labels.height) as axes:
        labels.draw(axes)
        axes.tick_params(axis="y", length=0, pad=left + GAP)
        axes.spines[["left", "top", "right"]].set_visible(False)
        for label, indent in zip(axes.get_yticklabels(), indents, strict=True):
            label.set(ha="left", transform=shifted(label.get_transform(), axes, indent))
        axes.axvline(null, color=GREY, linewidth=0.8)
        references = labels.places[np.array([row.is_reference for row in rows], bool)]
        hollow = {"color": PALETTE[0], "mfc": "white", "markersize": 4}
        axes.plot(np.full(len(references), null), references, "o", **hollow)
        figures = [(row.estimate, row.lower, row.upper) for row in rows]
        schema = dict.fromkeys(("estimate", "lower", "upper"), pl.Float64)
        table = pl.DataFrame(figures, schema, orient="row")
        known = table["estimate"].is_not_null()
        draw_intervals(axes, table.filter(known), labels.places[known.to_numpy()])
        beside = {"xycoords": axes.get_yaxis_transform(), "textcoords": "offset points"}
        for text, place in zip(texts, labels.places, strict=True):
            if text:
                axes.annotate(text, (1, place), (GAP, 0), va="center", size=FONT_SIZE, **beside)
        if is_ratio:
            plain_log_axis(axes)
        axes.tick_params(axis="x", labelsize=FONT_SIZE)
        axes.set_xlabel(literal(wrapped(measure, 50)))
        axes.set_title(literal(title), loc="left", fontsize=11)
    return axes.get_figure(root=True)


def _numbers(row: Row, is_ratio: bool) -> str:
    """Such as 1.52 (1.20 to 1.93), with enough decimals to tell the ends apart."""
    if row.estimate is None:
        return "Reference" if row.is_reference else row.note
    ends = [] if row.lower is None or row.upper is None else [row.lower, row.upper]
    unit = (ends[1] - ends[0] if ends else abs(row.estimate) / 10) or 1.0
    least = min([unit, row.estimate, *ends]) if is_ratio else unit
    decimals = max(2 if is_ratio and row.estimate < 100 else 0, 1 - math.floor(math.log10(least)))
    is_plain = decimals <= 6 and max(map(abs, [row.estimate, *ends])) < 1e9
    style = f",.{decimals}f" if is_plain else ".3g"
    estimate, *bounds = (format(x, style).replace("-", "−") for x in (row.estimate, *ends))
    return f"{estimate} ({bounds[0]} to {bounds[1]})" if bounds else f"{estimate} (no interval)"
