"""The scores of many groups' estimates, without an array of all the rows for each group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np

from survey_rs._frames import Floats, Indices
from survey_rs._jobs import check_cancelled
from survey_rs._variance import Grouping, Scheme, batches
from survey_rs._variance.replicated import check_replicated_size
from survey_rs.learners.bins import Positions
from survey_rs.nonprob.local import Factors, InGroups, Local, spread
from survey_rs.terms.matrix import ModelMatrix

#: Up to this many groups, or as many as there are coefficients, each takes a pass of its own.
FEW_GROUPS = 24
#: Rows times coefficients: the most that are stored at once, to save those passes (200 MB).
MAX_STORED_CELLS = 25_000_000

_INTERCEPT = ModelMatrix([], 1)


@dataclass(frozen=True, eq=False)
class Basis:
    """Columns over one sample's rows: each row's factor times its place's row of the matrix."""

    matrix: ModelMatrix
    places: Positions
    factors: Floats

    @classmethod
    def constant(cls, height: int) -> Self:
        return cls(_INTERCEPT, np.zeros(height, np.intp), np.ones(height))

    def times(self, coefficients: Floats) -> Floats:
        return self.factors * self.matrix.times(coefficients).take(self.places)

    def times_each(self, coefficients: Floats) -> Floats:
        """`times` each column of coefficients, in a row for each."""
        count, height = coefficients.shape[1], len(self.places)
        if count <= FEW_GROUPS:
            return np.array([*map(self.times, coefficients.T)])
        found, start = np.empty((count, height)), 0
        for stack in _stacks([self], height):
            own = coefficients[start : start + len(stack)].T.copy()
            for groups in batches(count, 4 * height):
                check_cancelled()
                some = slice(groups.start, groups.stop)
                if start:
                    found[some] += own[some] @ stack
                else:
                    np.matmul(own[some], stack, out=found[some])
            start += len(stack)
        return found

    def transposed(self, values: Floats) -> Floats:
        sums = np.bincount(self.places, self.factors * values, self.matrix.height)
        return self.matrix.transposed(sums.astype(np.float64, copy=False))

    def columns(self) -> Iterator[Floats]:
        matrix = self.matrix
        parts = [ModelMatrix([], matrix.height)]
        parts += [ModelMatrix([block], matrix.height, intercept=False) for block in matrix.blocks]
        columns = ((part, position) for part in parts for position in range(part.width))
        for number, (part, position) in enumerate(columns):
            if number not in matrix.dropped:
                yield replace(self, matrix=part).times((np.arange(part.width) == position) * 1.0)

    def equals(self, other: Self) -> bool:
        return (
            self.matrix is other.matrix
            and np.array_equal(self.factors, other.factors)
            and np.array_equal(self.places, other.places)
        )


@dataclass(frozen=True, eq=False)
class Scores:
    """Entry g's scores are its column of `local`, plus each basis times its g-th coefficients.

    Those terms come from the fitted models, through which every entry rests on every row.
    """

    local: Local
    terms: tuple[tuple[Basis, Floats], ...] = ()

    @classmethod
    def of_term(cls, basis: Basis, coefficients: Floats) -> Self:
        nowhere = InGroups.nowhere(len(basis.places), coefficients.shape[1])
        return cls(nowhere, ((basis, coefficients),))

    @property
    def count(self) -> int:
        return self.local.count

    def __add__(self, other: Self) -> Self:
        terms = list(self.terms)
        for basis, coefficients in other.terms:
            # Estimates from one fit share its bases, so that algebra adds no columns.
            for at, (known, earlier) in enumerate(terms):
                if known.equals(basis):
                    terms[at] = known, earlier + coefficients
                    break
            else:
                terms.append((basis, coefficients))
        return type(self)(self.local + other.local, tuple(terms))

    def times(self, by_group: Floats) -> Self:
        terms = tuple((basis, coefficients * by_group) for basis, coefficients in self.terms)
        return type(self)(self.local.times(by_group), terms)

    def scaled(self, factors: Factors) -> Self:
        terms = ((replace(b, factors=b.factors * factors), c) for b, c in self.terms)
        return type(self)(self.local.scaled(factors), tuple(terms))

    def centred(self, weights: Floats) -> Self:
        means = self.totals(weights) / weights.sum()
        return self + self.of_term(Basis.constant(len(weights)), -means[None])

    def among(self, positions: Indices, height: int) -> Self:
        """These rows at their `positions` among others, which have no score."""
        if len(positions) == height:
            return self

        def placed(basis: Basis) -> Basis:
            places, factors = (spread(v, positions, height) for v in (basis.places, basis.factors))
            return Basis(basis.matrix, places, factors)

        terms = tuple((placed(basis), coefficients) for basis, coefficients in self.terms)
        return type(self)(self.local.among(positions, height), terms)

    def array(self, group: int) -> Floats:
        check_cancelled()
        scores = self.local.array(group)
        for basis, coefficients in self.terms:
            scores += basis.times(coefficients[:, group])
        return scores

    def totals(self, weights: Floats) -> Floats:
        """Σ weight·score, for each group."""
        totals = self.local.totals(weights)
        for basis, coefficients in self.terms:
            totals += basis.transposed(weights) @ coefficients
        return totals

    def products(self, basis: Basis) -> Floats:
        """Σ column·score, with a row for each column of the basis, and a column for each group."""
        if self.takes_passes(basis.matrix.width):
            return np.array([basis.transposed(self.array(g)) for g in range(self.count)]).T
        by_stack = (self.split_products(stack) for stack in _stacks([basis], self.local.height))
        return np.vstack([of_local + of_terms for of_local, of_terms in by_stack])

    def split_products(self, stack: Floats) -> tuple[Floats, Floats]:
        """The same for stored columns: their products with `local`, and with the terms."""
        crossed = np.hstack([np.empty((len(stack), 0)), *(stack @ own.T for own in self.stacks())])
        return self.local.products(stack), crossed @ self.coefficients

    def stacks(self) -> Iterator[Floats]:
        """The terms' columns, in rows, as many at a time as fit in memory."""
        return _stacks([basis for basis, _ in self.terms], self.local.height)

    @property
    def coefficients(self) -> Floats:
        """With a row for each of those columns."""
        return np.vstack([np.empty((0, self.count)), *(c for _, c in self.terms)])

    def replicate_changes(self, scheme: Scheme) -> Floats:
        """How far each replicate, in a row, moves each group's total."""

        def changes(arrays: list[Floats]) -> Floats:
            return (scheme.replicate_totals(arrays) - scheme.totals(arrays))[:, 0]

        if self.takes_passes():
            runs = batches(self.count, self.local.height)
            return np.hstack([changes([*map(self.array, run)]) for run in runs])
        check_replicated_size(scheme.replicate_count, self.count)
        found = self.local.summed(lambda v, groups: scheme.reweighted([v], groups)[..., 0])[:, None]
        totals = self.local.totals(scheme.weights)[None]
        # Every entry rests on all the rows, so lone clusters count as they do for all.
        everyone = Grouping.single(self.local.height)
        local = scheme.by_single_cluster_rule(found, lambda: totals, everyone, False)[:, 0] - totals
        if not self.terms:
            return local
        return local + np.hstack([changes(list(s)) for s in self.stacks()]) @ self.coefficients

    def takes_passes(self, more_columns: int = 0) -> bool:
        """Whether a pass for each group is quicker than one for each column."""
        width = more_columns + sum(basis.matrix.width for basis, _ in self.terms)
        return self.count <= max(FEW_GROUPS, width)


def _stacks(bases: Sequence[Basis], height: int) -> Iterator[Floats]:
    columns = (column for basis in bases for column in basis.columns())
    width, size = sum(basis.matrix.width for basis in bases), max(1, MAX_STORED_CELLS // height)
    for start in range(0, width, size):
        stack = np.empty((min(size, width - start), height))
        for row, column in zip(stack, islice(columns, size), strict=True):
            check_cancelled()
            row[:] = column
        yield stack
