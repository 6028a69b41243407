import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose, assert_array_equal
from regression.samples import MEANS, estimates, fit, sample, standardized_path, violation

PENALTIES = [
    {"penalty": "scad"},
    {"penalty": "lasso"},
    {"penalty": "mcp"},
    {"penalty": "bridge", "power": 0.5},
    {"penalty": "bridge", "power": 1.5, "folds": 2},
]
every_family = pytest.mark.parametrize("family", MEANS)
every_penalty = pytest.mark.parametrize(
    "options", PENALTIES, ids=lambda o: f"{o['penalty']}{o.get('power', '')}"
)
any_ending = pytest.mark.filterwarnings("ignore::survey_rs.SurveyWarning")


def whole_path(frame, x, count, depth, **options):
    """A default grid would end at the cap, before the fits that are hardest to find."""
    top = fit(frame, x, n_lambdas=count, **options).path["lambda"][0]
    return fit(frame, x, lambdas=top * np.geomspace(1, depth, count), **options)


def with_nulls(frame):
    row = pl.int_range(pl.len())
    return frame.with_columns(
        pl.when(row % 9 > 0).then("x1").name.keep(), pl.when(row % 8 > 0).then("region").name.keep()
    )


@every_family
@every_penalty
def test_every_point_is_stationary(family, options):
    frame, x = sample(family)
    frame, offset = with_nulls(frame), None if family == "gaussian" else "exposure"
    model = fit(frame, x, family=family, offset=offset, keep="x3", missing="indicator", **options)
    lambdas = model.path["lambda"]
    assert_allclose(lambdas, np.geomspace(lambdas[0], lambdas[0] * 1e-4, 100))
    assert violation(model, frame, keep=["x3"]) <= 1e-5 * lambdas[0]


@any_ending
@every_family
@pytest.mark.parametrize("options", PENALTIES[:4], ids=lambda o: o["penalty"])
def test_every_point_is_stationary_with_more_columns_than_rows(family, options):
    frame, x = sample(family, height=120, width=260)
    model = whole_path(frame, x, 25, 1e-2, family=family, **options)
    assert violation(model, frame) <= 1e-5 * model.path["lambda"][0]
    assert model.path.height == 25 or "The path ends early" in repr(model)
    assert model.path["size"].max() > 10
    assert len(model.selected) < 10


@any_ending
@pytest.mark.parametrize("seed", range(18))
def test_stationarity_on_awkward_random_problems(seed):
    random = np.random.default_rng(seed)
    family, options = list(MEANS)[seed % 3], PENALTIES[seed % 4]
    height, width = random.choice([60, 300]), random.choice([3, 30])
    frame, x = sample(family, height, width, seed, correlation=random.choice([0, 0.99, 0.9999]))
    frame = frame.with_columns(pl.col("w") ** random.choice([1, 6]), pl.col("x2").exp())
    model = whole_path(frame, x, 30, 1e-4, family=family, tol=1e-7, tune="bic", **options)
    assert violation(model, frame) <= 1.01e-7 * model.path["lambda"][0]
    assert "converge" not in repr(model)


def test_screened_columns_are_checked_when_rows_are_plenty():
    frame, x = sample("binomial", height=1500, width=600)
    model = fit(frame, x, penalty="lasso", lambdas=[0.05, 0.004])
    assert violation(model, frame) < 1e-8


@pytest.mark.parametrize(("family", "penalty"), [("gaussian", "scad"), ("binomial", "lasso")])
def test_a_large_model_is_stationary_beyond_single_precision(family, penalty):
    frame, x = sample(family, height=900, width=1000)
    # So few values are solved a thousand times closer than tol.
    model = whole_path(frame, x, 12, 1e-2, penalty=penalty, tol=1e-7, tune="bic")
    assert model.path["size"].max() > 330
    assert violation(model, frame) <= 1.01e-10 * model.path["lambda"][0]


@any_ending
@pytest.mark.parametrize("penalty", ["lasso", "scad"])
@pytest.mark.parametrize(("family", "width"), [("gaussian", 400), ("binomial", 100)])
def test_columns_that_single_precision_cannot_tell_apart_are_solved(family, width, penalty):
    frame, x = sample(family, height=1200, width=width)
    twins = [(pl.col(f"x{j}") + 1e-4 * pl.col(f"x{j + 1}")).alias(f"x{j + 1}") for j in (0, 4, 8)]
    frame = frame.with_columns(twins)
    model = whole_path(frame, x, 12, 1e-8, penalty=penalty, tol=1e-7, tune="bic")
    assert model.path.height == 12
    assert violation(model, frame) <= 1.01e-10 * model.path["lambda"][0]


@every_family
def test_the_bridge_is_at_each_coordinates_global_minimum(family):
    frame, x = sample(family)
    model = fit(frame, x[:6], family=family, penalty="bridge", power=0.4, n_lambdas=30)
    for level, _, groups in standardized_path(model, frame):
        for _, (theta,), (score,), ((curvature,),) in groups:
            trials = np.append(np.linspace(-2, 2, 4001), theta)
            costs = (trials - theta) * (curvature / 2 * (trials - theta) - score) + level * abs(
                trials
            ) ** 0.4
            assert costs[-1] <= costs.min() + 1e-9


@every_family
@pytest.mark.parametrize("options", PENALTIES[:4], ids=lambda o: o["penalty"])
def test_the_grid_starts_at_the_least_lambda_with_an_empty_model(family, options):
    frame, x = sample(family)
    top = fit(frame, x[:6], family=family, **options).path["lambda"][0]
    path = fit(frame, x[:6], family=family, lambdas=[top, 0.97 * top], **options).path
    assert path["size"][0] == 0 < path["size"][1]


@every_family
@every_penalty
def test_no_penalty_is_the_plain_fit(family, options):
    frame, x = sample(family)
    shared = {"family": family, "offset": "exposure", "missing": "indicator"}
    model = fit(frame := with_nulls(frame), x, lambdas=[0.1, 0], **shared, **options).at(0)
    plain = sv.fit_glm(frame, "y", x, weights="w", **shared)
    assert_allclose(estimates(model), estimates(plain), atol=1e-6)


@every_family
def test_scad_ends_at_the_plain_fit_of_the_true_model(family):
    frame, x = sample(family, height=3000)
    model = fit(frame, x, family=family, offset="exposure" if family == "poisson" else None)
    assert model.selected == ["x0", "x1", "kind"]
    assert_allclose(model.predict(frame), model.refit().predict(frame), rtol=2e-3, atol=1e-3)


@every_penalty
def test_the_reference_level_and_the_units_change_nothing(options):
    frame, x = sample("binomial")
    other = frame.with_columns(
        pl.col("kind").cast(pl.Enum(list("cadb"))),
        pl.col("x0") * 1e60,
        pl.col("w") * 5000,
        pl.col("x1") + 1e6,
    )
    first, second = (fit(f, x, tol=1e-9, **options) for f in (frame, other))
    assert_allclose(first.path.fill_null(0), second.path.fill_null(0), rtol=1e-6)
    assert_allclose(first.predict(frame), second.predict(other), atol=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_the_order_of_x_does_not_decide_between_local_minima(seed):
    frame, x = sample("binomial", width=15, seed=seed, correlation=0.9)
    forward, backward = (fit(frame, names).path for names in (x, x[::-1]))
    assert_allclose(forward["size", "deviance"], backward["size", "deviance"], rtol=1e-7)


@pytest.mark.parametrize(("scale", "shift"), [(1e65, 0), (1e-65, 0), (1, 1e9)])
def test_the_outcomes_units_change_nothing(scale, shift):
    frame, x = sample()
    plain, moved = fit(frame, x), fit(frame.with_columns(pl.col("y") * scale + shift), x)
    assert_allclose(estimates(moved)[1:] / scale, estimates(plain)[1:], atol=1e-6)


@pytest.mark.parametrize(("height", "width"), [(40_000, 12), (300, 900)])
def test_the_same_bits_on_any_number_of_threads(height, width):
    frame, x = sample("binomial", height, width)
    grid = np.geomspace(0.2, 2e-3, 25)
    one, three = (fit(frame, x, penalty="lasso", lambdas=grid, threads=t) for t in (1, 3))
    assert_array_equal(one.solutions.values, three.solutions.values)
    assert one.path.equals(three.path)


def test_at_gives_points_on_and_off_the_path():
    frame, x = sample()
    model = fit(frame, x, penalty="lasso")
    assert model.at(model.path["lambda"][0]).selected == []
    assert_allclose(model.at(9).predict(frame), np.average(frame["y"], weights=frame["w"]))
    direct = fit(frame, x, penalty="lasso", lambdas=0.0123)
    assert model.at(0.0123).lambda_ == 0.0123
    assert_allclose(estimates(model.at(0.0123)), estimates(direct), atol=1e-6)
    with pytest.raises(sv.SurveyError, match="not on the path, needs the respondents' rows"):
        model._without_rows().at(0.0123)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "ridge"}, "penalty must be one of"),
        ({"a": 2}, r"a must be a number in \(2"),
        ({"penalty": "lasso", "a": 3}, "has no a="),
        ({"power": 0.5}, "has no power="),
        ({"penalty": "bridge", "power": 0}, "power must be"),
        ({"lambdas": []}, "lambdas takes 1 to"),
        ({"lambdas": [0.1, float("nan")]}, "each of lambdas"),
        ({"tune": "aic"}, "tune must be one of"),
        ({"keep": "w"}, "keep must name variables that are in x"),
        ({"tol": 0}, "tol must be"),
        ({"n_lambdas": 10**9}, "n_lambdas must be between"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(sv.SurveyError, match=message):
        fit(*sample(), **options)
