"""A sample's structure, its chain of weight steps and its variance method, put together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np

from survey_rs import _core
from survey_rs._errors import warn
from survey_rs._frames import Bools, Floats, Indices
from survey_rs._jobs import thread_count
from survey_rs._variance.folds import assign_folds
from survey_rs._variance.groups import Grouping
from survey_rs._variance.replication import Bootstrap, DomainCounts, Jackknife, Replication, at_rows
from survey_rs._variance.steps import Step
from survey_rs._variance.structure import Structure
from survey_rs._variance.totals import grouped_totals

Intervals: TypeAlias = Literal["adjusted", "classic", "nchs"]


@dataclass(frozen=True, eq=False)
class Sample:
    """The whole sample, and the `rows` of it that make the domain under analysis.

    Arrays passed to the methods, and those they return, have one entry per row of the domain.
    """

    #: The whole sample's weights, after the steps.
    sample_weights: Floats
    structure: Structure
    rows: Indices | None = None
    #: The source of replicates, or None for linearization.
    replication: Replication | None = None
    steps: tuple[Step, ...] = ()
    intervals: Intervals = "adjusted"

    @cached_property
    def weights(self) -> Floats:
        return at_rows(self.sample_weights, self.rows)

    @property
    def base_weights(self) -> Floats:
        """The whole sample's weights before any step."""
        return self.steps[0].start if self.steps else self.sample_weights

    @cached_property
    def row_numbers(self) -> Indices:
        if self.rows is None:
            return np.arange(len(self.sample_weights), dtype=np.uint32)
        return self.rows

    @cached_property
    def clusters(self) -> Indices:
        """Each row's first-stage cluster, which indexes `structure.first.strata`."""
        units = self.structure.first.units
        return self.row_numbers if units is None else at_rows(units, self.rows)

    @property
    def is_clustered(self) -> bool:
        return self.structure.first.units is not None

    @property
    def is_published(self) -> bool:
        return self.replication is not None and self.replication.is_published

    @property
    def is_adjusted(self) -> bool:
        return self.intervals == "adjusted"

    @property
    def hides_clusters(self) -> bool:
        """Whether published replicates stand for clusters that no column names."""
        return self.is_published and not self.is_clustered

    def take(self, rows: Indices) -> Self:
        """The domain made of these distinct rows. Every cluster stays in the design."""
        return replace(self, rows=self.row_numbers.take(rows))

    def then(self, step: Step) -> Self:
        """This scheme after a step that starts from its weights."""
        scheme = replace(self, sample_weights=step.after, steps=(*self.steps, step))
        is_jackknife = isinstance(self.replication, Jackknife)
        return scheme.jackknife() if is_jackknife and step.is_phase else scheme

    def bootstrap(self, replicates: int, seed: int) -> Self:
        return replace(self, replication=Bootstrap.of(self.structure, replicates, seed))

    def jackknife(self) -> Self:
        return replace(self, replication=Jackknife.of(self.structure, self._unseen is not None))

    def superpopulation(self) -> Self:
        """The scheme for questions about the process behind the population."""
        replication = self.replication if self.is_published else None
        return replace(self, structure=self.structure.superpopulation(), replication=replication)

    def first_random_stage(self) -> Self:
        """The bare scheme of the clusters that chance picked, from which leverage is judged."""
        rule = "adjust" if self.structure.single_cluster == "adjust" else "certainty"
        return self._bare(Structure((self.structure.first_random_stage,), rule))

    def _bare(self, structure: Structure) -> Self:
        bare = replace(self, structure=structure, replication=None, steps=())
        # It has the same rows, so it need not gather them again.
        vars(bare).update(row_numbers=self.row_numbers, weights=self.weights)
        return bare

    def folds(self, k: int, seed: int) -> Indices:
        """Each row's fold. Clusters stay whole, and each stratum spreads over the folds."""
        self.warn_if_clusters_hidden("Folds are made")
        return self.folds_without_warning(k, seed)

    def folds_without_warning(self, k: int, seed: int) -> Indices:
        """For figures that come unasked, as when a tree is printed."""
        return assign_folds(self.clusters, self.structure.first.strata, self.weights > 0, k, seed)

    def warn_if_clusters_hidden(self, action: str) -> None:
        if self.hides_clusters:
            warn(
                f"{action} row by row, since published replicate weights do not name the clusters. "
                "If the sample is clustered, held-out errors will be too small. Give Design the "
                "largest unit that the file has, such as the household, in clusters=."
            )

    @cached_property
    def degrees_of_freedom(self) -> float:
        used = Grouping.single(len(self.weights)).where(self.weights > 0)
        return float(self.sizes(used)[2][0])

    def sizes(self, groups: Grouping) -> tuple[np.ndarray, np.ndarray, Floats]:
        """Per group: its rows, its clusters, and clusters minus strata or the replicates' rank."""
        counts = _core.domain_sizes(self, groups.codes, groups.count, thread_count())
        rows, clusters, strata = np.array(counts, np.int64).reshape(-1, 3).T
        df = (clusters - strata).astype(np.float64)
        if self.replication:
            domains = (self.row_numbers, groups, clusters, df, self.base_weights, self.is_adjusted)
            df = self.replication.degrees_of_freedom(DomainCounts(*domains))
        return rows, clusters, df

    def is_measurable(self, groups: Grouping, clusters: np.ndarray) -> Bools:
        """Whether each group, which lies in these `clusters`, has more than one random unit."""
        if (clusters > 1).all() or not (self.structure.first.fractions == 1).any():
            return clusters > 1
        opened = self.first_random_stage()
        stage = opened.structure.first
        is_random = stage.fractions.take(stage.strata.take(opened.clusters)) < 1
        return (opened.sizes(groups)[1] > 1) | (groups.where(is_random).sizes() == 0)

    def totals(self, values: Sequence[Floats], groups: Grouping | None = None) -> Floats:
        """Σ w·v, with a row per group and a column per array of values."""
        return grouped_totals([self.weights], values, groups)[0]

    @cached_property
    def _unseen(self) -> Floats | None:
        """Each row's share of the variance of responding that the design's formula leaves out."""
        if self.is_published or not any(step.is_phase for step in self.steps):
            return None
        return self.structure.unseen_shares
