"""How a sample was drawn: its strata, its nested clusters and their sampling fractions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from survey_rs import _core
from survey_rs._errors import SingleClusterError, SurveyError
from survey_rs._frames import Bools, Floats, Indices


@dataclass(frozen=True, eq=False)
class Stage:
    """One stage of sampling. After the first, the strata are the units of the stage before."""

    #: Each row's unit, or None where the rows are the units.
    units: Indices | None
    #: Each unit's stratum.
    strata: Indices
    #: Per stratum: the sampling fraction f_h, and the product of those of the earlier stages.
    fractions: Floats
    earlier_fractions: Floats
    #: For units drawn with unequal probabilities π: (1 − π) / (1 − f_h), where f_h is the mean π.
    unit_factors: Floats | None = None

    @classmethod
    def with_replacement(cls, units: Indices | None, strata: Indices) -> Self:
        count = int(strata.max()) + 1
        return cls(units, strata, np.zeros(count), np.ones(count))

    @cached_property
    def sampled(self) -> Indices:
        """Per stratum, its number of units."""
        if len(self.fractions) == 1:
            return np.array([len(self.strata)], np.uint32)
        return np.bincount(self.strata, minlength=len(self.fractions)).astype(np.uint32)

    @property
    def corrections(self) -> Floats:
        """Per stratum, the finite population correction on its sum of squares."""
        return self.earlier_fractions * (1 - self.fractions)

    @property
    def is_single(self) -> Bools:
        """Per stratum, whether it has one unit, which was not certain."""
        return (self.sampled == 1) & (self.corrections > 0)

    def paired(self) -> Self:
        """With an empty unit beside each lone one, whose term is then its squared total."""
        if not (lone := np.flatnonzero(self.is_single).astype(np.uint32)).size:
            return self
        factors = self.unit_factors
        factors = None if factors is None else np.append(factors, np.ones(len(lone)))
        strata = np.append(self.strata, lone)
        return replace(self, units=self.row_units, strata=strata, unit_factors=factors)

    @property
    def row_units(self) -> Indices:
        return np.arange(len(self.strata), dtype=np.uint32) if self.units is None else self.units

    @property
    def row_strata(self) -> Indices:
        return self.strata if self.units is None else self.strata.take(self.units)


@dataclass(frozen=True, eq=False)
class Structure:
    """A sample's stages, and its rule for a stratum with one cluster. The core reads both."""

    stages: tuple[Stage, ...]
    single_cluster: str = "raise"
    stratum_labels: tuple[str, ...] = ()

    @classmethod
    def of_clusters(cls, height: int, clusters: Indices | None = None) -> Self:
        """Independent clusters, numbered from zero, or else independent rows."""
        count = height if clusters is None else int(clusters.max()) + 1
        return cls((Stage.with_replacement(clusters, np.zeros(count, np.uint32)),))

    @classmethod
    def of_squares(cls, height: int) -> Self:
        """Its variance is the sum of the rows' squared scores."""
        rows = np.arange(height, dtype=np.uint32)
        return cls((Stage.with_replacement(None, rows).paired(),))

    @property
    def first(self) -> Stage:
        return self.stages[0]

    @property
    def is_census(self) -> bool:
        return all((stage.fractions == 1).all() for stage in self.stages)

    def as_census(self) -> Self:
        """The same strata and clusters, all taken in full."""
        stages = []
        for stage in self.stages:
            ones = np.ones(len(stage.fractions))
            stages.append(replace(stage, fractions=ones, earlier_fractions=ones))
        return replace(self, stages=tuple(stages))

    @cached_property
    def unseen_shares(self) -> Floats | None:
        """Each row's share of any noise of its own that finite population corrections take out of
        the variance. It is the row's chance of being sampled, and None without such corrections.
        """
        if not self.stages[-1].fractions.any():
            return None
        shares = np.ones(len(self.first.row_strata))
        for stage in self.stages:
            factors = 1 if stage.unit_factors is None else stage.unit_factors.take(stage.row_units)
            shares -= factors * stage.corrections.take(stage.row_strata)
        return shares.clip(0) if shares.max() > 1e-12 else None

    def without_single_clusters(self) -> Self:
        """The same variance for the whole sample, from a formula that is alike in every domain.

        But under the rule "adjust", lone clusters are measured from zero.
        """
        if not any(stage.is_single.any() for stage in self.stages):
            return self
        with self.naming_strata():
            found = _core.stage_corrections(self)
        stages = [
            replace(stage, fractions=0 * own, earlier_fractions=own * inflation).paired()
            for stage, (own, inflation) in zip(self.stages, found, strict=True)
        ]
        return replace(self, stages=tuple(stages))

    def within(self, rows: Indices) -> Self:
        """A structure of these rows alone, with every unit of the strata that they reach."""
        stages = []
        for stage in self.stages:
            reached = np.bincount(stage.row_strata.take(rows), minlength=len(stage.fractions)) > 0
            kept = reached.take(stage.strata)
            units = (np.cumsum(kept) - 1).astype(np.uint32).take(stage.row_units.take(rows))
            strata = (np.cumsum(reached) - 1).astype(np.uint32).take(stage.strata[kept])
            fractions = stage.fractions[reached], stage.earlier_fractions[reached]
            factors = None if stage.unit_factors is None else stage.unit_factors[kept]
            stages.append(Stage(units, strata, *fractions, factors))
        return type(self)(tuple(stages), self.single_cluster)

    def superpopulation(self) -> Self:
        """The structure with f_h = 0, for questions about the process behind the population.

        A self-representing cluster is a stratum of that process, and its parts are the clusters.
        """

        def self_representing(stage: Stage) -> Bools:
            return (stage.sampled == 1) & (
                (stage.fractions == 1) | (self.single_cluster == "certainty")
            )

        stages = self.stages
        if (last := stages[-1].units) is not None:
            stages += (Stage.with_replacement(None, last),)
        stage = _opened(stages, self_representing)
        fractions = self_representing(stage).astype(np.float64)
        return replace(self, stages=(replace(stage, fractions=fractions, unit_factors=None),))

    @cached_property
    def first_random_stage(self) -> Stage:
        """Each row at the first stage that did not take it with certainty, if any."""
        return _opened(self.stages, lambda stage: stage.fractions == 1)

    @contextmanager
    def naming_strata(self) -> Iterator[None]:
        """Wraps a call into the core, to explain its complaint about a stratum with one cluster."""
        try:
            yield
        except SingleClusterError as error:
            raise self._single_cluster_error(*error.args) from None

    def _single_cluster_error(self, depth: int, stratum: int) -> SurveyError:
        stage, labels = self.stages[depth], self.stratum_labels
        count = np.count_nonzero(stage.is_single)
        if depth or stratum >= max(len(labels), 1):
            row = int(np.argmax(stage.row_strata == stratum))
            place = f"The cluster that holds row {row} has one sampled unit at the next stage"
        elif labels:
            place = f"Stratum {labels[stratum]} has one cluster"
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


def _opened(stages: tuple[Stage, ...], is_certain: Callable[[Stage], Bools]) -> Stage:
    """The first stage, where each unit of a certain stratum becomes a stratum of its own parts.

    Strata keep their numbers, so some may be left with no unit.
    """
    stage = stages[0]
    for later in stages[1:]:
        if not (certain := is_certain(stage)).any():
            break
        opened = certain.take(stage.row_strata)
        units = np.where(opened, later.row_units + len(stage.strata), stage.row_units)
        kept, units = np.unique(units, return_inverse=True)
        strata = np.concatenate([stage.strata, later.strata + len(stage.fractions)]).take(kept)
        fractions = np.concatenate([stage.fractions, later.fractions])
        stage = Stage(units.astype(np.uint32), strata, fractions, np.ones(len(fractions)))
    return stage
