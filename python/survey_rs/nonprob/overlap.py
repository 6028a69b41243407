"""The part of the reference that no volunteer resembles, and when that is too much to go on."""

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, listing, warn
from survey_rs._frames import (
    Bools,
    Predictors,
    Unseen,
    Variable,
    factorize,
    label_strings,
)
from survey_rs.design import Design

#: More of the reference's weight than this in unseen levels is nearly always a coding mismatch.
MAX_UNSEEN_SHARE = 0.05
#: More than this beyond the volunteers' range is a mismatch of units, or of populations.
MAX_OUTSIDE_SHARE = 0.15

_SCHEMA: dict[str, pl.DataType | type[pl.DataType]] = {
    "variable": pl.String,
    "unseen_share": pl.Float64,
    "null_share": pl.Float64,
    "outside_share": pl.Float64,
    "unseen_levels": pl.List(pl.String),
}


def overlap_table(own: Predictors, other: Predictors, reference: Design) -> pl.DataFrame:
    """Per variable, the shares of the reference's weight at values that the volunteers lack."""
    weights = reference.scheme.weights

    def share(which: Bools) -> float:
        return float(weights[which].sum() / weights.sum())

    rows = []
    for position, variable in enumerate(own.variables):
        values, known = other.columns[position], own.columns[position][~own.is_null(position)]
        nulls = 0.0 if own.has_nulls[position] else share(other.is_null(position))
        if variable.is_category:
            labels = _labels(reference, variable, values == _core.UNSEEN)
            rows.append((variable.name, share(values == _core.UNSEEN), nulls, 0.0, labels))
        else:
            outside = (values < known.min(initial=np.inf)) | (values > known.max(initial=-np.inf))
            rows.append((variable.name, 0.0, nulls, share(outside), []))
    return pl.DataFrame(rows, schema=_SCHEMA, orient="row")


def check_overlap(
    table: pl.DataFrame, own: Predictors, other: Predictors, reference: Design, unseen: Unseen
) -> None:
    if unseen == "raise":
        _refuse_other_coding(table, own, other, reference)
    for name, _, nulls, outside, _ in table.rows():
        if nulls > MAX_UNSEEN_SHARE:
            warn(
                f"{name!r} is null in {nulls:.1%} of the reference's weight and for no volunteer. "
                "Those rows are matched on their other columns; check how each file codes nulls."
            )
        if outside > _most_outside(own):
            warn(
                f"{outside:.1%} of the reference's weight has {name!r} beyond the volunteers' "
                "range, where any estimate is a guess. Check its units, or subset the reference."
            )


def flagged(table: pl.DataFrame, own: Predictors) -> list[str]:
    """The variables that have had a warning of their own, or the user's consent."""
    is_unmatched = pl.max_horizontal("unseen_share", "null_share") > MAX_UNSEEN_SHARE
    is_outside = pl.col("outside_share") > _most_outside(own)
    return table.filter(is_unmatched | is_outside)["variable"].to_list()


def _most_outside(own: Predictors) -> float:
    # Of n exchangeable rows, about 2 / n fall beyond the range of the others.
    return MAX_OUTSIDE_SHARE + 6 / own.height


def _refuse_other_coding(
    table: pl.DataFrame, own: Predictors, other: Predictors, reference: Design
) -> None:
    strange = np.zeros(other.height, bool)
    worst, respelled = int(table["unseen_share"].to_numpy().argmax()), False
    for position, labels in enumerate(table["unseen_levels"].to_list()):
        if labels:
            strange |= other.columns[position] == _core.UNSEEN
            if set(map(_folded, labels)) & set(map(_folded, own.variables[position].levels)):
                worst, respelled = position, True
    if not respelled and np.average(strange, weights=reference.scheme.weights) <= MAX_UNSEEN_SHARE:
        return
    variable, everywhere = own.variables[worst], np.ones(other.height, bool)
    raise SurveyError(
        f"{table['unseen_share'][worst]:.1%} of the reference's weight has levels of "
        f"{variable.name!r} that no volunteer has: {listing(table['unseen_levels'][worst])}. The "
        f"sample has {listing(variable.levels, 12)}; the reference has "
        f"{listing(_labels(reference, variable, everywhere), 12)}. Recode one to match the "
        'other, or pass unseen="average" to match those rows on their other columns.'
    )


def _labels(reference: Design, variable: Variable, which: Bools) -> list[str]:
    if not which.any():
        return []
    return label_strings(factorize(reference._data.variable(variable).filter(pl.Series(which)))[1])


def _folded(label: str) -> str:
    return label.strip().casefold().lstrip("0")
