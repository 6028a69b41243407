"""Whether a column has donors enough, and like enough to its recipients."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, counted, listing, warn
from survey_rs._frames import Bools, Predictors, Variable, without_nan

#: With fewer donors, their spread says little about that of the missing answers.
FEW_DONORS = 20
#: The share of the recipients that may lie beyond all donors in a predictor, without a warning.
UNMATCHED = 0.1
#: A column is taken to follow from another if chance would give all its recipients one value less
#: often than this, and if its rarer side has so many rows for each change along the other.
BY_CHANCE, ROWS_PER_RUN = 1e-3, 5


def check_donors(variable: Variable, is_known: Bools, asked: Bools) -> None:
    name, donors = variable.name, int((asked & is_known).sum())
    if donors == 0:
        raise SurveyError(
            f"Column {name!r} has no donors: no row of positive weight has a known value. "
            "Leave it out of y."
        )
    if len(variable.levels) > _core.MAX_LABELS and not is_known.all():
        raise SurveyError(
            f"Column {name!r} has {len(variable.levels):,} labels; the limit for imputing is "
            f"{_core.MAX_LABELS}. Merge the rare ones, or cast the column if it holds numbers."
        )
    if donors < FEW_DONORS and (asked & ~is_known).any():
        warn(
            f"Column {name!r} has only {counted(donors, 'donor')}, so its imputed values vary too "
            "little and its intervals are too narrow."
        )


def check_routing(name: str, filters: Sequence[pl.Series], gaps: Mapping[str, Bools]) -> None:
    """Refuses a route through a column that is null just where imputed columns are.

    It was made from them, or skipped with them. It would stay null once they are filled, and so
    its rows would pass for not asked. `gaps` has the rows that each imputed column lacks.
    """
    for series in filters:
        is_null = without_nan(series.alias("")).is_null().to_numpy()
        inputs = [n for n, rows in gaps.items() if n != name and rows.any() and is_null[rows].all()]
        if inputs and np.array_equal(np.any([gaps[n] for n in inputs], axis=0), is_null):
            raise SurveyError(
                f"In where, {name!r} is routed by {series.name!r}, which is null just where "
                f"{listing(inputs)} is. It is not imputed, so those rows would count as not asked. "
                f"Write the condition on {listing(inputs)}, or add {series.name!r} to y."
            )


def check_not_derived(
    name: str, answers: np.ndarray, is_known: Bools, asked: Bools, others: Predictors
) -> None:
    """Refuses a column that the answers decide, and that has one value wherever they are missing.

    It may have been made from them, with that value for a null, and would then pull every imputed
    answer to its side. Or it is a filter question. Only the user can tell.
    """
    donors, recipients = (np.flatnonzero(asked & k) for k in (is_known, ~is_known))
    if not len(recipients):
        return
    for at, values in enumerate(others.columns):
        value = values[recipients[0]]
        if (values[recipients] != value).any() or others.is_null(at)[recipients[0]]:
            continue
        has_value = values[donors] == value
        # A copy may be filled with a value that few donors have or none, such as their mean.
        is_copy = len(recipients) >= ROWS_PER_RUN and (values[donors] == answers[donors]).all()
        is_rare = has_value.mean() ** len(recipients) < BY_CHANCE
        if is_rare and (is_copy or _decides(answers[donors], has_value)):
            other = others.names[at]
            raise SurveyError(
                f"{other!r} follows from {name!r} wherever that is known, and has one value "
                f"wherever it is null. If it was made from {name!r}, leave it out of y, x and "
                f"where, and make it after imputing. If it says who was asked {name!r}, declare "
                f"that in where={{{name!r}: ...}}."
            )


def _decides(answers: np.ndarray, marks: Bools) -> bool:
    """Whether the marked rows are just those with some answers, in a few long runs of them."""
    order = np.argsort(answers)
    answers, marks = answers[order], marks[order]
    changes = np.flatnonzero(marks[1:] != marks[:-1])
    is_function = (answers[changes] != answers[changes + 1]).all()
    return bool(is_function and 0 < len(changes) * ROWS_PER_RUN <= min(marks.sum(), (~marks).sum()))


def check_overlap(name: str, is_known: Bools, columns: Predictors, asked: Bools) -> None:
    """Warns if many recipients are unlike every donor, as when routing was not declared."""
    donors, recipients = (np.flatnonzero(asked & k) for k in (is_known, ~is_known))
    if min(len(donors), len(recipients)) < FEW_DONORS:
        return
    counts = np.zeros(len(columns.variables), int)
    for at, (variable, values) in enumerate(zip(columns.variables, columns.columns, strict=True)):
        has_value = ~columns.is_null(at)
        given, wanted = (values[rows[has_value[rows]]] for rows in (donors, recipients))
        if variable.is_category:
            sizes, giving = (
                np.bincount(v, minlength=len(variable.levels)) for v in (wanted, given)
            )
            counts[at] = sizes[giving == 0].max(initial=0)
        elif len(given):
            counts[at] = np.count_nonzero((wanted < given.min()) | (wanted > given.max()))
    if counts.max() >= max(FEW_DONORS, UNMATCHED * len(recipients)):
        warn(
            f"{counts.max():,} of the rows that lack {name!r} have values of "
            f"{columns.names[counts.argmax()]!r} that no donor has. If they were not asked, say "
            f"who was in where={{{name!r}: ...}}; otherwise their answers are extrapolated."
        )
