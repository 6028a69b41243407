"""Folds, sample draws and simulation."""

from functools import partial

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import CLUSTERED, NESTED, STRATIFIED

CENSUS = sv.datasets.load("apipop").select("api00", "stype", "dnum", "enroll").drop_nulls()


@pytest.mark.parametrize("seed", range(5))
def test_five_folds_from_two_clusters_per_stratum(seed):
    frame = NESTED.data.with_columns(NESTED.folds(5, seed))
    clusters = frame.select("stype", "band", "psu", "fold").unique()
    assert clusters.height == 24
    assert clusters.select("stype", "band", "fold").n_unique() == 24
    assert sorted(clusters["fold"].value_counts()["count"]) == [4, 5, 5, 5, 5]


def test_folds_spread_each_stratum_evenly():
    counts = STRATIFIED.data.group_by("stype", STRATIFIED.folds(5)).len()
    assert sorted(counts["len"]) == [10] * 10 + [20] * 5
    assert not STRATIFIED.folds(5, seed=1).equals(STRATIFIED.folds(5))


def test_folds_need_enough_clusters():
    with pytest.raises(sv.SurveyError, match="the data has 15 clusters"):
        CLUSTERED.folds(16)


@pytest.mark.parametrize("seed", range(10))
def test_inclusion_probabilities_are_proportional_below_certainty(seed):
    random = np.random.default_rng(seed)
    size, n = random.lognormal(0, 2, 50).round(1), random.integers(1, 40)
    chances = sv.sampling.inclusion_probabilities(size, n).to_numpy()
    rate = (chances / np.maximum(size, 1e-9))[(chances < 1) & (size > 0)].mean()
    assert chances.sum() == pytest.approx(n)
    np.testing.assert_allclose(chances, np.minimum(1, rate * size))


def test_pps_draws_each_unit_with_its_probability():
    population = pl.DataFrame({"id": range(6), "weight": [0, 1, 2, 3, 4, 50]})
    draws = [sv.sampling.pps(population, "weight", 3, seed=seed) for seed in range(600)]
    rates = np.bincount(np.concatenate([draw.data["id"] for draw in draws])) / 600
    np.testing.assert_allclose(rates, [0, 0.2, 0.4, 0.6, 0.8, 1], atol=0.06)
    assert draws[0].total("weight").select("estimate", "se").row(0) == pytest.approx((60, 0))


def test_pps_variance_is_brewers_also_in_a_domain():
    sample = sv.sampling.pps(CENSUS, "enroll", 2500)
    chances = 1 / sample.weights.to_numpy()
    random = chances < 1
    scores = (np.where(sample.data["stype"] == "M", sample.data["api00"], 0) / chances)[random]
    terms = (1 - chances[random]) * (scores - scores.mean()) ** 2
    se = sample.subset(pl.col("stype") == "M").total("api00")["se"][0]
    assert 0 < random.mean() < 1
    assert se**2 == pytest.approx(terms.sum() * len(terms) / (len(terms) - 1), rel=1e-9)


def test_proportional_allocation_gives_each_stratum_two():
    population = pl.DataFrame({"h": np.repeat([1, 2, 3, 4], [1, 5, 300, 694])})
    sample = sv.sampling.stratified(population, "h", 23)
    assert np.bincount(sample.data["h"]).tolist() == [0, 1, 2, 6, 14]
    assert sample.weights.sum() == pytest.approx(1000)


@pytest.mark.parametrize(
    "draw",
    [
        partial(sv.sampling.pps, CENSUS, "enroll", 300),
        partial(sv.sampling.stratified, CENSUS, "stype", {"E": 100, "H": 50, "M": 50}),
        partial(sv.sampling.two_stage, CENSUS.filter(pl.len().over("dnum") < 30), "dnum", 150, 3),
    ],
)
def test_intervals_cover(draw):
    truth = sv.Design(draw.args[0]).mean("api00")
    result = sv.simulate(draw, lambda sample: sample.mean("api00"), truth, runs=300)
    row = result.row(0, named=True)
    assert 0.91 < row["coverage"] < 0.985
    assert abs(row["bias"]) < 0.2 * row["sd"]
    assert row["se"] == pytest.approx(row["sd"], rel=0.12)


def test_simulate_summarizes_each_label():
    def estimate(seed):
        return pl.DataFrame({"g": ["a", None], "estimate": [3.0, 4.0], "lower": 0, "upper": 5})

    truth = pl.DataFrame({"g": [None, "a"], "estimate": [6, 1]})
    result = sv.simulate(lambda seed: seed, estimate, truth, runs=4)
    assert result["g", "truth", "bias", "rmse", "coverage", "runs"].rows() == [
        ("a", 1, 2, 2, 1, 4),
        (None, 6, -2, 2, 0, 4),
    ]
    with pytest.raises(sv.SurveyError, match=r"truth has no value .*'g': 'a'"):
        sv.simulate(lambda seed: seed, estimate, truth.head(1), runs=4)


def test_a_drawn_sample_takes_the_rule_for_intervals():
    census = sv.datasets.load("apipop").drop_nulls("enroll")
    draws = [
        sv.sampling.pps(census, "enroll", 60, intervals="classic"),
        sv.sampling.stratified(census, "stype", 60, intervals="classic"),
        sv.sampling.two_stage(census, "dnum", 20, 3, intervals="classic"),
    ]
    assert [design.mean("api00")["df"].item() for design in draws] == [59, 57, 19]
