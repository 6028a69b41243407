"""Intervals for shares and counts, which must hold when the cases are few or none."""

from dataclasses import dataclass

import numpy as np

from survey_rs._frames import Floats
from survey_rs._inference.intervals import critical_value, logarithmic, symmetric

#: With no case in n rows, Agresti and Caffo's interval for a difference reaches about 3/n, which
#: is that of a standard error of this many cases.
UNSEEN_CASES = 1.5


def clopper_pearson(p: Floats, size: Floats, confidence: float) -> tuple[Floats, Floats]:
    """The exact binomial interval for a share `p` of `size` rows, which need not be whole."""
    from scipy.special import betaincinv

    tail, is_exact = (1 - confidence) / 2, np.isinf(size)
    size = np.where(is_exact, 1, size)
    cases, others = size * p, size * (1 - p)
    lower = np.where(cases == 0, 0, betaincinv(cases, others + 1, tail))
    upper = np.where(others == 0, 1, betaincinv(cases + 1, others, 1 - tail))
    return np.where(is_exact, p, lower), np.where(is_exact, p, upper)


@dataclass(frozen=True, eq=False)
class ShareBounds:
    """Symmetric in the log odds, and reaching at least as far as if no row were a case.

    Under the rule "nchs", Korn and Graubard's interval.
    """

    rule: str
    #: Per group: its rows, and how many independent rows from an infinite population they equal.
    rows: np.ndarray
    effective_rows: Floats

    def __call__(
        self, values: Floats, se: Floats, df: Floats, confidence: float
    ) -> tuple[Floats, Floats]:
        margin, p = critical_value(df, confidence) * se, np.clip(values, 0, 1)
        if self.rule == "nchs":
            return clopper_pearson(p, self.korn_graubard_size(p, se, df, confidence), confidence)
        # The log odds of 0 or 1 are infinite.
        edge = (p == 0) | (p == 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.exp(np.minimum(margin / (p * (1 - p)), 700))
            lower = np.where(edge, np.maximum(p - margin, 0), p / (p + (1 - p) * ratio))
            upper = np.where(edge, np.minimum(p + margin, 1), p / (p + (1 - p) / ratio))
        unseen = self.unseen_share(edge, df, confidence)
        return np.minimum(lower, 1 - unseen), np.maximum(upper, unseen)

    def korn_graubard_size(self, p: Floats, se: Floats, df: Floats, confidence: float) -> Floats:
        """p(1 − p) / se², less for few degrees of freedom, and at most the number of rows."""
        with np.errstate(divide="ignore", invalid="ignore"):
            size = np.where((p == 0) | (p == 1), np.inf, p * (1 - p) / se**2)
        size = np.minimum(size * self._discount(df, confidence), self.rows)
        is_census = np.isinf(self.effective_rows)
        return np.where(np.isnan(se), np.nan, np.where(is_census, np.inf, size))

    def _discount(self, df: Floats, confidence: float) -> Floats:
        return (critical_value(self.rows - 1.0, confidence) / critical_value(df, confidence)) ** 2

    def unseen_share(self, edge: np.ndarray, df: Floats, confidence: float) -> Floats:
        """Korn and Graubard's upper bound for a share of which no row is a case.

        The classic rule keeps other packages' intervals unless they exclude even the plain bound.
        """
        rows = self.effective_rows
        with np.errstate(divide="ignore", invalid="ignore"):
            discount = np.minimum(self._discount(df, confidence), 1)
            if self.rule == "adjusted":
                rows = rows * np.where(np.isinf(rows), 1, discount)
            else:
                rows = np.where(edge, self.rows * discount, rows)
            return 1 - ((1 - confidence) / 2) ** (1 / rows)

    def allowance(self, values: Floats) -> Floats | None:
        """A variance for the cases that a rare share may have missed, to add in any function of it.

        It fades towards a share of one half, and beside the variance of many cases.
        """
        if self.rule != "adjusted":
            return None
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.square(UNSEEN_CASES * (1 - 2 * values) / self.effective_rows)


@dataclass(frozen=True, eq=False)
class CountBounds:
    """For the cases among `sizes` people, reaching at least as far as their share does."""

    shares: ShareBounds
    sizes: Floats

    def __call__(
        self, values: Floats, se: Floats, df: Floats, confidence: float
    ) -> tuple[Floats, Floats]:
        lower, upper = symmetric(values, se, df, confidence)
        if self.shares.rule == "adjusted":
            # A count is skewed as a share is, and cannot be negative.
            skewed = logarithmic(values, se, df, confidence)
            lower, upper = np.where(values > 0, skewed, (lower.clip(0), upper))
        edge = (values == 0) | np.isclose(values, self.sizes, rtol=1e-12, atol=0)
        unseen = self.sizes * self.shares.unseen_share(edge, df, confidence)
        return np.minimum(lower, self.sizes - unseen), np.maximum(upper, unseen)

    def allowance(self, values: Floats) -> Floats | None:
        with np.errstate(divide="ignore", invalid="ignore"):
            allowance = self.shares.allowance(values / self.sizes)
        return None if allowance is None else np.nan_to_num(allowance * self.sizes**2)
