"""Natural cubic splines: where the knots go, and the basis."""

import math
from collections.abc import Sequence

import numpy as np

from survey_rs._errors import SurveyError, counted
from survey_rs._frames.arrays import Floats

#: An outer knot is the mean of this many values, so that a saved model shows no one's extreme.
EXTREME_ROWS = 3


def choose_knots(name: str, values: Floats, df: int) -> tuple[float, ...]:
    """`df` + 1 knots, at quantiles of the rows or, if those tie, of the distinct values."""
    known = np.sort(values[~np.isnan(values)])
    distinct = known[np.append(True, known[1:] > known[:-1])] if len(known) else known
    if len(distinct) > df:
        # Measured from the extreme, the mean of equal values is exactly that value.
        low = known[0] + (known[:EXTREME_ROWS] - known[0]).mean()
        high = known[-1] + (known[-EXTREME_ROWS:] - known[-1]).mean()
        for points in (known, distinct):
            places = np.arange(1, df) / df * (len(points) - 1)
            below = places.astype(np.intp)
            inner = points[below] + (places - below) * (points[below + 1] - points[below])
            knots = (float(low), *inner.tolist(), float(high))
            if (np.diff(knots) > 0).all():
                return knots
    raise SurveyError(
        f"{name!r} has {counted(len(distinct), 'distinct value')} in the rows used, too few for a "
        f"spline with df={df}. Lower df, or use the column as it is or in categorical=."
    )


def natural_basis(values: Floats, knots: Sequence[float]) -> list[Floats]:
    """The B-splines but the first, combined to have no curvature at the outer knots, as by `ns`."""
    # On the unit interval, no power of a distance overflows or vanishes.
    low, width = knots[0], knots[-1] - knots[0]
    points = (np.array(knots) - low) / width
    derivatives = [_b_splines(points, 3, order)[:, 1:] for order in range(4)]
    # Adding zero leaves no −0, whose sign would turn a reflection of the QR round.
    natural = np.linalg.qr(derivatives[2][[0, -1]].T + 0.0, mode="complete")[0][:, 2:]
    # Each piece is a Taylor series about its left knot. A straight one is added on each side.
    starts = np.r_[0, : len(points)]
    series = np.array([d[starts] @ natural / math.factorial(k) for k, d in enumerate(derivatives)])
    series[2:, [0, -1]] = 0
    scaled = (values - low) / width
    pieces = points.searchsorted(scaled, "right")
    distances = scaled - points[starts].take(pieces)
    columns = []
    for *lower, cubic in series.transpose(2, 0, 1):
        column = cubic.take(pieces)
        for coefficients in reversed(lower):
            column *= distances
            column += coefficients.take(pieces)
        columns.append(column)
    return columns


def _b_splines(points: Floats, degree: int, order: int) -> Floats:
    """A derivative of each B-spline at each of the knots, by the recursion of Cox and de Boor.

    The outer knots are repeated as for cubics. SciPy has this too, but takes half a second to load.
    """
    knots, at = np.concatenate([[0, 0, 0], points, [1, 1, 1]]), points[:, None]
    if degree == 0:
        # The last knot belongs to the piece before it.
        return np.eye(len(knots) - 1)[3 + np.arange(len(points)).clip(max=len(points) - 2)]
    spans = knots[degree:] - knots[:-degree]
    lower = _b_splines(points, degree - 1, max(order - 1, 0)) / np.where(spans > 0, spans, 1)
    if order:
        return degree * (lower[:, :-1] - lower[:, 1:])
    return (at - knots[: -degree - 1]) * lower[:, :-1] + (knots[degree + 1 :] - at) * lower[:, 1:]
