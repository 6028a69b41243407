"""An outcome's values for the reference: a model's predictions, or those of donors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from survey_rs._frames import Floats, Predictors, raw_columns
from survey_rs._variance import Scheme
from survey_rs.nonprob.donors import Donors
from survey_rs.nonprob.outcomes import Answers, Model
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.scores import Scores
from survey_rs.nonprob.weighting import Weighting


@dataclass(frozen=True, eq=False)
class Predicted:
    """A function of the outcome: the volunteers' values, and its predictions for both samples."""

    observed: Floats
    fitted: Floats
    imputed: Floats
    #: Their source, where that is a GLM, whose linearization is exact.
    glm: Model | None = None
    #: `imputed` in each replicate of the volunteers.
    refitted: Floats | None = None

    @classmethod
    def of(cls, model: Model, level: int = 0, refitted: Floats | None = None) -> Self:
        observed, glm = model.outcome.column(level), model if model.glm else None
        refitted = None if refitted is None else refitted[:, level]
        return cls(observed, model.fitted[level], model.imputed[level], glm, refitted)

    def at(self, on_reference: bool) -> Floats:
        return self.imputed if on_reference else self.fitted

    def influence(self, on_sample: Scores, on_reference: Scores) -> Scores:
        assert self.glm is not None
        return self.glm.influence(on_sample, on_reference, self.observed - self.fitted)


@dataclass(frozen=True, eq=False)
class Imputation:
    """One outcome, carried to the reference. Means come from donors when `model` is None."""

    outcome: Answers
    weighting: Weighting
    model: Model | None
    #: The models whose predictions choose the donors, and how many donors each row gets.
    anchors: Sequence[Model]
    donor_count: int
    #: Who would answer, if enough did not for a model of that.
    answering: Model | None = None
    #: For the bootstrap: the volunteers' replicates, and each model's predictions in them.
    replicates: Scheme | None = None
    refitted: Mapping[Model, Floats] = field(default_factory=dict)

    @property
    def samples(self) -> Samples:
        return self.weighting.samples

    @cached_property
    def chances(self) -> Predicted:
        """Each row's chance of answering."""
        if self.answering:
            return Predicted.of(self.answering, 0, self.refitted.get(self.answering))
        known, height = self.outcome.known, len(self.samples.reference_weights)
        rate = np.average(known, weights=self.samples.weights)
        return Predicted(known.astype(np.float64), np.full(len(known), rate), np.full(height, rate))

    @cached_property
    def donors(self) -> Donors:
        """Those who answered give, to the reference's rows and then to the other volunteers."""
        pairs = [_scores(anchor, self.samples) for anchor in self.anchors]
        if len(pairs) > 1:
            # Outcomes in different units get the same say in who is nearest.
            pairs = [(a / (a.std() or 1), b / (a.std() or 1)) for a, b in pairs]
        sample, reference = (np.hstack(scores) for scores in zip(*pairs, strict=True))
        known = self.outcome.known
        recipients = np.vstack([reference, sample[~known]])
        return Donors.find(sample[known], self.samples.weights[known], recipients, self.donor_count)

    @property
    def has_chances(self) -> bool:
        """Whether the model gives the chance of each answer, and so any function's mean."""
        return self.model is not None and self.model.outcome.response.is_share

    def of_level(self, level: int) -> Predicted:
        if self.model is None or self.model.outcome is not self.outcome:
            return self.of_values(self.outcome.column(level))
        return Predicted.of(self.model, level, self.refitted.get(self.model))

    def of_values(self, observed: Floats) -> Predicted:
        """For any function of the outcome."""
        if self.model is None or not self.has_chances:
            return self.donated(observed)
        model, outcome = self.model, self.model.outcome
        rows = [outcome.column(level) == 1 for level in range(outcome.width)]
        if not outcome.variable.is_category:
            rows.append(outcome.values == 0)
        # The function's value at each answer, of which the last is the baseline.
        *others, last = (observed[each.argmax()] if each.any() else 0.0 for each in rows)
        slopes = np.pad(np.array(others) - last, (0, outcome.width - len(others)))
        fitted, imputed = (last + slopes @ chances for chances in (model.fitted, model.imputed))
        refitted = last + slopes @ self.refitted[model] if model in self.refitted else None
        return Predicted(observed, fitted, imputed, model if model.glm else None, refitted)

    def donated(self, observed: Floats) -> Predicted:
        known, fitted = self.outcome.known, observed.copy()
        received = self.donors.impute(observed[known])
        imputed, fitted[~known] = np.split(received, [len(self.samples.reference_weights)])
        fitted[known] -= self.donors.residuals(observed[known])
        return Predicted(observed, fitted, imputed)

    def usage(self, on_sample: Floats, on_reference: Floats) -> Floats:
        """The weights on the answers that give this weighted sum of `donated` predictions."""
        known, usage = self.outcome.known, np.zeros(len(on_sample))
        given = self.donors.usage(np.concatenate([on_reference, on_sample[~known]]))
        usage[known] = given + on_sample[known] - self.donors.residual_usage(on_sample[known])
        return usage


def _scores(anchor: Model, samples: Samples) -> tuple[Floats, Floats]:
    """The predicted means that donors and recipients are matched on, with a row per row.

    A volunteer's own y must not pull its score, or donors would vary too little: scores are
    cross-fitted. Rows with the same x then share their mean score, so that they tie.
    """
    fitted = anchor.fitted
    if samples is not anchor.samples:
        variables = anchor.samples.predictors.variables
        frame = samples.sources.sample._data.read(raw_columns(variables))[samples.rows]
        fitted = anchor.predict(Predictors.read(frame, variables, "average"))
        _, here, there = np.intersect1d(samples.rows, anchor.samples.rows, return_indices=True)
        fitted[:, here] = anchor.fitted[:, there]
    patterns = samples.patterns
    counts = patterns.sample_sums(np.ones(samples.height))
    shared = np.array([patterns.sample_sums(row) for row in fitted]) / np.maximum(counts, 1)
    has_twin = counts[patterns.reference] > 0
    reference = np.where(has_twin, shared[:, patterns.reference], anchor.imputed)
    return shared[:, patterns.sample].T, reference.T
