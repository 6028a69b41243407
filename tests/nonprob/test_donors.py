"""Donors against a brute-force search, and the distributions that they give."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from nonprob.pairs import CENSUS, FRAME, SAMPLE, draw, mass, pseudo, robust
from scipy.sparse import csr_array
from survey_rs.nonprob.donors import Donors


def brute_force(scores, weights, point, k):
    distances = np.abs(scores - point)
    radius = np.sort(distances)[min(k, len(scores)) - 1]
    inside, edge = distances < radius, distances == radius
    shares = weights * (inside + edge * (min(k, len(scores)) - inside.sum()) / edge.sum())
    return shares / shares.sum()


@pytest.mark.parametrize("seed", range(20))
def test_shares_equal_a_brute_force_search(seed):
    random = np.random.default_rng(seed)
    count, k = random.integers(2, 40), int(random.integers(1, 12))
    scores, points = random.integers(0, 15, count) * 1.0, random.integers(-4, 36, 30) / 2
    weights, values = random.uniform(0.2, 3, count), random.normal(size=count)
    donors = Donors.find(0.1 * scores[:, None] + 7, weights, 0.1 * points[:, None] + 7, k)
    expected = np.array([brute_force(scores, weights, point, k) for point in points])
    found = np.zeros_like(expected)
    ((rows, columns, shares),) = donors.pairs()
    found[rows, columns] = shares
    assert np.allclose(found, expected)
    assert np.allclose(donors.impute(values), expected @ values)

    others = np.array([brute_force(scores, weights, score, k + 1) for score in scores])
    np.fill_diagonal(others, 0)
    residuals = values - others @ values / others.sum(1)
    assert np.allclose(donors.residuals(values), residuals)
    (usage,) = donors.usage(*(csr_array(row[None]) for row in (points, weights, scores)))
    combined = points @ expected @ values + weights @ residuals + scores @ values
    assert usage @ values == pytest.approx([combined])


def test_tied_donors_give_the_post_stratified_distribution():
    result = mass(x=["group"], donors=1)
    sizes = FRAME.group_by("group").agg(pl.col("w").sum())
    strata = SAMPLE.join(sizes, "group").with_columns(pl.col("w") / pl.len().over("group"))
    design = sv.Design(strata, weights="w")
    for name, points in ("mean", ()), ("quantile", ([0.1, 0.5],)), ("cdf", ([20.0, 90.0],)):
        found, expected = (getattr(r, name)("spend", *points, by="group") for r in (result, design))
        assert np.allclose(found["estimate"], expected["estimate"])


def test_match_on_keeps_a_donors_answers_together():
    result = mass(y=["spend", "votes", "party"], donors=1, match_on="spend")
    pairs = [result.matches(name) for name in ("spend", "party")]
    assert pairs[0].drop("value").equals(pairs[1].drop("value"))
    assert pairs[1]["value"].equals(SAMPLE["party"].gather(pairs[1]["sample_row"]))
    means = (
        pairs[0].group_by("reference_row").agg(pl.col("share").dot("value")).sort("reference_row")
    )
    assert np.allclose(means["share"], result.imputed["spend"])
    apart = mass(y=["spend", "party"], donors=1).matches("party")
    assert not apart.drop("value").equals(pairs[0].drop("value"))


def test_match_on_passes_over_donors_with_no_answer():
    gaps = SAMPLE.with_columns(
        pl.when(pl.col("age") % 3 > 0).then("votes"), pl.when(pl.col("age") % 5 > 0).then("spend")
    )
    result = mass(gaps, y=["spend", "votes"], donors=2, match_on="spend")
    assert gaps["votes"].gather(result.matches("votes")["sample_row"]).null_count() == 0
    row = result.mean("votes").row(0, named=True)
    assert abs(row["estimate"] - CENSUS["votes"].mean()) < 3 * row["se"] < 0.15


@pytest.mark.parametrize("method", [mass, robust, pseudo])
def test_quantiles_have_the_spread_of_answers_not_of_predictions(method):
    sample, frame = draw(5, 3000, 3000)
    options = {"learner": "splines"} if method is pseudo else {}
    result = method(sample, sv.Design(frame, weights="w"), **options)
    table = result.quantile("spend", [0.05, 0.5, 0.95])
    truth = np.quantile(CENSUS["spend"], [0.05, 0.5, 0.95])
    assert (np.abs(table["estimate"] - truth) < 3 * table["se"]).all()
    assert (table["se"] < 3).all()
    shares = result.cdf("spend", table["estimate"].to_list())["estimate"]
    assert np.allclose(shares, [0.05, 0.5, 0.95], atol=0.003)


@pytest.mark.parametrize("method", [mass, robust, pseudo])
def test_a_quantile_near_a_step_of_tied_values_reaches_both_sides(method):
    result = method(y="votes")
    step = result.cdf("votes", 0)["estimate"][0]
    table = result.quantile("votes", [0.1, step - 0.005, step + 0.005, 0.9])
    assert table["estimate"].to_list() == [0, 0, 1, 1]
    assert table["lower"].to_list() == [0, 0, 0, 1]
    assert table["upper"].to_list()[1:] == [1, 1, 1]
