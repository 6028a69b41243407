"""The input rules, at every entry point."""

import contextlib
import warnings
from decimal import Decimal

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from production.entry_points import ALL, MODELS, REFERENCE, WITH_PREDICTORS, X, sample

# The stand-in population is far smaller than the weights say.
pytestmark = pytest.mark.filterwarnings("ignore:The population has .* rows:survey_rs.SurveyWarning")

DATA = sample()
ROW = pl.int_range(pl.len())


def each(entry_points):
    return pytest.mark.parametrize("call", entry_points.values(), ids=entry_points)


def in_one_row(name, value):
    return DATA.with_columns(pl.when(ROW == 7).then(pl.lit(value)).otherwise(name).alias(name))


SAME_TABLE = {
    "lazy": DATA.lazy(),
    "pandas": DATA.to_pandas(),
    "arrow": DATA.to_arrow(),
    "chunked": pl.concat([DATA[:3], DATA[3:3], DATA[3:]], rechunk=False),
    "sliced": pl.concat([REFERENCE, DATA, REFERENCE], rechunk=True)[300:700],
    "reordered": DATA.select(reversed(DATA.columns)),
    "categorical": DATA.cast({"kind": pl.Categorical}),
    "enum": DATA.cast({"kind": pl.Enum(["low", "unused", "mid", "top"])}),
    "small integers": DATA.cast({"count": pl.UInt8}),
    "decimal": DATA.with_columns(pl.col("count") * Decimal("1.00")),
}


@each(ALL)
def test_the_form_of_the_table_changes_nothing(call):
    expected = call(DATA, "y", X)
    assert expected.is_finite().all()
    assert not expected.has_nulls()
    for form, data in SAME_TABLE.items():
        assert call(data, "y", X).equals(expected), form
    assert DATA.equals(sample())


@each(WITH_PREDICTORS)
def test_selectors_and_expressions(call):
    expected = call(DATA, "y", X)
    assert call(DATA, pl.col("y") * 1, X).equals(expected)
    assert call(DATA, "y", cs.all()).equals(expected)


@each(ALL)
@pytest.mark.parametrize("name", ["a b.c[0]", "âge <é>", "^.*$", "*", "", "estimate", "weight"])
def test_any_column_name_works(call, name):
    def copy(source, target):
        return DATA.hstack([DATA[source].alias(target)])

    assert call(copy("count", name), "y", [name, "kind"]).equals(
        call(copy("count", "z"), "y", ["z", "kind"])
    )
    assert call(copy("y", name), name, X).equals(call(DATA, "y", X))


@each(ALL)
@pytest.mark.parametrize("factor", [1e-9, 7e8])
def test_the_scale_of_the_weights_changes_nothing(call, factor):
    scaled = call(DATA.with_columns(pl.col("w") * factor), "y", X)
    np.testing.assert_allclose(scaled, call(DATA, "y", X), rtol=1e-6)


@each(ALL)
def test_a_zero_weight_row_has_no_say(call):
    data = in_one_row("w", 0.0)
    wild = data.with_columns(
        pl.when(ROW == 7).then(1e6).otherwise(name).alias(name) for name in ("y", "number")
    )
    np.testing.assert_allclose(call(wild, "y", X), call(data, "y", X), rtol=1e-9)


@pytest.mark.parametrize("name", ["fit_tree", "fit_glm", "mean", "quantile"])
@pytest.mark.parametrize("data", [in_one_row("w", 0.0), in_one_row("y", None)])
def test_a_zero_weight_or_null_outcome_deletes_the_row_from_the_fit(name, data):
    kept, deleted = (ALL[name](frame, "y", X) for frame in (data, DATA.filter(ROW != 7)))
    assert kept[0] == pytest.approx(deleted[0], rel=1e-10)


@each(ALL)
def test_nan_is_null(call):
    for name in ("y", "number"):
        assert call(in_one_row(name, np.nan), "y", X).equals(call(in_one_row(name, None), "y", X))


@each(WITH_PREDICTORS)
def test_the_bits_do_not_depend_on_the_threads(call):
    data = sample(20_000)
    assert call(data, "y", X, threads=1).equals(call(data, "y", X, threads=3))


@each(ALL)
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (in_one_row("w", None), "'w' is null or negative in 1 row"),
        (in_one_row("w", -1.0), r"'w' is null or negative in 1 row \(row 7 has -1"),
        (in_one_row("w", np.inf), "'w' is infinite"),
        (DATA.with_columns(w=0), "'w' is zero in every row"),
        (in_one_row("y", -np.inf), "'y' is infinite in 1 row"),
        (in_one_row("y", 1e308), "'y' has size 1e.308"),
        (DATA.with_columns(pl.col("y") * 1e-300), "'y' has size"),
        (DATA.with_columns(y=None), "'y'"),
        (
            DATA.with_columns(
                y=pl.when(ROW == 7).then(pl.lit("NA")).otherwise(pl.col("y").cast(str))
            ),
            "'y'.*'NA'",
        ),
        (DATA.rename({"y": "Y"}), "no column 'y'. Did you mean 'Y'"),
        (DATA.clear(), "no rows"),
    ],
)
def test_bad_weights_and_outcomes_are_named(call, data, message):
    with pytest.raises(sv.SurveyError, match=message):
        call(data, "y", X)


@each(WITH_PREDICTORS)
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pl.when(ROW == 7).then(np.inf).otherwise("number"), "'z' is infinite"),
        (pl.col("number") * 1e300, "'z' has size"),
        (pl.when(ROW == 7).then(pl.lit("NA")).otherwise(pl.col("count").cast(str)), "'z'.*'NA'"),
        (pl.when(ROW == 7).then(pl.lit("Top ")).otherwise("kind"), "'z'.*case or outer spaces"),
        (pl.format("person {}", ROW), "'z' looks like an identifier"),
        (pl.concat_list("count"), "'z'.*List"),
    ],
)
def test_bad_predictors_are_named(call, values, message):
    with pytest.raises(sv.SurveyError, match=message):
        call(DATA.with_columns(z=values), "y", [*X, "z"])


@each(WITH_PREDICTORS)
@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([], {}, "no column"),
        (["number", "number"], {}, "more than once"),
        (X, {"threads": 0}, "threads must be"),
        (X, {"categorical": ["Count"]}, "no column 'Count'"),
    ],
)
def test_bad_arguments_are_named(call, x, options, message):
    with pytest.raises(sv.SurveyError, match=message):
        call(DATA, "y", x, **options)


def awkward(seed):
    """A small frame in which a few things at once are degenerate or extreme."""
    random = np.random.default_rng(seed)
    frame = sample(random.choice([1, 2, 3, 8, 40, 200]), seed)
    noise = pl.Series(random.random(frame.height))
    changes = [
        {"z": None},
        {"z": pl.lit(None, pl.String)},
        {"z": 5},
        {"z": pl.lit("one")},
        {"z": pl.col("number")},
        {"z": pl.col("y")},
        {"z": ROW},
        {"z": ROW.cast(str).cast(pl.Categorical)},
        {"z": pl.col("number") * 1e69},
        {"z": pl.col("number") * 1e-69},
        {"z": pl.col("number") + 1e15},
        {"y": 3.0},
        {"y": ROW == 0},
        {"y": pl.col("number") > 0},
        {"y": pl.col("number") * 1e69},
        {"y": pl.col("number") * 1e-69},
        {"w": 10 ** (12 * noise - 6)},
        {"w": pl.col("w") * 1e60},
        {"w": pl.col("w") * 1e-60},
        {"w": ROW == 0},
        {"number": pl.when(noise < 0.3).then("number")},
        {"kind": pl.when(noise < 0.3).then("kind")},
    ]
    frame = frame.with_columns(z=noise)
    for change in random.choice(len(changes), 1 + seed % 3, replace=False):
        frame = frame.with_columns(**changes[change])
    return frame


@each(ALL)
def test_awkward_data_gives_finite_numbers_or_a_message(call):
    answered = 0
    for seed in range(60):
        with warnings.catch_warnings(), contextlib.suppress(sv.SurveyError):
            warnings.simplefilter("ignore", sv.SurveyWarning)
            result = call(awkward(seed), "y", [*X, "z"])
            assert result.drop_nulls().is_finite().all(), seed
            answered += 1
    assert answered >= 5


@pytest.mark.parametrize(("fit", "fixed"), MODELS.values(), ids=MODELS)
class TestModels:
    def test_unseen_levels_are_named_or_averaged(self, fit, fixed):
        model = fit(DATA, "y", X, **fixed)
        new = REFERENCE.with_columns(pl.col("kind").replace("mid", "new"))
        with pytest.raises(sv.SurveyError, match=r"'kind'.*'new'"):
            model.predict(new)
        averaged, seen = model.predict(new, unseen="average"), new["kind"] != "new"
        assert averaged.is_between(0, 25).sum() == new.height
        assert averaged.filter(seen).equals(model.predict(new.filter(seen)))

    def test_expr_streams_and_equals_predict(self, fit, fixed, tmp_path):
        model = fit(DATA, "y", X, **fixed)
        new = sample(5000).with_columns(
            pl.when(ROW % 7 > 0).then("number").otherwise(np.nan),
            pl.when(ROW % 5 > 0).then(pl.col("kind").replace("mid", "new")),
        )
        new.write_parquet(tmp_path / "new.parquet", row_group_size=300)
        scan = pl.scan_parquet(tmp_path / "new.parquet")
        scored = scan.select(model.expr(unseen="average")).collect(engine="streaming")
        assert scored.to_series().equals(model.predict(new, unseen="average"))
        with pytest.raises(sv.SurveyError, match=r"'kind'.*'new'"):
            scan.select(model.expr()).collect(engine="streaming")

    def test_no_rows_give_no_predictions(self, fit, fixed):
        assert fit(DATA, "y", X, **fixed).predict(DATA.clear()).is_empty()

    def test_only_the_columns_used_are_collected(self, fit, fixed):
        lazy = DATA.lazy().with_columns(fails=pl.col("kind").cast(pl.Int64))
        assert len(fit(lazy, "y", X, **fixed).predict(lazy)) == DATA.height

    def test_labels_stay_text_in_html_and_plots(self, fit, fixed):
        hostile = {"low": "<script>", "mid": r"$\oops$", "top": "_a & b"}
        data = DATA.with_columns(pl.col("kind").replace(hostile)).rename(
            {"kind": "<i>$k^$", "y": "<b>$y_$"}
        )
        model = fit(data, "<b>$y_$", ["number", "<i>$k^$"], **fixed)
        html = model._repr_html_()
        assert "&lt;i&gt;" in html
        assert not any(tag in html for tag in ("<script>", "<i>", "<b>"))
        model.plot().canvas.draw()

    def test_too_many_levels_are_refused(self, fit, fixed):
        with pytest.raises(sv.SurveyError, match="'number' has 70,000 levels; the limit"):
            fit(sample(70_000), "y", X, categorical="number", **fixed)


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_a_datetime_names_its_group_in_any_unit(unit, zone):
    waves = pl.Series(["2020-01-01", "2021-01-01"]).str.to_datetime(time_unit=unit, time_zone=zone)
    design = sv.Design(pl.DataFrame({"wave": waves.gather([0, 0, 1, 1]), "y": [1, 3, 5, 7]}))
    shares = {"wave": {waves[0]: 0.25, waves[1]: 0.75}}
    assert design.mean("y", standardize=shares)["estimate"].item() == pytest.approx(5)
    assert design.calibrate(shares).mean("y")["estimate"].item() == pytest.approx(5)
    assert design.compare("y", "wave", against=waves[1])["estimate"].item() == pytest.approx(-4)


def test_moments_a_nanosecond_apart_are_two_groups():
    moments = pl.Series("at", [0, 0, 1, 1]).cast(pl.Datetime("ns"))
    design = sv.Design(moments.to_frame().with_columns(one=1))
    population = sv.Design(moments.gather([0, 2, 2, 2] * 50).to_frame(), census=True)
    weighted = design.calibrate(population.total(pl.lit(1), by="at"))
    assert weighted.total("one", by="at")["estimate"].to_list() == pytest.approx([50, 150])
