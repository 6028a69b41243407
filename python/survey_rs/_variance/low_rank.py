"""The variances of totals whose scores are s + Z·c, without a pass over the sample for each.

The part s lies in the total's own group, and the few columns of Z are the same for every total.
Before any steps the variance is s'Qs + 2·s'QZ·c + c'Z'QZ·c. An `Expansion` adds the rest.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from typing import Self

import numpy as np

from survey_rs._frames import Floats
from survey_rs._variance.expansion import (
    CANCELLED,
    Columns,
    Expansion,
    Products,
    Squares,
    centring_columns,
    squares_of,
)
from survey_rs._variance.groups import Grouping
from survey_rs._variance.replication import at_rows
from survey_rs._variance.scheme import Scheme
from survey_rs._variance.steps import cell_sums
from survey_rs._variance.totals import BATCH_CELLS, batches, grouped_totals


@dataclass(frozen=True, eq=False)
class LowRank:
    """Z, which is never held whole. Its scores include the weights."""

    width: int
    height: int
    #: Gives some of its columns.
    columns: Callable[[range], list[Floats]]
    #: Gives Z'v in a row for each v.
    totals: Callable[[list[Floats]], Floats]

    def batches(self) -> Iterator[range]:
        return batches(self.width, 4 * self.height)

    def times(self, factors: Floats | None) -> Self:
        """With each row multiplied by its factor."""
        if factors is None:
            return self
        return type(self)(
            self.width,
            self.height,
            lambda batch: [factors * column for column in self.columns(batch)],
            lambda sets: self.totals([factors * each for each in sets]),
        )

    def products(self, scheme: Scheme, others: Columns) -> Floats:
        """Those with columns of the whole sample, in a row for each of its own."""
        others, everyone = others.take(scheme.rows), Grouping.single(self.height)
        return np.vstack(
            [others.totals(z, everyone) for batch in self.batches() for z in self.columns(batch)]
        )

    def covariance(self, scheme: Scheme, factors: Floats | None = None) -> Floats:
        """That of its columns' totals, through steps that have expansions, as for `variances`."""
        products = cache(partial(self.products, scheme))
        parts = (
            each.covariance(_BeforeSteps.of(scheme, each, self).covariance, products)
            for each in scheme.expansions(factors)
        )
        return sum(parts, np.zeros((self.width, self.width)))


@dataclass(frozen=True, eq=False)
class LowRankVariances:
    """By linearization. Any steps must have expansions.

    Each total reaches all the scheme's rows, so theirs is the domain of a rule for single clusters.
    """

    scheme: Scheme
    shared: LowRank

    def of(self, own: list[Floats], groups: Grouping, multiples: Floats) -> Floats:
        """By set of `own` scores and group. `multiples` has those axes, and then one for c."""
        if not self.scheme.steps:
            before, centring = self._without_steps
            variances = before.variances(own, groups, multiples)
            if centring is not None:
                for at, scores in enumerate(own):
                    sides = self._products(before.scheme, scores, groups, multiples[at])(centring)
                    variances[at] += 2 * sides.prod(axis=1)
            return variances.clip(0)
        variances = np.zeros(multiples.shape[:2])
        for expansion, before in self._expansions:
            plain = before.variances(own, groups, multiples)
            for chosen, some in groups.batches(max(1, BATCH_CELLS // (4 * len(expansion.sizes)))):
                for at, scores in enumerate(own):
                    products = self._products(self.scheme, scores, some, multiples[at, chosen])
                    variances[at, chosen] += expansion.variances(plain[at, chosen], products)
        return variances

    def _products(self, scheme: Scheme, own: Floats, groups: Grouping, c: Floats) -> Products:
        def products(columns: Columns) -> Floats:
            shared = c @ self._shared_products(scheme, columns)
            return scheme.products(columns, own, groups) + shared

        return products

    @cached_property
    def _shared_products(self) -> Callable[[Scheme, Columns], Floats]:
        return cache(self.shared.products)

    @cached_property
    def _expansions(self) -> "list[tuple[Expansion, _BeforeSteps]]":
        scheme = self.scheme
        return [(each, _BeforeSteps.of(scheme, each, self.shared)) for each in scheme.expansions()]

    @cached_property
    def _without_steps(self) -> "tuple[_BeforeSteps, Columns | None]":
        scheme = self.scheme
        if not any(stage.is_single.any() for stage in scheme.structure.stages):
            return _BeforeSteps(scheme, self.shared), None
        design = scheme.structure.within(scheme.row_numbers)
        plain = Scheme(scheme.weights, design.without_single_clusters())
        return _BeforeSteps(plain, self.shared), centring_columns(design)


@dataclass(frozen=True, eq=False)
class _BeforeSteps:
    """The quadratic form of a scheme with no steps and no single clusters."""

    scheme: Scheme
    #: It has been multiplied by the `factors`, which act on every score.
    shared: LowRank
    factors: Floats | None = None

    @classmethod
    def of(cls, scheme: Scheme, expansion: Expansion, shared: LowRank) -> Self:
        factors = None if expansion.factors is None else at_rows(expansion.factors, scheme.rows)
        return cls(scheme.before(expansion, [])[0], shared.times(factors), factors)

    @cached_property
    def covariance(self) -> Floats:
        """Z'QZ."""
        return np.vstack([self.shared.totals(self._weighted(b)) for b in self.shared.batches()])

    def variances(self, own: list[Floats], groups: Grouping, multiples: Floats) -> Floats:
        own = own if self.factors is None else [self.factors * scores for scores in own]
        apart = self.scheme.variances([scores / self.scheme.weights for scores in own], groups).T
        apart = apart + np.einsum("sgj,sgj->sg", multiples @ self.covariance, multiples)
        variances = apart.copy()
        for batch in self.shared.batches():
            crossed = grouped_totals(own, self._weighted(batch), groups)
            variances += 2 * np.einsum("sgj,sgj->sg", crossed, multiples[..., batch])
        return np.where(variances < CANCELLED * apart, 0, variances)

    @cached_property
    def _weighted(self) -> Callable[[range], list[Floats]]:
        """Gives some columns of QZ, and remembers the last."""
        times_form, columns = sampling_form(self.scheme), self.shared.columns
        return lru_cache(1)(lambda batch: [times_form(z) for z in columns(batch)])


def sampling_form(scheme: Scheme) -> Callable[[Floats], Floats]:
    """Gives Q·s, where s'Qs is the variance of a total with no steps and no single clusters."""
    return partial(_times_form, [_in_rows(term, scheme) for term in squares_of(scheme.structure)])


def _in_rows(term: Squares, scheme: Scheme) -> Squares:
    if term.codes is None:
        return term._replace(scales=at_rows(term.scales, scheme.rows))
    times = None if term.times is None else at_rows(term.times, scheme.rows)
    return term._replace(codes=at_rows(term.codes, scheme.rows), times=times)


def _times_form(terms: list[Squares], scores: Floats) -> Floats:
    found = np.zeros(len(scores))
    for codes, scales, times, _ in terms:
        if codes is None:
            found += scales * scores
            continue
        (totals,) = cell_sums([scores if times is None else times * scores], codes, len(scales))
        spread = (scales * totals).take(codes)
        found += spread if times is None else times * spread
    return found
