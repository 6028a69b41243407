"""The margins that users bring."""

import datetime as dt
import re

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from scipy.optimize import linprog
from weighting.samples import AGES, SEXES, SHARES, clustered, people, shares

FRAME = people()
DESIGN = clustered(FRAME)
POPULATION = sv.Design(people(1, 5000), weights="w", census=True)


def scaled(counts, factor):
    return {level: count * factor for level, count in counts.items()}


@pytest.mark.parametrize(
    ("ages", "sexes", "size"),
    [
        ({"young": 30.0, "middle": 45.1, "old": 25.0}, {"f": 50.9, "m": 49.0}, 100),
        ({"young": 0.33, "middle": 0.33, "old": 0.33}, {"f": 0.51, "m": 0.49}, 1),
        (AGES, scaled(SEXES, 0.01), 100),
        ({"young": 30, "middle": 45, "old": 26}, scaled(SEXES, 1e4), 1e6),
    ],
)
def test_rounded_shares_are_scaled_to_one_sum(ages, sexes, size):
    raked = DESIGN.calibrate({"age": ages, "sex": sexes})
    assert raked.weights.sum() == pytest.approx(size)
    for name, given in {"age": ages, "sex": sexes}.items():
        assert shares(raked, name) == pytest.approx(scaled(given, 100 / sum(given.values())))


def test_crossed_shares_may_differ_by_their_rounding():
    def crossed(*names):
        table = POPULATION.total(pl.lit(1), by=names)
        percents = (100 * table["estimate"] / table["estimate"].sum()).round(1)
        return {names: dict(zip(table[names].rows(), percents, strict=True))}

    margins = crossed("sex", "age") | crossed("sex", "wave") | crossed("age", "wave")
    assert abs(DESIGN.calibrate(margins).weight_summary()["worst_gap"][-1]) < 0.002
    margins["sex", "age"]["f", "old"] += 3
    margins["sex", "age"]["m", "old"] -= 3
    with pytest.raises(sv.SurveyError, match="contradicts"):
        DESIGN.calibrate(margins)


@pytest.mark.parametrize("size", [1e4, 3.3e8, 8e9])
@pytest.mark.parametrize("as_margin", [False, True])
def test_a_small_contradiction_is_refused_at_any_scale(size, as_margin):
    design = DESIGN.with_columns(old=pl.col("age") == "old")
    groups = dict.fromkeys(range(12), size / 12)
    ages = {"young": size / 2, "middle": size / 2 - 1500, "old": 1500}

    def calibrated(old):
        wanted = {True: old, False: size - old} if as_margin else old
        return design.calibrate({"group": groups, "age": ages, "old": wanted})

    assert calibrated(1500).total("old")["estimate"].item() == pytest.approx(1500, rel=1e-9)
    with pytest.raises(sv.SurveyError, match=r"'old.*(1,501|8,499), contradicts .* at (1|8),500"):
        calibrated(1501)


def test_tables_from_total_are_met():
    def tables(design):
        return [
            design.total(["age", "x"]),
            design.total("sex", by="age"),
            design.total("y", by="sex"),
            design.total(pl.lit(1), by="wave"),
        ]

    raked = DESIGN.calibrate(tables(POPULATION))
    for found, wanted in zip(tables(raked), tables(POPULATION), strict=True):
        np.testing.assert_allclose(found["estimate"], wanted["estimate"], rtol=1e-9)


def test_a_crossed_margin_may_be_nested_dicts():
    flat = {(a, s): AGES[a] * SEXES[s] for a in AGES for s in SEXES}
    nested = {a: {s: flat[a, s] for s in SEXES} for a in AGES}
    weights = [DESIGN.calibrate({("age", "sex"): counts}).weights for counts in (flat, nested)]
    assert weights[0].equals(weights[1])


def test_dates_and_codes_match_by_label():
    design = DESIGN.with_columns(day=pl.date(2020, 1, "wave"), code=pl.col("wave").cast(pl.Float32))
    days = {dt.date(2020, 1, wave): 100 * wave for wave in (1, 2, 3)}
    codes = {"1": 100, 2.0: 200, np.int64(3): 300}
    raked = design.calibrate({"day": days, "code": codes})
    np.testing.assert_allclose(raked.total(pl.lit(1), by="wave")["estimate"], [100, 200, 300])


def test_a_skipped_question_is_raked_among_those_who_answered():
    schooling = {"low": 70, "high": 30}
    design = DESIGN.with_columns(again="school")
    raked = design.calibrate(SHARES | {"school": schooling, "again": schooling}, missing="keep")
    assert shares(raked, "school") == pytest.approx(schooling)
    assert shares(raked, "age") == pytest.approx(AGES)
    assert raked.mean("school")["se"].max() < 1e-9
    assert raked.bootstrap(10).mean("school")["se"].max() < 1e-9
    skipped = pl.col("school").is_null()
    before, after = (d.mean(skipped)["estimate"].item() for d in (DESIGN, raked))
    assert after == pytest.approx(before, rel=0.1)


def test_counts_of_those_who_have_a_margin_leave_the_rest_to_the_others():
    sexes, schooling = scaled(SEXES, 100), {"low": 5000, "high": 3000}
    kept = DESIGN.calibrate({"school": schooling, "sex": sexes}, missing="keep")
    counted = DESIGN.calibrate({"school": schooling | {None: 2000}, "sex": sexes})
    np.testing.assert_allclose(kept.total("school")["estimate"], [3000, 5000])
    np.testing.assert_allclose(kept.weights, counted.weights)


@pytest.mark.parametrize("numbers", [{}, {"x": 5.0}])
def test_each_wave_is_raked_as_it_would_be_alone(numbers):
    margins = SHARES | {"school": {"low": 60, "high": 40}} | numbers
    options = {"bounds": (0.4, 2), "missing": "keep"}
    together = DESIGN.calibrate(margins, within="wave", **options)
    for wave in (1, 2, 3):
        found = together.subset(pl.col("wave") == wave)
        alone = DESIGN.subset(pl.col("wave") == wave).calibrate(margins, **options)
        np.testing.assert_allclose(found.weights, alone.weights, rtol=1e-9)
        assert found.mean("y")["se"].item() == pytest.approx(alone.mean("y")["se"].item())


def test_waves_may_have_their_own_totals():
    wanted = POPULATION.total(["age", "y"], by="wave")
    raked = DESIGN.calibrate([wanted, POPULATION.mean("sex")], within="wave")
    np.testing.assert_allclose(raked.total(["age", "y"], by="wave")["estimate"], wanted["estimate"])
    women = raked.mean(pl.col("sex") == "f", by="wave")["estimate"]
    np.testing.assert_allclose(women, POPULATION.mean("sex")["estimate"][0])


COUNTS = {"sex": scaled(SEXES, 1e4)}


@pytest.mark.parametrize(
    ("totals", "options", "message"),
    [
        ({"age": AGES | {"old": 22}, "sex": SEXES}, {}, "'age' to 97, 'sex' to 100"),
        (COUNTS | {"age": scaled(AGES, 1.001e4)}, {}, "Counts must have one sum"),
        (COUNTS | {"age": {"old": 25}}, {}, "same units"),
        ({"sex": SEXES, "age": {"old": 0.25}}, {}, "same units"),
        ({"sex": SEXES, "age": {"young": 40, "old": 60}}, {}, "no count for 'middle'"),
        ({"age": AGES | {"old": 0}}, {}, "no count for 'old'"),
        ({"school": {"low": 6, "high": 4}}, {}, "'school' is null in 86 rows.*missing=.keep"),
        (COUNTS | {"school": {"low": 6e5, "high": 399e3}}, {"missing": "keep"}, "Give its shares"),
        ({"responded": 10}, {"missing": "keep"}, "total of numbers cannot"),
        ({("age", "sex"): AGES}, {}, "a label for each column"),
        ({"wave": {1: 1, "1": 2}}, {}, "wave=1 twice"),
        ({"age": [30, 45, 25]}, {}, "totals must map"),
        (FRAME, {}, "totals must map"),
        ({}, {}, "totals must map"),
        (POPULATION.mean("age", by="sex"), {}, "sum to 1 within each group"),
        (SHARES, {"within": "school"}, "a wave for every row"),
        (SHARES, {"within": "age"}, "in age=.*disagree|disagree.* in age="),
        ({("wave", "sex"): {(1, "f"): 1, (1, "m"): 1}}, {"within": "wave"}, "nothing in wave=2"),
        (SHARES, {"bounds": 3}, "a pair of factors"),
        (SHARES, {"bounds": (3, 0.3)}, "lower bound"),
        (SHARES, {"bounds": (0.01, 0.99)}, "upper bound"),
        (SHARES, {"missing": "drop"}, "missing must be one of"),
    ],
)
def test_mistakes_are_named(totals, options, message):
    with pytest.raises(sv.SurveyError, match=message):
        DESIGN.calibrate(totals, **options)


def is_feasible(frame, margins, bounds):
    weights = 100 * frame["w"].to_numpy() / frame["w"].sum()
    levels = [(name, level) for name, counts in margins.items() for level in counts]
    rows = [weights * (frame[name] == level).to_numpy() for name, level in levels]
    totals = [margins[name][level] for name, level in levels]
    return linprog(np.zeros(len(weights)), A_eq=rows, b_eq=totals, bounds=bounds).success


@pytest.mark.parametrize("method", ["raking", "linear"])
@pytest.mark.parametrize("seed", range(12))
def test_the_nearest_bounds_are_those_of_a_linear_program(seed, method):
    frame, random = people(seed, 200), np.random.default_rng(seed)
    levels = {"age": AGES, "sex": SEXES, "wave": (1, 2, 3), "group": range(12)}
    margins = {
        name: dict(zip(own, 100 * random.dirichlet([4] * len(own)), strict=True))
        for name, own in levels.items()
    }
    design, asked = sv.Design(frame, weights="w"), (0.8, 1.3 if seed % 3 else None)
    with pytest.raises(sv.SurveyError, match=r"totals for '\w+=") as error:
        design.calibrate(margins, method, bounds=asked)
    found = re.search(r"nearest that work are bounds=\((.*?), (.*?)\)", str(error.value))
    lower, upper = (None if text == "None" else float(text) for text in found.groups())
    factors = design.calibrate(margins, method, bounds=(lower, upper)).weights / frame["w"]
    factors *= frame["w"].sum() / 100
    assert lower - 1e-9 <= factors.min() < factors.max() <= (upper or np.inf) + 1e-9
    assert lower == asked[0] or not is_feasible(frame, margins, (lower + 0.011, upper))
    assert upper == asked[1] or not is_feasible(frame, margins, (lower, upper - 0.011))


def test_the_nearest_bounds_work_in_every_wave():
    with pytest.raises(sv.SurveyError, match="in wave=1") as error:
        DESIGN.calibrate(SHARES, bounds=(0.99, 1.01), within="wave")
    bounds = tuple(
        map(float, re.search(r"work are bounds=\((.*), (.*)\)", str(error.value)).groups())
    )
    raked = DESIGN.calibrate(SHARES, bounds=bounds, within="wave")
    assert shares(raked, "age") == pytest.approx(AGES)


@pytest.mark.parametrize("seed", range(40))
def test_totals_that_some_weights_have_are_met(seed):
    random = np.random.default_rng(seed)
    height, spread = random.integers(30, 400), random.uniform(0.1, 3)
    codes = {name: random.zipf(1.5, height) % random.integers(2, 15) for name in "abc"}
    frame = pl.DataFrame(
        codes | {"x": random.lognormal(0, 2, height), "w": random.lognormal(size=height)}
    )
    factors = np.exp(spread * (random.normal(size=15)[codes["a"]] + random.normal(size=height)))
    factors = factors.clip(*np.quantile(factors, [0.2, 0.8])) if seed % 2 else factors
    truth = sv.Design(frame.with_columns(pl.col("w") * factors * 1e3), weights="w", census=True)
    factors /= np.average(factors, weights=frame["w"])
    bounds = (factors.min() / 1.001, factors.max() * 1.001) if seed % 2 else None

    def tables(design):
        return [design.total("x"), *(design.total(pl.lit(1), by=name) for name in "abc")]

    raked = sv.Design(frame, weights="w", census=True).calibrate(tables(truth), bounds=bounds)
    for found, wanted in zip(tables(raked), tables(truth), strict=True):
        np.testing.assert_allclose(found["estimate"], wanted["estimate"], rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"bounds": (0.7, 1.6)}, {"missing": "keep"}])
def test_a_replicate_that_misses_a_small_level_rakes_without_it(options):
    row = pl.int_range(pl.len())
    kind = pl.when(row.is_in([3, 100, 301, 502])).then(pl.lit("rare")).otherwise("sex")
    if "missing" in options:
        kind = pl.when(row % 11 > 0).then(kind)
    margins = {"kind": {"f": 50, "m": 49.5, "rare": 0.5}, "age": AGES}
    raked = DESIGN.with_columns(kind=kind).calibrate(margins, **options)
    replicated = raked.bootstrap(300)
    assert replicated.mean("y")["se"].item() == pytest.approx(raked.mean("y")["se"].item(), 0.15)
    assert replicated.total("age")["se"].max() < 1e-8


def test_a_replicate_far_from_any_solution_is_named():
    design = DESIGN.with_columns(far=pl.col("y") + 100 * (pl.col("psu") == 0))
    raked = design.calibrate({"sex": SEXES, "far": 2000})
    with pytest.raises(sv.SurveyError, match="in replicate 1 meet"):
        raked.jackknife().mean("y")
