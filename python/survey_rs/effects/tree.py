"""An honest tree of the scores, whose leaves have the intervals of effects."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from survey_rs._frames import Bools
from survey_rs._models import Training
from survey_rs._models.base import fields_of
from survey_rs._variance import Grouping
from survey_rs.effects.scores import Scores
from survey_rs.trees import Tree, TreeOptions
from survey_rs.trees.tables import CONFIDENCE

#: By default a leaf is large enough to expect this many rows of the smaller arm.
ARM_ROWS = 25


@dataclass(frozen=True, eq=False, repr=False)
class EffectTree(Tree):
    """A `Tree` whose subtrees keep what the arms add to their intervals."""

    scores: Scores | None = None

    @classmethod
    def grow(cls, scores: Scores, training: Training, min_leaf: int | None, seed: int) -> Self:
        if min_leaf is None:
            smaller = min(scores.control.members.mean(), scores.treated.members.mean())
            min_leaf = math.ceil(max(ARM_ROWS / smaller, training.height**0.55))
        # The scores are so noisy that a real split explains little of them. Pruning decides.
        options = TreeOptions(honest=True, min_leaf=min_leaf, min_gain=0, fallback="stop")
        tree = options._tree(training, seed)
        return cls(**fields_of(tree, Tree), scores=scores)

    def prune(self, leaves: int | None = None, *arguments: Any, **options: Any) -> Self:
        """As `Tree.prune`. The tree that cross-validation chose is its own choice."""
        if leaves is None and self.pruning_errors is not None:
            return self
        return super().prune(leaves, *arguments, **options)

    def _keeping(self, splits: Bools, pruning_errors: pl.DataFrame | None) -> Self:
        tree = replace(super()._keeping(splits, pruning_errors), scores=self.scores)
        if self.scores is None or tree._errors.problem:
            return tree
        leaves = Grouping(tree._training_leaves, len(tree.structure.leaf_nodes))
        effects, _ = self.scores.within(tree._rows("leaves")).effect(leaves, as_ratio=False)
        lower, upper = effects.interval(CONFIDENCE)
        return replace(tree, kept_errors=replace(tree._errors, lower=lower, upper=upper))

    def _without_rows(self, small_groups: bool = False) -> Self:
        return replace(super()._without_rows(small_groups), scores=None)
