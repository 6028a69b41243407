"""A lazy frame whose columns are read when they are first needed, and always line up.

Three things see to that. A query that may give other rows next time is not read in parts at all.
Columns that may get other values are read together, first. And the files must stay as they were.
"""

import os
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import polars as pl

from survey_rs._errors import SurveyError
from survey_rs._frames.plans import computes_alike, files_of, keeps_order, parses_text
from survey_rs._frames.tables import exact, parse_csv_through
from survey_rs._jobs import check_cancelled

#: Columns of earlier calls are kept up to this size (256 MB).
KEPT_BYTES = 1 << 28
#: A column arrives in pieces, and is held twice while they are joined. So few are read at a time.
READ_CELLS = 1 << 23
#: Two writes within this many seconds may leave a file with the same time.
CLOCK_TICK = 0.02


class Stamp(NamedTuple):
    """What any write to a file changes."""

    size: int
    written_ns: int

    @classmethod
    def of(cls, path: str) -> Self | None:
        try:
            status = os.stat(path)
        except OSError:
            return None
        return cls(status.st_size, status.st_mtime_ns)


class Scan:
    """Shared by a design and all that are made from it, on any thread."""

    def __init__(self, query: pl.LazyFrame, plan: str, stamps: Mapping[str, Stamp]) -> None:
        self.header = pl.DataFrame(schema=query.collect_schema())
        self._query, self._stamps = query, stamps
        #: Polars keeps a relative path as it is, and looks for it in the directory of the moment.
        self._absolute = {path: os.path.abspath(path) for path in stamps}
        self._is_text, self._is_repeatable = parses_text(plan), computes_alike(plan)
        self._height: int | None = None
        #: The columns that could not be read again, and the others in the order of their last use.
        self._fixed: dict[str, pl.Series] = {}
        self._recent: dict[str, pl.Series] = {}
        #: The first column that was read. Every later read takes it along, and must find the same.
        self._witness: pl.Series | None = None
        self._lock = threading.RLock()

    @classmethod
    def of(cls, query: pl.LazyFrame) -> Self | None:
        """None if its rows could differ between two reads, and nothing would show it."""
        if not keeps_order(query.explain(optimized=False)):
            return None
        plan = query.explain()
        if (paths := files_of(query, plan)) is None:
            return None
        stamps = {path: stamp for path in paths if (stamp := Stamp.of(path))}
        if len(stamps) < len(set(paths)):
            return None
        if any(abs(time.time() - s.written_ns / 1e9) < CLOCK_TICK for s in stamps.values()):
            time.sleep(CLOCK_TICK)
        scan = cls(query, plan, stamps)
        if (height := parse_csv_through(query)) is not None and scan._repeats(pl.len()):
            scan._height = height
        scan._fix_changeable()
        return scan

    def _fix_changeable(self) -> None:
        """A user's function may read a variable, such as a loop's, that will soon be another."""
        names = self.header.columns
        if self._repeats(pl.len()):
            names = [name for name in names if not self._repeats(exact(name))]
        if names:
            self._fixed = self._collect(names)

    @property
    def height(self) -> int:
        with self._lock:
            if self._height is None:
                self._check_files(must_exist=True)
                self._height = self._query.select(pl.len()).collect().item()
            assert self._height is not None
            return self._height

    def read(self, names: Sequence[str]) -> list[pl.Series]:
        """These distinct columns, each in one piece."""
        with self._lock:
            self._check_files(must_exist=False)
            used = {name: self._recent.pop(name) for name in names if name in self._recent}
            absent = [name for name in names if name not in used and name not in self._fixed]
            if absent:
                self._forget()
            self._recent |= used
            if absent:
                self._load(absent)
            return [self._fixed[n] if n in self._fixed else self._recent[n] for n in names]

    def _load(self, names: Sequence[str]) -> None:
        size = len(names) if self._is_text else max(1, READ_CELLS // max(self.height, 1))
        for start in range(0, len(names), size):
            check_cancelled()
            self._recent |= self._collect(names[start : start + size], with_witness=start == 0)
        if self._witness is None and self._recent[names[0]].dtype != pl.Object:
            self._witness = self._recent[names[0]]

    def _repeats(self, column: pl.Expr) -> bool:
        """Polars leaves out of the plan whatever this column does not depend on."""
        return self._is_repeatable or computes_alike(self._query.select(column).explain())

    def _collect(self, names: Sequence[str], with_witness: bool = True) -> dict[str, pl.Series]:
        witness = self._witness if with_witness else None
        wanted = dict.fromkeys(names if witness is None else [*names, witness.name])
        self._check_files(must_exist=True)
        frame = self._query.select(map(exact, wanted)).collect(engine="in-memory")
        self._check_files(must_exist=True)
        if self._height not in (None, frame.height):
            raise _changed(f"It had {self._height:,} rows, and now has {frame.height:,}")
        if witness is not None and not frame[witness.name].equals(witness):
            raise _changed(f"Column {witness.name!r} has other values, or another order")
        self._height = frame.height
        return {name: frame.drop_in_place(name).rechunk() for name in names}

    def _check_files(self, *, must_exist: bool) -> None:
        """Columns in memory outlive their file, as on a worker that cannot see it."""
        for path, before in self._stamps.items():
            if (now := Stamp.of(path)) == before:
                continue
            if Stamp.of(self._absolute[path]) == before:
                if must_exist:
                    raise _moved(path, self._absolute[path])
            elif now is not None:
                raise _changed(f"The file {path!r} has been written to")
            elif must_exist:
                raise _changed(f"The file {path!r} is gone")

    def _forget(self) -> None:
        size = sum(series.estimated_size() for series in self._recent.values())
        while size > KEPT_BYTES:
            size -= self._recent.pop(next(iter(self._recent))).estimated_size()

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            state = vars(self) | {"_recent": dict(self._recent), "_lock": None}
            if self._is_repeatable:
                return state
            # A copy would draw values of its own, and a user's function might not travel.
            names = self.header.columns
            fixed = dict(zip(names, self.read(names), strict=True))
            return state | {"_query": None, "_fixed": fixed, "_recent": {}, "_height": self.height}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())


def _moved(path: str, absolute: str) -> SurveyError:
    return SurveyError(
        f"This design scans the relative path {path!r}, and the working directory has changed "
        f"since it was built. Change back, or scan {absolute!r} and build a new Design."
    )


def _changed(sign: str) -> SurveyError:
    return SurveyError(
        f"The source of this design's lazy frame has changed since the design was built. {sign}. "
        "Scan it again and build a new Design, or build the Design on collect() to keep a copy."
    )
