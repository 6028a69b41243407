"""Boosting's shorter way through a large sample."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from survey_rs._models import prepare
from survey_rs.learners import boosting


def people(size, shift, seed):
    random = np.random.default_rng(seed)
    a, b = random.normal(shift, 1, (2, size)).round(1)
    return pl.DataFrame({"a": a, "b": b, "y": np.tanh(a) * (b > 0) + random.normal(0, 0.5, size)})


def test_a_sample_is_large_by_its_information():
    rows = people(60_000, 0, 0).with_columns(
        rare=pl.col("y") > 1.5, w=pl.col("a").exp(), psu=pl.int_range(pl.len()) % 50
    )
    assert boosting.is_large(prepare(rows, "y", "a"))
    assert not boosting.is_large(prepare(rows, "rare", "a"))
    assert not boosting.is_large(prepare(rows, "y", "a", weights="w"))
    assert not boosting.is_large(prepare(sv.Design(rows, clusters="psu"), "y", "a"))


def test_the_shorter_way_gives_the_same_mean_and_keeps_given_settings(monkeypatch):
    pair = people(6000, 0.4, 1), people(3000, 0, 2), "y", ["a", "b"]
    usual = sv.mass_impute(*pair)
    monkeypatch.setattr(boosting, "LARGE_ROWS", 1000)
    short = sv.mass_impute(*pair)
    assert (usual.learners["y"].learning_rate, short.learners["y"].learning_rate) == (0.25, 0.5)
    assert (usual.tuning.height, short.tuning.height) == (5, 3)
    expected, found = (each.mean().row(0, named=True) for each in (usual, short))
    assert found["estimate"] == pytest.approx(expected["estimate"], abs=expected["se"] / 2)
    assert found["se"] == pytest.approx(expected["se"], rel=0.05)
    assert sv.mass_impute(*pair, learner=short.learners).mean().equals(short.mean())

    given = sv.learners.XGBoost(learning_rate=0.25, reg_lambda=[1, 10], max_depth=2)
    kept = sv.mass_impute(*pair, learner=given)
    assert kept.learners["y"].learning_rate == 0.25
    assert kept.tuning["reg_lambda"].to_list() == [1, 10]
