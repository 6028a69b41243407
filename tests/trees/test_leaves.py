"""What a tree says of its leaves: errors, distributions, trimming, importance and diagnostics."""

import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import CLUSTERED, DESIGNS, STRATIFIED, classic, lonely
from numpy.testing import assert_allclose
from trees.samples import X, awkward

EXPECTED = pl.read_csv(Path(__file__).parents[1] / "data" / "tree_leaves.csv")
FRAME = awkward(0, 1500)
TREE = sv.fit_tree(FRAME, "y", X, weights="w")


@pytest.mark.parametrize(("design", "y"), sorted(set(EXPECTED.select("design", "y").rows())))
def test_leaves_are_the_domain_means_of_r(design, y):
    leaves = sv.fit_tree(classic(DESIGNS[design]), y, ["meals", "stype"]).prune(3).leaves
    figures = ["leaf", "rule", "n", "weight", "estimate", "se", "lower", "upper", "corrected"]
    assert leaves.columns == ([*figures, "event"] if y == "awards" else figures)
    for expected in EXPECTED.filter(design=design, y=y).drop("design", "y"):
        assert_allclose(leaves[expected.name], expected, rtol=1e-8, err_msg=expected.name)


def test_a_tree_of_a_domain_keeps_the_whole_design():
    domain = classic(CLUSTERED).subset(pl.col("stype") == "E")
    tree = sv.fit_tree(domain, "avg.ed", "meals", max_depth=1)
    means = domain.with_columns(leaf=tree.apply(domain)).mean("avg.ed", by="leaf")
    assert_allclose(tree.leaves["estimate", "se", "lower"], means["estimate", "se", "lower"])


def test_a_leaf_inside_one_cluster_has_no_interval():
    tree = sv.fit_tree(CLUSTERED, "api00", "dnum", min_leaf=10)
    with pytest.warns(sv.SurveyWarning, match="no interval for leaves") as caught:
        leaves = tree.leaves
    assert len(caught) == 1
    alone = tree.diagnostics().leaves["clusters"] == 1
    assert leaves["se"].is_null().to_list() == leaves["lower"].is_null().to_list() == list(alone)


def test_a_lone_cluster_withholds_the_errors_but_not_the_tree():
    tree = sv.fit_tree(lonely("raise"), "api00", "meals")
    assert "No standard errors" in repr(tree)
    for model in (tree, tree._without_rows()):
        with pytest.raises(sv.SurveyError, match="has one cluster"):
            _ = model.leaves


def test_the_default_leaf_size():
    assert TREE.settings.min_leaf == math.ceil(1500**0.55) <= TREE.leaves["n"].min()


def test_distributions_are_those_of_the_leaf():
    new, leaves = FRAME.head(40), TREE.apply(FRAME)
    cdf, quantiles = TREE.predict_cdf(new, [0, 1.5]), TREE.predict_quantile(new, [0, 0.3, 1])
    assert (cdf.columns, quantiles.columns) == (["0", "1.5"], ["0", "0.3", "1"])
    for row in range(new.height):
        y, w = FRAME.filter(leaves == leaves[row]).sort("y")["y", "w"].to_numpy().T
        assert_allclose(cdf.row(row), [w[y <= t].sum() / w.sum() for t in (0, 1.5)])
        assert quantiles.row(row) == (y[0], y[np.argmax(w.cumsum() >= 0.3 * w.sum())], y[-1])


@pytest.mark.parametrize(("clip", "bound"), [(1.2, 1.2), ("log", math.log(1500))])
def test_clipping_changes_the_leaves_and_not_the_cuts(clip, bound):
    frame = FRAME.with_columns(pl.col("y") * 4)
    tree = sv.fit_tree(frame, "y", X, weights="w", clip=clip)
    assert tree.nodes["rule"].equals(TREE.nodes["rule"])
    design = sv.Design(frame.with_columns(pl.col("y").clip(-bound, bound)), weights="w")
    assert_allclose(tree.nodes["estimate"][0], design.mean("y")["estimate"][0])
    for fit in (tree, tree.prune(4)):
        means = design.with_columns(leaf=fit.apply(frame)).mean("y", by="leaf")
        assert_allclose(fit.leaves["estimate", "se"], means["estimate", "se"], atol=1e-12)
        assert_allclose(fit.predict(frame), means["estimate"].gather(fit.apply(frame)))


def test_gains_account_for_the_fall_in_error():
    y, w = FRAME["y"].to_numpy(), FRAME["w"].to_numpy()
    left = (w * (y - TREE.predict(FRAME).to_numpy()) ** 2).sum()
    explained = 1 - left / (w * (y - np.average(y, weights=w)) ** 2).sum()
    splits = TREE.nodes.drop_nulls("variable")
    assert_allclose(splits["gain"].sum(), explained)
    for variable, count in TREE.importance.select("variable", "splits").rows():
        assert count == splits.filter(variable=variable).height
    assert TREE.importance["importance"].is_sorted(descending=True)


@pytest.mark.parametrize("ordinal", [False, True])
def test_the_norms_of_appendix_b(ordinal):
    frame = pl.DataFrame({"x": [1, 2, 3], "y": [0, 0, 1], "w": [2, 1, 1]})
    names = ["x"] * ordinal
    tree = sv.fit_tree(frame, "y", "x", weights="w", min_leaf=1, categorical=names, ordinal=names)
    assert tree.diagnostics().norms.rows() == [("x", 1 / 4, 7 / 16)]
    assert tree.diagnostics().dense_share == 1


def test_the_norm_of_a_category_is_the_share_of_its_levels():
    frame = pl.DataFrame({"x": list("abca"), "y": [0, 1, 0, 0], "none": [None] * 4})
    norms = sv.fit_tree(frame, "y", ["x", "none"], min_leaf=1).diagnostics().norms
    assert norms.rows() == [("x", 10 / 16, 10 / 16), ("none", 0, 0)]


def test_the_fallback_shrinks_the_boxes_of_an_irrelevant_variable():
    frame = pl.DataFrame(np.random.default_rng(0).random((50_000, 3)), ["a", "b", "y"])
    norms = [
        sv.fit_tree(data, "y", ["a", "b"], fallback=fallback).diagnostics().norms["norm"].max()
        for data, fallback in ((frame, "stop"), (frame.head(2000), "median"), (frame, "median"))
    ]
    assert norms[0] > 0.99 > norms[1] > 2 * norms[2]


def test_too_few_rows_make_a_sparse_box():
    assert sv.fit_tree(FRAME.head(9), "y", X, min_leaf=10).diagnostics().dense_share == 0


def test_a_heavy_row_is_reported():
    assert not sv.fit_tree(STRATIFIED, "api00", "meals").diagnostics().leaves["dominated"].any()
    frame = FRAME.with_columns(w=pl.Series([200.0] + [1.0] * 1499))
    tree = sv.fit_tree(frame, "y", X, weights="w")
    ((leaf, n, clusters, effective, largest, _),) = (
        tree.diagnostics().leaves.filter("dominated").rows()
    )
    assert (leaf, clusters) == (tree.apply(frame)[0], n)
    assert_allclose((effective, largest), ((199 + n) ** 2 / (200**2 + n - 1), 200 / (199 + n)))
    assert "dominate 1 of" in repr(tree.diagnostics())


def test_tables_cannot_change_the_tree():
    tree = TREE.prune()
    tables = lambda: (tree.nodes, tree.leaves, tree.pruning, tree.diagnostics().norms)  # noqa: E731
    widths = [table.width for table in tables()]
    for table in tables():
        table.drop_in_place(table.columns[-1])
    assert [table.width for table in tables()] == widths


def test_a_cut_of_the_nulls_alone_does_not_shrink_the_norm():
    frame = pl.DataFrame({"x": [None] * 900 + list(range(100)), "y": [0.0] * 900 + [5.0] * 100})
    assert_allclose(sv.fit_tree(frame, "y", "x").diagnostics().norms["norm"], 0.99)


def test_a_pure_leaf_has_an_interval_of_some_width():
    frame = pl.DataFrame({"x": range(200)}).with_columns(y=pl.col("x") >= 100)
    assert_allclose(sv.fit_tree(frame, "y", "x").leaves["upper"], [1 - 0.025**0.01, 1])


def test_bands_sorted_as_text_are_not_taken_for_an_order():
    bands = sorted(["0-4", "5-9", "10-14"])
    frame = pl.DataFrame({"x": pl.Series(bands * 9, dtype=pl.Enum(bands)), "y": range(27)})
    with pytest.warns(sv.SurveyWarning, match="alphabetical order: '0-4', '10-14', '5-9'"):
        sv.fit_tree(frame, "y", "x", ordinal="x")
