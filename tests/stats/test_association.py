"""Tests of association: against R on every kind of design, against `compare`, and their size."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import DESIGNS, STRATIFIED, classic
from nonprob.pairs import METHODS

EXPECTED = pl.read_csv(Path(__file__).parents[1] / "data" / "association.csv")
FIGURES = ["f", "df_numerator", "df_denominator", "p_value"]
BAND, NUMBER = pl.col("meals") // 34, pl.col("snum")
LABEL = pl.Enum(["0", "1", "2"])


def with_outcomes(design):
    capped = pl.when(pl.col("stype") == "H").then(BAND.clip(0, 1)).otherwise(BAND)
    return design.with_columns(
        poverty=BAND.cast(pl.String).cast(LABEL),
        rich=pl.col("meals") < 20,
        sparse=capped.cast(pl.String).cast(LABEL),
        gappy=pl.when(NUMBER % 7 != 0).then(BAND).cast(pl.String).cast(LABEL),
        holed=pl.when(NUMBER % 7 != 0).then("api00"),
        partial=pl.when(NUMBER % 11 != 0).then(NUMBER % 3),
    )


@pytest.mark.parametrize("name", DESIGNS)
def test_the_classic_rule_gives_what_r_does(name):
    design = classic(with_outcomes(DESIGNS[name]))
    expected = EXPECTED.filter(design=name)
    if name in ("sdr", "lonely_average"):
        # R's regression cannot take negative weights, and averages over other strata than a mean.
        expected = expected.filter(~pl.col("y").is_in(["api00", "meals", "holed"]))
    for row in expected.iter_rows(named=True):
        found = design.test(row["y"], row["by"])[FIGURES].row(0)
        np.testing.assert_allclose(found, [row[f] for f in FIGURES], rtol=1e-6, err_msg=row["y"])


@pytest.mark.parametrize("name", DESIGNS)
def test_two_groups_have_the_test_of_their_difference(name):
    design, y = with_outcomes(DESIGNS[name]), ["api00", "rich", "sch.wide"]
    expected = design.compare(y, "awards").unique("variable", keep="last", maintain_order=True)
    found = design.test(y, "awards")
    np.testing.assert_allclose(found["p_value", "n"], expected["p_value", "n"])


@pytest.mark.parametrize("method", METHODS)
def test_volunteers(method):
    result = method(y=["spend", "party"])
    found = result.test("spend", "side")["p_value"]
    np.testing.assert_allclose(found, result.compare("spend", "side")["p_value"])
    # The groups differ by 0.4 and 0.8 in a signal that has noise of 0.6, or of 1 for the party.
    tests = result.test(["spend", "party"], "group")
    assert (tests["p_value"] < 0.05).all()
    assert (tests["df_numerator"] <= pl.Series([2, 4])).all()


def test_model_assisted():
    census = sv.datasets.load("apipop")
    assisted = sv.model_assisted(STRATIFIED, census, "api00", "api99", learner="glm")
    found, expected = assisted.test(by="awards"), assisted.compare(by="awards")
    np.testing.assert_allclose(found["p_value"], expected["p_value"])
    assert assisted.test(by="stype")["p_value"].item() < 0.001


@pytest.mark.parametrize("rule", [classic, lambda design: design])
def test_the_order_of_levels_and_groups_and_the_units_do_not_matter(rule):
    design = rule(with_outcomes(DESIGNS["nested"]))
    turned = design.with_columns(
        pl.col("sparse").cast(pl.String).cast(pl.Enum(["1", "2", "0"])),
        rich=~pl.col("rich"),
        api00=1e6 - pl.col("api00") * 1e3,
        partial=(pl.col("partial") + 1) % 3,
    )
    y = ["sparse", "rich", "api00"]
    np.testing.assert_allclose(*(d.test(y, "partial")[FIGURES] for d in (design, turned)))


def test_rows_with_a_null_group_are_left_out():
    design = with_outcomes(DESIGNS["nested"])
    known = design.subset(pl.col("partial").is_not_null())
    found, expected = (d.test(["api00", "gappy"], "partial") for d in (design, known))
    np.testing.assert_allclose(found[[*FIGURES, "n"]], expected[[*FIGURES, "n"]])


def test_a_group_in_one_cluster_is_left_out_with_a_warning():
    group = pl.when(pl.col("dnum") == 716).then(pl.lit("one")).otherwise(pl.col("stype").cast(str))
    design = DESIGNS["clustered"].with_columns(group=group)
    with pytest.warns(sv.SurveyWarning, match="leaves out group=one"):
        found = design.test("api00", "group")
    expected = design.subset(pl.col("group") != "one").test("api00", "group")
    np.testing.assert_allclose(found[[*FIGURES, "n"]], expected[[*FIGURES, "n"]])


@pytest.mark.parametrize("rule", [classic, lambda design: design])
@pytest.mark.parametrize("by", ["stype", "awards"])
@pytest.mark.parametrize("value", [0.1, 0, True, False, "same"])
def test_a_constant_has_no_test(rule, by, value):
    design = rule(DESIGNS["raked"]).with_columns(y=pl.lit(value))
    with pytest.warns(sv.SurveyWarning, match="No test of 'y'"):
        assert design.test("y", by)["p_value"].item() is None


def test_a_group_that_is_taken_in_full_is_tested():
    design = DESIGNS["certainty_stratum"]
    assert design.test("api00", "stype")["n"].item() == 200
    two = design.subset(pl.col("stype") != "M")
    found, expected = two.test("api00", "stype"), two.compare("api00", "stype")
    np.testing.assert_allclose(found["p_value"], expected["p_value"])


def test_refusals():
    with pytest.raises(sv.SurveyError, match="two groups or more"):
        STRATIFIED.test("api00")
    with pytest.raises(sv.SurveyError, match="question's options"):
        STRATIFIED.test({"awards": ["both"]}, "stype")
    with pytest.raises(sv.SurveyError, match="cells; the limit is 2,000"):
        STRATIFIED.test(pl.col("cname").cast(pl.Categorical), NUMBER)


def test_noise_is_seldom_significant_and_a_difference_often_is():
    """The classic test of a number rejects a fifth of these true hypotheses."""
    random, cluster = np.random.default_rng(0), np.repeat(np.arange(30), 30)
    p_values = []
    for _ in range(200):
        group = random.integers(0, 8, 900)
        z = random.normal(0, 0.3, 30)[cluster] + random.normal(size=900)
        frame = pl.DataFrame({"w": random.lognormal(0, 0.5, 900), "g": group, "c": cluster})
        labels = np.array(list("abcd"))
        frame = frame.with_columns(
            s=cluster // 2,
            number=z,
            rare=z > 2,
            label=pl.Series(labels[np.digitize(z, [-0.4, 0.5, 2.7])]),
            shifted=pl.Series(labels[np.digitize(z + 0.5 * (group % 2), [-0.4, 0.5, 3])]),
        )
        design = sv.Design(frame, weights="w", strata="s", clusters="c")
        p_values.append(design.test(["number", "rare", "label", "shifted"], "g")["p_value"])
    *sizes, power = np.mean(np.array(p_values) < 0.05, axis=0)
    assert max(sizes) <= 0.07
    assert power > 0.8
