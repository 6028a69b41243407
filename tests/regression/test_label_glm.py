"""Multinomial and ordinal fits. The values in tests/data come from tests/r/ordinal.R."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import survey_rs as sv
from design.designs import DESIGNS
from numpy.testing import assert_allclose
from regression.label_oracle import (
    FAMILIES,
    LABELS,
    Likelihood,
    columns,
    jacobian,
    labelled,
    shares,
)
from regression.samples import estimates
from survey_rs._frames import Predictors
from survey_rs._variance import Grouping

SVYOLR = pl.read_csv(Path(__file__).parents[1] / "data" / "ordinal.csv")
X = ["x0", "x1", "kind"]
each_family = pytest.mark.parametrize("family", FAMILIES)


def clustered(frame, **options):
    return sv.Design(frame, weights="w", clusters="cluster", **options)


def fit(family, frame=None, x=X, **options):
    frame = labelled(family)[0] if frame is None else frame
    return sv.fit_glm(clustered(frame), "y", x, family=family, **options)


def reordered(frame, labels):
    return frame.with_columns(pl.col("y").cast(str).cast(pl.Enum(labels)))


@pytest.mark.parametrize("name", SVYOLR["design"].unique(maintain_order=True))
def test_ordinal_matches_svyolr(name):
    rank = sum((pl.col("api00") > cut).cast(int) for cut in (560, 660, 760)).alias("rank")
    x = [pl.col("meals") / 100, pl.col("ell") / 100, "awards"]
    table = sv.fit_glm(DESIGNS[name], rank, x, family="ordinal").coefficients
    expected = SVYOLR.filter(design=name)
    assert_allclose(table["estimate"], expected["estimate"], rtol=1e-5)
    # R leaves each replicate's fit to the default tolerance of optim.
    assert_allclose(
        table["se"], expected["se"], rtol=5e-3 if DESIGNS[name].scheme.replication else 1e-5
    )


@each_family
def test_the_fit_and_its_sandwich_match_scipy(family):
    frame, _ = labelled(family)
    frame = frame.with_columns(x1=pl.when(pl.col("x2") < 6).then("x1"))
    oracle, model = Likelihood(family, frame, X), fit(family, frame, missing="indicator")
    beta = oracle.fit()
    assert_allclose(estimates(model), beta, atol=1e-6)
    totals = np.eye(50)[frame["cluster"]].T * oracle.weights @ oracle.scores(beta)
    changes = np.linalg.solve(oracle.information(beta, oracle.weights), totals.T)
    assert_allclose(model.covariance, 50 / 49 * changes @ changes.T, atol=1e-5)


def test_an_ordinal_offset_is_added_to_the_linear_predictor():
    frame, _ = labelled("ordinal")
    offset, model = frame["exposure"].to_numpy(), fit("ordinal", frame, offset="exposure")
    beta = Likelihood("ordinal", frame, X, offset).fit()
    assert_allclose(estimates(model), beta, atol=1e-6)
    expected = shares("ordinal", columns(frame, X), beta, offset=offset)
    assert_allclose(model.predict_shares(frame), expected, atol=1e-6)


@each_family
def test_replicates_are_refits(family):
    frame = labelled(family)[0].with_columns(pl.col("cluster") % 6)
    design, oracle = clustered(frame).jackknife(), Likelihood(family, frame, X[:2])
    model = sv.fit_glm(design, "y", X[:2], family=family)
    beta = estimates(model)
    changes = np.array([oracle.fit(w.to_numpy(), beta) - beta for w in design.replicate_weights()])
    assert_allclose(model.covariance, 5 / 6 * changes.T @ changes, atol=1e-7)


@each_family
def test_adjusted_intervals_follow_the_formula_on_dense_matrices(family):
    frame = labelled(family)[0].with_columns(cluster=pl.col("cluster").sqrt().cast(int))
    oracle, model = Likelihood(family, frame, X[:2]), fit(family, frame, X[:2])
    beta, count = estimates(model), frame["cluster"].n_unique()
    weights = np.eye(count)[frame["cluster"]].T * oracle.weights
    a, b = (np.array([oracle.information(beta, w**power) for w in weights]) for power in (1, 2))
    scores, bread, centring = weights @ oracle.scores(beta), np.linalg.inv(a.sum(0)), np.eye(count)
    centring = (centring - 1 / count) * count / (count - 1)
    for column, contrast in enumerate(np.eye(len(beta))):
        c = np.linalg.inv(a.sum(0) - a) @ contrast
        m, weighted = np.einsum("gij,gj->gi", a, c) @ bread, np.einsum("gij,gj->gi", b, c)
        sigma = (
            np.diag((c * weighted).sum(1)) - weighted @ m.T - m @ weighted.T + m @ b.sum(0) @ m.T
        )
        scale = np.trace(centring @ sigma) / (bread @ b.sum(0) @ bread)[column, column]
        u = (c * scores).sum(1)
        adjusted = max(u @ centring @ u / scale / model.covariance[column, column], 1)
        assert model.inference.adjustments.inflations[column] == pytest.approx(adjusted, rel=1e-3)


@each_family
def test_many_clusters_take_each_coefficient_as_a_model_of_its_own(family):
    frame = labelled(family, 900)[0].with_columns(cluster=pl.int_range(pl.len()).clip(40) // 3)
    oracle, model = Likelihood(family, frame, X[:1]), fit(family, frame, X[:1])
    beta, clusters = estimates(model), frame["cluster"].rank("dense").to_numpy() - 1
    bread, count = np.linalg.inv(oracle.information(beta, oracle.weights)), clusters.max() + 1
    centring = (np.eye(count) - 1 / count) * count / (count - 1)
    for column, solved in enumerate(bread):
        lower, here, upper = (oracle.logs(beta + side * 0.01 * solved) for side in (-1, 0, 1))
        a, b = (
            np.bincount(clusters, oracle.weights**k * (2 * here - lower - upper)) for k in (1, 2)
        )
        c = 1 / (1 - a / a.sum())
        m = a * c / a.sum()
        sigma = (
            np.diag(c * c * b) - np.outer(c * b, m) - np.outer(m, c * b) + b.sum() * np.outer(m, m)
        )
        u = c * np.bincount(clusters, oracle.weights * (oracle.scores(beta) @ solved))
        adjusted = u @ centring @ u * b.sum() / np.trace(centring @ sigma) * 899 / 898
        expected = max(adjusted / model.covariance[column, column], 1)
        assert model.inference.adjustments.inflations[column] == pytest.approx(expected, rel=1e-3)


@each_family
def test_predictions_and_their_gradients(family):
    frame, _ = labelled(family)
    model, matrix, w = fit(family, frame), columns(frame, X), frame["w"].to_numpy()
    expected = shares(family, matrix, estimates(model))
    assert model.predict_shares(frame).columns == list(LABELS)
    assert_allclose(model.predict_shares(frame), expected, atol=1e-12)
    assert model.predict(frame).to_list() == [LABELS[at] for at in expected.argmax(1)]
    assert frame.select(model.expr()).to_series().equals(model.predict(frame))
    means = model._means(Predictors.read(frame, model.variables), 0.0)
    gradients = jacobian(lambda beta: shares(family, matrix, beta), estimates(model))
    each_row = Grouping(np.arange(len(w), dtype=np.uint32), len(w))
    assert_allclose(means.gradients(np.ones(len(w)), each_row), gradients, atol=1e-8)
    (whole,) = means.gradients(w, Grouping.single(len(w)))
    assert_allclose(whole, np.tensordot(w, gradients, 1), atol=1e-6)


@each_family
def test_an_incomplete_row_has_no_prediction(family):
    model, rows = fit(family), pl.DataFrame({"x0": [None, 1.0], "x1": 0.0, "kind": "a"})
    assert model.predict(rows).is_null().to_list() == [True, False]
    assert model.predict_shares(rows).null_count().row(0) == (1, 1, 1, 1)


@pytest.mark.parametrize("intervals", ["adjusted", "classic"])
@each_family
def test_a_test_does_not_depend_on_any_reference(family, intervals):
    frame = labelled(family)[0].with_columns(pl.col("cluster") % 20)
    other = reordered(frame, LABELS[::-1]).with_columns(pl.col("kind").cast(pl.Enum(list("cadb"))))
    first, second = (
        sv.fit_glm(clustered(each, intervals=intervals), "y", X, family=family).test()[:, 1:]
        for each in (frame, other)
    )
    assert_allclose(first, second, rtol=1e-6)
    if intervals == "classic":
        assert first["df_numerator"].to_list() == ([1, 1, 3] if family == "ordinal" else [3, 3, 9])


def test_tables_name_events_and_thresholds():
    model = sv.fit_glm(clustered(labelled("multinomial")[0]), "y", ["x0", "side"])
    assert model.family == "multinomial"
    assert model.coefficients["term"].to_list() == ["(Intercept)", "x0", "side=right"] * 3
    ratios = model.ratios()
    assert ratios["term", "event"].rows()[1:3] == [("side=right", "fair"), ("x0", "good")]
    assert_allclose(np.log(ratios["ratio"]), estimates(model).reshape(3, 3)[:, 1:].ravel())
    assert "good against poor" in str(model)
    model = fit("ordinal", x=["x0"])
    assert model.coefficients["term"].to_list() == ["poor|fair", "fair|good", "good|fine", "x0"]
    assert model.ratios()["term"].to_list() == ["x0"]
    assert "poor, fair, good, fine" in str(model)


@each_family
def test_the_plot_has_a_row_for_each_ratio(family):
    model = fit(family, x=["x0", "x1"])
    assert len(model.plot().axes[0].get_yticks()) >= model.ratios().height


@pytest.mark.parametrize("kind", ["text", "categorical", "pandas", "declared"])
def test_text_is_never_put_in_order(kind):
    frame = labelled("ordinal")[0].cast({"y": pl.Categorical if kind == "categorical" else str})
    if kind == "pandas":
        frame = pd.DataFrame({"x0": frame["x0"].to_numpy(), "y": pd.Categorical(list(frame["y"]))})
    with pytest.raises(sv.SurveyError, match=r"needs an order, and 'y' is text.*pl\.Enum"):
        sv.fit_glm(
            frame, "y", "x0", family="ordinal", categorical=["y"] if kind == "declared" else []
        )


def test_codes_and_ordered_categoricals_give_the_order():
    frame, _ = labelled("ordinal")
    expected = estimates(sv.fit_glm(frame, "y", "x0", family="ordinal"))
    codes = np.array([-1, 2, 10, 11.5])[frame["y"].to_physical()]
    named = pd.Categorical(list(frame["y"]), LABELS, ordered=True)
    for y in (codes, named, named.rename_categories(list("abcd"))):
        data = pd.DataFrame({"x0": frame["x0"].to_numpy(), "y": y})
        assert_allclose(estimates(sv.fit_glm(data, "y", "x0", family="ordinal")), expected)


@each_family
def test_two_labels_give_the_logistic_model(family):
    frame = labelled(family)[0].filter(pl.col("y").is_in(["fair", "fine"]))
    assert fit(family, frame).coefficients.equals(fit("binomial", frame).coefficients)


@pytest.mark.filterwarnings("ignore:The fit leaves out")
@pytest.mark.parametrize("gone", [["poor"], ["good"], ["fair", "fine"]])
@each_family
def test_a_label_of_incomplete_rows_leaves_with_them(family, gone):
    frame, kept = labelled(family)[0], ~pl.col("y").is_in(gone)
    gappy = fit(family, frame.with_columns(x0=pl.when(kept).then("x0")))
    subset = sv.fit_glm(clustered(frame).subset(kept), "y", X, family=family)
    assert gappy.coefficients.equals(subset.coefficients)


def test_separation_is_named():
    frame, _ = labelled("multinomial")
    gap = frame.filter((pl.col("kind") != "b") | (pl.col("y") != "good"))
    with pytest.raises(sv.SurveyError, match=r"Separation: 'y' is never 'good' where kind=b \("):
        fit("multinomial", gap)
    with pytest.raises(sv.SurveyError, match="'y' is never 'good' where b=true"):
        fit("multinomial", gap, ["x0", (pl.col("kind") == "b").alias("b")])
    with pytest.raises(sv.SurveyError, match=r"rows, through 'b \(good\)', so"):
        fit("multinomial", gap, ["x0", (pl.col("kind") == "b").cast(int).alias("b")])
    # Proportional odds need no row in each cell.
    assert fit("ordinal", gap).n == gap.height
    top = frame.filter((pl.col("kind") != "b") | (pl.col("y") == "fine"))
    with pytest.raises(sv.SurveyError, match="Separation: 'y' never varies where kind=b"):
        fit("ordinal", top)
    leaky = frame.with_columns(leak=pl.col("y").to_physical() + pl.col("w") / 100)
    for family in FAMILIES:
        with pytest.raises(sv.SurveyError, match="Separation: 'leak' can predict 'y'"):
            fit(family, leaky, [*X, "leak"])


@each_family
def test_collinear_columns_are_named_once(family):
    frame = labelled(family)[0].with_columns(twice=2 * pl.col("x0") + 1)
    with pytest.raises(sv.SurveyError, match=r"used: 'twice' is determined by 'x0'\. Leave"):
        fit(family, frame, [*X, "twice"])


@each_family
def test_indicators_of_the_same_nulls_are_one(family):
    gaps = {name: pl.when(pl.col("x2") < 4).then(name) for name in X[:2]}
    frame = labelled(family)[0].with_columns(**gaps)
    table = fit(family, frame, missing="indicator").coefficients
    assert set(table.filter(pl.col("se").is_null())["term"]) == {"x1=(missing)"}


def test_options_that_do_not_apply_are_refused():
    frame, _ = labelled("multinomial")
    with pytest.raises(sv.SurveyError, match="Offset 'exposure' could be added"):
        fit("multinomial", offset="exposure")
    with pytest.raises(sv.SurveyError, match="event= needs an outcome of numbers or two labels"):
        fit("multinomial", event="good")
    with pytest.raises(sv.SurveyError, match=r"'x0' has 600 labels"):
        sv.fit_glm(frame, "x0", "x1", family="ordinal")
    with pytest.raises(sv.SurveyError, match="models labels, and 'x0' was read as numbers"):
        sv.cross_validate(frame, "x0", "x1", learner=sv.learners.Glm(family="ordinal"))


@pytest.mark.parametrize("learner", [sv.learners.Glm, sv.learners.Penalized])
def test_a_learner_fits_the_labels_together(learner):
    frame, _ = labelled("ordinal")
    deviances = {
        family: sv.cross_validate(clustered(frame), "y", X, learner=learner(family=family))
        .filter(metric="deviance")["estimate"]
        .item()
        for family in (None, "multinomial", "ordinal", "binomial")
    }
    assert (
        deviances["ordinal"] < deviances["multinomial"] == deviances[None] != deviances["binomial"]
    )
    with pytest.raises(sv.SurveyError, match="needs an order"):
        sv.cross_validate(frame.cast({"y": str}), "y", X, learner=learner(family="ordinal"))


@pytest.mark.parametrize("name", DESIGNS)
@each_family
def test_with_no_slopes_the_errors_are_those_of_the_shares(family, name):
    design = DESIGNS[name].with_columns(y=pl.col("api00") % 3)
    model = sv.fit_penalized(design, "y", "meals", family=family, lambdas=10, tune="bic").refit()
    first, second, third = (sv.stats.mean(pl.col("y") == label) for label in range(3))
    odds = second / first, third / first
    if family == "ordinal":
        odds = first / (1 - first), (1 - third) / third
    expected = design.estimate(a=odds[0].log(), b=odds[1].log())
    assert_allclose(model.coefficients["estimate", "se"], expected["estimate", "se"], rtol=1e-6)


def in_clusters(frame, label, count):
    return frame.filter((pl.col("y") != label) | (pl.col("cluster") % 10 < count)).with_columns(
        pl.col("cluster") % 10
    )


def test_a_label_in_one_cluster_has_no_standard_errors():
    frame = in_clusters(labelled("multinomial")[0], "good", 1)
    with pytest.warns(sv.SurveyWarning, match=r"No standard error for .*x0 \(good\)"):
        table = fit("multinomial", frame, ["x0"]).coefficients
    assert table["se"].is_null().equals(table["event"] == "good")


@pytest.mark.parametrize("label", LABELS)
def test_a_replicate_that_lacks_an_ordered_label_still_fits_the_slopes(label):
    frame = in_clusters(labelled("ordinal")[0], label, 1)
    design = clustered(frame).jackknife()
    with pytest.warns(sv.SurveyWarning, match=f"1 replicate of 10 cannot estimate .*{label}"):
        model = sv.fit_glm(design, "y", "x0", family="ordinal")
    others = [frame.filter(pl.col("cluster") != cluster) for cluster in range(10)]
    slopes = [
        estimates(sv.fit_glm(rows, "y", "x0", weights="w", family="ordinal"))[-1] for rows in others
    ]
    expected = 0.9 * np.square(slopes - estimates(model)[-1]).sum()
    assert model.covariance[-1, -1] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("seed", range(6))
@each_family
def test_very_rare_labels_converge(family, seed):
    frame, _ = labelled(family, 3000, seed)
    is_rare = pl.col("y") == LABELS[seed % 4]
    frame = frame.filter(~is_rare | (is_rare.cum_sum() <= 3))
    frame = frame.with_columns(w=pl.when(is_rare).then(10.0**-seed).otherwise("w"))
    oracle, beta = Likelihood(family, frame, X[:2]), estimates(fit(family, frame, X[:2]))
    moves = 1e-3 * np.random.default_rng(seed).normal(size=(20, len(beta)))
    best = oracle.weights @ oracle.logs(beta)
    nearby = [*(beta + moves), *(beta - moves)]
    valid = [at for at in nearby if shares(family, oracle.matrix, at).min() > 0]
    assert max(oracle.weights @ oracle.logs(at) for at in valid) < best
    fitted, seen = shares(family, oracle.matrix, beta), np.eye(4)[oracle.y]
    assert_allclose(oracle.weights @ fitted, oracle.weights @ seen, rtol=0.5)


@pytest.mark.parametrize("microdata", [False, True])
@each_family
def test_a_saved_model_is_whole(family, microdata, tmp_path):
    frame, _ = labelled(family)
    model = fit(family, frame)
    model.save(tmp_path / "model.json", microdata=microdata)
    loaded = sv.load(tmp_path / "model.json")
    assert str(loaded) == str(model)
    assert loaded.test().equals(model.test())
    assert loaded.predict_shares(frame).equals(model.predict_shares(frame))


def test_a_label_of_two_respondents_is_not_saved(tmp_path):
    frame, is_rare = labelled("multinomial")[0], pl.col("y") == "good"
    model = fit("multinomial", frame.filter(~is_rare | (is_rare.cum_sum() <= 2)), ["x0"])
    with pytest.raises(sv.SurveyError, match="of 'y' rests on fewer than 3 respondents"):
        model.save(tmp_path / "model.json")


@each_family
def test_threads_change_no_bit(family):
    frame, _ = labelled(family, 30_000)
    one, two = (fit(family, frame, threads=count).coefficients for count in (1, 2))
    assert one.equals(two)
