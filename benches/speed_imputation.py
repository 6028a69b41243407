"""Multiple imputation of three columns, beside mice and scikit-learn.

The times are processor seconds on one thread, since mice makes its copies one after another.
"""

import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import survey_rs as sv
from harness import Row, run_r, timed
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

COPIES, ROUNDS = 10, 4
Y, X = ["amount", "score", "level"], [f"x{index}" for index in range(7)]
cpu_timed = partial(timed, clock=time.process_time)


def rows(data: Path | None) -> Iterator[Row]:
    for height in (2000, 20_000):
        yield from beside_peers(height)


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
        options = {"copies": COPIES, "rounds": ROUNDS, "categorical": "level", "threads": 1}
        seconds, imputed = cpu_timed(lambda: sv.impute(design, Y, X, learner=learner, **options))
        return seconds, imputed.mean("amount")["estimate"].item()

    def mice(method):
        found = run_r("imputation.R", arrays, copies=COPIES, rounds=ROUNDS, method=method)
        return found["seconds"], found["mean"]

    def row(job, own, peer, theirs, goal):
        check = f"mean {full:.3f} with no gaps; ours {own[1]:.3f}; theirs {theirs[1]:.3f}"
        inputs = f"{height:,} rows, 3 of 10 columns incomplete"
        return Row(f"{COPIES} copies by {job}", inputs, peer, own[0], theirs[0], goal, check)

    forest = ours("forest")
    yield row("forests", forest, "mice, `rf` (10 trees of ranger)", mice("rf"), 2)
    peer = "IterativeImputer, 10 trees, no donors"
    yield row("forests", forest, peer, cpu_timed(lambda: iterative(frame)), 2)
    yield row("linear models", ours("glm"), "mice, `pmm`", mice("pmm"), 1)


def iterative(frame):
    """The pooled mean. Its forests try as many columns at a node as ours."""
    means = []
    for seed in range(COPIES):
        forest = RandomForestRegressor(
            10, min_samples_leaf=5, max_features=1 / 3, random_state=seed
        )
        imputer = IterativeImputer(forest, max_iter=ROUNDS, tol=0, skip_complete=True)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            filled = imputer.fit_transform(frame[[*Y, *X]].to_numpy())
        means.append(np.average(filled[:, 0], weights=frame["w"]))
    return np.mean(means)
