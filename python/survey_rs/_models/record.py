"""The part of a saved record that every model has: its variables, and any microdata."""

from dataclasses import replace

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames import Predictors, Variable, plain_variables
from survey_rs._models.training import Training
from survey_rs._storage import Record, attributes, records, require
from survey_rs._storage.expressions import build, steps_of
from survey_rs.design.record import design_record, read_design
from survey_rs.terms.products import check_size, picks_of, widths_of
from survey_rs.terms.response import Response, several_labels


def model_record(
    outcome: Variable, variables: tuple[Variable, ...], training: Training | None
) -> Record:
    microdata = training and {
        "y": training.y,
        "is_binary": training.is_binary,
        "columns": tuple(training.predictors.plain().columns),
        "offset": training.offset,
        "events": training.events,
        "design": design_record(training.scheme),
    }
    return {
        "outcome": attributes(outcome, records.VARIABLE),
        "variables": [_variable_record(variable) for variable in variables],
        "microdata": microdata,
    }


def read_model(
    record: Record, offset_name: str | None = None, status: str | None = None
) -> tuple[Variable, tuple[Variable, ...], Training | None]:
    outcome = Variable(**record["outcome"])
    variables = tuple(map(_read_variable, record["variables"]))
    require(not outcome.is_category or len(outcome.levels) >= 2, "the outcome needs two labels")
    labels = several_labels(outcome)
    require(len(set(labels)) == len(labels), "the outcome's labels are repeated")
    count = record["nodes"]["labels"] if "nodes" in record else len(labels)
    require(count == len(labels), "the outcome's labels do not match the model")
    if (microdata := record["microdata"]) is None:
        return outcome, variables, None
    y, columns, offset = microdata["y"], microdata["columns"], microdata["offset"]
    scheme = read_design(microdata["design"])
    events = microdata["events"]
    arrays = (scheme.weights, *columns, *(each for each in (offset, events) if each is not None))
    require((events is None) == (status is None), "the events do not match the model")
    require({len(array) for array in arrays} == {len(y)}, "the columns differ in length")
    require(np.isfinite(y).all() and scheme.weights.min() > 0, "a row has no outcome or no weight")
    plain = plain_variables(variables)
    has_nulls = tuple(_has_nulls(*pair) for pair in zip(plain, columns, strict=True))
    predictors = Predictors(plain, columns, has_nulls, len(y)).arranged(variables)
    response = Response(outcome, "binary" if microdata["is_binary"] else "number")
    if labels:
        require(np.isin(y, range(len(labels))).all(), "a row's label is out of range")
        response = Response(outcome, "labels")
    training = Training(response, y, predictors, scheme, offset_name, offset, None, status, events)
    return outcome, variables, training


def _variable_record(variable: Variable) -> Record:
    factors = [_predictor_record(f) | attributes(f, ("knots", "means")) for f in variable.factors]
    term = {"factors": factors, **attributes(variable, ("means", "covariance"))}
    return _predictor_record(variable) | {"term": term if factors else None}


def _read_variable(record: Record) -> Variable:
    if (term := record["term"]) is None:
        return _read_predictor(record)
    factors = [
        replace(_read_predictor(factor), knots=factor["knots"], means=factor["means"])
        for factor in term["factors"]
    ]
    variable = replace(
        Variable.of_term(factors), means=term["means"], covariance=term["covariance"]
    )
    require(variable.name == record["name"], "a term does not match its factors")
    check_size(variable)
    for factor, width in zip(factors, widths_of(variable), strict=True):
        is_rising = len(factor.knots) != 1 and (np.diff(factor.knots) > 0).all()
        require(is_rising and not (factor.knots and factor.is_category), "a spline has bad knots")
        is_finite = np.isfinite(factor.knots + factor.means).all()
        require(is_finite and len(factor.means) == width, "a factor does not match its means")
    width = len(picks_of(variable))
    is_square = term["covariance"].shape == (width, width) == (len(variable.means),) * 2
    require(
        is_square and np.isfinite(term["covariance"]).all(), "a term does not match its columns"
    )
    return variable


def _predictor_record(variable: Variable) -> Record:
    steps = None if variable.expression is None else steps_of(variable.expression)
    if variable.expression is not None and steps is None:
        raise SurveyError(
            f"The expression for {variable.name!r} cannot be saved: a file holds only arithmetic, "
            "comparisons, when/then and the like. Add it as a column, with with_columns, and fit "
            "the model on that column."
        )
    inputs = [attributes(raw, records.VARIABLE) for raw in variable.inputs]
    return {**attributes(variable, records.VARIABLE), "expression": steps, "inputs": inputs}


def _read_predictor(record: Record) -> Variable:
    steps, inputs = record["expression"], tuple(Variable(**raw) for raw in record["inputs"])
    read = {step["name"] for step in steps or () if step["type"] == "column"}
    is_whole = (steps is None or read) and read == {raw.name for raw in inputs}
    require(is_whole, "an expression does not match its inputs")
    plain = {name: record[name] for name in records.VARIABLE}
    return Variable(**plain, expression=build(steps) if steps else None, inputs=inputs)


def _has_nulls(variable: Variable, values: np.ndarray) -> bool:
    require(variable.is_category == (values.dtype == np.uint16), "a column has the wrong type")
    nulls = values == _core.NULL if variable.is_category else np.isnan(values)
    valid = values < len(variable.levels) if variable.is_category else np.isfinite(values)
    require((nulls | valid).all(), "a column has a value out of range")
    return bool(nulls.any())
