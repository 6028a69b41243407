"""Degrees of freedom, later stages, lone clusters, rare shares and ties."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import scipy.stats
import survey_rs as sv
from design.designs import DESIGNS, NESTED, TWO_STAGE, classic
from survey_rs._inference.intervals import critical_value

ROW = pl.int_range(pl.len())


def noise(height, **columns):
    y = np.random.default_rng(3).normal(20, 4, height)
    return pl.DataFrame({"y": y, "row": np.arange(height)}).with_columns(**columns)


def published(design):
    jackknife = design.jackknife()
    replicates = sv.Replicates(
        cs.starts_with("replicate_"), "jkn", rscales=jackknife.replicate_scales()
    )
    frame = design.data.hstack([design.weights, *jackknife.replicate_weights()])
    return sv.Design(frame, weights="weight", replicates=replicates)


def test_a_stratum_taken_in_full_gives_no_degrees_of_freedom():
    frame = noise(206, h=ROW < 200, size=pl.when(ROW < 200).then(200).otherwise(900))
    design = sv.Design(frame, strata="h", fpc="size")
    assert design.total("y")["df"].item() == pytest.approx(5)
    assert sv.fit_glm(design, "y", "h").coefficients["df"][0] == pytest.approx(5)
    assert classic(design).total("y")["df"].item() == 204


def test_a_domain_with_one_cluster_in_each_stratum_counts_the_clusters_that_it_misses():
    row = NESTED.subset(pl.col("psu") == 1).mean("api00").row(0, named=True)
    assert 3 < row["df"] < 12
    assert row["lower"] < row["estimate"] - 2 * row["se"]


def test_a_self_representing_city_counts_by_its_next_stage():
    frame = noise(
        90, city=ROW < 30, psu=ROW // 30, of=pl.when(ROW < 30).then(1).otherwise(9), m=600
    )
    design = sv.Design(frame, strata="city", clusters=["psu", "row"], fpc=["of", "m"])
    alone = sv.Design(frame[:30], fpc="m")
    figures = ["se", "lower", "df"]
    assert design.mean("y", by="city")[figures].row(1) == pytest.approx(
        alone.mean("y")[figures].row(0)
    )
    assert classic(design.subset("city")).with_columns().scheme.degrees_of_freedom == 0
    city, plain = (
        sv.fit_glm(d, "y", "row").coefficients[figures] for d in (design.subset("city"), alone)
    )
    np.testing.assert_allclose(city, plain)


def test_a_region_has_the_rank_of_its_published_replicates():
    frame = noise(1200, h=ROW // 40, psu=ROW // 20, region=ROW < 160)
    design = published(sv.Design(frame, strata="h", clusters="psu"))
    for rule in (design, classic(design)):
        assert rule.mean("y", by="region")["df"].to_list() == [26, 4]
    assert sv.fit_glm(design, "y", "region").coefficients["df"][1] == 4


@pytest.mark.parametrize("seed", range(6))
def test_the_rank_of_published_replicates_is_that_of_their_matrix(seed):
    rng = np.random.default_rng(seed)
    clusters, count = rng.integers(70, 200), rng.integers(90, 150)
    psu, weights = rng.integers(0, clusters, 5000), rng.uniform(1, 9, 5000)
    matrix = rng.poisson(1, (clusters, count))[psu] * weights[:, None]
    frame = noise(5000, w=weights, a=psu % 3, b=psu % 5 == 0).hstack(pl.DataFrame(matrix))
    replicates = sv.Replicates(cs.starts_with("column"), "bootstrap")
    design = sv.Design(frame, weights="w", replicates=replicates, intervals="classic")
    # The second round finds each set of domains among those that the design has kept.
    for by in ["a", "b", pl.col("row") >= 0, pl.col("row") < 60] * 2:
        labels = frame.select(by).to_series().to_numpy()
        ranks = [np.linalg.matrix_rank(matrix[labels == label]) for label in np.unique(labels)]
        assert design.mean("y", by=by)["df"].to_list() == [rank - 1 for rank in ranks]


@pytest.mark.parametrize("rule", ["adjusted", "classic"])
def test_a_stage_without_its_fpc_is_sampled_with_replacement(rule):
    frame = noise(60, psu=ROW // 12, of=5, w=7.0)
    design = sv.Design(frame, weights="w", clusters=["psu", "row"], fpc="of", intervals=rule)
    within = frame.group_by("psu").agg(pl.col("y").var())["y"].sum()
    assert design.total("y")["se"].item() == pytest.approx(7 * np.sqrt(12 * within))


def test_replicates_carry_every_stage():
    expected = TWO_STAGE.total("api00")["se"].item()
    assert TWO_STAGE.jackknife().total("api00")["se"].item() == pytest.approx(expected)
    design = sv.Design(
        noise(60, psu=ROW // 12, of=6, m=40), clusters=["psu", "row"], fpc=["of", "m"]
    )
    expected = design.total("y")["se"].item()
    assert design.jackknife().total("y")["se"].item() == pytest.approx(expected)
    assert design.bootstrap(4000).total("y")["se"].item() == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("rule", ["certainty", "adjust", "average"])
def test_replicates_treat_a_lone_cluster_as_linearization_does(rule):
    frame = noise(
        140, psu=ROW // 10, h=pl.when(ROW < 20).then(ROW // 10).otherwise(2 + (ROW - 20) // 30)
    )
    frame = frame.with_columns(w=1 + ROW % 7, g=(ROW < 80) & (ROW % 3 > 0), late=ROW >= 50)
    design = sv.Design(frame, weights="w", strata="h", clusters="psu", single_cluster=rule)
    for by in (None, "g", "late"):
        np.testing.assert_allclose(
            design.jackknife().total("y", by)["se"], design.total("y", by)["se"]
        )
    found, expected = (d.subset("late").total("y")["se"] for d in (design.jackknife(), design))
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("rule", ["adjusted", "classic"])
def test_no_case_has_the_binomial_bound_in_every_estimator(rule):
    frame = noise(160, g=ROW < 40, sick=(ROW > 140).cast(int), w=25.0)
    design, bound = sv.Design(frame, weights="w", intervals=rule), 1 - 0.025 ** (1 / 40)
    subset, sick = design.subset("g"), sv.stats.mean("sick", where="g")
    tree = sv.fit_tree(design, "sick", "g", min_leaf=10)
    shares = [
        design.mean("sick", by="g")["upper"][1],
        subset.mean("sick")["upper"].item(),
        subset.mean(pl.col("sick") == 1)["upper"].item(),
        subset.cdf("y", -5)["upper"].item(),
        design.estimate(sick=sick)["upper"].item(),
        subset.total("sick")["upper"].item() / 1000,
        tree.leaves.filter(estimate=0)["upper"].item(),
    ]
    assert shares == pytest.approx([bound] * len(shares))


@pytest.mark.parametrize("kind", ["stratified", "clustered", "nested_jackknife", "raked"])
def test_one_case_never_has_a_lower_upper_bound_than_none(kind):
    lightest = DESIGNS[kind].weights.arg_min()
    design = DESIGNS[kind].with_columns(one=lightest == ROW, none=False)
    for method in (design.mean, design.total):
        one, none = method(["one", "none"])["upper"]
        assert one >= none > 0


def test_a_difference_from_no_case_allows_for_the_cases_that_were_missed():
    design = sv.Design(noise(1020, small=ROW < 20, sick=(ROW >= 20) & (ROW % 25 == 0)))
    assert design.compare("sick", "small")["p_value"].item() > 0.3


@pytest.mark.parametrize("rule", ["adjusted", "classic"])
def test_a_tied_quantile_narrows_to_its_value(rule):
    def interval(counts):
        frame = pl.DataFrame({"y": np.repeat([1, 2, 3], counts)})
        return sv.Design(frame, intervals=rule).quantile("y", 0.5)["lower", "upper"].row(0)

    assert interval([3000, 3000, 4000]) == (2, 2)
    assert interval([4990, 2010, 3000]) == (1, 2)
    assert interval([3000, 2010, 4990]) == (2, 3)


def test_a_median_on_few_degrees_of_freedom_keeps_its_interval():
    adjusted, plain = (
        d.quantile("api00", 0.5).row(0, named=True) for d in (TWO_STAGE, classic(TWO_STAGE))
    )
    assert adjusted["lower"] <= plain["lower"] < plain["upper"] <= adjusted["upper"]


def test_a_total_that_cannot_be_negative_has_its_interval_on_the_log_scale():
    frame = noise(30, g=ROW < 15).with_columns(pl.when("g").then("y").otherwise(pl.col("y") - 19))
    signed, positive = sv.Design(frame).total("y", by="g")["estimate", "lower", "upper"].rows()
    assert signed[1] + signed[2] == pytest.approx(2 * signed[0])
    assert positive[1] * positive[2] == pytest.approx(positive[0] ** 2)


def test_a_rate_with_no_case_has_the_bound_of_its_count():
    design = sv.Design(noise(50, sick=False, years=2.0))
    assert design.ratio("sick", "years")["upper"].item() == pytest.approx((1 - 0.025**0.02) / 2)


def test_a_ratio_to_one_case_is_still_far_from_one():
    design = sv.Design(noise(4000, old=ROW >= 2000, sick=(ROW == 0) | (ROW >= 3500)))
    assert design.compare("sick", "old", scale="ratio")["lower"].item() > 50


def test_a_share_that_the_design_fixes_has_no_floor():
    frame = noise(60, rare=ROW < 20, w=pl.when(ROW < 20).then(1.0).otherwise(50.0))
    design = sv.Design(frame, weights="w", strata="rare")
    assert design.mean("rare")["upper"].item() == pytest.approx(20 / 2020)
    assert design.total("rare")["upper"].item() == pytest.approx(20)


def test_a_small_stratum_taken_in_full_has_an_interval_of_no_width():
    frame = noise(40, h=ROW < 10, size=pl.when(ROW < 10).then(10).otherwise(900))
    row = sv.Design(frame, strata="h", fpc="size").mean("y", by="h").row(1, named=True)
    assert row["lower"] == row["estimate"] == row["upper"]


def test_a_perfect_association_of_several_groups_has_a_test():
    design = sv.Design(noise(90, third=ROW // 30, early=ROW < 60))
    assert design.test("early", by="third")["p_value"].item() < 1e-6


@pytest.mark.parametrize("confidence", [0.01, 0.8, 0.95, 0.999999])
def test_many_critical_values_are_students(confidence):
    df = np.append(np.geomspace(0.5, 1e7, 2000), [np.inf, 0, np.nan])
    student, tail = scipy.stats.t(df), (1 - confidence) / 2
    expected = student.isf(tail)
    # Older versions of SciPy solve for t only to about 5e-9, which the tail at their t shows.
    own_error = np.nanmax(np.abs(student.sf(expected) - tail) / student.pdf(expected) / expected)
    np.testing.assert_allclose(critical_value(df, confidence), expected, 1e-9 + 3 * own_error)
