"""The values that R's nonprobsvy 0.2.3 gives on the schools, and on its own Polish job vacancies.

The package and its data are by Łukasz Chrostowski, Maciej Beręsewicz and Piotr Chlebicki. To run
the tests on vacancies, save its `admin` as vacancy_register.parquet and its `jvs` as
vacancy_survey.parquet, and name their folder in the environment variable SURVEY_RS_DATA.
"""

import os
from pathlib import Path

import polars as pl
import pytest
import survey_rs as sv

FOLDER = os.environ.get("SURVEY_RS_DATA")
on_vacancies = pytest.mark.skipif(FOLDER is None, reason="SURVEY_RS_DATA names no folder")
Y, X = "single_shift", ["region", "private", "nace", "size"]


def samples(unit=1):
    register, survey = (
        pl.read_parquet(Path(FOLDER) / f"vacancy_{name}.parquet") for name in ("register", "survey")
    )
    survey = survey.with_columns(pl.col("weight") / unit)
    return register, sv.Design(survey, weights="weight", strata="size")


@on_vacancies
def test_mass_imputation():
    # nonprobsvy has no factor 1 − p, and nor have we where the population's size is unknown.
    table = sv.mass_impute(*samples(unit=10), Y, X, learner="glm").mean()
    assert table["naive", "estimate", "se_reference"].row(0) == pytest.approx(
        (0.6605308219, 0.7032088732, 0.01005780655), rel=1e-6
    )
    assert table["se_sample", "se"].row(0) == pytest.approx(
        (0.004932901508, 0.01120236537), rel=1e-3
    )


@on_vacancies
@pytest.mark.parametrize(
    ("calibrate", "total", "mean"), [(False, 52898.1311, 0.7083228976), (True, 51870, 0.704179604)]
)
def test_logistic_weights(calibrate, total, mean):
    result = sv.pseudo_weights(*samples(), X, learner="glm", calibrate=calibrate)
    assert result.weights.sum() == pytest.approx(total, rel=1e-6)
    assert result.mean(Y)["estimate"][0] == pytest.approx(mean, rel=1e-6)


@on_vacancies
def test_doubly_robust():
    table = sv.doubly_robust(*samples(), Y, X, learner="glm", propensity="glm").mean()
    assert table["estimate"][0] == pytest.approx(0.7034643951, rel=1e-6)
    # Its formula differs slightly.
    assert table["se"][0] == pytest.approx(0.01165417325, rel=0.06)


# The values of tests/r/volunteers.R

EXPECTED = pl.read_csv(Path(__file__).parents[1] / "data" / "volunteers.csv")
LUCK = (pl.col("snum") * 7919 % 1000) / 1000
VOLUNTEERS = (
    sv.datasets.load("apipop")
    .filter(LUCK.lt(0.05 + 0.3 * (1 - pl.col("meals") / 100) ** 2))
    .with_columns(on_target=pl.col("sch.wide") == "Yes")
)
SHARED = ["meals", "ell", "stype"]
on_schools = pytest.mark.parametrize("y", ["api00", "on_target"])


def schools(unit=1):
    frame = sv.datasets.load("apistrat").select(*SHARED, pl.col("pw") / unit)
    return VOLUNTEERS, sv.Design(frame, weights="pw", strata="stype")


def expected(method, y):
    return EXPECTED.filter(method=method, y=y).row(0, named=True)


@on_schools
def test_mass_imputation_of_schools(y):
    row = sv.mass_impute(*schools(unit=100), y, SHARED, learner="glm").mean().row(0, named=True)
    for name, error in {"estimate": 1e-8, "se_reference": 1e-8, "se_sample": 1e-3}.items():
        assert row[name] == pytest.approx(expected("imputed", y)[name], rel=error)


@on_schools
@pytest.mark.parametrize("method", ["likelihood", "calibrated"])
def test_logistic_weights_of_schools(method, y):
    sample, reference = schools()
    calibrate, theirs = method == "calibrated", expected(method, y)
    result = sv.pseudo_weights(sample, reference, SHARED, learner="glm", calibrate=calibrate)
    assert result.weights.sum() == pytest.approx(theirs["size"], rel=1e-6)
    # It divides by the reference's size, where we divide by the sum of the pseudo-weights.
    mean = theirs["estimate"] * reference.weights.sum() / theirs["size"]
    assert result.mean(y)["estimate"][0] == pytest.approx(mean, rel=1e-6)


@on_schools
def test_doubly_robust_of_schools(y):
    sample, reference = schools()
    table = sv.doubly_robust(sample, reference, y, SHARED, learner="glm", propensity="glm").mean()
    theirs, imputed = expected("robust", y), expected("imputed", y)["estimate"]
    residual = (theirs["estimate"] - imputed) * reference.weights.sum() / theirs["size"]
    assert table["estimate"][0] - imputed == pytest.approx(residual, rel=1e-4)
    assert table["se"][0] == pytest.approx(theirs["se"], rel=0.06)
