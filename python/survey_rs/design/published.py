"""The description of replicate weights that come with a data file."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_choice, check_count, check_number, listing
from survey_rs._frames import Columns, Floats, column, column_names
from survey_rs._frames.numbers import read_stored
from survey_rs._variance import Published
from survey_rs.design import replicate_checks as checks

MAX_PUBLISHED = 5_000
METHODS = ("sdr", "brr", "fay", "jk1", "jk2", "jkn", "bootstrap")


@dataclass(frozen=True, eq=False)
class Replicates:
    """Published replicate weights, for `Design(replicates=...)`.

    The variance is `scale` · Σ_r `rscales[r]` · (θ_r − θ)², over R replicates.

    | `method` | default `scale` |
    | --- | --- |
    | `"sdr"` (successive differences) | 4 / R |
    | `"brr"` | 1 / R |
    | `"fay"` (needs `rho`) | 1 / (R (1 − rho)²) |
    | `"jk1"` (one replicate per cluster, no strata) | (R − 1) / R |
    | `"jk2"` (one replicate per pair of clusters) | 1 |
    | `"jkn"` (one per cluster, in strata; needs `rscales` or `scale`) | 1 |
    | `"bootstrap"` | `average` / (R − 1) |

    Columns that clearly follow another method are refused, and so is a copy of the main weight
    that would add to R. Giving `scale` turns both checks off.

    Args:
        columns: Names or a selector. They hold whole weights, not factors on the main weight.
        method: How the replicates were made, from the table above.
        rho: Fay's factor on the half-sample that a replicate plays down, in [0, 1).
        average: For the mean bootstrap, the number of draws that each replicate averages.
        scale: The multiplier of the whole sum, in place of the method's own.
        rscales: The multiplier of each replicate's term, or one for all; by default 1.
        df: Degrees of freedom; by default, one less than the rank of the replicate weights.
        center: θ is the full-sample `"estimate"`, or the `"mean"` of the replicates.

    Examples:
        >>> import polars.selectors as cs
        >>> acs = sv.Replicates(cs.matches(r"^PWGTP\\d+$"), "sdr")
    """

    columns: Columns
    method: Literal["sdr", "brr", "fay", "jk1", "jk2", "jkn", "bootstrap"]
    _: KW_ONLY
    rho: float | None = None
    average: int | None = None
    scale: float | None = None
    rscales: Sequence[float] | float | None = None
    df: float | None = None
    center: Literal["estimate", "mean"] = "estimate"

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("center", self.center, ("estimate", "mean"))
        if self.method == "fay":
            check_number("Fay's rho", self.rho, 0, 1, ends="[)")
        elif self.rho is not None:
            raise SurveyError(f'rho belongs to method "fay", not {self.method!r}.')
        if self.average is not None:
            check_count("average", self.average)
            if self.method != "bootstrap":
                raise SurveyError(f'average belongs to method "bootstrap", not {self.method!r}.')
            if self.scale is not None:
                raise SurveyError("Give average or scale, not both: scale is the whole multiplier.")
        if self.method == "jkn" and self.rscales is None and self.scale is None:
            raise SurveyError(
                'Method "jkn" needs rscales, which the survey\'s documentation lists. If each of a '
                "stratum's n clusters has a replicate that drops it, they are (n - 1) / n. If a "
                'pair of clusters has only one replicate, use method "jk2" instead.'
            )
        for name, value in (("scale", self.scale), ("df", self.df)):
            if value is not None:
                check_number(name, value, 0)

    def _scales(self, count: int) -> Floats:
        scale = (
            self.scale
            or {
                "sdr": 4 / count,
                "brr": 1 / count,
                "fay": 1 / (count * (1 - (self.rho or 0)) ** 2),
                "jk1": (count - 1) / count,
                "jk2": 1.0,
                "jkn": 1.0,
                "bootstrap": (self.average or 1) / (count - 1),
            }[self.method]
        )
        given = np.ravel(1.0 if self.rscales is None else self.rscales).tolist()
        if len(given) not in (1, count):
            raise SurveyError(f"rscales has {len(given)} values for {count} replicates.")
        each = [check_number("rscales", value, 0, ends="[)") for value in given]
        if not any(each):
            raise SurveyError("rscales are all zero, which would make every variance zero.")
        return scale * np.broadcast_to(each, count)


def replicate_columns(
    frame: pl.DataFrame, replicates: Replicates | None, design_columns: Collection[str]
) -> list[str]:
    """The names of the columns that `replicates` describes."""
    if replicates is None:
        return []
    if not isinstance(replicates, Replicates):
        raise SurveyError("replicates must be an sv.Replicates(columns, method).")
    names = column_names(frame, replicates.columns, "Replicates")
    if taken := [name for name in names if name in design_columns]:
        raise SurveyError(
            f"The replicate columns include {listing(taken)}, which the design already uses as "
            f"its main weight, strata or clusters. {checks.NARROW}"
        )
    if not 2 <= len(names) <= MAX_PUBLISHED:
        raise SurveyError(f"Replicates needs 2 to {MAX_PUBLISHED:,} columns; got {len(names):,}.")
    return names


def read_replicates(
    frame: pl.DataFrame, replicates: Replicates, names: list[str], weights: Floats
) -> Published:
    """The replicate weights in these columns, if they can be what `replicates` declares."""
    columns, sums = read_stored([column(frame, name) for name in names])
    if (gaps := np.flatnonzero(np.isnan(sums))).size:
        name, rows = names[gaps[0]], np.flatnonzero(np.isnan(columns[gaps[0]]))
        raise SurveyError(
            f"Replicate column {name!r} is null in {len(rows):,} of the rows (the first is row "
            f"{rows[0]}). Fill them with 0 if those rows are out of the replicate."
        )
    checks.check_are_weights(names, columns, np.array(sums), weights.sum())
    scales = replicates._scales(len(names))
    if replicates.scale is None:
        sample = checks.SampledRows.of(columns, weights)
        checks.check_no_copies(replicates.method, names, columns, weights, sample)
        if replicates.rscales is None:
            checks.check_method(replicates.method, replicates.average or 1, scales[0], sample)
    df = None if replicates.df is None else float(replicates.df)
    return Published(replicates.method, tuple(columns), scales, replicates.center, df)
