"""A fitted regression tree."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, get_args

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_choice, check_count, check_number, counted, listing
from survey_rs._frames import Bools, Floats, FrameLike, Predictors, Unseen
from survey_rs._jobs import using_threads
from survey_rs._models import Summary, Training
from survey_rs._models.base import fields_of
from survey_rs._models.learner import Fitted, RunOptions
from survey_rs._models.options import ModelFit
from survey_rs._models.record import model_record, read_model
from survey_rs._storage import Record, attributes, records
from survey_rs.plots.canvas import read_labels
from survey_rs.plots.pruning import plot_pruning
from survey_rs.plots.trees import plot_tree
from survey_rs.terms.response import naming_event
from survey_rs.trees.base import TreeModel
from survey_rs.trees.diagnostics import Diagnostics
from survey_rs.trees.honest import estimated_on, halves, measured_on
from survey_rs.trees.importance import check_gains, gains_on, held_out_gains
from survey_rs.trees.outline import as_text, outline, shown_labels
from survey_rs.trees.partition import Partition
from survey_rs.trees.pruning import (
    PRUNING_SCHEMA,
    best_splits,
    cross_validated_splits,
)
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
    """A tree of a survey, from `fit_tree`. Leaves are numbered from 0, left to right."""

    kind: ClassVar[str] = "tree"

    is_pruned: bool = False
    #: What cross-validation found, if that is how the tree was pruned.
    pruning_errors: pl.DataFrame | None = None
    #: These are worked out from the rows on demand, and kept when the rows go.
    kept_errors: LeafErrors | None = None
    kept_diagnostics: Diagnostics | None = None
    kept_gains: Floats | None = None
    #: An honest tree's `training` is the half that it was estimated on, and `growing` the other.
    is_honest: bool = False
    growing: Training | None = None

    def __post_init__(self) -> None:
        self._check_structure(trees=1)
        self.figures.check(len(self.structure.columns), self.structure.labels)
        if self.training is None and (self.kept_errors is None or self.kept_diagnostics is None):
            raise ValueError("a tree without its rows needs its tables")
        if self.kept_errors is not None:
            self.kept_errors.check(self.figures.estimates[self.structure.leaf_nodes].shape)
        if self.kept_diagnostics is not None:
            self.kept_diagnostics.check(len(self.structure.leaf_nodes))
        check_gains(self, self.kept_gains)
        if self.pruning_errors is not None and self.pruning_errors.schema != PRUNING_SCHEMA:
            raise ValueError("the pruning table has the wrong columns")

    @property
    def leaves(self) -> pl.DataFrame:
        """Per `leaf`: `rule`, `n`, `weight`, `estimate`, `se`, `lower`, `upper` and `corrected`.

        `estimate` and `se` are those of a domain mean. The search picks leaves for their noise too,
        so `corrected` takes out its estimated effect, and the 95% interval allows for it.
        With three or more labels, a leaf has a row for each `level`, whose share is the estimate.
        Under `intervals="nchs"`, shares have a `reliability`, which takes the leaves as given.
        An honest tree has none, since its intervals are always adjusted.
        """
        return naming_event(leaf_table(self._nodes, self._errors), self.outcome)

    @property
    def nodes(self) -> pl.DataFrame:
        """Every node, each before its left and then its right subtree.

        Beside `node`, `parent`, `depth`, `leaf`, `rule`, `n`, `weight` and `estimate`, a split has
        its `variable`, its exact `threshold`, the side that `nulls` take, why it was made (`split`
        is `"gain"` or `"median"`), and its `gain` as a share of the root's sum of squares.
        With three or more labels, a node has a row for each `level`.
        """
        return naming_event(self._nodes.clone(), self.outcome)

    @property
    def pruning(self) -> pl.DataFrame | None:
        """After `prune()`: each candidate's `leaves`, `cost` per leaf and held-out `error`.

        `se` is that of the difference from the least error. Of many candidates, about 30 have one.
        """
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
                cost-complexity subtrees: the smallest whose held-out error is within a standard
                error, that of their difference, of the least. An honest tree is judged on the half
                that it was grown on.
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
        training, grown = self._rows("prune"), self._as_grown
        with using_threads(threads):
            if leaves is not None:
                count = min(check_count("leaves", leaves), len(self.structure.leaf_nodes))
                return self._keeping(best_splits(self.structure, grown.figures.gains, count), None)
            if self.is_pruned:
                raise SurveyError(
                    "Cross-validation judges the subtrees of a full tree, and this one is already "
                    "pruned. Call prune() on the tree from fit_tree, or give leaves=."
                )
            run = RunOptions(seed, progress, executor)
            if self.growing is not None:
                # The half has fewer clusters than the design that `folds` was chosen for.
                training = self.growing
                clusters = max(int(np.count_nonzero(np.bincount(training.scheme.clusters))), 2)
                folds = min(check_count("folds", folds, 2), clusters)
            return self._keeping(*cross_validated_splits(grown, training, folds, run))

    def shrink(self) -> Self:
        """The same tree, which predicts its leaves' `corrected` values in place of `estimate`.

        Prune first: a subtree has new leaves, and predicts their plain estimates.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> tree = sv.fit_tree(design, "api00", ["meals", "mobility"]).shrink()
            >>> set(tree.predict(design)) == set(tree.leaves["corrected"])
            True
        """
        errors, predictions = self._errors, self.figures.estimates.copy()
        if errors.problem or errors.corrected is None:
            raise SurveyError(
                errors.problem or "This file has no corrected values. Fit the tree again."
            )
        predictions[self.structure.leaf_nodes] = errors.corrected
        structure = self.structure.pruned(self.structure.is_split, predictions)
        return replace(self, structure=structure, kept_errors=errors)

    def plot_pruning(self, ax: Any = None, labels: Mapping[str, str] | None = None) -> "Figure":
        """The `pruning` table: each candidate's held-out error, and the one that was chosen.

        Args:
            ax: The matplotlib axes to draw on.
            labels: The text to show for the name of the outcome.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> figure = sv.fit_tree(design, "api00", "meals").prune().plot_pruning()
        """
        if self.pruning_errors is None:
            raise SurveyError("The tree was not pruned by cross-validation. Call prune() first.")
        name = read_labels(labels).get(self.outcome.name, self.outcome.name)
        return plot_pruning(self.pruning_errors, len(self.structure.leaf_nodes), name, ax)

    def plot(
        self, max_leaves: int = 40, *, ax: Any = None, labels: Mapping[str, str] | None = None
    ) -> "Figure":
        """The tree from left to right, with each leaf's size, estimate and interval beside it.

        Args:
            max_leaves: Of a tree with more leaves, the top is drawn.
            ax: The matplotlib axes to draw on. If they are too small, the text shrinks.
            labels: The text to show for the name of a predictor or of the outcome.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> tree = sv.fit_tree(design, "api00", "meals", max_depth=1)
            >>> figure = tree.plot()
        """
        most = check_count("max_leaves", max_leaves, 1, MAX_PLOTTED_LEAVES)
        labels, levels = read_labels(labels), list(shown_labels(self).values())
        target = self._target_named(labels.get(self.outcome.name, self.outcome.name))
        if len(levels) < self.structure.labels:
            target += f" (the {len(levels)} commonest of {self.structure.labels} labels)"
        return plot_tree(outline(self, self._errors, most, labels), target, levels, ax)

    def _keeping(self, splits: Bools, pruning_errors: pl.DataFrame | None) -> Self:
        subtree = self._subtree(splits)
        is_pruned = self.is_pruned or len(subtree.structure.columns) < len(self.structure.columns)
        tree = type(self)(
            **fields_of(subtree, Partition), is_pruned=is_pruned, pruning_errors=pruning_errors
        )
        return replace(tree, is_honest=self.is_honest, growing=self.growing)

    @cached_property
    def _nodes(self) -> pl.DataFrame:
        return node_table(self)

    @cached_property
    def _errors(self) -> LeafErrors:
        return self.kept_errors or LeafErrors.measure(
            self, self._rows("leaves"), is_pruned=self.is_pruned, is_honest=self.is_honest
        )

    @property
    def _as_grown(self) -> Partition:
        """With the figures of the rows that chose its splits."""
        if self.growing is None:
            return self
        return measured_on(self, self.growing, self.figures.weights[0])

    @cached_property
    def _diagnostics(self) -> Diagnostics:
        return self.kept_diagnostics or Diagnostics.measure(self, self._rows("diagnostics"))

    @cached_property
    def _held_out_gains(self) -> Floats:
        if self.kept_gains is not None:
            return self.kept_gains
        training = self._rows("importance")
        if self.is_honest:
            return gains_on(self._as_grown, training).clip(0)
        return held_out_gains(self, training, self.is_pruned)

    @property
    def _gains(self) -> Floats:
        if self.training is not None and self.kept_gains is None and not self.is_honest:
            self.training.scheme.warn_if_clusters_hidden("Folds are made")
        return self._held_out_gains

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
        return replace(
            self,
            training=None,
            growing=None,
            kept_errors=errors,
            kept_diagnostics=diagnostics,
            kept_gains=self._held_out_gains,
        )

    def _record(self) -> Record:
        return super()._record() | {
            "figures": attributes(self.figures, records.NODE_FIGURES),
            "sum_of_squares": self.figures.sum_of_squares,
            "is_pruned": self.is_pruned,
            "is_honest": self.is_honest,
            "growing": model_record(self.outcome, self.variables, self.growing)["microdata"],
            "pruning": self.pruning_errors,
            "errors": attributes(self.kept_errors, records.LEAF_ERRORS),
            "diagnostics": attributes(self.kept_diagnostics, records.DIAGNOSTICS),
            "importance": self.kept_gains,
        }

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        errors, diagnostics = record["errors"], record["diagnostics"]
        return cls(
            **cls._shared_fields(record),
            figures=NodeFigures(**record["figures"], sum_of_squares=record["sum_of_squares"]),
            is_pruned=record["is_pruned"],
            is_honest=record["is_honest"],
            growing=read_model(record | {"microdata": record["growing"]})[2],
            pruning_errors=record["pruning"],
            kept_errors=errors and LeafErrors(**errors),
            kept_diagnostics=diagnostics and Diagnostics(**diagnostics),
            kept_gains=record["importance"],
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
        if self.is_honest:
            notes.append("Honest: grown on half the clusters. The figures are the other half's.")
        leaf_nodes = self.structure.leaf_nodes
        if (self.structure.predictions != figures.estimates[leaf_nodes].ravel()).any():
            notes.append("It predicts the corrected values.")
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
        honest: As in `fit_tree`.
        leaves: Prunes each tree to this size.

    Examples:
        >>> sv.learners.Tree(min_leaf=50, leaves=8)
        Tree(min_leaf=50, leaves=8)
    """

    min_gain: float = 0.01
    fallback: Fallback = "median"
    clip: Clip = None
    honest: bool = False
    leaves: int | None = None

    def _tree(self, training: Training, seed: int, progress: bool | None = False) -> Tree:
        if not self.honest:
            return self._grow(training, progress)
        growing, estimating = halves(training, seed)
        tree = estimated_on(self._grow(growing, progress), estimating, training.weights.sum())
        return Tree(**fields_of(tree, Partition), is_honest=True, growing=growing)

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
        return ModelFit(self._tree(training, seed))


def _read_clip(clip: Clip, height: int) -> float | None:
    if isinstance(clip, str):
        check_choice("clip, unless a number,", clip, ("log",))
        return math.log(height)
    return None if clip is None else check_number("clip", clip, 0)
