"""Regressions read each type of numbers in place, and give the bits of its Float64."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from polars.testing import assert_frame_equal

TYPES = {"i8": pl.Int8, "u8": pl.UInt8, "i32": pl.Int32, "i64": pl.Int64, "f32": pl.Float32}
X = [*TYPES, "gappy", "flag", "kind"]


def sample(height=1500):
    random = np.random.default_rng(0)
    frame = pl.DataFrame({name: random.integers(0, 128, height) for name in [*TYPES, "gappy"]})
    row, noise = pl.int_range(pl.len()), pl.Series(random.logistic(size=height))
    return frame.with_columns(
        i8=2 * pl.col("i8") - 128,
        f32=pl.col("f32") / 7,
        gappy=pl.when(row % 19 > 0).then("gappy").cast(pl.Int16),
        flag=row % 3 == 0,
        # The last level has no complete row.
        kind=pl.when(row % 19 > 0).then(row % 2).otherwise(2).cast(pl.String),
        y=(pl.col("i8") - pl.col("gappy").fill_null(50)) / 40 + noise > 0,
        w=random.lognormal(0, 0.5, height),
        cluster=row % 30,
    ).cast(TYPES)


def both_designs(frame):
    floats = frame.cast(dict.fromkeys([*TYPES, "gappy"], pl.Float64))
    return [sv.Design(each, weights="w", clusters="cluster") for each in (frame, floats)]


def assert_same(ours, plain):
    assert_frame_equal(ours, plain, check_exact=True)


@pytest.mark.parametrize("fit", [sv.fit_glm, sv.fit_penalized])
@pytest.mark.parametrize("missing", ["drop", "indicator"])
def test_the_fit_is_that_of_the_floats_and_makes_no_copy(fit, missing):
    frame = sample()
    x = X if missing == "drop" else X[:-1]
    ours, plain = (fit(design, "y", x, missing=missing) for design in both_designs(frame))
    assert_same(ours.coefficients, plain.coefficients)
    assert ours.predict(frame.drop_nulls()).equals(plain.predict(frame.drop_nulls()))
    held = [ours.training.predictors.stored(position) for position in range(len(TYPES))]
    assert [values.dtype for values in held] == [frame[name].to_numpy().dtype for name in TYPES]
    assert missing == "drop" or np.shares_memory(held[0], frame["i8"].to_numpy())


def test_folds_and_replicates_tell_signed_from_unsigned_bytes():
    frame = sample()
    shared = frame["i8"].to_numpy().view(np.uint8)
    designs = both_designs(frame.with_columns(u8=pl.Series(shared)))
    ours, plain = (sv.fit_penalized(d, "y", X, tune="cv", folds=2, n_lambdas=8) for d in designs)
    assert_same(ours.path, plain.path)
    assert_same(ours.stability(4).rates, plain.stability(4).rates)


@pytest.mark.filterwarnings("ignore::survey_rs.SurveyWarning")
def test_a_number_that_varies_in_one_cluster_has_no_standard_error_in_any_type():
    lone = pl.when(pl.col("cluster") == 3).then(5).otherwise(-128).cast(pl.Int8)
    designs = both_designs(sample().with_columns(i8=lone))
    ours, plain = (sv.fit_glm(design, "y", ["i8", "u8"]).coefficients for design in designs)
    assert_same(ours, plain)
    assert ours["se"].is_null().to_list() == [True, True, False]
