"""A tree's importance, which is measured on held-out rows."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose


def people(seed, height=1500):
    random = np.random.default_rng(seed)
    sex, age = random.random(height) < 0.5, random.normal(size=height)
    return pl.DataFrame(
        {
            "sex": sex,
            "age": age,
            "state": [f"s{k}" for k in random.integers(0, 50, height)],
            "y": 0.3 * sex + random.normal(size=height),
            "z": sex + age + random.normal(size=height),
            "w": random.lognormal(0, 0.5, height),
            "cluster": np.arange(height) % 30,
        }
    )


@pytest.mark.parametrize("leaves", [None, 6])
def test_noise_with_fifty_levels_does_not_rank_first(leaves):
    trees = [sv.fit_tree(people(seed), "y", ["state", "sex"]) for seed in range(20)]
    trees = [tree.prune(leaves) if leaves else tree for tree in trees]
    assert sum(tree.importance["variable"][0] == "sex" for tree in trees) >= 17


@pytest.mark.parametrize("leaves", [None, 5])
def test_importance_is_the_gain_on_each_fold_of_a_tree_grown_without_it(leaves):
    frame, x = people(0, 600), ["sex", "age"]
    design = sv.Design(frame, weights="w", clusters="cluster")
    folds, gains = design.scheme.folds(5, 0), dict.fromkeys(x, 0.0)

    def fit(data, min_leaf):
        tree = sv.fit_tree(data, "z", x, min_leaf=min_leaf)
        return tree.prune(leaves) if leaves else tree

    for fold in range(5):
        tree = fit(sv.Design(frame.filter(folds != fold), weights="w"), 40)
        held, nodes = frame.filter(folds == fold), tree.nodes.to_dicts()
        tips = {node["leaf"]: node for node in nodes}
        for leaf, y, weight in zip(tree.apply(held), held["z"], held["w"], strict=True):
            child = tips[leaf]
            while child["parent"] is not None:
                parent = nodes[child["parent"]]
                step = child["estimate"] - parent["estimate"]
                gains[parent["variable"]] += weight * (y - parent["estimate"]) * step
                child = parent
    found = fit(design, 50).importance
    expected = [gains[name] / sum(gains.values()) for name in found["variable"]]
    assert_allclose(found["importance"], expected)


def test_an_honest_tree_is_judged_on_its_other_half():
    trees = [sv.fit_tree(people(s, 4000), "y", ["state", "sex"], honest=True) for s in range(10)]
    assert sum(tree.importance["variable"][0] == "sex" for tree in trees) >= 8


def test_a_variable_that_the_tree_never_cuts_has_none():
    frame = people(1).with_columns(twin=pl.col("age") + 0.01 * pl.col("y"))
    stump = sv.fit_tree(frame, "z", ["age", "twin"]).prune(2)
    assert stump.importance.select("importance", "splits").rows() == [(1, 1), (0, 0)]


@pytest.mark.parametrize("microdata", [False, True])
def test_importance_survives_saving(microdata, tmp_path):
    tree = sv.fit_tree(people(2), "z", ["sex", "age", "state"]).prune(8)
    tree.save(tmp_path / "tree.json", microdata=microdata)
    assert sv.load(tmp_path / "tree.json").importance.equals(tree.importance)


@pytest.mark.parametrize(("clusters", "expected"), [(1, None), (2, 1.0)])
def test_too_few_clusters_for_five_folds(clusters, expected, tmp_path):
    frame = people(3, 200).with_columns(pl.col("cluster") % clusters)
    design = sv.Design(frame, clusters="cluster", single_cluster="certainty")
    tree = sv.fit_tree(design, "z", "age")
    tree.save(tmp_path / "tree.json")
    for model in (tree, sv.load(tmp_path / "tree.json")):
        assert "Survey tree" in repr(model)
        assert model.importance["importance"].to_list() == [expected]
