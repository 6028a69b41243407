"""Trees and forests beside scikit-learn, LightGBM and XGBoost.

Peers get NumPy arrays, our `min_leaf` and our weights. Their trees split wherever there is any
gain, and ours falls back on medians, so all grow until `min_leaf` stops them.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
import survey_rs as sv
import xgboost
from harness import Row, survey, timed
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from tree_data import CONSUMER_PREDICTORS, as_matrix, synthetic

THREADS = os.cpu_count()


class Problem:
    """One data set, as a frame for us and as arrays for the peers."""

    def __init__(self, label, frame):
        self.label, self.frame = label, frame
        self.names = [name for name in frame.columns if name not in ("y", "w")]
        self.x, self.y = as_matrix(frame.select(self.names)), frame["y"].to_numpy()
        self.w = (frame["w"] / frame["w"].mean()).to_numpy()
        self.min_leaf = math.ceil(frame.height**0.55)

    def tree(self, frame=None, **options):
        frame = self.frame if frame is None else frame
        return sv.fit_tree(frame, "y", self.names, weights="w", **options)

    def error(self, predictions):
        return np.average((self.y - np.asarray(predictions)) ** 2, weights=self.w)

    def scikit(self):
        peer = DecisionTreeRegressor(min_samples_leaf=self.min_leaf, random_state=0)
        return peer.fit(self.x, self.y, self.w)

    def lightgbm(self):
        leaves = len(self.y) // self.min_leaf
        options = {"num_leaves": leaves, "min_data_in_leaf": self.min_leaf, "learning_rate": 1}
        options |= {"num_threads": THREADS, "verbose": -1, "force_row_wise": True}
        return lightgbm.train(options, lightgbm.Dataset(self.x, self.y, weight=self.w), 1).predict

    def xgboost(self):
        options = {"max_depth": 0, "min_child_weight": self.min_leaf, "eta": 1, "lambda": 0}
        matrix = xgboost.QuantileDMatrix(self.x, self.y, weight=self.w, nthread=THREADS)
        return xgboost.train(options | {"nthread": THREADS}, matrix, 1).inplace_predict

    def agreement(self, peer):
        """Plain CART on the peer's own numbers must give the peer's tree."""
        numbers = pl.DataFrame(np.nan_to_num(self.x, nan=-1e9).astype(float), self.names)
        if np.isnan(self.x).any():
            peer = Problem("", numbers.hstack(self.frame.select("y", "w"))).scikit()
        plain = self.tree(numbers.hstack(self.frame.select("y", "w")), min_gain=0, fallback="stop")
        theirs = peer.predict(numbers.to_numpy())
        same = np.isclose(plain.predict(numbers), theirs, rtol=1e-9).mean()
        assert same > 0.98, same
        return f"with min_gain=0, the same prediction for {same:.2%} of rows"


def tree_rows(problem: Problem) -> Iterator[Row]:
    job, (seconds, tree) = "Exact weighted tree", timed(problem.tree)
    exact_seconds, peer = timed(problem.scikit)
    check = problem.agreement(peer)
    yield Row(job, problem.label, "scikit-learn", seconds, exact_seconds, 10, check)

    binned = {"LightGBM": timed(problem.lightgbm), "XGBoost": timed(problem.xgboost)}
    name = min(binned, key=lambda name: binned[name][0])
    binned_seconds, predict = binned[name]
    ratio = problem.error(tree.predict(problem.frame)) / problem.error(predict(problem.x))
    assert ratio < 1.05, ratio
    check = f"weighted training error {ratio:.3f} times the peer's"
    yield Row(job, problem.label, f"{name}, one binned tree", seconds, binned_seconds, 2, check)
    if "continuous" in problem.label:
        yield prediction_row(problem, tree, peer)


def prediction_row(problem: Problem, tree, peer) -> Row:
    seconds, predictions = timed(lambda: tree.predict(problem.frame))
    peer_seconds, _ = timed(lambda: peer.predict(problem.x))
    # Weighted leaf means reproduce the weighted mean.
    assert np.isclose(np.average(predictions - problem.y, weights=problem.w), 0)
    check = f"{tree.leaves.height} and {peer.get_n_leaves()} leaves; residuals sum to zero"
    return Row("Tree prediction", "1M rows", "scikit-learn", seconds, peer_seconds, 2, check)


def small_row() -> Row:
    problem = Problem("7,112 x 4", synthetic(7112, 4))
    (seconds, _), (peer_seconds, peer) = timed(problem.tree), timed(problem.scikit)
    check = problem.agreement(peer)
    return Row("Small tree", problem.label, "scikit-learn", seconds, peer_seconds, 5, check)


def labels_row(label: str, frame: pl.DataFrame) -> Row:
    """The outcome's fifths, as five labels."""
    problem = Problem(
        label, frame.with_columns(y=(pl.col("y").rank("ordinal") - 1) * 5 // pl.len())
    )
    seconds, _ = timed(lambda: problem.tree(categorical="y"))
    peer = DecisionTreeClassifier(min_samples_leaf=problem.min_leaf, random_state=0)
    peer_seconds, _ = timed(lambda: peer.fit(problem.x, problem.y, problem.w))
    numbers = pl.DataFrame(problem.x.astype(float), problem.names).hstack(problem.frame["y", "w"])
    plain = problem.tree(numbers, categorical="y", min_gain=0, fallback="stop")
    same = np.isclose(plain.predict_shares(numbers), peer.predict_proba(problem.x)).all(1).mean()
    assert same > 0.98, same
    check = f"with min_gain=0, the same shares for {same:.2%} of rows"
    return Row("Tree of five labels", label, "scikit-learn", seconds, peer_seconds, 10, check)


def forest_row(problem: Problem) -> Row:
    options = {"weights": "w", "trees": 100, "min_leaf": 5, "max_features": 7}
    seconds, forest = timed(lambda: sv.fit_forest(problem.frame, "y", problem.names, **options))
    peer = RandomForestRegressor(100, min_samples_leaf=5, max_features=7, n_jobs=THREADS)
    peer_seconds, _ = timed(lambda: peer.fit(problem.x, problem.y, problem.w))
    ratio = problem.error(forest.predict(problem.frame)) / problem.error(peer.predict(problem.x))
    assert ratio < 1.05, ratio
    check = f"weighted training error {ratio:.3f} times the peer's; ours includes out-of-bag error"
    return Row("Forest, 100 trees", problem.label, "scikit-learn", seconds, peer_seconds, 5, check)


def rows(data: Path | None) -> Iterator[Row]:
    yield small_row()
    if (consumers := survey(data, "ce_2015")) is not None:
        frame = consumers.select(*CONSUMER_PREDICTORS, y="TOTEXPCQ", w="FINLWT21")
        problem = Problem("ce_2015 x 20", frame)
        yield from tree_rows(problem)
        yield forest_row(problem)
    yield from tree_rows(Problem("1M x 20 continuous", synthetic(1_000_000, 20)))
    yield from tree_rows(Problem("1M x 20 coded", synthetic(1_000_000, 20, coded=True)))
    yield labels_row("200k x 20 continuous", synthetic(200_000, 20))
