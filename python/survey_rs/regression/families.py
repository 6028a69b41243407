"""All that Python knows of each family. The core holds its likelihood, under the same name."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from survey_rs._errors import SurveyError, counted
from survey_rs._frames import Floats, Variable
from survey_rs.terms.labels import LabelLayout, MultinomialLayout, OrdinalLayout
from survey_rs.terms.layout import CentredLayout, Layout
from survey_rs.terms.response import Several

FamilyName: TypeAlias = Literal["gaussian", "binomial", "poisson", "multinomial", "ordinal", "cox"]

#: The exponential of anything larger overflows.
_LARGEST_LOG = 709


@dataclass(frozen=True)
class Family:
    """An exponential family with its canonical link, a model of three or more labels, or Cox's."""

    #: As in "logistic regression".
    title: str
    #: The inverse link. For labels it takes a row per linear predictor, and gives a column each.
    mean: Callable[[Floats], Floats]
    #: The variance at a mean. But for labels, it is also the slope of the inverse link there.
    variance: Callable[[Floats], Floats]
    #: The range of the outcome.
    lowest: float = -math.inf
    highest: float = math.inf
    #: Whether the fit is least squares, so that coefficients are differences and never diverge.
    is_linear: bool = False
    #: Whether the variance, and so the curvature of the loss, is the mean.
    is_count: bool = False
    #: For labels: how the coefficients are laid out, and from each row's shares, the derivatives of
    #: one label's share in the linear predictors.
    layout: type[LabelLayout] | None = None
    share_slopes: Callable[[Floats, int], Floats] | None = None


def _probability(eta: Floats) -> Floats:
    odds = np.negative(eta)
    np.exp(np.minimum(odds, _LARGEST_LOG, out=odds), out=odds)
    odds += 1
    return np.reciprocal(odds, out=odds)


def _exponential(what: str, eta: Floats) -> Floats:
    if (huge := np.flatnonzero(eta > _LARGEST_LOG)).size:
        raise SurveyError(
            f"The predicted {what} overflows in {counted(len(huge), 'row')} (the first is row "
            f"{huge[0]}). Check those rows for missing-value codes, or an offset not logged."
        )
    return np.exp(eta)


def _share_variance(share: Floats) -> Floats:
    return share * (1 - share)


def _multinomial_shares(eta: Floats) -> Floats:
    """`eta` holds each later label's log odds against the first."""
    logs = np.vstack([np.zeros(eta.shape[1]), eta])
    odds = np.exp(logs - logs.max(0))
    return (odds / odds.sum(0)).T


def _multinomial_slopes(shares: Floats, label: int) -> Floats:
    is_own = np.arange(1, shares.shape[1]) == label
    return shares[:, label] * (is_own[:, None] - shares.T[1:])


def _ordinal_shares(eta: Floats) -> Floats:
    """`eta` holds the log odds of lying above each threshold."""
    return np.diff(_probability(-eta), axis=0, prepend=0, append=1).T


def _ordinal_slopes(shares: Floats, label: int) -> Floats:
    slopes = np.zeros((shares.shape[1] - 1, len(shares)))
    for threshold, sign in ((label - 1, 1), (label, -1)):
        if 0 <= threshold < len(slopes):
            slopes[threshold] = sign * _share_variance(shares[:, : threshold + 1].sum(1))
    return slopes


FAMILIES: dict[FamilyName, Family] = {
    "gaussian": Family("linear", np.asarray, np.ones_like, is_linear=True),
    "binomial": Family("logistic", _probability, _share_variance, 0, 1),
    "poisson": Family("Poisson", partial(_exponential, "count"), np.asarray, 0, is_count=True),
    "multinomial": Family(
        "multinomial logistic",
        _multinomial_shares,
        _share_variance,
        layout=MultinomialLayout,
        share_slopes=_multinomial_slopes,
    ),
    "ordinal": Family(
        "ordinal logistic",
        _ordinal_shares,
        _share_variance,
        layout=OrdinalLayout,
        share_slopes=_ordinal_slopes,
    ),
    "cox": Family("Cox", partial(_exponential, "hazard ratio"), np.asarray, 0),
}


def labels_taken(family: FamilyName | None) -> Several:
    """Which outcomes a fit of this family reads as three or more labels."""
    if family == "ordinal":
        return "ordered"
    return "codes" if family == "multinomial" else family is None


def laid_out(plain: Layout, family: FamilyName, outcome: Variable, shares: Floats | None) -> Layout:
    """The coefficients of a family, over these columns. `shares` are those of several labels."""
    if family == "cox":
        return CentredLayout(plain.variables, plain.indicated, plain.means, plain.sds)
    kind = FAMILIES[family].layout
    if kind is None or shares is None:
        return plain
    return kind.over(plain, outcome.levels, shares)
