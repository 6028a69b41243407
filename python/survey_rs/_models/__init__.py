"""What every fitted model shares: its training data, prediction, display and saving."""

from survey_rs._models.base import FittedModel
from survey_rs._models.summary import Summarized, Summary
from survey_rs._models.training import Training, as_design, prepare

__all__ = ["FittedModel", "Summarized", "Summary", "Training", "as_design", "prepare"]
