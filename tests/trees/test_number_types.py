"""Trees read each type of numbers in place, and give what they give on its Float64."""

import pickle
from functools import partial

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from polars.testing import assert_frame_equal
from survey_rs._frames import Predictors

TYPES = {
    pl.Int8: (-128, 127),
    pl.Int16: (-(2**15), 2**15 - 1),
    pl.Int32: (-(2**31), 2**31 - 1),
    pl.Int64: (-(2**50), 2**50),
    pl.UInt8: (0, 255),
    pl.UInt16: (0, 2**16 - 1),
    pl.UInt32: (0, 2**32 - 1),
    pl.UInt64: (0, 2**50),
    pl.Float32: (-1e6, 1e6),
    pl.Boolean: (0, 1),
}
X = ["a", "b"]


def sample(dtype, nulls):
    random, (low, high) = np.random.default_rng(0), TYPES[dtype]
    a, b = shares = np.column_stack([[0, 1], [1, 0], random.random((2, 5000))])
    columns = [pl.Series((low + (high - low) * each).round()).cast(dtype) for each in shares]
    if nulls:
        columns[0] = columns[0].scatter(np.arange(5, len(a), 7), None)
    y = np.sin(5 * a) + b + random.normal(0, 0.1, len(a))
    return pl.DataFrame(dict(zip(X, columns, strict=True)) | {"y": y})


@pytest.mark.parametrize("nulls", [False, True])
@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_gives_the_models_of_its_floats(dtype, nulls):
    frame = sample(dtype, nulls)
    floats = frame.cast(pl.Float64)
    forest, glm = partial(sv.fit_forest, trees=2), partial(sv.fit_glm, missing="indicator")
    for fit in (sv.fit_tree, forest, glm):
        ours, plain = (fit(data, "y", X) for data in (frame, floats))
        np.testing.assert_array_equal(ours.predict(frame), plain.predict(floats))
        np.testing.assert_array_equal(
            pickle.loads(pickle.dumps(ours)).predict(frame), plain.predict(floats)
        )


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt16, pl.Int64, pl.Float32])
def test_a_tree_makes_no_copy(dtype, tmp_path):
    frame = sample(dtype, nulls=False)
    tree = sv.fit_tree(frame, "y", X, max_depth=3).prune(folds=2)
    tree.save(tmp_path / "tree.json")
    assert np.shares_memory(tree.training.predictors.stored(0), frame["a"].to_numpy())
    tree.save(tmp_path / "tree.json", microdata=True)
    assert_frame_equal(sv.load(tmp_path / "tree.json").leaves, tree.leaves)


def test_columns_are_floats_for_everything_else():
    frame = pl.DataFrame({"a": [100, None], "b": [100, 127]}).cast(pl.Int8)
    read = Predictors.learn(frame, X).take(np.array([1, 0], np.uint32))
    assert [read.stored(0).dtype, read.stored(1).dtype] == [np.float32, np.int8]
    assert read.has_nulls == (True, False)
    assert (read.columns[1] ** 2).tolist() == [127**2, 100**2]
    assert {values.dtype for values in read.columns} == {np.dtype(float)}
