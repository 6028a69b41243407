"""An effect and its diagnostics. Every mark is a summary of many rows."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from survey_rs._frames import Bools, Floats
from survey_rs.plots.balance import BAR_ROWS, MAX_BARS, PANEL_HEIGHT, draw_balance
from survey_rs.plots.canvas import GREY, PALETTE, canvas, literal, read_axes, read_labels, wrapped
from survey_rs.plots.estimates import draw_intervals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: In inches.
EFFECT_HEIGHT = 1.5


class Chances(NamedTuple):
    """Each row's chance of treatment, its arm, its weight, and whether it lacks overlap."""

    chances: Floats
    is_treated: Bools
    weights: Floats
    unreached: Bools


def plot_effect(
    effect: pl.DataFrame,
    chances: Chances,
    balance: pl.DataFrame,
    treatment: str,
    ax: Any,
    labels: Mapping[str, str] | None,
) -> "Figure":
    """`effect` is one row, which starts with the labels of the treated and the control."""
    names = read_labels(labels)
    balance = balance.with_columns(pl.col("variable").replace(dict(names)))
    outcome, treatment = (names.get(name, name) for name in (effect["variable"][0], treatment))
    arms = effect.row(0)[:2]
    panels: tuple[Callable[[Any], Any], ...] = (
        lambda axes: _effect(axes, effect, outcome, treatment),
        lambda axes: _overlap(axes, chances, treatment, arms),
        lambda axes: _arms_balance(axes, balance),
    )
    if ax is not None:
        given = read_axes(
            ax, [1, 2, 3], ". Give ax matplotlib axes for the first one, two or three"
        )
        for draw, axes in zip(panels, given, strict=False):
            draw(axes)
        return given[0].get_figure(root=True)
    with canvas(1, 1, 2, 2) as (figure, grid):
        places = grid[0].get_gridspec()
        grid.pop(1).remove()
        grid[0].set_subplotspec(places[0, :])
        *_, rows = (draw(axes) for draw, axes in zip(panels, grid, strict=True))
        height = max(PANEL_HEIGHT, rows.height + 1.5)
        places.set_height_ratios([EFFECT_HEIGHT - 0.7, height - 0.7])
        figure.set_size_inches(9 + rows.width, EFFECT_HEIGHT + height)
    return figure


def _effect(axes: Any, effect: pl.DataFrame, outcome: str, treatment: str) -> Any:
    treated, control = effect.row(0)[:2]
    axes.axvline(0, color=GREY, linewidth=0.8)
    draw_intervals(axes, effect, np.zeros(1))
    axes.plot(effect["naive"], [1], "x", color=PALETTE[1])
    axes.set_yticks([0, 1], ["adjusted", "naive"])
    target = (
        outcome
        if effect["level"][0] is None
        else f"the share with {outcome} = {effect['level'][0]}"
    )
    title = wrapped(f"Effect of {treatment}: {treated} against {control}", 90, lines=2)
    axes.set(ylim=(1.6, -0.6), title=literal(title))
    axes.set_xlabel(literal(wrapped(f"difference in {target}", 90, lines=2)))


def _overlap(axes: Any, rows: Chances, treatment: str, arms: tuple[Any, ...]) -> Any:
    # The end bars take in the tails, so that no bar marks out an extreme respondent.
    tail = min(0.25, BAR_ROWS / len(rows.chances))
    low, high = np.quantile(rows.chances, [tail, 1 - tail])
    bars = int(np.clip(len(rows.chances) // BAR_ROWS, 1, MAX_BARS))
    edges = np.linspace(max(low - 0.01, 0), min(high + 0.01, 1), bars + 1)
    drawn, texts = [], []
    for label, members, color in zip(
        arms, (rows.is_treated, ~rows.is_treated), PALETTE[2:], strict=False
    ):
        weights = rows.weights * members / rows.weights[members].sum()
        chances = rows.chances.clip(low, high)
        shares = np.histogram(chances, edges, weights=weights)[0]
        drawn.append(axes.stairs(shares, edges, color=color, fill=True, alpha=0.45))
        texts.append(literal(wrapped(label, 24)))
        if rows.unreached.any():
            shares = np.histogram(chances, edges, weights=weights * rows.unreached)[0]
            hatched = axes.stairs(shares, edges, color="#444444", hatch="////", linewidth=0)
    if rows.unreached.any():
        drawn.append(hatched)
        texts.append(f"extrapolated: {np.average(rows.unreached, weights=rows.weights):.1%} of all")
    axes.set(title="Overlap", ylabel="share of the arm's weight")
    axes.set_xlabel(literal(wrapped(f"chance of {treatment} = {arms[0]}", 50)))
    for text, label in zip(axes.legend(drawn, ["."] * len(drawn)).get_texts(), texts, strict=True):
        text.set_text(label)


def _arms_balance(axes: Any, balance: pl.DataFrame) -> Any:
    rows = draw_balance(axes, balance)
    axes.set_xlabel("treated minus control, in standard deviations")
    axes.locator_params(axis="x", nbins=5)
    axes.legend(axes.get_legend_handles_labels()[0], ["before", "after"])
    return rows
