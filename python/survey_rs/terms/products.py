"""The columns of splines and interactions: every product of one column from each factor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, reduce
from itertools import product

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError, counted
from survey_rs._frames import MAX_LEVELS, Floats, Predictors, Variable
from survey_rs._frames.formula import TermName
from survey_rs._frames.products import FactorValues, TermValues, combined
from survey_rs._linalg import solve
from survey_rs.terms.matrix import MAX_COEFFICIENTS, Block, Indicators, ModelMatrix, Product

#: A standard deviation below this share of the mean is rounding error.
CONSTANT = 1e-13


def widths_of(term: Variable) -> list[int]:
    """Each factor's number of columns."""
    return [
        max(len(factor.levels) - 1, 0) if factor.is_category else max(len(factor.knots) - 1, 1)
        for factor in term.factors
    ]


def picks_of(term: Variable) -> list[tuple[int, ...]]:
    """Per column, which column of each factor it multiplies. The first varies fastest, as in R."""
    return [picks[::-1] for picks in product(*map(range, widths_of(term)[::-1]))]


def product_labels(term: Variable) -> list[tuple[str, str | None]]:
    """Each column's name, and the levels that it marks."""
    labels = []
    for picks in picks_of(term):
        names, levels = [], []
        for factor, pick in zip(term.factors, picks, strict=True):
            if factor.is_category:
                levels.append(factor.levels[pick + 1])
                names.append(f"{factor.name}={levels[-1]}")
            else:
                names.append(f"spline({factor.name})[{pick + 1}]" if factor.knots else factor.name)
        labels.append((":".join(names), ":".join(levels) if levels else None))
    return labels


def product_blocks(term: Variable, values: TermValues) -> list[Block]:
    """A term's columns. Only splines, and products of three or more numbers, are stored."""
    categories = [factor for factor in values.factors if factor.variable.is_category]
    only_categories = len(categories) == len(values.factors)
    if only_categories and not any(f.values.max(initial=0) >= _core.UNSEEN for f in categories):
        return [_cell_indicators(term, values)]
    is_category = [factor.is_category for factor in term.factors]
    numeric = [factor for factor in values.factors if not factor.variable.is_category]

    @cache
    def numbers(picks: tuple[int, ...]) -> tuple[Floats, ...]:
        columns = [factor.numbers[pick] for factor, pick in zip(numeric, picks, strict=True)]
        return (columns[0], reduce(np.multiply, columns[1:])) if len(picks) > 2 else tuple(columns)

    @cache
    def table(picks: tuple[int, ...]) -> Floats:
        parts = [_level_table(f.variable, pick) for f, pick in zip(categories, picks, strict=True)]
        return reduce(np.multiply.outer, parts[::-1]).ravel()

    blocks: list[Block] = []
    for picks in picks_of(term):
        pairs = list(zip(picks, is_category, strict=True))
        of_numbers = tuple(pick for pick, is_level in pairs if not is_level)
        of_levels = tuple(pick for pick, is_level in pairs if is_level)
        cells = (values.cells, table(of_levels)) if categories else None
        blocks.append(Product(numbers(of_numbers), cells))
    return blocks


def _level_table(factor: Variable, pick: int) -> Floats:
    """A level's indicator at each code. A null or an unseen level has that level's share."""
    return np.append(np.arange(len(factor.levels)) == pick + 1, factor.means[pick])


def _cell_indicators(term: Variable, values: TermValues) -> Indicators:
    """Products of known categories exclude each other, so they are the levels of one category."""
    widths = widths_of(term)
    count = math.prod(widths)
    codes = np.zeros([len(factor.levels) + 1 for factor in term.factors], np.uint16, order="F")
    codes[(slice(1, -1),) * len(widths)] = np.arange(1, count + 1).reshape(widths, order="F")
    return Indicators(codes.ravel(order="F").take(values.cells), count + 1, 1)


def with_terms(predictors: Predictors, weights: Floats) -> Predictors:
    """The variables of a regression: those of `x`, with each term learned from these rows."""
    formula = next((v.formula for v in predictors.variables if v.formula), ())
    if not formula:
        return predictors
    places = {name: position for position, name in enumerate(predictors.names)}
    terms = [name for name in formula if isinstance(name, TermName)]
    factors: dict[object, FactorValues] = {}
    for factor in dict.fromkeys(factor for name in terms for factor in name.factors):
        at = places[factor.name]
        variable = replace(predictors.variables[at], knots=factor.knots, formula=())
        values = FactorValues(variable, predictors.columns[at], predictors.has_nulls[at])
        factors[factor] = values.learned(weights)
    # An analysis may have added predictors of its own, which no term reads.
    read = {*formula, *(factor.name for name in terms for factor in name.factors)}
    found = []
    for name in (*formula, *(name for name in places if name not in read)):
        if isinstance(name, TermName):
            own = TermValues(tuple(factors[factor] for factor in name.factors))
            found.append((_learned(own, weights), own, own.has_nulls))
        else:
            at = places[name]
            variable = replace(predictors.variables[at], formula=())
            found.append((variable, predictors.columns[at], predictors.has_nulls[at]))
    variables, columns, has_nulls = zip(*found, strict=True)
    return Predictors(variables, columns, has_nulls, predictors.height)


def _learned(values: TermValues, weights: Floats) -> Variable:
    """The term, with the means and the covariance of its columns."""
    term = Variable.of_term([factor.variable for factor in values.factors])
    check_size(term)
    blocks, shares = product_blocks(term, values), weights / weights.sum()
    means = ModelMatrix(blocks, len(weights), intercept=False).transposed(shares)
    if blocks and isinstance(blocks[0], Indicators):
        covariance = np.diag(means) - np.outer(means, means)
    else:
        centred = standardized(blocks, means, np.ones(len(means)))
        covariance = ModelMatrix(centred, len(weights), intercept=False).gram(shares)
    varies = covariance.diagonal() > (CONSTANT * means) ** 2
    covariance = np.where(varies & varies[:, None], covariance, 0.0)
    return replace(term, means=tuple(means.tolist()), covariance=covariance)


def standardized(blocks: Sequence[Block], means: Floats, sds: Floats) -> list[Block]:
    """A term's blocks, centred and scaled. Indicators stay at 0 or 1."""
    return [
        block._replace(centre=mean, scale=1 / sd if sd else 0.0)
        if isinstance(block, Product)
        else block
        for block, mean, sd in zip(blocks, means, sds, strict=False)
    ]


def check_size(term: Variable) -> None:
    width = math.prod(widths_of(term))
    cells = math.prod(len(factor.levels) + 1 for factor in term.factors)
    if width >= MAX_COEFFICIENTS or cells > MAX_LEVELS:
        raise SurveyError(
            f"{term.name!r} has {width:,} coefficients, over {cells:,} cells; the limits are "
            f"{MAX_COEFFICIENTS:,} and {MAX_LEVELS:,}. Merge levels, or leave it out."
        )


def discrete_codes(values: TermValues) -> dict[int, tuple[np.ndarray, tuple[str, ...]]]:
    """By position, the codes and labels of the categories and flags. Nulls have a larger code."""
    found = {}
    for position, factor in enumerate(values.factors):
        variable, column = factor.variable, factor.values
        if variable.is_category:
            found[position] = (column, variable.levels)
        elif not variable.knots and ((column == 0) | (column == 1) | np.isnan(column)).all():
            labels = ("false", "true") if variable.kind == "boolean" else ("0", "1")
            found[position] = (np.nan_to_num(column, nan=2).astype(np.uint8), labels)
    return found


def cells_of(values: TermValues) -> tuple[np.ndarray, list[int]]:
    """Each row's cell among the categories and flags, and their counts of codes, null included."""
    codes = [(codes, len(labels) + 1) for codes, labels in discrete_codes(values).values()]
    return combined(codes), [count for _, count in codes]


def least_in_cells(
    term: Variable, values: TermValues, by_cell: Callable[[np.ndarray, int], Floats], most: float
) -> Floats:
    """Per column, the least figure among the cells that it compares; `most` if it has none."""
    if not (discrete := discrete_codes(values)):
        return np.full(len(term.means), most)
    cells, shape = cells_of(values)
    figures = by_cell(cells, math.prod(shape)).reshape(shape, order="F")
    compared = ([[0, picks[at] + 1] for at in discrete] for picks in picks_of(term))
    return np.array([figures[np.ix_(*levels)].min() for levels in compared])


def check_terms(predictors: Predictors) -> None:
    """Refuses a term whose coefficients these rows cannot tell apart."""
    for position, term in enumerate(predictors.variables):
        if term.covariance is None:
            continue
        _check_cells(term, predictors.columns[position])
        _, dependent = solve(term.covariance, np.zeros(len(term.covariance)))
        if dependent:
            has_spline = any(factor.knots for factor in term.factors)
            raise SurveyError(
                f"{term.name!r} has too few distinct values in the rows used: "
                f"{product_labels(term)[dependent[0]][0]!r} is constant, or determined by the "
                f"term's other columns. {'Use fewer knots' if has_spline else 'Merge levels'}, or "
                "leave the term out."
            )


def _check_cells(term: Variable, values: TermValues) -> None:
    if not (discrete := discrete_codes(values)):
        return
    cells, shape = cells_of(values)
    sizes = np.bincount(cells, minlength=math.prod(shape)).reshape(shape, order="F")
    if len(empty := np.argwhere(sizes[(slice(-1),) * len(shape)] == 0)):
        where = " and ".join(
            f"{term.factors[position].name}={labels[code]}"
            for (position, (_, labels)), code in zip(discrete.items(), empty[0], strict=True)
        )
        raise SurveyError(
            f"The interaction {term.name!r} has {counted(len(empty), 'empty cell')}: no row used "
            f"has {where}. Merge levels, or leave the interaction out."
        )
