"""Statistics to pass to `estimate`, `covariance` and `compare`, and their algebra.

Examples:
    >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
    >>> growth = sv.stats.mean("api00") / sv.stats.mean("api99") - 1
    >>> design.estimate(growth=growth).select(pl.col("estimate", "se").round(4)).row(0)
    (0.0523, 0.0037)
"""

from survey_rs.stats.distribution import cdf, gini, lorenz, quantile
from survey_rs.stats.kaplan_meier import survival
from survey_rs.stats.moments import correlation, count, mean, total, variance
from survey_rs.stats.statistic import Statistic, custom

__all__ = [
    "Statistic",
    "cdf",
    "correlation",
    "count",
    "custom",
    "gini",
    "lorenz",
    "mean",
    "quantile",
    "survival",
    "total",
    "variance",
]
