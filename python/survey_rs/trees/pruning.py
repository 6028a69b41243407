"""Weighted cost-complexity pruning, with the size given or chosen by design folds."""

import heapq
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from survey_rs._frames import Bools, Floats, Indices, to_series
from survey_rs._inference import GroupedRows
from survey_rs._models import Training
from survey_rs._models.learner import RunOptions
from survey_rs.trees.partition import Partition
from survey_rs.trees.settings import Settings
from survey_rs.trees.structure import Structure

#: Gains this close, relative to their size, are tied, so that rounding picks no subtree.
TIE = 1e-10

#: Each standard error takes a pass over the rows, so this many small subtrees get one, and as many
#: larger ones.
JUDGED = 15

PRUNING_SCHEMA = pl.Schema(
    {"leaves": pl.Int64, **dict.fromkeys(("cost", "error", "se"), pl.Float64)}
)


def best_splits(structure: Structure, gains: Floats, leaves: int) -> Bools:
    """The splits of the subtree that has this many leaves and the least squared error."""
    rights = structure.rights
    # Per node, by the number of splits under it: the most gain, and how many go to its left.
    best: dict[int, Floats] = {}
    to_left: dict[int, np.ndarray] = {}
    open_to = structure.is_split & (structure.depths < leaves - 1)
    for node in np.flatnonzero(open_to)[::-1].tolist():
        left, right = (best.pop(child, np.zeros(1)) for child in (node + 1, rights[node]))
        below, to_left[node] = _best_shares(left, right, leaves - 1)
        best[node] = np.append(0.0, gains[node] + below)
    splits, waiting = np.zeros(len(gains), bool), [(0, leaves - 1)]
    while waiting:
        node, count = waiting.pop()
        if count:
            splits[node], on_left = True, int(to_left[node][count - 1])
            waiting += [(node + 1, on_left), (rights[node], count - 1 - on_left)]
    return splits


def _best_shares(left: Floats, right: Floats, most: int) -> tuple[Floats, np.ndarray]:
    """For each k below `most`, the largest left[i] + right[k − i], and its i."""
    size = min(len(left) + len(right) - 1, most)
    if len(left) > len(right):
        totals, to_right = _best_shares(right, left, most)
        return totals, np.arange(size) - to_right
    totals, to_left = np.full(size, -1.0), np.zeros(size, np.int64)
    for count, gain in enumerate(left[:size]):
        sums = gain + right[: size - count]
        better = count + np.flatnonzero(sums * (1 - TIE) > totals[count : count + len(sums)])
        totals[better], to_left[better] = sums[better - count], count
    return totals, to_left


def critical_costs(tree: Partition) -> Floats:
    """Per node, the cost per leaf from which pruning removes its split; zero for a leaf.

    Costs are in units of mean squared error. A split goes together with those below it that are
    stronger than their joint average, so each node absorbs its strongest groups from a heap.
    """
    structure, gains = tree.structure, (tree.figures.gains / tree.figures.weights[0]).tolist()
    costs, rights = [0.0] * len(gains), structure.rights.tolist()
    splits = np.flatnonzero(structure.is_split).tolist()
    heaps: dict[int, list[tuple[float, float, int]]] = {}
    for node in reversed(splits):
        smaller, heap = sorted((heaps.pop(node + 1, []), heaps.pop(rights[node], [])), key=len)
        for group in smaller:
            heapq.heappush(heap, group)
        gain, count = gains[node], 1
        while heap and -heap[0][0] >= gain / count * (1 - TIE):
            _, more_gain, more = heapq.heappop(heap)
            gain, count = gain + more_gain, count + more
        costs[node], heaps[node] = gain / count, heap
        heapq.heappush(heap, (-costs[node], gain, count))
    parents = structure.parents.tolist()
    for node in splits[1:]:
        costs[node] = min(costs[node], costs[parents[node]])
    return np.array(costs)


@dataclass(frozen=True, eq=False)
class _Fold:
    """A tree grown without some rows, and where those rows fall in it."""

    structure: Structure
    estimates: Floats
    costs: Floats
    rows: Indices
    leaves: Indices

    def by_label(self) -> list[Self]:
        columns = self.estimates.reshape(len(self.costs), -1).T
        return [replace(self, estimates=column) for column in columns]

    def errors(self, y: Floats, weights: Floats, costs: Floats) -> Floats:
        """The held-out rows' weighted sum of squared errors, when pruned at each of `costs`."""
        structure, count = self.structure, len(self.structure.leaf_nodes)
        y, weights = y[self.rows] - self.estimates[0], weights[self.rows]
        weight, total = (
            structure.leaf_sums(np.bincount(self.leaves, values, count))
            for values in (weights, weights * y)
        )
        # Each node changes the error of its own rows, from that of its parent's estimate.
        centred, parents = self.estimates - self.estimates[0], structure.parents[1:]
        after, before = centred[1:], centred[parents]
        changes = (after - before) * (weight[1:] * (after + before) - 2 * total[1:])
        order = np.argsort(-self.costs[parents], kind="stable")
        present = np.searchsorted(-self.costs[parents][order], -costs, "left")
        return (weights * y**2).sum() + np.append(0.0, np.cumsum(changes[order]))[present]

    def predictions(self, cost: float) -> Floats:
        """What each leaf's rows are predicted, when pruned at `cost`."""
        return self.estimates[self.structure.holders(self.costs > cost)]


def _grow_fold(shared: tuple[Training, Settings, Indices], fold: int) -> _Fold:
    training, settings, folds = shared
    held, kept = (np.flatnonzero(rows).astype(np.uint32) for rows in (folds == fold, folds != fold))
    tree = Partition._grow(training.take(kept), settings)
    leaves = tree._apply(training.predictors.take(held))
    return _Fold(tree.structure, tree.figures.estimates, critical_costs(tree), held, leaves)


def cross_validated_splits(
    tree: Partition, training: Training, count: int, run: RunOptions
) -> tuple[Bools, pl.DataFrame]:
    """The splits of the smallest subtree within a standard error of the best, and all errors."""
    costs = critical_costs(tree)
    steps = np.unique(np.append(costs, 0.0))[::-1]
    steps = steps[np.append(steps[1:] < steps[:-1] * (1 - TIE), True) | (steps == 0)]
    # Each subtree is optimal over a range of costs, and is judged at the geometric middle of it.
    middles = np.append(np.inf, np.sqrt(steps[:-1]) * np.sqrt(steps[1:]))
    shared = (training, tree.settings, training.scheme.folds(count, run.seed))
    fits = run.repeat(_grow_fold, shared, range(count), "Folds")
    outcomes = [tree.settings.clipped(rows.y) for rows in training.by_label()]
    parts = [pair for fit in fits for pair in zip(fit.by_label(), outcomes, strict=True)]
    weights = training.weights / training.weights.sum()
    errors = np.sum([fit.errors(y, weights, middles) for fit, y in parts], axis=0).clip(0)
    best, scale = int(errors.argmin()), tree._unit(training)

    # Each row's leaf, among those of all the folds' trees.
    leaves, leaves_before = np.empty(training.height, np.intp), 0
    for fit in fits:
        leaves[fit.rows] = fit.leaves + leaves_before
        leaves_before += len(fit.structure.leaf_nodes)

    def losses(candidate: int) -> Floats:
        by_leaf = np.concatenate([fit.predictions(middles[candidate]) for fit in fits])
        found = np.zeros(training.height)
        for y, predictions in zip(outcomes, by_leaf.reshape(leaves_before, -1).T, strict=True):
            found += ((y - predictions.take(leaves)) / scale) ** 2
        return found

    def excess(candidate: int, least: Floats) -> Floats:
        return losses(candidate) - least

    # Subtrees share most of their errors, so only the difference says which is better.
    spaced = np.geomspace(JUDGED, max(len(errors) - 1, JUDGED), JUDGED).round().astype(int)
    judged = np.unique(np.minimum([*range(JUDGED), *spaced, best], len(errors) - 1))
    rows = GroupedRows.of(replace(training.scheme.superpopulation(), intervals="classic"))
    least = losses(best)
    differences = rows.means([partial(excess, candidate, least) for candidate in judged])
    se = np.full(len(errors), np.nan)
    se[judged] = [scale**2 * np.nan_to_num(difference.se[0]) for difference in differences]
    is_as_good = errors <= errors[best] + se + TIE * errors[0]
    sizes = 1 + np.searchsorted(np.sort(-costs), -middles, "left")
    columns = {"leaves": sizes, "cost": steps, "error": errors, "se": to_series("se", se)}
    return costs > middles[np.argmax(is_as_good)], pl.DataFrame(columns, PRUNING_SCHEMA)
