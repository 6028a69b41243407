"""Which columns of a matrix are linearly independent."""

from collections.abc import Sequence

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats
from survey_rs._jobs import thread_count

#: A column is determined by the earlier ones when they leave less than this share of its squares.
TOLERANCE = 1e-11


def cross_products(columns: Sequence[Floats] | Floats) -> Floats:
    """X'X, where X has these columns. Unlike BLAS, it keeps to our threads and our bits."""
    return _core.cross_products([np.ascontiguousarray(c) for c in columns], thread_count())


def echelon_factor(products: Floats) -> Floats:
    """The Cholesky factor of X'X, with a zero column wherever the earlier columns determine X's."""
    factor = np.zeros_like(products)
    for j in range(len(products)):
        rest = products[j:, j] - factor[j:, :j] @ factor[j, :j]
        if rest[0] > TOLERANCE * products[j, j]:
            factor[j:, j] = rest / np.sqrt(rest[0])
    return factor


def rank(columns: Sequence[Floats]) -> int:
    # Full rank, the usual case, shows in a small part of the rows.
    step = max(1, len(columns[0]) // (8 * len(columns)))
    for part in ([column[::step] for column in columns], columns):
        found = int(np.count_nonzero(echelon_factor(cross_products(part)).diagonal()))
        if found == len(columns) or step == 1:
            break
    return found
