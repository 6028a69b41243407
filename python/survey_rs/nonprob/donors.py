"""Each recipient's nearest volunteers in predicted mean, with ties shared evenly."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from survey_rs._errors import SurveyError
from survey_rs._frames import Floats
from survey_rs._jobs import check_cancelled
from survey_rs.learners.bins import Positions, distinct_rows

DEFAULT_DONORS = 10
MAX_DONORS = 1000
#: Rows times donors: the size of the search.
MAX_PAIRS = 500_000_000
#: The rows of a table of matches (3.2 GB).
MAX_LISTED = 100_000_000
#: Scores closer than this share of their range are tied, so rounding decides no match.
TIE = 2.0**-30

_BATCH_PAIRS = 1 << 19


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

    def usage(self, weights: Floats) -> Floats:
        """The weights on volunteers for which Σ usage·v = Σ `weights`·impute(v)."""
        return (weights @ self.to_reference)[self.blocks] * self.shares

    def residual_usage(self, weights: Floats) -> Floats:
        """The weights on volunteers for which Σ usage·v = Σ `weights`·residuals(v)."""
        scaled = weights / self._others
        return (
            scaled - (np.bincount(self.blocks, scaled) @ self.to_blocks)[self.blocks] * self.shares
        )

    def pairs(self, recipients: int | None = None) -> tuple[Positions, Positions, Floats]:
        """Every recipient, or the first so many, with each donor and its share."""
        from scipy.sparse import csr_array

        to_recipients = self.to_reference[:recipients]
        sizes = np.bincount(self.blocks)[to_recipients.indices]
        if (size := int(sizes.sum())) > MAX_LISTED:
            raise SurveyError(
                f"Ties make {size:,} pairs; the limit is {MAX_LISTED:,}. Use imputed, or match a "
                "subset of the reference at a time."
            )
        members = csr_array((self.shares, (self.blocks, np.arange(len(self.blocks)))))
        found = to_recipients @ members
        found.sort_indices()
        rows = np.repeat(np.arange(found.shape[0]), np.diff(found.indptr))
        return rows, found.indices, found.data

    @property
    def _others(self) -> Floats:
        # The floor matters only where one volunteer's weight dwarfs all its neighbours'.
        return np.maximum(1 - self.to_blocks.diagonal()[self.blocks] * self.shares, 1e-6)

    def _block_means(self, values: Floats) -> Floats:
        return np.bincount(self.blocks, self.shares * values).astype(np.float64, copy=False)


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
