"""An outcome's kind and its event, decided once so that no subset, fold or replicate differs."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Real
from typing import Literal, Self, TypeAlias

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, counted, listing
from survey_rs._frames import Floats, Predictors, Variable
from survey_rs._frames.levels import factorize, label_strings
from survey_rs._frames.variables import is_text

#: A label, or the code or Boolean that it stands for.
Event: TypeAlias = str | float | None
#: Whether a model takes three or more labels: if they are a category; even as "codes"; or as codes
#: or an Enum, which are "ordered".
Several: TypeAlias = bool | Literal["codes", "ordered"]
#: Gives the outcome in the whole sample, if the rows at hand are a subset of that.
Whole: TypeAlias = Callable[[], pl.Series | None]

#: Words that name the event only beside their opposite, since "Y" or "T" may be any code.
_OPPOSITES = {"y": "n", "t": "f", "true": "false"}
#: Most numbers show within this many rows that they are not all 0 or 1.
_SCREENED_ROWS = 64


@dataclass(frozen=True)
class Response:
    """What kind of outcome a variable is. A binary one is Boolean, 0/1 or two labels."""

    variable: Variable
    kind: Literal["number", "binary", "labels"]
    #: Whether the order of its labels is the user's, and not the alphabet's.
    has_order: bool = True

    @classmethod
    def decide(cls, variable: Variable, series: pl.Series, weights: Floats, whole: Whole) -> Self:
        """Numbers are binary if they are 0 or 1 in every row of the whole sample with weight."""
        if variable.is_category:
            return cls(variable, "binary" if len(variable.levels) == 2 else "labels")
        if variable.kind == "number" and is_zero_one(series, weights):
            everywhere = whole()
            is_binary = everywhere is None or is_zero_one(everywhere)
        else:
            is_binary = variable.kind == "boolean"
        return cls(variable, "binary" if is_binary else "number")

    @classmethod
    def read(
        cls,
        series: pl.Series,
        weights: Floats,
        whole: Whole,
        declared: bool,
        event: Event,
        several: Several = False,
    ) -> tuple[Self, Floats]:
        """For a model: numbers, or two labels with the event last, which is coded 1.

        A model that takes `several` labels gets the position of each row's among them.
        """
        wants_labels = event is not None or several in ("codes", "ordered")
        is_coded = declared or (wants_labels and not is_text(series.dtype))
        read = Predictors.learn(series.to_frame(), [series.name], [series.name] if is_coded else [])
        (variable,), (values,) = read.variables, read.columns
        has_order = not isinstance(series.dtype, pl.String | pl.Categorical)
        if several and len(variable.levels) > 2:
            _check_several(variable, event)
            values = values.astype(np.float64)
        elif variable.is_category:
            labels = _two_labels(variable, whole)
            if event is not None or several != "ordered" or not has_order:
                labels = _with_event_last(series.name, labels, event)
            values = np.array([label == labels[1] for label in variable.levels], float).take(values)
            variable = replace(variable, levels=labels)
        return replace(cls.decide(variable, series, weights, whole), has_order=has_order), values

    def with_labels_of(self, y: Floats) -> tuple[Self, Floats]:
        """Without those of several labels that `y` lacks; and `y`, coded afresh."""
        is_present = np.bincount(y.astype(np.intp), minlength=len(self.variable.levels)) > 0
        labels = tuple(compress(self.variable.levels, is_present))
        kind: Literal["binary", "labels"] = "binary" if len(labels) == 2 else "labels"
        codes = (np.cumsum(is_present) - 1).astype(np.float64).take(y.astype(np.intp))
        return replace(self, variable=replace(self.variable, levels=labels), kind=kind), codes

    @property
    def is_share(self) -> bool:
        """Whether its mean, or that of each label, lies within [0, 1]."""
        return self.kind != "number"


def is_zero_one(series: pl.Series, weights: Floats | None = None) -> bool:
    """Whether every known value is 0 or 1, in the rows that have weight."""
    for count in (_SCREENED_ROWS, len(series)):
        values = series.alias("").slice(0, count).cast(pl.Float64).to_numpy()
        others = (values != 0) & (values != 1) & (values != _core.XPT_ZERO) & ~np.isnan(values)
        if (others if weights is None else weights[:count][others]).any():
            return False
    return True


def naming_event(table: pl.DataFrame, outcome: Variable) -> pl.DataFrame:
    """The table of a model, with a last column `event` if its outcome has two labels.

    A multinomial model's table has that column already, and it is moved to the end.
    """
    if "event" in table.columns:
        return table.select(pl.exclude("event"), "event")
    has_event = len(outcome.levels) == 2
    return table.with_columns(event=pl.lit(outcome.levels[-1])) if has_event else table


def several_labels(outcome: Variable) -> tuple[str, ...]:
    """A model's labels if it has three or more, and so a share for each; else none."""
    return outcome.levels if len(outcome.levels) > 2 else ()


def refuse_several_labels(outcome: Variable, what: str, remedy: str, event: Event = None) -> None:
    if labels := several_labels(outcome):
        example = labels[-1] if event is None else event
        raise SurveyError(
            f"{what} needs an outcome of numbers or two labels, and {outcome.name!r} has "
            f"{len(labels)} ({listing(labels)}). {remedy}To model one label, pass "
            f"y=pl.col({outcome.name!r}) == {example!r}."
        )


def _check_several(variable: Variable, event: Event) -> None:
    if len(variable.levels) > _core.MAX_LABELS:
        raise SurveyError(
            f"Outcome {variable.name!r} has {len(variable.levels):,} labels "
            f"({listing(variable.levels)}); the limit is {_core.MAX_LABELS}. Merge the rare ones, "
            "or cast the column if it holds numbers."
        )
    if event is not None:
        refuse_several_labels(variable, "event=", "Leave it out, to model them all. ", event)


def no_order(variable: Variable) -> SurveyError:
    name = variable.name
    return SurveyError(
        f"An ordinal outcome needs an order, and {name!r} is text with none: "
        f"{listing(variable.levels, 8)}. List the labels from lowest to highest, in "
        f"with_columns(pl.col({name!r}).cast(pl.Enum([...]))) or an ordered pandas categorical; "
        "or pass numeric codes."
    )


def _two_labels(variable: Variable, whole: Whole) -> tuple[str, ...]:
    """Those of the rows at hand or, where these lack one, of the whole sample."""
    name, labels = variable.name, variable.levels
    if len(labels) == 1 and (everywhere := whole()) is not None:
        found = tuple(label_strings(factorize(everywhere)[1]))
        labels = found if len(found) == 2 and labels[0] in found else labels
    if len(labels) != 2:
        raise SurveyError(
            f"Outcome {name!r} has {counted(len(labels), 'label')} in the rows used "
            f"({listing(labels)}), but this needs numbers or two labels. To model one label, pass "
            f"y=pl.col({name!r}) == {labels[-1]!r}."
        )
    return labels


def _with_event_last(name: str, labels: tuple[str, ...], event: Event) -> tuple[str, ...]:
    if event is None:
        return labels[::-1] if _says_yes(*labels) else labels
    is_code = isinstance(event, Real | np.bool_)
    wanted = label_strings(pl.Series([event]))[0] if is_code else str(event)
    if wanted not in labels:
        raise SurveyError(f"event must be a label of {name!r}: {listing(labels)}; got {event!r}.")
    return labels[::-1] if wanted == labels[0] else labels


def _says_yes(label: str, alternative: str) -> bool:
    """Whether the label is the affirmative one, by its first word: "1 Yes" and "yes, once" are."""
    word, opposite = _first_word(label), _first_word(alternative)
    return (word == "yes" and opposite != "yes") or _OPPOSITES.get(word) == opposite


def _first_word(label: str) -> str:
    found = re.search(r"[^\W\d_]+", label.casefold())
    return found[0] if found else ""
