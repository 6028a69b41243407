"""A model matrix, which is multiplied but never stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from survey_rs import _core
from survey_rs._frames import Codes, Floats, Indices
from survey_rs._frames.arrays import StoredNumbers
from survey_rs._jobs import thread_count

#: The most columns whose cross-products are held at once: 128 MB, and seconds to factor.
MAX_COEFFICIENTS = 4_000
#: Totals by group store the columns of this many blocks at a time.
STORED_BLOCKS = 8


class Numbers(NamedTuple):
    """The column (values − centre)·scale, and if `indicated` another that marks the nulls."""

    #: Of any type that the core reads, so NumPy's arithmetic on them could wrap around.
    values: StoredNumbers
    #: What stands for a null. None promises that there are none, which saves a copy.
    fill: float | None = None
    indicated: bool = False
    centre: float = 0.0
    scale: float = 1.0

    @property
    def width(self) -> int:
        return 1 + self.indicated

    @property
    def is_as_given(self) -> bool:
        return self.fill is None and not self.indicated and (self.centre, self.scale) == (0, 1)

    def take(self, rows: np.ndarray) -> "Numbers":
        return self._replace(values=self.values[rows])


class Indicators(NamedTuple):
    """A 0/1 column for each of `levels` codes, from `first` on."""

    values: Codes
    levels: int
    first: int = 0
    #: What the columns hold in rows with a larger code.
    shares: Floats | None = None

    @property
    def width(self) -> int:
        return max(self.levels - self.first, 0)

    def take(self, rows: np.ndarray) -> "Indicators":
        return self._replace(values=self.values[rows])

    @property
    def slots(self) -> np.ndarray:
        """Each row's code, where all the larger ones are `levels`, or else the last level."""
        return np.minimum(self.values, self.levels - (self.shares is None), dtype=np.uint32)

    def in_columns(self, by_slot: Floats) -> Floats:
        """Sums for each of `levels` + 1 slots, on the last axis, as sums for each column."""
        own = by_slot[..., self.first : self.levels]
        return own if self.shares is None else own + by_slot[..., -1:] * self.shares[: self.width]


class Product(NamedTuple):
    """The column (p − centre)·scale, where p multiplies up to two numbers and a table's entry."""

    numbers: tuple[Floats, ...]
    #: Each row's code, and the table that it is looked up in.
    cells: tuple[Codes, Floats] | None = None
    centre: float = 0.0
    scale: float = 1.0

    @property
    def width(self) -> int:
        return 1

    @property
    def values(self) -> np.ndarray:
        """The first array that it reads, as every block has one."""
        return self.numbers[0] if self.cells is None else self.cells[0]

    def take(self, rows: np.ndarray) -> "Product":
        cells = None if self.cells is None else (self.cells[0][rows], self.cells[1])
        return self._replace(numbers=tuple(values[rows] for values in self.numbers), cells=cells)


Block: TypeAlias = Numbers | Indicators | Product


@dataclass(frozen=True, eq=False)
class ModelMatrix:
    """X: the intercept, then each block's columns. The core reads these fields by name."""

    blocks: Sequence[Block]
    height: int
    intercept: bool = True
    #: The positions of columns to leave out, in order.
    dropped: Sequence[int] = ()

    @property
    def width(self) -> int:
        return self.intercept + sum(block.width for block in self.blocks) - len(self.dropped)

    def times(self, beta: Floats) -> Floats:
        """X·β."""
        return _core.matrix_times(self, np.ascontiguousarray(beta, float), thread_count())

    def transposed(self, values: Floats) -> Floats:
        """X'v."""
        return _core.matrix_transposed(self, np.ascontiguousarray(values, float), thread_count())

    def totals(self, sets: list[Floats], codes: Indices, count: int) -> Floats:
        """X'v by set v, group and column. A row whose code is `NO_GROUP` is left out."""
        if count == 1 and not codes.any():
            return np.array([[self.transposed(values)] for values in sets])
        ones = [Numbers(np.ones(self.height))] if self.intercept else []
        found, threads = [], thread_count()
        for _, run in groupby(enumerate([*ones, *self.blocks]), _run_of):
            blocks = [block for _, block in run]
            if isinstance(levels := blocks[0], Indicators):
                slots = levels.levels + 1
                cells = np.minimum(codes, count) * np.uint32(slots) + levels.slots
                by_slot = np.array(_core.cell_sums(sets, cells, count * slots, threads))
                found.append(levels.in_columns(by_slot.reshape(len(sets), count, slots)))
            else:
                columns = list(dense(blocks, self.height).T)
                sums = _core.grouped_totals(sets, columns, codes, count, threads)
                found.append(sums.reshape(len(sets), count, len(columns)))
        return np.delete(np.concatenate(found, axis=-1), list(self.dropped), axis=-1)

    def gram(self, weights: Floats) -> Floats:
        """X'·diag(w)·X. The weights may be negative."""
        return _core.matrix_gram(self, np.ascontiguousarray(weights, float), thread_count())

    def inverse_information(self, weights: Floats, penalty: Floats | float = 0.0) -> Floats:
        """(X'·diag(w)·X + penalty)⁻¹, with zeros for the columns that earlier ones determine."""
        return _core.solve_products(self.gram(weights) + penalty, np.eye(self.width))[0]


def _run_of(placed: tuple[int, Block]) -> int:
    """A few neighbouring blocks of numbers share a run. Each block of indicators has its own."""
    position, block = placed
    return ~position if isinstance(block, Indicators) else position // STORED_BLOCKS


def take_rows(blocks: Sequence[Block], rows: np.ndarray) -> list[Block]:
    return [block.take(rows) for block in blocks]


def dense(blocks: Sequence[Block], height: int) -> Floats:
    """The blocks' columns, stored."""
    stored, start = np.zeros((height, sum(block.width for block in blocks)), order="F"), 0
    for block in blocks:
        own = stored[:, start : (start := start + block.width)]
        if isinstance(block, Indicators) and block.width:
            slots = block.slots
            rows = np.flatnonzero((slots >= block.first) & (slots < block.levels))
            own[rows, slots[rows] - block.first] = 1
            if block.shares is not None:
                own[slots == block.levels] = block.shares[: block.width]
        elif isinstance(block, Numbers) and block.is_as_given:
            own[:, 0] = block.values
        else:
            part = ModelMatrix([block], height, intercept=False)
            for column, unit in zip(own.T, np.eye(block.width), strict=True):
                column[:] = part.times(unit)
    return stored
