"""Parts of the population from which nobody volunteered."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from nonprob.pairs import METHODS, draw, pseudo

SAMPLE, FRAME = draw(1, 1500, 2000)
REFERENCE = sv.Design(FRAME, weights="w")
AGE, GROUP = pl.col("age"), pl.col("group")


def share(people):
    return FRAME.filter(people)["w"].sum() / FRAME["w"].sum()


@pytest.mark.parametrize(
    ("people", "words"),
    [
        (AGE >= 71, "age ≥ 71"),
        (AGE.is_between(40, 51), "40 ≤ age ≤ 51"),
        ((GROUP == "a") & pl.col("owner"), "group is 'a' and owner is True"),
        ((AGE < 44) & (GROUP != "a"), "group is not 'a'"),
        ((AGE > 49) & (GROUP == "a") & ~pl.col("owner"), "and owner is False"),
    ],
    ids=str,
)
def test_an_empty_region_is_found_and_named(people, words):
    with pytest.warns(sv.SurveyWarning, match="like no volunteer"):
        result = pseudo(SAMPLE.filter(~people), REFERENCE)
    where, found = result.unmatched.row(0)
    assert words in where
    assert where in repr(result)
    assert found == pytest.approx(share(people))
    assert result.overlap["joint_share"].max() == pytest.approx(found)


@pytest.mark.parametrize("size", [60, 300, 1500])
def test_chance_gaps_are_not_regions(size):
    for seed in range(5):
        sample, frame = draw(seed, size, 400)
        assert pseudo(sample, sv.Design(frame, weights="w")).unmatched.is_empty()


@pytest.mark.parametrize("method", METHODS)
def test_the_interval_spans_every_answer_that_the_region_could_give(method):
    people = (GROUP == "a") & pl.col("owner")
    sample, part = SAMPLE.filter(~people), share(people)
    options = {"y": ["votes", "spend"], "x": ["group", "owner"]}
    with pytest.warns(sv.SurveyWarning, match="like no volunteer"):
        result = method(sample, REFERENCE, **options)
    rest = pseudo(sample, REFERENCE.subset(~people), **options)
    for y, ends in ("votes", (0, 1)), ("spend", np.percentile(sample["spend"], [5, 95])):
        table = result.mean(y)
        bounds = (1 - part) * rest.mean(y)["estimate"][0] + part * np.array(ends)
        beyond = (table["lower", "upper"].to_numpy()[0] - bounds) / table["se"][0]
        np.testing.assert_allclose(beyond, [-2, 2], atol=0.7)
    total, groups = result.total("votes"), result.mean("votes", "group")
    assert total["upper"][0] - total["lower"][0] > FRAME.filter(people)["w"].sum()
    # The other groups have volunteers throughout, and keep their narrow intervals.
    assert ((groups["upper"] - groups["lower"]) / groups["se"] > 5).to_list() == [
        True,
        False,
        False,
    ]
    assert result.compare("votes", "group", against="a")["p_value"][0] > 0.3
    median = result.quantile("spend", 0.5)
    assert median["upper"][0] - median["lower"][0] > 10 * median["se"][0]
