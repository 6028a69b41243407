"""A regression's mean at any rows, with its error. It needs no respondent's row."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import polars as pl

from survey_rs._frames import Bools, Floats, Predictors, Variable, to_series
from survey_rs._inference import Estimate, Part, inferences, intervals
from survey_rs._models import Training
from survey_rs.regression.defects import Aliasing
from survey_rs.regression.families import Family
from survey_rs.regression.inference import Inference
from survey_rs.regression.inputs import GlmInputs
from survey_rs.regression.means import Means
from survey_rs.terms.labels import OrdinalLayout
from survey_rs.terms.layout import Layout
from survey_rs.terms.matrix import Numbers, dense
from survey_rs.terms.response import naming_event, several_labels

#: Rows are taken in batches whose arrays stay in the cache, unless those would be very few.
BATCH_CELLS, MIN_BATCH_ROWS = 1 << 18, 256


class FittedGlm(Protocol):
    """What means and margins read of a `Glm`."""

    @property
    def outcome(self) -> Variable: ...
    @property
    def layout(self) -> Layout: ...
    @property
    def estimates(self) -> Floats: ...
    @property
    def aliasing(self) -> Aliasing: ...
    @property
    def _family(self) -> Family: ...
    @property
    def _inference(self) -> Inference: ...
    def _rows(self, method: str) -> Training: ...
    def _glm_inputs(self, method: str) -> GlmInputs: ...
    def _means(self, used: Predictors, offset: Floats | float) -> Means: ...


def levels_of(outcome: Variable) -> tuple[str | None, ...]:
    """What each of a model's means is the share of: every label, the event, or nothing."""
    return several_labels(outcome) or outcome.levels[-1:] or (None,)


def bounds_of(model: FittedGlm) -> intervals.Bounds:
    """An interval for a mean is symmetric on the scale of the link."""
    family = model._family
    if family.is_linear:
        return intervals.symmetric
    return intervals.logistic if family.layout or family.highest == 1 else intervals.logarithmic


def predicted_means(model: FittedGlm, rows: Predictors, offset: Floats | float) -> Estimate:
    """An entry for each row and level, whose variance is g'Σg for its gradient g."""
    known, layout = model._inference, model.layout
    levels = len(levels_of(model.outcome))
    # Of a pooled fit, each imputed copy's deviations are carried along.
    between = np.empty((0, layout.width)) if known.between is None else known.between
    covariance = _Covariance.of(layout, known.covariance)
    allowances = _Allowances.of(model, covariance)
    # Where the adjusted rule leaves no coefficient any degrees of freedom, no mean has them.
    plain_df = 0 if known.adjustments and _measured(model).any() else known.df
    figures = [np.empty((4 + len(between), 0))]
    size = max(BATCH_CELLS // (levels * (layout.width + levels)), MIN_BATCH_ROWS // levels, 1)
    for start in range(0, rows.height, size):
        chosen = np.arange(start, min(start + size, rows.height), dtype=np.uint32)
        own = rows.take(chosen)
        means = model._means(own, np.broadcast_to(offset, rows.height)[chosen])
        columns = dense([Numbers(np.ones(own.height)), *means.matrix.blocks], own.height)
        slopes = np.array([means.slopes(outcome) for outcome in range(levels)]).transpose(2, 0, 1)
        variances = _quadratic(slopes, covariance.of_predictors(columns))
        variances[known.single_cluster.rows(layout, own, range(len(layout.variables)))] = np.nan
        adjustments = np.multiply.outer([1, plain_df], np.ones(variances.shape))
        if allowances:
            adjustments = allowances.at(columns, slopes)
        spread = [np.einsum("rop,pr->ro", slopes, means.along(step)) for step in between]
        own_figures = [means.values, variances, *adjustments, *spread]
        figures.append(np.array([each.ravel() for each in own_figures]))
    values, variances, inflations, df, *deviations = np.hstack(figures)
    part = Part(
        variances, np.where(np.isnan(variances), np.nan, df), adjusted=variances * inflations
    )
    parts = replace(known, between=np.array(deviations) if deviations else None).parts(part)
    return Estimate.of(values, parts, bounds_of(model))


def means_table(estimate: Estimate, outcome: Variable, confidence: float) -> pl.DataFrame:
    columns = inferences(estimate, confidence) | {"df": estimate.df}
    table = pl.DataFrame([to_series(*column) for column in columns.items()])
    if not (labels := several_labels(outcome)):
        return naming_event(table, outcome)
    row, level = np.divmod(np.arange(table.height), len(labels))
    return pl.DataFrame({"row": row, "level": pl.Series(labels).gather(level)}).hstack(table)


def _measured(model: FittedGlm) -> Bools:
    return model.aliasing.estimable(model.layout) & ~model._inference.single_cluster.columns


def _quadratic(slopes: Floats, covariances: Floats) -> Floats:
    """s'Cs by row and outcome, from slopes s in the linear predictors and their covariance C."""
    if slopes.shape[-1] == 1:
        return (slopes[..., 0] ** 2 * covariances[..., 0]).clip(0)
    return np.einsum("rop,rop->ro", slopes @ covariances, slopes).clip(0)


@dataclass(frozen=True, eq=False)
class _Covariance:
    """That of the coefficients, arranged to give that of any row's linear predictors."""

    #: By column, equation, equation and column.
    of_effects: Floats
    #: For an ordinal model: the thresholds' own, and theirs with each column's effect.
    of_thresholds: tuple[Floats, Floats] | None = None

    @classmethod
    def of(cls, layout: Layout, covariance: Floats) -> Self:
        width = layout.plain.width
        if not isinstance(layout, OrdinalLayout):
            blocks = covariance.reshape(2 * (layout.width // width, width))
            return cls(np.ascontiguousarray(blocks.transpose(1, 0, 2, 3)))
        # The column of ones has no effect of its own.
        count = layout.width - width + 1
        of_effects = np.pad(covariance[count:, count:], (1, 0))[:, None, None]
        shared = np.pad(covariance[count:, :count], ((1, 0), (0, 0)))
        return cls(of_effects, (covariance[:count, :count], shared))

    @cached_property
    def _by_pairs(self) -> Floats:
        """A row for each pair of columns, and a column for each pair of equations."""
        return self.of_effects.transpose(0, 3, 1, 2).reshape(len(self.of_effects) ** 2, -1)

    def of_predictors(self, columns: Floats) -> Floats:
        """A matrix for each row of `columns`."""
        width, equations = self.of_effects.shape[:2]
        if equations**2 > width:
            # Each row's products of columns are fewer than what multiplying one side would leave.
            products = (columns[:, :, None] * columns[:, None]).reshape(len(columns), -1)
            found = products @ self._by_pairs
        else:
            half = self.of_effects.reshape(width, -1).T @ columns.T
            found = np.einsum("ecr,cr->re", half.reshape(-1, width, len(columns)), columns.T)
        found = found.reshape(-1, equations, equations)
        if self.of_thresholds is None:
            return found
        own, shared = self.of_thresholds
        crossed = columns @ shared
        return found + own - crossed[:, None] - crossed[..., None]


@dataclass(frozen=True, eq=False)
class _Allowances:
    """A mean's factor on its variance, and its degrees of freedom, from the coefficients' own.

    A mean is that of the average row, plus each column's departure times its coefficient. Each
    counts by its variance. The average row is known as well as any coefficient is.
    """

    average_row: Floats
    #: The covariance of its linear predictors, and its factor and 1/√df.
    average_covariance: Floats
    average_figures: Floats
    #: By equation and column: the coefficient's variance, then that times each of the two figures.
    by_column: Floats

    @classmethod
    def of(cls, model: FittedGlm, covariance: _Covariance) -> Self | None:
        known, layout, measured = model._inference, model.layout, _measured(model)
        if known.adjustments is None or not known.adjustments.df[measured].any():
            return None
        inflations, df = known.adjustments.inflations, known.adjustments.df
        figures = np.array([np.ones(layout.width), inflations, df.clip(1) ** -0.5])
        by_column = np.zeros((3, layout.equations[-1] + 1, layout.plain.width))
        counted = measured & (layout.owners >= 0)
        weighted = figures * known.covariance.diagonal()
        by_column[:, layout.equations[counted], layout.columns[counted]] = weighted[:, counted]
        row = np.append(1, layout.plain.means[1:])
        best = figures[1:, measured].min(1)
        return cls(row, covariance.of_predictors(row[None]), best, by_column)

    def at(self, columns: Floats, slopes: Floats) -> Floats:
        """The factors and the degrees of freedom, each by row and outcome."""
        equations, width = self.by_column.shape[1:]
        sums = self.by_column.reshape(-1, width) @ np.square(columns - self.average_row).T
        # All an ordinal model's predictors share one equation.
        in_equations = slopes if slopes.shape[-1] == equations else slopes.sum(-1, keepdims=True)
        by_equation = sums.reshape(3, equations, -1)
        total, *weighted = np.einsum("fer,roe->fro", by_equation, np.square(in_equations))
        of_average = _quadratic(slopes, self.average_covariance)
        # With no variance at all, as in a census, the average row has it.
        of_average += total + of_average == 0
        inflations, inverse_roots = (
            (own + of_average * figure) / (total + of_average)
            for own, figure in zip(weighted, self.average_figures, strict=True)
        )
        return np.array([inflations, inverse_roots**-2.0])
