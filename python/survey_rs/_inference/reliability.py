"""Whether a share is fit to publish, by the National Center for Health Statistics' standards."""

import numpy as np

from survey_rs._inference.estimate import Estimate
from survey_rs._inference.shares import ShareBounds, is_edge

#: The standards judge this interval, whichever one a table shows.
CONFIDENCE = 0.95
MIN_SIZE, MIN_DF = 30, 8
NARROW, WIDE, MAX_RELATIVE_WIDTH = 0.05, 0.30, 1.3


def reliability(estimate: Estimate) -> np.ndarray:
    """Per entry: "present", "review" or "suppress"; None for what is not a share, or undefined."""
    p, bounds = estimate.values, estimate.bounds
    if not isinstance(bounds, ShareBounds):
        return np.full(len(p), None)
    size = bounds.korn_graubard_size(p, estimate.adjusted_se, estimate.df, CONFIDENCE)
    lower, upper = estimate.interval(CONFIDENCE)
    width = upper - lower
    is_precise = (width <= NARROW) | ((width < WIDE) & (width <= MAX_RELATIVE_WIDTH * p))
    needs_review = (estimate.df < MIN_DF) | is_edge(p)
    if_shown = np.where(needs_review & np.isfinite(size), "review", "present")
    verdicts = np.where((size >= MIN_SIZE) & is_precise, if_shown, "suppress").astype(object)
    verdicts[np.isnan(p)] = None
    return verdicts
