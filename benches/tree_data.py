"""The inputs that the benchmarks and studies of trees share."""

import numpy as np
import polars as pl

# The interview month is left out: it fixes how much of the quarter the outcome covers, which makes
# the problem easy, and more so for trees that can cut a category into any two sets.
CONSUMER_PREDICTORS = [
    *("FINCBTAX", "SALARYX", "SOCRRX", "AGE", "FAM_SIZE", "NO_EARNR", "PERSLT18", "VEHQ"),
    *("ROOMSQ", "BATHRMQ", "REGION", "POPSIZE", "CUTENURE", "FAM_TYPE", "EDUCA", "SEX"),
    *("MARITAL", "MEMBRACE", "OCCUCODE", "BEDROOMQ"),
]


def synthetic(height, width, *, coded=False):
    """Normal predictors, or integer codes with 2 to 80 values, with a noisy `y` and weights `w`."""
    random = np.random.default_rng(0)
    if coded:
        counts = np.resize([80, 12, 5, 2, 7, 50, 3, 9, 4, 20], width)
        columns = [random.integers(count, size=height) for count in counts]
        a, b, c, d = ((column - column.mean()) / column.std() for column in columns[:4])
    else:
        columns = [random.normal(size=height) for _ in range(width)]
        a, b, c, d = columns[:4]
    y = 2 * np.sin(a) + b * c + 0.5 * np.abs(d + 0.5) + b + random.normal(size=height)
    predictors = {f"x{index}": column for index, column in enumerate(columns)}
    return pl.DataFrame(predictors | {"y": y, "w": random.lognormal(0, 0.7, height)})


def as_matrix(frame):
    """Single precision, with level numbers for categories and NaN for null, as peers prefer."""
    return frame.select(pl.all().to_physical().cast(pl.Float32)).to_numpy(order="c")
