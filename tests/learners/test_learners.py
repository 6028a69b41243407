"""The protocol, for every kind of learner, and XGBoost against the library called directly."""

import pickle
from dataclasses import asdict

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
import xgboost
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from survey_rs._frames import Predictors
from survey_rs._models import prepare
from survey_rs._models.learner import RunOptions
from survey_rs.learners import Forest, Glm, Penalized, Tree, XGBoost
from survey_rs.learners.bins import distinct_rows
from survey_rs.learners.crossfit import cross_fit
from survey_rs.learners.shorthands import resolve

RANDOM = np.random.default_rng(0)
DATA = pl.DataFrame(
    {
        "a": RANDOM.integers(0, 8, 900),
        "b": RANDOM.integers(0, 5, 900),
        "g": RANDOM.choice(["p", "q", "r"], 900),
        "w": RANDOM.uniform(10, 50, 900),
        "home": np.arange(900) // 6,
    }
).with_columns(y=pl.col("a") + 4 * (pl.col("g") == "r") + RANDOM.normal(size=900))
X = ["a", "b", "g"]
FIXED = XGBoost(gamma=0.5, reg_lambda=3, max_depth=3, rounds=20)
LEARNERS = [
    FIXED,
    "glm",
    "scad",
    "tree",
    Forest(trees=20),
    make_pipeline(StandardScaler(), Ridge()),
]


def training(y="y", data=DATA, x=X):
    return prepare(sv.Design(data, weights="w", clusters="home"), y, x)


def predictions(learner, rows):
    return resolve(learner)._fit(rows).predict(rows.predictors)


@pytest.mark.parametrize("learner", LEARNERS, ids=str)
def test_every_row_gets_a_prediction_and_unseen_levels_get_an_average(learner):
    rows = training()
    fit = pickle.loads(pickle.dumps(resolve(learner)._fit(rows)))
    new = pl.DataFrame({"a": [4, 4, 4, None, 4], "b": 2, "g": ["p", "r", "new", "p", None]})
    low, high, unseen, *nulls = fit.predict(
        Predictors.read(new, rows.predictors.variables, "average")
    )
    assert high - low > 2
    assert np.isfinite(nulls).all()
    assert low < unseen < high or learner == "tree"
    chances = predictions(learner, training(pl.col("y") > 5))
    assert 0 <= chances.min() < 0.1 < 0.9 < chances.max() <= 1


@pytest.mark.parametrize("learner", LEARNERS, ids=str)
def test_a_fold_never_sees_its_own_clusters(learner):
    folds = training().scheme.folds(3, 0)
    changed = DATA.with_columns(
        y=pl.when(pl.Series(folds == 0)).then(pl.col("y").reverse()).otherwise("y")
    )
    before, after = (
        cross_fit(resolve(learner), training(data=data), folds, RunOptions()).predictions
        for data in (DATA, changed)
    )
    assert np.allclose(before[folds == 0], after[folds == 0], atol=1e-5)
    assert not np.allclose(before[folds == 1], after[folds == 1], atol=0.1)


@pytest.mark.parametrize("binary", [False, True])
def test_collapsed_rows_give_the_librarys_own_fit(binary):
    rows = training(pl.col("y") > 5 if binary else "y")
    weights = rows.weights / rows.weights.mean()
    centre = 0 if binary else np.average(rows.y, weights=weights)
    spread = 1 if binary else np.sqrt(np.average((rows.y - centre) ** 2, weights=weights))
    features = np.column_stack(rows.predictors.columns)
    matrix = xgboost.DMatrix(
        features,
        (rows.y - centre) / spread,
        weight=weights,
        feature_types=["q", "q", "c"],
        enable_categorical=True,
    )
    params = {"gamma": 0.5, "lambda": 3, "max_depth": 3, "eta": 0.25, "nthread": 1}
    params["objective"] = "binary:logistic" if binary else "reg:squarederror"
    params["base_score"] = np.average(matrix.get_label(), weights=weights)
    expected = centre + spread * xgboost.train(params, matrix, 20).predict(matrix)
    assert np.allclose(predictions(FIXED, rows), expected, atol=1e-4)


def test_tuning_follows_the_data_and_keeps_what_is_given():
    parity = (pl.col("a") // 4 + pl.col("b") // 3 + (pl.col("g") == "p")) % 2 + pl.col("y") / 100
    assert XGBoost()._tuned(training(parity, x=X), RunOptions()).max_depth > 2
    noise = training(pl.col("w").reverse())
    assert predictions("xgboost", noise).std() < 0.2 * noise.y.std()
    tuned = XGBoost(gamma=[1e6, 0.1], max_depth=5, rounds=[1, 30])._tuned(training(), RunOptions())
    assert (tuned.gamma, tuned.max_depth, tuned.rounds) == (0.1, 5, 30)


def test_xgboost_keeps_the_digits_that_single_precision_loses():
    shifted = DATA.with_columns(pl.col("a") + 1e12, pl.col("y") + 1e9)
    found = predictions(FIXED, training(data=shifted)) - 1e9
    assert np.allclose(found, predictions(FIXED, training()), atol=1e-4)


def test_scikit_learn_gets_the_weights_and_the_levels():
    rows = training()
    expected = predictions("glm", rows)
    assert np.allclose(predictions(LinearRegression(), rows), expected)
    assert np.allclose(predictions(GridSearchCV(Ridge(), {"alpha": [1e-9]}, cv=2), rows), expected)
    binary = training(pl.col("y") > 5)
    found = predictions(LogisticRegression(C=1e9, tol=1e-10, max_iter=1000), binary)
    assert np.allclose(found, predictions("glm", binary), atol=1e-4)


def test_options_reach_the_packages_own_models():
    rows = training()
    assert len(np.unique(predictions(Tree(leaves=3), rows))) == 3
    assert Penalized(keep="b")._fit(rows).model.selected == X
    assert Glm(family="poisson")._fit(training("a", x=["b"])).model.family == "poisson"


@pytest.mark.parametrize(
    ("learner", "function"),
    [
        (Tree, sv.fit_tree),
        (Forest, sv.fit_forest),
        (Glm, sv.fit_glm),
        (Penalized, sv.fit_penalized),
    ],
)
def test_a_learner_has_the_options_and_defaults_of_its_function(learner, function):
    callers = {"weights", "categorical", "event", "status", "offset", "confidence", "missing"}
    callers |= {"seed", "threads", "progress", "executor"}
    expected = {k: v for k, v in function.__kwdefaults__.items() if k not in callers}
    options = {k: v for k, v in asdict(learner()).items() if k not in ("missing", "leaves")}
    assert options == expected


def test_a_learner_prints_as_it_was_written_also_after_pickling():
    learner = pickle.loads(pickle.dumps(Forest(trees=500, min_leaf=9)))
    assert repr(learner) == "Forest(trees=500, min_leaf=9)"


def test_distinct_rows_survive_more_combinations_than_an_integer_holds():
    codes = np.random.default_rng(1).integers(0, 2, (300, 6)) * 65_535
    examples, places = distinct_rows((column, 2**16) for column in codes.T)
    assert np.array_equal(codes[examples], np.unique(codes, axis=0))
    assert np.array_equal(codes[examples][places], codes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: resolve(KNeighborsRegressor()), "takes no sample_weight"),
        (lambda: resolve(Ridge), "Pass an instance"),
        (lambda: resolve(3), "got int"),
        (lambda: predictions(LogisticRegression(), training()), "pass a regressor"),
        (lambda: Tree(depth=3), "no option 'depth'"),
        (lambda: Glm(missing="drop"), "indicator"),
        (lambda: XGBoost(gamma=-1), "gamma"),
        (lambda: XGBoost(max_depth=[]), "empty"),
        (lambda: XGBoost(params={"nthread": 8}), "cannot set 'nthread'"),
        (lambda: predictions(XGBoost(params={"subsample": 7}), training()), "XGBoost refused"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(sv.SurveyError, match=message):
        call()
