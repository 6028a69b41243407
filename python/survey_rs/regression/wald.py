"""Wald tests of whole variables."""

import numpy as np
import polars as pl

from survey_rs._errors import listing, warn
from survey_rs._frames import Bools, Floats, to_series

#: A correlation matrix with an eigenvalue below this is singular.
SINGULAR = 1e-10


def wald_tests(
    estimates: Floats, covariance: Floats, df: float, tests: dict[str, Bools]
) -> pl.DataFrame:
    """A row for each labelled set of coefficients, testing that they are all zero."""
    from scipy.special import fdtrc

    counts = np.array([columns.sum() for columns in tests.values()], np.int64)
    f = np.array(
        [_f(estimates[c], covariance[np.ix_(c, c)]) if df else np.nan for c in tests.values()]
    )
    if failed := [label for label, value in zip(tests, f, strict=True) if np.isnan(value)]:
        warn(
            f"No test of {listing(failed)}: the covariance of its coefficients is singular, with "
            f"{df:g} design degrees of freedom. It is null."
        )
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
