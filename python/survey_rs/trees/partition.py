"""A grown tree, before any table is made of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from survey_rs import _core
from survey_rs._frames import Bools, Indices, Predictors, Variable
from survey_rs._jobs import progress_bar, thread_count
from survey_rs._models import Training
from survey_rs.terms.response import refuse_several_labels
from survey_rs.trees.settings import Settings
from survey_rs.trees.structure import NodeFigures, Structure, by_label


@dataclass(frozen=True, eq=False, repr=False)
class Partition:
    """The boxes that one tree cuts the predictors into, and the mean or shares in each."""

    outcome: Variable
    variables: tuple[Variable, ...]
    settings: Settings
    structure: Structure
    figures: NodeFigures
    training: Training | None

    @classmethod
    def _grow(cls, training: Training, settings: Settings, progress: bool | None = False) -> Self:
        if settings.clip is not None:
            refuse_several_labels(training.outcome, "clip", "Leave it out. ")
        with progress_bar(training.height, "Rows", progress) as watch:
            nodes, figures = _core.grow_tree(
                settings.for_core(training), settings, thread_count(), watch
            )
        figures["estimates"] = by_label(figures["estimates"], nodes["labels"])
        outcome, variables = training.outcome, training.predictors.variables
        tree = cls(
            outcome, variables, settings, Structure(**nodes), NodeFigures(**figures), training
        )
        return tree if settings.clip is None else tree._clipped(training, settings.clip)

    def _subtree(self, splits: Bools) -> "Partition":
        """The tree of these splits alone, which include their ancestors."""
        structure = self.structure.pruned(splits, self.figures.estimates)
        figures = self.figures.pruned(splits, self.structure.remaining(splits))
        return Partition(
            self.outcome, self.variables, self.settings, structure, figures, self.training
        )

    def _by_label(self, training: Training) -> Iterator[tuple["Partition", Training]]:
        """These boxes and rows as those of one outcome, for each of several labels in turn.

        Only the estimates are that label's. The gains and the predictions stay those of all.
        """
        columns = self.figures.estimates.reshape(len(self.figures.rows), -1).T
        for estimates, rows in zip(columns, training.by_label(), strict=True):
            figures = replace(self.figures, estimates=estimates)
            yield (
                Partition(
                    rows.outcome, self.variables, self.settings, self.structure, figures, None
                ),
                rows,
            )

    def _unit(self, training: Training) -> float:
        """The largest deviation of an outcome from the mean, or for several labels 1."""
        if training.labels:
            return 1.0
        return np.abs(self.settings.clipped(training.y) - self.figures.estimates[0]).max() or 1.0

    def _apply(self, predictors: Predictors) -> Indices:
        return self.structure.apply(predictors)

    @cached_property
    def _training_leaves(self) -> Indices:
        assert self.training is not None
        return self._apply(self.training.predictors)

    def _leaf_distributions(self, training: Training) -> _core.Distributions:
        leaves, count = self._training_leaves, len(self.structure.leaf_nodes)
        return _core.Distributions(training.y, training.weights, leaves, count, thread_count())

    def _clipped(self, training: Training, clip: float) -> Self:
        """The same partition, with each leaf's distribution function integrated up to ±`clip`."""
        nodes, weights = self.structure.leaf_nodes, self.figures.weights
        integrals = np.array(self._leaf_distributions(training).integral(clip))
        estimates = self.structure.leaf_sums(integrals * weights[nodes]) / weights
        estimates[nodes] = integrals
        structure = self.structure.pruned(self.structure.is_split, estimates)
        return replace(
            self, structure=structure, figures=replace(self.figures, estimates=estimates)
        )
