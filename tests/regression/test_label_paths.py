"""Penalized multinomial and ordinal fits."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose
from regression.label_oracle import FAMILIES, LABELS, Likelihood, labelled, violation
from regression.samples import estimates
from survey_rs.sklearn import PenalizedClassifier

each_family = pytest.mark.parametrize("family", FAMILIES)
TRUE = ["x0", "x1", "kind"]


def select(family, frame, x, **options):
    design = sv.Design(frame, weights="w", clusters="cluster")
    return sv.fit_penalized(design, "y", x, family=family, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "lasso"},
        {"penalty": "scad", "keep": ["region"]},
        {"penalty": "mcp", "missing": "indicator"},
        {"penalty": "bridge"},
        {"penalty": "bridge", "power": 2, "folds": 2},
    ],
    ids=str,
)
@each_family
def test_every_point_is_stationary(family, options):
    frame, x = labelled(family)
    if "missing" in options:
        frame = frame.with_columns(x1=pl.when(pl.col("x2") < 6).then("x1"))
    model = select(family, frame, x, n_lambdas=12, **options)
    assert model.path.height == 12
    assert violation(model, frame, options.get("keep", ())) < 1.1e-5


@each_family
def test_screened_candidates_are_stationary_too(family):
    frame, x = labelled(family, height=120, width=130)
    model = select(family, frame, x, penalty="lasso", n_lambdas=4, tune="cv", folds=2)
    assert model.path["size"].max() > 40
    assert violation(model, frame) < 1.1e-5


def test_a_hessian_that_is_swept_by_half_gives_stationary_points():
    frame, x = labelled("multinomial", height=400, width=260)
    model = select("multinomial", frame, x, penalty="lasso", lambdas=np.geomspace(0.02, 1e-3, 4))
    assert 3 * model.path["size"].max() > 600
    assert violation(model, frame) < 1e-6


@pytest.mark.parametrize("tune", ["design_bic", "bic", "cv"])
@each_family
def test_the_true_variables_enter_whole(family, tune):
    frame, x = labelled(family, 1500, seed=1)
    model = select(family, frame, x, tune=tune, folds=4)
    assert set(TRUE) <= set(model.selected) if tune == "cv" else model.selected == TRUE
    slopes = model.coefficients.filter(pl.col("variable") != "(Intercept)")
    assert (slopes["estimate"] != 0).equals(slopes["variable"].is_in(model.selected))
    assert model.predict_shares(frame[model.selected]).columns == list(LABELS)


@pytest.mark.parametrize("penalty", ["scad", "lasso"])
@each_family
def test_selection_does_not_depend_on_the_first_label(family, penalty):
    frame, x = labelled(family)
    order = LABELS[::-1] if family == "ordinal" else ("good", "poor", "fine", "fair")
    other = frame.with_columns(pl.col("y").cast(str).cast(pl.Enum(order)))
    first, second = (select(family, each, x, penalty=penalty, tol=1e-9) for each in (frame, other))
    assert first.selected == second.selected
    assert_allclose(first.path, second.path, rtol=1e-6)
    assert_allclose(first.predict_shares(frame), second.predict_shares(frame)[LABELS], atol=1e-7)
    sizes = [model.layout.sizes(estimates(model)) for model in (first, second)]
    assert_allclose(*sizes, atol=1e-7)


@each_family
def test_no_penalty_and_the_refit_are_the_plain_fit(family):
    frame, x = labelled(family, 1500, seed=1)
    model = select(family, frame, x)
    plain = [sv.fit_glm(frame, "y", each, weights="w", family=family) for each in (x, TRUE)]
    assert_allclose(estimates(model.at(0)), estimates(plain[0]), atol=1e-3)
    assert_allclose(estimates(model.refit()), estimates(plain[1]), atol=1e-8)


@each_family
def test_cross_validation_is_the_held_out_deviance(family):
    frame, x = labelled(family)
    options = {"penalty": "lasso", "lambdas": [0.05, 0.01]}
    model = select(family, frame, x, tune="cv", folds=3, **options)
    oracle, folds = Likelihood(family, frame, x), model.training.scheme.folds(3, 0)
    expected = np.zeros(2)
    for fold in range(3):
        fitted = select(family, frame.filter(folds != fold), x, **options)
        logs = [oracle.logs(fitted._estimates_at(point)) for point in range(2)]
        expected -= 2 * np.array(logs) @ (oracle.weights * (folds == fold)) / oracle.weights.sum()
    assert_allclose(model.path["cv"], expected, rtol=1e-6)


@pytest.mark.parametrize("label", LABELS)
@each_family
def test_folds_and_replicates_may_lack_a_label(family, label):
    frame, x = labelled(family, 1500, seed=1)
    frame = frame.filter((pl.col("y") != label) | (pl.col("cluster") == 0))
    x = [name for name in x if name.startswith("x")]
    model = select(family, frame, x, penalty="lasso", tune="cv", folds=3, n_lambdas=20)
    assert model.path["cv"].is_finite().all()
    assert "x1" in model.selected
    assert model.stability(8).rates.filter(variable="x1")["rate"].item() == 1


@each_family
def test_stability_counts_variables_and_brackets_coefficients(family):
    frame, x = labelled(family, 1500, seed=1)
    model = select(family, frame, x)
    found = model.stability(30)
    rates = dict(found.rates.rows())
    assert [name for name in x if rates[name] > 0.5] == TRUE
    assert found.mean_size == pytest.approx(sum(rates.values()))
    table = found.coefficients.filter(pl.col("estimate") != 0)
    assert table["estimate"].is_between(table["lower"], table["upper"]).all()
    assert found.coefficients[model.coefficients.columns].equals(model.coefficients)


def test_an_empty_cell_is_named():
    frame, x = labelled("multinomial", 1500)
    frame = frame.filter((pl.col("kind") != "b") | (pl.col("y") != "fine"))
    with pytest.warns(sv.SurveyWarning, match="'y' is never 'fine' where kind=b"):
        assert select("multinomial", frame, x).selected == TRUE
    with pytest.raises(sv.SurveyError, match="'y' is never 'fine' where kind=b"):
        select("multinomial", frame, x, keep="kind")


@pytest.mark.parametrize("microdata", [False, True])
@each_family
def test_a_saved_path_is_whole(family, microdata, tmp_path):
    frame, x = labelled(family)
    model = select(family, frame, x)
    model.save(tmp_path / "model.json", microdata=microdata)
    loaded, last = sv.load(tmp_path / "model.json"), model.path["lambda"][-1]
    assert str(loaded) == str(model)
    assert loaded.at(last).predict_shares(frame).equals(model.at(last).predict_shares(frame))
    assert frame.select(loaded.expr()).to_series().equals(model.predict(frame))
    assert len(loaded.plot().axes) == 2


def test_the_classifier_takes_several_classes():
    frame, x = labelled("multinomial", 1500)
    y = frame["y"].cast(str).to_numpy()
    estimator = PenalizedClassifier().fit(frame[x], y, frame["w"], clusters=frame["cluster"])
    expected = select("multinomial", frame, x).predict_shares(frame)[sorted(LABELS)]
    assert estimator.classes_.tolist() == expected.columns
    assert_allclose(estimator.predict_proba(frame[x]), expected, atol=1e-4)
    for gone in (["fair"], ["fair", "good"]):
        estimator.fit(frame[x], y, frame["w"] * ~frame["y"].is_in(gone))
        assert set(estimator.predict(frame[x])) == set(LABELS) - set(gone)
        assert_allclose(estimator.predict_proba(frame[x]).sum(1), 1)
