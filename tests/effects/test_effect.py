"""Effects against the estimator written out, and against cases whose answer is known."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

X = ["x", "z"]
FIGURES = ["estimate", "se", "lower", "upper"]


def people(height=1200, seed=0, chance=lambda x, z: expit(0.4 * x - 0.5 * z)):
    """The effect is 3 where z is 1, and 1 elsewhere. Ten strata have two clusters each."""
    random = np.random.default_rng(seed)
    x, z = random.normal(size=height), random.integers(0, 2, height)
    a, psu = random.random(height) < chance(x, z), random.integers(0, 20, height)
    y = 10 + x + z + a * (1 + 2 * z) + random.normal(size=height)
    columns = {"y": y, "a": a, "x": x, "z": z, "w": random.lognormal(3, 0.4, height)}
    return pl.DataFrame(columns | {"psu": psu, "stratum": psu // 2})


def designed(frame, **options):
    return sv.Design(frame, weights="w", strata="stratum", clusters="psu", **options)


def fit(data, y="y", treatment="a", x=X, **options):
    return sv.effect(data, y, treatment, x, **{"learner": "glm"} | options)


FRAME = people()
DESIGN = designed(FRAME)
EFFECT = fit(DESIGN)


def oracle(y):
    """Each row's score under control and under treatment, from scikit-learn's fits."""
    x, a, w = FRAME[X].to_numpy(), FRAME["a"].to_numpy(), FRAME["w"].to_numpy()
    folds, scores = DESIGN.folds(5).to_numpy(), np.empty((2, len(y)))

    def predict(target, rows, held):
        if target.dtype != bool:
            return LinearRegression().fit(x[rows], target[rows], w[rows]).predict(x[held])
        model = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-12)
        return model.fit(x[rows], target[rows], w[rows]).predict_proba(x[held])[:, 1]

    for fold in range(5):
        held = folds == fold
        e = predict(a, ~held, held)
        for arm, chance in enumerate([1 - e, e]):
            m = predict(y, ~held & (a == arm), held)
            scores[arm, held] = m + (a[held] == arm) * (y[held] - m) / chance
    return scores


def paired_se(scores):
    """Of a total, with two clusters in each stratum."""
    totals = np.bincount(FRAME["psu"], scores, 20)
    return np.sqrt(np.sum((totals[::2] - totals[1::2]) ** 2))


@pytest.mark.parametrize("y", [pl.col("y"), pl.col("y") > 11])
def test_against_the_estimator_written_out(y):
    effect, scores = fit(DESIGN, y), oracle(FRAME.select(y).to_series().to_numpy())
    assert_allclose(effect.scores["score"], scores[1] - scores[0], atol=1e-5)
    for by, inside in ((None, True), ("z", FRAME["z"].to_numpy() == 0)):
        shares = FRAME["w"].to_numpy() * inside
        shares /= shares.sum()
        control, treated = means = scores @ shares
        low, high = shares * (scores - means[:, None])
        expected = [treated - control, paired_se(high - low), treated, control]
        found = effect.mean(by)["estimate", "se", "treated", "control"].row(0)
        assert_allclose(found, expected, rtol=1e-5)
        ratio = treated / control
        found = effect.mean(by, "ratio")["estimate", "se"].row(0)
        assert_allclose(found, [ratio, paired_se(high - ratio * low) / control], rtol=1e-5)


def test_balance_and_the_naive_gap_are_weighted_means():
    e = EFFECT.scores["propensity"]
    frame = FRAME.with_columns(after=pl.col("w") / pl.when("a").then(e).otherwise(1 - e))
    sd = DESIGN.estimate(sd=sv.stats.variance("x").sqrt())["estimate"].item()
    before, after = (
        sv.Design(frame, weights=w).compare("x", "a")["estimate"].item() for w in ("w", "after")
    )
    assert_allclose(EFFECT.balance["before", "after"].row(0), [before / sd, after / sd])
    assert_allclose(EFFECT.mean()["naive"], DESIGN.compare("y", "a")["estimate"])
    assert EFFECT.overlap["arm", "n"].rows() == [
        ("true", FRAME["a"].sum()),
        ("false", (~FRAME["a"]).sum()),
    ]


def test_boosting_and_splines_remove_confounding_that_a_line_cannot():
    frame = people(3000, chance=lambda x, z: expit(np.minimum(x**2, 2) - 1))
    design = designed(frame.with_columns(y=pl.col("y") + pl.col("x").abs()))
    boosting = sv.learners.XGBoost(max_depth=2, rounds=40, gamma=0, reg_lambda=10)
    curved = [sv.spline("x", 6), "z"]
    for learner, x, covers in (("glm", X, False), (boosting, X, True), ("glm", curved, True)):
        lower, upper = fit(design, x=x, learner=learner).mean()["lower", "upper"].row(0)
        assert (lower < 2 < upper) == covers


@pytest.mark.parametrize(
    ("yes", "no", "treated"),
    [(1, 0, None), ("1 Yes", "2 No", None), ("drug", "placebo", "drug"), (1, 2, 1), (0, 1, 0)],
)
def test_a_treatment_as_it_is_saved(yes, no, treated):
    design = DESIGN.with_columns(arm=pl.when("a").then(pl.lit(yes)).otherwise(pl.lit(no)))
    table = fit(design, treatment="arm", treated=treated).mean()
    assert table["arm", "against"].row(0) == (str(yes), str(no))
    assert_allclose(table[FIGURES], EFFECT.mean()[FIGURES])


def test_nulls_leave_and_a_selector_passes_over_the_treatment():
    gaps = {"a": pl.col("x") < 2, "y": pl.col("x") > -2}
    design = DESIGN.with_columns(pl.when(known).then(name) for name, known in gaps.items())
    effect, inside = fit(design, x=cs.all()), pl.col("x").abs() < 2
    assert effect.mean("z").equals(fit(DESIGN.subset(inside)).mean("z"))
    assert effect.scores["score"].is_not_null().equals(FRAME.select(inside).to_series())


def test_a_census_still_does_not_know_the_other_arm():
    census = fit(designed(FRAME, census=True))
    assert_allclose(census.mean()[FIGURES], EFFECT.mean()[FIGURES])


def test_few_treated_clusters_leave_few_degrees_of_freedom():
    table = fit(DESIGN.with_columns(a=pl.col("psu") % 5 == 0)).mean()
    assert table["df"].item() < 0.7 * EFFECT.mean()["df"].item()


def test_a_group_with_one_arm_has_no_effect():
    with pytest.warns(sv.SurveyWarning, match="needs both arms"):
        table = EFFECT.mean(by=(pl.col("a") & (pl.col("x") > 1)).alias("chosen"))
    assert table["estimate"].is_null().to_list() == [False, True]


def test_the_interval_owns_what_no_treated_row_informs(tmp_path):
    # Those who are never treated would gain 4 more, which no learner can know.
    frame = people(2000, chance=lambda x, z: 0.5 * (x < 1.2))
    truth = frame.select(1 + 2 * pl.col("z") + 4 * (pl.col("x") >= 1.2)).mean().item()
    with pytest.warns(sv.SurveyWarning, match=r"next to nobody.*above all where x > 1\.[12]"):
        effect = fit(designed(frame), propensity=sv.learners.Tree(fallback="stop"))
    row = effect.mean().row(0, named=True)
    assert row["estimate"] + 3 * row["se"] < truth < row["upper"]
    assert_allclose(row["extrapolated"], 0.115, atol=0.03)
    assert_allclose(effect.overlap["extrapolated"], [row["extrapolated"], 0])
    ratio = effect.mean(scale="ratio").row(0, named=True)
    assert ratio["upper"] > 1 + truth / ratio["control"]

    tree = effect.tree(leaves=2)
    tree.save(tmp_path / "tree.json")
    for model in (tree, tree.prune(1), sv.load(tmp_path / "tree.json")):
        assert (model.leaves["upper"] - model.leaves["estimate"] > 0.4).all()


def test_a_model_that_misses_the_gap_is_caught_by_the_count():
    frame = people(3000, chance=lambda x, z: 0.5 * (x < 1.2))
    with pytest.warns(sv.SurveyWarning, match="next to nobody"):
        effect = fit(designed(frame), x="x")
    assert effect.overlap["least_chance"][0] > effect.overlap["floor"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treatment": "stratum"}, "'stratum' has 10 values"),
        ({"treatment": pl.col("a") + 1}, "Say which is the treated one"),
        ({"treated": "maybe"}, "treated must be a label"),
        ({"treatment": pl.col("w") > 0}, "has 1 value"),
        ({"treatment": pl.col("psu") < 2}, "are in 2 clusters"),
        ({"x": ["x", "a"]}, "x includes the treatment's column 'a'"),
        ({"treatment": pl.col("y") > 10}, "both made from 'y'"),
        ({"treatment": pl.col("a") & (pl.col("z") == 1), "learner": "tree"}, "z <= 0.*a guess"),
        ({"treatment": pl.col("a") & (pl.col("z") == 1)}, "z <= 0.*a guess"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(sv.SurveyError, match=message):
        fit(DESIGN, **options)


def test_the_tree_finds_who_gains_and_estimates_on_other_clusters():
    tree = EFFECT.tree()
    assert tree.leaves["rule"].to_list() == ["z <= 0", "z > 0"]
    assert tree.prune() is tree
    half = DESIGN.with_columns(score=EFFECT.scores["score"], fold=DESIGN.folds(2))
    expected = half.subset(pl.col("fold") == 1).mean("score", by="z")
    assert_allclose(tree.leaves["estimate", "n"], expected["estimate", "n"])
    assert pl.Series([1, 3]).is_between(tree.leaves["lower"], tree.leaves["upper"]).all()
    assert EFFECT.tree("x").leaves.height == 1


def test_the_plot_and_the_printout():
    assert "only if these hold every confounder: 'x', 'z'" in repr(EFFECT)
    effect, overlap, balance = EFFECT.plot(labels={"a": "$ aid", "z": "Zone"}).axes
    assert effect.get_title() == r"Effect of \$ aid: true against false"
    assert_allclose([patch.get_data().values.sum() for patch in overlap.patches], 1)
    assert "Zone" in [label.get_text() for label in balance.get_yticklabels()]
    _, given = plt.subplots()
    assert EFFECT.plot(given) is given.figure
    assert sv.plot(EFFECT.mean("z", "ratio")).axes[0].get_xscale() == "log"
    plt.close("all")
