"""The equations behind every logistic propensity."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats
from survey_rs._jobs import thread_count
from survey_rs.terms.matrix import ModelMatrix


class Solution(NamedTuple):
    coefficients: Floats
    status: Literal["converged", "separated", "not converged"]
    #: Per row, μ(x'θ) and its derivative.
    means: Floats
    variances: Floats


@dataclass(frozen=True, eq=False)
class Equations:
    """Σ w·μ(x'θ)·x = totals, where μ is the family's inverse link: t, expit t or exp t.

    They make a convex loss stationary, and the core's Newton solver reads these fields by name.
    """

    family: str
    matrix: ModelMatrix
    weights: Floats
    totals: Floats
    #: P and c, which add ½·(θ − c)'P(θ − c) to the loss.
    ridge: tuple[Floats, Floats] | None = None

    def solve(self, start: Floats) -> Solution:
        """A column that the earlier ones determine keeps its `start`, and may miss its total."""
        return Solution(*_core.solve_equations(self, start, thread_count()))

    def unmet(self, solution: Solution, tolerance: float) -> list[int]:
        """The columns that miss their totals by more than `tolerance`, the worst first."""
        gaps = np.abs(self.matrix.transposed(self.weights * solution.means) - self.totals)
        return [int(j) for j in np.argsort(-gaps) if not gaps[j] < tolerance]
