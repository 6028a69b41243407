"""The top of a tree, in as much detail as a page holds, for printing and plotting."""

import heapq
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from survey_rs._errors import counted
from survey_rs._frames import Bools, Floats
from survey_rs._summary import aligned
from survey_rs.plots.canvas import wrapped
from survey_rs.plots.trees import Branch
from survey_rs.terms.response import several_labels
from survey_rs.trees.partition import Partition
from survey_rs.trees.rules import Wording, boxes
from survey_rs.trees.tables import LeafErrors

#: Longer sets of levels are cut short. The tables list them in full.
LISTED_LEVELS = 5
#: Of an outcome with more labels, the commonest are shown.
SHOWN_LABELS = 8
#: The characters that a share and its interval take.
TITLE_WIDTH = 16


def shown_labels(tree: Partition) -> dict[int, str]:
    """The outcome's labels on show, by their codes; none unless it has several."""
    labels = several_labels(tree.outcome)
    if not labels:
        return {}
    commonest = np.argsort(-tree.figures.estimates[0], kind="stable")[:SHOWN_LABELS]
    return {code: labels[code] for code in sorted(commonest.tolist())}


def outline(
    tree: Partition, errors: LeafErrors, most_tips: int, labels: Mapping[str, str] | None = None
) -> list[Branch]:
    """The nodes on show, in preorder. `labels` has the text for the names of variables."""
    structure, figures = tree.structure, tree.figures
    splits = _strongest_splits(tree, most_tips - 1)
    top, nodes = structure.pruned(splits, figures.estimates), structure.remaining(splits)
    text = (labels or {}).get
    renamed = [replace(v, name=text(v.name, v.name)) for v in tree.variables]
    wording = Wording(renamed, [text(name, name) for name in tree.settings.ordinal], LISTED_LEVELS)
    firsts = np.searchsorted(structure.leaf_nodes, np.arange(len(splits)))
    counts = structure.subtree_sums((~structure.is_split).astype(np.int64))
    shown = zip(np.flatnonzero(nodes), boxes(top, tree.variables, figures.cuts[nodes]), strict=True)
    branches, show = [], _formatter(figures.estimates[nodes], errors.se)
    codes = list(shown_labels(tree)) or [0]
    estimates, se, lower, upper = (
        values.reshape(len(values), -1)[:, codes]
        for values in (figures.estimates, errors.se, errors.lower, errors.upper)
    )
    unknown = np.full(len(codes), np.nan)
    for index, (node, box) in enumerate(shown):
        parent, first, count = int(top.parents[index]), int(firsts[node]), counts[node]
        column = int(top.columns[parent])
        cells = [f"{figures.rows[node]:,}", f"{figures.weights[node] / figures.weights[0]:.1%}"]
        if not structure.labels:
            cells += [show(estimates[node, 0]), show(se[first, 0]) if count == 1 else ""]
        numbers = f"{first}" if count == 1 else f"{first}-{first + count - 1}"
        branch = Branch(
            parent=parent,
            depth=int(top.depths[index]),
            condition=wording.condition(column, box[column]) if index else "all",
            estimates=estimates[node],
            lower=lower[first] if count == 1 else unknown,
            upper=upper[first] if count == 1 else unknown,
            leaves="" if splits[node] else numbers,
            cells=tuple(cells),
        )
        branches.append(branch)
    return branches


def as_text(tree: Partition, errors: LeafErrors, most_tips: int) -> str:
    """The outline as indented rules beside their figures."""
    branches = outline(tree, errors, most_tips)
    if labels := shown_labels(tree):
        titles, figures = list(labels.values()), _share_cells(branches)
    else:
        show = _formatter(np.array([branch.estimates for branch in branches]), errors.se)
        titles = ["estimate", "se", "lower", "upper"]
        figures = [[show(branch.lower[0]), show(branch.upper[0])] for branch in branches]
    # A long label takes several lines, so that it stays over its own column.
    headings = [
        wrapped(title, TITLE_WIDTH).split("\n") for title in ("", "n", "weight", *titles, "leaf")
    ]
    lines = list(zip_longest(*headings, fillvalue=""))
    for branch, cells in zip(branches, figures, strict=True):
        lines.append(("  " * branch.depth + branch.condition, *branch.cells, *cells, branch.leaves))
    text = aligned(lines, flush_right=[False, True, True, *[not labels] * len(titles), True])
    if labels:
        intervals = "" if errors.problem else ", with 95% intervals"
        text += f"\nShares are in percent{intervals}."
    if len(labels) < tree.structure.labels:
        text += f" These are the {len(labels)} commonest of {tree.structure.labels} labels."
    if len(branches) < len(tree.structure.columns):
        total = counted(len(tree.structure.leaf_nodes), "leaf", "leaves")
        text += f"\nOnly the top is shown. See .leaves for all {total}, or .prune() the tree."
    return text


def _share_cells(branches: list[Branch]) -> list[list[str]]:
    """Each share in percent, with its interval if it has one. The points line up."""
    width = len(f"{100 * max(branch.estimates.max() for branch in branches):.1f}")

    def cell(share: float, lower: float, upper: float) -> str:
        interval = "" if math.isnan(lower) else f" ({100 * lower:.1f}-{100 * upper:.1f})"
        return f"{100 * share:{width}.1f}{interval}"

    return [list(map(cell, b.estimates, b.lower, b.upper)) for b in branches]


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
