"""Each row's doubly robust scores, and the estimates that are their means."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from survey_rs._frames import Bools, Floats
from survey_rs._inference import Estimate, GroupedRows
from survey_rs._inference.intervals import logarithmic
from survey_rs._models import Training
from survey_rs._variance import Grouping

#: Out of an arm's reach, a predicted number may be off by this many of the outcome's deviations.
UNSEEN_DEVIATIONS = 2


@dataclass(frozen=True, eq=False)
class Arm:
    """One treatment: who got it, and what the cross-fitted models say of everyone under it."""

    members: Bools
    chances: Floats
    predictions: Floats
    #: The least chance that a weight is divided by.
    floor: float
    unreached: Bools

    @cached_property
    def factors(self) -> Floats:
        """What makes the arm's rows stand for everyone."""
        return self.members / np.maximum(self.chances, self.floor)

    def scores(self, y: Floats) -> Floats:
        return self.predictions + self.factors * (y - self.predictions)

    def take(self, rows: np.ndarray) -> Self:
        members, chances = self.members.take(rows), self.chances.take(rows)
        predictions, unreached = self.predictions.take(rows), self.unreached.take(rows)
        return type(self)(members, chances, predictions, self.floor, unreached)

    def mean(self, training: Training, rows: GroupedRows) -> Estimate:
        """Each group's mean outcome, were everyone in this arm."""
        estimate = rows.mean(self.scores(training.y))
        # Its noise is that of the arm's own rows, which may be few, heavy or in few clusters.
        weighted = training.reweighted(training.weights * self.factors)
        groups = Grouping(rows.groups.codes[self.members], rows.groups.count)
        own = GroupedRows(weighted.scheme, groups)
        (limit,), (part,) = own.mean(weighted.y).parts.values(), estimate.parts.values()
        df = np.minimum(part.df, limit.df) if training.scheme.is_adjusted else part.df
        part = replace(part, df=df, variances=part.variances + 0 * limit.variances)
        values = np.where(own.sizes[0] > 0, estimate.values, np.nan)
        estimate = Estimate.of(values, {rows.name: part})
        if training.is_binary:
            estimate = estimate.with_bounds(own.share_bounds)
        if not self.unreached.any():
            return estimate
        reaches = training.scheme.totals(self._reaches(training), rows.groups)
        return replace(estimate, extrapolation=reaches.T / _or_nan(rows.weight_sums))

    def _reaches(self, training: Training) -> list[Floats]:
        """How far below and above its prediction the truth may lie, where no row can show it."""
        if training.is_binary:
            shares = self.predictions.clip(0, 1)
            return [self.unreached * shares, self.unreached * (1 - shares)]
        y, weights = training.y, training.weights
        variance = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
        return [self.unreached * (UNSEEN_DEVIATIONS * np.sqrt(variance))] * 2


@dataclass(frozen=True, eq=False)
class Scores:
    """The outcome's rows, and both arms' models of them."""

    training: Training
    control: Arm
    treated: Arm

    @property
    def differences(self) -> Floats:
        """φ = m₁ − m₀ + A (y − m₁) / e − (1 − A)(y − m₀) / (1 − e)."""
        return self.treated.scores(self.training.y) - self.control.scores(self.training.y)

    @cached_property
    def unreached(self) -> Bools:
        return self.control.unreached | self.treated.unreached

    @property
    def unreached_share(self) -> float:
        return float(np.average(self.unreached, weights=self.training.weights))

    def within(self, part: Training) -> Self:
        """Those of some of the rows, under that part's own weights."""
        rows = self.training.scheme.row_numbers.searchsorted(part.scheme.row_numbers)
        training = replace(part, response=self.training.response, y=self.training.y.take(rows))
        return type(self)(training, self.control.take(rows), self.treated.take(rows))

    def effect(self, groups: Grouping, *, as_ratio: bool) -> tuple[Estimate, dict[str, Floats]]:
        """Each group's effect, and the figures that a table shows beside it."""
        training, rows = self.training, GroupedRows(self.training.scheme, groups)
        control, treated = self.control.mean(training, rows), self.treated.mean(training, rows)

        def plain_mean(values: Floats, among: Bools | None = None) -> Floats:
            sums, sizes = training.scheme.totals(
                [values, np.ones(len(values))], groups.where(among)
            ).T
            return sums / _or_nan(sizes)

        low, high = (plain_mean(training.y, arm.members) for arm in (self.control, self.treated))
        figures = {
            "n": rows.sizes[0],
            "treated": treated.values,
            "control": control.values,
            "naive": high / _or_nan(low) if as_ratio else high - low,
            "extrapolated": plain_mean(self.unreached.astype(np.float64)),
        }
        return _ratio(treated, control) if as_ratio else treated - control, figures


def _ratio(treated: Estimate, control: Estimate) -> Estimate:
    """Its extrapolation is exact, since a tangent would understate a divisor's fall."""
    ratio = replace(treated / control, bounds=logarithmic)
    if ratio.extrapolation is None:
        return ratio
    lowest = treated.nearest_to(-np.inf) / _or_nan(control.nearest_to(np.inf))
    highest = treated.nearest_to(np.inf) / _or_nan(control.nearest_to(-np.inf))
    reaches = np.array([ratio.values - lowest, highest - ratio.values])
    return replace(ratio, extrapolation=np.where(reaches >= 0, reaches, np.nan))


def _or_nan(divisors: Floats) -> Floats:
    return np.where(divisors == 0, np.nan, divisors)
