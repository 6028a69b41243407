"""Propensities that are logistic in a model matrix, with their exact linearization."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survey_rs._errors import SurveyError, counted, listing, warn
from survey_rs._frames import Bools, Floats
from survey_rs._linalg import solve
from survey_rs._variance import Grouping
from survey_rs.learners.bins import Positions
from survey_rs.nonprob import losses
from survey_rs.nonprob.local import InGroups
from survey_rs.nonprob.losses import Pair, PropensityLoss, converged
from survey_rs.nonprob.overlap import MAX_UNSEEN_SHARE
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.scores import Basis, Scores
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

_USE_DEFAULT = "take the default weights, which come as near as they can"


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

    @property
    def width(self) -> int:
        return self.matrix.width

    @property
    def margins(self) -> ModelMatrix | None:
        return self.matrix if self.loss in (losses.CALIBRATED, losses.RAKING) else None

    def unmet(self, share: float) -> list[int]:
        """The columns whose equations fail by more than this share of the sample."""
        return self.equations.unmet(self.solution, share * self.samples.height)

    def pull_back(self, scores: Scores) -> Influence:
        """A loss with no floor leaves the weights' scale open, so raking must follow or be it."""
        patterns, matrix, floor = self.samples.patterns, self.matrix, self.loss.floor
        moving = self.samples.weights * (1 - floor / np.maximum(self.factors, 1))
        changes = self._inverse_hessian @ scores.products(Basis(matrix, patterns.sample, moving))
        sample_slopes, reference_slopes = self.loss.slopes(self.solution.means)

        def term(places: Positions, scale: Floats | float, slopes: Floats) -> Scores:
            return Scores.of_term(Basis(matrix, places, scale * slopes[places]), changes)

        sample = term(patterns.sample, self.scales[0], sample_slopes)
        reference = term(patterns.reference, self.scales[1], reference_slopes)
        return scores + sample, reference

    def regressions(self, groups: Grouping) -> Floats:
        """The coefficients of each group's indicator on the matrix, in the reference."""
        weights = self.scales[1] * self.samples.reference_weights
        basis = Basis(self.matrix, self.samples.patterns.reference, weights)
        return self._inverse_gram @ Scores(InGroups.of(groups)).products(basis)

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


def main_effects(samples: Samples, calibrate: bool) -> Logistic:
    """p logistic in x: by pseudo-likelihood, or so that the weights meet the reference's totals."""
    eligible = eligible_of(samples)
    # Each loss is then of the order of the sample's size, as the ridges assume.
    unit = samples.height / samples.reference_weights.sum()
    if samples.population_size is None:
        loss = losses.RAKING if calibrate else losses.PSEUDO_LIKELIHOOD_LIMIT
    else:
        loss = losses.CALIBRATED if calibrate else losses.PSEUDO_LIKELIHOOD
        unit = unit if calibrate else 1.0
    matrix, names = main_effects_of(samples, eligible)
    name, ridge = "calibrated logistic" if calibrate else "logistic", np.eye(matrix.width)
    fit = Logistic(samples, name, loss, (eligible * unit, unit), matrix, SLIGHT_RIDGE * ridge)
    return checked(fit, names, CALIBRATION_GAP if calibrate else LIKELIHOOD_GAP, _USE_DEFAULT)


def main_effects_of(samples: Samples, eligible: Bools) -> tuple[ModelMatrix, list[str]]:
    """x over the distinct rows, and the names of its columns."""
    terms = learn_terms(samples.predictors, samples.weights * eligible)
    check_width(samples.predictors.variables, np.array([len(term.means) for term in terms]))
    if (varying := sum(int(np.count_nonzero(term.sds)) for term in terms)) > samples.height / 2:
        raise SurveyError(
            f"{counted(samples.height, 'volunteer')} cannot be weighted to "
            f"{counted(varying, 'term')}. Use fewer variables or levels, or {_USE_DEFAULT}."
        )
    matrix = model_matrix(terms, samples.patterns.predictors, standardized=True)
    return matrix, column_names_of(terms)


def checked(fit: Logistic, names: list[str], share: float, remedy: str) -> Logistic:
    """The fit, unless an equation fails by more than this share of the sample."""
    if unmet := fit.unmet(share):
        # The intercept is missed along with any other column, and names no cause.
        blamed = [names[column] for column in unmet if column] or names[:1]
        raise SurveyError(
            f"No {fit.name} weights carry the volunteers to the reference in {listing(blamed)}: "
            "the two barely overlap there, or the volunteers outnumber the population that the "
            f"reference estimates. Check the coding, merge small levels, or {remedy}."
        )
    converged(fit.solution)
    return fit


def strangers(samples: Samples) -> tuple[Bools, str]:
    """The volunteers with a level or a null that the reference lacks, and the columns."""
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
    names = listing(name for name, rows in lacking.items() if rows.any())
    return np.any(list(lacking.values()), axis=0), names


def eligible_of(samples: Samples) -> Bools:
    """All but the `strangers`, who stand for no one."""
    left_out, names = strangers(samples)
    problem = f"{counted(int(left_out.sum()), 'volunteer')} have nulls or levels in {names} that "
    if np.count_nonzero(~left_out) < 2:
        raise SurveyError(f"{problem}the reference lacks. Recode one file to match the reference.")
    if np.average(left_out, weights=samples.weights) > MAX_UNSEEN_SHARE:
        warn(f"{problem}the reference lacks, and so get no weight. Recode them to keep them.")
    return ~left_out
