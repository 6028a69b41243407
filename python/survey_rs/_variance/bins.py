"""The totals of many indicators, as of a category's levels, from one pass over the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats, Indices
from survey_rs._jobs import thread_count
from survey_rs._variance.expansion import Columns, Expansion
from survey_rs._variance.groups import Grouping
from survey_rs._variance.scheme import Scheme
from survey_rs._variance.totals import BATCH_CELLS, batches


@dataclass(frozen=True, eq=False)
class Bins:
    """Sets of rows. Each is one bin or, if they are cumulative, that bin and all before it."""

    #: Each row's bin. Those in no set have the bin after the last.
    codes: Indices
    #: Each set's bin. No two have the same.
    places: np.ndarray
    is_cumulative: bool = False

    @classmethod
    def of_levels(cls, codes: np.ndarray, count: int) -> Self:
        return cls(np.minimum(codes, count).astype(np.uint32), np.arange(count))

    @classmethod
    def below(cls, values: Floats, points: Sequence[Floats], groups: Grouping) -> Self:
        """The rows at or below each point, which is given by group. All groups rank them alike."""
        by_group = np.column_stack(points)
        order = np.lexsort(by_group)
        ascending = np.ascontiguousarray(by_group[:, order])
        codes = _core.points_passed(values, groups.codes, ascending, thread_count())
        return cls(codes, np.argsort(order), is_cumulative=True)

    @property
    def count(self) -> int:
        return len(self.places)

    def indicator(self, number: int) -> Floats:
        is_inside = np.less_equal if self.is_cumulative else np.equal
        return is_inside(self.codes, self.places[number]).astype(np.float64)

    def take(self, chosen: range) -> Self:
        if len(chosen) == self.count:
            return self
        kept, every = np.sort(self.places[chosen]), np.arange(self.count + 1)
        merged = kept.searchsorted(every).astype(np.uint32)
        if not self.is_cumulative:
            merged[~np.isin(every, kept)] = len(kept)
        return replace(self, codes=merged.take(self.codes), places=merged[self.places[chosen]])

    def totals(self, groups: Grouping, by_cell: Callable[[Grouping], Floats]) -> Floats:
        """Splits the last axis of totals `by_cell` in two: groups, and sets and then all."""
        found = by_cell(groups.crossed(self.codes, self.count + 1))
        found = found.reshape(*found.shape[:-1], groups.count, self.count + 1)
        # Summed so, a set that holds all its group's rows has the group's total to the last bit.
        running = np.cumsum(found, axis=-1)
        sets = (running if self.is_cumulative else found).take(self.places, axis=-1)
        return np.concatenate([sets, running[..., -1:]], axis=-1)

    def variances(
        self,
        groups: Grouping,
        shares: Floats,
        scheme: Scheme,
        factors: Floats | None = None,
        pulled_back: Floats | None = None,
    ) -> Floats:
        """By linearization, of Σ w·(indicator − share)·`factors`, with more factors `pulled_back`.

        `shares` and the result have a row per group. Any steps must have expansions.
        """
        scores = scheme.weights if factors is None else scheme.weights * factors
        if not scheme.steps:
            return self._without_steps(scheme, scores, groups, shares)
        expansions = scheme.expansions(pulled_back)
        return np.sum(
            [self._expanded(e, scheme, scores, groups, shares) for e in expansions], axis=0
        )

    def _without_steps(
        self, scheme: Scheme, scores: Floats, groups: Grouping, shares: Floats
    ) -> Floats:
        ordered, bins = shares[:, np.argsort(self.places)], (self.codes, self.is_cumulative)
        with scheme.structure.naming_strata():
            found = _core.binned_variances(
                scheme, scores, groups.codes, bins, ordered, thread_count()
            )
        return found[:, self.places]

    def _expanded(
        self, expansion: Expansion, scheme: Scheme, scores: Floats, groups: Grouping, shares: Floats
    ) -> Floats:
        plain, (scaled,) = scheme.before(expansion, [scores])
        variances = self._without_steps(plain, scaled, groups, shares)
        height = 8 * len(expansion.sizes)
        for sets in batches(self.count, height):
            products = partial(self.take(sets)._products, scheme, scores)
            size = max(1, BATCH_CELLS // (height * (len(sets) + 1)))
            for chosen, batch in groups.batches(size):
                cells = chosen, slice(sets.start, sets.stop)
                found = expansion.variances(
                    variances[cells].ravel(), partial(products, batch, shares[cells])
                )
                variances[cells] = found.reshape(batch.count, len(sets))
        return variances

    def _products(
        self, scheme: Scheme, scores: Floats, groups: Grouping, shares: Floats, columns: Columns
    ) -> Floats:
        totals = self.totals(groups, lambda cells: scheme.products(columns, scores, cells).T)
        return (totals[..., :-1] - shares * totals[..., -1:]).reshape(len(totals), shares.size).T
