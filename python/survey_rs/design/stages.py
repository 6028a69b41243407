"""Strata, nested clusters, sampling fractions and weights, read from a frame's columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, counted, listing
from survey_rs._frames import (
    Floats,
    Indices,
    check_exact_codes,
    column,
    cross,
    missing_markers,
    read_weights,
)
from survey_rs._inference.domains import describe_key
from survey_rs._variance import Stage, Structure


def read_structure(
    frame: pl.DataFrame,
    strata: Sequence[str],
    clusters: Sequence[str],
    fpc: Sequence[str],
    single_cluster: str,
) -> Structure:
    """The stages, up to the first with no `fpc`, which counts as drawn with replacement."""
    if len(fpc) > len(clusters) + 1:
        raise SurveyError(
            f"fpc has {len(fpc)} columns, but clusters has {len(clusters)}. Give one per stage."
        )
    parents, count = np.zeros(frame.height, np.uint32), 1
    labels: tuple[str, ...] = ()
    if strata:
        parents, keys = read_labels(frame, strata)
        labels = tuple(describe_key(key) for key in keys.iter_rows(named=True))
        count = len(labels)
    stages, above = [], np.ones(count)
    # A self-representing cluster varies by its next stage in questions about the process.
    known = max(len(fpc), single_cluster == "certainty")
    for depth in range(max(1, len(fpc), min(known + 1, len(clusters)))):
        units, unit_strata = None, parents
        if depth < len(clusters):
            series = column(frame, clusters[depth])
            units, keys = _cross_known([pl.Series(f"{series.name} parent", parents), series])
            unit_strata = keys.to_series().to_numpy()
        fractions = np.zeros(count)
        if depth < len(fpc):
            sampled = np.bincount(unit_strata, minlength=count)
            fractions = _fractions(column(frame, fpc[depth]), parents, sampled)
        stages.append(Stage(units, unit_strata, fractions, above))
        if units is not None:
            parents, count, above = units, len(unit_strata), (above * fractions).take(unit_strata)
    if len(stages) > max(len(fpc), 1) and single_cluster == "raise":
        stages[-2:] = _without_single_units(*stages[-2:])
    return Structure(tuple(stages), single_cluster, labels)


def sampling_weights(
    frame: pl.DataFrame, named: dict[str, list[str]], stages: tuple[Stage, ...]
) -> Floats:
    """From the columns `named` for each role: the weights, the probabilities or else the fpc."""
    if len(named["weights"]) + bool(named["probs"]) > 1:
        raise SurveyError("Give one weights column, or probs, but not more.")
    if named["weights"]:
        weights = read_weights(column(frame, named["weights"][0]))
        if not weights.any():
            raise SurveyError(f"Weight column {named['weights'][0]!r} is zero in every row.")
        return weights
    if named["probs"]:
        chances = {name: read_weights(column(frame, name), "probs") for name in named["probs"]}
    elif len(named["fpc"]) < len(named["clusters"]) and named["fpc"]:
        raise SurveyError("Weights follow from fpc only when every stage has one. Give weights=.")
    else:
        pairs = zip(named["fpc"], stages, strict=False)
        chances = {name: stage.fractions.take(stage.row_strata) for name, stage in pairs}
    weights = np.ones(frame.height)
    for name, values in chances.items():
        if (bad := np.flatnonzero((values < 1e-30) | (values > 1 + 1e-9))).size:
            raise SurveyError(
                f"Column {name!r} gives an inclusion probability outside (0, 1] in "
                f"{counted(len(bad), 'row')} (row {bad[0]} has {values[bad[0]]:g}). If it holds "
                "weights, pass it as weights=."
            )
        weights /= values
    return weights


def _without_single_units(stage: Stage, last: Stage) -> list[Stage]:
    """A cluster with one unit drawn from an unknown number shows no variance within itself.

    Its stratum then counts as drawn with replacement, which includes that variance, and errs high.
    """
    has_single = np.bincount(stage.strata, last.is_single, len(stage.fractions)) > 0
    dropped = has_single & (stage.fractions < 1)
    earlier = np.where(dropped.take(stage.strata), 0, last.earlier_fractions)
    fractions = np.where(dropped, 0, stage.fractions)
    return [replace(stage, fractions=fractions), replace(last, earlier_fractions=earlier)]


def read_labels(frame: pl.DataFrame, names: Sequence[str]) -> tuple[Indices, pl.DataFrame]:
    """Numbers the combinations of design columns, which may not be null, and lists them."""
    return _cross_known([column(frame, name) for name in names])


def _cross_known(columns: Sequence[pl.Series]) -> tuple[Indices, pl.DataFrame]:
    codes, keys = cross(columns)
    for key in keys:
        if key.has_nulls():
            raise _unknown_labels(key, codes, [None])
        if key.dtype == pl.String and (markers := missing_markers(key)):
            raise _unknown_labels(key, codes, markers)
        check_exact_codes(key)
    return codes, keys


def _unknown_labels(key: pl.Series, codes: Indices, unknown: Sequence[str | None]) -> SurveyError:
    rows = np.flatnonzero(np.array([label in unknown for label in key]).take(codes))
    is_null = None in unknown
    found = "null" if is_null else f"the missing value {listing(unknown)}"
    if_meant = "" if is_null else " If it is a real label, cast the column to Categorical."
    return SurveyError(
        f"Design column {key.name!r} is {found} in {counted(len(rows), 'row')} (the first is row "
        f"{rows[0]}). Every row needs a stratum and a cluster: fill or drop them.{if_meant}"
    )


def _fractions(series: pl.Series, strata: Indices, sampled: np.ndarray) -> Floats:
    values = read_weights(series, "fpc")
    given = np.zeros(len(sampled))
    given[strata] = values
    if (uneven := np.flatnonzero(~np.isclose(values, given[strata], rtol=1e-6, atol=0))).size:
        row = uneven[0]
        raise SurveyError(
            f"fpc column {series.name!r} must be constant within each stratum (at a later stage, "
            f"each cluster), but row {row} has {values[row]:g} and another row of its stratum has "
            f"{given[strata[row]]:g}. Check the strata= and clusters= that go with it."
        )
    if given.max() <= 1:
        return given
    # A count stored in single precision may fall a hair short of a stratum sampled in full.
    if (short := np.flatnonzero((given < sampled * (1 - 1e-7))[strata])).size:
        row = short[0]
        raise SurveyError(
            f"fpc column {series.name!r} gives a population of {values[row]:g} in row {row}, but "
            f"{counted(sampled[strata[row]], 'unit')} were sampled there. Give population counts "
            "throughout, or sampling fractions throughout."
        )
    return np.where(given <= sampled * (1 + 1e-7), 1.0, sampled / given)
