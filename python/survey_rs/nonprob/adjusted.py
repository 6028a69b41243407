"""What the results of all three methods share: their estimates and their diagnostics."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_number, counted, held_warnings, warn
from survey_rs._frames import Columns, read_cutoffs, read_points
from survey_rs._jobs import using_threads
from survey_rs._models import Summarized
from survey_rs._models.summary import format_number
from survey_rs.design.estimators import MAX_RESULT_ROWS
from survey_rs.design.results import Domains
from survey_rs.nonprob import inference
from survey_rs.nonprob.balance import balance_table
from survey_rs.nonprob.domains import Partition
from survey_rs.nonprob.inference import Estimator, Report
from survey_rs.nonprob.weighting import Weighting, effective_size

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Adjusted(Summarized):
    """Estimates from volunteers, adjusted to a reference sample.

    Beside a design's columns, each table of estimates has:

    | Column | Meaning |
    | --- | --- |
    | `naive` | the volunteers' own estimate |
    | `se_reference`, `se_sample` | the parts of `se` that come from each sample |
    | `residual` | an estimate of what the method's own model leaves uncorrected |
    | `n_sample` | the volunteers in the group |
    """

    _threads: int | None

    def mean(
        self, y: Columns | None = None, by: Columns | None = None, *, confidence: float = 0.95
    ) -> pl.DataFrame:
        """The population's mean, or each level's share."""
        return self._means(y, by, confidence, total=False)

    def total(
        self, y: Columns | None = None, by: Columns | None = None, *, confidence: float = 0.95
    ) -> pl.DataFrame:
        """The population's total, or each level's count."""
        return self._means(y, by, confidence, total=True)

    def quantile(
        self,
        y: Columns | float | Sequence[float] | None = None,
        q: float | Sequence[float] | None = None,
        by: Columns | None = None,
        *,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """inf{t : F(t) ≥ q}, with Woodruff's interval. `quantile(0.5)` leaves out `y`."""
        names, points = _with_points("q", y, q)

        def report(estimator: Estimator, partition: Partition) -> Report:
            return inference.quantiles(estimator, partition, points, confidence)

        return self._estimate(report, names, by, confidence, len(points))

    def cdf(
        self,
        y: Columns | float | Sequence[float] | None = None,
        at: float | Sequence[float] | None = None,
        by: Columns | None = None,
        *,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """F(at), the share of the population with y ≤ at."""
        names, points = _with_points("at", y, at)

        def report(estimator: Estimator, partition: Partition) -> Report:
            count = partition.reference.count
            variable = estimator.outcome.variable
            cutoffs = read_cutoffs(y if at is None else at, variable.name, variable.dtype)  # type: ignore[arg-type]
            columns = [estimator.shares_below(partition, np.full(count, t)) for t in cutoffs]
            return inference.summarize(estimator, partition, columns, confidence, True, points)

        return self._estimate(report, names, by, confidence, len(points))

    @property
    def overlap(self) -> pl.DataFrame:
        """Per variable, the shares of the reference's weight that no volunteer matches.

        They are at `unseen_levels` (`unseen_share`), null where no volunteer is (`null_share`), or
        beyond the volunteers' range (`outside_share`).
        """
        return self._weighting.samples.overlap.clone()

    @property
    def balance(self) -> pl.DataFrame:
        """Each predictor's mean or share in the `sample`, once `weighted`, and in the `reference`.

        `before` and `after` are the gaps to the reference, in its standard deviations.
        """
        return self._balance.clone()

    @property
    def effective_size(self) -> float:
        """Kish's (Σ d)² / Σ d²: how many equally weighted volunteers the sample is worth."""
        return effective_size(self._weighting.weights)

    def plot(self) -> "Figure":
        """The balance and the overlap, and for a model of y its fit and what it changes."""
        from survey_rs.plots.matching import plot_diagnostics

        with using_threads(self._threads):
            return plot_diagnostics(self.balance, self._weighting, *self._outcome_panels())

    @property
    @abstractmethod
    def _weighting(self) -> Weighting:
        """The weights that the diagnostics describe."""

    @abstractmethod
    def _request(
        self, y: Columns | None, by: Columns | None
    ) -> tuple[Domains, list[tuple[Estimator, Partition]]]: ...

    def _outcome_panels(self) -> tuple[pl.DataFrame | None, pl.DataFrame | None]:
        """For the plot: the estimates, and the held-out outcomes by band of their predictions."""
        return None, None

    def _check_totals(self) -> None:
        if self._weighting.samples.population_size is None:
            raise SurveyError(
                "Totals need the population's size, which the reference weights do not give: they "
                "average about 1, or sum to no more than the sample's size. Pass population_size=."
            )

    @cached_property
    def _balance(self) -> pl.DataFrame:
        return balance_table(self._weighting)

    def _facts(self) -> str:
        samples, gaps = (
            self._weighting.samples,
            self._balance.select(pl.col("before", "after").abs()),
        )
        before, after = (format_number(round(gap or 0.0, 3)) for gap in gaps.max().row(0))
        size = samples.population_size
        population = "unknown size" if size is None else format_number(size)
        unmatched = samples.overlap.select(pl.selectors.float()).to_numpy().sum(1).max()
        weighted = int(np.count_nonzero(samples.reference_weights))
        outside = int(np.count_nonzero(~samples.sources.in_scope))
        scope = f" ({outside:,} outside the reference's subset left out)" * bool(outside)
        return (
            f"{counted(samples.height, 'volunteer')}{scope}, worth {self.effective_size:,.0f} once "
            f"weighted; {counted(weighted, 'reference row')}, for a "
            f"population of {population}\n"
            f"Propensity: {self._weighting.name}\n"
            f"Largest gap in a predictor, in standard deviations: {before} before, {after} after\n"
            f"Largest share of the reference that a predictor leaves unmatched: {unmatched:.1%}"
        )

    def _means(
        self, y: Columns | None, by: Columns | None, confidence: float, total: bool
    ) -> pl.DataFrame:
        def report(estimator: Estimator, partition: Partition) -> Report:
            outcome = estimator.outcome
            columns = [estimator.means(partition, level, total) for level in range(outcome.width)]
            share = outcome.is_share and not total
            return inference.summarize(estimator, partition, columns, confidence, share)

        if total:
            self._check_totals()
        return self._estimate(report, y, by, confidence, 1)

    def _estimate(
        self,
        report: Callable[[Estimator, Partition], Report],
        y: Columns | None,
        by: Columns | None,
        confidence: float,
        points: int,
    ) -> pl.DataFrame:
        check_number("confidence", confidence, 0, 1)
        with using_threads(self._threads):
            domains, pairs = self._request(y, by)
            rows = points * domains.groups.count * max(e.outcome.width for e, _ in pairs)
            if rows > MAX_RESULT_ROWS:
                raise SurveyError(
                    f"The result would have {rows:,} rows; the limit is {MAX_RESULT_ROWS:,}. Use "
                    "fewer groups, levels or points."
                )
            reports = [report(*pair) for pair in pairs]
            sizes = np.array([partition.sample_sizes[1] for _, partition in pairs]).min(0)
        if (sizes >= 2).all():
            return inference.table(domains, reports)
        return _flagged(domains, reports, sizes)


def _flagged(domains: Domains, reports: list[Report], clusters: np.ndarray) -> pl.DataFrame:
    """The table, with one warning that gives the cause in place of its general one."""
    quiet = copy_context()
    quiet.run(held_warnings.set, [])
    table = quiet.run(inference.table, domains, reports)
    causes = {"no volunteers": clusters == 0, "volunteers from one cluster": clusters == 1}
    found = [
        f"{cause} for {domains.describe(which)}" for cause, which in causes.items() if which.any()
    ]
    warn(
        f"There are {', and '.join(found)}. Nothing can check an estimate there, so its interval "
        "is null. Merge groups, or check that both files label them alike."
    )
    return table


def _with_points(
    name: str, y: Columns | float | Sequence[float] | None, points: float | Sequence[float] | None
) -> tuple[Columns | None, pl.Series]:
    if points is not None:
        return y, read_points(name, points)  # type: ignore[return-value]
    if y is None or isinstance(y, str | pl.Expr):
        raise SurveyError(f"Give {name}: a number, or a list of them.")
    return None, read_points(name, y)  # type: ignore[arg-type]
