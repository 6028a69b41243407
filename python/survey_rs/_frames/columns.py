"""Arguments that mix names, selectors and expressions."""

from collections.abc import Collection, Iterable

import polars as pl

from survey_rs._errors import SurveyError
from survey_rs._frames.arrays import Bools
from survey_rs._frames.expressions import evaluate
from survey_rs._frames.tables import Columns, Outcome, column_names
from survey_rs._frames.wording import outcome_label

#: An expression is tried on this many rows, each alone, to see whether it reads other rows.
TRIAL_ROWS = 8


def as_list(columns: Columns | None) -> list[Outcome]:
    if columns is None:
        return []
    is_single = isinstance(columns, str | pl.Expr) or not isinstance(columns, Iterable)
    return [columns] if is_single else list(columns)  # type: ignore[list-item,arg-type]


def is_computed(item: object) -> bool:
    """Whether it is an expression that does more than pick columns."""
    return isinstance(item, pl.Expr) and not item.meta.is_column_selection()


def expand(
    frame: pl.DataFrame | pl.LazyFrame,
    columns: Columns | None,
    role: str,
    skip: Collection[str] = (),
) -> list[Outcome]:
    """A name or an expression for each column meant. A selector passes over `skip`."""
    items = as_list(columns)
    if not any(map(is_computed, items)):
        return list(column_names(frame, items, role, skip))
    expanded: list[Outcome] = []
    for item in items:
        expanded += [item] if is_computed(item) else column_names(frame, item, role, skip)
    labels = [label_of(item) for item in expanded]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise SurveyError(f"{role} has two columns named {twice[0]!r}. Tell them apart with alias.")
    return expanded


def outcomes_of(frame: pl.DataFrame, y: Columns | None, skip: Collection[str]) -> list[Outcome]:
    if y is None:
        raise SurveyError("Name the outcome in y.")
    if not (outcomes := expand(frame, y, "y", skip)):
        raise SurveyError("y selects no column.")
    return outcomes


def label_of(item: Outcome) -> str:
    """A column's name, an expression's alias, or else the expression in words."""
    if isinstance(item, str):
        return item
    return outcome_label(item, item.meta.output_name(raise_if_undetermined=False) or "")


def read_column(frame: pl.DataFrame, item: Outcome, role: str = "y") -> pl.Series:
    """The values of a name or an expression, under its label."""
    return evaluate(frame, item, role).alias(label_of(item))


def read_condition(frame: pl.DataFrame, condition: Outcome, role: str) -> Bools:
    """Where a condition is known to be true."""
    met = evaluate(frame, condition, role).alias("")
    if met.dtype != pl.Boolean:
        raise SurveyError(f"{role} takes a true/false condition; {label_of(condition)} is not one.")
    return met.fill_null(False).to_numpy()


def check_row_by_row(frame: pl.DataFrame, item: Outcome, role: str) -> None:
    """Refuses an expression that would mean something else on other rows, as a median would."""
    if not is_computed(item):
        return
    whole = evaluate(frame, item, role).alias("")
    known = whole.is_not_null().arg_true()
    # The extremes are the rows that a centre, a rank or a quantile moves the most.
    ordered = known.gather(whole.gather(known).arg_sort())
    for row in (*ordered.gather_every(max(1, len(ordered) // TRIAL_ROWS)), *ordered.tail(1)):
        alone, together = evaluate(frame[row], item, role).item(), whole[row]
        if isinstance(alone, float) and abs(alone - together) <= 1e-6 * abs(together):
            continue
        if alone != together:
            raise SurveyError(
                f"In {role}, {label_of(item)} depends on the other rows, so it would mean "
                "something else on other data. Put in the number that it uses, such as the median."
            )
