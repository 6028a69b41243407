"""Estimates from a design.

The people are synthetic. "Uneven" clusters have lognormal sizes (σ = 0.6) around 50 rows, and
lognormal weights (σ = 0.7). The minority is a tenth of the people, most of whom live in a tenth of
the clusters. The schools are the bundled census.
"""

import numpy as np
import polars as pl
import survey_rs as sv
from survey_rs import stats

from .populations import (
    EVEN,
    FEW,
    LARGEST_DISTRICT,
    ORDINARY_SCHOOLS,
    SCHOOLS,
    UNEVEN,
    People,
    districts,
    under,
)
from .rows import AT_LEAST, NOMINAL, Band, Shortfall, Study, average, covers, happens, rejects

POVERTY_RATE = stats.cdf("income", 0.6 * stats.quantile("income", 0.5))
BASIC = {
    "mean": lambda d: d.mean("y"),
    "share": lambda d: d.mean("common"),
    "count": lambda d: d.total("common"),
    "total": lambda d: d.total("income"),
    "ratio": lambda d: d.ratio("income", over="household"),
    "median": lambda d: d.quantile("income", 0.5),
    "difference of means": lambda d: d.compare("y", by="woman"),
}
FURTHER = {
    "90th percentile": lambda d: d.quantile("income", 0.9),
    "`cdf`": lambda d: d.cdf("income", 12_000),
    "ratio of shares": lambda d: d.compare("common", by="woman", scale="ratio"),
    "Gini": lambda d: d.estimate(gini=stats.gini("income")),
    "poverty rate": lambda d: d.estimate(rate=POVERTY_RATE),
    "correlation": lambda d: d.estimate(r=stats.correlation("x", "score")),
    "variance": lambda d: d.estimate(variance=stats.variance("y")),
}
OF_SCHOOLS = {
    "mean": lambda d: d.mean("api00"),
    "total": lambda d: d.total("meals"),
    "share": lambda d: d.mean(pl.col("api00") > 700),
    "median": lambda d: d.quantile("api00", 0.5),
}


def widening(name, estimate):
    def excess(design):
        default, classic = estimate(design), estimate(under(design, "classic"))
        return _width(default) / _width(classic) - 1

    return average(f"widening, {name}", excess, Band(-0.03, 0.03), classic=False)


def _width(table):
    return table["upper"].item() - table["lower"].item()


def rows_of(estimates):
    return [covers(name, estimate) for name, estimate in estimates.items()]


def has_largest(design):
    return LARGEST_DISTRICT in design.data["dnum"]


def take_all(seed):
    """Businesses: all of the 200 large ones, and 5 of the 500 small."""
    return sv.sampling.stratified(BUSINESSES, "large", {True: 200, False: 5}, seed=seed)


def city_and_country(seed):
    """A city that is taken with certainty, and 4 of 100 towns; then 20 of 200 people in each."""
    random = np.random.default_rng(seed)
    towns = [0, *(1 + random.choice(100, 4, replace=False))]
    rows = np.concatenate([200 * town + random.choice(200, 20, replace=False) for town in towns])
    fpc = ["towns", "people"]
    return sv.Design(TOWNS[rows], strata="city", clusters=["town", "person"], fpc=fpc)


def _businesses():
    large = np.arange(700) < 200
    sales = np.random.default_rng(0).normal(100, 20, 700) * np.where(large, 10, 1)
    return pl.DataFrame({"large": large, "sales": sales})


def _towns():
    random, town = np.random.default_rng(0), np.repeat(np.arange(101), 200)
    y = 0.3 * random.normal(size=101)[town] + random.normal(size=len(town))
    frame = pl.DataFrame({"town": town, "city": town == 0, "towns": np.where(town, 100, 1), "y": y})
    return frame.with_row_index("person").with_columns(people=200)


BUSINESSES, TOWNS = _businesses(), _towns()
LARGE = People(strata=50, size=200, scale=20)
SMALL_GROUP = pl.col("woman") & (pl.col("age") == "65+") & (pl.col("household") == 2)
UNSAMPLED_GIANT = (
    "One district holds 9% of the schools, and four samples in five miss it. Nothing in such a "
    "sample shows what it lacks, and one that has it gets an interval five times the classic "
    "width. Take giants with certainty."
)

STUDIES = [
    Study(
        "15 strata of 2 even clusters, equal weights",
        EVEN.draw,
        [covers(name, BASIC[name], NOMINAL) for name in ("mean", "share", "total", "median")],
        census=EVEN.census,
    ),
    Study(
        "The same even design: how much wider than the classic interval",
        EVEN.draw,
        [
            *(widening(name, estimate) for name, estimate in BASIC.items()),
            widening("slope", lambda d: sv.fit_glm(d, "y", "x").coefficients[1]),
        ],
        runs=100,
        classic=False,
    ),
    Study(
        "15 strata of 2 uneven clusters",
        UNEVEN.draw,
        [
            *rows_of(BASIC | FURTHER),
            covers("median of a 5-point scale", lambda d: d.quantile("rating", 0.5), AT_LEAST),
            rejects("size of `compare`'s test", lambda d: d.compare("common", by="woman")),
        ],
        census=UNEVEN.census,
    ),
    Study("8 uneven clusters", FEW.draw, rows_of(BASIC), census=FEW.census),
    Study(
        "Concentrated domains, in 15 strata of 2 uneven clusters",
        UNEVEN.draw,
        [
            covers("minority's mean", lambda d: d.subset("minority").mean("y")),
            covers("minority's share", lambda d: d.subset("minority").mean("common")),
            covers("minority's count", lambda d: d.total("minority")),
            covers("minority's median", lambda d: d.subset("minority").quantile("income", 0.5)),
            covers("its difference from the rest", lambda d: d.compare("y", by="minority")),
            covers("mean in 3 strata", lambda d: d.subset(pl.col("stratum") < 3).mean("y")),
            covers(
                "mean in one cluster of each stratum",
                lambda d: d.subset(pl.col("psu") % 2 == 0).mean("y"),
                truth=lambda _: np.average(UNEVEN.frame["y"], weights=UNEVEN.frame["w"]),
            ),
        ],
        census=UNEVEN.census,
    ),
    Study(
        "An outcome of 1%, in 15 strata of 2 uneven clusters",
        UNEVEN.draw,
        [
            covers("share", lambda d: d.mean("rare")),
            covers("count", lambda d: d.total("rare")),
            covers("share as a statistic", lambda d: d.estimate(share=stats.mean("rare"))),
            covers("difference of shares", lambda d: d.compare("rare", by="woman"), AT_LEAST),
            covers(
                "share in about 60 rows, mostly with no case",
                lambda d: d.subset(SMALL_GROUP).mean(pl.col("rare").cast(int)),
                AT_LEAST,
            ),
            covers("count in those rows", lambda d: d.subset(SMALL_GROUP).total("rare"), AT_LEAST),
        ],
        census=UNEVEN.census,
    ),
    Study(
        "A 5-point scale in 20,000 rows, whose first quartile is beyond doubt",
        LARGE.draw,
        [
            happens(
                "the interval is one value",
                lambda d: _width(d.quantile("rating", 0.25)) == 0,
                Band(0.95, 1),
            )
        ],
        runs=100,
    ),
    Study(
        "A take-all stratum of 200, and 5 units of another 500",
        take_all,
        [covers("total", lambda d: d.total("sales")), covers("mean", lambda d: d.mean("sales"))],
        runs=2000,
        census=lambda: sv.Design(BUSINESSES),
    ),
    Study(
        "A self-representing city and 4 towns of 100, with 20 people in each",
        city_and_country,
        [
            covers("mean", lambda d: d.mean("y")),
            covers("the city's mean", lambda d: d.subset("city").mean("y")),
        ],
        census=lambda: sv.Design(TOWNS),
    ),
    Study(
        "400 schools, with chances proportional to enrolment",
        lambda seed: sv.sampling.pps(SCHOOLS, "enroll", 400, seed=seed),
        rows_of(OF_SCHOOLS),
        census=lambda: sv.Design(SCHOOLS),
    ),
    Study(
        "150 districts of 5 schools, without the giant districts",
        districts(ORDINARY_SCHOOLS),
        rows_of(OF_SCHOOLS),
        census=lambda: sv.Design(ORDINARY_SCHOOLS),
    ),
    Study(
        "150 districts of 5 schools, with the giants left in",
        districts(SCHOOLS),
        [
            covers("mean", OF_SCHOOLS["mean"], Band(0.92, 0.985)),
            covers("mean, largest district drawn", OF_SCHOOLS["mean"], when=has_largest),
            covers("mean, not drawn", OF_SCHOOLS["mean"], when=lambda d: not has_largest(d)),
            covers("total", OF_SCHOOLS["total"]),
        ],
        runs=4000,
        census=lambda: sv.Design(SCHOOLS),
        shortfalls={
            "mean": Shortfall(Band(0.905, 0.985), UNSAMPLED_GIANT),
            "mean, largest district drawn": Shortfall(AT_LEAST, UNSAMPLED_GIANT),
            "mean, not drawn": Shortfall(Band(0.88, 0.985), UNSAMPLED_GIANT),
            "total": Shortfall(Band(0.82, 0.985), UNSAMPLED_GIANT),
        },
    ),
]
