"""An imputed filter agrees with the follow-up that was answered."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv


@pytest.mark.parametrize("skipped", [0.02, 0.4])
def test_whoever_answered_a_follow_up_was_asked_it(skipped):
    random, height = np.random.default_rng(0), 3000
    smokes = random.random(height) < 0.3
    first, second = map(pl.Series, random.random((2, height)))
    frame = pl.DataFrame(
        {"smokes": smokes, "daily": random.poisson(12, height), "age": random.random(height)}
    ).with_columns(
        pl.when(first > 0.4).then("smokes"),
        pl.when(pl.col("smokes") & (second > skipped)).then("daily"),
    )
    imputed = sv.impute(
        frame, ["smokes", "daily"], "age", where={"daily": "smokes"}, copies=5, rounds=2
    )
    for design in imputed.designs:
        assert (design.data["daily"].is_not_null() == design.data["smokes"]).all()
    # Correcting the contradictions alone would raise the share by 0.05 where many skipped.
    assert imputed.mean("smokes")["estimate"][-1] == pytest.approx(smokes.mean(), abs=0.025)
