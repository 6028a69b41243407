"""Unfitted models, for the functions that fit one many times."""

from survey_rs.learners.boosting import XGBoost
from survey_rs.learners.protocol import Learner

__all__ = ["Learner", "XGBoost"]
