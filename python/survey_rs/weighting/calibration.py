"""Weights adjusted to meet known totals (Deville and Särndal 1992)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError, listing
from survey_rs._frames import Floats, Indices
from survey_rs._jobs import thread_count
from survey_rs._linalg import solve
from survey_rs._variance import Scheme
from survey_rs.terms.matrix import ModelMatrix, take_rows
from survey_rs.weighting.equations import Equations

Method: TypeAlias = Literal["raking", "linear"]

#: The most totals whose cross-products are held at once: 200 MB, and seconds to factor.
MAX_TOTALS = 5_000
#: A total is met within this share of the population. That is a hundred times the solver's error,
#: and less than one person in the world.
TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Calibration:
    """Multiplies each weight d by exp(x'λ) (raking) or 1 + x'λ (linear), so that Σ w x = totals.

    Rows with the same x share a cell, so a solve costs one pass over the rows and little more.
    """

    method: Method
    #: The weights before, and each row's cell. Rows in the cell after the last keep their weights.
    start: Floats
    cells: Indices
    #: Each cell's x, in columns of size about one, and their names and totals.
    matrix: ModelMatrix
    names: tuple[str, ...]
    totals: Floats

    def independent(self) -> tuple[Self, Floats]:
        """This step without the columns that earlier ones determine, and the totals it implies."""
        products = self.matrix.gram(np.ones(self.matrix.height))
        solution, dependent = solve(products, self.totals)
        kept = np.delete(np.arange(len(self.totals)), dependent)
        matrix, names = replace(self.matrix, dropped=dependent), tuple(self.names[j] for j in kept)
        return replace(
            self, matrix=matrix, names=names, totals=self.totals[kept]
        ), products @ solution

    def apply(self, weights: Floats, where: str = "") -> Floats:
        """These weights, calibrated. `where` says in an error which they are."""
        factors = self._factors(self._by_cell(weights), where)
        return weights * np.append(factors, 1.0).take(self.cells)

    def pull_back(self, scores: Floats, weights_after: Floats) -> Floats:
        """Turns scores w·z into w·(z − x'B), where B regresses z on x under the weights before."""
        z = np.divide(scores, weights_after, out=np.zeros_like(scores), where=weights_after != 0)
        slopes = self._inverse_information @ self.matrix.transposed(self._by_cell(self.start * z))
        return scores - weights_after * np.append(self.matrix.times(slopes), 0.0).take(self.cells)

    def leverage(self, scheme: Scheme, weights_after: Floats) -> tuple[Floats, Floats]:
        """That of the regression estimator ℓ'B, where ℓ is the totals, on the scheme's rows."""
        rows = np.flatnonzero(self.cells < self.matrix.height).astype(np.uint32)
        blocks = take_rows(self.matrix.blocks, self.cells.take(rows))
        matrix = replace(self.matrix, blocks=blocks, height=len(rows))
        start, after = self.start.take(rows), weights_after.take(rows)
        unit, sampled = start.max(), scheme.take(rows).first_random_stage()
        changes, df = _core.calibration_leverage(
            sampled, matrix, start / unit, self.totals / unit, thread_count()
        )
        factors = np.ones(len(weights_after))
        factors[rows] += np.divide(
            changes * start, after, out=np.zeros(len(rows)), where=after != 0
        )
        return np.array([df]), factors

    @cached_property
    def _inverse_information(self) -> Floats:
        return self.matrix.inverse_information(self._by_cell(self.start))

    def _by_cell(self, values: Floats) -> Floats:
        sums = np.bincount(self.cells, values, self.matrix.height + 1)
        return sums[:-1].astype(np.float64, copy=False)

    def _factors(self, weights: Floats, where: str) -> Floats:
        if self.method == "raking":
            base, equations = 0, Equations("poisson", self.matrix, weights, self.totals)
        else:
            gaps = self.totals - self.matrix.transposed(weights)
            base, equations = 1, Equations("gaussian", self.matrix, weights, gaps)
        solution = equations.solve(np.zeros(len(self.totals)))
        factors = base + solution.means
        population = np.abs(weights * factors).sum()
        if not (unmet := equations.unmet(solution, TOLERANCE * population)):
            return factors
        stopped = (
            ", or the search for them did not converge"
            if solution.status == "not converged"
            else ""
        )
        raise SurveyError(
            f"No {self.method} weights{where} meet the totals for "
            f"{listing(self.names[column] for column in unmet)}{stopped}. The sample has too few "
            "rows there, or the totals contradict each other: merge small levels."
        )


def check_size(totals: int) -> None:
    if totals > MAX_TOTALS:
        raise SurveyError(
            f"There are {totals:,} totals to calibrate to; the limit is {MAX_TOTALS:,}. Use fewer."
        )
