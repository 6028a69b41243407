"""Small pairs of a volunteer sample and a reference, and shorthands for the tests."""

import numpy as np
import polars as pl
import survey_rs as sv

X = ["age", "group", "owner"]
QUICK = sv.learners.XGBoost(gamma=0, reg_lambda=5, max_depth=2, rounds=25)
FIGURES = ["estimate", "se", "lower", "upper", "naive", "se_reference", "se_sample", "residual"]


def people(size, random):
    age = random.integers(20, 80, size)
    group = random.choice(3, size, p=[0.5, 0.3, 0.2])
    owner = random.random(size) < age / 100
    signal = np.exp(-(((age - 45) / 15) ** 2)) + 0.4 * group + 0.5 * owner
    return pl.DataFrame(
        {
            "age": age,
            "group": np.array(["a", "b", "c"])[group],
            "owner": owner,
            "side": np.where(random.random(size) < 0.3 + 0.2 * group, "left", "right"),
            "spend": 50 * (signal + 0.6 * random.normal(size=size)),
            "votes": random.random(size) < 1 / (1 + np.exp(2 - 2 * signal)),
            "party": np.array(["red", "green", "blue"])[
                np.digitize(signal + random.normal(size=size), [0.6, 1.5])
            ],
            "lure": signal,
        }
    )


CENSUS = people(40_000, np.random.default_rng(0))


def draw(seed=0, volunteers=500, reference=600):
    """The volunteers' frame, and the reference's with weights `w` and no outcomes."""
    random, odds = np.random.default_rng(seed), np.exp(CENSUS["lure"].to_numpy())
    sample = CENSUS.filter(random.random(len(odds)) < volunteers * odds / odds.sum())
    sizes = np.where(CENSUS["owner"], 1.0, 2.0)
    rows = random.choice(len(sizes), reference, p=sizes / sizes.sum())
    frame = CENSUS[rows].select(*X, "side", w=sizes.sum() / reference / sizes[rows])
    return sample.drop("lure"), frame


SAMPLE, FRAME = draw()
REFERENCE = sv.Design(FRAME, weights="w")


def figures(table):
    return table.select(FIGURES).to_numpy()


def assert_same(one, other, factor=1, rtol=1e-8):
    expected = factor * figures(other)
    scale = np.nanmax(np.abs(expected))
    np.testing.assert_allclose(figures(one), expected, rtol=rtol, atol=rtol * scale)


def mass(sample=SAMPLE, reference=REFERENCE, y="spend", x=X, **options):
    return sv.mass_impute(sample, reference, y, x, **{"learner": QUICK} | options)


def robust(sample=SAMPLE, reference=REFERENCE, y="spend", x=X, **options):
    return sv.doubly_robust(sample, reference, y, x, **{"learner": QUICK} | options)


def pseudo(sample=SAMPLE, reference=REFERENCE, y=None, x=X, **options):
    return sv.pseudo_weights(sample, reference, x, **options)


METHODS = [mass, robust, pseudo]
