"""Cross-validation and partial dependence."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from sklearn import metrics
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from survey_rs._models import prepare
from survey_rs.learners.validation import _metrics

DESIGN = sv.Design(sv.datasets.load("apiclus2"), weights="pw", clusters="dnum")
X = ["meals", "ell"]
W = DESIGN.weights.to_numpy()


def test_numeric_metrics_equal_those_of_scikit_learn():
    y, folds = DESIGN.data["api00"].to_numpy(), PredefinedSplit(DESIGN.folds(4, seed=3))
    fitted = cross_val_predict(
        LinearRegression(), DESIGN.data[X].to_numpy(), y, cv=folds, params={"sample_weight": W}
    )
    scores = (metrics.mean_squared_error, metrics.mean_absolute_error, metrics.r2_score)
    result = sv.cross_validate(DESIGN, "api00", X, learner="glm", folds=4, seed=3)
    np.testing.assert_allclose(result["estimate"], [f(y, fitted, sample_weight=W) for f in scores])
    loss = DESIGN.with_columns(loss=(y - fitted) ** 2).mean("loss")
    assert result["se", "upper", "df"].row(0) == pytest.approx(loss["se", "upper", "df"].row(0))


def metrics_of(training, predictions, folds):
    return _metrics(training, training.y[None], predictions[None], folds)


def test_binary_metrics_equal_those_of_scikit_learn_with_ties():
    training = prepare(DESIGN, "awards", X)
    chances = (DESIGN.data["growth"].rank() / 160 + 0.1).round(1).to_numpy()
    found = metrics_of(training, chances, np.zeros(len(W), np.uint32))
    auc = metrics.roc_auc_score(training.y, chances, sample_weight=W)
    deviance = 2 * metrics.log_loss(training.y, chances, sample_weight=W)
    assert (found["auc"][0], found["deviance"][0]) == pytest.approx((auc, deviance))


@pytest.mark.parametrize("row", [0, 17, 60])
def test_linearized_values_are_each_metrics_derivative_in_a_weight(row):
    training = prepare(DESIGN, "awards", X)
    chances = (DESIGN.data["growth"].rank() / 160 + 0.1).round(1).to_numpy()
    folds = training.scheme.folds(3, 0)
    nudged = metrics_of(training.reweighted(W + 1e-4 * (np.arange(len(W)) == row)), chances, folds)
    for name, (value, linearized) in metrics_of(training, chances, folds).items():
        slope = (nudged[name][0] - value) / 1e-4
        assert slope == pytest.approx(linearized[row] / W.sum(), rel=1e-4), name


def test_the_auc_ignores_what_differs_only_between_folds():
    training, folds = prepare(DESIGN, "awards", X), DESIGN.folds(3, seed=1).to_numpy()
    assert metrics_of(training, 0.2 + folds / 10, folds)["auc"][0] == pytest.approx(0.5)


def test_a_learner_cannot_score_by_memorizing_clusters():
    random = np.random.default_rng(0)
    cluster = np.repeat(np.arange(60), 20)
    frame = pl.DataFrame({"c": cluster, "x": cluster, "y": random.normal(size=60)[cluster]})
    forest = sv.learners.Forest(trees=20)
    by_row, by_cluster = (
        sv.cross_validate(data, "y", "x", learner=forest).filter(metric="r2")["estimate"].item()
        for data in (frame, sv.Design(frame, clusters="c"))
    )
    assert by_row > 0.8
    assert by_cluster < 0.1


def test_partial_dependence_of_a_linear_model_is_its_line():
    model = sv.fit_glm(DESIGN, "api00", X)
    intercept, meals, ell = model.coefficients["estimate"]
    curve = sv.partial_dependence(model, DESIGN, "meals", at=5)
    level = intercept + ell * DESIGN.mean("ell")["estimate"].item()
    np.testing.assert_allclose(curve["estimate"], level + meals * curve["value"])
    quantiles = np.quantile(
        np.repeat(DESIGN.data["meals"], (W / W.min() * 5).round().astype(int)),
        [0.1, 0.3, 0.5, 0.7, 0.9],
        method="inverted_cdf",
    )
    assert curve["value"].to_list() == sorted(set(quantiles))


def test_partial_dependence_keeps_dates_and_levels():
    design = DESIGN.with_columns(day=pl.col("meals").cast(pl.Date), code=pl.col("snum") % 2)
    tree = sv.fit_tree(design, "api00", ["day", "code"], categorical="code")
    curve = sv.partial_dependence(tree, design, "day", at=[dt.date(1970, 2, 1)])
    fixed = tree.predict(design.data.with_columns(day=dt.date(1970, 2, 1)))
    assert curve["estimate"].item() == pytest.approx(np.average(fixed, weights=W))
    assert sv.partial_dependence(tree, design, "day")["value"].dtype == pl.Date
    assert sv.partial_dependence(tree, design, "code")["value"].to_list() == ["0", "1"]
    with pytest.raises(sv.SurveyError, match="no predictor 'ell'"):
        sv.partial_dependence(tree, design, "ell")
