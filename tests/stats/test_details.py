"""Cases, design effects, effective sizes and coefficients of variation."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import DESIGNS, NESTED, SCHOOLS

EXPECTED = pl.read_csv(Path(__file__).parents[1] / "data" / "rates.csv")
COLUMNS = {
    "won": pl.col("awards") == "Yes",
    "poor": pl.col("meals") > 40,
    "score": pl.when(pl.col("snum") % 7 != 0).then("api00"),
}
DETAILS = ["cases", "deff", "effective_n", "cv"]


@pytest.mark.parametrize("name", DESIGNS)
def test_design_effects_are_rs(name):
    design = DESIGNS[name].with_columns(**COLUMNS)
    for statistic in ("mean", "total"):
        for y in ("score", "won"):
            table = getattr(design, statistic)(y, by="poor", details=True)
            expected = EXPECTED.filter(design=name, what=f"svy{statistic} {y}")
            np.testing.assert_allclose(table["deff"], expected["deff"], rtol=1e-7)
            np.testing.assert_allclose(table["effective_n"], table["n"] / expected["deff"], 1e-7)
            np.testing.assert_allclose(table["cv"], expected["se"] / expected["estimate"], 1e-7)


def test_cases_are_the_rows_in_the_level():
    design = NESTED.with_columns(**COLUMNS)
    counted = SCHOOLS.group_by("stype", "awards").len().sort("stype", "awards")["len"].to_list()
    for estimate in (design.mean, design.total):
        assert estimate("awards", by="stype", details=True)["cases"].to_list() == counted
        assert estimate("won", by="stype", details=True)["cases"].to_list() == counted[1::2]
        assert estimate("api00", details=True)["cases"].item() is None
    below = design.cdf("api00", 600, details=True)["cases"]
    assert (below.item(), below.dtype) == ((SCHOOLS["api00"] <= 600).sum(), pl.Int64)


def test_a_simple_random_sample_has_no_design_effect():
    design = sv.Design(SCHOOLS)
    for table in (
        design.ratio("api.stu", "enroll", details=True),
        design.cdf("api00", [500, 700], details=True),
        design.estimate(average=sv.stats.mean("api00"), details=True),
    ):
        np.testing.assert_allclose(table["deff"], 1)
        np.testing.assert_allclose(table["effective_n"], 200)
    # The groups' sizes are random, which their own n − 1 allows for a little differently.
    for scale in ("difference", "ratio"):
        table = design.compare("api00", "stype", scale=scale, details=True)
        np.testing.assert_allclose(table["deff"], 1, rtol=0.02)


def test_figures_without_meaning_are_null():
    def known(table):
        return [name for name in DETAILS if table[name][0] is not None]

    assert known(NESTED.mean(pl.col("api00") < 0, details=True)) == ["cases"]
    assert known(NESTED.mean(pl.lit(0.3), details=True)) == ["cv"]
    assert known(NESTED.quantile("api00", 0.5, details=True)) == ["cv"]
    assert known(NESTED.estimate(gini=sv.stats.gini("enroll"), details=True)) == ["cv"]
    assert known(DESIGNS["linear"].mean("stype", details=True)) == ["cases", "deff", "cv"]


def test_details_only_add_columns():
    design = NESTED.with_columns(cv=pl.col("stype"))
    plain, detailed = (design.mean("awards", by="cv", details=flag) for flag in (False, True))
    assert detailed.drop(DETAILS).rename({"by_cv": "cv"}).equals(plain)
    with pytest.raises(sv.SurveyError, match="True or False"):
        design.estimate(details=sv.stats.count(), size=sv.stats.count())


def test_volunteers_and_assisted_estimates():
    design = sv.Design(SCHOOLS.with_columns(**COLUMNS), weights="pw")
    census = sv.datasets.load("apipop").with_columns(**COLUMNS)
    volunteers = census.filter(pl.col("snum") % 10 == 0)
    for result, y, rows in (
        (sv.pseudo_weights(volunteers, design, "meals"), ["won"], volunteers),
        (sv.mass_impute(volunteers, design, "won", "meals", learner="glm"), [], volunteers),
        (sv.doubly_robust(volunteers, design, "won", "meals", learner="glm"), [], volunteers),
        (sv.model_assisted(design, census, "won", "meals", learner="glm"), [], design.data),
    ):
        counted = rows.group_by("poor").agg(pl.col("won").sum(), pl.len()).sort("poor")
        means, totals = (f(*y, by="poor", details=True) for f in (result.mean, result.total))
        p = means["estimate"]
        for table, size in ((means, 1), (totals, totals["estimate"] / p)):
            assert table["cases"].to_list() == counted["won"].to_list()
            binomial = size**2 * p * (1 - p) / (counted["len"] - 1)
            np.testing.assert_allclose(table["deff"], table["se"] ** 2 / binomial, rtol=0.05)
