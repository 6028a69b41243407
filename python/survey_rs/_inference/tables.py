"""The one tidy table that reports estimates."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby, product

import numpy as np
import polars as pl

from survey_rs._errors import listing
from survey_rs._frames import Floats, frame_of, to_series
from survey_rs._inference.details import details
from survey_rs._inference.domains import describe_groups
from survey_rs._inference.estimate import Estimate
from survey_rs._inference.reliability import reliability

MAX_RESULT_ROWS = 10_000_000
#: A column of `by` is never given one of these names, whether or not the table has it.
RESULT_COLUMNS = ("variable", "level", "q", "at", "estimate", "se", "lower", "upper", "df", "n")

_COUNTS = ("n", "n_sample", "n_reference", "cases")


@dataclass(frozen=True, eq=False)
class Labelled:
    """An estimate per group, and what the table says beside it.

    With a list of levels or of points, each group has an entry for each in turn.
    """

    variable: str
    estimate: Estimate
    #: The rows behind each group, as `n` and any other counts; NaN where unknown.
    counts: Mapping[str, np.ndarray]
    level: str | list[str] | None = None
    #: The name and the value of a quantile's `q`, or of a distribution function's `at`.
    point: tuple[str, float | list[float]] | None = None

    @property
    def items(self) -> list[tuple[str | None, float | None]]:
        """The level and the point of each of a group's entries."""
        point = self.point[1] if self.point else None
        levels = self.level if isinstance(self.level, list) else [self.level]
        return list(product(levels, point if isinstance(point, list) else [point]))


def inferences(estimate: Estimate, confidence: float) -> dict[str, Floats]:
    """The columns `estimate`, `se`, `lower` and `upper`."""
    lower, upper = estimate.interval(confidence)
    return {"estimate": estimate.values, "se": estimate.se, "lower": lower, "upper": upper}


def missing_info(estimate: Estimate) -> dict[str, Floats]:
    """The column `missing_info`, if the estimate was pooled over imputed copies."""
    shares = estimate.missing_info
    return {} if shares is None else {"missing_info": shares}


def tidy(
    keys: pl.DataFrame,
    results: Iterable[Labelled],
    confidence: float,
    *,
    tested: bool = False,
    rated: bool = False,
    detailed: bool = False,
) -> tuple[pl.DataFrame, str | None]:
    """The table of `results` by variable, group and level or point, and a warning of its nulls.

    Args:
        keys: A row of labels for each group.
        tested: Whether to add `p_value`.
        rated: Whether to add `reliability`.
        detailed: Whether to add `cases`, `deff`, `effective_n` and `cv`.
    """
    tables, gaps = [], _Gaps(max(keys.height, 1))
    for variable, run in groupby(results, lambda result: result.variable):
        # Only the figures are kept, since each estimate may hold many replicates.
        items, blocks = [], []
        for result in run:
            items += (own := result.items)
            figures = _figures(result, len(own), confidence, tested, rated, detailed)
            blocks.append({name: each.reshape(-1, len(own)) for name, each in figures.items()})
        by_name = {name: np.hstack([block[name] for block in blocks]) for name in blocks[0]}
        gaps.note(variable, by_name)
        group, item = np.divmod(np.arange(by_name["estimate"].size), len(items))
        levels, points = zip(*items, strict=True)
        columns = [
            pl.Series("variable", [variable]).new_from_index(0, len(group)),
            pl.Series("level", levels, pl.String).gather(item),
        ]
        if result.point:
            columns.append(pl.Series(result.point[0], list(points)).gather(item))
        columns += [_column(name, values.ravel()) for name, values in by_name.items()]
        reserved = {*RESULT_COLUMNS, *by_name}
        repeated = keys[group] if keys.width else ()
        labels = [key.alias(free_name(key.name, reserved, keys.columns)) for key in repeated]
        tables.append(frame_of(labels + columns))
    return pl.concat(tables, rechunk=True), gaps.message(keys)


def free_name(name: str, reserved: Collection[str], others: Collection[str]) -> str:
    if name in reserved:
        name = f"by_{name}"
        while name in others:
            name = f"by_{name}"
    return name


def _column(name: str, values: np.ndarray) -> pl.Series:
    if values.dtype == object:
        return pl.Series(name, values.tolist(), pl.String)
    series = to_series(name, values.astype(np.float64, copy=False))
    return series.cast(pl.Int64) if name in _COUNTS else series


def _figures(
    result: Labelled, width: int, confidence: float, tested: bool, rated: bool, detailed: bool
) -> dict[str, np.ndarray]:
    estimate = result.estimate
    centred = estimate.centred
    counts = {name: np.repeat(rows, width) for name, rows in result.counts.items()}
    figures = inferences(estimate, confidence) | {"df": centred.df, "n": counts["n"]}
    if variants := estimate.variants:
        figures["naive"] = variants["naive"]
        for name in ("reference", "sample"):
            figures[f"se_{name}"] = np.sqrt(estimate.parts[name].variances)
        figures["residual"] = centred.values - estimate.values
    figures |= counts
    if tested:
        # Two groups in which nobody differs have no variance, which is no proof that they differ.
        figures["p_value"] = np.where(centred.adjusted_se > 0, estimate.p_values(), np.nan)
    figures |= missing_info(estimate)
    if detailed:
        figures |= details(estimate)
    if rated:
        figures["reliability"] = reliability(estimate)
    return figures


class _Gaps:
    """The groups and variables for which a table has no estimate, or no interval."""

    def __init__(self, count: int) -> None:
        self.no_estimate, self.no_interval = np.zeros((2, count), bool)
        self.variables: list[str] = []

    def note(self, variable: str, figures: Mapping[str, Floats]) -> None:
        undefined = np.isnan(figures["estimate"])
        unbounded = np.isnan(figures["lower"]) | np.isnan(figures["upper"])
        self.no_estimate |= undefined.any(1)
        self.no_interval |= (unbounded & ~undefined).any(1)
        if (undefined | unbounded).any():
            self.variables.append(variable)

    def message(self, keys: pl.DataFrame) -> str | None:
        problems = []
        if self.no_estimate.any():
            problems.append(
                f"no estimate for {describe_groups(keys, self.no_estimate)} (no known values, a "
                "zero divisor, or a logarithm or root that is undefined)"
            )
        if self.no_interval.any():
            problems.append(
                f"no interval for {describe_groups(keys, self.no_interval)} (too few clusters to "
                "leave degrees of freedom, a ratio that is not positive, or too few rows beyond a "
                "quantile)"
            )
        if not problems:
            return None
        return f"For {listing(self.variables)} there is {', and '.join(problems)}. They are null."
