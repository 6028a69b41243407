"""Pooled estimates, against mitools and against Rubin's rules by hand."""

import pickle

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import DESIGNS, NESTED, SCHOOLS, STRATIFIED, classic
from imputation.implicates import MITOOLS, NAMES, assert_matches, classic_implicates, implicates
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import stats

IMPUTED = implicates(NESTED)
STANDARD = {"stype": {"E": 2, "H": 1, "M": 1}}
#: A domain has its own degrees of freedom, where mitools was given the design's.
BUT_DF = ("estimate", "se", "missing_info")


@pytest.mark.parametrize("name", NAMES)
def test_estimates_match_mitools(name):
    imputed = classic_implicates(name)
    assert_matches(imputed.mean("score"), name, "mean")
    assert_matches(imputed.mean("won"), name, "shares")
    assert_matches(imputed.total("score"), name, "total")
    assert_matches(imputed.ratio("score", "api99"), name, "ratio")
    ratio = sv.stats.total("score") / sv.stats.total("api99")
    assert_matches(imputed.estimate(ratio=ratio), name, "ratio")
    assert_matches(imputed.mean("score", by="won"), name, "by", BUT_DF)
    assert_matches(imputed.compare("score", by="won"), name, "difference", BUT_DF)
    assert_matches(imputed.subset(pl.col("score") > 600).mean("meals"), name, "subset", BUT_DF)
    means = {won: sv.stats.mean("score", where=pl.col("won") == won) for won in ("No", "Yes")}
    expected = MITOOLS.filter(design=name, what="by")["with_first"]
    assert_allclose(imputed.covariance(**means)[0], expected, rtol=1e-6)


def test_the_classic_interval_is_students_on_those_degrees_of_freedom():
    row = classic_implicates("nested").mean("score").row(0, named=True)
    expected = stats.t.interval(0.95, row["df"], row["estimate"], row["se"])
    assert_allclose((row["lower"], row["upper"]), expected)


def calls(y, label):
    return {
        "mean": lambda d: d.mean([y, label], by="stype", details=True),
        "total": lambda d: d.total([y, label], details=True),
        "quantile": lambda d: d.quantile(y, [0.4, 0.6]),
        "cdf": lambda d: d.cdf(y, 650, by=label),
        "standardize": lambda d: d.mean([y, label], standardize=STANDARD),
        "compare": lambda d: d.compare([y, label], by="stype"),
        "standardized difference": lambda d: d.compare(y, by=label, standardize=STANDARD),
        "difference of medians": lambda d: d.compare(sv.stats.quantile(y, 0.5), by=label),
        "estimate": lambda d: d.estimate(
            by=label,
            gini=sv.stats.gini(y),
            percent=100 * sv.stats.cdf(y, 650),
            gap=sv.stats.mean(y) - sv.stats.mean(y).overall(),
        ),
        "table": lambda d: d.table([y, label], by="stype").frame,
    }


@pytest.mark.parametrize("design", [STRATIFIED, DESIGNS["raked_jackknife"]], ids=["plain", "raked"])
@pytest.mark.parametrize("what", calls("", ""))
def test_every_estimate_follows_rubins_rules(design, what):
    imputed, call = implicates(design), calls("score", "won")[what]
    each = [call(copy) for copy in imputed.designs]
    values, se = (np.array([table[name] for table in each]) for name in ("estimate", "se"))
    pooled = call(imputed)
    assert_allclose(pooled["estimate"], values.mean(0), rtol=1e-9)
    variances = np.square(se).mean(0) + 1.2 * values.var(0, ddof=1)
    assert_allclose(pooled["se"], np.sqrt(variances), rtol=1e-7)
    assert pooled["missing_info"].is_between(0, 1).all()
    assert pooled["estimate"].is_between(pooled["lower"], pooled["upper"]).all()
    widths = np.mean([table["upper"] - table["lower"] for table in each], axis=0)
    assert ((pooled["upper"] - pooled["lower"]).to_numpy() > 0.99 * widths).all()


@pytest.mark.parametrize("rule", ["adjusted", "classic", "nchs"])
@pytest.mark.parametrize("what", calls("", ""))
def test_complete_columns_get_the_designs_own_results(rule, what):
    design, call = classic(STRATIFIED, rule), calls("api00", "awards")[what]
    pooled, plain = call(implicates(design)), call(design)
    assert (pooled["missing_info"] == 0).all()
    # Imputed copies have one test under every rule.
    differing = ["p_value"] if what == "table" and rule != "adjusted" else []
    assert_frame_equal(pooled.drop("missing_info", *differing), plain.drop(differing))


@pytest.mark.parametrize("design", [NESTED, NESTED.jackknife()], ids=["linearized", "replicated"])
def test_a_ratio_between_groups_is_that_of_their_pooled_means(design):
    imputed = implicates(design)
    means = {won: sv.stats.mean("score", where=pl.col("won") == won) for won in ("No", "Yes")}
    no, yes = imputed.estimate(**means)["estimate"]
    slopes = np.array([-yes / no**2, 1 / no])
    ratio = imputed.compare("score", by="won", scale="ratio")
    assert_allclose(ratio["estimate"], yes / no)
    assert_allclose(ratio["se"] ** 2, slopes @ imputed.covariance(**means) @ slopes, rtol=0.01)
    assert_allclose(ratio["lower"] * ratio["upper"], ratio["estimate"] ** 2)


def test_a_test_of_two_groups_is_their_comparison():
    tested, compared = IMPUTED.test("score", by="won"), IMPUTED.compare("score", by="won")
    assert_allclose(tested["p_value"], compared["p_value"])
    assert 0 < tested["missing_info"].item() < 1


def test_copies_that_disagree_prove_nothing():
    shifts = [pl.col("stype") == kind for kind in "EHM"]
    copies = [STRATIFIED.with_columns(y=pl.col("api00") + 300 * shift) for shift in shifts]
    assert all(copy.test("y", by="stype")["p_value"].item() < 1e-6 for copy in copies)
    assert sv.Imputed(copies).test("y", by="stype")["p_value"].item() > 0.5


def test_a_level_or_a_group_that_a_copy_lacks():
    rare = pl.when(pl.col("api00") > 850).then(pl.lit("a top")).otherwise(pl.lit("rest"))
    copies = [STRATIFIED.with_columns(band=pl.lit("rest")), STRATIFIED.with_columns(band=rare)]
    imputed, top = sv.Imputed(copies), copies[1].mean("band")["estimate"][0]
    assert_allclose(imputed.mean("band")["estimate"], [top / 2, 1 - top / 2])
    named = imputed.estimate(top=sv.stats.mean("band", level="a top"))
    assert_allclose(named["estimate"], top / 2)
    with pytest.warns(sv.SurveyWarning, match="Only some imputed copies .* band=a top"):
        table = imputed.mean("api00", by="band")
    assert table["estimate"].is_null().to_list() == [True, False]


def test_a_census_has_only_the_error_of_imputing():
    table = implicates(sv.Design(SCHOOLS, census=True)).mean("score")
    assert table.select("df", "missing_info").row(0) == pytest.approx((4, 1))
    assert table["lower"].item() < table["estimate"].item()


def test_a_custom_statistic_and_a_change_of_design():
    def average(frame, weights):
        return (frame["score"] * weights).sum() / weights.sum()

    replicated = IMPUTED.map(sv.Design.jackknife)
    custom = replicated.estimate(score=sv.stats.custom(average))
    assert_allclose(custom["estimate", "se"], replicated.mean("score")["estimate", "se"])
    assert replicated.missingness.equals(IMPUTED.missingness)


def test_it_prints_and_pickles():
    assert "5 imputed copies" in repr(IMPUTED)
    assert "information is missing" in repr(IMPUTED.table("score", by="won"))
    changed = IMPUTED.missingness.filter(variable="score")["imputed"].item()
    assert changed == SCHOOLS.filter(pl.col("snum") % 3 == 0, pl.col("snum") % 151 > 0).height
    assert pickle.loads(pickle.dumps(IMPUTED)).mean("score").equals(IMPUTED.mean("score"))


@pytest.mark.parametrize(
    ("designs", "message"),
    [
        (NESTED, "two or more Designs"),
        ([NESTED], "two or more Designs"),
        ([SCHOOLS, SCHOOLS], "DataFrame"),
        (SCHOOLS, "partition_by"),
        ([NESTED, STRATIFIED], "differ in their strata"),
        ([NESTED, DESIGNS["clustered"]], "differ in their rows"),
        ([NESTED, NESTED.jackknife()], "differ in their replicates"),
        ([NESTED, classic(NESTED)], "differ in intervals="),
        ([NESTED, NESTED.with_columns(z=1)], "column 'z'"),
        ([NESTED, NESTED.with_columns(pl.col("api00").cast(pl.String))], "column 'api00'"),
    ],
)
def test_copies_must_be_one_sample(designs, message):
    with pytest.raises(sv.SurveyError, match=message):
        sv.Imputed(designs)


def test_identical_copies_earn_a_warning():
    with pytest.warns(sv.SurveyWarning, match="all hold the same values"):
        sv.Imputed([NESTED, NESTED])
