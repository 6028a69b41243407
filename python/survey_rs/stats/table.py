"""A finished table: its tidy frame, and how that is set out as text and as HTML."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from html import escape
from itertools import groupby
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import polars as pl

from survey_rs._errors import check_count, printable
from survey_rs._summary import aligned, column_widths

#: Printed columns that would pass this width go on in a panel below.
PAGE_WIDTH = 120
MAX_DECIMALS = 10
OVERALL = "Overall"
MARKS = {"suppress": "*", "review": "†"}

#: A row of the frame.
Cell: TypeAlias = Mapping[str, Any]


class Entry(NamedTuple):
    """What a cell shows."""

    text: str
    letters: str = ""


@dataclass(frozen=True)
class Column:
    """A group of one `by`, or with None for both the whole sample; and its unweighted base."""

    by: str | None
    group: str | None
    letter: str | None
    n: int | None


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """What `table` gives. It prints, shows as HTML in a notebook, and has a tidy `frame`."""

    _frame: pl.DataFrame
    _columns: Sequence[Column]
    #: The multi-select questions, which have a base and a test for each option.
    _questions: frozenset[str]
    _confidence: float
    _notes: Sequence[str]
    _intervals: bool = True
    _cases: bool = False
    _decimals: int | None = None

    @property
    def frame(self) -> pl.DataFrame:
        """A row per cell, in the order of reading.

        | Column | Meaning |
        | --- | --- |
        | `variable`, `level` | the row; for a multi-select question, its title and an option |
        | `kind` | `"mean"` or `"share"` |
        | `by`, `group`, `letter` | the column, as text; null for the overall one |
        | `estimate`, `se`, `lower`, `upper`, `df` | as in `mean` |
        | `n`, `cases` | the unweighted base, and for a design's share those of it in the level |
        | `higher_than` | the letters of the columns that this one significantly exceeds |
        | `p_value` | of `test` for this variable, or option, and this `by` |
        | `missing_info` | for imputed data, the share of the information that is missing |
        | `reliability` | under `intervals="nchs"`. A suppressed cell keeps its figures here |
        """
        return self._frame.clone()

    def formatted(
        self, *, intervals: bool = True, cases: bool = False, decimals: int | None = None
    ) -> Self:
        """The same table, shown in another way.

        Args:
            intervals: Whether each cell shows its interval.
            cases: Whether a share comes after the unweighted count of its level.
            decimals: For every figure. By default percentages have one, and means as many as
                show two digits of their margin of error.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> design.table("awards").formatted(intervals=False, decimals=0)
                    Overall
            n           200
            awards
              No        36%
              Yes       64%
            <BLANKLINE>
            Weighted means and percentages. n is unweighted.
        """
        if decimals is not None:
            decimals = check_count("decimals", decimals, 0, MAX_DECIMALS)
        return replace(self, _intervals=intervals, _cases=cases, _decimals=decimals)

    def __repr__(self) -> str:
        columns = zip(self._headings(), *self._body(), strict=True)
        lines = [*zip(*map(_with_letters, columns), strict=True)]
        spanners = [*map(printable, self._spanners())]
        panels = (_panel(lines, spanners, chosen) for chosen in _pages(lines, spanners))
        return "\n\n".join([*panels, "\n".join(map(printable, self._footnotes()))])

    def _repr_html_(self) -> str:
        def tag(name: str, entry: Entry, style: str, span: int = 1) -> str:
            letters = f" <sup><b>{entry.letters}</b></sup>" if entry.letters else ""
            content = escape(printable(entry.text)) + letters
            return f'<{name} colspan="{span}" style="{style}">{content}</{name}>'

        def row(name: str, line: Sequence[Entry]) -> str:
            label = tag(name, line[0], "text-align: left; white-space: pre-wrap; min-width: 10em")
            style = "text-align: center; white-space: nowrap; padding-left: 1em"
            return f"<tr>{label}{''.join(tag(name, entry, style) for entry in line[1:])}</tr>"

        ruled = "border-bottom: 1px solid; text-align: center"
        spanners = "".join(
            tag("th", Entry(by), ruled if by else "", len(list(run)))
            for by, run in groupby(self._spanners())
        )
        head = f"<tr>{spanners}</tr>" if len(self._columns) > 1 else ""
        body = "".join(row("td", line) for line in self._body())
        notes = "<br>".join(escape(printable(note)) for note in self._footnotes())
        # These classes tell Jupyter that text between dollar signs is not mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x: auto"><table>'
            f"<thead>{head}{row('th', self._headings())}</thead><tbody>{body}</tbody></table>"
            f"<small>{notes}</small></div>"
        )

    def _line(self, label: str, cells: Sequence[Entry], tests: Mapping[str, str]) -> list[Entry]:
        """The label, an entry for each column, and after each `by` its text in `tests`."""
        line = [Entry(label)]
        for by, run in groupby(zip(self._columns, cells, strict=True), lambda pair: pair[0].by):
            line += [entry for _, entry in run]
            if by is not None:
                line.append(Entry(tests.get(by, "")))
        return line

    def _spanners(self) -> list[str]:
        names = [column.by or "" for column in self._columns]
        line = self._line("", [*map(Entry, names)], {name: name for name in names})
        return [entry.text for entry in line]

    def _headings(self) -> list[Entry]:
        names = [OVERALL if c.by is None else f"{c.group} ({c.letter})" for c in self._columns]
        return self._line(
            "", [*map(Entry, names)], {column.by or "": "p" for column in self._columns}
        )

    def _body(self) -> Iterator[list[Entry]]:
        bases, blank = [column.n for column in self._columns], [Entry("")] * len(self._columns)
        yield self._line("n", _counts(bases), {})
        for variable, run in groupby(self._frame.iter_rows(named=True), lambda c: c["variable"]):
            rows = [list(cells) for _, cells in groupby(run, lambda cell: cell["level"])]
            is_question, is_alone = variable in self._questions, rows[0][0]["level"] is None
            if not is_alone:
                yield self._line(variable, blank, {} if is_question else _p_values(rows[0]))
            counts = [[cell["n"] for cell in cells] for cells in rows]
            share_a_base = all(each == counts[0] for each in counts)
            for cells, own in zip(rows, counts, strict=True):
                label = variable if is_alone else f"  {cells[0]['level']}"
                tests = _p_values(cells) if is_alone or is_question else {}
                yield self._line(label, self._figures(cells), tests)
                if not share_a_base:
                    yield self._line("    n", _counts(own), {})
            if share_a_base and counts[0] != bases:
                yield self._line("  n", _counts(counts[0]), {})

    def _figures(self, cells: Sequence[Cell]) -> list[Entry]:
        is_share = cells[0]["kind"] == "share"
        scale, unit = (100, "%") if is_share else (1, "")
        decimals = self._decimals
        if decimals is None:
            decimals = 1 if is_share else _decimals_for(cells)

        def number(value: float) -> str:
            return f"{value * scale:z,.{decimals}f}"

        def figure(cell: Cell) -> str:
            if cell["estimate"] is None:
                return "–"
            if cell.get("reliability") == "suppress":
                return MARKS["suppress"]
            text = number(cell["estimate"]) + unit + MARKS.get(cell.get("reliability", ""), "")
            if self._cases and cell["cases"] is not None:
                text = f"{cell['cases']:,}; {text}"
            if self._intervals and None not in (cell["lower"], cell["upper"]):
                text += f" ({number(cell['lower'])}, {number(cell['upper'])})"
            return text

        return [Entry(figure(cell), cell["higher_than"] or "") for cell in cells]

    def _footnotes(self) -> list[str]:
        shown = f", with {self._confidence * 100:g}% intervals" if self._intervals else ""
        counts = "n, and a count before a percentage, are" if self._cases else "n is"
        notes = [f"Weighted means and percentages{shown}. {counts} unweighted.", *self._notes]
        if "missing_info" in self._frame.columns:
            most = np.nan_to_num(self._frame["missing_info"].to_numpy()).max()
            notes.append(
                "Pooled over imputed copies, and n counts imputed answers too. At most "
                f"{most:.0%} of a cell's information is missing."
            )
        ratings = self._frame["reliability"] if "reliability" in self._frame.columns else ()
        if "suppress" in ratings:
            notes.append(f"{MARKS['suppress']} Does not meet the NCHS standards of reliability.")
        if "review" in ratings:
            notes.append(f"{MARKS['review']} Needs review under the NCHS standards.")
        return notes


def _counts(counts: Sequence[int | None]) -> list[Entry]:
    return [Entry("–" if n is None else f"{n:,}") for n in counts]


def _p_values(cells: Sequence[Cell]) -> dict[str, str]:
    def show(p: float | None) -> str:
        return "–" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"

    return {cell["by"]: show(cell["p_value"]) for cell in cells}


def _decimals_for(cells: Sequence[Cell]) -> int:
    """Enough for two digits of the row's median margin of error, or else three of its means."""
    widths = [c["upper"] - c["lower"] for c in cells if None not in (c["lower"], c["upper"])]
    size = max(abs(cell["estimate"] or 0) for cell in cells)
    margin = np.median(widths) / 2 if widths else 0
    unit = margin if margin > 1e-12 * size else size / 10 or 10
    return int(np.clip(1 - np.floor(np.log10(unit)), 0, MAX_DECIMALS))


def _with_letters(column: Sequence[Entry]) -> list[str]:
    """A column's heading and cells as text, with the figures ending in one place."""
    heading, *cells = column
    width = max(len(cell.letters) for cell in cells)
    texts = [f"{text} {letters:{width}}" if width else text for text, letters in cells]
    # The heading ends there too, as far as it has room to.
    room = max(map(len, texts)) - len(heading.text)
    padding = " " * min(width + 1, room) if width else ""
    return [*map(printable, [heading.text + padding, *texts])]


def _pages(lines: Sequence[Sequence[str]], spanners: Sequence[str]) -> list[list[int]]:
    """The columns of each panel. A `by` is cut only if it is too wide for a panel of its own."""
    widths = [width + 2 for width in column_widths(lines)]
    room = PAGE_WIDTH + 2 - widths[0]
    pages: list[list[int]] = [[]]
    for _, run in groupby(range(1, len(widths)), spanners.__getitem__):
        columns = list(run)
        pieces = [columns]
        if sum(widths[at] for at in columns) > room:
            # The p-values stay beside the last group.
            pieces = [*([at] for at in columns[:-2]), columns[-2:]]
            if len(pages[-1]) > 1:
                pages.append([])
        for piece in pieces:
            if len(pages[-1]) > 1 and sum(widths[at] for at in pages[-1] + piece) > room:
                pages.append([])
            pages[-1] += piece
    return pages


def _panel(lines: Sequence[Sequence[str]], spanners: Sequence[str], chosen: list[int]) -> str:
    rows = [[line[at] for at in (0, *chosen)] for line in lines]
    runs = [(by, list(run)) for by, run in groupby(enumerate(chosen, 1), lambda c: spanners[c[1]])]
    text = aligned(rows, [False] + [True] * len(chosen))
    widths = column_widths(rows)
    rules = [" " * widths[0]]
    for by, run in runs:
        width = sum(widths[place] + 2 for place, _ in run) - 2
        rules.append(f" {by} ".center(width, "─") if by else " " * width)
    return f"{'  '.join(rules).rstrip()}\n{text}".lstrip("\n")
