"""Runs a study, and judges each of its rows."""

import zlib
from functools import cache
from typing import NamedTuple

import numpy as np
import survey_rs as sv

from .populations import under
from .rows import Band, Row, Study, Trial

#: A figure leaves its band when it is more than this many simulation errors outside.
ALLOWED_ERRORS = 2
#: A row fails if the package answers in fewer of its samples than this.
LEAST_ANSWERED = 0.95


class Measured(NamedTuple):
    condition: str
    row: str
    value: float | None
    error: float | None
    classic: float | None
    #: The median over samples of the interval's width over the classic one's.
    width: float | None
    answered: int
    runs: int


def measure(study: Study, runs: int) -> list[Measured]:
    """The seeds follow from the condition, so that adding a study or a row changes no other."""
    random = np.random.default_rng(zlib.crc32(study.condition.encode()))
    census = cache(lambda: study.fit(study.census()))
    on_census = cache(lambda estimate: estimate(census()))
    trials = {row.name: [] for row in study.rows}
    for seed in random.integers(2**32, size=runs).tolist():
        sample = study.draw(seed)
        default = _unless_refused(study.fit, sample)
        classic = _unless_refused(study.fit, under(sample, "classic")) if study.classic else None
        for row in study.rows:
            if row.when is None or default is None or row.when(default):
                results = default, classic if row.classic else None
                trials[row.name].append([_trial(row, result, on_census) for result in results])
    return [_summarize(study, row, trials[row.name]) for row in study.rows]


def verdict(study: Study, row: Row, measured: Measured) -> str:
    """One of "holds", "within error", "does not hold" (as is known) and "fails"."""
    if measured.value is None or measured.answered < LEAST_ANSWERED * measured.runs:
        return "fails"
    shortfall = study.shortfalls.get(row.name)
    if (measured.width or 0) > ((shortfall and shortfall.widest) or row.widest):
        return "fails"
    if _distance(measured.value, row.band) == 0:
        if shortfall and (measured.width or 0) > row.widest:
            return "does not hold"
        return "holds"
    band = shortfall.guard if shortfall else row.band
    if _distance(measured.value, band) > ALLOWED_ERRORS * measured.error:
        return "fails"
    return "does not hold" if shortfall else "within error"


def _distance(value: float, band: Band) -> float:
    return max(band.low - value, value - band.high, 0)


def _unless_refused(function, *arguments):
    try:
        return function(*arguments)
    except sv.SurveyError:
        return None


def _trial(row: Row, result, on_census) -> Trial:
    trial = None if result is None else _unless_refused(row.trial, result, on_census)
    return trial or Trial(np.nan)


def _summarize(study: Study, row: Row, trials: list[list[Trial]]) -> Measured:
    (values, widths), (classic, classic_widths) = np.reshape(trials, (-1, 2, 2)).transpose(1, 2, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = widths / classic_widths
    values, classic, ratios = (each[np.isfinite(each)] for each in (values, classic, ratios))
    return Measured(
        study.condition,
        row.name,
        value=_figure(np.mean, values),
        error=_figure(_rate_error if row.is_rate else _mean_error, values),
        classic=_figure(np.mean, classic),
        width=_figure(np.median, ratios),
        answered=len(values),
        runs=len(trials),
    )


def _figure(summary, values: np.ndarray) -> float | None:
    return round(float(summary(values)), 5) if len(values) else None


def _mean_error(values: np.ndarray) -> float:
    return values.std() / np.sqrt(len(values))


def _rate_error(values: np.ndarray) -> float:
    """With one more hit and one more miss, so that a row which never missed has an error too."""
    return _mean_error(np.append(values, (0, 1)) if np.isin(values, (0, 1)).all() else values)
