"""Weights adjusted to meet known totals (Deville and Särndal 1992)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from survey_rs._errors import SurveyError, listing
from survey_rs._frames import Floats, Indices

MAX_ITERATIONS = 100
TOLERANCE = 1e-11


@dataclass(frozen=True, eq=False)
class Calibration:
    """Multiplies each weight d by exp(x'λ) (raking) or 1 + x'λ (linear), so that Σ w x = totals.

    Rows with the same x share a cell, so a solve costs one pass over the rows and little more.
    """

    method: Literal["raking", "linear"]
    #: The weights before, and each row's cell.
    start: Floats
    cells: Indices
    #: Each cell's x, in linearly independent columns of similar size, and their names and totals.
    matrix: Floats
    names: tuple[str, ...]
    totals: Floats

    def apply(self, weights: Floats, where: str = "") -> Floats:
        return weights * self._multipliers(self._by_cell(weights), where).take(self.cells)

    def pull_back(self, scores: Floats, weights_after: Floats) -> Floats:
        """Turns scores w·z into w·(z − x'B), where B regresses z on x under the weights before."""
        z = np.divide(scores, weights_after, out=np.zeros_like(scores), where=weights_after != 0)
        slopes = self._inverse_information @ (self._by_cell(self.start * z) @ self.matrix)
        return scores - weights_after * (self.matrix @ slopes).take(self.cells)

    @cached_property
    def _inverse_information(self) -> Floats:
        return np.linalg.inv(self._information(self._by_cell(self.start))).astype(np.float64)

    def _information(self, weights: Floats) -> Floats:
        return (self.matrix.T * weights) @ self.matrix

    def _by_cell(self, values: Floats) -> Floats:
        return np.bincount(self.cells, values, len(self.matrix)).astype(np.float64, copy=False)

    def _multipliers(self, start: Floats, where: str) -> Floats:
        """Newton's method on the gaps to the totals, halving any step that widens them."""
        size = np.maximum(np.abs(self.totals), np.abs(start) @ np.abs(self.matrix))
        size[size == 0] = 1
        raking = self.method == "raking"

        def at(solution: Floats) -> tuple[Floats, Floats]:
            linear = self.matrix @ solution
            multipliers = np.exp(np.minimum(linear, 200)) if raking else 1 + linear
            return multipliers, (self.totals - (start * multipliers) @ self.matrix) / size

        solution = np.zeros(len(self.totals))
        multipliers, gaps = at(solution)
        for _ in range(MAX_ITERATIONS):
            if np.abs(gaps).max() <= TOLERANCE:
                return multipliers
            slope = self._information(start * multipliers if raking else start) / size[:, None]
            step = np.linalg.lstsq(slope, gaps, rcond=1e-13)[0]
            for fraction in 0.5 ** np.arange(50):
                if np.linalg.norm(at(solution + fraction * step)[1]) < np.linalg.norm(gaps):
                    solution = solution + fraction * step
                    break
            else:
                break
            multipliers, gaps = at(solution)
        worst = [self.names[j] for j in np.argsort(-np.abs(gaps)) if abs(gaps[j]) > TOLERANCE]
        raise SurveyError(
            f"No {self.method} weights{where} meet the totals for {listing(worst)}. The sample has "
            "too few rows there, or the totals contradict each other: merge small levels."
        )
