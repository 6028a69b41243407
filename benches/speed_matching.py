"""The three methods for volunteers, beside inps and beside a plain loop of XGBoost refits."""

import math
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import inps
import numpy as np
import polars as pl
import survey_rs as sv
import xgboost
from harness import Row, timed
from survey_rs._jobs import thread_count
from survey_rs.learners import boosting
from volunteers import inps_values, synthetic, to_pandas

REPLICATES = 100


def rows(data: Path | None) -> Iterator[Row]:
    world = synthetic(1_000_000)
    for sizes in (2000, 4000), (50_000, 2000):
        yield from default_interval(world, *sizes)
    yield from replicate_refits(world)
    large = synthetic(2_000_000)
    yield from large_sample(large)
    yield from weighting(world, 2000, 4000)
    yield from weighting(large, 200_000, 50_000)


def default_interval(world, volunteers, size):
    sample, reference = world.draw(0, volunteers, size)
    truth = world.census["amount"].mean()
    seconds, table = timed(lambda: sv.mass_impute(sample, reference, "amount", world.x).mean(), 3)
    frames = to_pandas(sample, reference, "amount", world.x)

    # Its default linear model is the harder peer for speed: its boosting takes ten times as long.
    def estimator(own, other):
        return inps.estimation(
            inps_values("amount", world.x, "linear", own, other), other["weight"]
        )

    theirs, found = timed(lambda: inps.advanced_confidence_interval(*frames, estimator))
    ours = table.select("estimate", "lower", "upper").row(0)
    yield Row(
        "Matching with its default interval",
        f"{volunteers:,} + {size:,} rows",
        "inps, default linear model, 100 refits",
        seconds,
        theirs,
        2,
        f"truth {truth:.1f}; ours {interval(*ours)}; theirs {interval(*found)}",
    )


def large_sample(world):
    """Release 0.1.0 took the way of a small sample at every size."""
    sample, reference = world.draw(0, 200_000, 50_000)

    def matched():
        table = sv.mass_impute(sample, reference, "amount", world.x).mean()
        return interval(*table.select("estimate", "lower", "upper").row(0))

    seconds, ours = timed(matched)
    with mock.patch.object(boosting, "LARGE_ROWS", math.inf):
        before, theirs = timed(matched)
    yield Row(
        "Matching with its default interval",
        "200,000 + 50,000 rows",
        "our own, with the full search and five folds of 0.1.0",
        seconds,
        before,
        2,
        f"truth {world.census['amount'].mean():.1f}; ours {ours}; theirs {theirs}",
    )


def weighting(world, volunteers, size):
    """Ours have their intervals. inps would need a hundred refits for one, so it goes without."""
    (sample, reference), x = world.draw(0, volunteers, size), world.x
    own, other = to_pandas(sample, reference, "amount", x)
    options = {"weights_column": "weight", "covariates": x}
    jobs = {
        "Pseudo-weighted mean": (
            lambda: sv.pseudo_weights(sample, reference, x).mean("amount"),
            lambda: inps.estimation(own["amount"], inps.psa_weights(own, other, **options)["np"]),
        ),
        "Doubly robust mean, by a linear model": (
            lambda: sv.doubly_robust(sample, reference, "amount", x, learner="glm").mean(),
            lambda: inps.doubly_robust_estimation(own, other, "amount", **options),
        ),
    }
    for job, calls in jobs.items():
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            (seconds, table), (theirs, estimate) = map(timed, calls)
        ours = interval(*table.select("estimate", "lower", "upper").row(0))
        check = f"truth {world.census['amount'].mean():.1f}; ours {ours}; theirs {estimate:.1f}"
        inputs = f"{volunteers:,} + {size:,} rows"
        yield Row(job, inputs, "inps, linear, no interval", seconds, theirs, 2, check)


def replicate_refits(world):
    sample, reference = world.draw(0, 50_000, 2000)
    codes = (pl.col("age") // 10).cast(pl.String), (pl.col("hours") // 3).clip(0, 3).cast(pl.String)
    sample, reference = sample.with_columns(codes), reference.with_columns(*codes)
    x = ["age", "education", "domain", "urban", "hours"]
    learner = sv.learners.XGBoost(
        gamma=0, reg_lambda=10, max_depth=4, rounds=100, learning_rate=0.25
    )
    options = {"learner": learner, "variance": "bootstrap", "replicates": REPLICATES}
    seconds, table = timed(lambda: sv.mass_impute(sample, reference, "amount", x, **options).mean())

    both = pl.concat([sample[x], reference.data[x]]).select(pl.all().rank("dense") - 1)
    own, other = np.split(both.to_numpy().astype(np.float32), [sample.height])
    y, weights = sample["amount"].to_numpy(), reference.weights.to_numpy()
    params = {"lambda": 10, "max_depth": 4, "eta": learner.learning_rate, "nthread": 1}
    kinds = {"feature_types": ["c", "c", "c", "q", "c"], "enable_categorical": True, "nthread": 1}

    def refit(seed):
        drawn = np.random.default_rng(seed).integers(len(y), size=len(y))
        booster = xgboost.train(params, xgboost.QuantileDMatrix(own[drawn], y[drawn], **kinds), 100)
        return np.average(booster.inplace_predict(other), weights=weights)

    # The loop gets every core too, with one replicate on each.
    with ThreadPoolExecutor(thread_count()) as pool:
        theirs, estimates = timed(lambda: list(pool.map(refit, range(REPLICATES))))
    yield Row(
        f"Matching by {REPLICATES} replicate refits",
        f"50,000 rows of 5 coded predictors ({sample.n_unique(x):,} patterns)",
        "a resample-and-refit XGBoost loop",
        seconds,
        theirs,
        5,
        f"mean {table['estimate'][0]:.2f} against {np.mean(estimates):.2f}; "
        f"se {table['se_sample'][0]:.2f} against {np.std(estimates, ddof=1):.2f}",
    )


def interval(estimate, lower, upper):
    return f"{estimate:.1f} ({lower:.1f} to {upper:.1f})"
