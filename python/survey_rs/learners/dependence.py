"""How a model's prediction for the population moves with one predictor."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, check_count, listing
from survey_rs._frames import (
    Floats,
    FrameLike,
    Outcome,
    Unseen,
    Variable,
    column,
    frame_of,
    raw_columns,
    read_numbers,
    read_variable,
)
from survey_rs._frames.columns import is_computed, label_among, label_of
from survey_rs._jobs import thread_count, using_threads
from survey_rs._models import FittedModel, as_design
from survey_rs.design import Design
from survey_rs.plots.panels import TitledFrame
from survey_rs.terms.response import naming_event, several_labels

MAX_POINTS = 10_000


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
        variable: The predictor to vary.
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
    moved = _moved(model, variable)
    place = moved.name if moved.expression is None else moved.stand_in
    with using_threads(threads):
        names = list(dict.fromkeys([*raw_columns([moved]), *model._inputs]))
        design = as_design(data, weights, names)
        used = design.scheme.weights > 0
        frame = frame_of(column(design.data, name) for name in names).filter(pl.Series(used))
        mass = design.scheme.weights[used]
        series = read_variable(frame, moved)
        if moved.is_category and not moved.levels and not isinstance(at, Iterable):
            at = series.drop_nulls().unique().sort().to_list()
        values = _grid(moved, series, mass, at)
        estimates = []
        for point in range(len(values)):
            fixed = frame.with_columns(values.new_from_index(point, frame.height).alias(place))
            predictions = model._predict_frame(fixed, unseen)
            if not (complete := ~np.isnan(predictions.reshape(len(mass), -1)[:, 0])).any():
                raise SurveyError(f"The model predicts no row at {moved.name} = {values[point]!r}.")
            estimates.append(np.average(predictions[complete], axis=0, weights=mass[complete]))
    labels = several_labels(model.outcome)
    points = values.gather(np.repeat(np.arange(len(values)), len(labels) or 1))
    table = pl.DataFrame({"value": points, "estimate": np.ravel(estimates)})
    if labels:
        table.insert_column(1, pl.Series("level", labels * len(values)))
    curve = TitledFrame(naming_event(table, model.outcome))
    curve.titles = {"value": moved.name, "estimate": f"Mean prediction of {model.outcome.name}"}
    return curve


def _moved(model: FittedModel, variable: Outcome) -> Variable:
    """The predictor, or the input of predictors, that the user means."""
    computed = {v.name: v.expression for v in model.variables if v.expression is not None}
    known = {v.name: v for v in model.variables}
    columns = {v.name: v for v in model.variables if v.expression is None}
    for raw in (raw for v in model.variables for raw in v.inputs):
        # An expression needs a category's values as the data has them, not its labels.
        is_category = columns.get(raw.name, raw).is_category
        columns[raw.name] = Variable(raw.name, "category") if is_category else raw
    if isinstance(variable, pl.Expr) and is_computed(variable):
        name = label_among(variable, computed, "variable")
    elif (name := label_of(variable)) in columns:
        if name in computed and isinstance(variable, str):
            raise SurveyError(
                f"{name!r} is both a column and an alias in x. Pass pl.col({name!r}) for the "
                "column, or the expression itself."
            )
        return columns[name]
    elif name not in computed:
        raise SurveyError(f"The model has no predictor {name!r}. It has {listing(known)}.")
    others = raw_columns(v for v in model.variables if v.name != name)
    if shared := [raw.name for raw in known[name].inputs if raw.name in others]:
        raise SurveyError(
            f"{name!r} cannot move alone, since other predictors also read {listing(shared)}. "
            "Name that column, to move them all."
        )
    return known[name]


def _grid(
    variable: Variable, series: pl.Series, weights: Floats, at: int | Sequence[Any]
) -> pl.Series:
    if isinstance(at, Iterable):
        given = pl.Series(at.copy() if isinstance(at, np.ndarray) else at, strict=False)
        check_count("The number of values in at", len(given), 1, MAX_POINTS)
        return given
    count = check_count("at", at, 2, MAX_POINTS)
    if variable.is_category:
        return pl.Series(variable.levels, dtype=pl.String)
    (numbers,), _ = read_numbers([series])
    if not len(rows := np.flatnonzero(~np.isnan(numbers))):
        raise SurveyError(f"Column {variable.name!r} is null in every row. Give values in at=.")
    distinct, first = np.unique(numbers[rows], return_index=True)
    if len(distinct) > count:
        groups = np.zeros(len(rows), np.uint32)
        function = _core.Distributions(numbers[rows], weights[rows], groups, 1, thread_count())
        quantiles = function.quantile((np.arange(count)[None] + 0.5) / count)
        first = first[np.isin(distinct, quantiles)]
    # Taken from the column itself, so that dates stay dates.
    return series.alias("").gather(rows[first])
