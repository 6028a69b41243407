"""From a regression's fit and its design to its `Inference`."""

from concurrent.futures import Executor

import numpy as np

from survey_rs._errors import counted, warn
from survey_rs._frames import Bools
from survey_rs._variance import Grouping
from survey_rs.regression.covariance import design_covariance, single_cluster_coefficients
from survey_rs.regression.defects import Aliasing
from survey_rs.regression.hypothesis import Hypothesis
from survey_rs.regression.inference import Inference
from survey_rs.regression.inputs import GlmInputs
from survey_rs.regression.leverage import CoefficientAdjustments
from survey_rs.regression.single_cluster import CERTAIN, SingleClusterTerms, sampling_units
from survey_rs.terms.labels import MultinomialLayout
from survey_rs.terms.layout import Layout


def infer(
    fitted: GlmInputs,
    layout: Layout,
    aliasing: Aliasing,
    progress: bool | None,
    executor: Executor | None,
    hidden: Bools | bool,
) -> Inference:
    """`fitted` has the fit as its offset. Nothing is said of the `hidden` columns."""
    scheme, everyone = fitted.training.scheme, Grouping.single(len(fitted.y))
    _, clusters, (df,) = scheme.sizes(everyone)
    covariance, adjustments = np.full((layout.width,) * 2, np.nan), None
    units, single = sampling_units(scheme), SingleClusterTerms.none(layout.width)
    if scheme.is_measurable(everyone, clusters)[0]:
        single = single_cluster_coefficients(layout, fitted, units)
        covariance = design_covariance(
            fitted, layout, aliasing, single.columns | hidden, progress, executor
        )
        if scheme.is_adjusted:
            factors = _factors(layout, aliasing, single)
            adjustments = CoefficientAdjustments.of(
                fitted, layout, aliasing, factors, covariance.diagonal(), df
            )
    if not (adjustments.df.any() if adjustments else df):
        warn(
            f"The rows used lie in {counted(clusters[0], 'cluster')}, which leaves no degrees "
            "of freedom. The intervals and p-values are null."
        )
    elif hidden is False and (note := single.note(layout, aliasing.estimable(layout))):
        warn(note)
    census = bool(units.max() == CERTAIN)
    count, rule = scheme.replicate_count, scheme.intervals
    return Inference(covariance, float(df), count, single, census, rule, adjustments)


def _factors(layout: Layout, aliasing: Aliasing, single: SingleClusterTerms) -> list[Hypothesis]:
    """The joint tests that have a reference: a category's level, or the outcome's label."""
    tests = (
        Hypothesis.of([position], layout, aliasing, single)
        for position, variable in enumerate(layout.variables)
        if layout.counts[position] > 1
        and (variable.is_category or isinstance(layout, MultinomialLayout))
    )
    return [test for test in tests if len(test.columns)]
