import pickle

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
NOT_FREQUENCIES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "a survey weight of 2 is not two rows: leaf sizes, resampling and the BIC count respondents"
    )
}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=lambda _: NOT_FREQUENCIES)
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
