"""Survey-weighted regression: plain, and with variable selection."""

from survey_rs.regression.fitting import GlmOptions, fit_cox, fit_glm
from survey_rs.regression.glm import Glm
from survey_rs.regression.penalized import Penalized
from survey_rs.regression.selection import PenalizedOptions, fit_penalized
from survey_rs.regression.stability import Stability

__all__ = [
    "Glm",
    "GlmOptions",
    "Penalized",
    "PenalizedOptions",
    "Stability",
    "fit_cox",
    "fit_glm",
    "fit_penalized",
]
