"""Matches known totals with a sample's columns, and makes the step that meets them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_choice, check_number, counted, listing
from survey_rs._frames import Bools, Codes, Floats, Indices, column, cross, read_numbers
from survey_rs._frames.text import check_spelling
from survey_rs._variance.steps import cell_sums
from survey_rs.terms.matrix import Block, Indicators, ModelMatrix, Numbers
from survey_rs.weighting.calibration import Calibration, check_size
from survey_rs.weighting.population import AGREEMENT, Margin, Reconciled, reconcile
from survey_rs.weighting.slips import (
    check_not_a_mean,
    check_not_a_ratio,
    check_not_conditional,
    check_not_ratios_of_counts,
)
from survey_rs.weighting.system import UNBOUNDED, Bounds, Method
from survey_rs.weighting.targets import Level, Target, describe, levels_of

Missing: TypeAlias = Literal["raise", "keep"]
GivenBounds: TypeAlias = tuple[float | None, float | None] | None

#: A number's total by group takes a column for each group. This many values are 400 MB.
MAX_VALUES = 50_000_000


def read_margins(
    frame: pl.DataFrame,
    weights: Floats,
    rows: Indices,
    targets: Sequence[Target],
    method: Method,
    bounds: GivenBounds = None,
    missing: Missing = "raise",
    within: Sequence[str] = (),
) -> Calibration:
    """The step that calibrates `frame`, which holds these `rows` of a sample with `weights`."""
    check_choice("method", method, ("raking", "linear"))
    check_choice("missing", missing, ("raise", "keep"))
    limits = _read_bounds(bounds)
    own = weights if frame.height == len(weights) else weights.take(rows)
    if not (used := own > 0).any():
        raise SurveyError("There is no row with a positive weight to calibrate. Widen the subset.")
    sample = _Sample(frame, None if used.all() else used, tuple(within))
    counted_targets = [target for target in targets if target.variable is None]
    for target in counted_targets:
        check_not_ratios_of_counts(target)
    crossings = [sample.crossing(target) for target in counted_targets]
    by_target = [sample.by_wave(target) for target in counted_targets]
    for counts in zip(*by_target, strict=True):
        check_not_conditional([crossing.columns for crossing in crossings], counts, within)
    is_numeric = len(counted_targets) < len(targets)
    cells = _Cells.of([sample.waves, *crossings], as_rows=is_numeric)
    # Rows outside the domain, or of zero weight, fall in one more cell, which is left alone.
    of_rows = cells.of_rows
    if len(of_rows) < len(weights):
        of_rows = np.full(len(weights), cells.height, np.uint32)
        of_rows[rows[used]] = cells.of_rows
    (by_cell,) = cell_sums([weights], of_rows, cells.height)

    matched = [
        _Matched.of(sample, target, crossing, (cells.codes[0], codes, by_cell), missing)
        for target, crossing, codes in zip(counted_targets, crossings, cells.codes[1:], strict=True)
    ]
    by_wave = [
        reconcile([margin.by_wave[wave] for margin in matched], place)
        for wave, place in enumerate(sample.places)
    ]
    scaled, is_sized = np.empty(0), bool(matched) or len(targets) == 1
    if is_numeric:
        scaled = own[used]
        if matched:
            populations = np.array([each[0].counts.sum() for each in by_wave])
            waves_of_rows = sample.waves.codes
            scaled = scaled * (populations / np.bincount(waves_of_rows, scaled)).take(waves_of_rows)
    margins = iter(m.columns([each[at] for each in by_wave]) for at, m in enumerate(matched))
    parts = [
        next(margins)
        if target.variable is None
        else _numbers(sample, target, cells, scaled, is_sized)
        for target in targets
    ]
    names = tuple(name for part in parts for name in part.names)
    check_size(len(names))
    blocks = [block for part in parts for block in part.blocks]
    if not matched and not any(block.values.any() for block in blocks):
        raise SurveyError("The calibration columns are zero in every row.")
    read = (name for t in targets for name in ([t.variable] if t.variable else t.columns))
    waves = len(sample.places)
    return Calibration(
        method,
        weights,
        of_rows,
        ModelMatrix(blocks, cells.height, intercept=False),
        names,
        np.hstack([part.totals for part in parts]).ravel(),
        limits,
        variables=tuple(dict.fromkeys(name for name in read if name not in within)),
        wave_names=tuple(describe(within, level) for level in sample.waves.levels if within),
        wave_starts=tuple(
            np.searchsorted(cells.codes[0], np.arange(waves, dtype=np.uint32)).tolist()
        ),
        slack=np.hstack([part.slack for part in parts]).ravel(),
        units=np.concatenate([part.units for part in parts]),
    )


def _read_bounds(bounds: GivenBounds) -> Bounds:
    if bounds is None:
        return UNBOUNDED
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise SurveyError(f"bounds must be a pair of factors, such as (0.3, 3); got {bounds!r}.")
    lower, upper = bounds
    meaning = "on the factors, whose mean is 1,"
    return (
        -np.inf
        if lower is None
        else check_number(f"The lower bound {meaning}", lower, 0, 1, ends="[]"),
        np.inf
        if upper is None or upper == np.inf
        else check_number(f"The upper bound {meaning}", upper, 1, ends="[)"),
    )


class _Crossing(NamedTuple):
    """Combinations of some columns' labels, among them all that occur, and each row's."""

    columns: tuple[str, ...]
    levels: list[Level]
    codes: Indices


def _among_labels(text: pl.Series, labels: list[str]) -> _Crossing | None:
    """If the text has no other labels. Finding them would take longer than all the raking."""
    known = pl.Enum(labels)
    codes = text.alias("").cast(known, strict=False).to_physical()
    if codes.null_count() > text.null_count():
        return None
    # Plain labels that differ in more than case and spaces cannot print alike.
    plain = (label for label in labels if label.isascii() and label.isprintable())
    if len({label.lower().replace(" ", "") for label in plain}) < len(labels):
        check_spelling(text.name, known.categories)
    levels: list[Level] = [(label,) for label in labels]
    if codes.has_nulls():
        codes = codes.cast(pl.UInt32).fill_null(len(levels))
        levels.append((None,))
    return _Crossing((text.name,), levels, codes.to_numpy().astype(np.uint32))


@dataclass(frozen=True, eq=False)
class _Sample:
    """The rows that have weight."""

    frame: pl.DataFrame
    used: Bools | None
    within: tuple[str, ...]

    def series(self, name: str) -> pl.Series:
        series = column(self.frame, name)
        return series if self.used is None else series.filter(pl.Series(self.used))

    def crossed(self, names: tuple[str, ...]) -> _Crossing:
        if not names:
            height = self.frame.height if self.used is None else np.count_nonzero(self.used)
            return _Crossing(names, [()], np.zeros(height, np.uint32))
        codes, keys = cross([self.series(name) for name in names])
        return _Crossing(names, levels_of(keys), codes)

    def crossing(self, target: Target) -> _Crossing:
        names = tuple(name for name in target.columns if name not in self.within)
        if len(names) == 1 and (series := self.series(names[0])).dtype == pl.String:
            at = target.columns.index(names[0])
            labels = {label for level in target.values if (label := level[at]) is not None}
            return _among_labels(series, sorted(labels)) or self.crossed(names)
        return self.crossed(names)

    @cached_property
    def waves(self) -> _Crossing:
        waves = self.crossed(self.within)
        if any(None in level for level in waves.levels):
            raise SurveyError(
                f"within needs a wave for every row, and {listing(self.within)} has nulls."
            )
        return waves

    @cached_property
    def places(self) -> list[str]:
        return [f" in {describe(self.within, wave)}" if wave else "" for wave in self.waves.levels]

    def by_wave(self, target: Target) -> list[dict[Level, float]]:
        """Each wave's values, by the target's other columns. Without `within`'s, all share them."""
        shared = [at for at, name in enumerate(target.columns) if name in self.within]
        if not shared:
            return [target.values] * len(self.places)
        found: dict[Level, dict[Level, float]] = {}
        for level, value in target.values.items():
            own = tuple(label for at, label in enumerate(level) if at not in shared)
            found.setdefault(tuple(level[at] for at in shared), {})[own] = value
        in_wave = [self.within.index(target.columns[at]) for at in shared]
        keys = [tuple(wave[at] for at in in_wave) for wave in self.waves.levels]
        for key, place in zip(keys, self.places, strict=True):
            if key not in found:
                raise SurveyError(
                    f"The totals of {target.name!r} have nothing{place}. Add that wave."
                )
        return [found[key] for key in keys]


class _Cells(NamedTuple):
    """Rows that share every label, in the order of the first crossing, which is the waves."""

    of_rows: Indices
    #: For each crossing, each cell's code.
    codes: list[Indices]
    #: Where the cells are the rows, and not in their order: each cell's row.
    order: np.ndarray | None = None

    @classmethod
    def of(cls, crossings: Sequence[_Crossing], *, as_rows: bool) -> "_Cells":
        codes, sizes = [c.codes for c in crossings], [len(c.levels) for c in crossings]
        height, combinations = len(codes[0]), math.prod(sizes)
        if not as_rows and combinations <= min(4 * height, 2**31):
            keys = codes[0].copy()
            for own, size in zip(codes[1:], sizes[1:], strict=True):
                keys *= np.uint32(size)
                keys += own
            occurs = np.zeros(combinations, bool)
            occurs[keys] = True
            by_cell = np.unravel_index(np.flatnonzero(occurs), sizes)
            numbers = np.cumsum(occurs, dtype=np.uint32) - np.uint32(1)
            return cls(numbers.take(keys), [own.astype(np.uint32) for own in by_cell])
        numbers = np.arange(height, dtype=np.uint32)
        if sizes[0] == 1:
            return cls(numbers, codes)
        order = np.argsort(codes[0], kind="stable")
        numbers[order] = numbers.copy()
        return cls(numbers, [own.take(order) for own in codes], order)

    @property
    def height(self) -> int:
        return len(self.codes[0])


class _Columns(NamedTuple):
    """One target's part of the equations. `totals` and `slack` have a row for each wave."""

    blocks: list[Block]
    names: list[str]
    totals: Floats
    slack: Floats
    units: Floats


@dataclass(frozen=True, eq=False)
class _Matched:
    """A margin beside the sample. A cell's code is its level, or the next if that is not listed,
    or the one after if it is null.
    """

    name: str
    names: list[str]
    codes: Codes
    by_wave: list[Margin]
    places: list[str]

    @classmethod
    def of(
        cls,
        sample: _Sample,
        target: Target,
        crossing: _Crossing,
        cells: tuple[Indices, Indices, Floats],
        missing: Missing,
    ) -> "_Matched":
        """`cells` has each cell's wave, its code in the `crossing`, and its weight."""
        waves, codes, weights = cells
        given = sample.by_wave(target)
        listed = dict.fromkeys(level for counts in given for level in counts)
        levels = [level for level in crossing.levels if level in listed]
        check_size(count := len(levels))
        numbers = {level: number for number, level in enumerate(levels)}
        recoded = [numbers.get(level, count + (None in level)) for level in crossing.levels]
        if missing == "raise" and count + 1 in recoded:
            raise _nulls(crossing, np.equal(recoded, count + 1))

        width = len(crossing.levels)
        table = np.bincount(waves * np.uint32(width) + codes, weights, len(given) * width)
        margins = []
        for counts, sums, place in zip(given, table.reshape(-1, width), sample.places, strict=True):
            present = [level for level, weight in zip(crossing.levels, sums, strict=True) if weight]
            _check_levels(f"{target.name!r}{place}", counts, present, listed)
            others = [
                _shown(level) for level in present if level not in listed and None not in level
            ]
            shares = np.bincount(recoded, sums, count + 2)[count:] / sums.sum()
            values = np.array([counts.get(level, 0.0) for level in levels])
            margins.append(Margin(target.name, values, others, *shares))
        names = [describe(crossing.columns, level) or "everyone" for level in levels]
        return cls(
            target.name, names, np.array(recoded, np.uint16).take(codes), margins, sample.places
        )

    def columns(self, reconciled: Sequence[Reconciled]) -> _Columns:
        totals, slack = (np.array(by_wave) for by_wave in zip(*reconciled, strict=True))
        has_nulls = np.array([margin.null_share > 0 for margin in self.by_wave])
        counts_nulls = totals[:, -1] > 0
        if counts_nulls.any() and (counts_nulls != has_nulls).any():
            raise SurveyError(
                f"Margin {self.name!r} counts everyone in some waves, and in others only the rows "
                "that have it. Give its shares in all of them."
            )
        kept = np.append(np.ones(len(self.names), bool), totals[:, -2:].any(axis=0))
        names = [*self.names, f"{self.name}: its other levels", f"{self.name}=null"]
        width = int(kept.sum())
        # The shares that stand in for a null follow from the totals, wave by wave.
        shares = np.zeros(width) if has_nulls.any() and not counts_nulls.any() else None
        codes = self.codes if kept[-2] else np.minimum(self.codes, len(self.names))
        return _Columns(
            [Indicators(codes, width, shares=shares)],
            [name for name, is_kept in zip(names, kept, strict=True) if is_kept],
            totals[:, kept],
            slack[:, kept],
            np.ones(width),
        )


def _shown(level: Level) -> str:
    return ", ".join("null" if label is None else label for label in level)


def _check_levels(
    margin: str, counts: dict[Level, float], present: Sequence[Level], listed: dict[Level, None]
) -> None:
    there = set(present)
    empty = [_shown(level) for level, count in counts.items() if count and level not in there]
    uncounted = [level for level in present if not counts.get(level)]
    if not empty and not any(level in listed for level in uncounted):
        return
    unmatched = [_shown(level) for level in uncounted if level in listed or None not in level]
    faults = {"the sample has no rows for": empty, "the totals have no count for": unmatched}
    problems = [f"{fault} {listing(found)}" for fault, found in faults.items() if found]
    raise SurveyError(
        f"In margin {margin}, {', and '.join(problems)}. Match the labels, or merge an empty "
        "level with a neighbour."
    )


def _nulls(crossing: _Crossing, is_null: Bools) -> SurveyError:
    level = crossing.levels[int(is_null.argmax())]
    rows = counted(int(is_null.take(crossing.codes).sum()), "row")
    return SurveyError(
        f"Calibration column {crossing.columns[level.index(None)]!r} is null in {rows}. Pass "
        'missing="keep" to rake it among the rows that have it, impute them, or give the level '
        "None a count."
    )


def _numbers(
    sample: _Sample, target: Target, cells: _Cells, scaled: Floats, is_sized: bool
) -> _Columns:
    """A column for the variable in each of the target's groups.

    `scaled` has the weights. They are at the population's size if `is_sized`; otherwise other
    numbers may set that size.
    """
    assert target.variable is not None
    (values,), (has_nulls,) = read_numbers([sample.series(target.variable)])
    if has_nulls:
        raise SurveyError(
            f"Calibration column {target.variable!r} is null in "
            f"{counted(int(np.isnan(values).sum()), 'row')}, which a total of numbers cannot leave "
            "out. Impute them, fill them with 0 if they add nothing, or cut it into bands."
        )
    given, groups = sample.by_wave(target), sample.crossing(target)
    levels = list(dict.fromkeys(level for totals in given for level in totals))
    if len(levels) > 1 and len(levels) * len(values) > MAX_VALUES:
        raise SurveyError(
            f"The totals of {target.variable!r} in {len(levels):,} groups take too much memory. "
            f"Pass within={list(groups.columns)!r}."
        )
    names, columns = [], []
    for level in levels:
        group = describe(groups.columns, level)
        names.append(f"{target.variable} in {group}" if group else target.variable)
        if level not in groups.levels or any(level not in totals for totals in given):
            raise SurveyError(f"The sample or some wave has nothing for the total of {names[-1]}.")
        inside = groups.codes == groups.levels.index(level)
        own = values * inside if group else values
        if is_sized and values.min() >= 0 and values.min() < values.max():
            sums, sizes = (np.bincount(sample.waves.codes, scaled * v) for v in (own, inside))
            for totals, total, size in zip(given, sums, sizes, strict=True):
                check_not_a_mean(names[-1], totals[level], total, size, values.max() == 1)
        if target.sample_size is not None:
            for wave, totals in enumerate(given):
                terms = (scaled * own)[sample.waves.codes == wave]
                check_not_a_ratio(names[-1], totals[level], terms)
        columns.append(own if cells.order is None else own.take(cells.order))
    units = np.array([np.abs(own).max() or 1 for own in columns])
    totals = np.array([[each[level] for level in levels] for each in given]) / units
    blocks: list[Block] = [Numbers(own / unit) for own, unit in zip(columns, units, strict=True)]
    return _Columns(blocks, names, totals, 2 * AGREEMENT * np.abs(totals), units)
