"""Pruning, against a search of every subtree and against folds refitted by hand."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose
from survey_rs.trees.pruning import critical_costs
from trees.samples import X, awkward, clustered, three_steps

NAMES = ["a", "b", "c", "site"]


def subtrees(nodes, node=0):
    """The number of leaves and the gain of every subtree."""
    yield 1, 0.0
    if children := nodes.filter(parent=node)["node"].to_list():
        for left, right in product(*(list(subtrees(nodes, child)) for child in children)):
            yield left[0] + right[0], left[1] + right[1] + nodes["gain"][node]


def at_cost(tree, cost):
    return tree.prune(1 + int((critical_costs(tree) > cost).sum()))


@pytest.mark.parametrize("seed", range(4))
def test_each_size_and_each_cost_gives_the_best_subtree(seed):
    tree = sv.fit_tree(awkward(seed, 500), "y", X, weights="w", min_gain=0.04)
    sizes, gains = np.array(list(subtrees(tree.nodes))).T
    for size in range(1, tree.leaves.height + 1):
        pruned = tree.prune(leaves=size)
        assert pruned.leaves.height == size
        assert_allclose(pruned.nodes["gain"].sum(), gains[sizes == size].max())
        assert set(pruned.nodes["rule"]) <= set(tree.nodes["rule"])
    variance = tree.figures.sum_of_squares / tree.figures.weights[0]
    for cost in np.geomspace(1e-4, 1, 40):
        assert (
            at_cost(tree, cost).leaves.height == sizes[np.argmax(gains * variance - cost * sizes)]
        )
    assert tree.prune(10_000).nodes.equals(tree.nodes)


def test_cross_validation_equals_refits_by_hand():
    design = clustered(0, lambda a, b: 2 * a + b, clusters=30)
    tree = sv.fit_tree(design, "y", NAMES)
    pruned = tree.prune(folds=3, seed=4)
    costs = pruned.pruning["cost"].to_numpy()
    middles = [np.inf, *np.sqrt(costs[:-1] * costs[1:])]
    folds, losses = design.folds(3, seed=4), np.zeros((len(costs), design.data.height))
    for fold in range(3):
        kept, held = (design.data.filter((folds == fold) == side) for side in (False, True))
        refit = sv.fit_tree(kept, "y", NAMES, weights="w", min_leaf=tree.settings.min_leaf)
        for row, cost in zip(losses, middles, strict=True):
            row[folds == fold] = (at_cost(refit, cost).predict(held) - held["y"]) ** 2
    errors = np.average(losses, axis=1, weights=design.weights)
    assert_allclose(pruned.pruning["error"], errors)
    gaps = losses - losses[errors.argmin()]
    se = np.array([design.with_columns(gap=gap).mean("gap")["se"][0] for gap in gaps])
    assert_allclose(pruned.pruning["se"], se, atol=1e-12)
    assert (
        pruned.leaves.height == pruned.pruning.filter(errors <= errors.min() + se)["leaves"].min()
    )


@pytest.mark.parametrize("seed", range(10))
def test_three_leaves_in_noise_come_back_as_three(seed):
    tree = sv.fit_tree(clustered(seed, three_steps), "y", NAMES)
    splits = tree.prune().nodes.drop_nulls("variable")
    assert tree.nodes.height > 25
    assert splits["variable"].to_list() == ["a", "b"]
    assert_allclose(splits["threshold"], [0.4, 0.5], atol=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_the_effects_of_clusters_are_pruned_away(seed):
    design = clustered(seed, lambda a, b: 0 * a, cluster_sd=1)
    assert sv.fit_tree(design, "y", NAMES).prune().leaves.height == 1


def test_an_executor_and_the_threads_change_nothing(capsys):
    tree = sv.fit_tree(clustered(0, three_steps), "y", NAMES)
    with ThreadPoolExecutor(3) as pool:
        shared = tree.prune(executor=pool, progress=True)
    assert shared.pruning.equals(tree.prune(threads=1).pruning)
    assert "Folds" in capsys.readouterr().err


def test_a_tree_with_nothing_to_prune():
    frame = pl.DataFrame({"x": range(30), "y": 2.0})
    assert sv.fit_tree(frame, "y", "x").prune().predict(frame).to_list() == [2.0] * 30


def test_a_pruned_tree_is_not_cross_validated_as_if_it_were_full():
    tree = sv.fit_tree(sv.datasets.load("apistrat"), "api00", ["meals", "ell"])
    with pytest.raises(sv.SurveyError, match="already pruned"):
        tree.prune(2).prune()
