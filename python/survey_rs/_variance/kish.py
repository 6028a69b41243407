"""How many equally weighted rows a set of weights is worth."""

import numpy as np

from survey_rs._frames import Floats


def effective_size(weights: Floats) -> float:
    """Kish's (Σ w)² / Σ w²."""
    shares = weights / weights.sum()
    return float(1 / np.square(shares).sum())
