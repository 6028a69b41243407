"""A tree that is grown on half the clusters, and estimated on the rest."""

from dataclasses import replace

import numpy as np

from survey_rs._errors import SurveyError
from survey_rs._frames import Bools
from survey_rs._models import Training
from survey_rs._models.base import MIN_ANONYMOUS_ROWS
from survey_rs._variance import Grouping
from survey_rs.trees.partition import Partition
from survey_rs.trees.structure import side_by_side


def halves(training: Training, seed: int) -> tuple[Training, Training]:
    """The rows to grow on and those to estimate on.

    Half a sample is not the whole of any stratum, so the finite population corrections go. A half
    may have one cluster in each stratum, where only the adjusted rule finds degrees of freedom.
    """
    scheme = replace(training.scheme.superpopulation(), intervals="adjusted")
    whole = replace(training, scheme=scheme)
    if scheme.clusters.min() == scheme.clusters.max():
        raise SurveyError("An honest tree needs two halves, and the rows lie in one cluster.")
    folds = scheme.folds(2, seed)
    return _half(whole, folds == 0), _half(whole, folds == 1)


def _half(whole: Training, is_chosen: Bools) -> Training:
    """These rows, with each stratum's weight restored: one of three clusters stands for three."""
    half = whole.where(is_chosen)
    stage = whole.scheme.structure.first
    every, chosen = (
        np.bincount(
            stage.strata.take(np.flatnonzero(np.bincount(rows.scheme.clusters))),
            minlength=len(stage.sampled),
        )
        for rows in (whole, half)
    )
    factors = np.where(chosen > 0, every / chosen.clip(1), 2).take(stage.row_strata)
    if whole.scheme.hides_clusters or (factors == 2).all():
        return half
    weights = whole.scheme.sample_weights * factors
    scheme = replace(half.scheme, sample_weights=weights, replication=None, steps=())
    return replace(half, scheme=scheme)


def estimated_on(grown: Partition, estimating: Training, total_weight: float) -> Partition:
    """The partition with the figures of other rows, less any split that they cannot measure."""
    structure, count = grown.structure, len(grown.structure.leaf_nodes)
    leaves = Grouping(structure.apply(estimating.predictors), count)
    rows, clusters, _ = estimating.scheme.sizes(leaves)
    # A node has at least as many clusters as its largest leaf.
    is_sound = structure.leaf_sums(rows) >= MIN_ANONYMOUS_ROWS
    is_sound &= structure.leaf_sums((clusters > 1).astype(np.int64)) > 0
    splits = structure.is_split & np.roll(is_sound, -1) & is_sound[structure.rights]
    for node, parent in enumerate(structure.parents.tolist()[1:], start=1):
        splits[node] &= splits[parent]
    return measured_on(grown._subtree(splits), estimating, total_weight)


def measured_on(tree: Partition, training: Training, total_weight: float) -> Partition:
    """The same boxes with these rows' figures, whose weights are scaled to `total_weight`."""
    structure, parents = tree.structure, tree.structure.parents[1:]
    leaves, count = structure.apply(training.predictors), len(structure.leaf_nodes)
    scaled = training.weights * (total_weight / training.weights.sum())
    rows, weights = (
        structure.leaf_sums(np.bincount(leaves, each, count)) for each in (None, scaled)
    )
    columns, gains, sum_of_squares = [], np.zeros(len(rows)), 0.0
    for outcome in training.by_label():
        y = tree.settings.clipped(outcome.y)
        centre = np.average(y, weights=scaled)
        means = structure.leaf_sums(np.bincount(leaves, scaled * (y - centre), count)) / weights
        gains += np.bincount(parents, weights[1:] * (means[1:] - means[parents]) ** 2, len(rows))
        sum_of_squares += float((scaled * (y - centre) ** 2).sum())
        # Uncentred, a leaf with no case has a share of exactly zero.
        totals = structure.leaf_sums(np.bincount(leaves, scaled * y, count))
        columns.append((totals / weights).clip(y.min(), y.max()))
    estimates = side_by_side(columns)
    figures = replace(
        tree.figures,
        rows=rows,
        weights=weights,
        estimates=estimates,
        gains=gains,
        sum_of_squares=sum_of_squares,
    )
    structure = structure.pruned(structure.is_split, estimates)
    return Partition(tree.outcome, tree.variables, tree.settings, structure, figures, training)
