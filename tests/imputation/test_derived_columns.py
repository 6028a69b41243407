"""A column that was made before imputing must not steer the imputed answers."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv

RANDOM = np.random.default_rng(0)
AGE = RANDOM.normal(size=1500)
SMOKES = RANDOM.random(len(AGE)) < 1 / (1 + np.exp(1 - AGE))
FULL = pl.DataFrame(
    {
        "age": AGE,
        "status": np.where(SMOKES, "current", RANDOM.choice(["former", "never"], len(AGE))),
        "packs": np.where(SMOKES, RANDOM.gamma(4, size=len(AGE)), np.nan),
    }
)
ANSWERED = pl.Series(RANDOM.random(len(AGE)) > 0.3)
FRAME = FULL.with_columns(pl.when(ANSWERED).then(pl.col("status", "packs")))
CURRENT = pl.col("status") == "current"
Y, QUICK = ["status", "packs"], {"copies": 3, "rounds": 1}


def test_a_route_through_a_derived_column_is_refused():
    frame = FRAME.with_columns(smoker=CURRENT)
    with pytest.raises(
        sv.SurveyError, match="routed by 'smoker', which is null just where 'status'"
    ):
        sv.impute(frame, Y, "age", where={"packs": "smoker"})
    for y, route in (Y, CURRENT), ([*Y, "smoker"], "smoker"):
        total = sv.impute(frame, y, where={"packs": route}, **QUICK).total("packs")
        assert total["estimate"].item() == pytest.approx(FULL["packs"].drop_nans().sum(), rel=0.08)


@pytest.mark.parametrize(("x", "route"), [("age", "smoker"), (None, CURRENT)])
def test_a_derived_column_with_a_value_for_nulls_is_refused(x, route):
    frame = FRAME.with_columns(smoker=CURRENT.fill_null(False))
    with pytest.raises(sv.SurveyError, match="'smoker' follows from 'status'"):
        sv.impute(frame, Y, x, where={"packs": route})


def test_a_derived_column_is_refused_in_y_too():
    frame = FRAME.with_columns(smoker=CURRENT.fill_null(False))
    with pytest.raises(sv.SurveyError, match="'smoker' follows from 'status'"):
        sv.impute(frame, ["smoker", "status"], "age")


@pytest.mark.parametrize("filling", [pl.col("age").mean(), pl.col("age").median(), -99])
def test_a_filled_copy_is_refused(filling):
    frame = FULL.with_columns(pl.when(ANSWERED).then("age"))
    with pytest.raises(sv.SurveyError, match="'filled' follows from 'age'"):
        sv.impute(frame.with_columns(filled=pl.col("age").fill_null(filling)), "age")


def test_a_band_of_a_number_is_refused_until_it_is_declared_as_its_filter():
    frame = FULL.select("age", smoker=CURRENT, packs=pl.col("packs").fill_nan(0))
    frame = frame.with_columns(pl.when(ANSWERED | ~pl.col("smoker")).then("packs"))
    with pytest.raises(sv.SurveyError, match="'smoker' follows from 'packs'"):
        sv.impute(frame, "packs")
    total = sv.impute(frame, "packs", where={"packs": "smoker"}, **QUICK).total("packs")
    assert total["estimate"].item() == pytest.approx(FULL["packs"].drop_nans().sum(), rel=0.05)


def test_a_column_that_only_goes_with_the_gaps_is_kept():
    frame = FRAME.with_columns(online=~ANSWERED | (pl.int_range(pl.len()) % 2 == 0))
    share = sv.impute(frame, "status", ["age", "online"], **QUICK).mean(CURRENT)
    assert share["estimate"].item() == pytest.approx(SMOKES.mean(), abs=0.03)
