"""Margins in many groups at once, against each group's own linearized values."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose
from regression.test_margins import FAMILIES, FIGURES, fit, people
from scipy.special import expit
from survey_rs._variance.low_rank import LowRankVariances
from survey_rs.regression.influence import Influence

pytestmark = pytest.mark.filterwarnings("ignore::survey_rs.SurveyWarning")

ROW = pl.int_range(pl.len())
FRAME = people(600, clusters=300).with_columns(
    # One group has one row, one is null, and one has no weight.
    group=pl.when(ROW == 7).then(99).when(ROW % 31 > 0).then(ROW % 31),
    w=pl.when(ROW % 31 == 5).then(0).otherwise(pl.col("w") ** 3),
    age=pl.when(ROW % 23 > 0).then("age"),
    stratum=pl.col("psu") // 30,
    lonely=pl.when(pl.col("psu") % 97 == 3).then(pl.col("psu") + 10).otherwise(pl.col("psu") // 30),
    lone_row=pl.when(ROW % 97 == 3).then(ROW + 10).otherwise(ROW // 100),
    responded=ROW % 5 != 2,
    few=pl.col("psu") % 9,
    row=ROW,
    towns=50,
    homes=pl.when(pl.col("psu") % 4 == 0).then(2).otherwise(6),
)
TOTALS = {"male": {False: 3000, True: 2600}, "years": 20}


def design_of(**options):
    return sv.Design(FRAME, weights="w", **options)


def responding(design):
    return sv.adjust_nonresponse(design, "responded", "area", learner="cells")


def two_stages(**options):
    return design_of(strata="stratum", clusters=["psu", "row"], fpc=["towns", "homes"], **options)


DESIGNS = {
    "rows": design_of,
    "strata": lambda: design_of(strata="stratum").subset(pl.col("stratum") != 4),
    "two stages": two_stages,
    "unequal chances": lambda: sv.sampling.pps(FRAME, "w", 400),
    "calibrated": lambda: design_of(strata="stratum").calibrate(TOTALS),
    "few clusters": lambda: design_of(clusters="few").calibrate(TOTALS).subset(ROW > 50),
    "chain": lambda: responding(two_stages()).calibrate(TOTALS, "linear").trim(2.5),
    "lone row outside": lambda: design_of(strata="lone_row").subset(pl.col("lone_row") < 10),
}
for rule in ("certainty", "adjust", "average"):
    DESIGNS |= {
        f"{rule}, a domain": lambda rule=rule: design_of(
            strata="lonely", clusters="psu", single_cluster=rule
        ).subset(pl.col("psu") > 70),
        f"{rule}, calibrated": lambda rule=rule: design_of(
            strata="lone_row", single_cluster=rule
        ).calibrate(TOTALS),
    }


@pytest.fixture
def low_rank_calls(monkeypatch):
    calls, original = [], LowRankVariances.of
    monkeypatch.setattr(LowRankVariances, "of", lambda *a: calls.append(1) or original(*a))
    return calls


@pytest.mark.parametrize("name", DESIGNS)
def test_an_error_is_that_of_the_total_of_its_linearized_values(name, low_rank_calls):
    design = DESIGNS[name]()
    model = sv.fit_glm(design, "binomial", ["age", "male"])
    table = model.margins("age", [30, 70], by="group")
    assert low_rank_calls

    design = design.with_columns(used=design.weights > 0)
    design = design.subset(pl.col("used") & pl.col("age").is_not_null())
    data, w = design.data, design.weights.to_numpy()
    x = data.select(pl.lit(1.0), "age", "male").to_numpy()
    mu = expit(x @ model.estimates)
    information = x.T * (w * mu * (1 - mu)) @ x
    influence = np.linalg.solve(information, x.T * (data["binomial"].to_numpy() - mu))
    known = table.filter(pl.col("se").is_not_null())
    assert known.height >= 58
    for group, age, estimate, se in known["group", "age", "estimate", "se"].rows():
        inside = data["group"].eq_missing(group).to_numpy() / 1.0
        inside /= inside @ w
        moved = x * [1, 0, 1] + [0, age, 0]
        risks = expit(moved @ model.estimates)
        z = inside * (risks - estimate) + (inside * w * risks * (1 - risks)) @ moved @ influence
        assert estimate == pytest.approx(inside * w @ risks, rel=1e-9)
        assert se == pytest.approx(design.with_columns(z=z).total("z")["se"].item(), rel=1e-9)


@pytest.mark.parametrize("name", ["rows", "few clusters", "chain"])
@pytest.mark.parametrize(
    ("family", "scale"),
    list(zip(FAMILIES, ["difference", "ratio", None, "difference", None], strict=True)),
)
def test_intervals_are_those_of_a_pass_for_each_group(family, scale, name, monkeypatch):
    model = fit(DESIGNS[name](), family, ["age", "male", "area"])

    def figures(*, is_low_rank):
        monkeypatch.setattr(Influence, "is_slow_for", lambda *_: is_low_rank)
        passes = 0 if is_low_rank else np.inf
        monkeypatch.setattr("survey_rs.regression.leverage.PASSES_PER_COLUMN", passes)
        return model.margins("area", by="group", scale=scale)[FIGURES]

    expected = figures(is_low_rank=False)
    assert_allclose(figures(is_low_rank=True), expected, rtol=1e-9)
    monkeypatch.setattr("survey_rs._variance.totals.BATCH_CELLS", 12 * model.n)
    monkeypatch.setattr("survey_rs._variance.low_rank.BATCH_CELLS", 400)
    monkeypatch.setattr("survey_rs.regression.averages.BATCH_CELLS", 1)
    assert_allclose(figures(is_low_rank=True), expected, rtol=1e-9)
