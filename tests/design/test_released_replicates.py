"""Readers of replicates that were published by the manual's recipe."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv

random, row = np.random.default_rng(0), np.arange(600)
FRAME = pl.DataFrame(
    {
        "stratum": row % 15,
        "psu": row // 15 % 2,
        "north": row % 15 < 4,
        "w": random.uniform(1, 3, 600),
        "kind": random.choice(list("abcd"), 600),
        "y": random.normal(size=600),
    }
)
MARGINS = {"kind": dict.fromkeys("abcd", 300)}


def read(producer, rule):
    release = producer.data.select("y", "kind", "north", producer.weights)
    scales, df = producer.replicate_scales(), producer.degrees_of_freedom
    columns = sv.Replicates(cs.starts_with("replicate_"), "jkn", rscales=scales, df=df)
    release = release.hstack(producer.replicate_weights())
    return sv.Design(release, weights="weight", replicates=columns, intervals=rule)


@pytest.mark.parametrize("rule", ["adjusted", "classic"])
@pytest.mark.parametrize("resample", [sv.Design.jackknife, lambda design: design.bootstrap(60)])
def test_readers_get_no_more_degrees_of_freedom(resample, rule):
    design = sv.Design(FRAME, weights="w", strata="stratum", clusters="psu", intervals=rule)
    plain = resample(design)
    for producer in (plain, resample(design.calibrate(MARGINS))):
        reader = read(producer, rule)
        assert reader.degrees_of_freedom == producer.degrees_of_freedom == 15
        assert reader.mean("y")["se"].item() == pytest.approx(producer.mean("y")["se"].item())
        assert reader.mean("y", by="north")["df"].max() <= 15
    for reader in (read(plain, rule), read(plain, rule).calibrate(MARGINS)):
        assert reader.mean("y", by="north")["df"].to_list() == [11, 4]
