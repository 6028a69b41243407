"""A fitted random forest."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, check_count, check_number, check_seed, counted
from survey_rs._frames import Floats, FrameLike, Indices, Predictors, Unseen, Variable
from survey_rs._jobs import progress_bar, thread_count
from survey_rs._models import Summary, Training
from survey_rs._models.learner import Fitted
from survey_rs._models.options import ModelFit
from survey_rs._storage import Record, attributes, records
from survey_rs._summary import format_number
from survey_rs.plots.canvas import read_labels
from survey_rs.plots.trees import plot_importance
from survey_rs.trees.base import TreeModel
from survey_rs.trees.prediction_intervals import calibrate, check_numeric, widened
from survey_rs.trees.settings import GrowthOptions, Settings
from survey_rs.trees.structure import Structure, by_label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: By default no leaf, and so no number in a saved forest, rests on fewer respondents than this.
DEFAULT_MIN_LEAF = 5
#: The default `min_leaf` grows with the sample, so that no tree has more leaves than this,
#: which bounds the forest's memory and file.
DEFAULT_MAX_LEAVES = 10_000
MAX_TREES = 100_000
#: On trees × rows / min_leaf, which is near the number of nodes (15 bytes each).
MAX_NODES = 1_000_000_000
#: On trees × rows, each of which takes 4 bytes while distributions are predicted.
MAX_MEMBERSHIPS = 4_000_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Forest(TreeModel):
    """A random forest of a survey, from `fit_forest`.

    Attributes:
        oob_error: The weighted mean squared error of each row's prediction by the trees that
            lacked its cluster. None if no row was ever left out. For three or more labels, it is
            the sum over their indicators, which is Brier's score.
        oob_r2: One minus its ratio to the weighted variance of those rows' outcomes.
    """

    kind: ClassVar[str] = "forest"

    outcome: Variable
    variables: tuple[Variable, ...]
    settings: Settings
    structure: Structure
    trees: int
    max_features: int
    n: int
    smallest_leaf: int
    gains: Floats
    oob_error: float | None
    oob_r2: float | None
    training: Training | None
    #: None in a file of format 1, which did not record it.
    seed: int | None

    def __post_init__(self) -> None:
        self._check_structure(self.trees)
        figures = np.append(self.gains, [self.oob_error or 0, 1 - (self.oob_r2 or 0)])
        sound = np.isfinite(figures).all() and figures.min() >= 0
        if self.gains.shape != (len(self.variables),) or not sound:
            raise ValueError("the forest's importances or errors are out of range")
        if self.seed is not None and not 0 <= self.seed < 2**64:
            raise ValueError("the forest's seed is out of range")

    def predict_interval(
        self, frame: FrameLike, confidence: float = 0.95, unseen: Unseen = "raise"
    ) -> pl.DataFrame:
        """`lower` and `upper` for each row's own outcome, which must be a number.

        They are the forest's quantiles, moved out or in by the margin at which they hold this share
        of the sample's weight out of bag. So they cover that share of the population as a whole,
        and not of every group in it. The forest needs its rows, as for `predict_quantile`.

        Args:
            frame: The rows to predict, with the model's predictors. A `Design` gives its own.
            confidence: The share of the population to cover.
            unseen: As in `predict`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> forest = sv.fit_forest(design, "api00", ["meals", "ell"], trees=100)
            >>> census = sv.datasets.load("apipop")
            >>> lower, upper = forest.predict_interval(census, 0.9)
            >>> round(census["api00"].is_between(lower, upper).mean(), 1)
            0.9
        """
        confidence = check_number("confidence", confidence, 0, 1)
        training = self._rows("predict_interval")
        check_numeric(training)
        if self.seed is None:
            raise SurveyError(
                "predict_interval needs to know which clusters each tree lacked, which release "
                "0.1.0 did not save. Fit the forest again."
            )
        predictors, leaf_rows = self._read(frame, unseen), self._leaf_rows(training)
        resampling = (*_clusters(training), self.trees, self.max_features, self.seed)
        plan = (*resampling, self.settings.min_leaf)
        shares, margin = calibrate(self.structure, leaf_rows, training, plan, confidence)
        quantiles = self._pooled(leaf_rows, predictors, shares, inverse=True)
        return widened(quantiles, margin, training.y)

    def plot(self, ax: Any = None, labels: Mapping[str, str] | None = None) -> "Figure":
        """The most important variables, as bars.

        Args:
            ax: The matplotlib axes to draw on.
            labels: The text to show for the name of a predictor or of the outcome.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> figure = sv.fit_forest(design, "api00", ["meals", "ell"], trees=20).plot()
        """
        labels = read_labels(labels)
        target = self._target_named(labels.get(self.outcome.name, self.outcome.name))
        return plot_importance(self.importance, target, ax, labels)

    @property
    def _gains(self) -> Floats:
        return self.gains

    @property
    def _smallest_leaf(self) -> int:
        return self.smallest_leaf

    def _leaf_rows(self, training: Training) -> _core.LeafRows:
        if self.trees * training.height > MAX_MEMBERSHIPS:
            raise SurveyError(
                f"Distributions need the leaf of each of {training.height:,} rows in "
                f"{self.trees:,} trees; the limit is {MAX_MEMBERSHIPS:,} pairs. Fit fewer trees."
            )
        return _core.LeafRows(self.structure, self.settings.for_core(training), thread_count())

    def _read_distributions(
        self, training: Training, predictors: Predictors, points: Floats, inverse: bool
    ) -> Floats:
        return self._pooled(self._leaf_rows(training), predictors, points, inverse)

    def _pooled(
        self, leaf_rows: _core.LeafRows, predictors: Predictors, points: Floats, inverse: bool
    ) -> Floats:
        rows = (predictors.for_core(), predictors.height)
        with progress_bar(predictors.height, "Rows", None) as watch:
            values = leaf_rows.distributions(
                self.structure, rows, (points.tolist(), inverse), thread_count(), watch
            )
        return values.reshape(-1, len(points))

    def _without_rows(self, small_groups: bool = False) -> Self:
        return replace(self, training=None)

    def _record(self) -> Record:
        return super()._record() | {"figures": attributes(self, records.FOREST_FIGURES)}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        return cls(**cls._shared_fields(record), **record["figures"])

    def _summary(self) -> Summary:
        facts = (
            f"{counted(self.n, 'row')}, {counted(self.trees, 'tree')} (min_leaf "
            f"{self.settings.min_leaf:,}, {self.max_features:,} of "
            f"{counted(len(self.variables), 'variable')} tried at each node)\n"
        )
        if self.oob_error is None:
            facts += "No out-of-bag error: no cluster was left out of a tree"
        else:
            facts += f"Out of bag: weighted mean squared error {format_number(self.oob_error)}"
            facts += "" if self.oob_r2 is None else f", R² {self.oob_r2:.3f}"
        return Summary(f"Survey forest: {self._target}", [facts, self.importance])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ForestOptions(GrowthOptions):
    """A survey forest, as a learner.

    Args:
        min_leaf: As in `fit_forest`.
        max_depth: The most cuts on the way to a leaf.
        ordinal: The names of categories that may be cut only in the order of their levels.
        trees: How many trees to grow.
        max_features: As in `fit_forest`.

    Examples:
        >>> sv.learners.Forest(trees=100)
        Forest(trees=100)
    """

    trees: int = 500
    max_features: int | float | None = None

    def _grow(self, training: Training, seed: int, progress: bool | None = False) -> Forest:
        variables = training.predictors.variables
        settings = self._settings(training, _default_min_leaf(training))
        trees = check_count("trees", self.trees, 1, MAX_TREES)
        max_features = _read_max_features(self.max_features, len(variables))
        _check_size(trees, training, settings)
        training.scheme.warn_if_clusters_hidden("Trees are drawn")
        resampling = (*_clusters(training), trees, max_features, check_seed(seed))
        with progress_bar(trees, "Trees", progress) as watch:
            nodes, gains, out_of_bag, smallest_leaf = _core.grow_forest(
                settings.for_core(training), settings, resampling, thread_count(), watch
            )
        error, r2 = _score(training, by_label(out_of_bag, len(training.labels)))
        return Forest(
            outcome=training.outcome,
            variables=variables,
            settings=settings,
            structure=Structure(**nodes),
            trees=trees,
            max_features=max_features,
            n=training.height,
            smallest_leaf=smallest_leaf,
            gains=np.array(gains).clip(0),
            oob_error=error,
            oob_r2=r2,
            training=training,
            seed=check_seed(seed),
        )

    def _fit_varying(self, training: Training, seed: int) -> Fitted:
        return ModelFit(self._grow(training, seed))


def _default_min_leaf(training: Training) -> int:
    least = max(DEFAULT_MIN_LEAF, math.ceil(training.height / DEFAULT_MAX_LEAVES))
    # A share of a few rows is mostly noise, which averaging the trees does not remove.
    for_shares = max(least, math.ceil(math.sqrt(training.height) / 2))
    return for_shares if training.response.is_share else least


def _read_max_features(max_features: int | float | None, width: int) -> int:
    if max_features is None:
        # A third is the custom for regression forests. With one, a node would have no choice.
        return min(width, max(2, math.ceil(width / 3)))
    if isinstance(max_features, Integral):
        return check_count("max_features", max_features, 1, width)
    return max(1, round(width * check_number("max_features", max_features, 0, 1, ends="(]")))


def _check_size(trees: int, training: Training, settings: Settings) -> None:
    # The shares of four labels take as much room as the nodes do.
    height, limit = training.height, MAX_NODES * 4 // (4 + len(training.labels))
    depth = 32 if settings.max_depth is None else min(settings.max_depth, 32)
    if (nodes := trees * min(height // settings.min_leaf, 2 ** (depth + 1))) > limit:
        raise SurveyError(
            f"{trees:,} trees of {height:,} rows could have about {nodes:,} nodes; the limit is "
            f"{limit:,}. Fit fewer trees, or raise min_leaf."
        )


def _clusters(training: Training) -> tuple[Indices, Indices]:
    """Each row's cluster and each cluster's stratum, among the clusters that have rows."""
    clusters, strata = training.scheme.clusters, training.scheme.structure.first.strata
    present = np.bincount(clusters, minlength=len(strata)) > 0
    return (np.cumsum(present) - 1).astype(np.uint32).take(clusters), strata[present]


def _score(training: Training, predictions: Floats) -> tuple[float | None, float | None]:
    """The weighted mean squared error and R² of the rows that have a prediction."""
    columns = predictions.reshape(training.height, -1).T
    known = ~np.isnan(columns[0])
    if not known.any():
        return None, None
    weights, error, variance = training.weights[known], 0.0, 0.0
    for rows, predicted in zip(training.by_label(), columns, strict=True):
        y = rows.y[known]
        error += float(np.average((y - predicted[known]) ** 2, weights=weights))
        variance += float(np.average((y - np.average(y, weights=weights)) ** 2, weights=weights))
    varies = variance > 0 and np.ptp(training.y[known]) > 0
    return error, 1 - error / variance if varies else None
