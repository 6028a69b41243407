"""The coefficients of a regression whose outcome has three or more labels.

Such a layout numbers coefficients, where its `plain` one numbers the columns that they multiply.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl

from survey_rs._frames import Bools, Floats, Predictors
from survey_rs.terms.layout import Layout, column_count
from survey_rs.terms.matrix import ModelMatrix


@dataclass(frozen=True, eq=False)
class LabelLayout(Layout, ABC):
    """It has a linear predictor for each label after the first, and as many intercepts."""

    outcome_labels: tuple[str, ...]
    #: Each label's share of the weight, in the rows that were fitted.
    shares: Floats

    def __post_init__(self) -> None:
        count = len(self.outcome_labels)
        if count < 3 or self.shares.shape != (count,) or not np.isclose(abs(self.shares).sum(), 1):
            raise ValueError("the shares do not match the outcome's labels")
        super().__post_init__()

    @classmethod
    def over(cls, plain: Layout, labels: tuple[str, ...], shares: Floats) -> Self:
        columns = cls._columns(plain.width, len(labels) - 1)
        moments = plain.means[columns], plain.sds[columns]
        return cls(plain.variables, plain.indicated, *moments, labels, shares)

    @staticmethod
    @abstractmethod
    def _columns(width: int, intercepts: int) -> np.ndarray: ...

    @abstractmethod
    def needing(self, labels: Bools) -> Bools:
        """The coefficients that cannot be estimated without rows of these labels."""

    @cached_property
    def columns(self) -> np.ndarray:
        width = 1 + sum(map(column_count, self.variables, self.indicated))
        return self._columns(width, len(self.outcome_labels) - 1)

    @cached_property
    def plain(self) -> Layout:
        first = self._first_coefficients
        return Layout(self.variables, self.indicated, self.means[first], self.sds[first])

    @cached_property
    def _first_coefficients(self) -> np.ndarray:
        return np.unique(self.columns, return_index=True)[1]

    @property
    def width(self) -> int:
        return len(self.columns)

    @cached_property
    def counts(self) -> np.ndarray:
        """Each variable's number of coefficients, in all equations."""
        return self.plain.counts * (int(self.equations[-1]) + 1)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.append(self._first_coefficients, self.width)[self.plain.starts]

    @cached_property
    def owners(self) -> np.ndarray:
        return self.plain.owners[self.columns]

    @cached_property
    def marks_nulls(self) -> Bools:
        return self.plain.marks_nulls[self.columns]

    def matrix(self, predictors: Predictors, standardized: bool = False) -> ModelMatrix:
        return self.plain.matrix(predictors, standardized)

    def select(self, positions: Sequence[int]) -> Self:
        return self.over(self.plain.select(positions), self.outcome_labels, self.shares)


class MultinomialLayout(LabelLayout):
    """An equation for each label after the first: its log odds against the first."""

    @staticmethod
    def _columns(width: int, intercepts: int) -> np.ndarray:
        return np.tile(np.arange(width), intercepts)

    @cached_property
    def equations(self) -> np.ndarray:
        return np.cumsum(self.columns == 0) - 1

    @cached_property
    def labels(self) -> pl.DataFrame:
        """With a last column `event`, the label whose equation holds the coefficient."""
        events = pl.Series("event", self.outcome_labels[1:]).gather(self.equations)
        return self.plain.labels[self.columns].with_columns(events)

    def terms(self, columns: Bools) -> list[str]:
        rows = self.labels.select("term", "event").filter(pl.Series(columns)).rows()
        return [f"{term} ({event})" for term, event in rows]

    def split(self, beta: Floats) -> tuple[Floats, Floats | None]:
        return beta.reshape(-1, self.plain.width), None

    def needing(self, labels: Bools) -> Bools:
        return labels[0] | labels[1:][self.equations]

    def sizes(self, beta: Floats) -> Floats:
        """The standard deviation is over rows and labels, so the reference does not change it."""
        effects = np.vstack([np.zeros(self.plain.width), self.split(beta)[0]])
        by_label = [self.plain.sizes(own) for own in effects - self.shares @ effects]
        return np.sqrt(self.shares @ np.square(by_label))


class OrdinalLayout(LabelLayout):
    """A threshold between each label and the next, then one equation with no intercept."""

    @staticmethod
    def _columns(width: int, intercepts: int) -> np.ndarray:
        return np.append(np.zeros(intercepts, int), np.arange(1, width))

    @cached_property
    def labels(self) -> pl.DataFrame:
        names = pl.Series([f"{lower}|{upper}" for lower, upper in pairwise(self.outcome_labels)])
        first = self.plain.labels[self.columns[: len(names)]]
        return pl.concat([first.with_columns(term=names, level=names), self.plain.labels[1:]])

    def split(self, beta: Floats) -> tuple[Floats, Floats | None]:
        return np.append(0, beta[self.columns > 0])[None], beta[self.columns == 0]

    def needing(self, labels: Bools) -> Bools:
        return np.append(labels[:-1] | labels[1:], np.zeros(self.plain.width - 1, bool))

    def sizes(self, beta: Floats) -> Floats:
        return self.plain.sizes(beta[self._first_coefficients])
