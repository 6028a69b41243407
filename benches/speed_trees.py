"""Trees and forests beside scikit-learn, intelex, LightGBM, XGBoost, ranger and rpart.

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
from harness import Row, run_r, survey, timed
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearnex.ensemble import RandomForestRegressor as IntelForest
from tree_data import CONSUMER_PREDICTORS, as_matrix, synthetic

THREADS = os.cpu_count()


def in_draws(min_leaf: int) -> int:
    """ranger and intelex count a row as often as it was drawn. So they get our size of tree."""
    return round(min_leaf / (1 - math.exp(-1)))


class Problem:
    """One data set, as a frame for us and as arrays for the peers."""

    def __init__(self, label, frame):
        self.label, self.frame = label, frame
        self.names = [name for name in frame.columns if name not in ("y", "w")]
        self.x, self.y = as_matrix(frame.select(self.names)), frame["y"].to_numpy()
        self.w = (frame["w"] / frame["w"].mean()).to_numpy()
        self.min_leaf = math.ceil(frame.height**0.55)
        # For the peers that take no nulls, a value below all others.
        self.filled = np.where(np.isnan(self.x), np.nanmin(self.x, 0) - 1, self.x)
        self.max_features = math.ceil(len(self.names) / 3)

    def in_fifths(self):
        """With the outcome's fifths as five labels."""
        fifths = (pl.col("y").rank("ordinal") - 1) * 5 // pl.len()
        return Problem(self.label, self.frame.with_columns(y=fifths))

    def forest(self, trees, min_leaf, **options):
        options |= {"trees": trees, "min_leaf": min_leaf, "max_features": self.max_features}
        return sv.fit_forest(self.frame, "y", self.names, weights="w", **options)

    def in_r(self, job, min_leaf, trees=0, **arrays):
        """ranger draws rows in proportion to their weights, and has no other use for them."""
        categories = [at for at, name in enumerate(self.names) if self.frame[name].dtype == pl.Enum]
        min_leaf = in_draws(min_leaf) if trees else min_leaf
        settings = {"trees": trees, "min_leaf": min_leaf, "mtry": self.max_features}
        arrays |= {"x": self.filled, "y": self.y, "w": self.w}
        return run_r("trees.R", arrays, job=job, categories=categories, threads=THREADS, **settings)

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


def small_row(problem: Problem) -> Row:
    (seconds, _), (peer_seconds, peer) = timed(problem.tree), timed(problem.scikit)
    check = problem.agreement(peer)
    return Row("Small tree", problem.label, "scikit-learn", seconds, peer_seconds, 5, check)


def labels_row(problem: Problem) -> Row:
    seconds, _ = timed(lambda: problem.tree(categorical="y"))
    peer = DecisionTreeClassifier(min_samples_leaf=problem.min_leaf, random_state=0)
    peer_seconds, _ = timed(lambda: peer.fit(problem.x, problem.y, problem.w))
    numbers = pl.DataFrame(problem.x.astype(float), problem.names).hstack(problem.frame["y", "w"])
    plain = problem.tree(numbers, categorical="y", min_gain=0, fallback="stop")
    same = np.isclose(plain.predict_shares(numbers), peer.predict_proba(problem.x)).all(1).mean()
    assert same > 0.98, same
    check = f"with min_gain=0, the same shares for {same:.2%} of rows"
    return Row(
        "Tree of five labels", problem.label, "scikit-learn", seconds, peer_seconds, 10, check
    )


def table_rows(problem: Problem) -> Iterator[Row]:
    """What users do with a tree. scikit-learn's gives no intervals, and has no honest half."""
    peer_seconds, _ = timed(problem.scikit)
    jobs = {
        "Tree, printed with intervals": lambda: (tree := problem.tree(), str(tree))[0].leaves,
        "Honest tree, with intervals": lambda: problem.tree(honest=True).leaves,
    }
    for job, fit in jobs.items():
        seconds, leaves = timed(fit)
        assert (leaves["lower"] < leaves["upper"]).all()
        check = f"{leaves.height} leaves, each with an interval; the peer has none"
        yield Row(job, problem.label, "scikit-learn", seconds, peer_seconds, 2, check)


def pruning_row(problem: Problem) -> Row:
    seconds, tree = timed(lambda: problem.tree().prune())
    peer = problem.in_r("pruning", problem.min_leaf)
    ratio = tree.pruning["error"].min() / peer["error"]
    assert 0.9 < ratio < 1.1, ratio
    job, check = "Tree, pruned by 10 folds", f"least held-out error {ratio:.3f} times the peer's"
    return Row(job, problem.label, "rpart", seconds, peer["seconds"], 2, check)


def forest_rows(problem: Problem, trees: int, min_leaf: int) -> Iterator[Row]:
    job, (seconds, forest) = (
        f"Forest, {trees} trees",
        timed(lambda: problem.forest(trees, min_leaf), 3),
    )
    ranger = problem.in_r("forest", min_leaf, trees)
    yield Row(
        job, problem.label, "ranger", seconds, ranger["seconds"], 8, bag_check(forest, ranger)
    )

    options = {"max_features": problem.max_features, "n_jobs": THREADS, "random_state": 0}
    # Given weights or nulls, the extension hands the work back to scikit-learn.
    intel = IntelForest(trees, min_samples_leaf=in_draws(min_leaf), **options)
    peer_seconds, _ = timed(lambda: intel.fit(problem.filled, problem.y))
    assert hasattr(intel, "_onedal_estimator"), "intelex did not grow its own forest"
    intel.set_params(oob_score=True).fit(problem.filled, problem.y)
    check = bag_check(forest, {"error": problem.error(intel.oob_prediction_)})
    yield Row(job, problem.label, "intelex, binned and unweighted", seconds, peer_seconds, 5, check)

    peer = RandomForestRegressor(trees, min_samples_leaf=min_leaf, **options)
    peer_seconds, _ = timed(lambda: peer.fit(problem.x, problem.y, problem.w))
    ratio = problem.error(forest.predict(problem.frame)) / problem.error(peer.predict(problem.x))
    assert ratio < 1.05, ratio
    check = f"weighted training error {ratio:.3f} times the peer's; ours includes out-of-bag error"
    yield Row(job, problem.label, "scikit-learn", seconds, peer_seconds, 5, check)
    yield from reading_rows(problem, forest)


def bag_check(forest, peer: dict) -> str:
    ratio = forest.oob_error / peer["error"]
    assert ratio < 1.1, ratio
    return f"out-of-bag error {ratio:.3f} times the peer's"


def reading_rows(problem: Problem, forest) -> Iterator[Row]:
    """Each may take five times as long as `predict`, which is a ratio of 0.2."""
    frame, leading = problem.frame, forest.importance["variable"][0]
    predict_seconds, predictions = timed(lambda: forest.predict(frame))

    def row(job, seconds, check):
        check = f"{seconds / predict_seconds:.1f} times as long; {check}"
        return Row(job, problem.label, "our own predict", seconds, predict_seconds, 0.2, check)

    seconds, (low, _, high) = timed(lambda: forest.predict_quantile(frame, [0.1, 0.5, 0.9]))
    inside = predictions.is_between(low, high).mean()
    yield row("Three forest quantiles", seconds, f"{inside:.1%} of means lie between the outer two")
    seconds, (low, high) = timed(lambda: forest.predict_interval(frame, 0.9))
    inside = frame["y"].is_between(low, high).mean()
    yield row(
        "Forest prediction intervals", seconds, f"they hold {inside:.1%} of the training rows"
    )
    seconds, curve = timed(lambda: sv.partial_dependence(forest, frame, leading, weights="w"))
    value, estimate = curve.row(0)
    fixed = forest.predict(frame.with_columns(pl.lit(value).alias(leading)))
    assert np.isclose(estimate, np.average(fixed, weights=problem.w), rtol=1e-12)
    check = f"{curve.height} points of the leading variable; the first equals predict's mean"
    yield row("Forest partial dependence", seconds, check)


def feature_rows(label: str, height: int, trees: int, min_leaf: int) -> Iterator[Row]:
    """Each job includes its fit."""
    frame = synthetic(2 * height, 10)
    problem, new = Problem(label, frame.head(height)), Problem(label, frame.tail(height))

    fifths = problem.in_fifths()
    seconds, forest = timed(lambda: fifths.forest(trees, min_leaf, categorical="y"))
    peer = fifths.in_r("labels", min_leaf, trees)
    job = f"Forest of five labels, {trees} trees"
    yield Row(job, label, "ranger", seconds, peer["seconds"], 2, bag_check(forest, peer))

    seconds, ours = timed(lambda: problem.forest(trees, min_leaf).predict_interval(new.frame, 0.9))
    peer = problem.in_r("intervals", min_leaf, trees, new=new.x)
    covered = [
        np.mean((low <= new.y) & (new.y <= high))
        for low, high in (ours.to_numpy().T, peer["bounds"])
    ]
    assert abs(covered[0] - 0.9) < 0.03, covered
    check = "they hold {:.1%} of new rows; the peer's {:.1%}".format(*covered)
    job = "Forest and its 90% intervals"
    yield Row(job, label, "ranger, quantiles", seconds, peer["seconds"], 2, check)

    seconds, table = timed(lambda: problem.forest(trees, min_leaf).importance)
    peer = problem.in_r("importance", min_leaf, trees)
    job, check = "Forest and its importances", importance_check(problem, table, peer)
    yield Row(job, label, "ranger, permutation", seconds, peer["seconds"], 2, check)


def refits_row(label: str, height: int, trees: int, min_leaf: int) -> Row:
    problem = Problem(label, synthetic(height, 10))
    options = {"weights": "w", "learner": sv.learners.Forest(trees=trees, min_leaf=min_leaf)}
    seconds, table = timed(lambda: sv.importance(problem.frame, "y", problem.names, **options))
    peer = problem.in_r("refits", min_leaf, trees)
    job, check = "Importance with intervals, by 105 forests", importance_check(problem, table, peer)
    return Row(job, label, "ranger, 55 refits", seconds, peer["seconds"], 2, check)


def importance_check(problem: Problem, table: pl.DataFrame, peer: dict) -> str:
    theirs = {problem.names[at] for at in np.argsort(peer["importance"])[-3:]}
    assert set(table["variable"][:3]) == theirs == set(problem.names[:3])
    return "both put the three strong variables first"


def rows(data: Path | None) -> Iterator[Row]:
    small, large = (
        Problem("7,112 x 4", synthetic(7112, 4)),
        Problem("200k x 20 continuous", synthetic(200_000, 20)),
    )
    yield small_row(small)
    if (consumers := survey(data, "ce_2015")) is not None:
        frame = consumers.select(*CONSUMER_PREDICTORS, y="TOTEXPCQ", w="FINLWT21")
        problem = Problem("ce_2015 x 20", frame)
        yield from tree_rows(problem)
        yield from forest_rows(problem, trees=100, min_leaf=5)
    yield from tree_rows(Problem("1M x 20 continuous", synthetic(1_000_000, 20)))
    yield from tree_rows(Problem("1M x 20 coded", synthetic(1_000_000, 20, coded=True)))
    yield labels_row(large.in_fifths())
    for problem in (small, large):
        yield from table_rows(problem)
        yield pruning_row(problem)
    yield from forest_rows(large, trees=20, min_leaf=20)
    yield from feature_rows("3,000 x 10", 3000, trees=100, min_leaf=5)
    yield from feature_rows("100k x 10", 100_000, trees=30, min_leaf=10)
    yield refits_row("3,000 x 10", 3000, trees=30, min_leaf=5)
    yield refits_row("40k x 10", 40_000, trees=6, min_leaf=20)
