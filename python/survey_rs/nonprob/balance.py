"""How far the volunteers' predictors lie from the reference's, before and after weighting."""

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._frames import Floats, Predictors, to_series
from survey_rs.nonprob.weighting import Weighting
from survey_rs.regression.layout import MISSING


def balance_table(weighting: Weighting) -> pl.DataFrame:
    samples = weighting.samples
    sides = (
        (samples.predictors, samples.weights),
        (samples.predictors, weighting.weights),
        (samples.reference_predictors, samples.reference_weights),
    )
    labels: list[tuple[str, str | None]] = []
    parts = []
    for position, variable in enumerate(samples.predictors.variables):
        has_nulls = samples.stacked.has_nulls[position]
        levels = [*(variable.levels if variable.is_category else [None]), *[MISSING] * has_nulls]
        labels += [(variable.name, level) for level in levels]
        parts.append(np.array([_moments(*side, position)[:, : len(levels)] for side in sides]))
    (sample, own_spread), (weighted, _), (reference, spread) = np.concatenate(parts, 2)
    # Where the reference does not vary, the volunteers' spread gives the scale.
    spread = np.where(spread > 0, spread, np.where(own_spread > 0, own_spread, 1))
    columns = {
        "sample": sample,
        "weighted": weighted,
        "reference": reference,
        "before": (sample - reference) / spread,
        "after": (weighted - reference) / spread,
    }
    table = pl.DataFrame(labels, dict.fromkeys(("variable", "level"), pl.String), orient="row")
    return table.hstack([to_series(*item) for item in columns.items()])


def _moments(predictors: Predictors, weights: Floats, position: int) -> Floats:
    """The means, then the standard deviations, of the number or each level, and of being null."""
    variable, values = predictors.variables[position], predictors.columns[position]
    null = predictors.is_null(position)
    if variable.is_category:
        sums = np.bincount(values, weights, 2**16)[[*range(len(variable.levels)), _core.NULL]]
        shares = (sums / weights.sum()).clip(0, 1)
        return np.array([shares, np.sqrt(shares * (1 - shares))])
    share, mean, variance = min(np.average(null, weights=weights), 1), np.nan, np.nan
    values, weights = values[~null], weights[~null]
    if weights.any():
        # About one of the values, so that a constant has no spread.
        mean = values[0] + np.average(values - values[0], weights=weights)
        variance = np.average((values - mean) ** 2, weights=weights)
    return np.array([[mean, share], np.sqrt([variance, share * (1 - share)])])
