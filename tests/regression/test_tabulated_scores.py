"""Where rows are drawn one by one, the variance of a category's scores comes from tables."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose
from regression.label_oracle import labelled
from regression.samples import sample


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial", "ordinal"])
def test_rows_have_the_covariance_of_clusters_that_hold_a_row_twice(family):
    frame, x = sample(family) if family in ("gaussian", "binomial") else labelled(family)
    frame = frame.with_columns(row=np.arange(frame.height), size=3000)
    by_rows = sv.Design(frame, weights="w", fpc="size")
    by_clusters = sv.Design(pl.concat([frame, frame]), weights="w", clusters="row", fpc="size")
    found, wanted = (
        sv.fit_glm(design.subset(pl.col("cluster") > 9), "y", x, family=family).covariance
        for design in (by_rows, by_clusters)
    )
    assert_allclose(found, wanted, rtol=1e-6, atol=1e-12)
