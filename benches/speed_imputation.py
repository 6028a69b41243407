"""Multiple imputation beside mice and scikit-learn, and pooled estimates beside mitools.

The two imputers get every core too, with their copies shared among as many processes.
"""

import os
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import survey_rs as sv
from harness import Row, run_r, timed
from joblib import Parallel, delayed
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from survey_rs._jobs import thread_count

COPIES, ROUNDS = 10, 4
Y, X = ["amount", "score", "level"], [f"x{index}" for index in range(7)]


def rows(data: Path | None) -> Iterator[Row]:
    for height in (2000, 20_000):
        yield from beside_peers(height)
    for height in (2000, 200_000):
        yield from pooled(height)


def sample(height):
    """A fifth of each column is missing, more often where the first predictor is extreme."""
    random = np.random.default_rng(0)
    x, psu = random.normal(size=(len(X), height)), random.integers(60, size=height)
    amount = x[0] + 0.4 * x[0] ** 2 + x[1] * x[2] / 2 + random.normal(size=height)
    score = amount / 2 + x[3] + random.normal(size=height)
    level = np.digitize(score + x[4] + random.normal(size=height), [-1, 1]).astype(float)
    weights = random.lognormal(0, 0.5, height)
    full = np.average(amount, weights=weights)
    for column in (amount, score, level):
        column[random.random(height) < expit(2 * np.abs(x[0]) - 3.3)] = np.nan
    columns = dict(zip([*X, *Y], [*x, amount, score, level], strict=True))
    return pl.DataFrame(columns | {"w": weights, "psu": psu, "stratum": psu // 2}), full


def beside_peers(height):
    frame, full = sample(height)
    design = sv.Design(frame, weights="w", strata="stratum", clusters="psu")
    arrays = {name: frame[name].to_numpy() for name in (*Y, "w")} | {"numbers": frame[X].to_numpy()}

    def ours(learner):
        options = {"copies": COPIES, "rounds": ROUNDS, "categorical": "level"}
        seconds, imputed = timed(lambda: sv.impute(design, Y, X, learner=learner, **options))
        return seconds, imputed.mean("amount")["estimate"].item()

    def mice(method):
        settings = {"copies": COPIES, "rounds": ROUNDS, "cores": thread_count()}
        # Each process has a core, for which threads of its BLAS would only contend.
        with mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1"):
            found = run_r("imputation.R", arrays, method=method, **settings)
        return found["seconds"], found["mean"]

    def row(job, own, peer, theirs):
        check = f"mean {full:.3f} with no gaps; ours {own[1]:.3f}; theirs {theirs[1]:.3f}"
        inputs = f"{height:,} rows, 3 of 10 columns incomplete"
        return Row(f"{COPIES} copies by {job}", inputs, peer, own[0], theirs[0], 2, check)

    forest = ours("forest")
    yield row("forests", forest, "mice, `rf` (10 trees of ranger)", mice("rf"))
    peer = "IterativeImputer, 10 trees, no donors"
    # The first call starts the workers.
    iterative(frame.head(100))
    yield row("forests", forest, peer, timed(lambda: iterative(frame)))
    yield row("linear models", ours("glm"), "mice, `pmm`", mice("pmm"))


def iterative(frame):
    """The pooled mean."""
    arrays = frame[[*Y, *X]].to_numpy(), frame["w"].to_numpy()
    copies = (delayed(iterative_copy)(*arrays, seed) for seed in range(COPIES))
    return np.mean(Parallel(thread_count())(copies))


def iterative_copy(columns, weights, seed):
    """Its forests try as many columns at a node as ours."""
    forest = RandomForestRegressor(10, min_samples_leaf=5, max_features=1 / 3, random_state=seed)
    imputer = IterativeImputer(forest, max_iter=ROUNDS, tol=0, skip_complete=True)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return np.average(imputer.fit_transform(columns)[:, 0], weights=weights)


def pooled(height):
    """Both build their designs from five plausible values inside the timed call."""
    frame, random = sample(height)[0], np.random.default_rng(1)
    values = frame["x0"].to_numpy() + random.normal(size=(5, height))
    frame = frame.select("w", "psu", "stratum", "x0", "x1", group=random.integers(10, size=height))
    copies = [frame.with_columns(y=each) for each in values]
    arrays = {name: frame[name].to_numpy() for name in frame.columns} | {"values": values.T}
    jobs = {
        "means": ("Pooled means by 10 groups", lambda imputed: imputed.mean("y", by="group")),
        "glm": (
            "Pooled linear model",
            lambda imputed: sv.fit_glm(imputed, "y", X[:2]).coefficients,
        ),
    }
    design_of = partial(sv.Design, weights="w", strata="stratum", clusters="psu")
    for key, (job, call) in jobs.items():
        seconds, table = timed(lambda call=call: call(sv.Imputed(map(design_of, copies))))
        found = run_r("pooling.R", arrays, job=key)
        gap = np.abs(table["estimate", "se"].to_numpy() - found["figures"]).max()
        check = f"estimates and SEs within {gap:.0e}"
        inputs = f"{height:,} rows, 5 copies"
        yield Row(job, inputs, "R survey and mitools", seconds, found["seconds"], 2, check)
