"""Propensities from any learner: it tells the two samples apart, and its odds are the weights."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from survey_rs._frames import Floats, Indices, Variable
from survey_rs._models import Training
from survey_rs._models.learner import Learner, RunOptions
from survey_rs._variance import Scheme, Stage, Structure
from survey_rs.learners.bins import Positions
from survey_rs.learners.crossfit import cross_fit, default_folds
from survey_rs.nonprob.losses import STACKED, converged
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.scores import Scores
from survey_rs.nonprob.splines import Effect, assemble, numbers, spline_effects, splines_of
from survey_rs.nonprob.weighting import Influence, Weighting
from survey_rs.terms.matrix import take_rows
from survey_rs.terms.response import Response

#: No learner is believed beyond these odds, relative to those of the average row.
MAX_ODDS = 200


@dataclass(frozen=True, eq=False)
class Odds(Weighting):
    """Cross-fitted odds, recalibrated so that an overfitted learner's noise does not reach them."""

    samples: Samples
    learner: Learner
    training: Training
    folds: Indices
    trends: list[Effect]
    seed: int
    logits: Floats

    @classmethod
    def fit(cls, samples: Samples, learner: Learner, run: RunOptions) -> Self:
        training = _stacked(samples)
        learner = learner._tuned(training, run, low_bias=True)
        folds = default_folds(training, run.seed)
        trends = _trends(samples)
        logits = _logits(learner, training, folds, trends, training.weights, run)
        return cls(samples, learner, training, folds, trends, run.seed, logits)

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"cross-fitted {self.learner._label}"

    @cached_property
    def factors(self) -> Floats:
        return self._factors(self.logits, self.samples.weights, self.samples.reference_weights)

    @property
    def log_odds(self) -> tuple[Floats, Floats]:
        return self.logits[: self.samples.height], self.logits[self.samples.height :]

    def refit(self, weights: Floats, reference_weights: Floats) -> Floats:
        stacked = _stacked_weights(self.samples, weights, reference_weights)
        logits = _logits(
            self.learner,
            self.training,
            self.folds,
            self.trends,
            stacked,
            RunOptions(self.seed, False),
        )
        return weights * self._factors(logits, weights, reference_weights)

    @property
    def width(self) -> int:
        return splines_of(self.samples).width

    def pull_back(self, scores: Scores) -> Influence:
        """No formula follows a learner's fit, but the splines estimate the same propensity."""
        return splines_of(self.samples).pull_back(scores)

    def _factors(self, logits: Floats, weights: Floats, reference_weights: Floats) -> Floats:
        odds = np.exp(-logits[: self.samples.height])
        return odds * (reference_weights.sum() / (weights * odds).sum())


def _stacked(samples: Samples) -> Training:
    """Both samples as two strata of one design, with y marking the volunteers."""
    sample = _clusters(samples.scheme, samples.patterns.sample)
    reference = _clusters(samples.reference_scheme, samples.patterns.reference)
    strata = np.repeat(np.arange(2, dtype=np.uint32), [sample.max() + 1, reference.max() + 1])
    units = np.concatenate([sample, reference + sample.max() + 1]).astype(np.uint32)
    weights = _stacked_weights(samples, samples.weights, samples.reference_weights)
    scheme = Scheme(weights, Structure((Stage.with_replacement(units, strata),)))
    y = np.repeat([1.0, 0.0], [len(sample), len(reference)])
    return Training(
        Response(Variable("volunteer", "boolean"), "binary"), y, samples.stacked, scheme
    )


def _clusters(scheme: Scheme, patterns: Positions) -> Positions:
    """Cluster numbers that do not depend on the order of the rows."""
    if not scheme.is_clustered:
        return np.argsort(np.lexsort((scheme.weights, patterns)))
    return np.unique(scheme.clusters, return_inverse=True)[1]


def _stacked_weights(samples: Samples, weights: Floats, reference_weights: Floats) -> Floats:
    """Each sample weighs as much as its effective size."""
    pairs = (weights, samples.weights), (reference_weights, samples.reference_weights)
    sides = zip(pairs, samples.effective_sizes, strict=True)
    return np.concatenate([new * (size / old.sum()) for (new, old), size in sides])


def _logits(
    learner: Learner,
    training: Training,
    folds: Indices,
    trends: list[Effect],
    weights: Floats,
    run: RunOptions,
) -> Floats:
    """Out-of-fold log odds, refitted by logistic regression together with the `trends` of x.

    Their slope shrinks a learner that overfits, and the trends make up for one that underfits.
    """
    chances = cross_fit(learner, training, folds, run, weights=weights.clip(0)).predictions
    chances = np.clip(chances, 1e-12, 1 - 1e-12)
    sample, reference = weights * training.y, weights * (1 - training.y)
    base, limit = np.log(sample.sum() / reference.sum()), np.log(MAX_ODDS)

    def refit(effects: list[Effect]) -> tuple[Floats, float]:
        matrix, penalty = assemble(effects, training.height)
        start = np.pad([base], (0, matrix.width - 1))
        equations = STACKED.equations(matrix, (sample, reference), (penalty, start))
        theta = converged(equations.solve(start)).coefficients
        return np.clip(matrix.times(theta) - base, -limit, limit), theta[-1]

    learned = np.clip(np.log(chances / (1 - chances)) - base, -limit, limit)
    logits, slope = refit([*trends, numbers([learned])])
    # A learner that is worse than chance is left out, not reversed.
    return logits if slope >= 0 else refit(trends)[0]


def _trends(samples: Samples) -> list[Effect]:
    """The splines' main effects, over the stacked rows."""
    rows = np.concatenate([samples.patterns.sample, samples.patterns.reference])
    return [Effect(take_rows(e.blocks, rows), e.penalty) for e in spline_effects(samples)]
