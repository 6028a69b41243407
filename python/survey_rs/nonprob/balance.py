"""How far the volunteers' predictors lie from the reference's, before and after weighting."""

import numpy as np
import polars as pl

from survey_rs._errors import warn
from survey_rs._variance.kish import effective_size
from survey_rs.nonprob.overlap import MAX_UNSEEN_SHARE, flagged
from survey_rs.nonprob.unmatched import unmatched_of
from survey_rs.nonprob.weighting import Weighting
from survey_rs.terms.moments import known_moments, table_by_column
from survey_rs.terms.term import learn_terms

#: Weights have collapsed when the volunteers are worth less than this share of their number.
LEAST_EFFECTIVE_SHARE = 0.03
#: A gap, in standard deviations, that sampling error aside should not survive weighting.
LARGEST_GAP = 0.25


def warn_of_poor_weights(weighting: Weighting) -> None:
    """Each fault nearly always means that the two files code or cover something differently."""
    explained = flagged(weighting.samples.overlap, weighting.samples.predictors)
    regions = unmatched_of(weighting.samples).regions
    regions = [region for region in regions if not {*region.variables} & {*explained}]
    if (share := sum(region.share for region in regions)) > MAX_UNSEEN_SHARE:
        warn(
            f"{share:.1%} of the population is like no volunteer, chiefly where "
            f"{regions[0].where}. The intervals allow for any answer there. To narrow them, subset "
            "the reference to the people whom the volunteers cover; see .unmatched."
        )
        explained += [name for region in regions for name in region.variables]
    size, count = effective_size(weighting.weights), weighting.samples.height
    collapsed = size < LEAST_EFFECTIVE_SHARE * count
    gap = pl.col("before" if collapsed else "after").abs()
    worst = (
        balance_table(weighting).select("variable", "level", gap).drop_nulls(gap.meta.output_name())
    )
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
    nulls = samples.stacked.has_nulls
    learned = [learn_terms(*side, indicated=nulls, baseline=False) for side in sides]
    (sample, sample_sd), (weighted, _), (reference, reference_sd) = map(known_moments, learned)
    # Where the reference does not vary, the volunteers give the scale.
    sd = np.where(reference_sd > 0, reference_sd, np.where(sample_sd > 0, sample_sd, 1))
    columns = {
        "sample": sample,
        "weighted": weighted,
        "reference": reference,
        "before": (sample - reference) / sd,
        "after": (weighted - reference) / sd,
    }
    return table_by_column(learned[0], columns)
