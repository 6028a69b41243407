"""Learners, tuning and stability see the whole design."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import DESIGNS
from polars.testing import assert_frame_equal

ROW = np.arange(600)
RANDOM = np.random.default_rng(0)
FRAME = pl.DataFrame({"x": RANDOM.normal(size=600), "z": RANDOM.normal(size=600)}).with_columns(
    y=pl.col("x") + RANDOM.normal(size=600)
)


@pytest.mark.filterwarnings("ignore:.*row by row")
@pytest.mark.parametrize("kind", ["fay", "raked", "raked_jackknife"])
def test_a_learners_fit_keeps_replicates_and_calibration(kind):
    design, x = DESIGNS[kind], ["meals", "ell"]
    assisted = sv.model_assisted(design, sv.datasets.load("apipop"), "api00", x)
    assert_frame_equal(assisted.model.leaves, sv.fit_tree(design, "api00", x).leaves)


def test_a_self_representing_cluster_varies_by_its_next_stage():
    """It is the design in which the city is a stratum, and its blocks are the clusters."""
    in_city = ROW < 400
    frame = FRAME.with_columns(
        stratum=in_city * 1,
        town=np.where(in_city, -1, ROW // 20),
        block=ROW // 10,
        towns=np.where(in_city, 1, 1e9),
        blocks=1e9,
        w=1.0,
    ).with_columns(unit=pl.when(stratum=1).then("block").otherwise("town"))
    common = {"weights": "w", "strata": "stratum"}
    staged = sv.Design(frame, clusters=["town", "block"], fpc=["towns", "blocks"], **common)
    flat = sv.Design(frame, clusters="unit", **common)
    found, expected = (sv.fit_penalized(d, "y", ["x", "z"]) for d in (staged, flat))
    assert_frame_equal(found.path, expected.path)
    spreads = [model.stability(200).coefficients["se"][1] for model in (found, expected)]
    assert spreads[0] == pytest.approx(spreads[1], rel=0.2)
    errors = [sv.cross_validate(d, "y", "x", learner="glm")["se"][0] for d in (staged, flat)]
    assert errors[0] == pytest.approx(errors[1], rel=0.1)


def test_stability_follows_the_rule_for_lone_clusters():
    frame = FRAME.with_columns(stratum=np.where(ROW < 300, ROW // 10, 30 + ROW // 30), c=ROW // 10)
    design = sv.Design(frame, strata="stratum", clusters="c", single_cluster="average")
    found = sv.fit_penalized(design, "y", ["x", "z"], keep="x").stability(400).coefficients
    expected = sv.fit_glm(design, "y", "x").coefficients
    assert found["se"][1] == pytest.approx(expected["se"][1], rel=0.12)
    assert (found["upper"] - found["lower"])[1] == pytest.approx(3.9 * expected["se"][1], rel=0.2)
