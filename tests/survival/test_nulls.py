"""Nulls that stand for censoring are refused, since a curve of the dead alone is wrong."""

import polars as pl
import pytest
import survey_rs as sv

FRAME = pl.DataFrame(
    {
        "years": [1.0, 2, 3, 4, 5, 6, 7, 8],
        "cause": ["cancer", None, "heart", "cancer", None, "cancer", None, None],
        "age": [60, 50, 70, 40, 65, 55, 45, 52],
    }
).with_columns(died=pl.col("cause").is_not_null())
CANCER = pl.col("cause") == "cancer"
ANALYSES = [
    lambda design, time, status: design.survival(time, status=status),
    lambda design, time, status: design.estimate(s=sv.stats.survival(time, 4, status=status)),
    lambda design, time, status: sv.fit_cox(design, time, "age", status=status),
    lambda design, time, status: sv.fit_penalized(design, time, "age", family="cox", status=status),
]


@pytest.mark.parametrize("analyse", ANALYSES)
def test_nulls_for_the_living_are_refused(analyse):
    design = sv.Design(FRAME)
    for status in (CANCER, pl.when("died").then(1)):
        with pytest.raises(sv.SurveyError, match="null in 4 of the 8 rows"):
            analyse(design, "years", status)
    with pytest.raises(sv.SurveyError, match=r"years.* is null in every censored row"):
        analyse(design, pl.when("died").then("years"), "died")


def test_the_remedies_give_the_right_values():
    design = sv.Design(FRAME)
    filled = design.survival("years", status=CANCER.fill_null(False), at=4)
    assert filled["estimate"].item() == pytest.approx(7 / 8 * 4 / 5)
    known = design.subset(pl.col("died")).survival("years", status=CANCER, at=4)
    within = design.estimate(s=sv.stats.survival("years", 4, status=CANCER, where="died"))
    assert [known["estimate"].item(), within["estimate"].item()] == pytest.approx([3 / 8] * 2)


def test_the_empty_column_is_the_one_named():
    design = sv.Design(FRAME.with_columns(empty=pl.lit(None, pl.Float64)))
    with pytest.raises(sv.SurveyError, match="'empty' has no known value"):
        design.estimate(s=sv.stats.survival("empty", 4, status="died"))
    with pytest.raises(sv.SurveyError, match="'empty' has no known value"):
        design.ratio("age", over="empty")
    with pytest.raises(sv.SurveyError, match=r"in all of .*age.*years"):
        design.ratio(pl.when("died").then("age"), over=pl.when(~pl.col("died")).then("years"))


@pytest.mark.parametrize("analyse", ANALYSES)
def test_a_few_null_statuses_are_counted(analyse):
    row = pl.int_range(pl.len())
    frame = pl.concat([FRAME] * 10).with_columns(
        status=pl.when(row >= 3).then("died"), time=pl.when(row != 9, row != 0).then("years")
    )
    with pytest.warns(sv.SurveyWarning, match="'status' is null in 2 rows with a time") as caught:
        result = analyse(sv.Design(frame), "time", "status")
    assert len(caught) == 1
    if not isinstance(result, pl.DataFrame):
        # A row that has neither was not followed, as one with a null outcome is in any model.
        assert (result.n, result.dropped) == (76, 3)
        assert "76 rows (3 incomplete rows left out)" in str(result)
