"""A small clustered sample, in which response follows age and the outcome does too."""

import numpy as np
import polars as pl
import survey_rs as sv

AGES = {"young": 30, "middle": 45, "old": 25}
SEXES = {"f": 51, "m": 49}
SHARES = {"age": AGES, "sex": SEXES}


def people(seed=0, height=600, clusters=20):
    random, row = np.random.default_rng(seed), np.arange(height)
    age = random.choice(3, height, p=[0.3, 0.4, 0.3])
    responded = random.random(height) < np.array([0.3, 0.6, 0.85])[age]
    columns = {
        "stratum": row % clusters // 4,
        "psu": row % clusters,
        "w": random.lognormal(3, 0.6, height),
        "age": np.array(list(AGES))[age],
        "sex": random.choice(list(SEXES), height),
        "wave": random.integers(1, 4, height),
        "group": random.integers(12, size=height),
        "x": random.normal(size=height),
        "y": 5
        + age
        + random.normal(size=height)
        + random.normal(size=clusters)[row % clusters] / 3,
        "responded": pl.Series(responded).scatter(np.flatnonzero(row % 31 == 0), None),
        "school": pl.Series(random.choice(["low", "high"], height)).scatter(row[::7], None),
    }
    return pl.DataFrame(columns)


def clustered(frame, **options):
    return sv.Design(frame, weights="w", strata="stratum", clusters="psu", **options)


def by_age(design):
    return sv.adjust_nonresponse(design, "responded", "age", learner="cells")


def shares(design, name):
    return dict(design.mean(name).select("level", 100 * pl.col("estimate")).rows())
