"""The variances of a sample's totals, by its replicates or by linearization through its steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames import Floats
from survey_rs._jobs import thread_count
from survey_rs._linalg import cross_products
from survey_rs._variance.expansion import Columns, Expansion
from survey_rs._variance.groups import Grouping
from survey_rs._variance.replicated import ReplicatedSample
from survey_rs._variance.replication import at_rows
from survey_rs._variance.steps import pull_back
from survey_rs._variance.totals import BATCH_CELLS

#: Without an `Expansion`, a covariance holds up to this many scores (8 GB).
MAX_PULLED_BACK = 1_000_000_000
#: Up to this many groups, a pass over the sample for each costs less than an `Expansion`.
FEW_GROUPS = 6


@dataclass(frozen=True, eq=False)
class Scheme(ReplicatedSample):
    """A `Sample` with all that its design can say."""

    def variances(
        self,
        values: Sequence[Floats],
        groups: Grouping | None = None,
        factors: Floats | None = None,
    ) -> Floats:
        """The design variance of each entry of `totals`. `factors` act on pulled-back scores."""
        if self.replication:
            replicates = self.replicate_totals(values, groups)
            return self.replicates.variances(replicates, self.totals(values, groups))
        groups = groups or Grouping.single(len(self.weights))
        if not self.steps:
            return self._linearized([self.weights * column for column in values], groups)
        if groups.count > FEW_GROUPS and (expansions := self.expansions(factors)):
            weighted = [self.weights * column for column in values]
            return np.sum([self._expanded(each, weighted, groups) for each in expansions], axis=0)
        # A step spreads a group's scores over the whole sample, so each group takes its own pass.
        whole, everyone = replace(self, rows=None), Grouping.single(len(self.sample_weights))
        found = []
        for scores, unseen in self._pulled_back(values, groups):
            scores = scores if factors is None else factors * scores
            found.append(whole._linearized([scores], everyone)[0, 0] + np.square(unseen).sum())
        return np.reshape(found, (groups.count, len(values)))

    def covariance(self, values: Sequence[Floats], groups: Grouping | None = None) -> Floats:
        """The design covariance of the entries of `totals`, row after row."""
        if self.replication:
            replicates = self.replicate_totals(values, groups).reshape(self.replicate_count, -1)
            estimate = self.totals(values, groups).ravel()
            return cross_products(self.replicates.deviations(replicates, estimate).T)
        groups = groups or Grouping.single(len(self.weights))
        if not self.steps:
            return self._linearized_covariance([self.weights * v for v in values], groups)
        if groups.count > FEW_GROUPS and (expansions := self.expansions()):
            scores = [self.weights * column for column in values]

            def products(columns: Columns) -> Floats:
                by_column = [self.products(columns, each, groups) for each in scores]
                return np.stack(by_column, axis=1).reshape(groups.count * len(values), -1)

            def covariance_by(expansion: Expansion) -> Floats:
                plain, scaled = self.before(expansion, scores)
                return expansion.covariance(plain._linearized_covariance(scaled, groups), products)

            return np.sum([*map(covariance_by, expansions)], axis=0)
        if (count := groups.count * len(values)) * len(self.sample_weights) > MAX_PULLED_BACK:
            raise SurveyError(
                f"With so many calibration totals, each of these {count:,} figures takes a column "
                "of the sample's length, and they would not fit in memory. Ask for fewer, or call "
                "bootstrap() on the design."
            )
        pulled, unseen = zip(*self._pulled_back(values, groups), strict=True)
        whole, everyone = replace(self, rows=None), Grouping.single(len(self.sample_weights))
        covariance = whole._linearized_covariance(list(pulled), everyone)
        return covariance + cross_products(unseen) if len(unseen[0]) else covariance

    def _linearized_covariance(self, scores: list[Floats], groups: Grouping) -> Floats:
        with self.structure.naming_strata():
            return _core.linearized_covariance(
                self, scores, groups.codes, groups.count, thread_count()
            )

    def _linearized(self, scores: list[Floats], groups: Grouping) -> Floats:
        with self.structure.naming_strata():
            return _core.linearized_variances(
                self, scores, groups.codes, groups.count, thread_count()
            )

    # Through the steps

    def expansions(self, factors: Floats | None = None) -> list[Expansion]:
        """The quick way to many variances through the steps, in terms. Very wide ones lack it."""
        if not Expansion.suits(self.steps):
            return []
        kept = partial(self.steps[-1].kept, self.structure)
        # It keeps the factors, so that no other array can come to have their id.
        make = partial(Expansion.of_sampling, self.steps, self.structure, factors)
        found = [kept(("expansion", id(factors)), make)]
        if (unseen := self._unseen) is not None:
            found += kept("responding", lambda: [*Expansion.of_responding(self.steps, unseen)])
        return found

    def before(self, expansion: Expansion, scores: list[Floats]) -> tuple[Self, list[Floats]]:
        """The scheme and the scores that give an expansion its first term."""
        if expansion.factors is not None:
            scores = [at_rows(expansion.factors, self.rows) * each for each in scores]
        return self._bare(expansion.structure), scores

    def in_sample(self, values: np.ndarray) -> np.ndarray:
        """The domain's values among the whole sample's rows."""
        if self.rows is None:
            return values
        whole = np.zeros(len(self.sample_weights), values.dtype)
        whole[self.rows] = values
        return whole

    def products(self, columns: Columns, scores: Floats, groups: Grouping) -> Floats:
        """Those of columns of the whole sample with each group's scores, in a row per group."""
        return columns.take(self.rows).totals(scores, groups)

    def _expanded(self, expansion: Expansion, scores: list[Floats], groups: Grouping) -> Floats:
        plain, scaled = self.before(expansion, scores)
        variances = plain._linearized(scaled, groups)
        size = max(1, BATCH_CELLS // (4 * len(expansion.sizes)))
        for chosen, batch in groups.batches(size):
            for at, each in enumerate(scores):
                products = partial(self.products, scores=each, groups=batch)
                variances[chosen, at] = expansion.variances(variances[chosen, at], products)
        return variances

    def _pulled_back(
        self, values: Sequence[Floats], groups: Grouping
    ) -> Iterator[tuple[Floats, Floats]]:
        """For each group and array in turn: the scores w·v as scores on the whole sample's base
        weights, and values whose squares sum to the variance of responding that those miss.
        """
        unseen = self._unseen
        for group in range(groups.count):
            weights = np.where(groups.codes == group, self.weights, 0.0)
            for column in values:
                own = np.where(weights != 0, weights * column, 0.0)
                scores, responses = pull_back(self.steps, self.in_sample(own))
                missed = [] if unseen is None else [np.sqrt(unseen) * each for each in responses]
                yield scores, np.concatenate([np.empty(0), *missed])
