"""Selection, and regression after it.

Unless a condition says otherwise, the samples have 15 strata of 2 uneven clusters, one real
predictor and 20 of noise. A sample counts by the share of its refitted slopes whose intervals hold
the true ones. Those of picked variables are raised to a level near 99%, so strong ones seldom miss.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
import survey_rs as sv

from .populations import CANDIDATES, WEAK_SLOPE, side_stream, weak_signal
from .rows import AT_LEAST, Band, Shortfall, Study, average, covers, happens, term

EXPOSURE_SLOPE = 0.2
MOSTLY = Band(0.9, 1)
BEHIND_NOISE = (
    "The path takes variables by their gain in deviance, of which a level with little weight has "
    "little. It is missed when several noise variables enter ahead of it."
)


def confounded(seed):
    """`exposure` has no effect, and follows `x`, whose own effect is easily missed."""
    design = weak_signal(seed)
    own = side_stream(seed + 1).normal(size=design.data.height)
    return design.with_columns(exposure=0.8 * pl.col("x") + 0.6 * pl.Series(own))


def several_weak(seed):
    return weak_signal(seed).with_columns(
        weak=pl.col("y") + WEAK_SLOPE * pl.sum_horizontal(CANDIDATES[:6])
    )


def refit(design, y, x, **options):
    return sv.fit_penalized(design, y, x, n_lambdas=50, **options).refit()


def slopes(model):
    return model.coefficients[1:]


def selected(true_slopes):
    def truth(model):
        return slopes(model)["term"].replace_strict(true_slopes, default=0.0)

    name = "selected slopes, if any"
    return covers(name, slopes, AT_LEAST, truth=truth, when=lambda m: len(slopes(m)) > 0)


class Exposed(NamedTuple):
    """An exposure follows four of the candidates, which are correlated and have a weak `slope`.

    A fifth has a slope of 0.5. The last `traits` candidates are constant within clusters.
    """

    rows: int
    candidates: int
    clusters: int
    slope: float
    traits: int = 0
    is_binary: bool = False
    #: Where the candidates are many, a short grid spares the far end of the path.
    lambdas: np.ndarray | None = None

    @property
    def slopes(self):
        others = [self.slope] * 4 + [0.5] + [0.0] * (self.candidates - 5)
        return {"exposure": EXPOSURE_SLOPE} | {f"z{j}": slope for j, slope in enumerate(others)}

    def draw(self, seed):
        random, cluster = np.random.default_rng(seed), np.arange(self.rows) % self.clusters
        z = 0.84 * random.normal(size=(self.candidates, self.rows))
        z += 0.55 * random.normal(size=self.rows)
        z[len(z) - self.traits :] = random.normal(size=(self.traits, self.clusters))[:, cluster]
        x = np.vstack([0.35 * z[:4].sum(0) + 0.7 * random.normal(size=self.rows), z])
        eta = np.array(list(self.slopes.values())) @ x
        if self.is_binary:
            y = eta + random.logistic(size=self.rows) > 1
        else:
            y = (
                eta
                + random.normal(size=self.rows)
                + 0.3 * random.normal(size=self.clusters)[cluster]
            )
        frame = pl.DataFrame(x.T, list(self.slopes), orient="row")
        frame = frame.with_columns(y=y, w=random.lognormal(0, 0.6, self.rows), cluster=cluster)
        return sv.Design(frame, weights="w", clusters="cluster")

    def study(self, condition, runs, *more):
        def fit(design):
            options = {"keep": "exposure", "n_lambdas": 40, "lambdas": self.lambdas, "tol": 1e-3}
            model = sv.fit_penalized(design, "y", list(self.slopes), **options)
            return Fits(design, model, model.refit())

        def exposure(fits):
            return term("exposure")(fits.refit)

        def picked(fits):
            return slopes(fits.refit).filter(pl.col("term").is_in(fits.model.selected[1:]))

        def truths(table):
            return table["term"].replace_strict(self.slopes)

        rows = [
            covers("the exposure's slope", exposure, truth=EXPOSURE_SLOPE),
            average(
                "its estimate, as a percentage of the truth",
                lambda fits: exposure(fits)["estimate"].item() / EXPOSURE_SLOPE,
                Band(0.9, 1.1),
            ),
            covers(
                "the other selected slopes",
                picked,
                AT_LEAST,
                truth=lambda fits: truths(picked(fits)),
                when=lambda fits: len(picked(fits)) > 0,
            ),
        ]
        return Study(condition, self.draw, [*rows, *more], runs, fit, classic=False)

    def of_every_candidate(self, condition, runs):
        def fit(design):
            options = {"keep": "exposure", "lambdas": self.lambdas, "tol": 1e-3}
            return sv.fit_penalized(design, "y", list(self.slopes), **options).inference()

        truth = np.array(list(self.slopes.values()))
        rows = [
            covers("every candidate", lambda table: table, truth=truth),
            covers("the four weak confounders", lambda table: table[1:5], truth=truth[1:5]),
        ]
        return Study(condition, self.draw, rows, runs, fit, classic=False)


class Fits(NamedTuple):
    design: sv.Design
    model: sv.Penalized
    refit: sv.Glm


def width_beside_all(fits):
    everything = sv.fit_glm(fits.design, "y", [variable.name for variable in fits.model.variables])
    ours, full = (term("exposure")(model) for model in (fits.refit, everything))
    return ((ours["upper"] - ours["lower"]) / (full["upper"] - full["lower"])).item()


NUMBERS = [f"z{j}" for j in range(25)]


def oversampled(factor, shortfall=None):
    """One level of five has an odds ratio of 1.8, and the largest has `factor` times the weight."""

    def draw(seed):
        random, row = np.random.default_rng(seed), np.arange(8000)
        group = random.choice(list("ABCDE"), len(row), p=[0.22, 0.1, 0.15, 0.43, 0.1])
        z = random.normal(size=(len(NUMBERS), len(row)))
        eta = -2 + 0.8 * z[0] + 0.22 * z[1:4].sum(0) + 0.6 * (group == "A")
        frame = pl.DataFrame(z.T, NUMBERS, orient="row").with_columns(
            group=pl.Series(group),
            w=np.where(group == "D", factor, 1) * random.lognormal(0, 0.5, len(row)),
            y=eta + random.logistic(size=len(row)) > 0,
            cluster=row % 60,
            stratum=row % 30,
        )
        return sv.Design(frame, weights="w", strata="stratum", clusters="cluster")

    def is_significant(design):
        test = sv.fit_glm(design, "y", [*NUMBERS[:4], "group"]).test("group")
        return test["p_value"].item() < 1e-5

    def is_selected(design):
        return "group" in sv.fit_penalized(design, "y", [*NUMBERS, "group"]).selected

    row = replace(happens("selected, where p < 1e-5", is_selected, MOSTLY), when=is_significant)
    condition = f"A factor with one strong level, beside a group of {factor} times its weight"
    shortfalls = {row.name: shortfall} if shortfall else {}
    return Study(condition, draw, [row], runs=200, classic=False, shortfalls=shortfalls)


def is_same_in_any_units(design):
    counts = [pl.col("visits") * unit for unit in (0.01, 1, 100)]
    fits = [sv.fit_penalized(design, y, CANDIDATES, family="poisson") for y in counts]
    return fits[0].selected == fits[1].selected == fits[2].selected


WIDE = Exposed(300, 600, 150, 0.15, lambdas=np.geomspace(0.6, 0.12, 15))

STUDIES = [
    Study(
        "`refit` under a strong signal: a slope of 1",
        weak_signal,
        [selected({"x": 1.0})],
        runs=300,
        fit=lambda design: refit(design, "score", CANDIDATES),
        classic=False,
    ),
    Study(
        "`refit` under a weak signal: a slope of 0.1",
        weak_signal,
        [selected({"x": WEAK_SLOPE})],
        runs=1000,
        fit=lambda design: refit(design, "weak", CANDIDATES),
        classic=False,
    ),
    Study(
        "`refit` under a weak signal: six slopes of 0.1",
        several_weak,
        [selected(dict.fromkeys(CANDIDATES[:6], WEAK_SLOPE))],
        runs=500,
        fit=lambda design: refit(design, "weak", CANDIDATES),
        classic=False,
    ),
    Study(
        "`refit` of a kept exposure with no effect, whose confounder has that weak slope",
        confounded,
        [covers("the exposure's slope", term("exposure"), truth=0)],
        runs=400,
        fit=lambda design: refit(design, "weak", ["exposure", *CANDIDATES], keep="exposure"),
        classic=False,
    ),
    Exposed(1500, 30, 150, 0.09).study(
        "A kept exposure with four weak confounders among 30 candidates, in 150 clusters of 10",
        400,
        average("its width, as a percentage of that with all", width_beside_all, Band(1, 1.25)),
    ),
    Exposed(1500, 60, 30, 0.09, traits=40).study(
        "The same among 60 candidates, of which 40 are traits of the 30 clusters", 300
    ),
    WIDE.study("The same among 600 candidates, in 300 rows", 300),
    Exposed(800, 300, 100, 0.2, is_binary=True, lambdas=np.geomspace(0.12, 0.04, 10)).study(
        "The same for a binary outcome, among 300 candidates in 800 rows", 300
    ),
    WIDE.of_every_candidate("`inference` on those 600 candidates in 300 rows", 40),
    oversampled(3.5),
    oversampled(7, Shortfall(Band(0.8, 1), BEHIND_NOISE)),
    Study(
        "Selection for a count in three units",
        weak_signal,
        [happens("the same variables", is_same_in_any_units, Band(1, 1))],
        runs=50,
        classic=False,
    ),
]
