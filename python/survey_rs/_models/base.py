"""The interface of a fitted model."""

import os
from abc import abstractmethod
from typing import ClassVar, Self

import polars as pl

from survey_rs._errors import SurveyError, check_choice
from survey_rs._frames import (
    Floats,
    FrameLike,
    Predictors,
    Unseen,
    Variable,
    collect,
    exact,
    to_series,
)
from survey_rs._models import storage
from survey_rs._models.summary import Summarized
from survey_rs._models.training import Training
from survey_rs.design import Design

#: The mean of fewer rows than this tells one respondent what another answered.
MIN_ANONYMOUS_ROWS = 3


class FittedModel(Summarized):
    """What every fitted model can do.

    A model is a frozen dataclass whose fields are its saved form, and whose `__post_init__`
    refuses fields that do not fit together, since they may come from a damaged file.
    """

    #: The name of this kind of model in saved files.
    kind: ClassVar[str]
    outcome: Variable
    variables: tuple[Variable, ...]
    #: The respondents' rows; None in a model that was saved without them.
    training: Training | None

    def predict(self, frame: FrameLike, unseen: Unseen = "raise") -> pl.Series:
        """The prediction for each row, on the scale of the outcome.

        Args:
            unseen: For a level that the fit did not see: `"raise"` an error, or predict from the
                other columns (`"average"`).
        """
        return to_series("prediction", self._predict_frame(self._collect(frame), unseen))

    def expr(self, unseen: Unseen = "raise") -> pl.Expr:
        """`predict` as a Polars expression. It works batch by batch on the streaming engine."""
        check_choice("unseen", unseen, ("raise", "average"))

        def predict(batch: pl.Series) -> pl.Series:
            return self.predict(batch.struct.unnest(), unseen)

        # A model with no inputs still needs a column, to give one prediction per row.
        inputs = pl.struct([exact(name) for name in self._inputs] or [pl.first().is_null()])
        return inputs.map_batches(predict, pl.Float64, is_elementwise=True).alias("prediction")

    def save(self, path: str | os.PathLike[str], *, microdata: bool = False) -> None:
        """Writes the model as JSON, for `sv.load`. Rows are left out unless `microdata` is true."""
        storage.write(path, self.kind, self if microdata else self._without_rows())

    @abstractmethod
    def _predict(self, predictors: Predictors) -> Floats:
        """Predictions, NaN for null, from rows encoded with this model's `variables`."""

    @abstractmethod
    def _without_rows(self) -> Self:
        """A copy that holds all its tables, and nothing of any single respondent."""

    @property
    def _inputs(self) -> list[str]:
        """The columns that prediction reads."""
        return [variable.name for variable in self.variables]

    def _predict_frame(self, frame: pl.DataFrame, unseen: Unseen) -> Floats:
        return self._predict(Predictors.read(frame, self.variables, unseen))

    def _collect(self, frame: FrameLike) -> pl.DataFrame:
        return frame.data if isinstance(frame, Design) else collect(frame, self._inputs)

    def _rows(self, method: str) -> Training:
        """The training rows, for a `method` that cannot do without them."""
        if self.training is None:
            raise SurveyError(
                f"{method} needs the respondents' rows, which this model was saved without. "
                "Fit it again, or save it with save(path, microdata=True)."
            )
        return self.training
