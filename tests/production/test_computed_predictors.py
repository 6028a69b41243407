"""An expression in x does what the same column, added beforehand, would do."""

import json
import warnings

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose
from production.entry_points import MODELS, REFERENCE, WITH_PREDICTORS, sample
from survey_rs._storage.expressions import CALLS, steps_of
from survey_rs._storage.file import checksum

pytestmark = pytest.mark.filterwarnings("ignore::survey_rs.SurveyWarning")

FRAME = sample()
number, count, kind = pl.col("number"), pl.col("count"), pl.col("kind")
SQUARE, BAND = (number**2).alias("square"), (count // 2).alias("band")
# This alias is also the name of a raw column, which must never be read in its place.
TOP = (kind == "top").alias("count")
X = ["number", SQUARE, BAND, TOP]
NAMES = ["number", "square", "band", "count"]
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    CUT = number.cut([0, 1]).cast(pl.String)
    CUTS_OF_OTHER_ROWS = [number.qcut(3), number.rank().cut([100]), number.cut([0]).shift()]


def added(frame):
    return frame.with_columns(SQUARE, BAND, TOP)


@pytest.mark.parametrize("name", [name for name in WITH_PREDICTORS if name != "partial_dependence"])
def test_every_entry_point_matches_columns_added_first(name, monkeypatch):
    call = WITH_PREDICTORS[name]
    computed = call(FRAME, "y", X, categorical=BAND)
    monkeypatch.setattr("production.entry_points.REFERENCE", added(REFERENCE))
    assert_allclose(computed, call(added(FRAME), "y", NAMES, categorical="band"), rtol=1e-12)


@pytest.mark.parametrize("name", WITH_PREDICTORS)
def test_every_entry_point_refuses_other_rows_and_the_outcome(name):
    with pytest.raises(sv.SurveyError, match="depends on the other rows"):
        WITH_PREDICTORS[name](FRAME, "y", [number - number.mean()])
    if name not in ("pseudo_weights", "adjust_nonresponse"):
        with pytest.raises(sv.SurveyError, match="the outcome's column 'y'"):
            WITH_PREDICTORS[name](FRAME, "y", [number * pl.col("y")])


@pytest.mark.parametrize(
    "expression",
    [
        number.rank(),
        *CUTS_OF_OTHER_ROWS,
        number.mean().over("kind"),
        number.clip(upper_bound=number.quantile(0.999)),
        number.map_batches(lambda values: values - values.mean(), pl.Float64),
        # These change no row of the data at hand.
        number.fill_null(number.mean()),
        number.forward_fill(),
    ],
    ids=str,
)
def test_an_expression_that_reads_other_rows_is_refused(expression):
    with pytest.raises(sv.SurveyError, match="depends on the other rows"):
        sv.fit_glm(FRAME, "y", expression)


@pytest.mark.parametrize("name", MODELS)
def test_models_compute_again_from_raw_columns(name, tmp_path):
    fit, fixed = MODELS[name]
    model = fit(FRAME.lazy(), "y", X, **fixed)
    expected = fit(added(FRAME), "y", NAMES, **fixed).predict(added(REFERENCE))
    decoys = REFERENCE.with_columns(square=0.0, band=0)
    assert model.predict(decoys).equals(expected)
    query = decoys.lazy().select(model.expr())
    assert query.collect(engine="streaming").to_series().equals(expected)
    with pytest.raises(sv.SurveyError, match="no column 'kind'"):
        model.predict(decoys.drop("kind"))
    for microdata in (False, True):
        model.save(tmp_path / "model.json", microdata=microdata)
        loaded = sv.load(tmp_path / "model.json")
        assert loaded.predict(decoys).equals(expected)
        assert repr(loaded) == repr(model)


def test_options_take_an_expression_or_its_alias():
    for band in (BAND, "band", count // 2):
        assert "band" in sv.fit_penalized(FRAME, "y", X, keep=band).selected
        assert sv.fit_glm(FRAME, "y", X, categorical=band).test(band)["variables"][0] == "band"
        assert (
            sv.fit_glm(FRAME, "y", X, categorical=band).coefficients.filter(variable="band").height
            == 2
        )
        tree = sv.fit_tree(FRAME, "y", X, categorical=band, ordinal=band)
        plain = sv.fit_tree(added(FRAME), "y", NAMES, categorical="band", ordinal="band")
        assert tree.nodes.equals(plain.nodes)
        assert tree.importance.equals(plain.importance)
        assert tree.apply(REFERENCE).equals(plain.apply(added(REFERENCE)))
    with pytest.raises(sv.SurveyError, match="no such expression"):
        sv.fit_glm(FRAME, "y", X, categorical=(count // 3).alias("band"))
    with pytest.raises(sv.SurveyError, match="only inside an expression"):
        sv.fit_glm(FRAME, "y", count // 2, categorical="count")
    with pytest.raises(sv.SurveyError, match="two columns named 'count'"):
        sv.fit_glm(FRAME, "y", ["count", TOP])


def test_inputs_mean_what_they_meant_in_the_fit(tmp_path):
    ordered = FRAME.with_columns(kind.cast(pl.Enum(["top", "low", "mid"])), count * 20)
    sv.fit_glm(ordered, "y", [kind > "low", count**2]).save(tmp_path / "model.json")
    model = sv.load(tmp_path / "model.json")
    retyped = ordered.with_columns(kind.cast(pl.String), count.cast(pl.Int8))
    assert model.predict(retyped).equals(model.predict(ordered))
    with pytest.raises(sv.SurveyError, match="Recode"):
        model.predict(retyped.with_columns(kind=pl.lit("other")))
    summed = sv.fit_glm(FRAME, "y", pl.sum_horizontal(cs.matches("^(num|cou)")))
    assert summed.predict(FRAME.with_columns(numeral=9)).equals(summed.predict(FRAME))


def test_partial_dependence_moves_every_predictor_of_a_column():
    model, plain = sv.fit_glm(FRAME, "y", X), sv.fit_glm(added(FRAME), "y", NAMES)
    for name, at in (("number", [-1.0, 2.0]), ("kind", 20), (count, [0, 5])):
        curve = sv.partial_dependence(model, FRAME, name, at=at)
        column = name if isinstance(name, str) else "count"
        frames = [added(FRAME.with_columns(pl.lit(v).alias(column))) for v in curve["value"]]
        assert_allclose(curve["estimate"], [plain.predict(frame).mean() for frame in frames])
    alone = sv.partial_dependence(model, FRAME, "band")
    assert alone.equals(sv.partial_dependence(plain, added(FRAME), "band"))
    with pytest.raises(sv.SurveyError, match="cannot move alone"):
        sv.partial_dependence(model, FRAME, SQUARE)
    with pytest.raises(sv.SurveyError, match="both a column and an alias"):
        sv.partial_dependence(model, FRAME, "count")


SAVED = [
    (number + 1) * 2.5 - count / 3 + count // 2 % 2 + -number,
    number.abs().sqrt().log() + number.exp().log1p() + (count + 1).log10() + 2**count,
    (number - np.float64(0.3)).floor() * (number * np.int64(2)).ceil(),
    ((number > 0) & (count <= 3) | ~(kind == "top")) ^ (count != 1),
    (number >= 0) & (number < float("inf")) & number.is_not_nan() & number.is_not_null(),
    number.clip(0) + number.clip(upper_bound=1) * number.clip(-1, count),
    kind.is_in(["top", "low"]) & count.is_in([1, 2]) | number.is_null() | number.is_nan(),
    pl.when(count > 3).then(pl.lit("a")).when(count > 1).then(kind).fill_null("z"),
    pl.when(count > 3).then(True).otherwise(False).alias("inner").cast(pl.Int8).alias("outer"),
    count.cast(pl.Int16).cast(pl.Int32).cast(pl.Float32).cast(pl.Float64).cast(pl.Boolean),
    count.cast(pl.Int64).cast(pl.String).cast(pl.Categorical),
    *(count.is_between(1, 3, closed) for closed in ("both", "left", "right", "none")),
]


@pytest.mark.parametrize("expression", SAVED, ids=range(len(SAVED)))
def test_ordinary_expressions_are_saved(expression, tmp_path):
    model = sv.fit_glm(FRAME, "y", expression)
    model.save(tmp_path / "model.json")
    assert sv.load(tmp_path / "model.json").predict(REFERENCE).equals(model.predict(REFERENCE))


def test_those_use_every_call():
    steps = [step for expression in SAVED for step in steps_of(expression)]
    assert {step["name"] for step in steps if step["type"] == "call"} == set(CALLS)


@pytest.mark.parametrize(
    "expression",
    [
        CUT,
        kind.str.slice(0, 1),
        count.cast(pl.Int8, strict=False),
        number.map_elements(abs, pl.Float64),
        count.is_in([1, 2], nulls_equal=True),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::polars.exceptions.PolarsInefficientMapWarning")
def test_other_expressions_fit_but_are_not_saved(expression, tmp_path):
    model = sv.fit_glm(FRAME, "y", expression)
    plain = sv.fit_glm(FRAME.with_columns(z=expression), "y", "z")
    assert_allclose(model.predict(REFERENCE), plain.predict(REFERENCE.with_columns(z=expression)))
    with pytest.raises(sv.SurveyError, match="with_columns"):
        model.save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_the_saved_form_and_damage_to_it(tmp_path):
    path = tmp_path / "model.json"
    sv.fit_glm(FRAME, "y", 2 - number).save(path)
    file = json.loads(path.read_text())
    (variable,) = file["model"]["variables"]
    two = {"type": "value", "values": [{"name": "value", "dtype": "Int64", "data": [2]}]}
    column, call = {"type": "column", "name": "number"}, {"type": "call", "name": "sub"}
    assert variable["expression"] == [two, column, call]
    for steps in (
        [column, call],
        [two, column],
        [two, column, call | {"name": "map_batches"}],
        [two, column | {"name": "count"}, call],
        [two | {"values": []}, column, call],
        None,
    ):
        variable["expression"] = steps
        path.write_text(json.dumps(file | {"sha256": checksum(file["model"])}))
        with pytest.raises(
            sv.SurveyError, match=r"damaged or was edited \((?!it does not match its)"
        ):
            sv.load(path)
