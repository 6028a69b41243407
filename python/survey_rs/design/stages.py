"""Strata, nested clusters and sampling fractions, read from a frame's columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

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


@dataclass(frozen=True, eq=False)
class Stage:
    """One stage of sampling. After the first, the strata are the units of the stage before."""

    #: Each row's unit, or None where the rows are the units.
    units: Indices | None
    #: Each unit's stratum.
    strata: Indices
    #: Per stratum: the sampling fraction f_h, and the product of the fractions above it.
    fractions: Floats
    reach: Floats
    #: For units drawn with unequal probabilities π: (1 − π) / (1 − f_h), where f_h is the mean π.
    unit_factors: Floats | None = None

    @classmethod
    def of_rows(cls, height: int) -> "Stage":
        return cls(None, np.zeros(height, np.uint32), np.zeros(1), np.ones(1))

    @cached_property
    def sampled(self) -> Indices:
        if len(self.fractions) == 1:
            return np.array([len(self.strata)], np.uint32)
        return np.bincount(self.strata, minlength=len(self.fractions)).astype(np.uint32)

    @property
    def corrections(self) -> Floats:
        return self.reach * (1 - self.fractions)

    @property
    def row_strata(self) -> Indices:
        return self.strata if self.units is None else self.strata.take(self.units)


def read_stages(
    frame: pl.DataFrame, strata: Sequence[str], clusters: Sequence[str], fpc: Sequence[str]
) -> tuple[tuple[Stage, ...], tuple[str, ...]]:
    """The stages that add variance, and the first stage's stratum labels.

    Without its own `fpc`, a later stage adds nothing, as in R.
    """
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
    stages, reach = [], np.ones(count)
    for depth in range(max(1, len(fpc))):
        units, unit_strata = None, parents
        if depth < len(clusters):
            series = column(frame, clusters[depth])
            units, keys = _cross_known([pl.Series(f"{series.name} parent", parents), series])
            unit_strata = keys.to_series().to_numpy()
        fractions = np.zeros(count)
        if depth < len(fpc):
            sampled = np.bincount(unit_strata, minlength=count)
            fractions = _fractions(column(frame, fpc[depth]), parents, sampled)
        stages.append(Stage(units, unit_strata, fractions, reach))
        if units is not None:
            parents, count, reach = units, len(unit_strata), (reach * fractions).take(unit_strata)
    return tuple(stages), labels


def read_labels(frame: pl.DataFrame, names: Sequence[str]) -> tuple[Indices, pl.DataFrame]:
    """Numbers the combinations of design columns, which may not be null, and lists them."""
    return _cross_known([column(frame, name) for name in names])


def describe_key(key: dict[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in key.items())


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
