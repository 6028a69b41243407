"""A value for each pair of a row and an entry of an estimate, in the short forms that arise."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from survey_rs._frames import Bools, Floats, Indices
from survey_rs._inference.deviations import Linearized
from survey_rs._jobs import check_cancelled
from survey_rs._variance import NO_GROUP, Grouping, Scheme
from survey_rs._variance.bins import Bins
from survey_rs._variance.totals import grouped_totals
from survey_rs.learners.bins import Positions

#: Dense values are made this many at a time, so that they stay in the processor's cache.
CACHED_CELLS = 1 << 16

#: A number for each row, or one for all.
Factors: TypeAlias = Floats | Bools | float
#: Anything linear in the rows' values, with the groups on its last axis.
Total: TypeAlias = Callable[[Floats, Grouping], Floats]


class Local(ABC):
    """A matrix with a column for each of `count` entries, and a row for each row of a sample."""

    @property
    @abstractmethod
    def count(self) -> int: ...

    @property
    @abstractmethod
    def height(self) -> int: ...

    @abstractmethod
    def scaled(self, factors: Factors) -> Self:
        """With each row multiplied by its factor."""

    @abstractmethod
    def times(self, by_entry: Floats) -> Self:
        """With each column multiplied by its factor."""

    @abstractmethod
    def among(self, positions: Indices, height: int) -> Self:
        """These rows at their `positions` among others, which are zero."""

    @abstractmethod
    def array(self, entry: int) -> Floats:
        """One column, as a new array."""

    @abstractmethod
    def summed(self, total: Total) -> Floats:
        """That total of each column, on the last axis."""

    @abstractmethod
    def _plus(self, other: Self) -> Self: ...

    def __add__(self, other: "Local") -> "Local":
        if self.is_nowhere or other.is_nowhere:
            return other if self.is_nowhere else self
        assert isinstance(other, type(self))
        return self._plus(other)

    @property
    def is_nowhere(self) -> bool:
        return False

    def gaps(self, values: Floats, centres: Floats) -> "Local":
        """Times each row's value, less each entry's centre."""
        return self.scaled(values) + self.times(-centres)

    def totals(self, weights: Floats) -> Floats:
        return self.summed(lambda values, groups: groups.sums(weights * values))

    def products(self, stack: Floats) -> Floats:
        """`totals` under each row of the stack."""
        return self.summed(lambda values, groups: grouped_totals([values], [*stack], groups)[0].T)

    def linearized(self, scheme: Scheme) -> Linearized:
        return Linearized(scheme, Grouping.single(self.height), self.array, self.count)

    def variances(self, scheme: Scheme) -> Floats:
        """Those of the columns' weighted totals, under a scheme without steps or lone clusters."""
        return self.linearized(scheme).variances()


@dataclass(frozen=True, eq=False)
class InGroups(Local):
    """Each row has its value in its own group alone. That of a row in none is zero."""

    groups: Grouping
    values: Floats

    @classmethod
    def of(cls, groups: Grouping) -> Self:
        return cls(groups, groups.per_row(np.ones(groups.count)))

    @classmethod
    def nowhere(cls, height: int, count: int) -> Self:
        return cls(Grouping(np.full(height, NO_GROUP), count), np.zeros(height))

    @property
    def count(self) -> int:
        return self.groups.count

    @property
    def height(self) -> int:
        return len(self.values)

    @property
    def is_nowhere(self) -> bool:
        return bool(self.groups.codes.min() == NO_GROUP)

    def scaled(self, factors: Factors) -> Self:
        return replace(self, values=self.values * factors)

    def times(self, by_entry: Floats) -> Self:
        return self.scaled(self.groups.per_row(by_entry))

    def gaps(self, values: Floats, centres: Floats) -> Self:
        return self.scaled(values - self.groups.per_row(centres))

    def among(self, positions: Indices, height: int) -> Self:
        groups = Grouping(spread(self.groups.codes, positions, height, NO_GROUP), self.count)
        return type(self)(groups, spread(self.values, positions, height))

    def array(self, entry: int) -> Floats:
        return np.where(self.groups.codes == entry, self.values, 0.0)

    def summed(self, total: Total) -> Floats:
        return total(self.values, self.groups)

    def linearized(self, scheme: Scheme) -> Linearized:
        return Linearized(scheme, self.groups, lambda _: self.values)

    def moments(self) -> Floats:
        """Each column's sum of squares and, in a second row, of fourth powers."""
        squares = np.square(self.values)
        return np.array([self.groups.sums(squares), self.groups.sums(np.square(squares))])

    def degrees_of_freedom(self, scheme: Scheme) -> Floats:
        """Those of the rows in which each column is positive."""
        return scheme.sizes(self.groups.where(self.values > 0))[2]

    def _plus(self, other: Self) -> Self:
        return type(self)(self.groups.union(other.groups), self.values + other.values)


@dataclass(frozen=True, eq=False)
class InBins(Local):
    """Each group has an entry for each set of rows in turn.

    It is the group's `rows` times slope·indicator + intercept.
    """

    rows: InGroups
    bins: Bins
    slopes: Floats
    intercepts: Floats

    @classmethod
    def of(cls, rows: InGroups, bins: Bins) -> Self:
        """The group's own values, for every set."""
        return cls(rows, bins, np.zeros(rows.count * bins.count), np.ones(rows.count * bins.count))

    @property
    def count(self) -> int:
        return len(self.slopes)

    @property
    def height(self) -> int:
        return self.rows.height

    def indicated(self) -> Self:
        """Times each set's indicator."""
        return replace(self, slopes=self.slopes + self.intercepts, intercepts=np.zeros(self.count))

    def scaled(self, factors: Factors) -> Self:
        return replace(self, rows=self.rows.scaled(factors))

    def times(self, by_entry: Floats) -> Self:
        return replace(self, slopes=self.slopes * by_entry, intercepts=self.intercepts * by_entry)

    def among(self, positions: Indices, height: int) -> Self:
        bins = replace(self.bins, codes=spread(self.bins.codes, positions, height))
        return replace(self, rows=self.rows.among(positions, height), bins=bins)

    def of_set(self, number: int) -> InGroups:
        own, groups = slice(number, None, self.bins.count), self.rows.groups
        inside = groups.per_row(self.slopes[own]) * self.bins.indicator(number)
        return self.rows.scaled(inside + groups.per_row(self.intercepts[own]))

    def array(self, entry: int) -> Floats:
        group, number = divmod(entry, self.bins.count)
        return self.of_set(number).array(group)

    def summed(self, total: Total) -> Floats:
        found = self.bins.totals(self.rows.groups, lambda cells: total(self.rows.values, cells))
        slopes, intercepts = self._by_group
        found = slopes * found[..., :-1] + intercepts * found[..., -1:]
        return found.reshape(*found.shape[:-2], self.count)

    def variances(self, scheme: Scheme) -> Floats:
        (slopes, intercepts), rows = self._by_group, self.rows
        shares = np.divide(-intercepts, slopes, out=np.zeros(slopes.shape), where=slopes != 0)
        of_sets = slopes**2 * self.bins.variances(rows.groups, shares, scheme, rows.values)
        of_groups = intercepts**2 * rows.variances(scheme)[:, None]
        return np.where(slopes != 0, of_sets, of_groups).ravel()

    @property
    def _by_group(self) -> Floats:
        return np.reshape([self.slopes, self.intercepts], (2, self.rows.count, -1))

    def _plus(self, other: Self) -> Self:
        """The two must be alike in their rows, or else in their entries."""
        if np.array_equal(self.rows.values, other.rows.values):
            slopes, intercepts = self.slopes + other.slopes, self.intercepts + other.intercepts
            return replace(self, slopes=slopes, intercepts=intercepts)
        assert np.array_equal(self._by_group, other._by_group)
        return replace(self, rows=self.rows._plus(other.rows))


@dataclass(frozen=True, eq=False)
class ByChance(Local):
    """Each row's chance of being in each group, times a sum of a few products row·entry.

    Only the chances are held for every pair, and all that is made from them shares them. But values
    that differ between groups, which come with a row for each, are multiplied into a copy.
    """

    #: With a row for each group.
    chances: Floats
    #: Each with a row for each product.
    of_rows: Floats
    of_entries: Floats
    #: Each row's place among the `chances`, if they are those of fewer rows.
    places: Positions | None = None

    @classmethod
    def of(cls, chances: Floats) -> Self:
        return cls(chances, np.ones((1, chances.shape[1])), np.ones((1, len(chances))))

    @property
    def count(self) -> int:
        return len(self.chances)

    @property
    def height(self) -> int:
        return self.of_rows.shape[1]

    def scaled(self, factors: Factors) -> Self:
        if np.ndim(factors) == 2:
            return replace(self, chances=self.chances * factors)
        return replace(self, of_rows=self.of_rows * factors)

    def gaps(self, values: Floats, centres: Floats) -> Local:
        if values.ndim == 1:
            return super().gaps(values, centres)
        gaps = values - centres[:, None]
        gaps *= self.chances
        return replace(self, chances=gaps)

    def times(self, by_entry: Floats) -> Self:
        return replace(self, of_entries=self.of_entries * by_entry)

    def among(self, positions: Indices, height: int) -> Self:
        places = np.arange(self.height) if self.places is None else self.places
        of_rows = spread(self.of_rows, positions, height)
        return replace(self, of_rows=of_rows, places=spread(places, positions, height))

    def array(self, entry: int) -> Floats:
        check_cancelled()
        return self._block(slice(entry, entry + 1), slice(None))[0]

    def summed(self, total: Total) -> Floats:
        everyone = Grouping.single(self.height)
        return np.concatenate([total(self.array(g), everyone) for g in range(self.count)], axis=-1)

    def totals(self, weights: Floats) -> Floats:
        if self.places is not None:
            return super().totals(weights)
        return ((self.of_rows * weights) @ self.chances.T * self.of_entries).sum(0)

    def products(self, stack: Floats) -> Floats:
        found = np.zeros((len(stack), self.count))
        for rows in _cached_runs(self.height, self.count):
            found += stack[:, rows] @ self._block(slice(None), rows).T
        return found

    def variances(self, scheme: Scheme) -> Floats:
        return self.summed(lambda values, everyone: scheme.variances([values], everyone)[:, 0])

    def moments(self) -> Floats:
        """As in `InGroups`."""
        found = np.empty((2, self.count))
        for entry in range(self.count):
            squares = np.square(self.array(entry))
            found[:, entry] = squares.sum(), squares @ squares
        return found

    def degrees_of_freedom(self, scheme: Scheme) -> Floats:
        """As in `InGroups`."""
        return self.summed(lambda values, all_: InGroups(all_, values).degrees_of_freedom(scheme))

    def _block(self, entries: slice, rows: slice) -> Floats:
        block = np.dot(self.of_entries[:, entries].T, self.of_rows[:, rows])
        block *= self.chances[entries, rows if self.places is None else self.places[rows]]
        return block

    def _plus(self, other: Self) -> Self:
        if self.chances is not other.chances:
            whole = np.empty((self.count, self.height))
            for entry, row in enumerate(whole):
                np.add(self.array(entry), other.array(entry), out=row)
            return self.of(whole)
        of_rows = np.vstack([self.of_rows, other.of_rows])
        of_entries = np.vstack([self.of_entries, other.of_entries])
        return replace(self, of_rows=of_rows, of_entries=of_entries)


def _cached_runs(height: int, width: int) -> Iterator[slice]:
    """Runs of rows of this width that fit in the cache, and are long enough to multiply well."""
    size = max(CACHED_CELLS // width, 128)
    for start in range(0, height, size):
        check_cancelled()
        yield slice(start, start + size)


def spread(values: np.ndarray, positions: Indices, height: int, others: object = 0) -> np.ndarray:
    """The values at these positions of a longer last axis."""
    whole = np.full((*values.shape[:-1], height), others, values.dtype)
    whole[..., positions] = values
    return whole
