"""Counts, totals, means, and what is built from means."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, listing
from survey_rs._frames import Floats, Outcome, label_strings
from survey_rs._inference import Estimate
from survey_rs._inference.estimate import apply
from survey_rs._variance import Grouping
from survey_rs.stats.observed import Distributed, Observed, column_at
from survey_rs.stats.statistic import Request, Statistic, leaf


def count(*, where: Outcome | None = None) -> Statistic:
    """Σ w, the size of the population.

    Args:
        where: A condition, for the statistic of those rows alone.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> round(design.estimate(poor=sv.stats.count(where=pl.col("meals") > 50))["estimate"][0])
        2732
    """
    return leaf("count", _total, [], where, None)


def total(y: Outcome, *, level: object = None, where: Outcome | None = None) -> Statistic:
    """Σ w y, over the rows where y is known.

    Args:
        y: A column's name, or an expression.
        level: For a category, the level to count.
        where: A condition, for the statistic of those rows alone.

    Examples:
        >>> share_tested = sv.stats.total("api.stu") / sv.stats.total("enroll")
    """
    return leaf("total", _total, [y], where, level)


def mean(y: Outcome, *, level: object = None, where: Outcome | None = None) -> Statistic:
    """Σ w y / Σ w, over the rows where y is known.

    Args:
        y: A column's name, or an expression.
        level: For a category, the level whose share is wanted.
        where: A condition, for the statistic of those rows alone.

    Examples:
        >>> lead = sv.stats.mean("party", level="red") - sv.stats.mean("party", level="blue")
    """
    return leaf("mean", _mean, [y], where, level)


def variance(y: Outcome, *, where: Outcome | None = None) -> Statistic:
    """Σ w (y − ȳ)² / Σ w, the variance of y in the population.

    Args:
        y: A column's name, or an expression.
        where: A condition, for the statistic of those rows alone.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> round(design.estimate(sd=sv.stats.variance("api00").sqrt())["estimate"][0], 1)
        122.9
    """
    return leaf("variance", _variance, [y], where)


def correlation(a: Outcome, b: Outcome, *, where: Outcome | None = None) -> Statistic:
    """Pearson's correlation in the population, over the rows where both are known.

    Args:
        a: A column's name, or an expression.
        b: Another.
        where: A condition, for the statistic of those rows alone.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> round(design.estimate(r=sv.stats.correlation("api00", "meals"))["estimate"][0], 2)
        -0.81
    """
    return leaf("correlation", _correlation, [a, b], where)


def _total(_: Request, observed: Observed, level: object) -> Estimate:
    return next(islice(observed.estimates(total=True), _position(observed, level), None))


def _mean(_: Request, observed: Observed, level: object) -> Estimate:
    return next(islice(observed.estimates(total=False), _position(observed, level), None))


def _position(observed: Observed, level: object) -> int:
    name, levels = observed.variable.name, observed.variable.levels
    if not levels and level is not None:
        raise SurveyError(f"{name!r} is not a category. For one value, pass a condition as y.")
    label = None if level is None else label_strings(pl.Series([level]))[0]
    if label not in levels and (level is not None or len(levels) > 1):
        raise SurveyError(f"{name!r} is a category. Pass one of {listing(levels, 12)} as level=.")
    return 0 if label is None else levels.index(label)


def _variance(_: Request, observed: Distributed) -> Estimate:
    (mean,), (square,) = _central_moments(observed, [(0, 0)])
    return apply(lambda m, square: square - (m - mean.values) ** 2, lambda *_: (0, 1), mean, square)


def _correlation(_: Request, observed: Distributed) -> Estimate:
    means, products = _central_moments(observed, [(0, 1), (0, 0), (1, 1)])

    def correlation(a: Floats, b: Floats, both: Floats, first: Floats, second: Floats) -> Floats:
        a, b = a - means[0].values, b - means[1].values
        return (both - a * b) / (np.sqrt(first - a * a) * np.sqrt(second - b * b))

    def derivatives(*moments: Floats) -> Sequence[Floats | float]:
        r, (first, second) = correlation(*moments), moments[3:]
        return 0, 0, 1 / (np.sqrt(first) * np.sqrt(second)), -r / 2 / first, -r / 2 / second

    return apply(correlation, derivatives, *means, *products)


def _central_moments(
    observed: Distributed, pairs: list[tuple[int, int]]
) -> tuple[list[Estimate], list[Estimate]]:
    """Each column's mean, and E ab for each pair, measured from those means to keep the digits."""
    means = list(observed.means([column_at(at) for at in range(len(observed.numbers))]))

    def centred(at: int, groups: Grouping, columns: Sequence[Floats]) -> Floats:
        gaps = columns[at] - groups.per_row(means[at].values)
        # A constant's mean is off by a rounding error, which must not pass for variation.
        gaps[abs(gaps) <= groups.per_row(1e-13 * abs(means[at].values))] = 0
        return gaps

    def product(a: int, b: int, groups: Grouping, columns: Sequence[Floats]) -> Floats:
        gaps = centred(a, groups, columns)
        gaps *= gaps if a == b else centred(b, groups, columns)
        return gaps

    return means, list(observed.means([partial(product, *pair) for pair in pairs]))
