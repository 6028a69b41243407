"""Any statistic, and any comparison of groups, written once for every kind of sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_choice, check_number, listing, warn
from survey_rs._frames import Columns, Floats, Outcome, frame_of
from survey_rs._inference import MAX_RESULT_ROWS, Domains, Estimate, Labelled, covariance, tidy
from survey_rs._inference.baseline import Baseline, MakeBaseline
from survey_rs._inference.intervals import logarithmic
from survey_rs._inference.tables import free_name
from survey_rs._jobs import using_threads
from survey_rs._variance import Intervals
from survey_rs.stats.association import Association, tabulate_tests
from survey_rs.stats.banner import Banner, Multiplicity, Rows, read_items
from survey_rs.stats.observed import Observed
from survey_rs.stats.standardize import Standard, StandardPopulation
from survey_rs.stats.statistic import Request, Statistic
from survey_rs.stats.table import Table

#: A comparison holds the covariance of all its groups, and a column of deviations for each pair.
MAX_COMPARED_GROUPS, MAX_PAIRS = 1_000, 20_000


class Estimator(ABC):
    """A kind of sample says what its groups and outcomes are, and how it observes a column."""

    __slots__ = ()
    #: The threads that the result was fitted with.
    _threads: int | None

    def estimate(
        self,
        *,
        by: Columns | None = None,
        details: bool = False,
        confidence: float = 0.95,
        **named: Statistic,
    ) -> pl.DataFrame:
        """Any statistics from `sv.stats`, with a row for each name and group.

        Args:
            by: As in `mean`.
            details: As in `mean`.
            confidence: The level of the intervals.
            **named: The statistics. Their names go in the column `variable`.

        Returns:
            The table of `mean`, and `p_value`, which tests that the statistic is zero.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> gain = sv.stats.mean("api00") - sv.stats.mean("api99")
            >>> design.estimate(gain=gain).select(pl.col("estimate", "se").round(1)).row(0)
            (32.9, 2.1)
        """
        with self._request(by, confidence) as request:
            keys, results = request.domains.keys, request.evaluate(named)
            return self._tidy(request, keys, results, tested=True, details=details)

    def covariance(self, *, confidence: float = 0.95, **named: Statistic) -> Floats:
        """The covariance matrix of statistics from `sv.stats`, in the order given.

        Args:
            confidence: That of Woodruff's intervals, from which a quantile's variance comes.
            **named: The statistics. For one of a group, use its `where=`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> design.covariance(now=sv.stats.mean("api00"), then=sv.stats.mean("api99")).round()
            array([[ 91.,  94.],
                   [ 94., 102.]])
        """
        with self._request(None, confidence) as request:
            matrix = covariance([result.estimate for result in request.evaluate(named)])
        if unknown := [
            name for name, v in zip(named, matrix.diagonal(), strict=True) if np.isnan(v)
        ]:
            warn(
                f"{listing(unknown)} is undefined, or has no variance. Its row and column are NaN."
            )
        return matrix

    def compare(
        self,
        y: Columns | Statistic | None = None,
        by: Columns | None = None,
        *,
        against: Any = None,
        scale: Literal["difference", "ratio"] = "difference",
        standardize: Standard | None = None,
        details: bool = False,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """Differences or ratios between groups, allowing for their covariance.

        Args:
            y: As in `mean`, to compare means or shares; or a statistic from `sv.stats`.
            by: As in `mean`.
            against: The level of `by` that each other group is compared with, as a tuple if `by`
                has several columns. By default, each group is compared with every earlier one.
            scale: `"difference"`, or `"ratio"`, whose interval and test are on the log scale.
            standardize: As in `mean`, to compare standardized means or shares.
            details: As in `mean`.
            confidence: The level of the intervals.

        Returns:
            The table of `mean`, with the other group in `against`, the rows of both in `n`, and a
            `p_value` for equal groups. The p-values are not adjusted for their number.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> table = design.compare("api00", by="stype", against="E")
            >>> table.select("stype", "against", pl.col("estimate", "se").round(1)).rows()
            [('H', 'E', -48.6, 19.9), ('M', 'E', -37.8, 20.8)]
        """
        check_choice("scale", scale, ("difference", "ratio"))
        with self._request(by, confidence) as request:
            groups, others = _pairs(request.domains, against)
            if not isinstance(y, Statistic):
                results = self._each_mean(request, y, standardize, means_of)
            elif standardize is None:
                results = request.evaluate({repr(y): y})
            else:
                raise SurveyError("standardize needs columns as y, and not a statistic.")

            def contrast(result: Labelled) -> Labelled:
                group, other = result.estimate.take(groups), result.estimate.take(others)
                is_ratio = scale == "ratio"
                estimate = replace(group / other, bounds=logarithmic) if is_ratio else group - other
                if make := result.estimate.baseline:
                    baseline = partial(
                        _of_pairs, make, result.estimate.values, groups, others, is_ratio
                    )
                    estimate = replace(estimate, baseline=baseline)
                counts = {name: n[groups] + n[others] for name, n in result.counts.items()}
                return replace(result, estimate=estimate, counts=counts)

            keys = _pair_keys(request.domains.keys, groups, others)
            return self._tidy(request, keys, map(contrast, results), tested=True, details=details)

    def table(
        self,
        y: Rows | None = None,
        by: Columns | None = None,
        *,
        multiplicity: Multiplicity = "row",
        confidence: float = 0.95,
    ) -> Table:
        """A journal's Table 1 or a pollster's banner: means and shares, bases, tests and letters.

        Args:
            y: As in `mean`. A multi-select question is a dict from its title to its Boolean
                columns, alone or in the list. Each option counts the rows where it is not null.
            by: Names, selectors or expressions. Each makes columns of its own, beside the overall
                one, which also has the rows where `by` is null.
            multiplicity: The pairs over which Holm's rule limits the chance of a false letter:
                all in a `"row"`, or those of a row under one `"by"`; or `"none"`.
            confidence: The level of the intervals. Letters are at one less this.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> table = design.table(["api00", "awards"], by="stype")
            >>> table.frame.filter(level="Yes")["group", "letter", "higher_than"].rows()
            [(None, None, None), ('E', 'A', 'B C'), ('H', 'B', None), ('M', 'C', None)]
        """
        check_choice("multiplicity", multiplicity, ("row", "by", "none"))
        with self._request(None, confidence) as request:
            each_by = [self._domains(item) for item in self._by_items(by)]
            banner = Banner.of(request, each_by, multiplicity, rated=self._intervals == "nchs")
            # A selector in y passes over the columns of every by.
            names = frame_of(domains.keys.to_series().clear() for domains in each_by)
            skipped = replace(request.domains, keys=names)
            return banner.table(read_items(y, lambda columns: self._outcomes(columns, skipped)))

    @abstractmethod
    def _by_items(self, by: Columns | None) -> Sequence[Outcome]:
        """A name or an expression for each column that `by` stands for."""

    @property
    @abstractmethod
    def _intervals(self) -> Intervals:
        """The rule that the design asked for."""

    def test(self, y: Columns | None = None, by: Columns | None = None) -> pl.DataFrame:
        """Whether each outcome's mean, or the shares of its levels, differ between groups.

        It is Rao and Scott's F test, which with a single difference is that of `compare`. Under
        `intervals="classic"` or `"nchs"` it is R's `svychisq`, or for a number the Wald test of a
        linear model. Rows where `y` or `by` is null are left out.

        Args:
            y: As in `mean`.
            by: As in `mean`.

        Returns:
            A row per outcome: `variable`, `f`, `df_numerator`, `df_denominator`, `p_value`, `n`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> design.test(["api00", "awards"], by="stype")["p_value"].round(3).to_list()
            [0.032, 0.0]
        """
        if isinstance(y, Mapping):
            raise SurveyError("test takes columns. List the question's options, or use table().")
        with self._request(by, 0.95) as request:
            domains = request.domains
            if domains.groups.count < 2:
                raise SurveyError("There is nothing to test. Give a by of two groups or more.")
            each = (self._observe([item], domains, None) for item in self._outcomes(y, domains))
            return tabulate_tests(Association.of(observed, domains) for observed in each)

    @abstractmethod
    def _domains(self, by: Columns | None) -> Domains: ...

    @abstractmethod
    def _outcomes(self, y: Columns | None, domains: Domains) -> Sequence[Outcome]:
        """A name or an expression for each outcome that `y` stands for."""

    @abstractmethod
    def _observe(
        self, columns: Sequence[Outcome], domains: Domains, where: Outcome | None
    ) -> Observed: ...

    def _observe_subgroups(
        self, outcome: Outcome, domains: Domains, subgroups: Domains
    ) -> Observed | None:
        """The outcome in each group's part of each of `subgroups`, if one pass gives them all."""
        return None

    def _explain_gaps(self, domains: Domains, seen: Sequence[Observed]) -> str | None:
        """Why some of these groups have no interval, if the general causes would mislead."""
        return None

    @contextmanager
    def _request(self, by: Columns | None, confidence: float) -> Iterator[Request]:
        check_number("confidence", confidence, 0, 1)
        with using_threads(self._threads):
            yield Request(self._observe, self._domains, self._domains(by), confidence)

    def _tabulate(
        self,
        rows: Callable[[Any], Iterable[Labelled]],
        y: Columns | None,
        by: Columns | None,
        confidence: float,
        beside: Sequence[Outcome] = (),
        details: bool = False,
    ) -> pl.DataFrame:
        """The table of each outcome's `rows`, observed together with the columns `beside` it."""
        with self._request(by, confidence) as request:
            results = self._each(request, rows, y, beside)
            return self._tidy(request, request.domains.keys, results, tested=False, details=details)

    def _means(
        self,
        y: Columns | None,
        by: Columns | None,
        standardize: Standard | None,
        details: bool,
        confidence: float,
    ) -> pl.DataFrame:
        with self._request(by, confidence) as request:
            results = self._each_mean(request, y, standardize, _reported_means)
            return self._tidy(request, request.domains.keys, results, tested=False, details=details)

    def _each_mean(
        self,
        request: Request,
        y: Columns | None,
        standardize: Standard | None,
        rows: Callable[[Any], Iterable[Labelled]],
    ) -> Iterator[Labelled]:
        if standardize is None:
            yield from self._each(request, rows, y)
            return
        population = StandardPopulation.read(standardize, request)
        for outcome in self._outcomes(y, request.domains):
            together = self._observe_subgroups(outcome, request.domains, population.domains)
            cells = [together] if together else population.observe(request, outcome)
            check_size(cells[0], len(cells[0].variable.levels))
            yield from population.means(request, cells)

    def _each(
        self,
        request: Request,
        rows: Callable[[Any], Iterable[Labelled]],
        y: Columns | None,
        beside: Sequence[Outcome] = (),
    ) -> Iterator[Labelled]:
        for outcome in self._outcomes(y, request.domains):
            observed = request.observe([outcome, *beside], None)
            check_size(observed, len(observed.variable.levels))
            yield from rows(observed)

    def _tidy(
        self,
        request: Request,
        keys: pl.DataFrame,
        results: Iterable[Labelled],
        *,
        tested: bool,
        details: bool = False,
    ) -> pl.DataFrame:
        if not isinstance(details, bool | np.bool_):
            raise SurveyError(f"details must be True or False; got {details!r}.")
        rated = self._intervals == "nchs"
        table, gaps = tidy(
            keys, results, request.confidence, tested=tested, rated=rated, detailed=details
        )
        if gaps and request.causes:
            warn(" ".join([gaps, *dict.fromkeys(request.causes)]))
        elif gaps:
            warn(self._explain_gaps(request.domains, request.seen) or gaps)
        return table


def means_of(observed: Observed) -> Iterator[Labelled]:
    return labelled(observed, observed.estimates(total=False))


def totals_of(observed: Observed) -> Iterator[Labelled]:
    return labelled(observed, observed.reported(total=True))


def _reported_means(observed: Observed) -> Iterator[Labelled]:
    return labelled(observed, observed.reported(total=False))


def labelled(observed: Observed, estimates: Iterable[Estimate]) -> Iterator[Labelled]:
    """An outcome's estimates, which are for its levels in turn if it is a category."""
    levels = list(observed.variable.levels)
    for estimate, level in with_labels(observed, estimates, levels or [None]):
        yield Labelled(observed.variable.name, estimate, observed.counts, level)


def with_labels(
    observed: Observed, estimates: Iterable[Estimate], labels: list[Any]
) -> Iterator[tuple[Estimate, Any]]:
    """Each estimate with its label, or with a list of them if it has a run of several."""
    start = 0
    for estimate in estimates:
        width = len(estimate.values) // observed.count
        yield estimate, labels[start] if width == 1 else labels[start : start + width]
        start += width


def check_size(observed: Observed, width: int) -> None:
    if (rows := observed.count * width) > MAX_RESULT_ROWS:
        raise SurveyError(
            f"The result for {observed.variable.name!r} would have {rows:,} rows; the "
            f"limit is {MAX_RESULT_ROWS:,}. Use fewer groups, levels or points."
        )


def _pairs(domains: Domains, against: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each comparison, its group and the group that it is measured from."""
    count, keys = domains.groups.count, domains.keys
    if count < 2:
        raise SurveyError("There is nothing to compare. Give a by that makes two groups or more.")
    pairs = count * (count - 1) // 2 if against is None else count - 1
    if count > MAX_COMPARED_GROUPS or pairs > MAX_PAIRS:
        raise SurveyError(
            f"{count:,} groups make {pairs:,} pairs; the limits are {MAX_COMPARED_GROUPS:,} groups "
            f"and {MAX_PAIRS:,} pairs. Name one level in against=, or merge groups."
        )
    if against is None:
        earlier, later = np.triu_indices(count, 1)
        return later, earlier
    levels = list(against) if isinstance(against, tuple | list) else [against]
    base = count
    if len(levels) == keys.width:
        frame = frame_of(pl.Series(name, [v]) for name, v in zip(keys.columns, levels, strict=True))
        (base,) = Domains.read(frame, keys.columns).place_among(domains)
    if base >= count:
        known = keys.rows() if keys.width > 1 else keys.to_series()
        raise SurveyError(
            f"against must be one of the groups, {listing(known, 12)}; got {against!r}."
        )
    return np.delete(np.arange(count), base), np.full(count - 1, base)


def _of_pairs(
    make: MakeBaseline, values: Floats, groups: np.ndarray, others: np.ndarray, is_ratio: bool
) -> Baseline:
    """In a simple random sample, the estimates of two groups are uncorrelated."""
    each = make()
    own, other = each.variances[groups], each.variances[others]
    variances = own + other
    if is_ratio:
        divisors = np.where(values[others] == 0, np.nan, values[others])
        variances = (own + other * (values[groups] / divisors) ** 2) / divisors**2
    rows, cases = (counts[groups] + counts[others] for counts in (each.rows, each.cases))
    return Baseline(rows, cases, variances * (rows - 1))


def _pair_keys(keys: pl.DataFrame, groups: np.ndarray, others: np.ndarray) -> pl.DataFrame:
    names = [f"against_{name}" for name in keys.columns] if keys.width > 1 else ["against"]
    own = [key.alias(free_name(key.name, names, keys.columns)) for key in keys[groups]]
    other = [key.alias(name) for key, name in zip(keys[others], names, strict=True)]
    return frame_of(own + other)
