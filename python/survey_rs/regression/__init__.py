"""Survey-weighted regression: plain, and with variable selection."""

from survey_rs.regression.glm import Glm, fit_glm, solve_glm
from survey_rs.regression.matrix import ModelMatrix

__all__ = ["Glm", "ModelMatrix", "fit_glm", "solve_glm"]
