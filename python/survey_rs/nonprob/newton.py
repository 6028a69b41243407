"""One convex problem behind every logistic propensity, and Newton's method for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from survey_rs._frames import Floats
from survey_rs._jobs import check_cancelled
from survey_rs.terms import ModelMatrix

MAX_STEPS = 100
LARGEST_LOG = 300

#: A convex function's values, slopes and curvatures.
Curve: TypeAlias = Callable[[Floats], tuple[Floats, Floats, Floats]]


def _linear(t: Floats) -> tuple[Floats, Floats, Floats]:
    return t, np.ones(len(t)), np.zeros(len(t))


def _exponential(t: Floats) -> tuple[Floats, Floats, Floats]:
    value = np.exp(np.minimum(t, LARGEST_LOG))
    return value, value, value


def _linear_and_exponential(t: Floats) -> tuple[Floats, Floats, Floats]:
    value = _exponential(t)[0]
    return t + value, 1 + value, value


def _softplus(t: Floats) -> tuple[Floats, Floats, Floats]:
    small = np.exp(-np.abs(t))
    slope = np.where(t > 0, 1, small) / (1 + small)
    return np.maximum(t, 0) + np.log1p(small), slope, small / (1 + small) ** 2


@dataclass(frozen=True)
class Form:
    """The loss Σ s·f(−η) over volunteers plus Σ w·g(η) over the reference; d = floor + exp(−η)."""

    f: Curve
    g: Curve
    floor: float = 0.0


#: Chen, Li and Wu's pseudo-likelihood, and the calibration equations Σ s·x / p = Σ w·x.
PSEUDO_LIKELIHOOD = Form(_linear, _softplus, 1.0)
CALIBRATED = Form(_linear_and_exponential, _linear, 1.0)
#: Their limits as the population grows. The second is raking.
PSEUDO_LIKELIHOOD_LIMIT = Form(_linear, _exponential)
CALIBRATED_LIMIT = Form(_exponential, _linear)
#: Logistic regression of which sample a row is in.
STACKED = Form(_softplus, _softplus)


@dataclass(frozen=True, eq=False)
class Problem:
    """A form's loss at η = Xθ, plus ½ (θ − start)' penalty (θ − start).

    Each row of X has a weight in both samples, which may be zero.
    """

    form: Form
    matrix: ModelMatrix
    sample: Floats
    reference: Floats
    penalty: Floats
    start: Floats

    def solve(self, guess: Floats | None = None) -> Floats:
        theta = self.start if guess is None else guess
        loss, slopes, curvatures = self.at(theta)
        size = float(np.abs(self.sample).sum())
        for _ in range(MAX_STEPS):
            check_cancelled()
            gradient = self.matrix.transposed(slopes) + self.penalty @ (theta - self.start)
            step = np.linalg.solve(self.hessian(curvatures), gradient)
            if abs(gradient @ step) <= 1e-14 * size:
                return theta - step
            for fraction in 0.5 ** np.arange(60):
                trial = self.at(theta - fraction * step)
                if trial[0] <= loss + 1e-15 * abs(loss):
                    break
            else:
                break
            theta, (loss, slopes, curvatures) = theta - fraction * step, trial
        return theta

    def at(self, theta: Floats) -> tuple[float, Floats, Floats]:
        """The objective, and each row's first and second derivative in η."""
        eta, shift = self.matrix.times(theta), theta - self.start
        own = [self.sample * part for part in self.form.f(-eta)]
        other = [self.reference * part for part in self.form.g(eta)]
        loss = own[0].sum() + other[0].sum() + shift @ self.penalty @ shift / 2
        # A published replicate weight may be negative; the step must still lead downhill.
        return float(loss), other[1] - own[1], np.maximum(own[2] + other[2], 0)

    def hessian(self, curvatures: Floats) -> Floats:
        gram = self.matrix.gram(curvatures)
        # Collinear columns leave it singular, to a rounding error that grows with its entries.
        return gram + self.penalty + np.diag(1e-13 * gram.diagonal())
