"""Intervals for shares and counts, which must hold when the cases are few or none."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from survey_rs._frames import Floats
from survey_rs._inference.intervals import critical_value, skewed, symmetric

#: With no case in n rows, Agresti and Caffo's interval for a difference reaches about 3/n, which
#: is that of a standard error of this many cases.
UNSEEN_CASES = 1.5
#: A standard error that is as sure as one from more cases than this needs less and less help.
FEW_CASES = 10


def _fewness(amounts: Floats, se: Floats) -> Floats:
    """1 for a share or a count of few cases, falling as 1 / cases; (amount / se)² counts them."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(amounts > 0, np.minimum(FEW_CASES * (se / amounts) ** 2, 1), 1)


def is_edge(p: Floats) -> np.ndarray:
    return (p == 0) | (p == 1)


def _log_odds(p: Floats, margin: Floats) -> tuple[Floats, Floats]:
    """Symmetric in the log odds, or in the share itself where they are infinite."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.exp(np.minimum(margin / (p * (1 - p)), 700))
        lower = np.where(is_edge(p), np.maximum(p - margin, 0), p / (p + (1 - p) * ratio))
        upper = np.where(is_edge(p), np.minimum(p + margin, 1), p / (p + (1 - p) / ratio))
    return lower, upper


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
    #: Whether a model corrected the share, which may then lie far nearer to 0 or 1 than its error.
    is_modelled: bool = field(default=False, kw_only=True)

    def __call__(
        self, values: Floats, se: Floats, df: Floats, confidence: float
    ) -> tuple[Floats, Floats]:
        p = np.clip(values, 0, 1)
        if self.rule == "nchs":
            size = self.korn_graubard_size(p, se, df, confidence)
            lower, upper = clopper_pearson(p, size, confidence)
        else:
            margin = critical_value(df, confidence) * se
            lower, upper = _log_odds(p, margin)
            if self.is_modelled:
                # The log odds would stretch without end. A share of real cases is at least its se.
                least = np.minimum(se, 0.5)
                ends = _log_odds(inside := p.clip(least, 1 - least), margin)
                lower = np.where(p > inside, ends[0] + (p - inside), lower)
                upper = np.where(p < inside, ends[1] + (p - inside), upper)
        unseen = self.unseen_share(is_edge(p), df, confidence)
        above, below = (unseen * _fewness(side, se) for side in (p, 1 - p))
        return np.minimum(lower, 1 - below), np.maximum(upper, above)

    def take(self, groups: np.ndarray) -> Self:
        return replace(
            self, rows=self.rows.take(groups), effective_rows=self.effective_rows.take(groups)
        )

    def korn_graubard_size(self, p: Floats, se: Floats, df: Floats, confidence: float) -> Floats:
        """p(1 − p) / se², less for few degrees of freedom, and at most the number of rows."""
        with np.errstate(divide="ignore", invalid="ignore"):
            size = np.minimum(p * (1 - p) / se**2 * self._discount(df, confidence), self.rows)
        size = np.where(is_edge(p) | np.isinf(self.effective_rows), self._nominal_rows, size)
        return np.where(np.isnan(se), np.nan, size)

    @property
    def _nominal_rows(self) -> Floats:
        """The rows, or what standardizing leaves of them; infinite in a census."""
        effective = self.effective_rows
        return np.where(np.isinf(effective), np.inf, np.minimum(self.rows, effective))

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
            elif self.rule == "nchs":
                rows = self._nominal_rows
            else:
                rows = np.where(edge, np.minimum(self.rows, rows) * discount, rows)
            return 1 - ((1 - confidence) / 2) ** (1 / rows)

    def allowance(self, values: Floats, se: Floats) -> Floats | None:
        """A variance for the cases that a rare share may have missed, to add in any function of it.

        It fades towards a share of one half, and with many cases.
        """
        if self.rule != "adjusted":
            return None
        with np.errstate(divide="ignore", invalid="ignore"):
            unseen = UNSEEN_CASES * (1 - 2 * values) / self.effective_rows
        return unseen**2 * _fewness(np.minimum(values, 1 - values), se)


@dataclass(frozen=True, eq=False)
class StandardizedBounds(ShareBounds):
    """For Σ W p over the levels of a standard, reaching as far as any one level could carry it.

    A heavy level of few rows often has no case, and then adds nothing to the standard error.
    """

    #: With a row per level: its W, and by group its share and its effective rows.
    weights: Floats
    level_shares: Floats
    level_rows: Floats

    @classmethod
    def of(cls, levels: Sequence[ShareBounds], shares: Floats, weights: Floats) -> Self:
        rows = np.sum([level.rows for level in levels], axis=0)
        level_rows, weights = np.array([level.effective_rows for level in levels]), weights[:, None]
        with np.errstate(divide="ignore"):
            effective_rows = 1 / np.sum(weights**2 / level_rows, axis=0)
        return cls(levels[0].rule, rows, effective_rows, weights, shares, level_rows)

    def __call__(
        self, values: Floats, se: Floats, df: Floats, confidence: float
    ) -> tuple[Floats, Floats]:
        lower, upper = super().__call__(values, se, df, confidence)
        ends = clopper_pearson(self.level_shares, self.level_rows, confidence)
        down, up = (np.max(self.weights * np.abs(end - self.level_shares), axis=0) for end in ends)
        # The other rules keep the intervals of other packages, where those have any.
        applies = is_edge(values) | (self.rule == "adjusted")
        lower = np.where(applies, np.minimum(lower, values - down), lower)
        upper = np.where(applies, np.maximum(upper, values + up), upper)
        return lower.clip(0, 1), upper.clip(0, 1)


@dataclass(frozen=True, eq=False)
class CountBounds:
    """For the cases among `sizes` people, reaching at least as far as their share does."""

    shares: ShareBounds
    sizes: Floats

    def __call__(
        self, values: Floats, se: Floats, df: Floats, confidence: float
    ) -> tuple[Floats, Floats]:
        plain = skewed if self.shares.rule == "adjusted" else symmetric
        lower, upper = plain(values, se, df, confidence)
        edge = (values == 0) | np.isclose(values, self.sizes, rtol=1e-12, atol=0)
        unseen = self.sizes * self.shares.unseen_share(edge, df, confidence)
        others = np.where(edge & (values > 0), 0, self.sizes - values)
        above, below = (unseen * _fewness(side, se) for side in (values, others))
        return np.minimum(lower, self.sizes - below), np.maximum(upper, above)

    def allowance(self, values: Floats, se: Floats) -> Floats | None:
        with np.errstate(divide="ignore", invalid="ignore"):
            allowance = self.shares.allowance(values / self.sizes, se / self.sizes)
        return None if allowance is None else np.nan_to_num(allowance * self.sizes**2)
