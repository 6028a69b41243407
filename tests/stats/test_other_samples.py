"""The same statistics from volunteers, and from a sample beside its population."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import STRATIFIED
from nonprob.pairs import CENSUS, FRAME, METHODS, SAMPLE, draw, figures, mass, pseudo, robust
from nonprob.test_linearization import (
    DESIGNS,
    MEMBERS,
    Y,
    errors,
    likelihood,
    mean,
    model,
)
from survey_rs import stats

LEFT = pl.col("side") == "left"


@pytest.mark.parametrize("method", METHODS)
def test_a_statistic_alone_is_the_results_own_estimate(method):
    result = method(y=["spend", "party"])
    pairs = [
        (stats.mean("spend"), result.mean("spend", "side")),
        (stats.total("party", level="red"), result.total("party", "side").filter(level="red")),
        (stats.quantile("spend", 0.3), result.quantile("spend", 0.3, "side")),
    ]
    for statistic, expected in pairs:
        found = result.estimate(by="side", it=statistic)
        np.testing.assert_allclose(figures(found), figures(expected))
        assert found["n", "n_sample"].equals(expected["n", "n_sample"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("jackknifed", [False, True])
def test_a_comparison_is_the_same_by_every_route(method, jackknifed):
    reference = sv.Design(FRAME, weights="w", clusters="age")
    result = method(reference=reference.jackknife() if jackknifed else reference)
    sides = {"right": stats.mean("spend", where=~LEFT), "left": stats.mean("spend", where=LEFT)}
    expected = result.estimate(gap=sides["right"] - sides["left"])
    np.testing.assert_allclose(figures(result.compare("spend", "side")), figures(expected))
    contrast = np.array([1, -1])
    assert contrast @ result.covariance(**sides) @ contrast == pytest.approx(expected["se"][0] ** 2)


def test_a_difference_has_both_samples_derivatives():
    def imputed(s, w):
        owners = DESIGNS[1].data["owner"].to_numpy()
        return mean(model(s)[1], w * owners) - mean(model(s)[1], w * ~owners)

    def weighted(s, w):
        return mean(Y, likelihood(s, w) * ~MEMBERS) - mean(Y, likelihood(s, w) * MEMBERS)

    columns = ["estimate", "se_sample", "se_reference"]
    row = mass(*DESIGNS, "votes", learner="glm").compare(by="owner")[columns].row(0)
    assert row == pytest.approx(errors(imputed, pseudo(*DESIGNS).weights), rel=1e-4)
    # Each group's scores also allow for its centring, by about 1%.
    result = pseudo(*DESIGNS, learner="glm")
    row = result.compare("votes", "side")[columns].row(0)
    assert row == pytest.approx(errors(weighted, result.weights, 5), rel=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_statistics_of_the_distribution_find_the_populations(method):
    sample, frame = draw(5, 3000, 3000)
    options = {"learner": "splines"} if method is pseudo else {}
    result = method(sample, sv.Design(frame, weights="w"), ["spend", "votes"], **options)
    named = {
        "variance": stats.variance("spend"),
        "correlation": stats.correlation("spend", "votes"),
        "gini": stats.gini("spend"),
        "lorenz": stats.lorenz("spend", 0.5),
        "low": stats.cdf("spend", 0.6 * stats.quantile("spend", 0.5)),
        "left": stats.count(where=LEFT) / stats.count(),
    }
    table = result.estimate(**named)
    truth, naive = (sv.Design(rows).estimate(**named)["estimate"] for rows in (CENSUS, sample))
    assert ((table["estimate"] - truth).abs() < 3 * table["se"]).all()
    assert (table["se"] < 0.15 * truth).all()
    np.testing.assert_allclose(table["naive"][:5], naive[:5])


@pytest.mark.parametrize("options", [{}, {"variance": "bootstrap", "replicates": 20}])
def test_outcomes_that_different_volunteers_answered_still_covary(options):
    sample = SAMPLE.with_columns(twin=pl.when(pl.col("age") % 9 > 0).then("spend"))
    result = mass(sample, y=["spend", "twin"], learner="glm", missing="impute", **options)
    matrix = result.covariance(a=stats.mean("spend"), b=stats.mean("twin"))
    assert matrix[0, 1] / np.sqrt(matrix[0, 0] * matrix[1, 1]) > 0.85
    with pytest.raises(sv.SurveyError, match="null for different volunteers"):
        result.estimate(r=stats.correlation("spend", "twin"))


def test_an_expression_in_by_must_mean_the_same_in_both_samples():
    result, older = robust(), pl.col("age") > 50
    assert result.mean(by=older)["n_sample"][1] == SAMPLE.filter(older).height
    with pytest.raises(sv.SurveyError, match="depends on the other rows"):
        result.mean(by=pl.col("age") > pl.col("age").median())


def test_model_assisted_groups_are_compared_through_their_residuals():
    census, poor = sv.datasets.load("apipop"), pl.col("meals") > 50
    result = sv.model_assisted(STRATIFIED, census.lazy(), "api00", ["api99"], learner="glm")
    fitted = result.model.predict(STRATIFIED)
    residuals = STRATIFIED.with_columns(e=pl.col("api00") - fitted).compare("e", poor)
    gap, means = result.compare(by=poor), result.mean(poor)["estimate"]
    assert gap["estimate", "se"].row(0) == pytest.approx((means[1] - means[0], residuals["se"][0]))
    again = result.estimate(
        gap=stats.mean("api00", where=poor)
        - stats.total("api00", where=~poor) / stats.count(where=~poor)
    )
    assert again["estimate", "se"].row(0) == pytest.approx(gap["estimate", "se"].row(0))
    with pytest.raises(sv.SurveyError, match="but no gini"):
        result.estimate(it=stats.gini("api00"))
