"""From a user's data, outcome and predictors to the arrays that a fit needs."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError
from survey_rs._frames import (
    Bools,
    Columns,
    Floats,
    FrameLike,
    Indices,
    Outcome,
    Predictors,
    Variable,
    as_frame,
    collect,
    column,
    column_names,
    evaluate,
    frame_of,
    inputs_of,
    read_numbers,
    without_nan,
)
from survey_rs._frames.columns import check_row_by_row, expand, inputs_of_all, names_among
from survey_rs._frames.formula import Formula
from survey_rs._frames.wording import outcome_label
from survey_rs._models.source import Source
from survey_rs._variance import Scheme
from survey_rs.design import Design
from survey_rs.terms.follow_up import FollowUp
from survey_rs.terms.products import with_terms
from survey_rs.terms.response import Event, Response, Several, several_labels


@dataclass(frozen=True, eq=False)
class Training:
    """The rows of positive weight and known outcome, as a domain of their design.

    Of two labels, `y` is 1 for the event and 0 for the other. Of more, it is the label's position.
    """

    response: Response
    y: Floats
    predictors: Predictors
    scheme: Scheme
    #: The offset column's name and values, which may be NaN.
    offset_name: str | None = None
    offset: Floats | None = None
    source: Source | None = None
    #: If `y` is a time: what its event is, such as "vital = dead", and the rows that had it.
    status: str | None = None
    events: Bools | None = None
    #: The rows that were left out for having only one of a time and a status.
    half_known: int = 0

    @property
    def height(self) -> int:
        return len(self.y)

    @property
    def weights(self) -> Floats:
        return self.scheme.weights

    @property
    def outcome(self) -> Variable:
        return self.response.variable

    @property
    def is_binary(self) -> bool:
        return self.response.kind == "binary"

    @property
    def labels(self) -> tuple[str, ...]:
        """The outcome's labels if it has three or more; else none."""
        return several_labels(self.outcome)

    def by_label(self) -> Iterator[Self]:
        """These rows with each of several labels in turn as a binary outcome; else just these."""
        if not self.labels:
            yield self
        for code, label in enumerate(self.labels):
            response = Response(Variable(f"{self.outcome.name} = {label}", "boolean"), "binary")
            yield replace(self, response=response, y=(self.y == code).astype(np.float64))

    def with_terms(self) -> Self:
        """These rows as a regression takes them, with the splines and interactions of `x`."""
        predictors = with_terms(self.predictors, self.weights)
        return self if predictors is self.predictors else replace(self, predictors=predictors)

    def take(self, rows: Indices) -> Self:
        """These distinct rows, as in a fold. Level codes keep their meaning."""
        return replace(
            self,
            y=self.y.take(rows),
            predictors=self.predictors.take(rows),
            scheme=self.scheme.take(rows),
            offset=None if self.offset is None else self.offset.take(rows),
            events=None if self.events is None else self.events.take(rows),
        )

    def where(self, kept: Bools) -> Self:
        return self.take(np.flatnonzero(kept).astype(np.uint32))

    def reweighted(self, weights: Floats) -> Self:
        """The rows that keep a positive weight.

        With their own weights, as in a fold, they are a domain of the whole design. With others, as
        in a replicate, only its clusters and strata still hold.
        """
        training, kept = self, weights > 0
        if (kept & (weights != self.weights)).any():
            whole = np.zeros(len(self.scheme.sample_weights))
            whole[self.scheme.row_numbers] = weights
            scheme = replace(self.scheme, sample_weights=whole, replication=None, steps=())
            training = replace(self, scheme=scheme)
        return training if kept.all() else training.where(kept)


def as_design(
    data: Design | FrameLike, weights: str | None = None, needed: Collection[str] | None = None
) -> Design:
    """A design as it is, or a frame as independent rows. Of a lazy one, `needed` is read."""
    if isinstance(data, Design):
        if weights is not None:
            raise SurveyError("The Design already has its weights. Leave out weights=.")
        return data
    if weights is not None and not isinstance(weights, str):
        raise SurveyError(f"weights must be a column name; got {type(weights).__name__}.")
    extra = [] if weights is None else [weights]
    names = None if needed is None else [*needed, *extra]
    # As a Polars frame, its columns of mixed values are refused only once they are read.
    frame = as_frame(data, names)
    return Design(frame if names is None else collect(frame, names), weights=weights)


def prepare(
    data: Design | FrameLike,
    y: Outcome,
    x: Columns,
    *,
    weights: str | None = None,
    categorical: Columns = (),
    offset: str | None = None,
    event: Event = None,
    several: Several = False,
    status: Outcome | None = None,
) -> Training:
    """Applies the input rules once. `several` admits an outcome of three or more labels.

    With a `status`, the outcome is a time, and `event` is a label of the status.
    """
    if offset is not None and not isinstance(offset, str):
        raise SurveyError(
            f"offset must name a column; got {type(offset).__name__}. "
            "Add a computed column first, with with_columns."
        )
    source = data._data.header if isinstance(data, Design) else as_frame(data)
    roles = [name for name in (weights, offset) if isinstance(name, str)]
    by_outcome = [inputs_of(y, source)]
    if status is not None:
        by_outcome.append(inputs_of(status, source, "status"))
    inputs = [name for names in by_outcome for name in names]
    reserved = {*inputs, *roles, *(data.design_columns if isinstance(data, Design) else ())}
    items = predictors_of(source, x, by_outcome, reserved)
    declared = names_among(source, items, categorical, "categorical")
    needed = [*inputs, *inputs_of_all(items, source), *([] if offset is None else [offset])]
    design = as_design(data if isinstance(data, Design) else source, weights, needed)

    outcomes = [y] if status is None else [y, status]
    frame, scheme = design._data.read([*needed, *outcomes, *items]), design.scheme
    series = evaluate(frame, y)
    known = without_nan(series.alias("")).is_not_null()
    statuses = [] if status is None else [evaluate(frame, status, "status")]
    with_nulls = [series, *statuses]
    for each in statuses:
        known &= without_nan(each.alias("")).is_not_null()
    if not known.all() or scheme.weights.min() == 0:
        used = known & pl.Series(scheme.weights > 0)
        if not used.any():
            names = " and ".join(repr(each.name) for each in (series, *statuses))
            raise SurveyError(f"No row has both a positive weight and a known {names}.")
        kept = [column(frame, name) for name in dict.fromkeys(needed)]
        frame, series = frame_of(kept).filter(used), series.filter(used)
        statuses = [each.filter(used) for each in statuses]
        scheme = scheme.take(used.arg_true().to_numpy().astype(np.uint32))

    whole = partial(design._in_whole_sample, y if status is None else status)
    status_name, events, half_known = None, None, 0
    if status is None:
        response, values = Response.read(
            series, scheme.weights, whole, series.name in declared, event, several
        )
    else:
        follow_up = FollowUp.read(series, statuses[0], event, whole)
        half_known = follow_up.check_left_out(
            with_nulls[0], with_nulls[1], design.scheme.weights > 0
        )
        response = Response(Variable(series.name, "number"), "number")
        values, events = follow_up.times, follow_up.events
        status_name = outcome_label(status, statuses[0].name)
        status_name += "" if follow_up.label is None else f" = {follow_up.label}"
    named = replace(response.variable, name=outcome_label(y, series.name))
    offsets = None if offset is None else read_numbers([column(frame, offset)])[0][0]
    predictors = Predictors.learn(frame, items, declared)
    response, given = replace(response, variable=named), Source(design._data, design.scheme.rows)
    return Training(
        response,
        values,
        predictors,
        scheme,
        offset,
        offsets,
        given,
        status_name,
        events,
        half_known,
    )


def predictors_of(
    frame: pl.DataFrame | pl.LazyFrame,
    x: Columns,
    outcome_inputs: Sequence[Sequence[str]],
    reserved: Collection[str],
) -> list[Outcome]:
    """A name or an expression for each plain predictor. A selector passes over `reserved`."""
    if not (items := Formula.of(expand(frame, x, "x", reserved))):
        raise SurveyError("x selects no column. Name at least one predictor.")
    if items.terms:
        column_names(frame, [item for item in items if isinstance(item, str)], "x")
    for item in items:
        if isinstance(item, pl.Expr):
            if not inputs_of(item, frame, "x"):
                raise SurveyError(f"In x, {item} reads no column. Leave it out.")
            check_row_by_row(frame, item, "x")
    read = set(inputs_of_all(items, frame))
    if both := [names[0] for names in outcome_inputs if len(names) == 1 and names[0] in read]:
        raise SurveyError(f"x includes the outcome's column {both[0]!r}. Leave it out.")
    return items
