"""Finds and names what keeps coefficients from being estimated: aliasing and separation."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError, counted, listing
from survey_rs._frames import Bools, Floats
from survey_rs._jobs import thread_count
from survey_rs._models import Training
from survey_rs.regression.inputs import GlmInputs
from survey_rs.regression.linear import shortened
from survey_rs.terms.layout import Layout
from survey_rs.terms.term import MISSING

#: A column takes part in a direction if it has this share of the largest standardized entry.
#: An alias is exact but for rounding. A separating direction is only approached, so it is noisier.
ALIASED_SHARE = 1e-4
SEPARATED_SHARE = 1e-2
MAX_CULPRITS = 6
#: Only in a Cox model can a column vary, and yet be aliased on its own.
_IDLE = "is constant among the rows at risk of any event"


def sizes_along(layout: Layout, direction: Floats) -> Floats:
    """The entries of a change in the coefficients, in standard deviations of their columns."""
    return np.abs(direction) * np.where(layout.owners < 0, 1, layout.sds)


def involved(layout: Layout, direction: Floats, share: float) -> Bools:
    sizes = sizes_along(layout, direction)
    return sizes > share * sizes[layout.owners >= 0].max(initial=0)


@dataclass(frozen=True, eq=False)
class Aliasing:
    """Changes in the coefficients that change no fitted value, and a column to pin for each.

    Row i of `directions` is 1 at `pinned[i]`, and 0 at the other pinned columns.
    """

    directions: Floats
    pinned: list[int]

    @classmethod
    def of(cls, layout: Layout, found: list[list[float]]) -> Self:
        """Pins an indicator of nulls where one takes part, else the last column that does."""
        directions = np.array(found).reshape(-1, layout.width)
        pinned = []
        for row in range(len(directions)):
            parts = involved(layout, directions[row], ALIASED_SHARE)
            marks = parts & layout.marks_nulls
            pinned.append(column := int(np.flatnonzero(marks if marks.any() else parts)[-1]))
            unit = directions[row] / directions[row, column]
            directions -= np.outer(directions[:, column], unit)
            directions[row] = unit
        return cls(directions, pinned)

    def estimable(self, layout: Layout) -> Bools:
        estimable = (layout.owners < 0) | (layout.sds > 0)
        estimable[self.pinned] = False
        return estimable

    def shared(self, layout: Layout, tested: Bools) -> Bools:
        """The indicators of nulls that columns outside the `tested` ones help to determine."""
        shared = np.zeros(layout.width, bool)
        for direction in self.directions:
            parts = involved(layout, direction, ALIASED_SHARE)
            if (parts & ~tested & (layout.owners >= 0)).any():
                shared |= parts & layout.marks_nulls
        return shared

    def resolve(self, beta: Floats) -> Floats:
        """The equivalent coefficients, on the last axis, that are zero at the pinned columns."""
        return beta - beta[..., self.pinned] @ self.directions if self.pinned else beta

    def contrasts(self, rows: Floats) -> Floats:
        """For each row ℓ, the contrast of any equivalent β that equals ℓ'·resolve(β)."""
        if not self.pinned:
            return rows
        resolved = rows.copy()
        resolved[:, self.pinned] -= rows @ self.directions.T
        return resolved


def refuse_aliasing(layout: Layout, aliasing: Aliasing) -> None:
    """Indicators of nulls may coincide, as they are ours. The user's own columns may not."""
    varying = set(layout.touched(layout.sds > 0))
    if constant := [v.name for at, v in enumerate(layout.variables) if at not in varying]:
        raise SurveyError(
            f"{listing(constant)} cannot be told from the intercept: it is constant in the rows "
            "used. Leave it out of x."
        )
    relations = []
    for direction, column in zip(aliasing.directions, aliasing.pinned, strict=True):
        # Every equation has the same relations.
        if not layout.marks_nulls[column] and layout.equations[column] == 0:
            others = involved(layout, direction, ALIASED_SHARE) & (layout.owners >= 0)
            others[column] = False
            term, terms = layout.labels["term"][column], layout.labels["term"].filter(others)
            relation = f"is determined by {listing(terms.to_list())}"
            relations.append(f"{term!r} {relation if len(terms) else _IDLE}")
    if relations:
        more = f" (and {len(relations) - 3:,} more)" if len(relations) > 3 else ""
        raise SurveyError(
            f"The predictors are collinear in the rows used: {'; '.join(relations[:3])}{more}. "
            "Leave one of each set out of x, or merge levels."
        )


def describe_separation(inputs: GlmInputs, layout: Layout, direction: Floats) -> str:
    """Names the levels in which the outcome never leaves a bound, or else the variables."""
    training, name = inputs.training, inputs.training.outcome.name
    diverging = involved(layout, direction, SEPARATED_SHARE) & (layout.owners >= 0)
    positions = layout.touched(diverging)
    if training.events is not None:
        if spared := [text for position in positions for text in _no_events(training, position)]:
            return f"Monotone likelihood: there are no events where {shortened(spared, 5)}"
    elif inputs.family == "multinomial":
        if empty := [text for position in positions for text in _empty_cells(training, position)]:
            return f"Separation: {name!r} is never {shortened(empty, 5)}"
    elif pure := [text for position in positions for text in _pure_levels(training, position)]:
        return f"Separation: {name!r} never varies where {shortened(pure, 5)}"
    # Once the outcome is separated any variable can drift along, so find the few that suffice.
    sizes = layout.sizes(direction)
    strongest = sorted(positions, key=lambda position: -sizes[position])
    for count in range(1, min(len(positions), MAX_CULPRITS)):
        (*_, separated), _ = _core.fit_glm(inputs.select(strongest[:count]), thread_count())
        if separated:
            positions = sorted(strongest[:count])
            break
    if inputs.family == "cox":
        return (
            f"Monotone likelihood: {listing(layout.names(positions), MAX_CULPRITS)} can predict "
            "the order of the events perfectly in some or all of the rows"
        )
    # Among many equations, the variables alone would not show where to look.
    is_local = inputs.family == "multinomial" and diverging.sum() <= MAX_CULPRITS
    where = f", through {listing(layout.terms(diverging), MAX_CULPRITS)}" if is_local else ""
    return (
        f"Separation: {listing(layout.names(positions), MAX_CULPRITS)} can predict {name!r} "
        f"perfectly in some or all of the rows{where}"
    )


def _levels(training: Training, position: int) -> tuple[np.ndarray, Iterator[tuple[int, str]]]:
    """Each row's level of a variable, and the codes and descriptions of those that can be named."""
    predictors = training.predictors
    variable, values = predictors.variables[position], predictors.columns[position]
    if variable.is_category:
        labels = [*variable.levels, MISSING]
    elif variable.kind == "boolean":
        labels, values = ["false", "true", MISSING], np.nan_to_num(values, nan=2).astype(np.int64)
    else:
        labels, values = ["", MISSING], predictors.is_null(position)
    codes = np.minimum(values, len(labels) - 1, dtype=np.int64)
    return codes, (
        (code, f"{variable.name}={labels[code]} ({counted(int(rows), 'row')})")
        for code, rows in enumerate(np.bincount(codes))
        if rows and (labels[code] or variable.is_category)
    )


def _pure_levels(training: Training, position: int) -> list[str]:
    """The levels whose outcomes are all at its lower bound, or all at its upper one."""
    (codes, levels), y = _levels(training, position), training.y
    highest = len(training.labels) - 1 if training.labels else 1 if training.is_binary else np.inf
    above_lowest, below_highest = np.bincount(codes, y > 0), np.bincount(codes, y < highest)
    return [text for code, text in levels if not (above_lowest[code] and below_highest[code])]


def _no_events(training: Training, position: int) -> list[str]:
    codes, levels = _levels(training, position)
    events = np.bincount(codes, training.events)
    return [text for code, text in levels if not events[code]]


def _empty_cells(training: Training, position: int) -> list[str]:
    """The levels that lack some of the outcome's labels."""
    (codes, levels), labels = _levels(training, position), training.labels
    seen = np.zeros((codes.max() + 1, len(labels)), bool)
    seen[codes, training.y.astype(np.intp)] = True
    return [
        f"{' or '.join(map(repr, compress(labels, ~seen[code])))} where {text}"
        for code, text in levels
        if not seen[code].all()
    ]
