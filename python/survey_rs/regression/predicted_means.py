"""A regression's mean at any rows, with its error. It needs no respondent's row."""

from dataclasses import replace
from typing import Protocol

import numpy as np
import polars as pl

from survey_rs._frames import Floats, Predictors, Variable, to_series
from survey_rs._inference import Estimate, Part, inferences, intervals
from survey_rs._models import Training
from survey_rs._variance import batches
from survey_rs.regression.defects import Aliasing
from survey_rs.regression.families import Family
from survey_rs.regression.inference import Inference
from survey_rs.regression.inputs import GlmInputs
from survey_rs.regression.means import Means
from survey_rs.terms.layout import Layout
from survey_rs.terms.response import naming_event, several_labels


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
    figures = [np.empty((4 + len(between), 0))]
    for batch in batches(rows.height, 4 * levels * max(layout.width, 1)):
        chosen = np.arange(batch.start, batch.stop, dtype=np.uint32)
        own = rows.take(chosen)
        means = model._means(own, np.broadcast_to(offset, rows.height)[chosen])
        gradients = means.gradients().reshape(-1, layout.width)
        variances = _variances(gradients, known.covariance)
        lacking = known.single_cluster.rows(layout, own, range(len(layout.variables)))
        variances[np.repeat(lacking, levels)] = np.nan
        own_figures = [means.values.ravel(), variances, *_adjustments(model, gradients)]
        figures.append(np.vstack([*own_figures, between @ gradients.T]))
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


def _variances(gradients: Floats, covariance: Floats) -> Floats:
    return np.einsum("ej,ej->e", gradients @ covariance, gradients).clip(0)


def _adjustments(model: FittedGlm, gradients: Floats) -> tuple[Floats, Floats]:
    """The factors on the variances, and the degrees of freedom, from the coefficients' own.

    A mean is that of the average row, plus each column's departure times its coefficient. Each
    counts by its variance. The average row is known as well as any coefficient is.
    """
    known, layout = model._inference, model.layout
    measured = model.aliasing.estimable(layout) & ~known.single_cluster.columns
    if known.adjustments is None or not measured.any():
        return np.ones(len(gradients)), np.full(len(gradients), known.df)
    # The slope in each equation is the gradient in its intercept, or minus those in the thresholds.
    slopes = gradients[:, layout.owners < 0]
    if layout.split(model.estimates)[1] is not None:
        slopes = -slopes.sum(1, keepdims=True)
    departures = (gradients - slopes[:, layout.equations] * layout.means) * (layout.owners >= 0)
    of_columns = (departures**2 * known.covariance.diagonal())[:, measured]
    sizes = np.column_stack([of_columns, _variances(gradients - departures, known.covariance)])
    # With no variance at all, as in a census, the average row has it.
    sizes[:, -1] += sizes.sum(1) == 0
    shares = sizes / sizes.sum(1, keepdims=True)
    inflations, df = known.adjustments.inflations[measured], known.adjustments.df[measured]
    if not df.any():
        return np.ones(len(gradients)), np.zeros(len(gradients))
    inverse_roots = np.append(df, df.max()).clip(1) ** -0.5
    return shares @ np.append(inflations, inflations.min()), (shares @ inverse_roots) ** -2.0
