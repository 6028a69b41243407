"""Finds the coefficients that rest on one cluster.

A fit leaves no total residual in a level. If the level lies in one cluster, its sampling error
therefore never reaches the design variance, and the standard error is far too small.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from survey_rs._errors import listing
from survey_rs._frames import Bools, Floats, Predictors
from survey_rs._frames.products import TermValues
from survey_rs._variance import Scheme
from survey_rs.terms.layout import Layout
from survey_rs.terms.matrix import Indicators, ModelMatrix, take_rows
from survey_rs.terms.products import cells_of

#: About this many rows are looked at first, which clears most columns.
SCREENED_ROWS = 1024
#: The unit of a row that was taken with certainty, and so has no sampling error.
CERTAIN = -1
#: A mean square of standardized columns below this is rounding error, and so is an entry of a unit
#: direction below the second.
VANISHING, INVOLVED = 1e-11, 1e-5


@dataclass(frozen=True, eq=False)
class SingleClusterTerms:
    """Per column of a layout, why it has no standard error."""

    #: Its rows lie in one cluster.
    in_one_cluster: Bools
    #: Those of its reference level do. Such columns can still be compared with each other.
    reference_in_one_cluster: Bools

    @classmethod
    def none(cls, width: int) -> Self:
        return cls(np.zeros(width, bool), np.zeros(width, bool))

    @classmethod
    def find(cls, layout: Layout, predictors: Predictors, units: np.ndarray) -> Self:
        single, reference = np.zeros((2, layout.width), bool)
        rows = _Rows(units)
        nulls: dict[int, Bools] = {}
        suspects: set[int] = set()
        for position, variable in enumerate(layout.variables):
            start, count = int(layout.starts[position]), int(layout.counts[position])
            values, block = predictors.stored(position), slice(start, start + count)
            if layout.indicated[position] and count:
                nulls[start + count - 1] = predictors.is_null(position)
            if variable.factors:
                suspects |= _suspects(values, rows)
                continue
            if variable.is_category:
                cells = rows.cells_in_one(values, count + 1)
                single[block], reference[block] = cells[1:], cells[0]
                single[0] |= cells[0]
                continue
            if (usual := rows.value_outside_one(values)) is not None:
                single[start] = True
                single[0] |= usual != 0
            if layout.indicated[position]:
                known, unknown = rows.cells_in_one(nulls[start + 1].view(np.uint8), 2)
                # With two values, each in one cluster, the line passes through both.
                known |= usual is not None and is_one_unit(units[values == usual])
                single[start + 1] |= unknown
                single[[0, start, start + 1]] |= known
        # Two indicators that differ in one cluster alone are told apart by that cluster.
        for first, second in combinations(nulls, 2):
            single[[first, second]] |= rows.differ_in_one(nulls[first], nulls[second])
        if suspects:
            single |= _lost_without(layout.matrix(predictors, standardized=True), units, suspects)
        return cls(single, reference)

    @property
    def columns(self) -> Bools:
        return self.in_one_cluster | self.reference_in_one_cluster

    def note(self, layout: Layout, estimable: Bools) -> str | None:
        """What users are told of those `estimable` terms that have no standard error."""
        lacking = self.columns & estimable
        if not (lacking.any() and (terms := layout.terms(lacking))):
            return None
        note = (
            f"No standard error for {listing(terms, 8)}: each rests on the rows of one cluster, "
            "whose sampling error cannot be estimated. Merge rare levels, or drop those rows."
        )
        if names := layout.names(layout.touched(self.reference_in_one_cluster)):
            note += f" For {listing(names)} that is the reference level; put another first."
        return note

    def rows(self, layout: Layout, predictors: Predictors, positions: Iterable[int]) -> Bools:
        """The rows whose mean rests on one cluster, through one of these variables."""
        lacking, plain = np.zeros(predictors.height, bool), layout.plain
        if not self.columns.any():
            return lacking
        single, reference = (
            np.bincount(layout.columns, flags, plain.width) > 0
            for flags in (self.in_one_cluster, self.reference_in_one_cluster)
        )
        matrix = plain.matrix(predictors)
        for position in set(positions) & set(plain.touched(single | reference)):
            own, variable = plain.owners == position, plain.variables[position]
            if reference[own].any():
                lacking |= predictors.columns[position] == 0
            elif single[0] and not variable.is_category:
                # The rows in one cluster may be those in which all its columns are zero.
                lacking[:] = True
            for column in np.flatnonzero(own & single):
                lacking |= matrix.times(np.arange(plain.width) == column) != 0
        return lacking


def _suspects(values: TermValues, rows: "_Rows") -> set[int]:
    """The units that hold all of a term's cell, all its nulls, or all of a number's departures."""
    cells, shape = cells_of(values)
    groupings = [(cells, math.prod(shape))] if shape else []
    if values.has_nulls:
        groupings.append((values.nulls.view(np.uint8), 2))
    found = [rows.units[rows.cells_in_one(codes, count).take(codes)] for codes, count in groupings]
    for factor in values.factors:
        for column in [] if factor.variable.is_category else factor.numbers:
            if (usual := rows.value_outside_one(column)) is not None:
                found.append(rows.units[column != usual])
    return {unit for units in found for unit in np.unique(units).tolist()}


def _lost_without(matrix: ModelMatrix, units: np.ndarray, suspects: set[int]) -> Bools:
    """The coefficients that cannot be estimated without one of these units.

    A cell of a reference level has no column, so the combinations of columns are solved for.
    """
    lost, floor = np.zeros(matrix.width, bool), VANISHING * matrix.height
    whole = matrix.gram(np.ones(matrix.height))
    # The standardized columns where the plain ones are zero, which is the intercept's row.
    origin = np.zeros(matrix.width)
    origin[0], start = 1, 1
    for block in matrix.blocks:
        if not isinstance(block, Indicators):
            origin[start] = -block.centre * block.scale
        start += block.width
    for unit in suspects:
        inside = np.flatnonzero(units == unit)
        own = ModelMatrix(take_rows(matrix.blocks, inside), len(inside)).gram(np.ones(len(inside)))
        squares, directions = np.linalg.eigh(whole - own)
        vanishing = directions[:, squares < floor]
        squares, directions = np.linalg.eigh(vanishing.T @ own @ vanishing)
        moves = vanishing @ directions[:, squares > floor]
        moves[0] = origin @ moves / np.abs(origin).max()
        lost |= (np.abs(moves) > INVOLVED).any(1)
    return lost


def sampling_units(scheme: Scheme) -> np.ndarray:
    """Each row's unit at the first stage that did not take it with certainty, or `CERTAIN`."""
    stage = scheme.structure.first_random_stage
    units = stage.row_units.take(scheme.row_numbers)
    if not (certain := stage.fractions == 1).any():
        return units
    return np.where(certain.take(stage.strata.take(units)), CERTAIN, units.astype(np.int64))


@dataclass(frozen=True, eq=False)
class _Rows:
    units: np.ndarray

    @property
    def _screened(self) -> slice:
        return slice(None, None, max(len(self.units) // SCREENED_ROWS, 1))

    def cells_in_one(self, codes: np.ndarray, count: int) -> Bools:
        """Per code, whether it has rows and all lie in one unit. Large codes count as the last."""
        for rows in (self._screened, slice(None)):
            cells, units = np.minimum(codes[rows], count - 1, dtype=np.intp), self.units[rows]
            some = np.full(count, CERTAIN)
            some[cells] = units
            in_several = np.bincount(cells, units != some.take(cells), count) > 0
            if in_several.all():
                break
        return ~in_several & (some != CERTAIN)

    def value_outside_one(self, values: Floats) -> float | None:
        """The value of a number that departs from it in one unit alone, as a Boolean may."""
        for rows in (self._screened, slice(None)):
            known = ~np.isnan(values[rows])
            seen, units = values[rows][known], self.units[rows][known]
            if not len(seen):
                continue
            # Of two rows in different units, at least one has the usual value.
            usual = [v for v in seen[[0, (units != units[0]).argmax()]] if _alike(units[seen != v])]
            if not usual:
                return None
        found = [v for v in usual if is_one_unit(units[seen != v])] if len(seen) else []
        return max(map(float, found), key=abs, default=None)

    def differ_in_one(self, first: Bools, second: Bools) -> bool:
        screened = self._screened
        if not _alike(self.units[screened][first[screened] != second[screened]]):
            return False
        return is_one_unit(self.units[first != second])


def _alike(units: np.ndarray) -> bool:
    return bool((units == units[:1]).all())


def is_one_unit(units: np.ndarray) -> bool:
    return len(units) > 0 and units[0] != CERTAIN and _alike(units)
