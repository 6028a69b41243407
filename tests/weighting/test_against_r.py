"""Weights and standard errors beside those that tests/r/weighting.R found."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import CLUSTERED, MARGINS, TYPES

IN_R = pl.read_csv(Path(__file__).parents[1] / "data" / "weighting.csv", infer_schema_length=None)
SCHOOLS = CLUSTERED.with_columns(
    asked=pl.when(pl.col("snum") % 5 > 0).then(pl.col("awards") == "Yes"),
    poor=pl.col("meals") > 50,
    responded=pl.col("snum") % 3 > 0,
)
WIDE = {"sch.wide": MARGINS["sch.wide"]}
CROSSED = {
    ("stype", "sch.wide"): {
        **{("E", "No"): 472, ("H", "No"): 334, ("M", "No"): 266},
        **{("E", "Yes"): 3949, ("H", "Yes"): 421, ("M", "Yes"): 752},
    },
    "awards": {"No": 2027, "Yes": 4167},
}
EACH_WAVE = {
    "stype": {"E": 0.7 * 6194, "H": 0.1 * 6194, "M": 0.2 * 6194},
    "sch.wide": {"No": 0.2, "Yes": 0.8},
}


def respondents():
    frame = SCHOOLS.data.with_columns(pw=6194 / 183)
    sample = sv.Design(frame, weights="pw", clusters="dnum").jackknife()
    return sv.adjust_nonresponse(sample, "responded", "stype", learner="cells")


DESIGNS = {
    "bounded_raking": lambda: SCHOOLS.calibrate(MARGINS, bounds=(0.6, 1.7)),
    "upper_bound": lambda: SCHOOLS.calibrate(MARGINS, bounds=(None, 1.65)),
    "bounded_linear": lambda: SCHOOLS.calibrate(MARGINS, "linear", bounds=(0.6, 1.7)),
    "crossed": lambda: SCHOOLS.calibrate(CROSSED),
    "partial": lambda: SCHOOLS.calibrate(WIDE | {"stype": {"H": 755}}),
    "nulls": lambda: SCHOOLS.calibrate(
        {"stype": TYPES, "asked": {True: 60, False: 40}}, missing="keep"
    ),
    "within": lambda: SCHOOLS.calibrate(EACH_WAVE, within="poor"),
    "nonresponse": respondents,
    "nonresponse_raked": lambda: respondents().calibrate(WIDE),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_weights_and_errors_equal_those_of_r(name):
    design, expected = DESIGNS[name](), IN_R.filter(design=name)
    np.testing.assert_allclose(design.weights, expected.filter(what="weight")["value"], rtol=1e-9)
    found = [design.mean("api00")["se"].item(), design.total("enroll")["se"].item()]
    np.testing.assert_allclose(found, expected.filter(what="se")["value"], rtol=1e-8)


def test_the_bounds_of_those_designs_bind():
    factors = DESIGNS["bounded_raking"]().weights / (6194 / 183)
    assert (factors.min(), factors.max()) == pytest.approx((0.6, 1.7))
