"""Volunteers.

About 1,000 of 200,000 synthetic people volunteer, and the reference has 2,000. The chance of
volunteering is nonlinear in six predictors, with interactions, and so are the outcomes. A method
has its default learner unless the row names one. The domains are four regions.
"""

from functools import partial

import polars as pl
import survey_rs as sv

from ..volunteers import synthetic
from .rows import Band, Shortfall, Study, covers

WORLD = synthetic()
CENSUS = sv.Design(WORLD.census)
ESTIMATES = {
    "mean": lambda result, y: result.mean(y),
    "domains": lambda result, y: result.mean(y, by="domain"),
    "quartiles": lambda result, y: result.quantile(y, [0.25, 0.5, 0.75]),
}
BOOSTED = "`mass_impute`", "`doubly_robust`"
SPLINES = '`pseudo_weights`, `"splines"`'
QUICK = SPLINES, "`pseudo_weights`", '`doubly_robust`, `"glm"`', '`mass_impute`, `"glm"`'
LINEAR = (
    "A linear model's interval is right only if the model is, and the default of `pseudo_weights` "
    'is linear. Use `learner="splines"`.'
)
EXTRAPOLATED = (
    "The estimate is extrapolated to people who are like no volunteer, and the interval does not "
    "allow for that. Check `overlap`."
)

draw = partial(WORLD.draw, volunteers=1000, reference=2000)


def without_the_old(seed):
    sample, reference = draw(seed)
    return sample.filter(pl.col("age") < 70), reference


def boosted(samples, y, x):
    imputed = sv.mass_impute(*samples, y, x)
    # The default learner, without tuning it a second time.
    robust = sv.doubly_robust(*samples, y, x, learner=imputed.learners[y])
    return dict(zip(BOOSTED, (imputed, robust), strict=True))


def quick(samples, y, x):
    results = (
        sv.pseudo_weights(*samples, x, learner="splines"),
        sv.pseudo_weights(*samples, x),
        sv.doubly_robust(*samples, y, x, learner="glm"),
        sv.mass_impute(*samples, y, x, learner="glm"),
    )
    return dict(zip(QUICK, results, strict=True))


def row(method, name, y):
    estimate = ESTIMATES[name]
    truth = estimate(CENSUS, y)["estimate"]
    return covers(f"{method}: {name}", lambda results: estimate(results[method], y), truth=truth)


def study(condition, draw, fit, methods, names, runs, *, y="amount", x=WORLD.x, shortfalls=()):
    rows = [row(method, name, y) for method in methods for name in names]
    fit = partial(fit, y=y, x=x)
    return Study(condition, draw, rows, runs, fit, classic=False, shortfalls=dict(shortfalls))


STUDIES = [
    study("A numeric outcome, with boosting", draw, boosted, BOOSTED, ESTIMATES, 200),
    study(
        "A binary outcome, with boosting",
        draw,
        boosted,
        BOOSTED,
        ["mean", "domains"],
        150,
        y="event",
    ),
    study(
        "A numeric outcome, without boosting",
        draw,
        quick,
        QUICK,
        ["mean", "domains"],
        500,
        shortfalls={
            "`pseudo_weights`: mean": Shortfall(Band(0, 0.985), LINEAR),
            "`pseudo_weights`: domains": Shortfall(Band(0.24, 0.985), LINEAR),
            '`mass_impute`, `"glm"`: mean': Shortfall(Band(0, 0.985), LINEAR),
            '`mass_impute`, `"glm"`: domains': Shortfall(Band(0.165, 0.985), LINEAR),
        },
    ),
    study(
        "Only 150 volunteers",
        partial(WORLD.draw, volunteers=150, reference=2000),
        quick,
        [SPLINES, QUICK[2]],
        ["mean"],
        400,
    ),
    study(
        "Domains that are not among the predictors",
        draw,
        boosted,
        BOOSTED,
        ["domains"],
        60,
        x=[name for name in WORLD.x if name != "domain"],
    ),
    study("No volunteer is 70 or older", without_the_old, boosted, BOOSTED, ["mean"], 80),
    study(
        "The same, without boosting",
        without_the_old,
        quick,
        [SPLINES],
        ["mean"],
        300,
        shortfalls={f"{SPLINES}: mean": Shortfall(Band(0.29, 0.985), EXTRAPOLATED)},
    ),
]
