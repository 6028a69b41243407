"""The scores of many groups' estimates, without an array of all the rows for each group."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from survey_rs._frames import Bools, Floats, Indices
from survey_rs._inference.deviations import Linearized
from survey_rs._jobs import check_cancelled
from survey_rs._variance import NO_GROUP, Grouping, Scheme, batches
from survey_rs.learners.bins import Positions
from survey_rs.terms.matrix import ModelMatrix, dense, take_rows

#: Up to this many groups, or as many as there are coefficients, each takes a pass of its own.
FEW_GROUPS = 24
#: So does any group that holds this share of the rows.
LARGE_SHARE = 0.02
#: Rows times coefficients: the most that are stored to save those passes (400 MB).
MAX_STORED_CELLS = 50_000_000


@dataclass(frozen=True, eq=False)
class Basis:
    """Columns over one sample's rows: each row's factor times its place's row of the matrix."""

    matrix: ModelMatrix
    places: Positions
    factors: Floats

    @classmethod
    def constant(cls, height: int) -> Self:
        return cls(ModelMatrix([], 1), np.zeros(height, np.intp), np.ones(height))

    def times(self, coefficients: Floats) -> Floats:
        return self.factors * self.matrix.times(coefficients)[self.places]

    def transposed(self, values: Floats) -> Floats:
        sums = np.bincount(self.places, self.factors * values, self.matrix.height)
        return self.matrix.transposed(sums.astype(np.float64, copy=False))

    def columns(self) -> Floats:
        """Stored, with a row for each column."""
        stored = dense(take_rows(self.matrix.blocks, self.places), len(self.places))
        columns = np.delete(np.vstack([np.ones(len(stored)), stored.T]), self.matrix.dropped, 0)
        columns *= self.factors
        return columns


@dataclass(frozen=True, eq=False)
class Scores:
    """Group g's scores are `local` in its own rows, plus each basis times its g-th coefficients.

    Those terms come from the fitted models, through which every group rests on every row.
    """

    groups: Grouping
    local: Floats
    terms: tuple[tuple[Basis, Floats], ...] = ()

    @classmethod
    def of_term(cls, basis: Basis, coefficients: Floats) -> Self:
        height = len(basis.places)
        nowhere = Grouping(np.full(height, NO_GROUP), coefficients.shape[1])
        return cls(nowhere, np.zeros(height), ((basis, coefficients),))

    def __add__(self, other: Self) -> Self:
        groups = self.groups.union(other.groups)
        return type(self)(groups, self.local + other.local, self.terms + other.terms)

    def scaled(self, factors: Floats | Bools | float) -> Self:
        terms = ((replace(b, factors=b.factors * factors), c) for b, c in self.terms)
        return replace(self, local=self.local * factors, terms=tuple(terms))

    def centred(self, weights: Floats) -> Self:
        means = self.totals(weights) / weights.sum()
        return self + self.of_term(Basis.constant(len(weights)), -means[None])

    def among(self, positions: Indices, height: int) -> Self:
        """These rows at their `positions` among others, which have no score."""
        if len(positions) == height:
            return self

        def spread(values: np.ndarray, others: object = 0) -> np.ndarray:
            whole = np.full(height, others, values.dtype)
            whole[positions] = values
            return whole

        terms = ((Basis(b.matrix, spread(b.places), spread(b.factors)), c) for b, c in self.terms)
        groups = Grouping(spread(self.groups.codes, NO_GROUP), self.groups.count)
        return type(self)(groups, spread(self.local), tuple(terms))

    def array(self, group: int) -> Floats:
        check_cancelled()
        scores = np.where(self.groups.codes == group, self.local, 0.0)
        for basis, coefficients in self.terms:
            scores += basis.times(coefficients[:, group])
        return scores

    def totals(self, weights: Floats) -> Floats:
        """Σ weight·score, for each group."""
        totals = group_sums(self.groups, weights * self.local)
        for basis, coefficients in self.terms:
            totals += basis.transposed(weights) @ coefficients
        return totals

    def products(self, basis: Basis) -> Floats:
        """Σ column·score, with a row for each column of the basis, and a column for each group."""
        if self._takes_passes(basis.matrix.width):
            return np.array([basis.transposed(self.array(g)) for g in range(self.groups.count)]).T
        columns = basis.columns()
        products = np.array([group_sums(self.groups, self.local * column) for column in columns])
        for other, coefficients in self.terms:
            products += columns @ other.columns().T @ coefficients
        return products

    def variances(self, scheme: Scheme) -> Floats:
        """Those of the groups' totals, under a scheme that has no replicates."""
        groups = self.groups
        if self._takes_passes():
            return self._by_passes(scheme, np.arange(groups.count))
        columns, coefficients = self._stored()
        own = np.zeros(len(self.local))
        for column, by_group in zip(columns, coefficients, strict=True):
            own += column * groups.per_row(by_group)
        inside, terms_inside = scheme.variances([self.local + own, own], groups).T
        terms = (
            ((scheme.covariance(columns) @ coefficients) * coefficients).sum(0) if columns else 0
        )
        # This leaves out only the covariance of a group's local scores with the other rows'
        # terms, which is of the order of its share of the rows.
        variances = np.maximum(inside + terms - terms_inside, 0)
        if len(large := np.flatnonzero(groups.sizes() > LARGE_SHARE * len(own))):
            variances[large] = self._by_passes(scheme, large)
        return variances

    def replicate_changes(self, scheme: Scheme) -> Floats:
        """How far each replicate, in a row, moves each group's total."""

        def changes(arrays: list[Floats], groups: Grouping | None = None) -> Floats:
            found = scheme.replicate_totals(arrays, groups) - scheme.totals(arrays, groups)
            return found.reshape(len(found), found.shape[1] * len(arrays))

        if self._takes_passes():
            runs = batches(self.groups.count, len(self.local))
            return np.hstack([changes([*map(self.array, run)]) for run in runs])
        columns, coefficients = self._stored()
        local = changes([self.local], self.groups)
        return local + changes(columns) @ coefficients if columns else local

    def _takes_passes(self, more_columns: int = 0) -> bool:
        width = more_columns + sum(basis.matrix.width for basis, _ in self.terms)
        is_too_large = width * len(self.local) > MAX_STORED_CELLS
        return is_too_large or self.groups.count <= max(FEW_GROUPS, width)

    def _by_passes(self, scheme: Scheme, chosen: np.ndarray) -> Floats:
        everyone = Grouping.single(len(self.local))
        return Linearized(
            scheme, everyone, lambda at: self.array(chosen[at]), len(chosen)
        ).variances()

    def _stored(self) -> tuple[list[Floats], Floats]:
        columns = [column for basis, _ in self.terms for column in basis.columns()]
        return columns, np.vstack([np.empty((0, self.groups.count)), *(c for _, c in self.terms)])


def group_sums(groups: Grouping, values: Floats) -> Floats:
    codes = np.minimum(groups.codes, groups.count)
    return np.bincount(codes, values, groups.count + 1)[:-1].astype(np.float64, copy=False)
