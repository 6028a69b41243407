import pickle

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import MARGINS, STRATIFIED
from polars.testing import assert_frame_equal
from sklearn.linear_model import Ridge
from survey_rs.learners import assisted

CENSUS = sv.datasets.load("apipop")
X = ["api99", "stype"]


def test_a_linear_model_is_linear_calibration():
    greg = sv.model_assisted(STRATIFIED, CENSUS, "api00", [*X, "sch.wide"], learner="glm")
    calibrated = STRATIFIED.calibrate(MARGINS, "linear")
    found, expected = greg.total(), calibrated.total("api00")
    assert_frame_equal(found.drop("lower", "upper"), expected.drop("lower", "upper"), rel_tol=1e-8)
    # A design's total has the same margin of error, on the log scale.
    margin = found["upper"] / found["estimate"] - 1
    np.testing.assert_allclose(margin, np.log(expected["upper"] / expected["estimate"]), rtol=1e-6)
    np.testing.assert_allclose(greg.weights, calibrated.weights, rtol=1e-8)


def test_a_tree_adds_cross_fitted_residuals():
    frame = STRATIFIED.data.with_columns(STRATIFIED.folds(5))
    trees = [
        sv.fit_tree(frame.filter(pl.col("fold") != k), "api00", X, weights="pw") for k in range(5)
    ]
    held_out = np.choose(frame["fold"], [tree.predict(frame) for tree in trees])
    residual = STRATIFIED.with_columns(e=frame["api00"] - held_out).mean("e", by="awards")
    predicted = CENSUS.with_columns(p=sum(tree.predict(CENSUS) for tree in trees) / 5)
    synthetic = predicted.group_by("awards").agg(pl.mean("p"), pl.len()).sort("awards")
    result = sv.model_assisted(STRATIFIED, CENSUS, "api00", X)
    means = result.mean(by="awards")
    np.testing.assert_allclose(means["estimate"], synthetic["p"] + residual["estimate"])
    np.testing.assert_allclose(means["se"], residual["se"])
    np.testing.assert_allclose(result.total("awards")["upper"], means["upper"] * synthetic["len"])


def test_a_trees_weights_meet_the_population_count_of_each_leaf():
    design = STRATIFIED.with_columns(y=pl.when(pl.col("snum") % 9 > 0).then("api00"))
    result = sv.model_assisted(design, CENSUS, "y", X)
    estimated = np.bincount(result.model.apply(design.data), result.weights)
    np.testing.assert_allclose(estimated, np.bincount(result.model.apply(CENSUS)))
    assert (result.weights == 0).equals(design.data["y"].is_null())


def test_a_scan_in_many_batches_gives_the_same_table(tmp_path, monkeypatch):
    expected = sv.model_assisted(STRATIFIED, CENSUS, "awards", X).total(by="stype")
    CENSUS.cast({"stype": pl.String}).write_parquet(tmp_path / "census.parquet", row_group_size=700)
    monkeypatch.setattr(assisted, "BATCH_ROWS", 500)
    result = sv.model_assisted(
        STRATIFIED, pl.scan_parquet(tmp_path / "census.parquet"), "awards", X
    )
    result = pickle.loads(pickle.dumps(result))
    assert_frame_equal(result.total(by="stype"), expected.cast({"stype": pl.String}))
    assert expected["level"].to_list() == ["Yes"] * 3


def test_a_domain_without_sample_rows_is_flagged():
    design = STRATIFIED.with_columns(y=pl.when(pl.col("awards") == "No").then("api00"))
    result = sv.model_assisted(design, CENSUS, "y", X)
    with pytest.warns(sv.SurveyWarning, match="awards=Yes"):
        assert result.mean(by="awards")["n", "se"].row(1) == (0, None)


def test_a_population_of_another_scope_is_noticed():
    high = pl.col("stype") == "H"
    with pytest.raises(sv.SurveyError, match="filter the population in the same way"):
        sv.model_assisted(STRATIFIED.subset(high), CENSUS, "api00", "meals")
    with pytest.warns(sv.SurveyWarning, match="755 rows, but the sample's weights sum to 6,194"):
        sv.model_assisted(STRATIFIED, CENSUS.filter(high), "api00", "meals")
    both = sv.model_assisted(STRATIFIED.subset(high), CENSUS.filter(high), "api00", "meals").mean()
    assert both["lower"].item() < CENSUS.filter(high)["api00"].mean() < both["upper"].item()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda fit: fit(CENSUS.drop("api99")), "no column 'api99'"),
        (lambda fit: fit(CENSUS.clear()), "no rows"),
        (lambda fit: fit(CENSUS.with_columns(stype=pl.lit("e"))), "has not seen.*'e'"),
        (
            lambda fit: fit(CENSUS.with_columns(both=1)).mean("both"),
            "both=No and 1 more, but the population",
        ),
        (lambda fit: fit(CENSUS, learner=Ridge()).weights, "Only a tree or a linear model"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(sv.SurveyError, match=message):
        attempt(lambda census, **more: sv.model_assisted(STRATIFIED, census, "api00", X, **more))
