"""Replicate columns are borrowed in the type that they come in, and give what floats give."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from polars.testing import assert_frame_equal
from survey_rs._variance import published

REPLICATES = cs.starts_with("r")
TYPES = [pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt32, pl.UInt16, pl.UInt8]


def survey(height=1100, count=13):
    """Its weights fit any type, and their sums and products do not."""
    random = np.random.default_rng(3)
    w, x = random.integers(20, 63, height), random.normal(size=height)
    sets = {f"r{r}": w * 2.0 * random.integers(0, 2, height) for r in range(count)}
    y = pl.Series(x + random.normal(size=height)).scatter([0, 700], None)
    columns = {"w": w, "x": x, "y": y, "z": x**2, "group": random.integers(0, 7, height)}
    return pl.DataFrame(columns | sets)


def declared(frame):
    return sv.Design(frame, weights="w", replicates=sv.Replicates(REPLICATES, "brr"))


def results(design, folder):
    model = sv.fit_glm(design, "y", ["x", "z"])
    model.save(folder / "model.json", microdata=True)
    return [
        design.mean("y", by="group"),
        design.total(["y", "z"]),
        design.subset(pl.col("x") > 0).ratio("y", over="z", by="group"),
        design.quantile("y", 0.5),
        design.survival("z", status=pl.col("x") > 0, at=0.5),
        design.calibrate({"group": dict.fromkeys(range(7), 7000)}).mean("y"),
        design.replicate_weights(),
        model.coefficients,
        sv.load(folder / "model.json").margins("x"),
        sv.fit_penalized(design, "y", ["x", "z"]).stability(replicates=10).rates,
        sv.impute(design, "y", ["x"], copies=2, learner="glm").mean("y"),
    ]


@pytest.mark.filterwarnings("ignore::survey_rs.SurveyWarning")
@pytest.mark.parametrize("dtype", TYPES)
def test_any_type_is_borrowed_and_gives_what_floats_give(dtype, tmp_path):
    frame = survey().with_columns(REPLICATES.cast(dtype)).rechunk()
    design = declared(frame)
    assert np.shares_memory(design.scheme.replication.columns[5], frame["r5"].to_numpy())
    for pair in zip(results(design, tmp_path), results(declared(survey()), tmp_path), strict=True):
        assert_frame_equal(*pair, rel_tol=1e-12)


@pytest.mark.parametrize("count", [9, 12, 15])
@pytest.mark.parametrize("outcomes", [["z"], ["x", "z", "w"]])
def test_totals_of_mixed_types_in_pieces_follow_the_formula(count, outcomes, monkeypatch):
    monkeypatch.setattr(published, "BATCH_CELLS", 1)
    frame = survey(count=count)
    mixed = frame.cast({f"r{r}": dtype for r, dtype in enumerate(TYPES)})
    design = declared(pl.concat(mixed.iter_slices(300), rechunk=False))
    for kept in pl.lit(True), pl.col("x") > 0:
        own = frame.filter(kept)
        inside = own["group"].to_numpy() == np.arange(7)[:, None]
        values, weights = own[outcomes].to_numpy(), own.select("w", REPLICATES).to_numpy()
        totals = np.einsum("gi,iv,ir->rvg", inside, values, weights).reshape(count + 1, -1)
        se = np.sqrt(np.square(totals[1:] - totals[0]).mean(0))
        table = design.subset(kept).total(outcomes, by="group")
        np.testing.assert_allclose(table["estimate", "se"], np.c_[totals[0], se], rtol=1e-9)


@pytest.mark.parametrize("dtype", [pl.Int16, pl.Float32])
def test_narrow_columns_are_checked_too(dtype):
    frame = survey().with_columns(REPLICATES.cast(dtype))
    faults = {
        "null in 1 of the rows": frame["r3"].clone().scatter(900, None),
        "copy of the main weight": frame["w"].cast(dtype),
        "do not look like": frame["r3"] * 100,
    }
    for message, values in faults.items():
        with pytest.raises(sv.SurveyError, match=message):
            declared(frame.with_columns(r3=values))
