"""Reads known population totals, and checks that the sample can meet them."""

from collections.abc import Mapping
from typing import Any, TypeAlias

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
from survey_rs.terms.matrix import Block, Indicators, ModelMatrix, Numbers
from survey_rs.weighting.calibration import Calibration, Method, check_size

Totals: TypeAlias = Mapping[str, float | Mapping[Any, float]]

#: Published margins are rounded, so their sums may differ by this fraction.
AGREEMENT = 1e-6


def read_margins(
    frame: pl.DataFrame,
    weights: Floats,
    rows: Indices,
    totals: Totals,
    method: Method,
) -> Calibration:
    """The step that calibrates `frame`, which holds these `rows` of a sample with `weights`."""
    check_choice("method", method, ("raking", "linear"))
    if not isinstance(totals, Mapping) or not totals:
        raise SurveyError("totals must map each column to its total, or to {level: count}.")
    used: Bools = weights.take(rows) > 0
    if not used.any():
        raise SurveyError("There is no row with a positive weight to calibrate. Widen the subset.")
    inner, keys = cross([_known(column(frame, name).filter(pl.Series(used))) for name in totals])
    check_size(sum(len(t) if isinstance(t, Mapping) else 1 for t in totals.values()))
    margins = [_margin(keys[name], wanted) for name, wanted in totals.items()]
    _check_same_population(totals)
    names = tuple(name for labels, _, _ in margins for name in labels)
    matrix = ModelMatrix([block for _, block, _ in margins], keys.height, intercept=False)
    targets = np.concatenate([wanted for _, _, wanted in margins])
    # Rows outside the domain, or of zero weight, fall in one more cell, which is left alone.
    cells = np.full(len(weights), keys.height, np.uint32)
    cells[rows[used]] = inner
    calibration, implied = Calibration(method, weights, cells, matrix, names, targets).independent()
    contradicted = np.abs(implied - targets) > 2 * AGREEMENT * np.abs(targets).sum()
    if contradicted.any():
        raise SurveyError(
            f"The total for {names[contradicted.argmax()]!r} contradicts the margins before it, "
            "which in this sample already fix it. Check those totals, or drop one of the margins."
        )
    if not calibration.names:
        raise SurveyError("The calibration columns are zero in every row.")
    return calibration


def _known(series: pl.Series) -> pl.Series:
    if missing := without_nan(series).null_count():
        raise SurveyError(
            f"Calibration column {series.name!r} is null in {counted(missing, 'row')}. Impute "
            "them, or give them a level of their own with a count."
        )
    return series


def _margin(
    series: pl.Series, wanted: float | Mapping[Any, float]
) -> tuple[list[str], Block, Floats]:
    """A margin's names, its columns over the cells, and their totals."""
    name = series.name
    if not isinstance(wanted, Mapping):
        total = check_number(f"The total of {name!r}", wanted)
        values = read_numbers([series])[0][0]
        size = np.abs(values).max() or 1
        return [name], Numbers(values / size), np.array([total / size])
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
        faults = {"the sample has no rows for": empty, "the totals have no count for": unmatched}
        problems = [f"{fault} {listing(found)}" for fault, found in faults.items() if found]
        raise SurveyError(
            f"In margin {name!r}, {', and '.join(problems)}. Match the labels, or merge an empty "
            "level with a neighbour."
        )
    indicators = Indicators(codes.astype(np.uint16), len(levels))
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
