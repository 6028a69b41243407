"""Published replicate weights: the paired jackknife, the mean bootstrap, and wrong declarations."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from design.designs import NESTED, SCHOOLS, SIGNS, published
from scipy.linalg import hadamard

CELLS = SCHOOLS.select(pl.col("stype").to_physical() * 4 + pl.col("band")).to_numpy()
PAIRED = 1 + (np.arange(12) == CELLS) * SIGNS[:, :1]


@pytest.mark.parametrize(
    ("design", "expected"),
    [
        (published(PAIRED, "jk2"), (7.95786489845, 21279.7883272, 11)),
        (published(1 + 0.2 * SIGNS, "bootstrap", average=25), (8.03039578927, 21977.6708806, 12)),
    ],
)
def test_against_r(design, expected):
    """The values are those of tests/r/replicates.R."""
    errors = design.mean("api00")["se"][0], design.total("meals")["se"][0]
    assert (*errors, design.degrees_of_freedom) == pytest.approx(expected, rel=1e-9)


def test_the_paired_jackknife_gives_the_linearized_variance_of_a_total():
    se = published(PAIRED, "jk2").total("meals")["se"][0]
    assert se == pytest.approx(NESTED.total("meals")["se"][0])


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("jkn", {}, 'use method "jk2"'),
        ("brr", {"average": 25}, "average belongs"),
        ("bootstrap", {"average": 0}, "average must be"),
        ("bootstrap", {"average": 25, "scale": 0.1}, "not both"),
    ],
)
def test_bad_options(method, options, message):
    with pytest.raises(sv.SurveyError, match=message):
        sv.Replicates(["a", "b"], method, **options)


#: What each kind of file is rightly declared as.
RIGHT = {
    "brr": ("brr", {}),
    "fay 0.3": ("fay", {"rho": 0.3}),
    "fay 0.5": ("fay", {"rho": 0.5}),
    "sdr": ("sdr", {}),
    "jk1": ("jk1", {}),
    "jk2": ("jk2", {}),
    "bootstrap": ("bootstrap", {}),
    "mean bootstrap": ("bootstrap", {"average": 25}),
}


def survey(kind, seed=0, *, strata=31, rows=1200, cells=12, certain=0.0, size=300.0):
    """Weights and replicates, each post-stratified. A share of the strata is `certain`."""
    random = np.random.default_rng(seed)
    stratum, cluster = random.integers(0, strata, rows), random.integers(0, 2, rows)
    side = (2 * cluster - 1)[:, None]
    signs = hadamard(strata + 1)[1:] * random.choice([-1, 1], (strata, 1))
    halves = signs[stratum] * side
    dropped = (2 * stratum + cluster)[:, None] == np.arange(2 * strata)

    def drawn(times):
        picks = random.multinomial(3 * times, [0.25] * 4, (200, strata)) * 4 / (3 * times)
        return picks[:, stratum, random.integers(0, 4, rows)].T

    factors = {
        "brr": lambda: 1.0 + halves,
        "fay 0.3": lambda: 1 + 0.7 * halves,
        "fay 0.5": lambda: 1 + 0.5 * halves,
        "sdr": lambda: 1 + (signs[stratum] - signs[stratum - 1]) * side / 8**0.5,
        "jk1": lambda: ~dropped * 2 * strata / (2 * strata - 1),
        "jk2": lambda: 1.0 + (stratum[:, None] == np.arange(strata)) * side,
        "jkn": lambda: 1.0 + (stratum[:, None] == np.arange(2 * strata) // 2) - 2 * dropped,
        "bootstrap": lambda: drawn(1),
        "mean bootstrap": lambda: drawn(25),
    }[kind]()
    factors[stratum < certain * strata] = 1
    weights = random.lognormal(0, 0.6, (rows, 1)) * np.column_stack([np.ones(rows), factors])
    cell = random.integers(0, cells, rows)
    for inside in (cell == c for c in range(cells)):
        weights[inside] *= size * inside.sum() / np.maximum(weights[inside].sum(0), 1e-9)
    return pl.DataFrame(weights, ["w", *(f"r{r}" for r in range(factors.shape[1]))])


def declare(frame, method, options):
    replicates = sv.Replicates(cs.starts_with("r"), method, **options)
    return sv.Design(frame, weights="w", replicates=replicates)


@pytest.mark.parametrize("kind", RIGHT)
def test_real_files_are_accepted(kind):
    for seed in range(3):
        files = [
            survey(kind, seed),
            survey(kind, seed, strata=15, rows=150, cells=12),
            survey(kind, seed, strata=63, rows=600, cells=60),
            survey(kind, seed, certain=0.0 if kind == "jk1" else 0.8),
            survey(kind, seed, strata=127, size=3).select(pl.all().round()),
            survey(kind, seed, size=1).select(pl.all().round(2).cast(pl.Float32)),
            survey(kind, seed).head(60),
        ]
        for frame in files:
            assert len(declare(frame, *RIGHT[kind]).replicate_scales()) == frame.width - 1


@pytest.mark.parametrize(
    ("kind", "declared", "message"),
    [
        ("fay 0.5", "brr", "about 0.5.* times.*rho=0.5"),
        ("fay 0.3", "brr", "rho=0.3"),
        ("fay 0.3", "fay 0.5", "rho=0.3"),
        ("fay 0.5", "fay 0.3", "rho=0.5"),
        ("fay 0.5", "bootstrap", "rho=0.5"),
        ("brr", "fay 0.5", '"brr"'),
        ("brr", "sdr", '"brr"'),
        ("brr", "jk1", '"brr"'),
        ("sdr", "brr", '"sdr"'),
        ("sdr", "jk1", '"sdr"'),
        ("jk1", "bootstrap", "a jackknife"),
        ("jk1", "sdr", "a jackknife"),
        ("jk2", "brr", "a jackknife"),
        ("jkn", "jk1", "about 1.4 times"),
        ("jkn", "jk2", "about 1.4 times"),
        ("bootstrap", "jk1", '"bootstrap"'),
        ("bootstrap", "sdr", '"bootstrap"'),
        ("bootstrap", "mean bootstrap", '"bootstrap"'),
        ("mean bootstrap", "bootstrap", "average="),
    ],
)
def test_another_methods_weights_are_refused_unless_the_scale_is_given(kind, declared, message):
    frame = survey(kind)
    with pytest.raises(sv.SurveyError, match=message):
        declare(frame, *RIGHT[declared])
    method, options = RIGHT[declared]
    assert (
        declare(frame, method, options | {"scale": 2, "average": None}).replicate_scales()[0] == 2
    )


@pytest.mark.parametrize("kind", [kind for kind in RIGHT if kind != "jk2"])
def test_a_copy_of_the_main_weight_is_refused(kind):
    frame, w = survey(kind), pl.col("w")
    files = [
        *(frame.with_columns(replicate0=c) for c in (w, w.round(), w.round(2), w.cast(pl.Float32))),
        frame.with_columns(replicate0=w, w=w.round(1)),
    ]
    for file in files:
        with pytest.raises(sv.SurveyError, match="copy of the main weight: 'replicate0'"):
            declare(file, *RIGHT[kind])


@pytest.mark.parametrize(("method", "options"), [("jk2", {}), ("jkn", {"rscales": 1})])
def test_a_stratified_jackknife_may_hold_copies(method, options):
    padded = np.column_stack([PAIRED, np.ones((len(PAIRED), 3))])
    errors = [published(f, method, **options).mean("api00")["se"][0] for f in (padded, PAIRED)]
    assert errors[0] == pytest.approx(errors[1])
