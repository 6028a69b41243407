"""Imputed copies as statistics see them: with the same groups and the same levels in each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Self

import numpy as np
import polars as pl

from survey_rs._frames import Outcome, Predictors, Variable, cross, is_text
from survey_rs._frames.columns import read_column
from survey_rs._inference import Domains, Estimate, Labelled
from survey_rs._inference.pooled import pool, pool_counts, pool_labelled
from survey_rs._jobs import check_cancelled
from survey_rs._variance import NO_GROUP, Grouping
from survey_rs.design import Design
from survey_rs.design.observed import DesignColumns
from survey_rs.stats.association import has_label
from survey_rs.stats.observed import Observed
from survey_rs.stats.statistic import Request, Statistic


def stacked(columns: Sequence[pl.Series]) -> pl.Series:
    """One column of every copy, end to end."""
    frames = [column.alias("").to_frame() for column in columns]
    if is_text(columns[0].dtype) and len({column.dtype for column in columns}) > 1:
        frames = [frame.cast(pl.String) for frame in frames]
    return pl.concat(frames, how="vertical_relaxed").to_series().alias(columns[0].name)


@dataclass(frozen=True, eq=False)
class CopyDomains(Domains):
    """The groups that any copy has. A row whose label was imputed moves between them."""

    copies: Sequence[Domains]

    @classmethod
    def across(cls, designs: Sequence[Design], by: Sequence[Outcome]) -> Self:
        frames = [design._data.read(by, "by") for design in designs]
        copies = [Domains.read(frame, ()) for frame in frames]
        if by:
            columns = [stacked([read_column(frame, item, "by") for frame in frames]) for item in by]
            codes, keys = cross(columns)
            # Rows of no weight were not imputed, and their nulls must not make a group.
            weights = np.concatenate([design.scheme.weights for design in designs])
            every = Domains(by, Grouping(codes, keys.height), keys)
            kept = has_label(every) | (np.bincount(codes, weights, keys.height) > 0)
            numbers = np.where(kept, np.cumsum(kept) - 1, NO_GROUP).astype(np.uint32)
            keys, ends = keys.filter(kept), np.cumsum([frame.height for frame in frames])[:-1]
            by_copy = np.split(numbers.take(codes), ends)
            copies = [Domains(by, Grouping(own, keys.height), keys) for own in by_copy]
        return cls(by, copies[0].groups, copies[0].keys, copies)


@dataclass(frozen=True, eq=False, kw_only=True)
class _WithLevels(DesignColumns):
    """A copy's category, with the levels that only other copies have as well."""

    shared: Variable

    @cached_property
    def _first(self) -> Predictors:
        return Predictors.read(self.columns[0].to_frame(), [self.shared])


@dataclass(frozen=True, eq=False)
class PooledColumns(Observed):
    """The same columns in every copy."""

    copies: Sequence[DesignColumns]

    @classmethod
    def read(
        cls,
        designs: Sequence[Design],
        items: Sequence[Outcome],
        domains: Domains,
        where: Outcome | None,
    ) -> Self:
        assert isinstance(domains, CopyDomains)
        copies = [
            DesignColumns.read(d._data, d.scheme, own.groups, items, where, d._in_whole_sample)
            for d, own in zip(designs, domains.copies, strict=True)
        ]
        if not items or not is_text(copies[0].columns[0].dtype):
            return cls(copies)
        if len({copy.variable for copy in copies}) == 1:
            return cls(copies)
        column = stacked([copy.columns[0] for copy in copies])
        (shared,) = Predictors.learn(column.to_frame(), [column.name]).variables
        names = [field.name for field in fields(DesignColumns)]
        return cls([_WithLevels(*(getattr(c, n) for n in names), shared=shared) for c in copies])

    @property
    def variable(self) -> Variable:
        return self.copies[0].variable

    @property
    def members(self) -> Mapping[str, Grouping | None]:
        return self.copies[0].members

    @cached_property
    def counts(self) -> dict[str, np.ndarray]:
        return pool_counts([copy.counts for copy in self.copies])

    def estimates(self, *, total: bool) -> Iterator[Estimate]:
        by_level = zip(*(copy.estimates(total=total) for copy in self.copies), strict=True)
        return (pool(each, self.copies[0].rows.scheme.intervals) for each in by_level)


@dataclass(frozen=True, eq=False, kw_only=True)
class PooledRequest(Request):
    """Evaluates a whole statistic in each copy, and then pools it."""

    count: int
    intervals: str

    def evaluate(self, named: Mapping[str, Statistic]) -> Iterator[Labelled]:
        return self.pooled(lambda copy: copy.evaluate(named))

    def pooled(self, results: Callable[[Request], Iterator[Labelled]]) -> Iterator[Labelled]:
        """Pools the `results` of a request on each copy."""
        # Each copy asks for the same columns, which are read for all of them together.
        found: dict[tuple[int, ...], tuple[object, Observed]] = {}

        def observe(
            copy: int, columns: Sequence[Outcome], domains: Domains, where: Outcome | None
        ) -> Observed:
            check_cancelled()
            asked = (*columns, None, *domains.by, where)
            key = tuple(map(id, asked))
            if key not in found:
                found[key] = asked, self.observer(columns, domains, where)
            together = found[key][1]
            assert isinstance(together, PooledColumns)
            return together.copies[copy]

        copies = [
            Request(partial(observe, copy), self.read_domains, self.domains, self.confidence)
            for copy in range(self.count)
        ]
        for each in zip(*map(results, copies), strict=True):
            undefined = np.isnan([result.estimate.values for result in each])
            if (partly := np.ptp(undefined.astype(int), axis=0) > 0).any():
                self.causes.append(
                    f"Only some imputed copies have a value for {self.domains.describe(partly)}. "
                    "Merge small groups."
                )
            yield pool_labelled(each, self.intervals)
