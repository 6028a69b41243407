"""Ordinary data that could be misread gives the clean result or an error, at every entry point."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pytest
import survey_rs as sv
from production.entry_points import ALL, MODELS, REFERENCE, WITH_PREDICTORS, X, sample
from survey_rs.sklearn import TreeRegressor

pytestmark = pytest.mark.filterwarnings("ignore:The population has .* rows:survey_rs.SurveyWarning")

DATA = sample()
ROW = pl.int_range(pl.len())
XPT_ZERO = 16.0**-65
TOKYO = ZoneInfo("Asia/Tokyo")


def each(entry_points):
    return pytest.mark.parametrize("call", entry_points.values(), ids=entry_points)


TABLES = {
    "dict": lambda arrays: arrays,
    "pandas": lambda arrays: pd.DataFrame(arrays, copy=False),
    "pandas columns": lambda arrays: {k: pd.Series(v, copy=False) for k, v in arrays.items()},
    "arrow": pa.table,
    "pandas on arrow": lambda arrays: pa.table(arrays).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_a_later_edit_of_the_input_changes_nothing(table):
    def results(edit):
        arrays = {series.name: series.to_numpy().copy() for series in DATA.drop("kind")}
        data, extra = table(arrays), np.arange(400.0)
        design = sv.Design(data, weights="w").with_columns(z=extra, s=pd.Series(extra, copy=False))
        tree = sv.fit_tree(data, "y", "number", weights="w")
        assisted = sv.model_assisted(data, data, "y", "number", learner="glm", weights="w")
        volunteers = sv.pseudo_weights(data, design, "number", population_size=1e6)
        if edit:
            for values in (*arrays.values(), extra):
                values[:200] *= 3
        means = [design.mean(["y", "z", "s"]), assisted.mean("count"), volunteers.mean("y")]
        return [tree.leaves, *means]

    assert all(a.equals(b) for a, b in zip(results(True), results(False), strict=True))


@each(ALL)
def test_nan_made_inside_an_outcome_is_null(call):
    data = DATA.with_columns(pl.when(ROW % 9 > 0).then(pl.col("y", "count")).otherwise(0))
    ratio = pl.col("y") / (pl.col("count") + pl.col("y").abs())
    clean = data.with_columns(y=(ratio.fill_nan(None) > 0.83).cast(float) + 11.5)
    outcome = (ratio > 0.83).cast(float) + 11.5
    assert call(data, outcome, ["number", "kind"]).equals(call(clean, "y", ["number", "kind"]))


NAN = float("nan")
a, b = pl.col("a"), pl.col("b")
GAPS = pl.DataFrame(
    {"a": [0, 1, 9, NAN, None], "b": [0.0, 2, 3, 1, 1], "g": list("xyyzz")}, strict=False
)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (a / b > 1, [None, False, True, None, None]),
        (~(a / b).is_between(0, np.inf), [None, False, False, None, None]),
        ((a - 2).sqrt().cast(pl.Boolean), [None, None, True, None, None]),
        (pl.when(a / b > 1).then(1).otherwise(0), [0, 0, 1, 0, 0]),
        (pl.when(b > 0).then(a / b > 1).otherwise(False), [False, False, True, None, None]),
        (b - (a / b).mean(), [-1.75, 0.25, 1.25, -0.75, -0.75]),
        ((a / a.sum()).over("g") > 0.5, [None, False, True, None, None]),
        ((a / a.sum() > 0.5).over("g"), [None, False, True, None, None]),
        (pl.sum_horizontal(a / b, b), [0, 2.5, 6, 1, 1]),
        (pl.any_horizontal(cs.float() / b > 1), [None, False, True, None, None]),
        ((a / b).is_null(), [True, False, False, True, True]),
        ((a / b * 2).fill_nan(7), [7, 1, 6, 7, None]),
        ((a / b).is_nan(), [True, False, False, True, None]),
        (pl.when(~(a / b).is_finite()).then(7).otherwise(a / b), [7, 0.5, 3, 7, None]),
        ((a > 5) & (b.fill_nan(0) > 0), [False, False, True, None, None]),
        (a.fill_nan(1) + (a > 5), [0, 1, 10, None, None]),
        (pl.concat_list(b).list.eval(pl.element() * 2 > 1).list.all(), [False, *[True] * 4]),
        (b.map_batches(lambda s: s * 2, pl.Float64) > 3, [False, True, True, False, False]),
    ],
)
def test_nan_is_null_at_every_step_of_an_expression(expression, expected):
    design = sv.Design(GAPS).with_columns(new=expression, unrelated=a.fill_nan(0))
    assert design.data["new"].to_list() == expected


def test_nan_meets_no_condition():
    design = sv.Design(GAPS)
    assert design.subset(a / b > 1).data["a"].to_list() == [9]
    assert design.mean(a / b > 1).select("estimate", "n").row(0) == (0.5, 2)


def test_nan_in_a_simulation_is_null():
    def run(**columns):
        def estimate(seed):
            return pl.DataFrame({name: [v[seed % len(v)]] for name, v in columns.items()})

        return sv.simulate(lambda seed: seed, estimate, 99.0, runs=20)

    gaps = run(estimate=[NAN, 1.0], se=[NAN])
    assert gaps.select("bias", "se").row(0) == (-98, None)
    assert 0 < gaps["runs"][0] < 20
    assert run(estimate=[1.0], lower=[0.0], upper=[NAN])["coverage"][0] == 0


@each(ALL)
def test_the_zeros_of_a_sas_transport_file_are_zeros(call):
    clean = DATA.with_columns(y=(pl.col("y") > 12) * 13.0, w=(ROW % 5 > 0) * pl.col("w"))
    clean = clean.cast({"count": float})
    as_read = clean.with_columns(cs.float().replace(0, XPT_ZERO))
    expected = call(clean, "y", X)
    assert call(as_read, "y", X).equals(expected)
    assert call(as_read.to_pandas(), "y", X).equals(expected)


def test_those_zeros_are_zeros_in_labels_expressions_and_replicates():
    def results(zero):
        frame = pl.DataFrame(
            {"v": [zero, 0, 1, 1.0], "w": [zero, 1, 1, 1.0], "none": zero}, strict=False
        )
        design = sv.Design(frame, weights="w").with_columns(low=pl.col("v") == 0)
        raked = sv.Design(frame).calibrate({"v": {0: 10, 1: 30}})
        return raked.total("none", by="v"), design.total(["low", "none"]), design.cdf("v", 0)

    assert all(a.equals(b) for a, b in zip(results(XPT_ZERO), results(0.0), strict=True))


POINTS = [0.1, 0.2, 0.3, 0.7]
STAMPS = [dt.datetime(2024, 5, 6, 7, 8, 9, 1000 * k) for k in range(1, 300)]


@pytest.mark.parametrize(
    ("values", "dtype", "at"),
    [
        (POINTS, pl.Float32, POINTS),
        (POINTS, pl.Float64, np.array(POINTS, np.float32)),
        (POINTS, pl.Float64, pl.Series(POINTS, dtype=pl.Float32)),
        (cents := [Decimal(k) / 100 for k in range(100_000, 100_200)], pl.Decimal(38, 18), cents),
        (STAMPS, pl.Datetime("ns"), STAMPS),
        (zoned := [t.replace(tzinfo=TOKYO) for t in STAMPS], pl.Datetime("ms", "UTC"), zoned),
    ],
)
def test_cdf_counts_ties_in_every_type(values, dtype, at):
    design = sv.Design(pl.Series("v", values, dtype).to_frame())
    expected = np.arange(1, len(values) + 1) / len(values)
    np.testing.assert_allclose(design.cdf("v", at)["estimate"], expected)


POPULATION = sv.Design(REFERENCE, weights="w")
CDFS = {
    "design": lambda data, at: sv.Design(data).cdf("v", at)["estimate"],
    "tree": lambda data, at: sv.fit_tree(data, "v", X, max_depth=1).predict_cdf(data, at).row(0),
    "forest": lambda data, at: (
        sv.fit_forest(data, "v", X, trees=4, max_depth=1).predict_cdf(data, at).row(0)
    ),
    "volunteers": lambda data, at: sv.pseudo_weights(data, POPULATION, X).cdf("v", at)["estimate"],
}


@pytest.mark.parametrize(
    ("value", "at", "message"),
    [
        (STAMPS[0].replace(tzinfo=TOKYO), STAMPS[0], "'v' is in time zone Asia/Tokyo"),
        (STAMPS[0].replace(tzinfo=TOKYO), STAMPS[0].date(), "'v' is in time zone Asia/Tokyo"),
        (STAMPS[0], STAMPS[0].replace(tzinfo=TOKYO), "'v' has no time zone"),
        (2024, STAMPS[0].date(), "'v' holds a number"),
    ],
)
def test_cdf_refuses_a_point_on_another_clock(value, at, message):
    data = DATA.with_columns(v=pl.Series([value] * DATA.height))
    for call in CDFS.values():
        with pytest.raises(sv.SurveyError, match=message):
            call(data, at)


@each(CDFS)
def test_every_cdf_counts_float32_ties(call):
    data = DATA.with_columns(v=pl.Series(np.resize(POINTS, DATA.height)))
    expected = call(data, POINTS)
    assert expected[0] > 0.1
    np.testing.assert_allclose(call(data.cast({"v": pl.Float32}), POINTS), expected, atol=1e-6)


@pytest.mark.parametrize(("fitted", "new"), [(pl.Float64, pl.Float32), (pl.Float32, pl.Float64)])
def test_a_value_is_predicted_alike_in_either_float_type(fitted, new, tmp_path):
    # Every other value lies on a threshold.
    grid = pl.DataFrame({"x": np.arange(-41, 40) / 10, "y": np.arange(81.0)})
    training = pl.concat([grid[::2]] * 10).cast({"x": fitted})
    sv.fit_tree(training, "y", "x", min_leaf=5, min_gain=0).save(tmp_path / "tree")
    tree = sv.load(tmp_path / "tree")
    expected = tree.predict(grid.cast({"x": fitted}))
    assert expected.n_unique() == 41
    assert tree.predict(grid.cast({"x": new})).equals(expected)

    estimator = TreeRegressor(min_leaf=5, min_gain=0).fit(training[["x"]].to_numpy(), training["y"])
    assert estimator.predict(grid[["x"]].cast(new).to_numpy()).tolist() == expected.to_list()


HOURS = pl.DataFrame({"t": [dt.datetime(2024, 1, 1, h) for h in range(24)] * 9}).with_columns(
    y=(pl.col("t").dt.hour() >= 12) + ROW % 5 / 100, w=100
)
ZONED = HOURS.with_columns(pl.col("t").dt.replace_time_zone("Asia/Tokyo"))


def test_a_rule_shows_the_local_time():
    rule = sv.fit_tree(ZONED, "y", "t", max_depth=1).leaves["rule"][0]
    assert rule == "t <= 2024-01-01 11:24:00+09:00"


@pytest.mark.parametrize(("fit", "fixed"), MODELS.values(), ids=MODELS)
def test_a_model_reads_instants_in_any_zone_but_no_bare_clock_times(fit, fixed, tmp_path):
    fit(ZONED, "y", "t", **fixed).save(tmp_path / "model", microdata=True)
    model = sv.load(tmp_path / "model")
    elsewhere = ZONED.to_pandas().assign(t=lambda frame: frame["t"].dt.tz_convert("Europe/Oslo"))
    assert model.predict(elsewhere).equals(model.predict(ZONED))
    for call in (
        lambda: model.predict(HOURS),
        lambda: fit(HOURS, "y", "t", **fixed).predict(ZONED),
        lambda: sv.partial_dependence(model, ZONED, "t", at=HOURS["t"][:2]),
    ):
        with pytest.raises(sv.SurveyError, match=r"'t'.*replace_time_zone"):
            call()


def test_two_samples_must_both_have_a_zone_or_neither():
    with pytest.raises(sv.SurveyError, match=r"'t'.*replace_time_zone"):
        sv.pseudo_weights(ZONED, sv.Design(HOURS, weights="w"), "t")
    with pytest.raises(sv.SurveyError, match=r"'t'.*replace_time_zone"):
        sv.model_assisted(ZONED, HOURS, "y", "t")


@each(WITH_PREDICTORS)
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pl.when(ROW % 10 < 9).then(pl.lit("NA")).otherwise(pl.col("count").cast(str)), "'NA'"),
        (pl.format(" {}", "count"), "padded"),
        (pl.when(ROW == 7).then(pl.lit("to\u200bp")).otherwise("kind"), "print alike"),
        (pl.col("count") + 2**60, "too long"),
    ],
)
def test_misread_predictors_are_named(call, values, message):
    with pytest.raises(sv.SurveyError, match=f"'z'.*{message}"):
        call(DATA.with_columns(z=values), "y", [*X, "z"])


def test_long_codes_stay_apart():
    codes = DATA["count"] + 2**60
    expected = sv.fit_glm(DATA, "y", "count", categorical="count").predict(DATA)
    for long in (codes, codes.cast(pl.Decimal(30, 2))):
        data = DATA.with_columns(long)
        assert sv.fit_glm(data, "y", "count", categorical="count").predict(data).equals(expected)
    with pytest.raises(sv.SurveyError, match=r"'x0'.*too long"):
        TreeRegressor().fit(codes.to_numpy()[:, None], DATA["y"])


@pytest.mark.parametrize(("base", "dtype"), [(2**53, pl.Float64), (2**24, pl.Float32)])
def test_codes_that_a_float_has_rounded_are_refused(base, dtype):
    data = DATA.with_columns((pl.col("count") + base).cast(dtype))
    with pytest.raises(sv.SurveyError, match=r"'count'.*last digits"):
        sv.Design(data, clusters="count")
    with pytest.raises(sv.SurveyError, match=r"'count'.*last digits"):
        sv.fit_tree(data, "y", "count", categorical="count")


LABEL_USES = {
    "strata": lambda data: sv.Design(data, strata="g"),
    "clusters": lambda data: sv.Design(data, strata="kind", clusters="g"),
    "sampling": lambda data: sv.sampling.two_stage(data, "g", 2, None),
    "sklearn": lambda data: TreeRegressor().fit(data[["number"]], data["y"], clusters=data["g"]),
}


def labelled(labels):
    return DATA.with_columns(g=pl.Series(np.resize(labels, DATA.height)))


@each(LABEL_USES)
def test_a_missing_marker_is_no_stratum_or_cluster(call):
    for marker in ("NA", "", " . ", ".a", "NaN", "#N/A", "NULL", "None"):
        with pytest.raises(sv.SurveyError, match=r"'(g|clusters)' is the missing value.* 100 rows"):
            call(labelled(["1", "2", marker, "3"]))
    for labels in (["North", "South", "NA"], ["AK", "AZ", "CA", "NY", "NA"]):
        with pytest.raises(sv.SurveyError, match="missing value 'NA'"):
            call(labelled(labels))
    for labels in (["ZA", "BW", "NA"], ["EMEA", "APAC", "NA"], ["Urban", "Rural", "Unknown"]):
        assert call(labelled(labels)) is not None


GROUP_USES = LABEL_USES | {
    "by": lambda data: sv.Design(data).mean("y", by="g"),
    "shares": lambda data: sv.Design(data).mean("g"),
    "calibrate": lambda data: sv.Design(data).calibrate({"g": dict.fromkeys(data["g"], 9)}),
    "assisted by": lambda data: sv.model_assisted(data, data, "y", X, learner="glm").mean("g"),
    "volunteers by": lambda data: sv.pseudo_weights(data, sv.Design(data, weights="w"), X).mean(
        "y", by="g"
    ),
}


@each(GROUP_USES)
def test_labels_that_print_alike_are_refused(call):
    for pair in (
        ["Qu\u00e9bec", "Que\u0301bec"],
        ["New York", "New\u00a0York"],
        ["New York", "New  York"],
        ["Ohio", "\ufeffOhio"],
        ["Don't", "Don\u2019t"],
    ):
        with pytest.raises(sv.SurveyError, match=r"'(g|clusters)' has labels that print alike"):
            call(labelled(pair))


@pytest.mark.parametrize(("fit", "fixed"), MODELS.values(), ids=MODELS)
def test_a_level_that_prints_like_a_known_one_is_not_unseen(fit, fixed):
    new = REFERENCE.with_columns(pl.col("kind").replace("top", "top\u00a0"))
    with pytest.raises(sv.SurveyError, match=r"'kind'.*prints like the known level 'top'"):
        fit(DATA, "y", X, **fixed).predict(new, unseen="average")


def test_a_number_with_a_few_labels_is_refused_until_it_is_meant():
    ages = [18 + row % 40 for row in range(398)]
    data = DATA.to_pandas().assign(age=pd.Categorical(["Refused", "80 or older", *ages]))
    for call in (lambda: sv.Design(data).mean("age"), lambda: sv.fit_tree(data, "y", "age")):
        with pytest.raises(sv.SurveyError, match=r"'age'.*'80 or older'.*value labels"):
            call()
    assert len(sv.fit_tree(data, "y", "age", categorical="age").variables[0].levels) == 42


def test_a_scale_with_labelled_ends_keeps_its_order():
    scale = ["Poor", 2, 3, 4, "Excellent", "Don't know"]
    shares = sv.Design(pd.DataFrame({"v": pd.Categorical(scale * 2, scale)})).mean("v")
    assert shares["level"].to_list() == list(map(str, scale))


MIXED = DATA.to_pandas().assign(note=[1.0, "a"] * 200)


def test_an_unused_column_of_mixed_values_stops_no_fit():
    reference = sv.Design(REFERENCE, weights="w")

    def results(data):
        model = sv.fit_glm(data, "y", X, weights="w")
        return [
            model.predict(data),
            sv.fit_tree(data, "y", X).leaves,
            sv.partial_dependence(model, data, "count"),
            sv.cross_validate(data, "y", X, learner="glm"),
            sv.model_assisted(data, data, "y", X).mean("kind"),
            sv.pseudo_weights(data, reference, X).mean("y"),
            sv.doubly_robust(data, reference, "y", X, learner="glm").mean(),
        ]

    assert all(a.equals(b) for a, b in zip(results(MIXED), results(DATA), strict=True))


@pytest.mark.parametrize(
    "call",
    [
        lambda: sv.Design(MIXED),
        lambda: sv.fit_glm(MIXED, "note", X),
        lambda: sv.fit_glm(MIXED, pl.col("note") > 0, X),
        lambda: sv.fit_tree(MIXED, "y", cs.numeric()),
        lambda: sv.fit_tree(MIXED, "y", X, weights="note"),
        lambda: TreeRegressor().fit(MIXED[["note"]], MIXED["y"]),
    ],
)
def test_a_column_of_mixed_values_is_named_when_it_is_read(call):
    with pytest.raises(sv.SurveyError, match=r"'note' mixes.*'a'.*user_missing=False"):
        call()


def test_pandas_needs_no_pyarrow():
    script = """
import sys
sys.modules["pyarrow"] = None
import pandas as pd, survey_rs as sv
frame = pd.DataFrame({
    "sex": ["m", "f", None, "m"],
    "size": pd.Categorical(["s", "l", "s", None], ["s", "l"]),
    "children": pd.array([1, None, 3, 2], "Int64"),
    "smokes": pd.array([True, None, False, True], "boolean"),
    "seen": pd.date_range("2024-01-01", periods=4, tz="Asia/Tokyo"),
})
print(sv.Design(frame).mean(["sex", "size", "children", "smokes"])["estimate"].round(2).to_list())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "[0.33, 0.67, 0.67, 0.33, 2.0, 0.67]", done.stderr


@pytest.mark.parametrize("name", ["^g$", "^y$", "*"])
def test_a_name_that_looks_like_a_pattern_works_in_every_role(name):
    def results(g):
        data = DATA.hstack([DATA["kind"].alias(g)])
        numbers = DATA.hstack([DATA["count"].cast(float).alias(g)])
        design = sv.Design(data, weights="w", strata=g).with_columns(z=pl.col("y") / 2)
        truth = design.mean("y", by=g)
        tables = [
            truth,
            design.mean(g),
            design.calibrate({g: {"low": 1, "mid": 2, "top": 3}}).mean("y"),
            sv.Design(numbers, clusters=g).calibrate({g: 1000}).mean(g),
            sv.Design(numbers.filter(pl.col("count") > 0), weights=g).cdf(g, 2, by="kind"),
            sv.sampling.stratified(data, g, 30).mean("y"),
            sv.model_assisted(data, data, "y", ["number", g]).mean(g),
            sv.pseudo_weights(data, design, ["number", g]).mean("y", by=g),
            sv.mass_impute(numbers, design, g, "number", learner="glm").mean(),
            sv.fit_glm(numbers, g, "number").coefficients,
            sv.partial_dependence(sv.fit_tree(numbers, "y", g), numbers, g),
            sv.simulate(lambda seed: design, lambda d: d.mean("y", by=g), truth, runs=2),
        ]
        return [table.select(cs.float()).rows() for table in tables]

    assert results(name) == results("g")
