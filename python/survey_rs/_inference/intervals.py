"""From a value and a margin of error to an interval, on the scale that suits the quantity."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from survey_rs._errors import check_number
from survey_rs._frames import Floats

#: From this many values of t, those on at least `LOW_DF` degrees of freedom are interpolated.
MANY, LOW_DF = 500, 4

#: Takes the values, their standard errors, the degrees of freedom and the confidence level.
Bounds: TypeAlias = Callable[[Floats, Floats, Floats, float], tuple[Floats, Floats]]


def critical_value(df: Floats | float, confidence: float) -> Floats:
    """Student's t for a two-sided interval; NaN where there are no degrees of freedom."""
    from scipy.special import stdtrit

    tail = (1 - check_number("confidence", confidence, 0, 1)) / 2
    df = np.where(np.greater(df, 0), df, np.nan)
    if df.size < MANY:
        return -stdtrit(df, tail)
    found, is_low = np.exp(_log_t(tail)(1 / df.clip(LOW_DF))), df < LOW_DF
    found[is_low] = -stdtrit(df[is_low], tail)
    return found


@lru_cache(8)
def _log_t(tail: float) -> Callable[[Floats], Floats]:
    """log t as a polynomial in 1 / df. It adds an error of 1e-12, and costs a tenth of each t."""
    from scipy.special import stdtrit

    def exact(inverses: Floats) -> Floats:
        return np.log(-stdtrit(1 / inverses, tail))

    return np.polynomial.Chebyshev.interpolate(exact, 20, [0, 1 / LOW_DF])


def symmetric(values: Floats, se: Floats, df: Floats, confidence: float) -> tuple[Floats, Floats]:
    margin = critical_value(df, confidence) * se
    return values - margin, values + margin


def logarithmic(values: Floats, se: Floats, df: Floats, confidence: float) -> tuple[Floats, Floats]:
    """Symmetric in the logarithm, which a value must be positive to have."""
    values = np.where(values > 0, values, np.nan)
    factor = np.exp(np.minimum(critical_value(df, confidence) * se / values, 700))
    return values / factor, values * factor


def logistic(values: Floats, se: Floats, df: Floats, confidence: float) -> tuple[Floats, Floats]:
    """Symmetric in the log odds, for a share that a model gives."""
    from scipy.special import expit, logit

    slopes = values * (1 - values)
    margin = critical_value(df, confidence) * se / np.where(slopes > 0, slopes, np.nan)
    return expit(logit(values) - margin), expit(logit(values) + margin)


def skewed(values: Floats, se: Floats, df: Floats, confidence: float) -> tuple[Floats, Floats]:
    """For a total of terms that are never negative, which is low whenever its `se` is."""
    lower, upper = symmetric(values, se, df, confidence)
    ends = np.where(values > 0, logarithmic(values, se, df, confidence), (lower.clip(0), upper))
    return ends[0], ends[1]
