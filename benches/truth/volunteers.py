"""Volunteers.

About 1,000 of 200,000 synthetic people volunteer, and the reference has 2,000. The chance of
volunteering is nonlinear in six predictors, with interactions, and so are the outcomes. A method
has its default learner unless the row names one. The domains are four regions.
"""

from functools import partial

import numpy as np
import polars as pl
import survey_rs as sv
from scipy.special import expit

from ..volunteers import World, synthetic
from .rows import AT_LEAST, COVERS, Band, Shortfall, Study, average, covers

WORLD = synthetic()
CENSUS = sv.Design(WORLD.census)
#: Domains have enough rows to be held closer to the nominal level than other intervals are.
DOMAINS = Band(0.93, 0.97)
ESTIMATES = {
    "mean": lambda result, y: result.mean(y),
    "total": lambda result, y: result.total(y),
    "quartiles": lambda result, y: result.quantile(y, [0.25, 0.5, 0.75]),
    "domains": lambda result, y: result.mean(y, by="domain"),
    "differences of domains": lambda result, y: result.compare(y, by="domain"),
    "domains outside x": lambda result, y: result.mean(y, by="party"),
    "domains that only volunteers show": lambda result, y: result.mean(y, by="habit"),
}
IMPUTED, ROBUST, WEIGHTED = DEFAULTS = "`mass_impute`", "`doubly_robust`", "`pseudo_weights`"
LINEAR = tuple(f'{method}, `"glm"`' for method in DEFAULTS)
TRIMMED = f"{WEIGHTED}, `trim=0.95`"
#: The methods without boosting, for conditions that need many runs.
QUICK = (*LINEAR[:2], WEIGHTED)

draw = partial(WORLD.draw, volunteers=1000, reference=2000)


def fit(samples, methods, y, x, **options):
    calls = {
        IMPUTED: lambda: sv.mass_impute(*samples, y, x, **options),
        # The default learner, without tuning it a second time.
        ROBUST: lambda: sv.doubly_robust(*samples, y, x, learner=fits[IMPUTED].learners, **options),
        WEIGHTED: lambda: sv.pseudo_weights(*samples, x, **options),
        TRIMMED: lambda: sv.pseudo_weights(*samples, x, trim=0.95, **options),
        LINEAR[0]: lambda: sv.mass_impute(*samples, y, x, learner="glm", **options),
        LINEAR[1]: lambda: sv.doubly_robust(*samples, y, x, learner="glm", **options),
        LINEAR[2]: lambda: sv.pseudo_weights(*samples, x, learner="glm", **options),
    }
    fits = {}
    for method in methods:
        fits[method] = calls[method]()
    return fits


def row(method, name, y, census, band):
    estimate = ESTIMATES[name]
    band = band or (DOMAINS if name.startswith("domains") else COVERS)
    truth = estimate(census, y)["estimate"]
    return covers(f"{method}: {name}", lambda fits: estimate(fits[method], y), band, truth=truth)


def study(condition, draw, methods, names, runs, *, y="amount", x=WORLD.x, **options):
    census, band = options.pop("census", CENSUS), options.pop("band", None)
    rows = [row(method, name, y, census, band) for method in methods for name in names]
    rows += options.pop("rows", [])
    shortfalls = options.pop("shortfalls", {})
    fitted = partial(fit, methods=methods, y=y, x=x, **options)
    return Study(condition, draw, rows, runs, fitted, classic=False, shortfalls=shortfalls)


# Parts of the population that nobody volunteers from

OLD = pl.col("age") >= 70
OLD_WITHOUT_COLLEGE = (pl.col("age") >= 60) & pl.col("education").is_in(["basic", "secondary"])


def without(people, seed):
    sample, reference = draw(seed)
    return sample.filter(~people), reference


def unmatched(share, tolerance):
    band = Band(max(share - tolerance, 0), share + tolerance)
    return average("share found unmatched", lambda f: f[WEIGHTED].unmatched["share"].sum(), band)


def gap(condition, people, methods, runs):
    found = unmatched(WORLD.census.select(people.mean()).item(), 0.03)
    names = ["mean", "total", "domains"]
    return study(
        condition, partial(without, people), methods, names, runs, band=AT_LEAST, rows=[found]
    )


# Other kinds of reference, and of source

CELLS = ["band", "education", "urban"]
BANDED = WORLD.census.with_columns(band=pl.col("age") // 15)
IN_CELLS = World(BANDED.with_columns(pl.col("lure").mean().over(CELLS)), CELLS)
TABLE = sv.Design(BANDED.group_by(CELLS).len().sort(CELLS), weights="len", census=True)
URBAN = pl.col("urban")
SMALL = World(WORLD.census[:5000], WORLD.x)


def beside_a_census(seed):
    return IN_CELLS.draw(seed, 1000, 10)[0], TABLE


def of_a_subset(seed):
    sample, reference = draw(seed)
    return sample, reference.subset(URBAN)


def with_relative_weights(seed):
    sample, reference = draw(seed)
    frame = reference.data.with_columns(pl.col("weight") / pl.col("weight").mean())
    return sample, sv.Design(frame, weights="weight")


def most_of_the_population(seed):
    return SMALL.draw(seed, 4000, 10)[0], sv.Design(SMALL.census[WORLD.x], census=True)


def skipping(seed):
    """The young skip the question more often."""
    sample, reference = draw(seed)
    is_kept = np.random.default_rng(seed).random(sample.height) < expit(
        (sample["age"].to_numpy() - 30) / 15
    )
    return sample.with_columns(pl.when(pl.Series(is_kept)).then("event")), reference


# A rare answer

RARE = World(
    WORLD.census.with_columns(event=np.random.default_rng(3).random(WORLD.census.height) < 0.005),
    WORLD.x,
)


# Small areas


def pooling(method, y, coverage, error):
    truth = CENSUS.mean(y, by="area")["estimate"]

    def error_ratio(fits):
        tables = (fits[method].mean(y, by="area", pool=pool) for pool in (True, False))
        pooled, direct = (((table["estimate"] - truth) ** 2).mean() for table in tables)
        return np.sqrt(pooled / direct)

    def pooled(fits):
        return fits[method].mean(y, by="area", pool=True)

    return [
        covers(f"{method}: pooled means", pooled, coverage, truth=truth),
        average(f"{method}: their error over the unpooled", error_ratio, error),
    ]


def areas(condition, y, coverage, error, x=WORLD.x):
    rows = [row for method in DEFAULTS for row in pooling(method, y, coverage, error)]
    return study(condition, draw, DEFAULTS, [], 12, y=y, x=x, rows=rows)


# Volunteering that depends on the outcome

PHI = 0.5


def self_selected():
    """Normal x and y, and a latent lure that weighs the proxy and y alike."""
    random, size = np.random.default_rng(2), 100_000
    a, b, noise = random.normal(size=(3, size))
    proxy = (a + b) / np.sqrt(2)
    y = 0.7 * proxy + np.sqrt(1 - 0.7**2) * noise
    lure = 0.6 * ((1 - PHI) * proxy + PHI * y)
    columns = {"a": a, "b": b, "amount": y, "event": y > 0.5, "lure": lure, "reach": np.ones(size)}
    return World(pl.DataFrame(columns), ["a", "b"])


SELF_SELECTED = self_selected()


def at_the_true_phi(method, y):
    truth = SELF_SELECTED.census[y].mean()
    name = f"{method}: {'mean' if y == 'amount' else 'share'}"
    return covers(name, lambda fits: fits[method].sensitivity(y, PHI), truth=truth)


TOO_FEW = Shortfall(
    Band(0.9, 0.985),
    "So few volunteers cannot show all the curves and interactions in who volunteers. What the "
    "weights miss biases the mean by about half its standard error.",
)
GROUPS = ["domains", "domains outside x", "domains that only volunteers show"]
STUDIES = [
    study("A numeric outcome", draw, DEFAULTS, ESTIMATES, 120, rows=[unmatched(0, 0.005)]),
    study("A binary outcome", draw, DEFAULTS, ["mean", *GROUPS], 100, y="event"),
    study(
        "A question that not all are asked",
        draw,
        DEFAULTS,
        ["mean", "total", *GROUPS[:2]],
        60,
        y="choice",
    ),
    study(
        "Linear models, which are wrong, and trimming",
        draw,
        [*LINEAR, TRIMMED],
        ["mean", "total"],
        600,
    ),
    study("The same, in groups", draw, [*LINEAR, TRIMMED], GROUPS[:2], 100, band=COVERS),
    study(
        'Skipped answers, with `missing="impute"`',
        skipping,
        QUICK,
        ["mean"],
        150,
        y="event",
        missing="impute",
    ),
    study(
        "Only 150 volunteers",
        partial(WORLD.draw, volunteers=150, reference=2000),
        QUICK,
        ["mean"],
        1000,
        shortfalls={f"{method}: mean": TOO_FEW for method in QUICK},
    ),
    study(
        "A share of 0.5%, which about five volunteers show",
        partial(RARE.draw, volunteers=1000, reference=2000),
        QUICK,
        ["mean"],
        300,
        y="event",
        census=sv.Design(RARE.census),
        band=AT_LEAST,
    ),
    gap("No volunteer is 70 or older", OLD, DEFAULTS, 20),
    gap(
        "A fifth of the population is in a cell with no volunteers",
        OLD_WITHOUT_COLLEGE,
        DEFAULTS,
        20,
    ),
    study(
        "A census table as the reference",
        beside_a_census,
        QUICK,
        ["mean"],
        600,
        x=CELLS,
        categorical="band",
    ),
    study(
        "A subset as the reference", of_a_subset, QUICK, ["mean"], 150, census=CENSUS.subset(URBAN)
    ),
    study(
        "Relative weights, with `population_size`",
        with_relative_weights,
        QUICK,
        ["total"],
        100,
        population_size=WORLD.census.height,
    ),
    study(
        "A source that is 80% of the population",
        most_of_the_population,
        QUICK,
        ["mean", "domains"],
        120,
        census=sv.Design(SMALL.census),
    ),
    areas("50 areas that differ little", "alike", AT_LEAST, Band(0, 0.6)),
    areas(
        "The same, with the area among the predictors",
        "alike",
        AT_LEAST,
        Band(0, 0.6),
        [*WORLD.x, "area"],
    ),
    areas("50 areas that differ much", "apart", COVERS, Band(0, 1)),
    study(
        "`sensitivity` at the true φ of 0.5",
        partial(SELF_SELECTED.draw, volunteers=1000, reference=2000),
        QUICK,
        [],
        400,
        y=["amount", "event"],
        x=SELF_SELECTED.x,
        rows=[at_the_true_phi(method, y) for method in QUICK for y in ("amount", "event")],
    ),
]
