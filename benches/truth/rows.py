"""What an area's file is written in: studies, their rows, and the bands that rows must keep."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl


class Band(NamedTuple):
    low: float
    high: float


#: Coverage of a 95% interval where nothing is hostile.
NOMINAL = Band(0.94, 0.97)
#: Coverage under hostile conditions. An interval that never misses is too wide to be of use.
COVERS = Band(0.93, 0.985)
#: Coverage where few cases or tied values leave no interval that misses 5% of the time.
AT_LEAST = Band(0.93, 1)
#: How often a 5% test rejects a true hypothesis.
SIZE = Band(0.015, 0.07)
#: How often it rejects an effect that a test with known variances finds 90% of the time.
POWER = Band(0.8, 1)


class Trial(NamedTuple):
    """One row's result in one sample. A value of NaN says that the package gave no answer."""

    value: float
    width: float = np.nan


@dataclass(frozen=True)
class Row:
    """A figure that is the mean over samples of `trial(result, census_result)`."""

    name: str
    trial: Callable[[Any, Callable[[Callable], Any]], Trial]
    band: Band
    #: Keeps only the samples of whose result it is true.
    when: Callable[[Any], bool] | None = None
    #: Whether to measure it under the classic rule too, if its study does.
    classic: bool = True
    #: Whether it counts hits and misses.
    is_rate: bool = True
    #: The most that its median width may be, over the classic one.
    widest: float = np.inf


class Shortfall(NamedTuple):
    """Why a row is known not to hold, and a band that only keeps it from getting worse."""

    guard: Band
    reason: str
    #: In place of the row's own, where it is the width that falls short.
    widest: float | None = None


@dataclass(frozen=True)
class Study:
    """Rows that share their samples. Each row is given `fit(draw(seed))`."""

    condition: str
    draw: Callable[[int], Any]
    rows: Sequence[Row]
    runs: int = 1000
    fit: Callable[[Any], Any] = lambda sample: sample
    #: Makes the whole population's design, from which rows without a `truth` take theirs.
    census: Callable[[], Any] | None = None
    #: Whether to repeat each sample, which must be a `Design`, under `intervals="classic"`.
    classic: bool = True
    #: By the row's name.
    shortfalls: Mapping[str, Shortfall] = field(default_factory=dict)


def covers(name, estimate, band=COVERS, *, truth=None, when=None):
    """How often the intervals in the table `estimate(result)` hold the truth.

    `truth` is a number, a function of the result, or by default the census's estimate. A table of
    several rows counts by the share of them that cover. A quantile's null end is an open end.
    """

    def trial(result, on_census):
        table = estimate(result)
        lower, upper = table["lower"].to_numpy(), table["upper"].to_numpy()
        answered = ~(np.isnan(lower) & np.isnan(upper))
        if not answered.any():
            return Trial(np.nan)
        if truth is None:
            target = on_census(estimate)["estimate"].to_numpy()
        else:
            target = np.asarray(truth(result) if callable(truth) else truth)
        missed = (target < lower) | (target > upper) | ~answered
        return Trial(1 - missed.mean(), (upper - lower)[answered].mean())

    return Row(name, trial, band, when)


def rejects(name, test, band=SIZE):
    """How often the `p_value` in the table `test(result)` is under 0.05."""
    return happens(name, lambda result: (test(result)["p_value"] < 0.05).mean(), band)


def happens(name, event, band):
    """How often `event(result)` is true."""
    return replace(average(name, event, band), is_rate=True)


def average(name, value, band, *, classic=True):
    """The mean of the number `value(result)`, which is None where there is no answer."""

    def trial(result, _):
        found = value(result)
        return Trial(np.nan if found is None else float(found))

    return Row(name, trial, band, classic=classic, is_rate=False)


def term(name):
    """A model's row of coefficients for one term."""
    return lambda model: model.coefficients.filter(pl.col("term") == name)
