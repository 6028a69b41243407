"""Finds a contrast that rests on one or two respondents, whose values a fit would give away.

A contrast is any combination X·b of a model's columns. If one is zero outside rows i and j, the
residuals are orthogonal to it, so the coefficients show those rows' outcomes. A rare level is the
plainest case, and two flags that differ in one row are another.
"""

import numpy as np

from survey_rs._frames import Floats, Predictors
from survey_rs._frames.products import TermValues
from survey_rs._models.base import MIN_ANONYMOUS_ROWS
from survey_rs.terms.layout import MAX_COEFFICIENTS, Layout
from survey_rs.terms.matrix import ModelMatrix, take_rows
from survey_rs.terms.products import cells_of
from survey_rs.terms.term import INTERCEPT

#: A contrast rests on two rows if the others have less than this share of its sum of squares.
TOLERANCE = 1e-6
#: A mean square below this, of standardized columns, is rounding error.
ROUNDING = 1e-13
#: A column takes part in a contrast if it has this share of the largest coefficient.
INVOLVED_SHARE = 1e-4


def isolating(layout: Layout, predictors: Predictors) -> tuple[str, ...] | None:
    """The variables of one such contrast, if there is any. None if there are too many columns."""
    if predictors.height < MIN_ANONYMOUS_ROWS:
        return (INTERCEPT,)
    if layout.width > MAX_COEFFICIENTS:
        return None
    if scarce := [name for name, values in _terms(predictors) if _has_scarce_factor(values)]:
        return (str(scarce[0]),)
    matrix = layout.matrix(predictors, standardized=True)
    directions = _sparse_directions(matrix)
    if not len(directions) or (contrast := _search(matrix, directions)) is None:
        return ()
    sizes = np.abs(contrast)
    return tuple(layout.names(layout.touched(sizes > INVOLVED_SHARE * sizes[1:].max())))


def _terms(predictors: Predictors) -> list[tuple[str, TermValues]]:
    placed = enumerate(predictors.variables)
    return [(variable.name, predictors.columns[at]) for at, variable in placed if variable.factors]


def _has_scarce_factor(values: TermValues) -> bool:
    """A term keeps the mean of each factor, even of one that the model lacks on its own."""
    known = (np.count_nonzero(~factor.nulls) for factor in values.factors if factor.has_nulls)
    return any(0 < count < MIN_ANONYMOUS_ROWS for count in known)


def with_rare_values(predictors: Predictors) -> set[int]:
    """The variables with one or two rows in a level, null, known, or away from the usual value.

    These are the contrasts within one variable, which take far less time to find.
    """
    return {
        position
        for position in range(len(predictors.variables))
        if any(0 < size < MIN_ANONYMOUS_ROWS for size in _group_sizes(predictors, position))
    }


def _group_sizes(predictors: Predictors, position: int) -> list[int]:
    variable, values = predictors.variables[position], predictors.stored(position)
    if variable.factors:
        factors = predictors.select([position]).plain()
        own = [size for at in range(len(factors.names)) for size in _group_sizes(factors, at)]
        cells, shape = cells_of(values)
        return own + np.bincount(cells).tolist() if shape else own
    if variable.is_category:
        sizes: list[int] = np.bincount(np.minimum(values, len(variable.levels))).tolist()
        return sizes
    known = values[~np.isnan(values)] if predictors.has_nulls[position] else values
    # A value that all but two rows share is the median of any five.
    first = sorted(known[: 2 * MIN_ANONYMOUS_ROWS - 1])
    unusual = int(np.count_nonzero(known != first[len(first) // 2])) if first else 0
    return [len(known), len(values) - len(known), unusual]


def _sparse_directions(matrix: ModelMatrix) -> Floats:
    """Orthonormal rows that span every b for which X·b rests on two rows. Usually there are none.

    Two rows miss one of any three disjoint samples, so b is in the null space of that sample.
    """
    height, width = matrix.height, matrix.width
    step = max(MIN_ANONYMOUS_ROWS, height // (4 * width + 200))
    null_spaces = []
    for start in range(MIN_ANONYMOUS_ROWS):
        rows = np.arange(start, height, step, dtype=np.uint32)
        sample = ModelMatrix(take_rows(matrix.blocks, rows), len(rows))
        products = sample.gram(np.full(len(rows), 1 / len(rows)))
        mean_squares, vectors = np.linalg.eigh(products)
        null_spaces.append(vectors.T[mean_squares < TOLERANCE])
    _, lengths, directions = np.linalg.svd(np.concatenate(null_spaces), full_matrices=False)
    return directions[lengths > TOLERANCE**2]


def _search(matrix: ModelMatrix, directions: Floats) -> Floats | None:
    """A combination b of `directions` for which X·b rests on two rows.

    Let H project on the span of those X·b. A vector on rows i and j lies in it when H's block for
    those rows has the eigenvalue 1. Then Hᵢᵢ + Hⱼⱼ ≥ 1, so one has a leverage of at least ½.
    """
    height = matrix.height
    products = np.array([matrix.transposed(matrix.times(b)) for b in directions]) @ directions.T
    squares, vectors = np.linalg.eigh(products)
    real = squares > ROUNDING * height
    basis = (vectors[:, real] / np.sqrt(squares[real])).T @ directions
    leverages = sum((matrix.times(b) ** 2 for b in basis), np.zeros(height))

    def fit(rows: list[int], values: Floats) -> Floats:
        target = np.zeros(height)
        target[rows] = values
        return (basis @ matrix.transposed(target)) @ basis

    for row in np.flatnonzero(leverages > 0.5 - TOLERANCE).tolist():
        leverage, shared = leverages[row], matrix.times(fit([row], np.ones(1)))
        eigenvalues = (leverage + leverages) / 2 + np.hypot((leverage - leverages) / 2, shared)
        eigenvalues[row] = 0
        if eigenvalues[partner := int(eigenvalues.argmax())] > 1 - TOLERANCE:
            block = [[leverage, shared[partner]], [shared[partner], leverages[partner]]]
            return fit([row, partner], np.linalg.eigh(block)[1][:, -1])
    return None
