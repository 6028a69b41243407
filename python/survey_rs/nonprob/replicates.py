"""Replicates of both samples at once, and the pseudo-weights that each gives."""

import numpy as np

from survey_rs._errors import SurveyError
from survey_rs._frames import Floats
from survey_rs._models.learner import RunOptions
from survey_rs._variance import Scheme, resampled
from survey_rs.nonprob.weighting import Weighting

#: Replicates times volunteers (8 GB).
MAX_CELLS = 1_000_000_000


def replicate_pseudo_weights(weighting: Weighting, count: int, run: RunOptions) -> list[Floats]:
    """Sets of weights whose estimates θ_r give the variance Σ (θ_r − θ)² / `count`."""
    samples = weighting.samples
    if count * samples.height > MAX_CELLS:
        raise SurveyError(
            f"{count:,} replicates of {samples.height:,} volunteers pass the limit of "
            f"{MAX_CELLS:,} weights. Use fewer replicates."
        )
    seeds = np.random.default_rng(run.seed).integers(2**63, size=2).tolist()
    # A volunteer's weight cannot be negative, and to clip signed weights would shrink the variance.
    drawn = [
        resampled(samples.scheme.superpopulation(), count, seeds[0]),
        resampled(samples.reference_scheme, count, seeds[1], signed=True),
    ]
    return run.repeat(_refit, (weighting, drawn), range(count), "Replicates")


def _refit(shared: tuple[Weighting, list[Scheme]], replicate: int) -> Floats:
    weighting, schemes = shared
    samples = weighting.samples
    weights, reference = (_at_full_size(scheme, replicate) for scheme in schemes)
    # Volunteers who are much of their part of the population vary less.
    own = samples.scheme.weights
    weights = (own + np.sqrt(weighting.corrections) * (weights - own)).clip(0)
    if not (weights.sum() > 0 and reference.sum() > 0):
        raise SurveyError(
            f"Replicate {replicate + 1} leaves one of the samples with no weight. Its rows lie in "
            "too few clusters to be resampled."
        )
    total = (reference if samples.size_is_fixed else samples.reference_scheme.weights).sum()
    reference = reference * (samples.reference_weights.sum() / total)
    return weighting.refit(weights / weights.mean(), reference)


def _at_full_size(scheme: Scheme, replicate: int) -> Floats:
    # Published replicates may be fewer than those wanted, and are then used in turn.
    (weights,) = scheme.replicate_weights([replicate % scheme.replicate_count])
    return scheme.weights + np.sqrt(scheme.replicates.scales.sum()) * (weights - scheme.weights)
