"""Catches published replicate columns that are not what they are declared to be.

Under every method, a total that rests on one row has a variance of about its own square. So with
f the ratio of a replicate weight to the main one, Σ_r c_r (f_r − 1)² is near 1 in each row. We call
that sum the row's variance ratio. Calibration moves it a little. A finite population correction
lowers it, to zero in a certainty stratum. A wrong method multiplies it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from survey_rs._errors import SurveyError, listing
from survey_rs._frames import Floats
from survey_rs._frames.arrays import StoredNumbers

#: The rows that are looked at, however many there are.
SAMPLED_ROWS = 400
#: Fewer replicates than this show no pattern.
MIN_REPLICATES = 8

NARROW = 'Narrow the selector, for example to cs.matches(r"^PWGTP\\d+$").'


@dataclass(frozen=True, eq=False)
class SampledRows:
    """Some rows of positive weight."""

    weights: Floats
    #: A row per replicate: f − 1.
    changes: Floats
    #: The step, such as 1 or 0.01, to which the replicate weights were rounded.
    step: float

    @classmethod
    def of(cls, columns: Sequence[StoredNumbers], weights: Floats) -> Self:
        rows = _evenly_spaced(len(weights))
        if np.count_nonzero(weights[rows]) < len(rows) / 2:
            positive = np.flatnonzero(weights)
            rows = positive[_evenly_spaced(len(positive))]
        rows = rows[weights[rows] > 0]
        values = np.array([column.take(rows) for column in columns], np.float64)
        return cls(weights[rows], values / weights[rows] - 1, _rounding_step(values[-2:]))


def check_are_weights(
    names: list[str], columns: list[StoredNumbers], sums: Floats, total: float
) -> None:
    """Refuses flags, and columns whose sums are far from the main weight's `total`."""

    def is_flag(values: StoredNumbers) -> bool:
        return values[0] in (0, 1) and bool(((values == 0) | (values == 1)).all())

    ratios = sums / total
    middle = np.median(ratios)
    typical_distance = np.median(np.abs(ratios - middle))
    strays = (np.abs(ratios - 1) > 30 * typical_distance) & ~((ratios > 0.2) & (ratios < 5))
    flags = [is_flag(values) for values in columns]
    # Where most columns are 0/1, they are the replicates of weights that are all near 1.
    odd_flags = np.array(flags) & (2 * sum(flags) <= len(flags))
    # One replicate of a few uneven clusters can stray far; the replicates as a whole cannot.
    strangers = strays | odd_flags | (not 0.5 < middle < 2)
    if strangers.any():
        raise SurveyError(
            f"Replicate columns {listing(names[r] for r in np.flatnonzero(strangers))} do not look "
            "like versions of the main weight: they are 0/1 flags, or their sums are far from its "
            f"{total:,.6g}. {NARROW} If they are factors, multiply them by the main weight first."
        )


def check_no_copies(
    method: str,
    names: list[str],
    columns: list[StoredNumbers],
    weights: Floats,
    sample: SampledRows,
) -> None:
    """Refuses the main weight under another name, which would count as one more replicate."""
    if method in ("jk2", "jkn"):
        # The scale does not count the columns, and a certainty stratum gives such a copy.
        return
    distances = np.abs(sample.changes) @ sample.weights / sample.weights.sum()
    is_near = distances <= max(np.median(distances) / 4, 1e-6)
    if method == "jk1":
        # Amid the others, a copy drops a cluster that has no respondent.
        is_near[1:-1] = False
    copies = [names[r] for r in np.flatnonzero(is_near) if _is_copy(columns[r], weights)]
    if copies:
        raise SurveyError(
            f"The replicate columns include a copy of the main weight: {listing(copies)}. Counting "
            "it as a replicate would make every standard error wrong. Leave it out, for example "
            'with cs.matches(r"^PWWGT[1-9]\\d*$"). If it is a real replicate, pass scale=.'
        )


def check_method(method: str, average: int, scale: float, sample: SampledRows) -> None:
    """Refuses weights that give variances far off under this method, in a way that none does."""
    changes = sample.changes
    count = len(changes)
    squares = np.einsum("ij,ij->j", changes, changes)
    # Rows in certainty strata hardly move, and say nothing of the method.
    moving = squares > 0.1 * np.quantile(squares, 0.98)
    if count < MIN_REPLICATES or not moving.any():
        return
    sizes, moved = np.abs(changes[:, moving]), squares[moving]
    # A jackknife changes a row much in one or two replicates; half-samples change it alike in all.
    is_jackknife = np.median(sizes.max(0) ** 2 / moved) > 0.45 and np.median(moved) < 2.5
    rho = 1 - np.sqrt(np.median(moved) / count)
    is_halves = np.median(sizes.sum(0) ** 2 / moved) > 0.9 * count and rho > -0.1
    drops_many = np.mean(changes[:, moving] == -1) > 0.2

    # The variance ratio is at least `least`, whatever the rounding, and seldom over `most`.
    beyond_rounding = np.maximum(np.abs(changes) - sample.step / sample.weights, 0)
    least = scale * np.median(np.einsum("ij,ij->j", beyond_rounding, beyond_rounding))
    most = scale * np.quantile(moved, 0.75)

    declares_jackknife = method in ("jk1", "jk2")
    if is_halves or (is_jackknife and declares_jackknife):
        ceiling = 1.8
    else:
        ceiling = 3 if declares_jackknife or drops_many or average > 1 else np.inf
    if method == "brr" or (method == "fay" and is_halves):
        floor = 0.6
    else:
        # Anything higher could be a large sampling fraction.
        floor = 0.3 if is_halves or (is_jackknife and not declares_jackknife) else 1 / 15
    if least <= ceiling and most >= floor:
        return

    if is_halves:
        likely = 'method "brr"' if rho < 0.05 else f'method "fay" with rho={rho:.1f}'
    elif is_jackknife:
        likely = (
            'a jackknife: "jk1", "jk2" for one replicate per pair, or "jkn" for one per cluster'
        )
    elif drops_many:
        likely = 'method "bootstrap"'
    else:
        likely = 'method "sdr", or a mean bootstrap, which needs average='
    raise SurveyError(
        f"The replicate columns do not vary as this {method!r} design declares: standard errors "
        f"would be about {np.sqrt(scale * np.median(moved)):.2g} times their right size. They look "
        f"like {likely}. Check the survey's documentation. If it does give this variance formula, "
        f"pass scale={scale:.10g}."
    )


def _evenly_spaced(height: int) -> np.ndarray:
    """Row numbers at steps of the golden ratio, which no sort order of a file keeps time with."""
    if height <= SAMPLED_ROWS:
        return np.arange(height)
    return np.sort((np.arange(SAMPLED_ROWS) * 0.6180339887498949 % 1 * height).astype(np.int64))


def _is_copy(column: StoredNumbers, weights: Floats) -> bool:
    rows = _evenly_spaced(len(weights))
    step = max(_rounding_step(column[rows].astype(np.float64)), _rounding_step(weights[rows]))
    return bool((np.abs(column - weights) <= step / 2 + 1e-6 * weights).all())


def _rounding_step(values: Floats) -> float:
    """The largest of 1, 0.1, … 0.00001 that divides every value, to Float32's precision; else 0."""
    for digits in range(6):
        if (np.abs(values - values.round(digits)) <= 1e-7 * np.abs(values)).all():
            return 10.0**-digits
    return 0.0
