"""Where replicate weights come from. Our own are made on demand, from per-cluster factors."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError, check_count, check_seed
from survey_rs._frames import Floats, Indices
from survey_rs._jobs import thread_count
from survey_rs._variance.groups import NO_GROUP, Grouping
from survey_rs._variance.steps import cell_sums
from survey_rs._variance.structure import Stage, Structure
from survey_rs._variance.totals import batches, factored_totals, grouped_totals

MAX_REPLICATES = 100_000
#: A jackknife gains this many replicates where it would miss some of the variance of responding.
RESPONSE_REPLICATES = 100


class DomainCounts(NamedTuple):
    """Groups of a sample's `rows`, with their clusters and degrees of freedom by its structure."""

    rows: Indices
    groups: Grouping
    clusters: np.ndarray
    df: Floats
    #: The whole sample's weights before any step.
    main: Floats
    is_adjusted: bool


class Replication(ABC):
    """Sets of weights whose estimates θ_r give the variance Σ c_r (θ_r − θ)²."""

    #: Whether the weights came from elsewhere, so that the sample's structure cannot give them.
    is_published: ClassVar[bool] = False
    method: str
    #: The c_r.
    scales: Floats
    seed: int = 0

    @abstractmethod
    def weights(self, chosen: Sequence[int], start: Floats, rows: Indices | None) -> list[Floats]:
        """The `chosen` replicates of the weights `start`, which are for the sample's `rows`."""

    def totals(
        self, values: Sequence[Floats], start: Floats, groups: Grouping, rows: Indices | None
    ) -> Iterator[Floats]:
        """Σ w·v under all those `weights`, by replicate, group and array of `values`, in runs."""
        for batch in batches(len(self.scales), max(len(start), 1)):
            yield grouped_totals(self.weights(batch, start, rows), values, groups)

    def response_shares(self, chosen: Sequence[int], unseen: Floats | None) -> list[Floats | None]:
        """How much of the variance of responding each must add, for all to make up the `unseen`."""
        return [None] * len(chosen)

    def degrees_of_freedom(self, domains: DomainCounts) -> Floats:
        return domains.df

    def deviations(self, replicates: Floats, estimate: Floats) -> Floats:
        """√c_r (θ_r − θ), whose squares and products sum to the covariance.

        Where θ_r is NaN, as for a domain that the replicate misses, the others stand in for it.
        """
        known = ~np.isnan(replicates)
        scales = np.where(known, self.scales.reshape(-1, *[1] * np.ndim(estimate)), 0.0)
        with np.errstate(invalid="ignore", divide="ignore"):
            centre = self._centre(np.where(scales > 0, replicates, np.nan), estimate)
            scales = scales * (self.scales.sum() / scales.sum(0))
        return np.sqrt(scales) * np.where(known, replicates - centre, 0.0)

    def variances(self, replicates: Floats, estimate: Floats) -> Floats:
        """Those of an `estimate` whose first axis is of groups."""
        runs = batches(len(estimate), max(4 * replicates[:, :1].size, 1))
        found = (
            self.deviations(replicates[:, r.start : r.stop], estimate[r.start : r.stop])
            for r in runs
        )
        return np.concatenate([np.square(deviations).sum(0) for deviations in found])

    def _centre(self, replicates: Floats, estimate: Floats) -> Floats:
        return estimate


@dataclass(frozen=True, eq=False)
class Bootstrap(Replication):
    """Rao and Wu's bootstrap at each of `stages`, as Beaumont and Émond extend it to several.

    Per stage and stratum, `shrinkages` has the standard deviation of a unit's factor.
    """

    method = "bootstrap"
    stages: tuple[Stage, ...]
    shrinkages: tuple[Floats, ...]
    scales: Floats
    seed: int

    @classmethod
    def of(cls, structure: Structure, replicates: int, seed: int) -> Self:
        count = check_count("replicates", replicates, 2, MAX_REPLICATES)
        stages, corrections, inflation = _resampled_stages(structure)
        # The stages' factors multiply, so each makes room for the mean square of those above it.
        shrinkages, mean_squares = [], np.ones(len(corrections[0]))
        for stage, correction in zip(stages, corrections, strict=True):
            shrinkages.append(np.sqrt(correction / mean_squares))
            mean_squares = (mean_squares + correction).take(stage.strata)
        return cls(stages, tuple(shrinkages), np.full(count, inflation / count), check_seed(seed))

    def weights(self, chosen: Sequence[int], start: Floats, rows: Indices | None) -> list[Floats]:
        units = at_rows(self.stages[-1].row_units, rows)
        return [start * factors.take(units) for factors in self._factors(chosen)]

    def totals(
        self, values: Sequence[Floats], start: Floats, groups: Grouping, rows: Indices | None
    ) -> Iterator[Floats]:
        scores = [start * column for column in values]
        last = self.stages[-1]
        for batch in batches(len(self.scales), len(last.strata) + groups.count * len(scores)):
            factors = self._factors(batch)
            if last.units is None:
                yield grouped_totals([at_rows(each, rows) for each in factors], scores, groups)
            else:
                yield factored_totals(factors, at_rows(last.units, rows), scores, groups)

    def _factors(self, chosen: Sequence[int]) -> list[Floats]:
        """Those of the last stage's units, in each of these replicates."""
        sets: list[Floats] = []
        for depth, (stage, shrinkage) in enumerate(zip(self.stages, self.shrinkages, strict=True)):
            # A later stage's stream must not be the first stage's under a nearby seed.
            seed = (self.seed + depth * 0x9E3779B97F4A7C15) % 2**64
            drawn = _core.bootstrap_factors(
                stage.strata, shrinkage, seed, list(chosen), thread_count()
            )
            if stage.unit_factors is not None:
                drawn = [1 + np.sqrt(stage.unit_factors) * (factors - 1) for factors in drawn]
            if depth:
                pairs = zip(sets, drawn, strict=True)
                drawn = [earlier.take(stage.strata) * factors for earlier, factors in pairs]
            sets = drawn
        return sets

    def response_shares(self, chosen: Sequence[int], unseen: Floats | None) -> list[Floats | None]:
        # What is added is multiplied by the row's own factor, whose mean square is 2 − unseen.
        return [None if unseen is None else unseen / (2 - unseen) / self.scales.sum()] * len(chosen)

    def degrees_of_freedom(self, domains: DomainCounts) -> Floats:
        return np.minimum(domains.df, len(self.scales) - 1.0)


@dataclass(frozen=True, eq=False)
class Jackknife(Replication):
    """Each replicate drops one unit of one of `stages`, and scales up the rest of its stratum."""

    method = "jackknife"
    stages: tuple[Stage, ...]
    #: Per replicate: the stage and the unit. Any further replicates vary only who responds.
    dropped: np.ndarray
    scales: Floats

    @classmethod
    def of(cls, structure: Structure, with_response: bool = False) -> Self:
        stages, corrections, inflation = _resampled_stages(structure)
        dropped, scales = [], []
        for depth, (stage, correction) in enumerate(zip(stages, corrections, strict=True)):
            by_stratum = correction * np.maximum(stage.sampled - 1.0, 1) / stage.sampled.clip(1)
            units = np.flatnonzero(by_stratum.take(stage.strata))
            factors = 1 if stage.unit_factors is None else stage.unit_factors.take(units)
            scales.append(inflation * by_stratum.take(stage.strata.take(units)) * factors)
            dropped.append(np.column_stack([np.full(len(units), depth), units]))
        if (count := sum(map(len, dropped))) > MAX_REPLICATES:
            raise SurveyError(
                f"The jackknife needs a replicate for each of {count:,} clusters; the limit is "
                f"{MAX_REPLICATES:,}. Use bootstrap()."
            )
        if with_response:
            scales.append(np.full(RESPONSE_REPLICATES, 1 / RESPONSE_REPLICATES))
        return cls(stages, np.concatenate(dropped), np.concatenate(scales))

    def weights(self, chosen: Sequence[int], start: Floats, rows: Indices | None) -> list[Floats]:
        units, sets = [at_rows(stage.row_units, rows) for stage in self.stages], []
        for replicate in chosen:
            if replicate >= len(self.dropped):
                sets.append(start)
                continue
            depth, unit = self.dropped[replicate]
            stage = self.stages[depth]
            size = int(stage.sampled[stage.strata[unit]])
            factors = np.where(stage.strata == stage.strata[unit], size / max(size - 1, 1), 1.0)
            factors[unit] = 0
            sets.append(start * factors.take(units[depth]))
        return sets

    def totals(
        self, values: Sequence[Floats], start: Floats, groups: Grouping, rows: Indices | None
    ) -> Iterator[Floats]:
        scores = [start * column for column in values]
        (whole,) = grouped_totals([np.ones(len(groups.codes))], scores, groups)
        # Summed row by row, as below, the totals of the same rows are equal to the last bit.
        in_order = np.column_stack(cell_sums(scores, groups.codes, groups.count))

        def within(chosen: np.ndarray, codes: Indices, count: int) -> Floats:
            """The totals of the rows that have each of the `chosen` codes."""
            numbers = np.full(count, NO_GROUP)
            numbers[chosen] = np.arange(len(chosen))
            parts = Grouping(numbers.take(codes), len(chosen))
            cells = parts.where(groups.codes != NO_GROUP).crossed(groups.codes, groups.count)
            return np.stack(cell_sums(scores, cells.codes, cells.count), -1).reshape(
                -1, *whole.shape
            )

        for depth, stage in enumerate(self.stages):
            dropped = self.dropped[self.dropped[:, 0] == depth, 1]
            row_units = at_rows(stage.row_units, rows)
            row_strata = stage.strata.take(row_units)
            for batch in batches(len(dropped), 2 * whole.size):
                units = dropped[batch.start : batch.stop]
                strata, places = np.unique(stage.strata.take(units), return_inverse=True)
                own = within(units, row_units, len(stage.strata))
                rest = within(strata, row_strata, len(stage.sampled))[places] - own
                others = np.maximum(stage.sampled[strata][places] - 1.0, 1)[:, None, None]
                # A group that lies within the dropped unit must be left with no weight at all.
                is_emptied = (rest == 0) & (own == in_order)
                yield np.where(is_emptied, 0, whole + (rest / others - own))

    def response_shares(self, chosen: Sequence[int], unseen: Floats | None) -> list[Floats | None]:
        return [unseen if replicate >= len(self.dropped) else None for replicate in chosen]


def at_rows(values: np.ndarray, rows: Indices | None) -> np.ndarray:
    return values if rows is None else values.take(rows)


def _resampled_stages(structure: Structure) -> tuple[tuple[Stage, ...], list[Floats], float]:
    """The stages up to the last that adds variance, and their c_h under the rule for one cluster.

    That rule's factor on the first stage's variance is given apart, and taken out of the others.
    """
    with structure.naming_strata():
        found = _core.stage_corrections(structure)
    while len(found) > 1 and not found[-1][0].any():
        found.pop()
    first = found[0][1]
    corrections = [correction * (inflation / first) for correction, inflation in found]
    return structure.stages[: len(found)], corrections, first
