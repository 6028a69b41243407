"""A model-assisted mean beside R's calibration, and nonresponse cells beside svy's.

Each builds its own design, and sums the population's rows, inside the timed call.
"""

from functools import partial

import numpy as np
import polars as pl
import survey_rs as sv
import svy
from harness import Row, run_r, timed

X = ["x1", "x2", "region"]
CELLS = ["region", "band"]
design_of = partial(sv.Design, weights="w", strata="stratum", clusters="psu")


def rows(_data):
    for height in 2000, 200_000:
        yield assisted(height)
    for height in 5000, 1_000_000:
        yield nonresponse(height)


def people(height, seed):
    """The weights carry them to a population ten times their number."""
    random = np.random.default_rng(seed)
    x, region = random.normal(size=(2, height)), random.integers(10, size=height)
    psu, weights = random.integers(200, size=height), random.lognormal(0, 0.4, height)
    return pl.DataFrame(
        {
            "x1": x[0],
            "x2": x[1],
            "region": pl.Series(region).cast(pl.String),
            "band": pl.Series(np.digitize(x[0], [-1, 0, 1])).cast(pl.String),
            "y": 10 + x[0] - x[1] / 2 + region / 5 + random.normal(size=height),
            "status": np.where(random.logistic(size=height) < 0.7 + x[0] / 2, "rr", "nr"),
            "w": 10 * weights / weights.mean(),
            "psu": psu,
            "stratum": psu // 4,
        }
    )


def assisted(height):
    sample, population = people(height, 0), people(10 * height, 1)[X]
    seconds, table = timed(
        lambda: sv.model_assisted(design_of(sample), population, "y", X, learner="glm").mean()
    )
    arrays = {name: sample[name].to_numpy() for name in ("y", "w", "psu", "stratum")}
    own, everyone = (frame[X].cast(pl.Float64).to_numpy() for frame in (sample, population))
    found = run_r("assisted.R", arrays | {"own": own, "population": everyone})
    gap = np.abs(np.divide(table["estimate", "se"].row(0), found["figures"]) - 1).max()
    inputs, check = f"{height:,} of {10 * height:,} rows", f"estimate and SE within {gap:.0e}"
    return Row("GREG mean", inputs, "R survey", seconds, found["seconds"], 2, check)


def nonresponse(height):
    frame, responded = people(height, 0), pl.col("status") == "rr"

    def with_svy():
        sample = svy.Sample(frame, svy.Design(wgt="w", stratum="stratum", psu="psu"))
        return sample.weighting.adjust("status", CELLS).data["nr_wgt"]

    seconds, ours = timed(
        lambda: sv.adjust_nonresponse(design_of(frame), responded, CELLS, learner="cells").weights
    )
    peer_seconds, theirs = timed(with_svy)
    check = f"weights within {(ours / theirs - 1).abs().max():.0e}"
    return Row(
        "Nonresponse in 40 cells", f"{height:,} rows", "svy", seconds, peer_seconds, 2, check
    )
