"""Effects of a treatment.

Both the chance of treatment and the outcome depend on `x` and on a second number `z` in curves and
a product, and on `woman`. A linear model leaves a bias of about five standard errors. The samples
have 15 strata of 2 uneven clusters, and about 1,500 rows. The learner is the default one.
"""

from functools import cache, lru_cache

import numpy as np
import polars as pl
import survey_rs as sv
from scipy.special import expit

from .populations import UNEVEN, side_stream
from .rows import AT_LEAST, COVERS, Band, Row, Study, Trial, covers, happens

#: The goal for an effect under nonlinear confounding.
GOAL = Band(0.93, 0.97)
X = ["x", "z", "woman", "age"]
x, z, woman = pl.col("x"), pl.col("z"), pl.col("woman").cast(pl.Float64)

LOG_ODDS = -1.2 + 1.2 * (x**2).clip(0, 2) + 0.7 * (1.5 * z).sin() + 0.4 * woman
UNTREATED = 5 + 0.8 * x.abs() + 0.5 * (1.5 * z).sin() + 0.25 * x * z + 0.3 * woman
GAIN = 0.3 + 0.8 * woman
RARE_LOG_ODDS = -4.2 + 0.6 * x.abs() + 0.4 * (1.5 * z).sin()
RARE_GAIN = 0.5


def with_z(frame, random):
    return frame.with_columns(z=random.normal(size=frame.height))


def chance(log_odds):
    return 1 / (1 + (-log_odds).exp())


@cache
def population():
    frame = with_z(UNEVEN.frame, np.random.default_rng(2))
    return frame.with_columns(
        untreated=UNTREATED + pl.col("y"),
        gain=GAIN,
        risk=chance(RARE_LOG_ODDS),
        risk_gain=chance(RARE_LOG_ODDS + RARE_GAIN) - chance(RARE_LOG_ODDS),
    )


@cache
def mean_of(name, by=None):
    return sv.Design(population(), weights="w").mean(name, by)["estimate"].to_numpy()


def draw(treatment):
    """`treatment(frame, random)` gives each row's arm."""

    def sample(seed):
        random = side_stream(seed)
        frame = with_z(UNEVEN.sample(seed), random)
        frame = frame.with_columns(a=treatment(frame, random), luck=random.random(frame.height))
        frame = frame.with_columns(
            outcome=UNTREATED + pl.col("y") + GAIN * pl.col("a"),
            ill=pl.col("luck") < chance(RARE_LOG_ODDS + RARE_GAIN * pl.col("a")),
        )
        return sv.Design(frame, weights="w", strata="stratum", clusters="psu")

    return sample


def by_person(chances):
    return lambda frame, random: (
        random.random(frame.height) < frame.select(chances).to_series().to_numpy()
    )


def by_cluster(frame, random):
    """A cluster's chance follows its own mean of `x`."""
    means = frame.group_by("psu").agg(pl.col("x").mean()).sort("psu")["x"].to_numpy()
    return (random.random(len(means)) < expit(-0.3 + means))[frame["psu"].to_numpy()]


def fit(y="outcome"):
    return lambda design: sv.effect(design, y, "a", X)


def difference(name="difference", band=GOAL, gain="gain"):
    return covers(name, lambda e: e.mean(), band, truth=lambda _: mean_of(gain))


def ratio(band=GOAL, gain="gain", base="untreated"):
    return covers(
        "ratio",
        lambda e: e.mean(scale="ratio"),
        band,
        truth=lambda _: 1 + mean_of(gain) / mean_of(base),
    )


def by_group(name, by, band):
    return covers(name, lambda e: e.mean(by), band, truth=lambda _: mean_of("gain", by))


@lru_cache(2)
def tree_of(effect, **options):
    return effect.tree(**options)


def leaves(name, **options):
    def trial(effect, _):
        tree, some = tree_of(effect, **options), population()[::30, [*X, "gain", "w"]]
        gains = some.group_by(leaf=tree.apply(some)).agg(
            pl.col("gain").dot("w") / pl.col("w").sum()
        )
        table = tree.leaves.join(gains, on="leaf")
        hits = table.select(pl.col("gain").is_between("lower", "upper").fill_null(False))
        return Trial(hits.to_series().mean())

    return Row(name, trial, COVERS)


def splits_on_sex(effect):
    return "woman" in tree_of(effect).nodes["variable"]


def study(condition, treatment, rows, y="outcome", runs=150, **options):
    return Study(condition, draw(treatment), rows, runs, fit(y), classic=False, **options)


STUDIES = [
    study(
        "Nonlinear confounding",
        by_person(chance(LOG_ODDS)),
        [
            difference(),
            ratio(),
            by_group("by sex, a confounder", "woman", GOAL),
            by_group("in and outside a clustered minority", "minority", COVERS),
            leaves("leaves of the pruned tree"),
            leaves("leaves of a tree of four", leaves=4),
            happens("the tree finds who gains more", splits_on_sex, Band(0.5, 1)),
            happens(
                "it splits on noise", lambda e: e.tree(["z", "age"]).leaves.height > 1, Band(0, 0.1)
            ),
        ],
        runs=400,
    ),
    study(
        "A binary outcome with about 50 cases",
        by_person(chance(LOG_ODDS)),
        [difference(band=COVERS, gain="risk_gain"), ratio(COVERS, "risk_gain", "risk")],
        y="ill",
    ),
    study("Whole clusters are treated", by_cluster, [difference(band=COVERS)]),
    study(
        "Poor overlap: chances run from 0.5% to 99.5%",
        by_person(chance(2 * x + 0.5 * (1.5 * z).sin())),
        [difference(band=AT_LEAST)],
        runs=52,
    ),
    study(
        "No overlap: nobody with x above 1.3, a tenth of all, is treated",
        by_person(chance(LOG_ODDS) * (x < 1.3)),
        [difference(band=AT_LEAST), ratio(AT_LEAST)],
        runs=104,
    ),
]
