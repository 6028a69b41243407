"""The effect of a binary treatment, where the columns that explain who gets it are known."""

from survey_rs.effects.fitting import effect
from survey_rs.effects.result import Effect

__all__ = ["Effect", "effect"]
