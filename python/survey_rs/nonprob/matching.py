"""An outcome's values for the reference: a model's predictions, or those of donors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survey_rs._frames import Floats, Predictors
from survey_rs._variance import Scheme
from survey_rs.nonprob.donors import Donors
from survey_rs.nonprob.outcomes import Answers, Model
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.weighting import Weighting


@dataclass(frozen=True, eq=False)
class ImputedValues:
    """A function of the outcome: the volunteers' values and residuals, and the reference's."""

    observed: Floats
    residuals: Floats
    imputed: Floats
    #: Their source, where that is a GLM, whose linearization is exact.
    glm: Model | None = None
    #: `imputed` in each replicate of the volunteers.
    refitted: Floats | None = None


@dataclass(frozen=True, eq=False)
class Imputation:
    """One outcome, carried to the reference. Means come from donors when `model` is None."""

    outcome: Answers
    weighting: Weighting
    model: Model | None
    #: The models whose predictions choose the donors, and how many donors each row gets.
    anchors: Sequence[Model]
    donor_count: int
    #: For the bootstrap: the volunteers' replicates, and the model's predictions in each.
    replicates: Scheme | None = None
    refitted: Floats | None = None

    @property
    def samples(self) -> Samples:
        return self.weighting.samples

    @cached_property
    def donors(self) -> Donors:
        pairs = [_scores(anchor, self.samples) for anchor in self.anchors]
        if len(pairs) > 1:
            # Outcomes in different units get the same say in who is nearest.
            pairs = [(a / (a.std() or 1), b / (a.std() or 1)) for a, b in pairs]
        sample, reference = (np.hstack(scores) for scores in zip(*pairs, strict=True))
        return Donors.find(sample, self.samples.weights, reference, self.donor_count)

    def of_level(self, level: int) -> ImputedValues:
        observed, model = self.outcome.column(level), self.model
        if model is None:
            return self.donated(observed)
        residuals, glm = observed - model.fitted[level], model if model.glm else None
        refitted = None if self.refitted is None else self.refitted[:, level]
        return ImputedValues(observed, residuals, model.imputed[level], glm, refitted)

    def donated(self, observed: Floats) -> ImputedValues:
        return ImputedValues(
            observed, self.donors.residuals(observed), self.donors.impute(observed)
        )


def _scores(anchor: Model, samples: Samples) -> tuple[Floats, Floats]:
    """The predicted means that donors and recipients are matched on, with a row per row.

    A volunteer's own y must not pull its score, or donors would vary too little: scores are
    cross-fitted. Rows with the same x then share their mean score, so that they tie.
    """
    fitted = anchor.fitted
    if samples is not anchor.samples:
        frame, variables = (
            samples.sources.sample.data[samples.rows],
            anchor.samples.predictors.variables,
        )
        fitted = anchor.predict(Predictors.read(frame, variables, "average"))
        _, here, there = np.intersect1d(samples.rows, anchor.samples.rows, return_indices=True)
        fitted[:, here] = anchor.fitted[:, there]
    patterns = samples.patterns
    counts = patterns.sample_sums(np.ones(samples.height))
    shared = np.array([patterns.sample_sums(row) for row in fitted]) / np.maximum(counts, 1)
    has_twin = counts[patterns.reference] > 0
    reference = np.where(has_twin, shared[:, patterns.reference], anchor.imputed)
    return shared[:, patterns.sample].T, reference.T
