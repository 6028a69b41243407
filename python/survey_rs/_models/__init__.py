"""What every fitted model shares: its training data, prediction, display and saving."""

from survey_rs._models.base import FittedModel
from survey_rs._models.training import Training, as_design, prepare
from survey_rs._summary import Summarized, Summary

__all__ = ["FittedModel", "Summarized", "Summary", "Training", "as_design", "prepare"]
