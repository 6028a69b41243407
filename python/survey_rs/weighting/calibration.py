"""Weights adjusted to meet known totals (Deville and Särndal 1992)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames import Floats, Indices
from survey_rs._jobs import thread_count
from survey_rs._variance import NO_GROUP, Grouping, Scheme
from survey_rs._variance.steps import (
    Linearization,
    Regression,
    ReplicateBatch,
    Sparse,
    Step,
    cell_sums,
    scaled_by_cell,
)
from survey_rs.terms.matrix import ModelMatrix, take_rows
from survey_rs.weighting import fallbacks
from survey_rs.weighting.system import UNBOUNDED, Bounds, Method, System

#: The most totals whose cross-products are held at once: 200 MB, and seconds to factor.
MAX_TOTALS = 5_000


class Wave(NamedTuple):
    """Cells that are calibrated alone."""

    system: System
    cells: slice
    #: Says in a message which wave it is, if there are several.
    place: str


@dataclass(frozen=True, eq=False)
class Calibration(Step):
    """Multiplies each weight d by exp(x'λ) (raking) or 1 + x'λ (linear), so that Σ w x = totals.

    Rows with the same x share a cell, so a solve costs one pass over the rows and little more.
    """

    has_leverage = True

    method: Method
    #: The weights before, and each row's cell. Rows in the cell after the last keep their weights.
    start: Floats
    cells: Indices
    #: Each cell's x, in columns of size about one; their names; and their totals, wave after wave.
    matrix: ModelMatrix
    names: tuple[str, ...]
    totals: Floats
    bounds: Bounds = UNBOUNDED
    #: The columns of the frame that it reads.
    variables: tuple[str, ...] = ()
    #: Each wave's name and first cell, if there are several.
    wave_names: tuple[str, ...] = ()
    wave_starts: tuple[int, ...] = (0,)
    #: How far each total may be from what the others imply, and the unit of its column. Without
    #: them, a total that the others determine is ignored.
    slack: Floats | None = None
    units: Floats | None = None

    @cached_property
    def waves(self) -> list[Wave]:
        totals = self.totals.reshape(len(self.wave_starts), -1)
        places = [f" in {name}" for name in self.wave_names] or [""]
        ends = pairwise((*self.wave_starts, self.matrix.height))
        found = []
        for own, place, (first, end) in zip(totals, places, ends, strict=True):
            cells = slice(first, end)
            blocks = take_rows(self.matrix.blocks, cells)  # type: ignore[arg-type]
            matrix = replace(self.matrix, blocks=blocks, height=end - first)
            system = System.of(self.method, matrix, own, self._start_by_cell[cells], self.bounds)
            found.append(Wave(system, cells, place))
        return found

    def independent(self) -> tuple[Self, Floats]:
        """This step, ignoring the totals that others determine, and the totals that it reaches."""
        step = replace(self, slack=None)
        return step, np.concatenate(step.reached(step.after))

    def reached(self, weights: Floats) -> list[Floats]:
        """Each wave's Σ w x under these weights."""
        (sums,) = self._by_cell([weights])
        return [wave.system.matrix.transposed(sums[wave.cells]) for wave in self.waves]

    def apply(self, weights: Floats) -> Floats:
        sums = self._start_by_cell if weights is self.start else self._by_cell([weights])[0]
        solutions = [system.solve([sums[cells]])[0] for system, cells, _ in self.waves]
        failures = [
            fallbacks.Failure(system, sums[cells], place)
            for (system, cells, place), solution in zip(self.waves, solutions, strict=True)
            if not solution.converged
        ]
        if failures:
            raise fallbacks.unmet(failures, self.names)
        self._check_agreement(np.concatenate([solution.gaps for solution in solutions]))
        factors = np.concatenate([solution.factors for solution in solutions])
        return scaled_by_cell([weights], self.cells, [factors])[0]

    def repeat(self, batch: ReplicateBatch) -> ReplicateBatch:
        # Each replicate's sums make way for its factors, wave by wave.
        by_cell = self._by_cell(batch.weights)
        for wave in self.waves:
            sets = [sums[wave.cells] for sums in by_cell]
            found = wave.system.sweep(sets)
            left = [at for at, factors in enumerate(found) if factors is None]
            solved = self._solved(
                wave, [sets[at] for at in left], [batch.numbers[at] for at in left]
            )
            for sums, factors in zip(sets, found, strict=True):
                sums[:] = next(solved) if factors is None else factors
        return replace(batch, weights=scaled_by_cell(batch.weights, self.cells, by_cell))

    @property
    def factor_cells(self) -> Indices:
        return self.cells

    def pooled(self, rows: Indices, start: Floats) -> Self:
        return replace(self, start=start, cells=self.cells.take(rows))

    def _solved(self, wave: Wave, sets: list[Floats], numbers: list[int]) -> Iterator[Floats]:
        """The factors of these replicates in turn, each as near to the totals as it can come."""
        whole = np.flatnonzero(~_lacks_a_level(wave.system, sets)).tolist()
        solutions = dict(zip(whole, wave.system.solve([sets[at] for at in whole]), strict=True))
        for at, number in enumerate(numbers):
            if at not in solutions or not solutions[at].converged:
                where = f"{wave.place} in replicate {number + 1}"
                solutions[at] = fallbacks.in_replicate(wave.system, sets[at], self.names, where)
            yield solutions[at].factors

    def _linearize(self) -> Linearization:
        """Scores w·z become w·(z − x'B), where B regresses z on x under the weights before."""
        from scipy.sparse import block_diag, csr_array

        slots, columns = zip(*(wave.system.sparse() for wave in self.waves), strict=True)
        x = slots[0] if len(slots) == 1 else csr_array(block_diag(slots))
        x.resize((x.shape[0] + 1, x.shape[1]))
        solve = partial(_slopes, self._informations, columns)
        loadings = np.divide(
            self.start, self.after, out=np.zeros(len(self.cells)), where=self.after != 0
        )
        return Linearization([Regression(self.cells, x, solve, loadings, self.after)])

    @property
    def regressed(self) -> Grouping:
        sizes = np.diff([*self.wave_starts, self.matrix.height])
        waves = np.append(np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes), NO_GROUP)
        return Grouping(waves.take(self.cells), len(sizes))

    def leverage(self, scheme: Scheme, weights_after: Floats, /) -> tuple[Floats, Floats]:
        """That of the regression estimator ℓ'B, where ℓ is the totals, on the scheme's rows."""
        df, factors, waves = [], np.ones(len(weights_after)), self.regressed.codes
        for number, (system, cells, _) in enumerate(self.waves):
            rows = np.flatnonzero(waves == number).astype(np.uint32)
            kept = sorted(self._informations[number].independent())
            dropped = np.delete(np.arange(len(system.totals)), kept).tolist()
            blocks = take_rows(system.matrix.blocks, self.cells.take(rows) - np.uint32(cells.start))
            matrix = replace(system.matrix, blocks=blocks, height=len(rows), dropped=dropped)
            start, after = self.start.take(rows), weights_after.take(rows)
            unit, sampled = start.max(), scheme.take(rows).first_random_stage()
            changes, own_df = _core.calibration_leverage(
                sampled, matrix, start / unit, system.totals[kept] / unit, thread_count()
            )
            factors[rows] += np.divide(
                changes * start, after, out=np.zeros(len(rows)), where=after != 0
            )
            df.append(own_df)
        return np.array(df), factors

    @cached_property
    def _informations(self) -> list[_core.Information]:
        weights = self._start_by_cell
        return [_core.Information(w.system, weights[w.cells], thread_count()) for w in self.waves]

    @cached_property
    def _start_by_cell(self) -> Floats:
        return self._by_cell([self.start])[0]

    def _by_cell(self, sets: Sequence[Floats]) -> list[Floats]:
        return cell_sums(sets, self.cells, self.matrix.height)

    def _check_agreement(self, gaps: Floats) -> None:
        if self.slack is None or self.units is None:
            return
        sizes = np.concatenate([wave.system.sizes for wave in self.waves])
        if not (contradicted := np.abs(gaps) > self.slack + 2e-11 * sizes).any():
            return
        at = int(contradicted.argmax())
        wave, column = divmod(at, len(self.names))
        asked, implied = (
            np.array([self.totals[at], self.totals[at] - gaps[at]]) * self.units[column]
        )
        raise SurveyError(
            f"The total for {self.names[column]!r}{self.waves[wave].place}, {asked:,.10g}, "
            f"contradicts the other margins, which in this sample fix it at {implied:,.10g}. Check "
            "those totals, or drop one of the margins."
        )


def _lacks_a_level(system: System, sets: Sequence[Floats]) -> np.ndarray:
    """For each set of the cells' weights, whether a level that has a count has no weight."""
    lacking = np.zeros(len(sets), bool)
    for block, columns in system.margins:
        sums = np.array(cell_sums(sets, block.values.astype(np.uint32), block.levels))
        lacking |= ((sums <= 0) & (system.totals[columns] > 0)).any(axis=1)
    return lacking


def _slopes(
    informations: Sequence[_core.Information], columns: Sequence[Sparse], sums: Floats
) -> Floats:
    """Each wave's regression, from sums by slot to effects by slot."""
    parts = zip(informations, columns, np.split(sums, len(columns)), strict=True)
    return np.vstack([own @ information.solve(own.T @ part) for information, own, part in parts])


def check_size(totals: int) -> None:
    if totals > MAX_TOTALS:
        raise SurveyError(
            f"There are {totals:,} totals to calibrate to; the limit is {MAX_TOTALS:,}. Use fewer."
        )
