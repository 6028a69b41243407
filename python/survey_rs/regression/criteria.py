"""An information criterion that chooses λ, and the plain BIC."""

from dataclasses import dataclass

import numpy as np

from survey_rs._frames import Floats
from survey_rs.regression.inputs import GlmInputs

#: A binary outcome supports a coefficient for this many rows of its rarer class. With fewer,
#: the outcome is nearly separated, and the deviance falls by chance. Of several labels, all but the
#: commonest count; of a Cox model, the events.
EVENTS_PER_COEFFICIENT = 5


@dataclass(frozen=True, eq=False)
class Criterion:
    """`scale` times the mean deviance (or its logarithm), plus a price for each coefficient.

    The core reads these fields by name.
    """

    scale: float
    logarithmic: bool
    #: Per variable, the price of each of its coefficients.
    prices: Floats
    #: The path is scored until it has more penalized coefficients than this.
    cap: int
    #: Whether a model is credited with the misfit that its unpenalized refit saves.
    refits: bool

    def __post_init__(self) -> None:
        if not (self.scale > 0 and self.cap >= 0 and np.isfinite(self.prices).all()):
            raise ValueError("the criterion is not a valid one")


def plain_bic(inputs: GlmInputs) -> Criterion:
    """D + k·log n, which takes the rows as independent."""
    rows = inputs.training.height
    prices = np.full(len(inputs.columns), np.log(rows))
    return Criterion(rows * inputs.unit, inputs.is_linear, prices, _size_cap(inputs), refits=False)


def _size_cap(inputs: GlmInputs) -> int:
    """Near saturation the deviance falls faster than any price, so such fits must not compete."""
    shares = inputs.weights / inputs.weights.sum()
    effective, width = 1 / np.square(shares, out=shares).sum(), int(inputs.counts.sum())
    cap = width if 2 * width <= effective else effective / max(np.log(effective), 1)
    if inputs.is_bernoulli:
        events = len(shares) - inputs.label_totals().max()
        if inputs.family == "cox":
            events = inputs.label_totals()[1]
        cap = min(cap, events / EVENTS_PER_COEFFICIENT)
    return max(int(cap), 1)
