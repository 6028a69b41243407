from collections.abc import Sequence

from survey_rs._frames import Floats, Indices
from survey_rs._stubs.glm import *  # noqa: F403
from survey_rs._stubs.tree import *  # noqa: F403
from survey_rs.design.scheme import Scheme

__version__: str
NULL: int
UNSEEN: int
NO_GROUP: int

def scan_numbers(arrays: Sequence[Floats], threads: int) -> list[tuple[float, float]]: ...

class Distributions:
    """A weighted distribution function per group. Points come as one row per group."""

    def __new__(
        cls, values: Floats, weights: Floats, groups: Indices, count: int, threads: int
    ) -> Distributions: ...
    def quantile(self, q: Floats) -> Floats: ...
    def at(self, t: Floats) -> Floats: ...
    def below(self, t: Floats) -> Floats: ...
    def integral(self, gamma: float) -> list[float]: ...

def domain_sizes(
    scheme: Scheme, groups: Indices, count: int, threads: int
) -> list[tuple[int, int, int]]: ...
def linearized_variances(
    scheme: Scheme, scores: Sequence[Floats], groups: Indices, count: int, threads: int
) -> Floats: ...
def linearized_covariance(scheme: Scheme, scores: Sequence[Floats], threads: int) -> Floats: ...
def cross_products(columns: Sequence[Floats], threads: int) -> Floats: ...
def grouped_totals(
    weights: Sequence[Floats],
    values: Sequence[Floats],
    groups: Indices | None,
    count: int,
    threads: int,
) -> Floats: ...
def bootstrap_factors(
    strata: Indices, shrinkage: Floats, seed: int, replicates: Sequence[int], threads: int
) -> list[Floats]: ...
