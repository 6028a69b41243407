"""Catches String columns that are not the categories they appear to be."""

from collections import defaultdict

import polars as pl

from survey_rs._errors import SurveyError, counted, listing

#: More distinct numerals or dates than this are measurements, not codes.
MAX_NUMERAL_LEVELS = 60
#: The share of rows with a label of their own at which a column is an identifier.
IDENTIFIER_SHARE = 0.9

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_FORMATTED_NUMBER = r"^[(+−-]?[$€£]?\s?\d[\d.,'’\s]*[%$€£]?\)?$"
_LEADING_ZERO = r"^0\d"
_CODE = r"^\d[\w.-]*$"
_DATE = r"^(\d{1,4}[-/. ]\w{1,9}[-/. ]|[A-Za-z]{3,9} \d{1,2},? )\d{2,4}([T ]\d\d?:.*)?$"
_IF_MEANT = "If these are the categories you mean, cast the column to Categorical or Enum"


def stray_values(series: pl.Series) -> list[str]:
    """The distinct values that do not read as numbers."""
    labels = series.drop_nulls().unique(maintain_order=True)
    return labels.filter(~labels.str.strip_chars().str.contains(_NUMBER)).to_list()


def check_categories(name: str, labels: pl.Series, counts: pl.Series) -> None:
    """Refuses a String variable that is numbers, dates, an identifier, or unevenly spelled."""
    rows = int(counts.sum())
    remedy = f"{_IF_MEANT}, or name it in categorical=."
    trimmed = labels.str.strip_chars()
    if len(labels) > MAX_NUMERAL_LEVELS and trimmed.str.contains(_DATE).all():
        raise SurveyError(
            f"Column {name!r} is text, but its {len(labels):,} distinct values look like dates: "
            f"{listing(labels, 3)}. Parse it with str.to_date and its format. {remedy}"
        )
    if trimmed.str.contains(r"\d").any():
        parses = trimmed.str.contains(_NUMBER)
        numeric = parses | trimmed.str.contains(_FORMATTED_NUMBER)
        mostly = 2 * counts.filter(numeric).sum() > rows or numeric.sum() > MAX_NUMERAL_LEVELS
        are_codes = trimmed.str.contains(_LEADING_ZERO).any() and trimmed.str.contains(_CODE).all()
        if mostly and not parses.all() and not are_codes:
            raise SurveyError(
                f"Column {name!r} is text but looks like numbers, except in "
                f"{counted(int(counts.filter(~parses).sum()), 'row')}: "
                f"{listing(labels.filter(~parses))}. Read the file with null_values= or "
                f"decimal_comma=, or clean and cast the column. {remedy}"
            )
        if parses.all() and not are_codes and len(labels) > MAX_NUMERAL_LEVELS:
            raise SurveyError(
                f"Column {name!r} is text, but all of its {len(labels):,} distinct values are "
                f"numbers: {listing(labels, 3)}. Cast it to Float64. {remedy}"
            )
    if len(labels) > max(MAX_NUMERAL_LEVELS, IDENTIFIER_SHARE * rows):
        raise SurveyError(
            f"Column {name!r} looks like an identifier: {len(labels):,} distinct labels in "
            f"{rows:,} rows, such as {labels[0]!r}. Leave it out, or parse it. {remedy}"
        )
    check_spelling(name, labels)


def check_spelling(name: str, labels: pl.Series) -> None:
    """Refuses distinct labels that differ only by case or outer spaces."""
    folded = labels.str.strip_chars().str.to_lowercase()
    if folded.n_unique() == len(labels):
        return
    spellings = defaultdict(list)
    for key, label in zip(folded, labels, strict=True):
        spellings[key].append(label)
    clashes = [tuple(group) for group in spellings.values() if len(group) > 1]
    raise SurveyError(
        f"Column {name!r} has labels that differ only by case or outer spaces: "
        f"{listing(clashes, 3)}. Unify them with str.strip_chars and str.to_lowercase. {_IF_MEANT}."
    )
