"""The box of predictor values that each node covers, and how it reads."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from survey_rs import _core
from survey_rs._frames import Bools, Floats, Variable
from survey_rs.trees.structure import Structure

#: The core's threshold for a cut between the known values and the nulls.
ABOVE_ALL = float(np.finfo(np.float64).max)
#: A set of up to this many levels is listed, even if its complement is shorter.
SHORT_SET = 3


@dataclass(frozen=True, eq=False)
class Side:
    """A box's extent in one variable: low < x <= high, or some levels."""

    low: float = -math.inf
    high: float = math.inf
    levels: Bools | None = None
    #: Whether training rows with a null passed every cut of this variable.
    nulls: bool = True

    def narrowed(self, cut: float | Bools, is_left: bool, nulls: bool) -> Self:
        nulls = nulls and self.nulls
        if isinstance(cut, np.ndarray):
            kept = cut == is_left
            levels = kept if self.levels is None else kept & self.levels
            return replace(self, levels=levels, nulls=nulls)
        if is_left:
            return replace(self, high=min(self.high, cut), nulls=nulls)
        return replace(self, low=max(self.low, cut), nulls=nulls)


#: The sides of the variables that were cut, by position, in the order first cut.
Box: TypeAlias = dict[int, Side]


def boxes(structure: Structure, variables: Sequence[Variable], cuts: Floats) -> Iterator[Box]:
    """Each node's box, in node order, with numeric variables cut at `cuts`."""
    waiting: list[Box] = [{}]
    for node, column in enumerate(structure.columns.tolist()):
        box = waiting.pop()
        yield box
        if column < 0:
            continue
        variable, flags = variables[column], int(structure.flags[node])
        cut: float | Bools = float(cuts[node])
        if variable.is_category:
            cut = structure.levels_left(node, len(variable.levels))
        for is_left in (False, True):
            nulls = bool(flags & _core.SAW_NULLS) and bool(flags & _core.NULLS_LEFT) == is_left
            waiting.append(box | {column: box.get(column, Side()).narrowed(cut, is_left, nulls)})


@dataclass(frozen=True)
class Wording:
    """Puts boxes into words. A missing value meets a condition only where that says so."""

    variables: Sequence[Variable]
    ordinal: Sequence[str]
    #: How many levels to list before counting the rest; None for all.
    most_levels: int | None = None

    def rule(self, box: Box) -> str:
        def clause(column: int, side: Side) -> str:
            text = self.condition(column, side)
            return f"({text})" if len(box) > 1 and text.endswith(" or missing") else text

        return " and ".join(clause(*item) for item in box.items()) or "all"

    def condition(self, column: int, side: Side) -> str:
        variable = self.variables[column]
        if side.levels is None:
            nothing = side.low >= ABOVE_ALL
            everything = side.low == -math.inf and side.high >= ABOVE_ALL
        else:
            nothing, everything = not side.levels.any(), bool(side.levels.all())
        if everything:
            return f"{variable.name} is not missing"
        if nothing:
            return f"{variable.name} is missing"
        text = _range(variable, side) if side.levels is None else self._set(variable, side.levels)
        return f"{text} or missing" if side.nulls else text

    def _set(self, variable: Variable, chosen: Bools) -> str:
        name, labels = variable.name, variable.levels
        inside, outside = np.flatnonzero(chosen), np.flatnonzero(~chosen)
        first, last = inside[0], inside[-1]
        if len(inside) == 1:
            return f"{name} = {labels[first]}"
        if name in self.ordinal and last - first + 1 == len(inside):
            if last == len(labels) - 1:
                return f"{name} >= {labels[first]}"
            lower = f"{labels[first]} <= " if first > 0 else ""
            return f"{lower}{name} <= {labels[last]}"
        if len(inside) <= max(len(outside), SHORT_SET):
            return f"{name} in {self._list(labels, inside)}"
        if len(outside) == 1:
            return f"{name} != {labels[outside[0]]}"
        return f"{name} not in {self._list(labels, outside)}"

    def _list(self, labels: Sequence[str], codes: np.ndarray) -> str:
        shown = [labels[code] for code in codes[: self.most_levels]]
        rest = [f"and {len(codes) - len(shown):,} more"] if len(codes) > len(shown) else []
        # A comma inside a label would read as two levels.
        return "{" + ", ".join([f'"{s}"' if "," in s else s for s in shown] + rest) + "}"


def _range(variable: Variable, side: Side) -> str:
    name = variable.name
    if variable.kind == "boolean":
        return f"{name} is {'true' if side.low >= 0 else 'false'}"

    def show(value: float) -> str:
        if variable.kind == "number":
            return repr(value + 0.0).removesuffix(".0")
        return variable.describe(value)

    if side.high >= ABOVE_ALL:
        return f"{name} > {show(side.low)}"
    lower = f"{show(side.low)} < " if side.low > -math.inf else ""
    return f"{lower}{name} <= {show(side.high)}"
