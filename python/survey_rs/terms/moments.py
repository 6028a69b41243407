"""Predictors' means and standard deviations under several sets of weights, to show balance."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from survey_rs._frames import Floats, to_series
from survey_rs.terms.term import MISSING, Term


def known_moments(terms: Sequence[Term]) -> Floats:
    """The columns' means, then their standard deviations. A number's leave out its nulls."""
    by_term = []
    for term in terms:
        moments = np.array([term.means, term.sds])
        if term.levels == [None, MISSING]:
            known = 1 - term.means[1]
            moments[:, 0] *= (1, known**-0.5) if known > 0 else np.nan
        by_term.append(moments)
    return np.hstack(by_term)


def table_by_column(terms: Sequence[Term], figures: Mapping[str, Floats]) -> pl.DataFrame:
    """The `variable` and `level` of each of the terms' columns, and then its figures."""
    labels = [(term.variable.name, level) for term in terms for level in term.levels]
    table = pl.DataFrame(labels, dict.fromkeys(("variable", "level"), pl.String), orient="row")
    return table.hstack([to_series(*item) for item in figures.items()])
