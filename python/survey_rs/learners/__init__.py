"""Unfitted models, for the functions that fit one many times."""

from survey_rs.learners.boosting import XGBoost
from survey_rs.learners.own import Forest, Glm, Tree
from survey_rs.learners.protocol import Learner

__all__ = ["Forest", "Glm", "Learner", "Tree", "XGBoost"]
