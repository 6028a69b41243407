"""Regression after selection.

The samples have 15 strata of 2 uneven clusters, one real predictor and 20 of noise. A sample counts
by the share of its refitted slopes whose intervals hold the true ones.
"""

import numpy as np
import polars as pl
import survey_rs as sv

from .populations import CANDIDATES, WEAK_SLOPE, side_stream, weak_signal
from .rows import Band, Shortfall, Study, covers, term

PICKED = "`refit` takes the selection as given, and selects a weak slope when it looks too large."
MISSED = "The selection often drops the confounder, and the interval does not allow for that."


def confounded(seed):
    """`exposure` has no effect, and follows `x`, whose own effect is easily missed."""
    design = weak_signal(seed)
    own = side_stream(seed + 1).normal(size=design.data.height)
    return design.with_columns(exposure=0.8 * pl.col("x") + 0.6 * pl.Series(own))


def refit(design, y, x, **options):
    return sv.fit_penalized(design, y, x, **options).refit()


def slopes(model):
    return model.coefficients[1:]


def selected(slope):
    def truth(model):
        return np.where(slopes(model)["term"] == "x", slope, 0)

    return covers("selected slopes, if any", slopes, truth=truth, when=lambda m: len(slopes(m)) > 0)


STUDIES = [
    Study(
        "`refit` under a strong signal: a slope of 1",
        weak_signal,
        [selected(1)],
        runs=500,
        fit=lambda design: refit(design, "score", CANDIDATES),
    ),
    Study(
        "`refit` under a weak signal: a slope of 0.1",
        weak_signal,
        [selected(WEAK_SLOPE)],
        runs=1500,
        fit=lambda design: refit(design, "weak", CANDIDATES),
        shortfalls={"selected slopes, if any": Shortfall(Band(0.73, 0.985), PICKED)},
    ),
    Study(
        "`refit` of a kept exposure with no effect, whose confounder has that weak slope",
        confounded,
        [covers("the exposure's slope", term("exposure"), truth=0)],
        runs=500,
        fit=lambda design: refit(design, "weak", ["exposure", *CANDIDATES], keep="exposure"),
        shortfalls={"the exposure's slope": Shortfall(Band(0.505, 0.985), MISSED)},
    ),
]
