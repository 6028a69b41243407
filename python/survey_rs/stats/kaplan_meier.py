"""Kaplan and Meier's estimate of survival, S(t) = Π (1 − d / Y) over the event times up to t.

d is the weight of the events at a time, and Y that of the rows still at risk just before it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self, runtime_checkable

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames import Bools, Floats, Indices, Outcome, Points, read_cutoffs
from survey_rs._frames.columns import label_of
from survey_rs._frames.points import Point
from survey_rs._inference import Estimate, GroupedRows
from survey_rs._inference.deviations import Deviations, Linearized, Replicated
from survey_rs._inference.shares import ShareBounds
from survey_rs._jobs import thread_count
from survey_rs._variance import NO_GROUP, batches
from survey_rs._variance.leverage import Adjustment
from survey_rs._variance.replicated import check_replicated_size
from survey_rs._variance.running import RunningValues
from survey_rs.stats.observed import Observed
from survey_rs.stats.statistic import Request, Statistic, leaf
from survey_rs.terms.follow_up import FollowUp
from survey_rs.terms.response import Event, Whole

PAST_THE_END = "Survival is unknown after the last time at which anyone was followed."


def survival(
    time: Outcome, at: Point, *, status: Outcome, event: Event = None, where: Outcome | None = None
) -> Statistic:
    """The Kaplan–Meier estimate of the share with no event by the time `at`.

    Args:
        time: As in `Design.survival`.
        at: One time.
        status: As in `Design.survival`.
        event: As in `Design.survival`.
        where: A condition, for the statistic of those rows alone.

    Examples:
        >>> frame = pl.DataFrame({"years": [1, 2, 3, 4], "died": [1, 0, 1, 0]})
        >>> risk = 1 - sv.stats.survival("years", 3, status="died")
        >>> sv.Design(frame).estimate(risk=risk)["estimate"].item()
        0.625
    """
    if len(read_times_asked(at, "", None)) != 1:
        raise SurveyError("stats.survival takes one time. For several, use Design.survival.")
    statistic = leaf("survival", _survival, [status, time], where, at, event)
    condition = "" if where is None else f", where={label_of(where)}"
    return replace(statistic, _text=f"survival({label_of(time)}, {at}{condition})")


def _survival(request: Request, observed: Observed, at: Point, event: Event) -> Estimate:
    curves = Curves.of(observed, event)
    estimate = curves.estimate([curves.cutoffs(at)] * observed.count)
    if np.isnan(estimate.values).any():
        request.causes.append(PAST_THE_END)
    return estimate


def read_times_asked(at: Points, name: str, dtype: pl.DataType | None) -> Floats:
    if (times := read_cutoffs(at, name, dtype)).min() < 0:
        raise SurveyError(f"at has the negative time {times.min():g}. Follow-up starts at 0.")
    return times


@runtime_checkable
class _Sampled(Protocol):
    """Columns of one sample whose rows have design weights."""

    rows: GroupedRows
    columns: Sequence[pl.Series]
    whole: Whole
    condition: Bools | None


@dataclass(frozen=True, eq=False)
class Curve:
    """One group's rows in order of time. At a tie, events come before censoring."""

    rows: Indices
    times: Floats
    events: Bools
    weights: Floats

    @classmethod
    def of(cls, rows: Indices, times: Floats, events: Bools, weights: Floats) -> Self:
        # Floats that are not negative sort as their bits do, so one key holds time and status.
        order = np.argsort((times.view(np.uint64) << np.uint64(1)) | ~events)
        return cls(rows.take(order), times.take(order), events.take(order), weights.take(order))

    @cached_property
    def edges(self) -> np.ndarray:
        """0, then for each event time its first row and the row after its last event."""
        positions = np.flatnonzero(self.events)
        times = self.times.take(positions)
        is_first, is_last = np.diff(times, prepend=-1) > 0, np.diff(times, append=np.inf) > 0
        return np.append(0, np.column_stack([positions[is_first], positions[is_last] + 1]))

    @cached_property
    def event_times(self) -> Floats:
        return self.times.take(self.edges[1::2])

    @property
    def corners(self) -> Floats:
        """The start, every event time, and the end of follow-up, which may repeat."""
        return np.concatenate([[0], self.event_times, self.times[-1:]])

    @cached_property
    def remaining(self) -> Floats:
        """The weight of each row and all later ones, and then zero."""
        return np.append(np.cumsum(self.weights[::-1])[::-1], 0)

    @cached_property
    def levels(self) -> Floats:
        return product_limit(self.remaining.take(self.edges))

    def steps_by(self, times: Floats) -> np.ndarray:
        return self.event_times.searchsorted(times, "right")

    def at(self, times: Floats) -> Floats:
        """NaN after the end of follow-up, unless all had the event by then."""
        values = self.levels.take(self.steps_by(times))
        is_known = (times <= self.times.max(initial=-1)) | (values == 0)
        return np.where(is_known, values, np.nan)

    def linearized_logs(self, times: Floats) -> RunningValues:
        """The derivative of log S in each row's weight, at these ascending times.

        With Greenwood's sum G = Σ d / Y(Y − d), it is G(min(t, own time)), less 1 / (Y − d) once
        the row has had its event.
        """
        remaining = self.remaining
        inverses = np.divide(1, remaining, out=np.zeros(len(remaining)), where=remaining > 0)
        # Over tied events, the rows' own terms add up to the time's.
        terms = (self.events * self.weights) * inverses[:-1] * inverses[1:]
        sums = np.append(0, np.cumsum(terms))
        stops = self.times.searchsorted(times, "right").astype(np.uint32)
        settled = sums[1:] - self.events * inverses[1:]
        return RunningValues(self.rows, settled, stops, sums.take(stops))

    def followed_shares(self, times: Floats) -> Floats:
        """The weight at risk, over what it would be had nobody been censored."""
        if not len(self.rows):
            return np.ones(len(times))
        times = np.minimum(times, self.times[-1])
        at_risk = self.remaining.take(self.times.searchsorted(times)) / self.remaining[0]
        return at_risk / self.levels.take(self.event_times.searchsorted(times))

    def counts(self, times: Floats) -> tuple[np.ndarray, np.ndarray]:
        """The rows at risk just before each time, and the events up to it."""
        events = np.append(0, np.cumsum(self.events))
        at_risk = len(self.rows) - self.times.searchsorted(times)
        return at_risk, events.take(self.times.searchsorted(times, "right"))


def product_limit(remaining: Floats) -> Floats:
    """1, then S at each event time, from the weight that remains at `Curve.edges` (the last axis).

    Under a replicate's weights nobody may be left at risk, and its curve then stays level.
    """
    before, after = remaining[..., 1::2], remaining[..., 2::2]
    factors: Floats = np.ones((*before.shape[:-1], before.shape[-1] + 1))
    np.divide(after, before, out=factors[..., 1:], where=before != 0)
    return np.multiply.accumulate(factors, axis=-1)


@dataclass(frozen=True, eq=False)
class Curves:
    """A curve for each group of a sample's rows."""

    rows: GroupedRows
    each: Sequence[Curve]
    time: pl.Series
    event_label: str | None

    @classmethod
    def of(cls, observed: Observed, event: Event) -> Self:
        """From the observed status and time, in that order."""
        if not isinstance(observed, _Sampled):
            raise SurveyError("Survival needs a Design. Pseudo-weights give one with design().")
        rows, (status, time) = observed.rows, observed.columns
        codes = rows.groups.codes
        used = np.flatnonzero(codes != NO_GROUP).astype(np.uint32)
        if not len(used):
            raise SurveyError(f"No row has {time.name!r} and {status.name!r} known.")
        if len(used) < len(codes):
            time, status = time.gather(used), status.gather(used)
        follow_up = FollowUp.read(time, status, event, observed.whole)
        among = rows.scheme.weights > 0
        if observed.condition is not None:
            among &= observed.condition
        follow_up.check_left_out(observed.columns[1], observed.columns[0], among)
        times, events, weights = follow_up.times, follow_up.events, rows.scheme.weights.take(used)
        # Narrow integers sort in linear time.
        narrow = codes.take(used).astype(np.min_scalar_type(rows.groups.count))
        members = np.split(np.argsort(narrow, kind="stable"), np.cumsum(rows.sizes[0]))[:-1]
        each = [Curve.of(used[own], times[own], events[own], weights[own]) for own in members]
        return cls(rows, each, time, follow_up.label)

    def cutoffs(self, at: Points) -> Floats:
        return read_times_asked(at, self.time.name, self.time.dtype)

    def estimate(self, times: Sequence[Floats]) -> Estimate:
        """An entry for each group and each of its `times`, which ascend."""
        rows, scheme, pairs = self.rows, self.rows.scheme, [*zip(self.each, times, strict=True)]
        levels = [curve.at(own) for curve, own in pairs]
        values, logs = np.concatenate(levels), [curve.linearized_logs(own) for curve, own in pairs]
        deviations: Deviations | None = None
        if scheme.replication:
            deviations = Replicated(scheme.replicates, values, self._replicates(times))
            variances = deviations.variances()
        else:
            variances = values**2 * np.concatenate([log.variances(scheme) for log in logs])
            if len(values) == len(logs):
                deviations = Linearized(scheme, rows.groups, lambda _: self._scores(values, logs))

        # Without censoring, S is a mean. It takes that mean's leverage and degrees of freedom.
        adjustment, adjusted = None, variances
        if scheme.is_adjusted and not scheme.hides_clusters:
            adjustment = Adjustment.of(scheme, rows.groups, np.ones(len(scheme.weights)))
            of_logs = np.divide(variances, values**2, out=0 * values, where=values > 0)
            plain = zip(logs, np.split(of_logs, np.cumsum([*map(len, times)])), strict=False)
            raised = [adjustment.raised(scheme, log.variances, own) for log, own in plain]
            adjusted = np.fmax(values**2 * np.concatenate(raised), variances)

        groups = np.repeat(np.arange(len(times)), [*map(len, times)])
        part = rows.part_by_entry(groups, variances + 0 * values, adjusted, adjustment)
        part = replace(part, deviations=deviations)
        followed = np.concatenate([curve.followed_shares(own) for curve, own in pairs])
        return _as_share(Estimate.of(values, {rows.name: part}), rows, groups, followed)

    def _scores(self, values: Floats, logs: Sequence[RunningValues]) -> Floats:
        """The linearized values of one time in each group."""
        scores = np.zeros(len(self.rows.groups.codes))
        for log in logs:
            log.write(0, scores)
        return scores * self.rows.groups.per_row(np.nan_to_num(values))

    def _replicates(self, times: Sequence[Floats]) -> Floats:
        """The curves under each set of weights, from its totals between the curves' edges."""
        scheme = self.rows.scheme
        check_replicated_size(scheme.replicate_count, count := sum(map(len, times)))
        cells, ends = np.full(len(scheme.weights), NO_GROUP), [0]
        for curve in self.each:
            sizes = np.diff(curve.edges, append=len(curve.rows))
            cells[curve.rows] = np.repeat(np.arange(len(sizes)) + ends[-1], sizes)
            ends.append(ends[-1] + len(sizes))
        steps = [curve.steps_by(own) for curve, own in zip(self.each, times, strict=True)]
        ones, found = [np.ones(len(cells))], [np.empty((0, count))]
        for batch in batches(scheme.replicate_count, len(scheme.sample_weights) + ends[-1]):
            sets = scheme.replicate_weights(batch)
            totals = _core.grouped_totals(sets, ones, cells, ends[-1], thread_count())
            by_group = np.hsplit(totals.reshape(len(sets), -1), ends[1:-1])
            found.append(np.hstack([*map(_replicated_levels, by_group, steps)]))
        return np.vstack(found)


def _replicated_levels(totals: Floats, steps: np.ndarray) -> Floats:
    """NaN in a replicate that misses the group."""
    remaining = np.cumsum(totals[:, ::-1], axis=1)[:, ::-1]
    return np.where(remaining[:, :1] == 0, np.nan, product_limit(remaining).take(steps, axis=1))


def _as_share(
    estimate: Estimate, rows: GroupedRows, groups: np.ndarray, followed: Floats
) -> Estimate:
    """A share's interval, on as many rows as censoring has left."""
    whole = rows.share_bounds
    effective_rows = whole.effective_rows.take(groups) * followed
    bounds = ShareBounds(whole.rule, (whole.rows.take(groups) * followed).clip(2), effective_rows)
    estimate = estimate.with_bounds(bounds)
    if whole.rule != "adjusted":
        return estimate
    # The curve stays level while the rows at risk dwindle, though the next step would be longer.
    unseen_step = np.minimum((1 - followed).clip(0) / effective_rows, estimate.values)
    return replace(estimate, extrapolation=np.array([unseen_step, 0 * unseen_step]))
