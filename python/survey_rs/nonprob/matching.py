"""The two estimators that predict the outcome for the reference: as it is, and corrected."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from survey_rs._frames import Floats, Predictors
from survey_rs.design.scheme import Scheme
from survey_rs.nonprob.domains import Domain, Partition
from survey_rs.nonprob.donors import Donors
from survey_rs.nonprob.inference import Cell, Column, Estimator, centred, naive_mean
from survey_rs.nonprob.outcomes import Model, Outcome
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.weighting import Weighting


@dataclass(frozen=True, eq=False)
class Measure:
    """A function of the outcome: its observed values, their residuals, and its imputed values."""

    observed: Floats
    residuals: Floats
    imputed: Floats
    #: Its source, where that is donors or a GLM.
    donors: Donors | None = None
    glm: Model | None = None
    #: `imputed` in each replicate.
    refitted: Floats | None = None


@dataclass(frozen=True, eq=False)
class Matching(Estimator):
    """What both estimators start from. Means come from donors when `model` is None."""

    outcome: Outcome
    weighting: Weighting
    model: Model | None
    #: The model whose predictions choose the donors, and how many each row gets.
    anchor: Model
    donor_count: int

    @property
    def samples(self) -> Samples:
        return self.weighting.samples

    @cached_property
    def donors(self) -> Donors:
        own, other = _scores(self.anchor, self.samples)
        return Donors.find(own, self.samples.weights, other, self.donor_count)

    def measure(self, level: int) -> Measure:
        observed, model = self.outcome.column(level), self.model
        if model is None:
            return self._donated(observed)
        residuals = observed - model.fitted[level]
        return Measure(observed, residuals, model.imputed[level], glm=model if model.glm else None)

    def means(self, partition: Partition, level: int, total: bool) -> Column:
        measure = self.measure(level)
        return self._column(partition, lambda _: measure, total)

    def shares_below(self, partition: Partition, points: Floats) -> Column:
        y = self.numbers()
        return self._column(partition, lambda g: self._donated((y <= points[g]) * 1.0), False)

    def sizes(self, partition: Partition) -> tuple[np.ndarray, Floats]:
        n, _, df = partition.reference_cells.sizes
        return n, df

    @abstractmethod
    def _column(
        self, partition: Partition, measure_of: Callable[[int], Measure], total: bool
    ) -> Column: ...

    def _donated(self, observed: Floats) -> Measure:
        donors = self.donors
        return Measure(observed, donors.residuals(observed), donors.impute(observed), donors)

    def _matched_and_corrected(self, domain: Domain) -> tuple[Floats, Floats]:
        matched = self.donors.usage(_shares(self.samples.reference_weights * domain.inside))
        carried = _shares(self.weighting.weights * domain.members)
        return matched, matched + self.donors.residual_usage(carried)


@dataclass(frozen=True, eq=False)
class Imputed(Matching):
    """Σ w·ŷ over the reference, with the variance of both samples and the square of its bias."""

    #: For the bootstrap: the volunteers' replicates, and the model's predictions in each.
    replicates: Scheme | None = None
    refitted: Floats | None = None

    def measure(self, level: int) -> Measure:
        refitted = None if self.refitted is None else self.refitted[:, level]
        return replace(super().measure(level), refitted=refitted)

    def masses(self, domain: Domain) -> tuple[Floats, Floats, Floats]:
        matched, corrected = self._matched_and_corrected(domain)
        return matched, corrected, matched

    def _column(
        self, partition: Partition, measure_of: Callable[[int], Measure], total: bool
    ) -> Column:
        imputed = np.zeros(len(self.samples.reference_weights))

        def cell(group: int, domain: Domain) -> Cell:
            measure = measure_of(group)
            np.copyto(imputed, measure.imputed, where=domain.inside > 0)
            return self._cell(measure, domain, total)

        column = Column.gather(partition, (cell(*pair) for pair in enumerate(partition)))
        cells = partition.reference_cells
        estimate, se = cells.ratios([imputed], None) if total else cells.means([imputed])
        estimate[cells.sizes[0] == 0] = np.nan
        return replace(column, estimate=estimate[:, 0], reference_variance=se[:, 0] ** 2)

    def _cell(self, measure: Measure, domain: Domain, total: bool) -> Cell:
        """The volunteers' part. The reference's is that of a design's mean or total."""
        samples = self.samples
        weights = samples.reference_scheme.weights * domain.inside
        size = weights.sum() if total else 1.0
        residual, z, df = centred(measure.residuals, self.weighting.weights, domain)
        naive = naive_mean(measure.observed, samples.weights, domain)
        if not df or not weights.any():
            return Cell(naive=size * naive, residual=size * residual)
        part = self._sample_part(
            measure, size * _shares(weights), size * self.weighting.factors * z
        )
        if measure.glm:
            df = samples.scheme.degrees_of_freedom
        if self.replicates:
            df = min(df, self.replicates.replicate_count - 1)
        bias = 0.0 if measure.glm else size * residual
        return Cell(np.nan, size * naive, size * residual, bias, part, sample_df=df)

    def _sample_part(self, measure: Measure, weights: Floats, scores: Floats) -> Floats | float:
        if self.replicates and measure.refitted is not None:
            estimates = np.einsum("ri,i->r", measure.refitted, weights)
            return float(self.replicates.spread(estimates, (measure.imputed * weights).sum()))
        if measure.glm:
            return measure.glm.leverage(weights, 0.0) * measure.residuals
        if self.replicates:
            # Matching again in each replicate is inconsistent, so the residuals are resampled.
            return float(self.samples.sample_variances([scores], self.replicates)[0])
        return scores


@dataclass(frozen=True, eq=False)
class Corrected(Matching):
    """The imputed mean plus the pseudo-weighted mean residual, linearized in both models."""

    def masses(self, domain: Domain) -> tuple[Floats, Floats, Floats]:
        matched, corrected = self._matched_and_corrected(domain)
        return corrected, corrected, matched

    def _column(
        self, partition: Partition, measure_of: Callable[[int], Measure], total: bool
    ) -> Column:
        cells = (self._cell(measure_of(g), domain, total) for g, domain in enumerate(partition))
        return Column.gather(partition, cells)

    def _cell(self, measure: Measure, domain: Domain, total: bool) -> Cell:
        samples, carried = self.samples, self.weighting.weights
        weights = samples.reference_weights * domain.inside
        if not (size := weights.sum()):
            return Cell()
        imputed = (weights * measure.imputed).sum() / size
        residual, z, df = centred(measure.residuals, carried, domain)
        estimate, scale = imputed + np.nan_to_num(residual), size if total else 1.0
        naive = naive_mean(measure.observed, samples.weights, domain)
        cell = Cell(scale * estimate, scale * naive, scale * residual)
        if not df:
            return cell
        own, other = self.weighting.influence(z)
        if measure.glm:
            leverage = measure.glm.leverage(weights / size, -_shares(carried * domain.members))
            own = own + leverage * measure.residuals
        other = other + domain.inside * (measure.imputed - imputed + total * estimate) / size
        return replace(cell, sample=scale * own, reference=scale * other, sample_df=df)


def _shares(weights: Floats) -> Floats:
    return weights / (weights.sum() or 1)


def _scores(anchor: Model, samples: Samples) -> tuple[Floats, Floats]:
    """The predicted means that donors and recipients are matched on, with a row per row.

    A volunteer's own y must not pull its score, or donors would vary too little: scores are
    cross-fitted. Rows with the same x then share their mean score, so that they tie.
    """
    own = anchor.fitted
    if samples is not anchor.samples:
        frame = samples.sources.sample.data[samples.rows]
        own = anchor.predict(Predictors.read(frame, anchor.samples.predictors.variables, "average"))
        _, here, there = np.intersect1d(samples.rows, anchor.samples.rows, return_indices=True)
        own[:, here] = anchor.fitted[:, there]
    patterns = samples.patterns
    counts = patterns.sample_sums(np.ones(samples.height))
    shared = np.array([patterns.sample_sums(row) for row in own]) / np.maximum(counts, 1)
    other = np.where(counts[patterns.reference] > 0, shared[:, patterns.reference], anchor.imputed)
    return shared[:, patterns.sample].T, other.T
