"""Propensities that are logistic in a model matrix, with their exact linearization."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from survey_rs._errors import SurveyError, counted, listing, warn
from survey_rs._frames import Bools, Floats
from survey_rs.nonprob import newton
from survey_rs.nonprob.overlap import MAX_UNSEEN_SHARE
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.weighting import Influence, Weighting
from survey_rs.terms import ModelMatrix

#: A ridge this slight moves no estimate. It keeps θ finite where no solution exists.
SLIGHT_RIDGE = 1e-7
#: In a replicate a rare level may lose all its rows in one sample; this holds it near its estimate.
REPLICATE_RIDGE = 0.01
#: The largest unmet estimating equation, as a share of the sample, that a fit may leave.
CALIBRATION_GAP, LIKELIHOOD_GAP = 1e-6, 0.01


@dataclass(frozen=True, eq=False)
class Logistic(Weighting):
    """The solution θ of a `problem` over the distinct rows of both samples."""

    samples: Samples
    name: str
    problem: newton.Problem
    theta: Floats
    #: What the problem multiplies each volunteer's weight by, and every reference weight.
    sample_scale: Floats
    reference_scale: float

    @classmethod
    def solve(
        cls,
        samples: Samples,
        name: str,
        form: newton.Form,
        matrix: ModelMatrix,
        penalty: Floats,
        scales: tuple[Floats, float],
        guess: Floats | None = None,
    ) -> Self:
        own = samples.patterns.sample_sums(scales[0] * samples.weights)
        other = samples.patterns.reference_sums(scales[1] * samples.reference_weights)
        start = np.zeros(matrix.width)
        start[0] = np.log(own.sum() / (other.sum() - form.floor * own.sum()))
        problem = newton.Problem(form, matrix, own, other, penalty, start)
        return cls(samples, name, problem, problem.solve(guess), *scales)

    @cached_property
    def factors(self) -> Floats:
        return self._factors(self._eta, self.samples.weights, self.samples.reference_weights)

    @property
    def log_odds(self) -> tuple[Floats, Floats]:
        return self._eta[self.samples.patterns.sample], self._eta[self.samples.patterns.reference]

    def refit(self, weights: Floats, reference_weights: Floats) -> Floats:
        patterns, problem = self.samples.patterns, self.problem
        # The ridge is recentred on θ, so the pull of the problem's own penalty is added back.
        penalty = problem.penalty + REPLICATE_RIDGE * np.eye(len(self.theta))
        pull = np.linalg.solve(penalty, problem.penalty @ (problem.start - self.theta))
        problem = replace(
            problem,
            sample=patterns.sample_sums(self.sample_scale * weights),
            reference=patterns.reference_sums(self.reference_scale * reference_weights),
            penalty=penalty,
            start=self.theta + pull,
        )
        eta = problem.matrix.times(problem.solve(self.theta))
        return weights * self._factors(eta, weights, reference_weights)

    def influence(self, z: Floats, slopes: Floats | None = None) -> Influence:
        patterns, matrix, form = self.samples.patterns, self.problem.matrix, self.problem.form
        moving = self.samples.weights * np.maximum(self.factors - form.floor, 0)
        gradient = matrix.transposed(
            patterns.sample_sums(moving * (z if slopes is None else slopes))
        )
        fitted = matrix.times(self._inverse_hessian @ gradient)
        own, other = self._slopes
        other = other * fitted[patterns.reference]
        if not form.floor:
            # These forms see the reference's weights only as shares.
            other -= np.average(other, weights=self.samples.reference_weights)
        # Each coefficient takes a row's worth of variation out of the scores.
        inflation = 1 / np.sqrt(1 - min(matrix.width / self.samples.height, 0.5))
        return inflation * (self.factors * z - own * fitted[patterns.sample]), other

    def total_influence(self, z: Floats) -> Influence:
        return self.influence(z) if self.problem.form.floor else super().total_influence(z)

    def project(self, reference_values: Floats) -> Floats:
        """At each volunteer, the regression of these values on the matrix, in the reference."""
        patterns, matrix = self.samples.patterns, self.problem.matrix
        weights = self.reference_scale * self.samples.reference_weights
        sums = matrix.transposed(patterns.reference_sums(weights * reference_values))
        return matrix.times(self._inverse_gram @ sums)[patterns.sample]

    def unmet_terms(self, tolerance: float) -> list[str]:
        """The columns whose estimating equations have no solution, the worst first."""
        gaps = np.abs(self.problem.matrix.transposed(self.problem.at(self.theta)[1]))
        terms = self.problem.matrix.layout.labels["term"]
        unmet = [
            int(j) for j in np.argsort(-gaps) if not gaps[j] <= tolerance * self.samples.height
        ]
        return [terms[j] for j in unmet if j or len(unmet) == 1]

    def _factors(self, eta: Floats, weights: Floats, reference_weights: Floats) -> Floats:
        form, eta = self.problem.form, eta[self.samples.patterns.sample]
        odds = np.exp(np.minimum(-eta, newton.LARGEST_LOG))
        if form.floor:
            return np.where(self.sample_scale > 0, form.floor + odds, 0.0)
        odds *= self.sample_scale
        return odds * (reference_weights.sum() / (weights * odds).sum())

    @cached_property
    def _eta(self) -> Floats:
        return self.problem.matrix.times(self.theta)

    @cached_property
    def _slopes(self) -> Influence:
        own, other = self.log_odds
        form = self.problem.form
        return self.sample_scale * form.f(-own)[1], self.reference_scale * form.g(other)[1]

    @cached_property
    def _inverse_hessian(self) -> Floats:
        return np.linalg.inv(self.problem.hessian(self.problem.at(self.theta)[2])).astype(float)

    @cached_property
    def _inverse_gram(self) -> Floats:
        return np.linalg.inv(self.problem.hessian(self.problem.reference)).astype(float)


def main_effects(samples: Samples, calibrate: bool, start: Floats | None = None) -> Logistic:
    """p logistic in x: by pseudo-likelihood, or so that the weights meet the reference's totals.

    With `start`, those factors are raked to the totals instead.
    """
    eligible = _eligible(samples)
    size = samples.reference_weights.sum()
    if start is not None or samples.population_size is None:
        form = newton.CALIBRATED_LIMIT if calibrate else newton.PSEUDO_LIKELIHOOD_LIMIT
        own = eligible * (1.0 if start is None else start * (samples.height / size))
        scales = own, samples.height / size
    else:
        form = newton.CALIBRATED if calibrate else newton.PSEUDO_LIKELIHOOD
        # Either loss is then of the order of the sample's size, as the ridges assume.
        unit = samples.height / size if calibrate else 1.0
        scales = eligible * unit, unit
    matrix = ModelMatrix.learn(samples.predictors, samples.weights * eligible)
    name = "calibrated logistic" if calibrate else "logistic"
    if (terms := np.count_nonzero(matrix.layout.spreads)) > samples.height / 2:
        raise SurveyError(
            f"{counted(samples.height, 'volunteer')} cannot support a {name} propensity with "
            f'{counted(int(terms), "term")}. Use fewer variables or levels, or learner="splines".'
        )
    ridge = SLIGHT_RIDGE * np.eye(matrix.width)
    fit = Logistic.solve(samples, name, form, matrix.on(samples.patterns.predictors), ridge, scales)
    if unmet := fit.unmet_terms(CALIBRATION_GAP if calibrate else LIKELIHOOD_GAP):
        raise SurveyError(
            f"No {name} propensity carries the volunteers to the reference in {listing(unmet)}: "
            "the two barely overlap there, or the volunteers outnumber the population that the "
            'reference estimates. Check the coding, merge small levels, or use learner="splines".'
        )
    return fit


def _eligible(samples: Samples) -> Bools:
    """The volunteers with no level or null that the reference lacks. Others stand for no one."""
    own, other = samples.predictors, samples.reference_predictors
    present, lacking = samples.reference_weights > 0, {}
    for position, variable in enumerate(own.variables):
        if variable.is_category:
            found = np.bincount(other.columns[position][present], minlength=2**16) > 0
            lacking[variable.name] = ~found.take(own.columns[position])
        else:
            lacking[variable.name] = own.is_null(position) & ~other.is_null(position)[present].any()
    left_out = np.any(list(lacking.values()), axis=0)
    names = listing(name for name, rows in lacking.items() if rows.any())
    problem = f"{counted(int(left_out.sum()), 'volunteer')} have nulls or levels in {names} that "
    if np.count_nonzero(~left_out) < 2:
        raise SurveyError(f"{problem}the reference lacks. Recode one file to match the other.")
    if np.average(left_out, weights=samples.weights) > MAX_UNSEEN_SHARE:
        warn(f"{problem}the reference lacks, and so get no weight. Recode them to keep them.")
    return ~left_out
