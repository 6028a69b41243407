"""Rows that share a cluster and every step's cell, and so a factor in each of our replicates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from survey_rs._frames import Floats, Indices, cross
from survey_rs._variance.replication import Bootstrap, Jackknife
from survey_rs._variance.steps import Step, cell_sums


@dataclass(frozen=True, eq=False)
class Pools:
    """A smaller sample with a row for each pool, whose replicates are adjusted in its stead."""

    #: Each row's pool.
    codes: Indices
    #: The pools' weights before any step.
    base: Floats
    replication: Bootstrap | Jackknife
    steps: tuple[Step, ...]

    @classmethod
    def of(cls, replication: Bootstrap | Jackknife, steps: Sequence[Step]) -> Self | None:
        """None if a step treats rows one by one, or if the pools would be over half as many."""
        keys = [replication.stages[-1].units, *(step.factor_cells for step in steps)]
        if any(key is None for key in keys):
            return None
        codes, labels = cross([pl.Series(str(at), key) for at, key in enumerate(keys)])
        if 2 * labels.height > len(codes):
            return None
        rows = np.empty(labels.height, np.uint32)
        rows[codes] = np.arange(len(codes))
        starts = cell_sums([step.start for step in steps], codes, len(rows))
        stages = [replace(stage, units=stage.row_units.take(rows)) for stage in replication.stages]
        pooled = [step.pooled(rows, start) for step, start in zip(steps, starts, strict=True)]
        return cls(codes, starts[0], replace(replication, stages=tuple(stages)), tuple(pooled))

    def factors(self, weights: Sequence[Floats]) -> list[Floats]:
        """Each set of the pools' weights, over their weights before any step."""
        divisors = np.where(self.base == 0, np.inf, self.base)
        return [each / divisors for each in weights]
