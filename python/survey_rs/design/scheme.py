"""A design in numbers alone: weights, stages and replicates, and the variances they imply."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from survey_rs import _core
from survey_rs._errors import SingleClusterError, SurveyError, check_count, check_seed, warn
from survey_rs._frames import Floats, Indices
from survey_rs._jobs import thread_count
from survey_rs._linalg import cross_products
from survey_rs.design.folds import assign_folds
from survey_rs.design.replication import (
    MAX_REPLICATES,
    Bootstrap,
    Jackknife,
    Published,
    Replication,
)
from survey_rs.design.stages import Stage
from survey_rs.weighting.calibration import Calibration

#: How many replicate weights are held at once.
BATCH_CELLS = 1 << 23
MAX_REPLICATE_GROUPS = 50_000_000


@dataclass(frozen=True)
class Grouping:
    """Each row's group, below `count`, or `NO_GROUP` for a row that is left out."""

    codes: Indices
    count: int

    @classmethod
    def single(cls, height: int) -> Self:
        return cls(np.zeros(height, np.uint32), 1)


@dataclass(frozen=True, eq=False)
class Scheme:
    """The whole sample's structure, and the `rows` of it that make the domain under analysis.

    Arrays passed to the methods, and those they return, have one entry per row of the domain.
    """

    sample_weights: Floats
    stages: tuple[Stage, ...]
    single_cluster: str = "raise"
    stratum_labels: tuple[str, ...] = ()
    rows: Indices | None = None
    replication: Replication | None = None
    calibrations: tuple[Calibration, ...] = ()

    @classmethod
    def of_rows(cls, weights: Floats) -> Self:
        """Independent rows with these weights."""
        return cls(weights, (Stage.of_rows(len(weights)),))

    @cached_property
    def weights(self) -> Floats:
        return self._in_domain(self.sample_weights)

    @cached_property
    def row_numbers(self) -> Indices:
        whole = self.rows is None
        return np.arange(len(self.sample_weights), dtype=np.uint32) if whole else self.rows  # type: ignore[return-value]

    @cached_property
    def clusters(self) -> Indices:
        """Each row's first-stage cluster, which indexes `stages[0].strata`."""
        units = self.stages[0].units
        return self.row_numbers if units is None else self._in_domain(units)

    def take(self, rows: Indices) -> Self:
        """The domain made of these distinct rows. Every cluster stays in the design."""
        return replace(self, rows=self.row_numbers.take(rows))

    def superpopulation(self) -> Self:
        """The design with f_h = 0, for questions about the process behind the population.

        A lone cluster that was taken with certainty still adds no variance.
        """
        first = self.stages[0]
        certain = (first.sampled == 1) & (first.fractions == 1)
        stage = replace(first, fractions=certain.astype(np.float64), unit_factors=None)
        published = self.replication if isinstance(self.replication, Published) else None
        return replace(self, stages=(stage,), replication=published)

    def folds(self, k: int, seed: int) -> Indices:
        """Each row's fold. Clusters stay whole, and each stratum spreads over the folds."""
        self.warn_if_clusters_hidden("Folds are made")
        return assign_folds(self.clusters, self.stages[0].strata, self.weights > 0, k, seed)

    @property
    def hides_clusters(self) -> bool:
        """Whether published replicates stand for clusters that no column names."""
        return isinstance(self.replication, Published) and self.stages[0].units is None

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
        codes = np.where(self.weights > 0, np.uint32(0), np.uint32(_core.NO_GROUP))
        return float(self.sizes(Grouping(codes, 1))[2][0])

    def sizes(self, groups: Grouping) -> tuple[np.ndarray, np.ndarray, Floats]:
        """Per group: its rows, its clusters, and its degrees of freedom."""
        counts = _core.domain_sizes(self, groups.codes, groups.count, thread_count())
        rows, clusters, strata = np.array(counts, np.int64).reshape(-1, 3).T
        df = (clusters - strata).astype(np.float64)
        if isinstance(self.replication, Published):
            df = np.minimum(self.replication.degrees_of_freedom, np.maximum(clusters - 1.0, 0))
        elif isinstance(self.replication, Bootstrap):
            df = np.minimum(df, self.replicate_count - 1.0)
        return rows, clusters, df

    # Variances of weighted totals

    def totals(self, values: Sequence[Floats], groups: Grouping | None = None) -> Floats:
        """Σ w·v, with a row per group and a column per array of values."""
        return _totals([self.weights], values, groups)[0]

    def variances(self, values: Sequence[Floats], groups: Grouping | None = None) -> Floats:
        """The design variance of each entry of `totals`."""
        if self.replication:
            return self.spread(self.replicate_totals(values, groups), self.totals(values, groups))
        groups = groups or Grouping.single(len(self.weights))
        if self.calibrations:
            return np.array([self._calibrated(values, groups, g) for g in range(groups.count)])
        scores = [self.weights * column for column in values]
        return self._linearized(scores, groups)

    def covariance(self, values: Sequence[Floats]) -> Floats:
        """The design covariance of the totals Σ w·v."""
        if self.replication:
            roots = self.deviations(self.replicate_totals(values)[:, 0], self.totals(values)[0])
            return cross_products(roots.T)
        scheme, scores = self._net_of_calibration([self.weights * column for column in values])
        with self.naming_strata():
            return _core.linearized_covariance(scheme, scores, thread_count())

    def _linearized(self, scores: list[Floats], groups: Grouping) -> Floats:
        with self.naming_strata():
            return _core.linearized_variances(
                self, scores, groups.codes, groups.count, thread_count()
            )

    def _calibrated(self, values: Sequence[Floats], groups: Grouping, group: int) -> Floats:
        inside = groups.codes == group
        scores = [np.where(inside, self.weights * column, 0.0) for column in values]
        whole, scores = self._net_of_calibration(scores)
        return whole._linearized(scores, Grouping.single(len(scores[0])))[0]

    def _net_of_calibration(self, scores: list[Floats]) -> tuple[Self, list[Floats]]:
        """Residuals reach outside the domain, so they come with the whole sample's scheme."""
        if not self.calibrations:
            return self, scores
        residuals = []
        for column in scores:
            whole, weights = np.zeros(len(self.sample_weights)), self.sample_weights
            whole[self.row_numbers] = column
            for calibration in reversed(self.calibrations):
                whole, weights = calibration.pull_back(whole, weights), calibration.start
            residuals.append(whole)
        return replace(self, rows=None), residuals

    @contextmanager
    def naming_strata(self) -> Iterator[None]:
        """Wraps a call into the core, to explain its complaint about a lone cluster."""
        try:
            yield
        except SingleClusterError as error:
            raise self._single_cluster_error(*error.args) from None

    def _single_cluster_error(self, depth: int, stratum: int) -> SurveyError:
        stage = self.stages[depth]
        count = np.count_nonzero((stage.sampled == 1) & (stage.corrections > 0))
        if depth:
            row = int(np.argmax(stage.row_strata == stratum))
            place = f"The cluster that holds row {row} has one sampled unit at stage {depth + 1}"
        elif self.stratum_labels:
            place = f"Stratum {self.stratum_labels[stratum]} has one cluster"
        else:
            return SurveyError("The sample has one cluster, so it has no variance estimate.")
        if self.single_cluster == "average":
            return SurveyError(f"{place}, and the domain has no larger stratum to average over.")
        others = f" (as do {count - 1:,} more)" if count > 1 else ""
        return SurveyError(
            f"{place}{others}, so its variance cannot be estimated. If you filtered the rows, "
            "build the Design on all of them and use subset(). Otherwise merge strata, or pass "
            'single_cluster="adjust" (conservative), "average" or "certainty" to Design.'
        )

    # Replicates

    def bootstrap(self, replicates: int, seed: int) -> Self:
        count = check_count("replicates", replicates, 2, MAX_REPLICATES)
        corrections, inflation = self._resampled_corrections()
        scales = np.full(count, inflation / count)
        first, seed = self.stages[0], check_seed(seed)
        method = Bootstrap(first.strata, np.sqrt(corrections), scales, seed, first.unit_factors)
        return replace(self, replication=method)

    def jackknife(self) -> Self:
        first = self.stages[0]
        corrections, inflation = self._resampled_corrections()
        dropped = np.flatnonzero(corrections.take(first.strata)).astype(np.uint32)
        if len(dropped) > MAX_REPLICATES:
            raise SurveyError(
                f"The jackknife needs a replicate for each of {len(dropped):,} clusters; the limit "
                f"is {MAX_REPLICATES:,}. Use bootstrap()."
            )
        scales = inflation * corrections * np.maximum(first.sampled - 1.0, 1) / first.sampled
        scales = scales.take(first.strata) * (
            1 if first.unit_factors is None else first.unit_factors
        )
        method = Jackknife(first.strata, dropped, scales.take(dropped))
        return replace(self, replication=method)

    def _resampled_corrections(self) -> tuple[Floats, float]:
        """1 − f_h under the rule for lone clusters, and that rule's factor on the variance."""
        first = self.stages[0]
        lone = (first.sampled == 1) & (first.corrections > 0)
        averaged = self.single_cluster == "average" and not lone.all()
        if lone.any() and not averaged and self.single_cluster not in ("adjust", "certainty"):
            raise self._single_cluster_error(0, int(np.argmax(lone)))
        silent = lone & (self.single_cluster != "adjust")
        return np.where(silent, 0.0, first.corrections), 1 / (1 - lone.mean()) if averaged else 1.0

    @property
    def replicate_count(self) -> int:
        return len(self.replication.scales) if self.replication else 0

    def replicate_batches(self) -> list[range]:
        """The replicates, in runs whose weights fit comfortably in memory."""
        count = self.replicate_count
        size = max(16, BATCH_CELLS // len(self.sample_weights))
        return [range(start, min(start + size, count)) for start in range(0, count, size)]

    def replicate_weights(self, replicates: Sequence[int]) -> list[Floats]:
        """The weights of these replicates, each calibrated afresh. Published ones may be < 0."""
        method = self.replication
        assert method is not None
        if isinstance(method, Published):
            sets = [method.columns[replicate] for replicate in replicates]
        elif not self.calibrations:
            return [self.weights * f.take(self.clusters) for f in method.factors(replicates)]
        else:
            whole = replace(self, rows=None, sample_weights=self.calibrations[0].start)
            sets = replace(whole, calibrations=()).replicate_weights(replicates)
        for calibration in self.calibrations:
            pairs = zip(replicates, sets, strict=True)
            sets = [calibration.apply(weights, f" in replicate {r + 1}") for r, weights in pairs]
        return [self._in_domain(weights) for weights in sets]

    def replicate_totals(self, values: Sequence[Floats], groups: Grouping | None = None) -> Floats:
        """`totals` under each replicate's weights, with the replicates on a new first axis."""
        if groups and self.replicate_count * groups.count > MAX_REPLICATE_GROUPS:
            raise SurveyError(
                f"{groups.count:,} groups in {self.replicate_count:,} replicates pass the limit of "
                f"{MAX_REPLICATE_GROUPS:,} pairs. Use linearization, or a subset at a time."
            )
        # Published weights of the whole sample are borrowed, so batches would save no memory.
        borrowed = (
            isinstance(self.replication, Published) and self.rows is None and not self.calibrations
        )
        batches = [] if borrowed else self.replicate_batches()
        batches = batches or [range(self.replicate_count)]
        return np.concatenate([_totals(self.replicate_weights(b), values, groups) for b in batches])

    def deviations(self, replicates: Floats, estimate: Floats) -> Floats:
        """√c_r (θ_r − θ), whose squares and products sum to the replicate covariance.

        Where θ_r is NaN, as for a domain that the replicate misses, the others stand in for it.
        """
        method = self.replication
        assert method is not None
        known = ~np.isnan(replicates)
        scales = np.where(known, method.scales.reshape(-1, *[1] * np.ndim(estimate)), 0.0)
        with np.errstate(invalid="ignore", divide="ignore"):
            if isinstance(method, Published) and method.center == "mean":
                estimate = np.where(scales > 0, replicates, 0).sum(0) / (scales > 0).sum(0)
            scales = scales * (method.scales.sum() / scales.sum(0))
        return np.sqrt(scales) * np.where(known, replicates - estimate, 0.0)

    def spread(self, replicates: Floats, estimate: Floats) -> Floats:
        """The replicate variance of each entry of `estimate`."""
        return np.square(self.deviations(replicates, estimate)).sum(0)

    def _in_domain(self, values: np.ndarray) -> np.ndarray:
        return values if self.rows is None else values.take(self.rows)


def _totals(weights: list[Floats], values: Sequence[Floats], groups: Grouping | None) -> Floats:
    codes, count = (groups.codes, groups.count) if groups else (None, 1)
    columns = [np.ascontiguousarray(column, np.float64) for column in values]
    totals = _core.grouped_totals(weights, columns, codes, count, thread_count())
    return totals.reshape(len(weights), count, len(columns))
