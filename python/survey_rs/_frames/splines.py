"""Natural cubic splines: where the knots go, and the basis."""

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
    from scipy.interpolate import BSpline, PPoly

    # On the unit interval, no power of a distance overflows or vanishes.
    low, width = knots[0], knots[-1] - knots[0]
    points = (np.array(knots) - low) / width
    splines = BSpline(np.r_[0, 0, 0, points, 1, 1, 1], np.eye(len(points) + 2)[:, 1:], 3)
    natural = np.linalg.qr(splines([0, 1], nu=2).T, mode="complete")[0][:, 2:]
    # Each piece is a Taylor series about its left end. A straight one is added on each side.
    cubics = [splines(points, nu=power) @ natural / f for power, f in enumerate((1, 1, 2, 6))]
    series = np.array(cubics[::-1])[:, np.r_[0, : len(points)]]
    series[:2, [0, -1]] = 0
    series[3, 0] -= series[2, 0]
    edges, scaled = np.r_[-1, points, 2], (values - low) / width
    return [PPoly(series[..., column], edges)(scaled) for column in range(len(points) - 1)]
