"""Each method estimates what a design's own methods would give on the population."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from nonprob.pairs import (
    CENSUS,
    FRAME,
    METHODS,
    REFERENCE,
    SAMPLE,
    assert_same,
    draw,
    mass,
    pseudo,
)
from survey_rs import stats

each = pytest.mark.parametrize("method", METHODS)
#: `keen` goes with the outcome beyond x, and `choice` is asked more often of the old.
COLUMNS = {
    "keen": pl.col("spend") + 60 * (pl.col("side") == "left") > 70,
    "choice": pl.when((pl.col("age") > 55) | (pl.col("side") == "left")).then("votes"),
}
WHOLE = CENSUS.with_columns(**COLUMNS)
LARGE = draw(5, 3000, 10)[0].with_columns(**COLUMNS)
ROWS = WHOLE.sample(3000, seed=0).drop("spend", "votes", "party", "choice").with_columns(w=40 / 3)


def reference(*dropped):
    return sv.Design(ROWS.drop(dropped), weights="w")


def assert_near(table, truth, most_se):
    assert (
        (table["estimate"] + table["residual"] - truth["estimate"]).abs() < 3 * table["se"]
    ).all()
    assert (table["se"] < most_se).all()


@each
@pytest.mark.parametrize("dropped", [(), ("keen",)], ids=["both", "volunteers"])
def test_groups_outside_x_have_their_own_means(method, dropped):
    result, census = method(LARGE, reference(*dropped)), sv.Design(WHOLE)
    by = ["keen", "owner"]
    assert_near(result.mean("spend", by), census.mean("spend", by), 2.5)
    assert_near(result.total("spend", "keen"), census.total("spend", "keen"), 50_000)
    assert_near(result.quantile("spend", 0.5, "keen"), census.quantile("spend", 0.5, "keen"), 2)
    assert_near(result.compare("spend", "keen"), census.compare("spend", "keen"), 2)
    some = {"mean": stats.mean("spend", where="keen"), "count": stats.count(where="keen")}
    assert_near(result.estimate(**some), census.estimate(**some), 500)
    assert result.test("spend", "keen")["p_value"][0] < 1e-9
    table = result.table("spend", ["keen", "group"]).frame.filter(by="keen")
    assert table["n"].to_list() == LARGE["keen"].value_counts().sort("keen")["count"].to_list()


@each
def test_a_column_that_only_the_reference_has_leaves_the_others_their_effect(method):
    result = method(LARGE, reference().with_columns(letter="group"))
    with pytest.warns(sv.SurveyWarning, match="no column 'letter'"):
        table = result.mean("spend", ["keen", "letter"])
    expected = result.mean("spend", ["keen", "group"])
    assert np.allclose(table["estimate"], expected["estimate"], atol=0.5)
    assert table["n"].is_null().all()


@each
def test_a_routed_question_is_of_those_who_would_be_asked(method):
    result, census = method(LARGE, reference(), "choice"), sv.Design(WHOLE)
    for name, most_se in ("mean", 0.025), ("total", 400):
        found, truth = (getattr(each, name)("choice", "group") for each in (result, census))
        assert_near(found, truth, most_se)
    assert result.mean("choice")["n"][0] == LARGE["choice"].count()
    with pytest.warns(sv.SurveyWarning, match="no volunteers who answered"):
        table = result.mean("choice", ["side", pl.col("age") > 55])
    assert table["estimate"].is_null().to_list() == [False, False, True, False]


@each
def test_routing_by_x_alone_shows_in_means_and_quantiles(method):
    asked = pl.when(pl.col("group") == "c").then("spend")
    options = {} if method is pseudo else {"learner": "glm"}
    result = method(LARGE.with_columns(asked), reference(), **options)
    census = sv.Design(WHOLE.with_columns(asked))
    assert_near(result.mean("spend"), census.mean("spend"), 2)
    assert_near(result.quantile("spend", [0.2, 0.8]), census.quantile("spend", [0.2, 0.8]), 3)
    if method is not pseudo:
        assert "estimates are of those who would answer" in repr(result)
        assert np.allclose(result.imputed["spend_answered"], ROWS["group"] == "c", atol=1e-3)
        assert LARGE["group"].gather(result.matches()["sample_row"]).unique().to_list() == ["c"]


@each
def test_skipped_answers_are_imputed_on_request(method):
    gaps = SAMPLE.with_columns(pl.when(pl.col("age") % 3 > 0).then("spend"))
    found, expected = method(gaps, missing="impute"), method(gaps.drop_nulls())
    assert found.total("spend")["estimate"].equals(expected.total("spend")["estimate"])
    assert found.total("spend")["estimate"][0] > 1.3 * method(gaps).total("spend")["estimate"][0]


@each
def test_a_share_is_the_same_by_every_route(method):
    result = method(y=["votes", "spend", "party"])
    for by in None, "side":
        share, below = result.mean("votes", by), result.cdf("votes", 0, by)
        np.testing.assert_allclose(
            below["estimate", "upper"], 1 - share["estimate", "lower"].to_numpy()
        )
        assert_same(result.mean(pl.col("spend") <= 60, by), result.cdf("spend", 60, by))
        assert_same(
            result.mean(pl.col("party") == "red", by), result.mean("party", by).filter(level="red")
        )


@each
def test_n_counts_volunteers(method):
    table = method().mean("spend", "side")
    assert table["n"].to_list() == table["n_sample"].to_list()
    for name, frame in ("n", SAMPLE), ("n_reference", FRAME):
        assert table[name].to_list() == frame["side"].value_counts().sort("side")["count"].to_list()


@each
def test_a_total_of_nobody_is_zero(method):
    nobody = pl.col("age") > 200
    named = {"count": stats.count(where=nobody), "spent": stats.total("spend", where=nobody)}
    named["voters"] = stats.total("votes", where=nobody)
    table = method(y=["spend", "votes"]).estimate(by="side", **named)
    assert (table["estimate", "se", "lower", "upper"].to_numpy() == 0).all()


@each
@pytest.mark.parametrize("types", [(pl.Int64, pl.String), (pl.String, pl.Float64)])
def test_a_standard_matches_codes_of_either_type(method, types):
    def standardized(own, other):
        code = pl.col("group").replace_strict({"a": 1, "b": 2, "c": 3})
        pair = (
            SAMPLE.with_columns(code=code.cast(own)),
            REFERENCE.with_columns(code=code.cast(other)),
        )
        return method(*pair).mean("spend", standardize={"code": {1: 0.2, 2: 0.3, 3: 0.5}})

    assert_same(standardized(*types), standardized(pl.Int64, pl.Int64))


@each
def test_a_census_table_gives_the_post_stratified_mean(method):
    cells = CENSUS.group_by("group").len()
    options = {} if method is pseudo else {"learner": "glm"}
    result = method(reference=sv.Design(cells, weights="len", census=True), x="group", **options)
    expected = sv.Design(SAMPLE).calibrate({"group": dict(cells.rows())})
    for name in "mean", "total":
        found, plain = (getattr(r, name)("spend").row(0, named=True) for r in (result, expected))
        assert found["estimate"] == pytest.approx(plain["estimate"])
        assert found["se_reference"] == 0
        assert found["se"] == pytest.approx(plain["se"], rel=0.02)


@each
def test_a_source_that_is_most_of_the_population_varies_less(method):
    population = CENSUS[:2500].with_columns(N=2500)
    options = {} if method is pseudo else {"learner": "glm"}
    result = method(population[:2000], sv.Design(population, fpc="N"), x="group", **options)
    drawn = sv.Design(population[:2000], fpc="N")
    expected = drawn.calibrate({"group": dict(population.group_by("group").len().rows())})
    assert result.total("spend")["se"][0] == pytest.approx(
        expected.total("spend")["se"][0], rel=0.02
    )
    if method is pseudo:
        other = result.design(200).total("spend")
    else:
        other = mass(
            population[:2000],
            sv.Design(population, fpc="N"),
            x="group",
            variance="bootstrap",
            **options,
        ).total()
    assert other["se"][0] == pytest.approx(expected.total("spend")["se"][0], rel=0.15)
