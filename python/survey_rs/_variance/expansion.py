"""The variances of many totals under a chain of steps, without a pass over the sample for each.

The steps turn scores s into s − U·B, where U is sparse and is the same for every total. With Q the
design's quadratic form, the variance is s'Qs − 2·s'QU·B + B'U'QU·B. The first term is that of a
design without steps, and the others need only each total's products with a few sparse matrices.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats, Indices
from survey_rs._variance.groups import Grouping
from survey_rs._variance.steps import Regression, Sparse, Step, cell_sums
from survey_rs._variance.structure import Structure

#: U'QU is dense. At this many columns it takes 50 MB.
MAX_WIDTH = 2_500
#: What is left of the three terms is rounding error below this share of their size.
CANCELLED = 1e-11


@dataclass(frozen=True, eq=False)
class Columns:
    """The matrix whose row i is `factors[i]` times the row `cells[i]` of `x`."""

    cells: Indices
    x: Sparse
    factors: Floats | None = None

    def column(self, position: int) -> Floats:
        values = (self.x @ (np.arange(self.x.shape[1]) == position)).take(self.cells)
        return values if self.factors is None else values * self.factors

    def totals(self, scores: Floats, groups: Grouping) -> Floats:
        """The products of the columns with each group's scores, in a row per group."""
        scores = scores if self.factors is None else scores * self.factors
        count, (height, width) = groups.count, self.x.shape
        if self.x.nnz > 2 * height and count * height <= len(scores):
            # Long rows of x are read once for each group, and not once for each score.
            pairs = np.minimum(groups.codes, count) * np.uint32(height) + self.cells
            return cell_sums([scores], pairs, count * height)[0].reshape(count, height) @ self.x
        totals = _core.sparse_totals(scores, groups.codes, count, self._for_core, self.cells)
        return totals.reshape(count, width)

    def take(self, rows: Indices | None) -> Self:
        if rows is None:
            return self
        factors = None if self.factors is None else self.factors.take(rows)
        taken = replace(self, cells=self.cells.take(rows), factors=factors)
        vars(taken)["_for_core"] = self._for_core
        return taken

    def times(self, factors: Floats | None) -> Self:
        """With each row multiplied by its factor."""
        if factors is None:
            return self
        return replace(self, factors=factors if self.factors is None else factors * self.factors)

    def by(self, codes: Indices, count: int) -> Sparse:
        """The sums of the rows that share each code."""
        from scipy.sparse import csr_array

        height, cells = len(self.cells), self.x.shape[0]
        factors = np.ones(height) if self.factors is None else self.factors
        if codes is self.cells:
            return _scaled_rows(self.x, cell_sums([factors], codes, count)[0])
        if count * cells <= height:
            (sums,) = cell_sums([factors], codes * np.uint32(cells) + self.cells, count * cells)
            return csr_array(sums.reshape(count, cells)) @ self.x
        return csr_array((factors, (codes, self.cells)), (count, cells)) @ self.x

    def products(self, other: Self) -> Sparse:
        """This matrix, transposed, times the other."""
        if self.x.shape[0] > other.x.shape[0]:
            return other.products(self).T
        return self.x.T @ other.times(self.factors).by(self.cells, self.x.shape[0])

    @cached_property
    def _for_core(self) -> tuple[np.ndarray, Indices, Floats, int]:
        x = self.x
        return x.indptr.astype(np.int64), x.indices.astype(np.uint32), x.data, x.shape[1]


#: Gives the products of some sets of scores with these columns, in a row for each set.
Products: TypeAlias = Callable[[Columns], Floats]


@dataclass(frozen=True, eq=False)
class _Slopes:
    """How one regression's part of B follows from the scores, and from the parts before it."""

    regression: Regression
    loadings: Columns
    #: The products of `loadings` with what the later steps' parts took from the scores.
    taken: Sparse | None


class Squares(NamedTuple):
    """Σ scale·t², where t sums `times`·s in the rows that share a code, or is one row's score."""

    codes: Indices | None
    scales: Floats
    times: Floats | None = None
    #: Whether it takes out the strata's means.
    is_centring: bool = False


def squares_of(structure: Structure) -> Iterator[Squares]:
    """The terms of s'Qs, for a structure without single clusters."""
    for stage in structure.stages:
        if not stage.corrections.any():
            continue
        sampled = stage.sampled.clip(1).astype(np.float64)
        scales = stage.corrections * sampled / np.maximum(sampled - 1, 1)
        by_unit, by_stratum = scales.take(stage.strata), scales / sampled
        if stage.unit_factors is None:
            yield Squares(stage.units, by_unit)
            yield Squares(stage.row_strata, -by_stratum, is_centring=True)
            continue
        yield Squares(stage.units, by_unit * stage.unit_factors)
        # With f for the units' factors, centring adds (Σ (1 − f) t)² − (Σ f t)², over n.
        factors = stage.unit_factors.take(stage.row_units)
        yield Squares(stage.row_strata, -by_stratum, factors, is_centring=True)
        yield Squares(stage.row_strata, by_stratum, 1 - factors, is_centring=True)


def centring_columns(design: Structure) -> Columns | None:
    """Lone clusters' totals t are measured from the mean m of all clusters' totals, if adjusted.

    With c for their corrections, that adds 2·m·(m·Σ c / 2 − Σ c·t) to Σ c·t². Those two factors are
    the products of the scores with these columns.
    """
    first = design.first
    if design.single_cluster != "adjust" or not first.is_single.any():
        return None
    from scipy.sparse import csr_array

    lone, mean = first.corrections * first.is_single, 1 / len(first.strata)
    sides = np.column_stack([np.full(len(lone), mean), mean * lone.sum() / 2 - lone])
    return Columns(first.row_strata, csr_array(sides))


@dataclass(frozen=True, eq=False)
class _Centring:
    """The `centring_columns`, and their products with U."""

    columns: Columns
    of_effects: Floats

    @classmethod
    def of(
        cls, design: Structure, effects: Sequence[Columns], factors: Floats | None
    ) -> Self | None:
        if (columns := centring_columns(design)) is None:
            return None
        return cls(
            columns.times(factors), np.hstack([columns.products(u).toarray() for u in effects])
        )

    def sides(self, products: Products, slopes: Floats) -> Floats:
        return products(self.columns).T - self.of_effects @ slopes


@dataclass(frozen=True, eq=False)
class Expansion:
    """One sum of squares of (s − U·B)·`factors`."""

    slopes: Sequence[_Slopes]
    #: The design without steps that gives s'Qs, for a domain as it would for the whole sample.
    structure: Structure
    #: Matrices that sum to QU, each as blocks of columns.
    weighted: Sequence[Sequence[Columns]]
    #: U'QU, and its diagonal before the strata's means are taken out.
    products: Floats
    sizes: Floats
    factors: Floats | None
    centring: _Centring | None = None

    @staticmethod
    def suits(steps: Sequence[Step]) -> bool:
        regressions = [each for step in steps for each in step.linearization.regressions]
        return sum(regression.x.shape[1] for regression in regressions) <= MAX_WIDTH

    @classmethod
    def of_sampling(cls, steps: Sequence[Step], design: Structure, factors: Floats | None) -> Self:
        """The design's own formula. `factors` act on the scores once they are pulled back."""
        from scipy.sparse import csr_array, hstack

        slopes, effects = _regressions(steps)
        effects, structure = [u.times(factors) for u in effects], design.without_single_clusters()
        width = sum(u.x.shape[1] for u in effects)
        weighted, products, sizes = [], np.zeros((width, width)), np.zeros(width)

        def by(codes: Indices, count: int, times: Floats | None) -> Sparse:
            return csr_array(hstack([u.times(times).by(codes, count) for u in effects]))

        for codes, scales, times, is_centring in squares_of(structure):
            if codes is None:
                scaled = [u.times(scales) for u in effects]
                squares = np.block([[u.products(v).toarray() for v in scaled] for u in effects])
            else:
                totals = by(codes, len(scales), times)
                scaled = [Columns(codes, _scaled_rows(totals, scales), times)]
                squares = (totals.T @ scaled[0].x).toarray()
            weighted.append([u.times(factors) for u in scaled])
            products += squares
            if not is_centring:
                sizes += squares.diagonal()
        centring = _Centring.of(design, effects, factors)
        return cls(slopes, structure, weighted, products, sizes, factors, centring)

    @classmethod
    def of_responding(cls, steps: Sequence[Step], unseen: Floats) -> Iterator[Self]:
        """For each phase of response, its part of the variance of which the design misses the
        `unseen` share. That is a plain sum of squares, of the respondents' residuals.
        """
        for at, step in enumerate(steps):
            if (chances := step.linearization.nonresponse) is None:
                continue
            (slopes, effects), factors = _regressions(steps[at:]), np.sqrt(unseen * chances)
            effects[-1] = replace(effects[-1], factors=step.after)
            effects = [u.times(factors) for u in effects]
            squares = np.block([[u.products(v).toarray() for v in effects] for u in effects])
            weighted, structure = (
                [u.times(factors) for u in effects],
                Structure.of_squares(len(unseen)),
            )
            yield cls(slopes, structure, [weighted], squares, squares.diagonal(), factors)

    def variances(self, plain: Floats, products: Products) -> Floats:
        """Those of totals whose scores have the `plain` variances before they are pulled back."""
        slopes, shared = self._terms(products)
        variances = plain + np.einsum("gj,jg->g", slopes.T @ self.products - 2 * shared, slopes)
        if self.centring:
            variances += np.prod(self.centring.sides(products, slopes), axis=0) * 2
        return np.where(self._is_cancelled(variances, plain, slopes), 0, variances)

    def covariance(self, plain: Floats, products: Products) -> Floats:
        slopes, shared = self._terms(products)
        half = (slopes.T @ self.products / 2 - shared) @ slopes
        if self.centring:
            half += np.outer(*self.centring.sides(products, slopes))
        covariance = plain + (half + half.T)
        varies = ~self._is_cancelled(covariance.diagonal(), plain.diagonal(), slopes)
        return covariance * np.outer(varies, varies)

    def _terms(self, products: Products) -> tuple[Floats, Floats]:
        """B, with a column for each total, and s'QU, with a row for each."""
        parts: list[Floats] = []
        for part in self.slopes:
            sums = products(part.loadings).T
            if part.taken is not None:
                sums = sums - part.taken @ np.vstack(parts)[: part.taken.shape[1]]
            parts.append(part.regression.solve(sums))
        slopes = np.vstack(parts)
        terms = (np.hstack([*map(products, blocks)]) for blocks in self.weighted)
        return slopes, sum(terms, np.zeros(slopes.shape[::-1]))

    def _is_cancelled(self, variances: Floats, plain: Floats, slopes: Floats) -> np.ndarray:
        return variances < CANCELLED * (plain + self.sizes @ slopes**2)


def _regressions(steps: Sequence[Step]) -> tuple[list[_Slopes], list[Columns]]:
    """The steps' regressions from last to first, with each one's columns of U."""
    from scipy.sparse import csr_array, hstack

    slopes, effects = [], []
    # The share of the scores that is still on its way back, and the same of each effect so far.
    passing, reaching = np.ones(len(steps[0].start)), list[Columns]()
    for step in reversed(steps):
        regressions, fixed, _ = step.linearization
        for own in regressions:
            loadings = Columns(own.cells, own.x, own.loadings)
            tables = [loadings.products(later) for later in reaching]
            taken = csr_array(hstack(tables)) if tables else None
            slopes.append(_Slopes(own, loadings.times(passing), taken))
            whole = own.effects if own.direct_effects is None else own.effects + own.direct_effects
            effects.append(Columns(own.cells, own.x, whole))
        if fixed is not None:
            passing, reaching = (
                passing * ~fixed,
                [u.times(np.where(fixed, 0.0, 1.0)) for u in reaching],
            )
        reaching += [Columns(own.cells, own.x, own.effects) for own in regressions]
    return slopes, effects


def _scaled_rows(matrix: Sparse, scales: Floats) -> Sparse:
    values = matrix.data * np.repeat(scales, np.diff(matrix.indptr))
    return type(matrix)((values, matrix.indices, matrix.indptr), matrix.shape)
