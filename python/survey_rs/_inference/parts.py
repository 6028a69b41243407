"""One sample's part in the error of an estimate."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from survey_rs._frames import Floats
from survey_rs._inference.deviations import Deviations, Linearized, Operation
from survey_rs._inference.profiles import Profile, combined_df


@dataclass(frozen=True, eq=False)
class Part:
    """Per entry, one sample's variance (NaN if unknown), and its degrees of freedom."""

    variances: Floats
    df: Floats
    #: Where covariances come from. Without them the estimate can only be reported.
    deviations: Deviations | None = None
    profile: Profile | None = None
    #: The variances once leverage is allowed for, and the degrees of freedom before it is.
    adjusted: Floats | None = None
    nominal_df: Floats | None = None
    #: For the part between imputed copies: whether it takes other packages' degrees of freedom.
    is_classic: bool = False

    @cached_property
    def inflation(self) -> Floats:
        """The factor on `variances` that intervals and tests take."""
        ones = np.ones(len(self.variances))
        if self.adjusted is None:
            return ones
        return np.divide(self.adjusted, self.variances, out=ones, where=self.variances > 0)

    @cached_property
    def excess(self) -> Floats:
        """What intervals and tests add to `variances`."""
        return self.variances * (self.inflation - 1)

    @classmethod
    def through(cls, operation: Operation, inputs: dict[int, Self]) -> Self:
        """The part of a function of estimates, from those of the arguments that have one."""
        parts, slopes = list(inputs.values()), [operation.slopes[at] for at in inputs]
        pairs = list(zip(parts, slopes, strict=True))
        # One sample's deviations all have one form.
        sources: dict[int, Any] = {at: part.deviations for at, part in inputs.items()}
        deviations = next(iter(sources.values())).through(operation, sources)
        unknown = np.isnan([part.variances for part in parts]).any(0)
        df, profile = combined_df(
            [slope**2 * part.variances for part, slope in pairs],
            [part.df for part in parts],
            [part.profile for part in parts],
        )
        plain = np.sum([slope**2 * part.variances for part, slope in pairs], axis=0)
        # A multiple of one estimate needs no new pass over the rows.
        is_multiple = len(parts) == 1 and isinstance(deviations, Linearized)
        variances = np.where(unknown, np.nan, plain if is_multiple else deviations.variances())
        # The function takes the mean of its arguments' inflations, as each adds to its variance.
        excess = np.sum([slope**2 * part.excess for part, slope in pairs], axis=0)
        adjusted = variances * (1 + np.where(plain > 0, excess / plain, 0))
        return cls(variances, df, deviations, profile, adjusted, None, parts[0].is_classic)

    @classmethod
    def covariance(cls, parts: Sequence[Self], *, adjusted: bool) -> Floats:
        """That of all the entries of these parts, in turn."""
        sources: list[Any] = [part.deviations for part in parts]
        # An unknown variance makes its whole row and column NaN.
        unknown = 0 * np.concatenate([part.variances for part in parts])
        matrix = sources[0].covariance(sources)
        if adjusted:
            roots = np.sqrt(np.concatenate([part.inflation for part in parts]))
            matrix = matrix * np.outer(roots, roots)
        return matrix + np.outer(unknown, unknown)

    def take(self, entries: np.ndarray) -> Self:
        return type(self)(
            self.variances[entries],
            self.df[entries],
            self.deviations and self.deviations.take(entries),
            self.profile and self.profile.take(entries),
            None if self.adjusted is None else self.adjusted[entries],
            is_classic=self.is_classic,
        )
