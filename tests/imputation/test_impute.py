"""What `impute` fills in, and what it refuses."""

import datetime as dt

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import DESIGNS
from numpy.testing import assert_allclose
from production.entry_points import QUICK_BOOSTING
from sklearn.linear_model import Ridge
from survey_rs.imputation.chain import bootstrap_weights
from survey_rs.imputation.donors import NEIGHBOURS, _ranked, bridged, draw_donors
from survey_rs.imputation.scores import cluster_effects

RANDOM, HEIGHT = np.random.default_rng(0), 3000
x, noise, other = RANDOM.normal(size=(3, HEIGHT))
PSU = np.arange(HEIGHT) % 40
#: Answers go missing where x is high, so the observed ones are too low.
GAP = pl.Series(RANDOM.random(HEIGHT) < np.where(x > 0.3, 0.6, 0.1))
SECOND_GAP = pl.Series(RANDOM.random(HEIGHT) < 0.3)
y = pl.col("y")
FULL = sv.Design(
    pl.DataFrame(
        {"x": x, "y": x + 0.3 * x**2 + noise, "z": x + noise + other, "psu": PSU, "h": PSU // 2}
    ).with_columns(
        w=RANDOM.lognormal(0, 0.4, HEIGHT),
        grade=pl.when(y < 0)
        .then(pl.lit("low"))
        .when(y < 1)
        .then(pl.lit("mid"))
        .otherwise(pl.lit("top")),
        high=y > 1,
    ),
    weights="w",
    strata="h",
    clusters="psu",
)


def without(*names, gap=GAP, design=FULL):
    return design.with_columns(pl.when(~gap).then(name) for name in names)


def assert_recovers(imputed, call, full=FULL):
    pooled, truth = call(imputed), call(full)
    assert truth["estimate"].is_between(pooled["lower"], pooled["upper"]).all()
    assert (pooled["se"] < 4 * truth["se"]).all()


@pytest.mark.parametrize("learner", ["forest", "glm", "tree", QUICK_BOOSTING, Ridge()], ids=str)
@pytest.mark.parametrize("name", ["y", "grade", "high"])
def test_it_removes_the_bias_of_complete_cases(name, learner):
    design = without(name)
    with pytest.raises(AssertionError):
        assert_recovers(design, lambda d: d.mean(name))
    imputed = sv.impute(design, name, "x", learner=learner, copies=4)
    assert_recovers(imputed, lambda d: d.mean(name))
    assert (imputed.mean(name)["missing_info"] > 0).all()


@pytest.mark.parametrize(
    "column",
    [
        y.cast(pl.Float32),
        y.fill_null(np.nan),
        (10 * y).cast(pl.Int8),
        y.round(2).cast(pl.Decimal(6, 2)),
        pl.lit(dt.date(2020, 1, 1)) + pl.duration(days=(100 * y).cast(int)),
        pl.col("grade").cast(pl.Enum(["top", "unused", "mid", "low"])),
        pl.col("grade").cast(pl.Categorical),
        pl.col("high").cast(pl.String),
        pl.when(~GAP).then(7),
    ],
    ids=str,
)
def test_values_are_real_donors_in_the_columns_own_type(column):
    frame = without("y", "grade", "high").data.with_columns(column.alias("a"))
    imputed = sv.impute(frame, "a", "x", weights="w", copies=2)
    given = frame["a"]
    for copy in imputed.designs:
        filled = copy.data["a"]
        assert filled.dtype == given.dtype
        assert filled.filter(~GAP).equals(given.filter(~GAP))
        assert set(filled.filter(GAP)) <= set(given.filter(~GAP))
        assert copy.data["y"].null_count() == GAP.sum()
    assert imputed.missingness["imputed"].item() == GAP.sum()
    plt.close(imputed.plot())


def test_a_large_sample_follows_a_curve_into_tails_where_few_answer():
    random = np.random.default_rng(4)
    x = random.normal(size=30_000)
    full = pl.DataFrame({"x": x, "y": x**2 + random.normal(size=len(x)), "z": x[::-1]})
    gap = pl.Series(random.random(len(x)) < np.minimum(abs(x) / 3, 0.9))
    frame = full.with_columns(pl.when(~gap).then("y"))
    imputed = sv.impute(frame, "y", learner="glm", copies=3)
    assert_recovers(imputed, lambda d: d.mean("y"), sv.Design(full))


def test_columns_keep_their_relation_to_each_other():
    design = without("z", gap=SECOND_GAP, design=without("y"))
    imputed = sv.impute(design, ["y", "z"], "x", copies=4)
    wanted = {"r": sv.stats.correlation("y", "z"), "variance": sv.stats.variance("y")}
    assert_recovers(imputed, lambda d: d.estimate(**wanted))


def test_imputed_answers_keep_their_clusters_apart():
    full = FULL.with_columns(y=y + pl.Series(RANDOM.normal(size=40)[PSU]))
    imputed = sv.impute(without("y", design=full), "y", "x", copies=3)
    within = np.mean([copy.mean("y")["se"] for copy in imputed.designs])
    assert_allclose(within, full.mean("y")["se"], rtol=0.08)


def test_weights_that_say_who_answers_and_what():
    full = FULL.with_columns(y=y + 3 * pl.col("w").log())
    gap = (FULL.data["w"] > 1) & pl.Series(np.arange(HEIGHT) % 3 > 0)
    imputed = sv.impute(without("y", gap=gap, design=full), "y", "y", copies=4)
    assert_recovers(imputed, lambda d: d.mean("y"), full)


@pytest.mark.parametrize("known", [0, 0.3])
def test_a_predictor_that_goes_missing_with_the_answer_does_not_shrink_it(known):
    gap = GAP & pl.Series(RANDOM.random(HEIGHT) >= known)
    design = without("twin", gap=gap, design=FULL.with_columns(twin=y + 0.1 * pl.col("z")))
    imputed = sv.impute(without("y", design=design), "y", ["x", "twin"], copies=4)
    assert_recovers(imputed, lambda d: d.estimate(variance=sv.stats.variance("y")))
    assert imputed.designs[0].data["twin"].null_count() == gap.sum()
    assert ("Filled only to serve" if known else "Not used for 'y'") in repr(imputed)


def test_zeros_stay_a_kind_of_answer():
    full = FULL.with_columns(y=y.clip(0))
    imputed = sv.impute(without("y", design=full), "y", "x", copies=4)
    assert_recovers(imputed, lambda d: d.mean(y == 0), full)


def test_a_routed_question_follows_its_imputed_filter():
    full = FULL.with_columns(amount=pl.when("high").then("z"))
    design = without("amount", gap=GAP | SECOND_GAP, design=without("high", design=full))
    imputed = sv.impute(design, ["amount", "high"], "x", where={"amount": "high"}, copies=4)
    for copy in imputed.designs:
        assert copy.data["amount"].is_not_null().equals(copy.data["high"])
    assert_recovers(imputed, lambda d: d.mean(["high", "amount"]), full)


@pytest.mark.parametrize("route", ["high", "grade", "y"])
def test_routing_that_was_not_declared_earns_a_warning(route):
    design = FULL.with_columns(amount=pl.when(pl.col("high") & ~SECOND_GAP).then("z"))
    with pytest.warns(sv.SurveyWarning, match=f"lack 'amount' have values of '{route}'.*where="):
        sv.impute(design, "amount", ["x", route], copies=2)


def test_rows_that_were_not_asked_or_have_no_weight_neither_get_nor_give():
    outside, weightless = pl.col("psu") % 5 == 0, pl.col("psu") % 5 == 1
    frame = without("y").data.with_columns(
        y=y + 1000 * (outside | weightless), w=pl.col("w") * ~weightless
    )
    copy = sv.impute(frame, "y", "x", weights="w", where={"y": ~outside}, copies=2).designs[0].data
    assert copy.filter(outside | weightless).equals(frame.filter(outside | weightless))
    assert copy.filter(~outside, ~weightless)["y"].fill_null(1000).max() < 100


def test_the_nulls_of_rows_without_weight_make_no_group():
    frame = without("grade").data.with_columns(w=pl.col("w") * (pl.col("psu") > 0))
    imputed = sv.impute(frame, "grade", "x", weights="w", copies=2)
    assert imputed.mean("x", by="grade")["grade"].to_list() == ["low", "mid", "top"]


def test_a_subset_is_imputed_from_its_own_rows_and_counts_follow_subsets():
    inside = pl.col("x") > 0
    part = sv.impute(without("y").subset(inside), "y", "x", copies=2)
    later = sv.impute(without("y"), "y", "x", copies=2).subset(inside)
    assert part.missingness.equals(later.missingness)
    assert set(part.designs[0].data["y"]) <= set(FULL.subset(inside).data["y"])


def test_the_default_predictors_pass_over_identifiers_and_the_design():
    frame = without("y").data.select("y", "x", "w", name=pl.format("id{}", pl.int_range(HEIGHT)))
    given, default = (sv.impute(frame, "y", x, weights="w", copies=2) for x in ("x", None))
    assert default.mean("y").equals(given.mean("y"))


def test_a_models_terms_stand_for_their_columns():
    terms = [sv.spline("x"), sv.interaction("y", "z")]
    given, plain = (sv.impute(without("y"), "y", x, copies=2) for x in (terms, ["x", "z"]))
    assert given.mean("y").equals(plain.mean("y"))


def test_the_seed_fixes_the_copies_at_any_thread_count():
    def run(**options):
        return sv.impute(without("grade"), "grade", "x", copies=3, **options).mean("grade")

    assert run(threads=1).equals(run(threads=2))
    assert not run().equals(run(seed=1))


def test_with_nothing_missing_the_results_are_the_designs():
    assert sv.impute(FULL, "y").mean("y").drop("missing_info").equals(FULL.mean("y"))


@pytest.mark.parametrize("name", ["y", "grade"])
@pytest.mark.parametrize("donors", [1, 3, 12])
def test_few_donors_earn_a_warning(name, donors):
    design = without(name, gap=pl.Series(np.arange(HEIGHT) >= donors))
    with pytest.warns(sv.SurveyWarning, match=f"has only {donors} donor"):
        imputed = sv.impute(design, name, "x", copies=2)
    assert set(imputed.designs[0].data[name]) <= set(FULL.data[name][:donors])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": "empty"}, "'empty' has no donors"),
        ({"where": {"y": pl.col("x") > 99}}, "'y' has no donors.* was asked"),
        ({"where": {"z": "high"}}, "where names 'z'"),
        ({"where": pl.col("high")}, "where maps a column"),
        ({"where": {"y": y > 0}}, "'y' is routed by itself"),
        ({"where": {"y": "x"}}, "true/false"),
        ({"y": "w"}, "'w', which the design was built from"),
        ({"y": []}, "y selects no column"),
        ({"y": "job"}, "100 labels; the limit"),
        ({"x": y**2}, "column 'y', which is being imputed"),
        ({"copies": 1}, "copies must be between 2"),
        ({"learner": "mice"}, "learner must be one of"),
    ],
)
def test_refusals(options, message):
    job = pl.when(~GAP).then(pl.format("job {}", pl.int_range(HEIGHT) % 100))
    design = without("y").with_columns(empty=pl.lit(None, pl.Float64), job=job)
    with pytest.raises(sv.SurveyError, match=message):
        sv.impute(design, **{"y": "y", "x": "x"} | options)


CANNOT_POOL = {
    "fit_tree": lambda data: sv.fit_tree(data, "y", "x"),
    "fit_forest": lambda data: sv.fit_forest(data, "y", "x"),
    "fit_penalized": lambda data: sv.fit_penalized(data, "y", "x"),
    "cross_validate": lambda data: sv.cross_validate(data, "y", "x", learner="glm"),
    "importance": lambda data: sv.importance(data, "y", "x", learner="glm"),
    "model_assisted": lambda data: sv.model_assisted(data, FULL.data, "y", "x"),
    "partial_dependence": lambda data: sv.partial_dependence(sv.fit_glm(FULL, "y", "x"), data, "x"),
    "predict": lambda data: sv.fit_glm(FULL, "y", "x").predict(data),
    "adjust_nonresponse": lambda data: sv.adjust_nonresponse(data, "high", "x"),
    "volunteers": lambda data: sv.mass_impute(data, FULL, "y", "x"),
    "reference": lambda data: sv.doubly_robust(FULL, data, "y", "x"),
    "pseudo_weights": lambda data: sv.pseudo_weights(data, FULL, "x"),
    "impute": lambda data: sv.impute(data, "y"),
    "Design": sv.Design,
}


@pytest.mark.parametrize("name", CANNOT_POOL)
def test_what_cannot_pool_refuses_by_name(name):
    with pytest.raises(sv.SurveyError, match="Imputed"):
        CANNOT_POOL[name](sv.Imputed([FULL, FULL.with_columns(y + 1)]))


def test_the_plot_shows_each_copy():
    imputed = sv.impute(without("y", "grade"), ["y", "grade"], "x", copies=3)
    curves, bars = imputed.plot(labels={"y": "From $1 to $2", "top": "Top"}).axes
    assert curves.get_title().startswith(r"From \$1 to \$2")
    centres = [np.average(line.get_xdata(), weights=line.get_ydata()) for line in curves.lines]
    assert len(centres) == 4
    assert_allclose(centres[0], without("y").mean("y")["estimate"], atol=0.05)
    assert min(centres[1:]) > centres[0] + 0.5
    shares = [bar.get_width() for bar in bars.containers[0]]
    assert_allclose(shares, without("grade").mean("grade")["estimate"])
    assert bars.get_yticklabels()[-1].get_text() == "Top"
    figure, axes = plt.subplots()
    assert imputed.plot("grade", ax=axes) is figure
    with pytest.raises(sv.SurveyError, match="one for each of the 2 columns"):
        imputed.plot(ax=axes)
    with pytest.raises(sv.SurveyError, match="'x' was not imputed"):
        imputed.plot("x")
    plt.close("all")


@pytest.mark.parametrize("name", ["nested", "fay", "jkn", "certainty_stratum", "raked"])
def test_the_bootstrap_varies_as_the_sample_does_about_its_process(name):
    design, random = DESIGNS[name], np.random.default_rng(3)
    values = design.data["api00"].to_numpy()
    means = [
        np.average(values, weights=bootstrap_weights(design.scheme, random)) for _ in range(300)
    ]
    plain = {"certainty_stratum": "probabilities", "raked": "clustered"}.get(name, name)
    assert_allclose(np.std(means), DESIGNS[plain].mean("api00")["se"], rtol=0.2)


def test_donors_are_the_nearest_drawn_by_weight():
    random = np.random.default_rng(1)
    scores, weights = random.normal(size=40), random.uniform(1, 5, 40)
    for wanted in (-9, 0.2, 9):
        nearest = np.argsort(abs(scores - wanted))[:NEIGHBOURS]
        drawn = draw_donors(scores, weights, np.full(20_000, wanted), random)
        shares = np.bincount(drawn, minlength=40)[nearest] / len(drawn)
        assert_allclose(shares, weights[nearest] / weights[nearest].sum(), atol=0.012)
    tied = draw_donors(np.arange(40) // 20 * 1.0, weights, np.zeros(20_000), random)
    assert_allclose(np.bincount(tied) / len(tied), weights[:20] / weights[:20].sum(), atol=0.008)


def test_a_gap_in_score_moves_the_donor_unless_its_value_is_a_heap():
    values = np.array([0, 0, 0, 0.1, 1, 2, 3])
    moved = bridged(values, np.array([1, 4, 4, 5]), np.array([0.9, 0.2, 0.9, 50]))
    assert moved.tolist() == [1, 4, 5, 6]


@pytest.mark.parametrize("size", [2, 30])
def test_drawn_effects_vary_and_covary_as_the_true_ones(size):
    random, clusters = np.random.default_rng(2), np.arange(60_000) // size
    true = random.normal(0, 0.5, clusters.max() + 1)[clusters]
    residuals, weights = true + random.normal(size=len(true)), random.uniform(1, 3, len(true))
    drawn = cluster_effects(residuals, weights, clusters, random)
    assert_allclose([drawn.var(), np.mean(drawn * residuals)], true.var(), rtol=0.1)


def test_ranks_are_those_of_a_stable_sort():
    values = np.random.default_rng(0).integers(-20, 20, 5000) / 4
    order, ranks, edges = _ranked(values)
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    assert np.array_equal(order, np.argsort(values, kind="stable"))
    assert np.array_equal(ranks, places[order])
    assert np.array_equal(edges, np.append(0, counts.cumsum()))
