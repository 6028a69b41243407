"""The ways that spare a pass over the rows give what a pass for each figure would."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import (
    CLUSTERED,
    DESIGNS,
    MARGINS,
    NESTED,
    SCHOOLS,
    TWO_STAGE,
    TYPES,
    classic,
    lonely,
)
from polars.testing import assert_frame_equal
from survey_rs._inference import grouped
from survey_rs._variance import Grouping, Scheme, bins, expansion, totals

pytestmark = pytest.mark.filterwarnings("ignore::survey_rs.SurveyWarning")

UNEQUAL = sv.sampling.pps(SCHOOLS, n=90, size="enroll", seed=0)
ANSWERING = sv.adjust_nonresponse(
    sv.Design(CLUSTERED.data, weights="pw", clusters="dnum"), pl.col("snum") % 4 > 0, "stype"
)
OWN_REPLICATES = {
    f"{name}_{method}": make(design)
    for name, design in {
        "rows": DESIGNS["certainty_stratum"],
        "clusters": NESTED,
        "two_stages": TWO_STAGE,
        "lonely_adjusted": lonely("adjust"),
        "lonely_averaged": lonely("average"),
        "poststratified": CLUSTERED.calibrate({"stype": TYPES}),
        "raked_by_row": CLUSTERED.calibrate(MARGINS),
        "chained": ANSWERING.calibrate({"stype": TYPES}),
    }.items()
    for method, make in {
        "jackknife": sv.Design.jackknife,
        "draws": lambda d: d.bootstrap(37),
    }.items()
}
STEPPED = {
    "answering": ANSWERING,
    "unequal_calibrated": UNEQUAL.calibrate({"stype": TYPES}),
    **{f"calibrated_{rule}": lonely(rule).calibrate(MARGINS) for rule in ("adjust", "average")},
    "answering_with_fpc": sv.adjust_nonresponse(TWO_STAGE, pl.col("snum") % 4 > 0, "stype").trim(3),
}
EVERY = DESIGNS | OWN_REPLICATES | STEPPED | {"unequal": UNEQUAL}
every_design = pytest.mark.parametrize("design", EVERY.values(), ids=EVERY)
FIGURES = ["estimate", "se", "lower", "upper", "df", "n", "cases", "deff"]

number = pl.col("snum")
# One level holds most rows, one is rare, some rows have none, and a group lacks most levels.
LEVEL = pl.when(number % 3 > 0).then(0).when(number % 11 > 0).then(number % 7).cast(pl.String)
GROUP = pl.when(pl.col("api00") > 850).then(2).otherwise(number // 3 % 2).alias("group")


@pytest.fixture(params=[1 << 23, 50], ids=["whole", "in_batches"])
def memory(request, monkeypatch):
    for module in (totals, bins):
        monkeypatch.setattr(module, "BATCH_CELLS", request.param)


def assert_alike(together, each):
    """`each` has a table for each level or point, with a row per group."""
    expected = pl.concat(each).sort("group", maintain_order=True)
    assert_frame_equal(together[FIGURES], expected[FIGURES], rel_tol=1e-8, abs_tol=1e-9)


@every_design
@pytest.mark.parametrize("statistic", ["mean", "total"])
def test_levels_together_equal_each_as_a_condition(design, statistic, memory):
    design = design.with_columns(GROUP, level=LEVEL).subset(number % 13 > 0)

    def table(y):
        return getattr(design, statistic)(y, by="group", details=True)

    together = table("level")
    levels = together["level"].unique(maintain_order=True)
    assert len(levels) == 7
    assert_alike(together, [table(pl.col("level") == level) for level in levels])


@every_design
def test_points_together_equal_each_alone(design, memory):
    design, points = design.with_columns(GROUP), [700, 300, 1000, 550, 700, 851, 620]
    each = [design.cdf("api00", point, by="group", details=True) for point in points]
    assert_alike(design.cdf("api00", points, by="group", details=True), each)
    shares = [0.9, 0.1, 0.5, 1, 0.25]
    each = [design.quantile("api00", q, by="group", details=True) for q in shares]
    assert_alike(design.quantile("api00", shares, by="group", details=True), each)


@pytest.mark.parametrize("design", OWN_REPLICATES.values(), ids=OWN_REPLICATES)
def test_replicates_on_totals_equal_those_on_rows(design, memory, monkeypatch):
    scheme = design.subset(number % 5 > 0).scheme
    random, height = np.random.default_rng(0), len(scheme.weights)
    groups = Grouping(random.integers(0, 4, height, np.uint32), 5).where(
        random.random(height) < 0.8
    )
    values = random.normal(size=(2, height))
    every = range(scheme.replicate_count)
    found, pooled = scheme.reweighted(list(values), groups), scheme.replicate_weights(every)
    monkeypatch.setattr(Scheme, "_pools", property(lambda _: None))
    weights = np.array(scheme.replicate_weights(every))
    np.testing.assert_allclose(pooled, weights, rtol=1e-9)
    inside = groups.codes[:, None] == np.arange(5)
    expected = np.einsum("ri,ig,ki->rgk", weights, inside, values)
    np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("design", OWN_REPLICATES.values(), ids=OWN_REPLICATES)
def test_a_replicate_that_misses_a_group_leaves_it_no_weight(design):
    scheme = design.scheme
    groups = Grouping(scheme.clusters, len(scheme.structure.first.strata))
    weights = np.array(scheme.replicate_weights(range(scheme.replicate_count)))
    is_empty = weights @ (groups.codes[:, None] == np.arange(groups.count)) == 0
    found = scheme.reweighted([np.ones(len(groups.codes))], groups)[..., 0]
    assert np.array_equal(found == 0, is_empty)


@every_design
def test_the_covariance_of_many_groups_is_that_of_their_conditions(design):
    design = design.with_columns(group=number % 9)
    compared = design.compare("api00", by="group", against=0)
    means = [sv.stats.mean("api00", where=pl.col("group") == group) for group in range(9)]
    each = design.estimate(**{str(g): means[g] - means[0] for g in range(1, 9)})
    if design.scheme.structure.single_cluster in ("adjust", "average"):
        # These rules look at the strata that all the compared groups reach.
        matrix = design.covariance(**{str(group): mean for group, mean in enumerate(means)})
        variances = matrix.diagonal()[1:] + matrix[0, 0] - 2 * matrix[0, 1:]
        each = pl.DataFrame({"se": np.sqrt(variances)})
    np.testing.assert_allclose(compared["se"], each["se"], rtol=1e-8)


@pytest.mark.parametrize("design", STEPPED.values(), ids=STEPPED)
def test_steps_need_no_pass_for_each_group_or_time(design, monkeypatch):
    design = design.with_columns(group=number % 9).subset(number % 13 > 0)

    def tables():
        yield design.total("api00", by="group")
        yield design.compare("api00", by="group", against=0)
        yield pl.DataFrame(design.survival("api00", status=number % 3 > 0, by=number % 2))

    with monkeypatch.context() as patch:
        patch.delattr(Scheme, "_pulled_back")
        together = list(tables())
    monkeypatch.setattr(expansion, "MAX_WIDTH", 0)
    for found, expected in zip(together, tables(), strict=True):
        assert_frame_equal(found, expected, rel_tol=1e-7, abs_tol=1e-9)


@every_design
def test_tables_and_standardized_means_are_the_same_level_by_level(design, monkeypatch):
    design = design.with_columns(GROUP, level=LEVEL, age=number % 5).subset(number % 13 > 0)
    standard = {"age": {3: 2, 0: 1, 4: 0, 1: 5, 2: 1}}

    def tables():
        yield design.table("level", by="group").frame
        yield classic(design).test("level", by="group")
        yield design.mean(["api00", "level"], by="group", standardize=standard, details=True)
        yield design.compare("api00", by="group", standardize=standard)

    together = list(tables())
    monkeypatch.setattr(grouped, "FEW_BINS", 100)
    monkeypatch.setattr(sv.Design, "_observe_subgroups", lambda *_: None)
    for found, expected in zip(together, tables(), strict=True):
        assert_frame_equal(found, expected, rel_tol=1e-6, abs_tol=1e-7)


def test_counts_that_the_design_fixes_have_no_error():
    stratum = np.arange(70_000) % 7
    frame = pl.DataFrame({"stratum": stratum, "w": 10.1 + stratum / 3})
    design = sv.Design(frame.cast({"stratum": pl.String}), weights="w", strata="stratum")
    for table in (design.total("stratum"), design.mean("stratum")):
        assert table["se"].to_list() == [0] * 7
    assert design.compare(sv.stats.count(), by="stratum")["se"].max() == 0


def test_a_share_of_nearly_all_keeps_its_digits():
    rows = np.arange(400_000)
    frame = pl.DataFrame({"y": np.minimum(rows, 5), "cluster": rows % 20, "w": 1.1 + rows % 3})
    design = sv.Design(frame, weights="w", clusters="cluster")
    expected = design.mean(pl.col("y") == 5)["se"].item()
    assert design.mean(pl.col("y").cast(pl.String))["se"][-1] == pytest.approx(expected, rel=1e-8)
    below = design.with_columns(-pl.col("y")).cdf("y", [-5, -4, -3, -2, 0])
    assert below["se"][0] == pytest.approx(expected, rel=1e-8)
    assert below["se"][-1] == 0
