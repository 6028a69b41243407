"""Leaves that allow for the search, honest trees, and pruning by paired differences."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

X = ["age", "poor", "noise", "state"]


def survey(seed, height=1500, gap=0.0, **options):
    """Two clusters in each stratum. Only `poor` matters, and `truth` is each row's mean."""
    random, row = np.random.default_rng(seed), np.arange(height)
    columns = {"h": row % 20, "psu": row // 20 % 2, "w": random.lognormal(0, 0.6, height)}
    columns |= {"age": random.integers(20, 80, height), "poor": random.random(height) < 0.2}
    columns |= {"noise": random.normal(size=height), "state": random.integers(0, 30, height)}
    truth = gap * columns["poor"]
    frame = pl.DataFrame(columns | {"truth": truth, "y": truth + random.normal(size=height)})
    frame = frame.with_columns(
        pl.format("s{}", "state").alias("state"), rare=random.random(height) < 0.02 + truth
    )
    return sv.Design(frame, weights="w", strata="h", clusters="psu", **options)


@pytest.mark.parametrize("leaves", [5, 100])
def test_the_highest_leaf_of_noise_covers_the_truth(leaves):
    def top(design):
        return sv.fit_tree(design, "y", X).prune(leaves).leaves.sort("estimate")[-1]

    adjusted, classic = (
        pl.concat(top(survey(seed, intervals=rule)) for seed in range(20))
        for rule in ("adjusted", "classic")
    )
    assert (adjusted["lower"] <= 0).sum() >= 18
    assert (classic["lower"] <= 0).sum() <= 6
    assert_frame_equal(adjusted.drop("lower", "upper"), classic.drop("lower", "upper"))
    assert (adjusted["upper"] >= adjusted["estimate"]).all()
    assert adjusted["corrected"].abs().mean() < adjusted["estimate"].mean() / 4


def test_a_certain_split_is_not_shrunk():
    leaves = sv.fit_tree(survey(0, gap=3), "y", X).prune(2).leaves
    assert_allclose(leaves["corrected"], leaves["estimate"], atol=0.002)


def test_a_census_has_nothing_to_correct():
    frame = survey(0).data.with_columns(f=1.0)
    leaves = sv.fit_tree(sv.Design(frame, fpc="f"), "y", X).prune(4).leaves
    assert leaves["corrected"].equals(leaves["estimate"])


def test_a_shrunk_tree_predicts_its_corrected_values_after_saving(tmp_path):
    design = survey(1)
    tree = sv.fit_tree(design, "y", X)
    tree.shrink().save(tmp_path / "tree.json")
    loaded = sv.load(tmp_path / "tree.json")
    assert_frame_equal(loaded.leaves, tree.leaves)
    assert_allclose(loaded.predict(design), tree.leaves["corrected"][tree.apply(design)])
    assert "predicts the corrected" in str(loaded)


def test_an_honest_tree_takes_its_splits_from_one_half_and_its_figures_from_the_other():
    design = survey(2, gap=1)
    design = design.with_columns(half=design.folds(2, seed=5))
    tree = sv.fit_tree(design, "y", X, honest=True, seed=5).prune(4)
    grown = sv.fit_tree(design.subset(pl.col("half") == 0), "y", X).prune(4)
    assert tree.leaves["rule"].equals(grown.leaves["rule"])
    others = design.with_columns(leaf=tree.apply(design)).subset(pl.col("half") == 1)
    figures = ["n", "estimate", "se", "lower", "upper"]
    assert_allclose(tree.leaves[figures], others.mean("y", by="leaf")[figures])
    assert tree.leaves["weight"].sum() == pytest.approx(design.weights.sum())
    assert_allclose(tree.predict(design), tree.leaves["estimate"][tree.apply(design)])


def test_an_honest_tree_merges_the_leaves_that_the_other_half_cannot_measure():
    leaves = sv.fit_tree(survey(3, 300), "y", X, honest=True, min_leaf=1).leaves
    assert leaves["n"].min() >= 3
    assert leaves["lower"].null_count() == 0


@pytest.mark.parametrize("microdata", [False, True])
def test_an_honest_tree_is_saved_whole(microdata, tmp_path):
    tree = sv.fit_tree(survey(4, gap=1), "y", X, honest=True)
    tree.save(tmp_path / "tree.json", microdata=microdata)
    loaded = sv.load(tmp_path / "tree.json")
    assert str(loaded) == str(tree)
    assert (loaded.growing is not None) == microdata
    if microdata:
        assert_frame_equal(loaded.prune().leaves, tree.prune().leaves)


@pytest.mark.parametrize(("gap", "leaves"), [(0.06, 2), (0.0, 1)])
def test_pruning_keeps_a_rare_outcomes_subgroup_and_drops_noise(gap, leaves):
    trees = (sv.fit_tree(survey(seed, 10_000, gap), "rare", X[:3]).prune() for seed in range(10))
    assert sum(tree.leaves.height == leaves for tree in trees) >= 9


def test_a_pruning_error_has_the_standard_error_of_its_difference():
    design = survey(6, gap=1)
    table = sv.fit_tree(design, "y", "poor").prune(folds=4, seed=2).pruning
    frame, losses = design.data.with_columns(fold=design.folds(4, seed=2)), np.zeros((2, 1500))
    for fold in range(4):
        held = (frame["fold"] == fold).to_numpy()
        tree = sv.fit_tree(frame.filter(~held), "y", "poor", weights="w")
        for size in (0, 1):
            errors = frame["y"] - tree.prune(size + 1).predict(frame)
            losses[size, held] = errors.to_numpy()[held] ** 2
    gap = design.with_columns(gap=losses[0] - losses[1]).mean("gap").row(0, named=True)
    assert table["error"][0] - table["error"][1] == pytest.approx(gap["estimate"])
    assert table["se"].to_list() == pytest.approx([gap["se"], 0])


def test_an_honest_leaf_with_no_case_has_an_upper_bound():
    design = survey(7).with_columns(ill=(pl.col("age") > 60) & (pl.col("noise") > 0))
    leaves = sv.fit_tree(design, "ill", X, honest=True).leaves.filter(pl.col("estimate") < 1e-9)
    assert leaves.height > 1
    assert leaves["upper"].min() > 0.01


@pytest.mark.parametrize("seed", range(3))
def test_an_honest_tree_keeps_the_weight_of_a_stratum_with_three_clusters(seed):
    row = np.arange(240)
    frame = pl.DataFrame({"h": row // 60, "psu": row // 20, "x": row % 7, "y": 100.0 * (row < 60)})
    design = sv.Design(frame, strata="h", clusters="psu")
    root = sv.fit_tree(design, "y", "x", honest=True, seed=seed).nodes["estimate"][0]
    assert root == pytest.approx(25)


def test_the_lowest_leaf_of_an_amount_that_is_often_zero_covers():
    hits = []
    for seed in range(30):
        random = np.random.default_rng(seed)
        frame = pl.DataFrame({name: random.random(1500) for name in "abc"})
        chance = np.where(frame["a"] < 0.3, 0.02, 0.6)
        frame = frame.with_columns(y=(random.random(1500) < chance) * random.exponential(size=1500))
        tree = sv.fit_tree(frame, "y", list("abc"))
        lowest = tree.leaves.sort("estimate").row(0, named=True)
        truth = chance[(tree.apply(frame) == lowest["leaf"]).to_numpy()].mean()
        hits.append(lowest["lower"] <= truth <= lowest["upper"])
    assert sum(hits) >= 28


def test_leaves_are_rated_as_their_domains_are(tmp_path):
    design = sv.Design(sv.datasets.load("apipop")[::10], intervals="nchs")
    y = pl.col("sch.wide") == "No"
    tree = sv.fit_tree(design, y, ["meals", "stype"])
    rated = design.with_columns(leaf=tree.apply(design)).mean(y, by="leaf")["reliability"]
    assert tree.leaves["reliability"].equals(rated)
    assert rated.n_unique() > 1
    tree.save(tmp_path / "tree.json")
    assert sv.load(tmp_path / "tree.json").leaves.equals(tree.leaves)


def test_an_honest_tree_prunes_on_a_half_with_fewer_clusters_than_folds():
    schools = sv.datasets.load("apipop").with_columns(cluster=pl.col("snum") % 12)
    tree = sv.fit_tree(sv.Design(schools, clusters="cluster"), "api00", "meals", honest=True)
    assert tree.prune().leaves.equals(tree.prune(folds=6).leaves)
