"""How well each model predicts the volunteers that it did not see."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from survey_rs._frames import Floats
from survey_rs.nonprob.outcomes import Model
from survey_rs.nonprob.weighting import Weighting

#: A plotted point is a mean over at least this many volunteers.
BAND_ROWS = 20
MAX_BANDS = 10

_LABELS = {"variable": pl.String, "level": pl.String}


def fit_table(models: Sequence[tuple[Model, Weighting]]) -> pl.DataFrame:
    rows = []
    for labels, y, predicted, weights in _columns(models):
        error, variance = np.average((y - predicted) ** 2, weights=weights), _variance(y, weights)
        rows.append((*labels, 1 - error / variance if variance else None, np.sqrt(error)))
    return pl.DataFrame(rows, _LABELS | {"r2": pl.Float64, "rmse": pl.Float64}, orient="row")


def fit_bands(models: Sequence[tuple[Model, Weighting]]) -> pl.DataFrame:
    """Mean `predicted` and `observed` by band of the prediction, in standard deviations of y."""
    rows = []
    for labels, y, predicted, weights in _columns(models):
        centre, sd = np.average(y, weights=weights), np.sqrt(_variance(y, weights)) or 1
        count = min(MAX_BANDS, len(y) // BAND_ROWS)
        for band in np.array_split(np.argsort(predicted), count) if count else ():
            means = (np.average(values[band], weights=weights[band]) for values in (predicted, y))
            rows.append((*labels, *((mean - centre) / sd for mean in means)))
    schema = _LABELS | {"predicted": pl.Float64, "observed": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def _columns(
    models: Sequence[tuple[Model, Weighting]],
) -> Iterator[tuple[tuple[str, str | None], Floats, Floats, Floats]]:
    for model, weighting in models:
        outcome, used = model.outcome, (weighting.weights > 0) & model.outcome.known
        for position, level in enumerate(outcome.variable.levels or [None]):
            arrays = outcome.column(position), model.held_out[position], weighting.weights
            y, predicted, weights = (values[used] for values in arrays)
            yield (outcome.name, level), y, predicted, weights


def _variance(y: Floats, weights: Floats) -> float:
    shifted = y - y[0]
    return float(np.average((shifted - np.average(shifted, weights=weights)) ** 2, weights=weights))
