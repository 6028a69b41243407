"""The variances of many groups' scores, and of functions of them, without a pass for each group.

With Q the design's quadratic form, scores s + U·c have the variance s'Qs + 2·c'U'Qs + c'U'QU·c.
The first term is that of an ordinary total by group, and the others take a pass for each column.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Any, Self

import numpy as np

from survey_rs._frames import Floats
from survey_rs._inference.deviations import Explicit, Linearized, Operation
from survey_rs._jobs import check_cancelled
from survey_rs._variance import Grouping, Scheme
from survey_rs._variance.expansion import (
    CANCELLED,
    Columns,
    Expansion,
    centring_columns,
)
from survey_rs._variance.low_rank import sampling_form
from survey_rs.nonprob.local import InGroups
from survey_rs.nonprob.scores import Basis, Scores


@dataclass(frozen=True, eq=False)
class Scored(Linearized):
    """Linearized values with an array for each group, which `scores` holds in short."""

    scores: Scores = field(kw_only=True)

    @classmethod
    def of(cls, scheme: Scheme, scores: Scores) -> Self:
        everyone = Grouping.single(scores.local.height)
        return cls(scheme, everyone, scores.array, scores.count, scores=scores)

    @classmethod
    def through(cls, operation: Operation, inputs: dict[int, Any]) -> Any:
        if not _are_alike(inputs.values()):
            return Linearized.through(operation, inputs)
        terms = (each.scores.times(operation.slopes[at]) for at, each in inputs.items())
        return cls.of(next(iter(inputs.values())).scheme, reduce(add, terms))

    @classmethod
    def covariance(cls, inputs: Any) -> Floats:
        are_expandable = all(isinstance(each, Scored) and each._is_expandable for each in inputs)
        if not are_expandable or len({(z.count, type(z.scores.local)) for z in inputs}) > 1:
            return Linearized.covariance(inputs)
        scheme, parts = inputs[0]._reached, [each.scores for each in inputs]

        def products(columns: Columns) -> Floats:
            return np.vstack([_products(scheme, each, columns) for each in parts])

        if scheme.steps:
            found = (
                each.covariance(_covariance(*_before(each, scheme, parts)), products)
                for each in scheme.expansions()
            )
            return reduce(add, found)
        covariance = _covariance(_plain(scheme), parts)
        if columns := centring_columns(scheme.structure):
            centring = np.outer(*products(columns).T)
            covariance += centring + centring.T
        return covariance

    def variances(self) -> Floats:
        if not self._is_expandable:
            return super().variances()
        scheme, scores = self._reached, self.scores
        products = partial(_products, scheme, scores)
        if scheme.steps:
            found = (
                each.variances(_variances(*_before(each, scheme, [scores])), products)
                for each in scheme.expansions()
            )
            return reduce(add, found)
        variances = _variances(_plain(scheme), [scores])
        if columns := centring_columns(scheme.structure):
            return (variances + 2 * products(columns).prod(1)).clip(0)
        return variances

    def take(self, entries: np.ndarray) -> "Explicit | Linearized":
        if self.count > 1:
            return super().take(entries)
        shared = replace(Basis.constant(self.scores.local.height), factors=self.array(0))
        return self.of(self.scheme, Scores.of_term(shared, np.ones((1, len(entries)))))

    @property
    def _is_expandable(self) -> bool:
        scheme = self.scheme
        return not self.scores.takes_passes() and bool(not scheme.steps or scheme.expansions())

    @cached_property
    def _reached(self) -> Scheme:
        """Without the strata that a subset misses, which the rules for lone clusters pass over."""
        scheme, structure = self.scheme, self.scheme.structure
        has_lone_clusters = any(stage.is_single.any() for stage in structure.stages)
        if scheme.rows is None or scheme.steps or not has_lone_clusters:
            return scheme
        # If the rule refuses these rows, only the whole design can name the stratum.
        scheme.variances([np.zeros(len(scheme.weights))])
        return Scheme(scheme.weights, structure.within(scheme.row_numbers))


def _are_alike(inputs: Iterable[Any]) -> bool:
    """Whether their scores have a sum that is as short as they are."""
    if not all(isinstance(each, Scored) for each in inputs):
        return False
    return len({type(z.scores.local) for z in inputs if not z.scores.local.is_nowhere}) < 2


def _plain(scheme: Scheme) -> Scheme:
    """With one formula for every group."""
    return replace(scheme, structure=scheme.structure.without_single_clusters())


def _before(
    expansion: Expansion, scheme: Scheme, parts: list[Scores]
) -> tuple[Scheme, list[Scores]]:
    """The scheme and the scores that give an expansion its first term."""
    plain, (factors,) = scheme.before(expansion, [np.ones(len(scheme.weights))])
    return plain, [each.scaled(factors) for each in parts]


def _variances(plain: Scheme, parts: list[Scores]) -> Floats:
    local = np.concatenate([each.local.variances(plain) for each in parts])
    halves = np.concatenate([(each.coefficients * _halves(plain, each)).sum(0) for each in parts])
    variances = local + 2 * halves
    return np.where(variances < CANCELLED * local, 0, variances)


def _covariance(plain: Scheme, parts: list[Scores]) -> Floats:
    local = Linearized.covariance([each.local.linearized(plain) for each in parts])
    # With all their bases in one order, the estimates' columns are those of a single U.
    zeros = (Scores.of_term(basis, np.zeros(c.shape)) for each in parts for basis, c in each.terms)
    zero = reduce(add, zeros, Scores(InGroups.nowhere(len(plain.weights), parts[0].count)))
    aligned = [zero + each for each in parts]
    coefficients = np.hstack([each.coefficients for each in aligned])
    half = coefficients.T @ np.hstack([_halves(plain, each) for each in aligned])
    covariance = local + half + half.T
    is_cancelled = covariance.diagonal() < CANCELLED * local.diagonal()
    return covariance * np.outer(~is_cancelled, ~is_cancelled)


def _halves(plain: Scheme, scores: Scores) -> Floats:
    """U'Q·(s + U·c / 2), with a row for each column of U, and a column for each group."""
    times_form = sampling_form(plain)
    halves = [np.empty((0, scores.count))]
    for stack in scores.stacks():
        for column in stack:
            check_cancelled()
            column[:] = plain.weights * times_form(plain.weights * column)
        of_local, of_terms = scores.split_products(stack)
        halves.append(of_local + of_terms / 2)
    return np.vstack(halves)


def _products(scheme: Scheme, scores: Scores, columns: Columns) -> Floats:
    """Those of each group's weighted scores with a weight step's columns, in a row per group."""
    columns, everyone = columns.take(scheme.rows), Grouping.single(len(scheme.weights))
    products = scores.local.summed(lambda v, groups: columns.totals(scheme.weights * v, groups).T).T
    for basis, coefficients in scores.terms:
        weighted = (scheme.weights * column for column in basis.columns())
        products = products + coefficients.T @ np.vstack(
            [columns.totals(w, everyone) for w in weighted]
        )
    return products
