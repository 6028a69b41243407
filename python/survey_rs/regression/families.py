"""All that Python knows of each family. The core holds its likelihood, under the same name."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from survey_rs._errors import SurveyError, counted
from survey_rs._frames import Floats

FamilyName: TypeAlias = Literal["gaussian", "binomial", "poisson"]

#: The exponential of anything larger overflows.
_LARGEST_LOG = 709


@dataclass(frozen=True)
class Family:
    """An exponential family with its canonical link."""

    #: As in "logistic regression".
    title: str
    #: The inverse link.
    mean: Callable[[Floats], Floats]
    #: The variance at a mean, which is also the slope of the inverse link there.
    variance: Callable[[Floats], Floats]
    #: The range of the outcome.
    lowest: float = -math.inf
    highest: float = math.inf
    #: Whether the fit is least squares, so that coefficients are differences and never diverge.
    is_linear: bool = False
    #: Whether the variance, and so the curvature of the loss, is the mean.
    is_count: bool = False


def _probability(eta: Floats) -> Floats:
    return 1 / (1 + np.exp(np.minimum(-eta, _LARGEST_LOG)))


def _count(eta: Floats) -> Floats:
    if (huge := np.flatnonzero(eta > _LARGEST_LOG)).size:
        raise SurveyError(
            f"The predicted count overflows in {counted(len(huge), 'row')} (the first is row "
            f"{huge[0]}). Check those rows for missing-value codes, or an offset not logged."
        )
    return np.exp(eta)


FAMILIES: dict[FamilyName, Family] = {
    "gaussian": Family("linear", np.asarray, np.ones_like, is_linear=True),
    "binomial": Family("logistic", _probability, lambda mean: mean * (1 - mean), 0, 1),
    "poisson": Family("Poisson", _count, np.asarray, 0, is_count=True),
}
