"""A propensity's weights, raked to the reference's totals of x, or to its size alone."""

from dataclasses import dataclass

import numpy as np

from survey_rs._frames import Floats
from survey_rs._variance.kish import effective_size
from survey_rs.nonprob import losses
from survey_rs.nonprob.logistic import (
    CALIBRATION_GAP,
    SLIGHT_RIDGE,
    Logistic,
    checked,
    eligible_of,
    main_effects_of,
    strangers,
)
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.scores import Scores
from survey_rs.nonprob.weighting import Influence, Weighting
from survey_rs.terms.matrix import ModelMatrix

#: Unasked, weights are raked only if the smaller sample has this many effective rows for each
#: total, up to a limit, and if they keep this share of their effective size.
ROWS_PER_TOTAL, MOST_TOTALS, LEAST_KEPT_SHARE = 4, 1000, 0.25
#: Per volunteer, the ridge for totals that cannot all be met. It closes most of each gap that can.
PARTIAL_RIDGE = 0.05


@dataclass(frozen=True, eq=False)
class Raked(Weighting):
    """Another weighting's factors, times exp(x'λ)."""

    samples: Samples
    name: str
    inner: Weighting
    raking: Logistic

    @property
    def factors(self) -> Floats:
        return self.raking.factors

    @property
    def log_odds(self) -> tuple[Floats, Floats]:
        sample, reference = self.inner.log_odds
        return sample + self.raking.log_odds[0], reference + self.raking.log_odds[1]

    @property
    def width(self) -> int:
        # The propensity's own columns span nearly all that raking adds.
        return max(self.inner.width, self.raking.width)

    @property
    def margins(self) -> ModelMatrix:
        return self.raking.matrix

    def refit(self, weights: Floats, reference_weights: Floats) -> Floats:
        start, factors = self.inner.refit(weights, reference_weights), self.inner.factors
        return self.raking.refit(start / np.where(factors > 0, factors, 1), reference_weights)

    def pull_back(self, scores: Scores) -> Influence:
        residuals, by_raking = self.raking.pull_back(scores)
        sample, by_propensity = self.inner.pull_back(residuals)
        return sample, by_raking + by_propensity


def scaled(inner: Weighting) -> Raked:
    """The same weights, with a variance that knows their sum to be the reference's."""
    intercept = ModelMatrix([], inner.samples.patterns.predictors.height)
    return _raked(inner, inner.name, inner.factors, intercept)


def raked(inner: Weighting) -> Raked:
    """Weights that meet every total, or else an error."""
    eligible = eligible_of(inner.samples)
    matrix, names = main_effects_of(inner.samples, eligible)
    fit = _raked(inner, f"{inner.name}, raked to the reference", inner.factors * eligible, matrix)
    checked(fit.raking, names, CALIBRATION_GAP, "leave out calibrate=True")
    return fit


def balanced(inner: Weighting) -> Raked:
    """Weights that meet every total if the volunteers can bear it, and else come near."""
    samples = inner.samples
    totals = sum(max(len(variable.levels) - 1, 1) for variable in samples.predictors.variables)
    is_too_many = totals > min(min(samples.effective_sizes) / ROWS_PER_TOTAL, MOST_TOTALS)
    if is_too_many or strangers(samples)[0].mean() > 0.5:
        return scaled(inner)
    eligible = eligible_of(samples)
    start, matrix = inner.factors * eligible, main_effects_of(samples, eligible)[0]

    def is_sound(fit: Raked) -> bool:
        if fit.raking.solution.status != "converged":
            return False
        return effective_size(fit.weights) > LEAST_KEPT_SHARE * effective_size(inner.weights)

    exact = _raked(inner, f"{inner.name}, raked to the reference", start, matrix)
    if not exact.raking.unmet(CALIBRATION_GAP) and is_sound(exact):
        return exact
    name = f"{inner.name}, raked towards totals that the volunteers cannot meet"
    partial = _raked(inner, name, start, matrix, PARTIAL_RIDGE * samples.height)
    return partial if is_sound(partial) else scaled(inner)


def _raked(
    inner: Weighting, name: str, start: Floats, matrix: ModelMatrix, ridge: float = SLIGHT_RIDGE
) -> Raked:
    samples = inner.samples
    # The loss is then of the order of the sample's size, as the ridges assume.
    unit = samples.height / samples.reference_weights.sum()
    penalty = np.diag([SLIGHT_RIDGE, *[ridge] * (matrix.width - 1)])
    raking = Logistic(samples, "raking", losses.RAKING, (start * unit, unit), matrix, penalty)
    return Raked(samples, name, inner, raking)
