"""A path as the core fits it, and as a model stores it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames import Bools, Floats, Indices, to_series
from survey_rs._jobs import progress_bar, thread_count
from survey_rs.regression.criteria import Criterion
from survey_rs.regression.inputs import GlmInputs
from survey_rs.regression.options import PathOptions
from survey_rs.terms.layout import Layout, check_width

#: No fit comes near this, and below it no product with a valid input overflows.
MAX_ESTIMATE = 1e200

_FAILURES = {
    "separated": "the outcome is separated there, so that the coefficients are infinite",
    "notconverged": "the fit there did not converge",
    "toolarge": "the fit there has over 8,192 coefficients",
}


@dataclass(frozen=True, eq=False)
class Solutions:
    """A row of `table` and of `values` for each λ. Only `columns` ever leave zero."""

    table: pl.DataFrame
    columns: Indices
    values: Floats
    #: The points whose coefficients were withheld when the model lost its rows.
    partial: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        leading = list(self.table.schema.items())[:3]
        if leading != [("lambda", pl.Float64()), ("size", pl.Int64()), ("deviance", pl.Float64())]:
            raise ValueError("the path does not have its columns")
        shaped = self.values.shape == (self.table.height, *self.columns.shape)
        bounded = (np.abs(np.delete(self.values, self.partial, axis=0)) < MAX_ESTIMATE).all()
        if not (shaped and bounded and np.isfinite(self.lambdas).all()):
            raise ValueError("the path does not match its coefficients")

    @property
    def lambdas(self) -> Floats:
        return self.table["lambda"].to_numpy()

    def without(self, hidden: Bools) -> Self:
        """The path without these columns of the layout, and NaN at each point that used one.

        The other coefficients of such a point were fitted beside the hidden ones, and betray them.
        """
        gone = hidden[self.columns]
        partial = np.flatnonzero(self.values[:, gone].any(1) | np.isnan(self.values[:, 0]))
        values = self.values.compress(~gone, axis=1)
        values[partial] = np.nan
        return type(self)(self.table, self.columns[~gone], values, tuple(partial.tolist()))


@dataclass(frozen=True, eq=False)
class FittedPath:
    """A path that the core has just fitted, with at least one point."""

    core: _core.Path
    inputs: GlmInputs
    options: PathOptions
    layout: Layout
    lambdas: Floats
    deviances: Floats
    #: Per point, the numbers of penalized variables and of their coefficients.
    sizes: np.ndarray
    widths: np.ndarray

    @cached_property
    def _coefficients(self) -> list[tuple[Indices, Floats]]:
        return self.core.coefficients()

    @property
    def failure(self) -> str | None:
        """Why the next λ has no fit, if that is what ended the path."""
        return _FAILURES.get(self.core.ending())

    def scores(self, criterion: Criterion) -> Floats:
        return np.array(self.core.scores(criterion, self.inputs, self.options.keep, thread_count()))

    def count_within(self, cap: int) -> int:
        """The points before the first with more than `cap` coefficients; at least one."""
        return max(int(np.append(self.widths > cap, True).argmax()), 1)

    def estimates(self, point: int) -> Floats:
        estimates = np.zeros(self.layout.width)
        columns, values = self._coefficients[point]
        estimates[columns] = values
        estimates[0] += self.inputs.shift
        return estimates

    def model_at(self, point: int) -> tuple[list[int], Layout, Floats]:
        """The variables in the model at a point, with their own layout and estimates."""
        estimates = self.estimates(point)
        used = self.layout.touched(estimates != 0)
        return used, self.layout.select(used), estimates[self.layout.columns_of(used)]

    def solutions(self, scores: dict[str, Floats]) -> Solutions:
        table = [
            pl.Series("lambda", self.lambdas),
            pl.Series("size", self.sizes.astype(np.int64) + len(self.options.keep)),
            pl.Series("deviance", self.deviances * self.inputs.training.height * self.inputs.unit),
            *(to_series(name, values) for name, values in scores.items()),
        ]
        columns, values = stack(self._coefficients, self.layout.width)
        values[:, 0] += self.inputs.shift
        return Solutions(pl.DataFrame(table), columns, values)


def fit_path(
    inputs: GlmInputs, options: PathOptions, progress: bool | None, cap: int | None = None
) -> FittedPath:
    """With a `cap`, the last point is the first that has more penalized coefficients than that."""
    variables, counts = inputs.training.predictors.variables, inputs.counts
    # These are all in the model at once, whatever λ is.
    together = [*options.keep, int(counts.argmax())] if options.selects else range(len(counts))
    together = sorted(set(together))
    check_width(tuple(variables[position] for position in together), counts[together])
    with progress_bar(len(options.lambdas or range(options.n_lambdas)), "λ", progress) as watch:
        core = _core.Path(inputs, options, cap, thread_count(), watch)
    if not (points := core.summary()):
        raise SurveyError(
            f"The largest λ has no fit: {_FAILURES[core.ending()]}. The model is empty at "
            f"λ = {core.lambda_max():.4g}; start lambdas nearer to that, or leave it out."
        )
    return FittedPath(
        core, inputs, options, inputs.layout(core.moments()), *np.array(points).T.copy()
    )


def stack(rows: Sequence[tuple[Indices, Floats]], width: int) -> tuple[Indices, Floats]:
    """Sparse rows as a matrix over the first column and those that any of them uses."""
    used = np.concatenate([columns for columns, _ in rows])
    present = np.bincount(used, minlength=width) > 0
    present[0] = True
    matrix = np.zeros((len(rows), int(present.sum())))
    owners = np.repeat(np.arange(len(rows)), [len(columns) for columns, _ in rows])
    matrix[owners, (np.cumsum(present) - 1)[used]] = np.concatenate([values for _, values in rows])
    return np.flatnonzero(present).astype(np.uint32), matrix
