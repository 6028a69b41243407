"""Forests: resampling, out-of-bag error and conditional distributions."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose, assert_array_equal
from survey_rs import _core
from survey_rs._frames import Predictors
from trees import oracle
from trees.samples import X, awkward, clustered, three_steps

NAMES = ["a", "b", "c", "site"]


def neighbours(forest, new):
    """For each new row, every training row's share of its distribution."""
    rows, training, shares = Predictors.read(new, forest.variables), forest.training, 0
    for member in members(forest):
        together = member.apply(rows)[:, None] == member.apply(training.predictors)
        weights = training.weights * together
        shares += weights / weights.sum(1, keepdims=True) / forest.trees
    return shares


def sorted_quantiles(y, shares, levels):
    cumulative = shares[:, y.argsort()].cumsum(1)
    return np.transpose([np.sort(y)[(cumulative >= q).argmax(1)] for q in levels])


def members(forest):
    """Each tree's own structure. In preorder, a tree ends when its leaves outnumber its splits."""
    whole = forest.structure
    surplus = np.cumsum(np.where(whole.is_split, -1, 1))
    starts = [0, *(1 + np.argmax(surplus == tree + 1) for tree in range(forest.trees))]
    levels = np.append(0, np.cumsum(whole.level_counts, dtype=int))
    for a, b in pairwise(starts):
        fields = ("columns", "values", "flags", "level_counts")
        own = {name: getattr(whole, name)[a:b] for name in fields}
        yield replace(whole, **own, levels=whole.levels[levels[a] : levels[b]])


def test_each_tree_is_the_exact_tree_of_its_resampled_clusters():
    cluster = np.arange(900) % 30
    frame = awkward(0, 900).with_columns(cluster=cluster, stratum=cluster // 10)
    design = sv.Design(frame, weights="w", strata="stratum", clusters="cluster")
    forest = sv.fit_forest(design, "y", X, trees=4, min_leaf=20, max_features=1.0, seed=3)
    # Each tree takes the first of its twenty attempts.
    draws = _core.bootstrap_factors(
        np.uint32(np.arange(30) // 10), np.ones(3), 3, [0, 20, 40, 60], 1
    )
    predictions, out_of_bag = [], np.array(draws)[:, cluster] == 0
    for member, factors in zip(members(forest), draws, strict=True):
        predictions.append(member.predict(forest.training.predictors))
        bag = frame.with_columns(w=pl.col("w") * factors[cluster]).filter(pl.col("w") > 0)
        nodes, leaves = oracle.grow(bag, X, min_leaf=20, min_gain=0, fallback="stop")
        expected = nodes.filter(pl.col("split").is_null())["estimate"].gather(leaves)
        assert_allclose(predictions[-1][factors[cluster] > 0], expected)
    assert_allclose(forest.predict(frame), np.mean(predictions, axis=0))
    scored = out_of_bag.any(0)
    held = (out_of_bag * predictions).sum(0)[scored] / out_of_bag.sum(0)[scored]
    y, w = frame.filter(scored)["y", "w"].to_numpy().T
    assert_allclose(forest.oob_error, np.average((y - held) ** 2, weights=w))


def test_out_of_bag_error_is_honest_about_clusters():
    design = clustered(0, lambda a, b: 0 * a, cluster_sd=1)
    assert sv.fit_forest(design, "y", NAMES, trees=60).oob_r2 < 0.02
    assert sv.fit_forest(design.data, "y", NAMES, weights="w", trees=60).oob_r2 > 0.2


def test_the_forest_finds_the_signal():
    forest = sv.fit_forest(clustered(0, three_steps, cluster_sd=0), "y", NAMES, trees=100)
    new = clustered(1, three_steps).data
    assert np.mean((forest.predict(new).to_numpy() - three_steps(new["a"], new["b"])) ** 2) < 0.12
    assert forest.importance["variable"].to_list()[:2] == ["a", "b"]
    assert forest.importance["importance"].sum() == pytest.approx(1)


def test_the_weights_undo_an_informative_design():
    random = np.random.default_rng(0)
    y = random.normal(size=40_000)
    census = pl.DataFrame({"x": random.random(40_000), "y": y, "size": np.where(y > 0, 3, 1)})
    sample = sv.sampling.pps(census, "size", 4000)
    fits = (sv.fit_forest(data, "y", "x", trees=20, min_leaf=100) for data in (sample, sample.data))
    weighted, unweighted = (fit.predict(census).mean() for fit in fits)
    assert abs(weighted) < 0.06 < 0.3 < unweighted


@pytest.mark.parametrize("max_depth", [1, None])
@pytest.mark.parametrize("decimals", [0, 9])
def test_distributions_average_the_leaves_of_the_trees(decimals, max_depth):
    frame = awkward(1, 700).with_columns(pl.col("y").round(decimals))
    new = awkward(2, 25)[np.arange(40) % 25]
    forest = sv.fit_forest(frame, "y", X, weights="w", trees=7, max_depth=max_depth)
    y, shares = frame["y"].to_numpy(), neighbours(forest, new)
    assert_allclose(forest.predict_cdf(new, [0, 1]), shares @ (y[:, None] <= [0, 1]))
    expected = sorted_quantiles(y, shares, [0.1, 0.5])
    assert_array_equal(forest.predict_quantile(new, [0.1, 0.5]), expected)


@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize("min_leaf", [40, 400])
def test_quantiles_of_many_rows_in_large_leaves_are_exact(min_leaf, decimals):
    frame = awkward(1, 3000).with_columns(pl.col("y").round(decimals))
    new, levels = awkward(2, 400), [0.9, 0.001, 0.5, 0.501, 0.25, 0.999]
    forest = sv.fit_forest(frame, "y", X, weights="w", trees=5, min_leaf=min_leaf)
    expected = sorted_quantiles(frame["y"].to_numpy(), neighbours(forest, new), levels)
    assert_array_equal(forest.predict_quantile(new, levels), expected)
    assert_array_equal(forest.predict_quantile(new[:2], levels), expected[:2])


@pytest.mark.parametrize("new_rows", [1, 50])
def test_a_quantile_on_a_step_of_many_equal_weights_is_the_lower_value(new_rows):
    frame = pl.DataFrame({"y": np.repeat([1.0, 2, 3, 4], [30_001, 9_999, 20_000, 20_000])})
    frame = frame.with_columns(x=pl.lit(0.0), w=pl.lit(0.1))
    forest = sv.fit_forest(frame, "y", ["x"], weights="w", trees=3)
    found = forest.predict_quantile(frame[:new_rows], [30_001 / 80_000, 0.5, 0.75])
    assert found.rows() == [(1, 2, 3)] * new_rows


@pytest.mark.parametrize("new_rows", [1, 4])
@pytest.mark.parametrize("gap", [0, 1e-6])
def test_a_quantile_on_a_step_of_unequal_weights_is_the_lower_value(gap, new_rows):
    for heavy in range(40, 640, 60):
        y = np.repeat([1.0, 2.0], [heavy, 3 * heavy]) + gap * np.arange(4 * heavy)
        frame = pl.DataFrame({"y": y, "w": np.where(y < 2, 3.0, 1.0), "x": 0.0})
        forest = sv.fit_forest(frame, "y", ["x"], weights="w")
        assert forest.predict_quantile(frame[:new_rows], 0.5).rows() == [(y[heavy - 1],)] * new_rows


def test_the_seed_alone_fixes_the_forest():
    frame = awkward(0, 5000)
    one, two, other = (
        sv.fit_forest(frame, "y", X, weights="w", trees=12, threads=threads, seed=seed)
        for threads, seed in ((1, 0), (3, 0), (3, 1))
    )
    assert_array_equal(one.predict(frame), two.predict(frame))
    assert one.oob_error == two.oob_error != other.oob_error
    assert one.importance.equals(two.importance)


def test_rows_of_zero_weight_and_the_scale_of_the_weights_change_nothing():
    frame = awkward(0, 600).with_columns(w=pl.col("w") * (pl.col("ties") > -2))
    kept = frame.filter(pl.col("w") > 0).with_columns(pl.col("w") * 1234.5)
    whole, part = (sv.fit_forest(data, "y", X, weights="w", trees=10) for data in (frame, kept))
    assert_allclose(whole.predict(frame), part.predict(frame), atol=1e-12)


@pytest.mark.parametrize("n", [5, 6, 9, 400])
def test_by_default_every_leaf_rests_on_five_respondents(n):
    frame = awkward(0, n)
    forest = sv.fit_forest(frame, "y", X, weights="w", trees=50)
    assert forest.smallest_leaf >= 5
    assert not np.isclose(forest.structure.values[:, None], frame["y"], rtol=1e-12, atol=0).any()


def test_a_node_draws_again_when_its_columns_offer_no_cut():
    frame = pl.DataFrame({"x": range(200), **dict.fromkeys("abcdefg", 1)}).with_columns(y="x")
    forest = sv.fit_forest(frame, "y", pl.all(), trees=5, max_features=1)
    assert (forest.predict(frame) - frame["y"]).abs().max() < 10


def test_noise_with_many_values_has_next_to_no_importance():
    random = np.random.default_rng(0)
    signal = random.integers(0, 2, 3000)
    columns = {
        "signal": signal,
        "noise": random.random(3000),
        "y": signal + random.normal(size=3000),
    }
    importance = sv.fit_forest(pl.DataFrame(columns), "y", ["noise", "signal"], trees=40).importance
    assert importance.filter(variable="noise")["importance"].item() < 0.1


def test_a_forest_of_a_rare_outcome_nears_the_best_possible_error():
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 8000))
    chance = 1 / (1 + np.exp(2.5 - x[0]))
    frame = pl.DataFrame(x.T).with_columns(y=random.random(8000) < chance)
    best = np.mean((frame["y"].to_numpy() - chance) ** 2)
    assert sv.fit_forest(frame, "y", frame.columns[:3], trees=60).oob_error < 1.025 * best


@pytest.mark.parametrize("seed", range(3))
def test_a_tall_forests_finer_bounds_lose_no_cut(seed):
    # Noise opens the most bins. A single tree has no finer bounds, and routes by the values.
    n, random = 40_000, np.random.default_rng(seed)
    frame = awkward(seed, n, levels=[12, 100, 300][seed]).with_columns(
        y=random.normal(size=n) if seed else random.random(n) < 0.3
    )
    rules = {"weights": "w", "min_leaf": 30, "max_depth": 8}
    forest = sv.fit_forest(frame, "y", X, trees=1, max_features=1.0, seed=seed, **rules)
    (factors,) = _core.bootstrap_factors(np.zeros(n, np.uint32), np.ones(1), seed, [0], 1)
    bag = frame.with_columns(w=pl.col("w") * factors)
    tree = sv.fit_tree(bag, "y", X, min_gain=0, fallback="stop", **rules)
    assert_array_equal(forest.structure.columns, tree.structure.columns)
    assert_allclose(forest.structure.values, tree.structure.values, atol=1e-12)
    held = frame.filter(factors == 0)
    errors = (held["y"].cast(float) - tree.predict(held)) ** 2
    assert_allclose(forest.oob_error, np.average(errors, weights=held["w"]))


@pytest.mark.parametrize("y", ["y", "band"])
@pytest.mark.parametrize("variable", ["smooth", "ties", "holes", "flag", "many"])
def test_partial_dependence_is_the_mean_of_the_predictions(variable, y):
    frame = awkward(1, 5000).with_columns(band=(pl.col("y").rank("ordinal") // 2000).cast(str))
    # `smooth` has two readers, and `ties` one that reads another column too.
    x = [*X, pl.col("smooth").abs().alias("size"), (pl.col("ties") * pl.col("dollars")).alias("xy")]
    forest = sv.fit_forest(frame, y, x, weights="w", trees=3)
    curve = sv.partial_dependence(forest, frame, variable, weights="w", at=4, threads=2)
    predict = forest.predict if y == "y" else forest.predict_shares
    means = [
        np.average(predict(frame.with_columns(pl.lit(value).alias(variable))), 0, frame["w"])
        for value in curve["value"].unique(maintain_order=True)
    ]
    assert_allclose(curve["estimate"], np.ravel(means), rtol=1e-11)
    assert curve.equals(
        sv.partial_dependence(forest, frame, variable, weights="w", at=4, threads=1)
    )
