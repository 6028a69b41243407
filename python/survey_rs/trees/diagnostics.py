"""Toth and Eltinge's conditions for consistency, measured on one sample."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import counted
from survey_rs._frames import Floats
from survey_rs._jobs import thread_count
from survey_rs._models import Summarized, Summary, Training
from survey_rs._variance import Grouping
from survey_rs.trees.partition import Partition
from survey_rs.trees.rules import ABOVE_ALL, Side, boxes

#: A leaf is dominated if unequal weights divide its sample size by more than this,
MAX_WEIGHTING_EFFECT = 3
#: or if one row has both this share of its weight and that many times an equal share.
#: Both are rules of thumb for one row swaying the mean; the theory sets no finite limit.
MAX_ROW_SHARE = 0.25

_NORMS = pl.Schema({"variable": pl.String, "norm": pl.Float64, "norm_left": pl.Float64})
_COUNTS = dict.fromkeys(("leaf", "n", "clusters"), pl.Int64())
_SIZES = dict.fromkeys(("effective_n", "largest_share"), pl.Float64())
_LEAVES = pl.Schema({**_COUNTS, **_SIZES, "dominated": pl.Boolean()})


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Summarized):
    """How far a tree meets the conditions under which it is consistent.

    Attributes:
        dense_share: The share of the weight in leaves of at least `min_leaf` rows.
        norms: Per `variable`, `norm` = Σ [F(b) − F(a)] P(box) over the leaves' boxes (a, b], and
            `norm_left`, the same with F's left limits. Both should fall as the sample grows.
        leaves: Per `leaf`: `n`, `clusters`, Kish's `effective_n` = (Σ w)² / Σ w², the
            `largest_share` of the weight in one row, and whether heavy rows have `dominated` it.
    """

    dense_share: float
    norms: pl.DataFrame
    leaves: pl.DataFrame

    @classmethod
    def measure(cls, tree: Partition, training: Training) -> Self:
        nodes = tree.structure.leaf_nodes
        weights, dense = tree.figures.weights[nodes], tree.figures.rows >= tree.settings.min_leaf
        dense_share = float(weights[dense[nodes]].sum() / weights.sum())
        return cls(dense_share, _norms(tree, training), _leaf_weights(tree, training))

    def check(self, leaves: int) -> None:
        fits = self.norms.schema == _NORMS and self.leaves.schema == _LEAVES
        if not fits or self.leaves.height != leaves or not 0 <= self.dense_share <= 1:
            raise ValueError("the diagnostics do not match the tree")

    def copy(self) -> Self:
        return replace(self, norms=self.norms.clone(), leaves=self.leaves.clone())

    def _summary(self) -> Summary:
        dominated = self.leaves.filter("dominated").drop("dominated")
        density = f"{self.dense_share:.1%} of the weight is in dense boxes. Partition norms:"
        total = counted(self.leaves.height, "leaf", "leaves")
        verdict = f"A few heavy rows dominate {dominated.height or 'none'} of the {total}."
        tables = [dominated.sort("effective_n")] if dominated.height else []
        return Summary("Tree diagnostics", [density, self.norms, verdict, *tables])


def _leaf_weights(tree: Partition, training: Training) -> pl.DataFrame:
    leaves = tree._training_leaves
    totals = np.bincount(leaves, training.weights)
    shares, largest = training.weights / totals.take(leaves), np.zeros(len(totals))
    np.maximum.at(largest, leaves, shares)
    effective = 1 / np.bincount(leaves, shares**2)
    n, clusters, _ = training.scheme.sizes(Grouping(leaves, len(totals)))
    one_row = largest > np.maximum(MAX_ROW_SHARE, MAX_WEIGHTING_EFFECT / n)
    dominated = one_row | (n > MAX_WEIGHTING_EFFECT * effective)
    columns = [np.arange(len(n)), n, clusters, effective, largest, dominated]
    table = pl.DataFrame(dict(zip(_LEAVES, columns, strict=True)), _LEAVES)
    unknown = pl.lit(None, pl.Int64)
    return table.with_columns(clusters=unknown) if training.scheme.hides_clusters else table


def _norms(tree: Partition, training: Training) -> pl.DataFrame:
    structure = tree.structure
    every = zip(boxes(structure, tree.variables, structure.values), structure.is_split, strict=True)
    leaves = [box for box, is_split in every if not is_split]
    whole, rows = Side(), []
    for position, variable in enumerate(tree.variables):
        known = ~training.predictors.is_null(position)
        values, weights = training.predictors.stored(position)[known], training.weights[known]
        chances = np.bincount(tree._training_leaves[known], weights, len(leaves)) / (
            weights.sum() or 1
        )
        sides = [box.get(position, whole) for box in leaves]
        if not known.any():
            widths = np.zeros((2, len(sides)))
        elif not variable.is_category:
            widths = _interval_widths(
                values.astype(float), weights, [(s.low, s.high) for s in sides]
            )
        elif variable.name in tree.settings.ordinal:
            widths = _interval_widths(values.astype(float), weights, [*map(_code_range, sides)])
        else:
            mass = np.bincount(values, weights, len(variable.levels)) / weights.sum()
            shares = [1.0 if side.levels is None else mass[side.levels].sum() for side in sides]
            widths = np.array([shares, shares])
        rows.append((variable.name, *(widths * chances).sum(1)))
    return pl.DataFrame(rows, _NORMS, orient="row")


def _code_range(side: Side) -> tuple[float, float]:
    if side.levels is None:
        return side.low, side.high
    codes = np.flatnonzero(side.levels)
    return (codes[0] - 0.5, codes[-1] + 0.5) if len(codes) else (ABOVE_ALL, ABOVE_ALL)


def _interval_widths(values: Floats, weights: Floats, ends: list[tuple[float, float]]) -> Floats:
    """F(b) − F(a) and F⁻(b) − F⁻(a), with each end moved down to an observed value."""
    one_group = np.zeros(len(values), np.uint32)
    function = _core.Distributions(values, weights, one_group, 1, thread_count())
    ordered = np.sort(values)
    observed = ordered[(np.searchsorted(ordered, np.ravel(ends), "right") - 1).clip(0)][None]
    heights = np.vstack([function.at(observed), function.below(observed)])
    return heights[:, 1::2] - heights[:, ::2]
