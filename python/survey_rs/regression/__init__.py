"""Survey-weighted regression: plain, and with variable selection."""

from survey_rs.regression.glm import Glm, fit_glm, solve_glm
from survey_rs.regression.penalized import Penalized
from survey_rs.regression.selection import fit_penalized, solve_penalized
from survey_rs.regression.stability import Stability

__all__ = [
    "Glm",
    "Penalized",
    "Stability",
    "fit_glm",
    "fit_penalized",
    "solve_glm",
    "solve_penalized",
]
