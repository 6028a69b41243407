"""Every kind of design and estimate, against R's survey package."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from design.designs import DESIGNS, classic

EXPECTED = pl.read_csv(Path(__file__).parents[1] / "data" / "design.csv", infer_schema_length=None)
ESTIMATES = {
    "mean": lambda d: d.mean("api00"),
    "mean_with_nulls": lambda d: d.mean("acs.core"),
    "shares": lambda d: d.mean("awards"),
    "total": lambda d: d.total("enroll"),
    "counts": lambda d: d.total("comp.imp"),
    "ratio": lambda d: d.ratio("api.stu", over="enroll"),
    "mean_by": lambda d: d.mean("api00", by="awards"),
    "total_by": lambda d: d.total("meals", by="awards"),
    "domain": lambda d: d.subset(pl.col("meals") > 60).mean("api00"),
    "cdf": lambda d: d.cdf("api00", 600),
    "quantile": lambda d: d.quantile("api00", [0.41, 0.53]),
    "share_interval": lambda d: d.mean(pl.col("awards") == "Yes"),
}


@pytest.mark.parametrize("what", ESTIMATES)
@pytest.mark.parametrize("design", DESIGNS)
def test_estimates_and_standard_errors(design, what):
    expected = EXPECTED.filter(design=design, what=what)
    result = ESTIMATES[what](classic(DESIGNS[design]))
    assert result.height == expected.height
    columns = ["estimate", "se", "lower", "upper"]
    for name in columns if what in ("quantile", "share_interval") else columns[:2]:
        np.testing.assert_allclose(result[name], expected[name], rtol=1e-8, err_msg=name)
    adjusted = ESTIMATES[what](DESIGNS[design])
    assert adjusted.select("estimate", "se").equals(result.select("estimate", "se"))


@pytest.mark.parametrize("design", DESIGNS)
def test_degrees_of_freedom(design):
    assert DESIGNS[design].degrees_of_freedom == EXPECTED.filter(design=design)["df"][0]
