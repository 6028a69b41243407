"""Whole survival curves, beside R's svykm. Each builds its own design."""

import numpy as np
import polars as pl
import survey_rs as sv
from harness import Row, run_r, timed

#: The times at which the answers are compared.
AT = [0.2, 0.5, 1.0]


def followed(height):
    """No two times are tied, and a third of the rows have the event."""
    random = np.random.default_rng(0)
    lifetime, leaving = random.exponential([[2], [1]], (2, height))
    cluster = random.integers(0, 100, height)
    columns = {"time": np.minimum(lifetime, leaving), "died": lifetime <= leaving}
    design = {"w": random.lognormal(4, 0.5, height), "stratum": cluster // 2, "cluster": cluster}
    return pl.DataFrame(columns | design)


def ours(frame, at=None):
    design = sv.Design(frame, weights="w", strata="stratum", clusters="cluster")
    return design.survival("time", status="died", at=at)


def rows(_data):
    # R's standard errors take memory for every pair of events, so the large curve goes without.
    for height, with_se in ((1_000, True), (300_000, False)):
        frame = followed(height)
        seconds, _ = timed(lambda frame=frame: ours(frame))
        arrays = {series.name: series.to_numpy() for series in frame}
        in_r, table = run_r("survival.R", arrays, se=with_se, at=AT), ours(frame, AT)
        names = ["estimate", "se"] if with_se else ["estimate"]
        gap = max(np.abs(table[name].to_numpy() / in_r[name] - 1).max() for name in names)
        if with_se:
            peer, goal, check = (
                "R svykm",
                20,
                f"estimates and SEs within {gap:.0e} of its Aalen curve",
            )
        else:
            peer, goal, check = "R svykm, without errors", 5, f"estimates within {gap:.0e}"
        job, inputs = "Survival with intervals, at every event", f"{height:,} rows"
        yield Row(job, inputs, peer, seconds, in_r["seconds"], goal, check)
