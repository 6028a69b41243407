"""Missing answers, filled by `sv.impute` with its defaults and pooled.

Every sample has 15 strata of 2 uneven clusters unless its heading says otherwise. About 30% of the
answers are missing, at random given x: 10% near its centre, and up to 60% in both of its tails. The
outcomes are curved in x, and have cluster effects. The truth is the census's estimate.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import survey_rs as sv
from scipy.special import expit

from .populations import People, side_stream
from .rows import Band, Shortfall, Study, covers, rejects, term

POOLED = Band(0.93, 0.97)


@dataclass(frozen=True)
class Respondents(People):
    @cached_property
    def frame(self):
        x, y, log_weight = pl.col("x"), pl.col("y"), pl.col("w").log()
        curved = 0.7 * x + 0.3 * x**2 + 0.3 * pl.col("woman") + y
        return People.frame.func(self).with_columns(
            curved=curved,
            wage=(10 + 0.5 * curved).exp(),
            health=pl.when(curved < 0)
            .then(pl.lit("good"))
            .when(curved < 1.5)
            .then(pl.lit("fair"))
            .otherwise(pl.lit("poor")),
            # People of more weight differ in level and in slope.
            informed=curved + log_weight * (0.7 + 0.3 * x),
        )


CLUSTERS = Respondents()
HOUSEHOLDS = Respondents(drawn=30, size=3)
MANY_HOUSEHOLDS = Respondents(drawn=200, size=3, scale=50)
X = ["x", "woman", "age"]


def in_the_tails(frame):
    return 0.1 + 0.5 * expit(4 * (frame["x"].abs().to_numpy() - 1))


def mostly_in_the_tails(frame):
    return expit(2 * frame["x"].abs().to_numpy() - 3)


def by_weight_too(frame):
    weights = np.log(frame["w"].to_numpy())
    return in_the_tails(frame) * 2 * expit(1.5 * (weights - weights.mean())).clip(max=0.7)


def with_gaps(population, names, chance=in_the_tails):
    def draw(seed):
        design, random = population.draw(seed), side_stream(seed)
        chances = chance(design.data)
        gaps = {name: pl.Series(random.random(len(chances)) < chances) for name in names}
        return design.with_columns(pl.when(~gap).then(name) for name, gap in gaps.items()), seed

    return draw


def study(condition, names, rows, chance=in_the_tails, population=CLUSTERS, runs=1000, **more):
    def fit(sample):
        design, seed = sample
        return design if seed is None else sv.impute(design, names, X, seed=seed)

    return Study(
        condition,
        with_gaps(population, names, chance),
        rows,
        runs,
        fit=fit,
        census=lambda: (population.census(), None),
        classic=False,
        **more,
    )


def mean(name, y):
    return covers(name, lambda data: data.mean(y), POOLED)


def slope(name, y, x, of):
    return covers(name, lambda data: term(of)(sv.fit_glm(data, y, x)), POOLED)


POOR = pl.col("health") == "poor"
LOG_WAGE = pl.col("wage").log().alias("log wage")

STUDIES = [
    study(
        "An imputed number",
        ["curved"],
        [
            mean("mean", "curved"),
            covers("median", lambda data: data.quantile("curved", 0.5), POOLED),
            covers("women less men", lambda data: data.compare("curved", by="woman"), POOLED),
            slope("slope on x", "curved", ["x", "woman"], "x"),
            slope("its logistic slope, as a predictor", "common", "curved", "curved"),
            rejects("size, test by four groups", lambda data: data.test("curved", by="age")),
        ],
    ),
    study(
        "An imputed category of three labels",
        ["health"],
        [
            mean("shares", "health"),
            slope("logistic slope of one label on x", POOR, ["x", "woman"], "x"),
        ],
    ),
    study(
        "Informative weights, which also decide who answers",
        ["informed"],
        [mean("mean", "informed"), slope("slope on x", "informed", ["x", "woman"], "x")],
        chance=by_weight_too,
    ),
    study(
        "A skewed amount and a Boolean, imputed in turn",
        ["wage", "common"],
        [
            mean("mean amount", "wage"),
            mean("share", "common"),
            slope("logistic slope of one on the other", "common", LOG_WAGE, "log wage"),
        ],
        runs=400,
        shortfalls={
            "mean amount": Shortfall(
                Band(0.89, 0.97),
                "The amount is so skewed that its interval does no better with nothing missing.",
            )
        },
    ),
    study(
        "15 strata of 30 households",
        ["curved"],
        [mean("mean", "curved"), slope("slope on x", "curved", ["x", "woman"], "x")],
        population=HOUSEHOLDS,
        runs=600,
    ),
    study(
        "10,000 people in households, of whom few in the far tails answer",
        ["curved"],
        [mean("mean", "curved"), slope("slope on x", "curved", ["x", "woman"], "x")],
        chance=mostly_in_the_tails,
        population=MANY_HOUSEHOLDS,
        runs=300,
    ),
]
