"""`Estimate`, from which come all intervals, tests and tidy tables."""

from survey_rs._inference.domains import Domains
from survey_rs._inference.estimate import Estimate, covariance
from survey_rs._inference.grouped import GroupedRows
from survey_rs._inference.parts import Part
from survey_rs._inference.tables import MAX_RESULT_ROWS, Labelled, inferences, tidy

__all__ = [
    "MAX_RESULT_ROWS",
    "Domains",
    "Estimate",
    "GroupedRows",
    "Labelled",
    "Part",
    "covariance",
    "inferences",
    "tidy",
]
