"""From a user's data to a tree or a forest."""

import re

import polars as pl

from survey_rs._errors import listing, warn
from survey_rs._frames import Columns, FrameLike, Outcome, as_frame, exact
from survey_rs._frames.columns import names_among
from survey_rs._jobs import using_threads
from survey_rs._models import Training, prepare
from survey_rs.design import Design
from survey_rs.terms.response import Event
from survey_rs.trees.forest import Forest, ForestOptions
from survey_rs.trees.settings import Clip, Fallback
from survey_rs.trees.tree import Tree, TreeOptions


def fit_tree(
    data: Design | FrameLike,
    y: Outcome,
    x: Columns,
    *,
    weights: str | None = None,
    categorical: Columns = (),
    event: Event = None,
    threads: int | None = None,
    min_leaf: int | None = None,
    min_gain: float = 0.01,
    fallback: Fallback = "median",
    max_depth: int | None = None,
    clip: Clip = None,
    ordinal: Columns = (),
    honest: bool = False,
    seed: int = 0,
    progress: bool | None = None,
) -> Tree:
    """Toth and Eltinge's design-consistent regression tree.

    Each node takes the cut that most reduces Σ w (y − ȳ)², among all that leave `min_leaf` rows on
    each side. The search is exact. A leaf predicts its weighted mean, which for a binary outcome
    is a share. Null predictors are tried on each side of every cut, and alone.

    With three or more labels, the sum runs over each label's indicator, which is Gini's criterion,
    and a leaf has a share for each. The search is then exact for an unordered predictor with up to
    12 levels in the node.

    Args:
        data: A `Design`, or a frame whose rows were drawn independently.
        y: The outcome: numbers, a Boolean, or up to 64 labels.
        x: The predictors: names, or a selector.
        weights: For a frame, its column of weights.
        categorical: Columns of numbers that are codes.
        event: Which of two labels or codes is modelled; by default "yes", else the last.
        threads: By default, every core. The result is the same at any count.
        min_leaf: The fewest rows in a leaf; by default ⌈n^0.55⌉.
        min_gain: The share of a node's own sum of squares that its best cut must remove.
        fallback: Failing that, `"median"` halves the weight along the least recently used
            variable, so that every box shrinks as n grows. `"stop"` makes a leaf, as CART does.
        max_depth: The most cuts on the way to a leaf.
        clip: γ, or `"log"` for ln n. Leaves then hold the weighted mean of y clipped to ±γ.
        ordinal: Categories that may be cut only in the order of their levels.
        honest: Whether to grow on half the clusters and estimate on the rest, so that the search
            cannot bias the leaves. It costs precision.
        seed: Fixes an honest tree's halves.
        progress: Whether to show a bar; by default, for long interactive fits.

    Examples:
        >>> schools = sv.datasets.load("apistrat")
        >>> design = sv.Design(schools, weights="pw", strata="stype", fpc="fpc")
        >>> tree = sv.fit_tree(design, "api00", ["meals", "stype"], max_depth=1)
        >>> tree.leaves.select("rule", pl.col("estimate", "se").round(1)).rows()
        [('meals <= 46', 745.8, 7.9), ('meals > 46', 569.6, 9.2)]
    """
    with using_threads(threads):
        training, ordered = _prepare(data, y, x, weights, categorical, event, ordinal)
        options = TreeOptions(
            min_leaf=min_leaf,
            min_gain=min_gain,
            fallback=fallback,
            max_depth=max_depth,
            clip=clip,
            honest=honest,
            ordinal=ordered,
        )
        return options._tree(training, seed, progress)


def fit_forest(
    data: Design | FrameLike,
    y: Outcome,
    x: Columns,
    *,
    weights: str | None = None,
    categorical: Columns = (),
    event: Event = None,
    threads: int | None = None,
    trees: int = 500,
    seed: int = 0,
    min_leaf: int | None = None,
    max_features: int | float | None = None,
    max_depth: int | None = None,
    ordinal: Columns = (),
    progress: bool | None = None,
) -> Forest:
    """A random forest that resamples clusters within strata, and weights every split.

    Each tree draws n_h − 1 of a stratum's n_h clusters, with replacement and equal probability,
    and is grown with exact weighted cuts until `min_leaf` stops it. The forest predicts the mean
    of its trees.

    Args:
        data: A `Design`, or a frame whose rows were drawn independently.
        y: The outcome, a name or an expression: numbers, a Boolean, or up to 64 labels.
        x: The predictors: names, selectors or expressions.
        weights: For a frame, its column of weights.
        categorical: Columns of numbers that are codes.
        event: Which of two labels or codes is modelled; by default "yes", else the last.
        threads: By default, every core. The result is the same at any count.
        trees: How many trees to grow.
        seed: Fixes the draws of clusters and of variables.
        min_leaf: The fewest distinct respondents in a leaf; by default 5, or n / 10,000 if larger.
            For a binary outcome, or labels, it is at least √n / 2.
        max_features: How many variables each node draws, or as a float their share; by default a
            third, and at least two.
        max_depth: The most cuts on the way to a leaf.
        ordinal: Categories that may be cut only in the order of their levels.
        progress: Whether to show a bar; by default, only for a long interactive job.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum")
        >>> forest = sv.fit_forest(design, "api00", ["meals", "mobility", "stype"], trees=100)
        >>> forest.importance["variable"][0]
        'meals'
    """
    with using_threads(threads):
        training, ordered = _prepare(data, y, x, weights, categorical, event, ordinal)
        options = ForestOptions(
            trees=trees,
            min_leaf=min_leaf,
            max_features=max_features,
            max_depth=max_depth,
            ordinal=ordered,
        )
        return options._grow(training, seed, progress)


def _prepare(
    data: Design | FrameLike,
    y: Outcome,
    x: Columns,
    weights: str | None,
    categorical: Columns,
    event: Event,
    ordinal: Columns,
) -> tuple[Training, list[str]]:
    """The rows to fit, and the names of the ordinal predictors."""
    data = data if isinstance(data, Design) else as_frame(data)
    training = prepare(
        data, y, x, weights=weights, categorical=categorical, event=event, several=True
    )
    if isinstance(ordinal, tuple | list) and not ordinal:
        return training, []
    frame = data._data.header if isinstance(data, Design) else data
    schema, variables = frame.collect_schema(), training.predictors.variables
    items = [v.name if v.expression is None else v.expression for v in variables]
    names = names_among(frame, items, ordinal, "ordinal", {*schema} - {v.name for v in variables})
    for variable, item in zip(variables, items, strict=True):
        if variable.name not in names:
            continue
        values = exact(item) if isinstance(item, str) else item
        (dtype,) = frame.lazy().select(values).collect_schema().dtypes()
        is_sorted_text = isinstance(dtype, pl.String | pl.Categorical)
        if len(variable.levels) > 2 and (is_sorted_text or _misordered(variable.levels)):
            warn(
                f"Ordinal column {variable.name!r} is cut in alphabetical order: "
                f"{listing(variable.levels, 12)}. Cast it to an Enum in the order that you mean."
            )
    return training, names


def _misordered(levels: tuple[str, ...]) -> bool:
    """Whether bands such as "5000-9999" and "10000-14999" were sorted as text."""
    starts = [int(found[0]) for level in levels if (found := re.search(r"\d+", level))]
    return list(levels) == sorted(levels) and starts != sorted(starts)
