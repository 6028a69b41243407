"""Tests that several quantities are all zero."""

from typing import NamedTuple

import numpy as np

from survey_rs._frames import Floats
from survey_rs._jobs import interruptible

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


@interruptible
def wald(values: Floats, covariance: Floats, df: float) -> FTest:
    """θ'V⁻¹θ / q on F(q, df), as other packages give it. It rejects too often as q nears df."""
    root = _inverse_root(covariance)
    f = np.nan if root is None else np.mean((values @ root) ** 2)
    return FTest(float(f), len(values), df)


@interruptible
def rao_scott(
    values: Floats, covariance: Floats, working: Floats, df: float, nominal_df: float = 0
) -> FTest:
    """θ'V₀⁻¹θ / tr Δ, where V₀ is the `working` covariance of independent rows and Δ = V₀⁻¹V.

    It needs no inverse of the design's V, which few clusters estimate badly. Rao and Scott refer it
    to F(ν, ν·df), with ν = (tr Δ)² / tr Δ². Noise in V alone spreads Δ's eigenvalues and so costs
    power; Huynh and Feldt's estimate of ν takes that out. It needs more degrees of freedom than
    the plain ν; where the effective `df` are too few, `nominal_df` may still give one.
    """
    root = _inverse_root(working)
    effects = None if root is None else root.T @ covariance @ root
    if root is None or effects is None or not effects.trace() > 0:
        return FTest(np.nan, len(values), df)
    biased = effects.trace() ** 2 / np.square(effects).sum()
    noise_df = df if df > biased else nominal_df
    unbiased = ((noise_df + 1) * biased - 2) / (noise_df - biased) if noise_df > biased else biased
    numerator = float(np.clip(unbiased, biased, len(values)))
    return FTest(float(np.square(values @ root).sum() / effects.trace()), numerator, numerator * df)


@interruptible
def pearson_rao_scott(shares: Floats, covariance: Floats, df: float) -> FTest:
    """X² / tr Δ on F(ν, ν·df), for a two-way table of `shares` with this covariance, row by row.

    Δ holds the design effects of the log-linear interactions, to which an empty cell adds nothing.
    """
    expected = np.outer(shares.sum(1), shares.sum(0))
    pearson = (np.square(shares - expected) / expected).sum()
    interactions = np.kron(*(differences(count) for count in shares.shape))
    cells = shares.ravel()
    slopes = interactions * np.divide(1, cells, out=np.zeros(len(cells)), where=cells > 0)
    # Empty cells can leave an interaction undefined, and it then has no design effect.
    roots = slopes * np.sqrt(cells)
    inverse = np.linalg.pinv(roots, SINGULAR)
    effects = inverse.T @ inverse @ slopes @ covariance @ slopes.T
    if not effects.trace() > SINGULAR**2:
        return FTest(np.nan, len(interactions), df)
    numerator = float(effects.trace() ** 2 / (effects * effects.T).sum())
    return FTest(float(pearson / effects.trace()), numerator, numerator * df)


def differences(count: int) -> Floats:
    """Contrasts of each of `count` entries with the one before."""
    return np.diff(np.eye(count), axis=0)


def pooled_df(df: Floats, weights: Floats | None = None) -> float:
    """The harmonic mean, since a variance's own variance goes as 1 / df."""
    return float(1 / np.average(1 / df.clip(1), weights=weights))


def _inverse_root(covariance: Floats) -> Floats | None:
    """R with R R' = V⁻¹, unless V is singular or unknown."""
    se = np.sqrt(covariance.diagonal().clip(0))
    if not len(se) or not (se > 0).all():
        return None
    eigenvalues, vectors = np.linalg.eigh(covariance / np.outer(se, se))
    return vectors / np.sqrt(eigenvalues) / se[:, None] if eigenvalues[0] > SINGULAR else None
