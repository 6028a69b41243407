"""The figures of a table: each outcome in each column, with its tests and significance letters."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, counted, listing
from survey_rs._frames import Columns, Outcome, label_strings
from survey_rs._frames.columns import as_list, label_of
from survey_rs._inference import Domains, inferences
from survey_rs._inference.details import details
from survey_rs._inference.reliability import reliability
from survey_rs._inference.tables import missing_info
from survey_rs._jobs import check_cancelled
from survey_rs.stats.association import Association, has_label
from survey_rs.stats.statistic import Request
from survey_rs.stats.table import Column, Table

#: Multi-select questions: each one's title, and its Boolean columns.
Questions: TypeAlias = Mapping[str, Columns]
Rows: TypeAlias = Columns | Questions | Sequence[Outcome | Questions]
Multiplicity: TypeAlias = Literal["row", "by", "none"]

#: Every pair of columns within a `by` is tested, in every row.
MAX_COLUMNS = 100

_LETTERS = [*ascii_uppercase, *map("".join, product(ascii_uppercase, repeat=2))]
_RULES = {
    "row": "Holm's rule over each row",
    "by": "Holm's rule over each row under each heading",
    "none": "not adjusted for the number of pairs",
}
_TEXTS = ("variable", "level", "kind", "by", "group", "letter")
_SCHEMA = {
    **dict.fromkeys(_TEXTS, pl.String),
    **dict.fromkeys(("estimate", "se", "lower", "upper", "df", "n", "cases"), pl.Float64),
    "higher_than": pl.String,
    "p_value": pl.Float64,
    "missing_info": pl.Float64,
    "reliability": pl.String,
}

Cell: TypeAlias = dict[str, Any]


class Item(NamedTuple):
    """An outcome, and the title of the multi-select question of which it is an option, if any."""

    outcome: Outcome
    question: str | None = None


class Pair(NamedTuple):
    """Two cells of a row, and the p-value of their difference."""

    p_value: float
    higher: Cell
    lower: Cell


@dataclass(frozen=True, eq=False)
class Heading:
    """The columns of one `by`, each under the number of its group."""

    domains: Domains
    columns: Mapping[int, Column]
    #: The rows in which `by` is null.
    unlabelled: int


@dataclass(frozen=True, eq=False)
class Banner:
    """The columns of a table, the overall one first, and the means to fill in its rows."""

    request: Request
    headings: Sequence[Heading]
    multiplicity: Multiplicity
    rated: bool
    #: The columns that some test has had to leave out.
    untested: dict[Column, None] = field(default_factory=dict)

    @classmethod
    def of(
        cls, request: Request, each_by: Sequence[Domains], multiplicity: Multiplicity, rated: bool
    ) -> Self:
        counts = [int(has_label(domains).sum()) for domains in each_by]
        if sum(counts) > MAX_COLUMNS:
            widest = each_by[int(np.argmax(counts))].keys.columns[0]
            raise SurveyError(
                f"by makes {sum(counts):,} columns, {max(counts):,} of them from {widest!r}; the "
                f"limit is {MAX_COLUMNS}. Cut a number into bands, merge groups, or use mean()."
            )
        letters = iter(_LETTERS)
        headings = [_heading(request, domains, letters) for domains in (request.domains, *each_by)]
        return cls(request, headings, multiplicity, rated)

    def table(self, items: Sequence[Item]) -> Table:
        cells = [cell for item in items for row in self._rows(item) for cell in row]
        frame = pl.DataFrame(cells, _SCHEMA).cast({"n": pl.Int64, "cases": pl.Int64})
        questions = dict.fromkeys(item.question for item in items if item.question is not None)
        for title in questions:
            _check_unticked(title, frame.filter(pl.col("by").is_null(), variable=title))
        columns = [column for heading in self.headings for column in heading.columns.values()]
        frame = frame if "missing_info" in cells[0] else frame.drop("missing_info")
        frame = frame if self.rated else frame.drop("reliability")
        return Table(frame, columns, frozenset(questions), self.request.confidence, self._notes())

    def _rows(self, item: Item) -> list[list[Cell]]:
        """The cells of each of an outcome's levels."""
        rows: dict[str | None, list[Cell]] = {}
        pairs: dict[str | None, list[list[Pair]]] = {}
        for heading in self.headings:
            check_cancelled()
            observed = self.request.observer([item.outcome], heading.domains, None)
            association = Association.of(observed, heading.domains)
            name, levels = observed.variable.name, observed.variable.levels
            if item.question is not None and (levels or not association.is_share):
                raise SurveyError(
                    f"The options of {item.question!r} must be Boolean or 0/1, and {name!r} is "
                    f"not. Say what counts as chosen, as in pl.col({name!r}) == "
                    f"{levels[-1] if levels else 1!r}."
                )
            common = {
                "variable": name if item.question is None else item.question,
                "kind": "share" if association.is_share else "mean",
                "p_value": _known(association.test().p_value),
            }
            if heading.domains.by:
                omitted = np.flatnonzero(association.present & ~association.is_measurable)
                self.untested.update({heading.columns[group]: None for group in omitted.tolist()})
            for at, level in enumerate(levels or [None if item.question is None else name]):
                cells = self._cells(association, at, heading, common | {"level": level})
                rows.setdefault(level, []).extend(cells.values())
                pairs.setdefault(level, []).append(_pairs(association, at, cells))
        for families in pairs.values():
            self._letter(families)
        return list(rows.values())

    def _cells(
        self, association: Association, level: int, heading: Heading, common: Cell
    ) -> dict[int, Cell]:
        estimate = association.estimates[level]
        figures = inferences(estimate, self.request.confidence) | {"df": estimate.centred.df}
        figures["n"] = association.observed.counts["n"]
        if association.is_share:
            figures["cases"] = details(estimate)["cases"]
        figures |= missing_info(estimate)
        cells = {}
        ratings = reliability(estimate) if self.rated else [None] * len(estimate.values)
        for group, column in heading.columns.items():
            cells[group] = common | {name: _known(each[group]) for name, each in figures.items()}
            cells[group] |= {"by": column.by, "group": column.group, "letter": column.letter}
            cells[group]["reliability"] = ratings[group]
        return cells

    def _letter(self, families: list[list[Pair]]) -> None:
        """Writes in the higher cell of each pair that differs the letter of the lower one."""
        alpha, pairs = 1 - self.request.confidence, [pair for each in families for pair in each]
        if self.multiplicity == "none":
            differing = [pair for pair in pairs if pair.p_value <= alpha]
        else:
            families = [pairs] if self.multiplicity == "row" else families
            differing = [pair for family in families for pair in _holm(family, alpha)]
        for _, higher, lower in sorted(differing, key=lambda p: _LETTERS.index(p.lower["letter"])):
            higher["higher_than"] = f"{higher.get('higher_than', '')} {lower['letter']}".lstrip()

    def _notes(self) -> list[str]:
        if len(self.headings) == 1:
            return []
        alpha = 100 * (1 - self.request.confidence)
        notes = [
            "p tests that the columns under a heading are alike.",
            f"Letters name the columns that a cell exceeds at the {alpha:g}% level "
            f"({_RULES[self.multiplicity]}).",
        ]
        for heading in self.headings:
            if heading.unlabelled:
                name, rows = heading.domains.keys.columns[0], counted(heading.unlabelled, "row")
                notes.append(f"{name} is null in {rows}, which no column under it counts.")
        if self.untested:
            letters = ", ".join(sorted({column.letter or "" for column in self.untested}))
            notes.append(f"A cell with too few clusters for an interval is not tested: {letters}.")
        return notes


def read_items(y: Rows | None, expand: Callable[[Any], Sequence[Outcome]]) -> list[Item]:
    """The outcomes in order. `expand` gives those that names, selectors and expressions mean."""
    entries: list[Any] = [y] if y is None or isinstance(y, Mapping) else as_list(y)  # type: ignore[arg-type]
    questions = [pair for entry in entries if isinstance(entry, Mapping) for pair in entry.items()]
    if not all(isinstance(title, str) and as_list(columns) for title, columns in questions):
        raise SurveyError('A multi-select question is a title and its columns: {"Pets": ["cat"]}.')
    items: dict[tuple[str | None, str], Item] = {}
    for entry in entries or [[]]:
        for title, columns in entry.items() if isinstance(entry, Mapping) else [(None, entry)]:
            for outcome in expand(columns):
                # As elsewhere, a column that a selector picks again is shown once.
                item, label = Item(outcome, title), label_of(outcome)
                first = items.setdefault((title, label), item)
                if first is not item and pl.Expr in (type(outcome), type(first.outcome)):
                    raise SurveyError(f"y has two columns named {label!r}. Use alias on one.")
    names = Counter([name for title, name in items if title is None] + [t for t, _ in questions])
    if twice := [name for name, count in names.items() if count > 1]:
        raise SurveyError(f"y has {listing(twice)} twice. Give each question a title of its own.")
    if not items:
        raise SurveyError("y selects no column.")
    return list(items.values())


def _heading(request: Request, domains: Domains, letters: Iterator[str]) -> Heading:
    bases = request.observer([], domains, None).counts["n"]
    if not domains.by:
        return Heading(domains, {0: Column(None, None, None, _count(bases[0]))}, 0)
    key, labelled = domains.keys.to_series(), has_label(domains)
    if not labelled.any():
        raise SurveyError(f"Column {key.name!r} is null in every row. Leave it out of by.")
    groups = np.flatnonzero(labelled).tolist()
    columns = {
        group: Column(key.name, label, next(letters), _count(bases[group]))
        for group, label in zip(groups, label_strings(key.alias("").gather(groups)), strict=True)
    }
    return Heading(domains, columns, int(np.nansum(bases[~labelled])))


def _pairs(association: Association, level: int, cells: Mapping[int, Cell]) -> list[Pair]:
    """Those of a level's cells that can be compared. A suppressed figure is compared with none."""
    estimate, is_measurable = association.estimates[level], association.is_measurable
    usable = [g for g, c in cells.items() if is_measurable[g] and c["reliability"] != "suppress"]
    if len(usable) < 2:
        return []
    descending = np.array(sorted(usable, key=lambda group: -estimate.values[group]))
    higher, lower = (descending[side] for side in np.triu_indices(len(usable), 1))
    p_values = np.nan_to_num(association.pair_p_values(estimate, higher, lower), nan=1)
    return [Pair(p, cells[a], cells[b]) for p, a, b in zip(p_values, higher, lower, strict=True)]


def _holm(pairs: Sequence[Pair], alpha: float) -> Iterator[Pair]:
    """The pairs that differ, with a chance of at most `alpha` that any of them does not."""
    for done, pair in enumerate(sorted(pairs, key=lambda pair: pair.p_value)):
        if pair.p_value * (len(pairs) - done) > alpha:
            return
        yield pair


def _check_unticked(title: str, overall: pl.DataFrame) -> None:
    """Refuses a question that was saved as ticks and blanks, in which every share would be 100%."""
    ticked = overall.filter(pl.col("estimate") > 1 - 1e-12)
    has_blanks = (ticked["n"] < overall["n"].max()).any()
    if has_blanks or ticked.height == overall.height > 1:
        raise SurveyError(
            f"The options of {title!r} ({listing(ticked['level'])}) are only ever true or null, "
            "and null means not asked. If it means not chosen, fill it in for those who were "
            "asked, as with with_columns(pl.col(...).fill_null(False))."
        )


def _known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _count(value: float) -> int | None:
    return None if np.isnan(value) else int(value)
