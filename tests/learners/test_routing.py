"""The weights reach a scikit-learn learner, whatever the settings and wherever it runs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn
import survey_rs as sv
from learners.test_learners import DATA, predictions, training
from sklearn.ensemble import AdaBoostRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

X = ["a", "b"]


def pipeline(scaler, ridge):
    with sklearn.config_context(enable_metadata_routing=True):
        return make_pipeline(
            StandardScaler().set_fit_request(sample_weight=scaler),
            Ridge(500).set_fit_request(sample_weight=ridge),
        )


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("requests", [(True, True), (False, True), (None, None)])
def test_a_pipelines_steps_get_the_weights_that_they_request(requests, routing):
    features, weights = DATA[X].to_numpy(), (DATA["w"] / DATA["w"].mean()).to_numpy()
    scaled = StandardScaler().fit_transform(
        features, sample_weight=weights if requests[0] else None
    )
    expected = Ridge(500).fit(scaled, DATA["y"], weights).predict(scaled)

    def validate(**where):
        return sv.cross_validate(DATA, "y", X, weights="w", learner=learner, **where)

    learner = pipeline(*requests)
    with sklearn.config_context(enable_metadata_routing=routing), ThreadPoolExecutor(1) as pool:
        np.testing.assert_allclose(predictions(learner, training(x=X)), expected)
        assert validate(threads=1).equals(validate(threads=2))
        assert validate(threads=1).equals(validate(executor=pool))


def test_a_search_over_a_routed_pipeline_gets_the_weights():
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = get_scorer("r2").set_score_request(sample_weight=True)
    search = GridSearchCV(pipeline(True, True), {"ridge__alpha": [500]}, scoring=scorer, cv=2)
    expected = predictions(pipeline(True, True), training())
    np.testing.assert_allclose(predictions(search, training()), expected)


def test_a_last_step_that_declines_the_weights_is_refused():
    with pytest.raises(sv.SurveyError, match="Ridge does not request sample_weight"):
        predictions(pipeline(True, False), training())


def test_an_estimator_that_cannot_route_still_fits():
    alone = AdaBoostRegressor(n_estimators=3)
    with sklearn.config_context(enable_metadata_routing=True):
        found = predictions(make_pipeline(alone), training())
    np.testing.assert_array_equal(found, predictions(alone, training()))
