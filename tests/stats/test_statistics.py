"""Statistics against plain formulas, and their variances against numerical derivatives."""

import pickle

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import CLUSTERED, DESIGNS, NESTED, STRATIFIED, classic
from polars.testing import assert_frame_equal
from scipy import stats as distributions
from survey_rs import stats

FIGURES = ["estimate", "se", "lower", "upper", "df", "n"]
KINDS = ["stratified", "two_stage", "nested_jackknife", "fay", "raked"]


def gini(y, w):
    return w @ np.abs(y[:, None] - y) @ w / (2 * w.sum() * (w @ y))


def lorenz(y, w, q=0.4):
    order = np.argsort(y)
    people, amounts = (np.append(0, np.cumsum(v[order])) / v.sum() for v in (w, w * y))
    return np.interp(q, people, amounts)


@pytest.mark.parametrize("kind", KINDS)
def test_a_statistic_alone_is_the_designs_own_estimate(kind):
    design, high = DESIGNS[kind], pl.col("api00") > 700
    pairs = [
        (stats.mean("acs.core"), design.mean("acs.core", "awards")),
        (stats.mean(high), design.mean(high, "awards")),
        (stats.mean("both", level="No"), design.mean("both", "stype").filter(level="No")),
        (stats.total("enroll"), design.total("enroll", "awards")),
        (stats.quantile("api00", 0.5), design.quantile("api00", 0.5, "awards")),
        (stats.cdf("api00", 650), design.cdf("api00", 650, "awards")),
    ]
    for statistic, expected in pairs:
        found = design.estimate(by=expected.columns[0], it=statistic)
        assert_frame_equal(found[FIGURES], expected[FIGURES])


@pytest.mark.parametrize("kind", KINDS)
def test_where_by_and_subset_agree(kind):
    design, won = DESIGNS[kind], pl.col("awards") == "Yes"

    def named(**where):
        return {
            "gini": stats.gini("api00", **where),
            "lorenz": stats.lorenz("api00", 0.3, **where),
            "r": stats.correlation("api00", "acs.core", **where),
            "low": stats.cdf("api00", 0.9 * stats.quantile("api00", 0.5, **where), **where),
            "size": stats.total("meals", **where) / stats.count(**where),
        }

    expected = design.subset(won).estimate(**named())[FIGURES]
    assert_frame_equal(design.estimate(**named(where=won))[FIGURES], expected)
    assert_frame_equal(design.estimate(by="awards", **named()).filter(won)[FIGURES], expected)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("statistic", "formula"), [(stats.gini("y"), gini), (stats.lorenz("y", 0.4), lorenz)]
)
def test_inequality_has_its_formula_and_its_derivative(statistic, formula, seed):
    random = np.random.default_rng(seed)
    y, w = random.lognormal(2, 1, 60).round() - 2, random.lognormal(0, 0.7, 60)
    design = sv.Design(pl.DataFrame({"y": y, "w": w}), weights="w")
    scores = [(formula(y, w * (1 + d)) - formula(y, w * (1 - d))) / 2e-6 for d in 1e-6 * np.eye(60)]
    expected = formula(y, w), np.sqrt(60 * np.var(scores, ddof=1))
    assert design.estimate(it=statistic)["estimate", "se"].row(0) == pytest.approx(expected)

    plain = stats.custom(lambda frame, w: formula(frame["y"].to_numpy(), w.to_numpy()))
    own, brute = classic(design).bootstrap(30).estimate(own=statistic, brute=plain)[FIGURES].rows()
    assert own == pytest.approx(brute)


def test_a_poverty_rate_allows_for_its_estimated_line():
    random = np.random.default_rng(0)
    incomes = pl.DataFrame({"run": np.arange(600_000) // 1000, "y": random.lognormal(size=600_000)})
    rate = stats.cdf("y", 0.6 * stats.quantile("y", 0.5))
    table = sv.Design(incomes).estimate(by="run", rate=rate, fixed=stats.cdf("y", 0.6))
    moving, fixed = table.partition_by("variable")
    assert moving["se"].mean() == pytest.approx(moving["estimate"].std(), rel=0.08)
    assert moving["se"].mean() < 0.9 * fixed["se"].mean()
    truth = float(distributions.norm.cdf(np.log(0.6)))
    assert ((moving["lower"] < truth) & (truth < moving["upper"])).mean() > 0.93


def test_quantiles_covary_as_theory_says():
    design = sv.Design(pl.DataFrame({"y": np.random.default_rng(1).random(40_000)}))
    found = design.covariance(low=stats.quantile("y", 0.25), high=stats.quantile("y", 0.75))
    np.testing.assert_allclose(40_000 * found, [[3 / 16, 1 / 16], [1 / 16, 3 / 16]], rtol=0.2)


def test_groups_are_compared_in_pairs_later_minus_earlier():
    table, means = NESTED.compare("api00", "stype"), NESTED.mean("api00", "stype")
    assert table["stype", "against"].rows() == [("H", "E"), ("M", "E"), ("M", "H")]
    assert table.columns == ["stype", "against", *means.columns[1:], "p_value"]
    e, h, m = means["estimate"]
    assert table["estimate"].to_list() == pytest.approx([h - e, m - e, m - h])
    assert table["n"].to_list() == [150, 150, 100]
    against = NESTED.compare("api00", "stype", against="M")
    assert against["estimate"].to_list() == pytest.approx([e - m, h - m])
    crossed = NESTED.compare("api00", ["stype", "awards"], against=("E", "No"))
    assert crossed[0].select("awards", "against_stype", "against_awards").row(0) == (
        "Yes",
        "E",
        "No",
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_comparison_is_the_same_by_every_route(kind):
    design, poor = DESIGNS[kind], pl.col("meals") > 50
    for make in (stats.mean, stats.gini, lambda y, **where: stats.quantile(y, 0.5, **where)):
        expected = design.estimate(gap=make("api00", where=poor) - make("api00", where=~poor))
        found = design.compare(make("api00"), by=poor)
        assert_frame_equal(found[[*FIGURES, "p_value"]], expected[[*FIGURES, "p_value"]])
    assert found.columns[0] == "meals > 50"


def test_a_ratio_is_judged_on_the_log_scale():
    row = classic(CLUSTERED).compare("enroll", "awards", scale="ratio").row(0, named=True)
    t = distributions.t(row["df"])
    margin = t.ppf(0.975) * row["se"] / row["estimate"]
    assert np.log([row["lower"], row["upper"]]) == pytest.approx(
        np.log(row["estimate"]) + np.array([-margin, margin])
    )
    z = np.log(row["estimate"]) * row["estimate"] / row["se"]
    assert row["p_value"] == pytest.approx(2 * t.sf(abs(z)))


def test_groups_in_different_strata_have_welchs_test():
    frame = pl.DataFrame({"g": [0] * 6 + [1] * 30, "y": np.random.default_rng(2).normal(size=36)})
    row = sv.Design(frame, strata="g").compare("y", "g").row(0, named=True)
    welch = distributions.ttest_ind(frame["y"][6:], frame["y"][:6], equal_var=False)
    assert (row["df"], row["p_value"]) == pytest.approx((welch.df, welch.pvalue))


def test_groups_in_the_same_clusters_pool_no_degrees_of_freedom():
    row = np.arange(400)
    frame = pl.DataFrame({"c": row % 10, "g": row // 200, "y": np.sin(row**2)})
    assert sv.Design(frame, clusters="c").compare("y", "g")["df"].item() == 9


def test_a_group_in_one_cluster_gives_no_test_and_spoils_no_other():
    design = CLUSTERED.with_columns(g=pl.when(dnum=61).then(2).otherwise(pl.col("snum") % 2))
    with pytest.warns(sv.SurveyWarning, match="no interval for g=2, against=0"):
        table = design.compare("api00", "g")
    assert table["p_value"].is_null().to_list() == [False, True, True]


@pytest.mark.parametrize("design", [STRATIFIED, STRATIFIED.bootstrap(20), DESIGNS["raked"]])
def test_an_undefined_statistic_is_null_with_one_warning(design):
    high = stats.mean(pl.col("stype") == "H")
    with pytest.warns(
        sv.SurveyWarning, match="'log', 'root' there is no estimate for stype=E"
    ) as seen:
        table = design.estimate(by="stype", log=high.log(), root=(high - 0.5).sqrt(), fine=high)
    assert len(seen) == 1
    assert table["estimate"].is_null().to_list() == [True, False, True] * 2 + [False] * 3
    assert table["se"].is_null().equals(table["estimate"].is_null())
    with pytest.warns(sv.SurveyWarning, match="'never' is undefined"):
        matrix = design.covariance(never=1 / (high - high), fine=stats.mean("api00"))
    assert np.isnan(matrix).tolist() == [[True, True], [True, False]]


def test_a_replicate_with_no_logarithm_still_counts():
    frame = pl.DataFrame({"c": np.arange(100) // 10, "y": np.arange(100) < 3})
    design = sv.Design(frame, clusters="c")
    linear, replicated = (
        d.estimate(it=stats.mean("y").log()) for d in (design, design.jackknife())
    )
    assert replicated["se"].item() == pytest.approx(linear["se"].item(), rel=0.05)


def test_a_total_of_no_rows_is_zero():
    design, high = STRATIFIED, pl.col("stype") == "H"
    parts = stats.total("enroll", where=high) + stats.total("enroll", where=~high)
    found = design.estimate(by="stype", it=parts)
    assert_frame_equal(
        found["estimate", "se", "df", "n"],
        design.total("enroll", "stype")["estimate", "se", "df", "n"],
    )


def test_a_constant_has_no_correlation():
    design = STRATIFIED.with_columns(same=0.1)
    with pytest.warns(sv.SurveyWarning, match="no estimate"):
        assert design.estimate(r=stats.correlation("same", "api00"))["estimate"][0] is None


def test_a_large_mean_costs_a_variance_no_digits():
    table = STRATIFIED.estimate(a=stats.variance("ell"), b=stats.variance(pl.col("ell") + 1e9))
    assert table[FIGURES].row(1) == pytest.approx(table[FIGURES].row(0), rel=1e-6)


def test_a_statistic_pickles():
    statistic = 1 - stats.cdf("api00", stats.mean("api99").overall()).sqrt()
    copied = pickle.loads(pickle.dumps(statistic))
    assert_frame_equal(NESTED.estimate(it=copied), NESTED.estimate(it=statistic))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.estimate(), "at least one statistic"),
        (lambda d: d.estimate(a="api00"), "must be a statistic"),
        (lambda d: d.estimate(a=stats.mean("stype")), "Pass one of 'E', 'H', 'M' as level="),
        (lambda d: d.estimate(a=stats.mean("ell", level=3)), "not a category"),
        (lambda d: d.estimate(a=stats.gini("stype")), "must hold numbers"),
        (lambda d: d.estimate(a=stats.count(where="ell")), "true/false condition"),
        (lambda d: d.estimate(a=stats.custom(len)), r"bootstrap\(\) or jackknife\(\)"),
        (lambda d: d.jackknife().estimate(a=stats.custom(lambda f, w: w)), "must give a number"),
        (lambda d: stats.mean("ell") + pl.col("ell"), "combines with numbers"),
        (lambda d: stats.quantile("ell", 50), "q must be"),
        (lambda d: d.compare("ell"), "nothing to compare"),
        (lambda d: d.compare("ell", "stype", against="X"), "one of the groups, 'E', 'H', 'M'"),
        (lambda d: d.compare("ell", "stype", scale="odds"), "scale must be"),
        (lambda d: d.mean(), "Name the outcome"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(sv.SurveyError, match=message):
        call(STRATIFIED)


def test_a_multiple_of_a_share_keeps_its_interval():
    rare = stats.mean(pl.col("enroll") > 2200)
    table = STRATIFIED.estimate(share=rare, percent=100 * rare, rest=1 - rare)
    share, percent, rest = table["lower", "upper"].to_numpy()
    assert share[0] > 0
    assert (percent, rest) == (pytest.approx(100 * share), pytest.approx(1 - share[::-1]))
    assert table["p_value"][0] == pytest.approx(table["p_value"][1])


def test_rounding_is_not_taken_for_a_difference():
    raked = CLUSTERED.calibrate({"awards": {"No": 3e8, "Yes": 3e8}}).with_columns(age=80.3)
    for design in (raked, raked.jackknife()):
        tables = [
            design.compare(stats.count(), "awards"),
            design.compare("age", "stype"),
            design.estimate(gap=stats.mean("awards", level="Yes") - 0.5),
        ]
        assert all((table["p_value"].fill_null(1) > 0.99).all() for table in tables)


def test_a_gap_between_tied_medians_allows_for_the_next_value():
    counts = {"sure": [300, 500, 200], "doubtful": [200, 290, 510]}
    frames = [pl.DataFrame({"g": g, "y": np.repeat([1, 2, 3], n)}) for g, n in counts.items()]
    row = sv.Design(pl.concat(frames)).compare(stats.quantile("y", 0.5), "g").row(0, named=True)
    assert row["estimate"] == -1
    assert row["upper"] == pytest.approx(0, abs=0.01)


def test_a_poverty_rate_allows_for_a_heap_at_its_line():
    random = np.random.default_rng(0)
    population = random.lognormal(0, 0.7, 100_000)
    population[:4000] = 0.6 * 1.001 * np.median(population[4000:]) * 0.965
    truth = np.mean(population <= 0.6 * np.median(population))
    rate, hits = stats.cdf("y", 0.6 * stats.quantile("y", 0.5)), []
    for _ in range(200):
        row = sv.Design(pl.DataFrame({"y": random.choice(population, 3000)})).estimate(rate=rate)
        hits.append(row["lower"].item() <= truth <= row["upper"].item())
    assert np.mean(hits) > 0.9


def test_a_fitted_outcome_is_known_by_its_expression_and_not_by_its_label():
    census, score = sv.datasets.load("apipop"), pl.col("api00")
    fitted, alike = (score.round_sig_figs(digits) > 650 for digits in (1, 2))
    results = [
        sv.model_assisted(STRATIFIED, census, fitted.alias("high"), "meals", learner="glm"),
        sv.mass_impute(census[::9], STRATIFIED, fitted.alias("high"), "meals", learner="glm"),
    ]
    for result in results:
        same = result.estimate(a=stats.mean(fitted), b=stats.mean("high"))["estimate"]
        assert same[0] == same[1]
        with pytest.raises(sv.SurveyError, match="its own"):
            result.estimate(a=stats.mean(alike.alias("high")))
