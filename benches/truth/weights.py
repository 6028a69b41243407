"""Nonresponse, calibration, trimming and replicates.

The populations are those of the estimates above. "Published" replicates reach the reader as
columns of weights, without the strata and clusters. People respond, or join a panel, by their age
and their `x`, which leaves the respondents' mean score too high by about 0.3. "Bias left" is the
mean error as a share of that bias.
"""

from functools import cache

import numpy as np
import polars as pl
import polars.selectors as cs
import survey_rs as sv
from scipy.linalg import hadamard
from scipy.special import expit
from survey_rs import stats

from .populations import ORDINARY_SCHOOLS, UNEVEN, People, districts, side_stream
from .rows import Band, Study, average, covers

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


#: An office's survey: 80 clusters of 40 people, of whom a little over half respond.
OFFICE = People(strata=40, size=40, size_spread=0.3, weight_spread=0.4, scale=100)
#: Single people with equal weights, as in a panel or a register.
PERSONS = People(strata=1, drawn=1, size=1, size_spread=0, weight_spread=0, scale=200_000)
REGISTER = PERSONS.frame.head(2500)
BAND = pl.col("x").cut([-0.84, -0.25, 0.25, 0.84], labels=list("abcde")).cast(pl.String)
FRAME_COLUMNS = ["x", "age", "woman", "household"]
#: The bands that were set for the chain of steps.
CHAINED, BIAS_LEFT = Band(0.93, 0.97), Band(-0.1, 0.1)
LOG_ODDS = {"18-29": -0.6, "30-44": 0.0, "45-64": 0.4, "65+": 0.9}


def chances(frame, x):
    log_odds = frame.select(0.2 + 0.8 * x + pl.col("age").replace_strict(LOG_ODDS)).to_series()
    return expit(log_odds.to_numpy())


def with_responses(frame, seed):
    drawn = side_stream(seed).random(frame.height)
    return frame.with_columns(responded=drawn < chances(frame, pl.col("x")))


@cache
def office_margins():
    return OFFICE.census().total(["age", "minority"]), OFFICE.census().total("woman")


def chain(seed, learner="tree"):
    frame = with_responses(OFFICE.sample(seed), seed)
    sample = sv.Design(frame, weights="w", strata="stratum", clusters="psu")
    respondents = sv.adjust_nonresponse(sample, "responded", FRAME_COLUMNS, learner=learner)
    return respondents.calibrate(office_margins()).trim(4)


def bias_left(people):
    @cache
    def figures():
        frame = people.frame
        truth = np.average(frame["score"], weights=frame["w"])
        responding = frame["w"] * chances(frame, pl.col("x"))
        return truth, np.average(frame["score"], weights=responding) - truth

    def left(design):
        truth, bias = figures()
        return (np.average(design.data["score"], weights=design.weights) - truth) / bias

    return average("bias left", left, BIAS_LEFT, classic=False)


def by_each_method(name, estimate, methods=("linearized", "bootstrap", "jackknife")):
    def row(method):
        def replicated(design):
            # The census has nothing to resample.
            if method == "linearized" or not design.scheme.steps:
                return design
            return design.bootstrap(100) if method == "bootstrap" else design.jackknife()

        return covers(f"{name}, {method}", lambda d: estimate(replicated(d)), CHAINED)

    return [row(method) for method in methods]


def register(seed):
    """Everyone is asked, and responds by band of x."""
    level = BAND.replace_strict(dict(zip("abcde", (-1.4, -0.5, 0, 0.5, 1.4), strict=True)))
    drawn = side_stream(seed).random(REGISTER.height) < chances(REGISTER, level)
    census = sv.Design(REGISTER.with_columns(responded=drawn, band=BAND), census=True)
    return sv.adjust_nonresponse(census, "responded", ["band", "age"], learner="cells")


@cache
def panel_population():
    """The people, their chances of joining, and their shares as published."""
    frame = PERSONS.frame.with_columns(band=BAND)
    level = BAND.replace_strict(dict(zip("abcde", (-0.7, -0.3, 0, 0.3, 0.7), strict=True)))
    odds = frame.select((level + pl.col("age").replace_strict(LOG_ODDS) / 2).exp()).to_series()
    shares = {
        name: dict(
            frame.group_by(name).agg((100 * pl.len() / frame.height).round(1)).sort(name).rows()
        )
        for name in ("band", "age", "woman")
    }
    return frame, odds.cum_sum().to_numpy() / odds.sum(), shares


def panel(seed):
    frame, cumulative, shares = panel_population()
    random = np.random.default_rng(seed)
    joined = frame[np.searchsorted(cumulative[:-1], random.random(1000))]
    skipping = joined.with_columns(
        woman=pl.when(pl.Series(random.random(1000) > 0.05)).then("woman")
    )
    return sv.Design(skipping).calibrate(shares, bounds=(0.25, 4), missing="keep")


def score(design):
    return design.mean("score")


STUDIES = [
    Study(
        "40 strata of 2 clusters: a tree for nonresponse, raking and trimming",
        chain,
        [
            bias_left(OFFICE),
            *by_each_method("mean", score),
            *by_each_method("share", lambda d: d.mean("common"), ("linearized", "bootstrap")),
            covers("total", lambda d: d.total("income"), CHAINED),
            covers("means by age", lambda d: d.mean("score", by="age"), CHAINED),
            covers("median", lambda d: d.quantile("income", 0.5), CHAINED),
            covers("slope", lambda d: sv.fit_glm(d, "score", "x").coefficients[1], CHAINED),
        ],
        census=OFFICE.census,
    ),
    Study(
        "The same chain, with classes of a logistic model's propensities",
        lambda seed: chain(seed, "glm"),
        [bias_left(OFFICE), *by_each_method("mean", score, ("linearized", "bootstrap"))],
        census=OFFICE.census,
    ),
    Study(
        "A census of 2,500, adjusted for nonresponse in 20 cells",
        register,
        by_each_method("mean", score),
        census=lambda: sv.Design(REGISTER),
    ),
    Study(
        "A panel of 1,000, raked within bounds to rounded shares, with a skipped question",
        panel,
        by_each_method("mean", score, ("linearized", "bootstrap")),
        census=PERSONS.census,
    ),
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
        "That bootstrap, raked to four margins before it is published",
        lambda seed: released(raked(seed).bootstrap(100, seed)),
        [REGION],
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
