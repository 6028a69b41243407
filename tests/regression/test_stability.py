from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from design.designs import DESIGNS
from numpy.testing import assert_allclose
from regression.samples import estimates, fit, sample

FRAME, X = sample("binomial", height=600)
DESIGN = sv.Design(FRAME, weights="w", clusters="cluster")
WEIGHTS = DESIGN.bootstrap(12, seed=3).replicate_weights()


def assert_summarizes(stability, refits):
    betas = np.array([estimates(refit) for refit in refits])
    assert_allclose(stability.coefficients["se"], betas.std(0, ddof=1), atol=2e-4)
    ends = np.quantile(betas, [0.025, 0.975], axis=0)
    expected = np.where(ends.any(0), ends, np.nan).T
    assert_allclose(stability.coefficients["lower", "upper"], expected, atol=5e-4)
    for name, rate in stability.rates.rows():
        assert rate == np.mean([name in refit.selected for refit in refits])
    assert_allclose(stability.mean_size, np.mean([len(refit.selected) for refit in refits]))


def test_each_replicate_has_its_own_path_and_its_own_choice():
    refits = []
    for w in WEIGHTS:
        model = fit(FRAME.with_columns(w=w), X, tune="bic")
        # The criterion keeps the full sample's n.
        counts = [np.count_nonzero(model._estimates_at(point)[1:]) for point in range(100)]
        scores = model.path["deviance"].to_numpy() * 600 / model.n + np.log(600) * np.array(counts)
        refits.append(model.at(model.path["lambda"][int(np.argmax(scores < scores.min() + 1e-7))]))
    assert len({refit.lambda_ for refit in refits}) == 12
    assert_summarizes(sv.fit_penalized(DESIGN, "y", X, tune="bic").stability(12, seed=3), refits)


def test_a_model_at_a_fixed_lambda_keeps_it():
    options = {"penalty": "lasso", "keep": "x5"}
    stability = sv.fit_penalized(DESIGN, "y", X, **options).at(0.03).stability(12, seed=3)
    assert_summarizes(
        stability, [fit(FRAME.with_columns(w=w), X, lambdas=0.03, **options) for w in WEIGHTS]
    )


def test_cross_validation_is_repeated_too():
    options = {"penalty": "lasso", "lambdas": [0.1, 0.03, 0.01, 0.001]}
    folds, refits = DESIGN.folds(2), []
    for w in WEIGHTS:
        frame, losses = FRAME.with_columns(w=w), np.zeros(4)
        for fold in folds.unique():
            held, model = (
                frame.filter(folds == fold),
                fit(frame.filter(folds != fold), X, **options),
            )
            means = np.array([model.at(level).predict(held) for level in options["lambdas"]])
            losses -= np.log(np.where(held["y"], means, 1 - means)) @ held["w"].to_numpy()
        refits.append(fit(frame, X, **options).at(options["lambdas"][losses.argmin()]))
    model = sv.fit_penalized(DESIGN, "y", X, tune="cv", folds=2, **options)
    assert_summarizes(model.stability(12, seed=3), refits)


def test_without_selection_the_spread_is_that_of_the_bootstrap():
    frame = FRAME.with_columns(pl.when(pl.col("x2") > 0).then("x0").name.keep())
    design, options = sv.Design(frame, weights="w", clusters="cluster"), {"missing": "indicator"}
    spread = sv.fit_penalized(design, "y", ["x0", "kind"], lambdas=0, **options).stability(200)
    plain = sv.fit_glm(design.bootstrap(200), "y", ["x0", "kind"], **options)
    assert_allclose(spread.coefficients["se"], plain.coefficients["se"], rtol=0.02)


def test_published_bootstrap_weights_are_used_even_if_shrunk():
    expected = sv.fit_penalized(DESIGN, "y", X, tune="bic").stability(12, seed=3)
    main = FRAME["w"].to_numpy()[:, None]
    for shrink in (1, 0.2):
        columns = pl.DataFrame(main + shrink * (WEIGHTS.to_numpy() - main))
        replicates = sv.Replicates(cs.starts_with("column_"), "bootstrap", scale=1 / 12 / shrink**2)
        design = sv.Design(FRAME.hstack(columns), weights="w", replicates=replicates)
        found = sv.fit_penalized(design, "y", X, tune="bic").stability()
        assert found.replicates == 12
        assert found.rates.equals(expected.rates)
        assert_allclose(found.coefficients["se"], expected.coefficients["se"], atol=1e-4)


def test_half_samples_serve_and_other_published_weights_are_refused():
    def spread(name):
        return sv.fit_penalized(DESIGNS[name], "api00", ["ell", "meals"], tune="bic").stability()

    assert_allclose(spread("fay").coefficients["se"], spread("brr").coefficients["se"], rtol=1e-5)
    for name in ("jk1", "sdr"):
        with pytest.raises(sv.SurveyError, match="needs bootstrap or half-sample weights"):
            spread(name)


def test_the_seed_alone_decides_the_result():
    model = sv.fit_penalized(DESIGN, "y", X)
    with ThreadPoolExecutor(3) as pool:
        options = [{"threads": 1}, {"threads": 3}, {"executor": pool}, {"seed": 1}]
        first, *others = (model.stability(10, **option).coefficients for option in options)
    assert [first.equals(other) for other in others] == [True, True, False]
