"""The top of a tree, in as much detail as a page holds, for printing and plotting."""

import heapq
import math
from collections.abc import Callable

import numpy as np

from survey_rs._errors import counted
from survey_rs._frames import Bools, Floats
from survey_rs._summary import aligned
from survey_rs.plots.trees import Branch
from survey_rs.trees.partition import Partition
from survey_rs.trees.rules import Wording, boxes
from survey_rs.trees.tables import LeafErrors

#: Longer sets of levels are cut short. The tables list them in full.
LISTED_LEVELS = 5


def outline(tree: Partition, errors: LeafErrors, most_tips: int) -> list[Branch]:
    """The nodes on show, in preorder."""
    structure, figures = tree.structure, tree.figures
    splits = _strongest_splits(tree, most_tips - 1)
    top, nodes = structure.pruned(splits, figures.estimates), structure.remaining(splits)
    wording = Wording(tree.variables, tree.settings.ordinal, LISTED_LEVELS)
    firsts = np.searchsorted(structure.leaf_nodes, np.arange(len(splits)))
    counts = structure.subtree_sums((~structure.is_split).astype(np.int64))
    shown = zip(np.flatnonzero(nodes), boxes(top, tree.variables, figures.cuts[nodes]), strict=True)
    branches, show = [], _formatter(figures.estimates[nodes], errors.se)
    for index, (node, box) in enumerate(shown):
        parent, first, count = int(top.parents[index]), int(firsts[node]), counts[node]
        column = int(top.columns[parent])
        se, lower, upper = (
            a[first] if count == 1 else np.nan for a in (errors.se, errors.lower, errors.upper)
        )
        estimate, share = figures.estimates[node], figures.weights[node] / figures.weights[0]
        numbers = f"{first}" if count == 1 else f"{first}-{first + count - 1}"
        branch = Branch(
            parent=parent,
            depth=int(top.depths[index]),
            condition=wording.condition(column, box[column]) if index else "all",
            estimate=estimate,
            lower=lower,
            upper=upper,
            leaves="" if splits[node] else numbers,
            cells=(f"{figures.rows[node]:,}", f"{share:.1%}", show(estimate), show(se)),
        )
        branches.append(branch)
    return branches


def as_text(tree: Partition, errors: LeafErrors, most_tips: int) -> str:
    """The outline as indented rules beside their figures."""
    branches = outline(tree, errors, most_tips)
    show = _formatter(np.array([branch.estimate for branch in branches]), errors.se)
    lines = [("", "n", "weight", "estimate", "se", "lower", "upper", "leaf")]
    lines += [
        ("  " * b.depth + b.condition, *b.cells, show(b.lower), show(b.upper), b.leaves)
        for b in branches
    ]
    text = aligned(lines, flush_right=[False] + [True] * 7)
    if len(branches) < len(tree.structure.columns):
        total = counted(len(tree.structure.leaf_nodes), "leaf", "leaves")
        text += f"\nOnly the top is shown. See .leaves for all {total}, or .prune() the tree."
    return text


def _formatter(estimates: Floats, errors: Floats) -> Callable[[float], str]:
    """One number of decimals for all: enough for two digits of a typical standard error."""
    largest, positive = np.abs(estimates).max() or 1.0, errors[errors > 0]
    unit = max(np.median(positive) if positive.size else largest / 100, largest / 1e12)
    decimals = max(0, 1 - math.floor(math.log10(unit)))
    style = f",.{decimals}f" if decimals <= 8 and largest < 1e15 else ".6g"
    return lambda value: "" if math.isnan(value) else format(value, style)


def _strongest_splits(tree: Partition, most: int) -> Bools:
    """Opens, from the root down, whichever node hides the most gain."""
    structure = tree.structure
    hidden = structure.subtree_sums(tree.figures.gains)
    chosen, frontier = np.zeros(len(hidden), bool), [(0.0, 0)]
    while frontier and most:
        _, node = heapq.heappop(frontier)
        if structure.is_split[node]:
            chosen[node], most = True, most - 1
            for child in (node + 1, int(structure.rights[node])):
                heapq.heappush(frontier, (-hidden[child], child))
    return chosen
