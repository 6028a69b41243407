"""Polars columns to arrays and back. Every entry point reads its input through here."""

from survey_rs._frames.arrays import Bools, Codes, Floats, Indices, frame_of, to_series, without_nan
from survey_rs._frames.expressions import evaluate
from survey_rs._frames.levels import check_exact_codes, cross, factorize, label_strings
from survey_rs._frames.numbers import read_and_sum, read_numbers, read_weights
from survey_rs._frames.points import Points, read_cutoffs, read_points
from survey_rs._frames.predictors import MAX_COLUMNS, Predictors, Unseen, read_variable
from survey_rs._frames.tables import (
    Columns,
    FrameLike,
    Outcome,
    as_frame,
    collect,
    column,
    column_names,
    exact,
    inputs_of,
)
from survey_rs._frames.text import missing_markers
from survey_rs._frames.variables import MAX_LEVELS, Variable, is_text, plain_variables, raw_columns

__all__ = [
    "MAX_COLUMNS",
    "MAX_LEVELS",
    "Bools",
    "Codes",
    "Columns",
    "Floats",
    "FrameLike",
    "Indices",
    "Outcome",
    "Points",
    "Predictors",
    "Unseen",
    "Variable",
    "as_frame",
    "check_exact_codes",
    "collect",
    "column",
    "column_names",
    "cross",
    "evaluate",
    "exact",
    "factorize",
    "frame_of",
    "inputs_of",
    "is_text",
    "label_strings",
    "missing_markers",
    "plain_variables",
    "raw_columns",
    "read_and_sum",
    "read_cutoffs",
    "read_numbers",
    "read_points",
    "read_variable",
    "read_weights",
    "to_series",
    "without_nan",
]
