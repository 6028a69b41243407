"""The values that R's nonprobsvy 0.2.3 gives on its own example, the Polish job vacancies.

The package and its data are by Łukasz Chrostowski, Maciej Beręsewicz and Piotr Chlebicki. To run
these tests, save its `admin` as vacancy_register.parquet and its `jvs` as vacancy_survey.parquet,
and name their folder in the environment variable SURVEY_RS_DATA.
"""

import os
from pathlib import Path

import polars as pl
import pytest
import survey_rs as sv

FOLDER = os.environ.get("SURVEY_RS_DATA")
pytestmark = pytest.mark.skipif(FOLDER is None, reason="SURVEY_RS_DATA names no folder")
Y, X = "single_shift", ["region", "private", "nace", "size"]


def samples(unit=1):
    register, survey = (
        pl.read_parquet(Path(FOLDER) / f"vacancy_{name}.parquet") for name in ("register", "survey")
    )
    survey = survey.with_columns(pl.col("weight") / unit)
    return register, sv.Design(survey, weights="weight", strata="size")


def test_mass_imputation():
    # nonprobsvy has no factor 1 − p, and nor have we where the population's size is unknown.
    table = sv.mass_impute(*samples(unit=10), Y, X, learner="glm").mean()
    assert table["naive", "estimate", "se_reference"].row(0) == pytest.approx(
        (0.6605308219, 0.7032088732, 0.01005780655), rel=1e-6
    )
    assert table["se_sample", "se"].row(0) == pytest.approx(
        (0.004932901508, 0.01120236537), rel=1e-3
    )


@pytest.mark.parametrize(
    ("calibrate", "total", "mean"), [(False, 52898.1311, 0.7083228976), (True, 51870, 0.704179604)]
)
def test_logistic_weights(calibrate, total, mean):
    result = sv.pseudo_weights(*samples(), X, learner="glm", calibrate=calibrate)
    assert result.weights.sum() == pytest.approx(total, rel=1e-6)
    assert result.mean(Y)["estimate"][0] == pytest.approx(mean, rel=1e-6)


def test_doubly_robust():
    table = sv.doubly_robust(*samples(), Y, X, learner="glm", propensity="glm").mean()
    assert table["estimate"][0] == pytest.approx(0.7034643951, rel=1e-6)
    # Its formula differs slightly.
    assert table["se"][0] == pytest.approx(0.01165417325, rel=0.06)
