"""Splines and interactions. The values in tests/data come from tests/r/terms.R."""

import datetime as dt
import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import DESIGNS, classic
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

EXPECTED = pl.read_csv(Path(__file__).parents[1] / "data" / "terms.csv")
cross, spline = sv.interaction, sv.spline
BAND = (pl.col("meals") > 25).cast(pl.Int64) + (pl.col("meals") > 50)
BAND = BAND.cast(pl.String).cast(pl.Categorical).alias("third")
TWO = spline("meals", 2)
PAIRS = [cross("ell", "meals"), cross("ell", "stype"), cross("meals", "stype")]
MODELS = {
    "default": ("api00", ["stype", spline("meals")]),
    "knots": (pl.col("api00") > 650, ["ell", spline("meals", knots=[10, 30, 55, 80])]),
    "numbers": ("api.stu", ["ell", "meals", PAIRS[0]]),
    "slopes": ("api00", ["meals", "stype", PAIRS[2]]),
    "cells": ("api00", ["stype", BAND, cross("stype", BAND)]),
    "curves": ("api00", ["stype", TWO, cross("stype", TWO)]),
    "three": ("api00", ["ell", "meals", "stype", *PAIRS, cross(PAIRS[0], "stype")]),
}


def people(height=1500, seed=0):
    random = np.random.default_rng(seed)
    age, male = random.uniform(20, 80, height), random.random(height) < 0.5
    area = random.integers(0, 3, height)
    mean = np.sin(age / 10) + male * (age - 50) / 30 + area / 4
    return pl.DataFrame(
        {
            "age": age,
            "male": male,
            "area": np.array(["east", "north", "west"])[area],
            "job": random.choice(["a", "b", "c"], height),
            "noise": random.normal(size=height),
            "y": mean + random.normal(size=height) / 2,
            "w": random.uniform(1, 3, height),
            "psu": np.arange(height) % 50,
        }
    )


PEOPLE = people()
DESIGN = sv.Design(PEOPLE, weights="w", clusters="psu")
X = [spline("age"), "male", "area", "job", cross("age", "male"), cross("area", "job")]
GAPPY = PEOPLE.with_columns(
    age=pl.when(pl.int_range(pl.len()) % 17 > 0).then("age"),
    area=pl.when(pl.int_range(pl.len()) % 19 > 0).then("area"),
)


@pytest.mark.parametrize(
    ("design", "model"), EXPECTED["design", "model"].unique(maintain_order=True).rows()
)
def test_terms_match_svyglm(design, model):
    y, x = MODELS[model]
    family = "poisson" if y is MODELS["numbers"][0] else None
    fitted = sv.fit_glm(classic(DESIGNS[design]), y, x, family=family)
    expected = EXPECTED.filter(design=design, model=model)
    assert_allclose(fitted.coefficients["estimate", "se"], expected["estimate", "se"], rtol=1e-6)
    assert_allclose(fitted.test(x[-1])["f"], expected["f"][0], rtol=1e-5)


def test_names_and_levels():
    x = [spline("age", 2), "area", cross("area", spline("age", 2))]
    model = sv.fit_glm(DESIGN, "y", x)
    assert model.coefficients["term", "variable", "level"].rows()[-2:] == [
        ("area=north:spline(age)[2]", "area:spline(age)", "north"),
        ("area=west:spline(age)[2]", "area:spline(age)", "west"),
    ]
    assert model.test()["variables"].to_list() == ["spline(age)", "area", "area:spline(age)"]
    assert model.test("age").equals(model.test(spline("age")))
    assert "Knots: spline(age) at 20.0" in str(model)


def test_a_spline_is_straight_beyond_its_knots_whatever_the_units():
    new = pl.DataFrame({"age": [-500.0, -200, 100, 400, 700]})
    curve = sv.fit_glm(DESIGN, "y", spline("age")).predict(new).to_numpy()
    assert_allclose(curve[4] - curve[3], curve[3] - curve[2])
    for rescaled in (pl.col("age") * 1e60, pl.col("age") / 1e60, pl.col("age") + 1e6):
        model = sv.fit_glm(DESIGN.with_columns(rescaled), "y", spline("age"))
        assert_allclose(model.predict(new.with_columns(rescaled)), curve, rtol=1e-6)


def test_dates_as_knots():
    start = dt.date(1970, 1, 1)
    frame = PEOPLE.with_columns(pl.col("age").cast(pl.Int32)).with_columns(
        day=pl.col("age").cast(pl.Date)
    )
    knots = [start + dt.timedelta(days) for days in (70, 25, 50)]
    by_date = sv.fit_glm(frame, "y", spline("day", knots=knots))
    by_number = sv.fit_glm(frame, "y", spline("age", knots=[25, 50, 70]))
    assert_allclose(by_date.predict(frame), by_number.predict(frame))


def test_tied_quantiles_give_way_to_those_of_the_distinct_values():
    frame = PEOPLE.with_columns(drinks=(pl.col("age") - 68).clip(0).round())
    assert sv.fit_glm(frame, "y", spline("drinks")).coefficients["se"].count() == 5


@pytest.mark.parametrize("microdata", [False, True])
@pytest.mark.parametrize("missing", ["drop", "indicator"])
@pytest.mark.filterwarnings("ignore:The fit leaves out")
def test_saved_and_scored(microdata, missing, tmp_path):
    x = [*X, cross(spline(pl.col("noise").abs(), 2), "area")]
    model = sv.fit_glm(GAPPY, "y", x, weights="w", missing=missing)
    model.save(tmp_path / "model.json", microdata=microdata)
    expected = model.predict(GAPPY)
    assert expected.has_nulls() == (missing == "drop")
    for copy in (sv.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert copy.coefficients.equals(model.coefficients)
        assert copy.test().equals(model.test())
        scored = GAPPY.lazy().select(copy.expr()).collect(engine="streaming")
        assert scored.to_series().equals(expected)
    assert model.predict(GAPPY[5:6]).equals(expected[5:6])
    assert model.predict(GAPPY.clear()).is_empty()


def test_nulls_and_unseen_levels_depend_on_no_origin_or_reference_level():
    x = ["age", "area", "job", cross("age", "area"), cross("area", "job")]

    def predictions(recode):
        model = sv.fit_glm(GAPPY.with_columns(recode), "y", x, weights="w", missing="indicator")
        new = pl.concat([GAPPY, GAPPY.head(9).with_columns(job=pl.lit("new"))])
        return model.predict(new.with_columns(recode), unseen="average")

    reordered = pl.col("area").cast(pl.Enum(["west", "north", "east"]))
    assert_allclose(predictions([pl.col("age") + 100, reordered]), predictions([]), atol=1e-9)


def test_incomplete_rows_leave_as_they_would_by_hand():
    x = ["age", "area", cross("age", "area")]
    with pytest.warns(sv.SurveyWarning, match="Most nulls are in 'age'"):
        model = sv.fit_glm(GAPPY, "y", x, weights="w")
    by_hand = sv.fit_glm(GAPPY.drop_nulls(), "y", x, weights="w")
    assert_allclose(model.coefficients["estimate"], by_hand.coefficients["estimate"])


def test_partial_dependence_moves_every_term():
    model = sv.fit_glm(DESIGN, "y", X)
    for name, values in {"male": [False, True], "age": [30, 60], "job": ["a", "c"]}.items():
        frames = (PEOPLE.with_columns(pl.lit(value).alias(name)) for value in values)
        expected = [np.average(model.predict(frame), weights=PEOPLE["w"]) for frame in frames]
        assert_allclose(sv.partial_dependence(model, DESIGN, name, at=values)["estimate"], expected)
    assert sv.partial_dependence(model, DESIGN, X[0]).equals(
        sv.partial_dependence(model, DESIGN, "age")
    )
    with pytest.raises(sv.SurveyError, match=r"is an interaction\. Name one of 'age', 'male'"):
        sv.partial_dependence(model, DESIGN, X[4])


def test_trees_and_boosting_take_the_plain_columns():
    plain = ["age", "male", "area", "job"]
    assert sv.fit_tree(DESIGN, "y", X).leaves.equals(sv.fit_tree(DESIGN, "y", plain).leaves)
    boosting = sv.learners.XGBoost(max_depth=2, rounds=5, gamma=0, reg_lambda=1)
    with_terms, without = (sv.cross_validate(DESIGN, "y", x, learner=boosting) for x in (X, plain))
    assert with_terms.equals(without)


def test_regressions_as_learners_take_the_terms():
    def error(x, learner):
        return sv.cross_validate(DESIGN, "y", x, learner=learner)["estimate"][0]

    assert error(X, "glm") < 0.6 * error(["age", "male", "area", "job"], "glm")
    assert_allclose(error(X, LinearRegression()), error(X, "glm"))
    saved = sv.importance(DESIGN, "y", X, learner="glm", folds=2)
    assert saved["variable"].to_list() == ["age", "male", "area", "job"]


def test_estimates_from_a_model_take_the_terms():
    population = people(4000, seed=1).drop("y")
    predicted = sv.fit_glm(DESIGN, "y", X).predict(population).mean()
    design = DESIGN.calibrate({"male": {False: 2000, True: 2000}})
    assisted = sv.model_assisted(design, population, "y", X, learner="glm")
    estimate = assisted.mean()["estimate"].item()
    assert_allclose(estimate, sv.fit_glm(design, "y", X).predict(population).mean())
    assert_allclose(np.average(PEOPLE["y"], weights=assisted.weights), estimate)
    reference = sv.Design(population.drop("w"))
    imputed = sv.mass_impute(DESIGN, reference, "y", X, learner="glm").mean()
    plain = sv.mass_impute(DESIGN, reference, "y", ["age", "male"], learner="glm").mean()
    assert abs(imputed["estimate"] - predicted).item() < abs(plain["estimate"] - predicted).item()


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (lambda: spline("male"), "'male' has 2 distinct values in the rows used, too few"),
        (lambda: spline("area"), "'area' is a category"),
        (lambda: spline("age", knots=[90, 95, 99]), r"'spline\(age\)' has too few distinct"),
        (lambda: spline("age", knots=[1, 1, 2]), "different knots"),
        (lambda: spline("age", knots=5), "To give their number, use df"),
        (lambda: spline("age", knots=[1, float("nan")]), "each of knots"),
        (lambda: spline("age", df=0), "df must be between"),
        (lambda: spline(spline("age")), "is a term"),
        (lambda: spline(pl.all()), "got a selector"),
        (lambda: spline("agee"), "Did you mean 'age'"),
        (lambda: spline("y"), "includes the outcome"),
        (lambda: cross("age", spline("age")), "has 'age' twice"),
        (lambda: cross("age", ["male"]), "got list"),
        (lambda: [spline("age"), spline("age", 3)], "more than once"),
        (lambda: ["age", spline("age")], "collinear"),
        (lambda: cross("area", "job"), "'area:job' has 1 empty cell.*area=east and job=b"),
        (lambda: cross("male", "job"), "'male:job' has 1 empty cell.*male=true and job=c"),
    ],
)
def test_errors(x, message):
    gone = ((pl.col("area") == "east") & (pl.col("job") == "b")) | (
        pl.col("male") & (pl.col("job") == "c")
    )
    with pytest.raises(sv.SurveyError, match=message):
        sv.fit_glm(PEOPLE.filter(~gone), "y", x())


def test_a_cell_in_one_cluster_has_no_standard_error():
    outside = (pl.col("area") == "east") & (pl.col("job") == "b") & (pl.col("psu") > 0)
    with pytest.warns(sv.SurveyWarning, match="rests on the rows of one cluster"):
        model = sv.fit_glm(DESIGN.subset(~outside), "y", ["area", "job", cross("area", "job")])
    lacking = model.coefficients.filter(pl.col("se").is_null())["term"].to_list()
    assert lacking == ["job=b", "area=north:job=b", "area=west:job=b"]


def test_a_file_gives_no_respondent_away(tmp_path):
    path = tmp_path / "model.json"
    model = sv.fit_glm(DESIGN, "y", X)
    model.save(path)
    knots = sv.load(path).variables[0].factors[0].knots
    assert_allclose(knots[-1], PEOPLE["age"].top_k(3).mean())
    assert not PEOPLE["age"].is_in([knots[0], knots[-1]]).any()
    in_cell = (pl.col("area") == "east") & (pl.col("job") == "b")
    two_left = DESIGN.subset(~in_cell | pl.Series(PEOPLE.select(in_cell.cum_sum() <= 2)))
    with pytest.raises(sv.SurveyError, match="'area:job' rests on fewer than 3"):
        sv.fit_glm(two_left, "y", X).save(path)


def test_a_damaged_term_is_refused(tmp_path):
    path = tmp_path / "model.json"
    sv.fit_glm(DESIGN, "y", X).save(path)
    text = path.read_text()
    for field, value in [("knots", [3, 2, 1, 4, 5]), ("knots", [1, 2]), ("means", [0.5])]:
        saved = json.loads(text)
        saved["model"]["variables"][0]["term"]["factors"][0][field] = value
        path.write_text(json.dumps(saved))
        with pytest.raises(sv.SurveyError):
            sv.load(path)


def test_products_are_not_stored():
    frame = people(40_000).with_columns(pl.col("psu").cast(pl.String))
    model = sv.fit_glm(frame, "y", ["age", "psu", "job", cross("age", "psu"), cross("psu", "job")])
    tracemalloc.start()
    model.predict(frame)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10 * 8 * frame.height
