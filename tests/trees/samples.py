"""Seeded data for the tests of trees and forests."""

import numpy as np
import polars as pl
import survey_rs as sv

X = ["smooth", "ties", "dollars", "holes", "flag", "few", "many", "grade"]


def _category(random, n, levels, null_share=0.0):
    labels = [f"L{level:03}" for level in range(levels)]
    codes = random.integers(levels, size=n)
    known = pl.Series(codes).scatter(np.flatnonzero(random.random(n) < null_share), None)
    return pl.Series(labels, dtype=pl.Enum(labels)).gather(known), codes


def awkward(seed, n, levels=12):
    """Ties, nulls, a heavy tail with a lump at zero, and categories, with `y` and `w`."""
    random = np.random.default_rng(seed)
    smooth, ties = random.normal(size=n), random.integers(-3, 4, n)
    dollars = np.where(random.random(n) < 0.3, 0, random.lognormal(8, 2, n).round())
    holes = np.where(random.random(n) < 0.2, np.nan, random.random(n))
    (few, few_codes), (many, many_codes) = (_category(random, n, k, 0.1) for k in (4, levels))
    grade, grade_codes = _category(random, n, 6, 0.05)
    parts = [np.sin(2 * smooth), ties > 0, np.log1p(dollars) / 8, np.nan_to_num(holes, nan=2)]
    parts += [few_codes == 2, many_codes % 3 / 2, grade_codes % 4 / 3]
    signal = sum(random.choice([0, 0.2, 1]) * part for part in parts)
    values = [smooth, ties, dollars, holes, random.random(n) < 0.3, few, many, grade]
    outcome = {"y": signal + random.normal(size=n), "w": random.lognormal(0, 0.8, n)}
    return pl.DataFrame(dict(zip(X, values, strict=True)) | outcome)


def clustered(seed, mean, clusters=60, size=25, cluster_sd=0.3):
    """A stratified cluster sample of y = mean(a, b) + noise, with `c` and `site` irrelevant."""
    random, n = np.random.default_rng(seed), clusters * size
    cluster = np.repeat(np.arange(clusters), size)
    a, b, c = random.random((3, n))
    y = mean(a, b) + random.normal(0, cluster_sd, clusters)[cluster] + random.normal(size=n)
    columns = {"a": a, "b": b, "c": c, "site": random.random(clusters)[cluster], "y": y}
    plan = {"w": random.uniform(1, 4, n), "cluster": cluster, "stratum": cluster % 5}
    return sv.Design(
        pl.DataFrame(columns | plan), weights="w", strata="stratum", clusters="cluster"
    )


def three_steps(a, b):
    return np.where(a <= 0.4, 0.0, np.where(b <= 0.5, 1.5, 3.0))
