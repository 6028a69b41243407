"""The variances of a whole curve of totals, without a pass over the rows for each point."""

from dataclasses import dataclass, replace

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames import Floats, Indices
from survey_rs._jobs import check_cancelled, thread_count
from survey_rs._variance.expansion import Columns, Products
from survey_rs._variance.groups import NO_GROUP, Grouping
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
        weights = scheme.weights.take(self.rows)
        if factors is not None:
            weights *= factors.take(self.rows)
        if not scheme.steps:
            return self._without_steps(scheme, weights)
        if (expansion := scheme.expansion(pulled_back)) is None:
            return self._point_by_point(scheme, factors, pulled_back)
        places = scheme.row_numbers.take(self.rows)
        scaled = weights if pulled_back is None else weights * pulled_back[places]
        variances = self._without_steps(scheme, scaled)
        size = max(1, BATCH_CELLS // (8 * len(expansion.sizes)))
        for start in range(0, len(variances), size):
            check_cancelled()
            points = slice(start, start + size)
            batch = replace(self, stops=self.stops[points], pending=self.pending[points])
            variances[points] = expansion.variances(
                variances[points], batch._products(scheme, weights)
            )
        return variances

    def _without_steps(self, scheme: Scheme, weights: Floats) -> Floats:
        scores = weights * self.settled, weights, self.stops, self.pending
        with scheme.structure.naming_strata():
            return _core.running_variances(scheme.take(self.rows), *scores, thread_count())

    def _products(self, scheme: Scheme, weights: Floats) -> Products:
        """Each point's products with any columns, from the totals between one stop and the next."""
        places, height = scheme.row_numbers.take(self.rows), len(scheme.sample_weights)
        sizes = np.diff(self.stops, prepend=0, append=len(self.rows))
        codes, (early, late) = np.full(height, NO_GROUP), np.zeros((2, height))
        codes[places] = np.repeat(np.arange(len(sizes)), sizes)
        early[places], late[places] = weights * self.settled, weights
        between = Grouping(codes, len(sizes))

        def products(columns: Columns) -> Floats:
            before = np.cumsum(columns.totals(early, between)[:-1], axis=0)
            after = np.cumsum(columns.totals(late, between)[:0:-1], axis=0)[::-1]
            return before + self.pending[:, None] * after

        return products

    def _point_by_point(
        self, scheme: Scheme, factors: Floats | None, pulled_back: Floats | None
    ) -> Floats:
        count, height = len(self.stops), len(scheme.sample_weights)
        if count * height > MAX_PASSED_ROWS:
            raise SurveyError(
                f"With these adjusted weights, each of {count:,} times takes a pass over "
                f"{height:,} rows. Choose fewer in at=, or call bootstrap() on the design."
            )
        variances, values = np.empty(count), np.zeros(len(scheme.weights))
        for point in range(count):
            check_cancelled()
            self.write(point, values)
            scaled = values if factors is None else values * factors
            variances[point] = scheme.variances([scaled], None, pulled_back)[0, 0]
        return variances
