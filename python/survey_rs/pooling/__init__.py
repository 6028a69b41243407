"""`Imputed`: several completed copies of one design, whose estimates come back pooled."""

from survey_rs.pooling.imputed import Imputed

__all__ = ["Imputed"]
