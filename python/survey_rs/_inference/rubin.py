"""What the spread between imputed copies does to an estimate's degrees of freedom."""

import numpy as np

from survey_rs._frames import Floats

#: The name of the part of an error that the missing answers cause.
IMPUTATION = "imputation"


def imputed_df(
    within: Floats, added: Floats, df: Floats, between_df: Floats, *, is_classic: bool
) -> Floats:
    """The degrees of freedom of Ū + (1 + 1/m) B, whose second term is `added`.

    The clusters behind Ū's `df` stand behind B too, and the copies add their own noise. The classic
    rule, Barnard and Rubin's, also shrinks `df`; with an effective number that is too cautious.
    Where the copies agree, nothing is missing and `df` stands.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        of_observed = df
        if is_classic:
            between = added * (between_df + 1) / (between_df + 2)
            of_observed = df * (1 - 2 / (df + 3)) * within / (within + between)
        pooled = 1 / (1 / of_observed + 1 / _large_sample_df(within, added, between_df))
    # A census has no sampling error, and so only the copies' degrees of freedom.
    return np.where((added > 0) & ~np.isnan(within), np.where(within > 0, pooled, between_df), df)


def missing_share(within: Floats, added: Floats, between_df: Floats) -> Floats:
    """Rubin's fraction of missing information, λ + (1 − λ)·2 / (ν + 3), for the share λ `added`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        share = added / (within + added)
        fraction = share + (1 - share) * 2 / (_large_sample_df(within, added, between_df) + 3)
    return np.where((added == 0) & ~np.isnan(within), 0, fraction)


def _large_sample_df(within: Floats, added: Floats, between_df: Floats) -> Floats:
    return between_df * (1 + within / added) ** 2
