"""Rows in numbered groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from survey_rs import _core
from survey_rs._frames import Bools, Floats, Indices

NO_GROUP = np.uint32(_core.NO_GROUP)


@dataclass(frozen=True, eq=False)
class Grouping:
    """Each row's group, below `count`, or `NO_GROUP` for a row that is left out."""

    codes: Indices
    count: int

    @classmethod
    def single(cls, height: int) -> Self:
        return cls(np.zeros(height, np.uint32), 1)

    def where(self, kept: Bools | None) -> Self:
        """The same groups, of the `kept` rows alone."""
        if kept is None or kept.all():
            return self
        return type(self)(np.where(kept, self.codes, NO_GROUP), self.count)

    def union(self, other: Self) -> Self:
        """The rows that either has, given that both put a row in the same group or in none."""
        return (
            self if other is self else type(self)(np.minimum(self.codes, other.codes), self.count)
        )

    def crossed(self, codes: Indices, count: int) -> Self:
        """Each group split by these codes, which are below `count`."""
        cells = type(self)(self.codes * np.uint32(count) + codes, self.count * count)
        return cells.where(self.codes != NO_GROUP)

    def batches(self, size: int) -> Iterator[tuple[slice, Self]]:
        """Runs of at most `size` groups, each numbered from zero."""
        if self.count <= size:
            yield slice(None), self
            return
        for start in range(0, self.count, size):
            run = type(self)(self.codes - np.uint32(start), min(size, self.count - start))
            yield slice(start, start + size), run.where(run.codes < run.count)

    def sizes(self) -> np.ndarray:
        return np.bincount(np.minimum(self.codes, self.count), minlength=self.count + 1)[:-1]

    def sums(self, values: Floats) -> Floats:
        codes = np.minimum(self.codes, self.count)
        return np.bincount(codes, values, self.count + 1)[:-1].astype(np.float64, copy=False)

    def per_row(self, values: Floats) -> Floats:
        """Each row's entry of an array by group; zero for a row that is left out."""
        if self._is_whole:
            return np.broadcast_to(np.asarray(values, np.float64), self.codes.shape)
        return np.append(values, 0.0).take(self.codes, mode="clip")

    @cached_property
    def _is_whole(self) -> bool:
        return self.count == 1 and not self.codes.any()
