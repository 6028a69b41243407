"""An outcome among the volunteers, and the model that predicts it for the reference."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, Self, TypeAlias, get_args

import numpy as np

from survey_rs._errors import SurveyError, check_choice, check_count
from survey_rs._frames import Bools, Floats, Indices, Outcome, Predictors, Variable
from survey_rs._models import Training
from survey_rs._models.learner import Fitted, Learner, Refit, RunOptions
from survey_rs._variance import MAX_REPLICATES, Scheme, Structure
from survey_rs.learners.boosting import XGBoost, is_large
from survey_rs.learners.crossfit import DEFAULT_FOLDS, cross_fit, default_folds
from survey_rs.nonprob.samples import Samples, check_clusters, in_label_order
from survey_rs.nonprob.scores import Basis, Scores
from survey_rs.regression import Glm
from survey_rs.terms.response import Response

#: Each level of an outcome takes a model of its own.
MAX_OUTCOME_LEVELS = 100
ROWS_PER_COEFFICIENT = 10
#: In a large sample the rounds set boosting's bias, so a fit to half the rows shares it.
LARGE_FOLDS = 2
#: Replicates times reference rows times levels: the predictions that the bootstrap keeps (4 GB).
MAX_REPLICATE_CELLS = 500_000_000

#: Whether people with a null outcome are outside its estimate, or merely failed to answer.
Missing: TypeAlias = Literal["exclude", "impute"]


def check_missing(missing: Missing) -> None:
    check_choice("missing", missing, get_args(Missing))


@dataclass(frozen=True, eq=False)
class Answers:
    """Per volunteer, a number or the place of its level in label order; NaN for null."""

    response: Response
    values: Floats
    #: The name or the expression that they were read by.
    source: Outcome

    @classmethod
    def read(cls, y: Outcome, samples: Samples) -> Self:
        """From a column of the sample as given, the values of the volunteers in use."""
        design = samples.sources.sample
        series, whole = design._data.column(y), partial(design._in_whole_sample, y)
        frame = series.to_frame()[samples.rows]
        read = Predictors.learn(frame, [series.name], samples.sources.declared)
        values = np.where(read.is_null(0), np.nan, in_label_order(read).columns[0])
        response = Response.decide(read.variables[0], series, design.scheme.weights, whole)
        return cls(response, values.astype(np.float64, copy=False), y)

    @property
    def variable(self) -> Variable:
        return self.response.variable

    @property
    def name(self) -> str:
        return self.variable.name

    @cached_property
    def known(self) -> Bools:
        return ~np.isnan(self.values)

    @property
    def answered(self) -> "Answers":
        """Whether it is known, as an outcome of its own."""
        response = Response(Variable(f"{self.name}_answered", "boolean"), "binary")
        return Answers(response, self.known.astype(np.float64), self.source)

    @property
    def model_names(self) -> list[str]:
        """One for each model that it takes."""
        levels = sorted(self.variable.levels)
        return [f"{self.name}={level}" for level in levels] if len(levels) > 2 else [self.name]

    @cached_property
    def codes(self) -> list[int]:
        """The value that stands for each level, in the order in which levels are reported."""
        places = {label: code for code, label in enumerate(sorted(self.variable.levels))}
        return [places[label] for label in self.variable.levels]

    @property
    def width(self) -> int:
        return max(1, len(self.variable.levels))

    def column(self, position: int) -> Floats:
        """The numbers, or the indicator of one level; zero where null."""
        if self.variable.is_category:
            return (self.values == self.codes[position]).astype(np.float64)
        return np.nan_to_num(self.values)


@dataclass(frozen=True, eq=False)
class Model:
    """One fit for a number or two labels, else one per level. Arrays have a row per level."""

    samples: Samples
    outcome: Answers
    run: RunOptions
    #: The volunteers who answered, in the order that the fits saw them.
    order: Indices
    trainings: tuple[Training, ...]
    learners: tuple[Learner, ...]
    fits: tuple[Fitted, ...]
    #: Each volunteer's prediction from the fit that left out its fold.
    held_out: Floats
    imputed: Floats

    @classmethod
    def fit(
        cls, samples: Samples, outcome: Answers, learner: Callable[[str], Learner], run: RunOptions
    ) -> Self:
        """`learner` gives one for each of the outcome's `model_names`."""
        order, trainings = _trainings(samples, outcome)
        learners = tuple(
            learner(name)._tuned(training, run, low_bias=True)
            for name, training in zip(outcome.model_names, trainings, strict=True)
        )
        is_halved = all(isinstance(each, XGBoost) for each in learners) and all(
            map(is_large, trainings)
        )
        folds = default_folds(trainings[0], run.seed, LARGE_FOLDS if is_halved else DEFAULT_FOLDS)
        crossed = [
            cross_fit(tuned, training, folds, run, whole=True)
            for tuned, training in zip(learners, trainings, strict=True)
        ]
        fits = tuple(result.whole for result in crossed if result.whole)
        held_out = np.empty((outcome.width, samples.height))
        held_out[:, order] = _by_level(outcome, [result.predictions for result in crossed])
        if len(silent := np.flatnonzero(~outcome.known).astype(np.uint32)):
            others = samples.predictors.take(silent)
            held_out[:, silent] = _by_level(outcome, [fit.predict(others) for fit in fits])
        imputed = _by_level(outcome, [fit.predict(samples.reference_predictors) for fit in fits])
        return cls(
            samples, outcome, run.local(), order, trainings, learners, fits, held_out, imputed
        )

    @property
    def glm(self) -> Glm | None:
        """The one GLM behind this model, if that is what it is: its linearization is then exact."""
        model = self.fits[0].model
        if len(self.fits) > 1 or not isinstance(model, Glm):
            return None
        y = self.trainings[0].y
        if model.separation is not None and min(y.sum(), len(y) - y.sum()) < model.layout.width:
            # It has learned its few cases by heart, so they leave no residual at all.
            return None
        # With few rows per coefficient, a GLM's own residuals understate its error.
        return model if model.n >= ROWS_PER_COEFFICIENT * model.layout.width else None

    @cached_property
    def fitted(self) -> Floats:
        """What the residuals are measured from. A GLM is too rigid to need cross-fitting."""
        return self.predict(self.samples.predictors) if self.glm else self.held_out

    def predict(self, predictors: Predictors) -> Floats:
        return _by_level(self.outcome, [fit.predict(predictors) for fit in self.fits])

    def influence(self, on_sample: Scores, on_reference: Scores, residuals: Floats) -> Scores:
        """For a GLM, the volunteers' scores for a sum of its predictions with these coefficients.

        This is Kim, Park, Chen and Wu's linearization: e·x'A⁻¹·∂sum/∂β, with A the information.
        """
        sample, reference, inverse = self._linearization
        gradients = on_sample.products(sample) + on_reference.products(reference)
        basis = replace(sample, factors=residuals * self.outcome.known)
        return Scores.of_term(basis, inverse @ gradients)

    def refitted(self, scheme: Scheme, run: RunOptions) -> Floats:
        """`imputed` from each of the replicates in `scheme`, which come first in the result."""
        count = check_count("replicates", scheme.replicate_count, 2, MAX_REPLICATES)
        if (cells := count * self.imputed.size) > MAX_REPLICATE_CELLS:
            raise SurveyError(
                f"The bootstrap would keep {cells:,} predictions; the limit is "
                f'{MAX_REPLICATE_CELLS:,}. Use fewer replicates, or variance="linearized".'
            )
        pairs = zip(self.learners, self.trainings, strict=True)
        refits = tuple(learner._refitter(training, run.seed) for learner, training in pairs)
        shared = _Replicates(refits, scheme, self.order, self.samples.reference_predictors)
        found = run.repeat(_Replicates.predict, shared, range(count), "Replicates")
        return np.array([_by_level(self.outcome, predictions) for predictions in found])

    @cached_property
    def _linearization(self) -> tuple[Basis, Basis, Floats]:
        """The predictions' derivatives in β for each sample, and the inverse information."""
        glm, samples = self.glm, self.samples
        assert glm is not None

        def derivatives(rows: Predictors, means: Floats) -> Basis:
            matrix = glm.layout.matrix(rows, standardized=True)
            return Basis(matrix, np.arange(rows.height), glm._family.variance(means))

        sample = derivatives(samples.predictors, self.fitted[-1])
        weights = samples.weights * self.outcome.known * sample.factors
        reference = derivatives(samples.reference_predictors, self.imputed[-1])
        return sample, reference, sample.matrix.inverse_information(weights)


@dataclass(frozen=True, eq=False)
class _Replicates:
    refits: tuple[Refit, ...]
    scheme: Scheme
    order: Indices
    reference: Predictors

    def predict(self, replicate: int) -> list[Floats]:
        (weights,) = self.scheme.replicate_weights([replicate])
        if not (weights > 0).any():
            raise SurveyError(
                f"Replicate {replicate + 1} holds no volunteer with a known outcome. They lie in "
                'too few clusters for the bootstrap: use variance="linearized".'
            )
        weights = weights.take(self.order).clip(0)
        return [refit(weights).predict(self.reference) for refit in self.refits]


def _trainings(samples: Samples, outcome: Answers) -> tuple[Indices, tuple[Training, ...]]:
    """Those who answered, sorted by their values, so that folds and fits ignore the rows' order."""
    count, values, scheme = len(outcome.variable.levels), outcome.values, samples.scheme
    if count > MAX_OUTCOME_LEVELS:
        raise SurveyError(
            f"Outcome {outcome.name!r} has {count:,} levels; the limit is {MAX_OUTCOME_LEVELS}. "
            "Merge levels, or cast it to a number."
        )
    order = np.lexsort((values, scheme.weights, samples.patterns.sample)).astype(np.uint32)
    if not outcome.known.all():
        order = order[outcome.known[order]]
        check_clusters(scheme.take(order))
    clustered = scheme.is_clustered
    scheme = (
        scheme.take(order)
        if clustered
        else Scheme(scheme.weights.take(order), Structure.of_clusters(len(order)))
    )
    # Each label is modelled by its indicator.
    response = Response(Variable(outcome.name), "binary" if outcome.response.is_share else "number")
    base = Training(response, values.take(order), samples.predictors.take(order), scheme)
    if count <= 2:
        return order, (base,)
    return order, tuple(replace(base, y=(base.y == code) * 1.0) for code in range(count))


def _by_level(outcome: Answers, predictions: list[Floats]) -> Floats:
    """Each level's probability, in the order reported, or the one row of a numeric outcome."""
    if not outcome.variable.is_category:
        return np.array(predictions)
    if len(predictions) == 1:
        predictions = [1 - predictions[0], predictions[0]]
    chances = np.maximum(predictions, 1e-300)
    return (chances / chances.sum(0))[outcome.codes]
