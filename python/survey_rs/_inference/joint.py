"""Tests that several quantities are all zero."""

from typing import NamedTuple

import numpy as np

from survey_rs._frames import Floats

#: A correlation matrix with an eigenvalue below this is singular.
SINGULAR = 1e-10


class FTest(NamedTuple):
    """A statistic that follows F(numerator, denominator) under the hypothesis; NaN if none does."""

    f: float
    df_numerator: float
    df_denominator: float

    @property
    def p_value(self) -> float:
        from scipy.special import fdtrc

        return float(fdtrc(self.df_numerator, self.df_denominator or np.nan, self.f))


def wald(values: Floats, covariance: Floats, df: float) -> FTest:
    """θ'V⁻¹θ / q on F(q, df), as other packages give it. It rejects too often as q nears df."""
    root = _inverse_root(covariance)
    f = np.nan if root is None else np.mean((values @ root) ** 2)
    return FTest(float(f), len(values), df)


def rao_scott(values: Floats, covariance: Floats, working: Floats, df: float) -> FTest:
    """θ'V₀⁻¹θ / tr Δ, where V₀ is the `working` covariance of independent rows and Δ = V₀⁻¹V.

    It needs no inverse of the design's V, which few clusters estimate badly. Rao and Scott refer it
    to F(ν, ν·df), with ν = (tr Δ)² / tr Δ². Noise in V alone spreads Δ's eigenvalues and so costs
    power; Huynh and Feldt's estimate of ν takes that out.
    """
    root = _inverse_root(working)
    effects = None if root is None else root.T @ covariance @ root
    if root is None or effects is None or not effects.trace() > 0:
        return FTest(np.nan, len(values), df)
    biased = effects.trace() ** 2 / np.square(effects).sum()
    unbiased = ((df + 1) * biased - 2) / (df - biased) if df > biased else biased
    numerator = float(np.clip(unbiased, biased, len(values)))
    return FTest(float(np.square(values @ root).sum() / effects.trace()), numerator, numerator * df)


def _inverse_root(covariance: Floats) -> Floats | None:
    """R with R R' = V⁻¹, unless V is singular or unknown."""
    se = np.sqrt(covariance.diagonal().clip(0))
    if not len(se) or not (se > 0).all():
        return None
    eigenvalues, vectors = np.linalg.eigh(covariance / np.outer(se, se))
    return vectors / np.sqrt(eigenvalues) / se[:, None] if eigenvalues[0] > SINGULAR else None
