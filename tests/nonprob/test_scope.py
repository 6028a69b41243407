"""Two files that do not cover the same people, or code them alike."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv

CENSUS = sv.datasets.load("apipop")
VOLUNTEERS = CENSUS.filter(pl.col("snum") % 150 > pl.col("meals") + 20)
SCHOOLS = sv.datasets.load("apistrat")
REFERENCE = sv.Design(SCHOOLS, weights="pw", strata="stype")
METHODS = {
    "mass_impute": lambda s, r, y, x: sv.mass_impute(s, r, y, x, learner="glm"),
    "doubly_robust": lambda s, r, y, x: sv.doubly_robust(s, r, y, x, learner="glm"),
    "pseudo_weights": lambda s, r, y, x: sv.pseudo_weights(s, r, x, learner="splines"),
}
each = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


@each
def test_volunteers_outside_the_references_subset_are_left_out(method):
    high = pl.col("stype") == "H"
    result = method(VOLUNTEERS, REFERENCE.subset(high), "api00", ["meals"])
    filtered = method(VOLUNTEERS.filter(high), REFERENCE.subset(high), "api00", ["meals"])
    row = result.mean("api00").row(0, named=True)
    assert row["estimate"] == pytest.approx(filtered.mean("api00")["estimate"].item())
    assert row["lower"] < CENSUS.filter(high)["api00"].mean() < row["upper"]
    assert "outside the reference's subset" in repr(result)


@each
def test_weights_that_collapse_name_the_predictor(method):
    reference = REFERENCE.with_columns(pl.when(pl.col("snum") % 2 == 0).then("ell"))
    volunteers = VOLUNTEERS.with_columns(pl.when(pl.int_range(pl.len()) > 3).then("ell"))
    with pytest.warns(sv.SurveyWarning, match=r"rest on a few of them.*'ell=\(missing\)'"):
        method(volunteers, reference, "api00", ["meals", "ell"])


@each
def test_a_frame_with_a_weight_column_is_not_taken_as_unweighted_in_silence(method):
    with pytest.warns(sv.SurveyWarning) as caught:
        method(VOLUNTEERS, SCHOOLS, "api00", ["meals"])
    assert "yet it has 'pw'" in str(caught[0].message)


@each
def test_an_answer_that_no_volunteer_of_a_group_gave_is_not_ruled_out(method):
    volunteers = VOLUNTEERS.with_columns(y=(pl.col("snum") % 40 == 0) & (pl.col("stype") != "H"))
    row = method(volunteers, REFERENCE, "y", ["meals"]).mean("y", by="stype").row(1, named=True)
    assert row["upper"] >= 1 - 0.025 ** (1 / row["n_sample"])


def test_corrected_shares_sum_to_one_in_groups_matched_across_types():
    band = (pl.col("api00") // 120).cast(pl.String).cast(pl.Categorical)
    volunteers = VOLUNTEERS.with_columns(band=band, poor=pl.col("meals") > 50)
    reference = REFERENCE.with_columns(poor=(pl.col("meals") > 50).cast(pl.Int8))
    robust = sv.doubly_robust(volunteers, reference, "band", ["meals"], learner="glm")
    shares = robust.mean(by=["poor", "stype"])
    np.testing.assert_allclose(shares.group_by("poor", "stype").agg(pl.sum("estimate"))[:, 2], 1)
    assert not shares["se"].has_nulls()


@each
def test_a_condition_that_would_keep_other_volunteers_is_refused(method):
    meals = pl.col("meals")
    with pytest.raises(sv.SurveyError, match=r"subset.*depends on the other rows"):
        method(VOLUNTEERS, REFERENCE.subset(meals < meals.median()), "api00", ["ell"])
    for rescaled in meals * 100, meals / 100:
        volunteers, poor = VOLUNTEERS.with_columns(rescaled), REFERENCE.subset(meals >= 30)
        with pytest.raises(sv.SurveyError, match="with_columns before subset"):
            method(volunteers, poor.with_columns(rescaled), "api00", ["ell"])
    same = REFERENCE.with_columns(meals * 100).subset(meals >= 3000)
    result = method(VOLUNTEERS.with_columns(meals * 100), same, "api00", ["ell"])
    assert result.mean("api00")["n"][0] == VOLUNTEERS.filter(meals >= 30).height


def test_a_flag_may_be_a_number_among_the_volunteers():
    flag = (pl.col("meals") > 50).alias("poor")
    volunteers, reference = (
        VOLUNTEERS.with_columns(flag.cast(pl.Int8)),
        REFERENCE.with_columns(flag),
    )
    whole, part = (
        sv.mass_impute(volunteers, each, "api00", "ell", learner="glm")
        for each in (reference, reference.subset("poor"))
    )
    tables = whole.estimate(poor=sv.stats.mean("api00", where="poor")), part.mean()
    assert [table["n"][0] for table in tables] == [VOLUNTEERS.filter(flag).height] * 2


MEALS = pl.col("meals")


@pytest.mark.parametrize("change", [MEALS + 2, MEALS * 1.05, MEALS.cast(pl.String)])
def test_any_change_to_a_conditions_column_is_refused(change):
    reference = REFERENCE.subset(MEALS >= 30).with_columns(change).subset(pl.col("ell") >= 0)
    with pytest.raises(sv.SurveyError, match=r"meals >= 30.*with_columns before subset"):
        sv.pseudo_weights(VOLUNTEERS.with_columns(change), reference.bootstrap(20), "ell")


@pytest.mark.parametrize(
    "change",
    [MEALS.cast(pl.Float64), pl.col("awards").cast(pl.Categorical), MEALS.alias("copy") * 2],
)
def test_a_condition_holds_while_its_columns_keep_their_values(change):
    condition = (MEALS >= 30) & (pl.col("awards") == "Yes")
    result = sv.pseudo_weights(VOLUNTEERS, REFERENCE.subset(condition).with_columns(change), "ell")
    assert result.mean("api00")["n"][0] == VOLUNTEERS.filter(condition).height


def test_volunteers_may_reach_past_the_references_rows_up_to_its_cut():
    gapped = sv.Design(SCHOOLS.filter(~MEALS.is_between(10, 25)), weights="pw")
    result = sv.pseudo_weights(VOLUNTEERS, gapped.subset(MEALS >= 10), "api99")
    assert result.mean("api00")["n"][0] == VOLUNTEERS.filter(MEALS >= 10).height


def test_the_summary_names_a_condition_that_the_volunteers_cannot_be_held_to():
    reference = REFERENCE.with_columns(poor=MEALS > 50).subset("poor").subset(MEALS < 95)
    lines = repr(sv.pseudo_weights(VOLUNTEERS, reference, "meals")).splitlines()
    assert [line.split(", to ")[1] for line in lines if "lack the columns" in line] == ["poor"]
