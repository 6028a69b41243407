"""Trees and forests of three or more labels."""

import pickle
from itertools import product

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from polars.testing import assert_frame_equal, assert_series_equal
from survey_rs import _storage
from trees import oracle
from trees.samples import X, awkward, clustered, three_steps


def labelled(frame, count):
    """`y` in bands, whose labels are shuffled so that no order of them is special."""
    bands = (frame["y"].rank("ordinal").to_numpy() - 1) * count // frame.height
    codes = np.random.default_rng(count).permutation(count)[bands]
    return frame.with_columns(y=pl.Series([f"c{code:02}" for code in codes]))


def survey(seed=0, mean=three_steps, **sizes):
    frame = labelled(clustered(seed, mean, **sizes).data, 4)
    return sv.Design(frame, weights="w", strata="stratum", clusters="cluster")


def check(frame, x=X, **options):
    tree = sv.fit_tree(frame, "y", x, weights="w", **options)
    expected, leaves = oracle.grow(frame, x, **options)
    nodes = tree.nodes.unique("node", maintain_order=True)
    for name in ("n", "variable", "split"):
        assert nodes[name].to_list() == expected[name].to_list(), name
    np.testing.assert_allclose(nodes["threshold"], expected["threshold"].cast(pl.Float64), 1e-13)
    shares = np.array(expected["estimate"].to_list())
    np.testing.assert_allclose(tree.nodes["estimate"], shares.ravel(), 1e-12)
    np.testing.assert_array_equal(tree.apply(frame), leaves)
    in_leaves = shares[expected["split"].is_null().to_numpy()]
    np.testing.assert_allclose(tree.predict_shares(frame), in_leaves[leaves], 1e-12)


@pytest.mark.parametrize("seed", range(16))
def test_small_samples_equal_the_oracle(seed):
    random = np.random.default_rng(seed)
    check(
        labelled(awkward(seed, int(random.integers(40, 300)), 7), [3, 5, 6, 14][seed % 4]),
        min_leaf=int(random.choice([4, 8, 15])),
        min_gain=float(random.choice([0, 0.01, 0.1])),
        fallback=str(random.choice(["median", "stop"])),
        ordinal=["grade"] * (seed % 3 == 0),
    )


@pytest.mark.parametrize(("count", "min_gain"), [(3, 0), (5, 0.01), (13, 0), (64, 0)])
def test_full_bins_and_twelve_levels_equal_the_oracle(count, min_gain):
    frame = labelled(awkward(count, 6000 if count < 64 else 2500), count)
    check(frame, min_leaf=400, min_gain=min_gain, ordinal=["grade"])


def test_nodes_large_enough_for_parallel_work():
    frame = labelled(awkward(3, 70_000), 3)
    check(frame, ["smooth", "holes"], min_leaf=3, min_gain=0, max_depth=1)
    one, three = (sv.fit_tree(frame, "y", X, weights="w", threads=count) for count in (1, 3))
    assert one.nodes.equals(three.nodes)


def divisions(seed, levels):
    """The gain of the tree's cut, a function for that of any division, and the levels' shares."""
    random, n = np.random.default_rng(seed), 40 * levels
    codes, w = random.integers(levels, size=n), random.lognormal(0, 0.5, n)
    chances = random.dirichlet([2] * 5, levels).cumsum(1)[codes]
    y = (random.random(n)[:, None] > chances).sum(1)
    frame = pl.DataFrame({"x": codes, "y": y, "w": w})
    options = {"weights": "w", "categorical": ["x", "y"], "min_leaf": 1, "min_gain": 0}
    tree = sv.fit_tree(frame, "y", "x", max_depth=1, **options)
    sums = np.zeros((levels, 5))
    np.add.at(sums, (codes, y), w)

    def gain(sides):
        parts = (sides @ sums, (1 - sides) @ sums)
        return sum((part**2).sum(-1) / part.sum(-1) for part in parts) - root

    root = (sums.sum(0) ** 2).sum() / sums.sum()
    found = gain(tree.apply(pl.DataFrame({"x": range(levels)})).to_numpy())
    return found, gain, sums / sums.sum(1, keepdims=True)


@pytest.mark.parametrize("levels", [13, 40, 300])
def test_many_levels_do_as_well_as_the_order_of_any_label(levels):
    found, gain, shares = divisions(levels, levels)
    for places in shares.argsort(0).argsort(0).T:
        sides = (places > np.arange(levels - 1)[:, None]).astype(int)
        assert found >= gain(sides).max() * (1 - 1e-9)


def test_many_levels_come_near_the_best_division():
    every = np.array([(0, *sides) for sides in product((0, 1), repeat=13)])[1:]
    searches = (divisions(seed, 14) for seed in range(20))
    ratios = [found / gain(every).max() for found, gain, _ in searches]
    assert min(ratios) > 0.9
    assert np.mean(ratios) > 0.99


def test_leaves_hold_the_domain_shares_of_the_design():
    design = survey()
    tree = sv.fit_tree(design, "y", ["a", "b", "c"], max_depth=2)
    leaves = tree.leaves
    frame = design.data.with_columns(tree.apply(design))
    domains = sv.Design(frame, weights="w", strata="stratum", clusters="cluster")
    for label, rows in leaves.group_by("level"):
        means = domains.mean(pl.col("y") == label[0], by="leaf")
        np.testing.assert_allclose(rows["estimate", "se"], means["estimate", "se"], atol=1e-14)
    assert leaves["level"].to_list() == ["c00", "c01", "c02", "c03"] * 4
    assert leaves["estimate"].is_between(leaves["lower"], leaves["upper"]).all()
    assert (leaves["lower"] < leaves["upper"]).all()
    assert leaves["lower"].min() >= 0
    assert leaves["upper"].max() <= 1
    np.testing.assert_allclose(leaves["corrected"].to_numpy().reshape(4, 4).sum(1), 1)
    corrected = leaves["corrected"].to_numpy().reshape(4, 4)[frame["leaf"]]
    np.testing.assert_array_equal(tree.shrink().predict_shares(design), corrected)


def test_intervals_cover_where_there_is_only_noise():
    covered = []
    for seed in range(6):
        frame = awkward(seed, 1500).with_columns(
            y=np.random.default_rng(seed).choice([*"abcd"], 1500)
        )
        leaves = sv.fit_tree(frame, "y", X, weights="w").leaves
        covered += [*(leaves["lower"] <= 0.25) & (leaves["upper"] >= 0.25)]
    assert np.mean(covered) > 0.92


def test_an_honest_tree_has_the_shares_of_its_second_half():
    tree = sv.fit_tree(survey(), "y", ["a", "b"], honest=True).prune(leaves=3)
    rows = tree.training
    sums = np.zeros((3, 4))
    np.add.at(sums, (tree._training_leaves, rows.y.astype(int)), rows.weights)
    shares = sums / sums.sum(1, keepdims=True)
    np.testing.assert_allclose(tree.leaves["estimate"], shares.ravel(), atol=1e-14)
    gini = (sums * (1 - shares)).sum() / (sums.sum(0) * (1 - sums.sum(0) / sums.sum())).sum()
    assert tree.nodes.unique("node")["gain"].sum() == pytest.approx(1 - gini)


def test_pruning_keeps_the_real_groups():
    design = survey(1, cluster_sd=0.05)
    pruned = sv.fit_tree(design, "y", ["a", "b", "c"]).prune()
    assert pruned.nodes.unique("node", maintain_order=True)["variable"].drop_nulls().to_list() == [
        "a",
        "b",
    ]
    # Four equal labels have a Gini impurity of three quarters.
    assert pruned.pruning["error"][0] == pytest.approx(0.75, abs=0.005)


@pytest.fixture(scope="module", params=["tree", "forest"])
def model(request):
    if request.param == "tree":
        return sv.fit_tree(survey(), "y", ["a", "b", "c"])
    return sv.fit_forest(survey(), "y", ["a", "b", "c"], trees=30)


def test_predictions_are_the_likeliest_labels(model):
    frame = survey(1).data
    shares = model.predict_shares(frame)
    np.testing.assert_allclose(shares.sum_horizontal(), 1)
    likeliest = pl.Series("prediction", shares.columns).gather(shares.to_numpy().argmax(1))
    assert_series_equal(model.predict(frame), likeliest)
    for engine in ("in-memory", "streaming"):
        assert_series_equal(
            frame.lazy().select(model.expr()).collect(engine=engine).to_series(), likeliest
        )
    assert model.predict(frame.clear()).dtype == pl.String
    assert model.predict_shares(frame.clear()).shape == (0, 4)


def test_an_expression_sees_no_row_that_was_filtered_out():
    frame = labelled(awkward(0, 300), 3).with_columns(pl.col("few").cast(pl.String))
    tree = sv.fit_tree(frame, "y", "few")
    new = pl.LazyFrame({"few": ["L000", "unseen"]}).filter(pl.col("few") != "unseen")
    assert new.filter(tree.expr() != "").collect().height == 1


def test_importance_and_partial_dependence(model):
    assert model.importance["variable"].to_list() == ["a", "b", "c"]
    assert model.importance["importance"][2] < 0.1
    design = survey()
    curves = sv.partial_dependence(model, design, "a", at=[0.1, 0.9])
    shares = model.predict_shares(design.data.with_columns(a=0.9))
    last = curves.filter(value=0.9)
    assert last["level"].to_list() == shares.columns
    np.testing.assert_allclose(last["estimate"], np.average(shares, 0, design.data["w"]))


@pytest.mark.parametrize("microdata", [False, True])
def test_a_saved_model_is_whole(model, microdata, tmp_path):
    model.save(tmp_path / "model.json", microdata=microdata)
    frame = survey(1).data
    for copy in (sv.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert_frame_equal(copy.predict_shares(frame), model.predict_shares(frame))
        assert_frame_equal(copy.importance, model.importance)
        assert str(copy) == str(model)
        if model.kind == "tree":
            assert_frame_equal(copy.leaves, model.leaves)


def test_a_file_whose_labels_do_not_match_its_shares_is_refused(model, tmp_path):
    record = model._without_rows()._record()
    record["outcome"]["levels"] += ("c04",)
    _storage.write(path := tmp_path / "model.json", model.kind, record)
    with pytest.raises(sv.SurveyError, match="labels do not match"):
        sv.load(path)


def test_a_forest_scores_each_label_as_a_forest_of_that_label_would():
    # With no cuts, and the same draws of clusters, the forests differ in nothing else.
    design, options = survey(), {"trees": 20, "max_depth": 0, "min_leaf": 5}
    forest = sv.fit_forest(design, "y", "a", **options)
    shares = forest.predict_shares(design)
    each = [sv.fit_forest(design, pl.col("y") == name, "a", **options) for name in shares.columns]
    assert forest.oob_error == pytest.approx(sum(one.oob_error for one in each))
    np.testing.assert_allclose(shares, np.transpose([one.predict(design) for one in each]))


def test_a_label_without_weight_to_speak_of_leaves_the_binary_forest():
    frame = awkward(0, 800).with_columns(y=pl.when(pl.col("y") > 1).then(1).otherwise(0))
    frame = frame.with_columns(frame["w"].scatter(0, 1e-9))
    three = frame.with_columns(frame["y"].scatter(0, 2))
    options = {"weights": "w", "categorical": "y", "trees": 10, "max_depth": 3, "min_leaf": 40}
    x = ["smooth", "ties", "holes"]
    binary, forest = (sv.fit_forest(rows, "y", x, **options) for rows in (frame, three))
    np.testing.assert_allclose(forest.predict_shares(frame)["1"], binary.predict(frame), atol=1e-7)
    assert forest.oob_error == pytest.approx(2 * binary.oob_error)
    assert forest.oob_r2 == pytest.approx(binary.oob_r2)
    np.testing.assert_allclose(forest.gains, 2 * binary.gains, 1e-6)


@pytest.mark.parametrize("fit", [sv.fit_tree, sv.fit_forest, sv.fit_glm, sv.fit_penalized])
def test_shares_of_two_labels_and_of_booleans(fit):
    frame = awkward(0, 200).with_columns(high=pl.col("y") > 1)
    frame = frame.with_columns(said=pl.when("high").then(pl.lit("up")).otherwise(pl.lit("down")))
    for y, event, columns in [("high", None, ["false", "true"]), ("said", "down", ["up", "down"])]:
        model = fit(frame, y, "smooth", event=event)
        shares = model.predict_shares(frame)
        assert shares.columns == columns
        np.testing.assert_array_equal(shares[:, 1], model.predict(frame))
        np.testing.assert_allclose(shares.sum_horizontal(), 1)
    with pytest.raises(sv.SurveyError, match="fitted as numbers"):
        fit(frame, "y", "smooth").predict_shares(frame)


def test_what_needs_a_number_names_the_remedy(model):
    design = survey()
    calls = [
        lambda: model.predict_cdf(design, 1),
        lambda: model.predict_quantile(design, 0.5),
        lambda: sv.fit_tree(design, "y", "a", clip=1),
        lambda: sv.fit_tree(design, "y", "a", event="c01"),
        lambda: sv.fit_forest(design, "y", "a", event="c01"),
    ]
    for call in calls:
        with pytest.raises(sv.SurveyError, match="To model one label"):
            call()
    with pytest.raises(sv.SurveyError, match="needs a numeric outcome"):
        sv.fit_forest(design, "y", "a", trees=2).predict_interval(design)
    with pytest.raises(sv.SurveyError, match="not shares"):
        sv.fit_tree(design, pl.col("y") == "c01", "a", clip=0.5).predict_shares(design)
    with pytest.raises(sv.SurveyError, match=r"65 labels .* the limit is 64"):
        sv.fit_tree(labelled(awkward(0, 200), 65), "y", "smooth")


@pytest.mark.parametrize("count", [3, 12])
def test_the_printed_tree_and_the_figure_show_each_share(count):
    from matplotlib import pyplot

    frame = labelled(awkward(0, 600), count).with_columns(pl.col("y") + " $1 to $2")
    tree = sv.fit_tree(frame, "y", "smooth", weights="w", max_depth=1, min_leaf=200)
    text, figure = str(tree), tree.plot()
    panels = {axes.get_title().replace("\\", ""): axes for axes in figure.axes[1:]}
    assert len(panels) == min(count, 8)
    assert ("8 commonest of 12" in text) == (count == 12)
    for label, axes in panels.items():
        rows = tree.leaves.filter(level=label)
        np.testing.assert_array_equal(axes.lines[-1].get_xdata(), rows["estimate"])
        ends = np.array(axes.collections[0].get_segments())[:, :, 0]
        np.testing.assert_array_equal(ends, rows["lower", "upper"])
        for share, lower, upper in 100 * rows["estimate", "lower", "upper"].to_numpy():
            assert f"{share:.1f} ({lower:.1f}-{upper:.1f})" in text
    pyplot.close(figure)


@pytest.mark.parametrize("learner", ["tree", "forest", sv.learners.XGBoost(rounds=30)])
def test_any_learner_of_labels_is_validated_and_finds_what_matters(learner):
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 900))
    y = np.array(["low", "mid", "top"])[np.digitize(x + random.normal(size=900) / 2, [-0.5, 0.5])]
    frame = pl.DataFrame({"x": x, "noise": noise, "y": y})
    scores = sv.cross_validate(frame, "y", ["x", "noise"], learner=learner, folds=3)
    assert scores["metric"].to_list() == ["mse", "r2", "deviance"]
    assert 0.3 < scores["estimate"][1] < 0.55
    saved = sv.importance(frame, "y", ["noise", "x"], learner=learner, folds=2)
    assert saved.filter(pl.col("lower") > 0)["variable"].to_list() == ["x"]


def test_the_validation_of_labels_is_briers_score_on_the_designs_folds():
    design = sv.Design(labelled(awkward(0, 300), 4), weights="w")
    frame, losses = design.data.with_columns(fold=design.folds(3), w=design.weights), []
    for held in frame.partition_by("fold"):
        rest = frame.filter(pl.col("fold") != held["fold"][0])
        shares = sv.fit_tree(rest, "y", "smooth", weights="w", min_leaf=30).predict_shares(held)
        hits = np.column_stack([held["y"] == label for label in shares.columns])
        losses.append(held["w"].to_numpy() @ ((hits - shares.to_numpy()) ** 2).sum(1))
    found = sv.cross_validate(design, "y", "smooth", learner=sv.learners.Tree(min_leaf=30), folds=3)
    assert found["estimate"][0] == pytest.approx(sum(losses) / frame["w"].sum())
