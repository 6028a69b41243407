"""The score on which recipients and donors are matched: an answer's predicted mean."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from survey_rs._frames import Floats, Indices, Predictors, Variable
from survey_rs._linalg import solve
from survey_rs._models import Training
from survey_rs.terms.matrix import Block, ModelMatrix, Numbers
from survey_rs.terms.term import Category, Number, Term

#: The linear step has at most one coefficient for this many donors, and this many in all.
DONORS_PER_COEFFICIENT, MAX_COEFFICIENTS = 10, 200
#: Each takes a column of memory. There are three to seven for a number.
MAX_BENDS = 42
#: The quantiles of the knots, and outside them those that a knot must not tie with.
PLACES = np.array([0.1, 1 / 3, 2 / 3, 0.9])
#: Further knots cut off these shares at each end, where that leaves so many donors beyond them.
TAILS, DONORS_IN_A_TAIL = (0.05, 0.01), 50
#: This many donors place the knots and rank the numbers well enough.
SCREENED_DONORS = 2_000
#: The predictor that every column has, named as no user's column is.
LOG_WEIGHT = Variable("\0weight")
#: Rounds of reweighting for the variance between clusters.
REWEIGHTINGS = 3


def recalibrated(rows: Training, learned: Floats) -> Floats:
    """The weighted linear fit of y on the predictors and a learner's held-out predictions.

    Matching on those predictions alone would weaken every slope by their noise. This fit leaves
    residuals that are orthogonal to each predictor, and keeps what the learner found beyond them.
    """
    room = min(int(np.count_nonzero(rows.weights)) // DONORS_PER_COEFFICIENT, MAX_COEFFICIENTS)
    if room == 0:
        return np.zeros(rows.height)
    given = rows.predictors
    widths = np.array([max(len(variable.levels) - 1, 1) for variable in given.variables])
    widths += given.has_nulls
    narrowest = np.argsort(widths, kind="stable")
    chosen = np.sort(narrowest[np.cumsum(widths[narrowest]) < room])
    spare = int(np.clip(room // 2 - widths[chosen].sum(), 0, MAX_BENDS))
    weights = rows.weights / rows.weights.sum()
    added = [learned, *_bends(given, learned, weights, spare)]
    blocks = [block for at in chosen.tolist() for block in _columns(given, at, weights)]
    matrix = ModelMatrix([*blocks, *_centred(added, weights)], rows.height)
    return matrix.times(solve(matrix.gram(weights), matrix.transposed(weights * rows.y))[0])


def _columns(predictors: Predictors, position: int, weights: Floats) -> list[Block]:
    """A level that no donor has gets no column, nor does such a null. It stands at the mean."""
    variable, values = predictors.variables[position], predictors.columns[position]
    has_nulls = predictors.has_nulls[position]
    term: Term
    if variable.is_category:
        codes = np.flatnonzero(np.bincount(values, weights)).tolist()
        term = Category.learn(variable, values, weights, codes, baseline=True)
    elif has_nulls:
        is_indicated = bool(weights[predictors.is_null(position)].any())
        term = Number.learn(variable, values, weights, is_indicated)
    else:
        return _centred([values], weights)
    return term.encode(values, has_nulls, standardized=True)


def _centred(columns: list[Floats], weights: Floats) -> list[Block]:
    """Measured from the heaviest donor, they keep their digits, and a constant is exactly zero."""
    donor = weights.argmax()
    return [Numbers(values, centre=values[donor]) for values in columns]


def _bends(predictors: Predictors, learned: Floats, weights: Floats, most: int) -> Floats:
    """Columns that let each number's slope change at a few knots, and with the weight.

    Trees are flat in a predictor's tails, where many recipients may be.
    """
    # One block, since many fresh arrays cost more than the arithmetic.
    bends, count = np.empty((most, predictors.height)), 0
    log_weights = predictors.columns[weight_at := predictors.variables.index(LOG_WEIGHT)]
    are_unequal = log_weights.min() < log_weights.max()
    for position, knots in _knots(predictors, learned, weights):
        if count == most:
            break
        values, hinges = predictors.columns[position], bends[count : count + len(knots)]
        np.subtract(values, np.array(knots)[: len(hinges), None], out=hinges)
        count += len(hinges)
        if are_unequal and position != weight_at and count < most:
            np.multiply(hinges[0], log_weights, out=bends[count])
            if predictors.has_nulls[position]:
                bends[count, np.isnan(values)] = 0
            count += 1
        np.fmax(hinges, 0, out=hinges)
    return bends[:count]


def _knots(
    predictors: Predictors, learned: Floats, weights: Floats
) -> list[tuple[int, list[float]]]:
    """Each number's position and knots. Those that the learner follows most closely come first."""
    donors = np.flatnonzero(weights > 0)
    shares = [share for share in TAILS if share * len(donors) >= DONORS_IN_A_TAIL]
    tails = [*shares, *(1 - share for share in shares)]
    donors = donors[:: len(donors) // SCREENED_DONORS + 1]
    centred, numbers = learned[donors] - learned[donors].mean(), []
    ranks = np.arange(len(donors), dtype=np.float64)
    for position, variable in enumerate(predictors.variables):
        if variable.is_category:
            continue
        own = predictors.columns[position][donors]
        known = np.sort(own[~np.isnan(own)] if predictors.has_nulls[position] else own)
        if (count := len(known)) < DONORS_PER_COEFFICIENT:
            continue
        low, *knots, high = np.interp(PLACES * (count - 1), ranks[:count], known).tolist()
        if knots := sorted({knot for knot in knots if low < knot < high}):
            # A null lies beyond every knot.
            sums = np.bincount((~np.greater.outer(knots, own)).sum(0), centred)
            outer = [known[int(place * count)] for place in tails]
            outer = [knot for knot in outer if known[0] < knot < known[-1]]
            numbers.append((-sums @ sums, position, [*dict.fromkeys([*knots, *outer])]))
    return [(position, knots) for _, position, knots in sorted(numbers)]


def with_columns(predictors: Predictors, more: Mapping[Variable, np.ndarray]) -> Predictors:
    """These predictors, and `more` that have no null."""
    return replace(
        predictors,
        variables=(*predictors.variables, *more),
        columns=(*predictors.columns, *more.values()),
        has_nulls=(*predictors.has_nulls, *[False] * len(more)),
    )


def cluster_effects(
    residuals: Floats, weights: Floats, clusters: Indices, random: np.random.Generator
) -> Floats:
    """For each row, a draw of its cluster's effect given the residuals of positive weight.

    The effects are normal, with a variance from the moments of the clusters' mean residuals.
    Without them imputed answers would be too alike across clusters, and design variances too small.
    """
    weights = weights / weights.max()
    sums, squares = np.bincount(clusters, weights), np.bincount(clusters, weights**2)
    has_rows = sums > 0
    sums = np.where(has_rows, sums, 1)
    means = np.bincount(clusters, weights * residuals) / sums
    within_size = (sums - squares / sums)[has_rows].sum()
    if has_rows.sum() < 2 or within_size <= 1e-9 * sums.max():
        return np.zeros(len(clusters))
    # A dot product would wake the threads of BLAS, which then spin beside the other copies.
    within = (weights * np.square(residuals - means[clusters])).sum() / within_size
    noise = within * (squares / sums**2)[has_rows]
    between = _between_variance(means[has_rows], noise)
    if between == 0:
        return np.zeros(len(clusters))
    reliability = np.zeros(len(sums))
    reliability[has_rows] = between / (between + noise)
    effects = random.normal(reliability * means, np.sqrt(between * (1 - reliability)))
    return effects[clusters]


def _between_variance(means: Floats, noise: Floats) -> float:
    """The variance of the clusters' true means, each of which is seen with this much `noise`."""
    count = len(means)
    between = float(means.var())
    for _ in range(REWEIGHTINGS):
        if between + noise.min() == 0:
            break
        precisions = (between + noise.min()) / (between + noise)
        squares = np.square(means - _average(means, precisions)) * count / (count - 1)
        between = max(_average(squares - noise, precisions**2), 0)
    return between


def _average(values: Floats, weights: Floats) -> float:
    """For a few values, NumPy's own spends its time on checks."""
    return float((values * weights).sum() / weights.sum())
