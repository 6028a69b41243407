"""Where replicate weights come from. Our own are made on demand, from per-cluster factors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError, check_count, check_seed
from survey_rs._frames import Floats, Indices
from survey_rs._jobs import thread_count
from survey_rs._linalg import rank
from survey_rs._variance.structure import Stage, Structure

MAX_REPLICATES = 100_000


class Replication(ABC):
    """Sets of weights whose estimates θ_r give the variance Σ c_r (θ_r − θ)²."""

    #: Whether the weights came from elsewhere, so that the sample's structure cannot give them.
    is_published: ClassVar[bool] = False
    method: str
    #: The c_r.
    scales: Floats

    @abstractmethod
    def weights(self, chosen: Sequence[int], start: Floats, rows: Indices | None) -> list[Floats]:
        """The `chosen` replicates of the weights `start`, which are for the sample's `rows`."""

    def degrees_of_freedom(self, df: Floats, clusters: np.ndarray) -> Floats:
        """Those of domains that have `df` and `clusters` by the sample's structure."""
        return df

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
        return np.square(self.deviations(replicates, estimate)).sum(0)

    def _centre(self, replicates: Floats, estimate: Floats) -> Floats:
        return estimate


@dataclass(frozen=True, eq=False)
class Bootstrap(Replication):
    """Rao and Wu's bootstrap of the units of `stage`: per stratum, `shrinkage` is √(1 − f_h)."""

    method = "bootstrap"
    stage: Stage
    shrinkage: Floats
    scales: Floats
    seed: int

    @classmethod
    def of(cls, structure: Structure, replicates: int, seed: int) -> Self:
        count = check_count("replicates", replicates, 2, MAX_REPLICATES)
        corrections, inflation = _resampled_corrections(structure)
        scales = np.full(count, inflation / count)
        return cls(structure.first, np.sqrt(corrections), scales, check_seed(seed))

    def weights(self, chosen: Sequence[int], start: Floats, rows: Indices | None) -> list[Floats]:
        stage = self.stage
        drawn = _core.bootstrap_factors(
            stage.strata, self.shrinkage, self.seed, list(chosen), thread_count()
        )
        if stage.unit_factors is not None:
            drawn = [1 + np.sqrt(stage.unit_factors) * (factors - 1) for factors in drawn]
        units = at_rows(stage.row_units, rows)
        return [start * factors.take(units) for factors in drawn]

    def degrees_of_freedom(self, df: Floats, clusters: np.ndarray) -> Floats:
        return np.minimum(df, len(self.scales) - 1.0)


@dataclass(frozen=True, eq=False)
class Jackknife(Replication):
    """Each replicate drops one unit of `stage`, and scales up the rest of its stratum."""

    method = "jackknife"
    stage: Stage
    dropped: Indices
    scales: Floats

    @classmethod
    def of(cls, structure: Structure) -> Self:
        stage = structure.first
        corrections, inflation = _resampled_corrections(structure)
        dropped = np.flatnonzero(corrections.take(stage.strata)).astype(np.uint32)
        if len(dropped) > MAX_REPLICATES:
            raise SurveyError(
                f"The jackknife needs a replicate for each of {len(dropped):,} clusters; the limit "
                f"is {MAX_REPLICATES:,}. Use bootstrap()."
            )
        sampled = stage.sampled.take(stage.strata)
        scales = inflation * corrections.take(stage.strata) * np.maximum(sampled - 1.0, 1) / sampled
        if stage.unit_factors is not None:
            scales *= stage.unit_factors
        return cls(stage, dropped, scales.take(dropped))

    def weights(self, chosen: Sequence[int], start: Floats, rows: Indices | None) -> list[Floats]:
        units = at_rows(self.stage.row_units, rows)
        return [start * self._without(int(self.dropped[r])).take(units) for r in chosen]

    def _without(self, unit: int) -> Floats:
        stratum = self.stage.strata[unit]
        size = int(self.stage.sampled[stratum])
        factors = np.where(self.stage.strata == stratum, size / max(size - 1, 1), 1.0)
        factors[unit] = 0
        return factors


@dataclass(frozen=True, eq=False)
class Published(Replication):
    """Replicate weights given in full, one array per replicate over the whole sample."""

    is_published = True
    method: str
    columns: tuple[Floats, ...]
    scales: Floats
    center: Literal["estimate", "mean"] = "estimate"
    df: float | None = None

    def weights(self, chosen: Sequence[int], start: Floats, rows: Indices | None) -> list[Floats]:
        return [at_rows(self.columns[replicate], rows) for replicate in chosen]

    def degrees_of_freedom(self, df: Floats, clusters: np.ndarray) -> Floats:
        return np.minimum(self._whole_df, np.maximum(clusters - 1.0, 0))

    @cached_property
    def _whole_df(self) -> float:
        """As given, else one less than the rank of the weights, as in R."""
        return rank(self.columns) - 1.0 if self.df is None else self.df

    def _centre(self, replicates: Floats, estimate: Floats) -> Floats:
        if self.center == "estimate":
            return estimate
        return np.nansum(replicates, 0) / np.count_nonzero(~np.isnan(replicates), axis=0)


def at_rows(values: np.ndarray, rows: Indices | None) -> np.ndarray:
    return values if rows is None else values.take(rows)


def _resampled_corrections(structure: Structure) -> tuple[Floats, float]:
    """1 − f_h under the rule for a stratum with one cluster, and its factor on the variance."""
    with structure.naming_strata():
        return _core.first_stage_corrections(structure)
