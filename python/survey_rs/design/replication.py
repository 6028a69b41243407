"""Where replicate weights come from. Our own are made on demand, from per-cluster factors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats, Indices
from survey_rs._jobs import thread_count
from survey_rs._linalg import rank

MAX_REPLICATES = 100_000


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Rao and Wu's bootstrap: per stratum, `shrinkage` is √(1 − f_h)."""

    strata: Indices
    shrinkage: Floats
    scales: Floats
    seed: int
    #: As in `Stage`: they scale the variance of each cluster's factor.
    unit_factors: Floats | None = None

    def factors(self, replicates: Sequence[int]) -> list[Floats]:
        drawn = _core.bootstrap_factors(
            self.strata, self.shrinkage, self.seed, list(replicates), thread_count()
        )
        if self.unit_factors is None:
            return drawn
        return [1 + np.sqrt(self.unit_factors) * (factors - 1) for factors in drawn]


@dataclass(frozen=True, eq=False)
class Jackknife:
    """Each replicate drops one cluster, and scales up the rest of its stratum."""

    strata: Indices
    dropped: Indices
    scales: Floats

    def factors(self, replicates: Sequence[int]) -> list[Floats]:
        return [self._without(int(self.dropped[replicate])) for replicate in replicates]

    def _without(self, cluster: int) -> Floats:
        inside = self.strata == self.strata[cluster]
        size = int(np.count_nonzero(inside))
        factors = np.where(inside, size / max(size - 1, 1), 1.0)
        factors[cluster] = 0
        return factors


@dataclass(frozen=True, eq=False)
class Published:
    """Replicate weights given in full, one array per replicate over the whole sample."""

    method: str
    columns: tuple[Floats, ...]
    scales: Floats
    center: Literal["estimate", "mean"] = "estimate"
    df: float | None = None

    @cached_property
    def degrees_of_freedom(self) -> float:
        """As given, else one less than the rank of the weights, as in R."""
        return rank(self.columns) - 1.0 if self.df is None else self.df


Replication: TypeAlias = Bootstrap | Jackknife | Published
