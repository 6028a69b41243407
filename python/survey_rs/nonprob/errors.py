"""From linearized values to an estimate, with each sample's part in its error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from survey_rs._frames import Bools, Floats
from survey_rs._inference import Estimate, Part
from survey_rs._inference.deviations import Deviations, Linearized, Replicated
from survey_rs._inference.profiles import Profile
from survey_rs._variance import Grouping, Scheme
from survey_rs._variance.bins import Bins
from survey_rs.nonprob.deviations import Scored
from survey_rs.nonprob.linear import Linear, Run
from survey_rs.nonprob.local import InGroups
from survey_rs.nonprob.scores import Scores
from survey_rs.nonprob.unmatched import unmatched_of
from survey_rs.nonprob.weighting import Influence

#: Where nobody volunteered, a mean may lie anywhere between these percentiles of the answers.
RANGE_PERCENTILES = (5, 95)


@dataclass(frozen=True, eq=False)
class Figure:
    """A mean or a total for a run of groups, and what its interval needs to know."""

    linear: Linear
    is_total: bool
    #: The volunteers behind it, or None if it rests on the reference alone.
    answered: Bools | None
    #: Their values, if it speaks for people who are like none of them.
    values: Floats | Bins | None = None
    #: The groups in which it is known to be zero.
    is_zero: Bools | bool = False


class _Errors(NamedTuple):
    """One sample's errors in a run of groups."""

    #: The variances, or each replicate's changes in a row.
    found: Floats
    is_known: Bools
    df: Floats
    inflation: Floats


def estimate_of(
    runs: Sequence[Callable[[], Run]],
    figure_of: Callable[[Run], Figure],
    scheme: Scheme,
    profile: Profile | None,
) -> Estimate:
    """That of one run, or of several in turn. `scheme` is the volunteers'."""

    # Scores are too many to keep for every run, so they are made again where algebra needs them.
    @lru_cache(1)
    def scored(number: int) -> tuple[Figure, Floats, Influence]:
        figure = figure_of(runs[number]())
        weighting, (sample, reference) = figure.linear.run.weighting, figure.linear.influence()
        in_units = (
            weighting.samples.sample_scores(sample, weighting.corrections),
            weighting.samples.reference_scores(reference),
        )
        return figure, _extrapolation(figure, reference), in_units

    by_run = []
    for number in range(len(runs)):
        figure, reach, (sample, reference) = scored(number)
        zeros = np.broadcast_to(figure.is_zero, len(figure.linear.values))
        errors = _of_sample(figure, sample, scheme), _of_reference(figure, reference)
        by_run.append((figure.linear.values, zeros, reach, *errors))
    *figures, of_sample, of_reference = zip(*by_run, strict=True)
    starts = np.cumsum([0, *map(len, figures[0])])
    if len(runs) > 1:
        scored.cache_clear()
    values, is_zero, reach = map(np.hstack, figures)
    values = np.where(is_zero, 0, values)

    def part(side: int, design: Scheme, each: Sequence[_Errors], profile: Profile | None) -> Part:
        def array(group: int) -> Floats:
            number = int(starts.searchsorted(group, "right")) - 1
            return scored(number)[2][side].array(group - starts[number])

        variances, is_known, df, inflation = map(np.hstack, zip(*each, strict=True))
        deviations: Deviations
        if design.replication:
            deviations = Replicated(design.replicates, values, values + variances)
            variances = deviations.variances()
        elif len(runs) == 1:
            deviations = Scored.of(design, scored(0)[2][side])
        else:
            deviations = Linearized(
                design, Grouping.single(len(design.weights)), array, len(values)
            )
        variances = np.where(is_zero, 0, np.where(is_known & ~np.isnan(values), variances, np.nan))
        df = np.where(is_zero, design.degrees_of_freedom, df)
        return Part(variances, df, deviations, profile, adjusted=variances * inflation)

    run = figure.linear.run
    # Groups by chance share their volunteers, and so any cluster that moves the weights.
    is_apart = len(values) == 1 or (len(runs) == 1 and isinstance(run.sample, InGroups))
    is_grouped = is_apart and ("reference", None) in figure.linear.slopes
    reference_profile = run.reference_rows.profile if is_grouped else None
    parts = {
        "sample": part(0, scheme, of_sample, profile),
        "reference": part(
            1, run.weighting.samples.reference_scheme, of_reference, reference_profile
        ),
    }
    return replace(Estimate.of(values, parts), extrapolation=reach if reach.any() else None)


def _plain(scores: Scores, scheme: Scheme) -> _Errors:
    """Those of groups that each rest on the whole sample."""
    if scheme.replication:
        found = scores.replicate_changes(scheme)
    else:
        found = Scored.of(scheme, scores).variances()
    ones = np.ones(scores.count)
    return _Errors(found, ones > 0, scheme.degrees_of_freedom * ones, ones)


def _of_sample(figure: Figure, scores: Scores, scheme: Scheme) -> _Errors:
    run, errors = figure.linear.run, _plain(scores, scheme)
    if figure.answered is None:
        return errors
    shares = run.portions("weighted", figure.answered)
    squares, fourths = map(run.by_entry, shares.moments())
    # A few heavy rows make the variance estimate unsteady.
    steadiness = squares**2 / np.where(fourths > 0, fourths, 1)
    nominal = run.by_entry(shares.degrees_of_freedom(run.weighting.samples.scheme))
    df = np.minimum(np.minimum(nominal, errors.df), steadiness)
    is_known = (df > 0) & (squares < 1 - 1e-9)
    return errors._replace(is_known=is_known, df=np.where(is_known, df, 0))


def _of_reference(figure: Figure, scores: Scores) -> _Errors:
    """Its few or uneven clusters count as they do in any mean or total of its own."""
    run = figure.linear.run
    scheme = run.weighting.samples.reference_scheme
    if (z := figure.linear.slopes.get(("reference", None))) is None:
        return _plain(scores, scheme)
    assert isinstance(z, InGroups)
    rows = run.reference_rows
    own = next(rows.totals([lambda: z.values])) if figure.is_total else rows.mean(z.values)
    part = own.parts["reference"]
    if isinstance(part.deviations, Replicated) and not figure.is_total:
        # A replicate divides by its own sum of weights, which the scores take as fixed.
        changes = (part.deviations.replicates - own.values) * run.sizes("reference")
        found = changes + _plain(replace(scores, local=z.scaled(0)), scheme).found
    else:
        found = _plain(scores, scheme).found
    return _Errors(found, ~np.isnan(part.variances), part.df, part.inflation)


def _extrapolation(figure: Figure, reference: Scores) -> Floats:
    """How far down and up the value would move, were the unmatched at either end of their range."""
    run, estimates = figure.linear.run, figure.linear.values
    samples, unmatched = run.weighting.samples, unmatched_of(run.weighting.samples)
    if figure.values is None or figure.answered is None or not unmatched.regions:
        return np.zeros((2, len(estimates)))
    weights = samples.reference_weights * unmatched.rows
    low, high = _range_of(figure.values, figure.answered)
    # A group that the reference does not show may hold any of the unmatched.
    sizes = np.nan_to_num(run.sizes("reference"))
    amounts = np.where(sizes > 0, run.sizes("reference", unmatched.rows), weights.sum())
    imputed = reference.totals(weights)
    if figure.is_total:
        may_be_none = (sizes == 0) | (not figure.answered.all())
        low, high = np.where(may_be_none, [np.minimum(low, 0), np.maximum(high, 0)], [low, high])
    else:
        shares = amounts / np.where(sizes > 0, sizes, samples.reference_weights.sum())
        # At worst, all of the unmatched would have answered.
        with np.errstate(invalid="ignore"):
            rates = run.sizes("weighted", figure.answered) / run.sizes("weighted")
            amounts = shares / (shares + (1 - shares) * rates)
        low, high = np.minimum(low, estimates), np.maximum(high, estimates)
        imputed = imputed + amounts * estimates
    span = amounts * (high - low)
    down = np.clip(imputed - amounts * low, 0, span)
    return np.where(figure.is_zero, 0, np.nan_to_num([down, span - down]))


def _range_of(values: Floats | Bins, answered: Bools) -> Floats:
    """The least and the greatest plausible mean, in two rows: for all groups, or for each."""
    binary = np.array([[0.0], [1.0]])
    if isinstance(values, Bins):
        return binary
    answers = np.atleast_2d(values)[:, answered]
    is_binary = ((answers == 0) | (answers == 1)).all(1)
    if is_binary.all():
        return binary
    return np.where(is_binary, binary, np.percentile(answers, RANGE_PERCENTILES, axis=1))
