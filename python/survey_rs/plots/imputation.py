"""Observed answers against imputed ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, counted
from survey_rs._frames import Bools, Floats, factorize, is_text, label_strings
from survey_rs.plots.canvas import PALETTE, canvas, literal, wrapped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: A column with no more values than this is drawn as shares, and not as a curve.
FEW_VALUES = 8
MAX_LEVELS, MAX_PANELS, PANELS_ACROSS = 15, 24, 3
#: The share of the weight at each end that the axis leaves out, so that a long tail cannot fill it.
TAIL = 0.005
POINTS = 256
OBSERVED, IMPUTED = PALETTE[:2]


@dataclass(frozen=True, eq=False)
class Answers:
    """A column's `values` in all the copies, end to end, with each row's weight and copy."""

    values: pl.Series
    weights: Floats
    copies: np.ndarray
    is_observed: Bools
    is_imputed: Bools

    @property
    def count(self) -> int:
        return int(self.copies[-1]) + 1

    def shares(self, bins: np.ndarray, width: int) -> tuple[Floats, Floats]:
        """The weight's share in each bin: of the observed rows, and of each copy's imputed ones."""

        def among(rows: Bools) -> Floats:
            sums = np.bincount(bins[rows], self.weights[rows], width)
            return sums / (sums.sum() or np.nan)

        imputed = [among(self.is_imputed & (self.copies == copy)) for copy in range(self.count)]
        return among(self.is_observed), np.array(imputed)


def plot_imputed(columns: Sequence[Answers], ax: Any, labels: Mapping[str, str]) -> "Figure":
    if len(columns) > MAX_PANELS:
        raise SurveyError(
            f"{len(columns):,} columns were imputed; a figure holds {MAX_PANELS}. Name some in y."
        )
    with _panels(ax, len(columns)) as panels:
        for axes, answers in zip(panels, columns, strict=True):
            values = answers.values.alias("")
            if is_text(values.dtype) or values.drop_nulls().n_unique() <= FEW_VALUES:
                _draw_shares(axes, answers, labels)
            else:
                _draw_densities(axes, answers)
            observed, imputed = (
                round(rows.sum() / answers.count)
                for rows in (answers.is_observed, answers.is_imputed)
            )
            name = literal(wrapped(labels.get(answers.values.name, answers.values.name), 36))
            axes.set_title(f"{name}\n{observed:,} observed, {imputed:,} imputed", size=10)
        handles = panels[0].get_legend_handles_labels()
        if ax is None:
            panels[0].figure.legend(*handles, loc="outside lower center", ncols=2)
        else:
            panels[0].legend(*handles, frameon=False, fontsize=9)
    return panels[0].figure


@contextmanager
def _panels(ax: Any, count: int) -> Iterator[list[Any]]:
    if ax is not None:
        given = list(np.ravel(np.array(ax, object)))
        if len(given) != count or not all(hasattr(axes, "hlines") for axes in given):
            raise SurveyError(
                f"ax must be matplotlib axes, one for each of the {counted(count, 'column')}. "
                "Choose the columns with y."
            )
        yield given
        return
    rows = math.ceil(count / PANELS_ACROSS)
    across = math.ceil(count / rows)
    with canvas(1.2 + 4 * across, 0.4 + 3.2 * rows, rows, across) as (_, panels):
        for spare in panels[count:]:
            spare.remove()
        yield panels[:count]


def _draw_shares(axes: Any, answers: Answers, labels: Mapping[str, str]) -> None:
    codes, levels = factorize(answers.values)
    names = [labels.get(name, name) for name in label_strings(levels)]
    if len(names) > MAX_LEVELS:
        sizes = np.bincount(codes, answers.weights, len(names))[: len(names)]
        kept = np.sort(np.argsort(-sizes)[: MAX_LEVELS - 1])
        places = np.full(len(names) + 1, len(kept))
        places[kept] = np.arange(len(kept))
        codes, names = (
            places[codes],
            [*(names[at] for at in kept), f"{len(names) - len(kept)} more"],
        )
    observed, imputed = answers.shares(codes, len(names))
    rows = np.arange(len(names))
    axes.barh(rows - 0.2, observed, 0.38, color=OBSERVED, label="Observed")
    label = "Imputed, in each copy"
    means = np.nansum(imputed, axis=0) / max(np.isfinite(imputed[:, 0]).sum(), 1)
    axes.barh(rows + 0.2, means, 0.38, color=IMPUTED, alpha=0.35, label=label)
    axes.plot(imputed.ravel(), np.tile(rows + 0.2, answers.count), "|", color=IMPUTED)
    axes.set_yticks(rows, [literal(wrapped(name, 20, 2)) for name in names], size=9)
    axes.set(ylim=(len(names) - 0.4, -0.6), xlabel="Weighted share")
    axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")


def _draw_densities(axes: Any, answers: Answers) -> None:
    from scipy.ndimage import gaussian_filter1d

    series = answers.values.alias("")
    is_date = series.dtype in (pl.Date, pl.Datetime)
    # Matplotlib counts dates in days from 1970.
    numbers = series.dt.epoch("ms") / 86_400_000 if is_date else series.to_physical()
    values = np.nan_to_num(numbers.cast(pl.Float64).to_numpy())
    used = answers.is_observed | answers.is_imputed
    order = np.flatnonzero(used)[np.argsort(values[used])]
    below = np.cumsum(answers.weights[order]) / answers.weights[order].sum()
    low, first, third, high = values[order][np.searchsorted(below, [TAIL, 0.25, 0.75, 1 - TAIL])]
    if low == high:
        low, high = values[order[0]], values[order[-1]]
    edges = np.linspace(low, high + 1e-9 * (high - low), POINTS + 1)
    step = edges[1] - edges[0]
    # Silverman's width for one copy's imputed rows smooths every curve, so that they compare.
    rows = max(answers.is_imputed.sum() / answers.count, 30)
    width = max(0.67 * ((third - first) or (high - low) / 4) * rows**-0.2 / step, 1)
    observed, imputed = (
        gaussian_filter1d(shares[..., 1:-1], width) / step
        for shares in answers.shares(np.digitize(values, edges), POINTS + 2)
    )
    middles = edges[:-1] + step / 2
    axes.plot(middles, observed, color=OBSERVED, linewidth=2.2, label="Observed", zorder=3)
    lines = axes.plot(middles, imputed.T, color=IMPUTED, linewidth=0.9, alpha=0.6)
    lines[0].set_label("Imputed, in each copy")
    axes.set(ylim=(0, None), yticks=[], ylabel="Weighted density")
    if is_date:
        axes.xaxis_date()
        axes.tick_params(axis="x", labelrotation=30)
