"""Domains, groups and nulls, against the textbook formula written out."""

import datetime as dt

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from design.designs import CLUSTERED, NESTED, SCHOOLS, STRATIFIED, classic, lonely
from polars.testing import assert_frame_equal
from scipy import stats


def random_sample(seed):
    random = np.random.default_rng(seed)
    stratum, cluster = np.divmod(random.permutation(np.arange(120) % 12), 3)
    columns = {"stratum": stratum, "cluster": cluster + 1, "group": random.integers(0, 3, 120)}
    columns["w"] = random.lognormal(size=120) * (random.random(120) > 0.1)
    columns["y"] = np.where(random.random(120) < 0.6, np.nan, random.normal(1e6, 1, 120))
    return pl.DataFrame(columns)


@pytest.mark.parametrize("seed", range(10))
def test_groups_and_nulls_keep_the_clusters_that_they_miss(seed):
    frame = random_sample(seed)
    design = sv.Design(frame, weights="w", strata="stratum", clusters="cluster")
    stratum, cluster, group, w, y = frame.to_numpy().T
    for row in classic(design).mean("y", by="group", confidence=0.9).iter_rows(named=True):
        inside = (group == row["group"]) & ~np.isnan(y) & (w > 0)
        mean = np.average(y[inside], weights=w[inside])
        scores = np.where(inside, w * (y - mean), 0) / w[inside].sum()
        totals = np.bincount((3 * stratum + cluster - 1).astype(int), scores).reshape(4, 3)
        se = np.sqrt(3 * totals.var(axis=1, ddof=1).sum())
        df = len(set((3 * stratum + cluster)[inside])) - len(set(stratum[inside]))
        assert (row["estimate"], row["se"]) == pytest.approx((mean, se), rel=1e-7)
        assert (row["df"], row["n"]) == (df, inside.sum())
        assert row["upper"] - mean == pytest.approx(stats.t.ppf(0.95, df) * se)


@pytest.mark.parametrize("seed", range(5))
def test_row_order_and_the_scale_of_the_weights_do_not_matter(seed):
    def estimates(frame):
        design = sv.Design(frame, weights="w", strata="stratum", clusters="cluster")
        return pl.concat([design.mean("y"), design.quantile("y", 0.5).drop("q")])

    frame = random_sample(seed)
    changed = frame.sample(fraction=1, shuffle=True, seed=seed).with_columns(pl.col("w") * 1e9)
    assert_frame_equal(estimates(frame), estimates(changed), rel_tol=1e-7)


def test_cluster_labels_are_nested_in_strata():
    renamed = SCHOOLS.with_columns(psu=pl.format("{}-{}-{}", "stype", "band", "psu"))
    distinct = sv.Design(renamed, weights="pw", strata=["stype", "band"], clusters="psu")
    assert_frame_equal(distinct.mean("api00"), NESTED.mean("api00"))


@pytest.mark.parametrize("design", [CLUSTERED, CLUSTERED.bootstrap(50), CLUSTERED.jackknife()])
def test_a_group_equals_the_same_subset(design):
    grouped = design.mean("api00", by="stype").filter(stype="H").drop("stype")
    assert_frame_equal(grouped, design.subset(pl.col("stype") == "H").mean("api00"))


def test_a_domain_inside_one_cluster_has_an_estimate_and_no_interval():
    with pytest.warns(sv.SurveyWarning, match="dnum=61; dnum=135") as caught:
        result = CLUSTERED.mean(["api00", "api99"], by="dnum")
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert result.select("estimate", "se", "lower").null_count().row(0) == (0, 30, 30)


def test_a_domain_with_one_cluster_per_stratum_has_a_standard_error_and_no_classic_interval():
    with pytest.warns(sv.SurveyWarning, match="no interval"):
        result = classic(NESTED).subset(pl.col("psu") == 1).mean("api00").row(0, named=True)
    assert (result["df"], result["lower"]) == (0, None)
    assert result["se"] > 0


def test_a_group_with_no_known_value_has_no_estimate():
    design = STRATIFIED.with_columns(y=pl.when(pl.col("stype") != "H").then("api00"))
    for method in (design.mean, design.total):
        with pytest.warns(sv.SurveyWarning, match="no estimate for stype=H"):
            assert method("y", by="stype")["estimate"].is_null().to_list() == [False, True, False]


def test_the_table_is_tidy():
    design = STRATIFIED.with_columns(level="yr.rnd", n=pl.when(pl.col("meals") > 30).then(1))
    result = design.mean(["api00", "awards", (pl.col("ell") > 9).alias("many")], by=["n"])
    assert result.columns == [
        "by_n",
        "variable",
        "level",
        "estimate",
        "se",
        "lower",
        "upper",
        "df",
        "n",
    ]
    assert result["by_n"].to_list() == [1, None, 1, 1, None, None, 1, None]
    assert result["level"].to_list() == [None, None, "No", "Yes", "No", "Yes", None, None]
    assert design.cdf("api00", [500, 600], by="level").columns[:4] == [
        "by_level",
        "variable",
        "level",
        "at",
    ]


def test_an_expression_is_labelled_as_itself():
    result = STRATIFIED.mean([pl.col("awards") == "No", pl.col("ell") > 9, pl.col("ell") > 30])
    assert result["variable"].to_list() == ['awards == "No"', "ell > 9", "ell > 30"]


def test_a_selector_passes_over_design_and_group_columns():
    design = sv.Design(SCHOOLS["api00", "pw", "band", "psu"], weights="pw", strata="band")
    assert design.mean(cs.numeric(), by="psu")["variable"].unique().to_list() == ["api00"]


def test_intervals_for_shares_stay_within_zero_and_one():
    rare = STRATIFIED.with_columns(flag=pl.col("api00") > 885, code=pl.col("api00") // 886)
    for result in (rare.mean(["flag", "code"]), rare.cdf("api00", [0, 885, 1000])):
        assert result["lower"].min() >= 0
        assert result["upper"].max() <= 1
    assert rare.mean("flag")["lower"][0] == rare.mean("code")["lower"][0] > 0


@pytest.mark.parametrize("shares", [(0.2, 0.32, 0.28, 0.2), (0.2, 0.305, 0.295, 0.2)])
def test_intervals_for_a_median_of_tied_values_cover(shares):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"run": np.arange(200_000) // 400, "y": random.choice(4, 200_000, p=shares)}
    )
    result = sv.Design(frame).quantile("y", 0.5, by="run")
    assert ((result["lower"] <= 1) & (result["upper"] >= 1)).mean() > 0.95


def test_a_quantile_at_the_largest_value_has_no_upper_end_unless_it_is_tied():
    with pytest.warns(sv.SurveyWarning, match="too few rows beyond a quantile"):
        result = sv.Design(pl.DataFrame({"y": range(15)})).quantile("y", 0.95)
    assert result["estimate", "se", "lower", "upper"].row(0) == (14, None, 12, None)
    capped = sv.Design(pl.DataFrame({"y": np.arange(1000).clip(max=700)})).quantile("y", 0.9)
    assert capped["estimate", "se", "lower", "upper"].row(0) == (700, 0, 700, 700)


def test_a_distribution_function_takes_dates():
    design = STRATIFIED.with_columns(day=pl.col("meals").cast(pl.Date))
    by_date = design.cdf("day", dt.date(1970, 2, 1))
    assert_frame_equal(by_date.drop("variable"), design.cdf("meals", 31).drop("variable"))


def test_a_group_of_lone_clusters_has_nothing_to_average():
    design = lonely("average").with_columns(alone=pl.col("lonely") > 3)
    with pytest.warns(sv.SurveyWarning, match="no interval for alone=True"):
        assert design.mean("api00", by="alone")["se"].is_null().to_list() == [False, True]


def test_a_share_of_zero_or_one_has_the_exact_binomial_bound():
    result = sv.Design(pl.DataFrame({"never": [False] * 50, "always": True})).mean(cs.all())
    bound = stats.beta.ppf(0.975, 1, 50)
    np.testing.assert_allclose(result["lower", "upper"], [[0, bound], [1 - bound, 1]])


def test_a_census_has_no_variance():
    census = sv.Design(SCHOOLS.with_columns(all=1.0), strata="lonely", fpc="all")
    for design in (census, census.bootstrap(20), census.jackknife()):
        assert design.mean("api00").select("se").item() == 0


def test_a_lone_cluster_is_named_unless_the_domain_avoids_it():
    design = lonely("raise")
    for attempt in (lambda: design.mean("api00"), design.bootstrap, design.jackknife):
        with pytest.raises(sv.SurveyError, match=r"Stratum lonely=\d+ has one cluster"):
            attempt()
    assert design.subset(pl.col("lonely") < 4).mean("api00")["se"][0] > 0


def test_a_design_does_not_follow_changes_to_its_frame():
    frame = SCHOOLS.clone()
    design = sv.Design(frame, weights="pw")
    before = design.mean("api00")
    frame[0, "api00"] = frame[0, "pw"] = 0
    design.data.drop_in_place("api00")
    assert_frame_equal(design.mean("api00"), before)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sv.Design(SCHOOLS, probs="pw"), r"'pw' gives an inclusion probability outside"),
        (lambda: sv.Design(SCHOOLS, weights="pw", probs="fraction"), "one weights column, or"),
        (lambda: sv.Design(SCHOOLS, fpc="fpc"), "constant within each stratum"),
        (lambda: sv.Design(SCHOOLS, strata="stype", fpc="pw"), "population of 44.21"),
        (lambda: sv.Design(SCHOOLS, clusters="acs.k3"), "'acs.k3' is null in 103 rows"),
        (lambda: sv.Design(SCHOOLS, weights="PW"), "Did you mean 'pw'"),
        (lambda: STRATIFIED.with_columns(pw=1.0), "would change 'pw'"),
        (lambda: STRATIFIED.subset(pl.col("meals") > 100), "No row meets"),
        (lambda: STRATIFIED.quantile("api00", 50), r"q must be a number in \[0, 1\]"),
        (lambda: STRATIFIED.mean("api00", confidence=95), "confidence must be"),
        (lambda: STRATIFIED.quantile("stype", 0.5), "'stype' must hold numbers"),
        (lambda: STRATIFIED.mean("flag"), "'flag' has no known value"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(sv.SurveyError, match=message):
        build()
