"""The interface of a fitted model."""

import os
from abc import abstractmethod
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from survey_rs import _storage
from survey_rs._errors import SurveyError, check_choice
from survey_rs._frames import (
    Floats,
    FrameLike,
    Predictors,
    Unseen,
    Variable,
    collect,
    exact,
    raw_columns,
    to_series,
)
from survey_rs._jobs import inside_query
from survey_rs._models.training import Training
from survey_rs._storage import Record
from survey_rs._summary import Summarized
from survey_rs.design import Design
from survey_rs.terms.response import several_labels

#: The mean of fewer rows than this tells one respondent what another answered.
MIN_ANONYMOUS_ROWS = 3


def fields_of(model: object, base: Any) -> dict[str, Any]:
    """The values of the fields that `model` has from the dataclass `base`, to build another."""
    return {field.name: getattr(model, field.name) for field in fields(base)}


class FittedModel(Summarized):
    """What every fitted model can do.

    A model is a frozen dataclass. It maps itself to and from its saved record, and its
    `__post_init__` refuses fields that do not fit together, since that record may be damaged.
    """

    #: The name of this kind of model in saved files.
    kind: ClassVar[str]
    outcome: Variable
    variables: tuple[Variable, ...]
    #: The respondents' rows; None in a model that was saved without them.
    training: Training | None

    def predict(self, frame: FrameLike, unseen: Unseen = "raise") -> pl.Series:
        """The prediction for each row, on the scale of the outcome.

        Of two labels, it is the event's share. Of more, it is the likeliest label, as text; a tie
        goes to the earlier one. Of a Cox model, it is the hazard ratio against the average row.

        Args:
            frame: The rows to predict, with the model's predictors. A `Design` gives its own.
            unseen: For a level that the fit did not see: `"raise"` an error, or predict from the
                other columns (`"average"`).

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> model = sv.fit_glm(design, "api00", ["meals", "ell"])
            >>> model.predict(pl.DataFrame({"meals": [10, 90], "ell": 20})).round().to_list()
            [783.0, 534.0]
        """
        predictions = self._predict_frame(self._collect(frame), unseen)
        if labels := several_labels(self.outcome):
            likeliest = np.where(np.isnan(predictions[:, 0]), len(labels), predictions.argmax(1))
            return pl.Series("prediction", [*labels, None]).gather(likeliest)
        return to_series("prediction", predictions)

    def predict_shares(self, frame: FrameLike, unseen: Unseen = "raise") -> pl.DataFrame:
        """For an outcome of labels or Booleans: each row's predicted shares, in a column per level.

        Args:
            frame: The rows to predict, with the model's predictors. A `Design` gives its own.
            unseen: As in `predict`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> model = sv.fit_glm(design, "awards", "api00")
            >>> model.predict_shares(pl.DataFrame({"api00": [500, 800]})).columns
            ['No', 'Yes']
        """
        labels = self._share_labels()
        shares = self._predict_frame(self._collect(frame), unseen)
        columns = shares.T if shares.ndim == 2 else np.array([1 - shares, shares])
        return pl.DataFrame(
            {name: to_series(name, column) for name, column in zip(labels, columns, strict=True)}
        )

    def expr(self, unseen: Unseen = "raise") -> pl.Expr:
        """`predict` as a Polars expression. It works batch by batch on the streaming engine.

        It sees the rows that reach it in the query as written, and no others.

        Args:
            unseen: As in `predict`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> model = sv.fit_glm(design, "api00", ["meals", "ell"])
            >>> census = sv.datasets.load("apipop").lazy()
            >>> census.select(model.expr().mean().round()).collect().item()
            663.0
        """
        check_choice("unseen", unseen, ("raise", "average"))

        def predict(batch: pl.Series) -> pl.Series:
            with inside_query():
                return self.predict(batch.struct.unnest(), unseen)

        # A model with no inputs still needs a column, to give one prediction per row.
        inputs = pl.struct([exact(name) for name in self._inputs] or [pl.first().is_null()])
        dtype = pl.String if several_labels(self.outcome) else pl.Float64
        predictions = inputs.map_batches(predict, dtype, is_elementwise=True)
        # Polars may move an elementwise function ahead of a filter or a join, where it would raise
        # on rows that they remove. It moves nothing that holds an aggregate. This one reads no
        # column, so the streaming engine need not hold rows back for it.
        zero = pl.int_range(1).first()
        pinned = predictions.str.slice(zero) if dtype == pl.String else predictions - zero
        return pinned.alias("prediction")

    def save(
        self, path: str | os.PathLike[str], *, microdata: bool = False, small_groups: bool = False
    ) -> None:
        """Writes the model as JSON, for `sv.load`.

        Args:
            path: The file to write or replace.
            microdata: Whether to keep the respondents' rows.
            small_groups: Whether to allow figures that rest on one or two respondents.

        Raises:
            SurveyError: If a leaf, a level or a contrast of a file without rows would rest on
                fewer than three respondents, and so give their values away.

        Examples:
            >>> import tempfile
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> model = sv.fit_glm(design, "api00", ["meals", "ell"])
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     model.save(f"{folder}/model.json")
            ...     loaded = sv.load(f"{folder}/model.json")
            >>> loaded.coefficients.equals(model.coefficients)
            True
        """
        model = self if microdata else self._without_rows(small_groups)
        if model.training is None and not small_groups and (disclosure := model._disclosure):
            raise SurveyError(
                f"{disclosure}, or pass small_groups=True and guard the file like microdata."
            )
        _storage.write(path, self.kind, model._record())

    @abstractmethod
    def _record(self) -> Record: ...

    @classmethod
    @abstractmethod
    def _from_record(cls, record: Record) -> Self: ...

    @abstractmethod
    def _predict(self, predictors: Predictors) -> Floats:
        """Predictions, NaN for null, from rows encoded with this model's `variables`.

        With several labels, each row has a share for each.
        """

    @abstractmethod
    def _without_rows(self, small_groups: bool = False) -> Self:
        """A copy that holds all its tables and none of its rows.

        Unless `small_groups`, it also lacks any figure on a small group that it can do without.
        """

    def _for_estimator(self) -> Self:
        """`_without_rows`, less any work that only a saved file needs."""
        return self._without_rows()

    @property
    @abstractmethod
    def _disclosure(self) -> str | None:
        """Of a model without its rows: how it shows one or two respondents, and the remedy."""

    @property
    def _inputs(self) -> list[str]:
        """The columns that prediction reads."""
        return raw_columns(self.variables)

    def _share_labels(self) -> tuple[str, ...]:
        outcome = self.outcome
        if not outcome.is_category and outcome.kind != "boolean":
            raise SurveyError(
                f"predict_shares needs an outcome of labels or Booleans, and {outcome.name!r} was "
                "fitted as numbers. Use predict, or name it in categorical= when you fit."
            )
        return outcome.levels or ("false", "true")

    def _predict_frame(self, frame: pl.DataFrame, unseen: Unseen) -> Floats:
        return self._predict(Predictors.read(frame, self.variables, unseen))

    def _collect(self, frame: FrameLike) -> pl.DataFrame:
        if isinstance(frame, Design):
            return frame._data.read(self._inputs)
        return collect(frame, self._inputs)

    def _rows(self, method: str) -> Training:
        """The training rows, for a `method` that cannot do without them."""
        if self.training is None:
            raise SurveyError(
                f"{method} needs the respondents' rows, which this model was saved without. "
                "Fit it again, or save it with save(path, microdata=True)."
            )
        return self.training
