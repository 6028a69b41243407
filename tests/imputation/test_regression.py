"""Pooled regressions, against mitools and against the pooled estimates."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import NESTED, STRATIFIED, classic
from imputation.implicates import MITOOLS, NAMES, assert_matches, classic_implicates, implicates
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

IMPUTED = implicates(NESTED)
MODEL = sv.fit_glm(IMPUTED, "won", ["score", "stype"])
RULES = ["adjusted", "classic"]


@pytest.mark.parametrize("name", NAMES)
def test_coefficients_match_mitools(name):
    imputed = classic_implicates(name)
    for what, y, x in (
        ("linear", "score", ["meals", "won"]),
        ("logistic", "won", ["score", "stype"]),
    ):
        model = sv.fit_glm(imputed, y, x)
        assert_matches(model.coefficients, name, what)
        expected = MITOOLS.filter(design=name, what=what)["with_first"]
        assert_allclose(model.covariance[0], expected, rtol=1e-5)


@pytest.mark.parametrize("rule", RULES)
def test_complete_columns_get_the_designs_own_fit(rule):
    design = classic(NESTED, rule)
    pooled, plain = (
        sv.fit_glm(d, "awards", ["stype", "ell"]) for d in (implicates(design), design)
    )
    assert_frame_equal(pooled.coefficients.drop("missing_info"), plain.coefficients)
    assert_frame_equal(pooled.test().drop("missing_info"), plain.test())


@pytest.mark.parametrize("rule", RULES)
def test_the_test_of_one_coefficient_is_that_of_its_row(rule):
    model = sv.fit_glm(implicates(classic(NESTED, rule)), "score", ["won", "meals"])
    columns = "p_value", "missing_info"
    assert_allclose(model.test().select(columns), model.coefficients[1:].select(columns))


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_several_labels_follow_rubins_rules(family, tmp_path):
    def fit(data):
        return sv.fit_glm(data, "stype", ["score", "won"], family=family)

    each, model = [fit(copy) for copy in IMPUTED.designs], fit(IMPUTED)
    values = np.array([copy.coefficients["estimate"] for copy in each])
    within = np.mean([copy.covariance for copy in each], axis=0)
    assert_allclose(model.coefficients["estimate"], values.mean(0))
    assert_allclose(model.covariance, within + 1.2 * np.cov(values.T))
    assert model.test()["p_value"].is_between(0, 1).all()
    model.save(tmp_path / "model.json")
    assert sv.load(tmp_path / "model.json").coefficients.equals(model.coefficients)


def test_copies_that_disagree_prove_nothing():
    shifts = [pl.col("stype") == kind for kind in "EHM"]
    copies = [STRATIFIED.with_columns(y=pl.col("api00") + 300 * shift) for shift in shifts]
    assert sv.fit_glm(sv.Imputed(copies), "y", "stype").test()["p_value"].item() > 0.5


def test_it_is_an_ordinary_glm():
    assert type(MODEL) is sv.Glm
    assert "pooled over 5 imputed copies" in repr(MODEL)
    assert_allclose(MODEL.ratios()["ratio"].log(), MODEL.coefficients["estimate"][1:])
    rows = IMPUTED.designs[0].data
    each = [sv.fit_glm(copy, "won", ["score", "stype"]).predict(rows) for copy in IMPUTED.designs]
    log_odds = [np.log(shares / (1 - shares)) for shares in (MODEL.predict(rows), *each)]
    assert_allclose(log_odds[0], np.mean(log_odds[1:], axis=0))
    for table in (MODEL.predict_mean(rows), MODEL.margins("stype"), MODEL.ratios()):
        assert table["missing_info"].is_between(0, 1, closed="none").all()
    plt.close(MODEL.plot())


def test_it_is_saved_whole_but_for_its_copies(tmp_path):
    MODEL.save(path := tmp_path / "model.json")
    loaded = sv.load(path)
    assert loaded.coefficients.equals(MODEL.coefficients)
    assert loaded.test().equals(MODEL.test())
    assert repr(loaded) == repr(MODEL)
    with pytest.raises(sv.SurveyError, match="pooled model is saved without its copies"):
        MODEL.save(path, microdata=True)


@pytest.mark.filterwarnings("ignore::survey_rs.SurveyWarning")
def test_a_level_that_is_small_in_any_copy_is_not_saved(tmp_path):
    row = pl.int_range(pl.len())
    imputed = sv.Imputed([STRATIFIED.with_columns(few=row < size) for size in (20, 2)])
    with pytest.raises(sv.SurveyError, match="'few' rests on fewer than 3"):
        sv.fit_glm(imputed, "api00", "few").save(tmp_path / "model.json")


def test_copies_must_give_the_same_terms():
    def bands(first):
        label = pl.when(pl.col("meals") < 30).then(pl.lit(first)).otherwise(pl.lit("z"))
        return STRATIFIED.with_columns(band=label.cast(pl.Enum([first, "z"])))

    with pytest.raises(sv.SurveyError, match=r"copies 1 and 2 give different terms .*band=a"):
        sv.fit_glm(sv.Imputed([bands("a"), bands("b")]), "api00", "band")
