import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from sklearn.linear_model import LogisticRegression
from weighting.samples import by_age, clustered, people

FRAME = people(height=4000, clusters=40)
DESIGN = clustered(FRAME)
ELIGIBLE = DESIGN.subset(pl.col("responded").is_not_null())
LEARNERS = ["tree", "cells", "glm", "scad", sv.learners.Forest(trees=20), LogisticRegression()]


@pytest.mark.parametrize("learner", [*LEARNERS, sv.learners.Tree(leaves=3, min_gain=0)], ids=str)
def test_the_bias_that_x_explains_is_removed(learner):
    adjusted = sv.adjust_nonresponse(DESIGN, "responded", ["age", "sex"], learner=learner)
    assert adjusted.data.equals(FRAME.filter("responded"))
    assert adjusted.weights.sum() == pytest.approx(ELIGIBLE.weights.sum())
    truth, naive, found = (
        d.mean("age")["estimate"] for d in (ELIGIBLE, DESIGN.subset("responded"), adjusted)
    )
    assert (found - truth).abs().max() < 0.1 * (naive - truth).abs().max()


def test_the_cells_show_their_rates_and_factors():
    adjusted = sv.adjust_nonresponse(
        DESIGN, "responded", ["age", "x", "group"], categorical="group"
    )
    cells = adjusted.response_cells
    assert cells["rule"].to_list() == ["age = young", "age = middle", "age = old"]
    rates = ELIGIBLE.mean("responded", by="age").sort("estimate")
    np.testing.assert_allclose(cells["rate"], rates["estimate"])
    np.testing.assert_allclose(cells["factor"], 1 / rates["estimate"])
    assert cells["n"].to_list() == rates["n"].to_list()
    assert "age = young" in repr(adjusted.trim(3))
    assert DESIGN.response_cells is None


def test_respondents_know_no_more_than_the_whole_sample_would():
    whole = ELIGIBLE.mean("age")["se"]
    np.testing.assert_allclose(by_age(DESIGN).mean("age")["se"], whole)
    np.testing.assert_allclose(by_age(DESIGN).jackknife().mean("age")["se"], whole, rtol=0.02)


@pytest.mark.parametrize("learner", ["tree", "cells", "glm"])
def test_a_cell_with_no_respondent_is_merged(learner):
    design = DESIGN.with_columns(responded=pl.col("responded") & (pl.col("age") != "young"))
    adjusted = sv.adjust_nonresponse(design, "responded", "age", learner=learner)
    assert adjusted.weights.sum() == pytest.approx(
        design.total(pl.col("responded").is_not_null())["estimate"].item()
    )
    assert adjusted.response_cells["respondents"].min() >= 5
    assert ") or (" in adjusted.response_cells["rule"][0]


def test_a_replicate_that_leaves_a_cell_no_respondent_keeps_its_weight():
    is_kept = (pl.col("age") != "young") | (pl.col("psu") == 0)
    design = ELIGIBLE.with_columns(responded=pl.col("responded") & is_kept).jackknife()
    adjusted = by_age(design)
    assert adjusted.response_cells.height == 3
    found, expected = (d.replicate_weights().sum().row(0) for d in (adjusted, design))
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("learner", ["tree", "cells", "glm"])
def test_no_respondent_is_lost(learner):
    row = pl.int_range(pl.len())
    frame = FRAME.with_columns(
        w=pl.col("w") * (row % 50 > 0),
        school=pl.when(row == 1).then(pl.lit("only one")).otherwise("school"),
        responded=(pl.col("responded") | (row == 1)).cast(pl.Int8),
    )
    adjusted = sv.adjust_nonresponse(clustered(frame), "responded", "school", learner=learner)
    assert adjusted.data.equals(frame.filter(responded=1))
    assert (adjusted.weights >= adjusted.data["w"]).all()


@pytest.mark.parametrize("learner", ["tree", "cells", "glm"])
def test_full_response_changes_nothing(learner):
    adjusted = sv.adjust_nonresponse(DESIGN, pl.col("w") > 0, "age", learner=learner)
    np.testing.assert_allclose(adjusted.weights, DESIGN.weights)
    assert adjusted.mean("y")["se"].item() == pytest.approx(DESIGN.mean("y")["se"].item())


@pytest.mark.parametrize(
    ("responded", "x", "options", "message"),
    [
        ("sex", "age", {}, "must be true or false.*'sex' has"),
        ("wave", "age", {}, "must be true or false"),
        (pl.col("w") < 0, "age", {}, "nobody responded"),
        (pl.when(pl.col("w") < 0).then("sex"), "age", {}, "null in every row"),
        (pl.when("responded").then(True), "age", {}, "never false.*fill_null"),
        ("responded", ["age", "answer"], {}, "'answer' is null for every nonrespondent"),
        ("responded", "x", {"learner": "cells"}, "too many for each to be a cell"),
        ("responded", "age", {"learner": "bush"}, "learner must be one of.*'cells'"),
        ("responded", "age", {"min_respondents": 0}, "min_respondents"),
    ],
)
def test_mistakes_are_named(responded, x, options, message):
    design = DESIGN.with_columns(answer=pl.when("responded").then("y"))
    with pytest.raises(sv.SurveyError, match=message):
        sv.adjust_nonresponse(design, responded, x, **options)


def test_a_frame_is_refused():
    with pytest.raises(sv.SurveyError, match="takes a Design"):
        sv.adjust_nonresponse(FRAME, "responded", "age")
