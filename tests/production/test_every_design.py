"""Every kind of design, through every entry point.

Estimates depend on the weights alone. Errors follow the design, as those of its own means do.
"""

from functools import cache

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import CLUSTERED, DESIGNS, NESTED, STRATIFIED, TYPES
from numpy.testing import assert_allclose

pytestmark = pytest.mark.filterwarnings("ignore::survey_rs.SurveyWarning")

CENSUS = sv.datasets.load("apipop")
VOLUNTEERS = CENSUS.gather_every(25).select("api00", "api99", "meals", "stype")
Y, X = "api00", ["meals", "stype"]
POOR = pl.col("meals") > 15

CHAINED = STRATIFIED.calibrate({"sch.wide": {"No": 1072, "Yes": 5122}}).calibrate(
    {"stype": TYPES, "api99": 3914069}, "linear"
)
RESPONDED = pl.col("snum") % 5 > 0
WEIGHTED = (
    sv.adjust_nonresponse(STRATIFIED, RESPONDED, "awards", learner="cells")
    .calibrate({"sch.wide": {"No": 1072, "Yes": 5122}}, bounds=(0.5, 2))
    .trim(1.4)
)
ALL = DESIGNS | {
    "own_bootstrap": CLUSTERED.bootstrap(20),
    "subset": NESTED.subset(POOR),
    "fay_subset": DESIGNS["fay"].subset(POOR),
    "chained": CHAINED,
    "chained_bootstrap_subset": CHAINED.bootstrap(20).subset(POOR),
    "weighted_in_full": WEIGHTED,
    "weighted_in_full_bootstrap": WEIGHTED.bootstrap(20),
    "pps": sv.sampling.pps(CENSUS.drop_nulls("enroll"), "enroll", 150),
    "pseudo_weights": sv.pseudo_weights(VOLUNTEERS, STRATIFIED, X).design(20),
}
#: Published replicates that cannot stand in for a bootstrap.
NO_BOOTSTRAP = ("sdr", "jk1", "jkn")


@pytest.fixture(params=ALL)
def name(request):
    return request.param


@pytest.fixture
def design(name):
    return ALL[name]


@cache
def weights_alone(name):
    return sv.Design(ALL[name].data.with_columns(w=ALL[name].weights), weights="w")


def same(table, other, *columns):
    for column in columns:
        assert np.isfinite(table[column].to_numpy()).all()
        assert_allclose(table[column], other[column], rtol=1e-7)


def has_intervals(table):
    figures = table.select("lower", "estimate", "upper", "se").to_numpy()
    assert np.isfinite(figures).all()
    assert (np.diff(figures[:, :3]) >= 0).all()
    assert (table["se"] > 0).all()


def agrees_with_weights_alone(name, call):
    table = call(ALL[name])
    has_intervals(table)
    same(table, call(weights_alone(name)), "estimate")
    return table


def test_descriptive_estimates(name, design):
    for call in (
        lambda d: d.mean(Y, by=pl.col("api99") > 600),
        lambda d: d.total(Y),
        lambda d: d.mean(Y, standardize={"stype": {"E": 2, "H": 1, "M": 1}}),
        lambda d: d.quantile(Y, 0.5),
        lambda d: d.cdf(Y, 650),
        lambda d: d.estimate(gini=sv.stats.gini(Y), r=sv.stats.correlation(Y, "meals")),
        lambda d: d.survival(Y, status=pl.col("meals") % 3 > 0, at=[600, 700]),
        lambda d: d.compare(Y, "stype", scale="ratio"),
        lambda d: d.table(Y, pl.col("api99") > 600).frame,
    ):
        agrees_with_weights_alone(name, call)
    ratio = agrees_with_weights_alone(name, lambda d: d.ratio(Y, "api99"))
    same(ratio, design.estimate(r=sv.stats.total(Y) / sv.stats.total("api99")), "estimate", "se")


def mean_among(y, condition):
    """A group's mean, as a statistic of the whole domain."""
    return sv.stats.total(y * condition.cast(pl.Int8)) / sv.stats.total(condition.cast(pl.Int8))


def test_a_one_factor_glm_is_the_groups_means(name, design):
    model = sv.fit_glm(design, Y, "stype")
    # That rule averages over the strata of each domain, and a group has fewer than a model has.
    if name != "lonely_average":
        same(model.coefficients[0], design.mean(Y, by="stype")[0], "estimate", "se")
        same(model.coefficients[1:], design.compare(Y, "stype", against="E"), "estimate", "se")
    groups = {kind: mean_among(pl.col(Y), pl.col("stype") == kind) for kind in "EHM"}
    to_means = np.array([[1, 0, 0], [1, 1, 0], [1, 0, 1]])
    covariance = to_means @ model.covariance @ to_means.T
    assert_allclose(covariance, design.covariance(**groups), rtol=1e-7, atol=1e-7)


def test_a_logistic_glm_is_the_log_odds_of_shares(design):
    high, even = pl.col(Y) > 650, pl.col("api99") % 2 == 0
    share = mean_among(high.cast(pl.Int8), ~even)
    odds = design.estimate(log_odds=(share / (1 - share)).log())
    table = sv.fit_glm(design, high, even).coefficients[0]
    assert_allclose(table.select("estimate", "se"), odds.select("estimate", "se"), rtol=1e-5)


def test_terms_and_margins(name):
    x = [sv.spline("meals", 2), "stype", sv.interaction("meals", "stype")]
    for call in (
        lambda model: model.coefficients,
        lambda model: model.margins("meals", [30, 60], by=pl.col("api99") > 600, scale="ratio"),
        lambda model: model.predict_mean(VOLUNTEERS[:3]),
    ):
        agrees_with_weights_alone(name, lambda d, call=call: call(sv.fit_glm(d, Y, x)))


def test_cox(name):
    def fit(design):
        return sv.fit_cox(design, pl.col(Y) // 20, X, status=pl.col("api99") % 3 > 0)

    agrees_with_weights_alone(name, lambda d: fit(d).coefficients)


def leaves_follow(tree, design):
    means = design.with_columns(leaf=tree.apply(design)).mean(Y, by="leaf")
    assert means.height > 1
    same(tree.leaves, means, "estimate", "se")


def test_trees(name, design, tmp_path):
    tree = sv.fit_tree(design, Y, X, min_leaf=25)
    same(tree.leaves, sv.fit_tree(weights_alone(name), Y, X, min_leaf=25).leaves, "estimate")
    tree.save(tmp_path / "tree.json", microdata=True)
    loaded = sv.load(tmp_path / "tree.json")
    for model in (tree, tree.prune(leaves=2), loaded.prune(leaves=2)):
        leaves_follow(model, design)
    assert loaded.prune(folds=3).nodes.equals(tree.prune(folds=3).nodes)
    curves = (sv.partial_dependence(tree, d, "meals", at=4) for d in (design, weights_alone(name)))
    same(*curves, "value", "estimate")


def test_trees_of_several_labels(design):
    tree = sv.fit_tree(design, "stype", Y, min_leaf=25, max_depth=1)
    placed = design.with_columns(leaf=tree.apply(design))
    means = placed.mean(pl.col("stype") == "E", by="leaf")
    same(tree.leaves.filter(level="E"), means, "estimate", "se")


def test_forests(design, tmp_path):
    forest = sv.fit_forest(design, Y, X, trees=8)
    assert np.corrcoef(forest.predict(CENSUS), CENSUS[Y])[0, 1] > 0.6
    forest.save(tmp_path / "forest.json", microdata=True)
    loaded = sv.load(tmp_path / "forest.json")
    assert loaded.predict_quantile(VOLUNTEERS, 0.5).equals(forest.predict_quantile(VOLUNTEERS, 0.5))
    lower, upper = loaded.predict_interval(CENSUS, 0.8)
    assert CENSUS[Y].is_between(lower, upper).mean() > 0.6


def test_selection(name, design, tmp_path):
    fixed = (sv.fit_penalized(d, Y, X, lambdas=5.0) for d in (design, weights_alone(name)))
    same(*(model.coefficients for model in fixed), "estimate")
    model = sv.fit_penalized(design, Y, X, n_lambdas=10)
    assert "meals" in model.selected
    model.save(tmp_path / "model.json", microdata=True)
    loaded = sv.load(tmp_path / "model.json")
    for refit in (model.refit(), loaded.refit()):
        same(refit.coefficients, sv.fit_glm(design, Y, model.selected).coefficients, "se")
        assert refit.coefficients["p_value"][1:].equals(
            loaded.inference().filter("selected")["p_value"]
        )
    if name in NO_BOOTSTRAP:
        with pytest.raises(sv.SurveyError, match="needs bootstrap or half-sample weights"):
            model.stability(8)
        return
    rates = model.stability(8).rates
    assert rates.filter(variable="meals")["rate"].item() > 0.5
    assert loaded.stability(8).rates.equals(rates)


def test_weight_steps(design):
    adjusted = sv.adjust_nonresponse(design, pl.col("api99") % 4 > 0, X)
    assert adjusted.weights.sum() == pytest.approx(design.weights.sum())
    final = adjusted.calibrate({"stype": TYPES}).trim(3)
    has_intervals(final.mean(Y))
    assert final.weight_summary()["step"].to_list()[-3:] == ["nonresponse", "calibrate", "trim"]


def test_cross_validation(design):
    table = sv.cross_validate(design, Y, X, learner="glm", folds=3)
    has_intervals(table)
    assert table.filter(metric="r2")["estimate"].item() > 0.2


def test_importance(design):
    table = sv.importance(design, Y, X, learner="glm", folds=3)
    has_intervals(table)
    assert table["estimate"][0] > 0


def test_imputation(design):
    gaps = design.with_columns(pl.when(pl.col("api99") % 4 > 0).then(Y))
    table, full = sv.impute(gaps, Y, "api99", copies=3).mean(Y), design.mean(Y)
    has_intervals(table)
    assert table["missing_info"].item() > 0
    # Last year's score all but gives this year's.
    assert_allclose(table["estimate"], full["estimate"], rtol=0.02)


def test_effect(name, design):
    effect = sv.effect(design, Y, pl.col("api99") % 2 == 0, "meals", learner="glm")
    table = effect.mean()
    has_intervals(table)
    has_intervals(effect.mean(scale="ratio"))
    assert effect.tree(leaves=2).leaves["estimate"].is_finite().all()
    means = design.with_columns(score=effect.scores["score"]).mean("score")
    same(table, means, "estimate")
    # An effect takes no finite population correction.
    if not any(stage.fractions.any() for stage in design.scheme.structure.stages):
        same(table, means, "se")


def population_of(name):
    return CENSUS.filter(POOR) if name.endswith("subset") else CENSUS


def test_model_assisted(name, design):
    def fit(data, learner="glm"):
        return sv.model_assisted(data, population_of(name), Y, X, learner=learner)

    agrees_with_weights_alone(name, lambda d: fit(d).mean())
    linear = fit(design)
    same(linear.model.coefficients, sv.fit_glm(design, Y, X).coefficients, "estimate", "se")
    residuals = design.with_columns(e=design.data[Y] - linear.model.predict(design))
    same(linear.mean(by="stype"), residuals.mean("e", by="stype"), "se")
    by_tree = fit(design, "tree")
    has_intervals(by_tree.compare(by="stype"))
    leaves_follow(by_tree.model, design)


METHODS = {
    "mass_impute": lambda sample, to: sv.mass_impute(sample, to, Y, X, learner="glm"),
    "doubly_robust": lambda sample, to: sv.doubly_robust(sample, to, Y, X, learner="glm"),
    "pseudo_weights": lambda sample, to: sv.pseudo_weights(sample, to, X),
}


@pytest.mark.parametrize("method", METHODS)
def test_as_the_reference(name, design, method):
    volunteers = VOLUNTEERS.filter(POOR) if name.endswith("subset") else VOLUNTEERS
    table = agrees_with_weights_alone(name, lambda d: METHODS[method](volunteers, d).mean(Y))
    if method == "mass_impute":
        imputed = design.with_columns(imputed=sv.fit_glm(volunteers, Y, X).predict(design))
        same(table.with_columns(se="se_reference"), imputed.mean("imputed"), "estimate", "se")


@pytest.mark.parametrize("method", METHODS)
def test_as_the_volunteers(name, method):
    agrees_with_weights_alone(name, lambda d: METHODS[method](d, DESIGNS["weighted"]).mean(Y))


@pytest.mark.parametrize("role", ["volunteers", "reference"])
def test_bootstraps_of_both_samples(name, design, role):
    volunteers = VOLUNTEERS.filter(POOR) if name.endswith("subset") else VOLUNTEERS
    pair = (design, DESIGNS["weighted"]) if role == "volunteers" else (volunteers, design)
    weighted = sv.pseudo_weights(*pair, X)
    imputed = METHODS["mass_impute"](*pair)
    again = sv.mass_impute(*pair, Y, X, learner="glm", variance="bootstrap", replicates=30)
    pairs = [(again, imputed)]
    if name in NO_BOOTSTRAP and role == "volunteers":
        with pytest.raises(sv.SurveyError, match="needs bootstrap or half-sample weights"):
            weighted.design(30)
    elif name == "sdr":
        # With half of its weights negative, a replicate's likelihood has no maximum.
        with pytest.raises(sv.SurveyError, match="did not converge in a replicate"):
            sv.pseudo_weights(*pair, X, learner="glm").design(30)
    else:
        pairs.append((weighted.design(30), weighted))
    for replicated, linearized in pairs:
        table, expected = replicated.mean(Y), linearized.mean(Y)
        same(table, expected, "estimate")
        assert 0.5 < table["se"].item() / expected["se"].item() < 2


@pytest.mark.parametrize("name", ["brr", "fay"])
def test_volunteers_keep_the_variance_of_their_published_replicates(design):
    weighted = sv.pseudo_weights(design, sv.Design(CENSUS), X, population_size=1e5)
    assert_allclose(weighted.design(160).mean(Y)["se"], weighted.mean(Y)["se"], rtol=0.08)
