"""Means of small groups that borrow strength from each other (Fay and Herriot 1979)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from survey_rs._errors import SurveyError
from survey_rs._frames import Floats
from survey_rs._inference import Estimate, Labelled, Part
from survey_rs._inference.shares import ShareBounds
from survey_rs._variance.kish import effective_size
from survey_rs.nonprob.errors import Figure
from survey_rs.nonprob.estimators import ImputingEstimator
from survey_rs.nonprob.linear import Mass, Run, Side
from survey_rs.nonprob.observed import VolunteerColumns, summing_to_one
from survey_rs.nonprob.proxies import proxies_of
from survey_rs.stats.estimator import labelled

#: With fewer groups, the variance between them has no finite posterior mean.
LEAST_GROUPS = 5
#: The points at which that variance's posterior is evaluated.
GRID = 200


def pooled_means(observed: VolunteerColumns) -> Iterator[Labelled]:
    """Each group's mean prediction plus its mean residual, both drawn towards the other groups'."""
    if observed.membership.sample is None:
        raise SurveyError("pool=True needs groups that the volunteers show. Leave it out.")
    run, answered = observed.runs[0](), observed.answered
    # The reference shows who would answer only through a model of that.
    side: Side = "weighted"
    chances: Mass = 1.0
    if isinstance(observed, ImputingEstimator):
        side, chances = "reference", observed.imputation.chances.imputed
    elif answered.all() and (run.sizes("reference") > 0).all():
        side = "reference"
    estimates = []
    directs = observed.estimates(total=False)
    for direct, proxy in zip(directs, proxies_of(observed), strict=True):
        values, mass = (proxy.imputed, chances) if side == "reference" else (proxy.fitted, answered)
        synthetic = _shrunk(observed, run, side, values, mass)
        residual = _shrunk(observed, run, "weighted", proxy.observed - proxy.fitted, answered)
        parts = {"sample": residual[1], "reference": synthetic[1]}
        if side != "reference":
            both = replace(residual[1], variances=residual[1].variances + synthetic[1].variances)
            parts = {"sample": both, "reference": replace(both, variances=0 * both.variances)}
        means = np.where(np.isnan(direct.values), np.nan, synthetic[0] + residual[0])
        pooled = Estimate.of(means, parts, variants=direct.variants)
        if (reach := direct.extrapolation) is not None:
            # Each group keeps its own range, and all lie alike within theirs.
            reach = reach.sum(0) * reach.sum(1, keepdims=True) / reach.sum()
        estimates.append(replace(pooled, extrapolation=reach, baseline=direct.baseline))
    if observed.outcomes[0].response.is_share:
        # Every volunteer now speaks for each group.
        rows = np.full(observed.count, answered.sum())
        rule, effective = observed.samples.intervals, rows.astype(np.float64)
        if rule == "adjusted":
            effective[:] = effective_size(observed.weighting.weights[answered])
        bounds = ShareBounds(rule, rows, effective, is_modelled=True)
        shares = [replace(each, values=each.values.clip(0, 1)) for each in estimates]
        estimates = summing_to_one([share.with_bounds(bounds) for share in shares])
    return labelled(observed, estimates)


def _shrunk(
    observed: VolunteerColumns, run: Run, side: Side, values: Floats, mass: Mass
) -> tuple[Floats, Part]:
    """The groups' means of these values, pooled, and their error."""
    linear, groups = run.mean(side, values, mass), run.groups(side)
    if side == "reference":
        if observed.samples.reference_is_census:
            return linear.values, Part(np.zeros(groups.count), np.ones(groups.count))
        figure, squares = Figure(linear, False, None), run.shares(side, mass) ** 2
    else:
        figure = Figure(linear, False, observed.answered)
        squares = run.shares(side, mass) ** 2 * run.weighting.corrections
    direct, scales = observed.gather(lambda _: figure), groups.sums(squares)
    df = direct.parts["reference" if side == "reference" else "sample"].df
    usable = ~np.isnan(direct.se) & (scales > 0)
    if np.count_nonzero(usable) < LEAST_GROUPS:
        raise SurveyError(
            f"pool=True needs {LEAST_GROUPS} groups with two or more clusters of each sample; by "
            f"makes {np.count_nonzero(usable)}. Leave it out."
        )
    # A small group's own variance is too noisy to weigh it by, so all share one per row.
    per_row = np.average(direct.se[usable] ** 2 / scales[usable], weights=df[usable])
    means, variances = fay_herriot(linear.values, per_row * scales)
    return means, Part(variances, np.full(groups.count, df[usable].sum()))


def fay_herriot(values: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """Posterior means and variances of θ, where value ~ N(θ, noise) and θ ~ N(μ, τ²).

    μ and τ have flat priors, so the variances allow for their error. A NaN is a group unseen.
    """
    seen = ~np.isnan(values)
    if not noise[seen].any():
        return np.where(seen, values, values[seen].mean()), np.where(seen, 0, values[seen].var())
    widest = np.sqrt(values[seen].var() + np.median(noise[seen])) * 1e3
    between = np.geomspace(widest * 1e-6, widest, GRID)[:, None] ** 2
    precisions = np.where(seen, 1 / (between + noise), 0)
    known, totals = np.nan_to_num(values), precisions.sum(1, keepdims=True)
    centres = (precisions * known).sum(1, keepdims=True) / totals
    deviances = np.log(totals) + (precisions * (known - centres) ** 2).sum(1, keepdims=True)
    deviances -= np.log(precisions[:, seen]).sum(1, keepdims=True)
    # The grid is even in log τ, so each point stands for a width in step with τ.
    posterior = np.exp((deviances.min() - deviances) / 2) * np.sqrt(between)
    posterior /= posterior.sum()
    kept = between * precisions
    means = centres + kept * (known - centres)
    variances = (1 - kept) * between + (1 - kept) ** 2 / totals
    mean = (posterior * means).sum(0)
    return mean, (posterior * (variances + (means - mean) ** 2)).sum(0)
