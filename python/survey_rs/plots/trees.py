"""A tree as a diagram beside its leaves' estimates, and a forest's importances.

The tree runs from left to right, so that each leaf has a line of its own and more leaves make the
figure taller, not its text smaller. All positions are in inches.
"""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from survey_rs._errors import printable
from survey_rs.plots.canvas import (
    BAR,
    GREY,
    MAX_LINES,
    PALETTE,
    RowLabels,
    canvas,
    literal,
    panel,
    text_height,
    text_width,
    wrapped,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FONT_SIZE = 8
LINE_HEIGHT = 1.25 * FONT_SIZE / 72
#: Characters per line, tried in turn until the diagram is no wider than `DIAGRAM_WIDTH`.
WRAPS = (36, 28, 22, 18)
WIDEST_WRAP = 60
DIAGRAM_WIDTH = 6.0
PANEL_WIDTH = 1.9
GAP, PADDING, MARGIN, HEADER, FOOTER = 0.2, 0.24, 0.15, 0.35, 0.7
PLOTTED_VARIABLES = 25

_BOX = {"boxstyle": "round,pad=0.3", "facecolor": "#EAF2F8", "edgecolor": "#B5CCE0", "lw": 0.6}


@dataclass(frozen=True)
class Branch:
    """A node on show. A tip is a leaf, or stands for all the leaves below it."""

    parent: int
    depth: int
    condition: str
    estimate: float
    #: NaN unless this is a leaf.
    lower: float
    upper: float
    #: For a tip, its leaf's number or its range of them; else empty.
    leaves: str
    #: Its rows, weight, estimate and standard error, as they are shown.
    cells: tuple[str, str, str, str]


@dataclass(frozen=True)
class _Layout:
    """Per branch: its wrapped label, where its edge ends, and how far down it runs."""

    labels: list[str]
    ends: list[float]
    downs: list[float]
    height: float


def plot_tree(branches: Sequence[Branch], target: str) -> "Figure":
    layout = _lay_out(branches)
    tips = [index for index, branch in enumerate(branches) if branch.leaves]
    table = [("Leaf", "n", "Weight", "Estimate (SE)"), *(_cells(branches[tip]) for tip in tips)]
    rights = [max(layout.ends)]
    for cells in zip(*table, strict=True):
        rights.append(rights[-1] + GAP + max(map(_width, cells)))
    panel_left = rights[-1] + GAP
    width, height = panel_left + PANEL_WIDTH + 2 * MARGIN, HEADER + layout.height + FOOTER
    with canvas(width, height, columns=2) as (figure, (diagram, panel)):
        figure.set_layout_engine("none")
        diagram.set_position((0, 0, 1, 1))
        diagram.set(xlim=(0, width), ylim=(layout.height + FOOTER, -HEADER))
        diagram.set_axis_off()
        _draw_branches(diagram, branches, layout)
        downs = [layout.downs[tip] for tip in tips]
        for down, cells in zip([-0.4 * HEADER, *downs], table, strict=True):
            for right, cell in zip(rights[1:], cells, strict=True):
                diagram.text(right, down, cell, ha="right", va="center", size=FONT_SIZE)
        diagram.hlines(-0.02, rights[0] + GAP, panel_left + PANEL_WIDTH, color=GREY, lw=0.6)
        box = (panel_left / width, FOOTER / height, PANEL_WIDTH / width, layout.height / height)
        panel.set_position(box)
        panel.set_ylim(layout.height, 0)
        _draw_estimates(panel, [branches[tip] for tip in tips], downs, branches[0].estimate, target)
    return figure


def _lay_out(branches: Sequence[Branch]) -> _Layout:
    for wrap in WRAPS:
        labels = [_wrap(branch.condition, wrap) for branch in branches]
        ends: list[float] = []
        for branch, label in zip(branches, labels, strict=True):
            start = ends[branch.parent] if ends else MARGIN
            ends.append(start + _width(label) + PADDING)
        if max(ends) <= DIAGRAM_WIDTH:
            break
    # A tip's label may spread into the room on its right.
    for index, branch in enumerate(branches):
        if branch.leaves and index:
            start = ends[branch.parent] + PADDING
            wider = (_wrap(branch.condition, wrap) for wrap in (WIDEST_WRAP, *WRAPS))
            fitting = (label for label in wider if start + _width(label) <= max(ends))
            labels[index] = next(fitting, labels[index])
            ends[index] = start + _width(labels[index])
    # A label's height is shared among the tips that it leads to.
    needs = [label.count("\n") * LINE_HEIGHT + 0.3 for label in labels]
    downs, height = [0.0] * len(branches), 0.0
    for index, branch in enumerate(branches):
        if index:
            needs[index] = max(needs[index], needs[branch.parent] / 2)
        if branch.leaves:
            downs[index], height = height + needs[index] / 2, height + needs[index]
    for index in range(len(branches) - 1, 0, -1):
        downs[branches[index].parent] += downs[index] / 2
    return _Layout(labels, ends, downs, height)


def _symbols(text: str) -> str:
    return text.replace(" <= ", " ≤ ").replace(" >= ", " ≥ ").replace(" != ", " ≠ ")


def _wrap(text: str, width: int) -> str:
    text = _symbols(text)
    # A long label widens its box before it loses any words.
    while width < WIDEST_WRAP and len(textwrap.wrap(printable(text), width)) > MAX_LINES:
        width += 2
    return wrapped(text, width)


def _width(text: str) -> float:
    return text_width(text, FONT_SIZE)


def _cells(tip: Branch) -> tuple[str, ...]:
    rows, share, estimate, se = tip.cells
    return tip.leaves.replace("-", "–"), rows, share, estimate + f" ({se})" * bool(se)


def _draw_branches(axes: Any, branches: Sequence[Branch], layout: _Layout) -> None:
    last = max(layout.ends) + GAP / 2
    for branch, label, end, down in zip(
        branches, layout.labels, layout.ends, layout.downs, strict=True
    ):
        is_root = branch.parent < 0
        start = MARGIN if is_root else layout.ends[branch.parent]
        fork = down if is_root else layout.downs[branch.parent]
        first = (start + end) / 2 if is_root else start
        axes.plot([first, first, end], [fork, down, down], color="#555555", lw=0.9)
        if branch.leaves:
            axes.plot([end, last], [down, down], color=GREY, lw=0.6, ls=":")
        place = {"ha": "center", "va": "center"}
        axes.text((start + end) / 2, down, literal(label), size=FONT_SIZE, bbox=_BOX, **place)


def _draw_estimates(
    axes: Any, tips: Sequence[Branch], downs: Sequence[float], overall: float, target: str
) -> None:
    axes.axvline(overall, color=GREY, lw=0.7, ls="--")
    axes.hlines(downs, [t.lower for t in tips], [t.upper for t in tips], color=PALETTE[0], lw=1.3)
    axes.plot([tip.estimate for tip in tips], downs, "o", color=PALETTE[0], markersize=3.5)
    merged = any("-" in tip.leaves for tip in tips)
    title = "95% interval (single leaves only)" if merged else "95% interval (dashed: all rows)"
    axes.set_title(title, size=FONT_SIZE)
    axes.set_xlabel(literal(wrapped(_sentence(_symbols(target)), 28, lines=3)), size=FONT_SIZE)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.locator_params(axis="x", nbins=4)
    axes.tick_params(labelsize=FONT_SIZE)
    axes.grid(axis="x", color="#E6E6E6", lw=0.6)
    axes.set_axisbelow(True)


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def plot_importance(
    importance: pl.DataFrame, target: str, ax: Any, labels: Mapping[str, str]
) -> "Figure":
    top = importance.head(PLOTTED_VARIABLES)
    rows = RowLabels([wrapped(labels.get(name, name)) for name in top["variable"]], FONT_SIZE + 1)
    title = wrapped(_symbols(f"Importance for the {target}"), 55)
    width = rows.width + max(5.2, text_width(title, 12) + 0.4)
    height = 1 + text_height(title, 12) + rows.height
    with panel(ax, max(6.5, width), height) as axes:
        bars = axes.barh(rows.places, 100 * top["importance"].to_numpy(), BAR, color=PALETTE[0])
        axes.bar_label(bars, fmt="%.1f", padding=3, size=FONT_SIZE)
        rows.draw(axes)
        axes.margins(x=0.08)
        axes.set_xlabel("Share of the out-of-bag fall in weighted squared error (%)")
        axes.set_title(literal(title), loc="left")
    return axes.get_figure(root=True)
