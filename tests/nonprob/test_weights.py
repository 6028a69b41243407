"""Pseudo-weights, and the diagnostics that describe them."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from nonprob.pairs import FRAME, METHODS, QUICK, REFERENCE, SAMPLE, X, mass, pseudo, robust
from sklearn.tree import DecisionTreeClassifier


@pytest.mark.parametrize("learner", ["glm", "splines", QUICK, "tree"])
def test_calibrated_weights_meet_the_references_totals(learner):
    result = pseudo(learner=learner, calibrate=True)
    assert np.allclose(result.total(X)["estimate"], REFERENCE.total(X)["estimate"], rtol=1e-7)
    assert result.balance["after"].abs().max() < 1e-6


@pytest.mark.parametrize(
    "learner",
    [
        sv.learners.XGBoost(gamma=0, reg_lambda=0, max_depth=12, rounds=100, learning_rate=1),
        DecisionTreeClassifier(),
    ],
)
def test_an_overfitted_propensity_does_not_blow_up_the_weights(learner):
    random = np.random.default_rng(0)
    noisy = [f.with_columns(noise=random.normal(size=f.height)) for f in (SAMPLE, FRAME)]
    result, smooth = (
        pseudo(noisy[0], sv.Design(noisy[1], weights="w"), x=[*X, "noise"], learner=chosen)
        for chosen in (learner, "splines")
    )
    assert result.weights.max() < 1.2 * smooth.weights.max() < 10 * smooth.weights.mean()
    assert result.effective_size > 0.95 * smooth.effective_size > 0.5 * SAMPLE.height


def test_splines_balance_an_interaction_that_main_effects_miss():
    random = np.random.default_rng(1)
    census = pl.DataFrame({"a": random.normal(size=60_000), "b": random.choice(["u", "v"], 60_000)})
    census = census.with_columns(y=pl.col("a").tanh() * pl.when(b="u").then(1).otherwise(-1))
    sample = census.filter(random.random(60_000) < 0.03 * np.exp(census["y"].to_numpy()))
    reference = sv.Design(census[:3000].with_columns(w=20), weights="w")
    plain, curved = (
        sv.pseudo_weights(sample, reference, ["a", "b"], learner=learner)
        .mean("y")
        .row(0, named=True)
        for learner in ("glm", "splines")
    )
    assert abs(curved["estimate"]) < 0.05 < 0.3 < plain["estimate"]
    assert plain["residual"] == pytest.approx(curved["estimate"] - plain["estimate"])


def test_trimming_caps_the_weights_and_keeps_their_totals():
    whole, trimmed = pseudo(), pseudo(trim=0.9)
    limit = np.quantile(whole.weights, 0.9, method="inverted_cdf")
    assert trimmed.weights.max() == pytest.approx(limit)
    assert trimmed.weights.sum() == pytest.approx(whole.weights.sum())
    assert trimmed.balance["after"].abs().max() < 1e-5
    plain = [pseudo(calibrate=False, trim=trim).weights for trim in (None, 0.9)]
    assert (plain[1] / plain[0]).filter(plain[1] < 0.999 * plain[1].max()).std() < 1e-9
    before, after = (result.mean("spend").row(0, named=True) for result in (whole, trimmed))
    assert after["residual"] == pytest.approx(before["estimate"] - after["estimate"])


def test_a_cap_that_would_cost_a_margin_is_raised():
    few = SAMPLE.filter((pl.col("group") != "a") | (pl.col("age") % 4 == 0))
    with pytest.warns(sv.SurveyWarning, match="cannot keep their totals"):
        trimmed = pseudo(few, trim=0.6)
    assert trimmed.balance["after"].abs().max() < 1e-5
    assert trimmed.weights.max() < pseudo(few).weights.max()


def test_default_weights_meet_the_totals_or_come_near():
    def cells(*counts):
        return pl.DataFrame({"a": np.repeat([*"xxzz"], counts), "b": np.repeat([*"uvuv"], counts)})

    def weighted(*counts):
        reference = sv.Design(cells(*counts).with_columns(w=10), weights="w")
        with pytest.warns(sv.SurveyWarning, match="a is 'z' and b is 'v'"):
            result = sv.pseudo_weights(cells(300, 50, 50, 0), reference, ["a", "b"])
        assert result.weights.sum() == pytest.approx(10 * sum(counts))
        return result

    assert weighted(300, 200, 200, 100).balance["after"].abs().max() < 1e-6
    # No weights on the three cells can give both z and v over half of the population.
    near = weighted(100, 100, 100, 900)
    assert (near.balance["after"].abs() < 0.6 * near.balance["before"].abs()).all()
    assert "cannot meet" in repr(near)


def test_the_summary_counts_whoever_has_no_weight():
    row = pl.int_range(pl.len())
    sample = SAMPLE.with_columns(pl.when(row >= 15).then("group"), own=(row < 500).cast(float))
    result = pseudo(sv.Design(sample, weights="own"))
    assert (result.weights == 0).sum() == 15 + SAMPLE.height - 500
    assert "15 volunteers get no weight" in repr(result)
    assert f"own weight is zero: {SAMPLE.height - 500} volunteers" in repr(result)
    weights = result.weights[:500]
    assert f"design effect {(weights**2).mean() / weights.mean() ** 2:.2f}" in repr(result)
    assert f"largest is {weights.max() / weights.mean():.1f} times" in repr(result)
    assert result.mean("spend")["naive"][0] == pytest.approx(SAMPLE["spend"][:500].mean())
    with pytest.warns(sv.SurveyWarning, match="only volunteers who get no weight for group=None"):
        result.mean("spend", by="group")


def test_the_replicates_of_unclustered_volunteers_hide_no_clusters():
    assert sv.fit_tree(pseudo().design(20), "spend", X).prune().leaves.height > 1


def test_volunteers_from_outside_the_references_population_get_no_weight():
    reference = sv.Design(FRAME.filter(pl.col("group") != "a"), weights="w")
    with pytest.warns(sv.SurveyWarning, match="'group' that the reference lacks"):
        result = pseudo(reference=reference, learner="glm", calibrate=True)
    assert ((result.weights == 0) == (SAMPLE["group"] == "a")).all()
    alone = pseudo(SAMPLE.filter(pl.col("group") != "a"), reference, learner="glm", calibrate=True)
    assert np.allclose(result.weights.filter(result.weights > 0), alone.weights)


@pytest.mark.parametrize("calibrate", [False, True])
def test_samples_that_do_not_overlap_are_refused(calibrate):
    young = sv.Design(FRAME.filter(pl.col("age") < 30), weights="w")
    with pytest.raises(sv.SurveyError, match="barely overlap"), pytest.warns(sv.SurveyWarning):
        pseudo(SAMPLE.filter(pl.col("age") > 50), young, learner="glm", calibrate=calibrate)


@pytest.mark.parametrize("calibrate", [False, True])
def test_replicates_survive_a_level_with_one_row_in_each_sample(calibrate):
    rare = pl.when(pl.int_range(pl.len()) == 0).then(pl.lit("A1")).otherwise("group").alias("group")
    reference = sv.Design(FRAME.with_columns(rare), weights="w")
    result = pseudo(SAMPLE.with_columns(rare), reference, calibrate=calibrate)
    replicated, linear = (r.mean("spend")["se"][0] for r in (result.design(100), result))
    assert replicated == pytest.approx(linear, rel=0.25)


def test_balance_and_effective_size_are_what_they_say():
    result = pseudo()
    weights, row = result.weights.to_numpy(), result.balance.row(0, named=True)
    target = np.average(FRAME["age"], weights=FRAME["w"])
    spread = np.sqrt(np.average((FRAME["age"] - target) ** 2, weights=FRAME["w"]))
    assert row["before"] == pytest.approx((SAMPLE["age"].mean() - target) / spread)
    assert row["weighted"] == pytest.approx(np.average(SAMPLE["age"], weights=weights))
    assert result.effective_size == pytest.approx(weights.sum() ** 2 / (weights @ weights))


def test_the_fit_is_judged_on_rows_that_the_model_did_not_see():
    noise = SAMPLE.with_columns(noise=np.random.default_rng(0).normal(size=SAMPLE.height))
    deep = sv.learners.XGBoost(gamma=0, reg_lambda=0, max_depth=8, rounds=30)
    assert mass(noise, y="noise", learner=deep).fit["r2"][0] < 0
    assert 0.2 < mass().fit["r2"][0] < 0.5


def test_the_tuned_settings_are_shown_and_can_be_reused():
    result = mass(learner="xgboost")
    chosen, learner = result.tuning.filter("chosen").row(0, named=True), result.learners["spend"]
    assert (chosen["max_depth"], chosen["rounds"]) == (learner.max_depth, learner.rounds / 3)
    assert f"rounds={learner.rounds}" in repr(result)
    assert mass(learner=learner).mean().equals(result.mean())


def test_every_kind_of_outcome_can_take_its_learners_back():
    sample = SAMPLE.with_columns(asked=pl.when(pl.col("age") > 30).then("votes"))
    y, listed = (
        ["party", "asked"],
        sv.learners.XGBoost(gamma=0, reg_lambda=5, max_depth=2, rounds=[3, 9]),
    )
    result = mass(sample, y=y, learner=listed)
    assert list(result.learners) == ["party", "asked", "asked_answered"]
    assert mass(sample, y=y, learner=result.learners).mean().equals(result.mean())
    alone = mass(sample, y="party", learner=result.learners["party"])
    assert alone.mean().equals(result.mean("party"))
    # The next wave has a new answer.
    renamed = sample.with_columns(pl.col("party").replace({"red": "pink"}))
    assert robust(renamed, y="party", learner=result.learners).mean().height == 3


@pytest.mark.parametrize("method", METHODS)
def test_the_plot_takes_axes_and_labels(method):
    figure, axes = plt.subplots(1, 2)
    assert method().plot(ax=axes, labels={"age": "Years"}) is figure
    assert "Years" in [label.get_text() for label in axes[0].get_yticklabels()]
    assert axes[1].get_title() == "Overlap"
    plt.close(figure)


@pytest.mark.parametrize("method", METHODS)
def test_labels_stay_text_and_no_respondent_shows(method):
    name = "<b>$x^$</b>"
    marked = pl.when(pl.int_range(pl.len()) == 0).then(987_654.0).otherwise("spend")
    sample = SAMPLE.with_columns(marked.alias(f"_{name}"), id=pl.lit("secret")).rename(
        {"age": name}
    )
    reference = sv.Design(FRAME.rename({"age": name}), weights="w")
    result = method(sample, reference, f"_{name}", [name, "group"])
    html = result._repr_html_()
    assert "&lt;b&gt;" in html
    assert not any(text in html + repr(result) for text in ("secret", "987,654"))
    assert "<b>" not in html
    figure = result.plot()
    figure.canvas.draw()
    marks = [len(line.get_xdata()) for axes in figure.axes for line in axes.lines]
    marks += [len(c.get_offsets()) for axes in figure.axes for c in axes.collections]
    assert 0 < max(marks) <= 20
    plt.close(figure)


def test_volunteers_who_are_also_in_the_reference_do_not_reverse_a_learner():
    # Each volunteer's twin sits in the other class, which makes a flexible learner anti-predictive.
    frame = FRAME.with_columns(exact=np.random.default_rng(0).normal(size=FRAME.height), w=50)
    twins = frame.filter(pl.col("age") > np.random.default_rng(1).uniform(0, 100, FRAME.height))
    result = pseudo(
        twins, sv.Design(frame, weights="w"), x=["age", "exact"], learner=DecisionTreeClassifier()
    )
    assert abs(result.balance["after"][0]) < 0.2 * result.balance["before"][0]


@pytest.mark.parametrize("learner", [QUICK, "glm"])
def test_many_idle_predictors_neither_spoil_the_weights_nor_shrink_the_interval(learner):
    random = np.random.default_rng(0)
    own, other = (pl.DataFrame(random.normal(size=(size, 150))) for size in (300, 400))
    own = own.with_columns(pl.col("column_7") + 0.5, y=random.normal(size=300))
    result = sv.doubly_robust(own, other, "y", other.columns, learner=learner)
    assert result.effective_size > 100
    assert abs(result.balance["after"][7]) < 0.2
    assert result.mean()["se"][0] > 1 / np.sqrt(300)


def test_an_interaction_spread_over_many_levels_is_found():
    random, size = np.random.default_rng(0), 100_000
    level, urban = random.integers(0, 12, size), random.random(size) < 0.5
    both = (level >= 6) & urban
    census = pl.DataFrame({"level": level.astype(str), "urban": urban, "both": both})
    reference, chances = sv.Design(census, census=True), 0.008 * np.exp(both * 0.8)
    samples = (census.filter(random.random(size) < chances) for _ in range(10))
    results = (sv.pseudo_weights(sample, reference, ["level", "urban"]) for sample in samples)
    estimates = [result.mean("both")["estimate"].item() for result in results]
    # Products of single levels leave 0.026 too much.
    assert np.mean(estimates) == pytest.approx(both.mean(), abs=0.01)
