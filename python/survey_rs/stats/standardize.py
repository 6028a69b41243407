"""Direct standardization: each group's mean, had it the make-up of one standard population."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from itertools import product
from math import prod
from operator import add, mul
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_number, listing
from survey_rs._frames import Floats, Outcome, frame_of
from survey_rs._frames.tables import exact
from survey_rs._inference import Domains, Estimate, Labelled
from survey_rs._inference.baseline import Baseline
from survey_rs._inference.deviations import Linearized, Subgroup
from survey_rs._inference.domains import describe_key
from survey_rs._inference.estimate import apply
from survey_rs._inference.shares import ShareBounds, StandardizedBounds
from survey_rs._variance import NO_GROUP, Grouping
from survey_rs.stats.observed import Observed
from survey_rs.stats.statistic import Request, rows_used

#: Maps a column to each level's share or count. A tuple of columns has tuples for its levels.
Standard: TypeAlias = Mapping[Any, Mapping[Any, float]]

#: Except on a Design, each level takes a pass over the rows.
MAX_LEVELS = 1_000


@dataclass(frozen=True, eq=False)
class Level:
    """A part of the standard population, by the data's own value in each column."""

    key: Mapping[str, Any]
    weight: float

    @property
    def condition(self) -> pl.Expr:
        return pl.all_horizontal(exact(name) == value for name, value in self.key.items())


@dataclass(frozen=True, eq=False)
class StandardPopulation:
    """The levels that have weight."""

    levels: Sequence[Level]
    #: A row for each.
    keys: pl.DataFrame

    @classmethod
    def read(cls, standard: Standard, request: Request) -> Self:
        """Several columns cross, with the products of their weights."""
        if not isinstance(standard, Mapping) or not standard:
            raise SurveyError(f"{_USAGE}; got {standard!r}.")
        names = [name for columns in standard for name in _as_tuple(columns)]
        taken = [*names, *request.domains.keys.columns]
        if repeated := dict.fromkeys(name for name in names if taken.count(name) > 1):
            raise SurveyError(f"standardize names {listing(repeated)} twice, or also in by.")
        found = [_read_margin(*margin, request.read_domains) for margin in standard.items()]
        margins = [levels for levels, _ in found]
        if (count := prod(map(len, margins))) > MAX_LEVELS:
            raise SurveyError(
                f"standardize makes {count:,} levels; the limit is {MAX_LEVELS:,}. Merge some."
            )
        levels = [_crossed(each) for each in product(*margins)]
        schema = {name: dtype for _, types in found for name, dtype in types.items()}
        return cls(levels, pl.DataFrame([level.key for level in levels], schema))

    @cached_property
    def domains(self) -> Domains:
        """The levels as groups, in their order, with no rows."""
        return Domains(
            self.keys.columns, Grouping(np.empty(0, np.uint32), len(self.keys)), self.keys
        )

    def observe(self, request: Request, outcome: Outcome) -> list[Observed]:
        """The outcome in each level."""
        return [request.observe([outcome], level.condition) for level in self.levels]

    def means(self, request: Request, cells: Sequence[Observed]) -> Iterator[Labelled]:
        """Σ W ȳ / Σ W over the levels, for the outcome or for each of its own levels.

        `cells` is that of `observe`, or else one that has each group's levels as subgroups.
        """
        variable, counts, count = cells[0].variable, rows_used(cells), len(self.levels)
        by_level: Iterator[Sequence[Estimate]]
        if len(cells) == count:
            by_level = zip(*(cell.estimates(total=False) for cell in cells), strict=True)
        else:
            by_level = (_subgroups(each, count) for each in cells[0].estimates(total=False))
            counts = {name: rows.reshape(-1, count).sum(1) for name, rows in counts.items()}
        for at, means in enumerate(by_level):
            if at == 0:
                request.causes.extend(self._explain_gaps(means, request.domains))
            label = variable.levels[at] if variable.levels else None
            yield Labelled(variable.name, self._average(means), counts, label)

    def _average(self, means: Sequence[Estimate]) -> Estimate:
        weights = [level.weight for level in self.levels]
        shares, values = np.divide(weights, sum(weights)), np.array([mean.values for mean in means])

        def average(*by_level: Floats) -> Floats:
            # Both sums run in one order, so that shares which are all 1 average exactly 1.
            return reduce(add, map(mul, by_level, weights)) / reduce(add, weights)

        estimate = apply(average, lambda *_: shares.tolist(), *means)
        makers = [mean.baseline for mean in means if mean.baseline]
        if len(makers) == len(means):
            estimate = replace(
                estimate,
                baseline=lambda: Baseline.of_mixture([make() for make in makers], values, shares),
            )
        bounds = [mean.bounds for mean in means if isinstance(mean.bounds, ShareBounds)]
        if len(bounds) < len(means):
            return estimate
        # The levels' own allowances stay, for a comparison of groups.
        return replace(
            estimate, bounds=StandardizedBounds.of(bounds, values, shares), is_of_cases=True
        )

    def _explain_gaps(self, means: Sequence[Estimate], domains: Domains) -> Iterator[str]:
        empty = np.isnan([mean.values for mean in means])
        unmeasured = np.isnan([mean.se for mean in means]) & ~empty.any(0)
        causes = {"no known value": empty, "rows from fewer than two clusters": unmeasured}
        for cause, gaps in causes.items():
            found = [
                f"{describe_key(dict(level.key))} in {domains.describe(groups, 3)}"
                for level, groups in zip(self.levels, gaps, strict=True)
                if groups.any()
            ]
            if found:
                more = f", and so for {len(found) - 3:,} more" if len(found) > 3 else ""
                yield (
                    f"Standardizing needs every level, but finds {cause} for "
                    f"{', and '.join(found[:3])}{more}. Merge levels or groups."
                )


_USAGE = 'standardize takes each level\'s weight, as in {"age": {"young": 0.6, "old": 0.4}}'


def _subgroups(cells: Estimate, count: int) -> list[Estimate]:
    """An estimate by group for each of the `count` subgroups that every group has in turn."""
    ((name, part),), make = cells.parts.items(), cache(cells.baseline) if cells.baseline else None

    def subgroup(place: int) -> Estimate:
        entries = np.arange(place, len(cells.values), count)
        if isinstance(part.deviations, Linearized):
            deviations: Any = Subgroup(part.deviations, place, count)
            own = replace(replace(part, deviations=None).take(entries), deviations=deviations)
        else:
            own = part.take(entries)
        baseline = (lambda: make().take(entries)) if make else None
        estimate = replace(Estimate.of(cells.values[entries], {name: own}), baseline=baseline)
        if isinstance(cells.bounds, ShareBounds):
            return estimate.with_bounds(cells.bounds.take(entries))
        return estimate

    return [*map(subgroup, range(count))]


def _as_tuple(item: Any) -> tuple[Any, ...]:
    return item if isinstance(item, tuple) else (item,)


def _crossed(levels: Sequence[Level]) -> Level:
    key = {name: value for level in levels for name, value in level.key.items()}
    return Level(key, prod(level.weight for level in levels))


def _read_margin(
    columns: Any, weights: Mapping[Any, float], read_domains: Callable[[Any], Domains]
) -> tuple[list[Level], pl.Schema]:
    """The standard's levels, matched to the data's by their labels, and their columns' types."""
    names = _as_tuple(columns)
    is_dict = isinstance(weights, Mapping)
    if not (names and is_dict and all(isinstance(name, str) for name in names)):
        raise SurveyError(f"{_USAGE}; got {columns!r} with a {type(weights).__name__}.")
    for label, weight in weights.items():
        check_number(f"The standard weight of {label!r}", weight, 0, ends="[)")
        if len(_as_tuple(label)) != len(names) or None in _as_tuple(label):
            raise SurveyError(f"{label!r} cannot be a level of {columns!r} in standardize.")
    if not any(weights.values()):
        raise SurveyError(f"No level of {columns!r} has a positive weight in standardize.")
    found = read_domains(list(names))
    labels = zip(names, zip(*map(_as_tuple, weights), strict=True), strict=True)
    given = Domains.read(frame_of(pl.Series(n, v, strict=False) for n, v in labels), names)
    places = given.regrouped(found).codes.tolist()
    if given.groups.count < len(weights):
        raise SurveyError(
            f"standardize gives a level of {columns!r} twice: {listing(weights, 12)}."
        )
    keys = found.keys.rows()
    pairs = list(zip(weights.items(), places, strict=True))
    problems = []
    if absent := [label for (label, weight), at in pairs if weight and at == NO_GROUP]:
        problems.append(f"no row has {listing(absent)}")
    others = [key for at, key in enumerate(keys) if at not in places and None not in key]
    if unlisted := [key if len(key) > 1 else key[0] for key in others]:
        problems.append(f"the standard lacks {listing(unlisted)}")
    if problems:
        raise SurveyError(
            f"The levels of {columns!r} do not match standardize: {', and '.join(problems)}. "
            "Label them alike, and give the weight 0 to a level that is to be left out."
        )
    levels = [
        Level(dict(zip(names, keys[at], strict=True)), float(weight))
        for (_, weight), at in pairs
        if weight
    ]
    return levels, found.keys.schema
