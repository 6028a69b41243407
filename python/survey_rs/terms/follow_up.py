"""The time to an event, and the status that says whether it was seen."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, counted, listing, warn
from survey_rs._frames import (
    Bools,
    Floats,
    factorize,
    is_text,
    label_strings,
    read_numbers,
    without_nan,
)
from survey_rs.terms.response import Event, Response, Whole

#: A label with one of these words, and none of the others, says which it is.
_EVENT_WORDS = {"yes", "y", "true", "t", "event", "dead", "died", "death", "deceased", "failed"}
_CENSORED_WORDS = {"no", "n", "false", "f", "not", "censored", "alive", "living", "survived"}
#: Of the rows that were followed, more than this share with a null status are no stray gaps.
MAX_UNKNOWN_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Right-censored times: each row had its event at its time, or was last seen then."""

    times: Floats
    events: Bools
    #: The event's label or code, unless the status is Boolean or 0/1.
    label: str | None

    @classmethod
    def read(
        cls, time: pl.Series, status: pl.Series, event: Event = None, whole: Whole = lambda: None
    ) -> Self:
        """From the rows that are used, with no nulls. `whole` gives the whole sample's status."""
        times = read_times(time)
        events, label = _read_status(status, event, whole)
        if not events.any():
            wanted = "1 or true" if label is None else repr(label)
            raise SurveyError(
                f"Status {status.name!r} has no events: it is {wanted} in none of the rows used. "
                "Check its coding, and any subset."
            )
        return cls(times, events, label)

    def check_left_out(self, time: pl.Series, status: pl.Series, among: Bools) -> int:
        """Refuses nulls that seem to stand for censoring. The columns still have their nulls.

        A cause or a time of death is null for the living, and a curve of the dead alone is wrong.
        Gives the number of rows that have just one of the two, and warns of those with a time.
        """
        if len(self.times) == len(time):
            return 0
        has_time, has_status = (
            without_nan(each.alias("")).is_not_null().to_numpy() & among for each in (time, status)
        )
        all_are_events = self.events.all()
        unknown = int(np.count_nonzero(has_time & ~has_status))
        if unknown > (0 if all_are_events else MAX_UNKNOWN_SHARE * has_time.sum()):
            raise SurveyError(
                f"Status {status.name!r} is null in {unknown:,} of the {has_time.sum():,} rows "
                "that have a time. If those had no event, pass a condition that is false for them, "
                "as with fill_null(False). If it is unknown, leave them out with subset()."
            )
        if all_are_events and status.filter(has_status).n_unique() > 1:
            raise SurveyError(
                f"Time {time.name!r} is null in every censored row. Give those rows the time for "
                "which they were followed, as with fill_null."
            )
        if unknown:
            warn(
                f"Status {status.name!r} is null in {counted(unknown, 'row')} with a time, which "
                "the result leaves out. If that means no event, pass a condition that is false "
                "there, as with fill_null(False). If it means unknown, say so with subset()."
            )
        return int(np.count_nonzero(has_time != has_status))


def read_times(time: pl.Series) -> Floats:
    """Numbers as they are, and durations in days."""
    if time.dtype == pl.Boolean:
        raise SurveyError(f"Time {time.name!r} is Boolean. Pass the time first, then status=.")
    if time.dtype.is_temporal() and time.dtype != pl.Duration:
        raise SurveyError(
            f"Time {time.name!r} is a {time.dtype.base_type()}, and not a length of time. "
            f'Subtract the start of follow-up, as in pl.col({time.name!r}) - pl.col("start").'
        )
    (times,), _ = read_numbers([time])
    if negative := int(np.count_nonzero(times < 0)):
        raise SurveyError(
            f"Time {time.name!r} is negative in {counted(negative, 'row')} (down to "
            f"{times.min():g}). Correct those values, or replace a missing-value code with null."
        )
    return times


def _read_status(status: pl.Series, event: Event, whole: Whole) -> tuple[Bools, str | None]:
    name = status.name
    if event is None and not is_text(status.dtype):
        response, values = Response.read(status, np.ones(len(status)), whole, False, None)
        if response.kind == "binary":
            return values == 1, None
    everywhere = whole()
    found = label_strings(factorize(status if everywhere is None else everywhere.drop_nulls())[1])
    if len(found) > 2:
        raise SurveyError(
            f"Status {name!r} has {len(found):,} values ({listing(found)}), and needs two. Say "
            f"which rows had the event, as in status=pl.col({name!r}) == {status[0]!r}, and null "
            "any code for unknown. The other rows then count as censored."
        )
    label = _plain_event(found) if event is None else _label_of(event)
    if label is None:
        raise SurveyError(
            f"Status {name!r} holds {listing(found)}, which does not say which is the event. Name "
            "it in event=, or pass a condition as status=."
        )
    if label not in found and len(found) == 2:
        raise SurveyError(f"event must be a value of {name!r}: {listing(found)}; got {event!r}.")
    codes, labels = factorize(status)
    return np.array([text == label for text in label_strings(labels)]).take(codes), label


def _label_of(event: Event) -> str:
    return event if isinstance(event, str) else label_strings(pl.Series([event]))[0]


def _plain_event(labels: list[str]) -> str | None:
    """The event, if every label says what it is. The order of "died" and "survived" does not."""
    words = [set(re.findall(r"[^\W\d_]+", label.casefold())) for label in labels]
    censored = [bool(each & _CENSORED_WORDS) for each in words]
    events = [
        label
        for label, each, is_censored in zip(labels, words, censored, strict=True)
        if each & _EVENT_WORDS and not is_censored
    ]
    return events[0] if len(events) == 1 and sum(censored) == len(labels) - 1 else None
