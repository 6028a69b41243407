"""An outcome's values for the reference: a model's predictions, or those of donors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from survey_rs._frames import Floats, Predictors, raw_columns
from survey_rs._jobs import check_cancelled
from survey_rs._variance import Grouping, Scheme
from survey_rs._variance.steps import Sparse
from survey_rs.learners.bins import Positions
from survey_rs.nonprob.donors import Donors, GroupValues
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
    #: If these are a + b times another's, with b by group: that other, and b.
    multiple_of: "tuple[Predicted, Floats] | None" = None

    @classmethod
    def of(cls, model: Model, level: int = 0, refitted: Floats | None = None) -> Self:
        observed, glm = model.outcome.column(level), model if model.glm else None
        refitted = None if refitted is None else refitted[:, level]
        return cls(observed, model.fitted[level], model.imputed[level], glm, refitted)

    @classmethod
    def of_each(
        cls, predict: Callable[[Floats], "Predicted"], observed: Floats, reference: Grouping
    ) -> Self:
        """For a row of values for each group. A row of the reference takes its own group's."""
        fitted, imputed = np.empty(observed.shape), np.zeros(len(reference.codes))
        refitted, slopes = None, np.zeros(reference.count)
        for group, values in enumerate(observed):
            check_cancelled()
            own, rows = predict(values), np.flatnonzero(reference.codes == group)
            fitted[group], imputed[rows] = own.fitted, own.imputed[rows]
            if own.refitted is not None:
                refitted = np.zeros(own.refitted.shape) if refitted is None else refitted
                refitted[:, rows] = own.refitted[:, rows]
            if own.multiple_of:
                slopes[group] = own.multiple_of[1].item()
        multiple_of = own.multiple_of and (own.multiple_of[0], slopes)
        return cls(observed, fitted, imputed, own.glm, refitted, multiple_of)

    def at(self, on_reference: bool) -> Floats:
        return self.imputed if on_reference else self.fitted

    def influence(self, on_sample: Scores, on_reference: Scores) -> Scores:
        if self.multiple_of:
            other, slopes = self.multiple_of
            return other.influence(on_sample.times(slopes), on_reference.times(slopes))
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
        if not self.has_chances:
            return self.donated(observed)
        sample, reference = map(
            Grouping.single, (len(observed), len(self.samples.reference_weights))
        )
        return self.modelled(lambda _, rows: observed[rows], sample, reference)

    def modelled(self, value_of: GroupValues, sample: Grouping, reference: Grouping) -> Predicted:
        """From the chance of each answer, for a function that may differ between groups."""
        assert self.model is not None
        model, outcome, count = self.model, self.model.outcome, sample.count
        answers = [outcome.column(level) == 1 for level in range(outcome.width)]
        if not outcome.variable.is_category:
            answers.append(outcome.values == 0)
        every_group = Grouping(np.arange(count, dtype=np.uint32), count)
        # The function's value at each answer, of which the last is the baseline.
        *others, last = (
            value_of(every_group, np.full(count, rows.argmax())) if rows.any() else np.zeros(count)
            for rows in answers
        )
        slopes = [values - last for values in others]

        def mean(groups: Grouping, by_level: Floats) -> Floats:
            terms = (groups.per_row(slope) * by_level[level] for level, slope in enumerate(slopes))
            return groups.per_row(last) + sum(terms)

        refitted = None
        if model in self.refitted:
            refitted = np.array([mean(reference, each) for each in self.refitted[model]])
        observed = value_of(sample, np.arange(len(sample.codes)))
        fitted, imputed = mean(sample, model.fitted), mean(reference, model.imputed)
        if not (model.glm and slopes):
            return Predicted(observed, fitted, imputed, None, refitted)
        return Predicted(
            observed, fitted, imputed, model, refitted, (Predicted.of(model), slopes[0])
        )

    def donated(self, observed: Floats) -> Predicted:
        known, fitted = self.outcome.known, observed.copy()
        received = self.donors.impute(observed[known])
        imputed, fitted[~known] = np.split(received, [len(self.samples.reference_weights)])
        fitted[known] -= self.donors.residuals(observed[known])
        return Predicted(observed, fitted, imputed)

    def donated_by_group(
        self, value_of: GroupValues, sample: Grouping, reference: Grouping
    ) -> Predicted:
        """A donor gives to every group, and a function may take it differently in each."""
        known, givers = self.outcome.known, np.flatnonzero(self.outcome.known)

        def of_donors(groups: Grouping, donors: Positions) -> Floats:
            return value_of(groups, givers[donors])

        observed = value_of(sample, np.arange(len(known)))
        recipients = Grouping(np.concatenate([reference.codes, sample.codes[~known]]), sample.count)
        fitted, received = observed.copy(), self.donors.impute_by_group(of_donors, recipients)
        imputed, fitted[~known] = np.split(received, [len(reference.codes)])
        own = Grouping(sample.codes[known], sample.count)
        fitted[known] -= self.donors.residuals_by_group(observed[known], of_donors, own)
        return Predicted(observed, fitted, imputed)

    def usage(self, on_observed: Sparse, on_fitted: Sparse, on_imputed: Sparse) -> Iterator[Sparse]:
        """The weights on the known answers that give these weighted sums of `donated` values.

        Each has a row per group, and the result comes some groups at a time.
        """
        from scipy.sparse import csr_array, hstack

        known, silent = np.flatnonzero(self.outcome.known), np.flatnonzero(~self.outcome.known)
        on_recipients = csr_array(hstack([on_imputed, on_fitted[:, silent]], "csr"))
        on_known = on_fitted[:, known]
        return self.donors.usage(on_recipients, -on_known, on_observed[:, known] + on_known)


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
