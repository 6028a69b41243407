"""Direct standardization."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import DESIGNS, NESTED, SCHOOLS, TYPES, classic
from scipy import stats

EXPECTED = pl.read_csv(Path(__file__).parents[1] / "data" / "rates.csv")
number = pl.col("snum")
COLUMNS = {
    "won": pl.col("awards") == "Yes",
    "poor": pl.col("meals") > 40,
    "score": pl.when(number % 7 != 0).then("api00"),
    "third": pl.when(number % 11 != 0).then(number % 3),
}
THIRDS = {"third": {0: 50, 1: 30, 2: 20}}
DESIGN = NESTED.with_columns(**COLUMNS)
FIGURES = ["estimate", "se", "lower", "upper", "df", "n"]


@pytest.mark.parametrize("y", ["score", "won"])
@pytest.mark.parametrize("name", DESIGNS)
def test_against_r(name, y):
    design = DESIGNS[name].with_columns(**COLUMNS).subset(number % 13 != 0)
    table = design.mean(y, by="poor", standardize=THIRDS, details=True)
    expected = EXPECTED.filter(design=name, what=f"standardized {y}")
    columns = [column for column in ("estimate", "se", "deff") if expected[column].count()]
    np.testing.assert_allclose(table[columns], expected[columns], rtol=1e-7)


def test_shares_counts_and_spellings_agree():
    expected = DESIGN.mean("won", standardize=THIRDS)[FIGURES]
    for design, weights in (
        (DESIGN, {"2": 0.2, "0": 0.5, "1": 0.3, "9": 0}),
        (DESIGN.with_columns(pl.col("third").cast(pl.Float32)), THIRDS["third"]),
        (DESIGN.with_columns(pl.col("third").cast(str).cast(pl.Categorical)), THIRDS["third"]),
    ):
        found = design.mean("won", standardize={"third": weights})
        np.testing.assert_allclose(found[FIGURES], expected)
    levels = DESIGN.mean("awards", standardize=THIRDS)
    np.testing.assert_allclose(levels.filter(level="Yes")[FIGURES], expected)
    assert levels["estimate"].sum() == pytest.approx(1)


def test_the_rows_are_those_of_the_levels_with_weight():
    table = DESIGN.mean("won", standardize={"third": {0: 1, 1: 0, 2: 0}}, details=True)
    expected = DESIGN.subset(pl.col("third") == 0).mean("won", details=True)
    columns = ["estimate", "se", "df", "n", "cases", "deff"]
    np.testing.assert_allclose(table[columns], expected[columns])


def test_columns_cross():
    poor = {False: 1, True: 3}
    joint = {(s, p): a * b for s, a in TYPES.items() for p, b in poor.items()}
    cells = DESIGN.mean("api00", by=["stype", "poor"]).select("stype", "poor", "estimate").rows()
    expected = sum(joint[s, p] * mean for s, p, mean in cells) / sum(joint.values())
    for standard in ({"stype": TYPES, "poor": poor}, {("stype", "poor"): joint}):
        assert DESIGN.mean("api00", standardize=standard)["estimate"][0] == pytest.approx(expected)


def test_a_comparison_is_that_of_the_standardized_means():
    def standardized(group):
        inside = pl.col("poor") == group
        means = [sv.stats.mean("won", where=inside & (pl.col("third") == k)) for k in range(3)]
        return 0.5 * means[0] + 0.3 * means[1] + 0.2 * means[2]

    found = DESIGN.compare("won", "poor", standardize=THIRDS)
    expected = DESIGN.estimate(gap=standardized(True) - standardized(False))
    np.testing.assert_allclose(found["estimate", "se", "n"], expected["estimate", "se", "n"])
    with pytest.raises(sv.SurveyError, match="not a statistic"):
        DESIGN.compare(sv.stats.mean("won"), "poor", standardize=THIRDS)


@pytest.mark.parametrize("design", [DESIGN, DESIGN.jackknife()])
def test_a_group_that_lacks_a_level_has_no_estimate(design):
    design = design.subset(~((pl.col("stype") == "H") & (pl.col("third") == 2)))
    with pytest.warns(sv.SurveyWarning, match="no known value for third=2 in stype=H") as caught:
        table = design.mean("awards", by="stype", standardize=THIRDS, details=True)
    assert len(caught) == 1
    for column in ("estimate", "se", "lower", "upper", "deff"):
        assert table[column].is_null().to_list() == (table["stype"] == "H").to_list()


def test_a_level_within_one_cluster_leaves_no_interval():
    design = DESIGN.with_columns(first=number == number.min())
    with pytest.warns(sv.SurveyWarning, match="fewer than two clusters for first=True"):
        table = design.mean("api00", standardize={"first": {True: 1, False: 1}})
    assert table.select(pl.col("estimate", "se", "upper").is_null()).row(0) == (False, True, True)


@pytest.mark.parametrize(
    ("standard", "message"),
    [
        ({"stype": {"E": 1, "h": 1, "M": 1}}, "no row has 'h', and the standard lacks 'H'"),
        ({"stype": {"E": 1, "M": 1}}, "the standard lacks 'H'"),
        ({"stype": {**TYPES, "H": -1}}, "weight of 'H'"),
        ({"stype": {**TYPES, "H": float("nan")}}, "weight of 'H'"),
        ({"stype": {**TYPES, None: 1}}, "None cannot be a level"),
        ({"stype": dict.fromkeys(TYPES, 0)}, "positive weight"),
        ({"third": {0: 1, "0": 1, 1: 1, 2: 1}}, "twice"),
        ({("stype", "third"): TYPES}, "'E' cannot be a level"),
        ({"poor": {True: 1, False: 1}}, "also in by"),
        ({"type": TYPES}, "type"),
        ({"stype": [1, 2, 3]}, "each level's weight"),
        ("stype", "each level's weight"),
        ({}, "each level's weight"),
    ],
)
def test_a_wrong_standard_is_named(standard, message):
    with pytest.raises(sv.SurveyError, match=message):
        DESIGN.mean("won", by="poor", standardize=standard)


@pytest.mark.parametrize("rule", ["adjusted", "classic", "nchs"])
def test_with_no_case_the_bound_allows_for_a_heavy_level_of_few_rows(rule):
    frame = pl.DataFrame({"age": ["a"] * 10 + ["b"] * 495 + ["c"] * 495, "ill": False})
    design, standard = sv.Design(frame, intervals=rule), {"age": {"a": 0.7, "b": 0.2, "c": 0.1}}
    none = design.mean("ill", standardize=standard).row(0, named=True)
    every = design.mean(~pl.col("ill"), standardize=standard).row(0, named=True)
    in_level = stats.binomtest(0, 10).proportion_ci().high
    assert (none["estimate"], none["lower"], every["estimate"], every["upper"]) == (0, 0, 1, 1)
    assert 0.7 * in_level - 1e-9 <= none["upper"] < in_level
    assert every["lower"] == pytest.approx(1 - none["upper"])
    assert none.get("reliability", "suppress") == "suppress"


def test_classic_and_nchs_intervals_are_those_of_any_share():
    design = classic(DESIGN, "nchs")
    row = design.mean("won", standardize=THIRDS).row(0, named=True)
    p, se, n, t = row["estimate"], row["se"], row["n"], stats.t.ppf(0.975, 12)
    size = min(n, p * (1 - p) / se**2 * (stats.t.ppf(0.975, n - 1) / t) ** 2)
    assert (row["df"], row["reliability"]) == (12, "present")
    assert row["lower"] == pytest.approx(stats.beta.ppf(0.025, size * p, size - size * p + 1))
    odds = p / (1 - p) * np.exp(t * se / (p * (1 - p)))
    upper = classic(DESIGN).mean("won", standardize=THIRDS)["upper"].item()
    assert upper == pytest.approx(odds / (1 + odds))


def test_coverage_where_the_heavy_level_has_few_rows():
    random, groups, rows = np.random.default_rng(0), 400, 120
    row = np.tile(np.arange(rows), groups)
    is_old = row % 17 == 0
    frame = pl.DataFrame(
        {
            "group": np.arange(groups).repeat(rows),
            "stratum": row % 15,
            "psu": row // 15 % 2,
            "old": is_old,
            "ill": random.random(len(row)) < np.where(is_old, 0.25, 0.02),
        }
    )
    design = sv.Design(frame, strata="stratum", clusters="psu")
    table = design.mean("ill", by="group", standardize={"old": {True: 1, False: 1}})
    assert ((table["lower"] <= 0.135) & (table["upper"] >= 0.135)).mean() >= 0.93


def test_volunteers_and_assisted_estimates():
    design = sv.Design(SCHOOLS.with_columns(**COLUMNS), weights="pw")
    census = sv.datasets.load("apipop").with_columns(**COLUMNS)
    volunteers, x = census.filter(number % 10 == 0), ["meals", "stype"]
    shares = {level: count / 6194 for level, count in TYPES.items()}
    by_hand = sum(w * sv.stats.mean("won", where=pl.col("stype") == k) for k, w in shares.items())
    for result, y in (
        (sv.pseudo_weights(volunteers, design, x), ["won"]),
        (sv.mass_impute(volunteers, design, "won", x, learner="glm"), []),
        (sv.doubly_robust(volunteers, design, "won", x, learner="glm"), []),
        (sv.model_assisted(design, census, "won", x, learner="glm"), []),
    ):
        table = result.mean(*y, by="poor", standardize={"stype": TYPES}, details=True)
        cells = result.mean(*y, by=["poor", "stype"])["estimate"].to_numpy().reshape(2, 3)
        np.testing.assert_allclose(table["estimate"], cells @ list(shares.values()))
        np.testing.assert_allclose(table["se"], result.estimate(by="poor", rate=by_hand)["se"])
        assert (table["lower"] < table["estimate"]).all()
        assert table["deff"].is_not_null().all()
