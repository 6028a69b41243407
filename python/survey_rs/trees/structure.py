"""Fitted trees as flat arrays, and the shape that those imply."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from survey_rs import _core
from survey_rs._frames import Bools, Codes, Floats, Indices, Predictors, Variable
from survey_rs._frames.numbers import MAX_MAGNITUDE
from survey_rs._jobs import thread_count
from survey_rs._storage import Record, require


def by_label(values: Floats, labels: int) -> Floats:
    """The core's flat `values`, with a column for each label if there are several."""
    return values.reshape(-1, labels) if labels else values


def side_by_side(columns: Sequence[Floats]) -> Floats:
    """The figures of a single outcome as they are, or those of several labels in columns."""
    return columns[0] if len(columns) == 1 else np.column_stack(columns)


def _are_shares(shares: Floats) -> bool:
    return bool((shares >= 0).all() and np.allclose(shares.sum(axis=1), 1))


@dataclass(frozen=True, eq=False)
class Structure:
    """One tree or many, node by node in preorder: a split, all on its left, all on its right."""

    #: The variable that each node cuts, or -1 for a leaf.
    columns: NDArray[np.int32]
    #: A numeric cut's threshold, or a leaf's mean. A leaf of several labels has zero.
    values: Floats
    #: Sums of the core's `NULLS_LEFT`, `LEFT_HEAVIER`, `SAW_NULLS` and `FALLBACK`.
    flags: NDArray[np.uint8]
    #: How many entries of `levels` each node has: the levels that go to its lighter child.
    level_counts: Codes
    levels: Codes
    #: How many labels the outcome has, if three or more; and their shares, leaf after leaf.
    labels: int
    shares: Floats

    def record(self) -> Record:
        splits = np.flatnonzero(self.is_split)
        return {
            "columns": self.columns,
            "thresholds": self.values[splits],
            "flags": self.flags[splits],
            "level_counts": self.level_counts[splits],
            "levels": self.levels,
            "labels": self.labels,
            "predictions": self.predictions,
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        columns = record["columns"]
        splits, leaves = np.flatnonzero(columns >= 0), np.flatnonzero(columns < 0)

        def by_node(name: str, nodes: np.ndarray) -> np.ndarray:
            require(len(nodes) == len(record[name]), f"the {name} do not match the nodes")
            values = np.zeros(len(columns), record[name].dtype)
            values[nodes] = record[name]
            return values

        bounded = (np.abs(record["predictions"]) <= 2 * MAX_MAGNITUDE).all()
        require(bounded, "a prediction is out of range")
        values = by_node("thresholds", splits)
        if labels := record["labels"]:
            shares = record["predictions"]
            require(_are_shares(shares.reshape(len(leaves), labels)), "a share is out of range")
        else:
            shares = np.empty(0)
            np.copyto(values, by_node("predictions", leaves), where=columns < 0)
        flags, level_counts = by_node("flags", splits), by_node("level_counts", splits)
        return cls(columns, values, flags, level_counts, record["levels"], labels, shares)

    def count_trees(self, variables: Sequence[Variable]) -> int:
        """Raises a ValueError unless the arrays are whole trees on these variables."""
        if any(len(variable.levels) > _core.UNSEEN for variable in variables):
            raise ValueError("a variable has too many levels")
        if not variables or len({variable.name for variable in variables}) < len(variables):
            raise ValueError("the variables' names are missing or repeated")
        return _core.count_trees(self, [len(variable.levels) for variable in variables])

    def predict(self, predictors: Predictors) -> Floats:
        rows = (predictors.for_core(), predictors.height)
        return by_label(_core.predict_trees(self, rows, thread_count()), self.labels)

    def mean_predictions(
        self, predictors: Predictors, weights: Floats, points: Predictors
    ) -> Floats:
        """The rows' weighted mean prediction, with some variables set to each row of `points`."""
        positions = [predictors.names.index(name) for name in points.names]
        rows = (predictors.for_core(), weights / weights.sum())
        values = (positions, (points.for_core(), points.height))
        means = _core.dependence_totals(self, rows, values, thread_count())
        return by_label(np.array(means), self.labels)

    def apply(self, predictors: Predictors) -> Indices:
        return _core.leaf_numbers(self, (predictors.for_core(), predictors.height), thread_count())

    @property
    def predictions(self) -> Floats:
        """Leaf after leaf: its mean, or a share for each label."""
        return self.shares if self.labels else self.values.compress(~self.is_split)

    def has(self, flag: int) -> Bools:
        return self.flags & flag > 0

    def levels_left(self, node: int, count: int) -> Bools:
        """Which of a category's `count` levels go left at `node`."""
        end = self._level_ends[node]
        left_heavier = bool(self.flags[node] & _core.LEFT_HEAVIER)
        goes_left = np.full(count, left_heavier)
        goes_left[self.levels[end - self.level_counts[node] : end]] = not left_heavier
        return goes_left

    @cached_property
    def is_split(self) -> Bools:
        return self.columns >= 0

    @cached_property
    def _level_ends(self) -> np.ndarray:
        return np.cumsum(self.level_counts, dtype=np.int64)

    # The rest is for a single tree.

    @cached_property
    def leaf_nodes(self) -> np.ndarray:
        """Each leaf's node."""
        return np.flatnonzero(~self.is_split)

    @cached_property
    def parents(self) -> np.ndarray:
        """Each node's parent, which comes before it; -1 for the root."""
        parents, waiting = [], [-1]
        for node, is_split in enumerate(self.is_split.tolist()):
            parents.append(waiting.pop())
            if is_split:
                waiting += [node, node]
        return np.array(parents)

    @cached_property
    def rights(self) -> np.ndarray:
        """Each split's right child. Its left child is the next node."""
        rights = np.zeros(len(self.columns), np.int64)
        np.maximum.at(rights, self.parents[1:], np.arange(1, len(rights)))
        return rights

    @cached_property
    def depths(self) -> np.ndarray:
        depths = [0]
        for parent in self.parents[1:].tolist():
            depths.append(depths[parent] + 1)
        return np.array(depths)

    def subtree_sums(self, values: np.ndarray) -> np.ndarray:
        """For each node, the sum of `values` over it and all the nodes below it."""
        sums, parents = values.tolist(), self.parents.tolist()
        for node in range(len(sums) - 1, 0, -1):
            sums[parents[node]] += sums[node]
        return np.array(sums)

    def leaf_sums(self, values: np.ndarray) -> np.ndarray:
        """For each node, the sum of `values`, one per leaf, over the leaves below it."""
        by_node = np.zeros(len(self.columns), values.dtype)
        by_node[self.leaf_nodes] = values
        return self.subtree_sums(by_node)

    def remaining(self, splits: Bools) -> Bools:
        """The nodes that remain when only `splits`, which include their ancestors, are kept."""
        return np.append(True, splits[self.parents[1:]])

    def holders(self, splits: Bools) -> np.ndarray:
        """For each leaf, the node that absorbs it when only `splits` are kept."""
        remaining = np.flatnonzero(self.remaining(splits))
        # In preorder, that is the last remaining node at or before the leaf.
        return remaining[np.searchsorted(remaining, self.leaf_nodes, "right") - 1]

    def pruned(self, splits: Bools, estimates: Floats) -> Self:
        """The tree of these `splits` alone, whose leaves predict their nodes' `estimates`.

        For several labels, those have a column for each.
        """
        kept = self.remaining(splits)
        if estimates.ndim == 2:
            labels, shares, means = (
                estimates.shape[1],
                estimates[kept & ~splits].ravel(),
                np.zeros(1),
            )
        else:
            labels, shares, means = 0, np.empty(0), estimates
        return type(self)(
            np.where(splits, self.columns, np.int32(-1))[kept],
            np.where(splits, self.values, means)[kept],
            (self.flags * splits)[kept],
            (self.level_counts * splits)[kept],
            self.levels[np.repeat(splits, self.level_counts)],
            labels,
            shares,
        )


@dataclass(frozen=True, eq=False)
class NodeFigures:
    """What a single tree knows of each node, beyond how it routes rows."""

    rows: NDArray[np.int64]
    weights: Floats
    #: For several labels, a column of shares for each.
    estimates: Floats
    #: The fall in the weighted sum of squared errors; zero for a leaf.
    gains: Floats
    #: A short number that divides the node's rows as its threshold does.
    cuts: Floats
    #: The root's weighted sum of squared errors.
    sum_of_squares: float

    def check(self, count: int, labels: int) -> None:
        arrays = (self.rows, self.weights, self.gains, self.cuts, self.estimates)
        shapes = [(count,)] * 4 + [(count, labels) if labels else (count,)]
        is_finite = all(np.isfinite(array).all() for array in arrays)
        if [array.shape for array in arrays] != shapes or not is_finite:
            raise ValueError("the nodes' figures do not match the tree")
        is_negative = min(self.rows.min(), self.weights.min()) <= 0 or self.gains.min() < 0
        if is_negative or not 0 <= self.sum_of_squares < np.inf:
            raise ValueError("a node's size or sum of squares is out of range")

    def pruned(self, splits: Bools, kept: Bools) -> Self:
        arrays = (self.weights, self.estimates, self.gains * splits, self.cuts * splits)
        weights, estimates, gains, cuts = (array[kept] for array in arrays)
        return type(self)(self.rows[kept], weights, estimates, gains, cuts, self.sum_of_squares)
