"""Korn and Graubard's intervals, and the standards for presenting a share."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import DESIGNS, SCHOOLS, classic
from scipy import stats

EXPECTED = pl.read_csv(Path(__file__).parents[1] / "data" / "rates.csv")
WON = pl.col("awards") == "Yes"


def exact(cases, rows):
    return tuple(stats.binomtest(cases, rows).proportion_ci())


@pytest.mark.parametrize("name", DESIGNS)
def test_the_interval_is_rs_beta_until_the_size_passes_the_rows(name):
    found = classic(DESIGNS[name], "nchs").mean(WON).row(0, named=True)
    expected = EXPECTED.filter(design=name, what="beta").select("lower", "upper").row(0)
    p, n = found["estimate"], found["n"]
    capped = stats.beta.ppf([0.025, 0.975], [n * p, n * p + 1], [n - n * p + 1, n - n * p])
    widest = min(expected[0], capped[0]), max(expected[1], capped[1])
    assert (found["lower"], found["upper"]) == pytest.approx(widest, rel=1e-7)


def even(cases, rows, clusters=None):
    """Cases dealt in turn to equal clusters, so that the effective size is about the rows."""
    frame = pl.DataFrame(
        {"y": np.arange(rows) < cases, "psu": np.arange(rows) % (clusters or rows)}
    )
    return sv.Design(frame, clusters="psu", intervals="nchs")


@pytest.mark.parametrize(
    ("cases", "rows", "clusters", "verdict"),
    [
        (0, 29, None, "suppress"),
        (25, 29, None, "suppress"),  # Narrow enough, but of too few rows.
        (28, 32, None, "present"),
        (1, 200, None, "present"),  # Narrow, though many times its own size.
        (20, 40, None, "suppress"),  # 0.33 wide.
        (25, 50, None, "present"),  # 0.29 wide.
        (9, 100, None, "suppress"),  # 136% of the share.
        (11, 100, None, "present"),  # 121%.
        (0, 50, None, "suppress"),
        (0, 100, None, "review"),
        (100, 100, None, "review"),
        (144, 720, 8, "review"),
        (144, 720, 9, "present"),
    ],
)
def test_each_rule(cases, rows, clusters, verdict):
    design = even(cases, rows, clusters)
    assert design.mean("y")["reliability"].item() == verdict
    assert design.mean("y", confidence=0.5)["reliability"].item() == verdict


@pytest.mark.parametrize("cases", [0, 20, 200])
def test_with_no_variance_the_size_is_the_rows(cases):
    found = even(cases, 200, 10).mean("y").select("lower", "upper").row(0)
    assert found == pytest.approx(exact(cases, 200))


def test_a_share_with_no_interval_is_suppressed():
    with pytest.warns(sv.SurveyWarning, match="no interval"):
        table = even(100, 400, 2).mean("y", by="psu")
    assert table.select("upper", "reliability").rows() == [(None, "suppress")] * 2


def test_every_share_is_rated_and_nothing_else():
    design = classic(DESIGNS["nested"], "nchs")
    low = pl.col("api00") <= 600
    columns = ["lower", "upper", "reliability"]
    expected = design.mean(low).select(columns).row(0)
    labelled = design.mean(pl.when(low).then(pl.lit("a")).otherwise(pl.lit("b")))
    named = design.estimate(share=sv.stats.mean(low))
    for table in (design.cdf("api00", 600), design.mean(low.cast(int)), labelled, named):
        assert table.select(columns).row(0) == pytest.approx(expected)
    others = [design.total(low), design.quantile("api00", 0.5), design.compare(low, "stype")]
    for table in [design.mean("api00"), *others]:
        assert table["reliability"].dtype == pl.String
        assert table["reliability"].is_null().all()
    assert "reliability" not in classic(design).mean(low).columns


def test_a_trees_leaves_take_the_interval():
    design = classic(DESIGNS["stratified"], "nchs").with_columns(won=WON)
    tree = sv.fit_tree(design, "won", "sch.wide")
    expected = design.mean("won", by="sch.wide")["lower", "upper"]
    np.testing.assert_allclose(tree.leaves.sort("estimate")["lower", "upper"], expected)


def test_volunteers_and_assisted_estimates_follow_their_design():
    design = sv.Design(SCHOOLS.with_columns(won=WON), weights="pw", intervals="nchs")
    census = sv.datasets.load("apipop").with_columns(won=WON)
    volunteers = census.filter(pl.col("snum") % 10 == 0)
    for table in (
        sv.pseudo_weights(volunteers, design, "meals").mean("won"),
        sv.mass_impute(volunteers, design, "won", "meals", learner="glm").mean(by="stype"),
        sv.doubly_robust(volunteers, design, "won", "meals", learner="glm").mean(),
        sv.model_assisted(design, census, "won", "meals", learner="glm").mean(),
    ):
        row = table.row(0, named=True)
        p, n = row["estimate"], row.get("n_sample", row["n"])
        discount = (stats.t.ppf(0.975, n - 1) / stats.t.ppf(0.975, row["df"])) ** 2
        size = min(n, p * (1 - p) / row["se"] ** 2 * discount)
        assert row["upper"] == pytest.approx(stats.beta.ppf(0.975, size * p + 1, size - size * p))
        assert row["reliability"] == "present"
