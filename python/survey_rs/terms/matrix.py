"""A model matrix over encoded predictors, which is multiplied but never stored."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames import Codes, Floats, Predictors, Variable
from survey_rs._jobs import thread_count
from survey_rs.terms.layout import Layout, core_columns, with_nulls

#: The most columns whose cross-products are held at once.
MAX_COEFFICIENTS = 4_000


@dataclass
class Slots:
    """The core's form of the matrix, where a category has a slot for every level.

    A further slot holds the rows at the average: unseen levels, and nulls with no indicator.
    """

    height: int
    columns: list[Floats | tuple[Codes, int]] = field(default_factory=list)
    #: Per variable: the value for a null, whether nulls have an indicator, a centre and a scale.
    readings: list[tuple[float | None, bool, float, float]] = field(default_factory=list)
    width: int = 1
    #: Per column of the layout: its own slot, and its variable's slot for the average, else 0.
    own: list[int] = field(default_factory=lambda: [0])
    average: list[int] = field(default_factory=lambda: [0])

    def add_number(self, values: Floats, reading: tuple[float | None, bool, float, float]) -> None:
        count = 1 + reading[1]
        self.columns.append(values)
        self.readings.append(reading)
        self.own += range(self.width, self.width + count)
        self.average += [0] * count
        self.width += count

    def add_category(self, codes: Codes, levels: int, indicated: bool) -> None:
        if indicated:
            # The core puts every large code in the last slot, which here is for nulls alone.
            codes = np.where(codes == _core.UNSEEN, np.uint16(levels), codes)
        own = [*range(levels), *[levels + 1] * indicated][1:]
        self.columns.append((codes, levels + 1 + indicated))
        self.readings.append((None, indicated, 0.0, 1.0))
        self.own += [self.width + slot for slot in own]
        self.average += [self.width + levels] * len(own)
        self.width += levels + 1 + indicated


@dataclass(frozen=True, eq=False)
class ModelMatrix:
    """X, with the columns of `layout` and the rows of `predictors`.

    An unseen level, or a null without an indicator, takes the layout's column means.
    """

    layout: Layout
    predictors: Predictors
    #: Whether numbers are centred and scaled by the layout's moments. Indicators stay 0 or 1.
    standardized: bool = False

    @classmethod
    def learn(cls, predictors: Predictors, weights: Floats | None = None) -> Self:
        """A standardized matrix, with an indicator for each variable that has nulls.

        A constant number is a column of zeros. So is a level with no rows.
        """
        shares = np.ones(predictors.height) if weights is None else weights
        shares = shares / shares.sum()
        indicated = with_nulls(predictors)
        columns = core_columns(predictors, indicated)
        moments = _core.column_moments(columns, indicated, shares, thread_count())
        return cls(Layout.of(predictors.variables, indicated, moments), predictors, True)

    def on(self, predictors: Predictors) -> Self:
        """The same columns, for other rows that were encoded with the same variables."""
        return replace(self, predictors=predictors)

    @property
    def width(self) -> int:
        return self.layout.width

    def times(self, beta: Floats) -> Floats:
        """X·β."""
        slots = self._slots
        effects = np.bincount(slots.average, self._shares * beta, slots.width).astype(np.float64)
        effects[slots.own] = beta
        return _core.matrix_times(slots, effects, thread_count())

    def transposed(self, values: Floats) -> Floats:
        """X'v."""
        values = np.ascontiguousarray(values, np.float64)
        return self._by_column(_core.matrix_transposed(self._slots, values, thread_count()))

    def gram(self, weights: Floats) -> Floats:
        """X'·diag(w)·X. The weights may be negative."""
        check_width(self.layout.variables, self.layout.counts)
        weights = np.ascontiguousarray(weights, np.float64)
        sums = _core.matrix_gram(self._slots, weights, thread_count())
        return self._by_column(self._by_column(sums).T)

    def _by_column(self, sums: Floats) -> Floats:
        return sums[..., self._slots.own] + self._shares * sums[..., self._slots.average]

    @cached_property
    def _shares(self) -> Floats:
        return np.where(np.array(self._slots.average) > 0, self.layout.means, 0.0)

    @cached_property
    def _slots(self) -> Slots:
        layout, slots = self.layout, Slots(self.predictors.height)
        for position, variable in enumerate(layout.variables):
            values, indicated = self.predictors.columns[position], layout.indicated[position]
            if variable.is_category:
                slots.add_category(values, len(variable.levels), indicated)
                continue
            mean, spread = (m[layout.starts[position]] for m in (layout.means, layout.spreads))
            centre, scale = (mean, spread and 1 / spread) if self.standardized else (0.0, 1.0)
            fill = mean if self.predictors.has_nulls[position] else None
            slots.add_number(values, (fill, indicated, centre, scale))
        return slots


def check_width(variables: tuple[Variable, ...], counts: np.ndarray) -> None:
    """Refuses more columns than can be fitted together."""
    if (total := 1 + int(counts.sum())) > MAX_COEFFICIENTS:
        widest = int(counts.argmax())
        raise SurveyError(
            f"The model has {total:,} coefficients, {counts[widest]:,} of them for "
            f"{variables[widest].name!r}; the limit is {MAX_COEFFICIENTS:,}. Leave out an "
            "identifier, merge levels, or choose among the variables with fit_penalized."
        )
