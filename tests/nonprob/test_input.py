"""Awkward input gives the clean result, or a message that names the cause."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from nonprob.pairs import (
    FRAME,
    METHODS,
    QUICK,
    REFERENCE,
    SAMPLE,
    X,
    assert_same,
    figures,
    mass,
    pseudo,
    robust,
)

ROW = pl.int_range(pl.len())
VARIANTS = [
    (mass, {}),
    (mass, {"learner": "glm"}),
    (mass, {"learner": "tree", "donors": 2}),
    (robust, {"learner": "glm", "propensity": "glm"}),
    (robust, {"learner": "scad", "propensity": QUICK}),
    (pseudo, {"calibrate": True}),
    (pseudo, {"learner": "splines", "trim": 0.95}),
]
variants = pytest.mark.parametrize(("method", "options"), VARIANTS)


def both(*columns, **named):
    frame = FRAME.with_columns(*columns, **named)
    return SAMPLE.with_columns(*columns, **named), sv.Design(frame, weights="w")


@variants
@pytest.mark.parametrize("unit", [1e-68, 1e67])
def test_values_near_the_limits(method, options, unit):
    sample, reference = both(pl.col("age") * unit)
    scaled = method(sample.with_columns(pl.col("spend") * unit), reference, **options)
    assert_same(scaled.mean("spend"), method(**options).mean("spend"), unit, rtol=1e-4)


@variants
def test_constant_null_and_repeated_predictors(method, options):
    extra = {"one": pl.lit(1), "text": pl.lit("k"), "none": pl.lit(None, float), "again": "owner"}
    result = method(*both(**extra), x=[*X, *extra], **options)
    found, expected = (r.mean("spend").row(0, named=True) for r in (result, method(**options)))
    assert found["estimate"] == pytest.approx(expected["estimate"], abs=0.5 * expected["se"])
    assert found["se"] == pytest.approx(expected["se"], rel=0.3)
    assert "nan" not in repr(result)


@variants
def test_weights_over_twelve_orders_of_magnitude(method, options):
    sample, reference = both(w=pl.lit(10.0) ** (ROW % 13))
    table = method(sv.Design(sample, weights="w"), reference, **options).mean("spend")
    assert np.isfinite(figures(table)).all()
    assert SAMPLE["spend"].quantile(0.1) < table["estimate"][0] < SAMPLE["spend"].quantile(0.9)


@variants
def test_no_reference_row_is_dropped(method, options):
    sample, reference = both(pl.when(ROW % 9 > 0).then("age"), pl.when(ROW % 11 > 0).then("group"))
    strange = pl.when(ROW == 1).then(pl.lit("z")).otherwise("group").alias("group")
    reference = reference.with_columns(strange, pl.when(ROW != 2).then("owner"))
    result = method(sample, reference, **options)
    assert np.isfinite(figures(result.mean("spend"))).all()
    assert result.overlap["unseen_levels"].to_list() == [[], ["z"], []]
    assert result.overlap["unseen_share"][1] == pytest.approx(FRAME["w"][1] / FRAME["w"].sum())
    assert result.overlap["null_share"][2] == pytest.approx(FRAME["w"][2] / FRAME["w"].sum())
    if method is not pseudo:
        assert result.imputed["spend"].is_finite().sum() == FRAME.height


@pytest.mark.parametrize("method", METHODS)
def test_a_constant_outcome_is_its_own_estimate(method):
    result = method(SAMPLE.with_columns(spend=7.0))
    for table in result.mean("spend"), result.quantile("spend", 0.5), result.cdf("spend", 7):
        assert table["estimate"][0] == pytest.approx(1 if "at" in table else 7)
    assert result.mean("spend")["se"][0] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("learner", ["xgboost", "glm", "scad", "tree"])
def test_a_handful_of_volunteers_and_a_rare_event(learner):
    few = mass(SAMPLE[:3], x=["age"], learner=learner).mean()
    assert np.isfinite(figures(few)).all()
    assert few["df"][0] < 10
    rare = robust(SAMPLE.with_columns(rare=ROW == 5), y="rare", learner=learner).mean()
    assert 0 <= rare["lower"][0] <= rare["estimate"][0] <= rare["upper"][0] < 0.2


def test_unseen_average_goes_on_past_the_limit():
    result = mass(SAMPLE.filter(pl.col("group") != "b"), unseen="average")
    means = result.imputed.group_by("group").agg(pl.mean("spend")).sort("group")["spend"]
    assert means[0] + 5 < means[1] < means[2] - 5


def test_other_units_or_nulls_in_the_reference_earn_a_warning():
    with pytest.warns(sv.SurveyWarning, match="'age' beyond the volunteers' range"):
        mass(reference=REFERENCE.with_columns(pl.col("age") * 12))
    with pytest.warns(sv.SurveyWarning, match="'age' is null in"):
        mass(reference=REFERENCE.with_columns(pl.when(ROW % 2 > 0).then("age")))


def test_selectors_expressions_and_names_that_clash():
    sample = SAMPLE.select(*X, "spend")
    assert mass(sample, x=cs.all()).mean().equals(mass().mean())
    high = mass(sample, y=(cs.starts_with("sp") + 0 > 60).alias("high"), x=cs.all())
    assert high.imputed["high"].is_between(0, 1).all()
    result = mass(reference=REFERENCE.with_columns(spend=0, residual="group"))
    assert result.imputed.columns[-3:] == ["spend", "residual", "spend_imputed"]
    with pytest.warns(sv.SurveyWarning):
        assert result.mean(by="residual").columns[0] == "by_residual"
    assert mass(y="party").imputed.columns[-3:] == ["party=blue", "party=green", "party=red"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mass(SAMPLE[:0]), "no rows"),
        (lambda: pseudo(SAMPLE[:1]), "two clusters"),
        (lambda: mass(SAMPLE.with_columns(spend=None)), "null for every volunteer"),
        (lambda: mass(SAMPLE.with_columns(spend=np.inf)), "infinite"),
        (lambda: mass(x=[*X, "spend"], reference=REFERENCE.with_columns(spend=1)), "outcome"),
        (lambda: mass(x=[*X, "votes"]), "reference must have.*'votes'"),
        (lambda: mass(*both(id=ROW.cast(str) + "k"), x=["id"]), "identifier"),
        (lambda: mass(y=ROW.cast(str).cast(pl.Categorical)), "limit is 100"),
        (lambda: mass(reference=REFERENCE.with_columns(age=pl.date(2020, 1, 1))), "Cast it"),
        (lambda: mass(learner="boost"), "learner must be one of"),
        (lambda: mass(donors=0), "donors"),
        (lambda: mass(match_on="votes"), "match_on"),
        (lambda: mass(variance="jackknife"), "variance"),
        (lambda: mass(threads=0), "threads"),
        (lambda: mass(seed=-1), "seed"),
        (lambda: mass().mean("votes"), "outcomes that were imputed"),
        (lambda: mass().mean(pl.col("spend") > pl.col("age")), "model of its own"),
        (lambda: mass().mean(confidence=95), "confidence"),
        (lambda: mass().quantile("spend"), "Give q"),
        (lambda: mass().quantile(1.5), "q must be"),
        (lambda: mass(y="party").cdf(1), "is a category"),
        (lambda: mass().tuning, "Nothing was tuned"),
        (lambda: robust(reference=sv.Design(FRAME)).total(), "population_size"),
        (lambda: robust(propensity="probit"), "propensity must be one of 'splines'"),
        (lambda: pseudo(population_size=100), "sample alone"),
        (lambda: pseudo(trim=95), "trim"),
        (lambda: sv.fit_glm(pseudo(), "votes", "age"), r"Call design\(\)"),
        (lambda: pseudo(trim=0.05), r"pass trim=0\.95"),
        (lambda: mass(reference=sv.Design(FRAME)).total(), "population_size"),
        (lambda: mass(missing="drop"), "missing must be one of"),
        (lambda: pseudo(missing="drop"), "missing must be one of"),
        (lambda: mass(learner={"votes": "glm"}), "none for the outcome 'spend'"),
        (lambda: pseudo(reference={"group": {"a": 0.5, "b": 0.5}}), r"calibrate\(margins\)"),
        (lambda: mass().mean(by="nothing"), "'nothing'"),
        (lambda: mass().estimate(n=sv.stats.count(where="nothing")), "'nothing'"),
        (lambda: pseudo().mean("spend", ["votes", pl.col("w") > 50]), "Only the volunteers have"),
        (lambda: mass().mean(by="group", pool=True), "needs 5 groups"),
        (lambda: mass().mean(pool="yes"), "pool must be"),
        (lambda: mass().sensitivity(phi=2), "phi"),
        (lambda: mass().plot(ax="left"), "matplotlib axes"),
        (lambda: pseudo(calibrate="raking"), "calibrate"),
        (lambda: pseudo().mean(), "Name the outcome"),
        (lambda: pseudo().design(10**6), "replicates"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(sv.SurveyError, match=message):
        call()
