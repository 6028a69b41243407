"""What each caller makes of the solver's status."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import CLUSTERED
from nonprob.pairs import pseudo
from survey_rs import _core


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_rare_level_without_variation_is_always_named(family):
    for seed in range(60):
        random = np.random.default_rng(seed)
        level = random.choice(list("abdefg"), 300, p=random.dirichlet(np.ones(6)))
        x = random.normal(size=300)
        y = (x + random.normal(size=300) > 0) * 1.0
        level[0], y[0] = "c", family == "binomial" and seed % 2
        frame = pl.DataFrame({"level": level, "x": x, "y": y, "w": random.lognormal(size=300)})
        with pytest.raises(sv.SurveyError, match="Separation: 'y' never varies"):
            sv.fit_glm(frame, "y", ["x", "level"], weights="w", family=family)


def test_a_glm_that_does_not_converge_says_so(monkeypatch):
    fit = _core.fit_glm

    def failing(*arguments):
        (estimates, aliased, _, _), moments = fit(*arguments)
        return (estimates, aliased, "not converged", None), moments

    monkeypatch.setattr(_core, "fit_glm", failing)
    for entry in (sv.fit_glm, lambda *data: sv.cross_validate(*data, learner="glm")):
        with pytest.raises(sv.SurveyError, match="did not converge"):
            entry(CLUSTERED, "sch.wide", ["meals"])


def test_a_replicate_that_does_not_converge_says_so(monkeypatch):
    refit = _core.refit_glm

    def failing(*arguments):
        return [(*solution[:2], "not converged", None) for solution in refit(*arguments)]

    monkeypatch.setattr(_core, "refit_glm", failing)
    with pytest.raises(sv.SurveyError, match="did not converge in 15 replicates"):
        sv.fit_glm(CLUSTERED.jackknife(), "sch.wide", ["meals"])


@pytest.mark.parametrize("learner", ["glm", "splines", "tree"])
def test_a_propensity_that_does_not_converge_says_so(monkeypatch, learner):
    solve, fitted = _core.solve_equations, pseudo(learner=learner)

    def failing(*arguments):
        theta, _, *rows = solve(*arguments)
        return theta, "not converged", *rows

    monkeypatch.setattr(_core, "solve_equations", failing)
    for entry in (lambda: pseudo(learner=learner), lambda: fitted.design(4)):
        with pytest.raises(sv.SurveyError, match="did not converge"):
            entry()
