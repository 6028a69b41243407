"""The convex losses whose minima are logistic propensities."""

from dataclasses import dataclass
from typing import TypeAlias

from survey_rs._errors import SurveyError
from survey_rs._frames import Floats
from survey_rs.terms.matrix import ModelMatrix
from survey_rs.weighting.equations import Equations, Solution

#: One value for the volunteers, and one for the reference.
Pair: TypeAlias = tuple[Floats, Floats]


@dataclass(frozen=True)
class PropensityLoss:
    """The equations Σ (a·s + b·w)·μ(x'θ)·x = Σ (c·s + d·w)·x, over the rows of both samples.

    s and w are a row's weights among the volunteers and in the reference. The log odds of
    volunteering are η = sign·x'θ, and a volunteer's factor is floor + exp(−η).
    """

    family: str
    #: (a, b) and (c, d).
    fitted: tuple[int, int]
    target: tuple[int, int]
    sign: int = 1
    floor: float = 0.0

    def equations(self, matrix: ModelMatrix, weights: Pair, ridge: Pair) -> Equations:
        (a, b), (c, d), (sample, reference) = self.fitted, self.target, weights
        totals = matrix.transposed(c * sample + d * reference)
        return Equations(self.family, matrix, a * sample + b * reference, totals, ridge)

    def slopes(self, means: Floats) -> Pair:
        """The loss's derivative in each row's η, per unit of s and per unit of w."""
        (a, b), (c, d) = self.fitted, self.target
        return self.sign * (a * means - c), self.sign * (b * means - d)


#: Chen, Li and Wu's pseudo-likelihood, Σ w·p·x = Σ s·x, and calibration, Σ s·x / p = Σ w·x.
PSEUDO_LIKELIHOOD = PropensityLoss("binomial", fitted=(0, 1), target=(1, 0), floor=1.0)
CALIBRATED = PropensityLoss("poisson", fitted=(1, 0), target=(-1, 1), sign=-1, floor=1.0)
#: Their limits as the population grows.
PSEUDO_LIKELIHOOD_LIMIT = PropensityLoss("poisson", fitted=(0, 1), target=(1, 0))
RAKING = PropensityLoss("poisson", fitted=(1, 0), target=(0, 1), sign=-1)
#: Logistic regression of which sample a row is in.
STACKED = PropensityLoss("binomial", fitted=(1, 1), target=(1, 0))


def converged(solution: Solution, where: str = "") -> Solution:
    if solution.status != "converged":
        raise SurveyError(
            f"The propensity's fit did not converge{where}. Null any extreme code in x, merge "
            "small levels, or use fewer variables."
        )
    return solution
