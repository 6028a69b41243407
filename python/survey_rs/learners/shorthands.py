"""From what a user passes as `learner=` to a learner."""

from collections.abc import Callable
from typing import Any, TypeAlias

from survey_rs._errors import SurveyError, check_choice, listing
from survey_rs._models.learner import Learner
from survey_rs.learners.boosting import XGBoost
from survey_rs.learners.scikit import Scikit
from survey_rs.regression import GlmOptions, PenalizedOptions
from survey_rs.trees import ForestOptions, TreeOptions

#: A shorthand, a `Learner`, or a scikit-learn estimator that takes `sample_weight`.
LearnerLike: TypeAlias = str | Learner | Any

SHORTHANDS: dict[str, Callable[[], Learner]] = {
    "xgboost": XGBoost,
    "glm": GlmOptions,
    "scad": PenalizedOptions,
    "tree": TreeOptions,
    "forest": ForestOptions,
}


def resolve(learner: LearnerLike, role: str = "learner") -> Learner:
    if isinstance(learner, Learner):
        return learner
    if isinstance(learner, str):
        check_choice(role, learner, SHORTHANDS)
        return SHORTHANDS[learner]()
    if isinstance(learner, type):
        raise SurveyError(f"{role} is a class. Pass an instance: {learner.__name__}().")
    if hasattr(learner, "fit") and hasattr(learner, "get_params"):
        return Scikit(learner)
    raise SurveyError(
        f"{role} must be one of {listing(SHORTHANDS)}, a learner from sv.learners or a "
        f"scikit-learn estimator; got {type(learner).__name__}."
    )
