"""A regression that stands at one point of a penalized path."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from survey_rs._errors import check_number
from survey_rs._frames import Floats
from survey_rs.regression.criteria import Criterion
from survey_rs.regression.inputs import GlmInputs
from survey_rs.regression.linear import Regression
from survey_rs.regression.options import PathOptions
from survey_rs.regression.paths import Solutions
from survey_rs.terms.response import naming_event


@dataclass(frozen=True, eq=False)
class Tuning:
    """How λ was chosen, in enough detail to choose it again on a replicate."""

    method: Literal["design_bic", "bic", "cv", "fixed"]
    folds: int
    seed: int
    criterion: Criterion | None
    #: Per variable, under the design BIC.
    design_effects: Floats | None


@dataclass(frozen=True, eq=False, repr=False)
class PathModel(Regression):
    """The path and its chosen point, which the review of a choice and its replicates both read."""

    options: PathOptions
    #: What the loss was divided by, and so what the values of λ are relative to.
    unit: float
    tuning: Tuning
    solutions: Solutions
    chosen: int
    notes: tuple[str, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        solutions, count = self.solutions, len(self.variables)
        if not 0 <= self.chosen < solutions.table.height or self.chosen in solutions.partial:
            raise ValueError("the chosen point is not on the path")
        if solutions.columns.max() >= self.layout.width or not all(
            0 <= k < count for k in self.options.keep
        ):
            raise ValueError("a column is out of range")
        check_number("unit", self.unit, 0, np.inf)
        if self.tuning.method not in (*solutions.table.columns, "fixed"):
            raise ValueError("the path lacks its criterion")
        effects = self.tuning.design_effects
        if effects is not None and effects.shape != (count,):
            raise ValueError("the design effects do not match the variables")

    @property
    def lambda_(self) -> float:
        """The strength of the penalty at which this model stands."""
        return float(self.solutions.lambdas[self.chosen])

    @property
    def selected(self) -> list[str]:
        """The variables in the model, those of `keep` included, in the order of `x`."""
        return [self.variables[position].defining_name for position in self._used]

    @property
    def coefficients(self) -> pl.DataFrame:
        """`term`, `variable`, `level` and `estimate`, which is 0 for a variable left out."""
        table = self.layout.labels.with_columns(estimate=pl.Series(self._estimates.copy()))
        return naming_event(table.filter(self.layout.shown), self.outcome)

    @property
    def path(self) -> pl.DataFrame:
        """A row per λ: `lambda`, `size` (variables), `deviance`, and the criteria.

        The deviance is for weights of mean 1. A BIC is null where the model is too large for the
        rows to support (a default grid then ends), and `cv` where some fold's path has ended.
        """
        return self.solutions.table.clone()

    def _glm_inputs(self, method: str) -> GlmInputs:
        return super()._glm_inputs(method).per(self.unit)

    def _estimates_at(self, point: int) -> Floats:
        estimates = np.zeros(self.layout.width)
        estimates[self.solutions.columns] = self.solutions.values[point]
        return estimates

    @cached_property
    def _estimates(self) -> Floats:
        return self._estimates_at(self.chosen)

    @cached_property
    def _used(self) -> list[int]:
        return sorted({*self.layout.touched(self._estimates != 0), *self.options.keep})
