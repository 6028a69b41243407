"""Finds the variables whose moments or coefficients would show one or two respondents."""

import numpy as np

from survey_rs._frames import Predictors
from survey_rs._models.base import MIN_ANONYMOUS_ROWS


def revealing(predictors: Predictors) -> list[int]:
    """The variables with so few rows in a level, null, known, or away from the usual value."""
    return [
        position
        for position in range(len(predictors.variables))
        if any(0 < size < MIN_ANONYMOUS_ROWS for size in _group_sizes(predictors, position))
    ]


def _group_sizes(predictors: Predictors, position: int) -> list[int]:
    variable, values = predictors.variables[position], predictors.columns[position]
    if variable.is_category:
        sizes: list[int] = np.bincount(np.minimum(values, len(variable.levels))).tolist()
        return sizes
    known = values[~np.isnan(values)] if predictors.has_nulls[position] else values
    # A value that all but two rows share is the median of any five.
    first = sorted(known[: 2 * MIN_ANONYMOUS_ROWS - 1])
    unusual = int(np.count_nonzero(known != first[len(first) // 2])) if first else 0
    return [len(known), len(values) - len(known), unusual]
