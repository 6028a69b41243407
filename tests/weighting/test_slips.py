"""Figures in the wrong units, and other inputs that would give plausible wrong weights."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from weighting.samples import AGES, SEXES, SHARES, by_age, clustered, people

FRAME = people().with_columns(size=pl.col("x").exp(), owns=pl.col("x") > 0.5, net=pl.col("x") + 1)
AREA = pl.col("size") + 20
DESIGN = clustered(FRAME)
BY_SEX = {"f": AGES, "m": {"young": 35, "middle": 45, "old": 20}}
BY_AGE = {
    "f": {"young": 0.5, "middle": 0.52, "old": 0.57},
    "m": {"young": 0.5, "middle": 0.48, "old": 0.43},
}


def sexes(size):
    return {"sex": {level: share * size / 100 for level, share in SEXES.items()}}


def published(design, **columns):
    frame = design.data.with_columns(design.weights).hstack(design.replicate_weights())
    replicates = sv.Replicates(
        cs.starts_with("replicate_"), "jkn", rscales=design.replicate_scales()
    )
    return sv.Design(frame.with_columns(**columns), weights="weight", replicates=replicates)


@pytest.mark.parametrize(
    ("totals", "message"),
    [
        ({("sex", "age"): BY_SEX}, r"sum to 100 within each group.*within=\['sex'\]"),
        ({("sex", "age"): BY_AGE}, r"sum to 1 within each group.*within=\['age'\]"),
        (sexes(257.3) | {"age": {"old": 25}}, "same units"),
        (sexes(257.3) | {"age": {"old": 50}}, "same units"),
        (sexes(500) | {"age": {"old": 25}}, "same units"),
        (sexes(52.4) | {"age": {"old": 28}}, "same units"),
        (sexes(5e7) | {"age": {"old": 12_500}}, "same units"),
        (sexes(300) | {"school": {"low": 60, "high": 37}}, "same units"),
        (sexes(1e5) | {"school": {"low": 60, "high": 43}}, "same units"),
        (sexes(100) | {"owns": 0.3}, "looks like a mean or a share.*here 30,"),
        (sexes(1e5) | {"owns": 30}, "looks like a mean or a share.*here 30,000"),
        (DESIGN.mean("size"), "looks like a mean"),
        ([DESIGN.total("sex"), DESIGN.mean("size", by="sex")], "looks like a mean"),
        (DESIGN.quantile("size", 0.5), "holds no totals"),
        (DESIGN.ratio("size", over=AREA), "from ratio"),
        (DESIGN.ratio(["size", "owns"], over=AREA), "from ratio"),
        (DESIGN.ratio("age", over=AREA), "from ratio"),
        (DESIGN.ratio("age", over=AREA, by="sex"), "from ratio"),
        (DESIGN.ratio("net", over=AREA), "from ratio"),
        (DESIGN.mean(["size", "owns"]), "from ratio or mean"),
        ([DESIGN.total("sex"), DESIGN.ratio("size", over=AREA, by="sex")], "from ratio"),
    ],
)
def test_what_is_no_total_is_refused(totals, message):
    with pytest.raises(sv.SurveyError, match=message):
        DESIGN.calibrate(totals, missing="keep")


def test_their_right_forms_are_met():
    by_group = DESIGN.calibrate({("sex", "age"): BY_SEX}, within="sex")
    counted = DESIGN.calibrate({("sex", "age"): BY_SEX, "sex": {"f": 100, "m": 100}})
    for design in (by_group, counted):
        old = design.total(pl.col("age") == "old", by="sex")
        assert old["estimate"].to_list() == pytest.approx([25, 20])
    raked = DESIGN.calibrate(sexes(257.3) | {"age": {"middle": 115.8}, "owns": 77})
    totals = raked.total([pl.col("age") == "middle", "owns"])
    assert totals["estimate"].to_list() == pytest.approx([115.8, 77])


def test_tables_of_totals_at_any_scale_are_met():
    shares = DESIGN.calibrate({"sex": {"f": 0.5, "m": 0.5}})
    for table in shares.total("age", by="sex"), DESIGN.mean("age"), DESIGN.total(["size", "net"]):
        by = "sex" if "sex" in table.columns else None
        met = DESIGN.calibrate(table).total(table["variable"].unique(maintain_order=True), by=by)
        assert met["estimate"].to_list() == pytest.approx(table["estimate"].to_list())
    centred = DESIGN.total("x").with_columns(estimate=1e-3)
    met = DESIGN.calibrate([DESIGN.total("sex"), centred])
    assert met.total("x")["estimate"].item() == pytest.approx(1e-3, abs=1e-4)


@pytest.mark.parametrize("upper", [95, 99.5, 60])
def test_a_percentile_or_a_weight_as_the_cap_is_refused(upper):
    with pytest.raises(sv.SurveyError, match="would cut nothing"):
        DESIGN.trim(upper)


def test_an_answer_coded_for_nonrespondents_is_pointed_out():
    design = DESIGN.with_columns(income=pl.when("responded").then("size").otherwise(-9))
    with pytest.warns(UserWarning, match="Every nonrespondent.*income"):
        sv.adjust_nonresponse(design, "responded", ["income", "age"])


def test_rows_with_only_replicate_weights_do_not_spoil_calibrated_replicates():
    design = published(
        DESIGN.jackknife(), weight=pl.when(pl.col("x") < 2).then("weight").otherwise(0)
    )
    raked = design.calibrate(SHARES)
    assert np.allclose(raked.replicate_weights().sum().row(0), 100)
    without = design.subset(pl.col("weight") > 0).calibrate(SHARES)
    assert raked.mean("y")["se"][0] == pytest.approx(without.mean("y")["se"][0])


def test_a_domain_publishes_its_own_scales_for_averaged_lone_clusters():
    frame = FRAME.with_columns(stratum=pl.when(pl.col("psu") == 0).then(9).otherwise("stratum"))
    design = clustered(frame, single_cluster="average").subset(pl.col("stratum") != 2)
    linearized = design.total("y")["se"][0]
    assert published(design.jackknife()).total("y")["se"][0] == pytest.approx(linearized)


def test_threads_agree_on_the_rank_of_published_replicates():
    for _ in range(10):
        design = published(DESIGN.jackknife())
        domains = [design.subset(pl.col("y").is_not_null()) for _ in range(4)]
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda domain: domain.degrees_of_freedom, domains)) == [15] * 4


def test_selection_carries_the_steps_as_replicates_do():
    random, height = np.random.default_rng(0), 3000
    psu = np.arange(height) // 10
    age = random.choice(3, 300)[psu]
    columns = {
        "psu": psu,
        "age": np.array(list(AGES))[age],
        "x": age + random.normal(size=height),
        "responded": random.random(height) < 0.5 + 0.2 * age,
    }
    frame = pl.DataFrame(columns).with_columns(
        y=pl.col("x") + 6 * (pl.col("age") == "young") + random.normal(size=height)
    )
    design = by_age(sv.Design(frame, clusters="psu")).calibrate({"age": AGES})
    linearized, replicated = (
        sv.fit_penalized(each, "y", "x").tuning.design_effects
        for each in (design, published(design.jackknife()))
    )
    assert linearized[0] == pytest.approx(replicated[0], rel=0.05)


def test_margins_that_explain_nothing_do_not_lower_the_price_of_a_variable():
    random, psu, effects = np.random.default_rng(0), np.arange(600) // 20, []
    for _ in range(40):
        x, y = random.normal(size=(2, 600)) + random.normal(size=(2, 30))[:, psu]
        level = np.where(random.random(600) < 0.7, psu % 12, random.integers(12, size=600))
        frame = pl.DataFrame({"psu": psu, "level": level, "x": x, "y": x + y})
        plain = sv.Design(frame, clusters="psu")
        raked = plain.calibrate({"level": dict(frame["level"].value_counts().rows())})
        fits = (sv.fit_penalized(design, "y", "x") for design in (plain, raked))
        effects.append([fit.tuning.design_effects[0] for fit in fits])
    before, after = np.mean(effects, axis=0)
    assert after == pytest.approx(before, rel=0.15)
