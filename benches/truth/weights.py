"""Calibration and replicates.

The populations are those of the estimates above. "Published" replicates reach the reader as
columns of weights, without the strata and clusters.
"""

from functools import cache

import polars as pl
import polars.selectors as cs
import survey_rs as sv
from scipy.linalg import hadamard
from survey_rs import stats

from .populations import ORDINARY_SCHOOLS, UNEVEN, People, districts
from .rows import Study, covers

MEAN = covers("mean", lambda d: d.mean("score"))
SHARE = covers("share", lambda d: d.mean("common"))
MEDIAN = covers("median", lambda d: d.quantile("income", 0.5))
MINORITY = covers("minority's mean", lambda d: d.subset("minority").mean("y"))
REGION = covers("mean in 3 strata", lambda d: d.subset(pl.col("stratum") < 3).mean("y"))
GINI = covers("Gini", lambda d: d.estimate(gini=stats.gini("income")))
SLOPE = covers("slope", lambda d: sv.fit_glm(d, "score", "x").coefficients[1])
REPLICATES = cs.starts_with("replicate_")

REGIONS = People(strata=31, size=25, scale=100)
#: Few enough clusters that half of them can be drawn, and alike, so the second stage matters.
VILLAGES = People(strata=1, drawn=1, size=100, size_spread=0.3, weight_spread=0, scale=40)
SCHOOL_MARGINS = {
    "stype": dict(ORDINARY_SCHOOLS["stype"].value_counts().rows()),
    "api99": ORDINARY_SCHOOLS["api99"].sum(),
}


@cache
def margins():
    people = UNEVEN.frame
    names = "age", "woman", "minority"
    counts = {
        name: dict(people.group_by(name).agg(pl.sum("w")).sort(name).rows()) for name in names
    }
    return counts | {"x": people["x"].dot(people["w"])}


def raked(seed):
    return UNEVEN.draw(seed).calibrate(margins())


def fay(seed):
    """Fay's balanced half-samples, with factors of 1.5 and 0.5."""
    frame = REGIONS.sample(seed)
    signs = hadamard(32)[:, 1 + frame["stratum"].to_numpy()] * (
        1 - 2 * (frame["psu"] % 2).to_numpy()
    )
    weights = frame["w"].to_numpy() * (1 + 0.5 * signs)
    frame = frame.hstack(pl.DataFrame({f"replicate_{r}": w for r, w in enumerate(weights)}))
    return sv.Design(frame, weights="w", replicates=sv.Replicates(REPLICATES, "fay", rho=0.5))


def released(design):
    """What a reader gets from the recipe for publishing replicates."""
    frame = design.data.with_columns(design.weights).hstack(design.replicate_weights())
    scales, df = design.replicate_scales(), design.degrees_of_freedom
    replicates = sv.Replicates(REPLICATES, "jkn", rscales=scales, df=df)
    return sv.Design(frame, weights="weight", replicates=replicates)


def villages(seed):
    return sv.sampling.two_stage(VILLAGES.frame, "cluster", 20, 5, seed=seed)


STUDIES = [
    Study(
        "15 strata of 2 uneven clusters, raked to four margins",
        raked,
        [MEAN, SHARE, MEDIAN, covers("total", lambda d: d.total("income")), MINORITY],
        census=UNEVEN.census,
    ),
    Study(
        "150 districts of 5 schools, calibrated linearly to type and last year's score",
        lambda seed: districts(ORDINARY_SCHOOLS)(seed).calibrate(SCHOOL_MARGINS, "linear"),
        [covers("mean", lambda d: d.mean("api00")), covers("total", lambda d: d.total("meals"))],
        census=lambda: sv.Design(ORDINARY_SCHOOLS),
    ),
    Study(
        "Bootstrap of 15 strata of 2 uneven clusters, 100 replicates",
        lambda seed: UNEVEN.draw(seed).bootstrap(100, seed),
        [MEAN, MEDIAN, MINORITY, SLOPE],
        runs=600,
        census=UNEVEN.census,
    ),
    Study(
        "Jackknife of 15 strata of 2 uneven clusters",
        lambda seed: UNEVEN.draw(seed).jackknife(),
        [MEAN, MEDIAN, MINORITY, GINI],
        runs=600,
        census=UNEVEN.census,
    ),
    Study(
        "That jackknife, raked to four margins",
        lambda seed: raked(seed).jackknife(),
        [MEAN],
        runs=600,
        census=UNEVEN.census,
    ),
    Study(
        "Published Fay replicates of 31 strata of 2 uneven clusters",
        fay,
        [MEAN, MEDIAN, REGION, MINORITY],
        census=REGIONS.census,
    ),
    Study(
        "A bootstrap of 15 strata of 2, published with its degrees of freedom",
        lambda seed: released(UNEVEN.draw(seed).bootstrap(100, seed)),
        [MEAN, REGION],
        runs=600,
        census=UNEVEN.census,
    ),
    Study(
        "Two stages: 20 of 40 villages, and 5 people in each",
        villages,
        [
            covers("mean, linearized", lambda d: d.mean("y")),
            covers("mean, bootstrap", lambda d: d.bootstrap(100).mean("y")),
            covers("mean, jackknife", lambda d: d.jackknife().mean("y")),
        ],
        census=VILLAGES.census,
    ),
]
