"""The forms that carry a sample's effect on a vector of estimates through algebra."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self, TypeAlias

import numpy as np

from survey_rs._frames import Floats
from survey_rs._jobs import interruptible
from survey_rs._linalg import cross_products
from survey_rs._variance import NO_GROUP, Grouping, Replication, Scheme, batches
from survey_rs._variance.replicated import check_replicated_size


@dataclass(frozen=True, eq=False)
class Operation:
    """A function of estimates, entry by entry, with their `values` and its `slopes` in each."""

    function: Callable[..., Floats]
    values: Sequence[Floats]
    slopes: Sequence[Floats]


@dataclass(frozen=True, eq=False)
class Explicit:
    """Deviations as a matrix with a column per entry, whose cross-products are the covariance."""

    matrix: Floats

    @classmethod
    @interruptible
    def with_covariance(cls, covariance: Floats) -> Self:
        covariance = np.nan_to_num(covariance)
        # On the scale of correlations, a small group's variance is not lost beside a large one's.
        se = np.sqrt(covariance.diagonal())
        units = np.where(se > 0, se, 1)
        eigenvalues, vectors = np.linalg.eigh(covariance / np.outer(units, units))
        return cls((vectors * np.sqrt(eigenvalues.clip(0))).T * se)

    @classmethod
    def through(cls, operation: Operation, inputs: dict[int, Self]) -> Self:
        return cls(np.sum([operation.slopes[at] * d.matrix for at, d in inputs.items()], axis=0))

    @classmethod
    def covariance(cls, inputs: Sequence[Self]) -> Floats:
        return cross_products(np.hstack([deviations.matrix for deviations in inputs]).T)

    def variances(self) -> Floats:
        return np.square(self.matrix).sum(0)

    def take(self, entries: np.ndarray) -> Self:
        return type(self)(self.matrix[:, entries])


@dataclass(frozen=True, eq=False)
class Replicated:
    """The estimates under each set of replicate weights, with a row per replicate."""

    replication: Replication
    values: Floats
    replicates: Floats

    @classmethod
    def through(cls, operation: Operation, inputs: dict[int, Self]) -> Self:
        """Evaluates the function on each replicate.

        Where it has no value, as when a share falls to zero under a log, its tangent stands in.
        """
        pairs = enumerate(operation.values)
        arguments = [inputs[at].replicates if at in inputs else values for at, values in pairs]
        values, replicates = operation.function(*operation.values), operation.function(*arguments)
        changes = (operation.slopes[at] * (d.replicates - d.values) for at, d in inputs.items())
        replicates = np.where(np.isfinite(replicates), replicates, values + sum(changes))
        return cls(next(iter(inputs.values())).replication, values, replicates)

    @classmethod
    def covariance(cls, inputs: Sequence[Self]) -> Floats:
        return Explicit.covariance([deviations._explicit for deviations in inputs])

    def variances(self) -> Floats:
        return self._explicit.variances()

    def take(self, entries: np.ndarray) -> Self:
        check_replicated_size(len(self.replicates), len(entries))
        return type(self)(self.replication, self.values[entries], self.replicates[:, entries])

    @property
    def _explicit(self) -> Explicit:
        return Explicit(self.replication.deviations(self.replicates, self.values))


@dataclass(frozen=True, eq=False)
class Linearized:
    """Values z for which each entry errs as a weighted total of z does. They are made on demand.

    An entry is one of `groups`' total of one of `count` arrays. Groups that do not share rows thus
    share one array, and entries that all rest on the same rows have an array each.
    """

    scheme: Scheme
    groups: Grouping
    array: Callable[[int], Floats]
    count: int = 1
    #: If a covariance with others is at hand: what gives it, and this one's place among them. It
    #: has axes of groups, places, groups and places.
    joint: tuple[Callable[[], Floats], int] | None = None

    @classmethod
    def through(cls, operation: Operation, inputs: dict[int, Self]) -> Self:
        """The chain rule."""
        if len({z.count for z in inputs.values()}) > 1:
            inputs = {at: z._with_an_array_each() for at, z in inputs.items()}
        first = next(iter(inputs.values()))

        def array(number: int) -> Floats:
            terms: list[Floats] = []
            for at, z in inputs.items():
                slopes = operation.slopes[at].reshape(z.groups.count, z.count)[:, number]
                if slopes.any() or not terms:
                    terms.append(z.groups.per_row(slopes) * z.array(number))
            return reduce(np.add, terms)

        groups = reduce(Grouping.union, (z.groups for z in inputs.values()))
        return cls(first.scheme, groups, array, first.count)

    @classmethod
    def covariance(cls, inputs: Sequence[Self]) -> Floats:
        joints = [z.joint for z in inputs if z.joint]
        if len(joints) == len(inputs) and len({make for make, _ in joints}) == 1:
            places = [place for _, place in joints]
            chosen = joints[0][0]()[:, places][..., places].transpose(1, 0, 3, 2)
            return chosen.reshape(len(places) * inputs[0].groups.count, -1)
        groups, arrays = reduce(Grouping.union, (z.groups for z in inputs)), []
        for z in inputs:
            inside = z.groups.per_row(np.ones(groups.count))
            arrays += [inside * z.array(number) for number in range(z.count)]
        # The scheme lists the totals group after group, and the inputs come array after array.
        order = np.arange(groups.count * len(arrays)).reshape(groups.count, -1).T.ravel()
        return inputs[0].scheme.covariance(arrays, groups)[np.ix_(order, order)]

    def variances(self) -> Floats:
        blocks = batches(self.count, len(self.scheme.weights))
        found = [self.scheme.variances([*map(self.array, block)], self.groups) for block in blocks]
        return np.hstack(found).ravel()

    def take(self, entries: np.ndarray) -> "Explicit | Linearized":
        if self.groups.count == self.count == 1:
            return type(self)(self.scheme, self.groups, lambda _: self.array(0), len(entries))
        return self._explicit.take(entries)

    def _with_an_array_each(self) -> Self:
        if self.count > 1:
            return self
        codes, z = self.groups.codes, self.array(0)
        together = Grouping.single(len(codes)).where(codes != NO_GROUP)
        return type(self)(self.scheme, together, lambda g: z * (codes == g), self.groups.count)

    @cached_property
    def _explicit(self) -> Explicit:
        return Explicit.with_covariance(self.covariance([self]))


@dataclass(frozen=True, eq=False)
class Subgroup:
    """One of the `count` subgroups that each group has in turn in `cells`.

    It combines with the other subgroups alone, and all of them then take one pass over the rows.
    """

    cells: Linearized
    place: int
    count: int

    @classmethod
    def through(cls, operation: Operation, inputs: dict[int, Self]) -> Linearized:
        first = next(iter(inputs.values()))
        cells, slopes = first.cells.groups, np.zeros((len(operation.slopes[0]), first.count))
        for at, subgroup in inputs.items():
            slopes[:, subgroup.place] += operation.slopes[at]
        groups = Grouping(cells.codes // np.uint32(first.count), len(slopes))
        return Linearized(
            first.cells.scheme,
            groups.where(cells.codes != NO_GROUP),
            lambda _: cells.per_row(slopes.ravel()) * first.cells.array(0),
        )


@dataclass(frozen=True, eq=False)
class Averaged:
    """The deviations of each imputed copy, whose mean covariance is that within copies."""

    copies: Sequence[Any]

    @classmethod
    def of(cls, copies: Sequence[Any], shifts: Floats) -> Self:
        """Replicates move by `shifts` onto the pooled values, at which functions are evaluated."""
        moved = [
            replace(d, values=d.values + shift, replicates=d.replicates + shift)
            if isinstance(d, Replicated)
            else d
            for d, shift in zip(copies, shifts, strict=True)
        ]
        return cls(moved)

    @classmethod
    def through(cls, operation: Operation, inputs: dict[int, Self]) -> Self:
        by_copy = zip(*(deviations.copies for deviations in inputs.values()), strict=True)
        return cls([d[0].through(operation, dict(zip(inputs, d, strict=True))) for d in by_copy])

    @classmethod
    def covariance(cls, inputs: Sequence[Self]) -> Floats:
        by_copy = list(zip(*(deviations.copies for deviations in inputs), strict=True))
        return reduce(np.add, (each[0].covariance(each) for each in by_copy)) / len(by_copy)

    def variances(self) -> Floats:
        return np.mean([deviations.variances() for deviations in self.copies], axis=0)

    def take(self, entries: np.ndarray) -> Self:
        return type(self)([deviations.take(entries) for deviations in self.copies])


Deviations: TypeAlias = Explicit | Replicated | Linearized | Averaged
