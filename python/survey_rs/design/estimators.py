"""Means, totals, ratios, quantiles and distribution functions, for all groups at once."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, check_number
from survey_rs._frames import (
    Bools,
    Columns,
    Floats,
    Predictors,
    column,
    column_names,
    evaluate,
    read_cutoffs,
    read_numbers,
    read_points,
)
from survey_rs._frames.wording import outcome_label
from survey_rs._jobs import thread_count
from survey_rs.design.results import Domains, Estimates, critical_value, interval, tidy
from survey_rs.design.scheme import BATCH_CELLS, Grouping, Scheme

MAX_RESULT_ROWS = 10_000_000


@dataclass(frozen=True, eq=False)
class Cells:
    """A scheme's rows in groups, less those that an analysis leaves out."""

    scheme: Scheme
    groups: Grouping

    @classmethod
    def of(cls, scheme: Scheme, groups: Grouping, known: Bools | None = None) -> Self:
        used = scheme.weights > 0 if known is None else known & (scheme.weights > 0)
        codes = groups.codes if used.all() else np.where(used, groups.codes, _NO_GROUP)
        return cls(scheme, Grouping(codes, groups.count))

    @cached_property
    def sizes(self) -> tuple[np.ndarray, np.ndarray, Floats]:
        """Per group: rows, clusters and degrees of freedom."""
        return self.scheme.sizes(self.groups)

    def per_row(self, values: Floats) -> Floats:
        """Each row's entry of a per-group array; arbitrary for a row that is left out."""
        if len(values) == 1:
            return np.broadcast_to(values, len(self.groups.codes))
        return values.take(self.groups.codes, mode="clip")

    def ratios(self, values: Iterable[Floats], over: Floats | None) -> tuple[Floats, Floats]:
        """Σ w v / Σ w x, or Σ w v with no `over`, and its standard error, by group and array."""
        replicated = self.scheme.replicate_count * self.groups.count
        size = max(1, BATCH_CELLS // max(len(self.groups.codes), replicated))
        parts = [self._ratios(batch, over) for batch in _batched(values, size)]
        estimate, variance = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
        unknown = (self.sizes[1] <= 1)[:, None] | np.isnan(estimate)
        return estimate, np.where(unknown, np.nan, np.sqrt(variance))

    def means(self, values: Iterable[Floats]) -> tuple[Floats, Floats]:
        return self.ratios(values, np.ones(len(self.groups.codes)))

    def report(
        self, name: str, estimate: Floats, se: Floats, confidence: float, *, share: bool = False
    ) -> Estimates:
        n, _, df = self.sizes
        lower, upper = interval(estimate, se, df[:, None], confidence, share=share, n=n[:, None])
        return Estimates(name, estimate, se, lower, upper, df, n)

    def _ratios(self, values: list[Floats], over: Floats | None) -> tuple[Floats, Floats]:
        scheme, groups = self.scheme, self.groups
        if over is None:
            return scheme.totals(values, groups), scheme.variances(values, groups)
        totals = scheme.totals([*values, over], groups)
        estimate = _quotients(totals)
        if scheme.replication:
            replicates = scheme.replicate_totals([*values, over], groups)
            variance = scheme.spread(_quotients(replicates), estimate)
            if (still := variance <= (1e-12 * estimate) ** 2).any():
                # Where a group's weight moves and its rows differ, yet the ratio never changes,
                # the group lies within one of the clusters that the replicates stand for.
                moves = ~np.isclose(replicates[..., -1], totals[:, -1], rtol=1e-9, atol=0).all(0)
                gaps = scheme.totals(
                    [np.abs(e) for e in self._residuals(values, over, estimate)], groups
                )
                variance[
                    still & np.reshape(moves, (-1, 1)) & (gaps > 1e-9 * np.abs(totals[:, :-1]))
                ] = np.nan
            return estimate, variance
        variance = scheme.variances(self._residuals(values, over, estimate), groups)
        with np.errstate(divide="ignore", invalid="ignore"):
            return estimate, variance / totals[:, -1:] ** 2

    def _residuals(self, values: list[Floats], over: Floats, ratios: Floats) -> list[Floats]:
        centres = np.nan_to_num(ratios).T
        return [v - self.per_row(c) * over for v, c in zip(values, centres, strict=True)]


@dataclass(frozen=True, eq=False)
class Request:
    """What was asked of a design: which variables, in which groups, at what confidence."""

    scheme: Scheme
    outcomes: list[pl.Series]
    domains: Domains
    confidence: float

    @classmethod
    def read(
        cls,
        frame: pl.DataFrame,
        scheme: Scheme,
        design_columns: Collection[str],
        y: Columns,
        by: Columns | None,
        confidence: float,
    ) -> Self:
        check_number("confidence", confidence, 0, 1)
        groups = column_names(frame, by, "by", skip=design_columns)
        outcomes = read_outcomes(frame, y, skip={*design_columns, *groups})
        return cls(scheme, outcomes, Domains.read(frame, groups), confidence)

    def run(self, estimator: "Estimator") -> pl.DataFrame:
        return tidy(self.domains, [estimator(self, series) for series in self.outcomes])

    def cells(self, name: str, known: Bools | None, width: int = 1) -> Cells:
        if (rows := width * self.domains.groups.count) > MAX_RESULT_ROWS:
            raise SurveyError(
                f"The result for {name!r} would have {rows:,} rows; the limit is "
                f"{MAX_RESULT_ROWS:,}. Use fewer groups, levels or points."
            )
        cells = Cells.of(self.scheme, self.domains.groups, known)
        if not cells.sizes[0].any():
            raise SurveyError(f"Column {name!r} has no known value in a row of positive weight.")
        return cells


Estimator: TypeAlias = Callable[[Request, pl.Series], Estimates]


def read_outcomes(frame: pl.DataFrame, y: Columns, skip: Collection[str] = ()) -> list[pl.Series]:
    """The values of each name, selector or expression in `y`."""
    items = [y] if isinstance(y, str | pl.Expr) or not isinstance(y, Iterable) else list(y)
    outcomes = []
    for item in items:
        if isinstance(item, pl.Expr) and not item.meta.is_column_selection():
            values = evaluate(frame, item)
            outcomes.append(values.alias(outcome_label(item, values.name)))
        else:
            outcomes += [column(frame, name) for name in column_names(frame, item, "y", skip)]
    names = [series.name for series in outcomes]
    if not names:
        raise SurveyError("y selects no column.")
    if twice := [name for name in set(names) if names.count(name) > 1]:
        raise SurveyError(f"Two outcomes are named {twice[0]!r}. Tell them apart with .alias().")
    return outcomes


def mean(request: Request, series: pl.Series) -> Estimates:
    cells, values, levels = _measure(request, series)
    estimate, se = cells.means(values)
    share = bool(levels) or _is_binary(series)
    result = cells.report(series.name, estimate, se, request.confidence, share=share)
    return replace(result, levels=levels)


def total(request: Request, series: pl.Series) -> Estimates:
    cells, values, levels = _measure(request, series)
    estimate, se = cells.ratios(values, None)
    # With no known value, a total of zero would be a guess.
    estimate[cells.sizes[0] == 0] = np.nan
    return replace(cells.report(series.name, estimate, se, request.confidence), levels=levels)


def ratio_to(denominator: pl.Series) -> Estimator:
    over, known = _known_numbers(denominator)

    def estimator(request: Request, series: pl.Series) -> Estimates:
        cells, values, levels = _measure(request, series, known)
        result = cells.report(series.name, *cells.ratios(values, over), request.confidence)
        return replace(result, levels=levels)

    return estimator


def cdf_at(at: float | Sequence[float]) -> Estimator:
    at = list(at) if isinstance(at, Iterator) else at
    points = read_points("at", at)

    def estimator(request: Request, series: pl.Series) -> Estimates:
        y, known = _known_numbers(series)
        cells = request.cells(series.name, known, len(points))
        cutoffs = read_cutoffs(at, series.name, series.dtype)
        estimate, se = cells.means((y <= cutoff).astype(np.float64) for cutoff in cutoffs)
        result = cells.report(series.name, estimate, se, request.confidence, share=True)
        return replace(result, points=points)

    return estimator


def quantiles_at(q: float | Sequence[float]) -> Estimator:
    points = read_points("q", q)

    def estimator(request: Request, series: pl.Series) -> Estimates:
        y, known = _known_numbers(series)
        cells = request.cells(series.name, known, len(points))
        groups, (n, _, df) = cells.groups, cells.sizes
        functions = _core.Distributions(
            y, request.scheme.weights, groups.codes, groups.count, thread_count()
        )
        shares = np.tile(points.to_numpy(), (groups.count, 1))
        estimate = functions.quantile(shares)
        # F is 1 at the largest value, with no variance, so there the step below stands in.
        steps = np.where(functions.at(estimate) == 1, np.nextafter(estimate, -np.inf), estimate)
        share, share_se = cells.means((y <= cells.per_row(t)).astype(float) for t in steps.T)
        share = np.where(steps < estimate, shares, share)
        bounds = woodruff(functions, share, share_se, df, request.confidence, shares)
        return Estimates(series.name, estimate, *bounds, df, n, points=points)

    return estimator


def woodruff(
    functions: _core.Distributions,
    share: Floats,
    share_se: Floats,
    df: Floats,
    confidence: float,
    q: Floats,
) -> tuple[Floats, Floats, Floats]:
    """`se`, `lower` and `upper` of quantiles, from the interval for F at each, read back through F.

    An end that falls outside [0, 1] is unknown: the sample says nothing past its extremes.
    """
    t = critical_value(df[:, None], confidence)
    low, high = share - t * share_se, share + t * share_se
    # On tied values F's step can be wider than the interval, which then never looks below it.
    stuck = low > functions.below(functions.quantile(q))
    ends = np.where(stuck, np.clip(q - t * share_se, 0, low), low), high
    lower, upper = (functions.quantile(np.where((p < 0) | (p > 1), np.nan, p)) for p in ends)
    return (upper - lower) / (2 * t), lower, upper


_NO_GROUP = np.uint32(_core.NO_GROUP)


def _measure(
    request: Request, series: pl.Series, known: Bools | None = None
) -> tuple[Cells, Iterable[Floats], tuple[str, ...]]:
    """The rows to use, and the arrays to total: the values, or an indicator per level."""
    read = Predictors.learn(series.to_frame(), [series.name])
    (variable,), (values,) = read.variables, read.columns
    if read.has_nulls[0]:
        known = ~read.is_null(0) if known is None else known & ~read.is_null(0)
    cells = request.cells(series.name, known, max(1, len(variable.levels)))
    if not variable.is_category:
        return cells, [np.nan_to_num(values) if read.has_nulls[0] else values], ()
    indicators = ((values == code).astype(np.float64) for code in range(len(variable.levels)))
    return cells, indicators, variable.levels


def _known_numbers(series: pl.Series) -> tuple[Floats, Bools | None]:
    (values,), (has_nulls,) = read_numbers([series])
    return (np.nan_to_num(values), ~np.isnan(values)) if has_nulls else (values, None)


def _is_binary(series: pl.Series) -> bool:
    if not series.dtype.is_numeric():
        return series.dtype == pl.Boolean
    if series.min() != 0 or series.max() != 1:
        return False
    return series.cast(pl.Float64).drop_nans().drop_nulls().n_unique() == 2


def _quotients(totals: Floats) -> Floats:
    """The last axis divided by its final entry; NaN where that is zero."""
    divisor = totals[..., -1:]
    return totals[..., :-1] / np.where(divisor == 0, np.nan, divisor)


def _batched(values: Iterable[Floats], size: int) -> Iterator[list[Floats]]:
    source = iter(values)
    while batch := [column for _, column in zip(range(size), source, strict=False)]:
        yield batch
