"""What to do where no weights meet the totals: in the sample, say why; in a replicate, go on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from survey_rs._errors import SurveyError, listing
from survey_rs._frames import Floats
from survey_rs.weighting.system import UNBOUNDED, Bounds, Solution, System

#: A replicate's bounds are raised to these powers in turn, until its totals can be met.
WIDENINGS = (1.1, 1.25, 1.5, 2, 4)
#: Where the totals of a replicate's thin levels conflict, each may be missed by this share of all.
MAX_MISSED = 0.02
#: Bounds are suggested in hundredths, and none is sought beyond this factor.
WIDEST = 10_000


class Failure(NamedTuple):
    """A system that these weights of its cells cannot meet."""

    system: System
    weights: Floats
    #: Names its wave or replicate, in a message.
    where: str


def unmet(failures: Sequence[Failure], names: Sequence[str]) -> SurveyError:
    """The error for systems with the same bounds. Any that it suggests suit them all."""
    for system, weights, where in failures:
        if system.bounds == UNBOUNDED or not system.is_met(weights, UNBOUNDED):
            missed = _missed(replace(system, bounds=UNBOUNDED), weights, names)
            return SurveyError(
                f"No {system.method} weights{where} meet the totals for {missed}. The sample has "
                "too few rows there, or the totals contradict each other: merge small levels."
            )
    (system, weights, where), nearest = failures[0], _nearest_bounds(failures)
    remedy = (
        "Drop the bounds"
        if nearest is None
        else f"The nearest that work are {_shown(nearest)}. Use those"
    )
    return SurveyError(
        f"No weights{where} within {_shown(system.bounds)} meet the totals for "
        f"{_missed(system, weights, names)}. {remedy}, or merge small levels."
    )


def _missed(system: System, weights: Floats, names: Sequence[str]) -> str:
    """The totals that are furthest from being met."""
    gaps = np.nan_to_num(np.abs(system.compromise(weights).gaps) / system.sizes)
    worst = np.argsort(-gaps, kind="stable")
    return listing((names[j] for j in worst if gaps[j] >= gaps.max() / 2), most=3)


def _shown(bounds: Bounds) -> str:
    lower, upper = (f"{bound:g}" if math.isfinite(bound) else "None" for bound in bounds)
    return f"bounds=({lower}, {upper})"


def _nearest_bounds(failures: Sequence[Failure]) -> Bounds | None:
    """Bounds that can be met, of which neither could be a hundredth nearer to those asked for."""
    lower, upper = failures[0].system.bounds

    def widened(power: float) -> Bounds:
        low, high = _widened((lower, upper), power)
        return max(np.floor(100 * low) / 100, min(lower, 0)), np.ceil(100 * high) / 100

    def works(low: float, high: float) -> bool:
        return all(system.is_met(weights, (low, high)) for system, weights, _ in failures)

    trials = dict.fromkeys(widened(1.2**step) for step in range(1, 30))
    wide = next((bounds for bounds in trials if works(*bounds)), None)
    if wide is None:
        return None
    low = _nearest(lower, wide[0], lambda low: works(low, wide[1]))
    return low, _nearest(upper, wide[1], lambda high: works(low, high))


def _nearest(wanted: float, working: float, works: Callable[[float], bool]) -> float:
    if wanted == working or works(wanted):
        return wanted
    failing = wanted
    while (middle := round((failing + working) / 2, 2)) not in (failing, working):
        failing, working = (failing, middle) if works(middle) else (middle, working)
    return float(working)


def _widened(bounds: Bounds, power: float) -> Bounds:
    """Further from 1 on the scale of logarithms. A bound of 1 itself moves too."""
    lower, upper = bounds
    if lower > 0:
        lower = min(lower, 0.95) ** power
    if upper < WIDEST:
        upper = math.exp(min(power * math.log(max(upper, 1.05)), math.log(WIDEST)))
    return lower, upper


def in_replicate(system: System, weights: Floats, names: Sequence[str], where: str) -> Solution:
    """The nearest thing to the calibration that this replicate's weights allow.

    Its bounds give way before its totals do, so that a calibrated total still shows no variance.
    """
    system = _without_empty_levels(system, weights)
    trials = [system.bounds, *(_widened(system.bounds, power) for power in WIDENINGS), UNBOUNDED]
    for bounds in dict.fromkeys(trials):
        (solution,) = replace(system, bounds=bounds).solve([weights])
        if solution.converged:
            return solution
    free = replace(system, bounds=UNBOUNDED)
    solution = free.compromise(weights)
    missed = np.nanmax(np.abs(solution.gaps)) / np.abs(weights * solution.factors).sum()
    if not missed <= MAX_MISSED:
        raise unmet([Failure(free, weights, where)], names)
    return solution


def _without_empty_levels(system: System, weights: Floats) -> System:
    """The other levels of a margin share the count of one that has no weight."""
    totals = system.totals.copy()
    for block, columns in system.margins:
        is_empty = np.bincount(block.values, weights, block.levels)[: block.levels] <= 0
        counts = system.totals[columns]
        kept = counts[~is_empty].sum()
        totals[columns] = np.where(is_empty, np.nan, counts * (counts.sum() / (kept or 1)))
    return system.with_totals(totals)
