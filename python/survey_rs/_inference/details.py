"""The columns that `details=True` adds to a table."""

import numpy as np

from survey_rs._frames import Floats
from survey_rs._inference.estimate import ROUNDING, Estimate


def details(estimate: Estimate) -> dict[str, Floats]:
    """`cases`, `deff`, `effective_n` and `cv`; NaN where one has no meaning."""
    magnitude, se = np.abs(estimate.values), estimate.se
    cases = deff = effective_n = np.full(len(se), np.nan)
    if estimate.baseline is not None:
        baseline, noise = estimate.baseline(), ROUNDING * magnitude
        if estimate.is_of_cases:
            cases = baseline.cases
        deff = se**2 / np.where(baseline.variances > noise**2, baseline.variances, np.nan)
        effective_n = baseline.rows / np.where(se > noise, deff, np.nan)
    cv = se / np.where(magnitude > 0, magnitude, np.nan)
    return {"cases": cases, "deff": deff, "effective_n": effective_n, "cv": cv}
