"""What the plain and the penalized regression share: prediction and description."""

import os
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, counted, listing, warn
from survey_rs._frames import Floats, Predictors, Unseen, Variable, column, read_numbers
from survey_rs._models import FittedModel, Training
from survey_rs._models.base import MIN_ANONYMOUS_ROWS
from survey_rs.regression.disclosure import revealing
from survey_rs.regression.problem import Family, Missing, Problem
from survey_rs.terms.layout import Layout
from survey_rs.terms.matrix import ModelMatrix

_TITLES = {"gaussian": "linear", "binomial": "logistic", "poisson": "Poisson"}
_LARGEST_LOG = 709


@dataclass(frozen=True, eq=False, repr=False)
class Regression(FittedModel):
    """A model whose prediction is the inverse link of x'β plus an offset."""

    outcome: Variable
    layout: Layout
    family: Family
    missing: Missing
    offset: str | None
    #: The rows that were fitted, and those left out as incomplete.
    n: int
    dropped: int
    training: Training | None

    def __post_init__(self) -> None:
        rows = self.training
        if self.n < 1 or self.dropped < 0 or (rows and rows.height != self.n):
            raise ValueError("the counts of rows do not agree")
        if rows and rows.predictors.variables != self.layout.variables:
            raise ValueError("the rows do not match the variables")

    @property
    def variables(self) -> tuple[Variable, ...]:  # type: ignore[override]
        return self.layout.variables

    def save(self, path: str | os.PathLike[str], *, microdata: bool = False) -> None:
        """Writes the model as JSON, for `sv.load`. Rows are left out unless `microdata` is true."""
        if self.training and not microdata:
            used = self.training.predictors.select(self._used)
            if names := [used.variables[position].name for position in revealing(used)]:
                warn(
                    f"A mean or a level of {listing(names)} rests on fewer than "
                    f"{MIN_ANONYMOUS_ROWS} respondents, so this file shows their values. Treat it "
                    "as microdata, or fit again without those variables or with levels merged."
                )
        super().save(path, microdata=microdata)

    @property
    @abstractmethod
    def _estimates(self) -> Floats:
        """A coefficient for each column of the layout."""

    @property
    @abstractmethod
    def _used(self) -> list[int]:
        """The variables that prediction reads, in order."""

    @cached_property
    def _reduced(self) -> tuple[Layout, Floats]:
        """The layout and the coefficients of the variables in use."""
        return self.layout.select(self._used), self._estimates[self.layout.columns_of(self._used)]

    @property
    def _inputs(self) -> list[str]:
        offset = [] if self.offset is None else [self.offset]
        return list(dict.fromkeys(self.layout.names(self._used) + offset))

    def _predict(self, predictors: Predictors) -> Floats:
        return self._respond(predictors.select(self._used), 0.0)

    def _predict_frame(self, frame: pl.DataFrame, unseen: Unseen) -> Floats:
        offset = 0.0 if self.offset is None else read_numbers([column(frame, self.offset)])[0][0]
        return self._respond(Predictors.read(frame, self._reduced[0].variables, unseen), offset)

    def _respond(self, used: Predictors, offset: Floats | float) -> Floats:
        layout, beta = self._reduced
        eta = ModelMatrix(layout, used).times(beta) + offset
        if self.missing == "drop":
            for position in np.flatnonzero(used.has_nulls):
                eta[used.is_null(int(position))] = np.nan
        return self._mean(eta)

    def _mean(self, eta: Floats) -> Floats:
        if self.family == "binomial":
            return 1 / (1 + np.exp(np.minimum(-eta, _LARGEST_LOG)))
        if self.family == "poisson" and (huge := np.flatnonzero(eta > _LARGEST_LOG)).size:
            raise SurveyError(
                f"The predicted count overflows in {counted(len(huge), 'row')} (the first is row "
                f"{huge[0]}). Check those rows for missing-value codes, or an offset not logged."
            )
        return np.exp(eta) if self.family == "poisson" else eta

    def _problem(self, method: str) -> Problem:
        return Problem.of(self._rows(method), self.family, self.layout.indicated)

    def _subject(self) -> str:
        """Such as: logistic regression of won = Yes."""
        event = f" = {self.outcome.levels[-1]}" if self.outcome.is_category else ""
        offset = "" if self.offset is None else f", offset by {self.offset}"
        return f"{_TITLES[self.family]} regression of {self.outcome.name}{event}{offset}"

    def _row_counts(self) -> str:
        dropped = f" ({counted(self.dropped, 'incomplete row')} left out)" if self.dropped else ""
        return f"{counted(self.n, 'row')}{dropped}"

    def _coding_notes(self) -> list[str]:
        """What the coefficients of the variables in use are measured from."""
        layout = self._reduced[0]
        references = [f"{v.name}={v.levels[0]}" for v in layout.variables if v.levels]
        fills = [
            f"{variable.name}={variable.describe(float(f'{layout.means[start]:.6g}'))}"
            for variable, indicated, start in zip(
                layout.variables, layout.indicated, layout.starts, strict=True
            )
            if indicated and not variable.is_category
        ]
        notes = {"Reference levels": references, "Nulls stand at the mean": fills}
        return [f"{label}: {shortened(items)}." for label, items in notes.items() if items]


def shortened(items: list[str], most: int = 12) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" * (len(items) > most))


def paragraph(lines: list[str]) -> list[str]:
    """The lines as one block of a summary, or no block."""
    return ["\n".join(lines)] if lines else []
