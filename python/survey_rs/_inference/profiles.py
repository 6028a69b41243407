"""Which clusters an estimate's variance rests on, and the degrees of freedom of a combination.

Two variance estimates that rest on the same clusters rise and fall together, so their sum is known
no better than either. Two that rest on different clusters pool their degrees of freedom.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any, Self

import numpy as np

from survey_rs._frames import Floats
from survey_rs._variance import NO_GROUP, Grouping, Scheme

#: Vectors of more entries in all than this are held sparse.
MAX_DENSE = 10_000


@dataclass(frozen=True, eq=False)
class Profile:
    """Per entry, a unit vector. The product of two is their variances' correlation."""

    make: Callable[[], Any]
    #: No combination has more degrees of freedom than both this scheme and its terms.
    scheme: Scheme

    @classmethod
    def of(cls, scheme: Scheme, groups: Grouping | None) -> Self | None:
        """None where the clusters are unknown, so that any two estimates may share all of them."""
        if groups is None or scheme.hides_clusters:
            return None
        return cls(lambda: _by_cluster(scheme, groups), scheme)

    @cached_property
    def vectors(self) -> Any:
        return self.make()

    def take(self, entries: np.ndarray) -> Self:
        return type(self)(lambda: self.vectors[entries], self.scheme)


def combined_df(
    variances: Sequence[Floats], dfs: Sequence[Floats], profiles: Sequence[Profile | None]
) -> tuple[Floats, Profile | None]:
    """Satterthwaite's degrees of freedom for a sum of one sample's variances, and its profile."""
    first = profiles[0]
    if len(variances) == 1:
        return dfs[0], first
    if first is not None and not first.scheme.is_adjusted and None not in profiles:
        return _classic_df([profile for profile in profiles if profile])
    total = np.sum(variances, axis=0)
    shares = [np.where(total > 0, v / total, 1 / len(variances)) for v in variances]
    # Each term's standard deviation, relative to the sum, is its share times √(2 / df).
    lengths = [
        np.where(df > 0, share / np.sqrt(df), 0) for share, df in zip(shares, dfs, strict=True)
    ]
    lacking = np.any([(s > 0) & (df <= 0) for s, df in zip(shares, dfs, strict=True)], axis=0)
    known = [profile for profile in profiles if profile is not None]
    if len(known) < len(profiles) or all(profile is first for profile in known):
        df, profile = (
            1 / np.sum(lengths, axis=0) ** 2,
            first if len(known) == len(profiles) else None,
        )
    else:
        pairs = zip(known, lengths, strict=True)
        vectors = reduce(add, (_scaled(p.vectors, length) for p, length in pairs))
        scheme = known[0].scheme
        df = np.minimum(
            1 / (vectors**2).sum(1), np.maximum(scheme.degrees_of_freedom, np.max(dfs, axis=0))
        )
        profile = Profile(lambda: _unit(vectors), scheme)
    return np.where(lacking, 0, df.round(9)), profile


def _classic_df(profiles: Sequence[Profile]) -> tuple[Floats, Profile]:
    """Clusters minus strata, of those that any of the terms reaches."""
    scheme, reached = profiles[0].scheme, reduce(add, (profile.vectors for profile in profiles))
    count = len(scheme.structure.first.strata)
    df = (reached[:, :count] > 0).sum(1) - (reached[:, count:] > 0).sum(1)
    return np.minimum(df, scheme.degrees_of_freedom), Profile(lambda: reached, scheme)


def _by_cluster(scheme: Scheme, groups: Grouping) -> Any:
    """Were rows independent and alike, a cluster's total would have a variance d in step with Σ w².

    Two estimates of a stratum's variance then covary as (1 − 2/n) Σ d d′ + Σ d · Σ d′ / n².
    """
    structure, rows = scheme.structure, np.flatnonzero(groups.codes != NO_GROUP)
    stage = structure.first_random_stage if scheme.is_adjusted else structure.first
    units, codes = stage.row_units.take(scheme.row_numbers.take(rows)), groups.codes.take(rows)
    squares = np.square(scheme.weights.take(rows) / scheme.weights.max())
    strata = stage.strata.take(units)
    # The classic rule asks only which entries are not zero.
    sampled = stage.sampled.take(strata).clip(2 if scheme.is_adjusted else 3)
    terms = np.concatenate([squares * np.sqrt(1 - 2 / sampled), squares / sampled])
    columns = np.concatenate([units, strata + len(stage.strata)])
    shape = groups.count, len(stage.strata) + len(stage.fractions)
    if shape[0] * shape[1] <= MAX_DENSE:
        cells = np.tile(codes, 2) * shape[1] + columns
        return _unit(np.bincount(cells, terms, shape[0] * shape[1]).reshape(shape))
    from scipy.sparse import csr_array

    return _unit(csr_array((terms, (np.tile(codes, 2), columns)), shape))


def _unit(vectors: Any) -> Any:
    lengths = np.sqrt((vectors**2).sum(1))
    return _scaled(vectors, 1 / np.where(lengths > 0, lengths, 1))


def _scaled(vectors: Any, factors: Floats) -> Any:
    scaled = vectors * factors[:, None]
    return scaled if isinstance(scaled, np.ndarray) else scaled.tocsr()
