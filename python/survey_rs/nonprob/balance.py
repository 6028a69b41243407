"""How far the volunteers' predictors lie from the reference's, before and after weighting."""

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import warn
from survey_rs._frames import Floats, Predictors, to_series
from survey_rs.nonprob.overlap import MAX_UNSEEN_SHARE
from survey_rs.nonprob.weighting import Weighting, effective_size
from survey_rs.terms.layout import MISSING

#: Weights have collapsed when the volunteers are worth less than this share of their number.
LEAST_EFFECTIVE_SHARE = 0.03
#: A gap, in standard deviations, that sampling error aside should not survive weighting.
LARGEST_GAP = 0.25


def warn_of_poor_weights(weighting: Weighting) -> None:
    """Either fault nearly always means that the two files code or cover something differently."""
    size, count = effective_size(weighting.weights), weighting.samples.height
    collapsed = size < LEAST_EFFECTIVE_SHARE * count
    gap = pl.col("before" if collapsed else "after").abs()
    worst = (
        balance_table(weighting).select("variable", "level", gap).drop_nulls(gap.meta.output_name())
    )
    # Where the overlap already shows the cause, it has had its own warning or the user's consent.
    shares = pl.sum_horizontal(pl.selectors.float())
    explained = weighting.samples.overlap.filter(shares > MAX_UNSEEN_SHARE)["variable"].to_list()
    worst = worst if collapsed else worst.filter(~pl.col("variable").is_in(explained))
    if not worst.height:
        return
    name, level, distance = worst.row(int(worst.to_series(2).to_numpy().argmax()))
    term = repr(name if level is None else f"{name}={level}")
    advice = "Check its units, its nulls and whom each file covers; see .balance."
    if collapsed:
        warn(
            f"Once weighted, the {count:,} volunteers are worth {size:,.0f}, so the estimates rest "
            f"on a few of them. The samples differ most in {term}. {advice}"
        )
    elif distance > LARGEST_GAP + 2 / np.sqrt(min(size, len(weighting.samples.reference_weights))):
        warn(
            f"Once weighted, the volunteers are still {distance:.2f} standard deviations from the "
            f"reference in {term}, so bias may remain. {advice}"
        )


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
