"""Trees equal the brute-force oracle, and are the same bits on any number of threads."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from polars.testing import assert_frame_equal
from trees import oracle
from trees.samples import X, awkward


def check(frame, x=X, **options):
    tree = sv.fit_tree(frame, "y", x, weights="w", **options)
    expected, leaves = oracle.grow(frame, x, **options)
    nodes = tree.nodes
    for name in ("n", "variable", "split"):
        assert nodes[name].to_list() == expected[name].to_list(), name
    thresholds = expected["threshold"].cast(pl.Float64)
    np.testing.assert_allclose(nodes["threshold"], thresholds, rtol=1e-13)
    scale = frame["y"].cast(pl.Float64).abs().median()
    np.testing.assert_allclose(nodes["estimate"], expected["estimate"], 1e-12, 1e-13 * scale)
    np.testing.assert_array_equal(tree.apply(frame), leaves)
    estimates = nodes.drop_nulls("leaf")["estimate"].gather(leaves)
    np.testing.assert_array_equal(tree.predict(frame), estimates)
    return nodes


@pytest.mark.parametrize("seed", range(24))
def test_small_samples(seed):
    random = np.random.default_rng(seed)
    check(
        awkward(seed, int(random.integers(5, 300))),
        min_leaf=int(random.choice([1, 2, 5, 15])),
        min_gain=float(random.choice([0, 0.01, 0.1, 0.3])),
        fallback=str(random.choice(["median", "stop"])),
        ordinal=["grade"] * (seed % 2),
    )


@pytest.mark.parametrize("min_gain", [0, 0.01, 0.05])
@pytest.mark.parametrize("seed", range(2))
def test_bins_that_hold_many_values(seed, min_gain):
    nodes = check(awkward(seed, 12_000), min_leaf=400, min_gain=min_gain, ordinal=["grade"])
    assert min_gain < 0.05 or {"gain", "median"} <= set(nodes["split"])


@pytest.mark.parametrize("min_leaf", [3, 30_000])
def test_nodes_large_enough_for_parallel_work(min_leaf):
    frame = awkward(3, 140_000).with_columns(y=np.random.default_rng(0).normal(size=140_000))
    # Rows in order of a predictor leave the most for the last, serial step of a partition.
    frame = frame.sort("dollars")
    check(frame, ["smooth", "dollars", "holes"], min_leaf=min_leaf, min_gain=0, max_depth=2)


def test_more_columns_than_are_searched_at_once():
    values = np.random.default_rng(0).normal(size=(600, 70))
    frame = pl.DataFrame(values).with_columns(y=values[:, 40] + values[:, 69], w=1.0)
    check(frame, frame.columns[:70], min_leaf=30)


@pytest.mark.parametrize("levels", [62, 63, 255, 256, 400])
def test_categories_with_many_levels(levels):
    check(awkward(levels, 4000, levels), ["many", "ties"], min_leaf=300)
    check(awkward(levels, 4000, levels), ["many"], min_leaf=300, ordinal=["many"])


@pytest.mark.parametrize("seed", range(6))
def test_ties_go_to_the_earlier_column_and_the_lower_cut(seed):
    frame = awkward(seed, 600).with_columns(
        y=pl.col("y") > 0.5, w=pl.lit(0.1), twin=pl.col("smooth").exp(), mirror=-pl.col("ties")
    )
    nodes = check(frame, [*X, "twin", "mirror"], min_leaf=4, min_gain=0.03 * (seed % 2))
    assert "twin" not in nodes["variable"]


STEP = (pl.col("ties") > 0).cast(pl.Float64)
STRAINS = {
    "outcome near 1e8": {"y": pl.col("y") + 1e8},
    "a step of 1e8": {"y": pl.col("y") + 1e8 * STEP},
    "a huge outcome": {"y": pl.col("y") * 1e68, "w": pl.col("w") * 1e68},
    "a tiny outcome": {"y": pl.col("y") * 1e-68, "w": pl.col("w") * 1e-68},
    "a wild outlier": {"y": pl.when(pl.int_range(pl.len()) == 0).then(1e9).otherwise("y")},
    "weights over twelve orders": {"w": 10.0 ** (pl.col("w").rank() * 12 / pl.len())},
    "weights that follow x": {"w": pl.col("w") * 1e12**STEP},
    "x over all magnitudes": {"smooth": pl.col("smooth").sign() * 1e60 ** pl.col("smooth").sin()},
    "both zeros": {"smooth": pl.col("smooth").round(1) * pl.col("holes").fill_nan(0).round(1)},
}


@pytest.mark.parametrize("strain", STRAINS)
def test_rounding_never_sways_a_cut(strain):
    check(awkward(5, 5000).with_columns(**STRAINS[strain]), min_leaf=120)


def test_a_cut_between_neighbouring_floats():
    x = np.repeat(1 + np.arange(600) * 2.0**-52, 2)
    frame = pl.DataFrame({"x": x, "y": x > x[602]})
    tree = sv.fit_tree(frame, "y", "x", min_leaf=1)
    assert tree.predict(frame).to_list() == frame["y"].to_list()
    assert tree.leaves["rule"].to_list() == [f"x <= {x[602]}", f"x > {x[602]}"]


@pytest.mark.parametrize("threads", [2, 5])
def test_the_same_bits_on_any_number_of_threads(threads):
    frame = awkward(1, 150_000)
    one, more = (sv.fit_tree(frame, "y", X, weights="w", threads=t) for t in (1, threads))
    assert_frame_equal(one.nodes, more.nodes, check_exact=True)


@pytest.mark.parametrize("factor", [1e-9, 1 / 3, 7e11])
def test_the_scale_of_the_weights_changes_only_totals(factor):
    frame = awkward(2, 3000).with_columns(y=pl.col("y") > 0.5, w=1.0, scaled=factor)
    plain, scaled = (sv.fit_tree(frame, "y", X, weights=w, min_leaf=5) for w in ("w", "scaled"))
    assert_frame_equal(plain.nodes.drop("weight"), scaled.nodes.drop("weight"))
    assert_frame_equal(plain.prune().nodes.drop("weight"), scaled.prune().nodes.drop("weight"))


def test_zero_weights_and_null_outcomes_leave_the_fit():
    frame = awkward(4, 900).with_columns(
        w=pl.col("w") * (pl.col("ties") != 1), y=pl.when(~pl.col("flag")).then("y")
    )
    kept = frame.filter(pl.col("w") > 0).drop_nulls("y")
    whole, part = (sv.fit_tree(data, "y", X, weights="w") for data in (frame, kept))
    assert_frame_equal(whole.nodes, part.nodes, check_exact=True)
