"""How much of each leaf's distance from the others is the search's doing.

A search picks its splits for their noise as well as their signal. Trees regrown on half the
clusters show how much of such a split is gone in the other half, and how much error is then left.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from survey_rs._errors import SurveyError
from survey_rs._frames import Floats, Indices
from survey_rs._inference import GroupedRows
from survey_rs._models import Training
from survey_rs._variance import Grouping, Scheme
from survey_rs.trees.partition import Partition
from survey_rs.trees.pruning import best_splits
from survey_rs.trees.structure import side_by_side

#: The z² that the best cut of noise reaches: on a number or two levels among a few predictors, and
#: what each further unordered level adds, since the search sorts the levels by their means.
NOISE_REACH, REACH_PER_LEVEL = 12.0, 0.7
FEW_PREDICTORS = 8
#: Halves are regrown until they have this many leaves in all, or this many times.
ENOUGH_LEAVES, MAX_HALVES = 100, 12
#: Nodes below this depth hold few rows of any one cluster, so their rows count as independent.
CLUSTERED_DEPTH = 4


@dataclass(frozen=True, eq=False)
class SelectionEffect:
    """Each leaf's estimated bias, and the factor on the variance of what is left.

    Several labels have a column of biases each, and those of a leaf add to zero.
    """

    bias: Floats
    inflation: float

    @classmethod
    def of(cls, tree: Partition, training: Training, is_pruned: bool) -> Self:
        count = len(tree.structure.leaf_nodes)
        if count == 1:
            return cls(np.zeros_like(tree.figures.estimates), 1.0)
        unit = tree._unit(training)
        process = replace(training, scheme=_of_process(training.scheme))
        suspects, changes, variances, weights = _in_halves(tree, process, is_pruned, unit)
        # Where no half has a doubtful split, nothing speaks against taking one for noise.
        prior = 0.01 * (weights @ variances) + np.finfo(float).tiny
        slope = ((weights * suspects * changes).sum() + prior) / (weights @ suspects**2 + prior)
        slope = float(np.clip(slope, 0, 1))
        left = weights @ ((changes - slope * suspects) ** 2 - variances)
        inflation = max(left / (weights @ variances), 1.0) if variances.any() else 1.0
        bias = (
            slope * unit * side_by_side(_suspect_parts(tree, process, tree._training_leaves, unit))
        )
        # The part of the population that was sampled has no noise for a search to find.
        return cls(bias * _unsampled_share(training, process.scheme, tree, unit), inflation)


def _of_process(scheme: Scheme) -> Scheme:
    """A half-sample varies as a sample from a far larger population does, and is not calibrated."""
    return replace(scheme.superpopulation(), replication=None, steps=(), intervals="classic")


def _unsampled_share(training: Training, process: Scheme, tree: Partition, unit: float) -> float:
    scheme = training.scheme
    if not scheme.structure.first.fractions.any():
        return 1.0
    leaves = Grouping(tree._training_leaves, len(tree.structure.leaf_nodes))
    plain = replace(process, structure=scheme.structure)
    design = whole = 0.0
    for rows in training.by_label():
        y = tree.settings.clipped(rows.y) / unit
        design += np.nansum(GroupedRows(plain, leaves).mean(y).se ** 2)
        whole += np.nansum(GroupedRows(process, leaves).mean(y).se ** 2)
    return float(min(design / whole, 1)) if whole else 0.0


def _in_halves(tree: Partition, training: Training, is_pruned: bool, unit: float) -> Floats:
    """Per leaf of the regrown trees: its suspect part, the fall in its mean from its own half to
    the other, its variance there, where no search lowered it, and its weight in the regression."""
    count = len(tree.structure.leaf_nodes)
    settings = replace(tree.settings, min_leaf=max(1, tree.settings.min_leaf // 2))
    if is_pruned:
        settings = replace(settings, max_depth=min(count - 1, settings.max_depth or count))
    found = [np.zeros((4, 0))]
    for own, other in _halves(training):
        half = Partition._grow(own, settings)
        if is_pruned:
            most = min(count, len(half.structure.leaf_nodes))
            half = half._subtree(best_splits(half.structure, half.figures.gains, most))
        size, leaves = len(half.structure.leaf_nodes), half._training_leaves
        elsewhere = GroupedRows(other.scheme, Grouping(half._apply(other.predictors), size))
        shares = own.weights / np.bincount(leaves, own.weights).take(leaves)
        effective_rows = 1 / np.bincount(leaves, shares**2)
        suspects = _suspect_parts(half, own, leaves, unit)
        for (part, rows), suspect in zip(half._by_label(other), suspects, strict=True):
            fresh = elsewhere.mean(settings.clipped(rows.y) / unit)
            changes = part.figures.estimates[half.structure.leaf_nodes] / unit - fresh.values
            figures = np.array([suspect, changes, fresh.se**2, effective_rows])
            found.append(figures[:, ~np.isnan(figures).any(0)])
        if sum(each.shape[1] for each in found) >= ENOUGH_LEAVES * len(suspects):
            break
    return np.hstack(found)


def _halves(training: Training) -> Iterator[tuple[Training, Training]]:
    for seed in range(MAX_HALVES // 2):
        try:
            folds = training.scheme.folds_without_warning(2, seed)
        except SurveyError:
            return
        first, second = training.where(folds == 0), training.where(folds == 1)
        yield first, second
        yield second, first


def _suspect_parts(
    tree: Partition, training: Training, leaves: Indices, unit: float
) -> list[Floats]:
    """Per label and leaf, Σ δ·min(1, (c/z²)²) over its path, in this `unit`.

    δ is a child's mean less its parent's, z the split's z-score, and c what noise reaches.
    A split of several labels has the largest of their scores.
    """
    structure = tree.structure
    means = (tree.figures.estimates - tree.figures.estimates[0]) / unit
    parents = structure.parents.clip(0)
    each = [_squared_scores(part, rows, leaves, unit) for part, rows in tree._by_label(training)]
    scores = np.max(each, axis=0)
    doubts = (_noise_reach(tree) / np.maximum(scores, _noise_reach(tree))) ** 2
    steps = (means - means[parents]).reshape(len(parents), -1).T * doubts[parents]
    by_label = steps.tolist()
    for parts in by_label:
        for node, parent in enumerate(parents.tolist()[1:], start=1):
            parts[node] += parts[parent]
    return [np.array(parts)[structure.leaf_nodes] for parts in by_label]


def _noise_reach(tree: Partition) -> Floats:
    levels = [0 if v.name in tree.settings.ordinal else len(v.levels) for v in tree.variables]
    further = (np.array(levels) - 2).clip(0)[tree.structure.columns.clip(0)]
    many = 2 * np.log(max(len(levels) / FEW_PREDICTORS, 1))
    # The largest of several labels' scores is that of so many more tries.
    many += 2 * np.log(max(tree.structure.labels, 1))
    return NOISE_REACH + REACH_PER_LEVEL * further + many


def _squared_scores(tree: Partition, training: Training, leaves: Indices, unit: float) -> Floats:
    """Per split, z² for the difference between its children, were it noise."""
    structure, figures = tree.structure, tree.figures
    means, weights = (figures.estimates - figures.estimates[0]) / unit, figures.weights
    y = (tree.settings.clipped(training.y) - figures.estimates[0]) / unit
    squares = np.square(training.weights / weights[0])
    sums = [structure.leaf_sums(np.bincount(leaves, squares * y**power)) for power in range(3)]
    parents = structure.parents.clip(0)
    centres = means[parents]
    by_child = (sums[2] - 2 * centres * sums[1] + centres**2 * sums[0]) * (
        weights[0] / weights
    ) ** 2
    variances = np.bincount(parents[1:], by_child[1:], len(parents))
    if training.scheme.is_clustered:
        variances = np.fmax(
            variances, _clustered_variances(tree, training.scheme, leaves, y, means)
        )
    gaps = np.where(structure.is_split, np.roll(means, -1) - means[structure.rights], 0)
    return np.divide(gaps**2, variances, out=np.zeros(len(gaps)), where=variances > 0)


def _clustered_variances(
    tree: Partition, scheme: Scheme, leaves: Indices, y: Floats, means: Floats
) -> Floats:
    """The design variance of the difference between each upper split's children."""
    structure, weights = tree.structure, tree.figures.weights
    variances = np.zeros(len(weights))
    for depth in range(min(CLUSTERED_DEPTH, structure.depths.max())):
        holders = structure.holders(structure.is_split & (structure.depths <= depth))
        parents = structure.parents[holders]
        signs = np.where(holders == parents + 1, 1, -1) * (structure.depths[holders] == depth + 1)
        z = (y - means[parents].take(leaves)) * (signs / weights[holders]).take(leaves)
        splits, codes = np.unique(parents, return_inverse=True)
        groups = Grouping(codes.astype(np.uint32).take(leaves), len(splits))
        variances[splits] += scheme.variances([z], groups)[:, 0] * (
            structure.depths[splits] == depth
        )
    return variances
