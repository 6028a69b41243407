"""What a tree and a forest have in common."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, counted
from survey_rs._frames import (
    Floats,
    FrameLike,
    Predictors,
    Unseen,
    read_cutoffs,
    read_points,
    to_series,
)
from survey_rs._models import FittedModel, Training
from survey_rs._models.base import MIN_ANONYMOUS_ROWS
from survey_rs._models.record import model_record, read_model
from survey_rs._storage import Record, attributes, records
from survey_rs._summary import format_number
from survey_rs.terms.response import refuse_several_labels, several_labels
from survey_rs.trees.settings import Settings
from survey_rs.trees.structure import Structure


class TreeModel(FittedModel):
    """A model made of one tree or many."""

    settings: Settings
    structure: Structure

    @property
    def importance(self) -> pl.DataFrame:
        """Per `variable`: its share of the fall in weighted squared error, and its `splits`.

        The fall is measured on rows that did not choose the splits: for a forest out of bag, and
        for a tree in five design folds, which are fitted at the first look (or, if it is honest,
        on its second half). A tree of a single cluster has nulls. The shares have no test;
        `sv.importance` gives intervals.
        """
        gains, structure = self._gains, self.structure
        splits = np.bincount(structure.columns[structure.is_split], minlength=len(gains))
        shares = to_series("importance", gains / (np.nansum(gains) or 1.0))
        names = [variable.name for variable in self.variables]
        table = pl.DataFrame({"variable": names, "importance": shares, "splits": splits})
        return table.sort("importance", descending=True, maintain_order=True)

    def predict_cdf(
        self, frame: FrameLike, at: float | Sequence[float], unseen: Unseen = "raise"
    ) -> pl.DataFrame:
        """The estimated P(y ≤ t | x) for each row, in a column for each t in `at`.

        It is the weighted distribution function of the respondents in the row's leaf (in a forest,
        averaged over the trees). `clip` does not apply.

        Args:
            frame: The rows to predict, with the model's predictors. A `Design` gives its own.
            at: A value of y, or a list of them.
            unseen: As in `predict`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> tree = sv.fit_tree(design, "api00", "meals", max_depth=1)
            >>> tree.predict_cdf(pl.DataFrame({"meals": [10, 90]}), 700)["700"].round(2).to_list()
            [0.29, 0.93]
        """
        refuse_several_labels(self.outcome, "predict_cdf", "Use predict_shares. ")
        at = list(at) if isinstance(at, Iterator) else at
        cutoffs = read_cutoffs(at, self.outcome.name, self.outcome.dtype)
        return self._distribution(frame, "predict_cdf", read_points("at", at), cutoffs, unseen)

    def predict_quantile(
        self, frame: FrameLike, q: float | Sequence[float], unseen: Unseen = "raise"
    ) -> pl.DataFrame:
        """inf{t : P(y ≤ t | x) ≥ q} for each row, in a column for each `q`.

        Args:
            frame: The rows to predict, with the model's predictors. A `Design` gives its own.
            q: A share of the population, or a list of them.
            unseen: As in `predict`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> tree = sv.fit_tree(design, "api00", "meals", max_depth=1)
            >>> tree.predict_quantile(pl.DataFrame({"meals": [10, 90]}), 0.5)["0.5"].to_list()
            [745.0, 565.0]
        """
        refuse_several_labels(self.outcome, "predict_quantile", "Use predict_shares. ")
        shares = read_points("q", q)
        return self._distribution(frame, "predict_quantile", shares, shares.to_numpy(), unseen)

    def _record(self) -> Record:
        return model_record(self.outcome, self.variables, self.training) | {
            "options": attributes(self.settings, records.TREE_OPTIONS),
            "nodes": self.structure.record(),
        }

    @staticmethod
    def _shared_fields(record: Record) -> dict[str, Any]:
        outcome, variables, training = read_model(record)
        return {
            "outcome": outcome,
            "variables": variables,
            "training": training,
            "settings": Settings(**record["options"]),
            "structure": Structure.from_record(record["nodes"]),
        }

    @property
    def _disclosure(self) -> str | None:
        if self._smallest_leaf >= MIN_ANONYMOUS_ROWS:
            return None
        return (
            f"A leaf holds only {counted(self._smallest_leaf, 'respondent')}, so the file would "
            f"give their outcomes away. Merge such leaves, with a min_leaf of {MIN_ANONYMOUS_ROWS} "
            "or more"
        )

    @property
    @abstractmethod
    def _gains(self) -> Floats:
        """Per variable, the fall in the weighted sum of squared errors."""

    @property
    @abstractmethod
    def _smallest_leaf(self) -> int: ...

    @abstractmethod
    def _read_distributions(
        self, training: Training, predictors: Predictors, points: Floats, inverse: bool
    ) -> Floats:
        """F, or its `inverse`, with a row for each of `predictors` and a column per point."""

    def _predict(self, predictors: Predictors) -> Floats:
        return self.structure.predict(predictors)

    def _share_labels(self) -> tuple[str, ...]:
        labels = super()._share_labels()
        if self.settings.clip is not None and self.settings.clip < 1:
            raise SurveyError("Clipped below 1, these means are not shares. Fit without clip.")
        return labels

    def _read(self, frame: FrameLike, unseen: Unseen) -> Predictors:
        return Predictors.read(self._collect(frame), self.variables, unseen)

    def _distribution(
        self, frame: FrameLike, method: str, points: pl.Series, numbers: Floats, unseen: Unseen
    ) -> pl.DataFrame:
        """A column for each distinct one of `points`, computed at its entry of `numbers`."""
        training, first = self._rows(method), points.arg_unique()
        values = self._read_distributions(
            training, self._read(frame, unseen), numbers[first], points.name == "q"
        )
        names = [repr(point).removesuffix(".0") for point in points.gather(first)]
        return pl.DataFrame(dict(zip(names, values.T, strict=True)))

    @property
    def _target(self) -> str:
        return self._target_named(self.outcome.name)

    def _target_named(self, name: str) -> str:
        """What is predicted, in words."""
        outcome = self.outcome
        if several_labels(outcome):
            return f"shares of {outcome.name}"
        if outcome.is_category:
            return f"share with {name} = {outcome.levels[-1]}"
        target = f"{'share with' if outcome.kind == 'boolean' else 'mean'} {name}"
        clip = self.settings.clip
        return target if clip is None else f"{target}, clipped to ±{format_number(clip)}"

    def _check_structure(self, trees: int) -> None:
        if self.structure.count_trees(self.variables) != trees:
            raise ValueError("the nodes make the wrong number of trees")
        if self.settings.min_leaf < 1 or not (self.settings.clip or 0) >= 0:
            raise ValueError("the settings are out of range")
