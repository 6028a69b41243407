"""The three estimators: pseudo-weighted, mass imputation, and doubly robust."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats
from survey_rs._inference import Estimate, GroupedRows
from survey_rs._inference.deviations import Replicated
from survey_rs._inference.profiles import Profile
from survey_rs._variance import Grouping
from survey_rs.nonprob.matching import Imputation, ImputedValues
from survey_rs.nonprob.observed import (
    Group,
    GroupEstimate,
    VolunteerColumns,
    group_mean,
    linearized_mean,
)
from survey_rs.nonprob.weighting import Weighting


@dataclass(frozen=True, eq=False)
class PseudoWeightEstimator(VolunteerColumns):
    """Σ d·y / Σ d. `residual` is what the estimate would gain under the `check` weights."""

    weighting: Weighting
    #: The weights whose linearization gives the variance.
    linearized: Weighting
    check: Weighting
    counts_residual: bool

    @property
    def members(self) -> Mapping[str, Grouping | None]:
        return {"n": self._volunteers, "n_sample": self._volunteers}

    @property
    def distribution(self) -> _core.Distributions:
        return self.variant_distributions["uncorrected"]

    @property
    def _pseudo_weights(self) -> Floats:
        return self.weighting.weights

    def _of_level(self, level: int | None, total: bool) -> Estimate:
        values = np.ones(self.samples.height) if level is None else self.outcomes[0].column(level)
        return self._gather(
            lambda group: self._in_group(values, group, total), self.samples.schemes
        )

    def _of_values(self, values_in: Callable[[int], Floats]) -> Estimate:
        return self._gather(
            lambda group: self._in_group(values_in(group.number), group, False),
            self.samples.schemes,
        )

    def _masses(self, group: Group) -> tuple[Floats, Floats]:
        return self.check.weights * group.members, self.weighting.weights * group.members

    def _reference_df(self) -> tuple[Floats, Profile | None]:
        # Through the propensity, every group rests on the whole reference.
        return np.full(self.count, self.samples.reference_scheme.degrees_of_freedom), None

    def _in_group(self, values: Floats, group: Group, total: bool) -> GroupEstimate:
        def size(weighting: Weighting) -> float:
            return (weighting.weights * group.members).sum() if total else 1.0

        value, checked = (
            size(w) * group_mean(values, w.weights, group) for w in (self.weighting, self.check)
        )
        naive = size(self.weighting) * group_mean(values, self.samples.weights, group)
        figures = GroupEstimate(value, naive, checked, value)
        _, z, df = linearized_mean(values, self.linearized.weights, group)
        if not df:
            return figures
        if total:
            sample, reference = self.linearized.total_influence(group.members * values)
        else:
            sample, reference = self.linearized.influence(z)
        bias = checked - value if self.counts_residual else 0.0
        return replace(figures, bias=bias, df=df, sample=sample, reference=reference)


@dataclass(frozen=True, eq=False)
class ImputingEstimator(VolunteerColumns):
    """What the two estimators with a model of y share. Other functions of y come from donors."""

    imputation: Imputation

    @property
    def members(self) -> Mapping[str, Grouping | None]:
        return {"n": self._reference_rows.groups, "n_sample": self._volunteers}

    @property
    def _pseudo_weights(self) -> Floats:
        return self.imputation.weighting.weights

    @abstractmethod
    def _estimate(self, values_in: Callable[[int], ImputedValues], total: bool) -> Estimate: ...

    def _of_level(self, level: int | None, total: bool) -> Estimate:
        if level is None:
            ones, reference = np.ones(self.samples.height), self.samples.reference_weights
            values = ImputedValues(ones, 0 * ones, np.ones(len(reference)))
        else:
            values = self.imputation.of_level(level)
        return self._estimate(lambda _: values, total)

    def _of_values(self, values_in: Callable[[int], Floats]) -> Estimate:
        return self._estimate(lambda number: self.imputation.donated(values_in(number)), False)

    def _masses(self, group: Group) -> tuple[Floats, Floats]:
        donors = self.imputation.donors
        matched = donors.usage(_shares(self.samples.reference_weights * group.inside))
        weighted = _shares(self.imputation.weighting.weights * group.members)
        return matched + donors.residual_usage(weighted), matched

    def _reference_df(self) -> tuple[Floats, Profile | None]:
        return self._reference_rows.sizes[2], self._reference_rows.profile

    @cached_property
    def _reference_rows(self) -> GroupedRows:
        return GroupedRows.of(self.samples.reference_scheme, self.reference_groups, "reference")


class MassImputationEstimator(ImputingEstimator):
    """Σ w·ŷ over the reference, with the variance of both samples and the square of its bias."""

    @property
    def distribution(self) -> _core.Distributions:
        return self.variant_distributions["uncorrected"]

    def _check_totals(self) -> None:
        """Σ w·ŷ is in the units of the reference's weights, as any of its own totals is."""

    def _estimate(self, values_in: Callable[[int], ImputedValues], total: bool) -> Estimate:
        rows, replicates = self._reference_rows, self.imputation.replicates
        imputed = np.zeros(len(self.samples.reference_weights))

        def in_group(group: Group) -> GroupEstimate:
            values = values_in(group.number)
            np.copyto(imputed, values.imputed, where=group.inside > 0)
            return self._in_group(values, group, total)

        # Matching again in each replicate is inconsistent, so donors' residuals are resampled.
        volunteers = self._gather(
            in_group, {"sample": replicates or self.samples.schemes["sample"]}
        )
        # The reference's part is that of any mean or total of its own.
        reference = next(rows.totals([lambda: imputed])) if total else rows.mean(imputed)
        sample = volunteers.parts["sample"]
        if replicates and (refitted := values_in(0).refitted) is not None:
            sums = rows.scheme.totals([*refitted, np.ones(len(imputed))], rows.groups).T
            estimates = sums[:-1] if total else sums[:-1] / np.where(sums[-1] > 0, sums[-1], np.nan)
            deviations = Replicated(replicates.replicates, reference.values, estimates)
            variances = np.where(np.isnan(sample.variances), np.nan, deviations.variances())
            sample = replace(sample, variances=variances, deviations=deviations)
        parts = {"sample": sample, **reference.parts}
        return Estimate.of(reference.values, parts, variants=volunteers.variants)

    def _in_group(self, values: ImputedValues, group: Group, total: bool) -> GroupEstimate:
        samples, weighting = self.samples, self.imputation.weighting
        weights = samples.reference_scheme.weights * group.inside
        if not weights.any():
            return GroupEstimate()
        size = weights.sum() if total else 1.0
        value = size * float((_shares(weights) * values.imputed).sum())
        residual, z, df = linearized_mean(values.residuals, weighting.weights, group)
        naive = size * group_mean(values.observed, samples.weights, group)
        figures = GroupEstimate(value, naive, value + size * residual, value)
        if not df:
            return figures
        if values.glm:
            scores = values.glm.leverage(size * _shares(weights), 0.0) * values.residuals
            df, bias = samples.scheme.degrees_of_freedom, 0.0
        else:
            scores, bias = size * weighting.factors * z, size * residual
        if replicates := self.imputation.replicates:
            df = min(df, replicates.replicate_count - 1)
        return replace(figures, bias=bias, df=df, sample=scores)


class DoublyRobustEstimator(ImputingEstimator):
    """The imputed mean plus the pseudo-weighted mean residual, linearized in both models."""

    @property
    def distribution(self) -> _core.Distributions:
        return self.variant_distributions["corrected"]

    def _estimate(self, values_in: Callable[[int], ImputedValues], total: bool) -> Estimate:
        return self._gather(
            lambda group: self._in_group(values_in(group.number), group, total),
            self.samples.schemes,
        )

    def _in_group(self, values: ImputedValues, group: Group, total: bool) -> GroupEstimate:
        samples, weighting = self.samples, self.imputation.weighting
        weights = samples.reference_weights * group.inside
        if not (size := weights.sum()):
            return GroupEstimate()
        imputed = (weights * values.imputed).sum() / size
        residual, z, df = linearized_mean(values.residuals, weighting.weights, group)
        mean, scale = imputed + np.nan_to_num(residual), size if total else 1.0
        naive = group_mean(values.observed, samples.weights, group)
        figures = GroupEstimate(
            scale * mean, scale * naive, scale * (imputed + residual), scale * imputed
        )
        if not df:
            return figures
        sample, reference = weighting.influence(z)
        if values.glm:
            weighted = _shares(weighting.weights * group.members)
            sample = sample + values.glm.leverage(weights / size, -weighted) * values.residuals
        # A total also moves with the group's size.
        deviations = values.imputed - imputed + (mean if total else 0)
        reference = reference + group.inside * deviations / size
        return replace(figures, df=df, sample=scale * sample, reference=scale * reference)


def _shares(weights: Floats) -> Floats:
    return weights / (weights.sum() or 1)
