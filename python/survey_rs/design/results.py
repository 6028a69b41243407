"""Estimates, their intervals, and the one tidy table that reports them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import check_number, warn
from survey_rs._frames import (
    Bools,
    Floats,
    Indices,
    column,
    cross,
    factorize,
    frame_of,
    label_strings,
    to_series,
)
from survey_rs.design.scheme import Grouping
from survey_rs.design.stages import describe_key

RESULT_COLUMNS = ("variable", "level", "q", "at", "estimate", "se", "lower", "upper", "df", "n")


@dataclass(frozen=True, eq=False)
class Domains:
    """The groups that `by` makes, and a row of `keys` to label each."""

    groups: Grouping
    keys: pl.DataFrame

    @classmethod
    def read(cls, frame: pl.DataFrame, by: Sequence[str]) -> Self:
        if not by:
            return cls(Grouping.single(frame.height), pl.DataFrame())
        codes, keys = cross([column(frame, name) for name in by])
        return cls(Grouping(codes, keys.height), keys)

    def place_among(self, others: "Domains") -> Indices:
        """Each group's number among `others` with the same labels, or `NO_GROUP`."""
        numbers = {key: number for number, key in enumerate(others._labels())}
        return np.array([numbers.get(key, _core.NO_GROUP) for key in self._labels()], np.uint32)

    def _labels(self) -> list[tuple[str | None, ...]]:
        columns = []
        for key in self.keys:
            codes, labels = factorize(key.cast(pl.UInt8) if key.dtype == pl.Boolean else key)
            texts = [*label_strings(labels), None]
            columns.append([texts[code] for code in codes])
        return list(zip(*columns, strict=True)) or [()]

    def describe(self, which: Bools, most: int = 5) -> str:
        """Names the groups where `which` is true, for a message."""
        if not self.keys.width:
            return "the whole domain"
        chosen = self.keys.filter(pl.Series(which))
        names = [describe_key(key) for key in chosen.head(most).iter_rows(named=True)]
        return "; ".join(names) + (f" and {chosen.height - most:,} more" * (chosen.height > most))


@dataclass(frozen=True, eq=False)
class Estimates:
    """One variable's results: a row per group, and a column per level or point. NaN is null."""

    variable: str
    estimate: Floats
    se: Floats
    lower: Floats
    upper: Floats
    #: Per group.
    df: Floats
    n: np.ndarray
    #: Per column: its level, or its value of `q` or `at` in a Series of that name.
    levels: Sequence[str] = ()
    points: pl.Series | None = None
    #: Further result columns, each of a shape that broadcasts to that of `estimate`.
    extras: dict[str, Floats] = field(default_factory=dict)


def critical_value(df: Floats | float, confidence: float) -> Floats:
    """Student's t for a two-sided interval; NaN where there are no degrees of freedom."""
    from scipy.special import stdtrit

    tail = (1 - check_number("confidence", confidence, 0, 1)) / 2
    return -stdtrit(np.where(np.greater(df, 0), df, np.nan), tail)


def zero_count_bound(n: np.ndarray, df: Floats | float, confidence: float) -> Floats:
    """Korn and Graubard's upper bound for a share of which none of `n` rows is a case."""
    discount = critical_value(n - 1.0, confidence) / critical_value(df, confidence)
    return 1 - ((1 - confidence) / 2) ** (1 / (n * np.minimum(discount, 1) ** 2))


def interval(
    estimate: Floats,
    se: Floats,
    df: Floats | float,
    confidence: float,
    *,
    share: bool = False,
    n: np.ndarray | None = None,
) -> tuple[Floats, Floats]:
    """estimate ± t·se; for a `share`, on the logit scale, so that it stays within [0, 1].

    A share of 0 or 1 among `n` rows gets Korn and Graubard's bound, in place of no width at all.
    """
    reach = critical_value(df, confidence) * se
    if not share:
        return estimate - reach, estimate + reach
    p = np.clip(estimate, 0, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.exp(np.minimum(reach / (p * (1 - p)), 700))
        lower, upper = p / (p + (1 - p) * ratio), p / (p + (1 - p) / ratio)
        if n is not None:
            reach = np.maximum(reach, zero_count_bound(n, df, confidence))
    # The logit of 0 or 1 is infinite.
    edge = (p == 0) | (p == 1)
    lower = np.where(edge, np.maximum(p - reach, 0), lower)
    return lower, np.where(edge, np.minimum(p + reach, 1), upper)


def tidy(domains: Domains, results: Sequence[Estimates]) -> pl.DataFrame:
    """The table of `results`, by variable, then group, then level or point."""
    _warn_of_gaps(domains, results)
    return pl.concat([_table(domains, result) for result in results], rechunk=True)


def _table(domains: Domains, result: Estimates) -> pl.DataFrame:
    count, width = result.estimate.shape
    group, item = np.divmod(np.arange(count * width), max(width, 1))

    def flat(name: str, values: Floats) -> pl.Series:
        return to_series(name, np.broadcast_to(values, (count, width)).ravel())

    levels = pl.Series("level", list(result.levels) or [None] * width, pl.String)
    columns = [
        pl.Series("variable", [result.variable]).new_from_index(0, len(group)),
        levels.gather(item),
        *([] if result.points is None else [result.points.gather(item)]),
        *(flat(name, getattr(result, name)) for name in ("estimate", "se", "lower", "upper")),
        flat("df", result.df[:, None]),
        pl.Series("n", result.n[group], pl.Int64),
        *(flat(name, values) for name, values in result.extras.items()),
    ]
    reserved = {*RESULT_COLUMNS, *result.extras}
    keys = [
        key.alias("").gather(group).alias(_free_name(key.name, reserved, domains.keys.columns))
        for key in domains.keys
    ]
    return frame_of(keys + columns)


def _free_name(name: str, reserved: Collection[str], others: Collection[str]) -> str:
    if name in reserved:
        name = f"by_{name}"
        while name in others:
            name = f"by_{name}"
    return name


def _warn_of_gaps(domains: Domains, results: Sequence[Estimates]) -> None:
    no_estimate = np.zeros(domains.groups.count, bool)
    no_interval = no_estimate.copy()
    variables = []
    for result in results:
        undefined = np.isnan(result.estimate)
        unbounded = np.isnan(result.lower) | np.isnan(result.upper)
        no_estimate |= undefined.any(1)
        no_interval |= (unbounded & ~undefined).any(1)
        variables += [repr(result.variable)] * bool((undefined | unbounded).any())
    problems = []
    if no_estimate.any():
        problems.append(
            f"no estimate for {domains.describe(no_estimate)} (no known values, or a zero divisor)"
        )
    if no_interval.any():
        problems.append(
            f"no interval for {domains.describe(no_interval)} (too few clusters to leave degrees "
            "of freedom, or too few rows beyond a quantile)"
        )
    if problems:
        warn(f"For {', '.join(variables[:5])} there is {', and '.join(problems)}. They are null.")
