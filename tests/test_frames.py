"""The layer from Polars columns to arrays."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from survey_rs import _core
from survey_rs._frames import Predictors, collect, cross, evaluate, factorize
from survey_rs._models import prepare


def learn(values, dtype=None, categorical=()):
    frame = pl.DataFrame([pl.Series("v", values, dtype)])
    return Predictors.learn(frame, ["v"], categorical)


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1, None, -3], pl.Int8, [1, np.nan, -3]),
        ([2**63 + 2048], pl.UInt64, [2.0**63 + 2048]),
        ([True, False, None], None, [1, 0, np.nan]),
        ([Decimal("1.25")], None, [1.25]),
        ([dt.date(1970, 1, 3), None], None, [2, np.nan]),
        ([dt.datetime(1970, 1, 3, 12)], pl.Datetime("ms"), [2.5]),
        ([dt.datetime(1970, 1, 3, 12)], pl.Datetime("ns"), [2.5]),
        ([dt.timedelta(hours=6)], None, [0.25]),
        ([dt.time(6, 30)], None, [6.5]),
        ([None, None], None, [np.nan, np.nan]),
    ],
)
def test_numeric_types(values, dtype, expected):
    np.testing.assert_array_equal(learn(values, dtype).columns[0], expected)


@pytest.mark.parametrize(
    ("values", "dtype", "levels"),
    [
        (["b", "a", None], pl.String, ("a", "b")),
        (["b", "a", None], pl.Categorical, ("a", "b")),
        (["a", "b", None], pl.Enum(["c", "b", "a"]), ("b", "a")),
        ([10, 9, None], pl.Int64, ("9", "10")),
        ([10.0, 0.1, float("nan")], pl.Float32, ("0.1", "10")),
        ([True, False, None], pl.Boolean, ("false", "true")),
    ],
)
def test_levels_are_those_present_in_order(values, dtype, levels):
    read = learn(values, dtype, ["v"])
    assert read.variables[0].levels == levels
    assert read.columns[0].tolist() == [1, 0, _core.NULL]


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Int8, pl.String, pl.Categorical])
def test_codes_match_whatever_their_type(dtype):
    variables = learn([1, 2, 10], categorical=["v"]).variables
    new = pl.Series("v", [10, None, 1, 7])
    new = new.cast(pl.String).cast(dtype) if dtype == pl.Categorical else new.cast(dtype)
    codes = Predictors.read(new.to_frame(), variables, "average").columns[0]
    assert codes.tolist() == [2, _core.NULL, 0, _core.UNSEEN]


@pytest.mark.parametrize("seed", range(20))
def test_crossing_recovers_every_row(seed):
    random = np.random.default_rng(seed)
    types = [pl.Int64, pl.Float64, pl.String, pl.Boolean, pl.Date, pl.UInt8, pl.Decimal(9, 2)]
    frame = pl.DataFrame(
        pl.Series(name, random.integers(0, random.integers(1, 60), 50))
        .scatter(random.choice(50, random.integers(0, 3), replace=False), None)
        .cast(types[random.integers(len(types))])
        for name in "abc"
    )
    codes, keys = cross(frame.get_columns())
    assert keys[codes].equals(frame)
    assert keys.equals(frame.unique().sort("a", "b", "c", nulls_last=True))


def test_identifiers_beyond_float_precision_stay_distinct():
    codes, _ = factorize(pl.Series([2**62 + 1, 2**62, -5]))
    assert codes.tolist() == [2, 1, 0]


def test_zero_has_one_level_whatever_its_sign():
    assert learn([0.0, -0.0, 1.0], categorical=["v"]).variables[0].levels == ("0", "1")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1", "2", "3.5", "NA"], "looks like numbers, except in 1 row: 'NA'"),
        (["1,5", "2,25", "3"], "looks like numbers.*'1,5'"),
        (["$1,200", "$900"], "looks like numbers"),
        (["05", "23", "41", "NA"], "looks like numbers.*'NA'"),
        (["1", "2", "."], "looks like numbers.*'.'"),
        (["1", "2"] + ["NA"] * 99, "looks like numbers.*'NA'"),
        (["1,5", "2,5"] + ["", ".a", "Not asked"] * 9, "looks like numbers"),
        ([str(n) for n in range(20)] + ["non-smoker"] * 99, "looks like numbers.*'non-smoker'"),
        ([" 7", "34", "\u00a012"], "padded with spaces"),
        ([f"{dt.date(2020, 1, 1) + dt.timedelta(n)}" for n in range(70)] + ["NA"] * 99, "dates"),
        (["NA"] * 900 + [str(n) for n in range(1, 90)], "looks like numbers.*'NA'"),
        ([str(n) for n in range(61)] * 2, "all of its 61 distinct values are numbers"),
        *(
            (
                [f"{dt.date(2020, 1, 1) + dt.timedelta(n):{form}}" for n in range(70)] * 2,
                "like dates",
            )
            for form in ("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y %H:%M", "%d %b %Y", "%B %d, %Y")
        ),
        (["Male", "male ", "Female"], r"differ only by case.*\('Male', 'male '\)"),
        ([f"id{n}" for n in range(100)], "looks like an identifier"),
    ],
)
def test_mistyped_text_is_refused_unless_it_is_meant(values, message):
    with pytest.raises(sv.SurveyError, match=message):
        learn(values)
    for meant in (learn(values, categorical=["v"]), learn(values, pl.Categorical)):
        assert set(meant.variables[0].levels) == set(values)


@pytest.mark.parametrize(
    "values",
    [
        [f"{n:02}" for n in range(99)] * 2,
        ["01", "02", "2A", "75"],
        ["1", "2", "3"],
        ["18-24", "25-34", "65+"],
        ["8th Grade", "College", "12"],
        ["1 Poor", "2", "3", "4", "5 Excellent"],
        ["0", "1", "2", "3+"],
        ["None", "1", "2", "3 or more"],
        ["ZA", "BW", "NA"],
    ],
)
def test_codes_and_bands_are_ordinary_categories(values):
    assert set(learn(values).variables[0].levels) == set(values)


def test_nan_is_null_inside_an_expression():
    frame = pl.DataFrame({"v": [1.0, float("nan"), 9.0]})
    assert evaluate(frame, pl.col("v") > 5).to_list() == [False, None, True]


def test_nan_is_null_in_new_columns_unless_the_expression_handles_it():
    design = sv.Design(pl.DataFrame({"v": [1.0, float("nan"), 9.0]}))
    assert design.with_columns(high=pl.col("v") > 5).mean("high")["estimate"].item() == 0.5
    assert design.with_columns([pl.col("v").fill_nan(2)]).mean("v")["estimate"].item() == 4
    assert design.mean(pl.col("v").fill_nan(2))["estimate"].item() == 4


def test_selectors_inside_an_outcome_are_read_and_kept_out_of_x():
    frame = pl.DataFrame({"pay1": [10, 20], "pay2": [1, 2], "rent": [5, 5], "age": [30, 40]})
    training = prepare(frame.lazy(), pl.sum_horizontal(cs.starts_with("pay"), "rent"), cs.all())
    assert (training.y.tolist(), training.predictors.names) == ([16, 27], ["age"])


def test_pandas_categoricals_keep_their_levels_and_order():
    columns = {
        "code": pd.Categorical([2.0, None, 10.0]),
        "size": pd.Categorical(["high", "low", "low"], ["low", "high"], ordered=True),
        "band": pd.cut([5, 50, 15], [0, 9, 99]),
    }
    given = pd.DataFrame(columns)
    variables = Predictors.learn(collect(given), list(columns)).variables
    assert [v.levels for v in variables] == [("2", "10"), ("low", "high"), ("(0, 9]", "(9, 99]")]
    assert given.equals(pd.DataFrame(columns))


def test_a_date_is_not_read_as_a_number():
    with pytest.raises(sv.SurveyError, match="was a date when the model was fitted"):
        Predictors.read(pl.DataFrame({"v": [20200101]}), learn([dt.date(2020, 1, 1)]).variables)


@pytest.mark.parametrize("values", [[[1], [2]], [{"a": 1}], [b"x"]])
def test_other_types_are_refused(values):
    for categorical in ((), ["v"]):
        with pytest.raises(sv.SurveyError, match=r"Column 'v'.*type"):
            learn(values, categorical=categorical)


def test_a_literal_series_gives_each_row_its_own_value():
    design, mask = (
        sv.Design(pl.DataFrame({"y": [1.0, 2, 4, 8, 16]})),
        [True, False, True, True, False],
    )
    held = pl.lit(pl.Series(mask))
    assert design.subset(held).total("y")["estimate"].item() == 13
    assert design.mean(held)["estimate"].item() == 0.6
    assert design.total("y", by=held.alias("held"))["estimate"].to_list() == [18, 13]
    assert design.estimate(y=sv.stats.total("y", where=held))["estimate"].item() == 13
    with pytest.raises(sv.SurveyError, match="one value per row"):
        design.subset(pl.lit(pl.Series(mask[:3])))
