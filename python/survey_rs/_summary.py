"""A result's printed form, as text and as HTML for notebooks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import polars as pl

from survey_rs._errors import printable, printable_lines

MAX_ROWS = 40
#: A cell that is longer, its indent aside, does not widen its column.
MAX_CELL_WIDTH = 48


@dataclass(frozen=True)
class Summary:
    """A title, then blocks of text and tables. Every string is shown literally."""

    title: str
    blocks: Sequence[str | pl.DataFrame]

    def text(self) -> str:
        parts = (printable_lines(b) if isinstance(b, str) else _text_table(b) for b in self.blocks)
        return f"{printable(self.title)}\n" + "\n\n".join(parts)

    def html(self) -> str:
        parts = (
            f'<pre style="white-space: pre-wrap">{escape(printable_lines(b))}</pre>'
            if isinstance(b, str)
            else _html_table(b)
            for b in self.blocks
        )
        return f"<div><strong>{escape(printable(self.title))}</strong>{''.join(parts)}</div>"


class Summarized(ABC):
    """Prints, and shows in a notebook, as its summary."""

    @abstractmethod
    def _summary(self) -> Summary: ...

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()


def format_number(value: float) -> str:
    """Four significant digits, and every digit before the point.

    >>> [format_number(value) for value in (0.000012345, 3.14159, 1234567.8)]
    ['1.234e-05', '3.142', '1,234,568']
    """
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def aligned(rows: Sequence[Sequence[str]], flush_right: Sequence[bool]) -> str:
    """Rows of cells in columns. After an overlong cell, its row goes on in the next line.

    >>> print(aligned([("term", "n"), ("age", "120"), ("Why? " * 10, "7")], [False, True]))
    term    n
    age   120
    Why? Why? Why? Why? Why? Why? Why? Why? Why? Why?
            7
    """
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = column_widths(rows)
    lines = []
    for row in rows:
        cells: list[str] = []
        for cell, width, right in zip(row, widths, flush_right, strict=True):
            cells.append(cell.rjust(width) if right else cell.ljust(width))
            if len(cell) > width and len(cells) < len(row):
                lines.append("  ".join(cells))
                cells = [" " * blank for blank in widths[: len(cells)]]
        lines.append("  ".join(cells))
    return "\n".join(line.rstrip() for line in lines)


def column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [
        max((len(cell) for cell in column if len(cell.lstrip()) <= MAX_CELL_WIDTH), default=0)
        for column in zip(*rows, strict=True)
    ]


def _cells(table: pl.DataFrame) -> list[list[str]]:
    def show(value: object) -> str:
        if isinstance(value, float):
            return format_number(value)
        return "" if value is None else f"{value:,}" if type(value) is int else str(value)

    return [table.columns, *([show(value) for value in row] for row in table.head(MAX_ROWS).rows())]


def _rest(table: pl.DataFrame) -> str:
    return f"... and {table.height - MAX_ROWS:,} more rows" if table.height > MAX_ROWS else ""


def _text_table(table: pl.DataFrame) -> str:
    text = aligned(_cells(table), [dtype.is_numeric() for dtype in table.dtypes])
    return f"{text}\n{_rest(table)}".rstrip()


def _html_table(table: pl.DataFrame) -> str:
    def row(texts: list[str], tag: str) -> str:
        cells = (f"<{tag}>{escape(printable(text))}</{tag}>" for text in texts)
        return f"<tr>{''.join(cells)}</tr>"

    header, *body = _cells(table)
    return f"<table>{row(header, 'th')}{''.join(row(r, 'td') for r in body)}</table>{_rest(table)}"
