"""A sample's structure, its chain of weight steps and its variance method, put together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, Self, TypeAlias

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError, warn
from survey_rs._frames import Bools, Floats, Indices
from survey_rs._jobs import thread_count
from survey_rs._linalg import cross_products
from survey_rs._variance.expansion import Columns, Expansion
from survey_rs._variance.folds import assign_folds
from survey_rs._variance.groups import Grouping
from survey_rs._variance.pools import Pools
from survey_rs._variance.published import Published
from survey_rs._variance.replication import Bootstrap, DomainCounts, Jackknife, Replication, at_rows
from survey_rs._variance.steps import ReplicateBatch, Step, pull_back
from survey_rs._variance.structure import Structure
from survey_rs._variance.totals import BATCH_CELLS, factored_totals, grouped_totals, joined

MAX_REPLICATE_GROUPS = 50_000_000
#: Our own replicates are kept once they are adjusted, up to this many weights in all (512 MB).
MAX_KEPT_WEIGHTS = 1 << 26
#: Without an `Expansion`, a covariance holds up to this many scores (8 GB).
MAX_PULLED_BACK = 1_000_000_000
#: Up to this many groups, a pass over the sample for each costs less than an `Expansion`.
FEW_GROUPS = 6

Intervals: TypeAlias = Literal["adjusted", "classic", "nchs"]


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
        return grouped_totals([self.weights], values, groups)[0]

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
        if groups.count > FEW_GROUPS and (expansions := self.expansions(factors)):
            weighted = [self.weights * column for column in values]
            return np.sum([self._expanded(each, weighted, groups) for each in expansions], axis=0)
        # A step spreads a group's scores over the whole sample, so each group takes its own pass.
        whole, everyone = replace(self, rows=None), Grouping.single(len(self.sample_weights))
        found = []
        for scores, unseen in self._pulled_back(values, groups):
            scores = scores if factors is None else factors * scores
            found.append(whole._linearized([scores], everyone)[0, 0] + np.square(unseen).sum())
        return np.reshape(found, (groups.count, len(values)))

    def covariance(self, values: Sequence[Floats], groups: Grouping | None = None) -> Floats:
        """The design covariance of the entries of `totals`, row after row."""
        if self.replication:
            replicates = self.replicate_totals(values, groups).reshape(self.replicate_count, -1)
            estimate = self.totals(values, groups).ravel()
            return cross_products(self.replicates.deviations(replicates, estimate).T)
        groups = groups or Grouping.single(len(self.weights))
        if not self.steps:
            return self._linearized_covariance([self.weights * v for v in values], groups)
        if groups.count > FEW_GROUPS and (expansions := self.expansions()):
            scores = [self.weights * column for column in values]

            def products(columns: Columns) -> Floats:
                by_column = [self.products(columns, each, groups) for each in scores]
                return np.stack(by_column, axis=1).reshape(groups.count * len(values), -1)

            def covariance_by(expansion: Expansion) -> Floats:
                plain, scaled = self.before(expansion, scores)
                return expansion.covariance(plain._linearized_covariance(scaled, groups), products)

            return np.sum([*map(covariance_by, expansions)], axis=0)
        if (count := groups.count * len(values)) * len(self.sample_weights) > MAX_PULLED_BACK:
            raise SurveyError(
                f"With so many calibration totals, each of these {count:,} figures takes a column "
                "of the sample's length, and they would not fit in memory. Ask for fewer, or call "
                "bootstrap() on the design."
            )
        pulled, unseen = zip(*self._pulled_back(values, groups), strict=True)
        whole, everyone = replace(self, rows=None), Grouping.single(len(self.sample_weights))
        covariance = whole._linearized_covariance(list(pulled), everyone)
        return covariance + cross_products(unseen) if len(unseen[0]) else covariance

    def _linearized_covariance(self, scores: list[Floats], groups: Grouping) -> Floats:
        with self.structure.naming_strata():
            return _core.linearized_covariance(
                self, scores, groups.codes, groups.count, thread_count()
            )

    def _linearized(self, scores: list[Floats], groups: Grouping) -> Floats:
        with self.structure.naming_strata():
            return _core.linearized_variances(
                self, scores, groups.codes, groups.count, thread_count()
            )

    # Through the steps

    def expansions(self, factors: Floats | None = None) -> list[Expansion]:
        """The quick way to many variances through the steps, in terms. Very wide ones lack it."""
        if not Expansion.suits(self.steps):
            return []
        kept = partial(self.steps[-1].kept, self.structure)
        # It keeps the factors, so that no other array can come to have their id.
        make = partial(Expansion.of_sampling, self.steps, self.structure, factors)
        found = [kept(("expansion", id(factors)), make)]
        if (unseen := self._unseen) is not None:
            found += kept("responding", lambda: [*Expansion.of_responding(self.steps, unseen)])
        return found

    def before(self, expansion: Expansion, scores: list[Floats]) -> tuple[Self, list[Floats]]:
        """The scheme and the scores that give an expansion its first term."""
        if expansion.factors is not None:
            scores = [at_rows(expansion.factors, self.rows) * each for each in scores]
        return self._bare(expansion.structure), scores

    def in_sample(self, values: np.ndarray) -> np.ndarray:
        """The domain's values among the whole sample's rows."""
        if self.rows is None:
            return values
        whole = np.zeros(len(self.sample_weights), values.dtype)
        whole[self.rows] = values
        return whole

    def products(self, columns: Columns, scores: Floats, groups: Grouping) -> Floats:
        """Those of columns of the whole sample with each group's scores, in a row per group."""
        return columns.take(self.rows).totals(scores, groups)

    def _expanded(self, expansion: Expansion, scores: list[Floats], groups: Grouping) -> Floats:
        plain, scaled = self.before(expansion, scores)
        variances = plain._linearized(scaled, groups)
        size = max(1, BATCH_CELLS // (4 * len(expansion.sizes)))
        for chosen, batch in groups.batches(size):
            for at, each in enumerate(scores):
                products = partial(self.products, scores=each, groups=batch)
                variances[chosen, at] = expansion.variances(variances[chosen, at], products)
        return variances

    def _pulled_back(
        self, values: Sequence[Floats], groups: Grouping
    ) -> Iterator[tuple[Floats, Floats]]:
        """For each group and array in turn: the scores w·v as scores on the whole sample's base
        weights, and values whose squares sum to the variance of responding that those miss.
        """
        unseen = self._unseen
        for group in range(groups.count):
            weights = np.where(groups.codes == group, self.weights, 0.0)
            for column in values:
                own = np.where(weights != 0, weights * column, 0.0)
                scores, responses = pull_back(self.steps, self.in_sample(own))
                missed = [] if unseen is None else [np.sqrt(unseen) * each for each in responses]
                yield scores, np.concatenate([np.empty(0), *missed])

    @cached_property
    def _unseen(self) -> Floats | None:
        """Each row's share of the variance of responding that the design's formula leaves out."""
        if self.is_published or not any(step.is_phase for step in self.steps):
            return None
        return self.structure.unseen_shares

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
        # Published floats of the whole sample are borrowed, so runs would save no memory.
        has_floats = isinstance(self.replication, Published) and self.replication.is_float64
        borrowed = has_floats and self.rows is None and not self.steps
        size = count if borrowed else max(16, BATCH_CELLS // len(self.sample_weights))
        return [range(start, min(start + size, count)) for start in range(0, count, size)]

    def replicate_weights(self, chosen: Sequence[int]) -> list[Floats]:
        """The weights of these replicates, after every step. Published ones may be < 0."""
        if not self.steps:
            return self.replicates.weights(chosen, self.weights, self.rows)
        if pools := self._pools:
            codes, base = at_rows(pools.codes, self.rows), at_rows(self.base_weights, self.rows)
            sets = pools.factors(self._of_pools(pools).replicate_weights(chosen))
            return [base * factors.take(codes) for factors in sets]
        known: dict[int, Floats] = {}
        if self.is_published or self.replicate_count * len(self.sample_weights) <= MAX_KEPT_WEIGHTS:
            known = self.steps[-1].kept(self.replication, "weights", dict)
        if new := [replicate for replicate in chosen if replicate not in known]:
            known.update(zip(new, self._adjusted_replicates(new), strict=True))
        return [at_rows(known[replicate], self.rows) for replicate in chosen]

    def _adjusted_replicates(self, chosen: Sequence[int]) -> list[Floats]:
        source, base = self.replicates, self.base_weights
        drawn = source.weights(chosen, base, None)
        if self.is_published and not base.all():
            # No step adjusts a row without a main weight, so it would keep the old scale.
            drawn = [weights * (base > 0) for weights in drawn]
        shares = source.response_shares(chosen, self._unseen)
        batch = ReplicateBatch(chosen, drawn, drawn, base, shares, seed=())
        for position, step in enumerate(self.steps):
            batch = step.repeat(replace(batch, seed=(source.seed, position)))
        for weights in batch.weights:
            weights.flags.writeable = False
        return batch.weights

    def replicate_totals(
        self, values: Sequence[Floats], groups: Grouping | None = None, *, of_ratios: bool = False
    ) -> Floats:
        """`totals` in each replicate, on a new first axis, as the variance formula needs them."""
        groups = groups or Grouping.single(len(self.weights))
        check_replicated_size(self.replicate_count, groups.count)
        found, totals = self.reweighted(values, groups), partial(self.totals, values, groups)
        return self.by_single_cluster_rule(found, totals, groups, of_ratios)

    def reweighted(self, values: Sequence[Floats], groups: Grouping) -> Floats:
        """`totals` under each replicate's weights. Our own replicates act on clusters' totals."""
        if not self.replicate_count:
            # A census has a jackknife of no replicates.
            return np.empty((0, groups.count, len(values)))
        return joined(self._reweighted_runs(values, groups), self.replicate_count)

    def _reweighted_runs(self, values: Sequence[Floats], groups: Grouping) -> Iterator[Floats]:
        if isinstance(self.replication, Bootstrap | Jackknife) and not self.steps:
            return self.replication.totals([self.weights * v for v in values], groups, self.rows)
        if isinstance(self.replication, Published) and not self.steps:
            return self.replication.totals(values, groups, self.rows)
        if (pools := self._pools) is None:
            sets = map(self.replicate_weights, self.replicate_batches())
            return (grouped_totals(weights, values, groups) for weights in sets)
        codes, base = at_rows(pools.codes, self.rows), at_rows(self.base_weights, self.rows)
        scores, pooled = [base * column for column in values], self._of_pools(pools)
        sets = map(pools.factors, map(pooled.replicate_weights, pooled.replicate_batches()))
        return (factored_totals(factors, codes, scores, groups) for factors in sets)

    @cached_property
    def _pools(self) -> Pools | None:
        source = self.replication
        if not (self.steps and isinstance(source, Bootstrap | Jackknife) and self._unseen is None):
            return None
        return self.steps[-1].kept(source, "pools", partial(Pools.of, source, self.steps))

    def _of_pools(self, pools: Pools) -> "Scheme":
        """The pools as a sample, for their replicates alone."""
        return Scheme(pools.base, self.structure, None, pools.replication, pools.steps)

    def by_single_cluster_rule(
        self, found: Floats, totals: Callable[[], Floats], groups: Grouping, of_ratios: bool
    ) -> Floats:
        """Moves `reweighted` totals, so that each group follows the rule as linearization would.

        A shift that all a group's totals share is left out if they are the terms `of_ratios`.
        """
        if self._has_single_clusters("adjust") and not of_ratios:
            # A lone cluster is measured from the mean of all clusters, not from zero.
            shares, sampled = (
                self._single_cluster_shares(groups),
                self._single_cluster_terms(groups)[1],
            )
            changes = self.reweighted([shares], groups) - self.totals([shares], groups)
            return found - changes / sampled.clip(1)[:, None] * totals()
        if self._has_single_clusters("average"):
            stretches = np.sqrt(self._inflations(groups) / self._inflations(None))[:, None]
            centres = totals()
            return np.where(stretches == 1, found, centres + stretches * (found - centres))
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
