"""A design's rows, of which a lazy frame gives only the columns that a call uses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError
from survey_rs._frames import (
    Bools,
    FrameLike,
    Indices,
    Outcome,
    Variable,
    collect,
    column_names,
    frame_of,
    inputs_of,
    raw_columns,
    read_variable,
)
from survey_rs._frames.columns import read_column
from survey_rs._frames.scans import Scan


@dataclass(frozen=True, eq=False)
class DesignData:
    """Columns in memory, in front of those of a scan, if there is one."""

    #: Every column's name and type, for selectors and checks. It may have no rows.
    header: pl.DataFrame
    held: pl.DataFrame
    scan: Scan | None = None
    #: These rows' places in the scan, unless they are all of it.
    rows: Indices | None = None

    @classmethod
    def of(cls, data: FrameLike) -> Self:
        if isinstance(data, pl.LazyFrame) and (scan := Scan.of(data)):
            return cls(scan.header, pl.DataFrame(), scan)
        # Polars frames can be changed in place; a clone shares the data but not such changes.
        frame = collect(data).clone()
        return cls(frame, frame)

    @property
    def height(self) -> int:
        if self.scan is None:
            return self.held.height
        return self.scan.height if self.rows is None else len(self.rows)

    def read(self, items: Iterable[Outcome], role: str = "y") -> pl.DataFrame:
        """A frame on which these names and expressions give what they would on every column."""
        if self.scan is None:
            return self.held
        inputs = [(item, inputs_of(item, self.header, role)) for item in items]
        wanted = dict.fromkeys(name for _, names in inputs for name in names)
        found = {each.name: each for each in self._columns(column_names(self.header, wanted, role))}
        # Older versions of Polars give a frame of no columns no rows.
        ordered = [found[name] for name in self.header.columns if name in found]
        frame = frame_of(ordered or [pl.Series("\0rows").clear(self.height)])
        if all(_reads(item, frame) == names for item, names in inputs):
            return frame
        # A selector counts positions, or names a column to leave out. It gets blanks there.
        return frame_of(found.get(each.name, each.clear(frame.height)) for each in self.header)

    def column(self, item: Outcome, role: str = "y") -> pl.Series:
        """The values of a name or an expression, under its label."""
        return read_column(self.read([item], role), item, role)

    def variable(self, variable: Variable) -> pl.Series:
        """The values of a model's predictor."""
        return read_variable(self.read(raw_columns([variable])), variable)

    def preload(self, items: Iterable[Outcome], role: str = "y") -> None:
        """Reads in one pass over the source what is about to be asked for one by one."""
        if self.scan is not None:
            names = {name: None for item in items for name in inputs_of(item, self.header, role)}
            self.scan.read([n for n in names if n in self.header and n not in self.held])

    def collect(self) -> pl.DataFrame:
        """Every column."""
        return self.read(self.header.columns).clone()

    def filter(self, kept: Bools) -> Self:
        held = self.held.filter(pl.Series(kept)) if self.held.width else self.held
        if self.scan is None:
            return type(self)(held, held)
        rows = np.flatnonzero(kept).astype(np.uint32) if self.rows is None else self.rows[kept]
        return replace(self, held=held, rows=rows)

    def with_columns(self, columns: Sequence[pl.Series]) -> Self:
        held = frame_of([*self.held, *columns])
        if self.scan is None:
            return type(self)(held, held)
        header = frame_of([*self.header, *(series.clear() for series in columns)])
        return replace(self, header=header, held=held)

    def shares(self, other: Self, name: str) -> bool:
        """Whether both take this column from one scan, so that a row has the same value in each."""
        if self.scan is None or self.scan is not other.scan:
            return False
        return name not in self.held and name not in other.held

    def _columns(self, names: Sequence[str]) -> list[pl.Series]:
        assert self.scan is not None
        held = set(self.held.columns)
        scanned = self.scan.read([name for name in names if name not in held])
        if self.rows is not None:
            scanned = [each.alias("").gather(self.rows).alias(each.name) for each in scanned]
        return [*scanned, *(self.held[name] for name in names if name in held)]


def _reads(item: Outcome, frame: pl.DataFrame) -> list[str] | None:
    try:
        return inputs_of(item, frame)
    except SurveyError:
        return None
