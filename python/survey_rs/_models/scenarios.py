"""A model's own rows, with one variable set to the same value in all of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, listing
from survey_rs._frames import (
    Columns,
    Outcome,
    Predictors,
    Variable,
    frame_of,
    label_strings,
    plain_variables,
    raw_columns,
    read_variable,
    without_nan,
)
from survey_rs._frames.columns import as_list, expand, inputs_of_all
from survey_rs._inference import Domains
from survey_rs._models.moving import grid, moved_variable, other_inputs, place_of, readers_of
from survey_rs._models.training import Training

#: The points of a curve.
CURVE_POINTS = 25


@dataclass(frozen=True, eq=False)
class Scenarios:
    """One for each of `values`."""

    training: Training
    moved: Variable
    values: pl.Series
    #: The plain predictors that read the moved variable, and the other columns that they read.
    changing: tuple[Variable, ...]
    others: pl.DataFrame

    @classmethod
    def of(cls, training: Training, variable: Outcome, at: Any) -> Self:
        moved = moved_variable(training.predictors.variables, variable)
        changing = readers_of(training.predictors.variables, moved)
        others = training_columns(training, other_inputs(changing, moved))
        if at is None:
            values = grid(moved, _observed(training, moved), training.weights, CURVE_POINTS)
        else:
            several = isinstance(at, Iterable) and not isinstance(at, str)
            values = grid(moved, pl.Series(), training.weights, at if several else [at])
            _check_values(moved, values)
        return cls(training, moved, values.alias(moved.name), changing, others)

    @property
    def positions(self) -> list[int]:
        """The model's variables that change."""
        names = {variable.name for variable in self.changing}
        variables = enumerate(self.training.predictors.variables)
        return [at for at, v in variables if any(f.name in names for f in v.factors or [v])]

    def predictors(self, point: int) -> Predictors:
        rows = self.training.predictors
        if self.others.width:
            changed = self._changed(self.values.new_from_index(point, rows.height))
        else:
            columns = [np.full(rows.height, column[point]) for column in self._by_value.columns]
            has_nulls = tuple(bool(self._by_value.is_null(at)[point]) for at in range(len(columns)))
            changed = Predictors(self.changing, columns, has_nulls, rows.height)
        for position, variable in enumerate(self.changing):
            unknown = variable.is_category and (changed.columns[position] == _core.UNSEEN).any()
            if changed.has_nulls[position]:
                plain = rows.plain()
                was_null = plain.is_null(plain.names.index(variable.name))
                unknown |= (changed.is_null(position) & ~was_null).any()
            if unknown:
                raise SurveyError(
                    f"At {self.moved.name} = {self.values[point]!r}, {variable.name!r} is null, or "
                    "has a level that the model has not seen. Give other values in at=."
                )
        return rows.replacing(changed)

    @cached_property
    def _by_value(self) -> Predictors:
        """Unless other columns take part, one row for each value says what every row holds."""
        return self._changed(self.values)

    def _changed(self, values: pl.Series) -> Predictors:
        frame = frame_of([*self.others, values.alias(place_of(self.moved))])
        return Predictors.read(frame, self.changing, "average")


def _observed(training: Training, moved: Variable) -> pl.Series:
    if moved.expression is None:
        return training_columns(training, [moved.name]).to_series()
    if training.source is None:
        return _decoded(training.predictors.plain(), moved.name)
    return read_variable(training_columns(training, raw_columns([moved])), moved)


def _check_values(moved: Variable, values: pl.Series) -> None:
    if without_nan(values).has_nulls() or values.n_unique() < len(values):
        raise SurveyError(f"at needs values that are known and different; got {listing(values)}.")
    labels = label_strings(values) if moved.levels else []
    if unseen := [label for label in labels if label not in moved.levels]:
        raise SurveyError(
            f"at has {listing(unseen)}, but the levels of {moved.name!r} are "
            f"{listing(moved.levels, 12)}."
        )


def training_domains(training: Training, by: Columns | None) -> Domains:
    """The groups that `by` makes of a model's rows."""
    if not as_list(by):
        return Domains.read(pl.DataFrame({"": np.zeros(training.height, bool)}), [])
    if training.source is None:
        # The model's own columns are all there is, and `training_columns` says so.
        named = [item for item in as_list(by) if isinstance(item, str)]
        known = [v.name for v in plain_variables(training.predictors.variables) if _is_kept(v)]
        frame = training_columns(training, list(dict.fromkeys([*named, *known])))
    else:
        frame = training.source.data.header
    items = expand(frame, by, "by")
    return Domains.read(training_columns(training, inputs_of_all(items, frame)), items)


def training_columns(training: Training, names: Sequence[str]) -> pl.DataFrame:
    """Columns of the data, in the rows that were fitted."""
    if training.source is not None:
        return training.source.columns(names, training.scheme.row_numbers)
    plain = training.predictors.plain()
    kept = {v.name for v in plain.variables if _is_kept(v)}
    if absent := [name for name in names if name not in kept]:
        raise SurveyError(
            f"This needs the column {absent[0]!r}, but a model that was saved or pickled has only "
            "its own predictors, as numbers and categories. Fit it again."
        )
    return frame_of(_decoded(plain, name) for name in names)


def _is_kept(variable: Variable) -> bool:
    return variable.expression is None and variable.kind in ("number", "boolean", "category")


def _decoded(plain: Predictors, name: str) -> pl.Series:
    variable, values = plain.variables[at := plain.names.index(name)], plain.columns[at]
    if variable.is_category:
        labels = pl.Series("", [*variable.levels, None], pl.Enum(variable.levels))
        return labels.gather(np.minimum(values, len(variable.levels))).alias(name)
    series = pl.Series("", values, nan_to_null=True)
    return (series.cast(pl.Boolean) if variable.kind == "boolean" else series).alias(name)
