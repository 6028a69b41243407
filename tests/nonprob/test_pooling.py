"""Small areas that borrow strength."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from nonprob.pairs import METHODS, X, draw, mass
from scipy.integrate import quad
from survey_rs.nonprob.pooling import fay_herriot

SAMPLE, FRAME = draw(2, 1000, 3000)
AREA = (pl.int_range(pl.len()) % 50).alias("area")
SAMPLE, REFERENCE = SAMPLE.with_columns(AREA), sv.Design(FRAME.with_columns(AREA), weights="w")


def test_the_posterior_is_that_of_a_dense_integration():
    values, noise = np.array([1.0, 3, 2, 7, 4, -1, 2]), np.array([1.0, 2, 0.5, 4, 1, 3, 2])

    def moment(tau, power):
        # A very wide prior on the common mean stands for a flat one.
        prior = tau**2 * np.eye(7) + 1e6
        inverse = np.linalg.inv(prior + np.diag(noise))
        density = np.sqrt(np.linalg.det(inverse)) * np.exp(-values @ inverse @ values / 2)
        mean, variance = (prior @ inverse @ values)[3], (prior @ inverse)[3, 3] * noise[3]
        return 1e6 * density * [1, mean, variance + mean**2][power]

    whole, first, second = (quad(moment, 0, 300, (power,), points=[2, 10])[0] for power in range(3))
    means, variances = fay_herriot(values, noise)
    assert means[3] == pytest.approx(first / whole, rel=1e-3)
    assert variances[3] == pytest.approx(second / whole - (first / whole) ** 2, rel=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("x", [X, [*X, "area"]], ids=["outside x", "in x"])
def test_areas_that_are_alike_lose_most_of_their_error(method, x):
    result = method(SAMPLE, REFERENCE, ["spend", "party"], x, categorical="area")
    overall = result.mean("spend")["estimate"][0]
    pooled, direct = (result.mean("spend", "area", pool=pool) for pool in (True, False))
    assert (pooled["estimate"] - overall).std() < 0.5 * (direct["estimate"] - overall).std()
    assert pooled["se"].mean() < 0.6 * direct["se"].mean()
    shares = result.mean("party", "area", pool=True)
    assert np.allclose(shares.group_by("area").agg(pl.sum("estimate"))["estimate"], 1)


@pytest.mark.parametrize("method", METHODS)
def test_areas_that_differ_keep_their_differences(method):
    result = method(SAMPLE.with_columns(pl.col("spend") + 20 * pl.col("area")), REFERENCE)
    pooled, direct = (result.mean("spend", "area", pool=pool) for pool in (True, False))
    assert pooled["estimate"].std() == pytest.approx(direct["estimate"].std(), rel=0.02)
    assert pooled["se"].mean() > 0.7 * direct["se"].mean()


def test_an_area_without_volunteers_gets_the_widest_interval():
    sample = SAMPLE.with_columns(pl.col("spend") + pl.col("area")).filter(pl.col("area") > 0)
    table = mass(sample, REFERENCE).mean(by="area", pool=True)
    assert table["n"][0] == table["se"].arg_max() == 0
    assert table["lower"].null_count() == 0


@pytest.mark.parametrize("method", METHODS)
def test_terms_that_read_the_areas_leave_the_stand_in_model(method):
    others = [sv.spline("age"), "group", "owner"]
    x = ["zone", *others, sv.interaction("zone", "owner")]
    zone = (pl.col("area") % 6).cast(pl.String).alias("zone")
    samples = SAMPLE.with_columns(zone), REFERENCE.with_columns(zone)
    # Boosted and spline fits ignore the product, so it can matter only through the raking.
    found, plain = (
        method(*samples, "spend", each).mean("spend", "zone", pool=True) for each in (x, x[:-1])
    )
    assert ((found["estimate"] - plain["estimate"]).abs() < 0.3 * plain["se"]).all()
