from collections.abc import Sequence
from typing import TypeAlias

from survey_rs._frames import Codes, Floats
from survey_rs.design.scheme import Scheme
from survey_rs.regression.matrix import Slots
from survey_rs.regression.problem import Problem

_Solution: TypeAlias = tuple[list[float], list[list[float]], list[float] | None]
_Moments: TypeAlias = list[tuple[float, float]]

def matrix_times(slots: Slots, beta: Floats, threads: int) -> Floats: ...
def matrix_transposed(slots: Slots, values: Floats, threads: int) -> Floats: ...
def matrix_gram(slots: Slots, weights: Floats, threads: int) -> Floats: ...
def column_moments(
    columns: Sequence[Floats | tuple[Codes, int]],
    fills: Sequence[float | None],
    weights: Floats,
    threads: int,
) -> _Moments: ...
def fit_glm(problem: Problem, threads: int) -> tuple[_Solution, _Moments]: ...
def refit_glm(
    problem: Problem, weights: Sequence[Floats], threads: int
) -> list[_Solution | None]: ...
def glm_sandwich(
    problem: Problem, scheme: Scheme | None, threads: int
) -> tuple[Floats, Floats | None, Floats, list[int], float]: ...
def glm_scores(problem: Problem, threads: int) -> list[Floats]: ...
def glm_score_totals(
    problem: Problem, weights: Sequence[Floats], threads: int
) -> list[list[float]]: ...
