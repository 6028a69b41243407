"""The algebra and the comparisons, against R's svycontrast on every kind of design."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from design.designs import DESIGNS
from survey_rs.stats import correlation, count, mean, total, variance

EXPECTED = pl.read_csv(Path(__file__).parents[1] / "data" / "contrasts.csv")
WON = pl.col("awards") == "Yes"
STATISTICS = {
    "difference": mean("api00", where=WON) - mean("api00", where=~WON),
    "ratio": mean("api00", where=WON) / mean("api00", where=~WON),
    "variance": variance("api00"),
    "correlation": correlation("api00", "meals"),
    "logarithm": (total("api00") / total("meals")).log()
    + (count(where=WON) / count()).exp() * mean("meals").sqrt(),
    "gap_to_all": mean("api00", where=WON) - mean("api00"),
}


def assert_matches(table, expected):
    np.testing.assert_allclose(table["estimate", "se"], expected["estimate", "se"], rtol=1e-8)


@pytest.mark.parametrize("name", DESIGNS)
def test_statistics_and_their_covariance(name):
    design, expected = DESIGNS[name], EXPECTED.filter(design=name)
    assert_matches(design.estimate(**STATISTICS), expected)
    covariance = design.covariance(**STATISTICS)
    np.testing.assert_allclose(covariance.diagonal(), expected["se"] ** 2, rtol=1e-8)
    np.testing.assert_allclose(covariance[0], expected["with_difference"], rtol=1e-7)


@pytest.mark.parametrize("name", DESIGNS)
def test_comparisons(name):
    design, expected = DESIGNS[name], EXPECTED.filter(design=name)
    for scale in ("difference", "ratio"):
        assert_matches(design.compare("api00", "awards", scale=scale), expected.filter(what=scale))
    gaps = design.estimate(by="awards", gap=mean("api00") - mean("api00").overall())
    assert_matches(gaps.filter(awards="Yes"), expected.filter(what="gap_to_all"))
