"""Unfitted models, for the functions that fit one many times."""

from survey_rs._models.learner import Learner
from survey_rs.learners.assisted import ModelAssisted, model_assisted
from survey_rs.learners.boosting import XGBoost
from survey_rs.learners.dependence import partial_dependence
from survey_rs.learners.nonresponse import adjust_nonresponse
from survey_rs.learners.validation import cross_validate
from survey_rs.learners.variable_importance import importance
from survey_rs.regression import GlmOptions as Glm
from survey_rs.regression import PenalizedOptions as Penalized
from survey_rs.trees import ForestOptions as Forest
from survey_rs.trees import TreeOptions as Tree

__all__ = [
    "Forest",
    "Glm",
    "Learner",
    "ModelAssisted",
    "Penalized",
    "Tree",
    "XGBoost",
    "adjust_nonresponse",
    "cross_validate",
    "importance",
    "model_assisted",
    "partial_dependence",
]
