"""Replicates of both samples at once, and the pseudo-weights that each gives."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from survey_rs._errors import SurveyError
from survey_rs._frames import Floats
from survey_rs.design.replication import Published
from survey_rs.design.scheme import Scheme
from survey_rs.learners.protocol import Plan
from survey_rs.nonprob.weighting import Weighting

#: Replicates times volunteers (8 GB).
MAX_CELLS = 1_000_000_000


def replicate_pseudo_weights(weighting: Weighting, count: int, plan: Plan) -> list[Floats]:
    """Sets of weights whose estimates θ_r give the variance Σ (θ_r − θ)² / `count`."""
    samples = weighting.samples
    if count * samples.height > MAX_CELLS:
        raise SurveyError(
            f"{count:,} replicates of {samples.height:,} volunteers pass the limit of "
            f"{MAX_CELLS:,} weights. Use fewer replicates."
        )
    own_seed, other_seed = np.random.default_rng(plan.seed).integers(2**63, size=2).tolist()
    own = _Resampler.of(samples.scheme.superpopulation(), count, own_seed)
    other = _Resampler.of(samples.reference_scheme, count, other_seed)
    return plan.repeat(_refit, (weighting, own, other), range(count), "Replicates")


@dataclass(frozen=True, eq=False)
class _Resampler:
    """Draws weights whose deviations from a scheme's own have that scheme's covariance."""

    scheme: Scheme
    seed: int

    @classmethod
    def of(cls, scheme: Scheme, count: int, seed: int) -> Self:
        if not isinstance(scheme.replication, Published):
            scheme = replace(scheme, replication=None).bootstrap(count, seed)
        return cls(scheme, seed)

    def draw(self, replicate: int) -> Floats:
        scheme, method = self.scheme, self.scheme.replication
        assert method is not None
        if not isinstance(method, Published):
            (weights,) = scheme.replicate_weights([replicate])
            return scheme.weights + np.sqrt(method.scales.sum()) * (weights - scheme.weights)
        # Each method has its own count and scale. A sum of all its deviations, with random signs,
        # has the right covariance under any of them.
        signs = np.random.default_rng([self.seed, replicate]).choice([-1, 1], len(method.scales))
        factors, drawn = signs * np.sqrt(method.scales), scheme.weights.copy()
        for batch in scheme.replicate_batches():
            for position, weights in zip(batch, scheme.replicate_weights(batch), strict=True):
                drawn += factors[position] * (weights - scheme.weights)
        return drawn


def _refit(shared: tuple[Weighting, _Resampler, _Resampler], replicate: int) -> Floats:
    weighting, own, other = shared
    samples = weighting.samples
    weights, reference = own.draw(replicate).clip(0), other.draw(replicate)
    if not (weights.sum() > 0 and reference.sum() > 0):
        raise SurveyError(
            f"Replicate {replicate + 1} leaves one of the samples with no weight. Its rows lie in "
            "too few clusters to be resampled."
        )
    total = (reference if samples.size_is_fixed else samples.reference_scheme.weights).sum()
    reference = reference * (samples.reference_weights.sum() / total)
    return weighting.refit(weights / weights.mean(), reference)
