"""The choice of λ, and the cases that make it hard."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import DESIGNS
from numpy.testing import assert_allclose
from regression.samples import MEANS, dense, estimates, fit, sample
from scipy import stats
from scipy.special import xlogy
from survey_rs._models import prepare
from survey_rs.regression.criteria import Criterion
from survey_rs.regression.paths import fit_path

TRUE = ["x0", "x1", "kind"]


def unit_deviance(family, y, mean):
    if family == "gaussian":
        return (y - mean) ** 2
    rest = xlogy(1 - y, (1 - y) / (1 - mean)) if family == "binomial" else mean - y
    return 2 * (xlogy(y, y / mean) + rest)


@pytest.mark.parametrize("family", MEANS)
def test_bic_is_the_papers(family):
    frame, x = sample(family)
    model, y = fit(frame, x, family=family, tune="bic", n_lambdas=12), frame["y"].to_numpy()
    for level, size, deviance, bic in model.path.rows():
        point = model.at(level)
        units = unit_deviance(family, y, point.predict(frame).to_numpy())
        assert_allclose(deviance, 400 * np.average(units, weights=frame["w"]), rtol=1e-9)
        misfit = 400 * np.log(deviance / 400) if family == "gaussian" else deviance
        assert_allclose(bic, misfit + np.count_nonzero(estimates(point)[1:]) * np.log(400))
        assert size == len(point.selected)
    assert (
        model.lambda_ == model.path.filter(pl.col("bic") < pl.col("bic").min() + 1e-6)["lambda"][0]
    )


@pytest.mark.parametrize("penalty", ["scad", "mcp"])
@pytest.mark.parametrize("seed", range(3))
def test_the_design_bic_follows_its_formula(penalty, seed):
    frame, x = sample("binomial", height=1000, seed=seed)
    design, x = sv.Design(frame, weights="w", clusters="cluster"), x[:7]
    model = sv.fit_penalized(design, "y", x, tol=1e-9, penalty=penalty)
    full, tolerance = sv.fit_glm(design, "y", x), 1e-7
    w, y = frame["w"].to_numpy() / frame["w"].mean(), frame["y"].to_numpy()
    matrix = np.column_stack([np.ones(1000), *(dense(frame[name], w) for name in x)])
    mean, member = full.predict(frame).to_numpy(), np.eye(50)[frame["cluster"]]
    naive = np.linalg.inv((matrix.T * w * mean * (1 - mean)) @ matrix)
    independent = naive @ (matrix.T * w**2 * mean * (1 - mean)) @ matrix @ naive
    totals = (member.T * w) @ matrix / np.sqrt(w @ member)[:, None]
    leverage = np.trace(np.linalg.solve((matrix.T * w) @ matrix, 50 * np.cov(totals.T)))
    tail = stats.chi2.sf(max(np.log(1000), 2 * np.log(7) + 2), 1)
    prices, effects, gains = {}, {}, {}
    for name in x:
        columns = np.flatnonzero(full.coefficients["variable"] == name)
        block = np.ix_(columns, columns)
        beta, count = estimates(full)[columns], len(columns)
        gains[name], efficient = (
            beta @ np.linalg.solve(v[block], beta) for v in (naive, independent)
        )
        clustering = np.trace(np.linalg.solve(independent[block], full.covariance[block])) / count
        effects[name] = gains[name] / efficient * max(clustering * 49 / (49 - leverage), 1)
        prices[name] = count * effects[name] * stats.f.isf(tail, count, 49)
    assert_allclose(model.tuning.design_effects, list(effects.values()), rtol=10 * tolerance)
    for name in x:
        quieter = max(np.mean(list(effects.values())) / effects[name] - 1, 0)
        prices[name] -= max(gains[name] - prices[name], 0) * quieter
    scores, refits, before, last = {}, {}, {}, model.path["deviance"][0]
    for level, deviance, score in model.path["lambda", "deviance", "design_bic"][1:].rows():
        names = tuple(model.at(level).selected)
        price = sum(prices[name] for name in names)
        if names not in refits:
            fitted = sv.fit_glm(frame, "y", names, weights="w").predict(frame).to_numpy()
            refits[names] = w @ unit_deviance("binomial", y, fitted)
        delivered, last = before.setdefault(names, last) - deviance, deviance
        credited = max(refits[names], deviance - 3 * max(delivered, 0)) + price
        scores[names] = min(scores.get(names, np.inf), credited)
        assert (
            (refits[names] + price) * (1 - tolerance) < score < (deviance + price) * (1 + tolerance)
        )
    assert tuple(model.selected) == min(scores, key=scores.get)
    assert_allclose(model.path["design_bic"].min(), min(scores.values()), rtol=tolerance)
    same = model.path.filter(size=len(model.selected))["deviance"]
    assert model.path.filter(pl.col("lambda") == model.lambda_)["deviance"][0] < same.min() + 1e-6


@pytest.mark.parametrize("share", [0.5, 0.03], ids=["from the Hessian", "from the rows"])
def test_a_linear_models_credit_is_what_its_refit_saves(share):
    frame, x = sample(height=300, width=40)
    top = fit(frame, x, keep="x7").path["lambda"][0]
    model = fit(frame, x, keep="x7", lambdas=[top, share * top])
    last = model.at(share * top)
    assert (len(last.selected) ** 2 > 300) == (share < 0.1)
    inputs, free = model._glm_inputs("at"), np.zeros(len(x))
    deviance = Criterion(1, logarithmic=False, prices=free, cap=100, refits=True)
    scores = fit_path(inputs, model.options, False).scores(deviance)
    fitted = sv.fit_glm(frame, "y", last.selected, weights="w").predict(frame)
    refit = np.average((frame["y"] - fitted) ** 2, weights=frame["w"])
    assert refit < 0.999 * model.path["deviance"][-1] / 300
    assert_allclose(scores[-1], refit, rtol=1e-9)


@pytest.mark.parametrize("family", MEANS)
def test_equal_weights_give_the_design_effects_of_nearly_equal_ones(family):
    frame, x = sample(family)
    equal, near = (
        fit(frame.with_columns(w=1 + gap * pl.col("w")), x, family=family) for gap in (0, 1e-12)
    )
    assert_allclose(equal.tuning.design_effects, near.tuning.design_effects, rtol=1e-6)


def test_a_factor_with_one_strong_oversampled_level_is_selected():
    found = 0
    for seed in range(12):
        random, row = np.random.default_rng(seed), np.arange(6000)
        group, x = random.choice(list("ABCDE"), 6000), random.normal(size=(6000, 12))
        y = 0.8 * x[:, 0] + 0.55 * (group == "A") + random.logistic(size=6000) > 1.5
        w = np.where(group == "D", 6, 1) * random.lognormal(0, 0.3, 6000)
        frame = pl.DataFrame(x).with_columns(group=pl.Series(group), y=y, w=w, cluster=row % 40)
        design = sv.Design(frame, weights="w", clusters="cluster")
        found += "group" in sv.fit_penalized(design, "y", frame.columns[:13]).selected
    assert found >= 11


@pytest.mark.parametrize(
    "options", [{}, {"penalty": "mcp"}, {"tune": "cv"}, {"offset": "exposure"}]
)
@pytest.mark.parametrize("factor", [1e-3, 50])
def test_a_count_selects_alike_in_any_units(options, factor):
    frame, x = sample("poisson", height=1000)
    model = fit(frame, x, family="poisson", **options)
    other = fit(frame.with_columns(pl.col("y") * factor), x, family="poisson", **options)
    assert other.selected == model.selected
    assert_allclose(other.path["lambda"], model.path["lambda"])
    assert_allclose(other.path["deviance"], model.path["deviance"] * factor, rtol=1e-6)
    assert_allclose(other.predict(frame), model.predict(frame) * factor, rtol=1e-5)
    assert_allclose(other.at(0.0123).predict(frame), model.at(0.0123).predict(frame) * factor, 1e-5)
    firm, same = other.stability(5).coefficients, model.stability(5).coefficients
    assert_allclose(firm["upper"][0], same["upper"][0] + np.log(factor), atol=1e-4)


@pytest.mark.parametrize("family", MEANS)
def test_cross_validation_is_the_held_out_deviance_on_design_folds(family):
    frame, x = sample(family)
    frame = frame.with_columns(pl.when(pl.col("x2") > 0).then("x0").name.keep())
    design = sv.Design(frame, weights="w", clusters="cluster")
    options = {
        "family": family,
        "penalty": "lasso" if family == "poisson" else "scad",
        "lambdas": [0.2, 0.05, 0.01],
        "offset": "exposure",
        "missing": "indicator",
    }
    model = sv.fit_penalized(design, "y", x, tune="cv", folds=3, seed=4, **options)
    total, folds = np.zeros(3), design.folds(3, seed=4)
    for fold in folds.unique():
        held, rest = frame.filter(folds == fold), frame.filter(folds != fold)
        # Each fold's loss is divided by the whole sample's mean count. For a lasso, that moves λ.
        counts = [np.average(rows["y"], weights=rows["w"]) for rows in (frame, rest)]
        levels = np.array(options["lambdas"]) * (
            counts[0] / counts[1] if family == "poisson" else 1
        )
        others = fit(rest, x, **options | {"lambdas": levels})
        means = [others.at(level).predict(held).to_numpy() for level in levels]
        total += unit_deviance(family, held["y"].to_numpy(), np.array(means)) @ held["w"].to_numpy()
    assert_allclose(model.path["cv"], total / frame["w"].sum(), rtol=1e-6)
    assert model.lambda_ == options["lambdas"][total.argmin()]
    with ThreadPoolExecutor(2) as pool:
        spread = sv.fit_penalized(
            design, "y", x, tune="cv", folds=3, seed=4, executor=pool, **options
        )
    assert spread.path.equals(model.path)


def test_noise_that_is_constant_within_clusters_fools_only_the_plain_bic():
    exact = {"bic": 0, "design_bic": 0}
    for seed in range(30):
        frame, x = sample(height=3000, seed=seed)
        shared = np.random.default_rng(seed).normal(size=(5, 50))[:, frame["cluster"]]
        frame = frame.with_columns(
            pl.col("y") + shared[0] / 2, x2=shared[1], x3=shared[2], x4=shared[3], x5=shared[4]
        )
        design = sv.Design(frame, weights="w", clusters="cluster")
        for tune in exact:
            exact[tune] += sv.fit_penalized(design, "y", x, tune=tune).selected == TRUE
    assert exact["bic"] / 30 < 0.5
    assert exact["design_bic"] / 30 >= 0.8


@pytest.mark.parametrize("name", DESIGNS)
def test_every_kind_of_design_can_tune(name):
    model = sv.fit_penalized(DESIGNS[name], "api00", ["api99", "mobility", "snum"])
    assert model.selected == ["api99"]


@pytest.mark.parametrize("family", MEANS)
@pytest.mark.parametrize(("height", "width"), [(400, 10), (150, 300)])
def test_pure_noise_selects_nothing(family, height, width):
    empty = 0
    for seed in range(8):
        frame, x = sample(family, height, width, seed)
        frame = frame.with_columns(y=np.random.default_rng(seed).permutation(frame["y"].to_numpy()))
        training = prepare(frame, "y", x, weights="w")
        empty += (
            not sv.learners.Penalized(family=family, n_lambdas=30)._fit(training).model.selected
        )
    assert empty >= 7


def test_an_empty_model_predicts_refits_and_resamples():
    frame, _ = sample()
    model, mean = fit(frame, ["side", "region"]), np.average(frame["y"], weights=frame["w"])
    assert model.selected == []
    assert_allclose(frame.select(model.expr())["prediction"], mean)
    assert_allclose(
        model.refit().coefficients["estimate", "se"],
        sv.Design(frame, weights="w").mean("y")["estimate", "se"],
    )
    assert model.stability(20).mean_size < 0.5


@pytest.mark.parametrize("penalty", ["scad", "lasso"])
def test_constant_and_duplicated_columns_are_left_out_by_name(penalty):
    frame, x = sample("binomial", height=1500)
    extras = {
        "same": 0.1,
        "one": pl.lit("a"),
        "twin": 3 - 1.8 * pl.col("x0"),
        "alias": pl.col("kind").replace("a", "z"),
    }
    model = fit(frame.with_columns(**extras), [*x, *extras], penalty=penalty, tune="bic")
    assert_allclose(estimates(model)[:13], estimates(fit(frame, x, penalty=penalty, tune="bic")))
    assert "constant: same, one." in repr(model)
    assert "twin repeats x0, alias repeats kind." in repr(model)


def test_nothing_but_constants_gives_the_mean():
    model = fit(sample()[0].with_columns(same=1), "same")
    assert (model.selected, model.path.height) == ([], 1)


def test_keep_forces_a_variable_in_without_shrinking_it():
    frame, x = sample()
    model = fit(frame, x, keep=["region", "x4"])
    assert model.selected == ["x0", "x1", "x4", "kind", "region"]
    start = model.at(model.path["lambda"][0])
    assert_allclose(
        start.predict(frame), sv.fit_glm(frame, "y", ["x4", "region"], weights="w").predict(frame)
    )
    with pytest.raises(sv.SurveyError, match="'twin' is determined by 'x4'"):
        fit(frame.with_columns(twin="x4"), [*x, "twin"], keep=["x4", "twin"])


def test_a_level_seen_once_is_named_and_does_not_end_the_path():
    frame, x = sample("binomial", height=2000)
    frame = frame.with_columns(kind=frame["kind"].scatter(0, "lone"))
    with pytest.warns(sv.SurveyWarning, match=r"never varies where kind=lone \(1 row\)"):
        model = fit(frame, x)
    assert (model.selected, model.path.height) == (TRUE, 100)
    assert fit(frame.with_columns(y=sample(height=2000)[0]["y"]), x).selected == TRUE


def test_a_rare_outcome():
    frame, x = sample(height=6000)
    noise = np.random.default_rng(0).logistic(size=6000)
    frame = frame.with_columns(y=1.5 * pl.col("x0") + noise > 6.5)
    assert frame["y"].sum() < 40
    assert fit(frame, x).selected == ["x0"]


def test_an_overdispersed_count():
    frame, x = sample("poisson", height=3000)
    random = np.random.default_rng(0)
    frame = frame.with_columns(y=random.poisson(20 * frame["y"] * random.gamma(2, 0.5, 3000)))
    assert fit(frame, x, family="poisson").selected == TRUE
    assert len(fit(frame, x, family="poisson", tune="bic").selected) > 6


def test_a_census_is_a_sample_of_its_process():
    frame, x = sample(height=1000)
    model = sv.fit_penalized(sv.Design(frame.with_columns(all=1000), fpc="all"), "y", x)
    assert model.selected == TRUE
    assert model.path.equals(sv.fit_penalized(frame, "y", x).path)
    assert model.stability(20).coefficients["se"][1] > 0


@pytest.mark.parametrize("seed", range(8))
def test_an_outcome_without_noise_selects_what_defines_it(seed):
    frame, x = sample(seed=seed)
    model = fit(frame.with_columns(y=100 * pl.col("x0") + pl.col("x3")), x)
    assert model.selected == ["x0", "x3"]


@pytest.mark.parametrize(
    "y", [pl.col("x0") > 0, pl.col("x0") + pl.col("x1") > 1, pl.col("kind") < "c"]
)
def test_perfect_separation_is_refused_by_name(y):
    frame, x = sample()
    with pytest.raises(sv.SurveyError, match=r"Separation: .*(x0|kind)"):
        fit(frame.with_columns(y=y), x)
    lasso = fit(frame.with_columns(y=y), x, penalty="lasso")
    assert ((lasso.predict(frame) > 0.5) == frame.select(y).to_series()).mean() > 0.97


def test_given_lambdas_that_cannot_all_be_fitted_are_reported():
    frame, x = sample()
    frame = frame.with_columns(y=pl.col("x0") > 0)
    with pytest.warns(sv.SurveyWarning, match="Only 1 of the 2 lambdas.*separated"):
        assert fit(frame, x, lambdas=[1, 0.01]).path.height == 1
    with pytest.raises(sv.SurveyError, match="The largest λ has no fit"):
        fit(frame, x, lambdas=0.01)


def test_a_choice_held_back_by_the_cap_says_so():
    frame, x = sample(height=60, width=40, correlation=0)
    frame = frame.with_columns(
        y=pl.sum_horizontal(pl.col(x[j]) * 0.8**j / (1 + j % 3) for j in range(20))
    )
    with pytest.warns(sv.SurveyWarning, match="These rows support about 1. coefficients"):
        fit(frame, x)


def test_one_cluster_cannot_give_design_effects():
    frame, x = sample(height=5000)
    domain = sv.Design(frame, clusters="cluster").subset(pl.col("cluster") == 3)
    with pytest.raises(sv.SurveyError, match='pass tune="bic"'):
        sv.fit_penalized(domain, "y", x)


@pytest.mark.parametrize("penalty", ["scad", "lasso"])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_the_default_grid_ends_past_the_cap_with_the_choice_of_the_whole(family, penalty):
    frame, x = sample(family, height=300, width=400)
    model = fit(frame, x, penalty=penalty)
    count, grid = model.path.height, model.path["lambda"][0] * np.geomspace(1, 1e-2, 100)
    with warnings.catch_warnings(action="ignore"):
        whole = fit(frame, x, penalty=penalty, lambdas=grid)
    assert count < whole.path.height
    assert model.path["bic"].null_count() == 1
    assert "larger than these rows support" in " ".join(repr(model).split())
    assert "rows support" not in " ".join(repr(whole).split())
    assert (model.selected, model.chosen) == (whole.selected, whole.chosen)
    assert_allclose(model.path.to_numpy(), whole.path.head(count).to_numpy(), rtol=1e-4)
    if family == "gaussian":
        assert_allclose(estimates(model.at(grid[-30])), estimates(whole.at(grid[-30])), atol=1e-3)


def test_cross_validation_sees_the_whole_grid():
    frame, x = sample(height=60, width=40)
    assert fit(frame, x, penalty="lasso").path.height < 100
    assert fit(frame, x, penalty="lasso", tune="cv", folds=3).path.height == 100
