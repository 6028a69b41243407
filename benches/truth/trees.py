"""Trees and forests.

A leaf's interval is judged against the population's mean in that leaf, and a sample counts by the
share of its leaves that cover. The people are in 15 strata of 2 uneven clusters. Under little or no
signal an interval is stretched to hold an estimate that is mostly noise, so it may never miss.
"""

from dataclasses import replace

import numpy as np
import polars as pl
import survey_rs as sv

from .populations import (
    CANDIDATES,
    ORDINARY_SCHOOLS,
    SCHOOLS,
    UNEVEN,
    WEAK_SLOPE,
    People,
    districts,
    side_stream,
    weak_signal,
)
from .rows import AT_LEAST, COVERS, Band, Shortfall, Study, average, covers, happens

OF_SCHOOLS = ["meals", "ell", "mobility", "stype"]
WITH_LEVELS = ["x", "noise0", "noise1", "county"]
RISK = 0.05 + 0.01 * pl.col("x").sign()
STEEP_RISK = 0.05 + 0.035 * pl.col("x").clip(-1, 1)
RISKS = {"ill": RISK, "steep": STEEP_RISK, "flat": pl.lit(0.05)}
MOSTLY = Band(0.9, 1)
NO_CASES = (
    "It covers, but is wide. That leaf has hardly a case, so its classic interval is tiny and "
    "often ends below the truth."
)
LARGE = People(size=333, scale=20)


def with_county(frame, random):
    """Adds a noise predictor of 30 levels."""
    return frame.with_columns(county=pl.Series(random.integers(30, size=frame.height)).cast(str))


def rare_outcome(seed):
    design, random = weak_signal(seed), side_stream(seed + 1)
    frame = with_county(design.data, random)
    luck = pl.lit(pl.Series(random.random(frame.height)))
    return design.with_columns(frame["county"], **{y: luck < risk for y, risk in RISKS.items()})


def expected():
    """Fresh people with predictors like the sample's, and their outcomes' expected values."""
    random = np.random.default_rng(0)
    people = pl.DataFrame({name: random.normal(size=20_000) for name in CANDIDATES})
    return with_county(people, random).with_columns(weak=WEAK_SLOPE * pl.col("x"), y=0.0, **RISKS)


def with_truth(tree, population, y):
    """The tree's leaves, with the population's mean of each in `truth`."""
    means = population.group_by(leaf=tree.apply(population)).agg(truth=pl.mean(y))
    return tree.leaves.join(means, "leaf", "left")


def leaves(name, tree, band, pick=lambda table: table):
    return covers(
        name, lambda trees: pick(trees[tree]), band, truth=lambda trees: pick(trees[tree])["truth"]
    )


def extreme(name, pick):
    return replace(leaves(name, "full", MOSTLY, pick), widest=1.5)


def study(condition, draw, population, y, x, band, runs, **options):
    def fit(design):
        full = sv.fit_tree(design, y, x)
        honest = sv.fit_tree(design, y, x, honest=True)
        trees = {"full": full, "small": full.prune(6), "pruned": full.prune(), "honest": honest}
        return {name: with_truth(tree, population, y) for name, tree in trees.items()}

    rows = [
        leaves("full tree", "full", band),
        extreme("its highest leaf", lambda table: table.top_k(1, by="estimate")),
        extreme("its lowest leaf", lambda table: table.bottom_k(1, by="estimate")),
        leaves("6 leaves", "small", band),
        leaves("`prune()`", "pruned", band),
        leaves("honest tree", "honest", COVERS),
    ]
    return Study(condition, draw, rows, runs, fit, **options)


def three_labels(seed):
    design = rare_outcome(seed)
    toss = pl.Series(side_stream(seed + 2).random(design.data.height) < 0.5)
    rest = pl.when(toss).then(pl.lit("fair")).otherwise(pl.lit("well"))
    return design.with_columns(health=pl.when("ill").then(pl.lit("ill")).otherwise(rest))


def shares_with_truth(design):
    full, risk = sv.fit_tree(design, "health", WITH_LEVELS), pl.col("truth")
    truth = pl.when(level="ill").then(risk).otherwise((1 - risk) / 2)
    trees = {"full": full, "small": full.prune(6)}
    return {k: with_truth(t, EXPECTED, "ill").with_columns(truth=truth) for k, t in trees.items()}


def subgroup(seed):
    design = LARGE.draw(seed)
    luck = pl.Series(side_stream(seed).random(design.data.height))
    return design.with_columns(
        real=luck < pl.when("woman").then(0.08).otherwise(0.02), flat=luck < 0.05
    )


def is_split(design, y):
    """Whether the pruned tree keeps any split."""
    return sv.fit_tree(design, y, ["woman", "x", "age", "household"]).prune().nodes.height > 1


def outcomes_held(design):
    people = UNEVEN.frame.sample(1000, seed=design.data.height)
    forest = sv.fit_forest(design, "income", ["x", "household", "age"], trees=50)
    bounds = forest.predict_interval(people)
    held = people["income"].is_between(bounds["lower"], bounds["upper"])
    return np.average(held, weights=people["w"])


EXPECTED = expected()

STUDIES = [
    study(
        "Leaves under a strong signal: 400 schools in 3 strata",
        lambda seed: sv.sampling.stratified(SCHOOLS, "stype", 400, seed=seed),
        SCHOOLS,
        "api00",
        OF_SCHOOLS,
        COVERS,
        runs=120,
    ),
    study(
        "Leaves under a strong signal: 150 districts of 5 schools",
        districts(ORDINARY_SCHOOLS),
        ORDINARY_SCHOOLS,
        "api00",
        OF_SCHOOLS,
        COVERS,
        runs=120,
    ),
    study(
        "Leaves under a weak signal: a slope of 0.1, and 20 noise predictors",
        weak_signal,
        EXPECTED,
        "weak",
        CANDIDATES,
        AT_LEAST,
        runs=100,
    ),
    study(
        "Leaves under no signal: three numbers and a factor of 30 levels",
        rare_outcome,
        EXPECTED,
        "y",
        WITH_LEVELS,
        AT_LEAST,
        runs=100,
    ),
    *(
        study(
            f"Leaves of a binary outcome, with {risks}, and the same predictors",
            rare_outcome,
            EXPECTED,
            y,
            WITH_LEVELS,
            AT_LEAST,
            runs=100,
            shortfalls={"its lowest leaf": Shortfall(MOSTLY, NO_CASES, widest=widest)},
        )
        for y, risks, widest in [
            ("flat", "a risk of 5% in all", 4.5),
            ("ill", "risks of 4% and 6%", 4.5),
            ("steep", "risks from 1.5% to 8.5%", 5),
        ]
    ),
    Study(
        "Leaves of three labels, one with those risks, and the same predictors",
        three_labels,
        [
            leaves("full tree", "full", AT_LEAST),
            leaves("6 leaves", "small", AT_LEAST),
            leaves("its highest share", "small", MOSTLY, lambda t: t.top_k(1, by="estimate")),
        ],
        runs=100,
        fit=shares_with_truth,
    ),
    Study(
        "`prune()` in 10,000 rows",
        subgroup,
        [
            happens("keeps a split, for risks of 2% and 8%", lambda d: is_split(d, "real"), MOSTLY),
            happens(
                "keeps none, for a risk of 5% in all", lambda d: not is_split(d, "flat"), MOSTLY
            ),
        ],
        runs=60,
        classic=False,
    ),
    Study(
        "`Forest.predict_interval` of a skewed outcome",
        UNEVEN.draw,
        [average("new outcomes", outcomes_held, Band(0.93, 0.97))],
        runs=60,
        classic=False,
    ),
]
