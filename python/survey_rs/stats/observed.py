"""What a statistic needs of its data. Designs, volunteers and assisted samples each supply it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames import Floats, Points, Variable, read_cutoffs
from survey_rs._inference import Estimate, GroupedRows
from survey_rs._variance import Grouping

#: A number for each of some rows, from the group that it is counted in and its columns' numbers.
RowValues: TypeAlias = Callable[[Grouping, Sequence[Floats]], Floats]
#: A number for each group, from its distribution function.
Functional: TypeAlias = Callable[[_core.Distributions], Floats]


class Observed(ABC):
    """No column, one or two, by group, in the rows where all are known."""

    @property
    @abstractmethod
    def variable(self) -> Variable:
        """That of the first column."""

    @property
    @abstractmethod
    def members(self) -> Mapping[str, Grouping | None]:
        """The rows behind each group, by the name of the column that counts them, if known."""

    @abstractmethod
    def estimates(self, *, total: bool) -> Iterator[Estimate]:
        """The first column's mean or total, or those of each of its levels. With none, of 1."""

    def reported(self, *, total: bool) -> Iterator[Estimate]:
        """`estimates`, for a table alone. One may then have a run of levels in each group."""
        return self.estimates(total=total)

    @property
    def classic(self) -> tuple[GroupedRows, np.ndarray] | None:
        """The rows, and the first column's values or codes, if tests must be other packages'."""
        return None

    def custom(self, function: Callable[[pl.DataFrame, pl.Series], float]) -> Estimate:
        raise SurveyError(
            "A custom statistic needs a Design with replicates. Pseudo-weights give one with "
            "design()."
        )

    @cached_property
    def counts(self) -> dict[str, np.ndarray]:
        return count_rows(self.members)

    @property
    def count(self) -> int:
        """The number of groups."""
        return len(self.counts["n"])


class Distributed(Observed):
    """Columns whose whole distribution can be estimated, and not only their mean."""

    @property
    @abstractmethod
    def numbers(self) -> Sequence[Floats]:
        """Each column's values, which must be numbers, with zero for null."""

    @abstractmethod
    def means(self, functions: Sequence[RowValues]) -> Iterator[Estimate]:
        """The population's mean of each function of `numbers`."""

    def shares_below(self, points: Sequence[Floats]) -> Iterator[Estimate]:
        """F at each array of points, which has one for each group. All groups rank them alike."""

        def is_below(by_group: Floats, groups: Grouping, columns: Sequence[Floats]) -> Floats:
            return (columns[0] <= groups.per_row(by_group)).astype(np.float64)

        return map(self.as_share, self.means([partial(is_below, t) for t in points]))

    def reported_below(self, points: Sequence[Floats]) -> Iterator[Estimate]:
        """`shares_below`, as `reported` gives them."""
        return self.shares_below(points)

    @abstractmethod
    def as_share(self, estimate: Estimate) -> Estimate:
        """An estimate that lies within [0, 1], with an interval to suit."""

    @property
    @abstractmethod
    def distribution(self) -> _core.Distributions:
        """The population's distribution function of the first column."""

    @property
    def variant_distributions(self) -> Mapping[str, _core.Distributions]:
        """The same by each of the methods in an estimate's `variants`."""
        return {}

    def on_replicates(self, estimate: Estimate, functional: Functional) -> Estimate:
        """The linearized `estimate`, evaluated afresh under each set of replicate weights."""
        return estimate

    def cutoffs(self, at: Points) -> Floats:
        """The points of a distribution function, ready to be compared with `numbers`."""
        return read_cutoffs(at, self.variable.name, self.variable.dtype)


def column_at(position: int) -> RowValues:
    return lambda _, columns: columns[position]


def count_rows(members: Mapping[str, Grouping | None]) -> dict[str, np.ndarray]:
    unknown = np.full(next(rows.count for rows in members.values() if rows), np.nan)
    return {name: unknown if rows is None else rows.sizes() for name, rows in members.items()}
