"""What a design holds, and how statistics see its columns."""

import copy
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import polars as pl

from survey_rs._errors import SurveyError
from survey_rs._frames import Columns, Floats, Outcome, evaluate, inputs_of
from survey_rs._frames.columns import expand, outcomes_of
from survey_rs._inference import Domains
from survey_rs._variance import BATCH_CELLS, NO_GROUP, Intervals, Scheme
from survey_rs.design.data import DesignData
from survey_rs.design.observed import DesignColumns
from survey_rs.stats.descriptive import Descriptive
from survey_rs.stats.observed import Observed


class WholeSample(NamedTuple):
    """The sample that a subset was taken from."""

    data: DesignData
    weights: Floats
    #: The columns that mean something else in the subset.
    redefined: frozenset[str] = frozenset()


class DesignBase(Descriptive):
    """Rows, and their scheme. Every change gives a copy."""

    __slots__ = ("_columns", "_conditions", "_data", "_outdated", "_scheme", "_whole")
    _threads = None

    def _start(self, data: DesignData, scheme: Scheme, columns: Iterable[str]) -> None:
        self._data, self._scheme, self._columns = data, scheme, tuple(columns)
        self._conditions: tuple[Outcome, ...] = ()
        #: The positions of the conditions that read a column which has changed since.
        self._outdated: frozenset[int] = frozenset()
        self._whole: WholeSample | None = None

    @classmethod
    def _assemble(
        cls, data: DesignData | pl.DataFrame, scheme: Scheme, columns: Iterable[str] = ()
    ) -> Self:
        design = cls.__new__(cls)
        design._start(
            data if isinstance(data, DesignData) else DesignData.of(data), scheme, columns
        )
        return design

    def _with(self, data: DesignData, scheme: Scheme) -> Self:
        design = copy.copy(self)
        design._data, design._scheme = data, scheme
        return design

    def _redefining(self, names: Collection[str]) -> Self:
        """This design, in which these columns no longer mean what they do in the whole sample."""
        if self._whole is None:
            return self
        design = copy.copy(self)
        design._whole = self._whole._replace(redefined=self._whole.redefined.union(names))
        return design

    def _in_whole_sample(self, y: Outcome) -> pl.Series | None:
        """For a subset, y in all the sample's rows that have weight, if it is defined there."""
        if self._whole is None:
            return None
        data, weights, redefined = self._whole
        inputs = inputs_of(y, self._data.header)
        try:
            if redefined.intersection(inputs) or inputs_of(y, data.header) != inputs:
                return None
        except SurveyError:  # A selector names a column that only the subset has.
            return None
        frame = data.read([y])
        try:
            return evaluate(frame, y).alias("").filter(pl.Series(weights > 0))
        except Exception:  # A cast, or the user's function, may suit the subset's rows alone.
            return None

    @property
    def _intervals(self) -> Intervals:
        return self._scheme.intervals

    def _by_items(self, by: Columns | None) -> Sequence[Outcome]:
        return expand(self._data.header, by, "by", skip=self._columns)

    def _domains(self, by: Columns | None) -> Domains:
        items = self._by_items(by)
        return Domains.read(self._data.read(items, "by"), items)

    def _outcomes(self, y: Columns | None, domains: Domains) -> Sequence[Outcome]:
        items = outcomes_of(self._data.header, y, {*self._columns, *domains.keys.columns})
        self._data.preload(items)
        return items

    def _observe_subgroups(
        self, outcome: Outcome, domains: Domains, subgroups: Domains
    ) -> Observed | None:
        own = self._domains(subgroups.by).regrouped(subgroups)
        if domains.groups.count * own.count * max(self._scheme.replicate_count, 1) > BATCH_CELLS:
            return None
        cells = domains.groups.where(own.codes != NO_GROUP).crossed(own.codes, own.count)
        return self._observe([outcome], replace(domains, groups=cells), None)

    def _observe(
        self, columns: Sequence[Outcome], domains: Domains, where: Outcome | None
    ) -> Observed:
        groups, whole = domains.groups, self._in_whole_sample
        return DesignColumns.read(self._data, self._scheme, groups, columns, where, whole)
