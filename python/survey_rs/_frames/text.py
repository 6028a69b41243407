"""Catches String columns that are not the categories they appear to be."""

from collections import defaultdict

import polars as pl

from survey_rs._errors import SurveyError, counted, listing
from survey_rs._frames.places import PLACE_CODES

#: More distinct numerals or dates than this are measurements, not codes.
MAX_NUMERAL_LEVELS = 60
#: The most unlabelled points that a rating scale has.
MAX_SCALE_POINTS = 12
#: The share of rows with a label of their own at which a column is an identifier.
IDENTIFIER_SHARE = 0.9

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_FORMATTED_NUMBER = r"^[(+−-]?[$€£]?\s?\d[\d.,'’\s]*[%$€£]?\)?$"
_LEADING_ZERO = r"^0\d"
_CODE = r"^\d[\w.-]*$"
_DATE = r"^(\d{1,4}[-/. ]\w{1,9}[-/. ]|[A-Za-z]{3,9} \d{1,2},? )\d{2,4}([T ]\d\d?:.*)?$"
#: A point of a scale, bare or labelled: "2", "1 Poor", "5 = Excellent", "4+".
_SCALE_POINT = r"^\d{1,2}(\.0)?(\+|[\s.):=–-]+\(?\p{L}.*)?$"
#: What programs write for a missing value.
_MISSING_MARKER = r"^(?i:|[.?*–—-]+|\.[a-z_]|[#<]?n[/.]?a[.>]?|nan|nat|null|\\n|#null!)$"
#: Words that stand for one among numbers. Among other words, they may be real categories.
_MISSING_WORD = (
    r"^(-?\d+[\s.:=-]+)?(?i:none|missing|unknown|blank|refus(ed|al)|skip(ped)?|dk|rf|niu|"
    r"do(n.?t| not) know|no (answer|response|data)|(in|not )applicable|"
    r"not (asked|stated|answered|available|ascertained|reported|in universe)|prefer not to \w+)$"
)
#: No marker ends in a digit, as most labels of clusters do.
_MAY_BE_MISSING = r"(^|[^0-9])$"
_IF_MEANT = "If these are the categories you mean, cast the column to Categorical or Enum"


def stray_values(series: pl.Series) -> list[str]:
    """The distinct values that do not read as numbers."""
    labels = series.alias("").drop_nulls().unique(maintain_order=True)
    return labels.filter(~_visible(labels).str.contains(_NUMBER)).to_list()


def are_measurements(labels: pl.Series) -> bool:
    """Whether these distinct labels are numbers and a few others, however many rows each has.

    They are if the others all mark missing values, or if the numbers are too many for a scale.
    """
    visible = _visible(labels)
    numeric = _is_numeric(visible)
    others = visible.filter(~numeric)
    if not numeric.any() or others.is_empty():
        return False
    are_missing = others.str.contains(_MISSING_MARKER) | others.str.contains(_MISSING_WORD)
    return are_missing.all() or numeric.sum() > max(MAX_SCALE_POINTS, 2 * len(others))


def check_categories(name: str, labels: pl.Series, counts: pl.Series) -> None:
    """Refuses a String variable that is numbers, dates, an identifier, or unevenly spelled."""
    labels, rows = labels.alias(""), int(counts.sum())
    remedy = f"{_IF_MEANT}, or name it in categorical=."
    visible = _visible(labels)
    if len(labels) > MAX_NUMERAL_LEVELS:
        known = visible.filter(~visible.str.contains(_MISSING_MARKER))
        if known.str.contains(_DATE).all():
            raise SurveyError(
                f"Column {name!r} is text, but its {len(labels):,} distinct values look like "
                f"dates: {listing(known, 3)}. Parse it with str.to_date and its format. {remedy}"
            )
    if problem := _as_numbers(labels, visible, counts):
        raise SurveyError(f"Column {name!r} is text{problem} {remedy}")
    if len(labels) > max(MAX_NUMERAL_LEVELS, IDENTIFIER_SHARE * rows):
        raise SurveyError(
            f"Column {name!r} looks like an identifier: {len(labels):,} distinct labels in "
            f"{rows:,} rows, such as {labels[0]!r}. Leave it out, or parse it. {remedy}"
        )
    _check_spelling(name, labels, visible)


def check_spelling(name: str, labels: pl.Series) -> None:
    """Refuses distinct labels that differ only by case, or that print alike."""
    _check_spelling(name, labels, _visible(labels))


def _check_spelling(name: str, labels: pl.Series, visible: pl.Series) -> None:
    folded = visible.str.to_lowercase()
    if folded.n_unique() == len(labels):
        return
    spellings = defaultdict(list)
    for key, label in zip(folded, labels, strict=True):
        spellings[key].append(label)
    clashes = [tuple(group) for group in spellings.values() if len(group) > 1]
    if len({label.strip().lower() for label in clashes[0]}) > 1:
        raise SurveyError(
            f"Column {name!r} has labels that print alike but differ in their characters: "
            f"{clashes[0]!a}. Unify them with str.normalize('NFKC') and str.replace_all. "
            f"{_IF_MEANT}."
        )
    raise SurveyError(
        f"Column {name!r} has labels that differ only by case or outer spaces: "
        f"{listing(clashes, 3)}. Unify them with str.strip_chars and str.to_lowercase. {_IF_MEANT}."
    )


def check_new_labels(name: str, new: list[str], known: tuple[str, ...]) -> None:
    """Refuses a label that a model would take for unseen, though it prints as one that it knows."""
    twins = dict(zip(_visible(pl.Series(known, dtype=pl.String)), known, strict=True))
    for label, visible in zip(new, _visible(pl.Series(new, dtype=pl.String)), strict=True):
        if visible in twins:
            raise SurveyError(
                f"Column {name!r} has the label {label!a}, which prints like the known level "
                f"{twins[visible]!a} but differs in its characters. Spell both alike, with "
                "str.normalize('NFKC'), str.strip_chars or replace."
            )


def missing_markers(labels: pl.Series) -> list[str]:
    """The distinct labels of a design column that stand for a missing value."""
    labels = labels.alias("")
    if not labels.str.contains(_MAY_BE_MISSING).any():
        return []
    labels = labels.unique(maintain_order=True)
    visible = _visible(labels)
    marks = visible.str.contains(_MISSING_MARKER)
    words = visible.str.contains(_MISSING_WORD)
    others = visible.filter(~marks & ~words)
    if len(others) and others.str.contains(r"\d").all():
        marks |= words
    # "NA" is also Namibia, and North America. A few codes may be the survey's own.
    if len(others) and others.str.to_uppercase().is_in(PLACE_CODES).sum() >= 0.75 * len(others):
        marks &= visible.str.to_uppercase() != "NA"
    return labels.filter(marks).to_list()


def _as_numbers(labels: pl.Series, visible: pl.Series, counts: pl.Series) -> str | None:
    """Why these labels seem to be numbers, and what to do; or None if they are categories."""
    numeric = _is_numeric(visible)
    if not numeric.any():
        return None
    if visible.str.contains(_LEADING_ZERO).any() and visible.str.contains(_CODE).all():
        return None
    parses = visible.str.contains(_NUMBER)
    if parses.all():
        if len(labels) > MAX_NUMERAL_LEVELS:
            return (
                f", but all of its {len(labels):,} distinct values are numbers: "
                f"{listing(labels, 3)}. Cast it to Float64."
            )
        if len(padded := labels.filter(labels != visible)):
            return (
                f", but its values are numbers padded with spaces: {listing(padded, 3)}. Use "
                "str.strip_chars, and cast it to Float64."
            )
        return None
    is_scale = numeric.sum() <= MAX_SCALE_POINTS and visible.str.contains(_SCALE_POINT).all()
    mostly = 2 * counts.filter(numeric).sum() > counts.sum() or numeric.sum() > MAX_NUMERAL_LEVELS
    if are_measurements(labels) or (mostly and not is_scale):
        return (
            f" but looks like numbers, except in "
            f"{counted(int(counts.filter(~parses).sum()), 'row')}: "
            f"{listing(labels.filter(~parses))}. Read the file with null_values= or "
            "decimal_comma=, or without its value labels; or clean and cast the column."
        )
    return None


def _is_numeric(visible: pl.Series) -> pl.Series:
    return visible.str.contains(f"{_NUMBER}|{_FORMATTED_NUMBER}")


def _visible(labels: pl.Series) -> pl.Series:
    """Labels as a reader sees them: one form of each letter, space, dash and apostrophe."""
    labels = labels.alias("")
    if labels.str.contains(r"[^ -~]|  ").any():
        labels = (
            labels.str.normalize("NFKC")
            .str.replace_all(r"\s", " ")
            .str.replace_all(r"[\p{Default_Ignorable_Code_Point}\p{Cc}]", "")
            .str.replace_all(" +", " ")
            .str.replace_all("[‐–]", "-")
            .str.replace_all("[‘’]", "'")
        )
    return labels.str.strip_chars()
