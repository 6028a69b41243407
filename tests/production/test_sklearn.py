import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from survey_rs.sklearn import (
    ForestRegressor,
    PenalizedClassifier,
    PenalizedRegressor,
    TreeRegressor,
)

DESIGN = sv.Design(sv.datasets.load("apiclus2"), weights="pw", clusters="dnum")
SCHOOLS, X = DESIGN.data, ["meals", "ell", "stype"]
ESTIMATORS = [
    TreeRegressor(),
    ForestRegressor(trees=10),
    PenalizedRegressor(),
    PenalizedClassifier(),
]
WEIGHT_AS_ROWS = "check_sample_weight_equivalence_on_dense_data"


def expected_failures(estimator):
    if isinstance(estimator, ForestRegressor):
        return {WEIGHT_AS_ROWS: "a forest resamples respondents, not weight"}
    if isinstance(estimator, PenalizedRegressor):
        return {WEIGHT_AS_ROWS: "the design BIC counts respondents, and a copy is one more"}
    return {}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "fit"),
    [
        (TreeRegressor(), sv.fit_tree),
        (ForestRegressor(), sv.fit_forest),
        (PenalizedRegressor(), sv.fit_penalized),
    ],
)
@pytest.mark.parametrize("frame", [SCHOOLS[X], SCHOOLS[X].to_pandas()])
def test_an_estimator_is_the_model_without_its_rows(estimator, fit, frame):
    estimator.fit(frame, SCHOOLS["api00"], SCHOOLS["pw"], clusters=SCHOOLS["dnum"])
    restored = pickle.loads(pickle.dumps(estimator))
    np.testing.assert_array_equal(restored.predict(frame), fit(DESIGN, "api00", X).predict(SCHOOLS))
    assert restored.model_.training is None


def test_the_classifier_gives_the_models_probabilities():
    classifier = PenalizedClassifier().fit(SCHOOLS["growth", "ell"], SCHOOLS["awards"])
    expected = sv.fit_penalized(SCHOOLS, "awards", ["growth", "ell"]).predict(SCHOOLS)
    np.testing.assert_allclose(classifier.predict_proba(SCHOOLS["growth", "ell"])[:, 1], expected)
    assert set(classifier.predict(SCHOOLS["growth", "ell"])) == {"No", "Yes"}


def test_a_pipeline_is_searched_on_design_folds():
    search = GridSearchCV(
        make_pipeline(StandardScaler(), TreeRegressor()),
        {"treeregressor__min_leaf": [10, 200]},
        cv=PredefinedSplit(DESIGN.folds(4)),
        error_score="raise",
    )
    features = SCHOOLS.select(pl.col("api99", "ell").cast(float))
    search.fit(features, SCHOOLS["api00"], treeregressor__sample_weight=SCHOOLS["pw"])
    assert search.best_params_ == {"treeregressor__min_leaf": 10}


def test_the_manuals_grid_search_scores_with_the_weights():
    page = (Path(__file__).parents[2] / "docs" / "production.md").read_text(encoding="utf-8")
    (snippet,) = (code for code in page.split("```") if "search.fit(" in code)
    namespace = {"sv": sv, "design": DESIGN}
    exec(snippet.removeprefix("python"), namespace)

    scores = []
    for fold in range(5):
        held, rest = (SCHOOLS.filter((DESIGN.folds(5) == fold) == side) for side in (True, False))
        tree = sv.fit_tree(rest, "api00", X, weights="pw", min_leaf=10)
        y, weights = held["api00"].to_numpy(), held["pw"].to_numpy()
        errors = y - tree.predict(held, "average").to_numpy()
        scores.append(
            1 - weights @ errors**2 / (weights @ (y - np.average(y, weights=weights)) ** 2)
        )
    assert namespace["search"].cv_results_["mean_test_score"][0] == pytest.approx(np.mean(scores))
