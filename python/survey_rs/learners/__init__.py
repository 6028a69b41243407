"""Unfitted models, for the functions that fit one many times."""

from survey_rs.learners.assisted import ModelAssisted, model_assisted
from survey_rs.learners.boosting import XGBoost
from survey_rs.learners.dependence import partial_dependence
from survey_rs.learners.own import Forest, Glm, Penalized, Tree
from survey_rs.learners.protocol import Learner
from survey_rs.learners.validation import cross_validate

__all__ = [
    "Forest",
    "Glm",
    "Learner",
    "ModelAssisted",
    "Penalized",
    "Tree",
    "XGBoost",
    "cross_validate",
    "model_assisted",
    "partial_dependence",
]
