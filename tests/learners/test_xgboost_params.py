"""XGBoost's own parameters act as they would on the rows and columns that the user sees."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
import xgboost
from learners.test_learners import DATA, predictions, training
from survey_rs._frames import Predictors
from survey_rs._models import prepare
from survey_rs.learners import XGBoost

GRID = pl.DataFrame({"a": range(8)}).join(pl.DataFrame({"b": range(5)}), how="cross")
WAVY = DATA.with_columns(y=pl.col("y") + 3 * (pl.col("a") * pl.col("b")).sin())


def boosting(**params):
    return XGBoost(gamma=0, reg_lambda=1, max_depth=3, rounds=[19, 20], params=params)


def surface(**params):
    """Predictions with a row per value of a, and a column per value of b."""
    rows = training(data=WAVY, x=["g", "b", "a"])
    grid = Predictors.read(
        GRID.sort("a", "b").with_columns(g=pl.lit("p")), rows.predictors.variables, "raise"
    )
    return boosting(**params)._fit(rows).predict(grid).reshape(8, 5)


def test_subsample_draws_rows():
    # Two patterns of bins: a draw of patterns would often leave one out.
    frame = DATA.select(
        x=pl.col("a") // 4, y=(pl.col("y") - pl.col("y").mean()) / pl.col("y").std(0)
    )
    learner = XGBoost(gamma=0, reg_lambda=1, max_depth=1, rounds=3, params={"subsample": 0.5})
    rows, ordered = prepare(sv.Design(frame), "y", "x"), frame.sort("x", "y")
    matrix = xgboost.DMatrix(ordered["x"].to_numpy()[:, None], ordered["y"].to_numpy())
    params = {"lambda": 1, "max_depth": 1, "eta": 0.25, "subsample": 0.5, "base_score": 0}
    for seed in range(4):
        booster = xgboost.train(params | {"seed": seed, "nthread": 1}, matrix, 3)
        expected = booster.inplace_predict(frame["x"].to_numpy()[:, None])
        found = learner._fit(rows, seed).predict(rows.predictors)
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("gamma", "leaves"), [(35.9, 2), (36.1, 1)])
def test_gamma_is_the_least_fall_in_deviance(gamma, leaves):
    # Each half has gradient ±15 and Hessian 12.5, so the deviance falls by 2 × 15² / 12.5 = 36.
    frame = pl.DataFrame(
        {"x": np.repeat([0, 1], 50), "y": np.repeat([0, 1, 0, 1], [10, 40, 40, 10])}
    )
    learner = XGBoost(gamma=gamma, reg_lambda=0, max_depth=1, rounds=1)
    assert len(set(predictions(learner, prepare(sv.Design(frame), "y", "x")))) == leaves


@pytest.mark.parametrize(
    "given",
    [{"a": 1, "b": -1}, [0, -1, 1], (0, -1, 1), np.array([0, -1, 1]), "(0, -1, 1)"],
    ids=str,
)
def test_monotone_constraints_hold(given):
    assert np.diff(surface(), axis=0).min() < 0 < np.diff(surface(), axis=1).max()
    found = surface(monotone_constraints=given)
    assert np.diff(found, axis=0).min() >= 0 >= np.diff(found, axis=1).max()
    assert (found[-1] - found[0]).min() > 3


@pytest.mark.parametrize("given", [[["a", "g"], ["b"]], [[2, 0], [1]], "[[2, 0], [1]]"], ids=str)
def test_interaction_constraints_hold(given):
    def interaction(values):
        return np.abs(np.diff(np.diff(values, axis=0), axis=1)).max()

    assert interaction(surface(interaction_constraints=given)) < 1e-4 < 1 < interaction(surface())


@pytest.mark.parametrize("given", [{"a": -1}, [0, 0, -1]], ids=str)
def test_constraints_reach_the_same_predictor_among_volunteers(given):
    volunteers = DATA.with_columns(pl.col("g").cast(pl.Enum(["r", "p", "q"])))
    cells = GRID.join(DATA.select("g").unique().sort("g"), how="cross").with_columns(w=100.0)
    learner, reference = boosting(monotone_constraints=given), sv.Design(cells, weights="w")
    by_a = sv.mass_impute(volunteers, reference, "y", ["g", "b", "a"], learner=learner).mean(by="a")
    assert by_a.sort("a")["estimate"].diff().max() <= 1e-9


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"monotone_constraints": {"age": 1}}, "predictor 'age'"),
        ({"monotone_constraints": [0, 0, 0, 1]}, "predictor 3"),
        ({"monotone_constraints": {"a": 2}}, "got 2 for 'a'"),
        ({"monotone_constraints": {"g": 1}}, "'g'.*Code them as numbers"),
        ({"monotone_constraints": "(up)"}, "needs a list"),
        ({"interaction_constraints": ["a", "b"]}, "needs a list in place of 'a'"),
        ({"interaction_constraints": [["a", -1]]}, "predictor -1"),
    ],
)
def test_a_constraint_that_cannot_hold_is_refused(params, message):
    with pytest.raises(sv.SurveyError, match=message):
        surface(**params)
