"""Rubin's rules: one estimate from those of several imputed copies of a sample."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from survey_rs._frames import Floats
from survey_rs._inference.baseline import Baseline, MakeBaseline
from survey_rs._inference.deviations import Averaged, Explicit
from survey_rs._inference.estimate import ROUNDING, Estimate
from survey_rs._inference.intervals import Bounds, critical_value
from survey_rs._inference.parts import Part
from survey_rs._inference.rubin import IMPUTATION
from survey_rs._inference.shares import CountBounds, ShareBounds
from survey_rs._inference.tables import Labelled


def average(arrays: Sequence[Any]) -> Floats:
    """The mean over copies, which is exact where they agree."""
    stacked = np.array(arrays, np.float64)
    return np.where((stacked == stacked[0]).all(0), stacked[0], stacked.mean(0))


def between_copies(values: Sequence[Floats]) -> Floats:
    """A row per copy, whose cross-products are (1 + 1/m) B, for the covariance B of `values`."""
    count, centre = len(values), average(values)
    gaps = np.nan_to_num(np.array(values) - centre)
    # A calibrated total is the same in every copy, but for rounding.
    gaps[:, np.abs(gaps).max(0) <= ROUNDING * np.abs(centre)] = 0
    return gaps * np.sqrt((1 + 1 / count) / (count - 1))


def imputation_part(between: Floats, intervals: str) -> Part:
    """The part whose deviations are `between` copies, under this rule for intervals."""
    deviations, (count, width) = Explicit(between), between.shape
    df, is_classic = np.full(width, count - 1.0), intervals != "adjusted"
    return Part(deviations.variances(), df, deviations, is_classic=is_classic)


def pool(copies: Sequence[Estimate], intervals: str) -> Estimate:
    """The copies' mean. Its error has their mean variance, and their spread as one more part."""
    each = [copy.values for copy in copies]
    values = average(each)
    ((name, _),) = copies[0].parts.items()
    within = _within_copies([copy.parts[name] for copy in copies], values - each)
    allowances = [copy.allowance for copy in copies if copy.allowance is not None]
    baselines = [copy.baseline for copy in copies if copy.baseline is not None]
    reaches = [copy.extrapolation for copy in copies if copy.extrapolation is not None]
    between = imputation_part(between_copies(each), intervals)
    estimate = Estimate.of(values, {name: within, IMPUTATION: between})
    estimate = replace(
        estimate,
        allowance=np.sum(allowances, axis=0) / len(copies) if allowances else None,
        extrapolation=np.sum(reaches, axis=0) / len(copies) if reaches else None,
        baseline=partial(_baseline, baselines) if len(baselines) == len(copies) else None,
        is_of_cases=all(copy.is_of_cases for copy in copies),
    )
    return replace(estimate, bounds=_bounds(copies, estimate))


def pool_labelled(copies: Sequence[Labelled], intervals: str) -> Labelled:
    estimate = pool([copy.estimate for copy in copies], intervals)
    return replace(copies[0], estimate=estimate, counts=pool_counts([c.counts for c in copies]))


def pool_counts(copies: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """A group's rows differ between copies if its label was imputed."""
    return {name: average([copy[name] for copy in copies]).round() for name in copies[0]}


def _within_copies(parts: Sequence[Part], shifts: Floats) -> Part:
    first, sources = parts[0], [part.deviations for part in parts if part.deviations]
    return Part(
        average([part.variances for part in parts]),
        average([part.df for part in parts]),
        Averaged.of(sources, shifts) if sources else None,
        first.profile,
        adjusted=average([part.variances * part.inflation for part in parts]),
        nominal_df=first.nominal_df,
    )


def _baseline(makers: Sequence[MakeBaseline]) -> Baseline:
    copies = [make() for make in makers]
    return Baseline(
        average([copy.rows for copy in copies]).round(),
        average([copy.cases for copy in copies]).round(),
        average([copy.dispersion for copy in copies]),
    )


def _bounds(copies: Sequence[Estimate], pooled: Estimate) -> Bounds:
    each: list[Any] = [copy.bounds for copy in copies]
    if all(bounds is each[0] for bounds in each):
        return copies[0].bounds
    if all(type(bounds) is ShareBounds for bounds in each):
        return _share_bounds(each)
    if all(type(bounds) is CountBounds for bounds in each):
        shares = _share_bounds([bounds.shares for bounds in each])
        return CountBounds(shares, average([bounds.sizes for bounds in each]))
    return partial(_stretched, copies, pooled)


def _share_bounds(each: Sequence[ShareBounds]) -> ShareBounds:
    rows = average([bounds.rows for bounds in each])
    return ShareBounds(each[0].rule, rows, average([bounds.effective_rows for bounds in each]))


def _stretched(
    copies: Sequence[Estimate], pooled: Estimate, _: Floats, __: Floats, df: Floats, level: float
) -> tuple[Floats, Floats]:
    """Rubin's interval on each side alone, with the variance that the copies' own ends imply.

    So a quantile's or a total's interval stays lopsided, and is a copy's own where all agree.
    """
    added = pooled.parts[IMPUTATION].variances
    ends = np.array([copy.interval(level) for copy in copies])
    arms = ends - np.array([copy.values for copy in copies])[:, None]
    errors = arms / critical_value(np.array([copy.df for copy in copies]), level)[:, None]
    down, up = critical_value(df, level) * np.sqrt(np.square(errors).mean(0) + added)
    return pooled.values - down, pooled.values + up
