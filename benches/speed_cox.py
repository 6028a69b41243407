"""Cox models, beside R's svycoxph, and the faster of glmnet and adelie.

Each builds its own design.
"""

import numpy as np
import polars as pl
import polars.selectors as cs
import survey_rs as sv
from harness import Row, run_r, timed
from lasso_peers import beside_faster_peer, whole_grid, with_adelie

X = cs.starts_with("x")


def followed(height, width, tied):
    """A third of the rows have the event. Times that are `tied` take about 200 values."""
    random = np.random.default_rng(0)
    x, cluster = random.normal(size=(width, height)), random.integers(0, 100, height)
    lifetime = random.exponential(2 * np.exp(x[1] / 4 - x[0] / 2))
    leaving = random.exponential(1, height)
    time = np.minimum(lifetime, leaving)
    return pl.DataFrame(
        {f"x{j + 1}": column for j, column in enumerate(x)}
        | {"time": np.ceil(40 * time) if tied else time, "died": lifetime <= leaving}
        | {"w": random.lognormal(4, 0.5, height), "stratum": cluster // 2, "cluster": cluster}
    )


def design(frame):
    return sv.Design(frame, weights="w", strata="stratum", clusters="cluster")


def with_r(frame, job, **arrays):
    arrays |= {series.name: series.to_numpy() for series in frame.drop(X)}
    return run_r("cox.R", arrays | {"numbers": frame.select(X).to_numpy()}, job=job)


def fit(height, tied):
    frame = followed(height, 10, tied)
    seconds, table = timed(lambda: sv.fit_cox(design(frame), "time", X, status="died").coefficients)
    in_r = with_r(frame, "svycoxph")
    gap = ((table["estimate"] - pl.Series(in_r["estimate"])) / table["se"]).abs().max()
    errors = (table["se"] / pl.Series(in_r["se"]) - 1).abs().max()
    check = f"estimates within {gap:.0e} SE; SEs within {errors:.0e}"
    inputs = f"{height:,} x 10, {'tied' if tied else 'no ties'}"
    return Row("Cox model", inputs, "R svycoxph", seconds, in_r["seconds"], 10, check)


def path(height, width, tied):
    frame = followed(height, width, tied)

    def fit(**options):
        return sv.fit_penalized(design(frame), "time", X, status="died", penalty="lasso", **options)

    lambdas = whole_grid(fit())
    in_r = with_r(frame, "glmnet", lambdas=lambdas)
    x, w = frame.select(X).to_numpy(), frame["w"].to_numpy()
    outcome = [np.zeros(height), frame["time"].to_numpy(), 1.0 * frame["died"].to_numpy()]
    adelie, _ = with_adelie(x, w, "cox", outcome, lambdas, in_r["seconds"])
    inputs = f"{height:,} x {width:,}, {'tied' if tied else 'no ties'}"
    return beside_faster_peer("Cox lasso path", inputs, fit, lambdas, in_r, adelie)


def rows(_data):
    yield fit(20_000, tied=True)
    yield fit(20_000, tied=False)
    for height, width in ((20_000, 50), (2_000, 300)):
        yield from path(height, width, tied=True)
        yield from path(height, width, tied=False)
