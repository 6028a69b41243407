"""One set of calibration equations, and the factors that solve them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats
from survey_rs._jobs import thread_count
from survey_rs._variance.steps import Sparse
from survey_rs.terms.matrix import Block, Indicators, ModelMatrix, dense

Method: TypeAlias = Literal["raking", "linear"]
Bounds: TypeAlias = tuple[float, float]

UNBOUNDED: Bounds = (-np.inf, np.inf)
#: A soft total is met to a millionth where it can be met, and gives way where it cannot.
SOFTNESS = 1e-6


class Solution(NamedTuple):
    #: Per cell.
    factors: Floats
    #: Each total less what the factors give.
    gaps: Floats
    converged: bool


@dataclass(frozen=True, eq=False)
class System:
    """Σ d·g(x'λ)·x = totals, over cells of rows that share their x. The core reads it by name."""

    method: Method
    matrix: ModelMatrix
    #: NaN leaves a column free.
    totals: Floats
    #: What each column's gap is measured against.
    sizes: Floats
    #: On g, once the weights d are scaled to the population.
    bounds: Bounds = UNBOUNDED
    softness: float = 0.0

    @classmethod
    def of(
        cls, method: Method, matrix: ModelMatrix, totals: Floats, weights: Floats, bounds: Bounds
    ) -> Self:
        system = cls(method, matrix, totals, np.zeros(len(totals)), bounds).with_totals(totals)
        sums = np.zeros(len(totals))
        for block, columns in system.blocks:
            if not isinstance(block, Indicators):
                sums[columns] = np.einsum("i,ij->j", weights, np.abs(dense([block], matrix.height)))
        if system.population is None:
            scale = (np.abs(totals[sums > 0]) / sums[sums > 0]).max(initial=1)
        else:
            scale = system.population / weights.sum()
        sizes = np.maximum(np.abs(totals), scale * sums)
        return replace(system, sizes=np.where(sizes > 0, sizes, scale * weights.sum()))

    def with_totals(self, totals: Floats) -> Self:
        """A row that lacks a margin counts in each of its levels by the level's share.

        So the margin is met among the rows that have it, whatever weight they come to.
        """
        blocks = []
        for block, columns in self.blocks:
            if _is_margin(block) and block.shares is not None:  # type: ignore[union-attr]
                counts = np.nan_to_num(totals[columns])
                block = block._replace(shares=counts / (counts.sum() or 1))  # type: ignore[call-arg]
            blocks.append(block)
        return replace(self, matrix=replace(self.matrix, blocks=blocks), totals=totals)

    @cached_property
    def blocks(self) -> list[tuple[Block, slice]]:
        """Each block of the matrix, with its columns."""
        found, start = [], int(self.matrix.intercept)
        for block in self.matrix.blocks:
            found.append((block, slice(start, start := start + block.width)))
        return found

    @property
    def margins(self) -> Iterator[tuple[Indicators, slice]]:
        """The blocks whose levels make up the whole population."""
        return ((block, columns) for block, columns in self.blocks if _is_margin(block))  # type: ignore[misc]

    @cached_property
    def population(self) -> float | None:
        sums = (float(np.nansum(self.totals[columns])) for _, columns in self.margins)
        return next(sums, None)

    @cached_property
    def regressors(self) -> tuple[ModelMatrix, ModelMatrix, ModelMatrix, int]:
        """The matrix, its widest margin without nulls, the rest, and where that margin begins."""
        whole = self.matrix
        plain = [pair for pair in self.margins if pair[0].shares is None]
        widest, columns = max(plain, key=lambda pair: pair[0].width, default=(None, slice(0, 0)))
        levels = ModelMatrix([] if widest is None else [widest], whole.height, intercept=False)
        rest = replace(whole, blocks=[block for block in whole.blocks if block is not widest])
        return whole, levels, rest, columns.start

    def solve(self, sets: Sequence[Floats]) -> list[Solution]:
        """For each set of the cells' weights."""
        scales = [self.scale(weights) for weights in sets]
        scaled = [scale * weights for scale, weights in zip(scales, sets, strict=True)]
        pairs = zip(scales, _core.calibrate(self, scaled, thread_count()), strict=True)
        return [Solution(scale * factors, gaps, met) for scale, (factors, gaps, met) in pairs]

    def sweep(self, sets: Sequence[Floats]) -> list[Floats | None]:
        """A quick way to the factors of many sets, for plain raking. None leaves it to `solve`."""
        plain = [
            (b.values, self.totals[columns]) for b, columns in self.margins if b.shares is None
        ]
        if self.method != "raking" or self.bounds != UNBOUNDED or len(plain) < len(self.blocks):
            return [None] * len(sets)
        return _core.rake(plain, sets, thread_count())

    def scale(self, weights: Floats) -> float:
        """What brings these weights to the population, where that is known."""
        total = weights.sum()
        return self.population / total if self.population and total > 0 else 1.0

    def is_met(self, weights: Floats, bounds: Bounds) -> bool:
        return replace(self, bounds=bounds).solve([weights])[0].converged

    def compromise(self, weights: Floats) -> Solution:
        """Factors within the bounds that come near the totals, where none meet them."""
        return replace(self, softness=SOFTNESS).solve([weights])[0]

    def sparse(self) -> tuple[Sparse, Sparse]:
        """The matrix as a product of two. The first has one entry per cell for each margin."""
        from scipy.sparse import block_diag, csr_array, hstack, identity, vstack

        height = self.matrix.height
        slots = [csr_array(np.ones((height, 1)))] if self.matrix.intercept else []
        columns = [identity(1) for _ in slots]
        for block in self.matrix.blocks:
            own = identity(block.width)
            if not _is_margin(block):
                slots.append(csr_array(dense([block], height)))
            else:
                assert isinstance(block, Indicators)
                own = own if block.shares is None else vstack([own, csr_array(block.shares[None])])
                codes = np.minimum(block.values, own.shape[0] - 1).astype(np.int32)
                entries = (np.ones(height), codes, np.arange(height + 1, dtype=np.int32))
                slots.append(csr_array(entries, (height, own.shape[0])))
            columns.append(own)
        return csr_array(hstack(slots)), csr_array(block_diag(columns))


def _is_margin(block: Block) -> bool:
    return isinstance(block, Indicators) and block.first == 0
