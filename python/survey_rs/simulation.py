"""Repeats draw and estimate, to measure what an estimator really does."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_count, check_number, check_seed, counted
from survey_rs._frames import exact, frame_of, without_nan
from survey_rs._jobs import repeat

MAX_RUNS = 1_000_000
_MEASURES = ("estimate", "se", "lower", "upper")


def simulate(
    draw: Callable[..., Any],
    estimate: Callable[[Any], pl.DataFrame],
    truth: float | pl.DataFrame,
    *,
    runs: int = 1000,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> pl.DataFrame:
    """The bias, error and coverage of `estimate(draw(seed=...))` over many draws.

    Args:
        draw: Called with `seed=`, a different one in each run.
        estimate: Turns a draw into a table of estimates. The columns before `estimate` label it.
        truth: One number, or a table with those labels and the true values in `estimate`: for
            example, the same function applied to the census.
        runs: How many times to draw and estimate.
        seed: Fixes the seeds of all the runs.
        threads: By default, every core. The result is the same at any count.
        progress: Whether to show a bar; by default, only for a long interactive job.
        executor: Spreads the runs over its workers.

    Returns:
        Per label: `truth`, `bias`, `rmse`, `sd` (of the estimates), `se` (the root mean square of
        those reported), `coverage`, and the `runs` that gave an estimate. An estimate without an
        interval counts as not covering.

    Examples:
        >>> census = sv.datasets.load("apipop")
        >>> result = sv.simulate(
        ...     lambda seed: sv.sampling.stratified(census, "stype", 200, seed=seed),
        ...     lambda sample: sample.mean("api00"),
        ...     truth=census["api00"].mean(),
        ...     runs=100,
        ... )
        >>> result["coverage"][0] > 0.88
        True
    """
    count = check_count("runs", runs, 2, MAX_RUNS)
    if not isinstance(truth, pl.DataFrame):
        check_number("truth", truth)
    seeds = np.random.default_rng(check_seed(seed)).choice(2**32, count, replace=False).tolist()
    options: dict[str, Any] = {"progress": progress, "executor": executor, "threads": threads}
    tables = repeat(_run, (draw, estimate), seeds, label="Simulating", **options)
    results = pl.concat(tables, how="vertical_relaxed")
    labels = _labels(results)
    results = results.with_columns(_truths(results, labels, truth)).drop_nulls("estimate")

    error = pl.col("estimate") - pl.col("truth")
    covers = pl.col("truth").is_between(pl.col("lower"), pl.col("upper"))
    has_bounds = pl.col("lower").is_not_null() | pl.col("upper").is_not_null()
    summary = {
        "truth": pl.col("truth").first(),
        "bias": error.mean(),
        "rmse": error.pow(2).mean().sqrt(),
        "sd": pl.col("estimate").std(),
        "se": pl.col("se").pow(2).mean().sqrt(),
        "coverage": pl.when(has_bounds.any()).then(covers.fill_null(False).mean()),
        "runs": pl.len().cast(pl.Int64),
    }
    if not labels:
        return results.select(**summary)
    return results.group_by(map(exact, labels), maintain_order=True).agg(**summary)


def _run(functions: tuple[Callable[..., Any], Callable[[Any], Any]], seed: int) -> pl.DataFrame:
    draw, estimate = functions
    table = estimate(draw(seed=seed))
    labels = _labels(table)
    if table.height > 1 and (not labels or table.select(map(exact, labels)).is_duplicated().any()):
        raise SurveyError("The columns before 'estimate' must tell its rows apart. Add a label.")
    blank = pl.repeat(None, table.height, eager=True)
    measures = [table.get_column(name, default=blank).alias(name) for name in _MEASURES]
    known = [without_nan(measure.cast(float)) for measure in measures]
    return frame_of([*(table[name] for name in labels), *known])


def _labels(table: object) -> list[str]:
    if not isinstance(table, pl.DataFrame) or "estimate" not in table.columns:
        raise SurveyError("Estimates and truths must be Polars frames with an 'estimate' column.")
    return table.columns[: table.columns.index("estimate")]


def _truths(results: pl.DataFrame, labels: list[str], truth: float | pl.DataFrame) -> pl.Series:
    """The true value for each row of `results`."""
    if not isinstance(truth, pl.DataFrame):
        return pl.Series("truth", np.full(results.height, float(truth)))
    keys = [name for name in _labels(truth) if name in labels]
    # The join goes by position, since Polars would take some names for patterns.
    wanted = pl.DataFrame({str(k): results[name] for k, name in enumerate(keys)})
    given = {str(k): truth[name] for k, name in enumerate(keys)}
    known = pl.DataFrame(given | {"truth": without_nan(truth["estimate"].cast(float))})
    known = known.drop_nulls("truth")
    if not keys or known.drop("truth").is_duplicated().any():
        raise SurveyError(f"truth must have one row for each combination of {labels}.")
    known = known.cast(wanted.schema, strict=False)
    joined = wanted.join(known, wanted.columns, "left", nulls_equal=True, maintain_order="left")
    if (missing := wanted.filter(joined["truth"].is_null()).unique(maintain_order=True)).height:
        raise SurveyError(
            f"truth has no value for {counted(missing.height, 'row')} of the estimates, such as "
            f"{dict(zip(keys, missing.row(0), strict=True))}."
        )
    return joined["truth"]
