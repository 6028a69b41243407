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
from survey_rs._frames import Floats
from survey_rs.plots.canvas import (
    BAR,
    GREY,
    MAX_LINES,
    PALETTE,
    RowLabels,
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
PANEL_WIDTH, SHARE_PANEL_WIDTH = 1.9, 1.05
GAP, PADDING, MARGIN, HEADER, FOOTER = 0.2, 0.24, 0.15, 0.35, 0.7
PLOTTED_VARIABLES = 25

_BOX = {"boxstyle": "round,pad=0.3", "facecolor": "#EAF2F8", "edgecolor": "#B5CCE0", "lw": 0.6}


@dataclass(frozen=True)
class Branch:
    """A node on show. A tip is a leaf, or stands for all the leaves below it."""

    parent: int
    depth: int
    condition: str
    #: One, or the share of each label on show. The ends are NaN unless this is a leaf.
    estimates: Floats
    lower: Floats
    upper: Floats
    #: For a tip, its leaf's number or its range of them; else empty.
    leaves: str
    #: Its rows and weight as they are shown; then, unless it has shares, its estimate and error.
    cells: tuple[str, ...]


@dataclass(frozen=True)
class _Layout:
    """Per branch: its wrapped label, where its edge ends, and how far down it runs."""

    labels: list[str]
    ends: list[float]
    downs: list[float]
    height: float


def plot_tree(branches: Sequence[Branch], target: str, labels: Sequence[str], ax: Any) -> "Figure":
    """With `labels`, each has a panel for its shares. In a smaller `ax`, the text shrinks."""
    layout = _lay_out(branches)
    tips = [index for index, branch in enumerate(branches) if branch.leaves]
    titles = ("Leaf", "n", "Weight") if labels else ("Leaf", "n", "Weight", "Estimate (SE)")
    table = [titles, *(_cells(branches[tip]) for tip in tips)]
    rights = [max(layout.ends)]
    for cells in zip(*table, strict=True):
        rights.append(rights[-1] + GAP + max(map(_width, cells)))
    names = [wrapped(label, 15, lines=3) for label in labels]
    header = HEADER + LINE_HEIGHT * max((name.count("\n") for name in names), default=0)
    panel_width = SHARE_PANEL_WIDTH if labels else PANEL_WIDTH
    lefts = [rights[-1] + GAP + k * (panel_width + GAP) for k in range(len(labels) or 1)]
    right_end = lefts[-1] + panel_width
    width, height = right_end + 2 * MARGIN, header + layout.height + FOOTER
    with panel(ax, width, height) as diagram:
        figure = diagram.get_figure(root=True)
        boxes = [
            (left / width, FOOTER / height, panel_width / width, layout.height / height)
            for left in lefts
        ]
        if ax is None:
            figure.set_layout_engine("none")
            diagram.set_position((0, 0, 1, 1))
        panels = [figure.add_axes(box) if ax is None else ax.inset_axes(box) for box in boxes]
        diagram.set(xlim=(0, width), ylim=(layout.height + FOOTER, -header))
        diagram.set_axis_off()
        _draw_branches(diagram, branches, layout)
        downs = [layout.downs[tip] for tip in tips]
        for down, cells in zip([-0.4 * HEADER, *downs], table, strict=True):
            for right, cell in zip(rights[1:], cells, strict=True):
                diagram.text(right, down, cell, ha="right", va="center", size=FONT_SIZE)
        diagram.hlines(-0.02, rights[0] + GAP, right_end, color=GREY, lw=0.6)
        shown = [branches[tip] for tip in tips]
        for column, axes in enumerate(panels):
            axes.set_ylim(layout.height, 0)
            _draw_estimates(axes, shown, downs, branches[0].estimates[column], column)
        merged = any("-" in tip.leaves for tip in shown)
        key = "95% interval (single leaves only)" if merged else "95% interval (dashed: all rows)"
        target = _sentence(_symbols(target))
        if labels:
            for column, (axes, name) in enumerate(zip(panels, names, strict=True)):
                _label_shares(axes, name, [tip.estimates[column] for tip in shown], downs)
            caption = literal(wrapped(f"{target}, in percent, with {key}", 18 * len(labels), 2))
            middle, below = (lefts[0] + right_end) / 2, layout.height + FOOTER / 2
            diagram.text(middle, below, caption, ha="center", va="top", size=FONT_SIZE)
        else:
            panels[0].set_title(key, size=FONT_SIZE)
            panels[0].set_xlabel(literal(wrapped(target, 28, lines=3)), size=FONT_SIZE)
        if ax is not None:
            _shrink_text(diagram, panels, width, height)
    return figure


def _shrink_text(diagram: Any, panels: Sequence[Any], width: float, height: float) -> None:
    """The layout is for these inches, so the text scales with the room that the axes have."""
    room = diagram.get_window_extent().size / diagram.figure.dpi
    factor = min(room[0] / width, room[1] / height, 1)
    texts = [*diagram.texts]
    for axes in panels:
        texts += [*axes.texts, axes.title, axes.xaxis.label]
        axes.tick_params(labelsize=FONT_SIZE * factor)
    for text in texts:
        text.set_size(text.get_size() * factor)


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
    sizes = (tip.leaves.replace("-", "–"), *tip.cells[:2])
    if len(tip.estimates) > 1:
        return sizes
    estimate, se = tip.cells[2:]
    return *sizes, f"{estimate} ({se})" if se else estimate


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
    axes: Any, tips: Sequence[Branch], downs: Sequence[float], overall: float, column: int
) -> None:
    axes.axvline(overall, color=GREY, lw=0.7, ls="--")
    lower, upper = [t.lower[column] for t in tips], [t.upper[column] for t in tips]
    axes.hlines(downs, lower, upper, color=PALETTE[0], lw=1.3)
    axes.plot([tip.estimates[column] for tip in tips], downs, "o", color=PALETTE[0], markersize=3.5)
    axes.set_yticks([])
    axes.spines[["left", "top", "right"]].set_visible(False)
    axes.locator_params(axis="x", nbins=4)
    axes.tick_params(labelsize=FONT_SIZE)
    axes.grid(axis="x", color="#E6E6E6", lw=0.6)
    axes.set_axisbelow(True)


def _label_shares(axes: Any, name: str, shares: Sequence[float], downs: Sequence[float]) -> None:
    axes.set_title(literal(name), size=FONT_SIZE)
    axes.set_xlim(0, min(axes.get_xlim()[1], 1))
    axes.locator_params(axis="x", nbins=3, steps=[1, 2, 5, 10])
    axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}")
    axes.lines[-1].set_clip_on(False)
    above = {"xytext": (0, 4), "textcoords": "offset points", "ha": "center"}
    backing = {"boxstyle": "square,pad=0", "facecolor": "white", "lw": 0}
    for share, down in zip(shares, downs, strict=True):
        axes.annotate(
            f"{100 * share:.1f}", (share, down), size=FONT_SIZE - 1, bbox=backing, **above
        )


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
