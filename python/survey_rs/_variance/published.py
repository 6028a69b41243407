"""Replicate weights that come with a data file, and the degrees of freedom that they show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Literal

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats, Indices
from survey_rs._frames.arrays import StoredNumbers
from survey_rs._frames.numbers import widened
from survey_rs._jobs import thread_count
from survey_rs._variance.groups import Grouping
from survey_rs._variance.replication import DomainCounts, Replication, at_rows
from survey_rs._variance.totals import BATCH_CELLS, grouped_totals

#: The rank of published weights is first sought in this many rows per replicate, in each domain.
RANK_ROWS = 1.5
#: An effective rank is known to about 3% from this many rows.
EFFECTIVE_RANK_ROWS = 2_000
#: The ranks of about this many domains are kept.
KEPT_RANKS = 10_000
#: A domain's rows are gathered from at least this many replicates, for threads to share.
FEWEST_GATHERED = 8


@dataclass(frozen=True, eq=False)
class Published(Replication):
    """Replicate weights given in full, one array per replicate over the whole sample."""

    is_published = True
    method: str
    #: As their frame holds them. Integers and Float32 are widened only a few at a time.
    columns: tuple[StoredNumbers, ...]
    scales: Floats
    center: Literal["estimate", "mean"] = "estimate"
    df: float | None = None
    #: Shared by all the domains of the sample. Threads may fill it at once, so it is set whole.
    _whole_rank: list[float] = field(default_factory=list, init=False)
    #: By a digest of the domains. Most estimates of a report share theirs. Unlike a dict, a list
    #: may grow while another thread copies the design.
    _known_ranks: list[tuple[bytes, Floats]] = field(default_factory=list, init=False)

    @property
    def is_float64(self) -> bool:
        return all(column.dtype == np.float64 for column in self.columns)

    def weights(self, chosen: Sequence[int], start: Floats, rows: Indices | None) -> list[Floats]:
        return widened([at_rows(self.columns[replicate], rows) for replicate in chosen])

    def totals(
        self, values: Sequence[Floats], start: Floats, groups: Grouping, rows: Indices | None
    ) -> Iterator[Floats]:
        count = len(self.columns)
        size = count if rows is None else max(FEWEST_GATHERED, BATCH_CELLS // max(len(rows), 1))
        for first in range(0, count, size):
            run = self.columns[first : first + size]
            yield grouped_totals([at_rows(column, rows) for column in run], values, groups)

    def degrees_of_freedom(self, domains: DomainCounts) -> Floats:
        """One less than the rank of the weights in each domain, as in R, or `df` at full rank."""
        main = domains.main
        if not self._whole_rank:
            everyone = Grouping.single(len(main)).where(main > 0)
            whole = domains._replace(rows=np.arange(len(main), dtype=np.uint32), groups=everyone)
            ranks, _, clear = self._ranks(whole._replace(is_adjusted=False), len(self.columns))
            self._whole_rank[:] = ranks[0], clear[0]
        full, whole_clear = self._whole_rank
        ranks, effective, clear = self._ranks(domains, full)
        given = full - 1.0 if self.df is None else self.df
        df = np.minimum(
            np.where(ranks >= full, given, np.minimum(given, ranks - 1)), domains.clusters - 1
        )
        # Steps and rounding raise the rank. Without a `df`, the classic rule keeps it, as R does.
        if domains.is_adjusted or self.df is not None:
            is_blurred = (clear < ranks - 1) & (clear > 0)
            is_whole = (clear >= whole_clear) & (self.df is not None)
            df = np.where(is_blurred & ~is_whole, np.minimum(df, clear), df)
        if domains.is_adjusted:
            # Below half, the effective rank is more than noise: rounding has hidden the true one.
            df = np.where(effective < df / 2, np.maximum(effective, 1), df)
        return df.clip(0)

    def _ranks(self, domains: DomainCounts, full: float) -> Floats:
        """The rank, the effective rank and the clear rank, which passes over slight changes.

        Full ones, the usual case, show in a few of the rows.
        """
        codes, count = domains.groups.codes, domains.groups.count
        step = max(1, int(len(codes) / (RANK_ROWS * len(self.columns) * count)))
        found, is_open = np.zeros((count, 3)), np.ones(count, bool)
        while is_open.any():
            groups = Grouping(codes[::step].copy(), count)
            groups = groups.where(groups.per_row(is_open) > 0)
            found[is_open] = self._ranks_in(domains.rows[::step].copy(), groups, domains.main)[
                is_open
            ]
            is_low = (found[:, 2] < len(self.columns)) | (
                domains.is_adjusted & (found[:, 1] < full / 2)
            )
            is_doubtful = is_low & (groups.sizes() < EFFECTIVE_RANK_ROWS)
            is_open &= (step > 1) & ((found[:, 0] < full) | is_doubtful)
            step = max(1, step // 8)
        return found.T

    def _ranks_in(self, rows: Indices, groups: Grouping, main: Floats) -> Floats:
        parts = (rows, groups.codes, main.take(rows), np.array(groups.count))
        key = b"".join(sha256(part.data).digest() for part in parts)
        for known, ranks in self._known_ranks:
            if known == key:
                return ranks
        if sum(len(ranks) for _, ranks in self._known_ranks) >= KEPT_RANKS:
            self._known_ranks.clear()
        threads = thread_count()
        found = _core.replicate_ranks(self.columns, main, rows, groups.codes, groups.count, threads)
        self._known_ranks.append((key, ranks := np.array(found)))
        return ranks

    def _centre(self, replicates: Floats, estimate: Floats) -> Floats:
        if self.center == "estimate":
            return estimate
        return np.nansum(replicates, 0) / np.count_nonzero(~np.isnan(replicates), axis=0)
