"""Where replicate weights come from. Our own are made on demand, from per-cluster factors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats, Indices
from survey_rs._jobs import thread_count

MAX_REPLICATES = 100_000


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Rao and Wu's bootstrap: per stratum, `shrinkage` is √(1 − f_h)."""

    strata: Indices
    shrinkage: Floats
    scales: Floats
    seed: int

    def factors(self, replicates: Sequence[int]) -> list[Floats]:
        return _core.bootstrap_factors(
            self.strata, self.shrinkage, self.seed, list(replicates), thread_count()
        )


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
        if self.df is not None:
            return self.df
        count, height = len(self.columns), len(self.columns[0])
        # Full rank, the usual case, shows in a small part of the rows.
        rank = self._rank(slice(None, None, max(1, height // (16 * count))))
        return float((rank if rank == count else self._rank(slice(None))) - 1)

    def _rank(self, rows: slice) -> int:
        columns = [column[rows] for column in self.columns]
        products = np.zeros((len(columns), len(columns)))
        for start in range(0, len(columns[0]), 8192):
            block = np.array([column[start : start + 8192] for column in columns])
            products += block @ block.T
        return int(np.linalg.matrix_rank(products, 1e-12 * products.trace(), hermitian=True))


Replication: TypeAlias = Bootstrap | Jackknife | Published
