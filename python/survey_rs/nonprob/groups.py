"""The groups of `by` and `where`, in whichever of the two samples have their columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, listing, warn
from survey_rs._frames import Bools, Columns, Floats, Outcome, frame_of, inputs_of
from survey_rs._frames.columns import (
    as_list,
    check_row_by_row,
    inputs_of_all,
    label_of,
    read_condition,
    refers_to,
)
from survey_rs._inference import Domains
from survey_rs._variance import Grouping
from survey_rs.design import Design
from survey_rs.nonprob.samples import Samples, Sources
from survey_rs.nonprob.scope import as_expression, can_read, typed_as
from survey_rs.nonprob.scores import Basis
from survey_rs.nonprob.splines import splines_of

#: Groups that only the reference shows cost a chance for each volunteer.
MAX_GROUPS = 20_000


@dataclass(frozen=True, eq=False)
class Membership:
    """Each row's group, in a sample that has the columns to tell."""

    count: int
    sample: Grouping | None
    reference: Grouping | None
    #: Where the volunteers lack columns, their chances of being in some groups, a row for each.
    chances: Callable[[range], Floats] | None
    #: The columns that make the groups, and whether x decides all that the volunteers show.
    inputs: Sequence[str]
    follows_x: bool
    #: Whether a `where` has left rows out, so that a group may be empty.
    is_conditional: bool


@dataclass(frozen=True, eq=False)
class GroupReader:
    """Reads groups. They take their labels and types from the `first` sample that has them."""

    sources: Sources
    first: Design
    second: Design

    @classmethod
    def of(cls, sources: Sources, *, volunteers_first: bool) -> Self:
        designs = sources.sample, sources.reference
        return cls(sources, *(designs if volunteers_first else designs[::-1]))

    def items(self, by: Columns | None) -> Sequence[Outcome]:
        """A name or an expression for each column that `by` stands for."""
        items: list[Outcome] = []
        for given in as_list(by):
            is_second = not can_read(self.first._data.header, given) and can_read(
                self.second._data.header, given
            )
            found = (self.second if is_second else self.first)._by_items(given)
            items += [
                item for item in found if not isinstance(item, str) or item not in _names(items)
            ]
        return items

    def domains(self, by: Columns | None) -> Domains:
        items = self.items(by)
        domains = self._holder(items)._domains(items)
        if (count := domains.groups.count) > MAX_GROUPS:
            raise SurveyError(
                f"by makes {count:,} groups; the limit is {MAX_GROUPS:,}. Merge some."
            )
        return domains

    def membership(self, samples: Samples, domains: Domains, where: Outcome | None) -> Membership:
        sample, reference = self.sources.sample, self.sources.reference
        items = [*domains.by, *([] if where is None else [where])]
        holder = self._holder(items)
        on_sample, on_reference = (_has(design, items) for design in (sample, reference))
        if on_sample and on_reference:
            try:
                for item in items:
                    check_row_by_row(holder._data.header, item, "where" if item is where else "by")
                self._grouping(self.second, holder._domains(()), where)
            except SurveyError:
                if holder is reference:
                    raise
                # Weights need only the volunteers' groups.
                on_reference = False
        volunteers = chances = None
        if on_sample:
            everyone = self._grouping(sample, domains, where)
            volunteers = Grouping(everyone.codes[samples.rows], everyone.count)
        else:
            chances = self._chances(samples, domains, where)
        x = self.sources.x
        follows_x = all(
            any(refers_to(item, each) for each in x)
            or {*inputs_of(item, holder._data.header)} <= _names(x)
            for item in items
            if can_read(sample._data.header, item)
        )
        return Membership(
            domains.groups.count,
            volunteers,
            self._grouping(reference, domains, where) if on_reference else None,
            chances,
            inputs_of_all(items, holder._data.header),
            follows_x,
            where is not None,
        )

    def _holder(self, items: Sequence[Outcome]) -> Design:
        """The first sample that has all their columns."""
        for design in self.first, self.second:
            if _has(design, items):
                return design
        for item in items:
            if not can_read(self.first._data.header, item) and not can_read(
                self.second._data.header, item
            ):
                # Its error names the missing column, and any that is spelled much like it.
                read_condition(self._frame(self.first, [item]), item, "where")
        own, other = (
            listing(label_of(item) for item in items if not can_read(design._data.header, item))
            for design in (self.sources.reference, self.sources.sample)
        )
        raise SurveyError(
            f"Only the volunteers have {own}, and only the reference has {other}, so no row "
            "shows how they go together. Group by one of them at a time."
        )

    def _frame(self, design: Design, items: Sequence[Outcome]) -> pl.DataFrame:
        if design is self.first:
            return design._data.read(items, "by")
        return typed_as(self.first._data.header, design._data, items)

    def _met(self, design: Design, where: Outcome) -> Bools:
        return read_condition(self._frame(design, [as_expression(where)]), where, "where")

    def _grouping(self, design: Design, domains: Domains, where: Outcome | None) -> Grouping:
        groups = domains.groups
        if design is not self._holder(domains.by):
            groups = Domains.read(self._frame(design, domains.by), domains.by).regrouped(domains)
        return groups if where is None else groups.where(self._met(design, where))

    def _chances(
        self, samples: Samples, domains: Domains, where: Outcome | None
    ) -> Callable[[range], Floats]:
        """A volunteer must fit a group in the columns that it has; x tells of the others."""
        sample, reference = self.sources.sample, self.sources.reference
        items = [*domains.by, *([] if where is None else [where])]
        absent = [
            name
            for name in inputs_of_all(items, reference._data.header)
            if name not in sample._data.header
        ]
        warn(
            f"The volunteers have no column {listing(absent)}, so its groups can differ only "
            "through x. Any direct link to the outcome is missed, and is not in the intervals."
        )

        def by_part(design: Design, is_shared: bool) -> tuple[np.ndarray, Grouping]:
            """Each group's number and each row's, by the shared columns alone or by the others."""
            pairs = zip(domains.by, domains.keys, strict=True)
            part = [
                (item, key)
                for item, key in pairs
                if can_read(sample._data.header, item) == is_shared
            ]
            by, keys = [item for item, _ in part], frame_of(key for _, key in part)
            labels = Domains.read(keys, keys.columns)
            rows = Domains.read(self._frame(design, by), by).regrouped(labels)
            if where is not None and can_read(sample._data.header, where) == is_shared:
                rows = rows.where(self._met(design, where))
            return labels.groups.codes if by else np.zeros(domains.groups.count, np.uint32), rows

        (shared, volunteers), (others, rows) = by_part(sample, True), by_part(reference, False)

        splines, own = splines_of(samples), volunteers.codes[samples.rows]
        coefficients = splines.regressions(rows)
        basis = Basis(splines.matrix, samples.patterns.sample, np.ones(samples.height))

        def chances(groups: range) -> Floats:
            found = basis.times_each(coefficients[:, others[groups]])
            for given_x, code in zip(found, shared[groups], strict=True):
                np.clip(given_x, 0, own == code, out=given_x)
            return found

        return chances


def _has(design: Design, items: Sequence[Outcome]) -> bool:
    return all(can_read(design._data.header, item) for item in items)


def _names(items: Sequence[Outcome]) -> set[str]:
    return {item for item in items if isinstance(item, str)}
