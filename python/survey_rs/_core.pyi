from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, final

from survey_rs import _variance
from survey_rs._frames import Codes, Floats, Indices
from survey_rs._frames.arrays import StoredNumbers
from survey_rs._variance.sample import Sample
from survey_rs.regression.criteria import Criterion
from survey_rs.regression.inputs import GlmInputs
from survey_rs.regression.options import PathOptions
from survey_rs.terms.matrix import ModelMatrix
from survey_rs.trees.settings import Settings
from survey_rs.trees.structure import Structure
from survey_rs.weighting.equations import Equations
from survey_rs.weighting.system import System

__version__: str
NULL: int
UNSEEN: int
XPT_ZERO: float
NO_GROUP: int

def interrupts_heard() -> int: ...
def listen_for_interrupts(listen: bool) -> None: ...
def scan_numbers(
    arrays: Sequence[StoredNumbers], threads: int
) -> list[tuple[float, float, bool]]: ...

@final
class Distributions:
    """A weighted distribution function per group. Points come as one row per group."""

    def __new__(
        cls, values: Floats, weights: Floats, groups: Indices, count: int, threads: int
    ) -> Distributions: ...
    def __len__(self) -> int: ...
    def quantile(self, q: Floats) -> Floats: ...
    def at(self, t: Floats) -> Floats: ...
    def below(self, t: Floats) -> Floats: ...
    def integral(self, gamma: float) -> list[float]: ...
    def shortfall(self, t: Floats, groups: Indices) -> Floats: ...
    def mean_difference(self) -> list[float]: ...

def domain_sizes(
    scheme: Sample, groups: Indices, count: int, threads: int
) -> list[tuple[int, int, int]]: ...
def linearized_variances(
    scheme: Sample, scores: Sequence[Floats], groups: Indices, count: int, threads: int
) -> Floats: ...
def linearized_covariance(
    scheme: Sample, scores: Sequence[Floats], groups: Indices, count: int, threads: int
) -> Floats: ...
def running_variances(
    scheme: Sample,
    settled: Floats,
    pending: Floats,
    stops: Indices,
    multipliers: Floats,
    threads: int,
) -> Floats: ...
def stage_corrections(structure: _variance.Structure) -> list[tuple[Floats, float]]: ...
def single_cluster_terms(
    scheme: Sample, groups: Indices, count: int, threads: int
) -> list[tuple[float, float]]: ...
def domain_leverage(
    scheme: Sample,
    weights: Floats,
    over: Floats | None,
    groups: Indices,
    count: int,
    threads: int,
) -> tuple[Floats, Floats | None]: ...
def calibration_leverage(
    scheme: Sample, matrix: ModelMatrix, weights: Floats, totals: Floats, threads: int
) -> tuple[Floats, float]: ...
def replicate_ranks(
    columns: Sequence[StoredNumbers],
    main: Floats,
    rows: Indices,
    groups: Indices,
    count: int,
    threads: int,
) -> list[tuple[int, float, int]]: ...
def calibrate(
    system: System, weights: Sequence[Floats], threads: int
) -> list[tuple[Floats, Floats, bool]]: ...

@final
class Information:
    """X'·diag(w)·X for a calibration's columns, factored."""

    def __new__(cls, system: System, weights: Floats, threads: int) -> Information: ...
    def independent(self) -> list[int]: ...
    def solve(self, right: Floats) -> Floats: ...

def cell_sums(
    weights: Sequence[Floats], cells: Indices, count: int, threads: int
) -> list[Floats]: ...
def rake(
    margins: Sequence[tuple[Codes, Floats]], weights: Sequence[Floats], threads: int
) -> list[Floats | None]: ...
def scaled_by_cell(
    weights: Sequence[Floats], cells: Indices, factors: Sequence[Floats], threads: int
) -> list[Floats]: ...
def trimmed(
    weights: Sequence[Floats], counts: Sequence[Floats], limits: tuple[float, float], threads: int
) -> list[Floats]: ...
def sparse_totals(
    scores: Floats, groups: Indices, count: int, x: tuple[Any, Indices, Floats, int], cells: Indices
) -> Floats: ...
def cross_products(columns: Sequence[Floats], threads: int) -> Floats: ...
def grouped_totals(
    weights: Sequence[StoredNumbers],
    values: Sequence[Floats],
    groups: Indices | None,
    count: int,
    threads: int,
) -> Floats: ...
def factored_totals(
    factors: Sequence[Floats],
    units: Indices,
    scores: Sequence[Floats],
    groups: Indices,
    count: int,
    threads: int,
) -> Floats: ...
def binned_variances(
    scheme: Sample,
    scores: Floats,
    groups: Indices,
    bins: tuple[Indices, bool],
    shares: Floats,
    threads: int,
) -> Floats: ...
def points_passed(values: Floats, groups: Indices, points: Floats, threads: int) -> Indices: ...
def bootstrap_factors(
    strata: Indices, shrinkage: Floats, seed: int, replicates: Sequence[int], threads: int
) -> list[Floats]: ...

# Trees and forests

_Columns: TypeAlias = Sequence[StoredNumbers | tuple[Codes, int]]
_Data: TypeAlias = tuple[_Columns, Sequence[bool], Floats, Floats, int]
_Watch: TypeAlias = Callable[[int], None] | None

NULLS_LEFT: int
LEFT_HEAVIER: int
SAW_NULLS: int
FALLBACK: int
MAX_LABELS: int

def grow_tree(
    data: _Data, settings: Settings, threads: int, watch: _Watch
) -> tuple[dict[str, Any], dict[str, Any]]: ...
def grow_forest(
    data: _Data,
    settings: Settings,
    plan: tuple[Indices, Indices, int, int, int],
    threads: int,
    watch: _Watch,
) -> tuple[dict[str, Any], list[float], Floats, int]: ...
def count_trees(nodes: Structure, levels: Sequence[int]) -> int: ...
def predict_trees(nodes: Structure, rows: tuple[_Columns, int], threads: int) -> Floats: ...
def leaf_numbers(nodes: Structure, rows: tuple[_Columns, int], threads: int) -> Indices: ...
def held_out_gains(nodes: Structure, means: Floats, data: _Data, threads: int) -> list[float]: ...
def dependence_totals(
    nodes: Structure,
    rows: tuple[_Columns, Floats],
    points: tuple[Sequence[int], tuple[_Columns, int]],
    threads: int,
) -> list[float]: ...

@final
class LeafRows:
    def __new__(cls, nodes: Structure, data: _Data, threads: int) -> LeafRows: ...
    def distributions(
        self,
        nodes: Structure,
        rows: tuple[_Columns, int],
        points: tuple[Sequence[float], bool],
        threads: int,
        watch: _Watch,
    ) -> Floats: ...
    def out_of_bag_quantiles(
        self,
        plan: tuple[Indices, Indices, int, int, int, int],
        points: tuple[Indices, Sequence[float]],
        threads: int,
        watch: _Watch,
    ) -> Floats: ...

# Regression

_Status: TypeAlias = Literal["converged", "separated", "not converged"]
_Solution: TypeAlias = tuple[list[float], list[list[float]], _Status, list[float] | None]
_Sparse: TypeAlias = tuple[Indices, Floats]
_Moments: TypeAlias = list[tuple[float, float]]

def matrix_times(matrix: ModelMatrix, beta: Floats, threads: int) -> Floats: ...
def matrix_transposed(matrix: ModelMatrix, values: Floats, threads: int) -> Floats: ...
def matrix_gram(matrix: ModelMatrix, weights: Floats, threads: int) -> Floats: ...
def number_moments(values: Floats, weights: Floats) -> _Moments: ...
def solve_products(products: Floats, right: Floats) -> tuple[Floats, list[int]]: ...
def solve_equations(
    equations: Equations, start: Floats, threads: int
) -> tuple[Floats, _Status, Floats, Floats]: ...
def fit_glm(glm: GlmInputs, threads: int) -> tuple[_Solution, _Moments]: ...
def refit_glm(
    glm: GlmInputs, weights: Sequence[Floats], threads: int
) -> list[_Solution | None]: ...
def glm_sandwich(
    glm: GlmInputs, scheme: Sample | None, threads: int
) -> tuple[Floats, Floats | None, Floats, list[int], float]: ...
def congruence(outer: Floats, inner: Floats, threads: int) -> Floats: ...
def glm_working_meat(glm: GlmInputs, threads: int) -> Floats: ...
def glm_leverage(
    glm: GlmInputs, scheme: Sample, contrasts: Floats, threads: int
) -> tuple[Floats, Floats]: ...
def glm_scores(glm: GlmInputs, steps: Floats, threads: int) -> list[Floats]: ...
def glm_score_totals(
    glm: GlmInputs, weights: Sequence[Floats], threads: int
) -> list[list[float]]: ...

@final
class Path:
    """The points of a penalized path, from the largest λ down."""

    def __new__(
        cls,
        glm: GlmInputs,
        options: PathOptions,
        cap: int | None,
        threads: int,
        watch: Callable[[int], None],
    ) -> Path: ...
    def summary(self) -> list[tuple[float, float, int, int]]: ...
    def coefficients(self) -> list[_Sparse]: ...
    def scores(
        self, criterion: Criterion, glm: GlmInputs, keep: Sequence[int], threads: int
    ) -> list[float]: ...
    def ending(
        self,
    ) -> Literal["complete", "saturated", "capped", "separated", "notconverged", "toolarge"]: ...
    def abandoned(self) -> tuple[_Sparse, int] | None: ...
    def lambda_max(self) -> float: ...
    def duplicates(self) -> list[tuple[int, int]]: ...
    def moments(self) -> _Moments: ...

def first_minimum(scores: Sequence[float]) -> int: ...
def cross_validate(
    glm: GlmInputs, options: PathOptions, folds: Indices, fold: int, threads: int
) -> list[float]: ...
def repeat_selection(
    glm: GlmInputs,
    options: PathOptions,
    tuning: tuple[Criterion | None, Indices | None],
    weights: Sequence[Floats],
    threads: int,
) -> list[tuple[_Sparse, list[float], bool] | None]: ...
