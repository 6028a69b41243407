"""A sample's replicate weights after every step, and the totals under them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames import Floats
from survey_rs._jobs import thread_count
from survey_rs._variance.groups import Grouping
from survey_rs._variance.pools import Pools
from survey_rs._variance.published import Published
from survey_rs._variance.replication import Bootstrap, Jackknife, Replication, at_rows
from survey_rs._variance.sample import Sample
from survey_rs._variance.steps import ReplicateBatch
from survey_rs._variance.totals import BATCH_CELLS, factored_totals, grouped_totals, joined

MAX_REPLICATE_GROUPS = 50_000_000
#: Our own replicates are kept once they are adjusted, up to this many weights in all (512 MB).
MAX_KEPT_WEIGHTS = 1 << 26


@dataclass(frozen=True, eq=False)
class ReplicatedSample(Sample):
    """Its methods need a `replication`."""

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
        if not self.steps:
            return self.replicates.totals(values, self.weights, groups, self.rows)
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

    def _of_pools(self, pools: Pools) -> Self:
        """The pools as a sample, for their replicates alone."""
        return type(self)(pools.base, self.structure, None, pools.replication, pools.steps)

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
