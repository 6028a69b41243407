"""A label that names the control is the control, wherever it sorts."""

import polars as pl
import pytest
import survey_rs as sv


@pytest.mark.parametrize(
    ("treated", "control"),
    [
        ("treated", "untreated"),
        ("Exposed", "Not exposed"),
        ("Insured", "Uninsured"),
        ("drug", "placebo"),
        ("1 Active", "2 Control"),
        ("Ever", "Never"),
        ("north", "east"),
    ],
)
def test_the_sign_follows_the_meaning_of_the_labels(treated, control):
    won = pl.col("awards") == "Yes"
    frame = sv.datasets.load("apistrat").with_columns(
        arm=pl.when(won).then(pl.lit(treated)).otherwise(pl.lit(control))
    )
    found, wanted = (
        sv.effect(frame, "api00", arm, "api99", learner="glm").mean() for arm in ("arm", won)
    )
    assert found["arm", "against"].row(0) == (treated, control)
    assert found["estimate"].item() == pytest.approx(wanted["estimate"].item())
