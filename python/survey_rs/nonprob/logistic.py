"""Propensities that are logistic in a model matrix, with their exact linearization."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survey_rs._errors import SurveyError, counted, listing, warn
from survey_rs._frames import Bools, Floats
from survey_rs._linalg import solve
from survey_rs.nonprob import losses
from survey_rs.nonprob.losses import Pair, PropensityLoss, converged
from survey_rs.nonprob.overlap import MAX_UNSEEN_SHARE
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.weighting import Influence, Weighting
from survey_rs.terms.layout import check_width
from survey_rs.terms.matrix import ModelMatrix
from survey_rs.terms.term import column_names_of, learn_terms, model_matrix
from survey_rs.weighting.equations import Equations, Solution

#: A ridge this slight moves no estimate. It keeps θ finite where no solution exists.
SLIGHT_RIDGE = 1e-7
#: In a replicate a rare level may lose all its rows in one sample; this holds it near its estimate.
REPLICATE_RIDGE = 0.01
#: The largest unmet estimating equation, as a share of the sample, that a fit may leave.
CALIBRATION_GAP, LIKELIHOOD_GAP = 1e-6, 0.01
#: Odds are held below the exponential of this, so that their squares do not overflow.
LARGEST_LOG = 300


@dataclass(frozen=True, eq=False)
class Logistic(Weighting):
    """The minimum of a `loss` over the distinct rows of both samples."""

    samples: Samples
    name: str
    loss: PropensityLoss
    #: What the loss multiplies each volunteer's weight by, and every reference weight.
    scales: tuple[Floats, float]
    matrix: ModelMatrix
    penalty: Floats
    #: Where the solver starts, if not from the intercept alone.
    guess: Floats | None = None

    @cached_property
    def row_weights(self) -> Pair:
        """Each distinct row's scaled weight in the sample and in the reference."""
        return self._by_row(self.samples.weights, self.samples.reference_weights)

    @cached_property
    def equations(self) -> Equations:
        return self.loss.equations(self.matrix, self.row_weights, (self.penalty, self._null))

    @cached_property
    def solution(self) -> Solution:
        return self.equations.solve(self._null if self.guess is None else self.guess)

    @property
    def curvatures(self) -> Floats:
        """The loss's second derivative in each distinct row's log odds."""
        return self.equations.weights * self.solution.variances

    @cached_property
    def factors(self) -> Floats:
        return self._factors(self.solution, self.samples.weights, self.samples.reference_weights)

    @cached_property
    def log_odds(self) -> tuple[Floats, Floats]:
        eta = self.loss.sign * self.matrix.times(self.solution.coefficients)
        return eta[self.samples.patterns.sample], eta[self.samples.patterns.reference]

    def refit(self, weights: Floats, reference_weights: Floats) -> Floats:
        row_weights = self._by_row(weights, reference_weights)
        equations = self.loss.equations(self.matrix, row_weights, self._replicate_ridge)
        solution = converged(equations.solve(self.solution.coefficients), " in a replicate")
        return weights * self._factors(solution, weights, reference_weights)

    def influence(self, z: Floats, slopes: Floats | None = None) -> Influence:
        patterns, matrix, loss = self.samples.patterns, self.matrix, self.loss
        moving = self.samples.weights * np.maximum(self.factors - loss.floor, 0)
        gradient = matrix.transposed(
            patterns.sample_sums(moving * (z if slopes is None else slopes))
        )
        fitted = matrix.times(self._inverse_hessian @ gradient)
        sample_slopes, reference_slopes = loss.slopes(self.solution.means)
        sample = self.scales[0] * (sample_slopes * fitted)[patterns.sample]
        reference = self.scales[1] * (reference_slopes * fitted)[patterns.reference]
        if not loss.floor:
            # These losses see the reference's weights only as shares.
            reference -= np.average(reference, weights=self.samples.reference_weights)
        # Each coefficient takes a row's worth of variation out of the scores.
        inflation = 1 / np.sqrt(1 - min(matrix.width / self.samples.height, 0.5))
        return inflation * (self.factors * z + sample), reference

    def total_influence(self, z: Floats) -> Influence:
        return self.influence(z) if self.loss.floor else super().total_influence(z)

    def project(self, reference_values: Floats) -> Floats:
        """At each volunteer, the regression of these values on the matrix, in the reference."""
        patterns = self.samples.patterns
        weights = self.scales[1] * self.samples.reference_weights
        sums = self.matrix.transposed(patterns.reference_sums(weights * reference_values))
        return self.matrix.times(self._inverse_gram @ sums)[patterns.sample]

    def _by_row(self, weights: Floats, reference_weights: Floats) -> Pair:
        patterns = self.samples.patterns
        sample = patterns.sample_sums(self.scales[0] * weights)
        return sample, patterns.reference_sums(self.scales[1] * reference_weights)

    def _factors(self, solution: Solution, weights: Floats, reference_weights: Floats) -> Floats:
        eta = self.loss.sign * self.matrix.times(solution.coefficients)
        odds = np.exp(np.minimum(-eta, LARGEST_LOG))[self.samples.patterns.sample]
        if self.loss.floor:
            return np.where(self.scales[0] > 0, self.loss.floor + odds, 0.0)
        odds *= self.scales[0]
        return odds * (reference_weights.sum() / (weights * odds).sum())

    @cached_property
    def _null(self) -> Floats:
        """The solution with an intercept alone, towards which the penalty draws θ."""
        sample, reference = (weights.sum() for weights in self.row_weights)
        log_odds = np.log(sample / (reference - self.loss.floor * sample))
        return np.pad([self.loss.sign * log_odds], (0, self.matrix.width - 1))

    @cached_property
    def _replicate_ridge(self) -> Pair:
        """The fit's own penalty plus `REPLICATE_RIDGE` about its solution, as one quadratic."""
        theta = self.solution.coefficients
        penalty = self.penalty + REPLICATE_RIDGE * np.eye(len(theta))
        return penalty, theta + solve(penalty, self.penalty @ (self._null - theta))[0]

    @cached_property
    def _inverse_hessian(self) -> Floats:
        return self.matrix.inverse_information(self.curvatures, self.penalty)

    @cached_property
    def _inverse_gram(self) -> Floats:
        return self.matrix.inverse_information(self.row_weights[1], self.penalty)


def main_effects(samples: Samples, calibrate: bool, start: Floats | None = None) -> Logistic:
    """p logistic in x: by pseudo-likelihood, or so that the weights meet the reference's totals.

    With `start`, those factors are raked to the totals instead.
    """
    eligible = _eligible(samples)
    size = samples.reference_weights.sum()
    if start is not None or samples.population_size is None:
        loss = losses.CALIBRATED_LIMIT if calibrate else losses.PSEUDO_LIKELIHOOD_LIMIT
        sample = eligible * (1.0 if start is None else start * (samples.height / size))
        scales = sample, samples.height / size
    else:
        loss = losses.CALIBRATED if calibrate else losses.PSEUDO_LIKELIHOOD
        # Either loss is then of the order of the sample's size, as the ridges assume.
        unit = samples.height / size if calibrate else 1.0
        scales = eligible * unit, unit
    terms = learn_terms(samples.predictors, samples.weights * eligible)
    counts = np.array([len(term.means) for term in terms])
    check_width(samples.predictors.variables, counts)
    name = "calibrated logistic" if calibrate else "logistic"
    if (varying := sum(int(np.count_nonzero(term.sds)) for term in terms)) > samples.height / 2:
        raise SurveyError(
            f"{counted(samples.height, 'volunteer')} cannot support a {name} propensity with "
            f'{counted(varying, "term")}. Use fewer variables or levels, or learner="splines".'
        )
    matrix = model_matrix(terms, samples.patterns.predictors, standardized=True)
    fit = Logistic(samples, name, loss, scales, matrix, SLIGHT_RIDGE * np.eye(matrix.width))
    tolerance = (CALIBRATION_GAP if calibrate else LIKELIHOOD_GAP) * samples.height
    if unmet := fit.equations.unmet(fit.solution, tolerance):
        names = column_names_of(terms)
        # The intercept is missed along with any other column, and names no cause.
        blamed = [names[column] for column in unmet if column] or names[:1]
        raise SurveyError(
            f"No {name} propensity carries the volunteers to the reference in {listing(blamed)}: "
            "the two barely overlap there, or the volunteers outnumber the population that the "
            'reference estimates. Check the coding, merge small levels, or use learner="splines".'
        )
    converged(fit.solution)
    return fit


def _eligible(samples: Samples) -> Bools:
    """The volunteers with no level or null that the reference lacks. Others stand for no one."""
    sample, reference = samples.predictors, samples.reference_predictors
    present, lacking = samples.reference_weights > 0, {}
    for position, variable in enumerate(sample.variables):
        if variable.is_category:
            found = np.bincount(reference.columns[position][present], minlength=2**16) > 0
            lacking[variable.name] = ~found.take(sample.columns[position])
        else:
            lacking[variable.name] = (
                sample.is_null(position) & ~reference.is_null(position)[present].any()
            )
    left_out = np.any(list(lacking.values()), axis=0)
    names = listing(name for name, rows in lacking.items() if rows.any())
    problem = f"{counted(int(left_out.sum()), 'volunteer')} have nulls or levels in {names} that "
    if np.count_nonzero(~left_out) < 2:
        raise SurveyError(f"{problem}the reference lacks. Recode one file to match the reference.")
    if np.average(left_out, weights=samples.weights) > MAX_UNSEEN_SHARE:
        warn(f"{problem}the reference lacks, and so get no weight. Recode them to keep them.")
    return ~left_out
