"""Cox models, beside R's svycoxph and glmnet. Each builds its own design."""

import numpy as np
import polars as pl
import polars.selectors as cs
import survey_rs as sv
from harness import Row, run_r, timed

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
    frame, options = followed(height, width, tied), {"penalty": "lasso"}
    seconds, model = timed(
        lambda: sv.fit_penalized(design(frame), "time", X, status="died", **options)
    )
    in_r = with_r(frame, "glmnet", lambdas=model.path["lambda"].to_numpy())
    gap = (model.path["size"] - pl.Series(in_r["estimate"])).abs().max()
    check = f"up to {model.path['size'].max()} variables; within {gap:g} of its number at every λ"
    inputs = f"{height:,} x {width:,}, {'tied' if tied else 'no ties'}"
    return Row("Cox lasso path", inputs, "glmnet", seconds, in_r["seconds"], 2, check)


def rows(_data):
    yield fit(20_000, tied=True)
    yield fit(20_000, tied=False)
    for height, width in ((20_000, 50), (2_000, 300)):
        yield path(height, width, tied=True)
        yield path(height, width, tied=False)
