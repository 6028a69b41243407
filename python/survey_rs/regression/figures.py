"""What the figures of a regression show, in the user's own words for its variables."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from survey_rs._frames import Variable
from survey_rs.plots.canvas import read_labels
from survey_rs.plots.coefficients import Row, plot_coefficients
from survey_rs.plots.regression import MAX_ROWS, Paths, plot_path
from survey_rs.regression.linear import Regression
from survey_rs.regression.path_model import PathModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Labels = Mapping[str, str]


def variable_label(variable: Variable, labels: Labels) -> str:
    """A term that has no label of its own takes those of its factors."""
    if variable.name in labels or not variable.factors:
        return labels.get(variable.name, variable.name)
    names = [labels.get(factor.name, factor.name) for factor in variable.factors]
    pairs = zip(names, variable.factors, strict=True)
    return " × ".join(f"{name} (spline)" if factor.knots else name for name, factor in pairs)


def coefficient_figure(
    model: Regression, table: pl.DataFrame, confidence: float, ax: Any, labels: Labels | None
) -> "Figure":
    """`table` has the coefficients but the intercept, or else their `ratio`s."""
    labels, is_ratio = read_labels(labels), "ratio" in table.columns
    table = table.rename({"ratio": "estimate"}, strict=False).drop_nulls("estimate")
    shown = table.filter(pl.col("p_value").fill_null(1).rank("ordinal") <= MAX_ROWS)
    if model.family == "multinomial":
        rows = []
        for (event,), own in shown.partition_by("event", as_dict=True).items():
            rows.append(Row(f"{event} against {model.outcome.levels[0]}"))
            rows += [replace(row, depth=row.depth + 1) for row in _all_rows(model, own, labels)]
    else:
        rows = _all_rows(model, shown, labels)
    measure = f"{labels.get('estimate', model._measure)}, {confidence * 100:g}% interval"
    if shown.height < table.height:
        measure += f"; the {MAX_ROWS} clearest of {table.height:,}"
    title = f"Survey-weighted {model._subject(labels)}"
    return plot_coefficients(rows, measure, is_ratio, title, ax)


def _all_rows(model: Regression, table: pl.DataFrame, labels: Labels) -> list[Row]:
    parts = table.partition_by("variable", as_dict=True)
    present = (variable for variable in model.variables if (variable.name,) in parts)
    return [row for v in present for row in _rows(v, parts[v.name,], model.variables, labels)]


def _rows(
    variable: Variable, table: pl.DataFrame, variables: Sequence[Variable], labels: Labels
) -> Iterator[Row]:
    name = variable_label(variable, labels)
    if any(factor.knots for factor in variable.factors):
        # One at a time, a spline's coefficients mean nothing. `margins` has its curve.
        yield Row(name, note="Curve, not shown")
        return
    if conditions := _conditions(variable, variables, labels):
        name += f", where {' and '.join(conditions)}"
    if table["level"][0] is not None:
        yield Row(name)
    if variable.levels:
        first = variable.levels[0]
        yield Row(labels.get(f"{variable.name}={first}", first), 1, is_reference=True)
    for term, level, *figures in table["term", "level", "estimate", "lower", "upper"].rows():
        row = Row(name, 0, *figures)
        yield row if level is None else replace(row, label=labels.get(term, level), depth=1)


def _conditions(side: Variable, variables: Sequence[Variable], labels: Labels) -> list[str]:
    """A side's coefficients hold only where the rest of each of its interactions is zero."""
    own = Counter(factor.name for factor in side.factors or [side])
    conditions = []
    for term in variables:
        rest = Counter(factor.name for factor in term.factors)
        if term.is_interaction and own < rest:
            conditions.append([_origin(f, labels) for f in term.factors if f.name in rest - own])
    # Of a term with two more factors, it is enough that either is zero.
    needed: list[str] = []
    for alternatives in sorted(conditions, key=len):
        if set(alternatives).isdisjoint(needed):
            needed.append(alternatives[0])
    return needed


def _origin(factor: Variable, labels: Labels) -> str:
    """Where a factor's columns are all zero, such as: sex = F."""
    if factor.levels:
        value = labels.get(f"{factor.name}={factor.levels[0]}", factor.levels[0])
    elif factor.kind == "boolean":
        value = "false"
    else:
        value = factor.describe(float(f"{factor.knots[0]:.6g}") if factor.knots else 0.0)
    return f"{labels.get(factor.name, factor.name)} = {value}"


def path_figure(model: PathModel, ax: Any, labels: Labels | None) -> "Figure":
    labels, layout = read_labels(labels), model.layout
    estimates = [model._estimates_at(point) for point in range(len(model.solutions.lambdas))]
    is_joint = np.array([v.is_category or bool(v.factors) for v in layout.variables])
    is_joint |= model.family == "multinomial"
    unsigned = is_joint & (layout.counts > 1)
    single = np.flatnonzero(~unsigned & (layout.counts > 0))
    sizes = np.array([layout.sizes(beta) for beta in estimates])
    sizes[:, single] *= np.array([np.sign(beta[layout.starts[single]]) for beta in estimates])
    names = [variable_label(variable, labels) for variable in layout.variables]
    paths = Paths(names, sizes, unsigned, model.chosen, len(model.selected))
    title = f"{model.options.title} {model._subject(labels)}"
    return plot_path(model.path, paths, model.tuning.method, title, ax)
