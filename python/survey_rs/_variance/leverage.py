"""The allowance that intervals make for few or uneven clusters. The core has the formulas."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Self, TypeAlias

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats
from survey_rs._jobs import thread_count
from survey_rs._variance.groups import Grouping
from survey_rs._variance.replication import at_rows
from survey_rs._variance.scheme import Scheme
from survey_rs._variance.steps import Step
from survey_rs._variance.totals import batches

#: A change in the scores of this much, in root mean square, is one of under 0.2% in an interval.
SLIGHT = 0.002

#: Those of some totals by linearization, on a scheme with the same rows. It takes factors on the
#: rows' scores, and more on the whole sample's once they are pulled back through the steps.
Variances: TypeAlias = Callable[[Scheme, Floats | None, Floats | None], Floats]


@dataclass(frozen=True, eq=False)
class Adjustment:
    """Each group's effective degrees of freedom, and the factors on scores that undo leverage."""

    #: NaN for a group with no sampling error.
    df: Floats
    #: Per row of the domain, and per row of the whole sample once pulled back through the steps.
    factors: Floats | None = None
    factors_before_steps: Floats | None = None

    @classmethod
    def of(cls, scheme: Scheme, groups: Grouping, over: Floats | None) -> Self:
        """For each group's ratio to the total of `over`, or with None for its total."""
        own = cls.of_domains(scheme, groups, over)
        if not scheme.steps:
            return own
        steps = cls.of_steps(scheme, of_ratios=over is not None)
        known = [factors for factors in (own.factors, steps.factors) if factors is not None]
        factors = np.prod(known, axis=0) if known else None
        return cls(steps.reduced(own.df), factors, steps.factors_before_steps)

    @classmethod
    def of_steps(cls, scheme: Scheme, *, of_ratios: bool) -> Self:
        """What the last calibration adds to the leverage of the whole sample's mean or total."""
        step = last_regression(scheme)
        if step is None:
            return cls(np.array([np.inf]))
        make = partial(cls._of_step, replace(scheme, rows=None), step, of_ratios)
        whole = step.kept(scheme.structure, ("leverage", of_ratios), make)
        return (
            whole
            if whole.factors is None
            else replace(whole, factors=at_rows(whole.factors, scheme.rows))
        )

    @classmethod
    def _of_step(cls, scheme: Scheme, step: Step, of_ratios: bool) -> Self:
        whole, groups = replace(scheme, sample_weights=step.after), step.regressed
        over = np.ones(len(whole.weights)) if of_ratios else None
        plain = cls.of_domains(whole, groups.where(whole.weights > 0), over)
        own_df, own = step.kept(
            scheme.structure, "regression", partial(step.leverage, whole, step.after)
        )
        factors = None if plain.factors is None else _inverse(plain.factors)
        with np.errstate(divide="ignore", invalid="ignore"):
            df = 1 / np.fmax(1 / own_df - 1 / plain.df, 0).mean(keepdims=True)
        # Factors that change no score's size by much are not worth a second pass over the sample.
        squares = (whole.weights / whole.weights.max()) ** 2
        if factors is None and np.sqrt(np.average(np.square(own - 1), weights=squares)) < SLIGHT:
            return cls(df)
        return cls(df, factors, own)

    def reduced(self, df: Floats) -> Floats:
        """What is left of `df` with this unsteadiness added."""
        with np.errstate(divide="ignore"):
            return np.where(df > 0, np.maximum(1 / (1 / df + 1 / self.df), 1), df)

    @classmethod
    def of_domains(cls, scheme: Scheme, groups: Grouping, over: Floats | None) -> Self:
        """`of`, but for any calibration."""
        sampled, codes = scheme.first_random_stage(), groups.codes
        over = None if over is None else np.ascontiguousarray(over, np.float64)
        return cls(
            *_core.domain_leverage(
                sampled, scheme.weights, over, codes, groups.count, thread_count()
            )
        )

    def variances(
        self,
        scheme: Scheme,
        make_values: Callable[[], list[Floats]],
        groups: Grouping,
        plain: Floats,
    ) -> Floats:
        """The `plain` variances of the totals of some values, as intervals should take them."""
        values = cache(make_values)
        return self.raised(
            scheme, lambda *each: variances_in_batches(values(), groups, *each), plain
        )

    def raised(self, scheme: Scheme, linearized: Variances, plain: Floats) -> Floats:
        """The same for any totals, whose variances `linearized` gives."""
        if self.factors is None and self.factors_before_steps is None:
            return plain
        if scheme.replication is None:
            return np.fmax(linearized(scheme, self.factors, self.factors_before_steps), plain)
        if last_regression(scheme):
            # Replicates that are calibrated afresh already show the leverage.
            return plain
        sampled = scheme.first_random_stage()
        both = linearized(sampled, None, None), linearized(sampled, self.factors, None)
        return raised_replicate_variances(plain, *both)


def variances_in_batches(
    values: Sequence[Floats],
    groups: Grouping,
    scheme: Scheme,
    factors: Floats | None,
    pulled_back: Floats | None,
) -> Floats:
    """The `Variances` of the totals of some arrays."""
    if factors is None:
        return scheme.variances(values, groups, pulled_back)
    runs = ([factors * values[at] for at in run] for run in batches(len(values), 4 * len(factors)))
    return np.hstack([scheme.variances(run, groups, pulled_back) for run in runs])


def last_regression(scheme: Scheme) -> Step | None:
    return next((step for step in reversed(scheme.steps) if step.has_leverage), None)


def _inverse(factors: Floats) -> Floats:
    """A wave that lies in one cluster has a factor of zero, and no leverage to take back."""
    return np.divide(1, factors, out=np.ones(len(factors)), where=factors != 0)


def raised_replicate_variances(replicated: Floats, linearized: Floats, adjusted: Floats) -> Floats:
    """Replicates show some of the leverage. This adds the rest, but never more than all of it."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmax(np.fmin(adjusted, replicated * (adjusted / linearized)), replicated)


def usable_df(scheme: Scheme, effective: Floats, nominal: Floats) -> Floats:
    """Effective degrees of freedom within the replicates' own, or the `nominal` ones for NaN."""
    limit = nominal if scheme.is_published else (scheme.replicate_count or np.inf) - 1
    if scheme.replication and scheme.replication.method == "jackknife":
        limit = np.inf
    return np.minimum(
        np.where(np.isnan(effective), np.maximum(nominal, 1), effective.round(9)), limit
    )
