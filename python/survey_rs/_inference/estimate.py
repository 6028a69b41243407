"""A vector of estimates that knows its covariance, and the algebra on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from survey_rs._frames import Floats
from survey_rs._inference import intervals
from survey_rs._inference.baseline import MakeBaseline
from survey_rs._inference.deviations import Operation
from survey_rs._inference.parts import Part
from survey_rs._inference.rubin import IMPUTATION, imputed_df, missing_share
from survey_rs._inference.shares import CountBounds, ShareBounds

#: A standard error below this share of its terms is left by rounding, as between two totals that
#: calibration has fixed. A test must not take it for precision.
ROUNDING = 1e-11
#: A joint test has only variances, so it takes an extrapolation as this many standard errors.
EXTRAPOLATION_IN_ERRORS = 2


@dataclass(frozen=True, eq=False)
class Estimate:
    """Values, usually one per group, with a part of their error from each independent sample.

    Imputed copies add one more part, for their spread.

    Arithmetic works entry by entry, with other estimates from the same samples and with constants.
    NaN stands for a value that is undefined, and for a variance that is unknown.
    """

    values: Floats
    parts: Mapping[str, Part]
    df: Floats
    bounds: intervals.Bounds = intervals.symmetric
    #: The same quantity by other methods, such as with no adjustment. They add no variance.
    variants: Mapping[str, Floats] = field(default_factory=dict)
    #: A variance that intervals and tests add for the cases that a rare share may have missed.
    allowance: Floats | None = None
    #: For a design effect. Algebra drops it.
    baseline: MakeBaseline | None = None
    #: Whether it is a share or a count.
    is_of_cases: bool = False
    #: An estimate with less bias, whose intervals and tests these values take.
    corrected: "Estimate | None" = None
    #: In two rows, how far down and up people who are like no respondent could move each value.
    extrapolation: Floats | None = None

    # NumPy must not treat an estimate as one more element to broadcast.
    __array_ufunc__ = None

    @classmethod
    def of(
        cls,
        values: Floats,
        parts: Mapping[str, Part],
        bounds: intervals.Bounds = intervals.symmetric,
        variants: Mapping[str, Floats] | None = None,
    ) -> Self:
        samples = [part for name, part in parts.items() if name != IMPUTATION]
        terms = [(part.variances + part.excess, part.df) for part in samples]
        df = _satterthwaite(terms)
        if (between := parts.get(IMPUTATION)) is not None:
            within = np.sum([variances for variances, _ in terms], axis=0)
            added = between.variances + between.excess
            df = imputed_df(within, added, df, between.df, is_classic=between.is_classic)
        return cls(values, parts, df, bounds, variants or {})

    def with_bounds(self, bounds: ShareBounds | CountBounds) -> Self:
        """The same estimate, known to be a share or a count."""
        return replace(
            self, bounds=bounds, allowance=bounds.allowance(self.values, self.se), is_of_cases=True
        )

    @property
    def centred(self) -> Self:
        """The estimate on which intervals and tests are centred."""
        if (other := self.corrected) is None:
            return self
        return replace(self, values=other.values, parts=other.parts, df=other.df, corrected=None)

    @cached_property
    def nominal_df(self) -> Floats:
        """The degrees of freedom that the classic rule would give."""
        nominal = [p.df if p.nominal_df is None else p.nominal_df for p in self.parts.values()]
        return _satterthwaite(
            [*zip((p.variances for p in self.parts.values()), nominal, strict=True)]
        )

    @cached_property
    def se(self) -> Floats:
        variances = sum(part.variances for part in self.parts.values())
        return np.where(np.isnan(self.values), np.nan, np.sqrt(variances))

    @cached_property
    def adjusted_se(self) -> Floats:
        """The standard error that intervals and tests take."""
        variances = self.se**2 + sum(part.excess for part in self.parts.values())
        # On the log scale, the variance of few cases is already large.
        is_logarithmic = self.bounds is intervals.logarithmic
        if self.allowance is not None and not (self._has_own_allowance or is_logarithmic):
            variances += self.allowance
        return np.sqrt(variances)

    @property
    def missing_info(self) -> Floats | None:
        """For imputed copies, the share of the information on each value that is missing."""
        if (between := self.parts.get(IMPUTATION)) is None:
            return None
        within = self.se**2 - between.variances
        return missing_share(within.clip(0), between.variances, between.df)

    @property
    def _has_own_allowance(self) -> bool:
        """A share's or a count's bounds have their own way with unseen cases."""
        return isinstance(self.bounds, ShareBounds | CountBounds)

    def interval(self, confidence: float) -> tuple[Floats, Floats]:
        if self.corrected is not None:
            lower, upper = self.centred.interval(confidence)
            return np.minimum(lower, self.values), np.maximum(upper, self.values)
        error = self.adjusted_se, self.df, confidence
        if self.extrapolation is None:
            return self.bounds(self.values, *error)
        down, up = self.extrapolation
        # A share of 0 or 1 reaches for unseen cases, which it would not once moved off that edge.
        lower, upper = self.bounds(self.values, *error)
        lower = np.minimum(lower, self.bounds(self.values - down, *error)[0])
        return lower, np.maximum(upper, self.bounds(self.values + up, *error)[1])

    def nearest_to(self, null: float) -> Floats:
        """The values, moved as far towards `null` as their extrapolation could take them."""
        if self.extrapolation is None:
            return self.values
        return np.clip(
            null, self.values - self.extrapolation[0], self.values + self.extrapolation[1]
        )

    def p_values(self) -> Floats:
        """Two-sided, for a true value of 0, or of 1 where the interval is that of the logarithm."""
        from scipy.special import stdtr

        if self.corrected is not None:
            return self.centred.p_values()
        is_logarithmic = self.bounds is intervals.logarithmic
        values, se = self.nearest_to(1 if is_logarithmic else 0), self.adjusted_se
        if self.allowance is not None and self._has_own_allowance:
            se = np.sqrt(se**2 + self.allowance)
        with np.errstate(divide="ignore", invalid="ignore"):
            if is_logarithmic:
                values, se = np.log(values), se / values
            t = values / se
        return 2 * stdtr(np.where(self.df > 0, self.df, np.nan), -np.abs(t))

    def take(self, entries: np.ndarray) -> Self:
        """These entries, which may repeat. Two takes from one estimate can be combined."""
        parts = {name: part.take(entries) for name, part in self.parts.items()}
        variants = {name: values[entries] for name, values in self.variants.items()}
        allowance = None if self.allowance is None else self.allowance[entries]
        bounds = self._bounds_through(lambda ends: ends[entries])
        taken = replace(self.of(self.values[entries], parts, bounds, variants), allowance=allowance)
        if self.extrapolation is not None:
            taken = replace(taken, extrapolation=self.extrapolation[:, entries])
        return replace(taken, corrected=self.corrected and self.corrected.take(entries))

    def _bounds_through(self, function: Callable[[Floats], Floats]) -> intervals.Bounds:
        """The bounds of a linear function of this estimate, such as a share in percent."""
        if self.bounds is intervals.symmetric:
            return self.bounds

        def bounds(_: Floats, __: Floats, ___: Floats, confidence: float) -> tuple[Floats, Floats]:
            first, second = map(function, self.interval(confidence))
            is_reversed = function(self.values + 1 + np.abs(self.values)) < function(self.values)
            return np.where(is_reversed, second, first), np.where(is_reversed, first, second)

        return bounds

    def _linear(
        self,
        function: Callable[..., Floats],
        derivatives: Callable[..., Sequence[Floats | float]],
        other: "Operand",
    ) -> "Estimate":
        """`apply`, for a function that is linear in this estimate if `other` is a constant."""
        result = apply(function, derivatives, self, other)
        if isinstance(other, Estimate):
            return result

        def of_ends(ends: Floats) -> Floats:
            with np.errstate(all="ignore"):
                return np.where(np.isnan(result.values), np.nan, function(ends, other))

        return replace(result, bounds=self._bounds_through(of_ends))

    def inflated(self, factors: Floats | float) -> Self:
        """The same estimate, whose intervals and tests take this multiple of its variance."""
        parts = {
            name: replace(part, adjusted=part.variances * part.inflation * factors)
            for name, part in self.parts.items()
        }
        corrected = self.corrected and self.corrected.inflated(factors)
        return replace(self, parts=parts, corrected=corrected)

    def mapped_onto(self, values: Floats, slopes: Floats) -> "Estimate":
        """An estimate with these values, whose error is `slopes` times this one's."""
        return apply(lambda own: values + slopes * (own - self.values), lambda _: (slopes,), self)

    def __add__(self, other: "Operand") -> "Estimate":
        return self._linear(np.add, lambda a, b: (1, 1), other)

    def __sub__(self, other: "Operand") -> "Estimate":
        return self._linear(np.subtract, lambda a, b: (1, -1), other)

    def __mul__(self, other: "Operand") -> "Estimate":
        return self._linear(np.multiply, lambda a, b: (b, a), other)

    def __truediv__(self, other: "Operand") -> "Estimate":
        return self._linear(np.divide, lambda a, b: (1 / b, -a / b / b), other)

    def __rtruediv__(self, other: Floats | float) -> "Estimate":
        return apply(lambda b: other / b, lambda b: (-other / b / b,), self)

    def __rsub__(self, other: Floats | float) -> "Estimate":
        return self * -1.0 + other

    __radd__, __rmul__ = __add__, __mul__

    def log(self) -> "Estimate":
        return apply(np.log, lambda a: (1 / a,), replace(self, allowance=None))

    def exp(self) -> "Estimate":
        return apply(np.exp, lambda a: (np.exp(a),), self)

    def sqrt(self) -> "Estimate":
        return apply(np.sqrt, lambda a: (0.5 / np.sqrt(a),), self)


Operand = Estimate | Floats | float


def apply(
    function: Callable[..., Floats],
    derivatives: Callable[..., Sequence[Floats | float]],
    *arguments: Operand,
) -> Estimate:
    """`function` of estimates and constants, entry by entry, given its derivative in each."""
    estimates = {at: a for at, a in enumerate(arguments) if isinstance(a, Estimate)}
    values = np.broadcast_arrays(*(a.values if isinstance(a, Estimate) else a for a in arguments))

    def defined(*points: Floats) -> Floats:
        result = function(*points)
        return np.where(np.isfinite(result), result, np.nan)

    with np.errstate(all="ignore"):
        result = defined(*values)
        slopes = [np.broadcast_to(slope, result.shape) for slope in derivatives(*values)]
        # An undefined entry must not spoil the others' sums, so it moves with nothing.
        smooth = np.isfinite(slopes).all(0) & ~np.isnan(result)
        operation = Operation(defined, values, [np.where(smooth, s, 0.0) for s in slopes])
        rounding = ROUNDING * sum(np.abs(operation.slopes[at] * values[at]) for at in estimates)
        parts = {}
        for name in dict.fromkeys(name for e in estimates.values() for name in e.parts):
            inputs = {at: e.parts[name] for at, e in estimates.items() if name in e.parts}
            parts[name] = Part.through(operation, inputs)
            parts[name].variances[parts[name].variances < rounding**2] = 0
            parts[name].variances[~smooth] = np.nan
        variants = {}
        for name in dict.fromkeys(name for e in estimates.values() for name in e.variants):
            own = {at: e.variants[name] for at, e in estimates.items() if name in e.variants}
            variants[name] = defined(*(own.get(at, v) for at, v in enumerate(values)))
        allowances = [
            operation.slopes[at] ** 2 * e.allowance
            for at, e in estimates.items()
            if e.allowance is not None
        ]
    allowance = np.sum(allowances, axis=0) if allowances else None
    if allowance is not None:
        allowance[allowance < rounding**2] = 0
    corrected = None
    if any(estimate.corrected for estimate in estimates.values()):
        centred = (a.centred if isinstance(a, Estimate) else a for a in arguments)
        corrected = apply(function, derivatives, *centred)
    # Nothing is known of how two extrapolations go together, so the worst cases add up.
    reaches = [
        np.abs(slope) * np.where(slope < 0, e.extrapolation[::-1], e.extrapolation)
        for e, slope in ((e, operation.slopes[at]) for at, e in estimates.items())
        if e.extrapolation is not None
    ]
    return replace(
        Estimate.of(result, parts, variants=variants),
        allowance=allowance,
        corrected=corrected,
        extrapolation=np.sum(reaches, axis=0) if reaches else None,
    )


def covariance(estimates: Sequence[Estimate], *, adjusted: bool = False) -> Floats:
    """That of all the entries of these estimates in turn; if `adjusted`, as tests take it."""
    ends = np.cumsum([len(estimate.values) for estimate in estimates])
    places = np.split(np.arange(ends[-1]), ends[:-1])
    total = np.zeros((ends[-1], ends[-1]))
    for name in dict.fromkeys(name for estimate in estimates for name in estimate.parts):
        having = [at for at, estimate in enumerate(estimates) if name in estimate.parts]
        entries = np.concatenate([places[at] for at in having])
        total[np.ix_(entries, entries)] += Part.covariance(
            [estimates[at].parts[name] for at in having], adjusted=adjusted
        )
    for estimate, entries in zip(estimates, places, strict=True):
        if adjusted and estimate.allowance is not None:
            total[entries, entries] += estimate.allowance
        if adjusted and estimate.extrapolation is not None:
            farthest = np.nan_to_num(estimate.extrapolation).sum(0)
            total[entries, entries] += (farthest / EXTRAPOLATION_IN_ERRORS) ** 2
    return total


def _satterthwaite(terms: Sequence[tuple[Floats, Floats]]) -> Floats:
    """The degrees of freedom of a sum of independent variances; the first's if all are zero."""
    first = terms[0][1]
    if len(terms) == 1:
        return first
    total = np.sum([variances for variances, _ in terms], axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        inverses = [np.where(v == 0, 0, (v / total) ** 2 / df) for v, df in terms]
        return np.where(total == 0, first, np.nan_to_num(1 / np.sum(inverses, axis=0)))
