"""A sample's structure, its chain of weight steps and its variance method, put together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Protocol, Self, TypeAlias

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError, warn
from survey_rs._frames import Bools, Floats, Indices
from survey_rs._jobs import thread_count
from survey_rs._linalg import cross_products
from survey_rs._variance.folds import assign_folds
from survey_rs._variance.groups import Grouping
from survey_rs._variance.replication import Bootstrap, DomainCounts, Jackknife, Replication, at_rows
from survey_rs._variance.structure import Structure

#: How many weights or scores are held at once (64 MB).
BATCH_CELLS = 1 << 23
MAX_REPLICATE_GROUPS = 50_000_000

Intervals: TypeAlias = Literal["adjusted", "classic", "nchs"]


class Step(Protocol):
    """An adjustment of the whole sample's weights. `weighting/` has them."""

    @property
    def start(self) -> Floats:
        """The weights before it."""

    def apply(self, weights: Floats, where: str = "", /) -> Floats:
        """Repeats it on other weights, such as a replicate's. `where` goes into its errors."""

    def pull_back(self, scores: Floats, weights_after: Floats, /) -> Floats:
        """Scores on the weights before it, whose total varies as that of these scores does."""

    def leverage(self, scheme: "Scheme", weights_after: Floats, /) -> tuple[Floats, Floats]:
        """For a total of pulled-back scores: its degrees of freedom, and each score's factor."""


@dataclass(frozen=True, eq=False)
class Scheme:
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
        weights = step.apply(self.sample_weights)
        return replace(self, sample_weights=weights, steps=(*self.steps, step))

    def bootstrap(self, replicates: int, seed: int) -> Self:
        return replace(self, replication=Bootstrap.of(self.structure, replicates, seed))

    def jackknife(self) -> Self:
        return replace(self, replication=Jackknife.of(self.structure))

    def superpopulation(self) -> Self:
        """The scheme for questions about the process behind the population."""
        replication = self.replication if self.is_published else None
        return replace(self, structure=self.structure.superpopulation(), replication=replication)

    def first_random_stage(self) -> Self:
        """The bare scheme of the clusters that chance picked, from which leverage is judged."""
        rule = "adjust" if self.structure.single_cluster == "adjust" else "certainty"
        structure = Structure((self.structure.first_random_stage,), rule)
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

    # Degrees of freedom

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

    # Weighted totals

    def totals(self, values: Sequence[Floats], groups: Grouping | None = None) -> Floats:
        """Σ w·v, with a row per group and a column per array of values."""
        return _totals([self.weights], values, groups)[0]

    def variances(
        self,
        values: Sequence[Floats],
        groups: Grouping | None = None,
        factors: Floats | None = None,
    ) -> Floats:
        """The design variance of each entry of `totals`. `factors` act on pulled-back scores."""
        if self.replication:
            replicates = self.replicate_totals(values, groups)
            return self.replicates.variances(replicates, self.totals(values, groups))
        groups = groups or Grouping.single(len(self.weights))
        if not self.steps:
            return self._linearized([self.weights * column for column in values], groups)
        # A step spreads a group's scores over the whole sample, so each group takes its own pass.
        whole, everyone = replace(self, rows=None), Grouping.single(len(self.sample_weights))
        scores = (self._pulled_back(values, groups, group) for group in range(groups.count))
        if factors is not None:
            scores = ([factors * column for column in columns] for columns in scores)
        return np.concatenate([whole._linearized(columns, everyone) for columns in scores])

    def covariance(self, values: Sequence[Floats], groups: Grouping | None = None) -> Floats:
        """The design covariance of the entries of `totals`, row after row."""
        if self.replication:
            replicates = self.replicate_totals(values, groups).reshape(self.replicate_count, -1)
            estimate = self.totals(values, groups).ravel()
            return cross_products(self.replicates.deviations(replicates, estimate).T)
        scheme, groups = self, groups or Grouping.single(len(self.weights))
        if self.steps:
            scores = [s for g in range(groups.count) for s in self._pulled_back(values, groups, g)]
            scheme, groups = replace(self, rows=None), Grouping.single(len(self.sample_weights))
        else:
            scores = [self.weights * column for column in values]
        with self.structure.naming_strata():
            return _core.linearized_covariance(
                scheme, scores, groups.codes, groups.count, thread_count()
            )

    def _linearized(self, scores: list[Floats], groups: Grouping) -> Floats:
        with self.structure.naming_strata():
            return _core.linearized_variances(
                self, scores, groups.codes, groups.count, thread_count()
            )

    def _pulled_back(self, values: Sequence[Floats], groups: Grouping, group: int) -> list[Floats]:
        """One group's scores w·v, as scores on the whole sample's weights before any step."""
        columns = []
        for column in values:
            scores, weights = np.zeros(len(self.sample_weights)), self.sample_weights
            scores[self.row_numbers] = np.where(groups.codes == group, self.weights * column, 0.0)
            for step in reversed(self.steps):
                scores, weights = step.pull_back(scores, weights), step.start
            columns.append(scores)
        return columns

    # Replicates

    @cached_property
    def replicates(self) -> Replication:
        """`replication`, where there must be one, with the scales that suit this domain."""
        assert self.replication is not None
        if not self._has_single_clusters("average"):
            return self.replication
        whole = replace(self, rows=None)._inflations(None)
        scales = self.replication.scales * (self._inflations(None) / whole)
        return replace(self.replication, scales=scales)  # type: ignore[type-var]

    @property
    def replicate_count(self) -> int:
        return len(self.replication.scales) if self.replication else 0

    def replicate_batches(self) -> list[range]:
        """The replicates, in runs whose weights fit comfortably in memory."""
        count = self.replicate_count
        # Published weights of the whole sample are borrowed, so runs would save no memory.
        borrowed = self.is_published and self.rows is None and not self.steps
        size = count if borrowed else max(16, BATCH_CELLS // len(self.sample_weights))
        return [range(start, min(start + size, count)) for start in range(0, count, size)]

    def replicate_weights(self, chosen: Sequence[int]) -> list[Floats]:
        """The weights of these replicates, each adjusted afresh. Published ones may be < 0."""
        if not self.steps:
            return self.replicates.weights(chosen, self.weights, self.rows)
        sets = self.replicates.weights(chosen, self.base_weights, None)
        for step in self.steps:
            pairs = zip(chosen, sets, strict=True)
            sets = [step.apply(weights, f" in replicate {r + 1}") for r, weights in pairs]
        return [at_rows(weights, self.rows) for weights in sets]

    def replicate_totals(
        self, values: Sequence[Floats], groups: Grouping | None = None, *, of_ratios: bool = False
    ) -> Floats:
        """`totals` under each replicate's weights, with the replicates on a new first axis.

        Each group follows the rule for a stratum with one cluster as linearization would. A shift
        that all its totals share is left out if they are the terms `of_ratios`.
        """
        groups = groups or Grouping.single(len(self.weights))
        check_replicated_size(self.replicate_count, groups.count)
        centred = self._has_single_clusters("adjust") and not of_ratios
        columns = [*values, self._single_cluster_shares(groups)] if centred else values
        # A census has a jackknife of no replicates.
        batches = self.replicate_batches() or [range(0)]
        found = np.concatenate(
            [_totals(self.replicate_weights(b), columns, groups) for b in batches]
        )
        if centred:
            # A lone cluster is measured from the mean of all clusters, not from zero.
            totals, sampled = self.totals(columns, groups), self._single_cluster_terms(groups)[1]
            shifts = (found[..., -1] - totals[:, -1]) / sampled.clip(1)
            return found[..., :-1] - shifts[..., None] * totals[:, :-1]
        if self._has_single_clusters("average"):
            totals = self.totals(values, groups)
            stretches = np.sqrt(self._inflations(groups) / self._inflations(None))[:, None]
            return np.where(stretches == 1, found, totals + stretches * (found - totals))
        return found

    def _has_single_clusters(self, rule: str) -> bool:
        """Whether our own replicates must follow this rule domain by domain.

        A step spreads every domain over the whole sample, which then has the one rule.
        """
        applies = self.structure.single_cluster == rule and not (self.is_published or self.steps)
        return applies and bool(self.structure.first.is_single.any())

    def _single_cluster_terms(self, groups: Grouping | None) -> Floats:
        """Per group: the rule's factor on its variance, and the clusters of its strata."""
        groups = groups or Grouping.single(len(self.weights))
        return np.array(
            _core.single_cluster_terms(self, groups.codes, groups.count, thread_count())
        ).T

    def _inflations(self, groups: Grouping | None) -> Floats:
        return self._single_cluster_terms(groups)[0]

    def _single_cluster_shares(self, groups: Grouping) -> Floats:
        """Values whose weighted total is 1 in each group's part of each lone cluster."""
        first = self.structure.first
        is_single = first.is_single.take(first.strata.take(self.clusters)) & (self.weights > 0)
        _, parts = np.unique(self.clusters * 2.0**32 + groups.codes, return_inverse=True)
        sizes = np.bincount(parts, self.weights).take(parts)
        return np.divide(1, sizes, out=np.zeros(len(sizes)), where=is_single)


def check_replicated_size(replicates: int, groups: int) -> None:
    if replicates * groups > MAX_REPLICATE_GROUPS:
        raise SurveyError(
            f"{groups:,} groups in {replicates:,} replicates pass the limit of "
            f"{MAX_REPLICATE_GROUPS:,} pairs. Use linearization, or a subset at a time."
        )


def _totals(weights: list[Floats], values: Sequence[Floats], groups: Grouping | None) -> Floats:
    # With every row in one group, the core has a faster way.
    is_grouped = groups is not None and (groups.count > 1 or groups.codes.any())
    codes, count = (groups.codes, groups.count) if groups and is_grouped else (None, 1)
    columns = [np.ascontiguousarray(column, np.float64) for column in values]
    totals = _core.grouped_totals(weights, columns, codes, count, thread_count())
    return totals.reshape(len(weights), count, len(columns))
