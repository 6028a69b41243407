"""How a model's prediction for the population moves with one predictor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError
from survey_rs._frames import (
    Floats,
    FrameLike,
    Outcome,
    Predictors,
    Unseen,
    Variable,
    column,
    frame_of,
    raw_columns,
    read_variable,
)
from survey_rs._jobs import using_threads
from survey_rs._models import FittedModel, as_design
from survey_rs._models.moving import grid, moved_variable, other_inputs, place_of, readers_of
from survey_rs.design import Design
from survey_rs.plots.panels import TitledFrame
from survey_rs.terms.response import naming_event, several_labels
from survey_rs.trees.base import TreeModel


def partial_dependence(
    model: FittedModel,
    data: Design | FrameLike,
    variable: Outcome,
    *,
    weights: str | None = None,
    at: int | Sequence[Any] = 20,
    unseen: Unseen = "raise",
    threads: int | None = None,
) -> pl.DataFrame:
    """Σ w ŷ(x with `variable` set to v) / Σ w, for each value v: columns `value` and `estimate`.

    A model of three or more labels has a row for each `level` too, with its share.
    Rows that the model cannot predict are left out. The curve describes the model; it is causal
    only if the model is. `sv.plot` draws it.

    Args:
        model: From any `fit_*` function.
        data: The rows to average over: a `Design` or a frame.
        variable: The column to vary, in every term and expression that reads it.
        weights: For a frame, its column of weights.
        at: The values, or how many weighted quantiles of a numeric variable to use. A category
            uses each of its levels.
        unseen: For a level that the fit did not see: `"raise"` an error, or predict from the other
            columns (`"average"`).
        threads: By default, every core. The result is the same at any count.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> model = sv.fit_glm(design, "api00", ["meals", "stype"])
        >>> sv.partial_dependence(model, design, "stype")["value"].to_list()
        ['E', 'H', 'M']
    """
    if not isinstance(model, FittedModel):
        raise SurveyError(f"model must come from a fit_* function; got {type(model).__name__}.")
    moved = moved_variable(model.variables, variable)
    with using_threads(threads):
        names = list(dict.fromkeys([*raw_columns([moved]), *model._inputs]))
        design = as_design(data, weights, names)
        used = design.scheme.weights > 0
        given = design._data.read(names)
        frame = frame_of(column(given, name) for name in names).filter(pl.Series(used))
        mass = design.scheme.weights[used]
        series = read_variable(frame, moved)
        values = grid(moved, series, mass, at)
        estimates = _mean_predictions(model, frame, mass, moved, values, unseen)
    labels = several_labels(model.outcome)
    points = values.gather(np.repeat(np.arange(len(values)), len(labels) or 1))
    table = pl.DataFrame({"value": points, "estimate": estimates.ravel()})
    if labels:
        table.insert_column(1, pl.Series("level", labels * len(values)))
    curve = TitledFrame(naming_event(table, model.outcome))
    curve.titles = {"value": moved.name, "estimate": f"Mean prediction of {model.outcome.name}"}
    return curve


def _mean_predictions(
    model: FittedModel,
    frame: pl.DataFrame,
    weights: Floats,
    moved: Variable,
    values: pl.Series,
    unseen: Unseen,
) -> Floats:
    """A row for each of `values`."""
    values, readers = values.alias(place_of(moved)), readers_of(model.variables, moved)

    def frame_at(point: int) -> pl.DataFrame:
        return frame.with_columns(values.new_from_index(point, frame.height))

    if isinstance(model, TreeModel) and not other_inputs(readers, moved):
        # Every row then has the same values at a point, and one descent serves all points.
        rows = Predictors.read(frame_at(0), model.variables, unseen)
        points = Predictors.read(frame_of([values]), readers, unseen)
        return model.structure.mean_predictions(rows, weights, points)
    means = []
    for point in range(len(values)):
        predictions = model._predict_frame(frame_at(point), unseen)
        if not (complete := ~np.isnan(predictions.reshape(len(weights), -1)[:, 0])).any():
            raise SurveyError(f"The model predicts no row at {moved.name} = {values[point]!r}.")
        means.append(np.average(predictions[complete], axis=0, weights=weights[complete]))
    return np.array(means)
