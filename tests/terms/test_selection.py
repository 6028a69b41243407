"""A term enters and leaves a selection whole."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose
from terms.test_terms import DESIGN, GAPPY, PEOPLE, X, cross, people, spline

CANDIDATES = [*X, spline("noise"), cross("noise", "area")]
TRUE = ["spline(age)", "male", "area", "age:male"]


def columns_of(model):
    """Each term's centred columns, by hand, from predictions with one coefficient at a time."""
    layout = model.layout
    matrix = layout.matrix(model.training.predictors)
    columns = np.column_stack([matrix.times(unit) for unit in np.eye(layout.width)])
    return [(columns - layout.means)[:, layout.owners == at] for at in range(len(model.variables))]


@pytest.mark.parametrize("y", ["y", pl.col("y") > 0.5])
def test_the_group_lasso_is_stationary_in_orthonormal_columns(y):
    model = sv.fit_penalized(DESIGN, y, CANDIDATES, penalty="lasso", lambdas=0.015)
    shares = PEOPLE["w"].to_numpy() / PEOPLE["w"].sum()
    residuals = model.training.y - model.predict(DESIGN).to_numpy()
    assert 3 < len(model.selected) < len(CANDIDATES)
    sizes = model.layout.sizes(model.coefficients["estimate"].to_numpy())
    for name, columns, size in zip(CANDIDATES, columns_of(model), sizes, strict=True):
        root = np.linalg.cholesky(columns.T @ (shares[:, None] * columns))
        gradient = np.linalg.solve(root, columns.T @ (shares * residuals))
        theta = root.T @ model.coefficients.filter(variable=name)["estimate"].to_numpy()
        limit = 0.015 * np.sqrt(len(theta))
        assert_allclose(size, np.linalg.norm(theta))
        if name in model.selected:
            assert theta.all()
            assert_allclose(gradient, limit * theta / size, atol=1e-7)
        else:
            assert np.linalg.norm(gradient) <= limit


@pytest.mark.parametrize("options", [{}, {"tune": "cv", "folds": 3}, {"penalty": "bridge"}])
def test_the_true_terms_are_found(options):
    model = sv.fit_penalized(DESIGN, "y", CANDIDATES, **options)
    assert set(TRUE) <= set(model.selected)
    assert "tune" in options or model.selected == TRUE


def test_the_selected_names_can_be_fitted_again():
    model = sv.fit_penalized(DESIGN, "y", CANDIDATES)
    again = sv.fit_glm(DESIGN, "y", model.selected)
    assert_allclose(again.coefficients["estimate"], model.refit().coefficients["estimate"])
    assert_allclose(again.margins("age")["estimate"], model.refit().margins("age")["estimate"])


@pytest.mark.parametrize("keep", ["noise", spline("noise"), "spline(noise)"])
def test_a_kept_term(keep):
    model = sv.fit_penalized(DESIGN, "y", CANDIDATES, keep=[keep, cross("area", "job")])
    assert {"spline(noise)", "area:job"} <= set(model.selected)


def test_stability_is_that_of_selections_on_each_set_of_weights():
    model = sv.fit_penalized(DESIGN, "y", CANDIDATES, penalty="lasso", lambdas=0.02)
    x = [variable.name for variable in model.variables]
    refits = [
        sv.fit_penalized(
            PEOPLE.with_columns(w=w), "y", x, weights="w", penalty="lasso", lambdas=0.02
        )
        for w in DESIGN.bootstrap(6, seed=1).replicate_weights()
    ]
    stability = model.stability(6, seed=1)
    estimates = np.array([refit.coefficients["estimate"] for refit in refits])
    assert_allclose(stability.coefficients["se"], estimates.std(0, ddof=1), atol=1e-5)
    for name, rate in stability.rates.rows():
        assert rate == np.mean([name in refit.selected for refit in refits])


def test_nulls_learners_and_files(tmp_path):
    model = sv.fit_penalized(GAPPY, "y", CANDIDATES, weights="w", missing="indicator")
    assert set(TRUE) <= set(model.selected)
    for microdata in (False, True):
        model.save(tmp_path / "model.json", microdata=microdata)
        loaded = sv.load(tmp_path / "model.json")
        assert loaded.predict(GAPPY.drop("noise")).equals(model.predict(GAPPY))
    assert loaded.refit().coefficients.equals(model.refit().coefficients)
    scad, glm = (
        sv.cross_validate(GAPPY, "y", CANDIDATES, learner=k, folds=3) for k in ("scad", "glm")
    )
    assert_allclose(scad["estimate"], glm["estimate"], rtol=0.05)


def test_a_file_withholds_an_unselected_term_with_a_rare_cell(tmp_path):
    frame = PEOPLE.with_columns(rare=pl.int_range(pl.len()) < 2)
    model = sv.fit_penalized(frame, "y", ["age", spline("age"), cross("rare", "noise")])
    model = model.at(model.path["lambda"][5])
    assert "rare:noise" not in model.selected
    model.save(tmp_path / "model.json")
    term = sv.load(tmp_path / "model.json").variables[2]
    assert not np.any([*term.means, *term.covariance.ravel(), *term.factors[0].means])


def test_labels_select_a_term_for_all_at_once():
    y = ((pl.col("y") > 0).cast(pl.Int64) + (pl.col("y") > 1)).cast(pl.String).cast(pl.Categorical)
    assert sv.fit_penalized(DESIGN, y, CANDIDATES).selected == TRUE


def test_a_fit_stores_no_products():
    frame = people(40_000).with_columns(pl.col("psu").cast(pl.String))
    sv.fit_glm(PEOPLE, "y", X)
    tracemalloc.start()
    sv.fit_glm(frame, "y", ["age", "psu", cross("age", "psu")])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    # Its 49 columns would take 49 floats a row.
    assert peak < 20 * 8 * frame.height
