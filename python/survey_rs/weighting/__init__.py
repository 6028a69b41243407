"""Steps that take weights to weights.

A step has `start`, the whole sample's weights before it; `apply(weights, where="")`, which repeats
it on any weights, such as a replicate's; and `pull_back(scores, weights_after)`, its linearization.
"""

from survey_rs.weighting.calibration import Calibration
from survey_rs.weighting.margins import Totals, read_margins

__all__ = ["Calibration", "Totals", "read_margins"]
