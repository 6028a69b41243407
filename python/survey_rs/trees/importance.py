"""What a tree's splits on each variable are worth, on rows that did not choose them."""

import math
from dataclasses import replace

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats, Indices
from survey_rs._jobs import thread_count
from survey_rs._models import Training
from survey_rs.trees.partition import Partition
from survey_rs.trees.pruning import best_splits

FOLDS, SEED = 5, 0


def held_out_gains(tree: Partition, training: Training, is_pruned: bool) -> Floats:
    """Per variable, the gain of its splits on each fold, in a like tree grown without that fold.

    It is zero for a variable that `tree` itself never cuts. For the others it is NaN if the rows
    are all one cluster, so that none can be held out.
    """
    structure, scheme = tree.structure, training.scheme
    is_cut = np.bincount(structure.columns[structure.is_split], minlength=len(tree.variables)) > 0
    count = min(FOLDS, len(np.unique(scheme.clusters)))
    if count < 2 or not is_cut.any():
        return np.where(is_cut, np.nan, 0.0)
    folds = scheme.folds_without_warning(count, SEED)
    leaves = len(structure.leaf_nodes) if is_pruned else None
    gains = sum(_fold_gains(tree, training, folds, fold, leaves) for fold in range(count))
    return np.where(is_cut, gains, 0.0).clip(0)


def _fold_gains(
    tree: Partition, training: Training, folds: Indices, fold: int, leaves: int | None
) -> Floats:
    held, kept = training.where(folds == fold), training.where(folds != fold)
    # With leaves of the same share of the rows, it can make the cuts that the whole tree made.
    min_leaf = max(1, math.floor(tree.settings.min_leaf * kept.height / training.height))
    grown = Partition._grow(kept, replace(tree.settings, min_leaf=min_leaf))
    if leaves is not None and leaves < len(grown.structure.leaf_nodes):
        grown = grown._subtree(best_splits(grown.structure, grown.figures.gains, leaves))
    return gains_on(grown, held)


def gains_on(tree: Partition, held: Training) -> Floats:
    """Per variable, Σ w (y − the node's mean)(the child's mean − the node's) over its splits."""
    settings, gains = tree.settings, np.zeros(len(tree.variables))
    for part, rows in tree._by_label(held):
        means = np.ascontiguousarray(part.figures.estimates)
        data = settings.for_core(replace(rows, y=settings.clipped(rows.y)))
        gains += _core.held_out_gains(tree.structure, means, data, thread_count())
    return gains


def check_gains(tree: Partition, kept: Floats | None) -> None:
    """Refuses the gains of a damaged file."""
    if kept is None:
        if tree.training is None:
            raise ValueError("a tree without its rows needs its importances")
    elif kept.shape != (len(tree.variables),) or (kept < 0).any() or np.isinf(kept).any():
        raise ValueError("the tree's importances are out of range")
