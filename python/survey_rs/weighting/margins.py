"""Reads known population totals, and checks that the sample can meet them."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_choice, check_number, counted, listing
from survey_rs._frames import (
    Bools,
    Floats,
    Indices,
    column,
    cross,
    factorize,
    label_strings,
    read_numbers,
    without_nan,
)
from survey_rs._linalg import cross_products, echelon_factor
from survey_rs.weighting.calibration import Calibration

Totals: TypeAlias = Mapping[str, float | Mapping[Any, float]]

MAX_TOTALS = 5_000
MAX_MATRIX_CELLS = 500_000_000
#: Published margins are rounded, so their sums may differ by this fraction.
AGREEMENT = 1e-6


def read_margins(
    frame: pl.DataFrame,
    weights: Floats,
    rows: Indices,
    totals: Totals,
    method: Literal["raking", "linear"],
) -> Calibration:
    """The step that calibrates `frame`, which holds these `rows` of a sample with `weights`."""
    check_choice("method", method, ("raking", "linear"))
    if not isinstance(totals, Mapping) or not totals:
        raise SurveyError("totals must map each column to its total, or to {level: count}.")
    used: Bools = weights.take(rows) > 0
    if not used.any():
        raise SurveyError("There is no row with a positive weight to calibrate. Widen the subset.")
    inner, keys = cross([_known(column(frame, name).filter(pl.Series(used))) for name in totals])
    _check_size(keys.height, totals)
    margins = [_margin(keys[name], wanted) for name, wanted in totals.items()]
    _check_same_population(totals)
    names = [name for labels, _, _ in margins for name in labels]
    matrix = np.hstack([block for _, block, _ in margins])
    targets = np.concatenate([wanted for _, _, wanted in margins])
    sizes = np.abs(matrix).max(0)
    sizes[sizes == 0] = 1
    matrix, targets = matrix / sizes, targets / sizes
    kept = _independent(matrix, targets, names)
    # Rows outside the domain, or of zero weight, fall in one more cell, whose x is zero.
    cells = np.full(len(weights), keys.height, np.uint32)
    cells[rows[used]] = inner
    matrix = np.vstack([matrix[:, kept], np.zeros(len(kept))])
    labels = tuple(names[j] for j in kept)
    return Calibration(method, weights, cells, matrix, labels, targets[kept])


def _known(series: pl.Series) -> pl.Series:
    if missing := without_nan(series).null_count():
        raise SurveyError(
            f"Calibration column {series.name!r} is null in {counted(missing, 'row')}. Impute "
            "them, or give them a level of their own with a count."
        )
    return series


def _check_size(cells: int, totals: Totals) -> None:
    width = sum(len(wanted) if isinstance(wanted, Mapping) else 1 for wanted in totals.values())
    if width > MAX_TOTALS or cells * width > MAX_MATRIX_CELLS:
        raise SurveyError(
            f"Calibrating {cells:,} distinct rows to {width:,} totals passes the limits of "
            f"{MAX_TOTALS:,} totals and {MAX_MATRIX_CELLS:,} rows times totals. Use fewer margins."
        )


def _margin(
    series: pl.Series, wanted: float | Mapping[Any, float]
) -> tuple[list[str], Floats, Floats]:
    """A margin's names, its columns over the cells, and their totals."""
    name = series.name
    if not isinstance(wanted, Mapping):
        total = check_number(f"The total of {name!r}", wanted)
        return [name], read_numbers([series])[0][0][:, None], np.array([total])
    codes, labels = factorize(series)
    levels = label_strings(labels)
    counts = {
        label_strings(pl.Series([level]))[0]: check_number(
            f"The count of {name}={level}", count, 0, ends="[)"
        )
        for level, count in wanted.items()
    }
    unmatched = [level for level in levels if not counts.get(level)]
    empty = [level for level in sorted(counts.keys() - set(levels)) if counts[level]]
    if unmatched or empty:
        problems = [f"the sample has no rows for {listing(empty)}"] * bool(empty)
        problems += [f"the totals have no count for {listing(unmatched)}"] * bool(unmatched)
        raise SurveyError(
            f"In margin {name!r}, {', and '.join(problems)}. Match the labels, or merge an empty "
            "level with a neighbour."
        )
    indicators = (codes[:, None] == np.arange(len(levels))).astype(np.float64)
    targets = np.array([counts[level] for level in levels])
    return [f"{name}={level}" for level in levels], indicators, targets


def _check_same_population(totals: Totals) -> None:
    sums = {name: sum(t.values()) for name, t in totals.items() if isinstance(t, Mapping)}
    if sums and max(sums.values()) > min(sums.values()) * (1 + AGREEMENT):
        described = ", ".join(f"{name!r} to {total:,.10g}" for name, total in sums.items())
        raise SurveyError(
            f"The margins disagree on the population's size: they sum, {described}. Scale them "
            "to one total."
        )


def _independent(matrix: Floats, targets: Floats, names: list[str]) -> list[int]:
    """The columns that the earlier ones do not determine. The others' totals must follow."""
    factor = echelon_factor(cross_products(matrix.T))
    kept: list[int] = []
    implied = np.zeros(len(names))
    for j, name in enumerate(names):
        gap = targets[j] - factor[j, :j] @ implied[:j]
        if factor[j, j]:
            implied[j] = gap / factor[j, j]
            kept.append(j)
        elif abs(gap) > 2 * AGREEMENT * np.abs(targets).sum():
            raise SurveyError(
                f"The total for {name!r} contradicts the margins before it, which in this sample "
                "already fix it. Check those totals, or drop one of the margins."
            )
    if not kept:
        raise SurveyError("The calibration columns are zero in every row.")
    return kept
