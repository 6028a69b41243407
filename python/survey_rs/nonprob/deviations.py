"""The variances of many groups' scores, and of functions of them, without a pass for each group.

With Q the design's quadratic form, scores s + U·c have the variance s'Qs + 2·c'U'Qs + c'U'QU·c.
The first term is that of an ordinary total by group, and the others take a pass for each column.
"""

from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Any, Self

import numpy as np

from survey_rs._frames import Floats
from survey_rs._inference.deviations import Explicit, Linearized, Operation
from survey_rs._jobs import check_cancelled
from survey_rs._variance import Grouping, Scheme
from survey_rs._variance.expansion import CANCELLED, Columns, centring_columns
from survey_rs.nonprob.scores import Basis, Scores


@dataclass(frozen=True, eq=False)
class Scored(Linearized):
    """Linearized values with an array for each group, which `scores` holds in short."""

    scores: Scores = field(kw_only=True)

    @classmethod
    def of(cls, scheme: Scheme, scores: Scores) -> Self:
        everyone = Grouping.single(len(scores.local))
        return cls(scheme, everyone, scores.array, scores.groups.count, scores=scores)

    @classmethod
    def through(cls, operation: Operation, inputs: dict[int, Any]) -> Any:
        if not all(isinstance(each, Scored) for each in inputs.values()):
            return Linearized.through(operation, inputs)
        terms = (each.scores.times(operation.slopes[at]) for at, each in inputs.items())
        return cls.of(next(iter(inputs.values())).scheme, reduce(add, terms))

    @classmethod
    def covariance(cls, inputs: Any) -> Floats:
        are_expandable = all(isinstance(each, Scored) and each._is_expandable for each in inputs)
        if not are_expandable or len({each.count for each in inputs}) > 1:
            return Linearized.covariance(inputs)
        scheme, parts = inputs[0].scheme, [each.scores for each in inputs]
        plain = _plain(scheme)
        local = Linearized.covariance(
            [Linearized(plain, s.groups, partial(_local, s)) for s in parts]
        )
        # With all their bases in one order, the estimates' columns are those of a single U.
        zero = reduce(
            add,
            (replace(s, terms=tuple((b, np.zeros(c.shape)) for b, c in s.terms)) for s in parts),
        )
        aligned = [replace(zero + s, local=s.local) for s in parts]
        coefficients = np.hstack([each.coefficients for each in aligned])
        half = coefficients.T @ np.hstack([_halves(plain, each) for each in aligned])
        covariance = local + half + half.T
        is_cancelled = covariance.diagonal() < CANCELLED * local.diagonal()
        covariance *= np.outer(~is_cancelled, ~is_cancelled)

        def products(columns: Columns) -> Floats:
            return np.vstack([_products(scheme, each, columns) for each in parts])

        if scheme.steps:
            return scheme.expansions()[0].covariance(covariance, products)
        if columns := centring_columns(scheme.structure):
            centring = np.outer(*products(columns).T)
            covariance += centring + centring.T
        return covariance

    def variances(self) -> Floats:
        if not self._is_expandable:
            return super().variances()
        scheme, scores, plain = self.scheme, self.scores, _plain(self.scheme)
        local = plain.variances([scores.local], scores.groups)[:, 0]
        variances = local + 2 * (scores.coefficients * _halves(plain, scores)).sum(0)
        variances[variances < CANCELLED * local] = 0
        if scheme.steps:
            return scheme.expansions()[0].variances(variances, partial(_products, scheme, scores))
        if columns := centring_columns(scheme.structure):
            return (variances + 2 * _products(scheme, scores, columns).prod(1)).clip(0)
        return variances

    def take(self, entries: np.ndarray) -> "Explicit | Linearized":
        if self.count > 1:
            return super().take(entries)
        shared = replace(Basis.constant(len(self.scores.local)), factors=self.array(0))
        return self.of(self.scheme, Scores.of_term(shared, np.ones((1, len(entries)))))

    @property
    def _is_expandable(self) -> bool:
        scheme, structure = self.scheme, self.scheme.structure
        if self.scores.takes_passes() or structure.first.unit_factors is not None:
            return False
        if scheme.steps:
            return len(scheme.expansions()) == 1
        # Lone clusters count as in the whole sample only for rows that reach all its strata.
        return structure.single_cluster == "certainty" or all(
            np.bincount(
                stage.row_strata.take(scheme.row_numbers), minlength=len(stage.sampled)
            ).all()
            for stage in structure.stages
            if stage.is_single.any()
        )


def _plain(scheme: Scheme) -> Scheme:
    """Without steps, and with one formula for every group."""
    return replace(scheme, steps=(), structure=scheme.structure.without_single_clusters())


def _local(scores: Scores, _: int) -> Floats:
    return scores.local


def _halves(scheme: Scheme, scores: Scores) -> Floats:
    """U'Q·(s + U·c / 2), with a row for each column of U, and a column for each group."""
    halves = [np.empty((0, scores.groups.count))]
    for stack in scores.stacks():
        of_local, of_terms = scores.split_products(_times_form(scheme, stack))
        halves.append(of_local + of_terms / 2)
    return np.vstack(halves)


def _times_form(scheme: Scheme, stack: Floats) -> Floats:
    """Q times each row, in place: Σ result·v is the covariance of its total with that of v."""
    stages = []
    for stage in scheme.structure.stages:
        sampled = stage.sampled.clip(1).astype(np.float64)
        scales = (stage.corrections * sampled / np.maximum(sampled - 1, 1)).take(stage.strata)
        units = stage.row_units.take(scheme.row_numbers).astype(np.intp)
        stages.append((units, stage.strata.astype(np.intp), sampled, scales))
    for values in stack:
        check_cancelled()
        weighted, values[:] = scheme.weights * values, 0
        for units, strata, sampled, scales in stages:
            totals = np.bincount(units, weighted, len(strata))
            means = np.bincount(strata, totals, len(sampled)) / sampled
            values += (scales * (totals - means.take(strata))).take(units)
        values *= scheme.weights
    return stack


def _products(scheme: Scheme, scores: Scores, columns: Columns) -> Floats:
    """Those of each group's weighted scores with a weight step's columns, in a row per group."""
    columns, everyone = columns.take(scheme.rows), Grouping.single(len(scheme.weights))
    products = columns.totals(scheme.weights * scores.local, scores.groups)
    for basis, coefficients in scores.terms:
        weighted = (scheme.weights * column for column in basis.columns())
        products = products + coefficients.T @ np.vstack(
            [columns.totals(w, everyone) for w in weighted]
        )
    return products
