"""Cross-fitted predictions of an outcome, for analyses that need them from any method."""

import numpy as np

from survey_rs._models.learner import RunOptions
from survey_rs.nonprob.estimators import ImputingEstimator
from survey_rs.nonprob.matching import Predicted
from survey_rs.nonprob.observed import VolunteerColumns
from survey_rs.nonprob.outcomes import Model
from survey_rs.regression import GlmOptions


def proxies_of(observed: VolunteerColumns) -> list[Predicted]:
    """One per level, from the method's own model unless it has none, or that knows the groups.

    A GLM on the other predictors then stands in.
    """
    outcome, samples = observed.outcomes[0], observed.samples.without(observed.membership.inputs)
    model = observed.imputation.model if isinstance(observed, ImputingEstimator) else None
    columns = [outcome.column(level) for level in range(outcome.width)]
    if not samples.predictors.variables:
        zeros = np.zeros(samples.height), np.zeros(len(samples.reference_weights))
        return [Predicted(column, *zeros) for column in columns]
    if model is None or samples.predictors.names != model.samples.predictors.names:
        model = Model.fit(samples, outcome, lambda _: GlmOptions(), RunOptions(progress=False))
    return list(map(Predicted, columns, model.held_out, model.imputed))
