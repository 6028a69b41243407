"""Dense algebra on cross-products. Unlike BLAS, it keeps to our threads and our bits."""

from collections.abc import Sequence

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats
from survey_rs._jobs import thread_count


def cross_products(columns: Sequence[Floats] | Floats) -> Floats:
    """X'X, where X has these columns."""
    return _core.cross_products([np.ascontiguousarray(c) for c in columns], thread_count())


def congruence(outer: Floats, inner: Floats) -> Floats:
    """X·M·X'."""
    return _core.congruence(outer, inner, thread_count())


def solve(products: Floats, right: Floats) -> tuple[Floats, list[int]]:
    """The b with X'X·b = `right`, and the columns that earlier ones determine, where b is zero."""
    solution, dependent = _core.solve_products(products, right[:, None])
    return solution[:, 0], dependent
