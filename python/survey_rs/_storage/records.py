"""What a saved model holds: the current format, field by field.

A record is a dict of plain values, tuples, arrays and tables. Once a release has written these
fields, any change to them needs a new version and a migration.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import polars as pl

from survey_rs._storage.codec import Array, Nullable, Tagged
from survey_rs._storage.expressions import CALLS, LITERALS

Record: TypeAlias = dict[str, Any]

FLOATS, MATRIX = Array(("float64",)), Array(("float64",), (2,))
#: A matrix, with a column per label, if the outcome has three or more.
BY_LABEL = Array(("float64",), (1, 2))
NUMBERS = Array(
    ("float64", "float32", "int64", "int32", "int16", "int8", "uint32", "uint16", "uint8")
)
BOOLS, CODES, INDICES = Array(("bool",)), Array(("uint16",)), Array(("uint32",))
#: The rule for intervals and tests. "classic" takes clusters minus strata degrees of freedom.
INTERVALS = {"adjusted", "classic", "nchs"}

VARIABLE = {
    "name": str,
    "kind": {"number", "boolean", "date", "duration", "time", "category"},
    # Of an outcome's two levels, the last is its event.
    "levels": [str],
    "float_bits": Nullable(int),
    # Empty for dates that have none. Like `float_bits`, it is null where it is not known.
    "time_zone": Nullable(str),
}
#: One step of an expression, in postfix order. A literal's table has one column, `value`.
STEP = Tagged(
    {
        "column": {"name": str},
        "call": {"name": set(CALLS)},
        **{kind: {"values": pl.DataFrame} for kind in LITERALS},
    }
)
PREDICTOR = VARIABLE | {"expression": Nullable([STEP]), "inputs": [VARIABLE]}
#: A spline or an interaction. A factor with knots is a spline. The means are those of the columns.
FACTOR = PREDICTOR | {"knots": [float], "means": [float]}
TERM = {"factors": [FACTOR], "means": [float], "covariance": MATRIX}

# Designs

STAGE = {
    # Each row's unit, unless the rows are the units, and each unit's stratum.
    "units": Nullable(INDICES),
    "strata": INDICES,
    # Per stratum: the sampling fraction, and the product of those of the earlier stages.
    "fractions": FLOATS,
    "earlier_fractions": FLOATS,
    "unit_factors": Nullable(FLOATS),
}
MARGIN = Tagged(
    {
        "numbers": {"values": FLOATS},
        # With `nulls`, a code past the last level is a row that lacks the margin.
        "levels": {"values": CODES, "count": int, "nulls": bool},
    }
)
# Each step has the whole sample's weights before it, as `start`.
CALIBRATION = {
    "start": FLOATS,
    "method": {"raking", "linear"},
    # Each row's cell; one past the last leaves its weight alone. A margin has a value per cell.
    "cells": INDICES,
    "margins": [MARGIN],
    # Per column of the margins. The totals run wave after wave.
    "names": [str],
    "totals": FLOATS,
    "bounds": [float],
    "variables": [str],
    "wave_names": [str],
    "wave_starts": [int],
}
NONRESPONSE = {
    "start": FLOATS,
    # With k rules: a respondent's cell, or k more for a nonrespondent, or 2k if ineligible, or else
    # 2k + 1.
    "status": INDICES,
    "rules": [str],
    "learner": str,
    "variables": [str],
}
# A row whose wave is `count` keeps its weight.
TRIMMING = {"start": FLOATS, "waves": INDICES, "count": int, "lower": float, "upper": float}
PUBLISHED = {
    "method": str,
    # Before any step.
    "columns": [NUMBERS],
    "scales": FLOATS,
    "center": {"estimate", "mean"},
    "df": Nullable(float),
}
DESIGN = {
    "stages": [STAGE],
    "stratum_labels": [str],
    "single_cluster": {"raise", "certainty", "adjust", "average"},
    # The domain, unless it is the whole sample.
    "rows": Nullable(INDICES),
    # Of the whole sample, after every step.
    "weights": FLOATS,
    "steps": [
        Tagged({"calibration": CALIBRATION, "nonresponse": NONRESPONSE, "trimming": TRIMMING})
    ],
    "variance": Tagged(
        {
            "linearization": {},
            "bootstrap": {"replicates": int, "seed": int},
            "jackknife": {},
            "published": PUBLISHED,
        }
    ),
    "intervals": INTERVALS,
}

# Every model

MICRODATA = {
    "y": FLOATS,
    # Of the outcome in the whole sample, which these rows may not show.
    "is_binary": bool,
    "columns": [Array(("float64", "uint16"))],
    "offset": Nullable(FLOATS),
    # If `y` is a time, whether the event ended it.
    "events": Nullable(BOOLS),
    "design": DESIGN,
}
MODEL = {
    "outcome": VARIABLE,
    "variables": [PREDICTOR | {"term": Nullable(TERM)}],
    "microdata": Nullable(MICRODATA),
}

# Trees and forests

TREE_OPTIONS = {
    "min_leaf": int,
    "min_gain": float,
    "fallback": {"median", "stop"},
    "max_depth": Nullable(int),
    "clip": Nullable(float),
    "ordinal": [str],
}
NODES = {
    # Per node, in preorder. A leaf's column is −1.
    "columns": Array(("int32",)),
    # Per split.
    "thresholds": FLOATS,
    "flags": Array(("uint8",)),
    "level_counts": CODES,
    # The levels that each split sends to its lighter child, one split after another.
    "levels": CODES,
    # How many labels the outcome has, if three or more; else zero.
    "labels": int,
    # Per leaf: its mean, or a share for each label.
    "predictions": FLOATS,
}
NODE_FIGURES = {
    "rows": Array(("int64",)),
    "weights": FLOATS,
    "estimates": BY_LABEL,
    "gains": FLOATS,
    "cuts": FLOATS,
}
LEAF_ERRORS = {
    "se": BY_LABEL,
    "lower": BY_LABEL,
    "upper": BY_LABEL,
    "corrected": Nullable(BY_LABEL),
    "problem": Nullable(str),
    "intervals": INTERVALS,
    "reliability": Nullable([{"present", "review", "suppress"}]),
}
DIAGNOSTICS = {"dense_share": float, "norms": pl.DataFrame, "leaves": pl.DataFrame}
TREE = MODEL | {
    "options": TREE_OPTIONS,
    "nodes": NODES,
    "figures": NODE_FIGURES,
    "sum_of_squares": float,
    "is_pruned": bool,
    # An honest tree's `microdata` is the half that it was estimated on, and this the other.
    "is_honest": bool,
    "growing": Nullable(MICRODATA),
    "pruning": Nullable(pl.DataFrame),
    # With microdata, these two may be left to be worked out.
    "errors": Nullable(LEAF_ERRORS),
    "diagnostics": Nullable(DIAGNOSTICS),
    # Per variable, its gain; NaN if unknown. With microdata, this too may be left.
    "importance": Nullable(FLOATS),
}
FOREST_FIGURES = {
    "trees": int,
    "max_features": int,
    "n": int,
    "smallest_leaf": int,
    "gains": FLOATS,
    "oob_error": Nullable(float),
    "oob_r2": Nullable(float),
    # It says which clusters each tree lacked, so its random streams are part of the format.
    "seed": Nullable(int),
}
FOREST = MODEL | {"options": TREE_OPTIONS, "nodes": NODES, "figures": FOREST_FIGURES}

# Regressions

REGRESSION = MODEL | {
    # Per variable, whether it has a column for its nulls. Then the moments of each column.
    "indicated": [bool],
    "means": FLOATS,
    "standard_deviations": FLOATS,
    "family": {"gaussian", "binomial", "poisson", "multinomial", "ordinal", "cox"},
    # Of a Cox model: what its event is, and how many rows had it.
    "status": Nullable(str),
    "event_count": int,
    # Of three or more labels, each one's share of the weight.
    "label_shares": Nullable(FLOATS),
    "missing": {"drop", "indicator"},
    "offset": Nullable(str),
    "n": int,
    "dropped": int,
    "is_binary": bool,
    # The variables of a contrast that rests on one or two respondents; null if that is not known.
    "isolating": Nullable([str]),
}
ADJUSTMENTS = {
    # Per column: the factor on its variance and its degrees of freedom, alone and in a joint test.
    "inflations": FLOATS,
    "df": FLOATS,
    "joint_inflations": FLOATS,
    "joint_df": FLOATS,
    "working": MATRIX,
}
INFERENCE = {
    "covariance": MATRIX,
    "df": float,
    "replicates": int,
    "census": bool,
    "intervals": INTERVALS,
    # Per column: whether its rows, or those of its reference level, lie in one cluster.
    "in_one_cluster": BOOLS,
    "reference_in_one_cluster": BOOLS,
    "adjustments": Nullable(ADJUSTMENTS),
    # Of a pooled fit, a row per imputed copy. Their cross-products are a part of the covariance.
    "between": Nullable(MATRIX),
}
GLM = REGRESSION | {
    "estimates": FLOATS,
    "aliasing": {"directions": MATRIX, "pinned": [int]},
    "confidence": float,
    "inference": Nullable(INFERENCE),
}
REFIT = GLM | {
    "selection": {
        "picked": [int],
        "controls": [int],
        "multiplicity": float,
        "adjusters": int,
        "omitted": [str],
    },
    "wider_estimates": FLOATS,
    "wider_inference": INFERENCE,
    "wider": Nullable(GLM),
}
PATH_OPTIONS = {
    "penalty": {"scad", "lasso", "mcp", "bridge"},
    "shape": float,
    "keep": [int],
    "lambdas": Nullable([float]),
    "n_lambdas": int,
    "tol": float,
}
CRITERION = {"scale": float, "logarithmic": bool, "prices": FLOATS, "cap": int, "refits": bool}
TUNING = {
    "method": {"design_bic", "bic", "cv", "fixed"},
    "folds": int,
    "seed": int,
    "design_effects": Nullable(FLOATS),
}
PATH = {"table": pl.DataFrame, "columns": INDICES, "values": MATRIX, "partial": [int]}
PENALIZED = REGRESSION | {
    "options": PATH_OPTIONS,
    "tuning": TUNING,
    "criterion": Nullable(CRITERION),
    "path": PATH,
    "unit": float,
    "chosen": int,
    "notes": [str],
}

KINDS = {"tree": TREE, "forest": FOREST, "glm": GLM, "refit": REFIT, "penalized": PENALIZED}


def attributes(source: object, fields: Iterable[str]) -> Any:
    """The record of an object whose attributes have the names of these fields; None for None."""
    return None if source is None else {name: getattr(source, name) for name in fields}


def require(condition: object, complaint: str) -> None:
    """Refuses a record whose fields do not fit together."""
    if not condition:
        raise ValueError(complaint)
