"""The variances of many totals under a chain of steps, without a pass over the sample for each.

The steps turn scores s into s − U·B, where U is sparse and is the same for every total. With Q the
design's quadratic form, the variance is s'Qs − 2·s'QU·B + B'U'QU·B. The first term is that of a
design without steps, and the others need only each total's products with a few sparse matrices.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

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


@dataclass(frozen=True, eq=False)
class Expansion:
    slopes: Sequence[_Slopes]
    #: Matrices that sum to QU, each as blocks of columns.
    weighted: Sequence[Sequence[Columns]]
    #: U'QU, and its diagonal before the strata's means are taken out.
    products: Floats
    sizes: Floats
    factors: Floats | None

    @staticmethod
    def suits(steps: Sequence[Step], structure: Structure) -> bool:
        """Whether Q is the plain formula, the same in every domain, and U is not too wide."""
        regressions = [each for step in steps for each in step.linearization.regressions]
        is_compared = structure.single_cluster in ("adjust", "average")
        return not (
            sum(regression.x.shape[1] for regression in regressions) > MAX_WIDTH
            or any(stage.unit_factors is not None for stage in structure.stages)
            or (is_compared and any(stage.is_single.any() for stage in structure.stages))
        )

    @classmethod
    def of(cls, steps: Sequence[Step], structure: Structure, factors: Floats | None) -> Self:
        """`factors` act on the scores once they are pulled back."""
        from scipy.sparse import csr_array, hstack

        slopes, effects = _regressions(steps)
        effects = [u.times(factors) for u in effects]
        width = sum(u.x.shape[1] for u in effects)
        weighted, products, sizes = [], np.zeros((width, width)), np.zeros(width)
        with structure.naming_strata():
            found = _core.stage_corrections(structure)
        for stage, (corrections, _) in zip(structure.stages, found, strict=True):
            if not corrections.any():
                continue
            sampled = stage.sampled.clip(1).astype(np.float64)
            scales = corrections * sampled / np.maximum(sampled - 1, 1)
            by_unit = scales.take(stage.strata)
            if stage.units is None:
                scaled = [u.times(by_unit) for u in effects]
                squares = np.block([[u.products(v).toarray() for v in scaled] for u in effects])
            else:
                totals = csr_array(hstack([u.by(stage.units, len(by_unit)) for u in effects]))
                scaled = [Columns(stage.units, _scaled_rows(totals, by_unit))]
                squares = (totals.T @ scaled[0].x).toarray()
            strata = stage.row_strata
            by_stratum = csr_array(hstack([u.by(strata, len(scales)) for u in effects]))
            centres = _scaled_rows(by_stratum, -scales / sampled)
            weighted += [[u.times(factors) for u in scaled], [Columns(strata, centres, factors)]]
            products += squares + (by_stratum.T @ centres).toarray()
            sizes += squares.diagonal()
        return cls(slopes, weighted, products, sizes, factors)

    def variances(self, plain: Floats, products: Products) -> Floats:
        """Those of totals whose scores have the `plain` variances before they are pulled back."""
        slopes, shared = self._terms(products)
        variances = plain + np.einsum("gj,jg->g", slopes.T @ self.products - 2 * shared, slopes)
        return np.where(self._is_cancelled(variances, plain, slopes), 0, variances)

    def covariance(self, plain: Floats, products: Products) -> Floats:
        slopes, shared = self._terms(products)
        half = (slopes.T @ self.products / 2 - shared) @ slopes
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
