"""A fitted regression tree."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Self, get_args

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_choice, check_count, check_number, counted, listing
from survey_rs._frames import Bools, Floats, FrameLike, Predictors, Unseen
from survey_rs._jobs import using_threads
from survey_rs._models import Summary, Training
from survey_rs._models.learner import Fitted, RunOptions
from survey_rs._models.options import ModelFit
from survey_rs._storage import Record, attributes, records
from survey_rs.plots.trees import plot_tree
from survey_rs.terms.response import naming_event
from survey_rs.trees.base import TreeModel
from survey_rs.trees.diagnostics import Diagnostics
from survey_rs.trees.outline import as_text, outline
from survey_rs.trees.partition import Partition
from survey_rs.trees.pruning import PRUNING_SCHEMA, best_splits, cross_validated_splits
from survey_rs.trees.settings import Clip, Fallback, GrowthOptions
from survey_rs.trees.structure import NodeFigures
from survey_rs.trees.tables import LeafErrors, leaf_table, node_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: The default `min_leaf` is n to this power. The proof of consistency needs one in (1/2, 1),
#: and the low end gives the finest leaves.
MIN_LEAF_EXPONENT = 0.55
PRINTED_LEAVES = 30
MAX_PLOTTED_LEAVES = 200


@dataclass(frozen=True, eq=False, repr=False)
class Tree(Partition, TreeModel):
    """A regression tree of a survey, from `fit_tree`. Leaves are numbered from 0, left to right."""

    kind: ClassVar[str] = "tree"

    is_pruned: bool = False
    #: What cross-validation found, if that is how the tree was pruned.
    pruning_errors: pl.DataFrame | None = None
    #: These two are worked out from the rows on demand, and kept when the rows go.
    kept_errors: LeafErrors | None = None
    kept_diagnostics: Diagnostics | None = None

    def __post_init__(self) -> None:
        self._check_structure(trees=1)
        self.figures.check(len(self.structure.columns))
        if self.training is None and (self.kept_errors is None or self.kept_diagnostics is None):
            raise ValueError("a tree without its rows needs its tables")
        for kept in (self.kept_errors, self.kept_diagnostics):
            if kept is not None:
                kept.check(len(self.structure.leaf_nodes))
        if self.pruning_errors is not None and self.pruning_errors.schema != PRUNING_SCHEMA:
            raise ValueError("the pruning table has the wrong columns")

    @property
    def leaves(self) -> pl.DataFrame:
        """Per `leaf`: `rule`, `n`, `weight`, `estimate`, `se`, and a 95% `lower` and `upper`.

        The errors are those of domain means under the design. They take the partition as given.
        """
        return naming_event(leaf_table(self._nodes, self._errors), self.outcome)

    @property
    def nodes(self) -> pl.DataFrame:
        """Every node, each before its left and then its right subtree.

        Beside `node`, `parent`, `depth`, `leaf`, `rule`, `n`, `weight` and `estimate`, a split has
        its `variable`, its exact `threshold`, the side that `nulls` take, why it was made (`split`
        is `"gain"` or `"median"`), and its `gain` as a share of the root's sum of squares.
        """
        return naming_event(self._nodes.clone(), self.outcome)

    @property
    def pruning(self) -> pl.DataFrame | None:
        """After `prune()`: each candidate's `leaves`, `cost` per leaf and held-out `error`."""
        return None if self.pruning_errors is None else self.pruning_errors.clone()

    def apply(self, frame: FrameLike, unseen: Unseen = "raise") -> pl.Series:
        """The number of each row's leaf.

        Args:
            frame: Rows with the model's predictors.
            unseen: As in `predict`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> tree = sv.fit_tree(design, "api00", "meals", max_depth=1)
            >>> tree.apply(pl.DataFrame({"meals": [10, 90]})).to_list()
            [0, 1]
        """
        return pl.Series("leaf", self._apply(self._read(frame, unseen)), pl.Int64)

    def diagnostics(self) -> Diagnostics:
        """The partition norms, the share in dense boxes, and the leaves that heavy rows sway.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> tree = sv.fit_tree(design, "api00", "meals", max_depth=1)
            >>> tree.diagnostics().dense_share
            1.0
        """
        return self._diagnostics.copy()

    def prune(
        self,
        leaves: int | None = None,
        folds: int = 10,
        seed: int = 0,
        *,
        threads: int | None = None,
        progress: bool | None = None,
        executor: Executor | None = None,
    ) -> Self:
        """A subtree, of the size given or of the size that cross-validation supports.

        Args:
            leaves: Gives the subtree with this many leaves that has the least weighted squared
                error, or the whole tree if that has no more. Left out, the choice is among the
                cost-complexity subtrees: the smallest whose held-out error is within one design
                standard error of the least.
            folds: How many folds to hold out in turn. No cluster is split between folds.
            seed: Fixes the folds.
            threads: By default, every core. The result is the same at any count.
            progress: Whether to show a bar; by default, only for a long interactive job.
            executor: Spreads the repeated fits over its workers.

        Examples:
            >>> tree = sv.fit_tree(sv.datasets.load("apipop"), "api00", ["meals", "stype"])
            >>> tree.prune(leaves=3).leaves["rule"].to_list()
            ['meals <= 18', '18 < meals <= 46', 'meals > 46']
        """
        training = self._rows("prune")
        with using_threads(threads):
            if leaves is not None:
                count = min(check_count("leaves", leaves), len(self.structure.leaf_nodes))
                return self._keeping(best_splits(self.structure, self.figures.gains, count), None)
            if self.is_pruned:
                raise SurveyError(
                    "Cross-validation judges the subtrees of a full tree, and this one is already "
                    "pruned. Call prune() on the tree from fit_tree, or give leaves=."
                )
            run = RunOptions(seed, progress, executor)
            return self._keeping(*cross_validated_splits(self, training, folds, run))

    def plot(self, max_leaves: int = 40) -> "Figure":
        """The tree from left to right, with each leaf's size, estimate and interval beside it.

        Args:
            max_leaves: Of a tree with more leaves, the top is drawn.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> tree = sv.fit_tree(design, "api00", "meals", max_depth=1)
            >>> figure = tree.plot()
        """
        most = check_count("max_leaves", max_leaves, 1, MAX_PLOTTED_LEAVES)
        return plot_tree(outline(self, self._errors, most), self._target)

    def _keeping(self, splits: Bools, pruning_errors: pl.DataFrame | None) -> Self:
        structure = self.structure.pruned(splits, self.figures.estimates)
        figures = self.figures.pruned(splits, self.structure.remaining(splits))
        fields = (self.outcome, self.variables, self.settings, structure, figures, self.training)
        is_pruned = self.is_pruned or len(structure.columns) < len(self.structure.columns)
        return type(self)(*fields, is_pruned, pruning_errors)

    @cached_property
    def _nodes(self) -> pl.DataFrame:
        return node_table(self)

    @cached_property
    def _errors(self) -> LeafErrors:
        return self.kept_errors or LeafErrors.measure(self, self._rows("leaves"))

    @cached_property
    def _diagnostics(self) -> Diagnostics:
        return self.kept_diagnostics or Diagnostics.measure(self, self._rows("diagnostics"))

    @property
    def _gains(self) -> Floats:
        columns = self.structure.columns.clip(0)
        return np.bincount(columns, self.figures.gains, len(self.variables)).astype(np.float64)

    @property
    def _smallest_leaf(self) -> int:
        return int(self.figures.rows.min())

    def _read_distributions(
        self, training: Training, predictors: Predictors, points: Floats, inverse: bool
    ) -> Floats:
        functions = self._leaf_distributions(training)
        grid = np.tile(points, (len(self.structure.leaf_nodes), 1))
        return (functions.quantile if inverse else functions.at)(grid)[self._apply(predictors)]

    def _without_rows(self, small_groups: bool = False) -> Self:
        errors, diagnostics = self._errors, self._diagnostics
        return replace(self, training=None, kept_errors=errors, kept_diagnostics=diagnostics)

    def _record(self) -> Record:
        return super()._record() | {
            "figures": attributes(self.figures, records.NODE_FIGURES),
            "sum_of_squares": self.figures.sum_of_squares,
            "is_pruned": self.is_pruned,
            "pruning": self.pruning_errors,
            "errors": attributes(self.kept_errors, records.LEAF_ERRORS),
            "diagnostics": attributes(self.kept_diagnostics, records.DIAGNOSTICS),
        }

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        errors, diagnostics = record["errors"], record["diagnostics"]
        return cls(
            **cls._shared_fields(record),
            figures=NodeFigures(**record["figures"], sum_of_squares=record["sum_of_squares"]),
            is_pruned=record["is_pruned"],
            pruning_errors=record["pruning"],
            kept_errors=errors and LeafErrors(**errors),
            kept_diagnostics=diagnostics and Diagnostics(**diagnostics),
        )

    def _summary(self) -> Summary:
        figures, clip = self.figures, self.settings.clip
        leaves = counted(len(self.structure.leaf_nodes), "leaf", "leaves")
        explained = figures.gains.sum() / (figures.sum_of_squares or 1.0)
        facts = (
            f"{counted(int(figures.rows[0]), 'row')}, {leaves} (min_leaf "
            f"{self.settings.min_leaf:,}), weighted R² {explained:.3f} on these rows"
        )
        if clip is not None:
            facts += " before clipping"
        ordinal = (v for v in self.variables if v.name in self.settings.ordinal and v.is_category)
        notes = [f"Order of {v.name}: {listing(v.levels, 20)}" for v in ordinal]
        if self._errors.problem:
            notes.append(f"No standard errors: {self._errors.problem}")
        else:
            facts += f"; {self._errors.intervals} intervals"
        blocks = [facts, as_text(self, self._errors, PRINTED_LEAVES), *notes]
        return Summary(f"Survey tree: {self._target}", blocks)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TreeOptions(GrowthOptions):
    """A survey tree, as a learner.

    Args:
        min_leaf: The fewest rows in a leaf; by default ⌈n^0.55⌉.
        max_depth: The most cuts on the way to a leaf.
        ordinal: The names of categories that may be cut only in the order of their levels.
        min_gain: As in `fit_tree`.
        fallback: As in `fit_tree`.
        clip: As in `fit_tree`.
        leaves: Prunes each tree to this size.

    Examples:
        >>> sv.learners.Tree(min_leaf=50, leaves=8)
        Tree(min_leaf=50, leaves=8)
    """

    min_gain: float = 0.01
    fallback: Fallback = "median"
    clip: Clip = None
    leaves: int | None = None

    def _grow(self, training: Training, progress: bool | None = False) -> Tree:
        check_choice("fallback", self.fallback, get_args(Fallback))
        settings = replace(
            self._settings(training, math.ceil(training.height**MIN_LEAF_EXPONENT)),
            min_gain=check_number("min_gain", self.min_gain, 0, 1, ends="[]"),
            fallback=self.fallback,
            clip=_read_clip(self.clip, training.height),
        )
        tree = Tree._grow(training, settings, progress)
        return tree if self.leaves is None else tree.prune(self.leaves)

    def _fit_varying(self, training: Training, seed: int) -> Fitted:
        return ModelFit(self._grow(training))


def _read_clip(clip: Clip, height: int) -> float | None:
    if isinstance(clip, str):
        check_choice("clip, unless a number,", clip, ("log",))
        return math.log(height)
    return None if clip is None else check_number("clip", clip, 0)
