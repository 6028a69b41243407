"""Importance and prediction intervals.

A variable of pure noise should seldom have an interval wholly above zero: at most 2.5% of the time.
A prediction interval is judged by the share of the population's outcomes that it holds.
"""

from functools import cache

import numpy as np
import polars as pl
import survey_rs as sv

from .populations import FEW, UNEVEN, side_stream, with_noise
from .rows import Band, Study, average, covers

SELDOM = Band(0, 0.025)
LEARNERS = {"linear model": "glm", "tree": "tree", "forest": sv.learners.Forest(trees=10)}


def with_one_noise(people):
    return lambda seed: with_noise(people.draw(seed), seed, 1)


def noise_importance(condition, draw, y):
    def helps(name, learner):
        def is_above_zero(design):
            table = sv.importance(design, y, ["x", "noise0"], learner=learner)
            return table.filter(variable="noise0")["lower"].item() > 0

        return average(f"noise is found to help, {name}", is_above_zero, SELDOM)

    return Study(
        f"`importance`, {condition}",
        draw,
        [helps(*each) for each in LEARNERS.items()],
        runs=200,
        classic=False,
    )


def real_importance(condition, people):
    def saved(design):
        return sv.importance(design, "score", ["x", "noise0"], learner="glm").filter(variable="x")

    @cache
    def explained():
        (variance, covariance), _ = np.cov(
            people.frame["x", "score"].to_numpy().T, aweights=people.frame["w"]
        )
        return covariance**2 / variance

    return Study(
        f"`importance` of a real slope, {condition}",
        with_one_noise(people),
        [covers("the variance that it explains", saved, truth=lambda _: explained())],
        runs=400,
        classic=False,
    )


def with_proxy(seed):
    """`noise0` has a correlation of 0.9 with `x`, and no effect of its own."""
    design = with_noise(UNEVEN.draw(seed), seed, 1)
    return design.with_columns(noise0=0.9 * pl.col("x") + 0.19**0.5 * pl.col("noise0"))


def with_state(seed):
    """A score that differs by 0.3 between the sexes, and noise with 50 levels."""
    design = UNEVEN.draw(seed)
    state = side_stream(seed).integers(50, size=design.data.height).astype(str)
    return design.with_columns(state=state, gap=pl.col("y") + 0.3 * pl.col("woman"))


def ranks_first(name, pruned):
    def is_first(tree):
        return pruned(tree).importance["variable"][0] == "woman"

    return average(f"the real variable ranks first, {name}", is_first, Band(0.8, 1))


#: Its spread grows with `x`.
UNEQUAL = (pl.col("x") + (0.5 * pl.col("x")).exp() * pl.col("y")).alias("unequal")


def informative(people, seed):
    """Of the people in the sampled clusters, all with a high `y` and a quarter of the others."""
    frame = people.sample(seed)
    chances = np.where(frame["y"] > 0.5, 1, 0.25)
    frame = frame.with_columns(w=frame["w"] / chances)
    kept = frame.filter(side_stream(seed).random(frame.height) < chances)
    return sv.Design(kept, weights="w", strata="stratum", clusters="psu")


def prediction_intervals(condition, people, y):
    def covered(confidence):
        def share(forest):
            population = people.frame.sample(1000, seed=forest.n)
            lower, upper = forest.predict_interval(population, confidence)
            inside = population.select(y.is_between(lower, upper)).to_series()
            return np.average(inside, weights=population["w"])

        band = Band(confidence - 0.02, confidence + 0.02)
        return average(f"share of the population in {confidence:.0%} intervals", share, band)

    return Study(
        f"`predict_interval`, informative weights, {condition}",
        lambda seed: informative(people, seed),
        [covered(0.8), covered(0.95)],
        runs=100,
        fit=lambda design: sv.fit_forest(design, y, ["x", "age", "household"], trees=100),
        classic=False,
    )


STUDIES = [
    noise_importance("15 strata of 2 uneven clusters", with_one_noise(UNEVEN), "score"),
    noise_importance("8 uneven clusters", with_one_noise(FEW), "score"),
    noise_importance("8 uneven clusters, and nothing to predict", with_one_noise(FEW), "y"),
    noise_importance("8 uneven clusters, a binary outcome", with_one_noise(FEW), "common"),
    noise_importance("noise that is correlated with a real predictor", with_proxy, "score"),
    real_importance("15 strata of 2 uneven clusters", UNEVEN),
    real_importance("8 uneven clusters", FEW),
    Study(
        "`Tree.importance` of a weak effect beside noise with 50 levels",
        with_state,
        [ranks_first("full tree", lambda t: t), ranks_first("six leaves", lambda t: t.prune(6))],
        runs=200,
        fit=lambda design: sv.fit_tree(design, "gap", ["state", "woman"]),
        classic=False,
    ),
    prediction_intervals("unequal variances, 15 strata of 2 uneven clusters", UNEVEN, UNEQUAL),
    prediction_intervals("unequal variances, 8 uneven clusters", FEW, UNEQUAL),
    prediction_intervals("a skewed income, 15 strata of 2 clusters", UNEVEN, pl.col("income")),
]
