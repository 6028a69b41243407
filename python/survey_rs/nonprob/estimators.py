"""The two estimators: by weights alone, and by a model of y that the weights may correct."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from survey_rs import _core
from survey_rs._frames import Bools, Floats
from survey_rs._inference import Estimate
from survey_rs._inference.deviations import Replicated
from survey_rs._variance import Grouping
from survey_rs._variance.bins import Bins
from survey_rs._variance.steps import Sparse
from survey_rs.learners.bins import Positions
from survey_rs.nonprob.linear import Linear, Run, Source
from survey_rs.nonprob.local import ByChance, Local
from survey_rs.nonprob.matching import Imputation, Predicted
from survey_rs.nonprob.observed import Quantity, Steps, VolunteerColumns, distributions_of
from survey_rs.nonprob.weighting import Weighting


@dataclass(frozen=True, eq=False)
class WeightedEstimator(VolunteerColumns):
    """Σ d·y / Σ d, over the volunteers who answered."""

    #: Weights with less bias, if these are linear or trimmed.
    check: Weighting | None = None

    @cached_property
    def distribution(self) -> _core.Distributions:
        return self._distributions_under("weighted")

    @property
    def _is_corrected(self) -> bool:
        return self.check is None

    @property
    def _takes_bins(self) -> bool:
        return self.membership.sample is not None

    def _mean(self, run: Run, quantity: Quantity, corrected: bool) -> Linear:
        return self._under(run, corrected).mean(
            "weighted", self._read(run, quantity), self.answered
        )

    def _size(self, run: Run, corrected: bool) -> Linear:
        size = self._under(run, corrected).total("weighted", self.answered)
        return replace(size, values=np.where(size.values > 0, size.values, np.nan))

    def _is_empty(self, run: Run) -> Bools:
        return (run.sizes("sample") == 0) & (run.sizes("reference") == 0)

    def _under(self, run: Run, corrected: bool) -> Run:
        return replace(run, weighting=self.check) if corrected and self.check else run


@dataclass(frozen=True, eq=False)
class ImputingEstimator(VolunteerColumns):
    """Σ w·p·ŷ / Σ w·p over the reference, where p is the chance of answering.

    The correction adds the volunteers' weighted mean of y, less the same mean of their ŷ.
    """

    imputation: Imputation
    corrects: bool

    @cached_property
    def distribution(self) -> _core.Distributions:
        if not (self._is_modelled and self.outcomes[0].response.is_share):
            return self._distributions(self._masses)
        shares = np.concatenate([self._mean(run(), 0, self.corrects).values for run in self.runs])
        masses = np.column_stack([1 - shares, shares]).clip(0, 1)
        return distributions_of([(np.arange(2.0)[m > 0], m[m > 0]) for m in masses])

    def estimate(self, quantity: Quantity | None, total: bool) -> Estimate:
        estimate = super().estimate(quantity, total)
        if self.corrects or quantity is None or not self.imputation.refitted:
            return estimate
        runs, part = self._runs_for(quantity), estimate.parts["sample"]
        # Matching again in each replicate is inconsistent, so donors' residuals are resampled.
        if self._predicted(runs[0](), quantity).refitted is None:
            return estimate
        changes = np.hstack([self._refitted_changes(run(), quantity, total) for run in runs])
        deviations = Replicated(self.scheme.replicates, estimate.values, estimate.values + changes)
        variances = np.where(part.variances > 0, deviations.variances(), part.variances)
        part = replace(part, variances=variances, deviations=deviations, adjusted=None)
        return replace(estimate, parts={**estimate.parts, "sample": part})

    @property
    def _is_corrected(self) -> bool:
        return self.corrects

    @property
    def _is_modelled(self) -> bool:
        """Whether a function of the outcomes needs no donors."""
        return len(self.outcomes) == 1 and self.imputation.has_chances

    def _predicted(self, run: Run, quantity: Quantity) -> Predicted:
        # The plain estimate and the corrected one ask for the same in turn.
        if (run, quantity) not in self._last_predicted:
            self._last_predicted.clear()
            self._last_predicted[run, quantity] = self._predict(run, quantity)
        return self._last_predicted[run, quantity]

    @cached_property
    def _last_predicted(self) -> dict[tuple[Run, Quantity], Predicted]:
        return {}

    def _predict(self, run: Run, quantity: Quantity) -> Predicted:
        imputation = self.imputation
        if isinstance(quantity, int):
            return imputation.of_level(quantity)
        assert not isinstance(quantity, Bins)
        of_values = imputation.of_values if self._is_modelled else imputation.donated
        if isinstance(run.sample, ByChance):
            return Predicted.of_each(
                of_values, self._values(run, quantity), run.groups("reference")
            )
        if run.sample.count == 1:
            return of_values(self._values(run, quantity))

        def value_of(groups: Grouping, rows: Positions) -> Floats:
            return quantity(groups, [column[rows] for column in self.numbers])

        predict = imputation.modelled if self._is_modelled else imputation.donated_by_group
        return predict(value_of, run.groups("sample"), run.groups("reference"))

    def _mean(self, run: Run, quantity: Quantity, corrected: bool) -> Linear:
        predicted, chances = self._predicted(run, quantity), self.imputation.chances
        return carried(run, predicted, chances, corrected)

    def _size(self, run: Run, corrected: bool) -> Linear:
        size = run.total("reference")
        if self.answered.all():
            return size
        return size * carried(run, self.imputation.chances, None, corrected)

    def _is_empty(self, run: Run) -> Bools:
        return run.sizes("reference") == 0

    def _masses(self, run: Run) -> Iterator[Steps]:
        """For each group, the answers that have weight in its distribution."""
        chances, sample = self.imputation.chances, run.groups("sample")
        reference = run.groups("reference")
        on_reference = run.shares("reference", chances.imputed)
        answers = run.shares("weighted", self.answered)
        has_answers, has_volunteers = (
            sample.sums(s) > 0 for s in (answers, run.shares("weighted"))
        )
        is_defined = (reference.sums(on_reference) > 0) & (has_answers | ~has_volunteers)
        corrections = is_defined & self.corrects
        usage = self.imputation.usage(
            _by_group(sample, answers, corrections),
            _by_group(sample, -run.shares("weighted", chances.fitted), corrections),
            _by_group(reference, on_reference, is_defined),
        )
        values, ranks = self._ranked
        for batch in usage:
            by_value = batch @ ranks
            by_value.sort_indices()
            for start, stop in pairwise(by_value.indptr):
                yield values[by_value.indices[start:stop]], by_value.data[start:stop]

    @cached_property
    def _ranked(self) -> tuple[Floats, Sparse]:
        """The distinct answers in order, and in a row for each donor, a mark at its own."""
        values, ranks = np.unique(
            self.numbers[0][self.imputation.outcome.known], return_inverse=True
        )
        marks = _by_group(
            Grouping(ranks.astype(np.uint32), len(values)),
            np.ones(len(ranks)),
            np.ones(len(values), bool),
        )
        return values, marks.T.tocsr()

    def _refitted_changes(self, run: Run, quantity: Quantity, total: bool) -> Floats:
        """How far each replicate's models, in a row, move each group's estimate."""
        predicted, chances = self._predicted(run, quantity), self.imputation.chances
        groups, weights = run.groups("reference"), run.weights("reference")

        def estimate(values: Floats, mass: Floats) -> Floats:
            sums, sizes = (groups.sums(weights * mass * each) for each in (values, 1.0))
            return sums if total else sums / np.where(sizes > 0, sizes, np.nan)

        count = self.scheme.replicate_count
        values, masses = (
            [each.imputed] * count if each.refitted is None else each.refitted
            for each in (predicted, chances)
        )
        changes = np.array([*map(estimate, values, masses)])
        changes -= estimate(predicted.imputed, chances.imputed)
        # The replicates are drawn with replacement, so they lack the factor 1 − p.
        shares = run.portions("weighted", self.answered)
        kept = shares.scaled(np.sqrt(run.weighting.corrections)).moments()[0]
        whole = shares.moments()[0]
        return changes * np.sqrt(kept / np.where(whole > 0, whole, 1))


def carried(run: Run, predicted: Predicted, chances: Predicted | None, corrected: bool) -> Linear:
    """The reference's mean prediction, among those who would answer, and perhaps its correction."""
    answered, mass = (1.0, 1.0) if chances is None else (chances.observed, chances)
    imputed = run.mean("reference", predicted, mass)
    residual = run.mean("weighted", predicted.observed, answered)
    residual -= run.mean("weighted", predicted, mass)
    # A group without volunteers has only its predictions. One in which none answered has no mean.
    has_volunteers = run.sizes("weighted") > 0
    residual = replace(residual, values=np.where(has_volunteers, residual.values, 0))
    if corrected:
        return imputed + residual
    # Any other model errs about as its weighted residuals do.
    noise = residual.slopes["weighted", None].scaled(run.weighting.factors)
    if predicted.glm:
        return imputed + Linear(run, 0 * residual.values, {})
    slopes: dict[Source, Local] = {
        ("reference", None): imputed.slopes["reference", None],
        ("sample", None): noise,
    }
    return Linear(run, imputed.values + 0 * residual.values, slopes)


def _by_group(groups: Grouping, weights: Floats, kept: Bools) -> Sparse:
    """The rows' weights, in a row for each group. It is empty for one that is not `kept`."""
    from scipy.sparse import csr_array

    rows = np.flatnonzero(weights * groups.per_row(kept.astype(np.float64)))
    return csr_array((weights[rows], (groups.codes[rows], rows)), (groups.count, len(weights)))
