"""Whether a column has donors enough, and like enough to its recipients."""

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError, counted, warn
from survey_rs._frames import Bools, Predictors, Variable

#: With fewer donors, their spread says little about that of the missing answers.
FEW_DONORS = 20
#: The share of the recipients that may lie beyond all donors in a predictor, without a warning.
UNMATCHED = 0.1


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
