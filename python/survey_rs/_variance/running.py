"""The variances of a whole curve of totals, without a pass over the rows for each point."""

from dataclasses import dataclass, replace

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames import Floats, Indices
from survey_rs._jobs import check_cancelled, thread_count
from survey_rs._variance.expansion import Columns, Expansion, Products
from survey_rs._variance.groups import Grouping
from survey_rs._variance.scheme import Scheme
from survey_rs._variance.totals import BATCH_CELLS

#: Where each point takes a pass over the sample, this many rows in all take about a minute.
MAX_PASSED_ROWS = 4_000_000_000


@dataclass(frozen=True, eq=False)
class RunningValues:
    """Values for some `rows` of a scheme, in order, at each point of a curve.

    The rows before a point's stop have their `settled` values, and the rest the point's `pending`.
    """

    rows: Indices
    settled: Floats
    #: Per point, in ascending order of the stops.
    stops: Indices
    pending: Floats

    def write(self, point: int, values: Floats) -> None:
        """Puts one point's values among those of all the scheme's rows."""
        stop = self.stops[point]
        values[self.rows[:stop]] = self.settled[:stop]
        values[self.rows[stop:]] = self.pending[point]

    def variances(
        self, scheme: Scheme, factors: Floats | None = None, pulled_back: Floats | None = None
    ) -> Floats:
        """By linearization, of each point's Σ w·v·`factors`, with more factors `pulled_back`."""
        own = scheme.take(self.rows)
        weights = own.weights if factors is None else own.weights * factors.take(self.rows)
        if not scheme.steps:
            return self._without_steps(own, weights)
        if not (expansions := scheme.expansions(pulled_back)):
            return self._point_by_point(scheme, factors, pulled_back)
        return np.sum([self._expanded(each, own, weights) for each in expansions], axis=0)

    def _expanded(self, expansion: Expansion, own: Scheme, weights: Floats) -> Floats:
        plain, (scaled,) = own.before(expansion, [weights])
        variances = self._without_steps(plain, scaled)
        size = max(1, BATCH_CELLS // (8 * len(expansion.sizes)))
        for start in range(0, len(variances), size):
            check_cancelled()
            points = slice(start, start + size)
            batch = replace(self, stops=self.stops[points], pending=self.pending[points])
            variances[points] = expansion.variances(
                variances[points], batch._products(own, weights)
            )
        return variances

    def _without_steps(self, own: Scheme, weights: Floats) -> Floats:
        scores = weights * self.settled, weights, self.stops, self.pending
        with own.structure.naming_strata():
            return _core.running_variances(own, *scores, thread_count())

    def _products(self, own: Scheme, weights: Floats) -> Products:
        """Each point's products with any columns, from the totals between one stop and the next."""
        sizes, early = np.diff(self.stops, prepend=0, append=len(self.rows)), weights * self.settled
        between = Grouping(np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes), len(sizes))

        def products(columns: Columns) -> Floats:
            columns = columns.take(own.rows)
            before = np.cumsum(columns.totals(early, between)[:-1], axis=0)
            after = np.cumsum(columns.totals(weights, between)[:0:-1], axis=0)[::-1]
            return before + self.pending[:, None] * after

        return products

    def _point_by_point(
        self, scheme: Scheme, factors: Floats | None, pulled_back: Floats | None
    ) -> Floats:
        count, height = len(self.stops), len(scheme.sample_weights)
        if count * height > MAX_PASSED_ROWS:
            raise SurveyError(
                f"With so many calibration totals, each of {count:,} times takes a pass over "
                f"{height:,} rows. Choose fewer in at=, or call bootstrap() on the design."
            )
        variances, values = np.empty(count), np.zeros(len(scheme.weights))
        for point in range(count):
            check_cancelled()
            self.write(point, values)
            scaled = values if factors is None else values * factors
            variances[point] = scheme.variances([scaled], None, pulled_back)[0, 0]
        return variances
