"""Wald tests of whole variables."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import polars as pl

from survey_rs._errors import listing, warn
from survey_rs._frames import Floats, to_series

#: A correlation matrix with an eigenvalue below this is singular.
SINGULAR = 1e-10


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """That each of `columns` equals its entry of `bases`: another column, or zero for −1."""

    columns: np.ndarray
    bases: np.ndarray

    def contrasts(self, values: Floats) -> Floats:
        """The differences, on the last axis."""
        return values[..., self.columns] - np.where(self.bases < 0, 0, values[..., self.bases])


def wald_tests(
    estimates: Floats, covariance: Floats, df: float, census: bool, tests: dict[str, Hypothesis]
) -> pl.DataFrame:
    """A row for each labelled hypothesis."""
    from scipy.special import fdtrc

    counts = np.array([len(test.columns) for test in tests.values()], np.int64)
    f = np.full(len(tests), np.nan)
    for at, test in enumerate(tests.values() if df and not census else ()):
        f[at] = _f(test.contrasts(estimates), test.contrasts(test.contrasts(covariance).T))
    singular = (
        "the design is a census, whose coefficients have no sampling error. To test the process "
        "behind the population, leave out fpc="
        if census
        else f"its coefficients' covariance is singular, with {df:g} design degrees of freedom"
    )
    empty = "each coefficient rests on one cluster, or is shared with another variable"
    for cause, failed in [(singular, np.isnan(f) & (counts > 0)), (empty, counts == 0)]:
        if labels := list(compress(tests, failed)):
            warn(f"No test of {listing(labels)}: {cause}. The result is null.")
    return pl.DataFrame(
        [
            pl.Series("variables", list(tests)),
            to_series("f", f),
            pl.Series("df_numerator", counts),
            pl.Series("df_denominator", [df] * len(f), pl.Float64),
            to_series("p_value", fdtrc(counts, df, f)),
        ]
    )


def _f(estimates: Floats, covariance: Floats) -> float:
    se = np.sqrt(covariance.diagonal().clip(0))
    if not len(se) or not (se > 0).all():
        return np.nan
    values, vectors = np.linalg.eigh(covariance / np.outer(se, se))
    return np.mean(((estimates / se) @ vectors) ** 2 / values) if values[0] > SINGULAR else np.nan
