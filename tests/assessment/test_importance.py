"""The held-out loss that each variable saves, and the plots that explain a model."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

SCHOOLS = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
X = ["mobility", "meals", "stype"]


def people(seed, clusters=30, size=20):
    random = np.random.default_rng(seed)
    cluster = np.repeat(np.arange(clusters), size)
    shared, own = (
        random.normal(size=(3, clusters))[:, cluster],
        random.normal(size=(3, len(cluster))),
    )
    x, noise, error = 0.3 * shared + own
    weights = random.lognormal(0, 0.5, len(x))
    frame = pl.DataFrame({"x": x, "noise": noise, "y": x + error, "w": weights, "c": cluster})
    return sv.Design(frame, weights="w", clusters="c")


def test_a_line_saves_what_least_squares_on_the_folds_says():
    design = people(0)
    frame, folds = design.data, design.scheme.folds(5, 0)
    y, x, w = (frame[name].to_numpy() for name in ("y", "x", "w"))
    saved = np.empty(len(y))
    for fold in range(5):
        held = folds == fold
        line = np.polyfit(x[~held], y[~held], 1, w=np.sqrt(w[~held]))
        mean = np.average(y[~held], weights=w[~held])
        saved[held] = (y[held] - mean) ** 2 - (y[held] - np.polyval(line, x[held])) ** 2
    expected = design.with_columns(saved=saved).mean("saved")
    found = sv.importance(design, "y", "x", learner="glm")
    assert_allclose(found["estimate", "se"], expected["estimate", "se"])
    assert found["lower"].item() <= expected["lower"].item() + 1e-12


@pytest.mark.parametrize("learner", ["glm", "tree"])
@pytest.mark.parametrize("clusters", [6, 30])
def test_noise_is_seldom_found_to_help(learner, clusters):
    designs = (people(seed, clusters, 600 // clusters) for seed in range(20))
    tables = pl.concat(sv.importance(d, "y", ["noise", "x"], learner=learner) for d in designs)
    assert (tables.filter(variable="noise")["lower"] > 0).sum() <= 1
    assert (tables.filter(variable="x")["lower"] > 0).sum() >= 18


def test_noise_gets_no_credit_for_smoothing_a_forest():
    forest = sv.learners.Forest(trees=10)
    tables = [
        sv.importance(people(s, 60, 40), "y", ["noise", "x"], learner=forest) for s in range(6)
    ]
    assert pl.concat(tables).filter(variable="noise")["estimate"].mean() < 0.01


def test_substitutes_save_nothing_each():
    design = people(1).with_columns(twin=pl.col("x") + 0.01 * pl.col("noise"))
    assert sv.importance(design, "y", ["x", "twin"], learner="glm")["upper"].max() < 0.05


@pytest.mark.parametrize("x", [X, ["meals"]])
@pytest.mark.parametrize(
    "learner",
    [
        "scad",
        sv.learners.Penalized(keep=["meals"]),
        sv.learners.Tree(ordinal="meals"),
        sv.learners.XGBoost(max_depth=2, rounds=10, gamma=0, reg_lambda=1),
        Ridge(),
    ],
    ids=repr,
)
def test_any_learner_even_one_that_names_a_variable(learner, x):
    table = sv.importance(SCHOOLS, "api00", x, learner=learner, folds=3)
    assert table["variable"][0] == "meals"
    assert table["lower"][0] > 0


def test_a_binary_outcome_saves_part_of_its_variance():
    table = sv.importance(SCHOOLS, pl.col("api00") > 650, X, learner="glm")
    assert 0 < table["lower"][0] < table["upper"][0] < 0.25


def test_importances_share_one_panel():
    table = sv.importance(SCHOOLS, "api00", X, learner="glm")
    (axes,) = sv.plot(table, labels={"meals": "Subsidized meals"}).axes
    shown = [label.get_text() for label in axes.get_yticklabels()]
    assert shown == ["Subsidized meals", *table["variable"][1:]]
    plt.close("all")


def test_partial_dependence_names_its_variable():
    model = sv.fit_glm(SCHOOLS, "api00", X)
    curve = sv.partial_dependence(model, SCHOOLS, "meals")
    (axes,) = sv.plot(curve).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("meals", "Mean prediction of api00")
    assert sv.plot(curve, labels={"meals": "Meals"}).axes[0].get_xlabel() == "Meals"
    levels = sv.plot(sv.partial_dependence(model, SCHOOLS, "stype"))
    assert levels.axes[0].get_title("left") == "By stype"
    plt.close("all")
