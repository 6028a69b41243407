import pickle

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from design.designs import (
    CLUSTERED,
    MARGINS,
    NESTED,
    SCHOOLS,
    SIGNS,
    STRATIFIED,
    lonely,
    published,
)
from polars.testing import assert_frame_equal

ACS = published(1 + 1.2 * SIGNS, "sdr").data.rename(lambda name: name.replace("column_", "pw"))


@pytest.mark.parametrize("design", [STRATIFIED, CLUSTERED, NESTED, lonely("average")])
def test_replicates_reproduce_the_linearized_variance_of_a_total(design):
    exact = design.total("api00")["se"][0]
    assert design.jackknife().total("api00")["se"][0] == pytest.approx(exact, rel=1e-9)
    assert design.bootstrap(4000).total("api00")["se"][0] == pytest.approx(exact, rel=0.04)


@pytest.mark.parametrize("rule", ["certainty", "adjust"])
def test_replicates_follow_the_rule_for_a_lone_cluster(rule):
    design = lonely(rule).with_columns(y=pl.col("api00") - 662.2873631)
    exact = design.total("y")["se"][0]
    assert design.jackknife().total("y")["se"][0] == pytest.approx(exact, rel=1e-6)
    assert design.bootstrap(4000).total("y")["se"][0] == pytest.approx(exact, rel=0.04)


def test_bootstrap_factors_are_those_of_rao_and_wu():
    factors = CLUSTERED.bootstrap(30).replicate_weights().to_numpy() / CLUSTERED.weights[0]
    _, first_rows = np.unique(CLUSTERED.data["dnum"], return_index=True)
    s = np.sqrt(1 - 15 / 757)
    draws = (factors[first_rows] - 1 + s) / (s * 15 / 14)
    np.testing.assert_allclose(draws, draws.round(), atol=1e-9)
    np.testing.assert_allclose(draws.sum(0), 14)


def test_the_bootstrap_is_seeded_and_stores_no_matrix():
    first, again, other = (CLUSTERED.bootstrap(20, seed).mean("api00") for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)
    growth = len(pickle.dumps(CLUSTERED.bootstrap(1000))) - len(pickle.dumps(CLUSTERED))
    assert growth < 10_000


def test_exported_weights_give_the_same_estimates():
    design = STRATIFIED.calibrate(MARGINS).jackknife()
    frame = design.data.with_columns(pw=design.weights).hstack(design.replicate_weights())
    replicates = sv.Replicates(cs.starts_with("rep"), "jkn", rscales=design.replicate_scales())
    reread = sv.Design(frame, weights="pw", replicates=replicates)
    assert reread.mean("api00")["se"][0] == pytest.approx(design.mean("api00")["se"][0])


def test_replicates_that_miss_a_small_domain_do_not_spoil_it():
    design = sv.Design(CLUSTERED.data, weights="pw", clusters="dnum")
    small = design.subset(pl.col("dnum").is_in([61, 135])).bootstrap(200)
    weights = small.replicate_weights().to_numpy().T
    means = [np.average(small.data["api00"], weights=w) for w in weights if w.any()]
    result = small.mean("api00")
    assert len(means) < 200
    assert result["se"][0] ** 2 == pytest.approx(
        np.mean((means - result["estimate"].to_numpy()) ** 2)
    )


def test_replicates_of_a_pps_sample_keep_each_units_correction():
    sample = sv.sampling.pps(sv.datasets.load("apipop").drop_nulls("enroll"), "enroll", 3000)
    exact = sample.mean("api00")["se"].item()
    assert sample.jackknife().mean("api00")["se"].item() == pytest.approx(exact, rel=0.01)
    assert sample.bootstrap(2000).mean("api00")["se"].item() == pytest.approx(exact, rel=0.04)


@pytest.mark.parametrize("rho", [0, 0.5])
def test_a_domain_in_one_hidden_cluster_gets_no_standard_error(rho):
    design = published(1 + (1 - rho) * SIGNS, "fay", rho=rho)
    with pytest.warns(sv.SurveyWarning, match="no interval"):
        result = design.mean("api00", by=["stype", "band", "psu"])
    assert result["se"].null_count() == result.height


@pytest.mark.parametrize(
    ("extra", "columns", "message"),
    [
        ({}, cs.starts_with("pw"), "include 'pw', which the design already uses"),
        ({"pw0flag": pl.col("psu") - 1}, cs.matches(r"^pw\d"), "'pw0flag' do not look like"),
        ({"pw0age": pl.col("enroll")}, cs.matches(r"^pw\d"), "'pw0age' do not look like"),
        ({"a": 1.5, "b": 0.5}, ["a", "b"], "If they are factors"),
        ({"pw3": pl.col("acs.k3")}, cs.matches(r"^pw\d"), "'pw3' is null in 103"),
        ({}, cs.starts_with("none"), "needs 2 to 5,000 columns; got 0"),
    ],
)
def test_columns_that_are_not_replicate_weights_are_refused(extra, columns, message):
    with pytest.raises(sv.SurveyError, match=message):
        sv.Design(ACS.with_columns(**extra), weights="pw", replicates=sv.Replicates(columns, "sdr"))


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("fay", {}, "rho must be"),
        ("brr", {"rho": 0.5}, 'belongs to method "fay"'),
        ("jkn", {}, "needs rscales"),
        ("jkn", {"rscales": [0.5, 0.5]}, "2 values for 16 replicates"),
        ("jackknife", {}, "method must be one of"),
    ],
)
def test_an_incomplete_description_is_refused(method, options, message):
    with pytest.raises(sv.SurveyError, match=message):
        published(1 + SIGNS, method, **options)


def test_folds_and_forests_say_when_replicates_hide_the_clusters():
    design = published(1 + SIGNS, "brr")
    for use in (lambda: design.folds(5), lambda: sv.fit_forest(design, "api00", "ell", trees=3)):
        with pytest.warns(sv.SurveyWarning, match="row by row"):
            use()
    assert sv.fit_tree(design, "api00", "ell").diagnostics().leaves["clusters"].is_null().all()


def test_published_replicates_are_not_resampled():
    with pytest.raises(sv.SurveyError, match="published replicate weights"):
        published(1 + SIGNS, "brr").bootstrap()


def test_a_subset_has_the_replicates_of_its_rows():
    design, high = NESTED.bootstrap(10), SCHOOLS["stype"] == "H"
    subset = design.subset(pl.col("stype") == "H")
    assert_frame_equal(subset.replicate_weights(), design.replicate_weights().filter(high))
