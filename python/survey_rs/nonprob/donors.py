"""Each recipient's nearest volunteers in predicted mean, with ties shared evenly."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self, TypeAlias

import numpy as np

from survey_rs._errors import SurveyError
from survey_rs._frames import Floats
from survey_rs._jobs import check_cancelled
from survey_rs._variance import Grouping
from survey_rs._variance.steps import Sparse
from survey_rs.learners.bins import Positions, distinct_rows

DEFAULT_DONORS = 10
MAX_DONORS = 1000
#: Rows times donors: the size of the search.
MAX_PAIRS = 500_000_000
#: Scores closer than this share of their range are tied, so rounding decides no match.
TIE = 2.0**-30

_BATCH_PAIRS = 1 << 19

#: The values of some volunteers, each as it counts in a given group.
GroupValues: TypeAlias = Callable[[Grouping, Positions], Floats]


@dataclass(frozen=True, eq=False)
class Donors:
    """Volunteers with one score form a block, and give in proportion to their own weights.

    `to_reference` and `to_blocks` are sparse, with a column per block and rows that sum to 1.
    """

    blocks: Positions
    #: Each volunteer's share of its block.
    shares: Floats
    to_reference: Any
    #: The donors of the blocks themselves, with one more to make up for a volunteer's own place.
    to_blocks: Any

    @classmethod
    def find(cls, scores: Floats, weights: Floats, reference_scores: Floats, k: int) -> Self:
        """Scores have a row per row, and a column per level of a multi-level outcome."""
        if (pairs := (len(scores) + len(reference_scores)) * min(k, len(scores))) > MAX_PAIRS:
            raise SurveyError(
                f"donors={k} makes {pairs:,} pairs; the limit is {MAX_PAIRS:,}. Use fewer donors."
            )
        low, span = scores.min(0), float(np.ptp(scores, axis=0).max())
        unit = span if span > 1e-13 * np.abs(scores).max() else np.inf
        points, blocks = _distinct((scores - low) / unit)
        counts, totals = np.bincount(blocks), np.bincount(blocks, weights).astype(np.float64)
        wanted, places = _distinct(np.clip((reference_scores - low) / unit, -1e3, 1e3))
        return cls(
            blocks,
            weights / totals.take(blocks),
            _nearest(points, counts, totals, wanted, k)[places],
            _nearest(points, counts, totals, points, k + 1),
        )

    def impute(self, values: Floats) -> Floats:
        """The mean of the donors' `values`, for each reference row."""
        return self.to_reference @ self._block_means(values)

    def residuals(self, values: Floats) -> Floats:
        """Each volunteer's value, less the mean of its own donors', itself left out."""
        return (values - (self.to_blocks @ self._block_means(values))[self.blocks]) / self._others

    def impute_by_group(self, value_of: GroupValues, groups: Grouping) -> Floats:
        """`impute`, where a donor's value depends on the recipient's group."""
        return self._received(self.to_reference, np.arange(len(groups.codes)), value_of, groups)

    def residuals_by_group(self, values: Floats, value_of: GroupValues, groups: Grouping) -> Floats:
        """`residuals`, likewise. The `values` are each volunteer's in its own group."""
        return (
            values - self._received(self.to_blocks, self.blocks, value_of, groups)
        ) / self._others

    def usage(
        self, on_imputed: Sparse, on_residuals: Sparse, on_values: Sparse
    ) -> Iterator[Sparse]:
        """Weights on the volunteers' v, from those on impute(v), on residuals(v) and on v itself.

        Each has a row per group, and the result comes some groups at a time.
        """
        scaled = on_residuals @ _diagonal(1 / self._others)
        direct, in_block = scaled + on_values, (self._members.T != 0).tocsr()
        rows = np.diff(on_imputed.indptr) + np.diff(scaled.indptr)
        for groups in _batches(rows * math.ceil(self.to_blocks.nnz / len(self._sizes))):
            by_block, own = scaled[groups] @ in_block, direct[groups]
            on_blocks = on_imputed[groups] @ self.to_reference - by_block @ self.to_blocks
            # A block of ties may hold many volunteers.
            for some in _batches((on_blocks != 0) @ self._sizes):
                yield on_blocks[some] @ self._members + own[some]

    def count_pairs(self, recipients: int) -> int:
        """The length of `pairs`."""
        return int(((self.to_reference[:recipients] != 0) @ self._sizes).sum())

    def pairs(self, recipients: int | None = None) -> Iterator[tuple[Positions, Positions, Floats]]:
        """Every recipient, or the first so many, with each donor and its share; in batches."""
        to_recipients = self.to_reference[:recipients]
        for rows in _batches((to_recipients != 0) @ self._sizes):
            found = to_recipients[rows] @ self._members
            found.sort_indices()
            numbers = np.arange(rows.start, rows.stop).repeat(np.diff(found.indptr))
            yield numbers, found.indices, found.data

    def _received(
        self, matrix: Sparse, places: Positions, value_of: GroupValues, groups: Grouping
    ) -> Floats:
        """Each row's mean over the blocks in its place of the matrix; zero if it has no group."""
        received, width = np.zeros(len(places)), matrix.shape[1]
        order = np.argsort(groups.codes, kind="stable")[: groups.sizes().sum()]
        for batch in _batches(np.diff(matrix.indptr)[places[order]]):
            rows = order[batch]
            given = matrix[places[rows]]
            codes = groups.codes[rows].astype(np.int64).repeat(np.diff(given.indptr))
            # A block of tied donors is read once for each group, however many rows it gives to.
            pairs, entries = np.unique(codes * width + given.indices, return_inverse=True)
            owners, blocks = np.divmod(pairs, width)
            means = np.empty(len(pairs))
            for part in _batches(self._sizes[blocks]):
                donors = self._members[blocks[part]]
                each = owners[part].astype(np.uint32).repeat(np.diff(donors.indptr))
                values = value_of(Grouping(each, groups.count), donors.indices)
                means[part] = np.add.reduceat(donors.data * values, donors.indptr[:-1])
            received[rows] = np.add.reduceat(given.data * means[entries], given.indptr[:-1])
        return received

    @cached_property
    def _members(self) -> Sparse:
        """The volunteers' shares, with a row for each block."""
        from scipy.sparse import csr_array

        return csr_array((self.shares, (self.blocks, np.arange(len(self.blocks)))))

    @cached_property
    def _sizes(self) -> Positions:
        return np.bincount(self.blocks)

    @cached_property
    def _others(self) -> Floats:
        # The floor matters only where one volunteer's weight dwarfs all its neighbours'.
        return np.maximum(1 - self.to_blocks.diagonal()[self.blocks] * self.shares, 1e-6)

    def _block_means(self, values: Floats) -> Floats:
        return np.bincount(self.blocks, self.shares * values).astype(np.float64, copy=False)


def _batches(sizes: Positions) -> Iterator[slice]:
    """Runs of items whose sizes sum to about `_BATCH_PAIRS`."""
    numbers = (np.cumsum(sizes) - sizes) // _BATCH_PAIRS
    starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
    for start, stop in pairwise([*starts, len(sizes)]):
        check_cancelled()
        yield slice(start, stop)


def _diagonal(values: Floats) -> Sparse:
    from scipy.sparse import csr_array

    return csr_array((values, np.arange(len(values)), np.arange(len(values) + 1)))


def _distinct(points: Floats) -> tuple[Floats, Positions]:
    steps = np.rint(points / TIE).astype(np.int64)
    ranks = (np.unique(column, return_inverse=True)[1] for column in steps.T)
    examples, places = distinct_rows((column, len(points)) for column in ranks)
    return steps[examples].astype(np.float64) * TIE, places


def _nearest(points: Floats, counts: Positions, totals: Floats, wanted: Floats, k: int) -> Any:
    from scipy.sparse import csr_array, vstack
    from scipy.spatial import KDTree

    k = min(k, int(counts.sum()))
    # One block beyond the k-th may lie just as far, on the other side.
    nearest = list(range(1, min(k + 1, len(points)) + 1))
    tree, parts, size = KDTree(points), [], max(1, _BATCH_PAIRS // len(nearest))
    for start in range(0, len(wanted), size):
        check_cancelled()
        distances, found = tree.query(wanted[start : start + size], nearest)
        sizes = counts[found]
        last = (sizes.cumsum(1) >= k).argmax(1)[:, None]
        beyond = distances - np.take_along_axis(distances, last, 1)
        inside, edge = beyond < -2.5 * TIE, np.abs(beyond) <= 2.5 * TIE
        left = (k - (sizes * inside).sum(1)) / (sizes * edge).sum(1)
        mass = (inside + edge * left[:, None]) * totals[found]
        rows, ranks = np.nonzero(mass)
        shares = mass[rows, ranks] / mass.sum(1)[rows]
        parts.append(csr_array((shares, (rows, found[rows, ranks])), (len(found), len(points))))
    return csr_array(vstack(parts))
