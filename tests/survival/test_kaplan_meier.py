"""Survival curves against R, against the product written out, and against shares."""

import datetime as dt
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import DESIGNS, NESTED, classic
from numpy.testing import assert_allclose

R = pl.read_csv(Path(__file__).parents[1] / "data" / "survival.csv")
COLUMNS = {
    "time": pl.col("api00") // 7 % 15,
    "died": pl.col("snum") % 3 > 0,
    "poor": pl.col("meals") > 40,
}
FIGURES = ["estimate", "se", "lower", "upper", "df"]
SCHOOLS = NESTED.with_columns(**COLUMNS)
CENSUS = sv.datasets.load("apipop").drop_nulls("enroll")
ALL = DESIGNS | {
    "pps": sv.sampling.pps(CENSUS, "enroll", 150),
    "subset": NESTED.subset(pl.col("meals") > 15),
    "raked_subset": DESIGNS["raked"].subset(pl.col("meals") > 15),
    "nonresponse": sv.adjust_nonresponse(
        DESIGNS["stratified"], pl.col("snum") % 5 > 0, "awards", learner="cells"
    ),
    "trimmed": DESIGNS["linear"].trim(1.4),
    "own_bootstrap": NESTED.bootstrap(30),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_against_r(name):
    design = DESIGNS[name].with_columns(**COLUMNS)
    table = design.survival("time", status="died", at=[3, 6, 9], by="poor")
    expected = R.filter(design=name)
    assert table["poor", "at"].rows() == expected["poor", "at"].rows()
    assert_allclose(table["estimate", "se"], expected["estimate", "se"], rtol=1e-7)


def test_early_errors_are_close_to_those_of_rs_aalen_estimator():
    table = SCHOOLS.survival("time", status="died", at=3, by="poor")
    expected = R.filter(design="nested", at=3)["aalen_log_se"]
    assert_allclose(table["se"] / table["estimate"], expected, rtol=0.1)


@pytest.mark.parametrize("rule", ["adjusted", "classic", "nchs"])
@pytest.mark.parametrize("name", ALL)
def test_without_censoring_it_is_the_share_beyond(name, rule):
    design = classic(ALL[name], rule).with_columns(**COLUMNS, ended=True)
    table = design.survival("time", status="ended", at=[2, 8], by="poor")
    for at in (2, 8):
        shares = design.mean(pl.col("time") > at, by="poor")
        assert_allclose(table.filter(at=at)[FIGURES], shares[FIGURES], rtol=1e-7)


def product(time, died, weights, at):
    value = 1.0
    for each in np.unique(time[died & (time <= at)]):
        value *= 1 - weights[died & (time == each)].sum() / weights[time >= each].sum()
    return value


@pytest.mark.parametrize("name", ["two_stage", "pps", "lonely_adjust", "raked_subset", "trimmed"])
def test_every_step_has_the_error_of_its_numerical_derivative(name):
    design = ALL[name].with_columns(time=pl.col("api00") // 20, died=COLUMNS["died"])
    time, died = (design.data[column].to_numpy() for column in ("time", "died"))
    weights = design.weights.to_numpy()
    table = design.survival("time", status="died")
    assert table["at"].to_list() == sorted({0, *time[died], time.max()})
    for row in table[1:-1:3].iter_rows(named=True):
        # A complex step gives the derivative to the last digit.
        steps = weights + 1e-20j * np.eye(len(weights))
        slopes = np.array([product(time, died, w, row["at"]).imag for w in steps]) * 1e20
        expected = design.with_columns(z=slopes).total("z")["se"].item()
        assert_allclose(row["estimate"], product(time, died, weights, row["at"]))
        assert_allclose(row["se"], expected, rtol=1e-8)
        assert row["at_risk"] == (time >= row["at"]).sum()
        assert row["events"] == (died & (time <= row["at"])).sum()


def test_a_long_curve_keeps_its_digits_at_both_ends():
    random, height = np.random.default_rng(0), 200_000
    frame = pl.DataFrame(
        {"time": random.permutation(height), "psu": np.arange(height) % 4, "died": True}
    )
    design = sv.Design(frame, clusters="psu")
    table = design.survival("time", status="died")
    for at in (0, height // 2, height - 2):
        assert_allclose(table["se"][at], design.cdf("time", at)["se"].item(), rtol=1e-6)


@pytest.mark.parametrize("name", ["nested", "raked", "fay", "raked_jackknife"])
def test_the_statistic_is_the_tables_row_and_compares_groups(name):
    design = DESIGNS[name].with_columns(**COLUMNS, ended=True)
    alive = sv.stats.survival("time", 6, status="died")
    table = design.survival("time", status="died", at=6, by="poor")
    assert_allclose(design.estimate(alive=alive, by="poor")[FIGURES], table[FIGURES])
    gap = design.compare(sv.stats.survival("time", 6, status="ended"), by="poor")
    assert_allclose(gap[FIGURES], design.compare(pl.col("time") > 6, by="poor")[FIGURES])


def test_imputed_copies_are_pooled():
    copies = [SCHOOLS.with_columns(time=pl.col("time") + pl.col("snum") % k / 2) for k in (1, 2, 3)]
    imputed = sv.Imputed(copies)
    table = imputed.survival("time", status="died", at=[3, 6])
    each = np.array(
        [c.survival("time", status="died", at=[3, 6])["estimate", "se"] for c in copies]
    )
    variances = np.mean(each[..., 1] ** 2, 0) + 4 / 3 * each[..., 0].var(0, ddof=1)
    assert_allclose(table["estimate", "se"], np.c_[each[..., 0].mean(0), np.sqrt(variances)])
    alone = imputed.estimate(alive=sv.stats.survival("time", 6, status="died"))
    assert_allclose(alone[FIGURES], table[1][FIGURES])
    with pytest.warns(sv.SurveyWarning, match="after the last time"):
        whole = imputed.survival("time", status="died")
    assert_allclose(whole.filter(at=6)[FIGURES], alone[FIGURES])


def test_the_edges_of_a_curve():
    frame = pl.DataFrame(
        {"t": [2, 3, 4, 5, 1, 2, 3, 4], "d": [1, 0, 1, 1, 0, 0, 0, 0], "g": [*"aaaabbbb"]}
    )
    with pytest.warns(sv.SurveyWarning, match="g=b, time=9.*after the last time"):
        table = sv.Design(frame).survival("t", status="d", at=[9, 1], by="g")
    assert table["estimate"].to_list() == [1, 0, 1, None]
    assert table["lower"][0] < 0.9
    assert table["upper"][1] > 0.1
    whole = sv.Design(frame).survival("t", status="d", by="g")
    assert whole.filter(g="b")["at", "estimate"].rows() == [(0, 1), (4, 1)]


@pytest.mark.parametrize("name", ["nested", "raked", "fay"])
def test_a_group_with_no_known_row_is_null(name):
    design = DESIGNS[name].with_columns(**COLUMNS)
    time = pl.when("poor").then("time")
    with pytest.warns(sv.SurveyWarning, match="no estimate for poor=False"):
        table = design.survival(time, status="died", by="poor")
    assert table["estimate", "n"].row(0) == (None, 0)
    assert_allclose(table[1:][FIGURES], design.survival(time, status="died")[FIGURES])


def test_censoring_lowers_the_bound_of_a_level_curve():
    frame = pl.DataFrame({"t": np.arange(1, 201), "d": np.arange(200) < 20})
    table = sv.Design(frame).survival("t", status="d", at=[20, 150, 198])
    assert table["estimate"].n_unique() == 1
    assert table["lower"][0] > table["lower"][1] > table["lower"][2] + 0.1


def coded(event, censored, dtype=None):
    values = pl.when("died").then(pl.lit(event)).otherwise(pl.lit(censored))
    return SCHOOLS.with_columns(status=values if dtype is None else values.cast(dtype))


@pytest.mark.parametrize(
    ("design", "event"),
    [
        (coded(1, 0), None),
        (coded(1.0, 0.0), None),
        (coded("Yes", "No"), None),
        (coded("died", "survived"), None),
        (coded("Dead", "Not dead"), None),
        (coded("Assumed deceased", "Assumed alive", pl.Categorical), None),
        (coded("event", "censored", pl.Enum(["event", "other", "censored"])), None),
        (coded("left", "stayed"), "left"),
        (coded(1, 2), 1),
        (coded(2.0, 1.0), 2),
        (coded(0, 1), 0),
        (coded(False, True), False),
    ],
)
def test_a_status_as_it_is_saved(design, event):
    table = design.survival("time", status="status", event=event)
    assert table[FIGURES].equals(SCHOOLS.survival("time", status="died")[FIGURES])


def test_durations_nulls_and_expressions():
    expected = SCHOOLS.subset(pl.col("snum") % 20 > 0).survival("time", status="died", at=4)
    known = pl.when(pl.col("snum") % 20 > 0)
    with pytest.warns(sv.SurveyWarning, match="is null in 11 rows with a time"):
        table = SCHOOLS.survival(
            pl.duration(days="time"), status=known.then("died"), at=dt.timedelta(4)
        )
    assert table[*FIGURES, "at", "n"].equals(expected[*FIGURES, "at", "n"])


@pytest.mark.parametrize(
    ("design", "options", "message"),
    [
        (coded(2, 1), {}, "'status' holds '1', '2', which does not say"),
        (coded(2, 1).subset(~pl.col("died")), {}, "'status' holds '1', '2'"),
        (coded("left", "stayed"), {}, "does not say which is the event"),
        (coded("left", "stayed"), {"event": "gone"}, "event must be a value of 'status'"),
        (coded(0, 0), {}, "'status' has no events"),
        (coded("alive", "alive"), {"event": "dead"}, "'status' has no events"),
        (SCHOOLS, {"status": "stype"}, "'stype' has 3 values"),
        (coded(1, 0), {"time": pl.col("time") - 1}, "is negative in"),
        (coded(1, 0), {"time": pl.col("time").cast(pl.Date)}, "Subtract the start"),
        (coded(1, 0), {"time": "stype"}, "'stype' must hold numbers"),
        (coded(1, 0), {"at": -1}, "negative time"),
        (coded(1, 0), {"at": dt.timedelta(3)}, "Give values of the column's kind"),
    ],
)
def test_refusals(design, options, message):
    with pytest.raises(sv.SurveyError, match=message):
        design.survival(**{"time": "time", "status": "status"} | options)


@pytest.mark.parametrize("name", ["time", "at", "events", "at_risk"])
def test_a_group_may_have_any_name(name):
    design = SCHOOLS.with_columns(t="time").with_columns(**{name: pl.col("poor")})
    table = design.survival("t", status="died", at=4, by=name)
    assert table.to_series().to_list() == [False, True]
    assert table["at"].to_list() == [4, 4]


def test_the_plot_has_steps_only_where_it_knows_them():
    table = SCHOOLS.survival("time", status="died", by="poor")
    _, given = plt.subplots()
    assert table.plot(given, {"time": "$ Years", "poor": "Poverty"}) is given.figure
    assert given.get_xlabel() == r"\$ Years"
    assert given.get_legend().get_title().get_text() == "Poverty"
    for axes in (given, sv.plot(table).axes[0]):
        assert [line.get_drawstyle() for line in axes.lines] == ["steps-post"] * 2
        assert_allclose(axes.lines[1].get_xydata(), table.filter("poor")["at", "estimate"])
    (line,) = sv.plot(SCHOOLS.survival("time", status="died", at=[0, 5])).axes[0].lines
    assert line.get_drawstyle() == "default"
    plt.close("all")
