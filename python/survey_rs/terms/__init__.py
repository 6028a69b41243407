"""From encoded predictors to the columns of a model: their layout, and products with them."""

from survey_rs.terms.layout import Layout
from survey_rs.terms.matrix import ModelMatrix

__all__ = ["Layout", "ModelMatrix"]
