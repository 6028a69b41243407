"""An average effect, beside DoubleML with the same boosted trees and five folds.

DoubleML fits without weights, so the rows have none. The true effect is 1.
"""

from functools import partial

import doubleml
import numpy as np
import polars as pl
import survey_rs as sv
import xgboost
from harness import Row, timed
from scipy.special import expit
from survey_rs._jobs import thread_count

X = [f"x{number}" for number in range(8)]
SETTINGS = {"max_depth": 3, "reg_lambda": 10, "gamma": 0, "learning_rate": 0.25}
ROUNDS = 50


def treated(height, coded):
    random = np.random.default_rng(0)
    x = random.integers(-1, 2, (len(X), height)) if coded else random.normal(size=(len(X), height))
    a = random.random(height) < expit(np.minimum(x[0] ** 2, 2) - 1 + 0.5 * np.sin(x[1]))
    y = a + np.abs(x[0]) + 0.5 * x[1] * x[2] + random.normal(size=height)
    return pl.DataFrame(dict(zip(X, 1.0 * x, strict=True)) | {"a": 1 * a, "y": y})


def ours(frame):
    learner = sv.learners.XGBoost(rounds=ROUNDS, **SETTINGS)
    return sv.effect(frame, "y", "a", X, learner=learner).mean()["estimate", "se"].row(0)


def with_doubleml(data, folds_at_once):
    """It gets every core, either within each fit or for several folds at once."""
    options = {"n_estimators": ROUNDS, "n_jobs": thread_count() // folds_at_once, **SETTINGS}
    learners = xgboost.XGBRegressor(**options), xgboost.XGBClassifier(**options)
    model = doubleml.DoubleMLIRM(data, *learners, n_folds=5).fit(n_jobs_cv=folds_at_once)
    return model.coef[0], model.se[0]


def rows(_data):
    for height, coded in ((2_000, False), (100_000, False), (100_000, True)):
        frame = treated(height, coded)
        data = doubleml.DoubleMLData.from_arrays(*(frame[c].to_numpy() for c in (X, "y", "a")))
        seconds, own = timed(lambda frame=frame: ours(frame))
        peer_seconds, theirs = min(
            timed(partial(with_doubleml, data, count), budget=5) for count in {1, thread_count()}
        )
        inputs = f"{height:,} x {len(X)} {'coded' if coded else 'continuous'}"
        check = "truth 1; ours {:.3f} ± {:.3f}; theirs {:.3f} ± {:.3f}".format(*own, *theirs)
        yield Row("Average effect", inputs, "DoubleML", seconds, peer_seconds, 2, check)
