"""Predictors that stay in their frame's own type until something needs them as Float64."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from survey_rs._frames.arrays import StoredNumbers
from survey_rs._frames.numbers import widened


@dataclass(frozen=True, eq=False)
class Narrow:
    """Numbers that are not Float64. The wrapper tells them from a category's codes."""

    values: StoredNumbers

    def take(self, rows: NDArray[np.intp]) -> Self:
        return type(self)(self.values.take(rows))


class WideningColumns(Sequence[Any]):
    """Columns that show each `Narrow` as Float64. The copy is made at the first look, and kept.

    Trees and regressions read `stored` instead, and so never cause one.
    """

    def __init__(self, stored: Iterable[Any]) -> None:
        self.stored = list(stored)

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return tuple(self)[position]
        if isinstance(held := self.stored[position], Narrow):
            (self.stored[position],) = widened([held.values])
        return self.stored[position]

    def __iter__(self) -> Iterator[Any]:
        narrow = {at: held.values for at, held in enumerate(self.stored) if type(held) is Narrow}
        for position, floats in zip(narrow, widened([*narrow.values()]), strict=True):
            self.stored[position] = floats
        return iter(self.stored)
