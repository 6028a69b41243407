"""From a value and a margin of error to an interval, on the scale that suits the quantity."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from survey_rs._errors import check_number
from survey_rs._frames import Floats

#: Takes the values, their standard errors, the degrees of freedom and the confidence level.
Bounds: TypeAlias = Callable[[Floats, Floats, Floats, float], tuple[Floats, Floats]]


def critical_value(df: Floats | float, confidence: float) -> Floats:
    """Student's t for a two-sided interval; NaN where there are no degrees of freedom."""
    from scipy.special import stdtrit

    tail = (1 - check_number("confidence", confidence, 0, 1)) / 2
    return -stdtrit(np.where(np.greater(df, 0), df, np.nan), tail)


def symmetric(values: Floats, se: Floats, df: Floats, confidence: float) -> tuple[Floats, Floats]:
    margin = critical_value(df, confidence) * se
    return values - margin, values + margin


def logarithmic(values: Floats, se: Floats, df: Floats, confidence: float) -> tuple[Floats, Floats]:
    """Symmetric in the logarithm, which a value must be positive to have."""
    values = np.where(values > 0, values, np.nan)
    factor = np.exp(np.minimum(critical_value(df, confidence) * se / values, 700))
    return values / factor, values * factor


def logit(
    values: Floats, se: Floats, df: Floats, confidence: float, rows: np.ndarray | None = None
) -> tuple[Floats, Floats]:
    """Symmetric in the log odds, so that a share's interval stays within [0, 1].

    A share of 0 or 1 among `rows` gets Korn and Graubard's bound, in place of no width at all.
    """
    margin, p = critical_value(df, confidence) * se, np.clip(values, 0, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.exp(np.minimum(margin / (p * (1 - p)), 700))
        lower, upper = p / (p + (1 - p) * ratio), p / (p + (1 - p) / ratio)
        if rows is not None:
            margin = np.maximum(margin, zero_count_bound(rows, df, confidence))
    # The log odds of 0 or 1 are infinite.
    edge = (p == 0) | (p == 1)
    lower = np.where(edge, np.maximum(p - margin, 0), lower)
    return lower, np.where(edge, np.minimum(p + margin, 1), upper)


def zero_count_bound(rows: np.ndarray, df: Floats | float, confidence: float) -> Floats:
    """Korn and Graubard's upper bound for a share of which none of the `rows` is a case."""
    discount = critical_value(rows - 1.0, confidence) / critical_value(df, confidence)
    return 1 - ((1 - confidence) / 2) ** (1 / (rows * np.minimum(discount, 1) ** 2))
