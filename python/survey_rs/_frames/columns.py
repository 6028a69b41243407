"""Arguments that mix names, selectors and expressions."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby

import polars as pl

from survey_rs._errors import SurveyError, listing
from survey_rs._frames.arrays import Bools
from survey_rs._frames.expressions import evaluate, reads_one_row
from survey_rs._frames.formula import ExpressionName, TermName
from survey_rs._frames.tables import Columns, Outcome, column_names, inputs_of
from survey_rs._frames.wording import label_of as label_of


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
    if role == "x":
        items = [item.expression if isinstance(item, ExpressionName) else item for item in items]

    def is_made(item: Outcome) -> bool:
        return is_computed(item) or (role == "x" and isinstance(item, TermName))

    if not any(map(is_made, items)):
        return list(column_names(frame, items, role, skip))
    expanded: list[Outcome] = []
    for made, run in groupby(items, is_made):
        alike = list(run)
        expanded += alike if made else column_names(frame, alike, role, skip)
    if twice := [label for label, count in Counter(map(label_of, expanded)).items() if count > 1]:
        if isinstance(twice[0], TermName):
            raise SurveyError(f"{role} has {twice[0]!r} more than once. List each term once.")
        raise SurveyError(f"{role} has two columns named {twice[0]!r}. Tell them apart with alias.")
    return expanded


def outcomes_of(frame: pl.DataFrame, y: Columns | None, skip: Collection[str]) -> list[Outcome]:
    if y is None:
        raise SurveyError("Name the outcome in y.")
    if not (outcomes := expand(frame, y, "y", skip)):
        raise SurveyError("y selects no column.")
    return outcomes


def read_column(frame: pl.DataFrame, item: Outcome, role: str = "y") -> pl.Series:
    """The values of a name or an expression, under its label."""
    return evaluate(frame, item, role).alias(label_of(item))


def read_condition(frame: pl.DataFrame, condition: Outcome, role: str) -> Bools:
    """Where a condition is known to be true."""
    met = evaluate(frame, condition, role).alias("")
    if met.dtype != pl.Boolean:
        raise SurveyError(f"{role} takes a true/false condition; {label_of(condition)} is not one.")
    return met.fill_null(False).to_numpy()


def check_row_by_row(frame: pl.DataFrame | pl.LazyFrame, item: Outcome, role: str) -> None:
    """Refuses an expression that would mean something else on other rows, as a median would."""
    if isinstance(item, pl.Expr) and is_computed(item) and not reads_one_row(frame, item, role):
        raise SurveyError(
            f"In {role}, {label_of(item)} depends on the other rows, so it would mean something "
            "else on other data. Put in the number that it uses, such as the median, or add it "
            "as a column first, with with_columns."
        )


def inputs_of_all(items: Iterable[Outcome], frame: pl.DataFrame | pl.LazyFrame) -> list[str]:
    return list(dict.fromkeys(name for item in items for name in inputs_of(item, frame, "x")))


def refers_to(item: Outcome, fitted: Outcome) -> bool:
    """Whether it names a fitted outcome or computes the same. Two expressions may print alike."""
    if not isinstance(item, pl.Expr) or item.meta.is_column_selection():
        return label_of(item) == label_of(fitted)
    plain = pl.col(fitted) if isinstance(fitted, str) else fitted.meta.undo_aliases()
    return item.meta.undo_aliases().meta.eq(plain)


def label_among(expression: pl.Expr, computed: Mapping[str, pl.Expr], role: str) -> str:
    """The label under which `x` has this expression."""
    plain = expression.meta.undo_aliases()
    for label, candidate in computed.items():
        if candidate.meta.undo_aliases().meta.eq(plain):
            return label
    raise SurveyError(f"{role} has {label_of(expression)}, but x has no such expression. Add it.")


def names_among(
    frame: pl.DataFrame | pl.LazyFrame,
    x: Sequence[Outcome],
    columns: Columns | None,
    role: str,
    skip: Collection[str] = (),
) -> list[str]:
    """The names that an option such as `categorical` means: columns, or labels of those of `x`."""
    computed = {label_of(item): item for item in x if isinstance(item, pl.Expr)}
    labels, plain = [], []
    for item in as_list(columns):
        if isinstance(item, pl.Expr) and is_computed(item):
            labels.append(label_among(item, computed, role))
        elif isinstance(item, str) and item in computed:
            labels.append(item)
        else:
            plain.append(item)
    hidden = {*inputs_of_all(computed.values(), frame)} - {i for i in x if isinstance(i, str)}
    if ignored := [item for item in plain if isinstance(item, str) and item in hidden]:
        raise SurveyError(
            f"{role} names {listing(ignored)}, which x has only inside an expression. "
            f"Give {role} that expression, or its alias."
        )
    names = column_names(frame, plain, role, skip) if plain else []
    return labels + [name for name in names if name not in computed]
