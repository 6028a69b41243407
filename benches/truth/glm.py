"""Regression.

Every sample has 15 strata of 2 uneven clusters unless its heading says otherwise. The counts are
overdispersed. A trait, a rare level and a noise factor are dealt at random, so their true
coefficients are zero.
"""

from functools import cache, partial

import numpy as np
import polars as pl
import survey_rs as sv
from scipy import optimize, stats

from .populations import FEW, UNEVEN, noise_names, side_stream, with_noise
from .rows import POWER, Study, covers, rejects, term

FAMILIES = {"gaussian": "y", "binomial": "common", "poisson": "visits"}


def fit(design, family, x):
    return sv.fit_glm(design, FAMILIES[family], x, family=family)


def slope(family):
    return covers(f"slope, {family}", lambda d: term("x")(fit(d, family, ["x", "woman"])))


def null_coefficient(name, family, x):
    return covers(f"{name}, {family}", lambda d: fit(d, family, x).coefficients[1], truth=0)


def size(name, family, x):
    return rejects(f"size, {name}, {family}", lambda d: fit(d, family, x).test(x))


def with_traits(seed):
    design, random = UNEVEN.draw(seed), side_stream(seed)
    psu = design.data["psu"].to_numpy()
    return design.with_columns(
        trait=np.isin(psu, random.choice(30, 5, replace=False)),
        # Each in a cluster of its own: a level within one cluster gets no interval.
        three=np.isin(np.arange(len(psu)), np.searchsorted(psu, random.choice(30, 3, False))),
    )


def with_factors(seed):
    design, random = UNEVEN.draw(seed), side_stream(seed)
    psu = design.data["psu"].to_numpy()
    factors = {f"of{count}": random.integers(count, size=len(psu)) for count in (8, 14, 25)}
    factors["of_clusters"] = (random.permutation(30) % 5)[psu]
    design = design.with_columns(**{name: pl.Series(v).cast(str) for name, v in factors.items()})
    shifted = {f"y{count}": _shifted(design, factors[f"of{count}"], count) for count in (8, 14)}
    return design.with_columns(**shifted)


def _shifted(design, levels, count):
    """y, with the odd levels raised so far that a test with known variances has 90% power."""
    weights, effects = design.weights.to_numpy(), np.arange(count) % 2
    precisions = np.bincount(levels, weights) ** 2 / np.bincount(levels, weights**2)
    noncentrality = precisions @ (effects - np.average(effects, weights=precisions)) ** 2
    shift = np.sqrt(_noncentrality_for_power(count - 1) / noncentrality)
    return design.data["y"] + shift * effects[levels]


@cache
def _noncentrality_for_power(df):
    power = partial(stats.ncx2.sf, stats.chi2.isf(0.05, df), df)
    return optimize.brentq(lambda noncentrality: power(noncentrality) - 0.9, 1, 100)


def power(count):
    factor = f"of{count}"
    name = f"power, {count} levels, gaussian"
    return rejects(name, lambda d: sv.fit_glm(d, f"y{count}", factor).test(factor), POWER)


NOISE = noise_names(20)

STUDIES = [
    Study(
        "Coefficients",
        UNEVEN.draw,
        [
            *map(slope, FAMILIES),
            covers("slope, an outcome of 1%", lambda d: term("x")(sv.fit_glm(d, "rare", "x"))),
            covers("minority, gaussian", lambda d: fit(d, "gaussian", "minority").coefficients[1]),
        ],
        census=UNEVEN.census,
    ),
    Study("Coefficients, 8 uneven clusters", FEW.draw, [*map(slope, FAMILIES)], census=FEW.census),
    Study(
        "Coefficients that few clusters carry",
        with_traits,
        [
            *(null_coefficient("trait of 5 clusters", family, "trait") for family in FAMILIES),
            null_coefficient("level of three rows", "gaussian", "three"),
        ],
    ),
    Study(
        "`Glm.test` of a factor",
        with_factors,
        [
            *(size("8 levels", family, "of8") for family in FAMILIES),
            size("14 levels", "gaussian", "of14"),
            size("25 levels", "gaussian", "of25"),
            size("5 levels of whole clusters", "gaussian", "of_clusters"),
            power(8),
            power(14),
        ],
    ),
    Study(
        "20 noise predictors in a logistic model",
        lambda seed: with_noise(UNEVEN.draw(seed), seed, len(NOISE)),
        [
            covers("their coefficients", lambda model: model.coefficients[1:], truth=0),
            rejects("size, 10 of them together", lambda model: model.test(NOISE[:10])),
        ],
        runs=600,
        fit=lambda d: fit(d, "binomial", NOISE),
    ),
]
