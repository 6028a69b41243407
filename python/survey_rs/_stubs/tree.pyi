from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from survey_rs._frames import Codes, Floats, Indices
from survey_rs.trees.settings import Settings
from survey_rs.trees.structure import Structure

_Columns: TypeAlias = Sequence[Floats | tuple[Codes, int]]
_Data: TypeAlias = tuple[_Columns, Sequence[bool], Floats, Floats]
_Watch: TypeAlias = Callable[[int], None] | None

NULLS_LEFT: int
LEFT_HEAVIER: int
SAW_NULLS: int
FALLBACK: int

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
def forest_distributions(
    nodes: Structure,
    data: _Data,
    rows: tuple[_Columns, int],
    points: tuple[Sequence[float], bool],
    threads: int,
    watch: _Watch,
) -> Floats: ...
