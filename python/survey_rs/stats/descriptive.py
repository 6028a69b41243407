"""Means, totals, quantiles and distribution functions, written once for every kind of sample."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError
from survey_rs._frames import Columns, Outcome, Points, read_points
from survey_rs._frames.columns import as_list
from survey_rs._inference import Estimate, Labelled
from survey_rs.plots.survival import SurvivalTable
from survey_rs.stats.distribution import quantiles
from survey_rs.stats.estimator import Estimator, check_size, totals_of, with_labels
from survey_rs.stats.observed import Distributed
from survey_rs.stats.standardize import Standard
from survey_rs.stats.survival_table import tabulate_survival
from survey_rs.terms.response import Event


class Descriptive(Estimator):
    """An estimator that knows the whole distribution of its outcomes."""

    __slots__ = ()

    def mean(
        self,
        y: Columns | None = None,
        by: Columns | None = None,
        *,
        standardize: Standard | None = None,
        details: bool = False,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """The population's mean, Σ w y / Σ w, or each level's share.

        Args:
            y: Names, selectors or expressions. Each uses the rows where it is known. A result that
                was fitted to its outcomes takes all of them by default.
            by: Names, selectors or expressions, whose combinations are the groups.
            standardize: A standard population, `{column: {level: share or count}}`. Each group then
                gets Σ W ȳ / Σ W over those levels. Several columns cross, and rows with a null in
                one are left out.
            details: Whether to add `cases` (the rows in a share's level), `deff` (against simple
                random sampling with replacement), `effective_n` and `cv`.
            confidence: The level of the intervals.

        Returns:
            The columns of `by`, then `variable`, `level`, `estimate`, `se`, `lower`, `upper`, `df`
            and `n`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> design.mean("api00", by="stype")["estimate"].round().to_list()
            [674.0, 626.0, 637.0]
            >>> standard = {"stype": {"E": 4421, "H": 755, "M": 1018}}
            >>> table = design.mean("api00", by="awards", standardize=standard, details=True)
            >>> table.select("awards", pl.col("estimate", "deff").round(1)).rows()
            [('No', 643.6, 1.9), ('Yes', 677.2, 1.0)]
        """
        return self._means(y, by, standardize, details, confidence)

    def total(
        self,
        y: Columns | None = None,
        by: Columns | None = None,
        *,
        details: bool = False,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """The population's total, Σ w y, or each level's count.

        Args:
            y: As in `mean`.
            by: As in `mean`.
            details: As in `mean`.
            confidence: The level of the intervals.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> design.total("awards").select("level", pl.col("estimate").round()).rows()
            [('No', 2236.0), ('Yes', 3958.0)]
        """
        return self._tabulate(totals_of, y, by, confidence, details=details)

    def quantile(
        self,
        y: Columns | Points | None = None,
        q: Points | None = None,
        by: Columns | None = None,
        *,
        details: bool = False,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """inf{t : F(t) ≥ q}, with Woodruff's interval; `se` is its width over twice the t value.

        Args:
            y: As in `mean`. Where it has a default, `quantile(0.5)` leaves it out.
            q: A share of the population, or a list of them.
            by: As in `mean`.
            details: As in `mean`.
            confidence: The level of the intervals.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> design.quantile("api00", [0.25, 0.75])["estimate"].to_list()
            [565.0, 756.0]
        """
        outcomes, given = _with_points("q", y, q)
        shares = read_points("q", given).to_list()

        def rows(observed: Distributed) -> Iterator[Labelled]:
            check_size(observed, len(shares))
            return _at_points(observed, "q", shares, quantiles(observed, shares, confidence))

        return self._tabulate(rows, outcomes, by, confidence, details=details)

    def cdf(
        self,
        y: Columns | Points | None = None,
        at: Points | None = None,
        by: Columns | None = None,
        *,
        details: bool = False,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """F(at), the share of the population with y ≤ at.

        Args:
            y: As in `mean`. Where it has a default, `cdf(600)` leaves it out.
            at: A value of y, or a list of them.
            by: As in `mean`.
            details: As in `mean`.
            confidence: The level of the intervals.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> round(design.cdf("api00", 600)["estimate"][0], 2)
            0.33
        """
        outcomes, given = _with_points("at", y, at)
        shown = read_points("at", given).to_list()

        def rows(observed: Distributed) -> Iterator[Labelled]:
            points = observed.cutoffs(given)
            check_size(observed, len(points))
            by_group = [np.broadcast_to(point, observed.count) for point in points]
            return _at_points(observed, "at", shown, observed.reported_below(by_group))

        return self._tabulate(rows, outcomes, by, confidence, details=details)

    def survival(
        self,
        time: Outcome,
        *,
        status: Outcome,
        at: Points | None = None,
        by: Columns | None = None,
        event: Event = None,
        confidence: float = 0.95,
    ) -> SurvivalTable:
        """Kaplan and Meier's weighted estimate of the share with no event by each time.

        It assumes that those who were censored fare like those who were followed further.

        Args:
            time: The time to the event or to censoring: numbers, or a duration, which counts days.
            status: Whether the event was seen: Boolean, 0/1, or two labels or codes.
            at: A time, or a list of them. By default 0, every event time and the end of follow-up.
            by: As in `mean`.
            event: The label or code of the event, unless it is plain, as "yes" and "dead" are.
            confidence: The level of the intervals.

        Returns:
            The table of `cdf`, with the rows `at_risk` and the `events` so far. It has a `plot`.

        Examples:
            >>> frame = pl.DataFrame({"years": [1, 2, 3, 4], "died": [1, 0, 1, 0]})
            >>> sv.Design(frame).survival("years", status="died")["at", "estimate"].rows()
            [(0.0, 1.0), (1.0, 0.75), (3.0, 0.375), (4.0, 0.375)]
        """
        table = SurvivalTable(tabulate_survival(self, time, status, event, at, by, confidence))
        table.has_every_step = at is None
        return table


def _at_points(
    observed: Distributed, name: str, points: list[float], estimates: Iterable[Estimate]
) -> Iterator[Labelled]:
    for estimate, point in with_labels(observed, estimates, points):
        yield Labelled(observed.variable.name, estimate, observed.counts, point=(name, point))


def _with_points(name: str, y: Any, points: Points | None) -> tuple[Columns | None, Points]:
    """The outcomes and the points, where a single argument is the points."""
    if points is not None:
        return y, list(points) if isinstance(points, Iterator) else points
    if y is None or any(isinstance(item, str | pl.Expr) for item in as_list(y)):
        raise SurveyError(f"Give {name}: a number, or a list of them.")
    return None, y
