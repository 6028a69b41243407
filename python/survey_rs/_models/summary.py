"""A result's printed form, as text and as HTML for notebooks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import polars as pl

MAX_ROWS = 40


@dataclass(frozen=True)
class Summary:
    """A title, then blocks of text and tables. Every string is shown literally."""

    title: str
    blocks: Sequence[str | pl.DataFrame]

    def text(self) -> str:
        parts = (b if isinstance(b, str) else _text_table(b) for b in self.blocks)
        return f"{self.title}\n" + "\n\n".join(parts)

    def html(self) -> str:
        parts = (
            f'<pre style="white-space: pre-wrap">{escape(b)}</pre>'
            if isinstance(b, str)
            else _html_table(b)
            for b in self.blocks
        )
        return f"<div><strong>{escape(self.title)}</strong>{''.join(parts)}</div>"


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


def _cells(table: pl.DataFrame) -> list[list[str]]:
    def show(value: object) -> str:
        if isinstance(value, float):
            return format_number(value)
        return "" if value is None else f"{value:,}" if type(value) is int else str(value)

    return [table.columns, *([show(value) for value in row] for row in table.head(MAX_ROWS).rows())]


def _rest(table: pl.DataFrame) -> str:
    return f"... and {table.height - MAX_ROWS:,} more rows" if table.height > MAX_ROWS else ""


def _text_table(table: pl.DataFrame) -> str:
    cells = _cells(table)
    widths = [max(map(len, texts)) for texts in zip(*cells, strict=True)]
    formats = [
        f"{'>' if dtype.is_numeric() else '<'}{width}"
        for dtype, width in zip(table.dtypes, widths, strict=True)
    ]
    lines = ["  ".join(map(format, row, formats)).rstrip() for row in cells]
    return "\n".join([*lines, _rest(table)]).rstrip()


def _html_table(table: pl.DataFrame) -> str:
    def row(texts: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"

    header, *body = _cells(table)
    return f"<table>{row(header, 'th')}{''.join(row(r, 'td') for r in body)}</table>{_rest(table)}"
