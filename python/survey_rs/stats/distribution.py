"""Statistics of the distribution function F: quantiles, shares below a point, and inequality."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from survey_rs import _core
from survey_rs._errors import check_number
from survey_rs._frames import Bools, Floats, Outcome, read_points
from survey_rs._inference import Estimate
from survey_rs._inference.intervals import critical_value
from survey_rs._variance import Grouping
from survey_rs.stats.observed import Distributed, Functional, column_at
from survey_rs.stats.statistic import Request, Statistic, leaf

#: Intervals take a possible jump as this many standard errors. With 2 they would end just at its
#: other side, with no room for the error there.
JUMP_IN_ERRORS = 1.3


def quantile(y: Outcome, q: float, *, where: Outcome | None = None) -> Statistic:
    """inf{t : F(t) ≥ q}. It varies as F does, over the density that Woodruff's interval implies.

    Args:
        y: A column's name, or an expression.
        q: The share of the population at or below the quantile.
        where: A condition, for the statistic of those rows alone.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> spread = sv.stats.quantile("api00", 0.75) - sv.stats.quantile("api00", 0.25)
        >>> design.estimate(interquartile_range=spread)["estimate"][0]
        191.0
    """
    return leaf("quantile", _quantile, [y], where, check_number("q", q, 0, 1, ends="[]"))


def cdf(y: Outcome, at: float | Statistic, *, where: Outcome | None = None) -> Statistic:
    """F(at), the share of the population with y ≤ at.

    Args:
        y: A column's name, or an expression.
        at: A number, or a statistic, whose own error then counts. With `by`, each group has its own
            value of that statistic, unless it is taken `overall()`.
        where: A condition, for the statistic of those rows alone.

    Examples:
        >>> line = 0.6 * sv.stats.quantile("income", 0.5)
        >>> poverty_rate = sv.stats.cdf("income", line.overall())
    """
    if not isinstance(at, Statistic):
        read_points("at", [at])
    return leaf("cdf", _cdf, [y], where, at)


def gini(y: Outcome, *, where: Outcome | None = None) -> Statistic:
    """Σ Σ wᵢ wⱼ |yᵢ − yⱼ| / (2 ȳ (Σ w)²), the Gini coefficient. It is null unless ȳ is positive.

    Args:
        y: A column's name, or an expression.
        where: A condition, for the statistic of those rows alone.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> round(design.estimate(gini=sv.stats.gini("enroll"))["estimate"][0], 3)
        0.349
    """
    return leaf("gini", _gini, [y], where)


def lorenz(y: Outcome, q: float, *, where: Outcome | None = None) -> Statistic:
    """The share of y's total that the lowest `q` of the population holds.

    Those at the quantile itself count in part, so that exactly `q` is taken.

    Args:
        y: A column's name, or an expression.
        q: A share of the population.
        where: A condition, for the statistic of those rows alone.

    Examples:
        >>> top_tenth = 1 - sv.stats.lorenz("income", 0.9)
    """
    return leaf("lorenz", _lorenz, [y], where, check_number("q", q, 0, 1, ends="[]"))


def quantiles(
    observed: Distributed, shares: Sequence[float], confidence: float
) -> Iterator[Estimate]:
    """Each quantile, with Woodruff's interval: that of F there, read back through F."""
    functions = observed.distribution
    values = [_quantile_of(functions, q) for q in shares]
    # F is 1 at the largest value, with no variance, so there the step below stands in.
    steps = [np.where(_at(functions, t) == 1, np.nextafter(t, -np.inf), t) for t in values]
    for q, value, step, share in zip(
        shares, values, steps, observed.shares_below(steps), strict=True
    ):
        centre = np.where(step < value, q, share.values)
        below = functions.below(value[:, None])[:, 0]
        centred, nominal = share.centred, share.nominal_df
        t, shift = critical_value(centred.df, confidence), centred.values - share.values
        margin, is_widened = t * centred.adjusted_se, centred.df < nominal
        if share.extrapolation is not None:
            down, up = share.extrapolation
            margin, shift = margin + (up + down) / 2, shift + (up - down) / 2
        is_bounded = (
            _extremes_suffice(q, share, confidence) & is_widened if is_widened.any() else None
        )
        ends = _woodruff(functions, q - shift, centre - shift, below, margin, is_bounded)
        lower, upper = ends
        # On tied values the estimate may stand at one end, so a difference must reach the other.
        is_tied = _at(functions, value) - below > margin / 2
        farther = np.where(is_tied, np.fmax(upper - value, value - lower) / t, 0)
        is_plain = share.corrected is None and share.extrapolation is None
        if not is_plain or (share.df != nominal).any() or (share.adjusted_se != share.se).any():
            # The standard error is that of the classic interval, so that no rule changes it.
            t = critical_value(np.where(nominal > 0, nominal, share.df), confidence)
            lower, upper = _woodruff(functions, q, centre, below, t * share.se)
        inverse_density = (upper - lower) / (2 * t) / np.where(share.se == 0, 1, share.se)
        estimate = replace(share, allowance=None).mapped_onto(value, -inverse_density)
        estimate = _with_variants(observed, estimate, partial(_quantile_of, q=q))
        allowance = np.fmax(farther**2 - estimate.adjusted_se**2, 0) if is_tied.any() else None
        yield replace(
            estimate,
            values=value,
            allowance=allowance,
            df=share.df,
            bounds=lambda *_, ends=ends: ends,
        )


def _woodruff(
    functions: _core.Distributions,
    q: Floats | float,
    centre: Floats,
    below: Floats,
    margin: Floats,
    is_bounded: Bools | None = None,
) -> tuple[Floats, Floats]:
    """The values at which F reaches `centre` ± `margin`. `below` is F just under the estimate.

    On tied values F's step can be wider than the margin. An interval about the top of that step
    would never look below it, nor ever leave out the next value, so it is then taken about q.
    """
    is_tied = centre - margin > below
    low = np.where(is_tied, np.maximum(q - margin, 0), centre - margin)
    high = np.where(is_tied, q, centre) + margin
    if is_bounded is not None:
        low = np.where(is_bounded[0], low.clip(0), low)
        high = np.where(is_bounded[1], high.clip(max=1), high)
    # The sample says nothing past its extremes, so an end outside [0, 1] is unknown.
    lower, upper = (
        _quantile_of(functions, np.where((p < 0) | (p > 1), np.nan, p)) for p in (low, high)
    )
    return lower, upper


def _extremes_suffice(q: float, share: Estimate, confidence: float) -> Bools:
    """Whether the least value, and the greatest, bound the quantile.

    Few degrees of freedom can carry an end past [0, 1] in a sample that surely straddles it.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        effective_rows = q * (1 - q) / share.adjusted_se**2
    return np.array([1 - q, q])[:, None] ** effective_rows <= (1 - confidence) / 2


def _quantile(request: Request, observed: Distributed, q: float) -> Estimate:
    return next(quantiles(observed, [q], request.confidence))


def _cdf(request: Request, observed: Distributed, at: float | Statistic) -> Estimate:
    if not isinstance(at, Statistic):
        (point,) = observed.cutoffs([at])
        return next(observed.shares_below([np.full(observed.count, point)]))
    threshold, functions = at._evaluate(request), observed.distribution
    points, counts = threshold.values, observed.counts
    # Silverman's bandwidth for a flat kernel, and at least the range that the threshold moves over.
    quartiles = _quantile_of(functions, 0.75) - _quantile_of(functions, 0.25)
    rows = np.nanmin(list(counts.values()), axis=0).clip(1)
    width = np.fmax(quartiles * rows**-0.2, 2 * threshold.se)
    rise = _at(functions, points + width) - _at(functions, points - width)
    density = rise / np.where(width > 0, 2 * width, np.inf)
    share = next(observed.shares_below([points])) + (threshold - points) * density
    jumps = _heaps_within_reach(functions, threshold, density, rows)
    squares = np.divide(jumps, share.se, out=np.zeros(len(jumps)), where=share.se > 0) ** 2
    # A jump that is as likely as not has a standard deviation of half its size.
    in_se, in_interval = 1 + squares / 4, 1 + squares / JUMP_IN_ERRORS**2
    share = share.mapped_onto(share.values, np.sqrt(in_se)).inflated(in_interval / in_se)
    others = observed.variant_distributions.items()
    variants = {name: _at(other, threshold.variants[name]) for name, other in others}
    return observed.as_share(replace(share, variants=variants))


def _heaps_within_reach(
    functions: _core.Distributions, threshold: Estimate, density: Floats, rows: np.ndarray
) -> Floats:
    """How far F departs from a smooth rise within the threshold's interval, beyond mere noise.

    Incomes heap on round values, and a share jumps when its threshold crosses one.
    """
    points, jumps = threshold.values, []
    for end in threshold.interval(0.95):
        end = np.where(np.isnan(end), points, end)
        smooth = density * (end - points)
        departure = np.abs(_at(functions, end) - _at(functions, points) - smooth)
        jumps.append(departure - np.sqrt(np.abs(smooth) / rows))
    return np.max(jumps, axis=0).clip(0)


def _gini(_: Request, observed: Distributed) -> Estimate:
    functions = observed.distribution
    centres = _mean_of(functions)

    def distance(groups: Grouping, columns: Sequence[Floats]) -> Floats:
        """E |y − Y|, from each row to the others of its group."""
        (y,) = columns
        return 2 * functions.shortfall(y, groups.codes) - y + groups.per_row(centres)

    def exact(functions: _core.Distributions) -> Floats:
        return np.array(functions.mean_difference()) / _positive(2 * _mean_of(functions))

    distances, mean = observed.means([distance, column_at(0)])
    # A row stands on both sides of the double sum, so it counts twice in the error.
    return _evaluated(observed, (distances - distances.values / 2) / mean, exact)


def _lorenz(_: Request, observed: Distributed, q: float) -> Estimate:
    cuts = _quantile_of(observed.distribution, q)

    def held(groups: Grouping, columns: Sequence[Floats]) -> Floats:
        """Its mean is what the lowest q hold, and is flat in the cut, which so adds no error."""
        cut = groups.per_row(cuts)
        return q * cut - np.maximum(cut - columns[0], 0)

    def exact(functions: _core.Distributions) -> Floats:
        cut, groups = _quantile_of(functions, q), np.arange(len(cuts), dtype=np.uint32)
        return (q * cut - functions.shortfall(cut, groups)) / _positive(_mean_of(functions))

    lowest, mean = observed.means([held, column_at(0)])
    return _evaluated(observed, lowest / mean, exact)


def _evaluated(observed: Distributed, linearized: Estimate, exact: Functional) -> Estimate:
    estimate = replace(linearized, values=exact(observed.distribution))
    return observed.on_replicates(_with_variants(observed, estimate, exact), exact)


def _with_variants(observed: Distributed, estimate: Estimate, functional: Functional) -> Estimate:
    others = observed.variant_distributions.items()
    return replace(estimate, variants={name: functional(other) for name, other in others})


def _quantile_of(functions: _core.Distributions, q: Floats | float) -> Floats:
    return functions.quantile(np.full(len(functions), q)[:, None])[:, 0]


def _at(functions: _core.Distributions, points: Floats) -> Floats:
    return functions.at(points[:, None])[:, 0]


def _mean_of(functions: _core.Distributions) -> Floats:
    return np.array(functions.integral(np.inf))


def _positive(values: Floats) -> Floats:
    return np.where(values > 0, values, np.nan)
