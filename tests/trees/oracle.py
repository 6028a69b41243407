"""The tree's definition, followed literally: every cut of every column, in extended precision.

The outcome `y` and its deviations `d` have one column, or one for each label's indicator.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

TIE = 1e-10


@dataclass
class Cut:
    variable: str
    threshold: float | None
    left: np.ndarray
    gain: float
    lighter: float


def _columns(frame, names):
    """Floats with NaN for null; a category's are its level numbers."""
    for name in names:
        series = frame[name]
        is_category = isinstance(series.dtype, pl.Enum)
        yield name, series.to_physical().cast(pl.Float64).to_numpy(), is_category


def _places_by_mean(codes, d, w):
    """Each row's level's place in the order of the level means. Tied levels keep their order."""
    levels = np.unique(codes[~np.isnan(codes)])
    means = np.array([np.average(d[codes == k], weights=w[codes == k]) for k in levels])
    order = np.argsort(means, kind="stable")
    gaps = np.diff(means[order], prepend=-np.inf) > 1e-9 * np.sqrt(np.average(d**2, weights=w))
    places = np.full(len(codes), np.nan)
    for place, level in enumerate(levels[order][np.lexsort((levels[order], np.cumsum(gaps)))]):
        places[codes == level] = place
    return places


def _best_division(codes, d, w, min_leaf):
    """0 or 1 for each row's side in the best of all divisions, with the first level on the left."""
    nulls = np.isnan(codes)
    levels = np.unique(codes[~nulls])
    if len(levels) < 2:
        return codes
    terms = np.column_stack([np.ones_like(w), w, w[:, None] * d])
    sums = np.array([terms[codes == level].sum(0) for level in levels] + [terms[nulls].sum(0)])
    # Columns: the first level, the others, and the nulls. The last level changes slowest.
    choices = product((1, 0), repeat=len(levels))
    sides = np.array([(0, *choice[-2::-1], choice[-1]) for choice in choices])
    left, right = (1 - sides) @ sums, sides @ sums
    allowed = np.minimum(left[:, 0], right[:, 0]) >= min_leaf
    if not allowed.any():
        return codes
    gains = _gains(left[allowed], right[allowed])
    best = sides[allowed][_first_best(gains, gains.max())[0]]
    return np.where(nulls, np.nan, best[np.searchsorted(levels, codes)])


def _gains(left, right):
    return sum((side[:, 2:] ** 2).sum(1) / side[:, 1] for side in (left, right))


def _cuts(name, x, is_category, d, w, min_leaf):
    """The admissible cuts in rising order, with the nulls first on the right, then on the left."""
    nulls = np.isnan(x)
    values, row_value = np.unique(x[~nulls], return_inverse=True)
    terms = np.column_stack([np.ones_like(w), w, w[:, None] * d])
    width = terms.shape[1]
    sums, null_sums = np.zeros((len(values), width), np.longdouble), terms[nulls].sum(0)
    np.add.at(sums, row_value, terms[~nulls])
    below = np.cumsum(sums, axis=0)
    above = np.vstack([np.cumsum(sums[::-1], axis=0)[::-1], np.zeros(width)])[1:]
    left = np.stack([below, below + null_sums], axis=1).reshape(-1, width)
    right = np.stack([above + null_sums, above], axis=1).reshape(-1, width)
    allowed = np.flatnonzero(np.minimum(left[:, 0], right[:, 0]) >= min_leaf)
    left, right = left[allowed], right[allowed]
    gains = _gains(left, right)
    lighter = np.minimum(left[:, 1], right[:, 1])

    def make(index):
        value, nulls_left = divmod(allowed[index], 2)
        numeric = not is_category and value + 1 < len(values)
        threshold = (values[value] + values[value + 1]) / 2 if numeric else None
        goes_left = np.where(nulls, bool(nulls_left), x <= values[value])
        return Cut(name, threshold, goes_left, gains[index], lighter[index])

    return gains, lighter, make


def _first_best(scores, top, noise=0.0):
    return np.flatnonzero(scores >= top * (1 - TIE) - noise)[:1]


def _choose(columns, d, w, used, min_leaf, min_gain, fallback, ordinal):
    spread, found = (w @ d**2).sum(), []
    for name, x, is_category in columns:
        if not is_category or name in ordinal:
            line = x
        elif d.shape[1] == 1:
            line = _places_by_mean(x, d[:, 0], w)
        else:
            line = _best_division(x, d, w, min_leaf)
        found.append(_cuts(name, line, is_category, d, w, min_leaf))
    top = max((gains.max() for gains, _, _ in found if len(gains)), default=None)
    if top is None:
        top = -np.inf
    if top >= min_gain * spread * (1 - TIE):
        for gains, _, make in found:
            for index in _first_best(gains, top, TIE**2 * spread):
                return make(index), "gain"
    if fallback == "median":
        for name, x, is_category in sorted(columns, key=lambda c: used.get(c[0], -1)):
            _, lighter, make = _cuts(name, x, is_category, d, w, min_leaf)
            for index in _first_best(lighter, lighter.max(initial=0)):
                return make(index), "median"
    return None, None


def grow(frame, x, *, min_leaf, min_gain=0.01, fallback="median", max_depth=None, ordinal=()):
    """The nodes of the tree of `y` under weights `w`, in preorder, and each row's leaf."""
    columns = list(_columns(frame, x))
    is_label = frame["y"].dtype == pl.String
    outcome = frame.select("y").to_dummies() if is_label else frame.select("y")
    y, weights = (
        part.cast(pl.Float64).to_numpy().astype(np.longdouble) for part in (outcome, frame["w"])
    )
    nodes, leaves, waiting = [], np.zeros(frame.height, int), [(np.arange(frame.height), 0, {})]
    while waiting:
        rows, depth, used = waiting.pop()
        w, shifted = weights[rows], y[rows] - y[rows][weights[rows].argmax()]
        d, cut, kind = shifted - np.average(shifted, 0, w), None, None
        if shifted.any() and depth != max_depth:
            own = [(name, values[rows], is_category) for name, values, is_category in columns]
            cut, kind = _choose(own, d, w, used, min_leaf, min_gain, fallback, ordinal)
        nodes.append(
            {
                "n": len(rows),
                "estimate": np.average(y[rows], 0, w).astype(float).squeeze().tolist(),
                "variable": cut and cut.variable,
                "threshold": cut and cut.threshold,
                "split": kind,
            }
        )
        if cut is None:
            leaves[rows] = sum(node["split"] is None for node in nodes) - 1
            continue
        used = used | {cut.variable: depth}
        waiting += [(rows[~cut.left], depth + 1, used), (rows[cut.left], depth + 1, used)]
    return pl.DataFrame(nodes, infer_schema_length=None), leaves
