"""Pseudo-weights capped at one of their quantiles, with their totals of x kept."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from survey_rs._errors import warn
from survey_rs._frames import Bools, Floats
from survey_rs.nonprob.logistic import CALIBRATION_GAP, REPLICATE_RIDGE, SLIGHT_RIDGE
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.scores import Basis, Scores
from survey_rs.nonprob.weighting import Influence, Weighting
from survey_rs.terms.matrix import ModelMatrix
from survey_rs.weighting.equations import Equations

#: A cap under which the totals cannot be met is raised by this factor, until they can.
CAP_STEP = 1.1


@dataclass(frozen=True, eq=False)
class Trimmed(Weighting):
    """What is cut is raked back over the other weights, so the `inner` weights' totals stay."""

    samples: Samples
    inner: Weighting
    #: In multiples of the mean weight.
    cap: float

    @classmethod
    def at(cls, inner: Weighting, quantile: float) -> Self:
        weights = inner.weights / inner.weights.mean()
        wanted = float(np.quantile(weights[weights > 0], quantile, method="inverted_cdf"))
        trimmed = cls(inner.samples, inner, wanted)
        while trimmed.cap < weights.max() and not trimmed._solution[2]:
            trimmed = replace(trimmed, cap=CAP_STEP * trimmed.cap)
        if trimmed.cap > wanted:
            warn(
                f"trim={quantile:g} would cap the weights at {wanted:.3g} times their mean, where "
                f"they cannot keep their totals, so the cap is {trimmed.cap:.3g} times. To trim "
                "harder, merge the levels that have few volunteers, or pass calibrate=False."
            )
        return trimmed

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.inner.name}, capped at {self.cap:.3g} times the mean"

    @cached_property
    def factors(self) -> Floats:
        return self._solution[0] / self.samples.weights

    @property
    def log_odds(self) -> tuple[Floats, Floats]:
        return self.inner.log_odds

    @property
    def width(self) -> int:
        return self.inner.width

    def refit(self, weights: Floats, reference_weights: Floats) -> Floats:
        start = self.inner.refit(weights, reference_weights)
        return self._capped(start, weights / self.samples.weights, REPLICATE_RIDGE)[0]

    def pull_back(self, scores: Scores) -> Influence:
        """A capped row's residual from x does not move with the propensity. All else does."""
        matrix, patterns, is_free = self._matrix, self.samples.patterns, self._solution[1]
        free = Basis(matrix, patterns.sample, self.samples.weights * is_free)
        information = patterns.sample_sums(self.weights * is_free)
        slopes = matrix.inverse_information(information) @ scores.products(free)
        residuals = scores + Scores.of_term(replace(free, factors=-self.factors), slopes)
        kept = Scores.of_term(replace(free, factors=self.inner.factors), slopes)
        sample, reference = self.inner.pull_back(residuals.scaled(is_free) + kept)
        return sample + residuals.scaled(~is_free), reference

    @cached_property
    def _matrix(self) -> ModelMatrix:
        return self.inner.margins or ModelMatrix([], self.samples.patterns.predictors.height)

    @cached_property
    def _solution(self) -> tuple[Floats, Bools, bool]:
        return self._capped(self.inner.weights, np.ones(self.samples.height), SLIGHT_RIDGE)

    def _capped(self, start: Floats, copies: Floats, ridge: float) -> tuple[Floats, Bools, bool]:
        """The weights, the rows below the cap, and whether the totals are met.

        Each row stands for `copies` volunteers. A row that has reached the cap stays there.
        """
        matrix, patterns, unit = self._matrix, self.samples.patterns, start.mean()
        start, limits, zeros = start / unit, self.cap * copies, np.zeros(matrix.width)
        weights, is_free, is_met = start, np.ones(len(start), bool), True
        while (is_over := is_free & (weights > limits * (1 + 1e-12))).any():
            is_free = is_free & ~is_over
            totals = matrix.transposed(patterns.sample_sums(start - limits * ~is_free))
            free, penalty = patterns.sample_sums(start * is_free), ridge * np.eye(matrix.width)
            equations = Equations("poisson", matrix, free, totals, (penalty, zeros))
            solution = equations.solve(zeros)
            is_met = not equations.unmet(solution, CALIBRATION_GAP * len(start))
            if not is_met and (ridge == SLIGHT_RIDGE or not np.isfinite(solution.means).all()):
                break
            weights = np.where(is_free, start * solution.means[patterns.sample], limits)
        return unit * weights, is_free, is_met
