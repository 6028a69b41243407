"""A tree's leaves, with their design-based errors, and its nodes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, listing, warn
from survey_rs._frames import Floats, to_series
from survey_rs._inference import Estimate, GroupedRows
from survey_rs._inference.reliability import reliability
from survey_rs._inference.shares import UNSEEN_CASES
from survey_rs._models import Training
from survey_rs._variance import Grouping
from survey_rs.terms.response import several_labels
from survey_rs.trees.partition import Partition
from survey_rs.trees.rules import ABOVE_ALL, Wording, boxes
from survey_rs.trees.selection import SelectionEffect
from survey_rs.trees.structure import side_by_side

CONFIDENCE = 0.95


@dataclass(frozen=True, eq=False)
class LeafErrors:
    """Per leaf, the standard error of its domain mean and its interval; NaN where there is none.

    Several labels have a column each.
    """

    se: Floats
    lower: Floats
    upper: Floats
    #: The estimate, less what the search added to it. Release 0.1.0 saved none.
    corrected: Floats | None
    #: Why the design gives no variance at all. Such a tree still predicts, prints and saves.
    problem: str | None
    #: The rule that gave `lower` and `upper`.
    intervals: str
    #: Under the rule "nchs", each share's rating, in the order of the table's rows.
    reliability: tuple[str, ...] | None = None

    @classmethod
    def measure(
        cls, tree: Partition, training: Training, *, is_pruned: bool, is_honest: bool
    ) -> Self:
        leaf_nodes, rule = tree.structure.leaf_nodes, training.scheme.intervals
        estimates = tree.figures.estimates[leaf_nodes]
        rows = GroupedRows(training.scheme, Grouping(tree._training_leaves, len(leaf_nodes)))
        try:
            means = [_leaf_means(part, each, rows) for part, each in tree._by_label(training)]
            effect = None if is_honest else SelectionEffect.of(tree, training, is_pruned)
        except SurveyError as error:
            unknown = np.full(estimates.shape, np.nan)
            return cls(unknown, unknown, unknown, unknown, str(error), rule)
        corrected = (
            estimates if effect is None else _in_range(estimates - effect.bias, tree, training)
        )
        if effect is None or rule != "adjusted":
            ends = [mean.interval(CONFIDENCE) for mean in means]
        else:
            centres = corrected.reshape(len(leaf_nodes), -1).T
            effective_rows = (
                rows.share_bounds.effective_rows if training.response.is_share else None
            )
            unseen = _unseen_amounts(tree, training, rows)
            ends = [
                _interval_about(centre, mean, effect.inflation, effective_rows, unseen)
                for centre, mean in zip(centres, means, strict=True)
            ]
        lower, upper = map(side_by_side, zip(*ends, strict=True))
        se, ratings = side_by_side([mean.se for mean in means]), None
        if rule == "nchs" and training.response.is_share:
            ratings = tuple(np.column_stack([reliability(mean) for mean in means]).ravel())
        return cls(se, lower, upper, corrected, None, rule, ratings)

    def check(self, shape: tuple[int, ...]) -> None:
        arrays = (self.se, self.lower, self.upper, self.corrected)
        if any(array.shape != shape for array in arrays if array is not None):
            raise ValueError("the leaves' errors do not match the tree")
        if self.reliability is not None and len(self.reliability) != self.se.size:
            raise ValueError("the leaves' ratings do not match the tree")


def _leaf_means(tree: Partition, training: Training, rows: GroupedRows) -> Estimate:
    estimates = tree.figures.estimates[tree.structure.leaf_nodes]
    means = replace(rows.mean(tree.settings.clipped(training.y)), values=estimates)
    return replace(means, bounds=rows.share_bounds) if training.is_binary else means


def _in_range(values: Floats, tree: Partition, training: Training) -> Floats:
    """Means within the range of the outcome, or shares that add to 1."""
    if training.labels:
        shares = values.clip(0)
        return shares / shares.sum(axis=1, keepdims=True)
    y = tree.settings.clipped(training.y)
    return values.clip(y.min(), y.max())


def _interval_about(
    corrected: Floats,
    means: Estimate,
    inflation: float,
    effective_rows: Floats | None,
    unseen: Floats,
) -> tuple[Floats, Floats]:
    """It is stretched to hold the estimate too. Only shares have `effective_rows`."""
    se = np.maximum(means.adjusted_se, means.se * np.sqrt(inflation))
    if effective_rows is not None:
        se = _se_of_share_at(corrected, means.values, se, effective_rows)
    lower, upper = means.bounds(corrected, se, means.df, CONFIDENCE)
    if effective_rows is None:
        # The end that is stretched misses less than its share, which the other end may spend.
        far_se = se * _far_side_share(corrected, means, se)
        closer = means.bounds(corrected, far_se, means.df, CONFIDENCE)
        is_far = [means.values > upper, means.values < lower]
        lower, upper = np.where(is_far, closer, (lower, upper))
    if unseen.any():
        upper = np.maximum(
            upper, means.bounds(corrected, np.hypot(se, unseen), means.df, CONFIDENCE)[1]
        )
    return np.minimum(lower, means.values), np.maximum(upper, means.values)


def _far_side_share(corrected: Floats, means: Estimate, se: Floats) -> Floats:
    """How much of its margin one end needs, when the other reaches as far as the estimate."""
    from scipy.special import stdtr, stdtrit

    alpha, df = 1 - CONFIDENCE, np.where(means.df > 0, means.df, np.nan)
    gaps = np.divide(np.abs(means.values - corrected), se, out=np.zeros(len(se)), where=se > 0)
    spent = np.minimum(stdtr(df, -gaps), alpha / 2)
    return np.asarray(stdtrit(df, alpha - spent) / stdtrit(df, alpha / 2))


def _unseen_amounts(tree: Partition, training: Training, rows: GroupedRows) -> Floats:
    """For an amount that is often zero, a standard error for the large ones that a leaf missed.

    A search seeks out the boxes where by chance there are none, and their own `se` is then tiny.
    """
    y, weights = tree.settings.clipped(training.y), training.weights
    if rows.groups.count == 1 or training.response.is_share or y.min() != 0 or not y.any():
        return np.zeros(rows.groups.count)
    relative = y / y.max()
    typical = y.max() * np.average(relative, weights=weights * relative)
    zeros, sizes = training.scheme.totals([1.0 * (y == 0), np.ones(len(y))], rows.groups).T
    return UNSEEN_CASES * typical * (zeros / sizes) / rows.share_bounds.effective_rows


def _se_of_share_at(
    shares: Floats, estimates: Floats, se: Floats, effective_rows: Floats
) -> Floats:
    """A share's variance goes as p(1 − p), and a leaf that has no case by chance shows none."""
    with np.errstate(divide="ignore", invalid="ignore"):
        per_unit = np.where(se == 0, 1 / effective_rows, se**2 / (estimates * (1 - estimates)))
    # Below one expected case the log odds would stretch without end, and the bound for none holds.
    variances = shares * (1 - shares)
    return np.minimum(np.sqrt(variances * per_unit), np.maximum(variances, se))


def leaf_table(nodes: pl.DataFrame, errors: LeafErrors) -> pl.DataFrame:
    if errors.problem is not None:
        raise SurveyError(errors.problem)
    if (gaps := np.unique(np.nonzero(np.isnan(errors.lower))[0])).size:
        warn(
            f"There is no interval for {'leaf' if gaps.size == 1 else 'leaves'} "
            f"{listing(gaps.tolist())}: too few clusters to leave degrees of freedom. They are "
            "null. Prune the tree, or raise min_leaf."
        )
    figures = [to_series(name, getattr(errors, name).ravel()) for name in ("se", "lower", "upper")]
    corrected = np.full(errors.se.shape, np.nan) if errors.corrected is None else errors.corrected
    figures.append(to_series("corrected", corrected.ravel()))
    if errors.reliability:
        figures.append(pl.Series("reliability", errors.reliability))
    level = ["level"] if "level" in nodes.columns else []
    table = nodes.drop_nulls("leaf").select("leaf", "rule", "n", "weight", *level, "estimate")
    return table.hstack(figures)


def node_table(tree: Partition) -> pl.DataFrame:
    structure, figures = tree.structure, tree.figures
    wording = Wording(tree.variables, tree.settings.ordinal)
    columns = structure.columns.clip(0)
    is_category = np.array([variable.is_category for variable in tree.variables])[columns]
    has_threshold = structure.is_split & ~is_category & (structure.values < ABOVE_ALL)

    def where(known: np.ndarray, values: np.ndarray, dtype: type[pl.DataType]) -> pl.Series:
        return pl.Series(values).cast(dtype).scatter(np.flatnonzero(~known), None)

    names = pl.Series([variable.name for variable in tree.variables]).gather(columns)
    kinds = np.where(structure.has(_core.FALLBACK), "median", "gain")
    sides = np.where(structure.has(_core.NULLS_LEFT), "left", "right")
    table = {
        "node": np.arange(len(columns)),
        "parent": where(structure.parents >= 0, structure.parents, pl.Int64),
        "depth": structure.depths,
        "leaf": where(~structure.is_split, np.cumsum(~structure.is_split) - 1, pl.Int64),
        "rule": [wording.rule(box) for box in boxes(structure, tree.variables, figures.cuts)],
        "n": figures.rows,
        "weight": figures.weights,
        "variable": names.scatter(structure.leaf_nodes, None),
        "threshold": where(has_threshold, structure.values, pl.Float64),
        "nulls": where(structure.is_split, sides, pl.String),
        "split": where(structure.is_split, kinds, pl.String),
        "gain": where(
            structure.is_split, figures.gains / (figures.sum_of_squares or 1.0), pl.Float64
        ),
    }
    labels = several_labels(tree.outcome)
    nodes = pl.DataFrame(table)[np.repeat(np.arange(len(columns)), len(labels) or 1)]
    place = nodes.get_column_index("variable")
    nodes.insert_column(place, pl.Series("estimate", figures.estimates.ravel()))
    if labels:
        nodes.insert_column(place, pl.Series("level", labels * len(columns)))
    return nodes
