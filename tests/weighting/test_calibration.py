import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import CLUSTERED, MARGINS, STRATIFIED, TYPES

AWARDS = {"awards": {"No": 2027, "Yes": 4167}}


@pytest.mark.parametrize("method", ["raking", "linear"])
@pytest.mark.parametrize("design", [STRATIFIED, STRATIFIED.bootstrap(20)])
def test_calibrated_totals_are_met_and_have_no_variance(design, method):
    result = design.calibrate(MARGINS, method).total(["stype", "sch.wide", "api99"])
    np.testing.assert_allclose(result["estimate"], [4421, 755, 1018, 1072, 5122, 3914069], 1e-10)
    assert (result["se"] / result["estimate"]).max() < 1e-9


def test_two_calibrations_in_turn_agree_with_the_jackknife():
    design = STRATIFIED.calibrate(MARGINS).calibrate(AWARDS)
    linearized, replicated = (d.total(["api00", "comp.imp"]) for d in (design, design.jackknife()))
    np.testing.assert_allclose(linearized["se"], replicated["se"], rtol=0.06)
    assert design.total("awards")["se"].max() < 1e-6


def test_weights_that_average_one_rake_to_the_same_result():
    small = sv.Design(CLUSTERED.data.with_columns(pw=1.0), weights="pw", clusters="dnum")
    np.testing.assert_allclose(
        small.calibrate(MARGINS).weights, CLUSTERED.calibrate(MARGINS).weights, rtol=1e-8
    )


def test_a_domain_is_calibrated_to_its_own_totals():
    design = STRATIFIED.subset(pl.col("awards") == "Yes").calibrate({"stype": TYPES})
    np.testing.assert_allclose(design.total("stype")["estimate"], list(TYPES.values()))


def test_coded_and_boolean_margins_match_by_label():
    design = CLUSTERED.with_columns(code=pl.col("snum") % 2 * 1.0, poor=pl.col("meals") > 50)
    raked = design.calibrate({"code": {0: 40, 1: 60}, "poor": {True: 30, False: 70}})
    np.testing.assert_allclose(raked.total(["code", "poor"])["estimate"], [60, 30])


def test_rounded_margins_may_differ_in_the_last_digit():
    totals = {"stype": {"E": 4421e4, "H": 755e4, "M": 1018e4 + 1}, "awards": {"No": 2027e4}}
    totals["awards"]["Yes"] = 4167e4
    assert CLUSTERED.calibrate(totals).weights.sum() == pytest.approx(6194e4 + 1, rel=1e-10)


@pytest.mark.parametrize(
    ("totals", "method", "message"),
    [
        ({"stype": TYPES, "awards": {"No": 1, "Yes": 2}}, "raking", "'stype' to 6,194, 'awards'"),
        ({"stype": TYPES | {"X": 5}}, "raking", "'stype', the sample has no rows for 'X'"),
        ({"stype": {"E": 1, "H": 2}}, "raking", "no count for 'M'"),
        ({"stype": TYPES, "high": {True: 900, False: 5294}}, "raking", "'high=.*contradicts"),
        ({"stype": TYPES, "meals": 1e6}, "raking", "No raking weights meet .*'meals'"),
        ({"stype": TYPES, "meals": 6e5}, "linear", "weights negative"),
        ({"acs.k3": 1e5}, "raking", "'acs.k3' is null"),
        ({"stype": 6194}, "raking", "'stype' must hold numbers"),
    ],
)
def test_impossible_margins_are_named(totals, method, message):
    with pytest.raises(sv.SurveyError, match=message):
        CLUSTERED.with_columns(high=pl.col("stype") == "H").calibrate(totals, method)


def test_a_domain_without_weight_is_refused():
    frame = CLUSTERED.data.with_columns(pw=pl.col("pw") * (pl.col("stype") != "H"))
    empty = sv.Design(frame, weights="pw").subset(pl.col("stype") == "H")
    with pytest.raises(sv.SurveyError, match="no row with a positive weight"):
        empty.calibrate(AWARDS)


def test_raking_on_many_levels_equals_iterative_proportional_fitting():
    random = np.random.default_rng(0)
    codes = {"a": random.integers(300, size=6000), "b": random.integers(40, size=6000)}
    weights, truth = random.lognormal(size=(2, 6000))
    targets = {name: np.bincount(values, 1000 * truth) for name, values in codes.items()}
    design = sv.Design(pl.DataFrame({**codes, "w": weights}), weights="w")
    raked = design.calibrate({name: dict(enumerate(t)) for name, t in targets.items()})
    for name in [*codes] * 50:
        weights = weights * (targets[name] / np.bincount(codes[name], weights))[codes[name]]
    np.testing.assert_allclose(raked.weights, weights, rtol=1e-9)
